"""Which columns of a source are read, and what meta/info.json and meta/modality.json say of them.

One choice of columns serves every file of a source. host/reader/column_choice.hpp has its rules.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._dataset.picks import Picks
from stepform._formats import lerobot
from stepform._formats.groups import PICKED_BY_NAME, groups_of, names_groups
from stepform._layout import Group, Layout, Orders, conformed, merged
from stepform._messages import option, refuse, uses_flags
from stepform._options import ColumnSpec, Options
from stepform.corpus import Corpus
from stepform.corpus._contract import Table
from stepform.corpus._faults import is_bad_file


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
        found = _core.match_columns(self, available, name, uses_flags())
        return [*found.actions, *self.state, *found.keys]

    def select_episodes(self, available: list[str], name: str) -> list[str]:
        """As `select`, but only those that tell episodes apart."""
        return _core.match_columns(self, available, name, uses_flags()).episodes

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
        if actions and names_groups(self.asked) and not self.groups and actions[0] not in available:
            raise _core.DataError(
                f"{name}: there is no column '{actions[0]}', and no meta/modality.json that has it "
                f"as a joint group; the columns are {', '.join(available)}"
            )
        actions, state, stand_in = _core.choose_columns(self, available, name)
        defaults = tuple(role for role in ROLES if vars(self.asked)[role] is None)
        return Columns(actions, state, self.accept, defaults, name, stand_in)


class Metadata:
    """The metadata of pooled corpora. The first that names a joint decides its place."""

    def __init__(self, corpora: Sequence[Corpus], source_fps: float | None) -> None:
        self._corpora, self._source_fps = corpora, source_fps
        self._groups: dict[str, tuple[Group, ...]] = {}  # By corpus id.
        # Why there are no groups, which concerns only those who need them.
        self._problem = "" if corpora else "they need a LeRobot folder as the data"
        for corpus in corpora:
            try:
                self._groups[corpus.id] = groups_of(corpus.metadata("modality.json"), corpus.label)
            except (_core.DataError, OSError) as error:
                if not is_bad_file(error):
                    raise
                self._problem = self._problem or str(error)

    @property
    def groups(self) -> tuple[Group, ...]:
        return () if self._problem else next(iter(self._groups.values()))

    @cached_property
    def rates(self) -> dict[str, float | None]:
        """By corpus id, the `fps` of each that declares one, and under "" that of the others."""
        each = {c.id: lerobot.member(c.metadata("info.json"), "fps") for c in self._corpora}
        known = {key: n for key, n in each.items() if isinstance(n, int | float)}
        return {key: n for key, n in known.items() if 0 < n < math.inf} | {"": self._source_fps}

    def choice(self, options: Options, needs_state: bool) -> ColumnChoice:
        return ColumnChoice(self._picks(options).columns, options.accept, self.groups, needs_state)

    def _picks(self, options: Options) -> Picks:
        info = self._corpora[0].metadata("info.json") if self._corpora else None
        return Picks(options.columns, lerobot.declared_columns(info), self.groups)

    def pooled(
        self, stored: Layout, options: Options, like: Layout, like_name: str
    ) -> tuple[Layout, dict[str, Orders]]:
        """The `stored` layout with its metadata, in the order of `like`, and each corpus's orders.

        The orders are by corpus id, and "" for streams. Refuses what cannot be pooled.
        """
        picks = self._picks(options)
        pool, orders = Layout(), dict[str, Orders]()
        described: list[str] = []
        for corpus in self._corpora if picks.names else [*self._corpora, None]:
            own, label = self._declared(corpus, stored), corpus.label if corpus else "the stream"
            own, moved = picks.of(own, label)
            if stored.fps and not own.fps:
                own = dataclasses.replace(own, fps=stored.fps, fps_is_measured=True)
            own = own.at_rate(options.fps)
            pool_name = " and ".join(described[:2]) or "the other data"
            for other, name in ((like, like_name), (pool, pool_name)):
                own, further = conformed(own, other, options, label, name)
                for role, order in further.items():
                    moved[role] = [moved[role][d] for d in order] if role in moved else order
            pool = merged(pool, own) if pool.actions else own
            orders[corpus.id if corpus else ""] = moved
            if corpus and corpus.metadata("info.json"):
                described.append(label)
        if self._problem and pool.groups_problem != PICKED_BY_NAME:
            pool = dataclasses.replace(pool, groups=(), groups_problem=self._problem)
        return pool, {key: moved for key, moved in orders.items() if moved}

    def _declared(self, corpus: Corpus | None, stored: Layout) -> Layout:
        info = corpus and corpus.metadata("info.json")
        actions, state = (
            tuple(lerobot.declared_column(info, c) for c in stored.columns(role)) for role in ROLES
        )
        groups = self._groups.get(corpus.id, ()) if corpus else ()
        fps = self.rates.get(corpus.id if corpus else "", self._source_fps)
        return Layout(actions, state, stored.available, groups, self._problem, fps)

    def pictures(self) -> set[str]:
        """The columns that are declared as images or videos."""
        declared = (
            lerobot.member(corpus.metadata("info.json"), "features") for corpus in self._corpora
        )
        return {
            name
            for features in declared
            for name in (features if isinstance(features, dict) else ())
            if lerobot.member(features[name], "dtype") in ("image", "video")
        }

    def check_counts(self, held: Mapping[str, int], accept: Sequence[str]) -> None:
        """Refuses a folder that lacks frames. `held` has the rows of each that was read whole."""
        for corpus in self._corpora:
            listed = lerobot.member(corpus.metadata("info.json"), "total_frames")
            if listed and listed != (rows := held.get(corpus.id, listed)):
                problem = (
                    f"{corpus.label}: meta/info.json lists {listed} frames, but the files hold "
                    f"{rows}: fetch the files that are missing, or name the episodes to read with "
                    f"{option('episodes')}"
                )
                refuse("incomplete", problem, accept)
