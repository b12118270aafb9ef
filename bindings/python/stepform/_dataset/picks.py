"""Joint groups and single dimensions in the place of columns, such as "action/left_arm"."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._formats.groups import PICKED_BY_NAME, PREFIXES, layout_of, names_groups
from stepform._layout import Column, Group, Layout, Orders
from stepform._options import ColumnSpec

_USUAL = {"actions": _core.ACTION_COLUMNS, "state": _core.STATE_COLUMNS}


def _dimensions(role: Role, column: Column) -> dict[str, int]:
    """The place of each dimension that has a name of its own, as "COLUMN/NAME"."""
    starts = [f"{column.name}/", *([PREFIXES[role]] if column.name in _USUAL[role] else [])]
    counts, names = Counter(column.dimension_names), list(enumerate(column.dimension_names))
    return {start + name: d for start in starts for d, name in names if counts[name] == 1}


class Picks:
    """What the `asked` names stand for, in a dataset that declares these columns and groups."""

    def __init__(
        self, asked: ColumnSpec, declared: Sequence[Column], groups: Sequence[Group]
    ) -> None:
        is_stored = any(group.column.startswith(tuple(PREFIXES.values())) for group in groups)
        self.names: dict[Role, Sequence[str]] = {}  # Of the roles that are not whole columns.
        self._are_groups = bool(groups) and not is_stored and names_groups(asked)
        columns = vars(asked).copy()
        for role in ROLES:
            names = columns[role] or ()
            own = {PREFIXES[role] + g.name: g.column for g in groups if g.role == role}
            parts = {n: c.name for c in declared for n in _dimensions(role, c)} | own
            whole = {column.name: column.name for column in declared}
            unknown = [name for name in names if name not in parts | whole]
            if self._are_groups and unknown and not parts.keys() - own.keys():
                known = ", ".join(PREFIXES[group.role] + group.name for group in groups)
                raise DataError(f"meta/modality.json has no group '{unknown[0]}'; it has {known}")
            starts = tuple({name[: name.index("/") + 1] for name in parts})
            if is_stored or not any(n.startswith(starts) and n not in whole for n in names):
                continue
            if unknown:
                raise DataError(
                    f"the metadata has no group '{unknown[0]}', and no such dimension; it has "
                    + ", ".join(name for name in parts if name.startswith(PREFIXES[role]))
                )
            self._are_groups &= own.keys() >= {*names}
            self.names[role] = names
            columns[role] = [*dict.fromkeys((parts | whole)[name] for name in names)]
        self._are_groups &= bool(self.names)
        if self._are_groups:
            columns["state"] = columns["state"] or []
        self.columns = ColumnSpec(**columns)  # Those to read.

    def of(self, stored: Layout, label: str) -> tuple[Layout, Orders]:
        """The layout in which each name is a column, and the stored dimensions that they are."""
        if not self.names:
            return stored, {}
        columns = {role: list(stored.columns(role)) for role in ROLES}
        places: Orders = {}
        for role, names in self.names.items():
            spans = {PREFIXES[role] + g.name: span for g, span in stored.group_spans(role)}
            for column, span in stored.column_spans(role):
                single = {name: span[d : d + 1] for name, d in _dimensions(role, column).items()}
                spans = single | spans | {column.name: span}
            if missing := [name.partition("/")[2] for name in names if name not in spans]:
                kind = "/meta/modality.json: group" if self._are_groups else ": dimension"
                raise DataError(f"{label}{kind} '{missing[0]}' is missing, or ends past its column")
            declared = stored.declared_names(role)
            columns[role] = [
                Column(
                    name, (len(spans[name]),), (*filter(None, (declared[d] for d in spans[name])),)
                )
                for name in names
            ]
            places[role] = [dimension for name in names for dimension in spans[name]]
        picked = layout_of(columns)
        if not self._are_groups:
            picked = replace(picked, groups=(), groups_problem=PICKED_BY_NAME)
        return replace(picked, fps=stored.fps), places
