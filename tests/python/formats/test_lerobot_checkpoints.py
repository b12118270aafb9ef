"""On files that the tests write. tests/peers has the same against LeRobot itself."""

import json
import pickle
import sys

import numpy as np
import pytest
import torch

import stepform as sf
from checkpoints_on_disk import (
    STATE,
    edit_json,
    save_file,
    step,
    summary,
    without_each_key,
    write_json,
    write_lerobot_checkpoint,
)
from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from stepform import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EPISODES = random_episodes((40, 25, 60))
STATS = {"action": summary(EPISODES.actions), STATE: summary(EPISODES.state)}
RANGES = {"MIN_MAX": ("min", "max"), "QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90")}
RELATIVE = step(
    "relative_actions_processor",
    enabled=True,
    exclude_joints=["Grip"],
    action_names=["a", "left_gripper.pos", "b", "c"],
)
ABSOLUTE = step("absolute_actions_processor", enabled=True)


def normalized(x, fields, mode, eps=1e-8):
    if mode in RANGES:
        low, high = (fields[name] for name in RANGES[mode])
        return 2 * (x - low) / (high - low) - 1
    return x if mode == "IDENTITY" else (x - fields["mean"]) / (fields["std"] + eps)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 2e-6, 2e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("data"), EPISODES)


@pytest.mark.parametrize(
    ("action", "state"),
    [
        ("MEAN_STD", "MIN_MAX"),
        ("QUANTILES", "QUANTILE10"),
        ("QUANTILE10", "IDENTITY"),
        ("IDENTITY", "QUANTILES"),
    ],
)
def test_it_serves_trains_and_is_saved_whole(tmp_path, data, action, state):
    folder = write_lerobot_checkpoint(tmp_path, STATS, action, state)
    recipe = sf.load_recipe(folder)
    recipes = [recipe, pickle.loads(pickle.dumps(recipe))]
    for format in ("openpi", "lerobot"):
        recipe.save(tmp_path / format, format)
        recipes.append(sf.load_recipe(tmp_path / format))
    y = normalized(EPISODES.actions[:3], STATS["action"], action)
    seen = normalized(EPISODES.state[0], STATS[STATE], state)
    for each in recipes:
        assert each._options == recipe._options
        batch = each.chunker(data)([0])
        assert_close(batch["actions"][0], y)
        assert_close(batch["state"][0], seen)
        assert_close(each.encode_state(EPISODES.state[0]), seen)
        assert_close(each.decode_actions(y), EPISODES.actions[:3])
        assert sf.check_stats(data, each).fits
    assert_close(nn.EncodeState(recipe)(torch.tensor(EPISODES.state[0])), seen)
    assert_close(nn.DecodeActions(recipe)(torch.tensor(y)), EPISODES.actions[:3])


def test_every_way_to_point_at_it(tmp_path):
    folder = write_lerobot_checkpoint(tmp_path / "checkpoints/010000", STATS)
    for path in (
        folder,
        folder.parent,
        *folder.glob("policy_*.json"),
        *folder.glob("*.safetensors"),
    ):
        assert_close(sf.load_stats(path)["state"].q10, STATS[STATE]["q10"])
    with pytest.raises(sf.DataError, match="one of the checkpoints in it: checkpoints/010000"):
        sf.load_recipe(tmp_path)


def test_relative_actions(tmp_path, data):
    delta = [True, False, True, True]
    fields = vars(sf.compute_stats(EPISODES, horizon=3, delta=delta, edge="drop")["actions"])
    stats = STATS | {"action": {name: fields[name] for name in ("mean", "std")}}
    folder = write_lerobot_checkpoint(tmp_path, stats, before=[RELATIVE], after=[ABSOLUTE], eps=0.5)
    recipe = sf.load_recipe(folder)
    moves = EPISODES.actions[:3] - EPISODES.state[0] * delta
    assert_close(
        recipe.chunker(data)([0])["actions"][0], normalized(moves, fields, "MEAN_STD", 0.5)
    )
    y = normalized(moves, fields, "MEAN_STD", 0)
    assert_close(recipe.decode_actions(y, EPISODES.state[0]), EPISODES.actions[:3])
    assert run("check", data, "--stats", folder) == 0


def test_the_commands_take_it(tmp_path, data, capsys):
    folder = write_lerobot_checkpoint(tmp_path, STATS, "MIN_MAX", "MEAN_STD")
    for flag in ("--recipe", "--stats"):
        assert run("transform", data, flag, tmp_path, "-o", tmp_path / "out") == 0
        y = np.load(tmp_path / "out/actions.npy")
        assert_close(y[0], normalized(EPISODES.actions[:3], STATS["action"], "MIN_MAX"))
    other = write_lerobot(tmp_path / "other", random_episodes(seed=1))
    assert run("check", other, "--recipe", folder) == 3
    remedy = capsys.readouterr().out.splitlines()[-1]
    assert "--state-mode mean_std" in remedy
    assert remedy.endswith("--format lerobot --output stats.json")


