"""A tree of arrays, whichever library opens it: where its episodes lie, and its rows as batches."""

import enum
import functools
import itertools
import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform._core import MAX_WIDTH, DataError
from stepform._messages import refuse

if TYPE_CHECKING:
    import pyarrow as pa

Values: TypeAlias = NDArray[np.generic]

ENDS = "meta/episode_ends"
NUMBER = "episode_index"
# The layout alone says where a row belongs, so arrays of these names are not columns.
KEYS = (NUMBER, "frame_index", "index")

# Some recorders store each picture as an array of its own, and a group may hold itself.
_MOST_LISTED = 2000
_MOST_DEPTH = 12
_LEAST_IMAGE_SIDE = 32
_LEAST_ENCODED_IMAGE_BYTES = 512
_MOST_ROWS = 1 << 16
_MOST_NAMED = 40
# An array above this size must have a byte on disk for so many of its own. In real recordings, the
# array that compresses best is 217 times its stored size, and none is larger than its whole file.
_ALWAYS_READ_BYTES = 64 << 20
_MOST_COMPRESSION = 10_000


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
        return False

    @property
    def is_vector(self) -> bool:
        return set(self.shape[1:]) <= {1}

    def whole(self) -> Values:
        return self.read(0, self.shape[0]).ravel() if self.shape[0] else np.empty(0)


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

    path: Path
    name: str  # For messages.
    block_bytes = 1 << 21  # How much of a column is best read in one call.

    @abstractmethod
    def node(self, path: str) -> Node: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]: ...

    def texts(self, path: str) -> list[str]:
        """The strings in an array. Only HDF5 has any that are read."""
        raise NotImplementedError

    def could_hold(self, array: Array) -> bool:
        """Whether the store is large enough on disk for what the array declares."""
        if (declared := math.prod(array.shape) * array.dtype.itemsize) <= _ALWAYS_READ_BYTES:
            return True
        inside = os.walk(self.path, followlinks=True)
        files = (Path(folder, name) for folder, _, names in inside for name in names)
        sizes = (f.stat().st_size for f in itertools.chain([self.path], files) if f.is_file())
        return any(size * _MOST_COMPRESSION >= declared for size in itertools.accumulate(sizes))

    def check_size(self, path: str, array: Array) -> None:
        if not self.could_hold(array):
            raise DataError(
                f"{self.name}: '{path}' declares {array.shape[0]:,} rows, which is more than the "
                f"limit of {_MOST_COMPRESSION:,} times the bytes that are stored"
            )

    def vector(self, path: str) -> Array:
        """The array at `path`, which must have one value in each row, and can be read whole."""
        node = self.node(path)
        if isinstance(node, Array) and node.is_vector:
            self.check_size(path, node)
            return node
        reason = node.reason if isinstance(node, Refusal) else "does not have one value in each row"
        raise DataError(f"{self.name}: '{path}' {reason}")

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


class Layout(NamedTuple):
    """Each folder's arrays are one episode, unless an array divides those of the only folder."""

    folders: Sequence[tuple[int, str]]  # With their episodes' numbers, in order.
    states: Sequence[str] = ()  # The default is the first that is there.
    actions: Sequence[str] = ()  # Those that are joined by default, if not just the usual one.
    ends: NDArray[np.int64] | None = None
    ends_in: str = ""  # The array that told them.
    numbers_in: str = ""  # An array with each row's episode.
    is_numbered: bool = True  # If not, the file is one episode, which its path numbers.


