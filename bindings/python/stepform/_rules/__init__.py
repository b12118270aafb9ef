"""Refuses data that contradicts its options or its statistics. host/rules judges it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from stepform import _core
from stepform._arguments import Role
from stepform._core import Layout
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._stats import NormStats, RoleStats, native_fields

_Episodes = TypeVar("_Episodes")


@dataclass(frozen=True)
class Rules:
    """All that these options set on episodes, whose columns the `layout` names."""

    options: Options
    layout: Layout = field(default_factory=Layout)
    stats: RoleStats | None = None
    made_with: Options | None = None  # The options that those statistics were made for.
    first: object = None  # What shows the units of the first of several datasets.
    needs_finite: bool = True

    @property
    def apply(self) -> bool:
        return self.needs_finite or bool(self.first) or _core.judges_values(self.options)

    def check(
        self,
        episodes: object,
        exact: Mapping[str, NormStats] | None = None,
        place: str = "",
        is_shard: bool = False,
    ) -> None:
        """Raises DataError for the first misfit. The chunk's `exact` statistics save a scan."""
        data = self.layout, place, self.first, _by_role(exact), self.needs_finite, is_shard
        recipe, name = self._recipe()
        _core.apply_rules(episodes, recipe, name, *data)

    def check_shard(self, episodes: _Episodes) -> _Episodes:
        self.check(episodes, is_shard=True)
        return episodes

    def check_serving(self) -> None:
        """Refuses options that would turn the fitted values into others."""
        _core.check_for_serving(*self._recipe())

    def _recipe(self) -> tuple[_core.Recipe, str]:
        if (stats := self.stats) is None:
            return _core.judged_recipe(self.options, {}, None), ""
        made = replace(stats.record, options=self.made_with or stats.record.options)
        return _core.judged_recipe(self.options, _by_role(stats), made), stats.origin.name


def _by_role(stats: Mapping[str, NormStats] | None) -> dict[str, object]:
    return {role: native_fields(own) for role, own in (stats or {}).items()}


def check_units(episodes: object, options: Options, stats: Mapping[str, NormStats]) -> None:
    """Refuses episodes in other units than the statistics of any of their roles."""
    _core.check_units(episodes, options, _by_role(stats))


def with_rare_ranges(exact: NormStats, role: Role, options: Options, chunk: Options) -> NormStats:
    """A chunk's statistics, in which a cell whose quantiles would miss its motion has its ends."""
    stats = copy.copy(exact)
    vars(stats).update(_core.rare_ranges(native_fields(exact), options, role, chunk))
    return stats


def check_normalizer(normalizer: Normalizer, chunk: Options, role: Role) -> None:
    """Refuses such a cell in a Chunker's normalizer, if `compute_stats` made its statistics."""
    if missed := _missed_dimensions(normalizer, chunk, role):
        raise _core.DataError(
            f"dimension {missed[0]} of the {role} moves so rarely that its quantiles miss it: use "
            "Recipe(mode='quantile').fit, which gives it its min and max, or give the Normalizer "
            "clip or mask"
        )


def _missed_dimensions(own: Normalizer, chunk: Options, role: Role) -> list[int]:
    if own._made_of is not None:
        first, flags, other = own._made_of
        missed = [d for d in _missed_dimensions(first, chunk, role) if not any(flags[d : d + 1])]
        return missed + [d for d in _missed_dimensions(other, chunk, role) if any(flags[d : d + 1])]
    if own._of_recipe is not None or not (own._stats._chunk or own._stats._joints):
        return []
    options = chunk.changed(**own._options, state_mask=own._options["mask"])
    return _core.missed_dimensions(native_fields(own._stats), options, role)