def test_the_policy_says_its_frames(tmp_path):
    policy = {"type": "diffusion", "horizon": 16, "n_obs_steps": 2}
    recipe = sf.load_recipe(write_lerobot_checkpoint(tmp_path, STATS, policy=policy))
    assert (recipe.horizon, recipe.first_step, recipe.state_steps) == (16, -1, (-1, 0))
    write_lerobot_checkpoint(tmp_path, STATS, policy={"type": "mine", "chunk_size": 9})
    with pytest.raises(sf.DataError, match="give horizon"):
        sf.load_recipe(tmp_path)
    assert sf.load_recipe(tmp_path, horizon=9).chunker(EPISODES).horizon == 9


def test_a_renamed_state_is_read_from_its_own_column(tmp_path):
    rename = step("rename_observations_processor", rename_map={"observation.joints": STATE})
    recipe = sf.load_recipe(write_lerobot_checkpoint(tmp_path, STATS, before=[rename]))
    assert recipe.state == ("observation.joints",)
    assert_close(recipe.stats["state"].mean, STATS[STATE]["mean"])


def test_a_base_model_needs_a_choice_of_dataset(tmp_path):
    keys = {f"so100.buffer.{key}": fields for key, fields in STATS.items()}
    folder = write_lerobot_checkpoint(tmp_path, keys | {"koch.buffer.action": STATS[STATE]})
    with pytest.raises(sf.DataError, match=r"give embodiment .*koch, so100"):
        sf.load_recipe(folder)
    y = normalized(EPISODES.actions[:3], STATS["action"], "MEAN_STD")
    assert_close(sf.load_recipe(folder, embodiment="so100").decode_actions(y), EPISODES.actions[:3])
    with pytest.raises(sf.DataError, match=r"give state_mode .*no statistics"):
        sf.load_recipe(folder, embodiment="koch")
    recipe = sf.load_recipe(folder, embodiment="koch", state_mode="identity")
    assert_close(recipe.encode_state(EPISODES.state[0]), EPISODES.state[0])


def test_a_missing_key_is_refused_or_does_not_matter(tmp_path):
    folder = write_lerobot_checkpoint(tmp_path, STATS)
    expected, refused = sf.load_recipe(folder).decode_actions(np.ones((3, 4))), set()
    for file in folder.glob("*.json"):
        top = json.loads(file.read_text())
        for key in without_each_key(top):
            write_json(file, top)
            try:
                assert_close(sf.load_recipe(folder).decode_actions(np.ones((3, 4))), expected)
            except sf.DataError:
                refused.add(key)
        write_json(file, top)
    assert refused >= {"norm_map", "ACTION", "features", "state_file", "chunk_size", "steps"}


def test_what_is_not_normalized_needs_no_statistics(tmp_path, data):
    recipe = sf.load_recipe(write_lerobot_checkpoint(tmp_path, {}, "IDENTITY", "IDENTITY"))
    recipe.save(tmp_path / "saved.json")
    assert_close(
        sf.load_recipe(tmp_path / "saved.json").chunker(data)([0])["state"], EPISODES.state[:1]
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"before": [step("joint_affine_processor")]}, "implement 'joint_affine_processor'"),
        ({"after": [{"class": "os.system", "config": {}}]}, "implement 'os.system'"),
        ({"before": [RELATIVE]}, "only 'relative_actions_processor' is enabled"),
        ({"before": [RELATIVE, RELATIVE], "after": [ABSOLUTE]}, "at most once"),
        ({"action": "NEW"}, "mode NEW is none of"),
    ],
)
def test_other_steps_are_refused(tmp_path, steps, message):
    folder = write_lerobot_checkpoint(tmp_path, STATS, **steps)
    for load in (sf.load_stats, sf.load_recipe):
        with pytest.raises(sf.DataError, match=message):
            load(folder)


def test_the_relative_step_under_its_older_name(tmp_path):
    older = RELATIVE | {"registry_name": "delta_actions_processor"}
    folder = write_lerobot_checkpoint(tmp_path, STATS, before=[older], after=[ABSOLUTE])
    assert sf.load_recipe(folder).delta == (True, False, True, True)
    write_lerobot_checkpoint(tmp_path, STATS, before=[older | {"config": {"enabled": False}}])
    assert sf.load_recipe(folder).delta is None


