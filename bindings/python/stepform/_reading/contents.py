"""A look into one file before the real work: which episodes it holds, and whether it is bad."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from stepform import _core, tracing
from stepform._reading.columns import Columns
from stepform._reading.decode import Decoder, has_rows, is_read_by_column
from stepform._reading.first_rows import row_shape
from stepform._reading.sources import File
from stepform.corpus import NEXT_EPISODE
from stepform.corpus._contract import Table
from stepform.corpus._faults import is_bad_file

if TYPE_CHECKING:
    import pyarrow as pa

_KEYS = ("episode_index", "frame_index")


@dataclass(frozen=True)
class Contents:
    """What one file holds, in plain values. A resume folder stores them under these names."""

    # (episode, rows) as stored. Without episode_index, episodes count from the file's first.
    runs: list[list[int]] = field(default_factory=list)
    numbered: bool = False
    places: int = 1  # The episode numbers that a file without episode_index takes up.
    values_per_frame: int = 0
    malformed: int = 0
    declined: int = 0
    error: str | None = None
    widths: Sequence[int] = ()  # Of each column. They add up to `values_per_frame`.
    not_finite: str | None = None  # Where it has NaN or infinity, until that has been judged.


def examine(columns: Columns, validate: bool, file: File) -> Contents:
    """With `validate`, the values are converted too, and a bad file gives an `error`."""
    with tracing.span("stepform.examine", unit=file.id, bytes=file.size):
        try:
            return _examine(columns, validate, file)
        except (_core.DataError, OSError) as error:
            if not validate or not is_bad_file(error):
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


def _examine(columns: Columns, validate: bool, file: File) -> Contents:
    import pyarrow as pa

    def episode_index_only(available: list[str], name: str) -> list[str]:
        return [column for column in columns.select(available, name) if column == "episode_index"]

    select = episode_index_only if not validate and is_read_by_column(file) else columns.select
    name, read = file.unit.name, columns.actions + columns.state
    runs, keys = [], []
    widths: list[int] = []
    not_finite = None
    row = record = malformed = declined = 0
    for piece in Decoder(select, beside=columns.beside).decode([file]):
        for part in piece.parts:
            record += part is NEXT_EPISODE
            if not has_rows(part):
                continue
            if validate:
                part = columns.renamed(part)
                not_finite = _validate(part, columns, name, row, not_finite)
                found = [math.prod(row_shape(part, column)) for column in read]
                if found != (widths := widths or found):
                    raise _core.DataError(f"{name}, row {row}: the rows change in width")
            row += part.num_rows
            if "episode_index" in (names := part.schema.names):
                numbers = part.select([key for key in _KEYS if key in names])
                keys.append(numbers if isinstance(numbers, pa.Table) else pa.table(numbers))
            else:
                runs.append([record, part.num_rows])
        malformed += piece.counts.malformed
        declined += piece.counts.declined
    if keys and runs:
        raise _core.DataError(f"{name}: only some of the rows have an 'episode_index'")
    if keys:
        runs = _runs(
            pa.concat_tables(keys, promote_options="permissive") if keys[1:] else keys[0], name
        )
    return Contents(
        runs, bool(keys), record + 1, sum(widths), malformed, declined, None, widths, not_finite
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


def _runs(keys: "pa.Table", name: str) -> list[list[int]]:
    reader = _core.EpisodeReader(Columns(("episode_index",)).native())
    reader.begin_source(name, 0, 0)
    reader.append(keys)
    reader.finish()  # Refuses keys that are null or not whole, and frames that repeat.
    episodes = np.asarray(keys["episode_index"])
    if episodes.dtype == object:  # Lists of one number, or decimals.
        episodes = np.hstack(list(episodes))
    episodes = episodes.astype(np.int64)
    bounds = [0, *((episodes[1:] != episodes[:-1]).nonzero()[0] + 1).tolist(), len(episodes)]
    numbers = episodes[bounds[:-1]].tolist()
    return [[n, end - first] for n, first, end in zip(numbers, bounds, bounds[1:], strict=False)]
