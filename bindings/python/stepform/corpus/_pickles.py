"""Pickled records as Arrow tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepform._core import ACTION_COLUMNS, DataError
from stepform.corpus._contract import NEXT_EPISODE, Part, Reader, Request, Table
from stepform.corpus._faults import Doubt
from stepform.corpus._unpickle import load_plain

if TYPE_CHECKING:
    import pyarrow as pa

Record = dict[str, object]
_Key = TypeVar("_Key")

LAYOUT_ADVICE = 'say which with stepform.corpus.PickleCorpus(paths, layout="frames" or "episodes")'
_KEYS = ("episode_index", "frame_index", "index")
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


class PickleReader(Reader):
    """Reads a list of per-frame dicts, a list of per-episode dicts, or one dict of arrays.

    Whether the dicts in a list are frames or episodes is inferred from their shapes, with a warning
    or an error where those leave it open. `layout` says so outright.
    """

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
        main = [c for c in columns if not request._beside or c in (*request._beside, *_KEYS)]
        if (
            self._is_episode(records[0], main, request)
            if isinstance(contents, dict)
            else self._are_episodes(list(records.values()), main, request)
        ):
            return list(_episodes(records, columns, request.name))
        arrays = {}
        for column in columns:
            with _unless_unused(column):
                values = [record.get(column) for record in records.values()]
                arrays[column] = _as_array(values, f"{request.name}: column '{column}'")
        return [_table(arrays)]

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
        return [column for column, value in first.items() if _holds_numbers(value)]

    def _is_episode(self, record: Record, columns: list[str], request: Request) -> bool:
        """A lone dict is, unless it could as well be one frame and `layout` says that it is."""
        shapes = [_shape(record.get(name)) for name in columns if name not in _KEYS]
        is_open = len(set(shapes)) == 1 and len(shape := shapes[0]) == 1 and shape != (1,)
        if not is_open or any(_shape(record.get(key)) for key in _KEYS):
            return True
        if self.layout is None and len(shapes) > 1 and shape[0] <= _MOST_LIKELY_WIDTH:
            _doubt(request, f"its dict, of columns {list(shape)}, was read as an episode")
        return self.layout != "frames"

    def _are_episodes(self, records: list[Record], columns: list[str], request: Request) -> bool:
        values = [name for name in columns if name not in _KEYS]
        if self.layout is not None or not values:
            return self.layout == "episodes"
        action = next((name for name in ACTION_COLUMNS if name in values), values[0])
        first = {name: _shape(value) for name, value in records[0].items()}
        shape = first.get(action, ())
        if not shape or first.get("frame_index") == ():
            return False
        if len(shape) > 1:
            if len(records) > 1 and all(_shape(r.get(action))[:1] == (1,) for r in records):
                _doubt(request, f"each dict, with '{action}' {list(shape)}, was read as an episode")
            return True
        as_frames = f"each dict, with '{action}' {list(shape)}, was read as a frame"
        if any(first.get(name, ())[:1] != shape for name in values):
            # Recorders often keep the state after the last action too.
            longer = [s for name in values if (s := first.get(name, ()))[:1] == (shape[0] + 1,)]
            is_long = shape[0] > min(len(records), _MOST_LIKELY_WIDTH)
            if any(is_long or len(other) > 1 for other in longer):
                _doubt(request, as_frames)
            return False
        if shape != (1,) and any(first.get(key) == shape for key in _KEYS):
            return True
        if len({_shape(record.get(action)) for record in records}) > 1:
            return len(values) > 1 and all(
                len({_shape(record.get(name))[:1] for name in values}) == 1 for record in records
            )

        # Each column that is read could as well be a frame's values as an episode's frames.
        has_rows = [name for name, other in first.items() if other[:1] == shape and len(other) > 1]
        if shape[0] > _MOST_LIKELY_WIDTH or (shape != (1,) and set(has_rows) & set(values)):
            raise DataError(
                f"{request.name}: each dict, with '{action}' {list(shape)}, could be a frame or an "
                f"episode: {LAYOUT_ADVICE}"
            )
        if shape[0] > len(records) or (has_rows and shape[0] > _MOST_CHANNELS):
            _doubt(request, as_frames)
        return False


def _doubt(request: Request, how: str) -> None:
    request._doubts.append(Doubt("pickle_layout", f"{request.name}: {how}"))


def _holds_numbers(value: object) -> bool:
    """Other than pixels, which are bytes with three axes or more."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and (value.dtype != np.uint8 or value.ndim < 3)
    return isinstance(value, int | float)


def _unless_unused(column: str) -> AbstractContextManager[None]:
    """No chunk depends on `index`, so it never stops a reading."""
    return suppress(DataError) if column == "index" else nullcontext()


def _shape(value: object) -> tuple[int, ...]:
    """Of lists, by their first items."""
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    return (
        (len(value), *_shape(value[0] if value else None))
        if isinstance(value, list | tuple)
        else ()
    )


def _episodes(records: dict[int, Record], columns: list[str], name: str) -> Iterator[Part]:
    for place, (number, record) in enumerate(records.items()):
        arrays = {}
        for column in columns:
            where = f"{name}, record {number}: column '{column}'"
            with _unless_unused(column):
                if record.get(column) is None:
                    raise DataError(f"{where} is missing")
                arrays[column] = _as_array(record[column], where)
        lengths = {column: len(array) for column, array in arrays.items() if array.ndim > 0}
        if "index" in lengths and len(set(lengths.values())) > 1:
            del lengths["index"], arrays["index"]
        if len(set(lengths.values())) > 1:
            raise DataError(
                f"{name}, record {number}: the columns differ in length: {lengths}"
                + f"; if a dict is not an episode, {LAYOUT_ADVICE}" * (len(records) > 1)
            )
        frames = max(lengths.values(), default=1)
        if place > 0:
            yield NEXT_EPISODE
        yield _table({c: np.repeat(a, frames) if a.ndim == 0 else a for c, a in arrays.items()})


def _as_array(values: object, where: str) -> NDArray[np.generic]:
    """The rows as one array. If they will not stack, the first that differs is named."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufU":
            return array
    except ValueError:
        pass
    rows = values if isinstance(values, list | tuple) else [values]
    for row, value in enumerate(rows):
        if _shape(value) != _shape(rows[0]) and value is not None:
            raise DataError(
                f"{where}, row {row}: the shape is {_shape(value)}, after {_shape(rows[0])}"
            )
        if any(not isinstance(v, int | float | np.generic) for v in np.array(value, object).flat):
            raise DataError(f"{where}, row {row}: a value is missing, or is not a number")
    raise DataError(f"{where} does not hold rows of numbers that fit in 64 bits")


def _table(arrays: dict[str, NDArray[np.generic]]) -> Table:
    import pyarrow as pa

    def column(array: NDArray[np.generic]) -> "pa.Array":
        native = (
            np.float64
            if array.itemsize > 8 and array.dtype.kind == "f"
            else array.dtype.newbyteorder("=")
        )
        values = pa.array(np.ravel(array.astype(native, copy=False)))
        if array.ndim == 1:
            return values
        offsets = np.arange(len(array) + 1) * int(np.prod(array.shape[1:]))
        return pa.LargeListArray.from_arrays(offsets, values)

    return pa.table({name: column(array) for name, array in arrays.items()})
