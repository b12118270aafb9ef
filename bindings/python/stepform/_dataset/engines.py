"""Where a job's tasks run: the local engine, which the others build on, and progress bars."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST
from stepform._episodes import Episodes
from stepform._messages import logger
from stepform._system.ahead import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")

# With fewer values than this, the CPU is done about as soon as CUDA has started.
_VALUES_WORTH_A_GPU = 1 << 31
_SMALL_TASKS_PER_BLOCK = 64


class Engine:
    """Runs tasks in this process. Its subclasses run them in others."""

    is_local = True
    is_first = True  # Of the processes that all run the job.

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
        threads = min(_core.get_num_threads(), 4)
        return map_ahead(task, items, threads, ahead=threads)

    def records(
        self, read: Callable[[Sequence[Item]], Iterable[object]], items: Sequence[Item]
    ) -> object:
        """All that `read` gives of the items, lazily, in the engine's own kind of collection."""
        return read(items)

    def shard_frames(self, frames: int, gpu: bool) -> int:
        """The largest shard that keeps every worker busy."""
        return frames

    def device(self, asked: object) -> int:
        """Where to read to. With "auto" that is the host, as only the size says if a GPU pays."""
        return HOST if asked == "auto" else arrays.parse_device(asked)

    def agree(self, what: str, value: object) -> None:
        """Waits for all the processes that run the job. Refuses a value that they differ in."""


def in_blocks(
    engine: Engine, task: Callable[[Item], Result], items: Sequence[Item], size: int
) -> Iterator[Result]:
    """`map_in_order` on other processes, which take at most `size` items at a time."""
    size = max(min(size, _SMALL_TASKS_PER_BLOCK), 1)
    blocks = [items[first : first + size] for first in range(0, len(items), size)]
    early, turn = dict[int, list[Result]](), 0
    for place, results in engine.map(functools.partial(_run_all, task), blocks):
        early[place] = results
        while turn in early:
            yield from early.pop(turn)
            turn += 1


def _run_all(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [task(item) for item in items]


def auto_device(episodes: Episodes, horizon: int) -> int:
    """The episodes' own GPU, or for much work a GPU that this build runs on, or the CPU."""
    device = arrays.device_of(episodes.actions)
    values = episodes.num_frames * horizon * episodes.actions.shape[1]
    # Not the cached answer: a forked child may have lost the GPU that its parent had.
    if device != HOST or values < _VALUES_WORTH_A_GPU or not _core.backends().cuda_devices:
        return device
    try:
        return arrays.parse_device("cuda")
    except _core.CudaError as error:
        logger.info("%s; running on the CPU", error)
        return HOST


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
