"""fps, interpolate and summed, against NumPy and SciPy."""

import dataclasses
import json
import pickle
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.transform import Rotation, Slerp

import stepform as sf
from datasets_on_disk import table_of, vectors, write, write_lerobot
from interruptions import resumed_after_each_shard
from reference import assert_close, assert_equal, assert_same_statistics
from stepform.cli import main

# A pose with a quaternion, an angle, a mouse, and a switch of three positions.
POSE, ANGLE, MOUSE = sf.Pose(0, "quat_xyzw"), sf.Angle(7), 8
TIME = {
    "fps": 24,
    "interpolate": [True] * 8,
    "state_interpolate": [True] * 8,
    "summed": [False] * 8 + [True],
}
RATES = (15, 20, 30)


def recording(rate, lengths=(61, 1, 47, 90)):
    random, frames = np.random.default_rng(rate), sum(lengths)
    walk = random.normal(0, 0.05, (frames, 7)).cumsum(0)
    walk[:, 6] += 0.1 * np.arange(frames)

    def track(values):
        turns = Rotation.from_rotvec(values[:, 3:6]).as_quat()
        return np.c_[values[:, :3], turns, np.angle(np.exp(1j * values[:, 6]))]

    mouse, switch = random.integers(-9, 10, frames), random.integers(-1, 2, frames)
    actions = np.c_[track(walk + random.normal(0, 0.01, walk.shape)), mouse, switch]
    return sf.Episodes(actions, track(walk), np.cumsum([0, *lengths]))


def stored(folder, rate):
    """15 fps is declared, 20 is in float32 timestamps, and 30 in nanoseconds."""
    episodes, table = recording(rate), table_of(recording(rate))
    if rate == 15:
        info = write_lerobot(folder / "15", episodes) / "meta/info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": 15}))
        return folder / "15"
    seconds = table["frame_index"].to_numpy() / rate
    times = np.float32(seconds) if rate == 20 else np.int64(np.round(seconds * 1e9))
    return write(table.append_column("timestamp", [times]), folder / f"{rate}.parquet")


