"""What readers share: Arrow's columns, and errors that say whose fault they are."""

import errno
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform._core import DataError, schema_columns, why_unreadable
from stepform.corpus._contract import Part, Table

if TYPE_CHECKING:
    import pyarrow as pa

Values: TypeAlias = NDArray[np.generic]

# None is a reader's own complaint, such as pyarrow's or gzip's.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES)


class _RankedName(str):
    rank: str


def ranked(name: str, rank: Literal["action", "state", "numeric field", "field"]) -> str:
    """The name of a layout's own default column, or of a struct's field, which is the last one."""
    (marked := _RankedName(name)).rank = rank
    return marked


def column_names(schema: "pa.Schema") -> list[str]:
    """With the fields of structs, which are named with dots."""
    return [
        ranked(name, "numeric field" if is_numeric else "field") if is_field else name
        for name, is_field, is_numeric in schema_columns(schema)
    ]


def numeric_columns(schema: "pa.Schema") -> list[str]:
    return list({name: None for name, _, is_numeric in schema_columns(schema) if is_numeric})


def with_fields(rows: Table, names: Iterable[str]) -> Table:
    """The rows, with a column for each of `names` that is a field of one of their structs."""
    import pyarrow as pa

    if not (missing := set(names).difference(rows.column_names)):
        return rows
    rows = level = pa.table(rows)
    while (flat := level.flatten()).schema != level.schema:
        level = flat
        for name, values in zip(level.column_names, level.columns, strict=True):
            if name in missing:
                missing.remove(name)
                rows = rows.append_column(name, values)
    return rows


def batch_of(columns: Mapping[str, Values], rows: int) -> "pa.RecordBatch":
    """Shares the memory of dense arrays of numbers. `pa.array` would import pandas."""
    import pyarrow as pa

    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    arrays = []
    for values in columns.values():
        kind = pa.uint8() if values.dtype == bool else pa.from_numpy_dtype(values.dtype)
        array = pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values)])
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, list(columns))


def started(parts: Iterator[Part]) -> Iterator[Part]:
    """A small file is read and closed at once, on this thread. A large one goes on to stream."""
    return itertools.chain(list(itertools.islice(parts, 2)), parts)


class FetchError(DataError):
    """The network, a server or the cache failed. The file may well be good."""


def is_bad_file(error: BaseException) -> bool:
    """Whether the error is a file's own fault, so that the file may be left out."""
    if isinstance(error, FetchError | ConnectionError | TimeoutError):
        return False
    return (
        error.errno in _OF_THE_FILE if isinstance(error, OSError) else isinstance(error, DataError)
    )


@contextmanager
def naming(path: str | Path, name: str, kind: str) -> Iterator[None]:
    """Has a library's errors name the file. Libraries have many kinds, for a damaged one."""
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:
        code = error.errno if isinstance(error, OSError) else None
        if code not in (None, errno.EINVAL):  # A seek to a damaged address gives that.
            raise OSError(code, os.strerror(code), name) from None
        raise unreadable(Path(path), name, kind, error) from None


def unreadable(path: Path, name: str, kind: str, reason: object) -> DataError:
    """The error for a file that a reader failed on, with the true cause if its start shows it."""
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(64)
    return DataError(why_unreadable(start, name, kind, str(reason)))
