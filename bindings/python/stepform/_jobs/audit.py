"""Compares stored statistics with their data's exact ones, and reports what it finds."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import MODES, Floats, Format, RecipeMode
from stepform._dataset import Shard, Shards
from stepform._episodes import Episodes
from stepform._jobs.statistics import Selection
from stepform._jobs.tokens import TokenReport
from stepform._messages import escaped, option
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._rules.ranges import NO_SPREAD, relative_dimensions, scaled_by_mode, widened
from stepform._stats import PER_TIMESTAMP, NormStats, Origin, by_dimension, prefix_for

# The share of the values that may lie outside the quantiles, beyond the share that belongs there.
EXCESS_OUTSIDE = 0.03
_MOST_PROBLEMS = 12


@dataclass
class DimensionReport:
    """One dimension's stored fields, beside the data's exact ones."""

    dimension: int
    name: str
    stored: dict[str, float]
    exact: dict[str, float]
    outside: float | None = None  # The share of the values outside the stored quantiles.
    no_spread_cells: int | None = None
    largest_normalized: float | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class KeyReport:
    """The findings on the actions or on the state. `key` lists the keys of their statistics."""

    key: str
    fits: bool
    mode: RecipeMode
    per_timestamp: bool
    problems: list[str]
    dimensions: list[DimensionReport]


@dataclass(frozen=True)
class Remedy:
    """What `write_stats` needs, to replace the statistics with ones that fit."""

    origin: Origin
    format: Format
    options: dict[str, object]  # Those of `stepform stats`, where they are not its defaults.
    recipe_differs: bool  # Whether the check's options contradict the recipe that the file has.


@dataclass
class CheckReport:
    """What a check found. `str()` gives the tables of `stepform check`, `to_dict()` its JSON."""

    fits: bool
    horizon: int
    actions: KeyReport
    state: KeyReport | None
    remedy: Remedy = field(repr=False)
    quantile_fields: tuple[str, str] = field(repr=False)
    state_quantile_fields: tuple[str, str] | None = field(default=None, repr=False)
    tokens: TokenReport | None = None

    def to_dict(self) -> dict[str, object]:
        keys = {"actions": self.actions, "state": self.state, "tokens": self.tokens}
        reports = {role: dataclasses.asdict(key) for role, key in keys.items() if key}
        return {"fits": self.fits, "horizon": self.horizon, **reports}

    def __str__(self) -> str:
        low, high = self.quantile_fields
        lines = [line for key in (self.actions, self.state) if key for line in self._table(key)]
        lines += self.tokens.lines() if self.tokens else []
        name = self.remedy.origin.file or "It"
        lines += [
            "Each field is the file's, and 'exact' beside it is the data's own.",
            f"outside:    the share of the values that lie outside the file's {low} to {high}",
            "no spread:  the cells (a dimension at a step) with no spread to divide by",
            "largest:    the largest magnitude of any value, once the file has normalized it",
            "",
            f"{name} {'fits' if self.fits else 'does not fit'} the data.",
        ]
        return "\n".join(map(escaped, lines))

    def _table(self, key: KeyReport) -> Iterator[str]:
        if key.mode == "identity":
            yield from (f"{key.key} (identity): it is not normalized, so nothing can misfit", "")
            return
        quantiles = (key is self.state and self.state_quantile_fields) or self.quantile_fields
        fields = ("mean", "std", *(("min", "max") if key.mode == "min_max" else quantiles))
        header = ["dimension", *(title for name in fields for title in (name, "exact"))]
        rows = [[*header, "outside", "no spread", "largest", ""]]
        rows += [_row(dimension, fields) for dimension in key.dimensions]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"{key.key} ({key.mode}{', per timestamp' if key.per_timestamp else ''})"
        for name, *cells in rows:
            padded = map(str.rjust, cells, (width + 1 for width in widths[1:]))
            yield " ".join([name.ljust(widths[0]), *padded]).rstrip()

        problems = key.problems + [
            f"{d.name}: {d.problems[0]}" for d in key.dimensions if d.problems
        ]
        yield from (f"  problem: {problem}" for problem in problems[:_MOST_PROBLEMS])
        if len(problems) > _MOST_PROBLEMS:
            more = len(problems) - _MOST_PROBLEMS
            yield f"  and {more} more; {option('json', 'to_dict()')} lists them all"
        yield ""


def _row(dimension: DimensionReport, fields: tuple[str, ...]) -> list[str]:
    def text(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    sides = (dimension.stored, dimension.exact)
    return [
        escaped(dimension.name),
        *(text(side.get(name), ".4g") for name in fields for side in sides),
        text(dimension.outside, ".1%"),
        text(dimension.no_spread_cells, "d"),
        text(dimension.largest_normalized, ".3g"),
        "MISFIT" if dimension.problems else "",
    ]


def spread_of(stats: NormStats, fields: tuple[str, str], prefix: str = "") -> Floats:
    first, second = (getattr(stats, prefix + name) for name in fields)
    return np.asarray(second if fields[1] == "std" else second - first)


def _count_between(
    selection: Selection,
    low: NDArray[np.float32],
    high: NDArray[np.float32],
    _: Shard,
    episodes: Episodes,
) -> NDArray[np.int64]:
    return _core.count_between(selection(episodes), selection.chunk.native_stats(), low, high)


@dataclass
class Values:
    """The counted values of some dimensions, which can be passed over again."""

    shards: Shards
    selection: Selection
    exact: NormStats  # With per-timestamp fields: the state's are its pooled ones, as one step.
    rows: tuple[Sequence[int], ...]  # The role's dimensions that they are.
    width: int  # Of the selected episodes' chunks, of which they may be only some dimensions.

    @property
    def places(self) -> Sequence[int]:
        """Where they lie in those chunks."""
        return self.rows[0] if self.selection.rows is None else range(self.width)

    def share_between(self, low: Floats, high: Floats) -> Floats:
        """`[K, D]`: the share of each dimension's values that lie within `[K, H, D]` bounds."""
        with np.errstate(over="ignore"):
            low32, high32 = np.ascontiguousarray(low, "f4"), np.ascontiguousarray(high, "f4")
            low32 = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
            high32 = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)
        # One more bound counts each source's values, which are as many in every dimension.
        bounds = np.full((2, len(low32) + 1, low32.shape[1], self.width), np.nan, np.float32)
        bounds[:, :-1, :, self.places] = low32, high32
        bounds[:, -1, :, 0] = [[-np.inf], [np.inf]]
        count = functools.partial(_count_between, self.selection, *bounds)
        counts = np.zeros((len(self.shards.shares), len(low32) + 1, self.width))
        for shard, found in self.shards.on_host().map(count):
            counts[shard.source] += found.sum(axis=1)
        of_sources = counts[:, :-1, self.places] / counts[:, -1:, :1]
        return np.asarray(np.average(of_sources, axis=0, weights=self.shards.shares))


