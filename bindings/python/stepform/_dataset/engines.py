"""Where a job's tasks run: the local engine, which the others build on, and progress bars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from stepform import _core
from stepform._arrays import arrays
from stepform._system.ahead import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_TASKS_PER_BLOCK = 64


class Engine:
    """Runs tasks in this process. Its subclasses run them in others."""

    is_local = True
    is_first = True  # Of the processes that all run the job.
    shards_per_worker = 1

    def workers(self, gpu: bool = False) -> int:
        return 1

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Each item's place and result. Elsewhere they come in any order, and a task may run twice.

        Here they run one at a time, since each takes all the threads and all the memory.
        """
        return enumerate(map(task, items))

    def map_in_order(
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """The results of many small tasks, in the order of the items."""
        if self.is_local:
            threads = min(_core.get_num_threads(), 4)
            yield from map_ahead(task, items, threads, ahead=threads)
            return
        size = min(len(items) // (4 * self.workers()) + 1, _SMALL_TASKS_PER_BLOCK)
        blocks = [items[first : first + size] for first in range(0, len(items), size)]
        early, turn = dict[int, list[Result]](), 0
        for place, results in self.map(lambda block: [*map(task, block)], blocks):
            early[place] = results
            while turn in early:
                yield from early.pop(turn)
                turn += 1

    def device(self, asked: object) -> int:
        """Where to read to. With "auto" that is the host, as only the size says if a GPU pays."""
        return arrays.HOST if asked == "auto" else arrays.parse_device(asked)

    def agree(self, what: str, value: object) -> None:
        """Waits for all the processes that run the job. Refuses a value that they differ in."""


@contextmanager
def progress_bar(
    shown: bool, title: str, total: int, unit: str
) -> Iterator[Callable[[int], object]]:
    """A bar on standard error. It gives the function that advances it."""
    if not shown:
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True) as bar:
        # Work may count more than was foreseen, as when `prepare` adds frames.
        yield lambda amount: bar.update(min(amount, total - bar.n) if total else amount)
