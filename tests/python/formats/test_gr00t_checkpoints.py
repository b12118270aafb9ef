import json
import pickle

import numpy as np
import pytest
import torch

import stepform as sf
from checkpoints_on_disk import edit_json, summary, without_each_key, write_gr00t_config, write_json
from commands import run
from datasets_on_disk import random_episodes, write_lerobot, write_modality
from stepform import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EPISODES = random_episodes((40, 25, 60), 5, 5)
GROUPS = {"base": (0, 1), "hand": (1, 3), "arm": (3, 5)}
# The model leaves the base out, and has the actions in another order than the data and the state.
ACTIONS, STATE = EPISODES.actions[:, [3, 4, 1, 2]], EPISODES.state[:, 1:]
STARTS = np.concatenate([np.arange(a, b - 2) for a, b in [(0, 40), (40, 65), (65, 125)]])
MOVES = ACTIONS[STARTS[:, None] + np.arange(3), :2] - STATE[STARTS, None, 2:]


def scaled(x, fields, low="q01", high="q99"):
    return np.clip(2 * (x - fields[low]) / (fields[high] - fields[low]) - 1, -1, 1)


def standardized(x, fields):
    return (x - fields["mean"]) / fields["std"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 2e-6, 2e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_lerobot(tmp_path_factory.mktemp("data"), EPISODES)
    write_modality(root, GROUPS)
    return root


@pytest.fixture
def stats(tmp_path):
    stats = {
        part: {name: summary(values[:, a:b]) for name, (a, b) in GROUPS.items()}
        for part, values in (("action", EPISODES.actions), ("state", EPISODES.state))
    } | {"relative_action": {"arm": summary(MOVES)}}
    write_json(tmp_path / "statistics.json", {"robot": stats})
    return stats


def configure(folder, state=(), **settings):
    configs = [{"rep": r, "type": "NON_EEF", "format": "DEFAULT"} for r in ("RELATIVE", "ABSOLUTE")]
    return write_gr00t_config(
        folder,
        {
            "delta_indices": [0, 1, 2],
            "modality_keys": ["arm", "hand"],
            "action_configs": configs,
            "mean_std_embedding_keys": ["hand"],
        },
        {"modality_keys": ["hand", "arm"], "mean_std_embedding_keys": ["hand"], **dict(state)},
        **{"use_percentiles": True, "use_relative_action": True} | settings,
        max_state_dim=6,
        max_action_dim=6,
    )


def test_it_serves_trains_and_is_saved_whole(tmp_path, data, stats):
    recipe = sf.load_recipe(configure(tmp_path))
    recipe.save(tmp_path / "saved.json")
    hand = np.clip(
        standardized(ACTIONS[STARTS[:, None] + range(3), 2:], stats["action"]["hand"]), -1, 1
    )
    y = np.dstack([scaled(MOVES, stats["relative_action"]["arm"], "min", "max"), hand, 0 * hand])
    state = STATE[STARTS]
    free = standardized(state[:, :2], stats["state"]["hand"])
    seen = np.hstack([free, scaled(state[:, 2:], stats["state"]["arm"]), 0 * free])
    fields = stats["action"]["hand"]
    commands = np.dstack([MOVES + state[:, None, 2:], hand * fields["std"] + fields["mean"]])
    for each in (
        recipe,
        pickle.loads(pickle.dumps(recipe)),
        sf.load_recipe(tmp_path / "saved.json"),
    ):
        batch = pickle.loads(pickle.dumps(each.chunker(data)))(STARTS)
        assert_close(batch["actions"], y)
        assert_close(batch["state"], seen)
        assert_close(each.encode_state(state), seen)
        assert_close(each.decode_actions(y, state), commands)
        assert sf.check_stats(data, each).fits
    assert_close(nn.EncodeState(recipe)(torch.tensor(state)), seen)
    assert_close(nn.DecodeActions(recipe)(torch.tensor(y), torch.tensor(state)), commands)
    assert run("check", data, "--stats", tmp_path) == 0
    assert run("transform", data, "--recipe", tmp_path, "-o", tmp_path / "out") == 0
    assert_close(np.load(tmp_path / "out/actions.npy")[STARTS], y)
    assert_close(recipe.fit(data).decode_actions(y, state), commands)


@pytest.mark.usefixtures("stats")
def test_a_missing_key_is_refused_unless_gr00t_has_a_default(tmp_path):
    refused = set()
    for file in (configure(tmp_path), tmp_path / "statistics.json"):
        top = json.loads(file.read_text())
        for key in without_each_key(top):
            write_json(file, top)
            try:
                sf.load_recipe(tmp_path).decode_actions(np.zeros((3, 4)), np.zeros(4))
            except sf.DataError:
                refused.add(key)
        write_json(file, top)
    assert refused >= {"rep", "delta_indices", "modality_keys", "relative_action", "arm", "std"}


@pytest.mark.usefixtures("stats")
def test_an_unknown_representation_is_refused(tmp_path):
    file = configure(tmp_path)
    file.write_text(file.read_text().replace("ABSOLUTE", "VELOCITY"))
    with pytest.raises(sf.DataError, match="group 'hand' has rep VELOCITY"):
        sf.load_recipe(tmp_path)


@pytest.mark.usefixtures("stats")
def test_groups_need_the_datasets_own(tmp_path, data):
    recipe = sf.load_recipe(configure(tmp_path))
    with pytest.raises(ValueError, match="reads joint groups"):
        sf.write_stats(data, tmp_path / "new", recipe, format="gr00t")
    other = write_lerobot(tmp_path / "other", EPISODES)
    with pytest.raises(sf.DataError, match=r"no meta/modality\.json that has it"):
        recipe.chunker(other)
    write_modality(other, {"arm": (0, 2)})
    with pytest.raises(sf.DataError, match="no group 'action/hand'; it has action/arm"):
        recipe.chunker(other)
    write_modality(other, {"arm": (0, 3), "hand": (3, 4)})
    with pytest.raises(sf.DataError, match=r"has the actions .*arm\[\d:\d\].*, and the recipe has"):
        recipe.chunker(other)


def test_an_end_effector_is_a_pose(tmp_path, random):
    groups = {"tool": summary(random.normal(size=(9, 6)))}
    state = {"hand": summary(np.eye(2))} | groups
    relative = {"move": summary(random.normal(size=(9, 2, 6)))}
    parts = {"action": {"move": groups["tool"]}, "state": state, "relative_action": relative}
    write_json(tmp_path / "processor/statistics.json", {"robot": parts})
    config = {"rep": "RELATIVE", "type": "EEF", "format": "XYZ_ROTVEC", "state_key": "tool"}
    action = {"delta_indices": [0, 2], "modality_keys": ["move"], "action_configs": [config]}
    write_gr00t_config(
        tmp_path / "processor", action, {"modality_keys": [*state]}, use_relative_action=True
    )
    recipe = sf.load_recipe(tmp_path)
    assert (recipe.relative, recipe.stride) == ((sf.Pose(0, "rotvec", state_at=2),), 2)
    no_move = scaled(np.zeros(6), relative["move"], "min", "max")
    state = np.array([9, 9, 1, 2, 3, 0.1, 0.2, 0.3])
    assert_close(recipe.decode_actions(no_move, state), [state[2:]] * 2)


def test_what_the_files_do_not_say_is_asked_for(tmp_path, data, stats):
    assert sf.check_stats(data, tmp_path).fits
    assert sf.check_stats(data, sf.load_stats(tmp_path)).fits
    with pytest.raises(sf.DataError, match=r"give mode .*; clip .*; actions .*; state .*; delta"):
        sf.load_recipe(tmp_path)
    flags = ["--actions=action/arm,action/hand", "--state=state/hand,state/arm", "--delta=arm"]
    flags += ["--mode=quantile", "--clip=1", "-o", tmp_path / "out"]
    assert run("transform", data, "--recipe", tmp_path, *flags) == 0
    y = np.load(tmp_path / "out/actions.npy")[STARTS]
    assert_close(y[..., :2], scaled(MOVES, stats["relative_action"]["arm"], "min", "max"))
    assert_close(y[:, 0, 2:], scaled(ACTIONS[STARTS, 2:], stats["action"]["hand"]))


@pytest.mark.usefixtures("stats")
def test_several_embodiments_need_a_choice(tmp_path, data):
    configure(tmp_path)
    edit_json(tmp_path / "statistics.json", lambda top: top.update(other=top["robot"]))
    for choice in (None, "robt"):
        with pytest.raises(sf.DataError, match="choose with embodiment among robot, other"):
            sf.load_stats(tmp_path, embodiment=choice)
    assert run("check", data, "--recipe", tmp_path, "--embodiment=robot") == 0


def test_sines_and_cosines_and_a_width_for_each_role(tmp_path, data, stats):
    configure(tmp_path, {"sin_cos_embedding_keys": ["hand"], "mean_std_embedding_keys": ["arm"]})
    assert not sf.load_recipe(tmp_path).state_sincos

    def change(top):
        top["processor_kwargs"] |= {"apply_sincos_state_encoding": True, "max_state_dim": 8}
        top["processor_kwargs"] |= {"use_mean_std": True}  # GR00T ignores it.

    edit_json(tmp_path / "processor_config.json", change)
    recipe, hand = sf.load_recipe(tmp_path), STATE[:, :2]
    arm = standardized(STATE[:, 2:], stats["state"]["arm"])
    seen = np.hstack([np.sin(hand), np.cos(hand), arm, 0 * arm])
    batch = recipe.chunker(data)(STARTS)
    assert (recipe.mode, batch["actions"].shape[-1]) == ("quantile", 6)
    assert_close(batch["state"], seen[STARTS])
    assert_close(recipe.encode_state(STATE), seen)
    assert sf.check_stats(data, recipe).fits


@pytest.mark.usefixtures("stats")
def test_an_excluded_state_is_refused(tmp_path):
    with pytest.raises(sf.DataError, match="exclude_state changes the state"):
        sf.load_recipe(configure(tmp_path, exclude_state=True))


def test_n15(tmp_path, data, stats):
    kinds = {"base": {"continuous": False}, "hand": {"rotation_type": "axis_angle"}}
    metadata = {"statistics": {part: stats[part] for part in ("state", "action")}}
    folder = tmp_path / "n15"
    metadata["modalities"] = {"action": kinds}
    write_json(folder / "experiment_cfg/metadata.json", {"robot": metadata})
    assert sf.check_stats(data, folder).fits
    with pytest.raises(sf.DataError, match=r"give mode .*; actions .*; horizon .*; state_sincos"):
        sf.load_recipe(folder)
    options = {"policy": "gr00t/n1.5", "horizon": 3, "state": ["state/arm"], "state_sincos": None}
    with pytest.raises(sf.DataError, match=r"'action/hand' is a rotation.*target_rotations"):
        sf.load_recipe(folder, actions=["action/hand"], **options)
    recipe = sf.load_recipe(folder, actions=["action/arm", "action/base"], **options)
    low, high = (stats["action"]["arm"][end] for end in ("min", "max"))
    assert_close(recipe.decode_actions(np.full(32, 1.2)), [*(low + 1.1 * (high - low)), 1])
    assert recipe.encode_state(np.zeros(2)).shape == (64,)


def test_the_real_sample_of_n15(real_data):
    folder = real_data / "data/stats/gr00t_n15"
    top = json.loads((folder / "experiment_cfg/metadata.json").read_text())
    groups = top["new_embodiment"]["statistics"]["action"]
    columns = {"actions": [f"action/{g}" for g in groups], "state": [f"state/{g}" for g in groups]}
    recipe = sf.load_recipe(folder, policy="gr00t/n1.5", horizon=16, state_sincos=None, **columns)
    assert_close(recipe.decode_actions(np.ones(32)), np.hstack([g["max"] for g in groups.values()]))


def test_the_real_sample(real_data):
    folder = real_data / "data/stats/gr00t_checkpoint"
    groups = json.loads((folder / "statistics.json").read_text())["libero_sim"]["action"]
    keys = list(sf.load_stats(folder))
    recipe = sf.load_recipe(
        folder, actions=keys[:7], state=keys[7:], horizon=16, mode="min_max", clip=1
    )
    assert_close(recipe.decode_actions(np.ones(7)), [g["max"][0] for g in groups.values()])
    assert recipe.encode_state(np.zeros(8)).shape == (8,)
