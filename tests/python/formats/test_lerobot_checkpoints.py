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
    edit_json(folder / "config.json", lambda top: top.update(normalization_mapping={}))
    refused("migrate_policy_normalization")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match="'safetensors' extra"):
        sf.load_stats(other)
