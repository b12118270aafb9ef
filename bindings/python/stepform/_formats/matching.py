"""Turns statistics under a file's keys into a recipe's, by role."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from stepform import _stats
from stepform._arguments import ROLES, Floats, Format, Role
from stepform._core import DataError
from stepform._formats import groups
from stepform._layout import Column, Layout
from stepform._messages import option, refuse
from stepform._options import CHUNK_OPTIONS, SCALING_OPTIONS, Options
from stepform._record import Record
from stepform._stats import PER_TIMESTAMP, NormStats, Origin, Part, RoleStats, StatsByKey, arrays_of


@dataclass(frozen=True)
class Match:
    """Which statistics each dimension takes."""

    origin: Origin
    options: Options  # Those asked for, with the pairs and the fields that the file decides.
    parts: dict[Role, list[Part]]
    made_with: Options | None  # The chunk and the columns that the actions' are of, if known.
    format: Format  # The one in which they would be made again.

    @property
    def contradictions(self) -> list[str]:
        return _stats.contradictions(self.origin.name, self.made_with or self.options, self.options)

    @property
    def defaults(self) -> dict[str, object]:
        """The options that the statistics imply, for an audit that was not given them."""
        record, parts = self.origin.record, self.parts["actions"]
        steps = filter(None, (_stats.steps_of(part.stats) for part in parts))
        horizon = min(steps, default=record.options.horizon if record else 1)
        defaults: dict[str, object] = {"horizon": horizon}
        if record is not None:
            defaults |= record.options.to_plain((*SCALING_OPTIONS, "state_steps"))
        if self.origin.format == "gr00t" and parts[0].key != "actions":
            defaults |= {"edge": "drop", "per_timestamp": any(p.is_relative for p in parts)}
        return defaults

    def refuse_misuse(self) -> None:
        """Raises DataError unless the statistics suit the options."""
        _stats.refuse_misuse(self.origin.name, self.made_with, self.options)
        first = self.parts["actions"][0]
        is_a_datasets = self.origin.format == "lerobot" and first.key not in ROLES
        if self.made_with is None and self.options.changes_actions and is_a_datasets:
            given = option("delta" if self.options.pairs else "relative")
            problem = (
                f"{self.origin.name}: nothing says that key '{first.key}' was made with {given}, "
                "and a dataset's own statistics are of absolute actions: make new ones with "
                "`stepform stats` or `fit`"
            )
            refuse("unknown_statistics", problem, self.options.accept)

    def by_role(self, record: Record, stored: StatsByKey) -> RoleStats:
        """`record` describes the data. Its options become those that the statistics are for."""
        options, made_with, origin = self.options, self.made_with or self.options, self.origin
        is_of_frames = all(part.counts == "frames" for part in self.parts["actions"])
        if _stats.misuses(made_with, options) or not is_of_frames:
            free = () if made_with.pools_history else ("state_steps",)
            options = options.taking(made_with, {*CHUNK_OPTIONS}.difference(free))
        options = options.taking(record.options, ROLES)
        record = replace(record, options=options, is_of_frames=is_of_frames)
        if not origin.role_keys and origin.format != "openpi":
            origin = replace(origin, for_files={origin.format: dict(stored)})
        return of_parts(replace(origin, record=record, parts=self.parts))


def recorded(keys: Mapping[str, NormStats], origin: Origin) -> StatsByKey:
    """A file's statistics, in which those of the recorded actions remember their chunk."""
    stats, record = StatsByKey.of(keys, origin), origin.record
    if record is not None:
        options, is_by_role = record.options, "actions" in origin.role_keys
        is_apart = origin.format == "gr00t" and not is_by_role
        is_of_frames = is_apart or (record.is_of_frames and not options.changes_actions)
        for key in ["actions"] if is_by_role else [c.name for c in record.layout.actions]:
            counted = options.single_frames() if is_of_frames else options
            _stats.remember(stats.get(key, NormStats()), counted)
    return stats.with_joints()


