"""Files as tables of frames: read, validated and adapted, on threads, ahead of their consumer."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

from stepform import _core, tracing
from stepform._dataset.columns import Columns
from stepform._dataset.sources import File
from stepform._messages import add_note
from stepform._system.ahead import map_ahead
from stepform.corpus import NEXT_EPISODE, Corpus, Reader, Request, Summary
from stepform.corpus._contract import Marker, Part, Table
from stepform.corpus._faults import Doubt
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
    """Consecutive rows of a file. `counts` and `doubts` are complete once `parts` is exhausted."""

    file: File
    size: int
    is_first: bool
    read: Callable[[Request], Iterable[Part]] | None = None
    parts: Iterable[Part] = ()
    counts: Summary = field(default_factory=Summary)
    doubts: Sequence[Doubt] = ()
    has_own_numbering: bool = False

    def note(self, request: Request) -> None:
        """Takes the reader's answers."""
        self.doubts, self.has_own_numbering = request._doubts, request._has_own_numbering


def has_rows(part: Part) -> TypeGuard[Table]:
    return not isinstance(part, int | Marker) and part.num_rows > 0


def has_adapter(corpus: Corpus) -> bool:
    return type(corpus).adapt is not Corpus.adapt


def is_read_by_column(file: File) -> bool:
    """Whether its frames are its stored rows, so that any of its columns can be read alone."""
    corpus = file.corpus
    by_column = getattr(corpus.reader_for(file.unit), "_reads_by_column", False)
    return by_column and not corpus.required and not has_adapter(corpus)


def selected(rows: Table, select: Select, name: str) -> Table:
    """For rows that come with columns of their own choosing: checks them, and lifts out fields."""
    return with_fields(rows, select(column_names(rows.schema), name))


class Decoder:
    """Decodes the `columns`, or what `select` takes in their place.

    Unless they are `settled`, they are only names to look for, and `select` is told of all others.
    """

    def __init__(
        self,
        columns: Columns,
        episodes: Sequence[int] | None = None,
        select: Select | None = None,
        settled: bool = True,
    ) -> None:
        self._select = select or columns.select
        self._episodes = None if episodes is None else sorted(episodes)
        self._beside = columns.beside
        self._named = (*columns.beside, *columns.names)
        self._settled = settled

    def decode(self, files: Sequence[File], first: Piece | None = None) -> Iterator[Piece]:
        """`first` is the first piece of one of the files, if that is decoded already."""

        def decoded(piece: Piece) -> Piece:
            if first is None or not piece.is_first or piece.file.unit is not first.file.unit:
                return self._decode(piece)
            first.file = piece.file
            return first

        def decoded_together(pieces: list[Piece]) -> Iterator[Piece]:
            if len(pieces) == 1:
                return iter([decoded(pieces[0])])
            done = self._decode_together(pieces)
            # The rest wait for their turn, so that errors come in the order of the files.
            return itertools.chain(pieces[:done], map(decoded, pieces[done:]))

        batches = _batches(files, None if first is None else first.file)
        threads = min(_core.get_num_threads(), _MOST_THREADS)
        if threads == 1 or (len(files) == 1 and files[0].size <= _WHOLE_FILE_BYTES):
            return itertools.chain.from_iterable(map(decoded_together, batches))
        ahead = map_ahead(decoded_together, batches, threads, ahead=threads + 1)
        return itertools.chain.from_iterable(ahead)

    def in_turn(self, file: File) -> Iterator[Piece]:
        """Decodes nothing ahead, for a caller who may stop early."""
        return map(self._decode, _split(file))

    def _request(self, piece: Piece, select: Select, episodes: Sequence[int] | None) -> Request:
        name = piece.file.unit.name
        required = piece.file.corpus.required
        request = Request(name, lambda names: select(names, name), required, episodes)
        request._named, request._beside = self._named, self._beside
        request._is_settled = self._settled
        return request

    def _decode_together(self, pieces: Sequence[Piece]) -> int:
        """Decodes the first of these small files, as far as they are ordinary. Gives how many."""
        file, done = pieces[0].file, 0
        requests = [self._request(piece, self._select, self._episodes) for piece in pieces]
        paths = [os.fspath(piece.file.unit.path or "") for piece in pieces]
        found = file.corpus.reader_for(file.unit)._read_together(paths, requests)
        for piece, request in zip(pieces, requests, strict=True):
            with tracing.span("stepform.decode", unit=piece.file.id, bytes=piece.size):
                try:
                    piece.parts = next(found)
                except Exception:  # `_decode` meets it again, and names the file.
                    break
            piece.note(request)
            done += 1
        return done

    def _decode(self, piece: Piece) -> Piece:
        file, corpus, name = piece.file, piece.file.corpus, piece.file.unit.name
        reshapes = bool(corpus.required) or has_adapter(corpus)
        by_column = is_read_by_column(file)
        columns = self._select if by_column else functools.partial(self._stored_columns, corpus)
        # Rows that a reader passes over would be missing from an adapter's count of them.
        episodes = None if reshapes else self._episodes
        request = self._request(piece, columns, episodes)
        request._is_settled &= by_column
        if has_adapter(corpus):
            request._named, request._beside = tuple(corpus.columns or ()), ()
            request._is_adapted = True
        with tracing.span("stepform.decode", unit=file.id, bytes=piece.size):
            if piece.read is None:
                path = file.local_path()
                piece.parts = corpus.reader_for(file.unit).read(path, request)
            else:
                piece.parts = piece.read(request)
        piece.note(request)
        if reshapes:
            piece.parts = _reshaped(piece.parts, file, request, piece.counts)
        if not by_column:
            piece.parts = (
                selected(p, self._select, name) if has_rows(p) else p for p in piece.parts
            )
        return piece

    def _stored_columns(self, corpus: Corpus, available: list[str], name: str) -> list[str]:
        if not has_adapter(corpus):
            columns = [*(c for c in self._beside if c in available), *self._select(available, name)]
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
        yield Piece(
            file, file.size * (i + 1) // len(reads) - file.size * i // len(reads), i == 0, read
        )


def _reshaped(
    parts: Iterable[Part], file: File, request: Request, counts: Summary
) -> Iterator[Part]:
    import pyarrow as pa

    for part in parts:
        if part is NEXT_EPISODE:
            yield part
            continue
        rows = pa.table(part)
        valid = _valid(rows, file.corpus.required)
        counts.malformed += len(rows) - len(valid)
        if len(valid) == 0:
            continue
        try:
            frames = file.corpus.adapt(valid, file.unit)
        except Exception as error:
            add_note(error, f"while adapting {file.unit.name}")
            raise
        frames = valid[:0] if frames is None else pa.table(frames)
        counts.declined += max(len(valid) - len(frames), 0)
        yield frames
    counts.malformed += request.malformed


def _valid(rows: Table, required: Sequence[str]) -> Table:
    for name in required:
        if name not in rows.column_names:
            return rows[:0]
        if rows[name].null_count:
            rows = rows.filter(rows[name].is_valid())
    return rows
