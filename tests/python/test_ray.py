"""On a real Ray cluster of two nodes, on loopback."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from reference import assert_same_statistics
from stepform._running import ray_gpus
from stepform.cli import main
from stepform.corpus import Summary

GUARD = """
import os, sys
def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost", "::1", None):
        with open(os.path.dirname(__file__) + "/outside", "a") as file:
            print(host, file=file)
        raise OSError("only loopback may be reached")
sys.addaudithook(guard)
open(os.path.dirname(__file__) + f"/guarded-{os.getpid()}", "w").close()
"""
OPTIONS = {"horizon": 4, "delta": [True, True], "edge": "mask", "quantiles": (0.01, 0.5)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    episodes = random_episodes([400, 3, 250, 500, 90, 300] * 2)
    return write_lerobot(tmp_path_factory.mktemp("data"), episodes, "v3.0")


def test_it_starts_a_local_ray_that_asks_no_cloud(data, tmp_path):
    pytest.importorskip("ray")
    # Every Python process of that Ray loads this, which notes and stops any other address.
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [
        sys.executable,
        "-m",
        "stepform",
        "stats",
        data,
        "--engine=ray",
        "--quiet",
        "-o",
        tmp_path,
    ]
    subprocess.run(
        command, env=environment | {"PYTHONPATH": str(tmp_path)}, check=True, timeout=120
    )
    assert len(list(tmp_path.glob("guarded-*"))) > 3
    assert not (tmp_path / "outside").exists()
    assert_same_statistics(sf.load_stats(tmp_path), sf.compute_stats(data))


@pytest.fixture(scope="module")
def cluster():
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        with pytest.MonkeyPatch.context() as starting:
            # With this file in its home, Ray's head does not probe the cloud's metadata addresses.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            starting.setenv("HOME", home)
            cluster = Cluster()
            cluster.home = home
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=200 << 20)
        assert cluster.address.startswith("127.0.0.1:")
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def test_two_nodes_give_the_local_result_though_a_worker_is_killed(cluster, data, tmp_path, spans):
    def prepare(actions, state):
        import ray

        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        if len(actions) == 90 and len(list(tmp_path.glob("call-*"))) == 2:  # In the second pass.
            (tmp_path / f"call-killed-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if len(actions) == 90:
            os.close(tempfile.mkstemp(prefix="call-", dir=tmp_path)[0])
        return -actions, state

    summary = Summary()
    stats = sf.compute_stats(data, engine="ray", prepare=prepare, summary=summary, **OPTIONS)
    assert len(list(tmp_path.glob("call-killed-*"))) >= 1
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert summary == Summary(units=2, frames=3086)

    *children, run = spans()
    assert run.name == "stepform.compute_stats"
    assert {span.context.trace_id for span in children} == {run.context.trace_id}
    names = {span.context.span_id: span.name for span in spans()}
    parents = {(span.name, names[span.parent.span_id]) for span in children}
    assert parents >= {("stepform.scan", "stepform.shard"), ("stepform.shard", "stepform.pass")}
    assert_same_statistics(stats, sf.compute_stats(data, prepare=lambda a, s: (-a, s), **OPTIONS))


def test_a_task_that_kills_every_worker_ends_the_run(cluster, data, monkeypatch):
    def prepare(actions, state):
        if len(actions) == 90:
            os.kill(os.getpid(), signal.SIGKILL)
        return actions, state

    monkeypatch.setattr("stepform._running.ray._MOST_ATTEMPTS", 1)
    with pytest.raises(ChildProcessError, match=r"every Ray worker .* has died"):
        sf.compute_stats(data, engine="ray", prepare=prepare)


def test_transform_writes_the_local_files(cluster, data, tmp_path):
    for engine in ("local", "ray"):
        arguments = [
            str(data),
            "--horizon=3",
            "--delta=0",
            f"--engine={engine}",
            f"-o{tmp_path / engine}",
        ]
        assert main(["transform", *arguments]) == 0
    for file in (tmp_path / "local").iterdir():
        assert file.read_bytes() == (tmp_path / "ray" / file.name).read_bytes()


def test_a_local_run_goes_on_on_ray(cluster, data, tmp_path):
    def prepare(actions, state):
        if len(actions) == 500 and (tmp_path / "fail").exists():
            raise KeyError("pre-empted")
        return actions, state

    options = OPTIONS | {"prepare": prepare, "resume": tmp_path / "resume", "checkpoint_seconds": 0}
    (tmp_path / "fail").touch()
    with pytest.raises(KeyError, match="pre-empted"):
        sf.compute_stats(data, memory="200kB", **options)
    with pytest.raises(KeyError, match="while preparing episode"):
        sf.compute_stats(data, engine="ray", **options)
    (tmp_path / "fail").unlink()
    assert_same_statistics(
        sf.compute_stats(data, engine="ray", **options), sf.compute_stats(data, **OPTIONS)
    )


def test_read_records_gives_a_dataset(cluster, tmp_path):
    for number in range(3):
        records = [{"id": number, "ok": True}, {"id": -1}, {"id": -2, "ok": False}]
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps(records if number else "no list"))
    dataset = sf.read_records(tmp_path, required=["ok"], keep=lambda r: r["ok"], engine="ray")
    assert sorted(row["id"] for row in dataset.iter_rows()) == [1, 2]


@pytest.fixture
def gpus(cluster, harness, monkeypatch):
    """Adds a node with two GPUs, whose workers run in the harness. Gives their environment."""
    with monkeypatch.context() as starting:
        starting.setenv("HOME", cluster.home)
        node = cluster.add_node(num_cpus=0, num_gpus=2, object_store_memory=200 << 20)
    environment = dict(harness.environment)
    monkeypatch.setitem(ray_gpus.ACTOR_OPTIONS, "runtime_env", {"env_vars": environment})
    yield environment
    cluster.remove_node(node)


def test_each_gpu_has_one_process_for_the_whole_run(gpus, data, tmp_path):
    def prepare(actions, state):
        if os.environ.get("CUDA_VISIBLE_DEVICES"):
            assert "torch" not in sys.modules
            (tmp_path / f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}-{os.getpid()}").touch()
            if len(actions) == 90 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return actions, state

    stats = sf.compute_stats(data, engine="ray", prepare=prepare, **OPTIONS)
    assert_same_statistics(stats, sf.compute_stats(data, **OPTIONS))
    assert (tmp_path / "killed").exists()
    assert 2 <= len(list(tmp_path.glob("gpu-*"))) <= 3  # For 12 tasks or more.
    assert not ray_gpus._ALIVE


def test_gpus_that_the_build_has_no_code_for_are_passed_over(gpus, data):
    gpus["HARNESS_NO_CODE_FOR"] = "01"
    with pytest.raises(sf.CudaError, match=r"on Ray's workers, .* has no code") as kept:
        sf.compute_stats(data, engine="ray", device="cuda")
    with pytest.warns(UserWarning, match="has no code .*; running on the CPU"):
        stats = sf.compute_stats(data, engine="ray")
    del kept
    assert_same_statistics(stats, sf.compute_stats(data))