def as_recorded(stats: StatsByKey, options: Options) -> tuple[Options, RoleStats]:
    """Statistics that have a record, by role for the data that it describes."""
    record = stats.origin.record
    assert record is not None
    options = options.with_chunk(
        record.layout.with_flags(options.chunk, bool(record.functions.get("prepare")))
    )
    matched = match(stats, record.layout, options, record.widths["state"] > 0)
    return matched.options, matched.by_role(record, stats)


def held(given: Mapping[str, NormStats], options: Options) -> StatsByKey:
    """Statistics as a recipe holds them: by role, unless only the data can say which is whose."""
    stats = _stats.keyed(given)
    if isinstance(stats, RoleStats):
        parts, record = stats.origin.parts["actions"], stats.record
        scaled = record.options.taking(options, ("convention", "quantiles"))
        if scaled == record.options or not any(part.is_relative for part in parts):
            return stats
        origin = replace(stats.origin, record=replace(record, options=scaled))
        return RoleStats.cut({**stats, "actions": joined(parts, scaled)}, origin)
    known = stats.origin.record
    if known is None or (
        (options.delta_names or options.sincos_names) and not known.layout.actions
    ):
        return stats
    if any(getattr(options, role) not in (None, getattr(known.options, role)) for role in ROLES):
        return stats
    keys = ["actions", *(column.name for column in known.layout.actions)]
    if options.modes and not any(stats.get(key, NormStats())._chunk for key in keys):
        return stats  # The user has put others in their place.
    return as_recorded(stats, options)[1]


def of_parts(origin: Origin) -> RoleStats:
    """The statistics by role that an origin's parts make, under its record's options."""
    assert origin.record is not None
    options = origin.record.options
    return RoleStats.cut({r: joined(some, options) for r, some in origin.parts.items()}, origin)


def joined(parts: Sequence[Part], options: Options) -> NormStats:
    """The parts, side by side in their dimensions' order. A field that one lacks is left out."""
    if parts[0].rows is None:
        return parts[0].stats
    steps = min((_stats.steps_of(part.stats) or 0 for part in parts if part.is_relative), default=0)
    fields = [_fields(part, steps, options) for part in parts]
    dimensions = sorted(d for part in parts for row in part.rows or () for d in row)
    whole: dict[str, Floats] = {}
    for name in (name for name in fields[0] if all(name in some for some in fields)):
        if len({some[name].shape[:-1] for some in fields}) > 1:
            continue
        whole[name] = np.empty((*fields[0][name].shape[:-1], len(dimensions)))
        for part, some in zip(parts, fields, strict=True):
            for row in part.rows or ():
                whole[name][..., np.searchsorted(dimensions, row)] = some[name]
    return NormStats(**whole)


def _fields(part: Part, steps: int, options: Options) -> dict[str, Floats]:
    fields = _stats.by_dimension(part.stats)
    if steps and not part.is_relative:
        return {
            PER_TIMESTAMP + name: np.broadcast_to(values, (steps, len(values)))
            for name, values in fields.items()
        }
    if part.is_relative and options.convention == "gr00t":
        # GR00T scales a relative group by its min and max, even where it uses quantiles.
        for quantile, end in zip(options.fields("quantile"), ("min", "max"), strict=True):
            if PER_TIMESTAMP + end in fields:
                fields[PER_TIMESTAMP + quantile] = fields[PER_TIMESTAMP + end]
    return {name: values[:steps] if steps else values for name, values in fields.items()}


