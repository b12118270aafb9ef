"""Files as tables of frames: read and adapted, on threads, ahead of their consumer."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from stepform import _core, tracing
from stepform._arguments import ROLES
from stepform._core import Column, Layout
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.sources import File, Stream
from stepform._episodes import Episodes
from stepform._messages import add_note
from stepform._system.ahead import map_ahead
from stepform.corpus import GAP, NEXT_EPISODE, Corpus, Reader, Request, Unit
from stepform.corpus._contract import Marker, Part, Table
from stepform.corpus._readers import column_names, with_fields

# A larger file is split, so that threads share it and memory stays bounded.
_WHOLE_FILE_BYTES = 8 << 20
# Files that take little reading are read so many in one go. Threads take fewer, to share them.
_SMALL_FILES_ALONE, _SMALL_FILES_ON_A_THREAD = 64, 16
# One thread takes the decoded rows in, and more than this many cannot keep it any busier.
_MOST_THREADS = 8
_SAMPLE_VALUES = 1 << 18
_ROW = "stepform.row"  # A column of row numbers, which shows what an adapter keeps.

# From a file's columns and its name, those to decode.
Select = Callable[[list[str], str], list[str]]
# Counts say how many rows are missing before each row of the next table, and after its last.
Parts: TypeAlias = "Iterable[Part | NDArray[np.int64]]"


@dataclass(slots=True)
class Piece:
    """Consecutive rows of a file. Its counts are complete once `parts` is exhausted."""

    file: File
    size: int
    is_first: bool = True
    read: Callable[[Request], Iterable[Part]] | None = None
    parts: "Parts" = ()
    malformed: int = 0
    declined: int = 0
    has_own_numbering: bool = False


def has_rows(part: object) -> TypeGuard[Table]:
    return getattr(part, "num_rows", 0) > 0


def has_adapter(corpus: Corpus) -> bool:
    return type(corpus).adapt is not Corpus.adapt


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
        self._columns, self._select, self._final = columns, select or columns.select, final
        self._episodes = None if episodes is None else sorted(episodes)

    def decode(self, files: Sequence[File], first: Piece | None = None) -> Iterator[Piece]:
        """`first` is the first piece of one of the files, if that is decoded already."""

        def decoded(pieces: list[Piece]) -> list[Piece]:
            if len(pieces) > 1:
                return self._decode_together(pieces)
            if first and pieces[0].is_first and pieces[0].file.unit is first.file.unit:
                first.file = pieces[0].file
                return [first]
            return [self._decode(pieces[0])]

        threads = min(_core.get_num_threads(), _MOST_THREADS)
        together = _SMALL_FILES_ALONE if threads == 1 else _SMALL_FILES_ON_A_THREAD
        batches = _batches(files, first.file.unit if first else None, together)
        if threads == 1 or (len(files) == 1 and files[0].size <= _WHOLE_FILE_BYTES):
            return itertools.chain.from_iterable(map(decoded, batches))
        return itertools.chain.from_iterable(map_ahead(decoded, batches, threads, threads + 1))

    def in_turn(self, file: File) -> Iterator[Piece]:
        """Decodes nothing ahead, for a caller who may stop early."""
        return map(self._decode, _split(file))

    def _request(self, file: File, select: Select) -> Request:
        name, columns, required = file.unit.name, self._columns, file.corpus.required
        request = Request(name, lambda names: select(names, name), required, self._episodes)
        request.accepted, request._is_final = columns.accept, self._final
        request._named, request._beside = columns.beside + columns.all_names, columns.beside
        return request

    def _decode_together(self, pieces: list[Piece]) -> list[Piece]:
        file = pieces[0].file
        requests = [self._request(piece.file, self._select) for piece in pieces]
        paths = [os.fspath(piece.file.unit.path or "") for piece in pieces]
        found = file.corpus.reader_for(file.unit)._read_together(paths, requests)
        for piece, request in zip(pieces, requests, strict=True):
            with tracing.span("stepform.decode", unit=piece.file.id, bytes=piece.size):
                piece.parts = self._as_selected(next(found))
            piece.has_own_numbering = request._has_own_numbering
        return pieces

    def _decode(self, piece: Piece) -> Piece:
        file, corpus, by_column = piece.file, piece.file.corpus, is_read_by_column(piece.file)
        select = self._select if by_column else functools.partial(self._stored_columns, corpus)
        request = self._request(file, select)
        request._is_final &= by_column
        if reshapes := bool(corpus.required) or has_adapter(corpus):
            request.episodes = None  # Rows that a reader passes over would not be counted.
        if has_adapter(corpus):
            request._named, request._beside = tuple(corpus.columns or ()), ()
            request._is_adapted = True
        with tracing.span("stepform.decode", unit=file.id, bytes=piece.size):
            if piece.read is None:
                parts = corpus.reader_for(file.unit).read(file.local_path(), request)
            else:
                parts = piece.read(request)
        piece.has_own_numbering = request._has_own_numbering
        frames = _adapted(parts, piece, request) if reshapes else parts
        piece.parts = self._as_selected(frames, None if by_column else file)
        return piece

    def _as_selected(self, parts: "Parts", of: File | None = None) -> "Parts":
        """With the columns' own names. `of` is their file, if its reader chose the columns."""
        for part in parts:
            if has_rows(part):
                rows = part if of is None else selected(part, self._select, of.unit.name)
                yield self._columns.renamed(rows)
            else:
                yield np.ones(1, np.int64) if part is GAP else part

    def _stored_columns(self, corpus: Corpus, available: list[str], name: str) -> list[str]:
        if not has_adapter(corpus):
            beside = (column for column in self._columns.beside if column in available)
            columns = [*beside, *self._select(available, name)]
        elif corpus.columns is None:
            columns = available
        else:
            columns = Columns(tuple(corpus.columns)).select(available, name)
        return list(dict.fromkeys([*columns, *(c for c in corpus.required if c in available)]))


