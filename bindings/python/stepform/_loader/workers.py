"""The epoch of a loader whose copies are iterated by the workers of a Torch DataLoader."""

import ctypes
import multiprocessing
import sys
from multiprocessing.context import get_spawning_popen


class SharedEpoch:
    """The last epoch that a worker finished, in memory that the workers of later epochs inherit.

    One word holds it and which set of workers that was, so it needs no lock. It is 0 until then.
    """

    def __init__(self, word: "ctypes.c_uint64 | None" = None) -> None:
        self._word = multiprocessing.RawValue(ctypes.c_uint64) if word is None else word

    def least(self) -> int:
        """The first epoch that this process may begin. Its fellow workers may be done with it."""
        workers, ended = divmod(self._word.value, 1 << 32)
        own = _set_of_workers()
        return 0 if own is None else ended - (workers == own)

    def end(self, epoch: int) -> None:
        if (own := _set_of_workers()) is not None:
            self._word.value = own << 32 | epoch + 1

    def clear(self) -> None:
        self._word.value = 0

    def __reduce__(self) -> tuple[object, ...]:
        """Only a process that is being spawned shares it. Any other copy is a loader of its own."""
        return SharedEpoch, (self._word if get_spawning_popen() else None,)


def worker() -> tuple[int, int] | None:
    """Which worker this process is, and how many there are."""
    data = sys.modules.get("torch.utils.data")
    info = None if data is None else data.get_worker_info()
    return None if info is None else (info.id, info.num_workers)


def _set_of_workers() -> int | None:
    """A DataLoader draws a seed each time that it starts workers, and adds each one's id."""
    if (place := worker()) is None:
        return None
    seed: int = getattr(sys.modules["torch.utils.data"].get_worker_info(), "seed", 0)
    return (seed - place[0]) % (1 << 32)
