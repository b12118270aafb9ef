"""A C++ program that links only stepform::json serves what Python saved, with Python's bits.

tests/robot/robot.cpp itself fails if a codec or an executor allocates or starts a thread.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from reference import STORED, assert_equal

POSE = sf.Pose(0, "euler_xyz", to="rot6d_rows")
RECIPES = {
    "plain": {},
    "deltas": {"delta": [True, False, True], "state_index": [2, 0, 1], "accept": ["delta"]},
    "pose": {"relative": [POSE], "mode": "quantile", "per_timestamp": True, "pad_to": 32},
    "absolute pose": {"relative": [sf.Pose(1, "rotvec", to="quat_wxyz", frame="absolute")]},
    "angle": {"relative": [sf.Angle(6)], "delta": [True], "convention": "lerobot"},
    "history": {"relative": [POSE, sf.Angle(6)], "state_steps": (-2, 0, -1), "stride": 2},
    "clipping": {"clip": 1, "mode": "min_max", "convention": "gr00t", "pad_to": 9},
    "apart": {"mode": "quantile", "state_mode": "identity", "mean_std_on": [False, True]},
    "mask": {"mode": "quantile", "convention": "openvla", "mask": [True] * 6},
    "relative history": {"state_relative": [POSE], "state_steps": (-2, 0), "relative": [POSE]},
    "history of deltas": {"state_delta": [True] * 7, "state_steps": (-1, 0, 2), "first_step": 1},
    "converted state": {"state_relative": [sf.Pose(0, "rotvec", to="quat_wxyz", frame="absolute")]},
    "sines": {"state_sincos": [(1, 3)], "delta": [True] * 7},
    "slots": {"slots": [8, 0, 1, 2, 3, 11, 5], "state_slots": range(9, 2, -1), "pad_to": 12},
    "gripper": {"binary": [False] * 6 + [True], "state_binary": [True], "clip_output": 0.5},
}
WITHOUT_INVERSE = ("relative history", "history of deltas", "sines")


@pytest.fixture
def robot(build_dir):
    """scripts/check-platforms gives the command of a robot with another instruction set."""
    command = shlex.split(os.environ.get("STEPFORM_TEST_ROBOT", "")) or [build_dir / "robot/robot"]
    if not Path(command[-1]).exists():
        pytest.skip("needs the program that `make cpp-examples` builds")
    return lambda path, given=b"": subprocess.run(
        [*command, path], input=given, capture_output=True
    )


def fitted(random, **options):
    state = np.cumsum(random.normal(0, 0.02, (400, 7)), 0)
    actions = state + random.normal(0, 0.01, (400, 7))
    if "binary" in options:
        actions[:, 6] = np.arange(400) // 50 % 2
    episodes = sf.Episodes(actions, state, [0, 150, 400])
    recipe = sf.Recipe("action", "observation.state", 6, **options)
    return recipe.fit(episodes), episodes.state


def assert_serves_alike(robot, path, recipe, state, random, has_inverse=True):
    width = np.shape(recipe.encode_actions(np.zeros((1, state.shape[-1]), "f4"), state))[-1]
    y = random.uniform(-1, 1, (recipe.horizon, width)).astype("f4")
    encoded, commands = recipe.encode_state(state), recipe.decode_actions(y, state)
    if not has_inverse:
        with pytest.raises(sf.DataError, match="cannot be decoded"):
            recipe.decode_state(encoded)
    decoded = recipe.decode_state(encoded) if has_inverse else np.empty(0, "f4")
    expected = [encoded, decoded, commands, recipe.encode_actions(commands, state)]
    result = robot(path, state.tobytes() + y.tobytes())
    assert result.stderr == b""
    assert_equal(np.frombuffer(result.stdout, "f4"), np.concatenate([x.ravel() for x in expected]))


@pytest.mark.parametrize("name", RECIPES)
def test_it_gives_pythons_bits(robot, name, random, tmp_path):
    recipe, states = fitted(random, **RECIPES[name])
    recipe.save(tmp_path)
    state = states[np.add(5, recipe.state_steps or 0)]
    assert_serves_alike(robot, tmp_path, recipe, state, random, name not in WITHOUT_INVERSE)


def test_it_links_no_arrow(robot, build_dir):
    libraries = subprocess.check_output(["ldd", build_dir / "robot/robot"], text=True)
    assert "libstepform_json" in libraries
    assert "arrow" not in libraries


@pytest.mark.parametrize("name", ["openpi", "lerobot", "gr00t"])
def test_it_opens_each_format(robot, name, random, tmp_path):
    recipe = sf.load_recipe(STORED / "recipes-v1" / name)
    recipe.save(tmp_path, format=name)
    for path in (tmp_path, STORED / "recipes-v1" / name, STORED / "recipes-v2" / name):
        assert_serves_alike(robot, path, recipe, np.float32([3, 20]), random)


def test_it_opens_a_checkpoint_that_python_saved(robot, random, tmp_path):
    recipe = sf.load_recipe(STORED / "recipes-v1/checkpoint.json")
    recipe.save(tmp_path)
    for path in (tmp_path, STORED / "recipes-v1/checkpoint.json"):
        assert_serves_alike(robot, path, recipe, np.float32([3, 2]), random)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("meta/stats.json", "60.0", "61.0", "stale"),
        ("meta/stats.recipe.json", '"horizon": 2', '"horizon": 1', "edited"),
    ],
)
def test_version_1_is_checked_too(robot, tmp_path, name, old, new, message):
    shutil.copytree(STORED / "recipes-v1/lerobot", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    assert message in robot(tmp_path).stderr.decode()
    with pytest.raises(sf.DataError, match=message):
        sf.load_recipe(tmp_path)


@pytest.mark.parametrize(
    ("file", "keys", "value", "message"),
    [
        ("stats.json", ["action", "max", 0], 7, "stale"),
        ("stats.recipe.json", ["norm_stats", "state", "max", 0], 7, "edited"),
        ("stats.recipe.json", ["stepform_recipe", "options", "horizon"], 1, "edited"),
        ("stats.recipe.json", ["stepform_recipe", "options", "mode"], ..., "lacks 'mode'"),
        ("stats.recipe.json", ["stepform_recipe", "options", "clip"], "1", "clip must be a number"),
        ("stats.recipe.json", ["stepform_recipe", "options", "warp"], 9, "newer stepform"),
        ("stats.recipe.json", ["stepform_recipe", "version"], 3, "newer stepform"),
        ("stats.recipe.json", ["stepform_recipe", "widths"], ..., "lacks 'widths'"),
    ],
)
def test_it_refuses_what_python_does(robot, tmp_path, file, keys, value, message):
    shutil.copytree(STORED / "recipes-v2/lerobot", tmp_path, dirs_exist_ok=True)
    top = inner = json.loads((tmp_path / "meta" / file).read_text())
    for key in keys[:-1]:
        inner = inner[key]
    if value is ...:
        del inner[keys[-1]]
    else:
        inner[keys[-1]] = value
    (tmp_path / "meta" / file).write_text(json.dumps(top))
    assert message in robot(tmp_path).stderr.decode()
    with pytest.raises(sf.DataError, match=message):
        sf.load_recipe(tmp_path)


def test_two_recipes_in_a_folder_are_refused(robot, tmp_path):
    for name in ("openpi", "lerobot"):
        shutil.copytree(STORED / "recipes-v2" / name, tmp_path, dirs_exist_ok=True)
    assert b"each have a recipe" in robot(tmp_path).stderr
