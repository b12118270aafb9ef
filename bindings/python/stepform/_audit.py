"""Compares stored statistics with their data's exact ones."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays import HOST
from stepform._counting import Counting
from stepform._episodes import Episodes
from stepform._norm_stats import PER_TIMESTAMP, NormStats, arrays_of
from stepform._normalizer import Normalizer
from stepform._shards import Shard, Shards

Floats = NDArray[np.float64]

MODE_FIELDS = {"mean_std": ("mean", "std"), "quantile": ("q01", "q99"), "min_max": ("min", "max")}
# openpi adds this to every spread, so a smaller one means nothing.
NO_SPREAD = 1e-6
# 2% belongs outside q01 to q99.
MOST_OUTSIDE = 0.05


def spread_of(stats: NormStats, mode: str, prefix: str = "") -> Floats:
    first, second = (getattr(stats, prefix + name) for name in MODE_FIELDS[mode])
    return np.asarray(second if mode == "mean_std" else second - first)


@dataclass
class Dimension:
    dimension: int
    name: str
    stored: dict[str, float]
    exact: dict[str, float]
    outside: float | None = None  # The share of the values outside the stored q01 to q99.
    no_spread_cells: int | None = None
    largest_normalized: float | None = None
    problems: list[str] = field(default_factory=list)


def _count_between(
    role: str, counting: Counting, low: Any, high: Any, _: Shard, episodes: Episodes
) -> Any:
    if role == "state":
        episodes = Episodes(episodes.state, offsets=episodes.offsets)
    return _core.count_between(episodes, counting.native(), low, high)


@dataclass
class Values:
    """The counted values of the actions or the state, which can be passed over again."""

    shards: Shards
    counting: Counting
    role: str
    exact: NormStats  # With per-timestamp fields: the state's are its pooled ones, as one step.

    def share_between(self, low: Floats, high: Floats) -> Floats:
        """Per cell of `[K, H, D]` bounds, the share of its step's values within them."""
        with np.errstate(over="ignore"):
            low32, high32 = np.ascontiguousarray(low, "f4"), np.ascontiguousarray(high, "f4")
            low32 = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
            high32 = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)
        count = functools.partial(_count_between, self.role, self.counting, low32, high32)
        on_host = dataclasses.replace(self.shards, device=HOST)
        counts = sum(found for _, found in on_host.map(count))
        return np.asarray(counts / self.exact.per_timestamp_count[:, None])

    def pooled(self, shares: Floats) -> Floats:
        return np.asarray(np.average(shares, axis=-2, weights=self.exact.per_timestamp_count))


