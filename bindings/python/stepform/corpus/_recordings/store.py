"""A tree of arrays, whichever library opens it."""

import enum
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform._core import MAX_WIDTH

Values: TypeAlias = NDArray[np.generic]

# Some recorders store each picture as an array of its own, and a group may hold itself.
_MOST_LISTED = 2000
_MOST_DEPTH = 12
_LEAST_IMAGE_SIDE = 32
_LEAST_ENCODED_IMAGE_BYTES = 512


class Array:
    """Not an ABC, whose `isinstance` is slow beside the reading of a short episode."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    chunk_rows: int  # The rows that are decoded together.

    def read(self, first: int, stop: int) -> Values:
        """`first` is the first row of a chunk."""
        raise NotImplementedError

    def has_holes(self) -> bool:
        """Whether a part was never stored, so that a fill value was read in its place."""
        raise NotImplementedError


class Refusal(NamedTuple):
    """What stands at a path cannot be a column."""

    reason: str  # The rest of a sentence that starts with its name.
    may_hold_numbers: bool = True  # So that passing over it in silence would lose them.


def refusal_of(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Refusal | None:
    if dtype.kind not in "biuf":
        return Refusal("does not hold numbers or booleans", False)
    row = shape[1:]
    if not shape or (width := math.prod(row)) == 0:
        return Refusal(f"has the shape {list(shape)}, and no row of values for a frame", False)
    has_pixels = dtype == np.uint8 and (len(row) > 2 or width >= _LEAST_ENCODED_IMAGE_BYTES)
    if has_pixels or (len(row) > 1 and sorted(row)[-2] >= _LEAST_IMAGE_SIDE):
        return Refusal(f"holds images, {list(row)} of {dtype.name}, which are never read", False)
    if width > MAX_WIDTH:
        return Refusal(f"has rows of {width} values, and the limit is {MAX_WIDTH}", False)
    return None


class Group(enum.Enum):
    GROUP = enum.auto()


GROUP = Group.GROUP
Node: TypeAlias = Array | Refusal | Group | None


class Store(ABC):
    """Paths are joined with "/". A folder is "", or a group's path and a "/"."""

    block_bytes: int  # How much of a column is best read in one call.

    @abstractmethod
    def node(self, path: str) -> Node: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]: ...

    def leaves(self, folder: str) -> Iterator[tuple[str, Array | Refusal]]:
        """What lies under a group, the nearest first, by paths from there. It may stop early."""
        inner, listed = deque([""]), 0
        while inner:
            below = inner.popleft()
            for name in sorted(self.children(folder + below)):
                if (listed := listed + 1) > _MOST_LISTED:
                    return
                node = self.node(folder + below + name)
                if isinstance(node, Array | Refusal):
                    yield below + name, node
                elif node is GROUP and below.count("/") < _MOST_DEPTH:
                    inner.append(f"{below}{name}/")
