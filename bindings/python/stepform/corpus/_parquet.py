"""Parquet files, decoded by pyarrow."""

import bisect
import functools
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stepform import _core
from stepform.corpus._contract import Part, Reader, Request, RowGroup
from stepform.corpus._readers import column_names, naming, numeric_columns, with_fields

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_ROWS_PER_PIECE = 1 << 15
# Files this small are read whole, unwanted columns and all.
_SMALL_FILE_BYTES = 256 << 10
_BUFFER_BYTES = 1 << 20
_OPTIONS = {"pre_buffer": False, "page_checksum_verification": True}


@contextmanager
def opened(
    path: Path, name: str, metadata: "pq.FileMetaData | None" = None, buffer_size: int = 0
) -> "Iterator[pq.ParquetFile]":
    import pyarrow as pa
    import pyarrow.parquet as pq

    with naming(path, name, "Parquet"), pa.OSFile(os.fsencode(path)) as handle:
        yield pq.ParquetFile(handle, metadata=metadata, buffer_size=buffer_size, **_OPTIONS)


def _footer(path: Path, name: str) -> "pq.FileMetaData":
    with opened(path, name) as parquet:
        return parquet.metadata


def rows_in(metadata: "pq.FileMetaData", groups: range | None = None) -> int:
    """From the row groups, since some writers leave the file's own count at 0."""
    return sum(metadata.row_group(g).num_rows for g in groups or range(metadata.num_row_groups))


def _episodes_in(row_group: "pq.RowGroupMetaData") -> tuple[int, int] | None:
    """The least and the greatest, if its footer tells."""
    for position in reversed(range(row_group.num_columns)):
        column = row_group.column(position)
        if column.path_in_schema == "episode_index" and column.physical_type.startswith("INT"):
            bounds = column.statistics
            if bounds is None or not bounds.has_min_max or bounds.null_count:
                return None
            # Numbers from 2^63 on are asked for as negative ones.
            return (bounds.min, bounds.max) if bounds.max < 2**63 else None
    return None


def _may_hold(row_group: "pq.RowGroupMetaData", episodes: Sequence[int] | None) -> bool:
    """Whether a row group's footer allows any of the sorted `episodes`."""
    if episodes is None or (bounds := _episodes_in(row_group)) is None:
        return True
    first = bisect.bisect_left(episodes, bounds[0])
    return first < len(episodes) and episodes[first] <= bounds[1]


class _Selection(NamedTuple):
    columns: list[str]
    has_fields: bool  # Whether any has to be lifted out of a struct.
    leaves: list[int]  # The stored columns that make them up, by their places.
    lists: list[int]  # Those that hold lists, unless they go to an adapter.

    @classmethod
    def of(cls, parquet: "pq.ParquetReader", request: Request) -> "_Selection":
        from pyarrow.types import is_primitive

        schema, stored = parquet.schema_arrow, parquet.metadata.schema
        columns = request.select(column_names(schema))
        if request._named and not request._is_adapted:  # A `frame` may be a picture.
            unasked = {*filter(_core.counts_frames, columns)} - {*request._named, *request.required}
            heavy = [f.name for f in schema if f.name in unasked and not is_primitive(f.type)]
            columns = [name for name in columns if name not in heavy]
        columns, has_fields, leaves = _core.stored_leaves(
            columns, schema.names, parquet.column_paths
        )
        lists = [p for p in leaves if stored.column(p).max_repetition_level]
        return cls(columns, has_fields, leaves, [] if request._is_adapted else lists)

    def check_widths(self, footer: "pq.FileMetaData", groups: range, name: str) -> None:
        """A few stored bytes can decode to gigabytes, so the footer's counts come first."""
        for group in map(footer.row_group, groups):
            for chunk in map(group.column, self.lists):
                if chunk.num_values > _core.MAX_WIDTH * group.num_rows:
                    column = chunk.path_in_schema.partition(".list.")[0]
                    raise _core.DataError(
                        f"{name}: column '{column}' has {chunk.num_values:,} values in "
                        f"{group.num_rows:,} row(s), and a row may have at most {_core.MAX_WIDTH}"
                    )

    def lifted(self, parts: Iterable[Part]) -> Iterable[Part]:
        if not self.has_fields:
            return parts
        return (p if isinstance(p, int) else with_fields(p, self.columns) for p in parts)