class Audit:
    """One key of a statistics file against its data."""

    def __init__(
        self,
        key: str,
        stored: NormStats,
        values: Values,
        names: list[str],
        formula: dict[str, Any],
        tolerance: float,
    ) -> None:
        """With a `formula["mode"]`, only that mode's fields must fit; else all that are there."""
        self.key = key
        self.values = values
        self.problems: list[str] = []
        self.stored = self._fitted(stored)
        exact = values.exact
        there = [mode for mode, pair in MODE_FIELDS.items() if self._prefixes(pair)]
        self.mode: str = formula["mode"] or next(
            (m for m in ("quantile", *there) if m in there), "mean_std"
        )
        prefixes = self._prefixes(MODE_FIELDS[self.mode])
        self.per_timestamp = PER_TIMESTAMP in prefixes
        if not prefixes and not self.problems:
            self.problems.append(f"there is no {' and '.join(MODE_FIELDS[self.mode])}")

        shown = [name for pair in MODE_FIELDS.values() for name in pair]
        self.dimensions = [
            Dimension(d, name, _column(self.stored, shown, d), _column(exact, shown, d))
            for d, name in enumerate(names)
        ]
        judged = [formula["mode"]] if formula["mode"] else there
        for mode in judged:
            for prefix in self._prefixes(MODE_FIELDS[mode]):
                self._compare(mode, prefix, tolerance)
        self._count_outside(judge="quantile" in judged)

        self.normalizer = None
        if prefixes:
            self.normalizer = Normalizer(
                self.stored,
                self.mode,
                per_timestamp=self.per_timestamp,
                convention=formula["convention"],
            )
            ends = np.stack([exact.per_timestamp_min, exact.per_timestamp_max])
            largest = np.abs(self.normalizer.normalize(ends)).max(axis=(0, 1))
            flat = np.atleast_2d(spread_of(self.stored, self.mode, prefixes[-1])) < NO_SPREAD
            for d, dimension in enumerate(self.dimensions):
                dimension.largest_normalized = float(largest[d])
                dimension.no_spread_cells = int(flat[:, d].sum())

    @property
    def fits(self) -> bool:
        return not self.problems and not any(dimension.problems for dimension in self.dimensions)

    def report(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "fits": self.fits,
            "mode": self.mode,
            "per_timestamp": self.per_timestamp,
            "problems": self.problems,
            "dimensions": [dataclasses.asdict(dimension) for dimension in self.dimensions],
        }

    def _prefixes(self, pair: tuple[str, str]) -> list[str]:
        return [
            prefix
            for prefix in ("", PER_TIMESTAMP)
            if all(getattr(self.stored, prefix + name) is not None for name in pair)
        ]

    def _fitted(self, stored: NormStats) -> NormStats:
        """The fields that can be compared, cut to the data's steps and width."""
        fitted = {}
        misfits: dict[str, list[str]] = {}
        for name, value in arrays_of(stored).items():
            exact = getattr(self.values.exact, name)
            unused = self.values.role == "state" and name.startswith(PER_TIMESTAMP)
            if exact is None or unused or name.endswith("count"):
                continue
            if value.ndim != exact.ndim or np.less(value.shape, exact.shape).any():
                problem = f"shape {list(value.shape)}, but the data needs {list(exact.shape)}"
            elif not np.isfinite(value).all():
                problem = "NaN or infinity"
            else:
                fitted[name] = value[tuple(map(slice, exact.shape))]
                if not value[..., exact.shape[-1] :].any():
                    continue
                problem = (
                    f"width {value.shape[-1]}, not as padding, but the data has {exact.shape[-1]}"
                )
            misfits.setdefault(problem, []).append(name)
        self.problems += [f"{', '.join(names)}: {problem}" for problem, names in misfits.items()]
        return NormStats(**fitted)

    def _compare(self, mode: str, prefix: str, tolerance: float) -> None:
        """A field may be off by `tolerance` of the exact spread, and by float32's rounding."""
        exact = self.values.exact
        low, high = (np.atleast_2d(getattr(exact, prefix + name)) for name in ("min", "max"))
        # Other tools take quantiles from a histogram of the range, whose bins are finer than this.
        slack = 1e-3 * (high - low) + 1e-6 * np.maximum(-low, high) + NO_SPREAD
        allowed = tolerance * np.atleast_2d(spread_of(exact, mode, prefix)) + slack
        for name in (prefix + name for name in MODE_FIELDS[mode]):
            theirs, ours = (np.atleast_2d(getattr(s, name)) for s in (self.stored, exact))
            excess = np.abs(theirs - ours) / allowed
            for d in np.flatnonzero(excess.max(axis=0) > 1):
                step = excess[:, d].argmax()
                where = f" at step {step}" if prefix else ""
                self.dimensions[d].problems.append(
                    f"{name} is {theirs[step, d]:.6g}{where}, and the data's is {ours[step, d]:.6g}"
                )

    def _count_outside(self, judge: bool) -> None:
        exact = self.values.exact
        prefixes = self._prefixes(MODE_FIELDS["quantile"])
        slack = 1e-3 * (exact.max - exact.min) + 1e-6 * np.maximum(-exact.min, exact.max)
        bounds = [
            [
                np.broadcast_to(
                    getattr(self.stored, prefix + name) + sign * room,
                    exact.per_timestamp_mean.shape,
                )
                for prefix in prefixes
                for room in (0, slack)
            ]
            for name, sign in (("q01", -1), ("q99", 1))
        ]
        if not prefixes:
            return
        outside = self.values.pooled(1 - self.values.share_between(*np.array(bounds)))
        # Among few values, the two extremes are outside even exact quantiles.
        most = MOST_OUTSIDE + 2 / exact.per_timestamp_count.min()
        for d, dimension in enumerate(self.dimensions):
            dimension.outside = round(float(outside[0, d]), 12)
            for prefix, share in zip(prefixes, outside[1::2, d], strict=True):
                if judge and share > most:
                    dimension.problems.append(
                        f"{share:.1%} of the values lie outside {prefix}q01 to {prefix}q99"
                    )


def _column(stats: NormStats, names: list[str], dimension: int) -> dict[str, float]:
    fields = {name: getattr(stats, name) for name in names}
    return {name: float(value[dimension]) for name, value in fields.items() if value is not None}
