"""How much each source counts, in a mixture's statistics and in a loader's batches."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import small_array

Weights: TypeAlias = Sequence[float] | NDArray[np.floating] | NDArray[np.integer]


def _weight(value: object, name: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"the weight of {name} must be a number, not {value!r}")
    weight = float(value)
    if not math.isfinite(weight) or weight < 0:
        raise ValueError(f"the weight of {name} must be finite and not negative, not {value}")
    return weight


def shares(weights: Weights, names: Sequence[str]) -> tuple[float, ...]:
    """The weights of the sources with these names, scaled to sum to 1."""
    given = small_array(weights).tolist() if hasattr(weights, "shape") else weights
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        raise TypeError(f"weights must be a list of numbers, one for each source, not {weights!r}")
    if not names:
        raise ValueError("there are no sources to weigh")
    if len(given) != len(names):
        raise ValueError(
            f"each source needs one weight, but there are {len(given)} for these {len(names)}: "
            f"{', '.join(names)}"
        )
    values = [_weight(value, name) for value, name in zip(given, names, strict=True)]
    if not any(values):
        raise ValueError(f"every weight is 0, so nothing counts of {', '.join(names)}")
    # Scaling by a power of two is exact, and keeps the sum finite.
    exponent = math.frexp(max(values))[1]
    values = [math.ldexp(value, -exponent) for value in values]
    total = math.fsum(values)
    return tuple(value / total for value in values)