def match(stored: StatsByKey, layout: Layout, options: Options, with_state: bool) -> Match:
    """Raises DataError, listing the keys, for a column that has no statistics of its own."""
    origin, record = stored.origin, stored.origin.record
    asked, layout = layout, layout if record is None else record.keyed_layout(layout)
    model = layout.for_model(options)
    roles = ROLES if with_state else ROLES[:1]
    parts = {role: list(_parts(stored, role, model, options)) for role in roles}
    own_key = _own_key(stored, "actions", layout, options)
    keys = [own_key] if own_key else [part.key for part in parts["actions"]]
    made_with = _stats.made_for(_under(stored, keys[0]))
    if record and not options.modes:
        made_with = made_with or options.chunk
    if record and made_with and (own_key or made_with.changes_actions):
        # A mixture's sources may each have other names, and any of those will do.
        columns = record.layout.names if record.mixture else record.options.columns
        made_with = made_with.changed(**vars(columns if layout is asked else options.columns))

    is_apart = origin.format == "gr00t" and not own_key
    is_single = made_with and made_with.steps == range(1) and not made_with.changes_actions
    if is_apart or (is_single and options.steps != range(1) and not options.per_timestamp):
        parts = {r: [replace(part, counts="frames") for part in some] for r, some in parts.items()}
    if is_apart and options.changes_actions:
        relative = groups.relative_groups(layout, options)
        options = groups.paired_by_groups(options, relative)
        parts["actions"] = _with_groups(stored, parts["actions"], relative, layout)
        made_with = groups.groups_made_with(record.options, options) if record else None
    if any(part.is_relative for part in parts["actions"]):
        options = options.changed(per_timestamp=True)
    is_foreign = not isinstance(stored, RoleStats) and (origin.is_checkpoint or not made_with)
    if is_foreign and with_state and options.changes_state and options.track("state").modes:
        parts["state"] = [_of_changed_state(stored, parts["state"], layout, options)]
    for role, part in ((role, part) for role, some in parts.items() for part in some):
        if part.key in origin.faults and not arrays_of(part.stats):
            raise DataError(origin.faults[part.key])
        if role == "state" and not isinstance(stored, RoleStats) and part.key not in keys:
            chunk = _stats.made_for(_under(stored, part.key))
            if chunk and chunk.changes_actions:
                _refuse(stored, f"key '{part.key}' is of relative actions, and not of a state")

    format = origin.format
    if origin.is_checkpoint and format == "gr00t":
        format = "openpi"  # Its keys are joint groups, which no file of a dataset has.
    elif format == "lerobot" and not record and layout.groups:
        # GR00T's older releases wrote no fingerprints, and none writes a count.
        format = "gr00t" if parts["actions"][0].stats.count is None else format
    return Match(origin, options, parts, made_with, format)


def _of_changed_state(
    stored: StatsByKey, parts: list[Part], layout: Layout, options: Options
) -> Part:
    """Another tool's statistics are of the stored state. Sines and cosines need none."""
    key, stats = ", ".join(part.key for part in parts), joined(parts, options)
    if options.pools_history:
        given = option("state_relative" if options.state_relative else "state_delta")
        problem = f"{stored.origin.name}: nothing says that key '{key}' was made with {given}"
        refuse("unknown_statistics", f"{problem}: fit again", options.accept)
        return Part(key, stats)
    width = layout.width("state") or _stats.width_of(stats)
    columns = options.native.parts("state").stored_columns(width)
    return Part(key, _stats.of_dimensions(_cut(stored, key, stats, width), columns))


def _under(stored: StatsByKey, key: str) -> NormStats:
    """Those of just this key, for which no other name stands in. Empty if there are none."""
    return dict.get(stored, key, NormStats())


def _refuse(stored: StatsByKey, problem: str) -> NoReturn:
    raise DataError(f"{stored.origin.name}: {problem}; the keys are {', '.join(stored) or 'none'}")


def _column_names(role: Role, layout: Layout, options: Options) -> Sequence[str]:
    names = [column.name for column in layout.columns(role)]
    return names or getattr(options, role) or [_stats.LEROBOT_NAMES[role]]


def _own_key(stored: StatsByKey, role: Role, layout: Layout, options: Options) -> str | None:
    """The key that is for all of a role, whichever columns it reads."""
    keys = stored.keys()
    if (key := stored.origin.role_keys.get(role)) in keys:
        return key
    if role not in keys or stored[role]._column is not None:
        return None
    is_a_column = role in layout.available and keys >= {*_column_names(role, layout, options)}
    return None if is_a_column else role


