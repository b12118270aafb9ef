"""Decodes the wanted columns of Parquet files, on threads, ahead of their reader."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stepform import _core
from stepform._ahead import map_ahead
from stepform._sources import File

# A larger file is split by row groups, so that threads share it and memory stays bounded.
_WHOLE_FILE_BYTES = 8 << 20
_ROWS_PER_PIECE = 1 << 15
# One thread takes the decoded rows in, and more than this many cannot keep it any busier.
_MOST_THREADS = 8


@dataclass(frozen=True)
class Piece:
    """Row groups of a file, which one thread decodes."""

    file: File
    size: int  # Its share of the file's bytes.
    row_groups: range | None = None  # None is all of them.
    first_row: int = 0
    metadata: Any = None

    @property
    def starts_file(self) -> bool:
        return self.row_groups is None or self.row_groups.start == 0


@contextmanager
def opened(file: File, metadata: Any = None, buffer_size: int = 0) -> Iterator[Any]:
    try:
        with (
            pa.OSFile(str(file.path)) as handle,
            pq.ParquetFile(
                handle,
                metadata=metadata,
                buffer_size=buffer_size,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as parquet,
        ):
            yield parquet
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise _core.DataError(f"{file.path}: cannot be read as Parquet: {error}") from None


def _split(file: File) -> Iterator[Piece]:
    if file.size <= _WHOLE_FILE_BYTES:
        yield Piece(file, file.size)
        return
    with opened(file) as parquet:
        metadata = parquet.metadata
    if metadata.num_rows == 0:
        yield Piece(file, file.size)
        return
    first_group = first_row = row = 0
    for group in range(metadata.num_row_groups):
        row += metadata.row_group(group).num_rows
        if row - first_row >= _ROWS_PER_PIECE or group + 1 == metadata.num_row_groups:
            size = file.size * row // metadata.num_rows - file.size * first_row // metadata.num_rows
            yield Piece(file, size, range(first_group, group + 1), first_row, metadata)
            first_group, first_row = group + 1, row


def _may_hold(parquet: Any, group: int, episodes: Sequence[int]) -> bool:
    """Whether a row group's footer allows any of the sorted `episodes`."""
    row_group = parquet.metadata.row_group(group)
    for position in reversed(range(row_group.num_columns)):
        column = row_group.column(position)
        if column.path_in_schema == "episode_index" and column.physical_type.startswith("INT"):
            bounds = column.statistics
            if bounds is None or not bounds.has_min_max or bounds.null_count:
                return True
            first = bisect.bisect_left(episodes, bounds.min)
            return first < len(episodes) and episodes[first] <= bounds.max
    return True


class Decoder:
    def __init__(self, options: _core.ReadOptions, episodes: Sequence[int] | None) -> None:
        self._options = options
        self._episodes = None if episodes is None else sorted(episodes)

    def count_rows(self, files: Iterable[File]) -> int:
        """The rows that will be decoded, from the footers alone."""
        total = 0
        for file in files:
            with opened(file) as parquet:
                groups = [g for g in range(parquet.num_row_groups) if self._wants(parquet, g)]
                total += sum(parquet.metadata.row_group(group).num_rows for group in groups)
        return total

    def decode(self, files: Sequence[File]) -> Iterator[tuple[Piece, Iterable[Any]]]:
        """Each piece in order, with its parts: tables, batches, or numbers of rows passed over."""
        pieces = (piece for file in files for piece in _split(file))
        threads = min(_core.get_num_threads(), _MOST_THREADS)

        def decoded(piece: Piece) -> tuple[Piece, Iterable[Any]]:
            return piece, self._decode(piece)

        if threads == 1 or (len(files) == 1 and files[0].size <= _WHOLE_FILE_BYTES):
            return map(decoded, pieces)
        return map_ahead(decoded, pieces, threads, ahead=threads + 1)

    def _wants(self, parquet: Any, group: int) -> bool:
        return self._episodes is None or _may_hold(parquet, group, self._episodes)

    def _decode(self, piece: Piece) -> Iterable[Any]:
        with opened(piece.file, piece.metadata) as parquet:
            metadata = parquet.metadata
            if metadata.num_rows == 0:
                return []
            names = parquet.schema_arrow.names
            selected = _core.select_columns(names, self._options, str(piece.file.path))
            columns = list(dict.fromkeys(selected.actions + selected.state + selected.keys))
            groups = piece.row_groups or range(parquet.num_row_groups)
            if sum(metadata.row_group(group).num_rows for group in groups) > 2 * _ROWS_PER_PIECE:
                return self._stream(piece.file, metadata, groups, columns)
            if self._episodes is None:
                return [parquet.read_row_groups(groups, columns, use_threads=False)]
            return [
                parquet.read_row_group(group, columns, use_threads=False)
                if self._wants(parquet, group)
                else metadata.row_group(group).num_rows
                for group in groups
            ]

    def _stream(
        self, file: File, metadata: Any, groups: range, columns: list[str]
    ) -> Iterator[Any]:
        """Row groups too large to hold whole, a batch at a time, with a thread for each column."""
        threaded = _core.get_num_threads() > 1
        with opened(file, metadata, buffer_size=1 << 20) as parquet:
            for group in groups:
                if self._wants(parquet, group):
                    yield from parquet.iter_batches(_ROWS_PER_PIECE, [group], columns, threaded)
                else:
                    yield metadata.row_group(group).num_rows


def count_episodes(file: File) -> dict[int, int]:
    """The frames that each episode has in a file."""
    frames: Counter[int] = Counter()
    with opened(file, buffer_size=1 << 20) as parquet:
        rows = parquet.metadata.num_rows
        if "episode_index" not in parquet.schema_arrow.names:
            return {file.number: rows} if rows else {}
        options = _core.ReadOptions(["episode_index"], [], None, -1, False)
        first_row = 0
        for batch in parquet.iter_batches(8 * _ROWS_PER_PIECE, columns=["episode_index"]):
            reader = _core.EpisodeReader(options)
            reader.begin_source(str(file.path), 0, 0)
            reader.skip(first_row)
            reader.append(batch)
            _, _, offsets, numbers, _ = reader.finish()
            lengths = offsets[1:] - offsets[:-1]
            frames.update(dict(zip(numbers.tolist(), lengths.tolist(), strict=True)))
            first_row += batch.num_rows
    return frames
