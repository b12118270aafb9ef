"""What earlier releases stored keeps opening.

The files in tests/stored were written by earlier releases. Add to them, and never rewrite one.
test_resume.py opens the resume folder, and test_chunk_loader.py a loader's state.
"""

import pickle

import numpy as np
import pytest
import torch

import stepform as sf
import stepform.nn
from reference import STORED, assert_close, assert_equal
from torch_forms import needs_torchscript


def test_op_schemas():
    """Saved modules call the ops as these schemas have them."""
    for old in map(torch._C.parse_schema, (STORED / "op-schemas.txt").read_text().splitlines()):
        schema = getattr(torch.ops.stepform, old.name.removeprefix("stepform::")).default._schema
        assert schema.is_backward_compatible_with(old), old.name


# The stored files are of these two episodes, with a horizon of 2.
ACTIONS = np.float64([[0, 10], [2, 30], [4, 20], [8, 60]])
CHUNKS = ACTIONS[[[0, 1], [1, 2], [2, 2], [3, 3]]]
X = np.float32(CHUNKS[:3] + 1)
NORMALIZED = (X - CHUNKS.mean(0)) / (CHUNKS.std(0) + 1e-6)


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_statistics_files(format):
    stats = sf.load_stats(STORED / format)
    assert_equal(stats["actions"].q99, np.quantile(CHUNKS, 0.99, axis=(0, 1)))
    assert_close(stats["actions"].std, CHUNKS.std((0, 1)))
    assert_equal(stats["state"].max, [8, 60])
    if format != "lerobot":
        steps = stats["actions" if format == "openpi" else "arm"]
        assert_close(sf.Normalizer(steps, per_timestamp=True).normalize(X), NORMALIZED)


def fresh_module():
    stats = sf.NormStats(
        mean=[0, 0], std=[1, 1], per_timestamp_mean=np.eye(2), per_timestamp_std=np.eye(2)
    )
    module = torch.nn.Sequential(
        stepform.nn.Normalize(stats, per_timestamp=True),
        stepform.nn.HoldLast(2),
        stepform.nn.Unnormalize(stats, width=1),
    )
    module.load_state_dict(torch.load(STORED / "modules/state_dict.pt"))
    return module


@pytest.mark.parametrize(
    "load",
    [
        fresh_module,
        lambda: torch.load(STORED / "modules/pickled.pt", weights_only=False),
        lambda: torch.export.load(STORED / "modules/exported.pt2").module(),
        pytest.param(
            lambda: torch.jit.load(STORED / "modules/scripted.pt"), marks=needs_torchscript
        ),
    ],
    ids=["state_dict", "pickled", "exported", "scripted"],
)
def test_saved_modules(load):
    expected = NORMALIZED[:, [0, 0], :1] * (CHUNKS[..., 0].std() + 1e-6) + CHUNKS[..., 0].mean()
    assert_close(load()(torch.from_numpy(X)), expected)


def test_pickled_objects():
    stats, normalizer, chunker, transform = pickle.loads((STORED / "objects.pkl").read_bytes())
    assert_close(stats["actions"].per_timestamp_mean, CHUNKS.mean(0))
    assert_close(normalizer.normalize(X), NORMALIZED)
    assert_close(transform({"actions": X})["actions"], NORMALIZED)
    assert_equal(chunker([0, 1, 2, 3])["actions"], normalizer.normalize(np.float32(CHUNKS)))


@pytest.mark.parametrize("name", ["openpi", "lerobot", "gr00t", "pickled", "module"])
def test_stored_recipes(name):
    """Of ACTIONS as the actions and the state, with a delta on the first dimension."""
    state = np.float32(ACTIONS)
    deltas = CHUNKS - state[:, None] * [1, 0]
    if name == "module":
        encode, decode = torch.load(STORED / "recipes-v1/modules.pt", weights_only=False)
        state, convert = torch.from_numpy(state), torch.from_numpy
    else:
        file = STORED / "recipes-v1" / name
        recipe = pickle.loads(file.read_bytes()) if name == "pickled" else sf.load_recipe(file)
        assert (recipe.horizon, recipe.delta, recipe.mode, recipe.pad_to) == (
            2,
            (True,),
            "min_max",
            3,
        )
        encode, decode, convert = recipe.encode_state, recipe.decode_actions, np.asarray
    assert_close(encode(state)[[0, 3]], np.array([[-1, -1, 0], [1, 1, 0]]))
    low, high = deltas.min((0, 1)), deltas.max((0, 1))
    if name == "gr00t":  # Its relative group is per step, of whole chunks.
        low, high = np.array([[0, 10], [2, 10]]), np.array([[0, 60], [2, 60]])
    y = np.float32(np.ones((4, 2, 3)) * [0.5, -0.5, 0])
    expected = low + (high - low + 1e-6) * [0.75, 0.25] + ACTIONS[:, None] * [1, 0]
    assert_close(decode(convert(y), state), np.broadcast_to(expected, (4, 2, 2)))


