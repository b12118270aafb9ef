"""Where episodes and chunks end. Each case is the same in memory, streamed, spilled and resumed."""

import json
import os
import pickle
import shutil
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from datasets_on_disk import write
from reference import assert_equal, assert_same_statistics
from stepform.corpus import Corpus, ParquetReader, PickleCorpus, Unit

NAN = float("nan")


@pytest.fixture
def episodes_of(monkeypatch, tmp_path_factory):
    """The actions of each episode, once every way of running has agreed on their chunks."""

    def read(source, **options):
        episodes = sf.read_episodes(source, **options)
        expected = sf.compute_stats(episodes, horizon=2)
        for least_repeated in (1 << 30, -1):
            monkeypatch.setattr("stepform._dataset.source._LEAST_REPEATED_ROWS", least_repeated)
            resume = tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())
            for _ in range(2):
                found = sf.compute_stats(source, horizon=2, memory=200, resume=resume, **options)
                assert_same_statistics(found, expected)
        return [
            part.ravel().tolist() for part in np.split(episodes.actions, episodes.offsets[1:-1])
        ]

    return read


def logged(folder, **columns):
    rows = len(next(iter(columns.values())))
    return write({"action": np.arange(rows, dtype=np.float32)} | columns, folder / "log.parquet")


@pytest.mark.parametrize(
    ("frames", "lengths"),
    [
        ([0, 1, 50, 51], [2, 2]),
        ([51, 0, 50, 1], [2, 2]),
        ([0, 1, 2, 4, 5], [3, 2]),
        ([0, 1, 50], [2, 1]),
        ([0, 3, 6, 9], [4]),
        ([0, 3, 6, 12, 15], [3, 2]),
        ([0, 5, 10, 15, 17], [5]),
        ([0, 1, 3, 4, 6, 7, 9, 10], [8]),  # 30 fps thinned to 20.
        ([0, 2, 5, 7, 10], [5]),
        ([-(2**63), 1 - 2**63, 2**63 - 2, 2**63 - 1], [2, 2]),
    ],
    ids=str,
)
def test_missing_frames_end_chunks(tmp_path, episodes_of, frames, lengths):
    assert [*map(len, episodes_of(logged(tmp_path, frame_index=frames)))] == lengths


@pytest.mark.parametrize(
    ("times", "lengths"),
    [
        ([0, 0.1, 0.7, 0.8], [2, 2]),
        ([0, 0.1, 0.5, 0.6], [4]),
        ([0, 0.1, 0, 0.1], [2, 2]),
        ([7, 7, 7, 8, 8, 8, 9], [7]),  # A clock of whole seconds.
        (np.array([0, 10, 500, 510], "datetime64[ms]"), [2, 2]),
        (["0", "0.1", "0.7", "8e-1"], [2, 2]),
        (["23:59:58.9", "23:59:59", "23:59:59.6", "23:59:59,7"], [2, 2]),
        (
            ["2024-02-29T23:59:59.9Z", "2024-03-01 02:00:00+02:00", "2024-02-29T23:30:00.1-0030"],
            [3],
        ),
        (["2023-12-31T23:59:59.9", "2024-01-01T00:00:00", "2024-01-02T00:00:00.1"], [2, 1]),
        (pa.array([0, 10, 500, 510], pa.time32("ms")), [2, 2]),
        (["monday", "monday"], [2]),
        (20231231000000 + np.array([235958, 235959, 8870000000, 8870000001, 8870000100]), [4, 1]),
        (20240501120000000 + np.array([59800, 59900, 100000, 100100]), [4]),
        ([None, None], [2]),
    ],
    ids=str,
)
def test_a_pause_ends_chunks(tmp_path, episodes_of, times, lengths):
    file = logged(tmp_path, timestamp=times, frame_index=range(len(times)))
    assert [*map(len, episodes_of(file))] == lengths


@pytest.mark.parametrize(
    "times",
    [[0, 0.1, None, 9], [0, 0.1, np.nan, 9], ["0", "0.1", None, "9"], [*"abcd"], [[0, 1]] * 4],
    ids=str,
)
def test_times_that_cannot_be_used_are_refused(tmp_path, times):
    frames = [{"action": 1.0, "timestamp": time} for time in times]
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(frames))
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, frames)))
    pq.write_table(pa.Table.from_pylist(frames), tmp_path / "log.parquet")
    if None not in times:
        np.savez(tmp_path / "log.npz", action=np.ones(4), timestamp=times)
    for path in tmp_path.iterdir():
        with pytest.raises(sf.DataError, match=rf"{path.name}.*'timestamp'.*unseen.*rename"):
            sf.read_episodes(path)
        assert sf.read_episodes(path, accept="episodes").offsets.tolist() == [0, 4]


