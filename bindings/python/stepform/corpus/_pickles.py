"""Pickled records as Arrow tables."""

import itertools
import pickletools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from stepform._core import ACTION_COLUMNS, DataError, PickledRecords, PickleLayout, is_optional
from stepform._messages import refuse
from stepform.corpus._contract import GAP, NEXT_EPISODE, Part, Reader, Request
from stepform.corpus._readers import Values
from stepform.corpus._unpickle import load_plain

if TYPE_CHECKING:
    import pyarrow as pa

Record = dict[str, object]
_Key = TypeVar("_Key")

_MOST_DEPTH = 8
_LONGEST_NAME = 256  # Longer bytes may be a picture.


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


class PickleReader(Reader):
    """Reads a list of per-frame dicts, a list of per-episode dicts, or one dict of arrays.

    Whether the dicts in a list are frames or episodes is inferred from their shapes. Where those
    leave it open, the file is refused. `layout` says so outright.
    """

    file_kind = "pickle"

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
        said = None if self.layout is None else self.layout == "episodes"
        rules = PickleLayout(
            request.name, request._named, request._beside, [*request.accepted], said
        )
        shapes = _shapes(list(records.values()), is_lone=isinstance(contents, dict))
        columns = rules.readable(columns, shapes)
        if rules.are_episodes(shapes, columns):
            return list(_episodes(records, columns, request, rules))
        return list(_frames(records, columns, request))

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


def holds_frames(path: Path) -> bool:
    """Whether a pickle is a recording, since settings and statistics are pickled too."""
    with suppress(DataError, OSError):
        contents = load_plain(path, str(path))
        if isinstance(contents, dict):
            return any(_shape_of(contents.get(column)) for column in ACTION_COLUMNS)
        return isinstance(contents, list | tuple) and dict in map(type, contents)
    return False


def _shapes(records: list[Record], is_lone: bool) -> PickledRecords:
    numbers = [record.get("episode_index") for record in records[:2]]
    are_numbers = len(numbers) == 2 and all(isinstance(n, int | np.integer) for n in numbers)
    return PickledRecords(
        {name: _shape_of(value) for name, value in records[0].items()},
        lambda column: [_shape_of(record.get(column)) for record in records],
        lambda column: _numbers_in(records[0][column]),
        len(records),
        is_lone,
        bool(are_numbers and numbers[0] == numbers[1]),
    )


def _numbers_in(vector: object) -> list[float]:
    with suppress(TypeError, ValueError, OverflowError):
        return [float(number) for number in np.asarray(vector, np.float64)]
    return []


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
            if not is_optional(column, request._named):
                raise
            rows = values if isinstance(values, list | tuple) else [values]
            if column == "timestamp" and any(row is not None for row in rows):
                remedy = "store one time in each row, or rename the column"
                problem = f"{error}, so a pause or another rate would go unseen: {remedy}"
                refuse("episodes", problem, request.accepted)
    return arrays


def _shape_of(value: object) -> tuple[int, ...]:
    """Of lists, by their first items."""
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    if isinstance(value, list | tuple):
        return (len(value), *_shape_of(value[0] if value else None))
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


def _episodes(
    records: dict[int, Record], columns: list[str], request: Request, rules: PickleLayout
) -> Iterator[Part]:
    for place, (number, record) in enumerate(records.items()):
        where = f"{request.name}, record {number}"
        arrays = _arrays({column: record.get(column) for column in columns}, where, request)
        lengths = [(column, len(array)) for column, array in arrays.items() if array.ndim > 0]
        frames = rules.frames_of(lengths, where, len(records) > 1)
        if place > 0:
            yield NEXT_EPISODE
        kept = {c: a for c, a in arrays.items() if not a.ndim or len(a) - frames in (0, 1)}
        yield _table({c: a[:frames] if a.ndim else a.repeat(frames) for c, a in kept.items()})


def _as_array(values: object, where: str) -> Values:
    """The rows as one array. If they will not stack, the first that differs is named."""
    if values is None:
        raise DataError(f"{where} is missing")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufU" or (
            array.dtype.kind == "S" and array.itemsize <= _LONGEST_NAME
        ):
            return array
    except ValueError:
        pass
    rows = values if isinstance(values, list | tuple) else [values]
    for row, value in enumerate(rows):
        if _shape_of(value) != _shape_of(rows[0]) and value is not None:
            raise DataError(
                f"{where}, row {row}: the shape is {_shape_of(value)}, after {_shape_of(rows[0])}"
            )
        if any(not isinstance(v, int | float | np.generic) for v in np.array(value, object).flat):
            raise DataError(f"{where}, row {row}: a value is missing, or is not a number")
    raise DataError(f"{where} does not hold rows of numbers that fit in 64 bits")


def _table(arrays: dict[str, Values]) -> "pa.Table":
    import pyarrow as pa

    def column(array: Values) -> "pa.Array":
        is_long_double = array.dtype.kind == "f" and array.itemsize > 8
        native = np.float64 if is_long_double else array.dtype.newbyteorder("=")
        values = pa.array(np.ravel(array.astype(native, copy=False)))
        if array.ndim == 1:
            return values
        offsets = np.arange(len(array) + 1) * int(np.prod(array.shape[1:]))
        return pa.LargeListArray.from_arrays(offsets, values)

    return pa.table({name: column(array) for name, array in arrays.items()})
