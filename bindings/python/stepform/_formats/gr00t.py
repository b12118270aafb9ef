"""GR00T's meta/stats.json, of single frames by column, and relative_stats.json, by joint group.

GR00T computes again, and overwrites, any entry that lacks the right fingerprint. It trusts any that
has it, so a fingerprint must never outlive the numbers that it was written for.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._formats.document import FINGERPRINTS_KEY, Document, fields_of
from stepform._formats.lerobot import dataset_info, pooled_fields
from stepform._layout import Column, Feature, Group, Layout
from stepform._messages import logger, option, ranges, refuse, setting
from stepform._options import ColumnSpec, Options
from stepform._relative import Angle, Pose
from stepform._stats import PER_TIMESTAMP, NormStats, of_dimensions, only_per_timestamp

RELATIVE_FILE = "relative_stats.json"
QUANTILES = (0.01, 0.99)
EMBODIMENT = "new_embodiment"
# The forms in which GR00T reads an end effector's rotation, and what it calls each.
FORMS = {"rot6d_rows": "XYZ_ROT6D", "rotvec": "XYZ_ROTVEC"}
# A model takes some of a dataset's joint groups, in an order of its own. Naming them as columns,
# such as "action/left_arm", says which.
PREFIXES: dict[Role, str] = {"actions": "action/", "state": "state/"}
RELATIVE_PREFIX = "relative_action/"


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
            problem = f"{where} is dimensions {ranges(span)}, and {option('delta')} has only part"
            # Groups may overlap, as a whole arm and its wrist do.
            if any(
                chosen.keys() >= set(s) for _, s in _action_groups(layout) if set(s) & set(span)
            ):
                continue
            raise DataError(problem)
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


def subtractable_groups(layout: Layout) -> list[RelativeGroup]:
    """The action groups that have a state group of their name and width, and are no poses."""
    spans = ((g, span) for g, span in _action_groups(layout) if g.is_absolute and not g.is_pose)
    return [*filter(None, (_with_state(layout, group, span, [], True) for group, span in spans))]


def groups_made_with(recorded: Options, options: Options) -> Options | None:
    """The chunk that a file's relative groups were made for. Any of them may be left absolute."""
    if not recorded.changes_actions and recorded.horizon == 1:
        return None  # The relative file is from another run.
    is_among = options.pairs.items() <= recorded.pairs.items() or not recorded.changes_actions
    names = ["delta", "state_index"] * is_among
    names += ["relative"] * ({*options.relative} <= {*recorded.relative})
    return (
        recorded.taking(options, names)
        if recorded.changes_actions
        else recorded.chunk.taking(options, names)
    )


def paired_by_groups(chunk: Options, groups: list[RelativeGroup]) -> Options:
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


def by_group(
    actions: NormStats, groups: Sequence[RelativeGroup], chunk: Options, embodiment: str
) -> dict[str, NormStats]:
    """The keys of relative_stats.json."""
    stats = {g.name: of_dimensions(only_per_timestamp(actions), g.actions) for g in groups}
    for group in groups:
        stats[group.name]._fingerprint = _group_fingerprint(group, chunk, embodiment)
    return stats


def refuse_other_values(file: Path, causes: Sequence[str], accept: Sequence[str]) -> None:
    """Refuses statistics that are not those which GR00T would compute, for these reasons."""
    if causes:
        problem = (
            f"{file}: GR00T trusts this file, and trains on every frame as it is stored, but these "
            f"statistics are made with {' and '.join(causes)}: leave that out, or use the openpi "
            "format"
        )
        refuse("trainer_file", problem, accept)


def is_relative_file(path: Path) -> bool:
    return path.name.startswith("relative_stats")


def _fingerprint(facts: Mapping[str, object]) -> str:
    compact = json.dumps(facts, sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(compact.encode()).hexdigest()


def column_fingerprint(name: str, feature: Feature | None) -> str | None:
    """GR00T summarizes only the columns that info.json declares as floats."""
    if feature is None or "float" not in feature.dtype:
        return None
    return _fingerprint({"feature": name, "dtype": feature.dtype, "shape": feature.shape})


def _group_fingerprint(group: RelativeGroup, chunk: Options, embodiment: str) -> str:
    # GR00T's deltas are from a history's last state, so these numbers fit none that ends earlier.
    history = chunk.history if chunk.history[-1:] == [0] else [0]
    return _fingerprint(
        {
            "action_delta_indices": [*chunk.steps],
            "action_key": group.name,
            "embodiment_tag": embodiment,
            "format": FORMS[group.rotation] if group.rotation else "DEFAULT",
            "rep": "RELATIVE",
            "state_delta_indices": history,
            "state_key": None if group.state_name == group.name else group.state_name,
            "type": "EEF" if group.rotation else "NON_EEF",
        }
    )


def updated(file: Path, stats: Mapping[str, object]) -> list[Document]:
    """Keys with only per-timestamp fields go to the relative file."""
    documents: dict[Path, Document] = {}
    for key, value in stats.items():
        pooled = pooled_fields(value)
        steps = {
            name.removeprefix(PER_TIMESTAMP): values
            for name, values in fields_of(value).items()
            if name.startswith(PER_TIMESTAMP) and values is not None
        }
        is_relative = is_relative_file(file) or bool(steps and not pooled)
        if is_relative and not steps:
            raise ValueError(f"{file} holds per-timestamp fields, and '{key}' has none")
        target = file.with_name(RELATIVE_FILE) if is_relative > is_relative_file(file) else file
        if target not in documents:
            documents[target] = Document.to_update(target, "gr00t")
        document, fields = documents[target], steps if is_relative else pooled
        # GR00T has no count. One that is there is LeRobot's, which cannot merge without it.
        if getattr(value, "_column", None) is None and "count" not in document.entries.get(key, {}):
            fields.pop("count", None)
        document.keys[key] = fields
        fingerprint = getattr(value, "_fingerprint", None)
        if not is_relative:
            fingerprint = column_fingerprint(key, _declared(file, key)) or fingerprint
        _set_fingerprint(document, key, fingerprint)
    return list(documents.values())


def _declared(file: Path, column: str) -> Feature | None:
    """From the info.json beside `file`, which is the one that GR00T will read."""
    try:
        feature = dataset_info(file)["features"][column]
        return Feature(feature["dtype"], tuple(feature["shape"]))
    except (LookupError, TypeError):
        return None


def _set_fingerprint(document: Document, key: str, fingerprint: str | None) -> None:
    others = {name: text for name, text in document.fingerprints.items() if name != key}
    if fingerprint is not None:
        document.top.pop(FINGERPRINTS_KEY, None)  # So that it stays the last key.
        document.top[FINGERPRINTS_KEY] = others | {key: fingerprint}
    elif key in document.fingerprints:
        document.top[FINGERPRINTS_KEY] = others
        logger.info(
            "%s: it is not known what the new '%s' was made for, so it has no fingerprint, and "
            "GR00T will compute it again",
            document.file,
            key,
        )