def test_times_in_text_give_the_rate():
    times = [f"2024-05-01T12:00:0{frame / 10}" for frame in range(9)]
    table = pa.table({"action": range(9), "timestamp": times})
    assert sf.read_episodes(table, fps=5).actions.ravel().tolist() == [0, 2, 4, 6, 8]


def in_bursts(sizes, is_late):
    """Frames at 30 fps, stamped as they arrive: when a burst's last or first is due."""
    firsts = np.cumsum([0, *sizes[:-1]])
    due = firsts + (np.array(sizes) - 1) * is_late
    return np.repeat(due / 30 - firsts * 1e-4, sizes) + np.arange(sum(sizes)) * 1e-4


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [[2] * 3, [2] * 20, [8] * 12, [2, 3] * 9, [1, 7, 2, 9, 4, 6] * 3, [1] * 20 + [12] + [1] * 20],
    ids=["three pairs", "pairs", "eights", "polled", "uneven", "one stall"],
)
def test_bursts_of_timestamps_are_no_gaps(sizes, is_late):
    def lengths(times):
        episodes = sf.read_episodes(pa.table({"action": times, "timestamp": times}))
        return np.diff(episodes.offsets).tolist()

    times = in_bursts(sizes, is_late)
    assert lengths(times) == lengths(times.round(2)) == [len(times)]
    assert lengths(np.r_[times, times + times[-1] + 1]) == [len(times)] * 2


@pytest.mark.parametrize(("rows", "count"), [(10, 4), (100, 60)])
def test_pauses_at_even_distances_are_no_bursts(rows, count):
    times = (np.arange(rows) / 30 + 20 * np.arange(count)[:, None]).ravel()
    episodes = sf.read_episodes(pa.table({"action": times, "timestamp": times}))
    assert np.diff(episodes.offsets).tolist() == [rows] * count


def test_the_pieces_of_an_episode_keep_its_number(tmp_path):
    file = logged(tmp_path, frame_index=[0, 1, 50, 51, 0], episode_index=[7, 7, 7, 7, 8])
    episodes = sf.read_episodes(file, episodes=[7])
    assert_equal(episodes.episode_index, [7, 7])
    assert_equal(sf.Chunker(episodes, 2)([1])["actions"], [[[1], [1]]])


def test_a_late_gap_does_not_shift_the_held_rows_unnoticed(tmp_path):
    rows = np.arange(70_000)
    presses = {"action": rows % 10 == 0}
    aligned = write(presses | {"timestamp": rows + 99 * (rows >= 69_000)}, tmp_path / "a.parquet")
    assert sf.compute_stats(aligned, hold_window=10)["actions"].mean == 1
    shifted = write(presses | {"timestamp": rows + 99 * (rows >= 69_003)}, tmp_path / "b.parquet")
    with pytest.raises(sf.DataError, match=r"after a gap.*held_rows"):
        sf.compute_stats(shifted, hold_window=10)


class Log(Corpus):
    id = label = "log"
    reader, required = ParquetReader(), ["action"]

    def __init__(self, file):
        self.file = file

    def discover(self):
        return [Unit("log", path=self.file)]


class Filtered(Log):
    def adapt(self, rows, unit):
        return rows.filter(rows["enabled"])


class Rebuilt(Log):
    def adapt(self, rows, unit):
        return pa.table({"action": rows.filter(rows["enabled"])["action"]})


class Renamed(Log):
    def adapt(self, rows, unit):
        return rows.filter(rows["enabled"]).rename_columns(["action", "on"])


