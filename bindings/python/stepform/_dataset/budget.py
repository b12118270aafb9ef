"""How much memory a job may use."""

import dataclasses
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stepform._arrays.arrays import HOST
from stepform._arrays.gpu_memory import free_memory

DEFAULT_MEMORY = 4 << 30
# This comes out of the allowance beyond the budget, which also covers the interpreter and pyarrow.
LEAST_WORKSPACE = 64 << 20
# Each source of a mixture reserves room of its own, of which it seldom touches much.
_WORKSPACE_OF_A_SOURCE = 2 << 20
# What reading keeps on the host for each frame beside its values, at most: the keys that order it.
_KEY_BYTES = 64


@dataclass(frozen=True)
class Budget:
    """A quarter of the memory is the statistics' workspace, and the rest holds episodes.

    On a GPU it is at most half of the free memory. By default it is that half.
    """

    total: int = DEFAULT_MEMORY
    is_default: bool = True

    @classmethod
    def of(cls, memory: int | str | None) -> "Budget":
        if memory is None:
            return cls()
        size = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(i?))?B?\s*", str(memory), re.IGNORECASE)
        if size is None or float(size[1]) == 0:
            raise ValueError(f"memory must be a size such as 4GiB or 500MB, not {memory!r}")
        unit = (1024 if size[3] else 1000) ** "_KMGT".index((size[2] or "_").upper())
        return cls(min(int(float(size[1]) * unit), 1 << 60), is_default=False)

    def less(self, episodes: int, device: int) -> "Budget":
        """What is left for other episodes while so many bytes of them are held on the device."""
        if device != HOST and self.is_default:
            return self  # The GPU's free memory has shrunk by them.
        return dataclasses.replace(self, total=max(self.total - episodes * 4 // 3, 1))

    def workspace(self, device: int, sources: int) -> int:
        least = min(LEAST_WORKSPACE + (sources - 1) * _WORKSPACE_OF_A_SOURCE, 4 * LEAST_WORKSPACE)
        return max(min(self.total, self._on(device)) // 4, least)

    def episodes(self, device: int) -> int:
        return self._on(device) * 3 // 4

    def frames(self, values: int, copies: int, device: int, lands_on_host: bool) -> int:
        """How many frames of `values` floats can be read for a device, with so many copies."""
        size = copies * 4 * values
        on_host = _KEY_BYTES + (size if lands_on_host or device == HOST else 0)
        return min(self.episodes(HOST) // on_host, self.episodes(device) // size)

    def _on(self, device: int) -> int:
        if device == HOST:
            return self.total
        half = free_memory(device) // 2
        return half if self.is_default else min(self.total, half)


def available_memory() -> int:
    """The bytes that this process can still take before Linux, or its container, ends it."""
    sizes = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
    available = (int(sizes["MemAvailable"]) + int(sizes["SwapFree"])) << 10
    with suppress(OSError, ValueError):  # There is no container, or its limit is "max".
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available
