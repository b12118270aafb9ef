"""Files and arrays as people really have them give what clean ones give."""

import decimal
import json
import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, table_of, vectors, write, write_lerobot
from reference import assert_equal, assert_same_statistics
from stepform.cli import main


def is_numeric(kind):
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    tests = ("is_integer", "is_floating", "is_boolean", "is_decimal")
    return any(getattr(pa.types, test)(kind) for test in tests)


def as_rows(column):
    """pyarrow's values, or None if they have nulls, or do not make rows of one width."""
    cells = np.array(column.to_pylist(), object)
    if cells.size == 0 or any(cell is None or isinstance(cell, list) for cell in cells.flat):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        return cells.astype(np.float64).astype(np.float32).reshape(len(column), -1)


def test_every_column_of_parquets_own_test_files(real_data):
    """Among them is one whose footer counts no rows, although its row group has some."""
    read = refused = 0
    for path in sorted((real_data / "data/parquet").glob("*.parquet")):
        table = pq.ParquetFile(path).read()
        for name, column in zip(table.column_names, table.columns, strict=True):
            expected = as_rows(column) if is_numeric(column.type) else None
            if expected is None:
                with pytest.raises(sf.DataError, match=rf"{path.name}: (column '|there are no)"):
                    sf.read_episodes(path, actions=name, state=[])
                refused += 1
            else:
                episodes = sf.read_episodes(path, actions=name, state=[], accept="precision")
                assert_equal(episodes.actions, expected)
                read += 1
    assert read > 100
    assert refused > 10


ROWS = np.float32([[1.5, -2], [3, 1.5], [0, 7], [3, 3], [-2, 0]])


def misaligned(values):
    data = pa.py_buffer(b"\0" + values.tobytes()).slice(1)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


@pytest.mark.parametrize(
    "values",
    [
        pa.array(ROWS.ravel()).dictionary_encode(),
        pa.array(np.r_[9, ROWS.ravel()].astype(np.float16))[1:],
        pa.array(ROWS.ravel()).cast(pa.decimal128(7, 3)),
        pa.array([decimal.Decimal(float(v)) for v in ROWS.flat], pa.decimal256(60, 40)),
        misaligned(np.float64(ROWS.ravel())),
    ],
    ids=["dictionary", "sliced halves", "decimal128", "decimal256", "misaligned"],
)
def test_arrow_values_in_any_encoding_and_list(values, device):
    offsets = np.arange(0, 11, 2)
    for column in (
        pa.FixedSizeListArray.from_arrays(values, 2),
        pa.ListArray.from_arrays(offsets, values),
        pa.LargeListArray.from_arrays(offsets, values),
    ):
        table = pa.table({"action": pa.chunked_array([column[1:3], column[:0], column[3:]])})
        assert_equal(sf.read_episodes(table, device=device).actions, ROWS[1:])


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 0, 1), (1, 2, 0)])
def test_tensor_columns_give_their_own_order_of_axes(axes, tmp_path):
    stored = np.arange(120, dtype=np.float32).reshape(5, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], ["permutation", "b", "c"], list(axes))
    column = pa.ExtensionArray.from_storage(kind, vectors(stored.reshape(5, -1)))[1:]
    expected = np.array([tensor.transpose(axes).ravel() for tensor in stored[1:]])
    table = pa.table({"action": column, "grip": np.ones(4)})
    for source in (table, write(table, tmp_path / "a.parquet")):
        episodes = sf.read_episodes(source, actions=["grip", "action"])
        assert_equal(episodes.actions, np.c_[np.ones(4), expected])


@pytest.mark.parametrize("rows", [1, 7, 10**6])
def test_row_groups_of_any_size_among_empty_files_and_shuffled_rows(rows, tmp_path, random):
    episodes = random_episodes((50, 1, 90, 4))
    table = table_of(episodes).take(random.permutation(episodes.num_frames))
    write(table[:100], tmp_path / "b.parquet", row_group_size=rows)
    write(table[100:], tmp_path / "a.parquet", row_group_size=rows, compression="zstd")
    write(table[:0], tmp_path / "c.parquet")
    write({}, tmp_path / "d.parquet")
    found = sf.read_episodes(tmp_path)
    assert_equal(found.actions, episodes.actions)
    assert_equal(found.offsets, episodes.offsets)
    expected = sf.compute_stats(episodes, horizon=3)
    assert_same_statistics(sf.compute_stats(tmp_path, horizon=3, memory=6000), expected)