@pytest.mark.parametrize("corpus", [Log, Filtered, Rebuilt, Renamed, "pickle"])
@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ("-xx---xx-", [[1, 2], [6, 7]]),
        ("x-x", [[0], [2]]),
        ("x-x-x-x", [[0, 2, 4, 6]]),
        ("--xxx-", [[2, 3, 4]]),
    ],
)
def test_dropped_rows_end_chunks(tmp_path, episodes_of, corpus, kept, expected):
    enabled = [mark == "x" for mark in kept]
    actions = [float(row) if keep else None for row, keep in enumerate(enabled)]
    if corpus == "pickle":
        (tmp_path / "a.pkl").write_bytes(pickle.dumps([{"action": a} for a in actions]))
        source = PickleCorpus(tmp_path)
        source.required = ["action"]
    else:
        source = corpus(
            logged(tmp_path, **({"action": actions} if corpus is Log else {"enabled": enabled}))
        )
    assert episodes_of(source) == expected


@pytest.mark.parametrize("row_group_size", [1, 9])
@pytest.mark.parametrize(
    "columns",
    [
        {"episode_id": [4, 4, 4, 9, 9]},
        {"traj_idx": [0.0, 0, 0, 1, 1]},
        {"episode": ["z", "z", "z", "a", "a"]},
        {"episode_id": pa.array(["z", "z", "z", "a", "a"]).dictionary_encode()},
        {"done": [False, False, True, False, False], "frame_index": [0, 1, 2, 0, 1]},
        {"demo": [True, False, True, False, True], "done": [0, 0, 1, 0, 0]},
        {"next.done": [0, 1, 1, 0, 1]},
        {"done": ["False", None, "True", "false", "0"]},
        {"next": [{"done": flag} for flag in (False, False, True, False, True)]},
        {"dones": [[0.0], [0], [1], [0], [0]]},
        {"terminals": [0, 1, 0, 0, 0], "timeouts": [0, 0, 1, 0, 1]},
        {"is_first": [True, False, False, True, False]},
        {"is_last": [False, False, True, False, True]},
        {"episode_starts": [0.0, 0, 0, 1, 0], "frame_index": [0, 1, 2, 0, 1]},
        {"is_first": [1, 0, 0, 1, 0], "is_last": [0, 0, 1, 0, 1], "is_terminal": [0, 1, 1, 0, 0]},
        {"episode_start": [7, 7, 7, 10, 10], "done": [0, 0, 1, 0, 0]},
        {"episode_index": [0, 0, 0, 1, 1], "done": [1, 0, 0, 0, 0]},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_episodes_that_other_columns_mark(tmp_path, episodes_of, columns, row_group_size):
    table = pa.table({"action": np.arange(5.0)} | columns)
    file = write(table, tmp_path / "log.parquet", row_group_size=row_group_size)
    assert episodes_of(file) == [[0, 1, 2], [3, 4]]
    assert_equal(sf.read_episodes(table.to_reader(row_group_size)).offsets, [0, 3, 5])


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.binary()], ids=str)
def test_interleaved_episodes_that_text_names(kind):
    names = pa.array(["a name that is not short", "b"] * 2 + ["c"], kind)
    episodes = sf.read_episodes(pa.table({"action": np.arange(5.0), "episode_id": names})[1:])
    assert (episodes.actions.ravel().tolist(), [*episodes.offsets]) == ([1, 3, 2, 4], [0, 2, 3, 4])


@pytest.mark.parametrize("flags", [{"is_first": [1, 0, 1, 1, 0]}, {"is_last": [0, 1, 1, 0, 1]}])
def test_an_episode_of_one_frame_between_flags(tmp_path, episodes_of, flags):
    assert episodes_of(logged(tmp_path, **flags)) == [[0, 1], [2], [3, 4]]


def test_flagged_episodes_count_on_through_the_files(tmp_path, episodes_of):
    for name, first in (("a", 0), ("b", 10)):
        write(
            {"action": first + np.arange(4.0), "done": [0, 1, 0, 1]}, tmp_path / f"{name}.parquet"
        )
    assert episodes_of(tmp_path, episodes=[1, 2]) == [[2, 3], [10, 11]]
    assert episodes_of(tmp_path, max_frames=5) == [[0, 1], [2, 3], [10]]


@pytest.mark.parametrize("as_frames", [False, True])
def test_a_pickles_terminals(tmp_path, episodes_of, as_frames):
    columns = {"actions": np.arange(5.0)[:, None], "terminals": np.array([0, 1, 1, 0, 1], bool)}
    frames = [{name: rows[i] for name, rows in columns.items()} for i in range(5)]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(frames if as_frames else columns))
    assert episodes_of(tmp_path) == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("path", ["ep_{}", "episode_{}/a", "{}", "run/take{}-left"])
