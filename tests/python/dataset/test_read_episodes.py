import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, table_of, vectors, write, write_lerobot
from reference import assert_equal
from stepform._dataset import decode as _decode
from stepform.corpus import _parquet


def assert_same(actual, expected):
    for name in ("actions", "state", "offsets"):
        assert_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_lerobot_folders(tmp_path, device, version):
    episodes = random_episodes(state_width=6)
    root = write_lerobot(tmp_path / "my données [1]", episodes, version)
    (root / "data/chunk-000/._episode_000000.parquet").write_bytes(b"from a Mac")
    read = sf.read_episodes(root, device=device)
    assert read.device.startswith(device)
    assert_same(read, episodes)


def test_a_subset_keeps_its_boundaries_and_its_index(tmp_path, device):
    episodes = random_episodes((2, 3, 4))
    root = write_lerobot(tmp_path, episodes, "v3.0")
    subset = sf.read_episodes(root, episodes=[2, 1], device=device)
    assert_equal(subset.offsets, [0, 3, 7])
    assert_equal(subset.actions, episodes.actions[2:])
    assert_equal(subset.episode_index, [1, 2])
    assert_equal(subset.positions([8, 2]), [6, 0])
    with pytest.raises(IndexError, match="index 1 is not"):
        subset.positions([1])
    with pytest.raises(sf.DataError, match="episode 3"):
        sf.read_episodes(root, episodes=[0, 3])


def test_rows_in_any_order_across_files(tmp_path, device, random):
    episodes = random_episodes()
    table = table_of(episodes).take(random.permutation(episodes.num_frames))
    files = [write(table[:7], tmp_path / "b.parquet"), write(table[7:], tmp_path / "a.parquet")]
    read = sf.read_episodes(files, device=device)
    assert_same(read, episodes)
    assert_equal(read.positions(np.arange(19)), np.arange(19))


@pytest.mark.parametrize(("thread_count", "rows"), [(1, 3), (3, 3), (2, 1)])
def test_a_large_file_is_split_by_row_groups(tmp_path, monkeypatch, threads, thread_count, rows):
    monkeypatch.setattr(_decode, "_WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(_parquet, "_ROWS_PER_PIECE", rows)
    threads(thread_count)
    episodes = random_episodes()
    table = table_of(episodes)
    assert_same(sf.read_episodes(write(table, tmp_path / "a.parquet", row_group_size=3)), episodes)
    unnumbered = write(table.select(["action"]), tmp_path / "b.parquet", row_group_size=2)
    assert_equal(sf.read_episodes(unnumbered).offsets, [0, 19])


def test_without_episode_index_each_file_is_an_episode(tmp_path):
    write({"actions": [[3.0]]}, tmp_path / "b/1.parquet")
    write({"actions": [[1.0], [2.0]]}, tmp_path / "a/2.parquet")
    write({}, tmp_path / "c/empty.parquet")
    episodes = sf.read_episodes(tmp_path)
    assert_equal(episodes.actions, [[1], [2], [3]])
    assert_equal(episodes.offsets, [0, 2, 3])
    assert episodes.state is None
    assert_equal(sf.read_episodes(tmp_path, episodes=[1]).actions, [[3]])


def test_lerobot_folders_do_not_share_episode_numbers(tmp_path):
    for name in "ab":
        write_lerobot(tmp_path / name, random_episodes((2, 3)))
    assert_equal(sf.read_episodes(tmp_path).offsets, [0, 2, 5, 7, 10])


def test_buttons_come_in_the_order_asked_for(tmp_path):
    table = {"UP": np.int32([1, 0]), "A": [False, True], "stick": [[0.5, 2], [3, 4]]}
    episodes = sf.read_episodes(
        write(table, tmp_path / "log.parquet"), actions=["A", "stick", "UP"]
    )
    assert_equal(episodes.actions, [[0, 0.5, 2, 1], [1, 3, 4, 0]])


ROWS = np.arange(24, dtype=np.float64).reshape(6, 4)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(ROWS.tolist(), pa.large_list(pa.float64())),
        pa.array(np.uint8(ROWS).tolist(), pa.list_(pa.uint8())),
        vectors(np.float16(ROWS)),
        pa.array(ROWS.reshape(6, 2, 2).tolist()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(6, 2, 2)),
        pa.FixedSizeListArray.from_arrays(pa.array(ROWS.ravel()).dictionary_encode(), 4),
    ],
    ids=lambda column: str(column.type)[:30],
)
def test_sliced_arrow_streams_of_any_layout(column):
    table = pa.table({"action": column})
    assert_equal(sf.read_episodes(table[1:5]).actions, ROWS[1:5])
    assert_equal(sf.read_episodes([table[3:].to_reader(2), table[:1]]).offsets, [0, 3, 4])


