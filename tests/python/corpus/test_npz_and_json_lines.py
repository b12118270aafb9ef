"""NumPy's archives and game logs, as people really save them."""

import json
import os

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write
from reference import assert_equal
from stepform.corpus import JsonLinesCorpus

ROWS = np.arange(1.0, 13).reshape(6, 2)
MOUSE = {"actions": ["mouse.dx", "mouse.dy", "attack"], "state": "pos"}
LOG = [
    {"mouse": {"dx": 0, "dy": -1, "buttons": []}, "attack": False, "pos": [1, 2], "note": 3},
    {"attack": True, "pos": [3.5, 4], "note": "é", "mouse": {"dy": 1e2, "dx": 0.5, "buttons": [0]}},
    {"mouse": {"dx": 7, "dy": 8}, "attack": False, "pos": [5, 6], "note": ["w", 1], "new": {}},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in LOG]


def refused(path, message, **options):
    with pytest.raises(sf.DataError, match=f"{path.name}.*{message}"):
        sf.read_episodes(path, **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_flat_arrays_stream_in_blocks(tmp_path, monkeypatch, save, order):
    monkeypatch.setattr("stepform.corpus._recordings._Archive.block_bytes", 40)
    actions, state = np.asarray(ROWS[:5], ">f4", order), np.asarray(ROWS, "i2", order)
    save(tmp_path / "a.npz", actions=actions, observations=state, terminals=[0, 1, 0, 0, 1], fps=30)
    found = sf.read_episodes(tmp_path)
    assert_equal([found.actions, found.state], [ROWS[:5]] * 2)
    assert_equal(sf.read_episodes(tmp_path, episodes=[1]).state, ROWS[2:5])


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_in_an_archive_is_never_run(tmp_path):
    np.savez(path := tmp_path / "a.npz", action=ROWS, info=[MakesAFolder(tmp_path / "ran")] * 6)
    sf.write_stats(path, tmp_path / "out", format="lerobot")
    refused(path, "'info' does not hold numbers", state="info")
    assert not (tmp_path / "ran").exists()


def test_an_archive_that_is_cut_or_damaged(tmp_path, random):
    state = random.random((4, 2000))
    np.savez(path := tmp_path / "a.npz", action=ROWS[:3], state=state)
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    refused(path, "cannot be read as npz")
    path.write_bytes(whole.replace(state[1, :1].tobytes(), bytes(8)))
    refused(path, "Bad CRC-32")


def test_a_file_for_each_frame_is_not_taken_for_an_episode(tmp_path):
    path = tmp_path / "episode_0000001.npz"
    np.savez(path, actions=np.ones(7), rel_actions=np.ones(7), robot_obs=np.ones(15))
    refused(path, "as if it were one frame")
    np.savez(path, actions=np.ones(7), obs=np.ones((8, 3)), goal=np.ones(15))
    assert sf.read_episodes(path).num_frames == 7


@pytest.mark.parametrize(
    "contents",
    [
        "\n".join(LINES).encode(),
        "\r\n".join([*LINES, ""]).encode("utf-8-sig"),
        "\r".join(LINES).encode(),
        "\n \n\n".join(["", *LINES, ""]).encode(),
        "\n".join(LINES).encode("cp1252"),
    ],
    ids=["plain", "Windows", "CR", "blank lines", "cp1252"],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_ordinary_variants_give_the_same_frames(tmp_path, monkeypatch, contents, block):
    monkeypatch.setattr("stepform.corpus._json_lines._BLOCK_CHARACTERS", block)
    (tmp_path / "game.jsonl").write_bytes(contents)
    found = sf.read_episodes(tmp_path, **MOUSE)
    assert_equal(found.actions, [[0, -1, 0], [0.5, 100, 1], [7, 8, 0]])
    assert_equal(found.state, [[1, 2], [3.5, 4], [5, 6]])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (LINES[2][:-9], "line 4: this is not valid JSON"),
        ("[1, 2]", "line 4: this is not a JSON object"),
        (LINES[2].replace("7", '"7"'), "line 4: .*dx.* changed from number to string"),
        (LINES[2].replace("dx", "dz"), "'mouse.dx', row 2: a value is null"),
        (LINES[2].replace("5, 6", "5"), "'pos', row 2: a list has 1 values"),
    ],
)
def test_a_bad_line_is_named(tmp_path, last, message):
    (path := tmp_path / "game.jsonl").write_text("\n".join([*LINES[:2], "", last]))
    refused(path, message, **MOUSE)


@pytest.mark.parametrize(
    "keys",
    [
        [{}, {"done": True}, {}],
        [{"next": {"done": 0}}, {"next": {"done": 1}}, {"next.other": 0}],
        [{"reward": 0}, {"done": True}, {"reward": 1}],
        [{"done": None}, {"done": True}, {"done": False}],
        [{"is_first": 1}, {}, {"is_first": 1}],
        [{"episode": name} for name in "aab"],
        [{"episode_index": 2**60 + n} for n in (0, 0, 1)],
    ],
    ids=str,
)
@pytest.mark.parametrize("block", [1, 1000])
def test_episodes_in_one_log(tmp_path, monkeypatch, keys, block):
    monkeypatch.setattr("stepform.corpus._json_lines._BLOCK_CHARACTERS", block)
    (tmp_path / "a.log").write_text("\n".join(json.dumps({"action": 1} | own) for own in keys))
    assert_equal(sf.read_episodes(JsonLinesCorpus(tmp_path / "a.log")).offsets, [0, 2, 3])


@pytest.mark.parametrize("memory", [None, 400])
def test_a_nan_counts_only_where_it_is_read(tmp_path, memory):
    rows = [{"action": n, "reward": np.nan, "done": n == 2} for n in (1, 2, np.nan)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert sf.compute_stats(path, skip_bad=True, memory=memory)["actions"].mean == 1.5
    with pytest.raises(sf.DataError, match="'action', row 2: element 0 is NaN"):
        sf.compute_stats(path, memory=memory)
    assert sf.compute_stats(path, episodes=[0], memory=memory)["actions"].max == 2


def test_a_log_of_one_episode_with_a_nan_streams(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text('{"action": 2, "reward": NaN}\n' * 20)
    assert sf.compute_stats(tmp_path, memory=500)["actions"].count == 40


def test_logs_and_statistics_beside_other_data_are_passed_over(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"action": 1}')
    np.savez(tmp_path / "a.npz", action=[1, 2])
    assert sf.read_episodes(tmp_path).num_frames == 2
    write({"action": [1, 2, 3]}, tmp_path / "a.parquet")
    assert sf.read_episodes(tmp_path).num_frames == 3


def test_first_rows_and_parallel_environments_are_not_one_episode(tmp_path):
    np.savez(file := tmp_path / "a.npz", actions=ROWS, episode_starts=[0, 4])
    refused(file, "'episode_starts' seems to tell episodes apart")
    np.savez(file, actions=np.stack([ROWS] * 4, axis=1), dones=np.zeros((6, 4), bool))
    refused(file, "'dones' is .* 4 environments")
    assert sf.read_episodes(file, accept="episodes").actions.shape == (6, 8)
