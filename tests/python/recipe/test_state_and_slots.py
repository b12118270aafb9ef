"""The state's own transforms, and where the model's dimensions lie in its row."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch

import reference
import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write_lerobot, write_modality
from poses import WIDTHS, assert_pose, relative_pose, two_arms
from reference import assert_close, assert_equal
from stepform.nn import DecodeActions, EncodeActions, EncodeState
from torch_forms import exported_with_custom_ops, needs_torchscript, scripted

HISTORY = (-3, 0, 2)
OWN = sf.Pose(0, "euler_xyz", to="rot6d_rows")
BETWEEN = sf.Pose(7, "quat_wxyz", to="rotvec", state_at=0, state_rotation="euler_xyz")
ROWS = {
    "history": {"state_steps": HISTORY, "state_relative": [OWN, BETWEEN, sf.Angle(15)]},
    "deltas": {"state_steps": HISTORY, "state_delta": [True, False, True]},
    "grippers": {"state_relative": [BETWEEN], "delta": [True], "accept": ["delta"]},
    "converted": {"state_relative": [dataclasses.replace(OWN, frame="absolute")]},
    "sines": {"state_sincos": [(3, 2), (5, 1), (15, 1)], "state_steps": (-1, 0), "pad_to": 24},
    "slots": {"slots": range(31, 0, -2), "state_slots": range(2, 18), "state_pad_to": 19},
    "slots of poses": {"relative": [OWN], "slots": range(20, 1, -1), "per_timestamp": True},
    "binary": {"binary": [False] * 6 + [True], "state_binary": [True], "clip_output": 0.5},
    "future": {"actions": "state", "first_step": 1, "state_clip": 0.5, "state_mask": [False, True]},
}


def recipe_of(episodes, name):
    return sf.Recipe(horizon=4, **{"accept": ["binary", "delta"]} | ROWS[name]).fit(episodes)


def rows_at(episodes, steps):
    """`[frames, K, S]`: each frame's history, within its episode."""
    bounds = np.asarray(episodes.offsets)
    first, end = (np.repeat(ends, np.diff(bounds))[:, None] for ends in (bounds[:-1], bounds[1:]))
    return episodes.state[np.clip(np.arange(bounds[-1])[:, None] + steps, first, end - 1)]


def assert_exact(stats, rows):
    rows = np.float64(rows.reshape(-1, rows.shape[-1]))
    assert stats.count == len(rows)
    assert_equal(np.stack([stats.q01, stats.q99]), np.quantile(rows, [0.01, 0.99], axis=0))
    assert_equal(np.stack([stats.min, stats.max]), np.stack([rows.min(0), rows.max(0)]))
    np.testing.assert_allclose(
        np.stack([stats.mean, stats.std]), [rows.mean(0), rows.std(0)], 1e-9, 1e-12
    )


def assert_relative(episodes, pose, at, steps=HISTORY, **run):
    options = {"state_steps": steps, "state_relative": [pose]}
    found = sf.Chunker(episodes, 1, **options)(np.arange(episodes.num_frames))["state"]
    history = rows_at(episodes, steps).reshape(-1, episodes.state_width)
    expected = relative_pose(pose, history, episodes.state.repeat(len(steps), 0))
    values = found.reshape(len(history), -1)[:, at : at + 3 + WIDTHS[pose.to]]
    assert_pose(values, pose.to, False, *expected, np.abs(history).max())
    assert_exact(sf.compute_stats(episodes, **options, **run)["state"], found)


@pytest.mark.parametrize("pose", [OWN, BETWEEN, dataclasses.replace(OWN, frame="world")])
def test_a_history_is_relative_to_the_present(random, pose, device):
    assert_relative(two_arms(random), pose, pose.at, device=device)


@pytest.mark.parametrize(
    ("column", "form"), [("rotation", "euler_xyz"), ("quaternion", "quat_wxyz")]
)
def test_the_poses_of_franka(real_data, column, form):
    state = ["state.eef_position", f"state.eef_{column}"]
    data = real_data / "data/lerobot/franka"
    episodes = sf.read_episodes(data, actions="action.joints", state=state)
    for frame in ("body", "absolute"):
        assert_relative(episodes, sf.Pose(0, form, to="rot6d_rows", frame=frame), 0)


