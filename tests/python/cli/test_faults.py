"""What goes wrong around a run ends it with a clear message, and loses nothing."""

import importlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from reference import assert_equal, assert_same_statistics
from stepform import _core
from stepform.cli import main


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", random_episodes())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def room_for(size):
    """Writing past it fails, as on a full disk. Python ignores the signal that comes with that."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def test_a_full_disk_keeps_the_earlier_statistics_and_the_finished_work(data, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["stats", str(data), "-o", str(out)]) == 0
    before = contents(out)
    command = ["stats", str(data), "-o", str(out), "--horizon=50", "--resume", str(tmp_path / "r")]
    with room_for(30_000):
        assert main(command) == 1
    assert capsys.readouterr().err.endswith(f"stepform: error: {out}: File too large\n")
    assert contents(out) == before

    assert main(command) == 0
    assert "Pass 1" not in capsys.readouterr().err
    assert_same_statistics(sf.load_stats(out), sf.compute_stats(data, horizon=50))


def test_chunks_that_cannot_fit_are_refused_before_they_are_written(
    data, tmp_path, capsys, monkeypatch
):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(used=usage.total - 99, free=99)
    )
    assert main(["transform", str(data), "-o", str(tmp_path / "new/out")]) == 1
    assert "out: the chunks need 627 bytes, and the disk has 99 free" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "options", [["stats", "-o"], ["transform", "-o"], ["check", "--stats=absent", "--plot"]]
)
def test_an_unwritable_folder_is_refused_before_anything_is_read(
    options, tmp_path, monkeypatch, capsys
):
    for module in ("matplotlib.figure", "stepform._jobs.check", "stepform._jobs.chunk_files"):
        importlib.import_module(module)  # Another user may not be able to read it.

    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        status = main([options[0], "absent", *options[1:], "new/out"])
    finally:
        os.seteuid(user)
        tmp_path.chmod(0o700)
    assert status == 1
    assert capsys.readouterr().err.endswith(": Permission denied\n")


@pytest.mark.parametrize("stage", ["guess", "add"])
def test_ctrl_c_stops_a_native_call_that_would_take_many_minutes(stage):
    program = f"""
import signal, numpy as np, stepform as sf
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
from stepform._options import Options
episodes = sf.Episodes(*np.random.default_rng(0).random((2, 4_000_000)))
options = Options(horizon=2**18, delta=[True]).native_stats([0.5], 1 << 26)
engine = sf._core.StatsEngine(1, 1, options, -1)
print(flush=True)
engine.{stage}(episodes{", int" * (stage == "add")})
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


@pytest.mark.gpu
@pytest.mark.harness
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
class TestOnAGpu:
    def test_running_out_of_memory_leaves_it_usable(self, device):
        chunker = sf.Chunker(sf.Episodes([1, 2]).to(device), 2**20, pad_to=2**8)
        with pytest.raises(RuntimeError, match="out of memory"):
            chunker(np.zeros(2**12, int))
        assert_equal(sf.Chunker(chunker.episodes, 2)([0])["actions"], [[[1], [2]]])

    def test_a_forked_child_is_told_to_spawn_and_keeps_the_cpu(self, device):
        x = _core.upload(np.ones((4, 2)), 0)
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(sf.CudaError, match="'spawn'"):
                    sf.hold_last(x, 2)
                assert "'spawn'" in _core.backends().cuda_problem
                del x
                assert sf.hold_last(np.eye(2), 2).sum() == 2
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert_equal(sf.hold_last(x, 2), np.ones((4, 2)))

    def test_a_state_on_the_host_is_uploaded(self, put, stats):
        x, normalizer = np.ones((6, 4), np.float32), sf.Normalizer(stats)
        found, expected = (normalizer.unnormalize(y, state=x[0], delta=[True]) for y in (put(x), x))
        assert_equal(found, expected)

    def test_mixed_devices_are_refused(self, device, put, stats):
        x, normalizer = np.ones((6, 4), np.float32), sf.Normalizer(stats)
        on_host = sf.Chunker(sf.Episodes(x), 2)
        for call in (
            lambda: sf.hold_last(put(x), out=x.copy()),
            lambda: normalizer.normalize(x, put(x)),
            lambda: on_host.to(device)([0], out=on_host([0])),
        ):
            with pytest.raises(ValueError, match=r"is on (cpu|cuda:0), but the call runs on"):
                call()


def test_outputs_that_overlap_or_cannot_be_written_are_refused(stats):
    memory = np.arange(200, dtype=np.float32)
    x, normalizer = memory[:24].reshape(6, 4), sf.Normalizer(stats)
    chunker = sf.Chunker(sf.Episodes(x, x), 2)
    elsewhere = memory[100:104].reshape(1, 4)
    frozen = np.zeros_like(x)
    frozen.flags.writeable = False
    for call, message in [
        (lambda: sf.hold_last(x, 2, out=x), "overlaps"),
        (lambda: normalizer.normalize(x, memory[1:25].reshape(6, 4)), "overlaps"),
        (lambda: normalizer.normalize(x[::-1], x), "overlaps"),
        (lambda: normalizer.unnormalize(x, x, state=x[0], delta=[True]), "overlaps"),
        (lambda: chunker([0], chunker([0]) | {"state": x[:1]}), "overlaps"),
        (
            lambda: chunker(
                [0],
                chunker([0]) | {"state": elsewhere, "actions_is_pad": elsewhere.view(bool)[:, :2]},
            ),
            "overlaps",
        ),
        (lambda: normalizer.normalize(x, frozen), "read-only"),
        (lambda: normalizer.normalize(x, np.zeros_like(x)[::-1]), "contiguous"),
        (lambda: sf.hold_last(x, out=np.zeros(x.shape, ">f4")), "byte order"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_equal(memory, np.arange(200))


def test_many_threads_share_everything(data, stats, threads):
    threads(3)
    episodes = random_episodes((4000, 3000))
    x = np.tile(episodes.actions[:6], (20_000, 1, 1))

    def calls(normalizer):
        chunker = sf.Chunker(episodes, 6, actions=normalizer)
        return [
            lambda: normalizer.normalize(x),
            lambda: normalizer.unnormalize(np.float64(x[..., :3])),
            lambda: sf.hold_last(x, 4),
            lambda: chunker(np.arange(7000))["actions"],
            lambda: sf.compute_stats(episodes, horizon=6)["actions"].per_timestamp_q99,
            lambda: sf.read_episodes(data).actions,
        ]

    expected = [call() for call in calls(sf.Normalizer(stats, per_timestamp=True))] * 10
    with ThreadPoolExecutor(12) as pool:
        shared = calls(sf.Normalizer(stats, per_timestamp=True)) * 10
        for found, wanted in zip(pool.map(lambda call: call(), shared), expected, strict=True):
            assert np.array_equal(found, wanted)


def test_a_stream_that_fails_gives_its_own_error():
    def batches():
        yield pa.record_batch({"action": [1.0]})
        raise KeyError("the producer's")

    stream = pa.RecordBatchReader.from_batches(pa.schema({"action": pa.float64()}), batches())
    with pytest.raises(Exception, match="the producer's"):
        sf.read_episodes(stream)