def _batches(files: Iterable[File], apart: Unit | None, most: int) -> Iterator[list[Piece]]:
    """Each piece by itself, but small local files that have one reader together."""

    def kind(file: File) -> tuple[int, int] | None:
        if not file.size or file.unit.url or file.unit is apart:
            return None
        reader, is_one = file.corpus.reader_for(file.unit), file.number is not None
        is_small = isinstance(reader, Reader) and reader._reads_together(file.size, is_one)
        return (id(file.corpus), id(reader)) if is_small else None

    for shared, alike in itertools.groupby(files, kind):
        while some := list(itertools.islice(alike, most)):
            if shared is not None and is_read_by_column(some[0]):
                yield [Piece(file, file.size) for file in some]
            else:
                yield from ([piece] for file in some for piece in _split(file))


def _split(file: File) -> Iterator[Piece]:
    if file.size <= _WHOLE_FILE_BYTES:
        yield Piece(file, file.size)
        return
    reads = file.corpus.reader_for(file.unit).split(file.local_path(), file.unit.name)
    for i, read in enumerate(reads):
        size = file.size * (i + 1) // len(reads) - file.size * i // len(reads)
        yield Piece(file, size, i == 0, read)


def _adapted(parts: Iterable[Part], piece: Piece, request: Request) -> "Parts":
    """Applies a corpus's `required` and `adapt` to its rows, and tells where rows were dropped."""
    import pyarrow as pa

    file = piece.file

    def adapt(rows: Table) -> Table:
        try:
            frames = file.corpus.adapt(rows, file.unit) if len(rows) else None
        except Exception as error:
            add_note(error, f"while adapting {file.unit.name}")
            raise
        return rows[:0] if frames is None else pa.table(frames)

    for part in parts:
        if isinstance(part, Marker):
            yield part
            continue
        rows = pa.table(part)
        is_valid = np.ones(len(rows), np.bool_)
        for name in file.corpus.required:
            is_valid &= name in rows.column_names and np.asarray(rows[name].is_valid())
        places = np.flatnonzero(is_valid)
        valid = rows if len(places) == len(rows) else rows.filter(is_valid)
        frames = adapt(valid)
        piece.malformed += len(rows) - len(valid)
        piece.declined += max(len(valid) - len(frames), 0)
        hides_gaps = len(frames) < len(rows) and "frame_index" not in frames.column_names
        if hides_gaps and (kept := _kept_rows(adapt, valid, len(frames))) is not None:
            yield np.diff(places[kept], prepend=-1, append=len(rows)) - 1
        yield frames
    piece.malformed += request.malformed


def _kept_rows(
    adapt: Callable[[Table], Table], rows: Table, count: int
) -> NDArray[np.bool_] | None:
    """Marks the `count` rows that `adapt` keeps. None if it does not judge each row by itself."""
    if 0 < count < len(rows):
        marked = rows
        with suppress(ValueError):  # An adapter that counts its columns cannot take one more.
            marked = adapt(rows.append_column(_ROW, [np.arange(len(rows))]))
        if _ROW in marked.column_names:
            kept = np.zeros(len(rows), np.bool_)
            kept[np.asarray(marked[_ROW])] = True
            return kept if kept.sum() == count else None
    found = _core.kept_rows(len(rows), count, lambda first, end: len(adapt(rows[first:end])))
    return None if found is None else np.array(found, np.bool_)


@dataclass
class FirstRows:
    """What the first rows of some data show: the columns to read, and their shapes."""

    columns: Columns
    layout: Layout = field(default_factory=Layout)  # As it is stored, with no metadata.
    is_finer_than_float32: bool = False
    is_numbered: bool = False  # Whether anything but the ends of files tells episodes apart.
    piece: Piece | None = None  # The one that was decoded for them, which can still be read whole.
    sample: Episodes | None = None  # Some of them as they are stored, unless they cannot be read.


def first_rows(data: File | Stream, choice: ColumnChoice | Columns) -> FirstRows | None:
    """None if there are no rows."""
    first = FirstRows(choice.sought if isinstance(choice, ColumnChoice) else choice)

    def select(available: list[str], name: str) -> list[str]:
        if not first.layout.available:
            first.layout = Layout(available=tuple(map(str, available)))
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
    columns, rows = first.columns, first.columns.renamed(rows)
    found = dict(zip(columns.names, _core.column_shapes(rows, columns.names), strict=True))
    first.is_finer_than_float32 = any(is_finer for _, is_finer in found.values())
    actions, state = (
        [Column(n, found[n][0]) for n in own] for own in (columns.actions, columns.state)
    )
    first.layout = Layout(tuple(actions), tuple(state), first.layout.available)
    width = sum(map(first.layout.width, ROLES))
    with suppress(_core.DataError):  # Reading them in earnest names the fault.
        accept = ["episodes", "precision"]
        reader = _core.EpisodeReader(columns.actions, columns.state, accept=accept)
        reader.append(rows.slice(0, _SAMPLE_VALUES // max(width, 64)))
        first.sample = Episodes(*reader.finish()[:3])
        first.layout = replace(first.layout, fps=reader.rates()[0])
    return first