def test_a_number_in_a_path_is_the_episodes(tmp_path, episodes_of, path):
    for number in range(12):
        write({"action": [number]}, tmp_path / f"{path.format(number)}.parquet")
    assert episodes_of(tmp_path, episodes=[2, 10]) == [[2], [10]]


def test_numbered_files_that_do_not_start_at_0(tmp_path, episodes_of):
    for number in (1, 2, 5):
        write({"action": [number, 0, 9], "done": [0, 1, 0]}, tmp_path / f"a/ep_{number}.parquet")
        write({"action": [number]}, tmp_path / f"b/take{number}.parquet")
    assert episodes_of(tmp_path / "a", episodes=[2]) == [[2, 0], [9]]
    with pytest.raises(sf.DataError, match=r"take2\.parquet is episode 1 .* name the files"):
        sf.read_episodes(tmp_path / "b", episodes=[2])


def test_one_episode_under_two_partitions(tmp_path, episodes_of):
    def partitioned(name, **columns):
        table = {"action": np.arange(4.0), "episode_index": [3] * 4, "phase": list("bbaa")}
        pq.write_to_dataset(pa.table(table | columns), tmp_path / name, ["phase", "episode_index"])
        return tmp_path / name

    assert episodes_of(partitioned("goes on", frame_index=[0, 1, 2, 3])) == [[0, 1, 2, 3]]
    assert episodes_of(partitioned("restarts", frame_index=[0, 1, 0, 1])) == [[2, 3], [0, 1]]
    with pytest.raises(sf.DataError, match=r"are both episode 3.*add a frame_index"):
        sf.read_episodes(partitioned("open"))
    assert episodes_of(tmp_path / "open", accept="episodes") == [[2, 3], [0, 1]]


def test_a_partition_of_several_files_is_one_episode(tmp_path, episodes_of):
    for part in range(2):
        write({"action": [part, part]}, tmp_path / f"episode_index=0/part-{part}.parquet")
    assert episodes_of(tmp_path) == [[0, 0, 1, 1]]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_equal_episodes_that_are_linked_to_one_blob(tmp_path, episodes_of, link):
    blob = write({"action": [1.0]}, tmp_path / "blobs/0af3")
    for snapshot in ("a", "b"):
        (tmp_path / snapshot).mkdir()
        for name in ("first", "second"):
            link(blob, tmp_path / snapshot / f"{name}.parquet")
    (tmp_path / "a/latest.parquet").symlink_to("second.parquet")
    assert episodes_of([tmp_path, tmp_path / "a/first.parquet"]) == [[1], [1]]


@pytest.mark.parametrize("bad", [NAN, np.inf, None], ids=str)
@pytest.mark.parametrize("prepare", [None, lambda actions, state: (actions, state)])
def test_a_bad_value_drops_only_its_episode(tmp_path, episodes_of, bad, prepare):
    write({"action": [0, 1, 2, bad, 4], "episode_index": [0, 0, 1, 1, 2]}, tmp_path / "a/0.parquet")
    write({"action": [5.0], "episode_index": [1]}, tmp_path / "b/0.parquet")
    sources = [tmp_path / "a", Log(tmp_path / "b/0.parquet")]
    assert episodes_of(sources, skip_bad=True, prepare=prepare) == [[0, 1], [4], [5]]
    summary = sf.corpus.Summary()
    sf.compute_stats(sources, skip_bad=True, prepare=prepare, summary=summary)
    assert [*summary.skipped] == [f"{tmp_path}/a/0.parquet, episode 1"]
    assert [bad[:2] for bad in summary.skipped_episodes] == [(0, 1)]
    with pytest.raises(sf.DataError, match="episode 1"):
        sf.compute_stats(sources, prepare=prepare)


def test_a_bad_episode_is_left_out_of_every_file_that_holds_it(tmp_path, episodes_of):
    write({"action": [0.0, 1], "episode_index": [0, 1]}, tmp_path / "a.parquet")
    write({"action": [NAN, 3, 4], "episode_index": [1, 2, 3]}, tmp_path / "b.parquet")
    assert episodes_of(tmp_path, skip_bad=True) == [[0], [3], [4]]
    assert episodes_of(tmp_path, skip_bad=True, max_frames=3) == [[0], [3], [4]]


