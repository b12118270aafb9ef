"""On a real Ray cluster of two nodes, on loopback."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import poses
import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from hard_columns import assert_numpys, sampled_job
from mixtures import hard_mixture
from reference import assert_same_statistics
from stepform._arrays.arrays import HOST
from stepform._dataset import ray as on_ray
from stepform._dataset.ray import RayEngine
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
# Ray's workers give way to all other work, and so would starve beside a compiler.
NICENESS = "RAY_worker_niceness"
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
    paths = [str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(paths), NICENESS: "0"}
    subprocess.run(command, env=environment, check=True, timeout=120)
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
            starting.setenv(NICENESS, "0")
            cluster = Cluster()
            cluster.home = home
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=200 << 20)
        assert cluster.address.startswith("127.0.0.1:")
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def test_workers_resample(cluster, data):
    options = OPTIONS | {"fps": 20, "source_fps": 30, "state_interpolate": [True], "stride": 2}
    options |= {"summed": [False, False, False, True], "delta": None}
    stats = sf.compute_stats(data, engine="ray", **options)
    assert_same_statistics(stats, sf.compute_stats(data, **options))


def test_two_nodes_give_the_local_result_though_a_worker_is_killed(cluster, data, tmp_path, spans):
    def prepare(actions, state):
        import ray

        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        if len(actions) == 90 and not any(tmp_path.glob("call-killed-*")):  # Not in the sample.
            (tmp_path / f"call-killed-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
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


def test_hard_columns_give_numpys_values(cluster, tmp_path):
    episodes, options, rule = sampled_job(4)
    data = write_lerobot(tmp_path, episodes, "v3.0")

    def starts(actions, state):  # A worker cannot import the tests' modules.
        return rule(actions, state)

    stats = sf.compute_stats(data, engine="ray", starts=starts, **options)
    assert_numpys(stats, episodes, **options)


def test_a_mixture_gives_the_local_result(cluster, tmp_path):
    sources, weights, options = hard_mixture(1)
    folders = [write_lerobot(tmp_path / str(n), own, "v3.0") for n, own in enumerate(sources)]
    stats = sf.compute_stats(sf.Mixture(folders, weights), engine="ray", **options)
    assert_same_statistics(stats, sf.compute_stats(sf.Mixture(sources, weights), **options))


def test_recordings_give_the_local_result(cluster, tmp_path):
    from recordings_on_disk import LAYOUTS

    episodes = random_episodes([40, 3, 25])
    kinds = ("aloha", "d4rl", "zarr 2", "maniskill", "rlds", "npz", "json lines")
    data = [LAYOUTS[kind][0](tmp_path / kind, episodes) for kind in kinds]
    options = {"episodes": [0, 2], "state": [], "horizon": 4, "accept": "episodes"}
    assert_same_statistics(
        sf.compute_stats(data, engine="ray", **options), sf.compute_stats(data, **options)
    )


def test_poses_and_angles_give_the_local_result(cluster, tmp_path):
    data = write_lerobot(tmp_path, poses.two_arms(np.random.default_rng(0)))
    options = {"horizon": 4, "relative": [sf.Pose(0, "euler_xyz", to="rot6d_rows"), sf.Angle(15)]}
    stats = sf.compute_stats(data, engine="ray", **options)
    assert_same_statistics(stats, sf.compute_stats(data, **options))


def test_a_task_that_kills_every_worker_ends_the_run(cluster, data, monkeypatch):
    def prepare(actions, state):
        if len(actions) == 90:
            os.kill(os.getpid(), signal.SIGKILL)
        return actions, state

    monkeypatch.setattr("stepform._dataset.ray._MOST_ATTEMPTS", 1)
    with pytest.raises(ChildProcessError, match=r"every Ray worker .* has died"):
        sf.compute_stats(data, engine="ray", prepare=prepare)
    with pytest.raises(ChildProcessError, match=r"every Ray worker .* has died"):
        list(RayEngine().map(lambda _: os.kill(os.getpid(), signal.SIGKILL), ["the only task"]))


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


@pytest.fixture(scope="module")
def gpu_node(cluster):
    with pytest.MonkeyPatch.context() as starting:
        starting.setenv("HOME", cluster.home)
        node = cluster.add_node(num_cpus=0, num_gpus=2, object_store_memory=200 << 20)
    yield
    cluster.remove_node(node)


@pytest.fixture
def engine_with(gpu_node, monkeypatch):
    """Makes an engine on two pretend GPUs, of which the build runs on those given."""

    def make(*usable):
        class Worker(on_ray._GpuWorker):
            def problem(self):
                return "" if os.environ["CUDA_VISIBLE_DEVICES"] in usable else "there is no code"

        monkeypatch.setattr(on_ray, "_GpuWorker", Worker)
        return RayEngine()

    return make


def test_a_usable_gpu_keeps_one_process_until_it_dies(engine_with, tmp_path):
    def where(item):
        if item == "fatal" and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), "torch" in sys.modules

    engine = engine_with("1")
    assert (engine.device("auto"), bool(on_ray._ALIVE)) == (HOST, False)  # The CPUs are faster.
    assert engine.device("cuda") == 0
    passes = [dict(engine.map(where, range(6), gpu=True)) for _ in range(2)]
    assert [sorted(results) for results in passes] == [list(range(6))] * 2
    ((gpu, process, has_torch),) = {*passes[0].values(), *passes[1].values()}
    assert (gpu, has_torch) == ("1", False)

    other = RayEngine()  # It would wait for ever, if it wanted the GPUs for itself.
    assert dict(other.map(where, [0], gpu=True))[0][1] == process
    assert dict(other.map(where, ["fatal"], gpu=True))[0][1] != process
    del engine, other
    assert not on_ray._ALIVE


def test_gpus_that_the_build_has_no_code_for_are_refused(engine_with):
    engine = engine_with()
    with pytest.raises(sf.CudaError, match="on Ray's workers, there is no code"):
        engine.device("cuda")