def test_the_joints_of_g1(real_data):
    data = real_data / "data/lerobot/g1"
    options = {"state_sincos": [(7, 7), (0, 7)], "state_steps": (-2, 0)}
    recipe = sf.Recipe(horizon=4, state_delta=[False] * 14 + [True] * 3, **options)
    recipe = recipe.fit(data, memory="2MB")
    assert recipe.state_sincos == ((0, 7), (7, 7))
    chunker = dataclasses.replace(recipe, state_mode="identity").chunker(data)
    found = chunker(np.arange(chunker.episodes.num_frames))["state"]
    rows = np.float64(rows_at(chunker.episodes, (-2, 0)))
    rows[..., 14:17] -= rows[:, 1:, 14:17]
    waves = [wave(rows[..., at : at + 7]) for at in (0, 7) for wave in (np.sin, np.cos)]
    assert_close(found, np.concatenate([*waves, rows[..., 14:]], -1))
    assert_exact(recipe.stats["state"], found)
    assert_equal(recipe.chunker(data)([9])["state"][..., :28], found[9:10, :, :28])
    report = sf.check_stats(data, recipe)
    assert report.fits
    assert report.state.dimensions[7].name.startswith("cos ")


@pytest.mark.parametrize("name", ROWS)
def test_every_path_gives_the_chunkers_bits(random, name, device, tmp_path):
    episodes = two_arms(random)
    recipe_of(episodes, name).save(tmp_path)
    recipe = pickle.loads(pickle.dumps(sf.load_recipe(tmp_path)))
    chunker = pickle.loads(pickle.dumps(recipe.chunker(episodes)))
    frames = np.arange(5, 60)
    batch = chunker(frames)
    for key, values in chunker.to(device)(frames).items():
        assert_equal(values if device == "cpu" else values.numpy(), batch[key])
    assert sf.check_stats(episodes, recipe).fits

    now = episodes.state[frames]
    state = rows_at(episodes, recipe.state_steps)[frames] if recipe.state_steps else now
    chunks = episodes.actions[frames[:, None] + recipe.first_step + np.arange(4)]
    commands = recipe.decode_actions(batch["actions"], now)
    for kind in (np.asarray, torch.tensor, lambda x: torch.tensor(x, requires_grad=True)):
        results = (
            recipe.encode_state(kind(state)),
            recipe.encode_actions(kind(chunks), now),
            recipe.decode_actions(kind(batch["actions"]), now),
        )
        for found, expected in zip(
            results, (batch["state"], batch["actions"], commands), strict=True
        ):
            assert_equal(torch.as_tensor(found).detach().numpy(), expected)
    if name not in ("binary", "slots of poses"):
        assert_close(commands, chunks, 10)


