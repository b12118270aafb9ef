"""What a trainer's `prepare` or `starts` does, as a few numbers that a recipe can record.

A name says little: two lambdas share one, and a function may be renamed. So the function is run on
made-up episodes. What it gives there is the same for any dataset, and holds no user's data.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepform._arrays.arrays import to_numpy

_FRAMES = 1024
_MOST_VALUES = 1 << 18
# Another machine's rounding moves a sum by far less, and an offset of 0.001 in a column by more.
_TOLERANCE = 1e-3
# A random function is run so often. Its outputs begin with this number, which is no sum.
_DRAWS = 8
_RANDOM = -1.0

_Rows = NDArray[np.float32]


def _noise(shape: tuple[int, ...], seed: int) -> NDArray[np.float64]:
    """From -1 to 1. Recipes store sums of it, and only NumPy's legacy generator never changes."""
    return np.random.RandomState(seed).uniform(-1, 1, shape)


def _made_up(width: int, state_width: int) -> list[tuple[_Rows, _Rows | None]]:
    """Episodes that rest, creep and leap, in several units, and one of buttons."""
    columns = max(width, state_width)
    frames = min(_FRAMES, _MOST_VALUES // columns)
    speed = 10 ** (2.5 * _noise((frames, 1), 0) - 2) * (_noise((frames, 1), 1) > -0.8)
    walk = np.cumsum(speed * _noise((frames, columns), 2), axis=0)
    values = np.sin(3 * _noise((columns,), 3) + walk)
    episodes = np.stack([*(values * scale for scale in (0.05, 1, 4, 30, 400)), np.round(values)])
    return [
        (
            rows[:, :width].astype(np.float32),
            np.roll(rows[:, :state_width], 1, axis=0).astype(np.float32) if state_width else None,
        )
        for rows in episodes
    ]


def _summary(values: NDArray[np.float64]) -> float:
    """A sum in which every value counts, whatever its size and its place."""
    flat = np.arcsinh(np.nan_to_num(values.reshape(-1), nan=0.5, posinf=1e30, neginf=-1e30))
    return round(float((flat * _noise(flat.shape, 4)).sum()) + flat.size, 5)


def _size(values: NDArray[np.float64]) -> float:
    """Unlike a summary, this changes little where frames are dropped at random."""
    return float(np.arcsinh(np.abs(values[np.isfinite(values)])).sum() / max(values.size, 1))


def _rows_of(values: NDArray[np.generic]) -> set[bytes]:
    return {row.tobytes() for row in values.astype(np.float32) + 0}


class Probe:
    """A function of `(actions, state)` of these widths. It is run only once someone asks."""

    def __init__(self, function: Callable[..., object], widths: Sequence[int]) -> None:
        self._function, self._widths = function, widths

    @cached_property
    def outputs(self) -> tuple[float, ...]:
        """The widths, and a sum for each array that it gives. Empty if it fails.

        Of a random function: the mean of each sum and of each array's size, each with its margin.
        """
        runs = [[a for given in run for a in given] for run in self._runs]
        if (first := [*map(_summary, runs[0])]) == [*map(_summary, runs[1])]:
            return (*self._widths, *first) if first else ()
        runs += [[a for given in self._run() for a in given] for _ in range(_DRAWS - len(runs))]
        if len({*map(len, runs)}) > 1:
            return ()
        draws = np.array([[*map(_summary, run), *map(_size, run)] for run in runs])
        # Two margins are 11 standard errors of a difference, which chance passes once in 10^7.
        pairs = np.column_stack([draws.mean(axis=0), 3 * draws.std(axis=0)])
        return (*self._widths, _RANDOM, *pairs.round(5).ravel().tolist())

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


def give_the_same(first: Sequence[float], second: Sequence[float]) -> bool | None:
    """None if the outputs do not tell: one has none, or they are of episodes of other widths."""
    if not first or not second or first[:2] != second[:2]:
        return None
    (own, count), (theirs, other_count) = _with_margins(first[2:]), _with_margins(second[2:])
    return count == other_count and all(
        abs(a - b) <= _TOLERANCE + margin + other
        for (a, margin), (b, other) in zip(own, theirs, strict=False)
    )


def _with_margins(outputs: Sequence[float]) -> tuple[list[tuple[float, float]], int]:
    """And the number of arrays that they are of."""
    if outputs and outputs[0] == _RANDOM:
        return [*zip(outputs[1::2], outputs[2::2], strict=False)], len(outputs) // 4
    return [(value, 0) for value in outputs], len(outputs)
