"""GR00T's joint groups as columns, such as "action/left_arm", which is how a checkpoint has them.

A model takes some of a dataset's groups, in an order of its own. Naming them as columns says which.
"""

from collections.abc import Mapping, Sequence

from stepform._arguments import ROLES, Format, Role
from stepform._layout import Column, Group, Layout
from stepform._options import ColumnSpec

PREFIXES: dict[Role, str] = {"actions": "action/", "state": "state/"}
RELATIVE_PREFIX = "relative_action/"


def names_groups(columns: ColumnSpec) -> bool:
    return bool(columns.actions) and all(
        name.startswith(PREFIXES[role]) for role in ROLES for name in vars(columns)[role] or ()
    )


def is_of_groups(layout: Layout) -> bool:
    """Whether `layout_of` made it. Stored columns may have such names too."""
    return bool(layout.groups) and not layout.available and names_groups(layout.names)


def check_format(layout: Layout, format: Format) -> None:
    if format != "openpi" and is_of_groups(layout):
        raise ValueError(
            f"the {format} format is keyed by column, and this recipe reads joint groups: use the "
            "openpi format"
        )


def layout_of(columns: Mapping[Role, Sequence[Column]]) -> Layout:
    """Each column is one whole group."""
    groups = (
        Group(role, c.name.removeprefix(PREFIXES[role]), c.name, 0, c.width)
        for role in ROLES
        for c in columns[role]
    )
    return Layout(tuple(columns["actions"]), tuple(columns["state"]), (), tuple(groups), "")
