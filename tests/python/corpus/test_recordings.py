"""The recordings in every container are corpora like any other."""

import os
import pickle
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot
from interruptions import resumed_after_each_shard
from recordings_on_disk import (
    LAYOUTS,
    h5py,
    write_aloha,
    write_d4rl,
    write_hdf5,
    write_replay_buffer,
    write_robomimic,
    write_zarr,
    zarr,
    zipped,
)
from reference import assert_equal, assert_same_statistics
from stepform.corpus import Corpus, Hdf5Corpus, Hdf5Reader, Summary, Unit, ZarrCorpus

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
held_or_streamed = pytest.mark.parametrize("memory", [None, "4kB"], ids=["held", "streamed"])
EPISODES = random_episodes([5, 2, 9, 4, 3, 2, 6, 2, 3, 2, 7, 4])
CHUNK = {"horizon": 3, "delta": [True, True]}


@pytest.fixture(scope="module", params=LAYOUTS)
def layout(request, tmp_path_factory):
    """The path, and the state's column."""
    writer, state = LAYOUTS[request.param]
    return writer(tmp_path_factory.mktemp("recording"), EPISODES), state


def assert_same_episodes(found, numbers=range(12), frames=None):
    rows = np.concatenate([np.arange(*EPISODES.offsets[[n, n + 1]]) for n in numbers])[:frames]
    assert_equal(found.actions, EPISODES.actions[rows])
    assert_equal(found.state, EPISODES.state[rows])
    assert_equal(found.episode_index, list(numbers))


def test_episodes_are_read_in_the_order_of_their_numbers(layout):
    path, state = layout
    for source in (path, path if path.is_dir() else path.parent):
        found = sf.read_episodes(source, state=state)
        assert_same_episodes(found)
        assert_equal(found.offsets, EPISODES.offsets)
    assert_same_episodes(sf.read_episodes(path, state=state, episodes=[10, 2, 3]), [2, 3, 10])
    found = sf.read_episodes(path, state=state, episodes=[1, 2, 10], max_frames=13)
    assert_same_episodes(found, [1, 2, 10], 13)
    with pytest.raises(sf.DataError, match="episode 12 was asked for"):
        sf.read_episodes(path, episodes=[12])


@held_or_streamed
def test_every_job_gives_what_it_gives_of_the_arrays(layout, memory, tmp_path):
    path, state = layout
    options = {"memory": memory, "prepare": lambda actions, state: (2 * actions, state)}
    doubled = sf.Episodes(2 * EPISODES.actions, EPISODES.state, EPISODES.offsets)
    found = sf.compute_stats(path, state=state, skip_bad=True, **CHUNK, **options)
    assert_same_statistics(found, sf.compute_stats(doubled, **CHUNK))
    sf.write_chunks(path, tmp_path, sf.Recipe(state=state, **CHUNK), **options)
    chunks = sf.Chunker(doubled, **CHUNK)(np.arange(doubled.num_frames))
    assert_equal(np.load(tmp_path / "actions.npy"), chunks["actions"])


def test_the_commands(layout, tmp_path):
    path, state = layout
    columns = [f"--state={state}"] * (state is not None)
    assert run("stats", path, *columns, "--format=lerobot", "--memory=4kB", "-o", tmp_path) == 0
    assert run("check", path, *columns, "--stats", tmp_path) == 0
    assert len(stats := sf.load_stats(tmp_path)) >= 2
    assert not any("im" in key.removeprefix("tim") or "wrist" in key for key in stats)


def test_several_columns_and_an_unknown_one(layout):
    path, state = layout
    usual = sf.Recipe().fit(path)
    state = state or usual.state[0]
    both = sf.read_episodes(path, actions=[*usual.actions, state, state], state=[])
    assert_equal(both.actions, np.hstack([EPISODES.actions, EPISODES.state, EPISODES.state]))
    with pytest.raises(sf.DataError, match=f"no column 'torque'; the columns are .*{state}"):
        sf.read_episodes(path, state="torque")


def test_at_a_url(layout, server, tmp_path):
    path, state = layout
    folder = path if path.is_dir() and path.suffix != ".zarr" else path.parent
    shutil.copytree(folder, tmp_path / "served")
    assert_same_episodes(sf.read_episodes(server.url, state=state))
    assert not any("img/" in name and ".z" not in name[-8:] for name in server.downloads)
    server.downloads.clear()
    assert_same_episodes(sf.read_episodes(f"{server.url}/*", state=state, episodes=[10]), [10])
    assert all("/.z" in name for name in server.downloads)


