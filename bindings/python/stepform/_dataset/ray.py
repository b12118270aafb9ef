"""Runs a job's tasks on Ray."""

import functools
import logging
import os
import pickle
import tempfile
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stepform import _core, tracing
from stepform._arrays import arrays
from stepform._dataset.engines import Engine, Item, Result

_MOST_ATTEMPTS = 8
_CLUSTER_FILE = "ray_bootstrap_config.yaml"


class RayEngine(Engine):
    is_local = False
    shards_per_worker = 2  # Its workers may differ in speed.

    def __init__(self) -> None:
        self.ray = _connect()

    def workers(self, gpu: bool = False) -> int:
        return max(int(self.ray.cluster_resources().get("GPU" if gpu else "CPU", 0)), 1)

    def device(self, asked: object) -> int:
        """A GPU stands for each worker's own.

        "auto" is the CPUs. Most of a task is decoding its files, and a cluster has many CPUs to
        decode on for each process that it has on a GPU.
        """
        if asked not in ("auto", "cpu", "cuda"):
            raise ValueError(f"on Ray the device must be auto, cpu or cuda, not {asked!r}")
        if asked == "cuda":
            dict(self.map(bool, [0], gpu=True))  # It fails unless some GPU can be used.
        return 0 if asked == "cuda" else arrays.HOST

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        from ray.cloudpickle import dumps  # With Ray's own pickling, arrays arrive read-only.
        from ray.exceptions import RayError, RayTaskError

        def send(worker: Any, place: int) -> object:
            return worker.remote(shared, dumps(items[place]))

        shared = self.ray.put(dumps((task, tracing.recording(), _core.uses_flags())))
        waiting, deaths = deque(range(len(items))), Counter[int]()
        for place, answer in self._schedule(send, waiting, gpu):
            try:
                result, error, spans = self.ray.get(answer)
            except RayTaskError:
                raise
            except RayError as death:
                deaths[place] += 1
                if gpu or deaths[place] == _MOST_ATTEMPTS:  # Ray itself has retried on a GPU.
                    raise ChildProcessError(
                        "every Ray worker that took one of the tasks has died: if they run out of "
                        "memory, lower `memory`, and otherwise see their logs for a crash"
                    ) from death
                waiting.append(place)
                continue
            tracing.replay(spans)
            if error is not None:
                raise error
            yield place, result

    def _schedule(
        self, send: Callable[[Any, int], object], waiting: deque[int], gpu: bool
    ) -> Iterator[tuple[int, object]]:
        """Each answer as it comes. A GPU joins in once it has said that the build runs on it."""
        # Ray's own retries would never end for a task that it kills for its memory.
        on_cpu = self.ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(_run)
        idle, starting = ([], {**self._gpus}) if gpu else ([on_cpu] * 2 * self.workers(), {})
        busy, problem = dict[object, tuple[object, int]](), "the Ray cluster has no GPU"
        try:
            while waiting or busy:
                while waiting and idle:
                    worker, place = idle.pop(), waiting.popleft()
                    busy[send(worker, place)] = worker, place
                if not busy and not starting:
                    self._gpus.clear()
                    raise _core.CudaError(f"cannot use cuda: {problem}")
                (answer,), _ = self.ray.wait([*starting, *busy])
                if (actor := starting.pop(answer, None)) is None:
                    worker, place = busy.pop(answer)
                    idle.append(worker)
                    yield place, answer
                elif fault := self.ray.get(answer):
                    problem = f"on Ray's workers, {fault}"
                else:
                    idle.append(actor.run)
        finally:
            for abandoned in busy if self.ray.is_initialized() else ():
                self.ray.cancel(abandoned)

    @functools.cached_property
    def _gpus(self) -> "_Gpus":
        """Runs share them: else a failed one, kept by its traceback, would make the next wait."""
        context = self.ray.get_runtime_context()
        # A driver's own ID follows from its job's number, which a new cluster gives out again.
        gpus = _ALIVE.setdefault((context.get_node_id(), context.get_worker_id()), _Gpus())
        # They take no CPU, so that the run's other tasks always have room beside them.
        needs = {"num_gpus": 1, "num_cpus": 0, "max_task_retries": _MOST_ATTEMPTS - 1}
        for _ in range(0 if gpus else int(self.ray.cluster_resources().get("GPU", 0))):
            actor = self.ray.remote(max_restarts=-1, **needs)(_GpuWorker).remote()
            gpus[actor.problem.remote()] = actor
        return gpus


def _run(task: bytes, item: bytes) -> tuple[object, Exception | None, object]:
    """On a worker. An exception is sent back as a value, so that the driver raises it as it was."""
    work, recording, as_flags = pickle.loads(task)
    _core.spell_as_flags(as_flags)
    with tracing.recorded(recording) as spans:
        try:
            return work(pickle.loads(item)), None, spans
        except Exception as error:
            return None, error, spans


class _GpuWorker:
    """Ray would start a new process for each task that has a GPU, which has to start CUDA again.

    Reusing those is no cure: one stays on its first GPU, whichever it is given next.
    """

    def problem(self) -> str:
        return _core.device_problem(0)

    def run(self, task: bytes, item: bytes) -> object:
        return _run(task, item)


class _Gpus(dict[object, Any]):
    """A worker on each GPU, by its `problem`. Unusable ones stay, so that no other lands there."""


_ALIVE = weakref.WeakValueDictionary[tuple[str, str], _Gpus]()


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _connect() -> Any:
    """The `ray` module: connected as it was, or to RAY_ADDRESS, or to a new Ray on this machine."""
    own_cluster = not os.environ.get("RAY_ADDRESS")
    # Ray's name for a cluster of one machine, which listens on loopback only.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if own_cluster else {}
    with _environment(settings | {"RAY_USAGE_STATS_ENABLED": "0"}):
        try:
            import ray
        except ImportError as error:
            raise ImportError(f"the ray engine needs the 'ray' extra: {error}") from None
        if own_cluster and not ray.is_initialized():
            with _environment({"HOME": _quiet_home().name}):
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
        elif not ray.is_initialized():
            ray.init(logging_level=logging.ERROR)
    return ray


@functools.cache
def _quiet_home() -> tempfile.TemporaryDirectory[str]:
    """A home with links to all that the real one has, and an empty cluster configuration.

    Even with usage statistics off, Ray's head asks the cloud metadata addresses where it is
    running, unless it finds such a configuration.
    """
    home = tempfile.TemporaryDirectory(prefix="stepform-ray-")
    with suppress(OSError):  # A home may be read-only, or missing.
        (Path.home() / ".cache").mkdir(exist_ok=True)  # So that workers' downloads stay.
    for entry in Path.home().glob("*"):
        if entry.name not in (_CLUSTER_FILE, ".ray"):  # It makes a token of its own in .ray.
            Path(home.name, entry.name).symlink_to(entry)
    Path(home.name, _CLUSTER_FILE).write_text("{}\n")
    return home