@pytest.mark.parametrize("name", ["checkpoint.json", "checkpoint.pkl"])
def test_a_stored_recipe_of_a_checkpoint(name):
    """Of groups that run from 0 to 4, with mean 1 and std 2. The first is relative."""
    file = STORED / "recipes-v1" / name
    recipe = pickle.loads(file.read_bytes()) if name.endswith("pkl") else sf.load_recipe(file)
    assert recipe.actions == ("action/arm", "action/hand")
    assert_close(recipe.encode_state(np.array([9.0, 9.0])), np.array([1, 4]))
    assert_close(recipe.decode_actions(np.zeros((2, 2)), [10, 0]), np.array([[12, 1], [12, 1]]))


def test_a_stored_recipe_with_a_stride_and_a_history():
    recipe = sf.load_recipe(STORED / "recipes-v1/history.json")
    assert (recipe.horizon, recipe.stride, recipe.state_steps) == (2, 2, (-1, 0))
    # Ones decode to each step's largest values: deltas of 0 and 4, from the last state, and 60.
    commands = recipe.decode_actions(np.ones((2, 2), "f4"), np.float32([[7, 7], [1, 7]]))
    assert_close(commands, np.array([[1, 60], [5, 60]]) + 1e-6)


def test_a_stored_recipe_with_a_pose():
    recipe = sf.load_recipe(STORED / "recipes-v1/pose.json")
    assert recipe.relative == (sf.Pose(0, "rotvec", to="quat_wxyz", frame="world"), sf.Angle(6))
    # Its one action, which every output decodes to, is a move by 1 and a quarter turn about z.
    commands = recipe.decode_actions(np.zeros((1, 8), "f4"), np.zeros(7, "f4"))
    assert_close(commands, np.array([[1, 0, 0, 0, 0, np.pi / 2, 0]]))


@pytest.mark.parametrize("name", ["rows.json", "rows.pt"])
def test_a_stored_recipe_with_slots_and_a_changed_state(name):
    """Its state is a sine, a cosine, and a delta from -20 to 10. Its actions are a switch, which
    `clip_output` keeps off, and a joint from 20 to 60."""
    file = STORED / "recipes-v2" / name
    if name == "rows.pt":
        encode, decode = torch.load(file, weights_only=False)
    else:
        recipe = sf.load_recipe(file)
        encode, decode = recipe.encode_state, recipe.decode_actions
    history = encode(torch.tensor([[0.0, 10], [0, 30]]))
    assert_close(history, np.array([[-1, 0, 1, 0, 0], [1 / 3, 0, 1, 0, 0]]))
    assert_close(decode(torch.tensor([[9.0, 1, 9, 0], [9, 0, 9, 7]])), np.array([[0, 50], [0, 40]]))


def test_a_pickled_recipe_whose_options_were_changed():
    """The GR00T recipe above with no delta, which then takes its column's statistics."""
    recipe = pickle.loads((STORED / "recipes-v1/changed.pkl").read_bytes())
    assert_close(recipe.decode_actions(np.ones((2, 3), "f4")), np.array([[8, 60], [8, 60]]) + 1e-6)


def test_pickled_statistics_of_a_file():
    stats = pickle.loads((STORED / "recipes-v2/statistics.pkl").read_bytes())
    assert stats == sf.load_stats(STORED / "recipes-v2/openpi")
    recipe = sf.Recipe(horizon=2, delta=[True], mode="min_max", stats=stats)
    assert recipe.stats.keys() == {"actions", "state"}


@pytest.mark.parametrize("name", ["norm_stats.json", "recipe.pkl", "chunker.pkl"])
def test_a_stored_recipe_with_tokens(name):
    """Of ACTIONS as the actions and the state, in mode min_max, by FAST and in openpi's bins."""
    file = STORED / "recipes-v2/tokens" / name
    stored = pickle.loads(file.read_bytes()) if name.endswith("pkl") else sf.load_recipe(file)
    ids = [129, 245, 129, 248, 258, 250]
    if name != "chunker.pkl":
        # The coefficients are -11 and -8, and then -4 and -6, at a scale of 10.
        y = np.array([[-1.5, -1.4], [-0.7, -0.2]]) / 2**0.5
        assert_close(stored.decode_tokens(ids), (y + 1) * [4, 25] + [0, 10], 10)
        stored = stored.chunker(sf.Episodes(ACTIONS, ACTIONS, [0, 3, 4]))
    assert stored([0])["action_tokens"].tolist() == [ids]
    assert stored([0])["state_tokens"].tolist() == [[0, 0]]
