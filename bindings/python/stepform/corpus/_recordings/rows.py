"""The rows of arrays that lie side by side, a block at a time, as Arrow batches."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stepform.corpus._recordings.store import Array, Values

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_ROWS = 1 << 16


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
