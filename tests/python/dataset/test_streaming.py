"""Shards that share row groups, which are sorted into a temporary file; and many small files."""

import gc
import resource
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from reference import assert_same_statistics
from stepform._dataset.source import Files
from stepform.cli import main

EPISODES, FRAMES = 12, 50
ROWS = np.arange(EPISODES * FRAMES)
ORDERS = {
    "by episode": ROWS,
    "shuffled": np.random.default_rng(0).permutation(ROWS),
    "interleaved": ROWS.reshape(-1, 4, FRAMES).transpose(0, 2, 1).ravel(),
}
OPTIONS = {"horizon": 4, "delta": [True, False], "quantiles": (0.01, 0.5)}
SMALL = OPTIONS | {"memory": "16kB"}  # Two episodes are a shard.


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("stepform._dataset.source._LEAST_REPEATED_ROWS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))
    return tempfile.tempdir


def write(folder, rows, files=1, drop=(), nan_at=None, **options):
    values = np.random.default_rng(1).standard_normal((2, rows.max() + 1, 2), np.float32)[:, rows]
    if nan_at is not None:
        values[0, nan_at] = np.nan
    action, state = (pa.FixedSizeListArray.from_arrays(v.ravel(), 2) for v in values)
    keys = {"episode_index": rows // FRAMES, "frame_index": rows % FRAMES, "index": rows}
    table = pa.table({"action": action, "state": state} | keys).drop_columns(list(drop))
    for number, some in enumerate(np.array_split(np.arange(len(rows)), files)):
        pq.write_table(table.take(some), folder / f"{number}.parquet", **options)
    return folder


def count(spans, name):
    return [span.name for span in spans()].count(f"stepform.{name}")


def open_files(folder):
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            links.append(str(descriptor.readlink()))
    return [link for link in links if link.startswith(folder)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "reading",
    [
        {},
        {"episodes": [1, 2, 4, 5, 6, 7, 9, 10]},
        {"max_frames": 555},
        {"skip_bad": True},
        {"prepare": lambda actions, state: (actions[::-1], state)},
    ],
)
def test_spilled_shards_give_the_statistics_of_held_data(tmp_path, spans, order, reading):
    data = write(tmp_path, ORDERS[order], files=2)
    streamed = sf.compute_stats(data, **SMALL, **reading)
    assert count(spans, "spill") == 1
    assert_same_statistics(streamed, sf.compute_stats(data, **OPTIONS, **reading))


def test_more_rows_than_are_spilled_at_once(tmp_path, spans):
    rows = np.random.default_rng(0).permutation(400_000)
    data = write(tmp_path, rows)
    streamed = sf.compute_stats(data, memory="8MB")
    assert count(spans, "spill") == 1
    assert_same_statistics(streamed, sf.compute_stats(data))


def test_chunk_files_are_the_same(tmp_path):
    data = write(tmp_path, ORDERS["interleaved"], drop=["frame_index"]) / "0.parquet"
    for memory in ("16kB", "1GB"):
        out = tmp_path / memory
        assert main(["transform", str(data), "--horizon=3", f"--memory={memory}", f"-o{out}"]) == 0
    for file in (tmp_path / "1GB").iterdir():
        assert file.read_bytes() == (tmp_path / "16kB" / file.name).read_bytes()


def test_row_groups_that_few_shards_share_are_not_spilled(tmp_path, spans):
    sf.compute_stats(write(tmp_path, ROWS, files=6), **SMALL)
    assert (count(spans, "survey"), count(spans, "spill")) == (1, 0)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.r_[ROWS, ROWS[300:350]], {"drop": ["frame_index", "index"]}),
        (np.r_[ORDERS["shuffled"], 333], {}),
        (ORDERS["shuffled"], {"nan_at": 590}),
    ],
)
def test_errors_name_the_same_rows(tmp_path, spans, scratch, rows, options):
    data = write(tmp_path, rows, files=2, **options)
    said = []
    for keywords in (OPTIONS, SMALL):
        with pytest.raises(sf.DataError, match=r"parquet.*, row \d+") as caught:
            sf.compute_stats(data, **keywords)
        said.append(str(caught.value))
    assert said[0] == said[1]
    assert count(spans, "spill") == 1
    assert not list(Path(scratch).iterdir())


def test_the_file_is_closed_with_the_run(tmp_path, scratch):
    seen = []

    def prepare(actions, state):
        seen.append(len(open_files(scratch)))
        return actions, state

    gc.disable()
    try:
        sf.compute_stats(write(tmp_path, ROWS), prepare=prepare, **SMALL)
        assert (max(seen), open_files(scratch)) == (1, [])
    finally:
        gc.enable()


def test_without_room_on_disk_the_files_are_read_again(tmp_path, monkeypatch, caplog):
    data, usage = write(tmp_path, ORDERS["shuffled"]), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    caplog.set_level("INFO", "stepform")
    streamed = sf.compute_stats(data, **SMALL)
    assert "set TMPDIR" in caplog.text
    assert_same_statistics(streamed, sf.compute_stats(data, **OPTIONS))


def test_a_failed_write_names_the_folder(tmp_path, scratch):
    data, limits = write(tmp_path, ROWS), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            sf.compute_stats(data, **SMALL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == scratch


@pytest.mark.parametrize("rows", [np.r_[ROWS[:-1], 0], ROWS[:-1]])
def test_a_file_that_changes_after_the_survey_is_named(tmp_path, monkeypatch, rows):
    has_disk_for = Files._has_disk_for

    def late(*arguments):
        write(tmp_path, rows, drop=["frame_index"])
        return has_disk_for(*arguments)

    monkeypatch.setattr(Files, "_has_disk_for", late)
    with pytest.raises(sf.DataError, match=r"0\.parquet: this file changed"):
        sf.compute_stats(write(tmp_path, ROWS, drop=["frame_index"]), **SMALL)


def test_a_frame_that_two_batches_hold_makes_a_file_bad(tmp_path):
    write(tmp_path, np.r_[ORDERS["interleaved"], 333], row_group_size=64)
    with pytest.raises(sf.DataError, match="row 600: column 'frame_index' repeats frame 33"):
        sf.compute_stats(tmp_path, skip_bad=True)


def test_small_files_that_are_read_together_may_differ(tmp_path):
    write(tmp_path, ROWS, files=40)
    whole = sf.read_episodes(tmp_path)
    table = pq.read_table(tmp_path / "13.parquet")
    pq.write_table(table.select(table.column_names[::-1]), tmp_path / "13.parquet")
    pq.write_table(table[:0], tmp_path / "15a.parquet")
    np.testing.assert_array_equal(sf.read_episodes(tmp_path).state, whole.state)
    (tmp_path / "22.parquet").write_bytes(b"PAR1 cut short")
    pq.write_table(table.drop_columns(["action"]), tmp_path / "20.parquet")
    with pytest.raises(sf.DataError, match=r"20\.parquet: an action column is missing"):
        sf.read_episodes(tmp_path)
