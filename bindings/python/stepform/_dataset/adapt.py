"""Applies a corpus's `required` and `adapt` to its rows, and tells where rows were dropped."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepform._dataset.sources import File
from stepform._messages import add_note
from stepform.corpus import Corpus, Request, Summary
from stepform.corpus._contract import Marker, Part, Table

_ROW = "stepform.row"


@dataclass(frozen=True)
class Dropped:
    """How many rows are missing before each row of the next table, and after its last."""

    counts: NDArray[np.int64]


def has_adapter(corpus: Corpus) -> bool:
    return type(corpus).adapt is not Corpus.adapt


def adapted(
    parts: Iterable[Part], file: File, request: Request, counts: Summary
) -> "Iterator[Part | Dropped]":
    import pyarrow as pa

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
        counts.malformed += len(rows) - len(valid)
        counts.declined += max(len(valid) - len(frames), 0)
        if len(frames) < len(rows) and "frame_index" not in frames.column_names:
            kept = _kept_rows(adapt, valid, len(frames))
            if kept is not None:
                yield Dropped(np.diff(places[kept], prepend=-1, append=len(rows)) - 1)
        yield frames
    counts.malformed += request.malformed


def _kept_rows(
    adapt: Callable[[Table], Table], rows: Table, count: int
) -> NDArray[np.bool_] | None:
    """Marks the `count` rows that `adapt` keeps. None if it does not judge each row by itself."""
    kept = np.zeros(len(rows), np.bool_)
    if 0 < count < len(rows):
        marked = rows
        with suppress(ValueError):  # An adapter that counts its columns cannot take one more.
            marked = adapt(rows.append_column(_ROW, [np.arange(len(rows))]))
        if _ROW in marked.column_names:
            kept[np.asarray(marked[_ROW])] = True
            return kept if kept.sum() == count else None
    # It does not pass the rows' numbers on, so it is asked about ever smaller parts of the rows.
    spans = [(0, len(rows), count)]
    while spans:
        first, end, count = spans.pop()
        if count in (0, end - first):
            kept[first:end] = count > 0
            continue
        middle = (first + end) // 2
        halves = [(a, b, len(adapt(rows[a:b]))) for a, b in ((first, middle), (middle, end))]
        if count > end - first or halves[0][2] + halves[1][2] != count:
            return None
        spans += halves
    return kept
