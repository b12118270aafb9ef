"""Runs a job's tasks on the ranks of a torch.distributed job."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, ParamSpec

from stepform import _core
from stepform._dataset.engines import Engine, Item, Result
from stepform._messages import add_note, setting

Arguments = ParamSpec("Arguments")

_running: ContextVar["DistributedEngine | None"] = ContextVar("the ranks' engine", default=None)


def running_engine() -> Engine:
    if (engine := _running.get()) is None:
        raise ValueError("the distributed engine only computes and checks statistics")
    return engine


def collective(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets a job take `engine="distributed"`. Then it returns on all ranks, or raises on all."""

    @functools.wraps(job)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if keywords.get("engine") != "distributed":
            return job(*arguments, **keywords)
        token = _running.set(engine := DistributedEngine())
        try:
            result = job(*arguments, **keywords)
        except Exception as error:
            engine.leave(error)
            raise
        finally:
            _running.reset(token)
        engine.leave(None)
        return result

    return run


class DistributedEngine(Engine):
    """Every rank runs the same job, takes its turn among the tasks, and gets all their results.

    Ranks meet only in `_exchange`. One that leaves the job goes there too, so none is left waiting.
    """

    is_local = False

    def __init__(self) -> None:
        import torch.distributed as ranks

        self._torch: ModuleType = ranks
        # A group of its own, on the host, so that no collective of the trainer's comes between.
        self._group = self._torch.new_group(backend="gloo")
        self._rank, self._ranks = ranks.get_rank(), ranks.get_world_size()
        self._failure: Exception | None = None  # Why the ranks can no longer meet.
        self.is_first = self._rank == 0

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        for first in range(0, len(items), self._ranks):
            some, result, error = items[first : first + self._ranks], None, None
            try:
                result = task(some[self._rank]) if self._rank < len(some) else None
            except Exception as raised:
                error = raised
            results = self._exchange(f"task {first} of {len(items)}, {gpu=}", result, error)
            yield from enumerate(results[: len(some)], first)

    def workers(self, gpu: bool = False) -> int:
        return self._ranks

    def agree(self, what: str, value: object) -> None:
        self._exchange(what, same=value)

    def leave(self, error: Exception | None) -> None:
        try:
            if error is None or self._failure is None:
                self._exchange("the end of the job", error=error)
        finally:
            self._torch.destroy_process_group(self._group)

    def _exchange(
        self, step: str, result: object = None, error: Exception | None = None, same: object = None
    ) -> list[Any]:
        """Every rank's result. Raises on all if one has an error, or is at another step."""
        if self._failure is not None:
            raise self._failure
        each: list[Any] = [None] * self._ranks
        try:
            own = (step, same, result, error and _portable(error, self._rank))
            self._torch.all_gather_object(each, own, self._group)
            steps, values, results, errors = zip(*each, strict=True)
            if failure := error or next(filter(None, errors), None):
                raise failure
            for rank, other in enumerate(zip(steps, values, strict=True)):
                if other != (steps[0], values[0]):
                    raise _core.DataError(
                        f"ranks 0 and {rank} differ in {steps[0]}: give all the same data, options "
                        f"and memory, or give each {setting('engine', 'local')}"
                    )
        except Exception as raised:
            self._failure = raised
            raise
        return list(results)


def _portable(error: Exception, rank: int) -> Exception:
    """A copy for the other ranks."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    add_note(copy, f"on rank {rank}")
    return copy
