"""`stride` and `state_steps`, from the kernels to the robot."""

import dataclasses
import hashlib
import json
import pickle
import shlex

import numpy as np
import pytest

import poses
import reference
import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write_lerobot, write_modality
from reference import assert_close, assert_equal
from stepform._arrays.arrays import to_numpy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DELTA = [True, True]
HISTORY = (-4, 0, -2)  # As long as the horizon, and with the present in the middle.
CHUNK = {"horizon": 3, "stride": 2, "delta": DELTA}
FLAGS = ["--horizon=3", "--stride=2", "--delta=0-1"]


@pytest.fixture
def episodes():
    return random_episodes([30, 2, 21])


@pytest.fixture
def data(tmp_path, episodes):
    return write_lerobot(tmp_path / "data", episodes, "v3.0")


def random_window(random):
    return {
        "horizon": int(random.choice([1, 2, 7, 20])),
        "first_step": int(random.choice([0, 0, -1, -9])),
        "stride": int(random.choice([1, 2, 2, 3, 11])),
        "hold_window": int(random.choice([1, 1, 1, 4])),
    }


def random_history(random):
    return -random.integers(random.choice([3, 70]), size=random.integers(1, 6))


def assert_history(batch, episodes, state_steps, frames):
    state, is_pad = reference.history(episodes, state_steps)
    assert_equal(batch["state"], state[frames])
    assert_equal(batch["state_is_pad"], is_pad[frames])


@pytest.mark.parametrize("edge", ["repeat", "drop", "mask"])
def test_chunks_and_their_statistics_match_numpy(device, threads, edge):
    for seed in range(30 if device == "cpu" else 2):
        random = np.random.default_rng([seed, len(edge), ord(edge[0])])
        threads(1 + seed % 3)
        width = int(random.choice([1, 3, 7, 14, 33] if device == "cpu" else [3]))
        episodes = random_episodes([9, 0, 1, 230, 40], width, width + seed % 3, seed)
        options = random_window(random) | {"delta": random.random(width) < 0.3 * (seed % 4)}
        state_steps, frames = random_history(random), random.integers(280, size=random.integers(40))
        chunker = sf.Chunker(episodes.to(device), state_steps=state_steps, **options)
        batch = chunker(frames, out=chunker(frames[::-1]))
        chunks, is_pad = reference.chunks(episodes, **options)
        assert_equal(batch["actions"], chunks[frames])
        assert_equal(batch["actions_is_pad"], is_pad[frames])
        assert_history(batch, episodes, state_steps, frames)

        stats = sf.compute_stats(episodes, edge=edge, state_steps=state_steps, **options)
        values = np.float64(chunks)
        values[{"repeat": [], "mask": is_pad, "drop": is_pad.any(axis=1)}[edge]] = np.nan
        counted = (step[~np.isnan(step[:, 0])] for step in values.swapaxes(0, 1))
        assert_equal(stats["actions"].per_timestamp_q99, [np.quantile(v, 0.99, 0) for v in counted])
        np.testing.assert_allclose(stats["actions"].std, np.nanstd(values, (0, 1)), 1e-12)
        assert_equal(stats["state"].q01, np.quantile(np.float64(episodes.state), 0.01, 0))


def test_poses_stay_relative_to_the_chunks_own_frame(device):
    for seed in range(20 if device == "cpu" else 2):
        random = np.random.default_rng(seed)
        episodes, window = poses.two_arms(random), random_window(random)
        state_steps, frames = random_history(random), random.integers(123, size=19)
        pose = sf.Pose(0, "euler_xyz", to="rot6d_rows", frame=poses.FRAMES[seed % 4])
        chunker = sf.Chunker(
            episodes.to(device), relative=[pose], state_steps=state_steps, **window
        )
        batch = chunker(frames)
        chunks, is_pad = (part[frames] for part in reference.chunks(episodes, **window))
        state = episodes.state[frames].repeat(window["horizon"], axis=0)
        expected = poses.relative_pose(pose, chunks.reshape(-1, 16), state)
        actions = to_numpy(batch["actions"])
        poses.assert_pose(actions[..., :9].reshape(-1, 9), "rot6d_rows", False, *expected)
        assert_equal(actions[..., 9:], chunks[..., 6:])
        assert_equal(batch["actions_is_pad"], is_pad)
        assert_history(batch, episodes, state_steps, frames)


