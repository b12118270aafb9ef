"""Pickled records as Arrow tables."""

import itertools
import pickletools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepform._core import ACTION_COLUMNS, DataError
from stepform._messages import refuse
from stepform.corpus._arrow import Values
from stepform.corpus._contract import (
    GAP,
    KEYS,
    NEXT_EPISODE,
    FileReader,
    Part,
    Request,
    is_optional,
)
from stepform.corpus._unpickle import load_plain

if TYPE_CHECKING:
    import pyarrow as pa

Record = dict[str, object]
_Key = TypeVar("_Key")

_LAYOUT_ADVICE = 'say which with stepform.corpus.PickleCorpus(paths, layout="frames" or "episodes")'
_MOST_DEPTH = 8
_MOST_LIKELY_WIDTH = 128  # A humanoid with both hands has fewer joints.
_MOST_CHANNELS = 4  # An image's first axis may match a narrow action by chance.


def flattened(record: Mapping[_Key, object], prefix: str = "", depth: int = 0) -> Record:
    """Nested keys joined with dots, as in "observation.state"."""
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < _MOST_DEPTH:
            flat.update(flattened(value, f"{prefix}{key}.", depth + 1))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def lacks(record: Record, required: Sequence[str]) -> bool:
    return any(record.get(name) is None for name in required)


class PickleReader(FileReader):
    """Reads a list of per-frame dicts, a list of per-episode dicts, or one dict of arrays.

    Whether the dicts in a list are frames or episodes is inferred from their shapes. Where those
    leave it open, the file is refused. `layout` says so outright.
    """

    file_kind, suffixes = "pickle", (".pkl", ".pickle", ".p")

    def __init__(self, layout: Literal["frames", "episodes"] | None = None) -> None:
        if layout not in (None, "frames", "episodes"):
            raise ValueError(f"layout must be 'frames' or 'episodes', not {layout!r}")
        self.layout = layout

    def read(self, path: Path, request: Request) -> list[Part]:
        contents = load_plain(path, request.name)
        items = [contents] if isinstance(contents, dict) else contents
        if not isinstance(items, list | tuple):
            kind = type(contents).__name__
            raise DataError(f"{request.name}: this holds a {kind}, not a dict or a list of dicts")
        records = {}
        for number, item in enumerate(items):
            if not isinstance(item, dict) and not request.required:
                raise DataError(
                    f"{request.name}, record {number}: this is a {type(item).__name__}, not a dict"
                )
            record = flattened(item) if isinstance(item, dict) else {}
            if lacks(record, request.required):
                request.malformed += 1
            else:
                records[number] = record
        if not records:
            return []

        columns = request.select(list(dict.fromkeys(key for r in records.values() for key in r)))
        first = next(iter(records.values()))  # Its `frame` may be a picture.
        columns = [
            c for c in columns if not (shape_of(first.get(c))[2:] and is_optional(c, request))
        ]
        deciding = (*request._beside, *KEYS) if request._beside else columns
        main = [c for c in columns if c in deciding and (c in KEYS or not is_optional(c, request))]
        if isinstance(contents, dict):
            are_episodes = self._is_episode(records[0], main, request)
        else:
            are_episodes = self._are_episodes(list(records.values()), main, request)
        return list((_episodes if are_episodes else _frames)(records, columns, request))

    def check_whole(self, path: Path) -> None:
        """It ends with the opcode STOP. Listing the opcodes runs none of them."""
        with path.open("rb") as file:
            for _ in pickletools.genops(file):
                pass

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        """Each is judged by the first value that it has."""
        if type(self).read is not PickleReader.read:  # The file may be of another kind.
            return None
        contents = load_plain(path, name)
        first: Record = {}
        for item in contents if isinstance(contents, list | tuple) else [contents]:
            for column, value in flattened(item).items() if isinstance(item, dict) else ():
                if value is not None:
                    first.setdefault(column, value)
        return [column for column, value in first.items() if holds_numbers(value)]

    def _is_episode(self, record: Record, columns: list[str], request: Request) -> bool:
        """A lone dict is, unless it could as well be one frame and `layout` says that it is."""
        shapes = [shape_of(record.get(name)) for name in columns if name not in KEYS]
        is_open = len(set(shapes)) == 1 and len(shape := shapes[0]) == 1 and shape != (1,)
        if not is_open or any(shape_of(record.get(key)) for key in KEYS):
            return True
        if self.layout is None and len(shapes) > 1 and shape[0] <= _MOST_LIKELY_WIDTH:
            _refuse(request, f"its dict, of columns {list(shape)},", "an episode")
        return self.layout != "frames"

    def _are_episodes(self, records: list[Record], columns: list[str], request: Request) -> bool:
        values = [name for name in columns if name not in KEYS]
        if self.layout is not None or not values:
            return self.layout == "episodes"
        action = _lead(values, request)
        first = {name: shape_of(value) for name, value in records[0].items()}
        shape = first.get(action, ())
        subject = f"each dict, with '{action}' {list(shape)},"
        if not shape or first.get("frame_index") == ():
            return False
        if len(shape) > 1:
            if len(records) > 1 and all(shape_of(r.get(action))[:1] == (1,) for r in records):
                _refuse(request, subject, "an episode")
            return True
        if len({shape_of(record.get(action)) for record in records}) > 1:
            if len(values) > 1 or any(first.get(key) == shape for key in KEYS):
                return all(_has_a_row_each(record, action, values) for record in records)
            return False
        if any(first.get(name, ())[:1] != shape for name in values):
            longer = [s for name in values if (s := first.get(name, ()))[:1] == (shape[0] + 1,)]
            is_long = shape[0] > min(len(records), _MOST_LIKELY_WIDTH)
            has_last_state = any(is_long or len(other) > 1 for other in longer)
            if has_last_state and not _share_an_episode(records):
                _refuse(request, subject, "a frame")
            return False
        if shape != (1,) and any(first.get(key) == shape for key in KEYS):
            return True

        # Each column that is read could as well be a frame's values as an episode's frames.
        has_rows = [name for name, other in first.items() if other[:1] == shape and len(other) > 1]
        if shape[0] > _MOST_LIKELY_WIDTH or (shape != (1,) and set(has_rows) & set(values)):
            raise DataError(_either(request, subject))
        is_unlikely = shape[0] > len(records) or (has_rows and shape[0] > _MOST_CHANNELS)
        if is_unlikely and not _share_an_episode(records):
            _refuse(request, subject, "a frame")
        return False


