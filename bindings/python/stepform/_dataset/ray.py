"""Runs tasks on Ray Data."""

import functools
import logging
import os
import pickle
import tempfile
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from stepform import _core, tracing
from stepform._arrays.arrays import HOST
from stepform._dataset.engines import Engine, Item, Result, in_blocks

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle

Row = TypeVar("Row")

_MOST_ATTEMPTS = 8
_SHARDS_PER_WORKER = 2
_CLUSTER_FILE = "ray_bootstrap_config.yaml"


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def connect() -> Any:
    """The `ray` module: connected as it was, or to RAY_ADDRESS, or to a new Ray on this machine."""
    own_cluster = not os.environ.get("RAY_ADDRESS")
    # Ray's name for a cluster of one machine, which listens on loopback only.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if own_cluster else {}
    with _environment(settings | {"RAY_USAGE_STATS_ENABLED": "0"}):
        try:
            import ray
            import ray.data
        except ImportError as error:
            raise ImportError(f"the ray engine needs the 'ray' extra: {error}") from None
        if ray.is_initialized():
            return ray
        if own_cluster:
            with _environment({"HOME": _quiet_home().name}):
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
        else:
            ray.init(logging_level=logging.ERROR)
    logging.getLogger("ray.data").setLevel(logging.ERROR)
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


