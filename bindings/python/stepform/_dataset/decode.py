"""Files as tables of frames: read and adapted, on threads, ahead of their consumer."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

from stepform import _core, tracing
from stepform._dataset.adapt import Dropped, adapted, has_adapter
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.sources import File, Stream
from stepform._system.ahead import map_ahead
from stepform.corpus import NEXT_EPISODE, Corpus, Reader, Request, Summary
from stepform.corpus._contract import Marker, Part, Table
from stepform.corpus._structs import column_names, with_fields

# A larger file is split, so that threads share it and memory stays bounded.
_WHOLE_FILE_BYTES = 8 << 20
# Files that take little reading are read this many in one go.
_SMALL_FILES_TOGETHER = 16
# One thread takes the decoded rows in, and more than this many cannot keep it any busier.
_MOST_THREADS = 8

# From a file's columns and its name, those to decode.
Select = Callable[[list[str], str], list[str]]


@dataclass
class Piece:
    """Consecutive rows of a file. `counts` is complete once `parts` is exhausted."""

    file: File
    size: int
    is_first: bool
    read: Callable[[Request], Iterable[Part]] | None = None
    parts: "Iterable[Part | Dropped]" = ()
    counts: Summary = field(default_factory=Summary)
    has_own_numbering: bool = False


def has_rows(part: "Part | Dropped") -> TypeGuard[Table]:
    return not isinstance(part, int | Marker | Dropped) and part.num_rows > 0


def is_read_by_column(file: File) -> bool:
    """Whether its frames are its stored rows, so that any of its columns can be read alone."""
    corpus = file.corpus
    by_column = getattr(corpus.reader_for(file.unit), "_reads_by_column", False)
    return by_column and not corpus.required and not has_adapter(corpus)


def selected(rows: Table, select: Select, name: str) -> Table:
    """Rows that came with columns of their own choosing, checked and with fields lifted out."""
    return with_fields(rows, select(column_names(rows.schema), name))


class Decoder:
    """Decodes the `columns`, or what `select` takes in their place.

    Unless they are `final`, they are only names to look for, and `select` is told of all others.
    """

    def __init__(
        self,
        columns: Columns,
        episodes: Sequence[int] | None = None,
        select: Select | None = None,
        final: bool = True,
    ) -> None:
        self._columns = columns
        self._select = select or columns.select
        self._episodes = None if episodes is None else sorted(episodes)
        self._final = final

    def decode(self, files: Sequence[File], first: Piece | None = None) -> Iterator[Piece]:
        """`first` is the first piece of one of the files, if that is decoded already."""

        def decoded(pieces: list[Piece]) -> list[Piece]:
            if len(pieces) > 1:
                return self._decode_together(pieces)
            if (
                first is None
                or not pieces[0].is_first
                or pieces[0].file.unit is not first.file.unit
            ):
                return [self._decode(pieces[0])]
            first.file = pieces[0].file
            return [first]

        batches = _batches(files, None if first is None else first.file)
        threads = min(_core.get_num_threads(), _MOST_THREADS)
        if threads == 1 or (len(files) == 1 and files[0].size <= _WHOLE_FILE_BYTES):
            return itertools.chain.from_iterable(map(decoded, batches))
        return itertools.chain.from_iterable(map_ahead(decoded, batches, threads, threads + 1))

    def in_turn(self, file: File) -> Iterator[Piece]:
        """Decodes nothing ahead, for a caller who may stop early."""
        return map(self._decode, _split(file))

    def _request(self, file: File, select: Select, episodes: Sequence[int] | None) -> Request:
        name, columns = file.unit.name, self._columns
        request = Request(name, lambda names: select(names, name), file.corpus.required, episodes)
        request.accepted, request._is_final = columns.accept, self._final
        request._named = (*columns.beside, *columns.all_names)
        request._beside = columns.beside
        return request

    def _decode_together(self, pieces: list[Piece]) -> list[Piece]:
        file = pieces[0].file
        requests = [self._request(piece.file, self._select, self._episodes) for piece in pieces]
        paths = [os.fspath(piece.file.unit.path or "") for piece in pieces]
        found = file.corpus.reader_for(file.unit)._read_together(paths, requests)
        for piece, request in zip(pieces, requests, strict=True):
            with tracing.span("stepform.decode", unit=piece.file.id, bytes=piece.size):
                piece.parts = map(self._renamed, next(found))
            piece.has_own_numbering = request._has_own_numbering
        return pieces

    def _decode(self, piece: Piece) -> Piece:
        file, corpus, name = piece.file, piece.file.corpus, piece.file.unit.name
        reshapes = bool(corpus.required) or has_adapter(corpus)
        by_column = is_read_by_column(file)
        select = self._select if by_column else functools.partial(self._stored_columns, corpus)
        # Rows that a reader passes over would be missing from an adapter's count of them.
        request = self._request(file, select, None if reshapes else self._episodes)
        request._is_final &= by_column
        if has_adapter(corpus):
            request._named, request._beside = tuple(corpus.columns or ()), ()
            request._is_adapted = True
        with tracing.span("stepform.decode", unit=file.id, bytes=piece.size):
            if piece.read is None:
                parts = corpus.reader_for(file.unit).read(file.local_path(), request)
            else:
                parts = piece.read(request)
        piece.has_own_numbering = request._has_own_numbering
        piece.parts = adapted(parts, file, request, piece.counts) if reshapes else parts
        if not by_column:
            piece.parts = (
                selected(p, self._select, name) if has_rows(p) else p for p in piece.parts
            )
        piece.parts = map(self._renamed, piece.parts)
        return piece

    def _renamed(self, part: "Part | Dropped") -> "Part | Dropped":
        return self._columns.renamed(part) if has_rows(part) else part

    def _stored_columns(self, corpus: Corpus, available: list[str], name: str) -> list[str]:
        if not has_adapter(corpus):
            beside = (column for column in self._columns.beside if column in available)
            columns = [*beside, *self._select(available, name)]
        elif corpus.columns is None:
            columns = available
        else:
            columns = Columns(tuple(corpus.columns)).select(available, name)
        return list(dict.fromkeys([*columns, *(c for c in corpus.required if c in available)]))


def _batches(files: Iterable[File], apart: File | None) -> Iterator[list[Piece]]:
    """Each piece by itself, but small local files that have one reader together."""

    def kind(file: File) -> tuple[int, int] | None:
        if not file.size or file.unit.url or (apart is not None and file.unit is apart.unit):
            return None
        reader, is_one = file.corpus.reader_for(file.unit), file.number is not None
        is_small = isinstance(reader, Reader) and reader._reads_together(file.size, is_one)
        return (id(file.corpus), id(reader)) if is_small else None

    for shared, alike in itertools.groupby(files, kind):
        while some := list(itertools.islice(alike, _SMALL_FILES_TOGETHER)):
            if shared is not None and is_read_by_column(some[0]):
                yield [Piece(file, file.size, True) for file in some]
            else:
                yield from ([piece] for file in some for piece in _split(file))


def _split(file: File) -> Iterator[Piece]:
    if file.size <= _WHOLE_FILE_BYTES:
        yield Piece(file, file.size, True)
        return
    reads = file.corpus.reader_for(file.unit).split(file.local_path(), file.unit.name)
    for i, read in enumerate(reads):
        size = file.size * (i + 1) // len(reads) - file.size * i // len(reads)
        yield Piece(file, size, i == 0, read)


@dataclass
class FirstRows:
    """What the first rows of some data show: the columns to read, and their shapes."""

    columns: Columns
    available: tuple[str, ...] = ()
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # A scalar's is (1,).
    is_finer_than_float32: bool = False
    is_numbered: bool = False  # Whether anything but the ends of files tells episodes apart.
    piece: Piece | None = None  # The one that was decoded for them, which can still be read whole.


def first_rows(data: File | Stream, choice: ColumnChoice | Columns) -> FirstRows | None:
    """None if there are no rows."""
    first = FirstRows(choice.sought if isinstance(choice, ColumnChoice) else choice)

    def select(available: list[str], name: str) -> list[str]:
        if not first.available:
            first.available = tuple(map(str, available))
            if isinstance(choice, ColumnChoice):
                first.columns = choice.among(available, name)
            first.is_numbered = bool(first.columns.select_episodes(available, name))
        return first.columns.select(available, name)

    if isinstance(data, Stream):
        batch = data.peek()
        return None if batch is None else _measured(first, selected(batch, select, data.name))
    for piece in Decoder(first.columns, select=select, final=False).in_turn(data):
        parts, seen = iter(piece.parts), []
        for part in parts:
            seen.append(part)
            if has_rows(part):
                seen += itertools.islice(parts, 1)
                first.piece, piece.parts = piece, itertools.chain(seen, parts)
                first.is_numbered |= any(other is NEXT_EPISODE for other in seen)
                return _measured(first, part)
    return None


def _measured(first: FirstRows, rows: Table) -> FirstRows:
    import pyarrow as pa

    rows = first.columns.renamed(rows)
    for name in first.columns.names:
        kind, shape = rows[name].type, []
        value = next((row for row in rows[name] if row.is_valid), None)
        value = value.value if isinstance(value, pa.ExtensionScalar) else value
        while isinstance(value, pa.ListScalar) and value.is_valid:
            shape.append(len(value))
            value = value[0] if len(value) else None
        first.shapes[name] = tuple(shape) or (1,)
        while hasattr(kind, "storage_type") or hasattr(kind, "value_type"):
            kind = kind.storage_type if hasattr(kind, "storage_type") else kind.value_type
        first.is_finer_than_float32 |= kind not in (pa.float32(), pa.float16(), pa.bool_())
    return first
