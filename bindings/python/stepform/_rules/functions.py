"""Runs a trainer's `prepare` or `starts` on made-up episodes, as host/rules/probe.hpp tells."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from stepform import _core
from stepform._arguments import Floats
from stepform._arrays.arrays import to_numpy


class Probe:
    """A function of `(actions, state)` of these widths. It is run only once someone asks."""

    def __init__(self, function: Callable[..., object], widths: Sequence[int]) -> None:
        self._function, self._widths = function, widths

    @cached_property
    def _found(self) -> tuple[tuple[float, ...], bool, bool]:
        # Functions of one name are told apart by a partial's numbers, and by those in a lambda.
        own = inspect.unwrap(self._function)
        bound = [*getattr(own, "args", ()), *getattr(own, "keywords", {}).values()]
        if getattr(own, "__name__", "") == "<lambda>":
            bound += [*own.__code__.co_consts, *(own.__defaults__ or ())]
        settings = [float(x) for x in bound if isinstance(x, int | float) and math.isfinite(x)]
        return _core.probe(self._given, self._widths, settings)

    outputs = property(lambda self: self._found[0])
    changes_values = property(lambda self: self._found[1])
    changes_rate = property(lambda self: self._found[2])

    def _given(self, actions: object, state: object) -> list[Floats]:
        """Nothing where it fails, as a function may that checks its input."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                given = self._function(actions, state)
                parts = given if isinstance(given, tuple | list) and len(given) == 2 else [given]
                return [np.ascontiguousarray(to_numpy(p), "f8") for p in parts if p is not None]
            except Exception:
                return []

    def __getstate__(self) -> dict[str, object]:
        """A lambda cannot be pickled, and its episodes must be."""
        return {"_found": self._found}
