import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write, write_lerobot
from reference import assert_equal
from stepform.cli import main
from stepform.corpus import Corpus, ParquetReader, Reader, Summary, Unit


class Teleop(Corpus):
    """Keeps the rows on which the operator held the dead man's switch."""

    id, label = "teleop", "Teleop logs"
    reader = ParquetReader()
    required = ("command",)
    columns = ("command", "enabled")

    def __init__(self, folder):
        self.folder = folder

    def discover(self):
        return [Unit(path.stem, path=path) for path in sorted(self.folder.glob("*.log"))]

    def looked_for(self):
        return f"*.log in {self.folder}"

    def adapt(self, rows, unit):
        return pa.table({"action": pc.multiply(rows.filter(rows["enabled"])["command"], 10)})


class Lines(Corpus, Reader):
    id = label = "lines"

    def __init__(self, path):
        self.path, self.reader = path, self

    def discover(self):
        yield Unit("only", path=self.path)

    def read(self, path, request):
        yield pa.table({"action": [float(line) for line in path.read_text().split()]})


@pytest.fixture
def teleop(tmp_path):
    write({"command": [1, None, 2, 3], "enabled": [True, True, False, True]}, tmp_path / "a.log")
    write({"command": [4, 5], "enabled": [False, True], "note": ["", ""]}, tmp_path / "b.log")
    return Teleop(tmp_path)


@pytest.mark.parametrize("memory", [None, "100"])
def test_a_run_spans_corpora_and_counts_what_it_leaves_out(teleop, tmp_path, memory):
    (tmp_path / "more.txt").write_text("7 8")
    sources, summary = [teleop, Lines(tmp_path / "more.txt")], Summary()
    episodes = sf.read_episodes(sources)
    assert_equal(episodes.actions[:, 0], [10, 30, 50, 7, 8])
    assert_equal(episodes.offsets, [0, 1, 2, 3, 5])  # Rows were dropped between the first two.
    assert sf.compute_stats(sources, memory=memory, summary=summary)["actions"].mean == 21
    assert summary == Summary(units=3, frames=5, malformed=1, declined=2)


def test_units_and_their_ids(teleop, tmp_path):
    assert [teleop.resume_id(unit) for unit in teleop.discover()] == ["teleop::a", "teleop::b"]
    with pytest.raises(ValueError, match="key must be text"):
        Unit("", path="x")
    with pytest.raises(ValueError, match="needs a path or a URL"):
        Unit("x")
    with pytest.raises(ValueError, match="two units have the id teleop::a"):
        sf.read_episodes([teleop, teleop])
    with pytest.raises(
        sf.DataError, match=r"Teleop logs: found nothing to read, looking for \*\.log in"
    ):
        sf.read_episodes(Teleop(tmp_path / "elsewhere"))


def test_the_command_line_takes_a_corpus(teleop, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys.modules[__name__], "CORPUS", teleop, raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert (
        main(["transform", f"corpus:{__name__}:CORPUS", "--quiet", "-o", str(tmp_path / "out")])
        == 0
    )
    assert "3 frames from 2 file(s); 1 malformed record(s), 2 declined" in capsys.readouterr().err


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("memory", [None, "2kB"])
def test_a_row_budget_ends_at_the_same_place(tmp_path, version, memory):
    episodes = random_episodes((5, 1, 9, 4, 30))
    root = write_lerobot(tmp_path, episodes, version)
    last = sorted(root.glob("data/*/*.parquet"))[-1]
    if version == "v2.1":
        last.write_bytes(b"never opened")
    options = {"episodes": [0, 2, 3, 4], "max_frames": 16}
    kept = sf.read_episodes(root, **options)
    assert_equal(kept.offsets, [0, 5, 14, 16])
    assert_equal(kept.actions, np.delete(episodes.actions, 5, axis=0)[:16])
    assert_equal(
        sf.compute_stats(root, horizon=2, memory=memory, **options)["actions"].q99,
        sf.compute_stats(kept, horizon=2)["actions"].q99,
    )
    assert (
        sf.read_episodes(pa.table({"action": range(9)}).to_reader(4), max_frames=6).num_frames == 6
    )


@pytest.mark.parametrize("command", ["stats", "transform"])
@pytest.mark.parametrize("memory", ["1GB", "3kB"])
def test_bad_files_stop_a_run_or_are_left_out_whole(tmp_path, capsys, command, memory):
    def rows(episode, values):
        return {"action": values, "episode_index": [episode] * len(values)}

    data = tmp_path / "data"
    write(rows(0, [[9.0, 9]] * 9), data / "0.parquet")  # The first file is the odd one.
    write(rows(1, [[1.0]] * 20), data / "1.parquet")
    write(rows(2, [[9.0]] * 30 + [None]), data / "2.parquet", row_group_size=4)
    write(rows(3, [[3.0]] * 20), data / "3.parquet")
    (data / "4.parquet").write_bytes((data / "3.parquet").read_bytes()[:-5])
    arguments = [command, str(data), "--quiet", f"--memory={memory}", "-o", str(tmp_path / "out")]
    assert main(arguments) == 1
    assert ".parquet" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

    assert main([*arguments, "--skip-bad"]) == 0
    *listed, summary = capsys.readouterr().err.splitlines()
    assert [line.split(str(data))[1][1:10] for line in listed] == [
        "0.parquet",
        "2.parquet",
        "4.parquet",
    ]
    assert "40 frames from 2 file(s)" in summary
    if command == "stats":
        assert sf.load_stats(tmp_path / "out")["actions"].mean == 2
    else:
        assert_equal(np.load(tmp_path / "out/actions.npy").ravel(), [1] * 20 + [3] * 20)


def test_transform_in_shards_writes_the_same_files(tmp_path, monkeypatch):
    data = write_lerobot(tmp_path / "data", random_episodes([20, 3, 40, 7, 25]), "v3.0")
    (tmp_path / "trim.py").write_text(
        "def trim(actions, state):\n    return actions[2:], state[2:]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for options in ([], ["--prepare=trim:trim"]):
        for memory in ("1GB", "6kB"):
            assert (
                main(
                    [
                        "transform",
                        str(data),
                        "--horizon=4",
                        f"--memory={memory}",
                        f"-o{tmp_path / memory}",
                        *options,
                    ]
                )
                == 0
            )
        for file in (tmp_path / "1GB").iterdir():
            assert file.read_bytes() == (tmp_path / "6kB" / file.name).read_bytes()