def by_numpy(episodes, rate, fps=24):
    """The resampled episodes, with each frame's source row as its index."""
    actions, state, rows = [], [], []
    for first, end in zip(episodes.offsets, episodes.offsets[1:], strict=False):
        old = np.arange(end - first)
        places = [Fraction(k * rate, fps) for k in range((len(old) - 1) * fps // rate + 1)]
        nearest = np.array([min(old.tolist(), key=lambda row, p=p: abs(row - p)) for p in places])
        new = np.array(places, np.float64)
        for values, found in ((episodes.actions, actions), (episodes.state, state)):
            own = values[first:end].astype(np.float64)
            made = own[nearest]
            if len(old) > 1:
                made[:, :3] = np.transpose([np.interp(new, old, own[:, d]) for d in range(3)])
                made[:, 3:7] = Slerp(old, Rotation.from_quat(own[:, 3:7]))(new).as_quat()
                made[:, 7] = np.angle(np.exp(1j * np.interp(new, old, np.unwrap(own[:, 7]))))
            found.append(made)
        moved = np.r_[0, episodes.actions[first:end, MOUSE].cumsum()]
        actions[-1][:, MOUSE] = np.diff(moved[[*nearest, len(old)]])
        rows.append(first + nearest)
    offsets = np.cumsum([0, *map(len, rows)])
    return sf.Episodes(np.vstack(actions), np.vstack(state), offsets, index=np.hstack(rows))


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("fps", [10, 24, 60])
def test_frames_are_those_of_numpy_and_scipy(tmp_path, device, rate, fps):
    options = TIME | {"fps": fps, "relative": [POSE, ANGLE]}
    found = sf.read_episodes(stored(tmp_path, rate), device=device, **options).to("cpu")
    expected = by_numpy(recording(rate), rate, fps)
    assert_equal(found.offsets, expected.offsets)
    assert_equal(found._index, expected._index)
    for own, other in ((found.actions, expected.actions), (found.state, expected.state)):
        np.testing.assert_allclose(own, other, atol=2e-6)
    assert found.actions[:, MOUSE].sum() == recording(rate).actions[:, MOUSE].sum()


def assert_near(found, expected):
    for role in ("actions", "state"):
        for name, values in vars(expected[role]).items():
            np.testing.assert_allclose(getattr(found[role], name), values, atol=3e-6, err_msg=name)


def test_a_mixture_of_three_rates_has_numpys_statistics(tmp_path):
    weights, files = [1, 2, 4], [stored(tmp_path, rate) for rate in RATES]
    options = {"horizon": 3, "relative": [POSE, ANGLE], "quantiles": (0.013, 0.987)}
    stats = sf.compute_stats(sf.Mixture(files, weights), **options, **TIME)
    chunks, shares = [], []
    for rate, weight in zip(RATES, weights, strict=True):
        own = by_numpy(recording(rate), rate)
        lasts = np.repeat(own.offsets[1:] - 1, np.diff(own.offsets))
        rows = np.minimum(np.arange(own.num_frames)[:, None] + range(3), lasts[:, None]).ravel()
        steps, state = np.float64(own.actions[rows]), np.float64(own.state.repeat(3, axis=0))
        back = Rotation.from_quat(state[:, 3:7]).inv()
        steps[:, :3] = back.apply(steps[:, :3] - state[:, :3])
        steps[:, 3:7] = (back * Rotation.from_quat(steps[:, 3:7])).as_quat(canonical=True)
        steps[:, 7] = np.angle(np.exp(1j * (steps[:, 7] - state[:, 7])))
        chunks.append(steps)
        shares.append(np.full(len(steps), weight / len(steps)))
    values, shares = np.vstack(chunks), np.hstack(shares)
    mean = np.average(values, 0, shares)
    std = np.average((values - mean) ** 2, 0, shares) ** 0.5
    ends = np.quantile(values, [0, 0.013, 0.987, 1], 0, weights=shares, method="inverted_cdf")
    found = [getattr(stats["actions"], f) for f in ("mean", "std", "min", "q01_3", "q98_7", "max")]
    np.testing.assert_allclose(found, [mean, std, *ends], atol=3e-6)

    mixture = sf.Mixture(files, weights)
    assert_same_statistics(sf.compute_stats(mixture, memory="9kB", **options, **TIME), stats)
    cached = sf.compute_stats(mixture, cache=tmp_path / "cache", memory="9kB", **options, **TIME)
    assert_same_statistics(cached, stats)
    running = {"memory": "30kB"} | options | TIME
    resumed, stops = resumed_after_each_shard(mixture, tmp_path / "resume", **running)
    assert_same_statistics(resumed, stats)
    assert stops > 3
    with pytest.raises(sf.DataError, match=r"fps was 24\.0 and is 12\.0"):
        sf.compute_stats(mixture, resume=tmp_path / "resume", **running | {"fps": 12})
    for sources, rates in ((map(sf.read_episodes, files), None), (map(recording, RATES), RATES)):
        in_memory = sf.Mixture([*sources], weights)
        assert_near(sf.compute_stats(in_memory, source_fps=rates, **options, **TIME), stats)


def test_a_run_is_not_resumed_with_another_rate_of_any_source(tmp_path):
    files = [write({"action": np.arange(9.0)}, tmp_path / f"{n}.parquet") for n in "ab"]
    mixture, options = sf.Mixture(files, [1, 1]), {"fps": 5, "resume": tmp_path / "resume"}
    sf.compute_stats(mixture, source_fps=[10, 20], **options)
    with pytest.raises(sf.DataError, match=r"source_fps was \[10\.0, 20\.0\]"):
        sf.compute_stats(mixture, source_fps=[10, 30], **options)


def test_a_recipe_trains_at_its_rate_and_records_it(tmp_path):
    files = [stored(tmp_path, rate) for rate in RATES[:2]]
    plain = sf.Recipe(horizon=4, relative=[POSE, ANGLE])
    recipe = dataclasses.replace(plain, **TIME).fit(files)
    recipe.save(tmp_path / "out")
    assert sf.load_recipe(tmp_path / "out") == pickle.loads(pickle.dumps(recipe)) == recipe
    assert recipe.fps == json.loads(json.dumps(recipe.to_dict()))["fps"] == 24
    assert sf.check_stats(files, recipe).fits
    expected = by_numpy(recording(20), 20)
    frames = np.arange(expected.num_frames)
    batch = recipe.chunker(expected, source_fps=24)(frames)["actions"]
    np.testing.assert_allclose(recipe.chunker(files[1])(frames)["actions"], batch, atol=2e-3)
    sf.write_chunks(files[1], tmp_path / "chunks", recipe, memory="9kB")
    written = np.load(tmp_path / "chunks/actions.npy")
    assert_equal(written, recipe.chunker(files[1])(frames)["actions"])
    with pytest.raises(sf.DataError, match=r"made with fps=24\.0, but used with fps=12\.0"):
        dataclasses.replace(recipe, fps=12).encode_state(expected.state[0])


def test_the_rate_of_the_fitted_data_is_no_option(tmp_path):
    slow, fast = stored(tmp_path, 15), stored(tmp_path, 30)
    recipe = dataclasses.replace(sf.Recipe(horizon=2).fit(slow), clip=5)
    assert (recipe.fps, recipe.to_dict()["options"].get("fps")) == (15, None)
    assert dataclasses.replace(recipe, stats=None).fps is None
    assert sf.Recipe(fps=recipe.fps).fps == 15
    with pytest.raises(sf.DataError, match="has 30 fps, and the recipe has 15"):
        recipe.chunker(fast)
    thinned = dataclasses.replace(recipe, fps=15).chunker(fast).episodes
    assert_equal(thinned.actions[:31], recording(30).actions[:61:2])
    with pytest.raises(sf.DataError, match="the recipe has 30 fps, and its fit has 15"):
        dataclasses.replace(recipe, fps=30).encode_state(thinned.state[0])


def test_the_commands_resample(tmp_path):
    bare = [str(write(table_of(recording(r)), tmp_path / f"{r}.parquet")) for r in RATES]
    data = [*bare, "--weights=1,2,4", "--source-fps=15,20,30", "--quiet"]
    flags = ["--horizon=2", "--fps=10", "--summed=8", "--interpolate=0-2", "--mode=mean_std"]
    assert main(["stats", *data, *flags, f"-o={tmp_path}/out"]) == 0
    assert main(["check", *data, f"--recipe={tmp_path}/out"]) == 0
    recipe = sf.load_recipe(tmp_path / "out")
    timed = sf.Mixture([stored(tmp_path / "timed", rate) for rate in RATES], [1, 2, 4])
    assert_near(recipe.stats, dataclasses.replace(recipe, stats=None).fit(timed).stats)
    own = [str(timed.sources[0]), "--fps=10", "--format=lerobot", "--quiet"]
    assert main(["stats", *own, f"-o={own[0]}"]) == 1  # Its own file is for its own frames.
    assert main(["stats", *own, f"-o={tmp_path}/columns"]) == 0
    counts = {stats.count[0] for stats in sf.load_stats(tmp_path / "columns").values()}
    assert counts == {by_numpy(recording(15), 15, 10).num_frames}


MOVES = np.float32([[1, 0], [2, 0], [4, 0], [8, 1], [16, 1], [32, 1], [64, 0]])


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"stride": 3}, [7, 56, 64]),
        ({"hold_window": 3}, [7, 7, 7, 56, 56, 56, 64]),
        ({"hold_window": 3, "stride": 3}, [7, 56, 64]),
        ({"hold_window": 3, "stride": 6}, [63, 64]),
        ({"fps": 15}, [3, 12, 48, 64]),
        ({"fps": 15, "stride": 2}, [15, 112]),
        ({"fps": 45}, [1, 0, 2, 4, 0, 8, 16, 0, 32, 64]),
    ],
    ids=str,
)
def test_no_motion_is_lost(tmp_path, device, options, steps):
    file = write({"action": vectors(MOVES)}, tmp_path / "log.parquet")
    recipe = sf.Recipe(horizon=len(steps), mode="identity", summed=[True], **options)
    for source, reading in ((file, {}), (file, {"cache": tmp_path}), (sf.Episodes(MOVES), {})):
        reading |= {"source_fps": 30}
        fitted = recipe.fit(source, starts=None, **reading)
        chunker = fitted.chunker(source, device=device, **reading).to("cpu")
        assert_equal(chunker([0])["actions"][0, :, 0], steps)
        chunks = np.asarray(chunker(np.arange(chunker.episodes.num_frames))["actions"])
        assert_close(fitted.stats["actions"].per_timestamp_mean, chunks.mean(0))
        for again in (pickle.loads(pickle.dumps(chunker)), fitted.chunker(chunker.episodes)):
            assert_equal(again([0])["actions"][0, :, 0], steps)
    if "fps" not in options:
        chunker = sf.Chunker(sf.Episodes(MOVES), len(steps), summed=[True], **options)
        assert_equal(chunker([0])["actions"][0, :, 0], steps)


