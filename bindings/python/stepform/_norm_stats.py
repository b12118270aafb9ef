"""The statistics of one key."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stepform._arguments import Floats, small_array

PER_TIMESTAMP = "per_timestamp_"
_STATISTIC = re.compile(rf"({PER_TIMESTAMP})?(mean|std|min|max|count|q\d\d+(_\d+)?)")


def is_statistic(field: str) -> bool:
    return _STATISTIC.fullmatch(field) is not None


def quantile_of(field: str) -> float | None:
    """0.01 for "q01", and None for a field that is no quantile."""
    is_quantile = field.startswith("q") and is_statistic(field)
    return float(field[1:].replace("_", ".") + "e-2") if is_quantile else None


def _as_array(field: str, value: object) -> Floats:
    try:
        array = small_array(value)
    except ValueError:
        raise ValueError(f"{field} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ValueError(f"{field} must hold only numbers")
    numbers = array.astype(np.float64)
    is_count = field.endswith("count") and (abs(numbers) < 2**63).all() and not (numbers % 1).any()
    return array.astype(np.int64) if is_count else numbers


def _held(field: str, value: object) -> object:
    return _as_array(field, value) if value is not None and is_statistic(field) else value


class NormStats:
    """Statistics as attributes: `mean`, `std`, `min`, `max`, `count`, quantiles such as `q01`, and
    `per_timestamp_mean` and so on.

    They are held as float64 arrays, and one that is absent reads as None. Fields with any other
    name are kept as they are given. `vars(stats)` lists all that are there.
    """

    __slots__ = ("__dict__", "_chunk", "_column", "_fingerprint")
    _chunk: dict[str, object] | None  # The options of the chunk that they were made for, if known.
    _column: str | None  # The key under which a LeRobot or GR00T file held them, if one did.
    _fingerprint: str | None  # And the one that GR00T had for that key.

    def __init__(self, /, **fields: object) -> None:
        # Not through setattr: a file's fields may have any name, "__class__" too.
        vars(self).update({field: _held(field, value) for field, value in fields.items()})

    def __setattr__(self, field: str, value: object) -> None:
        super().__setattr__(field, _held(field, value))

    def __getattr__(self, field: str) -> Any:
        if is_statistic(field) or field in self.__slots__:
            return None
        raise AttributeError(f"NormStats has no field {field!r}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NormStats):
            return NotImplemented
        mine, theirs = vars(self), vars(other)
        return all(np.array_equal(mine.get(f, ()), theirs.get(f, ())) for f in _given(mine, theirs))

    def __repr__(self) -> str:
        shapes = (f"{field}={list(value.shape)}" for field, value in arrays_of(self).items())
        return f"NormStats({', '.join(shapes)})"


def _given(*fields: Mapping[str, object]) -> set[str]:
    return {name for some in fields for name, value in some.items() if value is not None}


def arrays_of(stats: object) -> dict[str, Floats]:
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


def own_mask(stats: object) -> list[bool] | None:
    """The dimensions that are normalized, where the statistics say so, as OpenVLA's do."""
    mask = stats.get("mask") if isinstance(stats, Mapping) else getattr(stats, "mask", None)
    return None if mask is None else [bool(flag) for flag in _as_array("mask", mask).flat]


def map_columns(stats: NormStats, change: Callable[[Floats], Floats]) -> NormStats:
    """Apply `change` to each field that has the dimensions as its last axis."""
    fields = arrays_of(stats).items()
    return NormStats(**{f: v if f.endswith("count") else change(v) for f, v in fields})


def of_dimensions(stats: NormStats, span: range) -> NormStats:
    return map_columns(stats, lambda values: values[..., span.start : span.stop])


def padded(stats: NormStats, width: int) -> NormStats:
    """Widened with zeros, std too, as openpi's own files are."""

    def pad(values: Floats) -> Floats:
        return np.pad(
            values, [(0, 0)] * (values.ndim - 1) + [(0, max(width - values.shape[-1], 0))]
        )

    return map_columns(stats, pad)


def only_pooled(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if not f.startswith(PER_TIMESTAMP)})


def only_per_timestamp(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if f.startswith(PER_TIMESTAMP)})


def steps_of(stats: NormStats) -> int | None:
    """The horizon of the per-timestamp fields."""
    fields = arrays_of(only_per_timestamp(stats)).values()
    return max((len(values) for values in fields if values.ndim == 2), default=None)
