import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import reference
import stepform as sf
from datasets_on_disk import random_episodes, write, write_lerobot, write_openpi
from reference import assert_close, assert_equal
from stepform._jobs import chunk_files as _chunk_files
from stepform.cli import main


def run(*arguments):
    return main(["transform", *map(str, arguments)])


def check_outputs(out, episodes, stats, horizon, delta, pad_to):
    chunks, is_pad = reference.chunks(episodes, horizon, delta=delta)
    actions = reference.normalize(chunks, stats["actions"], "quantile", per_timestamp=True)
    state = reference.normalize(episodes.state, stats["state"], "quantile")
    assert_close(np.load(out / "actions.npy"), reference.padded(actions, pad_to))
    assert_close(np.load(out / "state.npy"), reference.padded(state, pad_to))
    assert_equal(np.load(out / "actions_is_pad.npy"), is_pad)


def test_the_main_job(tmp_path, stats, device, capsys, monkeypatch):
    monkeypatch.setattr(_chunk_files, "_VALUES_PER_BATCH", 200)
    episodes = random_episodes()
    data = write_lerobot(tmp_path / "data", episodes)
    file = write_openpi(tmp_path / "stats.json", actions=stats, state=stats)
    options = (
        f"--horizon 6 --delta 0,2-3 --mode quantile --per-timestamp --pad-to 8 --device {device}"
        " --accept unknown_statistics"  # The actions have the same made-up numbers as the state.
    )
    assert run(data, "--stats", file, *options.split(), "-o", tmp_path / "new/out") == 0
    check_outputs(tmp_path / "new/out", episodes, sf.load_stats(file), 6, [1, 0, 1, 1], 8)
    printed = capsys.readouterr()
    assert "actions.npy: [19, 6, 8]" in printed.out
    assert "Writing: 100%" in printed.err


def test_the_main_job_on_a_real_dataset(tmp_path, real_data):
    data, file = real_data / "data/lerobot/g1", real_data / "golden/g1_h50_repeat.json"
    options = ["--horizon=50", "--delta=0-13", "--mode=quantile", "--per-timestamp", "--pad-to=32"]
    assert run(data, "--stats", file, *options, "-o", tmp_path) == 0
    check_outputs(tmp_path, sf.read_episodes(data), sf.load_stats(file), 50, [1] * 14, 32)


def test_a_button_log(tmp_path, random):
    presses = random.integers(0, 2, (100, 5), np.int32) * (np.arange(100) % 10 == 0)[:, None]
    names = ["A", "RIGHT", "LEFT", "DOWN", "UP"]
    log = write(dict(zip(names, presses.T, strict=True)), tmp_path / "log.parquet")
    out = tmp_path / "out"
    assert run(log, "--actions", "UP", "--state", "A", "-o", out) == 0
    (out / "notes.txt").write_text("mine")
    assert run(log, "--actions", "UP,DOWN,LEFT,RIGHT", "--hold-window", 10, "-o", out) == 0
    assert_equal(np.load(out / "actions.npy"), np.repeat(presses[::10, :0:-1], 10, axis=0)[:, None])
    assert {p.name for p in out.iterdir()} == {"actions.npy", "actions_is_pad.npy", "notes.txt"}


def test_prepare_and_episodes(tmp_path, monkeypatch):
    episodes = random_episodes()
    data = write_lerobot(tmp_path / "data", episodes)
    (tmp_path / "my_robot.py").write_text("def flip(actions, state):\n    return -actions, state\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert run(data, "--prepare", "my_robot:flip", "--episodes", "2-3", "-o", "out") == 0
    assert_equal(np.load("out/actions.npy")[:, 0], -episodes.actions[6:])


def damage(file, fault):
    if fault == "truncated":
        file.write_bytes(file.read_bytes()[:-40])
    elif fault in ("null", "ragged"):
        rows = [[0.0] * 4, None if fault == "null" else [0.0] * 3]
        state = [[0.0] * 4] * 2
        write({"action": rows, "observation.state": state, "episode_index": [2, 2]}, file)


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("truncated", "", "episode_000002.parquet: cannot be read as Parquet"),
        ("null", "", "episode_000002.parquet: column 'action', row 1: a value is null"),
        ("ragged", "", "episode_000002.parquet: column 'action', row 1: a list has 3 values"),
        (None, "--actions torque", "episode_000000.parquet: there is no column 'torque'"),
        (None, "--episodes 9", "episode 9 was asked for"),
        (None, "--horizon 7 --per-timestamp", "stats.json: key 'actions': the data has 7 steps"),
        (None, "--state action,index", "stats.json: key 'state': the data has width 5"),
        (None, "--delta 0-4", "delta names dimension 4"),
        (None, "--horizon 0", "horizon must be from 1"),
        (None, "--prepare math:sin", "raised TypeError"),
        (None, "--device cuda:99", "cannot use cuda:99"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(
    tmp_path, stats, capsys, fault, options, message
):
    data = write_lerobot(tmp_path / "data", random_episodes())
    file = write_openpi(tmp_path / "stats.json", actions=stats, state=stats)
    damage(data / "data/chunk-000/episode_000002.parquet", fault)
    assert run(data, "--stats", file, "--quiet", *options.split(), "-o", tmp_path / "a/out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in tmp_path.iterdir()} == {"data", "stats.json"}


def test_statistics_of_wider_data_are_refused(tmp_path, capsys):
    data = write_lerobot(tmp_path / "data", random_episodes())
    sf.save_stats(sf.compute_stats(random_episodes(width=5), horizon=9), tmp_path)
    assert run(data, "--stats", tmp_path, "-o", tmp_path / "out") == 1
    assert "was fitted to widths {'actions': 5" in capsys.readouterr().err


def test_a_failed_write_keeps_the_earlier_output(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    data, out = write_lerobot(tmp_path / "data", random_episodes()), tmp_path / "out"
    assert run(data, "-o", out) == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    command = [sys.executable, "-B", "-m", "stepform", "transform", data, "--horizon=99", "-o", out]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith(f"stepform: error: {out}: File too large\n")
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_it_runs_without_torch(tmp_path):
    data = write_lerobot(tmp_path / "data", random_episodes())
    program = "import sys; sys.modules['torch'] = None; import stepform.__main__"
    for arguments in (["transform", data, "-o", tmp_path / "out"], ["doctor"]):
        assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == 0


def test_doctor(device, capsys):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert sf.__version__ in printed
    if device == "cuda":
        assert printed.count("matches the CPU") >= 4