def _parts(stored: StatsByKey, role: Role, layout: Layout, options: Options) -> Iterator[Part]:
    if (own := _own_key(stored, role, layout, options)) is not None:
        stats, parts = _under(stored, own), stored.origin.parts.get(role)
        # The recorded parts no longer hold once the user has put other statistics in their place.
        is_theirs = parts and (isinstance(stored, RoleStats) or _are_parts_of(parts, stored, role))
        yield from parts if parts and is_theirs else [Part(own, stats)]
        return
    columns, names = layout.columns(role), _column_names(role, layout, options)
    found = [_stats.key_for(name, stored.keys(), layout.available) for name in names]
    if None in found and not options.track(role).modes:
        yield Part(", ".join(names), NormStats())  # What is not normalized needs no statistics.
        return
    if None in found:
        _refuse(stored, f"there is no key for column '{names[found.index(None)]}' of the {role}")
    first = 0
    for place, key in enumerate(filter(None, found)):
        column = columns[place] if columns else None
        stats = _under(stored, key)
        if stored.origin.format == "gr00t":
            stats = _stats.only_pooled(stats)
        stats = _flattened(stats, column)
        widths = {values.shape[-1] for values in _stats.by_dimension(stats).values()}
        is_pooled_matrix = column and len(column.shape) > 1 and widths == {column.shape[-1]}
        if len(found) == 1 and not is_pooled_matrix:
            yield Part(key, stats)
            return
        width = column.width if column else max(widths, default=0)
        if not is_pooled_matrix:
            stats = _cut(stored, key, stats, width)
        row = min(widths) if is_pooled_matrix else width
        rows = tuple(range(at, at + row) for at in range(first, first + width, max(row, 1)))
        yield Part(key, stats, rows)
        first += width


def _are_parts_of(parts: Sequence[Part], stored: StatsByKey, role: Role) -> bool:
    record = stored.origin.record
    if record is None or parts[0].rows is None:
        return False
    span = range(record.widths[role])
    return joined(parts, record.options) == _stats.of_dimensions(stored[role], span)


def _flattened(stats: NormStats, column: Column | None) -> NormStats:
    """Fields in a matrix column's own shape, and bare numbers, become rows of dimensions."""
    shape = column.shape if column and len(column.shape) > 1 else ()
    rows = {}
    for name, values in _stats.by_dimension(stats).items():
        lead = 1 if name.startswith(PER_TIMESTAMP) else 0
        if values.ndim >= lead and values.shape[lead:] in (shape, ()):
            rows[name] = values.reshape(*values.shape[:lead], -1)
    return NormStats(**arrays_of(stats) | rows) if rows else stats


def _cut(stored: StatsByKey, key: str, stats: NormStats, width: int) -> NormStats:
    """Statistics that lie beside others must have their column's width, but for zero padding."""
    for name, values in _stats.by_dimension(stats).items():
        rank = 1 + name.startswith(PER_TIMESTAMP)
        if values.ndim != rank or values.shape[-1] < width or values[..., width:].any():
            raise DataError(
                f"{stored.origin.name}: key '{key}': {name} has shape {list(values.shape)}, "
                f"but the data has width {width} there"
            )
    return _stats.of_dimensions(stats, range(width))


def _with_groups(
    stored: StatsByKey, pooled: list[Part], relative: list[groups.RelativeGroup], layout: Layout
) -> list[Part]:
    """Relative groups take their own statistics, and other dimensions keep their column's."""
    parts: list[Part] = []
    taken: set[int] = set()
    for group in relative:
        key = groups.RELATIVE_PREFIX + group.name
        stats = _stats.only_per_timestamp(_under(stored, key if key in stored else group.name))
        if not arrays_of(stats):
            cause = option("pose", "relative") if group.rotation else option("delta")
            is_trained = stored.origin.is_checkpoint
            place = "the checkpoint has no relative" if is_trained else "no relative_stats.json has"
            problem = f"{cause} makes group '{group.name}' relative, but {place} statistics for it"
            _refuse(stored, problem)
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
            stats = _stats.of_dimensions(part.stats, kept)
            left = ([row[place] for place in kept],)
            remainder.append(replace(part, stats=stats, rows=left))
    return remainder