def test_uneven_times_a_gap_and_the_index(tmp_path):
    times = [0, 0.125, 0.375, 0.5, 9, 9.125, 9.25]
    file = write({"action": np.arange(7.0), "timestamp": times}, tmp_path / "a.parquet")
    episodes = sf.read_episodes(file, fps=4)
    assert_equal(episodes.actions.ravel(), [0, 1, 3, 4, 6])  # The earlier of two that are as near.
    assert_equal(episodes.offsets, [0, 3, 5])
    assert_equal(sf.read_episodes(file, fps=4, interpolate=[True]).actions[1], [1.5])
    write({"action": np.arange(7.0), "timestamp": times}, tmp_path / "b.parquet")
    for running in ({}, {"cache": tmp_path / ".cache", "memory": 100}):
        assert_equal(sf.read_episodes(tmp_path, fps=4, **running).positions([3, 8]), [2, 6])


def test_a_clock_that_drifts_by_microseconds_loses_no_frame():
    table = pa.table({"action": np.arange(400.0), "timestamp": np.arange(400) * 0.04999995})
    for fps, step in ((20, 1), (10, 2)):
        episodes = sf.read_episodes(table, source_fps=20, fps=fps, interpolate=[True])
        assert_equal(episodes.actions.ravel(), np.arange(0, 400, step))


