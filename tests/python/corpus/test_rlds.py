"""RLDS as Open X-Embodiment has it, and splits."""

import json
import os
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot
from interruptions import resumed_after_each_shard
from recordings_on_disk import write_aloha, write_hdf5
from reference import assert_equal, assert_same_statistics
from rlds_on_disk import example, field, record, varint, write_rlds
from stepform.corpus import Summary

ROWS = np.arange(1, 13, dtype=np.float32).reshape(6, 2)


def episodes(*numbers):
    return [{"action": ROWS * 0 + n, "is_last": np.arange(6) == 5} for n in numbers]


@pytest.fixture
def data(tmp_path):
    splits = {"train": episodes(0, 1, 2, 3, 4), "val": episodes(8, 9)}
    return write_rlds(tmp_path / "served/robot/1.0.0", per_shard=2, **splits)


def shard(folder, place=0):
    return sorted(folder.glob("*train*"))[place]


def firsts(source, **options):
    found = sf.read_episodes(source, **options)
    return found.actions[found.offsets[:-1], 0].tolist()


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_every_dtype_in_dictionaries(tmp_path, encoding):
    steps = {
        "action/world_vector": (ROWS / 7).astype("f8"),
        "action/terminate": -ROWS.astype("i4"),
        "action/open": ROWS[:, 0] > 4,
        "observation/pose/matrix": ROWS.astype("f2").reshape(6, 1, 2),
        "observation/ticks": np.full(6, 2**63, "u8"),
        "observation/depth": np.ones((6, 32, 32), "f4"),
    }
    write_rlds(tmp_path, dict.fromkeys(steps, encoding), train=[steps] * 2)
    actions, state = list(steps)[:3], list(steps)[3:5]
    found = sf.read_episodes(tmp_path, actions=actions, state=state)
    for values, names in ((found.actions, actions), (found.state, state)):
        expected = np.hstack([steps[name].reshape(6, -1).astype("f4") for name in names])
        assert_equal(values, np.vstack([expected] * 2))
    listed = "the columns are action/open, action/terminate, action/world_vector, observation/pose"
    with pytest.raises(sf.DataError, match=listed):
        sf.read_episodes(tmp_path)


@pytest.mark.parametrize(
    ("before", "last", "is_last", "frames"),
    [(1, 0, True, 5), (1, np.nan, True, 5), (1, 2, True, 6), (0, 0, True, 6), (1, 0, False, 6)],
)
def test_a_last_step_with_no_action_is_left_out(tmp_path, before, last, is_last, frames):
    moves = np.array([before] * 5 + [last], "f4")
    steps = {"action/arm": moves, "action/grip": moves * 0, "observation/state": ROWS}
    write_rlds(tmp_path, train=[steps | {"is_last": (np.arange(6) == 5) & is_last}] * 2)
    for actions in ("action/arm", "action/grip", "observation/state"):
        found = sf.read_episodes(tmp_path, actions=actions)
        assert_equal(found.state, np.vstack([ROWS[:frames]] * 2))


def test_numbers_that_are_not_packed_and_unknown_fields(tmp_path):
    write_rlds(tmp_path, train=[{"action": ROWS[:1], "state": np.ones(1, "i8")}])
    floats = b"".join(b"\x0d" + struct.pack("<f", value) for value in (3, 4))
    features = {"steps/action": field(2, floats), "steps/state": field(3, b"\x08" + varint(-5))}
    shard(tmp_path).write_bytes(record(b"\x10\x07\x19" + bytes(8) + example(features)))
    found = sf.read_episodes(tmp_path)
    assert (found.actions.tolist(), found.state.tolist()) == ([[3, 4]], [[-5]])


def test_splits_and_shards_by_name(data, server, monkeypatch):
    server.signature = "sig=1"
    for source in (data, data.parent, data / "*", f"{server.url}/robot?sig=1"):
        assert firsts(source) == [0, 1, 2, 3, 4]
        assert firsts(source, split="val") == [8, 9]
    assert firsts(data, split="all") == firsts(data, split="train+val") == [0, 1, 2, 3, 4, 8, 9]
    assert firsts(data / "*-val.*") == firsts(f"{server.url}/**/*-val.*?sig=1") == [8, 9]
    assert sf.read_episodes(shard(data, 1)).episode_index.tolist() == [2, 3]
    with pytest.raises(sf.DataError, match="no split 'test': give split one of train, val"):
        firsts(data, split="test")
    with pytest.raises(sf.DataError, match=r"does not list robot-train.* in val"):
        firsts(shard(data), split="val")
    monkeypatch.chdir(data)
    assert firsts(".") == [0, 1, 2, 3, 4]


def test_datasets_keep_their_numbers_and_versions_are_not_pooled(data):
    shutil.copytree(data, data.parents[1] / "other/1.0.0")
    assert firsts(data.parents[1], episodes=[3]) == [3, 3]
    shutil.copytree(data, data.with_name("1.0.1"))
    with pytest.raises(sf.DataError, match="two versions"):
        firsts(data.parent)
    assert len(firsts([data, data.with_name("1.0.1")])) == 10


def test_a_shard_or_the_metadata_is_missing(data):
    shard(data, 1).unlink()
    with pytest.raises(sf.DataError, match=r"1 of the 3 shards.*robot-train.tfrecord-00001-of"):
        firsts(data)
    assert sf.read_episodes(data, accept="incomplete").episode_index.tolist() == [0, 1, 4]
    assert firsts(data, split="val") == [8, 9]
    (data / "features.json").unlink()
    with pytest.raises(sf.DataError, match=r"1\.0\.0: RLDS shards need"):
        firsts(data)


