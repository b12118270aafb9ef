"""Files as tables of frames: read, validated and adapted, on threads, ahead of their consumer."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stepform import _core, tracing
from stepform._interop.arrays import HOST
from stepform._reading.sources import File
from stepform._system.ahead import map_ahead
from stepform.corpus import NEXT_EPISODE, Corpus, Request, Summary, _remote
from stepform.corpus._contract import Part, Table

# A larger file is split, so that threads share it and memory stays bounded.
_WHOLE_FILE_BYTES = 8 << 20
# One thread takes the decoded rows in, and more than this many cannot keep it any busier.
_MOST_THREADS = 8

Select = Callable[[list[str], str], list[str]]


@dataclass
class Piece:
    """Consecutive rows of a file. `counts` is complete once `parts` is exhausted."""

    file: File
    size: int
    is_first: bool
    read: Callable[[Request], Iterable[Part]] | None = None
    parts: Iterable[Part] = ()
    counts: Summary | None = None


def has_adapter(corpus: Corpus) -> bool:
    return type(corpus).adapt is not Corpus.adapt


def wanted_columns(options: _core.ReadOptions) -> Select:
    def select(available: list[str], name: str) -> list[str]:
        columns = _core.select_columns(available, options, name)
        return columns.actions + columns.state + columns.keys

    return select


class Decoder:
    def __init__(self, select: Select, episodes: Sequence[int] | None = None) -> None:
        self._select = select
        self._episodes = None if episodes is None else sorted(episodes)

    def decode(self, files: Sequence[File]) -> Iterator[Piece]:
        pieces = (piece for file in files for piece in _split(file))
        threads = min(_core.get_num_threads(), _MOST_THREADS)
        if threads == 1 or (len(files) == 1 and files[0].size <= _WHOLE_FILE_BYTES):
            return map(self._decode, pieces)
        return map_ahead(self._decode, pieces, threads, ahead=threads + 1)

    def _decode(self, piece: Piece) -> Piece:
        file, corpus = piece.file, piece.file.corpus
        reshapes = bool(corpus.required) or has_adapter(corpus)
        select = functools.partial(self._columns, file)
        # Rows that a reader passes over would be missing from an adapter's count of them.
        request = Request(
            file.unit.name, select, corpus.required, None if reshapes else self._episodes
        )
        with tracing.span("stepform.decode", unit=file.id, bytes=piece.size):
            if piece.read is None:
                piece.parts = corpus.reader_for(file.unit).read(
                    _remote.local_path(file.unit), request
                )
            else:
                piece.parts = piece.read(request)
        if reshapes:
            piece.counts = Summary()
            piece.parts = _reshaped(piece.parts, file, request, piece.counts)
        return piece

    def _columns(self, file: File, available: list[str]) -> list[str]:
        corpus, name = file.corpus, file.unit.name
        if not has_adapter(corpus):
            columns = self._select(available, name)
        elif corpus.columns is None:
            columns = available
        else:
            columns = wanted_columns(_core.ReadOptions(corpus.columns, [], None, HOST, False))(
                available, name
            )
        return list(dict.fromkeys([*columns, *(c for c in corpus.required if c in available)]))


def _split(file: File) -> Iterator[Piece]:
    if file.size <= _WHOLE_FILE_BYTES:
        yield Piece(file, file.size, True)
        return
    reads = file.corpus.reader_for(file.unit).split(_remote.local_path(file.unit), file.unit.name)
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
            frames: Any = file.corpus.adapt(valid, file.unit)
        except Exception as error:
            error.add_note(f"while adapting {file.unit.name}")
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