def test_only_the_wanted_columns_are_decoded(tmp_path):
    path = write({"image": [b"x" * 999], "action": [[1.0]]}, tmp_path / "a.parquet")
    image = pq.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(image.dictionary_page_offset)
        file.write(b"\xff" * image.total_compressed_size)
    with pytest.raises((OSError, pa.ArrowException)):
        pq.read_table(path)
    assert_equal(sf.read_episodes(path).actions, [[1]])


def test_prepare_sees_each_episode(tmp_path, device):
    episodes = random_episodes()
    root = write_lerobot(tmp_path, episodes)
    read = sf.read_episodes(root, prepare=lambda a, s: (a - a[0], s[:, :2]), device=device)
    starts = np.repeat(episodes.offsets[:-1], np.diff(episodes.offsets))
    assert_equal(read.actions, episodes.actions - episodes.actions[starts])
    assert_equal(read.state, episodes.state[:, :2])
    assert_equal(read.positions([3]), [3])

    trimmed = sf.read_episodes(root, prepare=lambda a, s: (a[1:], None))
    assert_equal(trimmed.offsets, [0, 4, 4, 12, 15])
    with pytest.raises(ValueError, match="prepare changed their number"):
        trimmed.positions([3])
    with pytest.raises(TypeError, match=r"must return \(actions, state\)"):
        sf.read_episodes(root, prepare=lambda a, s: a)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"act": [1]}, "no column 'action' or 'actions'; the columns are act"),
        ({"action": [[1.0], [2.0], None]}, "column 'action', row 2: a value is null"),
        ({"action": [[1.0, 2], [3, None]]}, "column 'action', row 1: a value is null"),
        ({"action": [None, None]}, "column 'action', row 0: a value is null"),
        ({"action": [[1.0], [2.0], [3, 4]]}, "row 2: a list has 2 values, but earlier ones have 1"),
        ({"action": [[], [1.0]]}, "row 0: a list is empty"),
        ({"action": ["up"]}, "column 'action' holds text"),
        ({"action": [1, 2], "episode_index": [0, 0.5]}, "row 1: 0.5 is not a whole number"),
        ({"action": [1, 2], "frame_index": [4, 4]}, "row 1: column 'frame_index' repeats frame 4"),
        ({"action": pa.array([], pa.float32())}, "there are no frames"),
    ],
)
def test_bad_rows_are_named(tmp_path, table, message):
    with pytest.raises(sf.DataError, match=rf"bad\.parquet.*{message}"):
        sf.read_episodes(write(table, tmp_path / "bad.parquet", row_group_size=1))


def test_files_that_disagree(tmp_path):
    first = write({"action": [[1.0]], "state": [1]}, tmp_path / "a.parquet")
    wider = write({"action": [[1.0, 2]], "state": [1]}, tmp_path / "b.parquet")
    with pytest.raises(sf.DataError, match=r"b\.parquet: column 'action', row 0: .* 2 values"):
        sf.read_episodes([first, wider])
    stateless = write({"action": [[1.0]]}, tmp_path / "c.parquet")
    with pytest.raises(sf.DataError, match=r"c\.parquet: a state column is missing"):
        sf.read_episodes([first, stateless])
    assert sf.read_episodes([first, stateless], state=[]).num_frames == 2


def test_missing_data(tmp_path):
    with pytest.raises(FileNotFoundError):
        sf.read_episodes(tmp_path / "gone")
    with pytest.raises(sf.DataError, match=r"looking for \*\.parquet, \*\.parq, \*\.pq, \*\.pkl"):
        sf.read_episodes(tmp_path)
    root = write_lerobot(tmp_path, random_episodes())
    (root / "data/chunk-000/episode_000001.parquet").unlink()
    with pytest.raises(sf.DataError, match="lists 19 frames, but the files hold 18"):
        sf.read_episodes(root)
    (root / "meta/info.json").write_text(json.dumps({"data_path": "other/{n}.parquet"}))
    with pytest.raises(sf.DataError, match=r"looking for other/\*\.parquet"):
        sf.read_episodes(root)
    (root / "meta/info.json").write_text('{"data_path": "none", "storage_format": "lance"}')
    with pytest.raises(sf.DataError, match="storage_format is 'lance', and only Parquet"):
        sf.read_episodes(root)


@pytest.mark.parametrize("name", ["g1", "gr1"])
def test_real_datasets_give_pyarrows_values(real_data, name):
    root = real_data / "data/lerobot" / name
    tables = [pq.read_table(path) for path in sorted(root.glob("data/*/*.parquet"))]
    episodes = sf.read_episodes(root)
    assert_equal(np.diff(episodes.offsets), [len(table) for table in tables])
    for column, values in (("action", episodes.actions), ("observation.state", episodes.state)):
        assert_equal(values, np.float32([row for t in tables for row in t[column].to_pylist()]))
