"""Users' options, checked and turned into the native module's."""

import enum
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays import host_integers, to_numpy

Booleans: TypeAlias = Sequence[bool] | NDArray[np.bool_]
Integers: TypeAlias = Sequence[int] | NDArray[np.integer]


_Choice = TypeVar("_Choice", bound=enum.Enum)


def choose(choices: type[_Choice], name: str, value: str) -> _Choice:
    if value not in choices.__members__:
        raise ValueError(f"{name} must be one of {', '.join(choices.__members__)}, not {value!r}")
    return choices[value]


def integer(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 2**63:
        raise ValueError(f"{name} is out of range: {number}")
    return number


def native_window(horizon: int, first_step: int, hold_window: int) -> _core.ChunkWindow:
    return _core.ChunkWindow(
        integer(horizon, "horizon"),
        integer(first_step, "first_step"),
        integer(hold_window, "hold_window"),
    )


def booleans(values: Booleans, name: str) -> list[bool]:
    """Integers are refused: [0, 1] could be two flags, or the first two dimensions."""
    array = to_numpy(values)
    if array.ndim != 1 or (array.dtype != np.bool_ and array.size > 0):
        raise TypeError(f"{name} must be one boolean per dimension, not {values!r}")
    flags: list[bool] = array.tolist()
    return flags


def native_delta(delta: Booleans | None, state_index: Integers | None) -> _core.Delta:
    return _core.Delta(
        [] if delta is None else booleans(delta, "delta"),
        [] if state_index is None else host_integers(state_index, "state_index").tolist(),
    )
