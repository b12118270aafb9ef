"""Pickled records as Arrow tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stepform._core import DataError
from stepform.corpus._contract import NEXT_EPISODE, Part, Reader, Request, Table
from stepform.corpus._unpickle import load_plain

Record = dict[str, Any]

_KEYS = ("episode_index", "frame_index", "index")
_MOST_DEPTH = 8


def flattened(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Nested keys joined with dots, as in "observation.state"."""
    flat = {}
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

    Dicts in a list are episodes if their action has two or more axes, or if several columns have
    one axis whose length they share and that differs between dicts. `layout` says so outright.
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
        if isinstance(contents, dict) or self._are_episodes(list(records.values()), columns):
            return list(_episodes(records, columns, request.name))
        return [_table({c: _stacked(records, c, request.name) for c in columns})]

    def _are_episodes(self, records: list[Record], columns: list[str]) -> bool:
        values = [name for name in columns if name not in _KEYS]
        if self.layout is not None or not values:
            return self.layout == "episodes"
        action = next((name for name in ("action", "actions") if name in values), values[0])
        axes = len(_shape(records[0].get(action)))
        if axes != 1 or len(values) == 1:
            return axes > 1
        if len({_shape(record.get(action)) for record in records}) == 1:
            return False
        return all(
            len({_shape(record.get(name))[:1] for name in values}) == 1 for record in records
        )


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    return np.array(value, object).shape if isinstance(value, list | tuple) else ()


def _episodes(records: dict[int, Record], columns: list[str], name: str) -> Iterator[Part]:
    for place, (number, record) in enumerate(records.items()):
        arrays = {}
        for column in columns:
            where = f"{name}, record {number}: column '{column}'"
            if record.get(column) is None:
                raise DataError(f"{where} is missing")
            arrays[column] = _as_array(record[column], where)
        lengths = {column: len(array) for column, array in arrays.items() if array.ndim > 0}
        if len(set(lengths.values())) > 1:
            raise DataError(f"{name}, record {number}: the columns differ in length: {lengths}")
        frames = max(lengths.values(), default=1)
        if place > 0:
            yield NEXT_EPISODE
        yield _table({c: np.repeat(a, frames) if a.ndim == 0 else a for c, a in arrays.items()})


def _as_array(values: Any, where: str) -> NDArray[Any]:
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
    raise DataError(f"{where} does not hold numbers")


def _stacked(records: dict[int, Record], column: str, name: str) -> NDArray[Any]:
    return _as_array(
        [record.get(column) for record in records.values()], f"{name}: column '{column}'"
    )


def _table(arrays: dict[str, NDArray[Any]]) -> Table:
    import pyarrow as pa

    def column(array: NDArray[Any]) -> Any:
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
