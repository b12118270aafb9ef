"""Where a run's tasks execute: in this process, or on Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from stepform import _core
from stepform._arrays.arrays import HOST, _backends, parse_device
from stepform._dataset.budget import Budget
from stepform._system.ahead import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine(Protocol):
    is_local: bool  # Whether tasks run in this process.

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Each item's place and result, in any order. A task may run twice, and counts once."""

    def map_in_order(
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """For many small tasks."""

    def records(
        self, read: Callable[[Sequence[Item]], Iterable[object]], items: Sequence[Item]
    ) -> object:
        """All that `read` gives of the items, lazily, in the engine's own kind of collection."""

    def for_tasks(self, value: Item, stand_in: Callable[[], Result]) -> Item | Result:
        """What tasks get for a `value` that is tied to this process: itself, or its stand-in."""

    def check_reaches(self, what: str) -> None:
        """Raises ValueError unless tasks can use `what`, which is in this process's memory."""

    def room(self, budget: Budget, device: int) -> int:
        """The bytes of episodes that this process may hold for the tasks."""

    def workspace(self, budget: Budget, device: int) -> int:
        """The bytes that a task's statistics may take."""

    def shard_frames(self, frames: int, gpu: bool) -> int:
        """The largest shard that keeps every worker busy."""

    def capacity(self) -> tuple[int, int]:
        """The workers' CPUs and GPUs."""

    def device(self, asked: object) -> int:
        """Where the tasks start out, for the `device` that the user gave."""


class LocalEngine:
    is_local = True

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """One at a time, since each takes all the threads and all the memory."""
        return enumerate(map(task, items))

    def map_in_order(
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        threads = min(_core.get_num_threads(), 4)
        return map_ahead(task, items, threads, ahead=threads)

    def records(
        self, read: Callable[[Sequence[Item]], Iterable[object]], items: Sequence[Item]
    ) -> object:
        return read(items)

    def for_tasks(self, value: Item, stand_in: Callable[[], Result]) -> Item | Result:
        return value

    def check_reaches(self, what: str) -> None:
        """Tasks run in this process."""

    def room(self, budget: Budget, device: int) -> int:
        return budget.on(device).episodes

    def workspace(self, budget: Budget, device: int) -> int:
        return budget.on(device).workspace

    def shard_frames(self, frames: int, gpu: bool) -> int:
        return frames

    def capacity(self) -> tuple[int, int]:
        return _core.get_num_threads(), len(_backends().cuda_devices)

    def device(self, asked: object) -> int:
        """With "auto" the data is read first, as only its size says whether a GPU pays."""
        return HOST if asked == "auto" else parse_device(asked)