def test_a_remote_store_by_any_name_and_a_chunk_that_changes(server, tmp_path):
    store = write_zarr(tmp_path / "served/x", {"data/action": [1.0, 2], "meta/episode_ends": [2]})
    server.signature = "sig=1"
    for url in (f"{server.url}/x?sig=1", f"file://{store}"):
        assert_equal(sf.read_episodes(url).actions, [[1], [2]])
    zarr.open_array(str(store / "data/action"), mode="r+")[1] = 7
    os.utime(store / "data/action/0", (0, 0))  # HTTP tells times in whole seconds.
    assert_equal(sf.read_episodes(f"{server.url}/x?sig=1").actions, [[1], [7]])


@held_or_streamed
@pytest.mark.parametrize("writer", [write_aloha, write_robomimic, write_d4rl, write_replay_buffer])
def test_recordings_with_the_same_numbers_stay_apart(tmp_path, writer, memory):
    parts = [random_episodes([4, 3, 5], seed=seed) for seed in (1, 2)]
    paths = [writer(tmp_path / name, part) for name, part in zip(("t9", "t10"), parts, strict=True)]
    if paths[0].suffix:  # Side by side, and under names that look like single episodes'.
        for number, path in enumerate(paths):
            path.rename(tmp_path / f"episode_{number}{path.suffix}")
    found = sf.read_episodes(tmp_path, state=[])
    assert_equal(found.actions, np.vstack([part.actions for part in parts]))
    assert_equal(found.episode_index, [0, 1, 2] * 2)
    assert_same_statistics(
        sf.compute_stats(tmp_path, state=[], horizon=3, memory=memory and 1000),
        sf.compute_stats(found, horizon=3),
    )
    assert_equal(sf.read_episodes(tmp_path, episodes=[1]).offsets, [0, 3, 6])


def test_how_files_of_one_episode_are_numbered(tmp_path):
    names = ["episode_7.h5", "episode_07.h5", "episode_7.hdf5", "monday.h5", "tuesday.h5"]
    for value, name in enumerate(names):
        write_hdf5(tmp_path / name, {"action": [value] * 2, "terminals": [0, 1]})
    found = sf.read_episodes(tmp_path)
    assert sorted(zip(found.actions[::2, 0], found.episode_index, strict=True)) == list(
        enumerate([7, 7, 7, 0, 1])
    )


def test_patterns(tmp_path):
    for task in ("a", "b[1]"):
        write_aloha(tmp_path / task, random_episodes([2, 3]))
    write_replay_buffer(tmp_path / "c", random_episodes([7]))
    write({"action": [1.0]}, tmp_path / "d/x.parquet")
    frames = {"*/episode_1.hdf5": 6, "**/*.hdf5": 10, "b[1]": 5, "[ab]*": 10, "c/**": 7, "d/*": 1}
    for pattern, count in frames.items():
        assert sf.read_episodes(tmp_path / pattern).num_frames == count
    with pytest.raises(sf.DataError, match=r"\*\.h5: found nothing to read"):
        sf.read_episodes(tmp_path / "*.h5")


@pytest.mark.parametrize("writer", [write_robomimic, write_d4rl, write_replay_buffer])
def test_the_same_episodes_in_two_files_are_refused(tmp_path, writer):
    first = writer(tmp_path / "demo", EPISODES)
    (tmp_path / f"latest{first.suffix}").symlink_to(first)
    writer(tmp_path / "other", random_episodes([5, 2], seed=9))
    assert sf.read_episodes(tmp_path, state=[]).num_episodes == 14
    some = sf.Episodes(np.float64(EPISODES.actions[:7]), -EPISODES.state[:7], [0, 5, 7])
    second = writer(tmp_path / "low_dim", some)
    for source in (tmp_path, tmp_path / f"*/*{first.suffix}"):
        with pytest.raises(sf.DataError, match=r"low_dim.* hold the same episodes.*name the files"):
            sf.read_episodes(source, state=[])
    assert sf.read_episodes([first, second], state=[]).num_episodes == 14


def test_a_folder_of_several_kinds_of_recording_is_refused(tmp_path):
    def refused(kinds):
        with pytest.raises(sf.DataError, match=f"holds {kinds}.*name the files"):
            sf.read_episodes(tmp_path, skip_bad=True)

    zipped(write_replay_buffer(tmp_path, random_episodes([2])))
    write_replay_buffer(tmp_path, random_episodes([2]))
    (tmp_path / "dataset_stats.pkl").write_bytes(pickle.dumps({"action_mean": np.ones(3)}))
    assert sf.read_episodes(tmp_path).num_frames == 2
    write_d4rl(tmp_path, random_episodes([3]))
    refused(r"HDF5 \(.*flat\.hdf5\) and Zarr")
    (tmp_path / "take.pkl").write_bytes(pickle.dumps({"action": np.ones((3, 2))}))
    write_lerobot(tmp_path / "converted", random_episodes([4]))
    refused("pickle .* and HDF5 .* and Zarr .* and LeRobot")
    assert sf.read_episodes(Hdf5Corpus(tmp_path)).num_frames == 3
    assert sf.read_episodes(ZarrCorpus(tmp_path / "*.zip")).num_frames == 2


