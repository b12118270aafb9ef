"""What the command line prints: users' text stays text, and each message has its true cause."""

import errno
import json
import logging
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from stepform._arguments import FORMATS
from stepform._dataset.keywords import ENGINE_NAMES
from stepform.cli import main

NAMES = ["pan\x1b[2J", "lift\nstepform: fine", "肘", "grip\u202e\x9b"]
SHOWN = ["pan\\x1b[2J", "lift\\nstepform: fine", "肘", "grip\\u202e\\x9b"]


def test_names_in_tables_and_errors(tmp_path, capsys):
    data = write_lerobot(tmp_path, random_episodes(), names=NAMES)
    sf.save_stats(sf.compute_stats(random_episodes(seed=1)), tmp_path)
    assert run("check", data, "--stats", tmp_path) == 3
    assert run("stats", data, "--delta=elbow", "-o", tmp_path) == 1
    for text in capsys.readouterr():
        assert all(line.isprintable() for line in text.split("\n"))
        assert all(name in text for name in SHOWN)
    assert run("check", data, "--stats", tmp_path, "--json") == 3
    assert [
        d["name"] for d in json.loads(capsys.readouterr().out)["actions"]["dimensions"]
    ] == NAMES


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9 100%"), "it's\n\x1b[0m $HOME"])
def test_the_mending_command_runs_whatever_the_path(tmp_path, capsys, name):
    data = write_lerobot(tmp_path / "plain", random_episodes()).rename(tmp_path / name)
    sf.save_stats(sf.compute_stats(random_episodes(seed=1)), data / "stats")
    assert run("check", data, "--stats", data / "stats") == 3
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() for line in lines)
    echo = "stepform() { printf '%s\\0' \"$@\"; }; " + lines[-2]
    words = subprocess.run(["sh", "-c", echo], capture_output=True, check=True).stdout
    assert run(*map(os.fsdecode, words.split(b"\0")[:-1])) == 0
    assert run("check", data, "--stats", data / "stats") == 0


def test_an_error_in_reading_does_not_blame_the_output(tmp_path):
    data, out = write_lerobot(tmp_path / "data", random_episodes([900] * 4)), tmp_path / "o"

    def failing(actions, state):
        if any(tmp_path.glob(".stepform-*/actions.npy")):
            raise OSError(errno.EIO, "Input/output error")
        return actions, state

    with pytest.raises(OSError, match="Input/output error: 'reading the data'"):
        sf.write_chunks(data, out, sf.Recipe(), prepare=failing, memory="50kB")
    assert [*tmp_path.iterdir()] == [data]


def test_quiet_hides_information_and_never_a_refusal(tmp_path, capsys):
    data = write_lerobot(tmp_path / "data", random_episodes())
    assert main(["stats", str(data), "-o", str(tmp_path)]) == 0
    assert "stepform: read 19 frames from 4 file(s)" in capsys.readouterr().err
    assert run("stats", data, "-o", tmp_path) == 0
    assert capsys.readouterr().err == ""
    assert not logging.getLogger("stepform").handlers

    presses = sf.Episodes(*[np.arange(30) % 10 == 3] * 2)
    words = ["transform", write_lerobot(tmp_path / "log", presses), "--hold-window=10"]
    assert run(*words, "-o", tmp_path / "out") == 1
    assert not (tmp_path / "out").exists()
    accept = capsys.readouterr().err.rpartition("give ")[2]
    assert run(*words, *shlex.split(accept), "-o", tmp_path / "out") == 0


@pytest.mark.parametrize("command", ["inspect", "transform", "stats", "check"])
def test_a_command_offers_only_what_it_takes(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    engines, formats = (",".join(names) for names in (ENGINE_NAMES, FORMATS))
    assert ("--device" in text) == (f"--engine {{{engines}}}" in text) == (command != "inspect")
    assert ("--resume" in text) == (f"--format {{{formats}}}" in text) == (command == "stats")
    assert ("--weights" in text) == ("--edge" in text) == (command in ("stats", "check"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--episodes=3-1", "'3-1' is not a number, or a range"),
        ("--episodes=0-10000000", "too large"),
        ("--delta=0,elbow", "mixes numbers and names"),
        ("--summed=65536", "there is no dimension 65536"),
        ("--horizon=2.5", "'2.5' is not a whole number"),
        (f"--horizon={2**63}", "is out of range"),
        ("--state-steps=-1,x", "is not a list such as -4,-2,0"),
    ],
)
def test_a_flag_that_cannot_be_read_is_named(flag, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["stats", "data", "-o", "out", flag])
    last = capsys.readouterr().err.splitlines()[-1]
    assert f"argument {flag.partition('=')[0]}: " in last
    assert message in last


def test_stats_imports_no_other_job(tmp_path):
    data = write_lerobot(tmp_path, random_episodes())
    program = (
        "import sys, stepform.cli; stepform.cli.main(sys.argv[1:]); print(*sys.modules);"
        "[getattr(stepform, name) for name in stepform.__all__]"
    )
    command = [sys.executable, "-c", program, "stats", data, "-o", tmp_path, "--quiet"]
    imported = set(subprocess.check_output(command, text=True).split())
    jobs = {f"stepform._jobs.{job}" for job in ("check", "chunk_files", "inspection")}
    assert "stepform._jobs.write_stats" in imported
    assert not imported & {*jobs, "torch", "multiprocessing", "importlib.metadata", "fractions"}