def test_a_transposed_array_comes_back_from_a_tensor_column():
    tensors = np.arange(30.0).reshape(5, 2, 3).swapaxes(1, 2)
    table = pa.table({"action": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    assert_equal(sf.read_episodes(table).actions, tensors.reshape(5, -1))


def test_a_file_of_no_bytes_is_named_or_left_out(tmp_path):
    write({"action": vectors(ROWS)}, tmp_path / "a.parquet")
    (tmp_path / "b.parquet").touch()
    with pytest.raises(sf.DataError, match=r"b\.parquet: cannot be read as Parquet"):
        sf.read_episodes(tmp_path)
    assert_equal(sf.read_episodes(tmp_path, skip_bad=True).actions, ROWS)


@pytest.mark.parametrize(
    "name",
    ["mes données d'été", "run [2] #1 100% ?*", "ロボット", os.fsdecode(b"caf\xe9")],
    ids=ascii,
)
def test_the_whole_job_in_a_folder_of_any_name(name, tmp_path, monkeypatch, capfdbinary):
    episodes = random_episodes()
    monkeypatch.chdir(tmp_path)
    root = write_lerobot(tmp_path / "clean", episodes).rename(name)
    stats, data = root / f"{name}.json", [str(root), "--horizon=3"]
    assert main(["stats", *data, "-o", str(stats), "--resume", str(root / name)]) == 0
    assert main(["check", *data, "--stats", str(stats)]) == 0
    assert main(["transform", *data, "--stats", str(stats), "-o", str(root / f"{name} 2")]) == 0
    assert_same_statistics(sf.load_stats(stats), sf.compute_stats(episodes, horizon=3))
    assert_equal(sf.read_episodes(root / "data").actions, episodes.actions)
    assert main(["stats", *data, "--actions=absent", "-o", str(stats)]) == 1
    assert b"there is no column 'absent'" in capfdbinary.readouterr().err


def test_a_path_of_thousands_of_folders_is_refused():
    with pytest.raises(OSError, match="File name too long"):
        sf.read_episodes("a/" * 9000 + "../b.parquet")


def test_a_data_path_of_thousands_of_fields_is_refused(tmp_path):
    write_lerobot(tmp_path, random_episodes())
    info = {"data_path": "data/chunk-000/" + "{n}" * 200_000 + ".parquet"}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    with pytest.raises(sf.DataError, match="data_path has more than 8 fields"):
        sf.read_episodes(tmp_path)


def test_a_search_through_a_billion_folders_can_be_interrupted(tmp_path):
    for depth in range(31):
        (tmp_path / str(depth)).mkdir()
        for link in "ab":
            (tmp_path / str(depth) / link).symlink_to(tmp_path / str(depth + 1))
    handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            sf.read_episodes(tmp_path / "0")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


FIELDS = {"mean": [1.0, 0.0], "std": [2.0, 1000.0], "count": [12]}


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf"
        + json.dumps({"action": FIELDS}, indent="\t").replace("\n", "\r\n").encode(),
        json.dumps({"action": FIELDS}).encode("utf-16"),
        b'{"action": {"std": [2, 1E+3], "mean": [1, -0], "count": [12.0]}}\n\n',
        json.dumps({"action": FIELDS | {"q01": None}, "state": None, "version": 2}).encode(),
        json.dumps({"$schema": "[[[", "norm_stats": {"actions": FIELDS, "é": [1]}}).encode(),
    ],
    ids=["mark and CRLF", "UTF-16", "integers", "nulls", "extra keys"],
)
def test_statistics_that_another_tool_saved(text, tmp_path):
    (tmp_path / "stats.json").write_bytes(text)
    loaded = sf.load_stats(tmp_path)["actions"]
    assert loaded == sf.NormStats(**FIELDS)
    assert (loaded.mean.dtype, loaded.count.dtype) == (np.float64, np.int64)


@pytest.mark.parametrize(
    "count", ["null", "NaN", "Infinity", "-1", "0", "9" * 400, None], ids=lambda c: str(c)[:8]
)
def test_statistics_per_episode_that_cannot_be_pooled(count, tmp_path):
    fields = f'"count": [{count}], "mean": [1], "std": [0], "min": [1], "max": [1]'
    (tmp_path / "A.JSONL").write_text('{"stats": {"a": {' + fields + "}}}\n" if count else "")
    with pytest.raises(sf.DataError, match=r"A.JSONL: (key 'a' cannot be pooled|there are no)"):
        sf.load_stats(tmp_path / "A.JSONL")


def test_fields_of_any_name_survive(tmp_path):
    odd = {"__class__": 1, "__dict__": [2], "_column": "x", "self": {"a": None}, "": 3}
    (tmp_path / "a.json").write_text(json.dumps({"norm_stats": {"actions": FIELDS | odd}}))
    sf.save_stats(sf.load_stats(tmp_path / "a.json"), tmp_path / "b.json")
    assert json.loads((tmp_path / "b.json").read_text())["norm_stats"]["actions"] == FIELDS | odd
