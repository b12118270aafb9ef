"""A process on each GPU of a Ray cluster, which lasts as long as the run.

Ray starts a new process for each task that has a GPU, which then has to start CUDA again. Reusing
them is no cure: a reused process stays on its first GPU, whichever it is given next.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from stepform import _core

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle

Row = TypeVar("Row")


class _Worker:
    def problem(self) -> str:
        return _core.device_problem(0)

    def run(self, call: Callable[[Row], Row], row: Row) -> Row:
        return call(row)


class GpuWorkers:
    """Only those that have said that the build runs on their GPU are given tasks.

    One that waits for a GPU that another job has joins in whenever it starts. Ray ends them all
    when this object is dropped.
    """

    def __init__(self, ray: ModuleType, count: int) -> None:
        self.count = count
        self._ray = ray
        # They take no CPU, so that the run's other tasks always have room beside them.
        actor = ray.remote(num_gpus=1, num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Worker)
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
    connection = ray.get_runtime_context().get_worker_id()
    workers = _ALIVE.get(connection)
    if workers is None or not workers.count:
        workers = _ALIVE[connection] = GpuWorkers(ray, count)
    return workers