def test_a_history_is_normalized_padded_and_pickled(episodes, stats):
    normalizer = sf.Normalizer(stats, per_timestamp=True)  # A history's steps are not a chunk's.
    chunker = sf.Chunker(episodes, 3, stride=2, state_steps=HISTORY, state=normalizer, pad_to=6)
    batch = pickle.loads(pickle.dumps(chunker))(np.arange(53))
    expected = reference.normalize(reference.history(episodes, HISTORY)[0], stats)
    assert_close(batch["state"], reference.padded(expected, 6))
    assert_equal(batch["actions"][..., :4], reference.chunks(episodes, 3, stride=2)[0])
    with pytest.raises(ValueError, match=r"state output must have shape \[53, 3, 6\]"):
        chunker(np.arange(53), out=batch | {"state": batch["state"][:, 0].copy()})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": 0.1}, TypeError, "stride must be an integer"),
        ({"state_steps": (0, 2**21)}, ValueError, "not 2097152"),
        ({"state_steps": 3}, TypeError, "must hold integers"),
        ({"state_steps": [-0.1, 0.0]}, TypeError, "must hold integers"),
        ({"state_steps": ()}, ValueError, "must not be empty"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        sf.Recipe(**options)


def test_a_history_needs_a_state(episodes, data):
    with pytest.raises(ValueError, match="the episodes have no state"):
        sf.Chunker(sf.Episodes(episodes.actions), 2, state_steps=[0])
    with pytest.raises(ValueError, match="state_steps needs a state"):
        sf.Recipe(state=[], state_steps=[0]).fit(data)


@pytest.mark.parametrize("per_timestamp", [False, True])
def test_a_recipe_serves_from_a_history(episodes, data, tmp_path, per_timestamp, put):
    recipe = sf.Recipe(**CHUNK, state_steps=HISTORY, per_timestamp=per_timestamp, pad_to=6)
    recipe.fit(data).save(tmp_path / "assets")
    recipe = sf.load_recipe(tmp_path / "assets")
    assert (recipe.stride, recipe.state_steps) == (2, HISTORY)
    assert pickle.loads(pickle.dumps(recipe)) == recipe
    batch, (history, _) = recipe.chunker(data)(np.arange(53)), reference.history(episodes, HISTORY)
    assert_equal(recipe.encode_state(put(history)), batch["state"])

    y, commands = batch["actions"], np.float64(reference.chunks(episodes, 3, stride=2)[0])
    for state in (history, episodes.state):
        assert_close(recipe.decode_actions(put(y), put(state)), commands, magnitude=8)
        assert_close(recipe.decode_actions(y[9], state[9].tolist()), commands[9], magnitude=8)
    with pytest.raises(ValueError, match=r"one state \[S\] or a history \[3, S\]"):
        recipe.decode_actions(y, history[:, :2])
    past = dataclasses.replace(recipe, state_steps=(-3, -2, -1))
    with pytest.raises(ValueError, match="relative to the present state"):
        past.decode_actions(y, history)
    assert_close(past.decode_actions(y, episodes.state), commands, magnitude=8)


def test_a_history_that_the_recipe_does_not_know_is_not_taken_in_silence(episodes):
    recipe = sf.Recipe(**CHUNK).fit(episodes)
    y, history = np.zeros((53, 3, 4), np.float32), reference.history(episodes, HISTORY)[0]
    with pytest.raises(sf.DataError, match="give one state"):
        recipe.decode_actions(y, history)
    with pytest.raises(sf.DataError, match="give one state"):
        dataclasses.replace(recipe, per_timestamp=True).decode_actions(y, history)


def test_statistics_of_another_stride_are_not_used_in_silence(episodes, tmp_path):
    stats = sf.compute_stats(episodes, **CHUNK, state_steps=HISTORY)
    normalizer = sf.Normalizer(stats["actions"], per_timestamp=True)
    sf.Chunker(episodes, **CHUNK, actions=normalizer, state_steps=(-1, 0))
    sf.Chunker(episodes, 1, delta=DELTA, actions=normalizer)
    with pytest.raises(sf.DataError, match="made with stride=2, but used with stride=1"):
        sf.Chunker(episodes, 3, delta=DELTA, actions=normalizer)

    recipe = dataclasses.replace(sf.Recipe(**CHUNK).fit(episodes), stride=3)
    with pytest.raises(sf.DataError, match="made with stride=2, but used with stride=3"):
        recipe.decode_actions(np.zeros((3, 4)), np.zeros(4))
    with pytest.raises(sf.DataError, match="made with stride=2"):
        recipe.save(tmp_path / "assets")

    sf.save_stats(stats, tmp_path)
    assert sf.load_recipe(tmp_path).stride == 2
    loaded = {key: sf.NormStats(**vars(value)) for key, value in stats.items()}
    with pytest.raises(sf.DataError, match=r"nothing says .* stride=2"):
        sf.Chunker(episodes, **CHUNK, actions=sf.Normalizer(loaded["actions"], per_timestamp=True))
    with pytest.raises(sf.DataError, match=r"nothing says .* stride=2"):
        sf.Recipe(**CHUNK, per_timestamp=True).with_stats(loaded, episodes)


def test_only_a_stride_makes_another_run(data, tmp_path):
    resume = tmp_path / "resume"
    sf.compute_stats(data, horizon=3, stride=2, resume=resume)
    sf.compute_stats(data, horizon=3, stride=2, state_steps=HISTORY, resume=resume)
    with pytest.raises(sf.DataError, match="stride was 2 and is 1"):
        sf.compute_stats(data, horizon=3, resume=resume)


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_the_commands_record_and_use_both(episodes, data, tmp_path, capsys, format):
    write_modality(data, {"arm": (0, 2), "grip": (2, 4)})
    out, chunks = tmp_path / "out", tmp_path / "chunks"
    flags = [*FLAGS, "--state-steps", "-4,-2,0", "--mode=mean_std", f"--format={format}"]
    assert run("stats", data, *flags, "-o", out) == 0
    assert run("check", data, "--recipe", out) == 0
    assert run("transform", data, "--recipe", out, "--memory=1kB", "-o", chunks) == 0
    assert "warning" not in capsys.readouterr().err
    recipe = sf.load_recipe(out)
    written = {file.stem: np.load(file) for file in chunks.iterdir()}
    history, is_pad = reference.history(episodes, (-4, -2, 0))
    assert_equal(written["state"], recipe.encode_state(history))
    assert_equal(written["state_is_pad"], is_pad)
    commands = np.float64(reference.chunks(episodes, 3, stride=2)[0])
    assert_close(recipe.decode_actions(written["actions"], history), commands, magnitude=8)

    assert run("transform", data, "--recipe", out, "--state-steps=", "-o", chunks) == 0
    assert "warning" not in capsys.readouterr().err
    assert np.load(chunks / "state.npy").shape == (53, 4)
    assert not (chunks / "state_is_pad.npy").exists()
    assert run("transform", data, "--recipe", out, "--stride=1", "-o", chunks) == 1
    assert "made with --stride 2, but used with --stride 1" in capsys.readouterr().err


def test_the_remedy_of_a_check_keeps_both(data, tmp_path, capsys):
    out = tmp_path / "out"
    assert run("stats", data, *FLAGS, "--state-steps", "[-4, 0]", "--episodes=1", "-o", out) == 0
    assert run("check", data, "--stats", out, *FLAGS) == 3
    assert run(*shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    assert (sf.load_recipe(out).stride, sf.load_recipe(out).state_steps) == (2, (-4, 0))


@pytest.mark.parametrize(("steps", "theirs"), [((-2, 0), [-2, 0]), ((-2, -1), [0]), (None, [0])])
def test_gr00ts_relative_statistics(episodes, data, steps, theirs):
    write_modality(data, {"arm": (0, 2), "grip": (2, 4)})
    sf.write_stats(data, data, sf.Recipe(**CHUNK, state_steps=steps, edge="drop"), format="gr00t")
    relative = json.loads((data / "meta/relative_stats.json").read_text())
    chunks, is_pad = reference.chunks(episodes, **CHUNK)
    assert_equal(relative["arm"]["max"], chunks[~is_pad.any(axis=1), :, :2].max(axis=0))
    facts = (
        '{"action_delta_indices":[0,2,4],"action_key":"arm","embodiment_tag":"new_embodiment",'
        f'"format":"DEFAULT","rep":"RELATIVE","state_delta_indices":{theirs},"state_key":null,'
        '"type":"NON_EEF"}'
    )
    digest = hashlib.sha256(facts.replace(" ", "").encode()).hexdigest()
    assert relative["__fingerprints__"] == {"arm": f"sha256:{digest}"}


def test_the_correlation_is_of_strided_chunks(episodes):
    factor = sf.compute_correlation(episodes, sf.Recipe(**CHUNK, state_steps=HISTORY))
    cells = np.float64(reference.chunks(episodes, **CHUNK)[0]).reshape(53, -1)
    np.testing.assert_allclose(factor @ factor.T, np.corrcoef(cells.T), atol=2e-6)
