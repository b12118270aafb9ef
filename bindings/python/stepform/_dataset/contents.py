"""A look into one file before the real work: which episodes it holds, and whether it is bad."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepform import _core, tracing
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Decoder, has_rows, is_read_by_column
from stepform._dataset.first_rows import row_shape
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.numbers import Numbers, with_episode
from stepform._dataset.sources import File
from stepform.corpus import NEXT_EPISODE
from stepform.corpus._contract import Table
from stepform.corpus._faults import is_bad_file


@dataclass(frozen=True)
class Contents:
    """What one file holds, in plain values. A resume folder stores them under these names."""

    # (episode, rows). Without episode_index, episodes count from the file's first. The runs are as
    # stored under `max_frames`, which cuts by them, and else an episode's may be added up.
    runs: list[list[int]] = field(default_factory=list)
    numbered: bool = False
    places: int = 1  # The episode numbers that a file without episode_index takes up.
    values_per_frame: int = 0
    malformed: int = 0
    declined: int = 0
    error: str | None = None
    widths: Sequence[int] = ()  # Of each column. They add up to `values_per_frame`.
    not_finite: str | None = None  # Where it has NaN or infinity, until that has been judged.


def examine(columns: Columns, reading: ReadSpec, file: File) -> Contents:
    """With `skip_bad`, the values are converted too, and a bad file gives an `error`."""
    with tracing.span("stepform.examine", unit=file.id, bytes=file.size):
        try:
            return _examine(columns, reading.skip_bad, reading.max_frames is not None, file)
        except (_core.DataError, OSError) as error:
            if not reading.skip_bad or not is_bad_file(error):
                raise
            return Contents(error=reason(error, file.unit.name))


def reason(error: Exception, name: str) -> str:
    """Why the file `name` is bad, with that name."""
    text = getattr(error, "strerror", None) or str(error)
    return text if text.startswith(name) else f"{name}: {text}"


def check_rows(
    rows: Table, options: _core.ReadOptions, name: str, first_row: int, episode: int = 0
) -> bool:
    """Raises DataError as a reading would. Gives whether any row is of the wanted episodes."""
    reader = _core.EpisodeReader(options)
    reader.begin_source(name, 0, episode)
    reader.skip(first_row)
    reader.append(rows)
    return reader.frames > 0


def _examine(columns: Columns, validate: bool, is_cut: bool, file: File) -> Contents:
    def episode_index_only(available: list[str], name: str) -> list[str]:
        return [column for column in columns.select(available, name) if column == "episode_index"]

    select = episode_index_only if not validate and is_read_by_column(file) else columns.select
    name, read = file.unit.name, columns.actions + columns.state
    runs, numbers = [], Numbers(name, is_cut)
    widths: list[int] = []
    not_finite: str | None = None
    row = record = malformed = declined = 0
    for piece in Decoder(columns, select=select).decode([file]):
        for part in piece.parts:
            record += part is NEXT_EPISODE
            if not has_rows(part):
                continue
            if validate:
                part = columns.renamed(part)
                earlier, not_finite = not_finite, _validate(part, columns, name, row, not_finite)
                if not_finite and not earlier and piece.has_own_numbering:
                    not_finite = with_episode(not_finite, part, row)
                found = [math.prod(row_shape(part, column)) for column in read]
                if found != (widths := widths or found):
                    raise _core.DataError(f"{name}, row {row}: the rows change in width")
            if "episode_index" in part.schema.names:
                numbers.add(part, row)
            else:
                runs.append([record, part.num_rows])
            row += part.num_rows
        malformed += piece.counts.malformed
        declined += piece.counts.declined
    if numbers.frames and runs:
        raise _core.DataError(f"{name}: only some of the rows have an 'episode_index'")
    runs, is_numbered = runs or numbers.runs(), bool(numbers.frames)
    return Contents(
        runs, is_numbered, record + 1, sum(widths), malformed, declined, None, widths, not_finite
    )


def _validate(
    rows: Table, columns: Columns, name: str, row: int, not_finite: str | None
) -> str | None:
    """Gives the file's first NaN or infinity so far. Any other fault is raised."""
    if not_finite is None:
        try:
            check_rows(rows, columns.native(finite=True), name, row)
            return None
        except _core.DataError as error:
            not_finite = str(error)
    check_rows(rows, columns.native(), name, row)
    return not_finite