@pytest.mark.parametrize("hold_window", [1, 2])
def test_a_nan_is_refused_before_it_is_written_or_trained_on(tmp_path, hold_window):
    good = write({"action": [0.0, 1, 2, 3]}, tmp_path / "good.parquet")
    bad = write({"action": [0.0, 1, NAN, 3]}, tmp_path / "bad.parquet")
    with pytest.raises(sf.DataError, match=r"(row|frame) 2: .* NaN"):
        sf.write_chunks(bad, tmp_path / "out", sf.Recipe(hold_window=hold_window))
    assert not (tmp_path / "out/actions.npy").exists()
    with pytest.raises(sf.DataError, match="is NaN after prepare"):
        sf.write_chunks(good, tmp_path / "out", sf.Recipe(), prepare=lambda a, s: (a * NAN, s))


@pytest.mark.parametrize("memory", [None, 200])
def test_values_that_float32_cannot_hold(tmp_path, memory):
    position = 5e6 + 0.1 * np.arange(5)
    file = write({"action": position[1:], "state": position[:-1]}, tmp_path / "a.parquet")
    options = {"delta": [True], "memory": memory}
    for prepare in (None, lambda actions, state: (actions, state)):
        with pytest.raises(sf.DataError, match=r"near 5e\+06 .* about 0\.1.*prepare.*precision"):
            sf.compute_stats(file, prepare=prepare, **options)
    stats = sf.compute_stats(file, prepare=lambda a, s: (a - 5e6, s - 5e6), **options)["actions"]
    np.testing.assert_allclose([stats.min, stats.max], 0.1, rtol=1e-6)
    assert sf.compute_stats(file, accept="precision", **options)["actions"].max == 0.5


@pytest.mark.parametrize(
    "values",
    [
        5e6 + 20.1 * np.arange(9),
        [5e6 + 0.1] * 9,
        5e6 + 1e-9 * np.arange(9),
        0.5 + 1e-9 * np.arange(9),
    ],
)
def test_large_or_still_values_that_float32_holds_well_enough(values):
    table = pa.table({"action": values})
    assert_equal(sf.read_episodes(table).actions.ravel(), np.float32(values))


def test_prepare_gets_float32_where_that_is_exact_enough():
    seen = []
    table = pa.table({"action": [0.1, 0.2]})
    sf.read_episodes(table, prepare=lambda a, s: (seen.append(a), (a, s))[1])
    assert (seen[0].dtype, seen[0].tolist()) == (np.float32, np.float32([[0.1], [0.2]]).tolist())


def test_a_row_of_millions_of_values_is_refused_by_the_limit(tmp_path):
    row = pa.LargeListArray.from_arrays([0, 2_000_000], np.zeros(2_000_000, np.int8))
    for source in (pa.table({"action": row}), write({"action": row}, tmp_path / "a.parquet")):
        with pytest.raises(sf.DataError, match=r"65,?536"):
            sf.read_episodes(source)


def tables(folder, **columns):
    """The same rows as Parquet and as JSON Lines."""
    table = pa.table({name: np.asarray(values).tolist() for name, values in columns.items()})
    pq.write_table(table, folder / "log.parquet")
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    return [folder / "log.parquet", folder / "log.jsonl"]


@pytest.mark.parametrize("name", ["step", "t", "timestep", "frame"])
def test_a_counter_that_restarts_is_not_one_episode(tmp_path, name):
    columns = {"action": np.ones((12, 2)), name: np.arange(12) % 4 + 1}
    np.savez(tmp_path / "log.npz", **columns)
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(columns))
    for path in (*tables(tmp_path, **columns), tmp_path / "log.npz", tmp_path / "log.pkl"):
        with pytest.raises(sf.DataError, match=f"'{name}', row 4: it goes back from 4 to 1"):
            sf.read_episodes(path)
        assert sf.read_episodes(path, accept="episodes").num_episodes == 1
    for path in tables(tmp_path, **columns, episode_id=[0] * 12):
        assert sf.read_episodes(path).num_episodes == 1


@pytest.mark.parametrize("frame", [[*range(6)], [0, 1] * 3, ["a.png"] * 6, np.ones((6, 2, 2, 3))])
def test_other_columns_of_a_counters_name_stop_nothing(tmp_path, frame):
    columns = {"action": np.ones((6, 2)), "frame": frame}
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(columns))
    for path in (*tables(tmp_path, **columns), tmp_path / "log.pkl"):
        copy = shutil.copy(path, path.with_stem("next"))
        assert sf.read_episodes([path, copy]).offsets.tolist() == [0, 6, 12]


