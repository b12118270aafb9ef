"""Which statistics belong to which column. Every user of a statistics file asks here."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np

from stepform._arguments import ROLES, Floats, Role
from stepform._core import DataError
from stepform._layout import Column, Layout
from stepform._messages import option
from stepform._norm_stats import (
    PER_TIMESTAMP,
    NormStats,
    arrays_of,
    map_columns,
    of_dimensions,
    only_per_timestamp,
    only_pooled,
    steps_of,
)
from stepform._options import Options
from stepform._specs.group_columns import RELATIVE_PREFIX
from stepform._specs.relative_groups import RelativeGroup, paired_by_groups, relative_groups
from stepform._stats_keys import LEROBOT_NAMES, StatsByKey, key_for


@dataclass(frozen=True)
class Part:
    """The statistics under one key, and the dimensions that they are for.

    Most parts have one row of dimensions. LeRobot and GR00T pool the rows of a matrix column, so
    its part has several. `rows` is None for a part that is for all the dimensions, however many.
    """

    key: str
    stats: NormStats
    rows: tuple[Sequence[int], ...] | None = None
    counts: Literal["chunks", "frames"] = "chunks"  # What its statistics were taken over.
    is_relative: bool = False


@dataclass(frozen=True)
class Match:
    """`job` is the one asked for, with what a GR00T folder settles: pairs, and per-step fields."""

    job: Options
    parts: dict[Role, list[Part]]

    def stats(self, role: Role) -> NormStats:
        """The parts, side by side as the dimensions are. A field that one lacks is left out."""
        parts = self.parts[role]
        if parts[0].rows is None:
            return parts[0].stats
        steps = [steps_of(part.stats) or 0 for part in parts if part.is_relative]
        fields = [self._fields(part, min(steps, default=0)) for part in parts]
        width = sum(len(row) for part in parts for row in part.rows or ())
        whole: dict[str, Floats] = {}
        for name in (name for name in fields[0] if all(name in some for some in fields)):
            if name.endswith("count") or len({some[name].shape[:-1] for some in fields}) > 1:
                continue
            whole[name] = np.empty((*fields[0][name].shape[:-1], width))
            for part, some in zip(parts, fields, strict=True):
                for row in part.rows or ():
                    whole[name][..., row] = some[name]
        return NormStats(**whole)

    def _fields(self, part: Part, steps: int) -> dict[str, Floats]:
        fields, view = arrays_of(part.stats), self.job
        if steps and not part.is_relative:
            return {
                PER_TIMESTAMP + name: np.broadcast_to(values, (steps, len(values)))
                for name, values in fields.items()
            }
        if part.is_relative and view.convention == "gr00t":
            # GR00T scales a relative group by its min and max, even where it uses quantiles.
            for quantile, end in zip(view.fields("quantile"), ("min", "max"), strict=True):
                if PER_TIMESTAMP + end in fields:
                    fields[PER_TIMESTAMP + quantile] = fields[PER_TIMESTAMP + end]
        return {name: values[:steps] if steps else values for name, values in fields.items()}


def match(stored: StatsByKey, layout: Layout, job: Options, with_state: bool) -> Match:
    """Raises DataError, listing the keys, for a column that has no statistics of its own."""
    stored = stored.origin.matched_from or stored
    if stored.origin.record is not None:
        layout = stored.origin.record.keyed_layout(layout)
    roles = ROLES if with_state else ROLES[:1]
    parts = {role: list(_parts(stored, role, layout.for_model(job.chunk), job)) for role in roles}
    if stored.origin.is_gr00t and job.changes_actions:
        groups = relative_groups(layout, job.chunk)
        job = paired_by_groups(job, groups).changed(per_timestamp=True)
        parts["actions"] = _with_groups(stored, parts["actions"], groups, layout)
    for part in (part for some in parts.values() for part in some):
        if part.key in stored.origin.faults and not arrays_of(part.stats):
            raise DataError(stored.origin.faults[part.key])
    return Match(job, parts)


def _refuse(stored: StatsByKey, problem: str) -> NoReturn:
    raise DataError(f"{stored.origin.name}: {problem}; the keys are {', '.join(stored) or 'none'}")


def _parts(stored: StatsByKey, role: Role, layout: Layout, job: Options) -> Iterator[Part]:
    keys = stored.keys()
    columns = layout.columns(role)
    names = [column.name for column in columns] or vars(job.columns)[role] or [LEROBOT_NAMES[role]]
    record = stored.origin.record
    is_of_frames = record is not None and record.is_of_frames and not job.changes_actions
    counts: Literal["chunks", "frames"] = "frames" if is_of_frames else "chunks"
    if (own := stored.origin.role_keys.get(role)) is not None and own in keys:
        yield Part(own, dict.__getitem__(stored, own), None, counts)
        return
    if role in keys and stored[role]._column is None and not keys >= set(names):
        # openpi's files, and stepform's results, are by role.
        yield Part(role, stored[role], None, counts)
        return
    counts = "frames" if stored.origin.is_gr00t else counts
    found = [key_for(name, keys, layout.available) for name in names]
    if None in found and not job.track(role).modes:
        yield Part(", ".join(names), NormStats())  # What is not normalized needs no statistics.
        return
    if None in found:
        _refuse(stored, f"there is no key for column '{names[found.index(None)]}' of the {role}")
    first = 0
    for place, key in enumerate(filter(None, found)):
        column = columns[place] if columns else None
        stats = dict.__getitem__(stored, key)
        stats = _flattened(only_pooled(stats) if stored.origin.is_gr00t else stats, column)
        widths = {v.shape[-1] for f, v in arrays_of(stats).items() if not f.endswith("count")}
        is_pooled_matrix = column and len(column.shape) > 1 and widths == {column.shape[-1]}
        if len(found) == 1 and not is_pooled_matrix:
            yield Part(key, stats, None, counts)
            return
        width = column.width if column else max(widths, default=0)
        if not is_pooled_matrix:
            stats = _cut(stored, key, stats, width)
        row = min(widths) if is_pooled_matrix else width
        rows = tuple(range(at, at + row) for at in range(first, first + width, max(row, 1)))
        yield Part(key, stats, rows, counts)
        first += width


def _flattened(stats: NormStats, column: Column | None) -> NormStats:
    """Fields in a matrix column's own shape, and bare numbers, become rows of dimensions."""
    shape = column.shape if column and len(column.shape) > 1 else ()

    def is_shaped(name: str, values: Floats) -> bool:
        lead = int(name.startswith(PER_TIMESTAMP))
        return values.ndim >= lead and values.shape[lead:] in (shape, ()) and "count" not in name

    fields = arrays_of(stats)
    if not any(is_shaped(*field) for field in fields.items()):
        return stats
    return NormStats(
        **{
            name: values.reshape(*values.shape[: name.startswith(PER_TIMESTAMP)], -1)
            if is_shaped(name, values)
            else values
            for name, values in fields.items()
        }
    )


