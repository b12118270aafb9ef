"""What a check found, as values and as text."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from stepform._arguments import Format, RecipeMode
from stepform._messages import escaped, option
from stepform._stats import Origin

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

    def to_dict(self) -> dict[str, object]:
        keys = {"actions": self.actions, "state": self.state}
        reports = {role: dataclasses.asdict(key) for role, key in keys.items() if key}
        return {"fits": self.fits, "horizon": self.horizon, **reports}

    def __str__(self) -> str:
        low, high = self.quantile_fields
        lines = [line for key in (self.actions, self.state) if key for line in self._table(key)]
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
        yield f"{key.key} ({key.mode}{', per timestamp' * key.per_timestamp})"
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
