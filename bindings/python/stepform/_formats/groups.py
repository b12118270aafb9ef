"""The joint groups of meta/modality.json: as columns, and as GR00T makes them relative."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._core import Column, Layout, Options, Record
from stepform._core import RelativeGroup as RelativeGroup
from stepform._core import can_be_counted_apart as can_be_counted_apart
from stepform._core import groups_made_with as groups_made_with
from stepform._core import is_of_groups as is_of_groups
from stepform._core import paired_by_groups as paired_by_groups
from stepform._core import relative_groups as relative_groups
from stepform._messages import logger
from stepform._stats import NormStats, Part

# The forms in which GR00T reads an end effector's rotation, and what it calls each.
FORMS = {"rot6d_rows": "XYZ_ROT6D", "rotvec": "XYZ_ROTVEC"}
# A model takes some of a dataset's joint groups, in an order of its own. Naming them as columns,
# such as "action/left_arm", says which.
PREFIXES: dict[Role, str] = {"actions": "action/", "state": "state/"}
PICKED_BY_NAME = "its dimensions are picked by name"  # Why such a layout has no groups.
RELATIVE_PREFIX = "relative_action/"


def layout_of(columns: Mapping[Role, Sequence[Column]]) -> Layout:
    """Each column is one whole group."""
    return _core.layout_of_groups(columns["actions"], columns["state"])


def subtractable_groups(
    layout: Layout, chunk: Options, misfits: Callable[[Options], set[int]]
) -> list[RelativeGroup]:
    """The action groups that are no poses, and follow a state group of their name and width."""
    groups = _core.subtractable_groups(layout, chunk, misfits)
    names = {group.name for group in groups}
    if others := [g.name for g, _ in layout.group_spans("actions") if g.name not in names]:
        logger.info(
            "meta/modality.json: no relative statistics for %s: each is a rotation or a delta "
            "already, or has no state group of its name and width that it follows",
            ", ".join(others),
        )
    return groups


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