class ParquetReader(Reader):
    """Decodes only the wanted columns, of the row groups that may hold the wanted episodes."""

    file_kind, _reads_by_column = "Parquet", True

    def read(self, path: Path, request: Request) -> Iterable[Part]:
        return _read_groups(path, None, None, request)

    def _reads_together(self, size: int, is_one_episode: bool) -> bool:
        return size <= _SMALL_FILE_BYTES and type(self).read is ParquetReader.read

    def _read_together(
        self, paths: Sequence[str], requests: Sequence[Request]
    ) -> Iterator[Iterable[Part]]:
        files: list[pq.ParquetReader] = []
        with suppress(Exception):  # The files from a failure on are left to `read`, which words it.
            files += map(_in_memory, paths)
        stored = None
        for path, request, file in itertools.zip_longest(paths, requests, files):
            if file is None or not 0 < rows_in(footer := file.metadata) <= _ROWS_PER_PIECE:
                yield self.read(Path(path), request)
                continue
            with naming(path, request.name, self.file_kind):
                if stored is None or not footer.schema.equals(stored):
                    stored, selection = footer.schema, _Selection.of(file, request)
                selection.check_widths(footer, groups := range(footer.num_row_groups), request.name)
                parts = _read_whole(file, groups, selection.leaves, request.episodes)
            yield selection.lifted(parts)

    def check_whole(self, path: Path) -> None:
        """The footer comes last."""
        _footer(path, self.file_kind)

    def _known_rows(self, path: Path, name: str) -> int:
        return rows_in(_footer(path, name))

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        footer = _footer(path, name)
        groups = map(footer.row_group, range(footer.num_row_groups))
        return [(group.num_rows, _episodes_in(group)) for group in groups]

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        with opened(path, name) as parquet:
            return numeric_columns(parquet.schema_arrow) if rows_in(parquet.metadata) else None

    def split(self, path: Path, name: str) -> Sequence[Callable[[Request], Iterable[Part]]]:
        metadata = _footer(path, name)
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
    path: Path, metadata: "pq.FileMetaData | None", groups: range | None, request: Request
) -> Iterable[Part]:
    with opened(path, request.name, metadata) as parquet:
        metadata = parquet.metadata
        groups = groups or range(metadata.num_row_groups)
        if (rows := rows_in(metadata, groups)) == 0:
            return []
        selection = _Selection.of(parquet.reader, request)
        selection.check_widths(metadata, groups, request.name)
        parts: Iterable[Part]
        if rows > 2 * _ROWS_PER_PIECE:
            parts = _stream(path, metadata, groups, selection.columns, request)
        else:
            parts = _read_whole(parquet.reader, groups, selection.leaves, request.episodes)
    return selection.lifted(parts)


def _read_whole(
    parquet: "pq.ParquetReader", groups: range, leaves: list[int], episodes: Sequence[int] | None
) -> list[Part]:
    if episodes is None:
        return [parquet.read_row_groups(groups, leaves, use_threads=False)]
    return [
        parquet.read_row_group(group, leaves, use_threads=False)
        if _may_hold(footer, episodes)
        else footer.num_rows
        for group, footer in zip(groups, map(parquet.metadata.row_group, groups), strict=True)
    ]


def _in_memory(path: str) -> "pq.ParquetReader":
    """`ParquetFile` wraps this, and takes a tenth of a small file's time to index its columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with io.FileIO(path) as file:
        (parquet := pq.ParquetReader()).open(pa.BufferReader(file.readall()), **_OPTIONS)
    return parquet


def _stream(
    path: Path, metadata: "pq.FileMetaData", groups: range, columns: list[str], request: Request
) -> Iterator[Part]:
    """Row groups too large to hold whole, a batch at a time, with a thread for each column."""
    threaded = _core.get_num_threads() > 1
    with opened(path, request.name, metadata, _BUFFER_BYTES) as parquet:
        for group in groups:
            if _may_hold(metadata.row_group(group), request.episodes):
                yield from parquet.iter_batches(_ROWS_PER_PIECE, [group], columns, threaded)
            else:
                yield metadata.row_group(group).num_rows