def test_a_record_that_is_cut_or_damaged_at_any_byte_is_named(tmp_path):
    file = shard(write_rlds(tmp_path, train=[{"action": ROWS[:1]}] * 2))
    whole = file.read_bytes()
    for place in range(len(whole) // 2, len(whole)):
        for spoiled in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            file.write_bytes(spoiled)
            with pytest.raises(sf.DataError, match=f"{file.name}.*fetch it again"):
                sf.read_episodes(file)


@pytest.mark.parametrize("memory", [None, "2kB"])
def test_a_bad_shard_is_left_out_and_the_rest_keep_their_numbers(data, memory):
    os.truncate(shard(data), 100)
    summary = Summary()
    stats = sf.compute_stats(data, episodes=[2, 4], skip_bad=True, summary=summary, memory=memory)
    assert (list(summary.skipped), stats["actions"].mean[0]) == ([str(shard(data))], 3)


@pytest.mark.parametrize(
    ("stored", "declared", "message"),
    [
        ("none", {"shape": {"dimensions": ["3"]}}, "'is_last' has 6 values, and not 1 for each"),
        ("bytes", {"dtype": "float64"}, "does not have the 16 bytes"),
        ("bytes", {"encoding": "zlib"}, "not compressed with zlib"),
        ("none", {"shape": {"dimensions": ["-1"]}}, "there is no column 'action'"),
        ("none", {"dtype": "string"}, "there is no column 'action'"),
    ],
)
def test_records_unlike_their_declaration(tmp_path, stored, declared, message):
    write_rlds(tmp_path, {"action": stored}, train=episodes(1))
    features = json.loads((tmp_path / "features.json").read_text())
    step = features["featuresDict"]["features"]["steps"]["sequence"]["feature"]
    step["featuresDict"]["features"]["action"]["tensor"] |= declared
    (tmp_path / "features.json").write_text(json.dumps(features))
    with pytest.raises(sf.DataError, match=f"00000-of-00001.*{message}"):
        firsts(tmp_path)


def test_a_shard_larger_than_a_window_and_a_block(tmp_path, random):
    actions = random.standard_normal((5, 70_000, 8), np.float32)
    write_rlds(tmp_path, train=[{"action": rows} for rows in actions])
    assert_equal(sf.read_episodes(tmp_path).actions, np.vstack(actions))


def test_the_split_keys_a_resume_folder(data, tmp_path):
    options = {"horizon": 2, "memory": "1kB", "split": "all"}
    stats, stops = resumed_after_each_shard(data, tmp_path / "resume", **options)
    assert stops > 0
    assert_same_statistics(stats, sf.compute_stats(data, horizon=2, split="all"))
    with pytest.raises(sf.DataError, match="split was 'all' and is None"):
        sf.compute_stats(data, resume=tmp_path / "resume", horizon=2)
    assert run("stats", data, "--split=val", "-o", tmp_path / "out") == 0
    assert sf.load_stats(tmp_path / "out")["actions"].mean[0] == 8.5


@pytest.mark.parametrize("memory", [None, "1kB"])
def test_robomimics_filter_keys(tmp_path, memory):
    masks = {"mask/train": np.array([b"demo_10", b"demo_2"]), "mask/valid": ["demo_1"]}
    masks |= {"mask/stale": [b"demo_7"], "mask/none": []}
    demos = {f"data/demo_{n}/actions": ROWS * 0 + n for n in (1, 2, 10)}
    path = write_hdf5(tmp_path / "demos.hdf5", demos | masks)
    assert (firsts(path), firsts(path, split="valid")) == ([1, 2, 10], [1])
    assert sf.compute_stats(path, split="train", memory=memory)["actions"].mean[0] == 6
    refusals = {
        "val": "give split one of none, stale, train, valid",
        "stale": "lists data/demo_7/, which is not there",
        "none": "there are no frames",
    }
    for split, message in refusals.items():
        with pytest.raises(sf.DataError, match=f"demos.hdf5.*{message}"):
            sf.compute_stats(path, split=split, memory=memory)


def test_data_with_no_splits_is_never_read_whole_in_place_of_one(data, tmp_path):
    some, rows = random_episodes([3]), {"action": ROWS.tolist()}
    write(rows, tmp_path / "c.parquet")
    folders = write_lerobot(tmp_path / "a", some), write_aloha(tmp_path / "b", some)
    for source in (*folders, tmp_path / "c.parquet", pa.table(rows)):
        with pytest.raises(sf.DataError, match="only RLDS and robomimic's files have splits"):
            sf.read_episodes([data, source], state=[], split="val")


def test_the_real_sample_equals_a_plain_parse(real_data):
    folder = real_data / "data/rlds/bridge"
    contents = shard(folder / "1.0.0").read_bytes()

    def floats(key):
        # In each record, the key is followed by three nested headers and 10 steps of 7 floats.
        parts = contents.split(field(1, key))[1:]
        assert {part[6:9] for part in parts} == {b"\x0a" + varint(280)}
        return np.vstack([np.frombuffer(part, "<f4", 70, 9).reshape(10, 7) for part in parts])

    found = sf.read_episodes(folder)
    assert_equal(found.actions, floats(b"steps/action"))
    assert_equal(found.state, floats(b"steps/observation/state"))
    assert_equal(found.offsets, np.arange(26) * 10)
    with pytest.raises(sf.DataError, match=r"bridge_dataset-val\.tfrecord-00000-of-00001: fetch"):
        sf.read_episodes(folder, split="val")
