"""The first rows of a run's data, which settle its columns and show their shapes."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.decode import Decoder, Piece, has_rows, selected
from stepform._dataset.sources import File, Stream
from stepform.corpus import NEXT_EPISODE
from stepform.corpus._contract import Table


@dataclass(frozen=True)
class FirstRows:
    columns: Columns
    available: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]  # Of the columns that are read.
    is_numbered: bool  # Whether anything but the ends of files tells episodes apart.


def row_shape(rows: Table, column: str) -> tuple[int, ...]:
    """Of the first row that is not null. A scalar's is (1,)."""
    import pyarrow as pa

    values = rows[column]
    if values.null_count == len(values) or not pa.types.is_nested(
        getattr(values.type, "storage_type", values.type)
    ):
        return (1,)
    value = next((row.as_py() for row in values if row.is_valid), None)
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return tuple(shape) or (1,)


class _Chooser:
    """Settles the columns when it is first asked for them."""

    def __init__(self, choice: ColumnChoice | Columns) -> None:
        self._choice = choice
        self._available: tuple[str, ...] = ()

    def select(self, available: list[str], name: str) -> list[str]:
        self._available = self._available or tuple(map(str, available))
        if isinstance(self._choice, ColumnChoice):
            self._choice = self._choice.among(available, name)
        return self._choice.select(available, name)

    def first_rows(self, rows: Table, is_numbered: bool) -> FirstRows:
        columns = self._choice
        assert isinstance(columns, Columns)
        rows = columns.renamed(rows)
        shapes = {name: row_shape(rows, name) for name in columns.actions + columns.state}
        is_numbered = is_numbered or "episode_index" in self._available
        return FirstRows(columns, self._available, shapes, is_numbered)


def of_file(file: File, choice: ColumnChoice | Columns) -> tuple[FirstRows, Piece] | None:
    """With the piece that was decoded for them, which can still be read whole. None if empty."""
    chooser = _Chooser(choice)
    sought = choice.sought if isinstance(choice, ColumnChoice) else choice
    for piece in Decoder(sought, select=chooser.select, settled=False).in_turn(file):
        parts, seen = iter(piece.parts), []
        for part in parts:
            seen.append(part)
            if has_rows(part):
                seen += itertools.islice(parts, 1)
                piece.parts = itertools.chain(seen, parts)
                has_records = any(other is NEXT_EPISODE for other in seen)
                return chooser.first_rows(part, has_records or file.number is not None), piece
    return None


def of_streams(streams: Iterable[Stream], choice: ColumnChoice) -> FirstRows | None:
    for stream in streams:
        if (batch := stream.peek()) is not None:
            chooser = _Chooser(choice)
            return chooser.first_rows(selected(batch, chooser.select, stream.name), False)
    return None