def test_clamps_and_slots(tmp_path):
    joints = {"canonical_joints": {"arm": 4, "hand": 2}}
    joints["action_spans"] = {"hand": [[0, 1]], "arm": [[1, 4]]}
    sizes = {"state_spans": {"arm": [[0, 4]]}, "max_state_dim": 7, "max_action_dim": 6}
    folder = write_lerobot_checkpoint(tmp_path, STATS)

    def change(name, place, *steps):
        edit_json(folder / name, lambda top: top["steps"].__setitem__(slice(place, place), steps))

    scatter = step("lingbot_vla_v2_slot_mapping", **joints, **sizes)
    change("policy_preprocessor.json", 2, step("longwam_action_clamp"), scatter)
    gather = step("lingbot_vla_v2_inverse_slot_mapping", **joints)
    change("policy_postprocessor.json", 0, gather, step("vla_jepa_clip_actions"))
    recipe, x = sf.load_recipe(folder), np.full((1, 4), 100.0)
    assert_close(recipe.encode_actions(x), [[5, 5, 5, 0, 5, 0]])
    assert_close(recipe.encode_state(x), np.c_[normalized(x, STATS[STATE], "MEAN_STD"), 0, 0, 0])
    commands = recipe.decode_actions(np.float64([[0, 0.5, -3, 9, 2, 9]]))
    assert_close(normalized(commands, STATS["action"], "MEAN_STD"), [[1, 0, 0.5, -1]])
    change("policy_postprocessor.json", 2, step("wall_oss_05_crop_action", action_dim=3))
    with pytest.raises(sf.DataError, match="'wall_oss_05_crop_action' with action_dim=3"):
        sf.load_recipe(folder)


@pytest.mark.parametrize("dataset", [None, "so100-blue"])
def test_statistics_among_an_older_models_weights(tmp_path, dataset):
    feature = {"shape": [4]}
    config = {
        "type": "smolvla",
        "chunk_size": 3,
        "normalization_mapping": {"ACTION": "MIN_MAX", "STATE": "MEAN_STD"},
        "input_features": {STATE: feature | {"type": "STATE"}},
        "output_features": {"action": feature | {"type": "ACTION"}},
    }
    write_json(tmp_path / "config.json", config)
    modules = {"normalize_inputs": STATE, "normalize_targets": "action"}
    start = f"{dataset}_buffer_" if dataset else "buffer_"
    weights = {"model.weight": np.ones(3, np.float16)}
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(sf.DataError, match="finds no statistics"):
        sf.load_recipe(tmp_path)
    for module, key in (modules | {"unnormalize_outputs": "action"}).items():
        name = f"{module}.{start}{key.replace('.', '_')}"
        weights |= {f"{name}.{field}": np.float32(own) for field, own in STATS[key].items()}
    save_file(weights, tmp_path / "model.safetensors")
    recipe, state = sf.load_recipe(tmp_path, embodiment=dataset), EPISODES.state[0]
    y = normalized(EPISODES.actions[:3], STATS["action"], "MIN_MAX")
    assert_close(recipe.decode_actions(y), EPISODES.actions[:3])
    assert_close(recipe.encode_state(state), normalized(state, STATS[STATE], "MEAN_STD"))
    write_json(tmp_path / "config.json", config | {"adapt_to_pi_aloha": True})
    with pytest.raises(sf.DataError, match="adapt_to_pi_aloha"):
        sf.load_recipe(tmp_path, embodiment=dataset)


def test_a_checkpoint_of_the_plug_in_has_its_own_recipe(tmp_path):
    folder = write_lerobot_checkpoint(tmp_path, STATS, before=[step("stepform_encode")])
    recipe = sf.Recipe(horizon=3, delta=[True], per_timestamp=True).fit(EPISODES)
    recipe.save(folder / "stepform_recipe")
    assert sf.load_recipe(tmp_path) == sf.load_recipe(folder) == recipe


def test_damage_is_named(tmp_path, monkeypatch):
    def refused(message):
        with pytest.raises(sf.DataError, match=message):
            sf.load_recipe(tmp_path)

    folder = write_lerobot_checkpoint(tmp_path, STATS)
    (tensors,) = folder.glob("*post*.safetensors")
    other = write_lerobot_checkpoint(tmp_path / "other", STATS | {"action": STATS[STATE]})
    tensors.write_bytes((other / tensors.name).read_bytes())
    refused("does not undo its preprocessor: the actions' mean")
    post = folder / "policy_postprocessor.json"
    edit_json(post, lambda top: top["steps"][1]["config"]["norm_map"].update(ACTION="MIN_MAX"))
    refused("mode MEAN_STD in one and MIN_MAX in the other")
    tensors.write_bytes(tensors.read_bytes()[:-9])
    refused("not a whole safetensors file")
    tensors.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 640\n")
    refused("Git LFS pointer")
    edit_json(post, lambda top: top["steps"][1].update(state_file="../x.safetensors"))
    refused("not a file beside this one")
    edit_json(post, lambda top: top.pop("steps"))
    refused("it lacks 'steps'")
    post.unlink()
    refused("no policy_postprocessor.json")
    (folder / "policy_preprocessor.json").unlink()
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match="'safetensors' extra"):
        sf.load_stats(other)
