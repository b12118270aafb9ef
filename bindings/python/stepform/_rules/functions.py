"""What a trainer's `prepare` or `starts` does, as a few numbers that a recipe can record.

A name says little: two lambdas share one, and a function may be renamed. So the function is run on
made-up episodes. host/rules makes those, and sums up and compares what it gives.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays.arrays import to_numpy

_DRAWS = 8  # A random function is run so often.
_Rows = NDArray[np.float32]


def _made_up(width: int, state_width: int) -> list[tuple[_Rows, _Rows | None]]:
    return [
        (rows[:, :width].copy(), np.roll(rows[:, :state_width], 1, axis=0) if state_width else None)
        for rows in _core.made_up_episodes(max(width, state_width))
    ]


def _rows_of(values: NDArray[np.generic]) -> set[bytes]:
    return {row.tobytes() for row in values.astype(np.float32) + 0}


def _settings(function: Callable[..., object]) -> list[float]:
    """The numbers that tell functions of one name apart: a partial's, and those in a lambda."""
    own = inspect.unwrap(function)
    bound = [*getattr(own, "args", ()), *getattr(own, "keywords", {}).values()]
    if getattr(own, "__name__", "") == "<lambda>":
        bound += [*own.__code__.co_consts, *(own.__defaults__ or ())]
    return [float(x) for x in bound if isinstance(x, int | float) and math.isfinite(x)]


class Probe:
    """A function of `(actions, state)` of these widths. It is run only once someone asks."""

    def __init__(self, function: Callable[..., object], widths: Sequence[int]) -> None:
        self._function, self._widths = function, widths

    @cached_property
    def outputs(self) -> tuple[float, ...]:
        """The widths, and a sum for each array that it gives, or its settings if it fails."""
        runs = [[a.ravel() for given in run for a in given] for run in self._runs]
        first, second = ([*map(_core.summary_of, run)] for run in runs)
        if first == second:
            return (*self._widths, *(first or [_core.ONLY_SETTINGS, *_settings(self._function)]))
        runs += [[a.ravel() for given in self._run() for a in given] for _ in range(_DRAWS - 2)]
        return (*self._widths, *_core.means_of(runs)) if len({*map(len, runs)}) == 1 else ()

    @cached_property
    def changes_values(self) -> bool:
        """False only if it is seen to keep some rows, and to make no new ones."""
        kept = False
        for before, after in zip(_made_up(*self._widths), self._runs[0], strict=True):
            for old, new in zip(before, after, strict=False):
                if new.size and (old is None or not _rows_of(new) <= _rows_of(old)):
                    return True
                kept |= new.size > 0
        return not kept

    @cached_property
    def changes_rate(self) -> bool:
        """Whether it resamples: whatever the values, it gives a length far from the one it got.

        One that fails on all of the episodes may do so too.
        """
        frames = len(_made_up(*self._widths)[0][0])
        lengths = {len(given[0]) for given in self._runs[0] if given}
        return len(lengths) <= 1 and not any(0.9 < length / frames < 1.1 for length in lengths)

    @cached_property
    def _runs(self) -> list[list[list[NDArray[np.float64]]]]:
        return [self._run(), self._run()]

    def _run(self) -> list[list[NDArray[np.float64]]]:
        return [self._given(*episode) for episode in _made_up(*self._widths)]

    def _given(self, actions: _Rows, state: _Rows | None) -> list[NDArray[np.float64]]:
        """Nothing where it fails, as a function may that checks its input."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                given = self._function(actions, state)
                is_pair = isinstance(given, tuple | list) and len(given) == 2
                parts = given if is_pair and isinstance(given, Sequence) else [given]
                return [np.array(to_numpy(p), np.float64, ndmin=1) for p in parts if p is not None]
            except Exception:
                return []

    def __getstate__(self) -> dict[str, object]:
        """A lambda cannot be pickled, and its episodes must be."""
        return {name: getattr(self, name) for name in ("outputs", "changes_values", "changes_rate")}
