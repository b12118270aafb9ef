"""The statistics of one key."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepform._arrays import to_numpy

PER_TIMESTAMP = "per_timestamp_"
_STATISTIC = re.compile(rf"({PER_TIMESTAMP})?(mean|std|min|max|count|q\d\d+(_\d+)?)")


def is_statistic(field: str) -> bool:
    return _STATISTIC.fullmatch(field) is not None


def _as_array(field: str, value: Any) -> NDArray[Any]:
    try:
        array = to_numpy(value)
    except ValueError:
        raise ValueError(f"{field} has rows of different lengths") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{field} must hold only numbers")
    numbers = array.astype(np.float64)
    is_count = field.endswith("count") and (abs(numbers) < 2**63).all() and not (numbers % 1).any()
    return array.astype(np.int64) if is_count else numbers


def _held(field: str, value: Any) -> Any:
    return _as_array(field, value) if value is not None and is_statistic(field) else value


class NormStats:
    """Statistics as attributes: `mean`, `std`, `min`, `max`, `count`, quantiles such as `q01`, and
    `per_timestamp_mean` and so on.

    They are held as float64 arrays, and one that is absent reads as None. Fields with any other
    name are kept as they are given. `vars(stats)` lists all that are there.
    """

    # `_column` is the key under which a LeRobot or GR00T file held these, if one did.
    __slots__ = ("__dict__", "_column")

    def __init__(self, /, **fields: Any) -> None:
        self._column: str | None = None
        # Not through setattr: a file's fields may have any name, "__class__" too.
        vars(self).update({field: _held(field, value) for field, value in fields.items()})

    def __setattr__(self, field: str, value: Any) -> None:
        super().__setattr__(field, _held(field, value))

    def __getattr__(self, field: str) -> Any:
        if is_statistic(field):
            return None
        raise AttributeError(f"NormStats has no field {field!r}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NormStats):
            return NotImplemented
        mine: Any = vars(self)
        theirs: Any = vars(other)
        return all(np.array_equal(mine.get(field), theirs.get(field)) for field in mine | theirs)

    def __repr__(self) -> str:
        shapes = (f"{field}={list(value.shape)}" for field, value in arrays_of(self).items())
        return f"NormStats({', '.join(shapes)})"


def arrays_of(stats: Any) -> dict[str, NDArray[Any]]:
    """The statistics in a NormStats, a mapping, or any object that has them as attributes."""
    if isinstance(stats, Mapping):
        values = {field: value for field, value in stats.items() if is_statistic(str(field))}
    else:
        values = {field: getattr(stats, field) for field in dir(stats) if is_statistic(field)}
    return {
        field: _as_array(field, value)
        for field, value in values.items()
        if value is not None and not callable(value)
    }


def map_columns(stats: NormStats, change: Callable[[NDArray[Any]], NDArray[Any]]) -> NormStats:
    """Apply `change` to each field that has the dimensions as its last axis."""
    fields = arrays_of(stats).items()
    return NormStats(**{f: v if f.endswith("count") else change(v) for f, v in fields})


def only_pooled(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if not f.startswith(PER_TIMESTAMP)})


def only_per_timestamp(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if f.startswith(PER_TIMESTAMP)})
