"""How much memory a run may use."""

import re
from dataclasses import dataclass

from stepform._arrays.arrays import HOST
from stepform._arrays.gpu_memory import free_memory

DEFAULT_MEMORY = 4 << 30
# This comes out of the allowance beyond the budget, which also covers the interpreter and pyarrow.
_LEAST_WORKSPACE = 64 << 20


@dataclass(frozen=True)
class Budget:
    """A quarter of the memory is the statistics' workspace, and the rest holds episodes."""

    total: int

    @classmethod
    def of(cls, memory: int | str | None) -> "Budget":
        if memory is None:
            return cls(DEFAULT_MEMORY)
        size = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(i?))?B?\s*", str(memory), re.IGNORECASE)
        if size is None or float(size[1]) == 0:
            raise ValueError(f"memory must be a size such as 4GiB or 500MB, not {memory!r}")
        power = "_KMGT".index((size[2] or "_").upper())
        return cls(min(int(float(size[1]) * (1024 if size[3] else 1000) ** power), 1 << 60))

    def on(self, device: int) -> "Budget":
        return self if device == HOST else Budget(min(self.total, free_memory(device) // 2))

    def less(self, episodes: int) -> "Budget":
        """What is left for other episodes while that many bytes of them are held."""
        return Budget(max(self.total - episodes * 4 // 3, 1))

    @property
    def workspace(self) -> int:
        return max(self.total // 4, _LEAST_WORKSPACE)

    @property
    def summary(self) -> int:
        """The workspace when summaries are sent or stored, each of which may be that large."""
        return _LEAST_WORKSPACE

    @property
    def episodes(self) -> int:
        return self.total * 3 // 4