def test_a_file_of_another_name(tmp_path):
    path = write_hdf5(tmp_path / "take.dat", {"action": [1.0]})
    with pytest.raises(sf.DataError, match=r"it is an HDF5 file.*Hdf5Corpus"):
        sf.read_episodes(path)
    assert sf.read_episodes(Hdf5Corpus(path)).actions == 1


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("a.pt", b"PK\x03\x04", "this kind of file is not read, as it is a zip"),
        ("a.csv", b"action\n1\n", "this kind of file is not read: convert it"),
        ("a.bin", pickle.dumps([]), "it is a pickle; call it"),
        ("a.parquet", b"<!DOCTYPE html>", "cannot be read as Parquet: it is an HTML"),
        ("a.h5", b"PAR1", "it is a Parquet file"),
    ],
)
def test_a_file_of_another_kind_gets_its_true_cause(tmp_path, name, start, cause):
    (tmp_path / name).write_bytes(start + bytes(20))
    with pytest.raises(sf.DataError, match=f"{name}: {cause}"):
        sf.read_episodes(tmp_path / name)


def test_a_corpus_of_ones_own(tmp_path):
    class Joints(Corpus):
        id = label = "joints"
        reader, columns = Hdf5Reader(), ("obs/joints",)

        def discover(self):
            return [Unit(n, path=write_robomimic(tmp_path / n, EPISODES)) for n in "ab"]

        def adapt(self, rows, unit):
            return rows.rename_columns(["action", "episode_index"])

    found = sf.read_episodes(Joints())
    assert_equal(found.actions, np.vstack([EPISODES.state] * 2))
    assert found.num_episodes == 24


@held_or_streamed
def test_a_resume_notices_a_changed_file_or_chunk(tmp_path, memory):
    store, file = write_replay_buffer(tmp_path, EPISODES), write_d4rl(tmp_path, EPISODES)
    for path, changed in ((store, store / "data/action/1.0"), (file, file)):
        options = {"memory": memory, "resume": tmp_path / f"resume{path.suffix[1:]}", **CHUNK}
        first = sf.compute_stats(path, **options)
        os.utime(store / "data/img/0.0.0.0")
        assert_same_statistics(sf.compute_stats(path, **options), first)
        os.utime(changed, (0, 0))
        with pytest.raises(sf.DataError, match=path.name):
            sf.compute_stats(path, **options)


@pytest.mark.parametrize("kind", ["minari", "npz", "json lines"])
def test_a_job_that_is_stopped_goes_on(tmp_path, kind):
    data = LAYOUTS[kind][0](tmp_path / "data", episodes := random_episodes([5, 4, 6]))
    stats, stops = resumed_after_each_shard(data, tmp_path / "resume", memory="2kB", **CHUNK)
    assert stops > 0
    assert_same_statistics(stats, sf.compute_stats(episodes, **CHUNK))


def test_a_chunk_changes_between_passes(tmp_path):
    store = write_replay_buffer(tmp_path, EPISODES)

    def touch(actions, state):
        os.utime(store / "data/state/0.0", (0, 0))
        return actions, state

    with pytest.raises(sf.DataError, match=r"buffer\.zarr: this file changed"):
        sf.compute_stats(store, memory="4kB", prepare=touch)


def test_a_large_flat_file_streams_in_blocks(tmp_path, random, monkeypatch):
    monkeypatch.setattr("stepform.corpus._hdf5._File.block_bytes", 1 << 18)
    rows = 200_000
    actions, state = random.standard_normal((2, rows, 8))
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file.create_dataset("actions", data=actions, chunks=(7_001, 3))
        file["observations"], file["terminals"] = state, np.arange(rows) % 1000 == 999
    expected = sf.compute_stats(sf.Episodes(actions, state, np.arange(201) * 1000), horizon=2)
    sf.read_episodes(tmp_path, episodes=[0])  # What it imports is not counted.
    tracemalloc.start()
    try:
        found = sf.compute_stats(tmp_path, horizon=2, memory="12MB")
        assert tracemalloc.get_traced_memory()[1] < actions.nbytes / 2
    finally:
        tracemalloc.stop()
    assert_same_statistics(found, expected)


