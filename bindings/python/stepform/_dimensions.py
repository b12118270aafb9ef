"""Options that pick action dimensions."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays import host_integers, to_numpy

Booleans: TypeAlias = Sequence[bool] | NDArray[np.bool_]
Integers: TypeAlias = Sequence[int] | NDArray[np.integer]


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
