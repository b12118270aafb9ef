"""Compares stored statistics with their data's exact ones, and reports what it finds."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import Floats, Format, RecipeMode
from stepform._dataset import Shard, Shards
from stepform._episodes import Episodes
from stepform._jobs.statistics import Selection
from stepform._jobs.tokens import TokenReport
from stepform._messages import escaped, option, table
from stepform._options import Options
from stepform._stats import NormStats, Origin, by_dimension, native_fields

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
        yield f"{key.key} ({key.mode}{', per timestamp' if key.per_timestamp else ''})"
        yield from table(rows)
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
        dimension.name,
        *(text(side.get(name), ".4g") for name in fields for side in sides),
        text(dimension.outside, ".1%"),
        text(dimension.no_spread_cells, "d"),
        text(dimension.largest_normalized, ".3g"),
        "MISFIT" if dimension.problems else "",
    ]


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
    """Statistics against the values that they should be of. host/rules compares them."""

    def __init__(
        self, key: str, stored: NormStats, values: Values, view: Options, every: bool, off: float
    ) -> None:
        """A field may be `off` by that share: those of `every` mode, or else of the view's."""
        fields = native_fields(NormStats(**by_dimension(stored))), native_fields(values.exact)
        found = _core.audit(*fields, view.native, every, off, values)
        self.values, self.fields = values, view.fields(found["mode"])
        self.table: Floats | None = found["table"]  # The stored statistics', if they make one.
        each = [DimensionReport(0, "", *dimension) for dimension in found["dimensions"]]
        self.report = KeyReport(
            key, True, found["mode"], found["per_timestamp"], found["problems"], each
        )
