"""Parquet files, decoded by pyarrow."""

import bisect
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stepform import _core
from stepform.corpus._contract import Part, Reader, Request

_ROWS_PER_PIECE = 1 << 15
_BUFFER_BYTES = 1 << 20


@contextmanager
def opened(path: Path, name: str, metadata: Any = None, buffer_size: int = 0) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    options = {"buffer_size": buffer_size, "pre_buffer": False, "page_checksum_verification": True}
    try:
        with pa.OSFile(os.fsencode(path)) as handle:
            yield pq.ParquetFile(handle, metadata=metadata, **options)
    except (MemoryError, FileNotFoundError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise _core.DataError(f"{name}: cannot be read as Parquet: {error}") from None


def rows_in(metadata: Any, groups: range | None = None) -> int:
    """From the row groups, since some writers leave the file's own count at 0."""
    return sum(metadata.row_group(g).num_rows for g in groups or range(metadata.num_row_groups))


def _may_hold(row_group: Any, episodes: Sequence[int] | None) -> bool:
    """Whether a row group's footer allows any of the sorted `episodes`."""
    if episodes is None:
        return True
    for position in reversed(range(row_group.num_columns)):
        column = row_group.column(position)
        if column.path_in_schema == "episode_index" and column.physical_type.startswith("INT"):
            bounds = column.statistics
            if bounds is None or not bounds.has_min_max or bounds.null_count:
                return True
            first = bisect.bisect_left(episodes, bounds.min)
            return first < len(episodes) and episodes[first] <= bounds.max
    return True


class ParquetReader(Reader):
    """Decodes only the wanted columns, of the row groups that may hold the wanted episodes."""

    def read(self, path: Path, request: Request) -> Iterable[Part]:
        return _read_groups(path, None, None, request)

    def count_rows(self, path: Path, name: str) -> int:
        with opened(path, name) as parquet:
            return rows_in(parquet.metadata)

    def split(self, path: Path, name: str) -> Sequence[Callable[[Request], Iterable[Part]]]:
        with opened(path, name) as parquet:
            metadata = parquet.metadata
        pieces = []
        first = rows = 0
        for group in range(metadata.num_row_groups):
            rows += metadata.row_group(group).num_rows
            if rows >= _ROWS_PER_PIECE or group + 1 == metadata.num_row_groups:
                pieces.append(
                    functools.partial(_read_groups, path, metadata, range(first, group + 1))
                )
                first, rows = group + 1, 0
        return pieces or super().split(path, name)


def _read_groups(
    path: Path, metadata: Any, groups: range | None, request: Request
) -> Iterable[Part]:
    with opened(path, request.name, metadata) as parquet:
        metadata = parquet.metadata
        groups = groups or range(metadata.num_row_groups)
        if (rows := rows_in(metadata, groups)) == 0:
            return []
        columns = request.select(parquet.schema_arrow.names)
        if rows > 2 * _ROWS_PER_PIECE:
            return _stream(path, metadata, groups, columns, request)
        if request.episodes is None:
            return [parquet.read_row_groups(groups, columns, use_threads=False)]
        return [
            parquet.read_row_group(group, columns, use_threads=False)
            if _may_hold(metadata.row_group(group), request.episodes)
            else metadata.row_group(group).num_rows
            for group in groups
        ]


def _stream(
    path: Path, metadata: Any, groups: range, columns: list[str], request: Request
) -> Iterator[Part]:
    """Row groups too large to hold whole, a batch at a time, with a thread for each column."""
    threaded = _core.get_num_threads() > 1
    with opened(path, request.name, metadata, _BUFFER_BYTES) as parquet:
        for group in groups:
            if _may_hold(metadata.row_group(group), request.episodes):
                yield from parquet.iter_batches(_ROWS_PER_PIECE, [group], columns, threaded)
            else:
                yield metadata.row_group(group).num_rows