@pytest.mark.parametrize("options", [{}, {"userblock_size": 512}])
def test_large_plain_arrays_at_any_place_in_a_file(tmp_path, random, options):
    actions, state = random.standard_normal((2, 40_001, 7))
    with h5py.File(path := tmp_path / "flat.h5", "w", **options) as file:
        file["terminals"] = np.arange(40_001) == 30_002  # So that what follows is not aligned.
        file["actions"], file["observations"] = actions, np.float32(state)
    found = sf.read_episodes(path, episodes=[1])
    assert_equal([found.actions, found.state], np.float32([actions, state])[:, 30_003:])
    os.truncate(path, path.stat().st_size - 8)
    with pytest.raises(sf.DataError, match=r"flat\.h5: cannot be read as HDF5"):
        sf.read_episodes(path)


def test_large_chunks_are_decoded_side_by_side(tmp_path, random, threads):
    actions = random.standard_normal((50_000, 8), np.float32)
    contents = {"data/action": actions, "meta/episode_ends": [10_001, 30_000, 50_000]}
    store = write_zarr(tmp_path / "a.zarr", contents, rows=9_000)
    threads(2)
    assert_equal(sf.read_episodes(store, episodes=[1, 2]).actions, actions[10_001:])


@held_or_streamed
def test_bad_files_and_episodes_are_left_out(tmp_path, memory):
    good = [write_robomimic(tmp_path / "a", EPISODES), write_replay_buffer(tmp_path, EPISODES)]
    spoiled = sf.Episodes(EPISODES.actions.copy(), EPISODES.state, EPISODES.offsets)
    spoiled.actions[-1] = np.nan
    cut = [write_d4rl(tmp_path, EPISODES), zipped(write_replay_buffer(tmp_path / "z", EPISODES))]
    for path in cut:
        os.truncate(path, path.stat().st_size - 100)
    bad = [*cut, write_robomimic(tmp_path / "b", spoiled)]
    for path in bad:
        with pytest.raises(sf.DataError, match=path.name):
            sf.compute_stats([good[0], path], state=[], memory=memory)
    summary = Summary()
    sf.compute_stats(good + bad, state=[], memory=memory, skip_bad=True, summary=summary)
    assert set(summary.skipped) == {
        *map(str, cut),
        f"{bad[-1]}, episode {spoiled.num_episodes - 1}",
    }
    assert summary.frames == 2 * EPISODES.num_frames + EPISODES.offsets[-2]


@pytest.mark.parametrize(
    ("writer", "library", "extra"),
    [(write_d4rl, "h5py", "hdf5"), (write_replay_buffer, "zarr", "zarr")],
)
def test_a_missing_extra_is_no_bad_file(tmp_path, monkeypatch, writer, library, extra):
    path = writer(tmp_path, EPISODES)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf"pip install 'stepform\[{extra}\]'"):
        sf.read_episodes(path, skip_bad=True)


def assert_numpys(stats, arrays):
    values = np.vstack(arrays).astype(np.float32).astype(np.float64)
    for name, expected in (("mean", values.mean(0)), ("std", values.std(0))):
        np.testing.assert_allclose(getattr(stats, name), expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose([stats.q01, stats.q99], np.quantile(values, [0.01, 0.99], 0), 1e-12)


def test_the_real_samples_have_numpys_statistics(real_data):
    data = real_data / "data"
    flat, lab, skill = (
        h5py.File(data / "hdf5" / name) for name in ("flat.hdf5", "isaac_lab.hdf5", "maniskill.h5")
    )
    with flat, lab, skill:
        demos, xarm = lab["data"].values(), zarr.open_group(str(data / "zarr/xarm.zarr"), mode="r")
        cases = {
            "hdf5/flat.hdf5": (None, 10, [flat["actions"]], [flat["observations"]]),
            "hdf5/isaac_lab.hdf5": (
                "obs/eef_pos",
                10,
                [demo["actions"] for demo in demos],
                [demo["obs/eef_pos"] for demo in demos],
            ),
            "hdf5/maniskill.h5": (None, 1, [skill["traj_0/actions"]], [skill["traj_0/obs"][:-1]]),
            "zarr/xarm.zarr": ("TCPPose", 3, [xarm["data/action"]], [xarm["data/TCPPose"]]),
        }
        for path, (state, count, *columns) in cases.items():
            assert sf.read_episodes(data / path).num_episodes == count
            stats = sf.compute_stats(data / path, state=state)
            for role, arrays in zip(("actions", "state"), columns, strict=True):
                assert_numpys(stats[role], [array[:] for array in arrays])
