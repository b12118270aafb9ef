"""The joint groups of meta/modality.json: as columns, and as GR00T makes them relative."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._layout import Column, Group, Layout
from stepform._messages import logger, option, ranges, setting
from stepform._options import ColumnSpec, Options
from stepform._record import Record
from stepform._relative import Angle, Pose
from stepform._stats import LEROBOT_NAMES, NormStats, Part
from stepform._system.json_files import Json

# The forms in which GR00T reads an end effector's rotation, and what it calls each.
FORMS = {"rot6d_rows": "XYZ_ROT6D", "rotvec": "XYZ_ROTVEC"}
# A model takes some of a dataset's joint groups, in an order of its own. Naming them as columns,
# such as "action/left_arm", says which.
PREFIXES: dict[Role, str] = {"actions": "action/", "state": "state/"}
PICKED_BY_NAME = "its dimensions are picked by name"  # Why such a layout has no groups.
RELATIVE_PREFIX = "relative_action/"


def groups_of(modality: Json, dataset: str) -> tuple[Group, ...]:
    """Those in the meta/modality.json of the dataset of this name."""
    file = f"{dataset}/meta/modality.json"
    if not isinstance(modality, dict) or not all(
        isinstance(modality.get(part), dict) for part in ("action", "state")
    ):
        raise DataError(f"{dataset} has no meta/modality.json with 'action' and 'state' groups")
    groups = []
    for role, part in zip(ROLES, ("action", "state"), strict=True):
        for name, group in modality[part].items():
            where = f"{file}: group '{name}'"
            try:
                span = range(group["start"], group["end"])
            except (LookupError, TypeError):
                raise DataError(f"{where} needs a whole start and end") from None
            if not 0 <= span.start < span.stop <= _core.MAX_WIDTH:
                raise DataError(f"{where} cannot run from {span.start} to {span.stop}")
            column = str(group.get("original_key") or LEROBOT_NAMES[role])
            is_pose = bool(group.get("rotation_type"))
            is_absolute = group.get("absolute") is not False
            groups.append(Group(role, name, column, span.start, span.stop, is_pose, is_absolute))
    return tuple(groups)


def names_groups(columns: ColumnSpec) -> bool:
    return bool(columns.actions) and all(
        name.startswith(PREFIXES[role]) for role in ROLES for name in vars(columns)[role] or ()
    )


def is_of_groups(layout: Layout) -> bool:
    """Whether `layout_of` made it. Stored columns may have such names too."""
    return bool(layout.groups) and not layout.available and names_groups(layout.names)


def layout_of(columns: Mapping[Role, Sequence[Column]]) -> Layout:
    """Each column is one whole group."""
    groups = (
        Group(role, c.name.removeprefix(PREFIXES[role]), c.name, 0, c.width)
        for role in ROLES
        for c in columns[role]
    )
    return Layout(tuple(columns["actions"]), tuple(columns["state"]), (), tuple(groups), "")


@dataclass(frozen=True)
class RelativeGroup:
    name: str
    actions: range
    state_name: str
    state: range
    rotation: str | None = None  # An end effector's form. A group without one is subtracted.


def relative_groups(layout: Layout, chunk: Options) -> list[RelativeGroup]:
    """The action groups that the chunk's delta and poses cover. They must cover whole groups."""
    chosen = chunk.pairs
    groups = [_end_effector(layout, item) for item in chunk.relative]
    for group, span in _action_groups(layout):
        where = f"meta/modality.json: group '{group.name}'"
        if chosen.keys().isdisjoint(span):
            continue
        if not chosen.keys() >= set(span):
            # Groups may overlap, as a whole arm and its wrist do.
            overlapping = (set(s) for _, s in _action_groups(layout) if set(s) & set(span))
            if any(chosen.keys() >= other for other in overlapping):
                continue
            raise DataError(
                f"{where} is dimensions {ranges(span)}, and {option('delta')} has only part"
            )
        if group.is_pose:
            raise DataError(
                f"{where} is a pose, whose relative actions need pose arithmetic and not a "
                f"subtraction: give it with {option('pose', 'relative=[Pose(...)]')}, which in "
                f"this format takes one group of a position and {' or '.join(FORMS)}"
            )
        columns = [chosen[dimension] for dimension in span]
        relative = _with_state(layout, group, span, columns, chunk.state_index is None)
        if relative is None:
            raise DataError(
                f"{where} has no state group of its name and width to be relative to: give the "
                f"columns of another with {option('state_index')}"
            )
        groups.append(relative)
    if stray := set(chosen).difference(*(group.actions for group in groups)):
        raise DataError(f"meta/modality.json: no action group has dimension {min(stray)}")
    return groups


