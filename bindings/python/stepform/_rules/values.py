"""Refuses data that contradicts its options or its statistics. host/rules judges the values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._arguments import ROLES
from stepform._arrays.arrays import device_of
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import escaped, option, refuse, setting, uses_flags
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._relative import POSITION_WIDTH, Pose
from stepform._stats import NormStats, native_fields

_ROTATION = re.compile(r"quat|euler|rpy|orientation|(^|[_.])rot(ation|vec|$|[_.])", re.IGNORECASE)


def check_columns(layout: Layout, options: Options, place: str = "") -> None:
    """Refuses options that contradict what the dataset's metadata says of its columns."""
    prefix = f"{place}: " if place else ""
    relative = {d for item in options.relative if item._state_span for d in item._span}
    relative.update(options.pairs)
    for group, span in layout.group_spans("actions"):
        if not group.is_absolute and relative.intersection(span):
            problem = (
                f'{prefix}meta/modality.json has "absolute": false for group {group.name!r}, so it '
                f"is a delta already: leave it out of {option('delta')} and {option('relative')}"
            )
            refuse("delta", problem, options.accept)
    named = {span: column.name for column, span in layout.column_spans("actions")}
    named |= {span: group.name for group, span in layout.group_spans("actions")}
    rotations = {
        s: name for s, name in named.items() if len(s) in (3, 4) and _ROTATION.search(name)
    }
    for pose in (item for item in options.relative if isinstance(item, Pose)):
        own = pose._span[POSITION_WIDTH:]
        for span, name in rotations.items():
            if span.start == pose.at:
                fault = f"its position lies in {name!r}: name the position's column first"
            elif span.start == own.start and span != own:
                fault = f"its form has {len(own)} values, and {name!r} has {len(span)}: give that"
                fault += " column's form"
            else:
                continue
            refuse("rotation", f"{prefix}{setting('relative', (pose,))}: {fault}", options.accept)


def check_finite(episodes: Episodes, options: Options) -> None:
    """Refuses NaN and infinity as statistics do, by counting single frames."""
    frames = options.single_frames().changed(relative=options.relative).native_stats()
    width, state_width = episodes._widths
    try:
        engine = _core.StatsEngine(width, state_width, frames, device_of(episodes.actions))
        engine.add(episodes, lambda _: None)
    except _core.DataError as error:
        remedy = f"leave the episode out with {option('skip_bad')}, or use {option('prepare')}"
        refuse("not_finite", f"{error}: {remedy}", options.accept)


def data_names(layout: Layout, widths: list[int], place: str = "") -> _core.DataNames:
    actions, state = ([*map(escaped, labels)] for labels in map(layout.labels, ROLES, widths))
    return _core.DataNames(actions, state, escaped(place), uses_flags())


@dataclass(frozen=True)
class ValueRules:
    """Those that these options, and the `state`'s normalizer, set. `layout` names the columns."""

    options: Options
    layout: Layout
    state: Normalizer | None = None
    # By role, the magnitudes that show the units which the data must have, and whose they are.
    units: tuple[Sequence[object], str] | None = None

    @property
    def apply(self) -> bool:
        return self._has_parts or bool(self.state or self.units)

    @property
    def _has_parts(self) -> bool:
        own = self.options
        return bool(own.changes_actions or own.changes_state or own.hold_window > 1)

    def check(
        self, episodes: Episodes, exact: Mapping[str, NormStats] | None = None, place: str = ""
    ) -> None:
        """Raises DataError for the first misfit. The chunk's `exact` statistics save a scan."""
        native, widths = self.options.native, episodes._widths
        if self.state is not None:
            width = native.parts("state").model_state_width(widths[1])
            labels = [*map(escaped, self.layout.model_labels("state", width, self.options))]
            names = _core.DataNames([], labels, escaped(place), uses_flags())
            fields = native_fields(self.state._stats)
            _core.check_state(episodes, native, names, fields, self.state._native)
        if self._has_parts:
            by_role = {role: native_fields(stats) for role, stats in (exact or {}).items()}
            _core.check_data(episodes, native, data_names(self.layout, widths, place), by_role)
        if self.units:
            _core.check_units(episodes, native, data_names(Layout(), widths, place), *self.units)

    def check_shard(self, episodes: Episodes) -> Episodes:
        """In one that is short, only a lost press is beyond chance."""
        is_long = episodes.num_frames >= _core.LEAST_STRETCH
        (self if is_long else ValueRules(self.options.single_frames(), self.layout)).check(episodes)
        return episodes
