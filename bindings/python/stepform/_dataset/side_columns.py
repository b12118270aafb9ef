"""The columns that nobody asked for, which LeRobot's and GR00T's statistics cover if they can."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stepform import _core
from stepform._dataset.columns import Columns
from stepform._dataset.contents import check_rows
from stepform._dataset.decode import Decoder, has_adapter, has_rows, is_read_by_column
from stepform._dataset.first_rows import row_shape
from stepform._dataset.sources import File
from stepform.corpus import NEXT_EPISODE, Reader
from stepform.corpus._faults import is_bad_file
from stepform.corpus._structs import numeric_columns

Shape: TypeAlias = tuple[int, ...]
# For each numeric column of a file: a row's shape, or its fault, or None if no row is read.
Verdicts: TypeAlias = dict[str, Shape | str | None]

_MOST_WIDTH = _core.MAX_WIDTH // 4


@dataclass(frozen=True)
class SideCheck:
    """Reads a file's numeric columns, other than the `excluded`, as their statistics would."""

    main: Columns
    episodes: Sequence[int] | None
    excluded: Collection[str]

    def __call__(self, file: File) -> Verdicts | None:
        """None if the file has no frames."""
        if (names := self._numeric_columns(file)) is None:
            return None
        return self._verdicts(file, [name for name in names if name not in self.excluded])

    def _numeric_columns(self, file: File) -> list[str] | None:
        reader, name = file.corpus.reader_for(file.unit), file.unit.name
        if is_read_by_column(file):
            return reader._numeric_columns(file.local_path(), name)
        parts = (part for piece in Decoder(self.main).in_turn(file) for part in piece.parts)
        if (rows := next(filter(has_rows, parts), None)) is None:
            return None
        stored = None
        if isinstance(reader, Reader) and not has_adapter(file.corpus):
            stored = reader._numeric_columns(file.local_path(), name)
        return list(dict.fromkeys([*numeric_columns(rows.schema), *(stored or ())]))

    def _verdicts(self, file: File, names: list[str]) -> Verdicts:
        try:
            return self._shapes(file, names) if names else {}
        except _core.DataError as error:
            if not is_bad_file(error):
                raise
            if len(names) == 1:
                return {names[0]: str(error)}
        half = len(names) // 2
        return self._verdicts(file, names[:half]) | self._verdicts(file, names[half:])

    def _shapes(self, file: File, names: list[str]) -> Verdicts:
        columns, name = Columns(tuple(names), beside=self.main.names), file.unit.name
        options = columns.native(self.episodes, finite=True)
        shapes: Verdicts = dict.fromkeys(names)
        row, episode = 0, file.number or 0
        decoder = Decoder(columns)
        for part in (part for piece in decoder.in_turn(file) for part in piece.parts):
            episode += part is NEXT_EPISODE
            if not has_rows(part) or row == file.rows:
                continue
            rows = part if file.rows is None else part.slice(0, file.rows - row)
            found = {column: row_shape(rows, column) for column in names}
            for column, shape in found.items():
                if math.prod(shape) > _MOST_WIDTH:
                    raise _core.DataError(f"its shape, {shape}, is too wide to summarize")
                if shapes[column] not in (None, shape):
                    raise _core.DataError(f"{name}, row {row}: the rows change in width")
            if check_rows(rows, options, name, row, episode):
                shapes |= found
            row += rows.num_rows
        return shapes


def usable(files: Iterable[tuple[str, Verdicts]]) -> tuple[dict[str, Shape], dict[str, str]]:
    """From each file's name and verdicts: the columns that all agree on, and the others' faults."""
    shapes: dict[str, Shape] = {}
    faults: dict[str, str] = {}
    first: tuple[str, Verdicts] | None = None
    for name, verdicts in files:
        first = first or (name, verdicts)
        for column in first[1] | verdicts:
            verdict = verdicts.get(column, f"{name} has no such numbers")
            if column not in first[1]:
                verdict = f"{first[0]} has no such numbers"
            if isinstance(verdict, tuple) and verdict != shapes.setdefault(column, verdict):
                verdict = f"its shape is {verdict} in {name}, and {shapes[column]} elsewhere"
            if isinstance(verdict, str):
                faults.setdefault(column, verdict)
    shapes = {column: shape for column, shape in shapes.items() if column not in faults}
    while sum(map(math.prod, shapes.values())) > _core.MAX_WIDTH:
        widest = max(shapes, key=lambda column: math.prod(shapes[column]))
        faults[widest] = f"its shape, {shapes.pop(widest)}, is too wide beside the other columns"
    return shapes, faults