class Audit:
    """Statistics against the values that they should be of."""

    def __init__(
        self,
        key: str,
        stored: NormStats,
        values: Values,
        names: Sequence[str],
        view: Options,
        judges_all: bool,
        tolerance: float,
    ) -> None:
        """With `judges_all`, every field that is there must fit; else those of the view's mode."""
        self.key = key
        self.values = values
        self.view = view
        self.problems: list[str] = []
        needed = [name for mode in view.modes for name in view.fields(mode)]
        self.stored = self._fitted(stored, None if judges_all else needed)
        exact = values.exact
        there = [mode for mode in MODES if self._prefixes(view.fields(mode))]
        preferred: list[RecipeMode] = ["quantile", *there]
        self.mode = next((m for m in preferred if m in there and judges_all), view.modes[0])
        self.fields = view.fields(self.mode)
        prefixes = self._prefixes(self.fields)
        is_wanted = view.per_timestamp and values.selection.role == "actions"
        self.per_timestamp = PER_TIMESTAMP in prefixes and (
            judges_all or is_wanted or "" not in prefixes
        )
        if not self.problems and (not prefixes or (is_wanted and not self.per_timestamp)):
            absent = (prefix_for(is_wanted) + name for name in self.fields)
            self.problems.append(f"there is no {' and '.join(absent)}")

        # Where a file has only per-timestamp fields, the last step stands for them.
        prefix = prefix_for(prefixes == [PER_TIMESTAMP])
        shown = [name for mode in MODES for name in view.fields(mode)]
        self.dimensions = [
            DimensionReport(
                d, name, _cells(self.stored, prefix, shown, d), _cells(exact, prefix, shown, d)
            )
            for d, name in enumerate(names)
        ]
        judged = there if judges_all else view.modes
        for mode in judged:
            for prefix in self._prefixes(view.fields(mode)):
                self._compare(view.fields(mode), prefix, tolerance)
        self._count_outside(judge="quantile" in judged)

        self.normalizer = self._normalized() if prefixes else None

    @property
    def fits(self) -> bool:
        return not self.problems and not any(dimension.problems for dimension in self.dimensions)

    def _normalized(self) -> Normalizer:
        """The stored statistics' normalizer. Each dimension's report gets what it makes of them."""
        used = dataclasses.replace(self.view, mode=self.mode, per_timestamp=self.per_timestamp)
        used = used.changed(state_mean_std_on=used.mean_std_on, state_mask=used.mask)
        exact, role = self.values.exact, self.values.selection.role
        normalizer = Normalizer._of(self.stored, used, role, len(self.dimensions))
        ends = np.stack([exact.per_timestamp_min, exact.per_timestamp_max])
        largest = np.abs(normalizer.normalize(ends)).max(axis=(0, 1))
        spread = np.atleast_2d(spread_of(self.stored, self.fields, prefix_for(self.per_timestamp)))
        for d, dimension in enumerate(self.dimensions):
            dimension.largest_normalized = float(largest[d])
            dimension.no_spread_cells = int((spread[:, d] < NO_SPREAD).sum())
        return normalizer

    def _prefixes(self, pair: tuple[str, str]) -> list[str]:
        return [
            prefix
            for prefix in ("", PER_TIMESTAMP)
            if all(getattr(self.stored, prefix + name) is not None for name in pair)
        ]

    def _fitted(self, stored: NormStats, judged: list[str] | None) -> NormStats:
        """The fields that can be compared, cut to the data's steps and width."""
        fitted = {}
        misfits: dict[str, list[str]] = {}
        for name, value in by_dimension(stored).items():
            exact = getattr(self.values.exact, name)
            unused = self.values.selection.role == "state" and name.startswith(PER_TIMESTAMP)
            if exact is None or unused:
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
            if judged is None or name.removeprefix(PER_TIMESTAMP) in judged:
                misfits.setdefault(problem, []).append(name)
        self.problems += [f"{', '.join(names)}: {problem}" for problem, names in misfits.items()]
        return NormStats(**fitted)

    def _compare(self, fields: tuple[str, str], prefix: str, tolerance: float) -> None:
        """A field may be off by `tolerance` of the exact spread, and by float32's rounding."""
        exact = self.values.exact
        if fields == self.view.fields("quantile"):
            exact = self._with_rare_ranges(exact, fields, prefix)
        low, high = (np.atleast_2d(getattr(exact, prefix + name)) for name in ("min", "max"))
        allowed = tolerance * np.atleast_2d(spread_of(exact, fields, prefix)) + _slack(low, high)
        for name in (prefix + name for name in fields):
            theirs, ours = (np.atleast_2d(getattr(s, name)) for s in (self.stored, exact))
            excess = np.abs(theirs - ours) / allowed
            for d in np.flatnonzero(excess.max(axis=0) > 1):
                step = excess[:, d].argmax()
                where = f" at step {step}" if prefix else ""
                self.dimensions[d].problems.append(
                    f"{name} is {theirs[step, d]:.6g}{where}, and the data's is {ours[step, d]:.6g}"
                )

    def _with_rare_ranges(
        self, exact: NormStats, fields: tuple[str, str], prefix: str
    ) -> NormStats:
        """A rarely used cell must have its min and max if quantiles scale it, and else may."""
        selection, width = self.values.selection, self.values.width
        deltas = relative_dimensions(selection.chunk, selection.role, width)
        result = widened(exact, fields, deltas[[*self.values.places]])
        spreads = (spread_of(some, fields, prefix) for some in (self.stored, result))
        is_exact = 2 * next(spreads) < next(spreads)
        if self.view.mode == "quantile" and self.view.convention != "openvla":  # That one clamps.
            is_exact &= ~scaled_by_mode(self.view)
        for name in (prefix + name for name in fields):
            setattr(result, name, np.where(is_exact, getattr(exact, name), getattr(result, name)))
        return result

    def _count_outside(self, judge: bool) -> None:
        exact = self.values.exact
        low, high = pair = self.view.fields("quantile")
        if not (prefixes := self._prefixes(pair)):
            return
        slack = _slack(exact.min, exact.max)
        bounds = np.empty((2, len(prefixes), 2, *exact.per_timestamp_mean.shape))
        for place, prefix in enumerate(prefixes):  # Each as it is, and then with the slack.
            lowest, highest = (getattr(self.stored, prefix + name) for name in pair)
            bounds[0, place, 0], bounds[0, place, 1] = lowest, lowest - slack
            bounds[1, place, 0], bounds[1, place, 1] = highest, highest + slack
        outside = 1 - self.values.share_between(*bounds.reshape(2, -1, *bounds.shape[3:]))
        # Among few values, the two extremes are outside even exact quantiles.
        belongs = self.view.quantiles[0] + 1 - self.view.quantiles[1]
        most = belongs + EXCESS_OUTSIDE + 2 / exact.per_timestamp_count.min()
        for d, dimension in enumerate(self.dimensions):
            dimension.outside = round(float(outside[0, d]), 12)
            for prefix, share in zip(prefixes, outside[1::2, d], strict=True):
                if judge and share > most:
                    dimension.problems.append(
                        f"{share:.1%} of the values lie outside {prefix}{low} to {prefix}{high}"
                    )


def _slack(low: Floats, high: Floats) -> Floats:
    """How far rounding may move a field, in values of this range.

    Other tools take quantiles from a histogram of the range, whose bins are finer than this. One
    gives a constant 0 the quantiles 4e-16 and 4e-14.
    """
    return np.asarray(1e-3 * (high - low) + 1e-6 * np.maximum(-low, high) + NO_SPREAD)


def _cells(stats: NormStats, prefix: str, names: list[str], dimension: int) -> dict[str, float]:
    fields = {name: getattr(stats, prefix + name) for name in names}
    return {n: float(np.atleast_2d(v)[-1, dimension]) for n, v in fields.items() if v is not None}