def test_a_picture_called_frame_is_not_decoded(tmp_path):
    pixels = pa.FixedSizeListArray.from_arrays(np.zeros(1 << 22, np.uint8), 1 << 21)
    pq.write_table(pa.table({"action": [1.0, 2.0], "frame": pixels}), tmp_path / "log.parquet")
    assert sf.read_episodes(tmp_path).num_frames == 2


@pytest.mark.parametrize(
    ("rows", "marks"),
    [
        (6, {}),
        (60, {}),
        (60, {"episode_id": range(60)}),
        (60, {"done": np.eye(50)[[-1] * 60]}),
        (60, {"terminated": np.arange(60) % 2, "truncated": 1 - np.arange(60) % 2}),
        (60, {"timestamp": np.arange(60) ** 2 * 20.0, "step": np.arange(60) * 1000}),
    ],
)
def test_an_episode_in_each_row_is_not_a_frame(tmp_path, rows, marks):
    columns = {"actions": np.ones((rows, 50, 3)), "state": np.ones((rows, 51, 2))}
    for path in tables(tmp_path, **columns, **marks):
        with pytest.raises(sf.DataError, match="seems to be an episode"):
            sf.read_episodes(path)
        assert sf.read_episodes(path, accept="episodes").actions.shape == (rows, 150)