def holds_frames(path: Path) -> bool:
    """Whether a pickle is a recording, since settings and statistics are pickled too."""
    with suppress(DataError, OSError):
        contents = load_plain(path, str(path))
        if isinstance(contents, dict):
            return any(shape_of(contents.get(column)) for column in ACTION_COLUMNS)
        return isinstance(contents, list | tuple) and dict in map(type, contents)
    return False


def _lead(columns: Sequence[str], request: Request) -> str:
    """The first of the actions, whose rows are an episode's frames."""
    return next(c for c in (*request._named[:1], *ACTION_COLUMNS, *columns) if c in columns)


def _has_a_row_each(record: Record, action: str, columns: Sequence[str]) -> bool:
    """Whether the columns are as long as the action, or also have the state after the last one."""
    frames, *lengths = (sum(shape_of(record.get(name))[:1]) for name in (action, *columns))
    return all(length - frames in (0, 1) for length in lengths)


def _share_an_episode(records: Sequence[Record]) -> bool:
    numbers = [record.get("episode_index") for record in records[:2]]
    are_numbers = len(numbers) == 2 and all(isinstance(n, int | np.integer) for n in numbers)
    return are_numbers and numbers[0] == numbers[1]


def _either(request: Request, subject: str) -> str:
    return f"{request.name}: {subject} could be a frame or an episode: {_LAYOUT_ADVICE}"


def _refuse(request: Request, subject: str, guess: str) -> None:
    refuse("episodes", f"{_either(request, subject)}. It would be {guess}", request.accepted)