def subtractable_groups(
    layout: Layout, chunk: Options, misfits: Callable[[Options], set[int]]
) -> list[RelativeGroup]:
    """The action groups that are no poses, and follow a state group of their name and width."""
    spans = [(g, span) for g, span in _action_groups(layout) if g.is_absolute and not g.is_pose]
    groups = [*filter(None, (_with_state(layout, group, span, [], True) for group, span in spans))]
    contradicted = misfits(paired_by_groups(chunk, groups))
    groups = [group for group in groups if contradicted.isdisjoint(group.actions)]
    names = {group.name for group in groups}
    if others := [group.name for group, _ in _action_groups(layout) if group.name not in names]:
        logger.info(
            "meta/modality.json: no relative statistics for %s: each is a rotation or a delta "
            "already, or has no state group of its name and width that it follows",
            ", ".join(others),
        )
    return groups


def can_be_counted_apart(options: Options) -> bool:
    """Whether just relative actions are scaled by step, and keep their form, as under GR00T."""
    return options.per_timestamp == options.changes_actions and not options.added_width


def parts_of(record: Record, options: Options) -> Iterator[tuple[Role, list[Part]]]:
    """As GR00T counts: relative actions in each chunk, and all else in single frames."""
    moved = sorted({*options.pairs, *(d for item in options.relative for d in item._span)})
    for role in (role for role in ROLES if record.widths[role]):
        parts = [Part(role, NormStats(), None, "frames")]
        if role == "actions" and moved:
            rest = [d for d in range(record.widths[role]) if d not in moved]
            parts = [Part(role, NormStats(), (moved,), is_relative=True)]
            parts += [Part(role, NormStats(), (rest,), "frames")] if rest else []
        yield role, parts


def groups_made_with(recorded: Options, options: Options) -> Options | None:
    """The chunk that a file's relative groups were made for. Any of them may be left absolute."""
    if not recorded.changes_actions and recorded.horizon == 1:
        return None  # The relative file is from another run.
    made_with = recorded if recorded.changes_actions else recorded.chunk
    if not recorded.changes_actions or options.pairs.items() <= recorded.pairs.items():
        made_with = made_with.taking(options, ["delta", "state_index"])
    if {*options.relative} <= {*recorded.relative}:
        made_with = made_with.taking(options, ["relative"])
    return made_with


def paired_by_groups(chunk: Options, groups: list[RelativeGroup]) -> Options:
    """The chunk in which just these groups subtract the state, each its own group of it."""
    joints = (group for group in groups if group.rotation is None)
    pairs = {d: s for g in joints for d, s in zip(g.actions, g.state, strict=True)}
    return chunk if pairs == chunk.pairs else chunk.with_pairs(pairs)


def _end_effector(layout: Layout, item: Pose | Angle) -> RelativeGroup:
    given = setting("relative", (item,))
    if not isinstance(item, Pose):
        raise DataError(f"{given}: GR00T subtracts joints, and never wraps the difference")
    if item.rotation not in FORMS or item != Pose(item.at, item.rotation, state_at=item.state_at):
        raise DataError(
            f"{given}: GR00T reads an end effector as {' or '.join(FORMS)} in radians, in "
            "the actions and the state alike, and gives it in that same form, in frame body"
        )
    name = next((group.name for group, span in _action_groups(layout) if span == item._span), None)
    if name is None:
        raise DataError(f"{given}: meta/modality.json has no action group of just those dimensions")
    states = {group.name: span for group, span in layout.group_spans("state")}
    if states.get(name, item._state_span) != item._state_span:
        raise DataError(
            f"{given}: GR00T takes group '{name}' relative to state dimensions "
            f"{ranges(states[name])}: add state_at={states[name].start}"
        )
    found = [state for state, span in states.items() if span == item._state_span]
    if not found:
        raise DataError(f"{given}: meta/modality.json has no state group of just those dimensions")
    state_name = name if name in found else found[0]
    return RelativeGroup(name, item._span, state_name, item._state_span, item.rotation)


def _action_groups(layout: Layout) -> list[tuple[Group, range]]:
    if not layout.groups:
        raise DataError(f"GR00T's relative statistics are by joint group: {layout.groups_problem}")
    if spans := list(layout.group_spans("actions")):
        return spans
    columns = ", ".join(column.name for column in layout.actions)
    raise DataError(f"meta/modality.json: no action group lies in column {columns}")


def _with_state(
    layout: Layout, group: Group, span: range, columns: list[int], by_name: bool
) -> RelativeGroup | None:
    """The state group of the same name if `by_name` and there is one, else that of `columns`."""
    states = sorted(layout.group_spans("state"), key=lambda pair: pair[0].name != group.name)
    for state, state_span in states:
        if by_name and state.name == group.name:
            fits = len(state_span) == len(span) and not state.is_pose
            return RelativeGroup(group.name, span, state.name, state_span) if fits else None
        # By default a group does not take the state that another action group is named for.
        taken = by_name and any(g.role == "actions" and g.name == state.name for g in layout.groups)
        if list(state_span) == columns and not taken:
            return RelativeGroup(group.name, span, state.name, state_span)
    return None
