"""Which columns are the actions and the state. One choice serves every file of a run."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from stepform import _core
from stepform._arguments import Role
from stepform._arrays.arrays import HOST
from stepform._formats.gr00t import names_groups
from stepform._layout import Group
from stepform._messages import option
from stepform._options import ColumnSpec
from stepform.corpus._contract import DefaultState, Table
from stepform.corpus._structs import FieldName


@dataclass(frozen=True)
class Columns:
    actions: tuple[str, ...]
    state: tuple[str, ...] = ()
    asked: ColumnSpec | None = None  # What the user named, if the rest are defaults.
    chosen_in: str = ""  # The file that settled those.
    # For a default column, its other usual name, unless that file had both.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    # Selected too, by a reader that needs them to tell frames from episodes.
    beside: tuple[str, ...] = ()

    def native(
        self, episodes: Sequence[int] | None = None, device: int = HOST, finite: bool = False
    ) -> _core.ReadOptions:
        return _core.ReadOptions(self.actions, self.state, episodes, device, finite)

    @property
    def names(self) -> tuple[str, ...]:
        """All that a file's actions and state may be called."""
        return (*self.actions, *self.state, *self.stand_ins.values())

    def select(self, available: list[str], name: str) -> list[str]:
        """The columns to decode of file `name`. Raises DataError if it does not fit the others."""
        actions = self._own_names("actions", "an action", available, name)
        state = self._own_names("state", "a state", available, name)
        is_default = self.asked is not None and self.asked.state is None
        if is_default and not state and (own := _default_state(available)):
            raise _unlike("state", "a state", own[0], self.chosen_in, name)
        options = _core.ReadOptions(actions, state, None, HOST, False)
        return [*actions, *state, *_core.select_columns(available, options, name).keys]

    def renamed(self, rows: Table) -> Table:
        """With each stand-in under the name that it stands for. The same rows, if there is none."""
        names = rows.schema.names if self.stand_ins else []
        meant = {
            other: c for c, other in self.stand_ins.items() if other in names and c not in names
        }
        return rows.rename_columns([meant.get(name, name) for name in names]) if meant else rows

    def _own_names(self, role: Role, kind: str, available: list[str], name: str) -> list[str]:
        own = []
        for column in getattr(self, role):
            if column in available or self.asked is None or getattr(self.asked, role) is not None:
                own.append(column)
            elif self.stand_ins.get(column) in available:
                own.append(self.stand_ins[column])
            else:
                raise _unlike(role, kind, column, name, self.chosen_in)
        return own


def _unlike(role: str, kind: str, column: str, lacking: str, having: str) -> _core.DataError:
    return _core.DataError(
        f"{lacking}: {kind} column is missing: there is no column '{column}', which {having} has. "
        f"The same columns are read of every file: name them with {option(role)}"
    )


def default_of(names: Iterable[str], available: Sequence[str]) -> tuple[str, ...]:
    found = [available[available.index(name)] for name in names if name in available]
    columns = [name for name in found if not isinstance(name, FieldName)]
    fields = [str(name) for name in found if isinstance(name, FieldName) and name.holds_numbers]
    return tuple(columns + fields)[:1]


def _default_state(available: Sequence[str]) -> tuple[str, ...]:
    own = tuple(str(name) for name in available if isinstance(name, DefaultState))
    return own or default_of(_core.STATE_COLUMNS, available)


@dataclass(frozen=True)
class ColumnChoice:
    """What decides the columns, besides those that the data has."""

    asked: ColumnSpec
    groups: tuple[Group, ...] = ()
    needs_state: bool = False  # Whether actions will be made relative to it.

    @property
    def sought(self) -> Columns:
        """The names that were asked for, or else the actions' usual ones."""
        actions = self.asked.actions or _core.ACTION_COLUMNS
        return Columns(tuple(actions), tuple(self.asked.state or ()))

    def among(self, available: list[str], name: str) -> Columns:
        actions, state = (
            None if n is None else tuple(n) for n in (self.asked.actions, self.asked.state)
        )
        if actions and names_groups(self.asked) and not self.groups and actions[0] not in available:
            raise _core.DataError(
                f"{name}: there is no column '{actions[0]}', and no meta/modality.json that has it "
                f"as a joint group; the columns are {', '.join(available)}"
            )
        if actions is None and not (actions := default_of(_core.ACTION_COLUMNS, available)):
            actions = _columns_of(g for g in self.groups if g.role == "actions") or None
            if actions and state is None:
                state = _columns_of(g for g in self.groups if g.role == "state")
        if state is None and not (state := _default_state(available)):
            state = self._namesakes(actions or ()) if self.needs_state else ()
        # The native rule words the error for a column that is missing.
        found = _core.select_columns(
            available, _core.ReadOptions(actions, state, None, HOST, False), name
        )
        stand_ins = {
            column: other
            for asked, chosen, usual in (
                (self.asked.actions, found.actions, _core.ACTION_COLUMNS),
                (self.asked.state, state, _core.STATE_COLUMNS),
            )
            for column, other in itertools.permutations(usual, 2)
            if asked is None and column in chosen and other not in available
        }
        return Columns(tuple(found.actions), state, self.asked, name, stand_ins)

    def _namesakes(self, actions: tuple[str, ...]) -> tuple[str, ...]:
        """The columns of the state groups that are named as the groups of these actions."""
        names = [
            g.name for c in actions for g in self.groups if (g.role, g.column) == ("actions", c)
        ]
        return _columns_of(
            g for n in names for g in self.groups if (g.role, g.name) == ("state", n)
        )


def _columns_of(groups: Iterable[Group]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(group.column for group in groups))
