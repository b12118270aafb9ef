"""Which columns are the actions and the state. One choice serves every file of a source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._formats.groups import names_groups
from stepform._layout import Group
from stepform._messages import option
from stepform._options import ColumnSpec
from stepform.corpus._contract import DefaultAction, DefaultState, Table
from stepform.corpus._structs import FieldName


@dataclass(frozen=True)
class Columns:
    """The columns to read, and the causes of refusal that are accepted in them."""

    actions: tuple[str, ...]
    state: tuple[str, ...] = ()
    accept: Sequence[str] = ()
    defaults: tuple[Role, ...] = ()  # The roles whose columns the user did not name.
    chosen_in: str = ""  # The file that decided those.
    stand_in: str = ""  # The default actions' other usual name, unless that file had both.
    # Selected too, by a reader that needs them to tell frames from episodes.
    beside: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.actions, *self.state)

    @property
    def all_names(self) -> tuple[str, ...]:
        """All that a file's actions and state may be called."""
        return (*self.names, self.stand_in) if self.stand_in else self.names

    def select(self, available: list[str], name: str) -> list[str]:
        """The columns to decode of file `name`. Raises DataError if it does not fit the others."""
        found = self._found(available, name)
        return [*found.actions, *self.state, *found.keys]

    def select_episodes(self, available: list[str], name: str) -> list[str]:
        """As `select`, but only those that tell episodes apart."""
        return self._found(available, name).episodes

    def renamed(self, rows: Table) -> Table:
        """The rows, with the stand-in under the name that it stands for."""
        if not self.stand_in or not self._stands_in(names := rows.schema.names):
            return rows
        return rows.rename_columns([self.actions[0] if n == self.stand_in else n for n in names])

    def _stands_in(self, available: list[str]) -> bool:
        return (
            bool(self.stand_in) and self.actions[0] not in available and self.stand_in in available
        )

    def _found(self, available: list[str], name: str) -> _core.Columns:
        actions = (self.stand_in,) if self._stands_in(available) else self.actions
        for role in self.defaults:
            chosen = actions if role == "actions" else self.state
            if lacking := [column for column in chosen if column not in available]:
                raise _unlike(role, lacking[0], name, self.chosen_in)
            own = _joined_actions(available) if role == "actions" else ()
            own = own if chosen else _default_state(available)
            if more := [column for column in own if column not in chosen]:
                raise _unlike(role, more[0], self.chosen_in, name)
        return _core.select_columns(available, actions, self.state, name)


def _unlike(role: Role, column: str, lacking: str, having: str) -> _core.DataError:
    kind = "an action" if role == "actions" else "a state"
    return _core.DataError(
        f"{lacking}: {kind} column is missing: there is no column '{column}', which {having} has. "
        f"The same columns are read of every file: name them with {option(role)}"
    )


def _first_of(names: Iterable[str], available: Sequence[str]) -> tuple[str, ...]:
    found = [available[available.index(name)] for name in names if name in available]
    columns = [name for name in found if not isinstance(name, FieldName)]
    fields = [str(name) for name in found if isinstance(name, FieldName) and name.holds_numbers]
    return tuple(columns + fields)[:1]


def _joined_actions(available: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(name) for name in available if isinstance(name, DefaultAction))


def _default_state(available: Sequence[str]) -> tuple[str, ...]:
    own = tuple(str(name) for name in available if isinstance(name, DefaultState))
    return own or _first_of(_core.STATE_COLUMNS, available)


@dataclass(frozen=True)
class ColumnChoice:
    """What decides the columns, besides those that the data has."""

    asked: ColumnSpec
    accept: Sequence[str]
    groups: tuple[Group, ...]
    needs_state: bool  # Whether actions will be made relative to it.

    @property
    def sought(self) -> Columns:
        """The names that were asked for, or else the actions' usual ones."""
        actions = self.asked.actions or _core.ACTION_COLUMNS
        return Columns(tuple(actions), tuple(self.asked.state or ()), self.accept)

    def among(self, available: list[str], name: str) -> Columns:
        actions, state = self.asked.actions, self.asked.state
        if actions and names_groups(self.asked) and not self.groups and actions[0] not in available:
            raise _core.DataError(
                f"{name}: there is no column '{actions[0]}', and no meta/modality.json that has it "
                f"as a joint group; the columns are {', '.join(available)}"
            )
        if actions is None:
            actions = _joined_actions(available) or _first_of(_core.ACTION_COLUMNS, available)
            if not actions and (actions := self._columns_of("actions") or None) and state is None:
                state = self._columns_of("state")
        if state is None:
            namesakes = [g.name for c in actions or () for g in self.groups if g.column == c]
            state = _default_state(available) or self._columns_of(
                "state", namesakes if self.needs_state else ()
            )
        # The native rule words the error for a column that is missing.
        found = _core.select_columns(available, actions, state, name)
        defaults = tuple(role for role in ROLES if vars(self.asked)[role] is None)
        unused = [usual for usual in _core.ACTION_COLUMNS if usual not in available]
        is_usual = "actions" in defaults and found.actions in ([n] for n in _core.ACTION_COLUMNS)
        stand_in = unused[0] if is_usual and unused else ""
        return Columns(tuple(found.actions), tuple(state), self.accept, defaults, name, stand_in)

    def _columns_of(self, role: Role, names: Sequence[str] | None = None) -> tuple[str, ...]:
        """Those that hold the role's groups of these names, or all its groups."""
        groups = {group.name: group.column for group in self.groups if group.role == role}
        chosen = groups if names is None else [name for name in names if name in groups]
        return tuple(dict.fromkeys(groups[name] for name in chosen))
