"""Turns statistics under a file's keys into a recipe's, by role. host/formats decides how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stepform import _core, _stats
from stepform._arguments import ROLES, Format, Role
from stepform._core import Layout
from stepform._formats import FILE_FORMATS
from stepform._options import Options
from stepform._record import Record
from stepform._stats import NormStats, Origin, Part, RoleStats, StatsByKey

# A batch's width and its ids change no value, and the formulas differ only in their epsilons.
_FREE_SCALING = ("pad_to", "state_pad_to", "tokens", "state_tokens", "convention", "eps")


class Match:
    """Which statistics each dimension takes."""

    def __init__(self, stored: StatsByKey, native: _core.Match) -> None:
        self._stored, self._native, self.origin = stored, native, stored.origin
        self.options = native.options  # With the pairs and the fields that the file decides.
        self.parts = {r: [self._part(r, p) for p in some] for r, some in native.parts.items()}

    def _part(self, role: Role, found: _core.StatsPart) -> Part:
        """One that is as it was given keeps its other fields, such as a mask."""
        if found.rows or not found.is_as_given:
            stats = NormStats(**found.fields)
        elif isinstance(self._stored, RoleStats) and role in self.origin.parts:
            stats = self.origin.parts[role][0].stats
        else:
            stats = dict.__getitem__(self._stored, found.key)
        rows = tuple(map(tuple, found.rows)) or None
        counts: _stats.Counts = "frames" if found.counts_frames else "chunks"
        return Part(found.key, stats, rows, counts, found.is_relative)

    @property
    def format(self) -> Format:
        """The one in which they would be made again."""
        format = self._native.format
        keys = self.origin.for_files.get(format, self._stored).values()
        is_older = FILE_FORMATS[format].has_groups and not any(key._fingerprint for key in keys)
        return "gr00t_n16" if is_older else format

    @property
    def contradictions(self) -> list[str]:
        made_with = self._native.made_with or self.options
        return _core.contradictions(self.origin.name, made_with, self.options)

    @property
    def defaults(self) -> dict[str, object]:
        """The options that the statistics imply, for an audit that was not given them."""
        return self._native.implied_options(self.origin.native())

    def refuse_misuse(self) -> None:
        """Raises DataError unless the statistics suit the options."""
        self._native.refuse_misuse(self.origin.native())

    def by_role(self, record: Record) -> RoleStats:
        """`record` describes the data. Its options become those that the statistics are for."""
        origin = replace(self.origin, record=self._native.record(record), parts=self.parts)
        if not origin.role_keys and FILE_FORMATS[origin.format].is_by_column:
            origin = replace(origin, for_files={origin.format: dict(self._stored)})
        return of_parts(origin)


def match(stored: StatsByKey, layout: Layout, options: Options, with_state: bool) -> Match:
    """Raises DataError, listing the keys, for a column that has no statistics of its own."""
    return Match(stored, stored.native().match(layout, options, with_state))


def as_recorded(stats: StatsByKey, options: Options) -> tuple[Options, RoleStats]:
    """Statistics that have a record, by role for the data that it describes."""
    assert stats.origin.record is not None
    matched = Match(stats, stats.native().match_as_recorded(options))
    return matched.options, matched.by_role(stats.origin.record)


def joints_of(origin: Origin, options: Options) -> Layout | None:
    """The joints whose order data must take: the record's, or else those of the file's dataset."""
    return origin.native().joints(options)


def refuse_forgotten_scaling(
    given: Mapping[str, NormStats], options: Options, left_out: Sequence[str]
) -> None:
    """A policy may have been trained with the recorded scaling, or with the default."""
    if not isinstance(given, StatsByKey) or (record := given.origin.record) is None:
        return
    is_by_key = FILE_FORMATS[given.origin.format].is_by_column and not given.origin.role_keys
    for name in left_out:
        then, now = getattr(record.options, name), getattr(options, name)
        is_free = name in _FREE_SCALING or (name == "per_timestamp" and is_by_key)
        if then not in (None, now) and not is_free:
            raise _core.DataError(
                f"{given.origin.name}: these were recorded with {name}={then!r}, which this "
                f"recipe leaves out: give that or {name}={now!r}, or use load_recipe"
            )


def recorded(keys: Mapping[str, NormStats], origin: Origin) -> StatsByKey:
    """A file's statistics, in which those of the recorded actions remember their chunk."""
    stats, record = StatsByKey.of(keys, origin), origin.record
    if record is not None:
        options, is_by_role = record.options, "actions" in origin.role_keys
        is_apart = FILE_FORMATS[origin.format].has_groups and not is_by_role
        is_of_frames = is_apart or (record.is_of_frames and not options.changes_actions)
        for key in ["actions"] if is_by_role else [c.name for c in record.layout.actions]:
            counted = options.single_frames() if is_of_frames else options
            _stats.remember(stats.get(key, NormStats()), counted)
    return stats.with_joints()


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


def parts_counted_apart(record: Record, options: Options) -> Iterator[tuple[Role, list[Part]]]:
    """As GR00T counts: relative actions in each chunk, and all else in single frames."""
    moved = sorted({*options.pairs, *(d for item in options.relative for d in item._span)})
    for role in (role for role in ROLES if record.widths[role]):
        parts = [Part(role, NormStats(), None, "frames")]
        if role == "actions" and moved:
            rest = [d for d in range(record.widths[role]) if d not in moved]
            parts = [Part(role, NormStats(), (moved,), is_relative=True)]
            parts += [Part(role, NormStats(), (rest,), "frames")] if rest else []
        yield role, parts


def of_parts(origin: Origin) -> RoleStats:
    """The statistics by role that an origin's parts make, under its record's options."""
    assert origin.record is not None
    options = origin.record.options
    return RoleStats.cut({r: joined(some, options) for r, some in origin.parts.items()}, origin)


def joined(parts: Sequence[Part], options: Options) -> NormStats:
    """The parts, side by side in their dimensions' order. A field that one lacks is left out."""
    if parts[0].rows is None:
        return parts[0].stats
    return NormStats(**_core.joined([part.native() for part in parts], options))