def holds_numbers(value: object) -> bool:
    """Other than pixels, which are bytes with three axes or more."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and (value.dtype != np.uint8 or value.ndim < 3)
    return isinstance(value, int | float)


def _arrays(columns: Mapping[str, object], where: str, request: Request) -> dict[str, Values]:
    """An optional column that is no array is left out, but times are not left out unasked."""
    arrays = {}
    for column, values in columns.items():
        try:
            arrays[column] = _as_array(values, f"{where}: column '{column}'")
        except DataError as error:
            if not is_optional(column, request):
                raise
            rows = values if isinstance(values, list | tuple) else [values]
            if column == "timestamp" and any(row is not None for row in rows):
                remedy = "store one time in each row, or rename the column"
                problem = f"{error}, so a pause or another rate would go unseen: {remedy}"
                refuse("episodes", problem, request.accepted)
    return arrays


def shape_of(value: object) -> tuple[int, ...]:
    """Of lists, by their first items."""
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    if isinstance(value, list | tuple):
        return (len(value), *shape_of(value[0] if value else None))
    return ()


def _frames(records: dict[int, Record], columns: list[str], request: Request) -> Iterator[Part]:
    """Where records between them were dropped, the frames have a gap."""
    values = {column: [record.get(column) for record in records.values()] for column in columns}
    table = _table(_arrays(values, request.name, request))
    gaps = np.flatnonzero(np.diff(list(records)) > 1) + 1
    for first, stop in itertools.pairwise([0, *gaps.tolist(), len(records)]):
        if first > 0:
            yield GAP
        yield table[first:stop]


def _episodes(records: dict[int, Record], columns: list[str], request: Request) -> Iterator[Part]:
    for place, (number, record) in enumerate(records.items()):
        where = f"{request.name}, record {number}"
        arrays = _arrays({column: record.get(column) for column in columns}, where, request)
        lengths = {column: len(array) for column, array in arrays.items() if array.ndim > 0}
        needed = [column for column in lengths if not is_optional(column, request)]
        frames = lengths[_lead(needed, request)] if needed else 1
        odd = {column for column, length in lengths.items() if length - frames not in (0, 1)}
        if odd.intersection(needed):
            raise DataError(
                f"{where}: the columns differ in length: { {c: lengths[c] for c in needed} }"
                + f"; if a dict is not an episode, {_LAYOUT_ADVICE}" * (len(records) > 1)
            )
        if place > 0:
            yield NEXT_EPISODE
        kept = {column: array for column, array in arrays.items() if column not in odd}
        yield _table({c: a[:frames] if a.ndim else a.repeat(frames) for c, a in kept.items()})


def _as_array(values: object, where: str) -> NDArray[np.generic]:
    """The rows as one array. If they will not stack, the first that differs is named."""
    if values is None:
        raise DataError(f"{where} is missing")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufU":
            return array
    except ValueError:
        pass
    rows = values if isinstance(values, list | tuple) else [values]
    for row, value in enumerate(rows):
        if shape_of(value) != shape_of(rows[0]) and value is not None:
            raise DataError(
                f"{where}, row {row}: the shape is {shape_of(value)}, after {shape_of(rows[0])}"
            )
        if any(not isinstance(v, int | float | np.generic) for v in np.array(value, object).flat):
            raise DataError(f"{where}, row {row}: a value is missing, or is not a number")
    raise DataError(f"{where} does not hold rows of numbers that fit in 64 bits")


def _table(arrays: dict[str, NDArray[np.generic]]) -> "pa.Table":
    import pyarrow as pa

    def column(array: NDArray[np.generic]) -> "pa.Array":
        is_long_double = array.dtype.kind == "f" and array.itemsize > 8
        native = np.float64 if is_long_double else array.dtype.newbyteorder("=")
        values = pa.array(np.ravel(array.astype(native, copy=False)))
        if array.ndim == 1:
            return values
        offsets = np.arange(len(array) + 1) * int(np.prod(array.shape[1:]))
        return pa.LargeListArray.from_arrays(offsets, values)

    return pa.table({name: column(array) for name, array in arrays.items()})
