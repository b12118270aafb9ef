"""Where a run's tasks execute: in this process, or on Ray."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from stepform import _core
from stepform._interop.arrays import HOST, _backends, parse_device
from stepform._system.ahead import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine(Protocol):
    is_local: bool

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Each item's place and result, in any order. A task may run twice, and counts once."""

    def map_in_order(
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """For many small tasks."""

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

    def capacity(self) -> tuple[int, int]:
        return _core.get_num_threads(), len(_backends().cuda_devices)

    def device(self, asked: object) -> int:
        """With "auto" the data is read first, as only its size says whether a GPU pays."""
        return HOST if asked == "auto" else parse_device(asked)