def _cut(stored: StatsByKey, key: str, stats: NormStats, width: int) -> NormStats:
    """Statistics that lie beside others must have their column's width, but for zero padding."""
    for name, values in arrays_of(stats).items():
        if name.endswith("count"):
            continue
        rank = 1 + name.startswith(PER_TIMESTAMP)
        if values.ndim != rank or values.shape[-1] < width or values[..., width:].any():
            raise DataError(
                f"{stored.origin.name}: key '{key}': {name} has shape {list(values.shape)}, "
                f"but the data has width {width} there"
            )
    return of_dimensions(stats, range(width))


def _with_groups(
    stored: StatsByKey, pooled: list[Part], groups: list[RelativeGroup], layout: Layout
) -> list[Part]:
    """Relative groups take their own statistics, and other dimensions keep their column's."""
    parts: list[Part] = []
    taken: set[int] = set()
    for group in groups:
        found = dict.get(stored, RELATIVE_PREFIX + group.name) or dict.get(stored, group.name)
        stats = only_per_timestamp(found or NormStats())
        if not arrays_of(stats):
            cause = option("pose", "relative") if group.rotation else option("delta")
            _refuse(
                stored,
                f"{cause} makes group '{group.name}' relative, but "
                + (
                    "the checkpoint has no relative"
                    if stored.origin.is_checkpoint
                    else "no relative_stats.json has"
                )
                + " statistics for it",
            )
        stats = _cut(stored, group.name, stats, len(group.actions))
        parts += _remainder(Part(group.name, stats, (group.actions,), is_relative=True), taken)
        taken.update(group.actions)
    for part in pooled:
        if part.rows is None:
            width = layout.width("actions")
            stats = _cut(stored, part.key, part.stats, width)
            part = Part(part.key, stats, (range(width),), part.counts)
        parts += _remainder(part, taken)
    return parts


def _remainder(part: Part, taken: set[int]) -> list[Part]:
    """The part, less the dimensions that others have."""
    rows = part.rows or ()
    if all(taken.isdisjoint(row) for row in rows):
        return [part]
    remainder = []
    for row in rows:
        if kept := [place for place, dimension in enumerate(row) if dimension not in taken]:
            stats = map_columns(part.stats, lambda values: values[..., kept])
            left = ([row[place] for place in kept],)
            remainder.append(dataclasses.replace(part, stats=stats, rows=left))
    return remainder
