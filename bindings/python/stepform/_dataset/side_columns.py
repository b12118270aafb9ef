"""The numeric columns beside the actions and the state, which some statistics files cover."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from stepform import _core
from stepform._dataset.adapt import has_adapter
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Decoder, first_rows, has_rows, is_read_by_column
from stepform._dataset.sources import File
from stepform._dataset.survey import Contents
from stepform.corpus import Reader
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
    episodes: Collection[int] | None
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
        columns = Columns(tuple(names), accept=self.main.accept, beside=self.main.all_names)
        if (first := first_rows(file, columns)) is None:
            return dict.fromkeys(names)
        for shape in first.shapes.values():
            if math.prod(shape) > _MOST_WIDTH:
                raise _core.DataError(f"its shape, {shape}, is too wide to summarize")
        contents = Contents.of(file, Decoder(columns).decode([file], first.piece), columns)
        start = 0 if contents.is_numbered else file.first_episode or 0

        def is_read(episode: int) -> bool:
            is_wanted = self.episodes is None or start + episode in self.episodes
            return is_wanted and start + episode not in file.left_out

        for episode in filter(is_read, contents.faults):
            raise _core.DataError(contents.faults[episode].problem)
        return {**first.shapes} if any(map(is_read, contents.runs[:, 0])) else dict.fromkeys(names)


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