def test_prepare_gets_the_new_frames_with_their_precision():
    table = pa.table({"action": 5e6 + np.arange(3) / 100})
    options = {"source_fps": 1, "fps": 2, "interpolate": [True]}
    episodes = sf.read_episodes(table, prepare=lambda a, s: (a[1:] - 5e6, s), **options)
    np.testing.assert_allclose(episodes.actions.ravel(), [0.005, 0.01, 0.015, 0.02], rtol=1e-6)


def test_only_a_nan_that_a_new_frame_takes_is_bad(tmp_path):
    table = {"action": [0, np.nan, 2, 3, 4, np.nan], "episode_index": [0, 0, 0, 1, 1, 1]}
    file, options = write(table, tmp_path / "a.parquet"), {"source_fps": 2, "fps": 1}
    assert sf.compute_stats(file, skip_bad=True, **options)["actions"].mean == 1
    with pytest.raises(sf.DataError, match=r"episode 1, frame 1.*NaN"):
        sf.compute_stats(file, **options)


def test_what_cannot_be_right_is_refused(tmp_path):
    bare, thin = pa.table({"action": vectors(MOVES)}), {"stride": 2, "summed": [True]}
    summed = sf.Chunker(sf.Episodes(MOVES), 2, **thin).episodes
    fitted = sf.Recipe(**thin).fit(bare)
    for message, call in {
        "no 'timestamp'.*source_fps": lambda: sf.read_episodes(bare, fps=5),
        "no one known rate": lambda: sf.compute_stats(sf.Episodes(MOVES), fps=5),
        "source_fps must be positive": lambda: sf.read_episodes(bare, source_fps=0),
        "one for each of the 1": lambda: sf.compute_stats(bare, source_fps=[1, 2]),
        "fps must be positive": lambda: sf.Recipe(fps=float("nan")),
        "passes the limit": lambda: sf.read_episodes(bare, fps=1e9, source_fps=1),
        "need fps": lambda: sf.Recipe(interpolate=[True]),
        "needs a state": lambda: sf.read_episodes(
            bare, fps=1, source_fps=2, state_interpolate=[True]
        ),
        "also a delta": lambda: sf.Recipe(summed=[True], delta=[True]),
        "also interpolated": lambda: sf.Recipe(fps=1, summed=[True], interpolate=[True]),
        "a multiple": lambda: sf.Recipe(summed=[True], stride=3, hold_window=2),
        "has dimension 2": lambda: sf.compute_stats(bare, stride=2, summed=[False, False, True]),
        "summed over 2 rows": lambda: sf.Chunker(summed, 2, stride=3, summed=[True]),
        "read with summed": lambda: sf.Chunker(sf.read_episodes(bare, summed=[True]), 2, stride=2),
        "resampled without summed": lambda: sf.Recipe(fps=1, summed=[True]).fit(
            sf.read_episodes(bare, fps=1, source_fps=2)
        ),
        "made with stride=2": lambda: dataclasses.replace(fitted, stride=3).chunker(bare),
        "made with summed": lambda: dataclasses.replace(fitted, summed=None).chunker(bare),
        "prepare changes column 3": lambda: sf.compute_stats(
            stored(tmp_path, 20), relative=[POSE, ANGLE], prepare=lambda a, s: (-a, s), **TIME
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([[3.1], [-3.12]], "dimension 0, an angle that wraps"),
        ([[0, 358], [0, 1]], "dimension 1, an angle that wraps"),
        ([[7, 0, 0.6, 0.8, 0], [7, 0, -0.6, -0.8, 0.01]], "dimensions 1 to 4, a quaternion"),
        ([[2.2, -2.2, 0], [-2.21, 2.2, 0]], "dimensions 0 to 2, a rotation that wraps"),
    ],
)
def test_no_line_is_drawn_through_a_rotation_that_is_not_declared(rows, fault):
    table, flags = pa.table({"action": rows, "state": rows}), [True] * len(rows[0])
    for name in ("interpolate", "state_interpolate"):
        with pytest.raises(sf.DataError, match=f"^{name} has {fault}"):
            sf.read_episodes(table, source_fps=1, fps=2, **{name: flags})
    assert sf.read_episodes(table, source_fps=1, fps=1, interpolate=flags).num_frames == 2