def replay_buffer(store: Store, accepted: Collection[str]) -> Layout:
    """Diffusion Policy's layout, in either container."""
    if store.node(ENDS) is None:
        raise unknown_layout(store, f"'{ENDS}' beside the arrays in 'data'")
    values = (array := store.vector(ENDS)).whole()
    if len(values) and array.has_holes():
        refuse_holes(store, ENDS, accepted)
    with np.errstate(invalid="ignore"):
        ends = values.astype(np.int64)
    if len(odd := np.flatnonzero((ends != values) | (np.diff(ends, prepend=0) < 0))):
        raise DataError(
            f"{store.name}: '{ENDS}' must be whole numbers that never fall, and not the episodes' "
            f"lengths, but entry {odd[0]} is {values[odd[0]]}"
        )
    if not ends.any() and _has_frames(store):
        problem = f"{store.name}: '{ENDS}' has no episode, so every row would be left out: mend it"
        refuse("episodes", problem, accepted)
    return Layout([(0, "data/")] if ends.any() else [], ends=ends, ends_in=ENDS)


def _has_frames(store: Store) -> bool:
    return any(isinstance(node, Array) and node.shape[0] for _, node in store.leaves("data/"))


def unknown_layout(store: Store, expected: str) -> DataError:
    leaves = list(itertools.islice(store.leaves(""), _MOST_NAMED + 1))
    held = [
        f"{path} {list(node.shape)}" if isinstance(node, Array) else path for path, node in leaves
    ]
    held = held or store.children("")
    return DataError(
        f"{store.name}: the layout is unknown, as there is no {expected}; it holds "
        + (", ".join(held[:_MOST_NAMED]) or "nothing")
        + ", ..." * (len(held) > _MOST_NAMED)
    )


def refuse_holes(store: Store, path: str, accepted: Collection[str]) -> None:
    problem = (
        f"{store.name}: parts of '{path}' were never stored, and would be read as its fill value: "
        "copy or record it again"
    )
    refuse("incomplete", problem, accepted)


class _Cursor:
    """Reads whole chunks, and keeps the last, so that none is decoded twice."""

    def __init__(self, array: Array, block_bytes: int) -> None:
        self._array = array
        self._step = max(block_bytes // (math.prod(array.shape[1:]) * array.dtype.itemsize), 1)
        self._first = 0
        self._held: Values = np.empty(0)

    def from_row(self, first: int, stop: int) -> Values:
        """At least one row, and none from `stop` on."""
        if not self._first <= first < self._first + len(self._held):
            array, chunk = self._array, self._array.chunk_rows
            self._first, self._held = first - first % chunk, np.empty(0)
            end = min(self._first + max(self._step // chunk, 1) * chunk, -(-stop // chunk) * chunk)
            self._held = array.read(self._first, min(end, array.shape[0]))
        return self._held[first - self._first : stop - self._first]


class Blocks:
    """The arrays may each have chunks of their own size."""

    def __init__(self, arrays: Sequence[Array], block_bytes: int) -> None:
        self._cursors = [_Cursor(array, block_bytes) for array in arrays]

    def of(self, first: int, stop: int) -> Iterator[tuple[int, int, list[Values]]]:
        """Each block's first row, its number of rows, and its values."""
        while first < stop:
            values = [cursor.from_row(first, stop) for cursor in self._cursors]
            count = min(stop - first, _MOST_ROWS, *map(len, values))
            yield first, count, [some[:count] for some in values]
            first += count


def _as_stored_by_arrow(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


@functools.lru_cache(256)
def _arrow_types(dtype: np.dtype[np.generic], row: tuple[int, ...]) -> "list[pa.DataType]":
    """Of the values, of the lists of them, and so on up to the column's own."""
    import pyarrow as pa

    types = [pa.from_numpy_dtype(_as_stored_by_arrow(dtype))]
    for size in reversed(row):
        types.append(pa.list_(types[-1], size))
    return types


def batch_of(columns: Mapping[str, Values], rows: int) -> "pa.RecordBatch":
    """It shares their memory, if they are in this machine's byte order."""
    import pyarrow as pa

    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    arrays = []
    for values in columns.values():
        inner, *lists = _arrow_types(values.dtype, values.shape[1:])
        memory = pa.py_buffer(np.ascontiguousarray(values, _as_stored_by_arrow(values.dtype)))
        array = pa.Array.from_buffers(inner, values.size, [None, memory])
        for kind in lists:
            array = pa.FixedSizeListArray.from_arrays(array, type=kind)
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, list(columns))