def test_matrices_that_are_frames(tmp_path):
    hands = np.ones((30, 21, 3))
    for columns in (
        {"action": np.ones((6, 2, 7))},
        {"action": np.ones((2, 21, 3)), "frame_index": [0, 1]},
        {"action": hands, "state": np.ones((30, 14))},
        {"action": hands, "episode_index": np.arange(30) // 15},
        {"action": hands, "done": np.arange(30) == 29},
        {"action": hands, "timestamp": np.arange(30) / 30},
        {"action": hands, "step": range(30)},
    ):
        for path in tables(tmp_path, **columns):
            assert sf.read_episodes(path).num_frames == len(columns["action"])
    parquet, _ = tables(tmp_path, action=hands)
    assert sf.read_episodes(parquet.rename(tmp_path / "ep_3.parquet")).num_frames == 30
    declared = pa.table({"action": pa.FixedShapeTensorArray.from_numpy_ndarray(hands)})
    assert sf.read_episodes(declared).num_frames == 30


TWO = np.repeat([0, 1], 10)
COUNT = np.arange(20) % 10


@pytest.mark.parametrize(
    "columns",
    [
        {"Trial_ID": TWO},
        {"episode_name": np.array(["a", "b"])[TWO]},
        {"time_step": COUNT},
        {"step": np.arange(512) % 256},
        {"time": COUNT / 30},
        {"__index_level_0__": COUNT},
        {"is_done": COUNT == 9},
        {"episode_id": 0 * TWO, "step": COUNT},
        {"env_id": COUNT % 2, "done": np.arange(20) > 17},
        {"step": np.arange(20)[::-1]},
        {"episode_index": TWO, "timestamp": -COUNT / 30},
    ],
    ids=",".join,
)
def test_a_column_that_contradicts_the_episodes_is_refused(tmp_path, columns):
    path = logged(tmp_path, **columns)
    with pytest.raises(sf.DataError, match=r"as if (an episode began|the rows were out of order)"):
        sf.read_episodes(path)
    assert sf.read_episodes(path, accept="episodes").num_frames == pq.read_metadata(path).num_rows


@pytest.mark.parametrize(
    "columns",
    [
        {"seq_id": np.arange(20)},
        {"step": np.cos(COUNT)},
        {"run": COUNT % 2},
        {"is_done": np.arange(20) > 15},
        {"episode_index": 0 * TWO, "step": COUNT // 3},
        {"episode_index": 0 * TWO, "frame_id": COUNT, "trial_id": TWO},
        {"episode_id": 0 * TWO, "time": np.cos(COUNT) ** 9},
        {"frame_id": np.arange(600) % 256},
        {"seq_num": np.arange(20) // 2},
        {"time": [[0.0, 1], [2, 3], [99, 100]]},
        {"done": ["no", None, "later"]},
    ],
    ids=",".join,
)
def test_a_column_that_is_only_named_so_is_not(tmp_path, columns):
    assert sf.read_episodes(logged(tmp_path, **columns)).num_episodes == 1


@pytest.mark.parametrize("name", ["step", "__index_level_0__"])
def test_a_counter_shows_where_rows_were_filtered_out(tmp_path, episodes_of, name):
    path = logged(tmp_path, episode_index=[0] * 14, **{name: np.r_[0:6, 9:11, 20:26]})
    assert list(map(len, episodes_of(path))) == [6, 2, 6]


@pytest.mark.parametrize(
    "other",
    [
        {"episode_ends": [10, 20]},
        {"traj_lengths": [10, 10]},
        {"frame_index": COUNT},
        {"lengths": [12, 8]},
        {"offsets": [0, 12, 20]},
    ],
)
def test_flat_arrays_that_list_their_episodes_are_not_one(tmp_path, other):
    arrays = {"actions": np.ones((20, 2))} | other
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays))
    for name in ("a.npz", "a.pkl"):
        with pytest.raises(sf.DataError, match=next(iter(other))):
            sf.read_episodes(tmp_path / name)


def test_a_packed_file_is_not_left_out_unseen(tmp_path):
    path = logged(tmp_path, step=[0, 1])
    shutil.copy(path, tmp_path / "log.parquet.gz")
    assert sf.read_episodes(tmp_path).num_frames == 2
    shutil.copy(path, tmp_path / "more.parquet.gzip")
    with pytest.raises(sf.DataError, match=r"more\.parquet\.gzip would be left out"):
        sf.read_episodes(tmp_path)


@pytest.mark.parametrize("name", ["time", "timestamps"])
@pytest.mark.parametrize("marks", [{}, {"episode_index": [0] * 6}], ids=",".join)
def test_times_of_another_name_show_pauses_and_no_rate(tmp_path, episodes_of, name, marks):
    path = logged(tmp_path, **{name: [0, 0.1, 0.2, 0.3, 9, 9.1]}, **marks)
    assert episodes_of(path) == [[0, 1, 2, 3], [4, 5]]
    assert sf.Recipe(horizon=2).fit(path).fps is None


@pytest.mark.parametrize("block", [1, 1 << 21])
def test_a_label_of_mixed_types_is_text(tmp_path, monkeypatch, block):
    monkeypatch.setattr("stepform.corpus._json_lines._BLOCK_CHARACTERS", block)
    frames = [{"action": 1, "trial_id": label, "done": False} for label in (7, "7", "b", "b")]
    frames[1]["done"] = True
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, frames)))
    assert sf.read_episodes(tmp_path).offsets.tolist() == [0, 2, 4]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_may_hold_arrays_of_text(tmp_path, protocol):
    unused = {"task": np.array([b"wipe"]), "cameras": np.array(["left"]), "note": np.str_("")}
    arrays = {"actions": np.ones((3, 2)), "episode_id": np.array([b"a", b"a", b"b"])}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays | unused, protocol))
    assert sf.read_episodes(tmp_path).offsets.tolist() == [0, 2, 3]


def test_lengths_of_something_else_divide_nothing(tmp_path):
    arrays = {"actions": np.ones((20, 2)), "link_lengths": [12, 9], "offsets": [0.5, 19.5]}
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays))
    for name in ("a.npz", "a.pkl"):
        assert sf.read_episodes(tmp_path / name).offsets.tolist() == [0, 20]


def test_parquet_files_of_each_suffix_are_read(tmp_path):
    for name in ("a.parquet", "b.pq", "c.parq"):
        write({"action": [1.0]}, tmp_path / name)
    assert sf.read_episodes(tmp_path).num_episodes == 3


def test_frames_along_the_last_axis_are_refused(tmp_path):
    path = tmp_path / "a.npz"
    for frames, others in ((300, {"state": np.ones((7, 300))}), (50, {"timestamp": range(50)})):
        np.savez(path, actions=np.ones((7, frames)), **others)
        with pytest.raises(sf.DataError, match=r"read as 7 frames.*transpose"):
            sf.read_episodes(path)
    np.savez(path, actions=np.ones((7, 300)), state=np.ones((7, 14)))
    assert sf.read_episodes(path).num_frames == 7