def test_a_hand_that_opens_at_once_is_no_angle():
    table = pa.table({"action": [[-3.0, 0, -1], [3, 255, 1]]})
    episodes = sf.read_episodes(table, source_fps=1, fps=2, interpolate=[True] * 3)
    assert_equal(episodes.actions[1], [0, 127.5, 0])


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_press_between_two_frames_is_refused_or_summed(tmp_path, in_memory):
    rows = np.float32([np.arange(9) % 3, np.arange(9) == 4, np.arange(9) // 3 == 1]).T
    source = sf.Episodes(rows) if in_memory else write({"action": rows.tolist()}, tmp_path / "a.pq")

    def read(**options):
        recipe = sf.Recipe(mode="identity", fps=10, **options).fit(source, source_fps=30)
        return recipe.chunker(source, source_fps=30)(range(3))["actions"][:, 0].tolist()

    with pytest.raises(sf.DataError, match=r"frame 4: action 1 is pressed.*summed.*held_rows"):
        read()
    assert read(summed=[False, True]) == [[0, 0, 0], [0, 1, 1], [0, 0, 0]]
    assert read(accept="held_rows") == [[0, 0, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("path", ["zarr/xarm.zarr", "rlds/bridge", "hdf5/isaac_lab.hdf5"])
def test_real_grippers_can_be_resampled(real_data, path):
    stored = sf.read_episodes(real_data / "data" / path)
    slower = sf.read_episodes(real_data / "data" / path, fps=2, source_fps=10)
    assert stored.num_episodes <= slower.num_episodes < slower.num_frames < stored.num_frames
