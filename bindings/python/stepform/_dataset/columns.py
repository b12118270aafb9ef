"""Which columns of a source are read, and what meta/info.json and meta/modality.json say of them.

One choice of columns serves every file of a source. host/reader/column_choice.hpp has its rules.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._core import Group, Layout
from stepform._options import ColumnSpec, Options
from stepform.corpus import Corpus
from stepform.corpus._contract import Table
from stepform.corpus._readers import is_bad_file

# For each role whose joints must move, the stored dimension that belongs in each place.
Orders: TypeAlias = dict[Role, list[int]]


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

    @cached_property
    def all_names(self) -> tuple[str, ...]:
        """All that a file's actions and state may be called."""
        return (*self.names, self.stand_in) if self.stand_in else self.names

    def select(self, available: list[str], name: str) -> list[str]:
        """The columns to decode of file `name`. Raises DataError if it does not fit the others."""
        found = _core.match_columns(self, available, name)
        return [*found.actions, *self.state, *found.keys]

    def select_episodes(self, available: list[str], name: str) -> list[str]:
        """As `select`, but only those that tell episodes apart."""
        return _core.match_columns(self, available, name).episodes

    def renamed(self, rows: Table) -> Table:
        """The rows, with the stand-in under the name that it stands for."""
        if not self.stand_in or rows.schema.get_field_index(self.actions[0]) >= 0:
            return rows
        names = rows.schema.names
        return rows.rename_columns([self.actions[0] if n == self.stand_in else n for n in names])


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
        actions = self.asked.actions
        is_group = not self.groups and _core.names_groups(self.asked)
        if actions and is_group and actions[0] not in available:
            raise _core.DataError(
                f"{name}: there is no column '{actions[0]}', and no meta/modality.json that has it "
                f"as a joint group; the columns are {', '.join(available)}"
            )
        actions, state, stand_in = _core.choose_columns(self, available, name)
        defaults = tuple(role for role in ROLES if vars(self.asked)[role] is None)
        return Columns(actions, state, self.accept, defaults, name, stand_in)


class Metadata:
    """The metadata of pooled corpora. host/layout/pool.hpp has the rules."""

    def __init__(self, corpora: Sequence[Corpus], source_fps: float | None) -> None:
        self._each = {corpus.id: _metadata_of(corpus) for corpus in corpora}
        self._pool = _core.Pool([*self._each.values()], source_fps)
        # By corpus id, the `fps` of each that declares one, and under "" that of the others.
        self.rates = {key: own.fps for key, own in self._each.items() if own.fps} | {"": source_fps}

    def choice(self, options: Options, needs_state: bool) -> ColumnChoice:
        asked = self._pool.stored_columns(options)
        return ColumnChoice(asked, options.accept, self._pool.groups, needs_state)

    def pooled(
        self, stored: Layout, options: Options, like: Layout, like_name: str
    ) -> tuple[Layout, dict[str, Orders]]:
        """The `stored` layout with its metadata, in the order of `like`, and each corpus's orders.

        The orders are by corpus id, and "" for streams. Refuses what cannot be pooled.
        """
        layout, orders = self._pool.layout(stored, options, like, like_name)
        return layout, {key: own for key, own in zip([*self._each, ""], orders, strict=True) if own}

    def pictures(self) -> set[str]:
        """The columns that are declared as images or videos."""
        return {name for own in self._each.values() for name in own.pictures}

    def check_counts(self, held: Mapping[str, int], accept: Sequence[str]) -> None:
        """Refuses a folder that lacks frames. `held` has the rows of each that was read whole."""
        for key, own in self._each.items():
            if key in held:
                own.check_frames(held[key], accept)


def _metadata_of(corpus: Corpus) -> _core.Metadata:
    modality, problem = None, ""
    try:
        modality = corpus.metadata("modality.json")
    except (_core.DataError, OSError) as error:  # It concerns only those who need the groups.
        if not is_bad_file(error):
            raise
        problem = str(error)
    return _core.Metadata(corpus.label, corpus.metadata("info.json"), modality, problem)
