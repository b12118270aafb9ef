"""Reads joint groups that are named as columns, out of the columns that hold them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import ROLES, Prepare, Role
from stepform._core import DataError
from stepform._formats.gr00t import PREFIXES, layout_of, names_groups
from stepform._layout import Column, Group, Layout
from stepform._options import ColumnSpec


@dataclass(frozen=True)
class Picking:
    """A `prepare` that takes the groups' dimensions, and then runs the trainer's own."""

    actions: tuple[int, ...]
    state: tuple[int, ...]
    then: Prepare | None

    def __call__(
        self, actions: NDArray[np.float32], state: NDArray[np.float32] | None
    ) -> tuple[object, object]:
        picked = actions[:, self.actions], None if state is None else state[:, self.state]
        return self.then(*picked) if self.then else picked


@dataclass(frozen=True)
class NamedGroups:
    groups: tuple[Group, ...]

    @classmethod
    def among(cls, asked: ColumnSpec, groups: tuple[Group, ...]) -> "NamedGroups | None":
        """None where the names are those of ordinary columns."""
        prefixes = tuple(PREFIXES.values())
        if not groups or not names_groups(asked):
            return None
        if any(group.column.startswith(prefixes) for group in groups):
            return None
        known = {PREFIXES[group.role] + group.name: group for group in groups}
        names = [name for role in ROLES for name in vars(asked)[role] or ()]
        if missing := [name for name in names if name not in known]:
            raise DataError(
                f"meta/modality.json has no group '{missing[0]}'; it has {', '.join(known)}"
            )
        return cls(tuple(known[name] for name in names))

    @property
    def columns(self) -> ColumnSpec:
        """Those that hold the groups."""
        names = ([g.column for g in self.groups if g.role == role] for role in ROLES)
        return ColumnSpec(*(list(dict.fromkeys(some)) for some in names))

    def picked(self, stored: Layout, then: Prepare | None) -> tuple[Layout, Picking]:
        """From the layout of `columns`."""
        columns: dict[Role, list[Column]] = {role: [] for role in ROLES}
        places: dict[Role, list[int]] = {role: [] for role in ROLES}
        for group in self.groups:
            span = dict(stored.group_spans(group.role)).get(group)
            if span is None:
                raise DataError(
                    f"meta/modality.json: group '{group.name}' ends past column '{group.column}'"
                )
            name = PREFIXES[group.role] + group.name
            columns[group.role].append(Column(name, (len(span),)))
            places[group.role] += span
        return layout_of(columns), Picking(tuple(places["actions"]), tuple(places["state"]), then)