class _Attempts:
    """An actor. Ray Data runs a dead worker's task again without end, and tells no task so."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: Counter[tuple[str, int]] = Counter()

    def may_start(self, task: str, place: int) -> bool:
        self._counts[task, place] += 1
        return self._counts[task, place] <= self._most


def _connection(ray: ModuleType) -> str:
    """A driver's own ID follows from its job's number, which a new cluster gives out again."""
    context = ray.get_runtime_context()
    return f"{context.get_node_id()} {context.get_worker_id()}"


@functools.lru_cache(maxsize=1)
def _attempts_of(ray: ModuleType, connection: str, most: int) -> Any:
    """Runs on one connection share it, since it is a process, which takes a second to start."""
    return ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Attempts).remote(most)


def _run(
    task: Callable[[Any], Any], recording: Any, attempts: Any, row: dict[str, Any]
) -> dict[str, Any]:
    """On a worker. An exception is sent back as a value, so that the driver raises it as it was."""
    import ray
    from ray import cloudpickle

    outcome: tuple[Any, Exception | None]
    with tracing.recorded(recording) as spans:
        try:
            task_id = ray.get_runtime_context().get_task_id()
            # `ray.get` would lend this task's CPU out, and Ray would start another worker for it.
            if not attempts.may_start.remote(task_id, int(row["place"])).future().result():
                raise ChildProcessError(
                    "every Ray worker that took one of the tasks has died: if they run out of "
                    "memory, lower `memory`, and otherwise see their logs for a crash"
                )
            outcome = task(pickle.loads(row["item"])), None
        except Exception as error:
            outcome = None, error
    return {"place": row["place"], "result": cloudpickle.dumps((*outcome, spans))}


def _call(call: Callable[[Row], Row], row: Row) -> Row:
    return call(row)


class _GpuWorker:
    def problem(self) -> str:
        return _core.device_problem(0)

    def run(self, call: Callable[[Row], Row], row: Row) -> Row:
        return call(row)


class GpuWorkers:
    """A process on each GPU of the cluster, until this object is dropped.

    Ray would start a new process for each task that has a GPU, which then has to start CUDA again.
    Reusing those is no cure: one stays on its first GPU, whichever it is given next.

    Only a process that has said that the build runs on its GPU is given tasks. One that waits for a
    GPU that another job has joins in whenever it starts.
    """

    def __init__(self, ray: ModuleType, count: int) -> None:
        self.count = count
        self._ray = ray
        # They take no CPU, so that the run's other tasks always have room beside them.
        actor = ray.remote(num_gpus=1, num_cpus=0, max_restarts=-1, max_task_retries=-1)(_GpuWorker)
        workers = [actor.remote() for _ in range(count)]
        self._starting = {worker.problem.remote(): worker for worker in workers}
        self._usable: list[ActorHandle] = []
        # They keep their GPUs, so that a worker that dies is not started again on one of those.
        self._unusable: list[ActorHandle] = []
        self._problem = "the Ray cluster has no GPU"

    def problem(self) -> str:
        """Waits until one can run, and then is empty, or until all have said why they cannot."""
        while self._starting and not self._usable:
            (answer,), _ = self._ray.wait(list(self._starting))
            self._admit(answer)
        if self._usable:
            return ""
        self._unusable.clear()
        return self._problem

    def map(self, call: Callable[[Row], Row], rows: Sequence[Row]) -> Iterator[Row]:
        """In any order."""
        if problem := self.problem():
            raise _core.CudaError(f"cannot use cuda: {problem}")
        shared_call, waiting = self._ray.put(call), deque(rows)
        running: dict[ObjectRef, ActorHandle] = {}
        while waiting or running:
            for worker in self._usable:
                if waiting and not any(worker is busy for busy in running.values()):
                    running[worker.run.remote(shared_call, waiting.popleft())] = worker
            (answer,), _ = self._ray.wait([*running, *self._starting])
            if running.pop(answer, None) is not None:
                yield self._ray.get(answer)
            else:
                self._admit(answer)

    def _admit(self, answer: "ObjectRef") -> None:
        if (worker := self._starting.pop(answer, None)) is None:
            return  # A run on another thread was first.
        if problem := self._ray.get(answer):
            self._problem = f"on Ray's workers, {problem}"
            self._unusable.append(worker)
        else:
            self._usable.append(worker)


_ALIVE: "weakref.WeakValueDictionary[str, GpuWorkers]" = weakref.WeakValueDictionary()


def gpu_workers(ray: ModuleType, count: int) -> GpuWorkers:
    """Runs share them: else a failed one, kept by its traceback, would make the next one wait."""
    connection = _connection(ray)
    workers = _ALIVE.get(connection)
    if workers is None or not workers.count:
        workers = _ALIVE[connection] = GpuWorkers(ray, count)
    return workers


class RayEngine(Engine):
    is_local = False

    def __init__(self) -> None:
        self._ray = connect()
        self._attempts = _attempts_of(self._ray, _connection(self._ray), _MOST_ATTEMPTS)

    def _workers(self, gpu: bool) -> int:
        return int(self._ray.cluster_resources().get("GPU" if gpu else "CPU", 0))

    def device(self, asked: object) -> int:
        """A GPU stands for each worker's own.

        "auto" is the CPUs. Most of a task is decoding its files, and a cluster has many CPUs to
        decode on for each process that it has on a GPU.
        """
        if asked not in ("auto", "cpu", "cuda"):
            raise ValueError(f"on Ray the device must be auto, cpu or cuda, not {asked!r}")
        if asked == "cuda" and (problem := self._gpu_workers.problem()):
            raise _core.CudaError(f"cannot use cuda: {problem}")
        return 0 if asked == "cuda" else HOST

    @functools.cached_property
    def _gpu_workers(self) -> GpuWorkers:
        return gpu_workers(self._ray, self._workers(gpu=True))

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        from ray import cloudpickle

        if not items:
            return
        rows = [
            {"place": place, "item": cloudpickle.dumps(item)} for place, item in enumerate(items)
        ]
        run = functools.partial(_run, task, tracing.recording(), self._attempts)
        for row in (self._gpu_workers.map if gpu else self._map_on_cpus)(run, rows):
            result, error, spans = pickle.loads(row["result"])
            tracing.replay(spans)
            if error is not None:
                raise error
            yield int(row["place"]), result

    def _map_on_cpus(self, call: Callable[[Row], Row], rows: Sequence[Row]) -> Iterator[Row]:
        if len(rows) == 1:  # There is nothing to schedule, and Ray Data takes a while to start.
            task = self._ray.remote(num_cpus=1, max_retries=-1)(_call)
            yield self._ray.get(task.remote(call, rows[0]))
            return
        dataset = self._ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        dataset.context.print_on_execution_start = False
        yield from dataset.map(lambda row: call(row), num_cpus=1).iter_rows()

    def map_in_order(
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        return in_blocks(self, task, items, len(items) // (4 * max(self._workers(gpu=False), 1)))

    def records(
        self, read: Callable[[Sequence[Item]], Iterable[object]], items: Sequence[Item]
    ) -> object:
        places = self._ray.data.range(len(items), override_num_blocks=len(items))
        return places.flat_map(lambda row: list(read([items[row["id"]]])))

    def shard_frames(self, frames: int, gpu: bool) -> int:
        return -(-frames // (_SHARDS_PER_WORKER * max(self._workers(gpu), 1)))