class Serving(torch.nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.state, self.encode = EncodeState(recipe), EncodeActions(recipe)
        self.decode = DecodeActions(recipe)

    def forward(self, state, chunks, now):
        y = self.encode(chunks, now)
        return self.state(state), y, self.decode(y, now)


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("form", [pytest.param("scripted", marks=needs_torchscript), "exported"])
def test_modules_and_their_exports(random, name, form, tmp_path):
    episodes = two_arms(random)
    recipe = recipe_of(episodes, name)
    now, chunks = episodes.state[:5], episodes.actions[:20].reshape(5, 4, -1)
    state = rows_at(episodes, recipe.state_steps)[:5] if recipe.state_steps else now
    y = recipe.encode_actions(chunks, now)
    expected = recipe.encode_state(state), y, recipe.decode_actions(y, now)
    module, inputs = Serving(recipe), tuple(map(torch.tensor, (state, chunks, now)))
    if form == "scripted":
        module = scripted(module, None, tmp_path)
    else:
        program = torch.export.export(module, inputs)
        assert "stepform" not in program.graph_module.code
        module = program.module()
    for found, wanted in zip(module(*inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 0, 0 if form == "scripted" else 2e-5)


def test_an_exported_state_takes_any_batch(random, tmp_path):
    episodes = two_arms(random)
    recipe, states = recipe_of(episodes, "history"), torch.tensor(rows_at(episodes, HISTORY))
    module = exported_with_custom_ops(EncodeState(recipe), states[:3], tmp_path)
    assert_equal(module(states).numpy(), recipe.encode_state(states.numpy()))


def test_binary_dimensions_and_a_bounded_output():
    values = np.float32([[0.5, 1], [np.nextafter(np.float32(0.5), 1), 3], [-7, 5], [90, 7]])
    episodes = sf.Episodes(values, values)
    recipe = sf.Recipe(mode="min_max", convention="gr00t", binary=[True], clip_output=0.5)
    recipe = recipe.fit(episodes, accept="binary")
    assert recipe.chunker(episodes)([0, 1, 2, 3])["actions"][:, 0, 0].tolist() == [0, 1, 0, 1]
    y = np.float32([[[0.4, -9]], [[0.5, 9]], [[3, 0]]])
    assert_close(recipe.decode_actions(y)[:, 0], np.array([[0, 2.5], [0, 5.5], [0, 4]]))
    unbounded = dataclasses.replace(recipe, clip_output=None)
    assert unbounded.decode_actions(y)[:, 0, 0].tolist() == [0, 0, 1]
    with pytest.raises(sf.DataError, match="NaN or infinity"):
        recipe.decode_actions(np.float32([np.inf, 0]))


def test_two_robots_share_one_row(device):
    arm, hand = random_episodes(width=3, state_width=2), random_episodes(width=2, state_width=3)
    recipes = (
        sf.Recipe(horizon=2, pad_to=6, slots=[4, 0, 1]).fit(arm),
        sf.Recipe(horizon=2, pad_to=6, slots=[2, 5], state_slots=[3, 4, 5]).fit(hand),
    )
    chunkers = [recipe.chunker(data) for recipe, data in zip(recipes, (arm, hand), strict=True)]
    masks = np.array([[1, 1, 0, 0, 1, 0], [0, 0, 1, 0, 0, 1]], bool)
    assert_equal(np.array([chunker.actions_mask for chunker in chunkers]), masks)
    plain = dataclasses.replace(recipes[0], slots=None).chunker(arm)([3])["actions"]
    assert_equal(chunkers[0]([3])["actions"], plain[..., [1, 2, 3, 3, 0, 3]])

    batch = next(iter(sf.ChunkLoader([chunker.to(device) for chunker in chunkers], 16)))
    source = np.asarray(batch["source"])
    assert_equal(np.asarray(batch["actions_mask"]), masks[source])
    assert_equal(np.asarray(batch["state_mask"])[:, 0], source == 0)
    actions = batch["actions"] if device == "cpu" else batch["actions"].numpy()
    assert_equal(actions[:, 0] != 0, masks[source])


def test_the_correlation_follows_the_slots(random):
    episodes = sf.Episodes(random.normal(size=(50, 2)) @ [[1, 1], [0, 1]])
    plain, placed = (
        sf.compute_correlation(episodes, sf.Recipe(horizon=2, **options))
        for options in ({}, {"slots": [2, 0]})
    )
    cells = np.ix_([2, 0, 5, 3], [2, 0, 5, 3])
    assert_close((placed @ placed.T)[cells], plain @ plain.T)


@pytest.mark.parametrize("edge", ["repeat", "drop", "mask"])
def test_future_steps(edge, device):
    episodes = random_episodes((9, 2, 30))
    stats = sf.compute_stats(episodes, horizon=3, first_step=2, edge=edge, device=device)
    chunks, is_pad = reference.chunks(episodes, 3, first_step=2)
    left_out = {"repeat": False, "mask": is_pad, "drop": is_pad.any(1, keepdims=True)}[edge]
    assert_exact(stats["actions"], chunks[~np.broadcast_to(left_out, is_pad.shape)])
    batch = sf.Chunker(episodes, 3, first_step=2, state_steps=(1,))([7, 8])
    assert_equal(batch["actions_is_pad"], is_pad[7:9])
    assert batch["state_is_pad"].tolist() == [[False], [True]]


@pytest.fixture
def named(tmp_path):
    episodes = random_episodes((30, 20))
    episodes = sf.Episodes(episodes.state * 0.3 + 0.01, episodes.state * 0.3, episodes.offsets)
    names = ["pan", "elbow", "wrist", "hand"]
    return write_lerobot(tmp_path / "data", episodes, names=names, state_names=names), episodes


def test_dimensions_by_name(named, tmp_path):
    data, episodes = named
    picked = ["action/wrist", "action/pan"]
    recipe = sf.Recipe(picked, horizon=2, delta=["wrist"], mode="identity").fit(data)
    assert (recipe.action_names, len(recipe.state_names)) == (("wrist", "pan"), 4)
    recipe.save(tmp_path / "out")
    expected = episodes.actions[:2, [2, 0]] - [episodes.state[0, 2], 0]
    assert_close(sf.load_recipe(tmp_path / "out").chunker(data)([0])["actions"][0], expected)
    with pytest.raises(ValueError, match="use the openpi format"):
        recipe.save(tmp_path / "out", "lerobot")

    write_modality(data, {"arm": (0, 3), "gripper": (3, 4)})
    found = sf.read_episodes(
        data, actions=["action/hand", "action/arm"], state=["state/hand", "observation.state/pan"]
    )
    assert_equal(found.actions, episodes.actions[:, [3, 0, 1, 2]])
    assert_equal(found.state, episodes.state[:, [3, 0]])
    with pytest.raises(sf.DataError, match=r"'action/knee', and no such dimension.*action/elbow"):
        sf.read_episodes(data, actions=["action/knee"])


def test_the_commands(named, tmp_path, capsys):
    (data, _), out = named, tmp_path / "out"
    flags = ["--horizon", 2, "--mode", "quantile", "--state-steps", "-1,0,1", "--state-angle", 3]
    flags += ["--state-sincos", "pan,elbow", "--slots", "7,0-2", "--binary", 3, "--clip-output", 1]
    flags += ["--accept", "binary"]
    assert run("stats", data, *flags, "-o", out) == 0
    assert run("check", data, "--recipe", out) == 0
    assert run("transform", data, "--recipe", out, "-o", out / "chunks") == 0
    batch = sf.load_recipe(out).chunker(data)(np.arange(50))
    assert (batch["actions"].shape, batch["state"].shape) == ((50, 2, 8), (50, 3, 6))
    for key, values in batch.items():
        assert_equal(np.load(out / f"chunks/{key}.npy"), values)
    capsys.readouterr()
    assert run("transform", data, "--recipe", out, "--state-sincos", "0-1", "-o", out / "x") != 0
    assert "with --state-sincos 0,1, but used with --state-sincos 0-1" in capsys.readouterr().err
    assert run("stats", data, *flags, "--format", "lerobot", "-o", out / "y") != 0


def test_another_tools_statistics_are_of_the_stored_state(named):
    data, episodes = named
    theirs = {key: sf.NormStats(mean=[1, 2, 3, 4], std=[2] * 4) for key in ("actions", "state")}
    recipe = sf.Recipe(convention="gr00t", state_sincos=["elbow"]).with_stats(theirs, data)
    a, b, c, d = np.float64(episodes.state[0])
    expected = [(a - 1) / 2, np.sin(b), np.cos(b), (c - 3) / 2, (d - 4) / 2]
    assert_close(
        sf.Recipe.from_dict(recipe.to_dict()).encode_state(episodes.state[0]), np.array(expected)
    )
    assert_close(recipe.chunker(data)([0])["state"][0], np.array(expected))
    with pytest.raises(
        sf.DataError, match="nothing says that key 'state' was made with state_delta"
    ):
        sf.Recipe(state_delta=[True], state_steps=(-1, 0)).with_stats(theirs, data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": [0, 0, 1, 2]}, "slots"),
        ({"slots": [0, 1]}, "slots"),
        ({"slots": [0, 1, 2, 9], "pad_to": 8}, "larger pad_to"),
        ({"state_slots": [0, 1, 2, 3], "state_sincos": [(0, 1)]}, "state_slots"),
        ({"binary": [True], "delta": [True]}, "also a delta"),
        ({"binary": [False] * 4 + [True]}, "binary"),
        ({"state_sincos": [(2, 3)]}, "the state has width 4"),
        ({"state_sincos": [(0, 2), (1, 1)]}, "overlap"),
        ({"state_sincos": ["knee"]}, "no state dimensions"),
        ({"state_delta": [True]}, "give state_steps"),
        ({"state_delta": [True], "state_steps": (-1, 1)}, "must have 0"),
        ({"clip_output": 0}, "more than 0"),
    ],
)
def test_options_that_do_not_fit(named, options, message):
    with pytest.raises(ValueError, match=message):
        sf.Recipe(**options).fit(named[0])


def test_what_would_be_wrong_is_refused(random, tmp_path):
    episodes = two_arms(random)
    recipe = recipe_of(episodes, "history")
    for kind in (np.asarray, torch.tensor):
        with pytest.raises(sf.DataError, match="give it whole"):
            recipe.encode_state(kind(episodes.state[:5]))
        with pytest.raises(sf.DataError, match="cannot be decoded"):
            recipe.decode_state(kind(np.zeros((3, 18), "f4")))
        with pytest.raises(sf.DataError, match="dimensions came before its steps"):
            sf.Recipe(horizon=20).fit(episodes).decode_actions(kind(np.zeros((2, 16, 20), "f4")))
    recipe.save(tmp_path)
    with pytest.raises(sf.DataError, match="made with state_steps"):
        dataclasses.replace(recipe, state_steps=(-9, 0, 2)).chunker(episodes)
    with pytest.raises(sf.DataError, match="made with state_steps"):
        sf.load_recipe(tmp_path, state_steps=(-9, 0, 2)).encode_state(episodes.state[:3])
    top = json.loads((file := tmp_path / "norm_stats.json").read_text())
    top["stepform_recipe"]["options"]["state_steps"] = [-9, 0, 2]
    file.write_text(json.dumps(top))
    with pytest.raises(sf.DataError, match="edited"):
        sf.load_recipe(tmp_path)

    degrees = sf.Episodes(episodes.actions, np.degrees(episodes.state))
    with pytest.raises(sf.DataError, match="state_sincos takes radians"):
        sf.Recipe(state_sincos=[(3, 3)]).fit(degrees)
    with pytest.raises(sf.DataError, match=r"state_relative=.*add degrees"):
        sf.Recipe(state_relative=[dataclasses.replace(OWN, frame="absolute")]).fit(degrees)


@pytest.mark.parametrize("part", [OWN, sf.Angle(0)])
def test_a_state_is_not_relative_to_itself(part):
    with pytest.raises(ValueError, match="give state_steps"):
        sf.Recipe(state_relative=[part])


@pytest.mark.parametrize("ends", [(0, 0.08), (2, 100)])
def test_a_binary_gripper_must_cross_a_half(ends):
    episodes = sf.Episodes(np.float32(ends)[:, None])
    with pytest.raises(sf.DataError, match="never crosses"):
        sf.Recipe(binary=[True]).fit(episodes).chunker(episodes)


@pytest.mark.parametrize("ends", [(-1, 1), (0, 100), (0, 0.6), (-1, -1)])
def test_a_binary_gripper_must_have_had_its_commands(ends):
    episodes = sf.Episodes(np.float32(ends)[:, None])
    switched = dataclasses.replace(sf.Recipe().fit(episodes), binary=[True])
    for use in (sf.Recipe(binary=[True]).fit, switched.chunker, lambda _: switched.to_dict()):
        with pytest.raises(sf.DataError, match=r"commands 0 or 1.*accept=.'binary'"):
            use(episodes)
    accepted = sf.Recipe(binary=[True], accept="binary").fit(episodes)
    assert accepted.decode_actions(np.float32([0.7])) == 1


def test_a_bound_may_not_cut_off_a_state_that_is_not_scaled():
    recipe = sf.Recipe(state_mode="identity", state_clip_output=1)
    with pytest.raises(sf.DataError, match=r"dimension 0 of the state .* state_clip_output=1"):
        recipe.fit(sf.Episodes([0, 1], [0, 90]))


@pytest.mark.parametrize("scaling", [{"mode": "quantile", "mask": [True]}, {"mode": "identity"}])
def test_a_bound_may_not_cut_off_what_is_not_scaled(random, scaling):
    recipe, values = sf.Recipe(clip_output=1, **scaling), random.uniform(-1, 1, (50, 2))
    within, degrees = sf.Episodes(values), sf.Episodes(values * [1, 180])
    assert len(recipe.fit(within).chunker(within)([0])["actions"]) == 1
    with pytest.raises(sf.DataError, match=r"dimension 1 .*is not scaled, so clip_output=1"):
        recipe.fit(degrees).chunker(degrees)


@pytest.mark.parametrize("name", ["slots", "state_slots"])
def test_padded_statistics_have_no_slots(tmp_path, name):
    episodes, recipe = sf.Episodes(np.eye(2), np.eye(2)), sf.Recipe(pad_to=4, **{name: [3, 1]})
    with pytest.raises(ValueError, match="pad_stats cannot go with slots"):
        sf.write_stats(episodes, tmp_path, recipe, pad_stats=True)
