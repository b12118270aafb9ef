"""What datasets say of themselves, in meta/info.json and meta/modality.json."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._dataset.decode import FirstRows
from stepform._formats.groups import PREFIXES, layout_of, names_groups
from stepform._layout import Column, Feature, Group, Layout, Orders, conformed, merged
from stepform._messages import option, refuse
from stepform._options import ColumnSpec, Options
from stepform._stats import LEROBOT_NAMES
from stepform._system.json_files import Json
from stepform.corpus import Corpus
from stepform.corpus._faults import is_bad_file


def _flattened(names: Json) -> list[str]:
    """LeRobot has names as a list, a list in a list, or under a key such as "motors"."""
    if isinstance(names, dict):
        if all(isinstance(value, int) for value in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flattened(part)]
    return [names] if isinstance(names, str) else []


def _groups_of(corpus: Corpus) -> tuple[Group, ...]:
    file = f"{corpus.label}/meta/modality.json"
    modality = corpus.metadata("modality.json")
    if not isinstance(modality, dict) or not all(
        isinstance(modality.get(part), dict) for part in ("action", "state")
    ):
        raise _core.DataError(
            f"{corpus.label} has no meta/modality.json with 'action' and 'state' groups"
        )
    groups = []
    for role, part in zip(ROLES, ("action", "state"), strict=True):
        for name, group in modality[part].items():
            where = f"{file}: group '{name}'"
            try:
                span = range(group["start"], group["end"])
            except (LookupError, TypeError):
                raise _core.DataError(f"{where} needs a whole start and end") from None
            if not 0 <= span.start < span.stop <= _core.MAX_WIDTH:
                raise _core.DataError(f"{where} cannot run from {span.start} to {span.stop}")
            column = str(group.get("original_key") or LEROBOT_NAMES[role])
            is_pose = bool(group.get("rotation_type"))
            is_absolute = group.get("absolute") is not False
            groups.append(Group(role, name, column, span.start, span.stop, is_pose, is_absolute))
    return tuple(groups)


def _member(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _column(info: Json, name: str, shape: tuple[int, ...]) -> Column:
    declared = _member(_member(info, "features"), name)
    names = _flattened(_member(declared, "names"))
    dtype, sizes = _member(declared, "dtype"), _member(declared, "shape")
    is_whole = isinstance(sizes, list) and not any(isinstance(n, list | dict) for n in sizes)
    feature = Feature(dtype, tuple(sizes)) if is_whole and isinstance(dtype, str) else None
    return Column(name, shape, tuple(names) if len(names) == math.prod(shape) else (), feature)


class Metadata:
    """The metadata of pooled corpora. The first that names a joint decides its place."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self._corpora = corpora
        self._groups: dict[str, tuple[Group, ...]] = {}  # By corpus id.
        # Why there are no groups, which concerns only those who need them.
        self._problem = "" if corpora else "they need a LeRobot folder as the data"
        for corpus in corpora:
            try:
                self._groups[corpus.id] = _groups_of(corpus)
            except (_core.DataError, OSError) as error:
                if not is_bad_file(error):
                    raise
                self._problem = self._problem or str(error)

    @property
    def groups(self) -> tuple[Group, ...]:
        return () if self._problem else next(iter(self._groups.values()))

    def stored_columns(self, asked: ColumnSpec) -> ColumnSpec:
        """The columns to read. Names such as "action/left_arm" are of groups inside columns."""
        if not (named := self._named_groups(asked)):
            return asked
        return ColumnSpec(
            *([*dict.fromkeys(g.column for g in named if g.role == r)] for r in ROLES)
        )

    def _named_groups(self, asked: ColumnSpec) -> list[Group]:
        prefixes = tuple(PREFIXES.values())
        is_stored = any(group.column.startswith(prefixes) for group in self.groups)
        if not self.groups or is_stored or not names_groups(asked):
            return []
        known = {PREFIXES[group.role] + group.name: group for group in self.groups}
        names = [name for role in ROLES for name in vars(asked)[role] or ()]
        if missing := [name for name in names if name not in known]:
            raise _core.DataError(
                f"meta/modality.json has no group '{missing[0]}'; it has {', '.join(known)}"
            )
        return [known[name] for name in names]

    def pooled(
        self, first: FirstRows, options: Options, like: Layout, like_name: str = ""
    ) -> tuple[Layout, dict[str, Orders]]:
        """The layout of the frames, in the order of `like`, and how each corpus is put in it.

        The orders are by corpus id, and "" for streams. Refuses what cannot be pooled.
        """
        named = self._named_groups(options.columns)
        pool, orders = Layout(), dict[str, Orders]()
        described: list[str] = []
        for corpus in self._corpora if named else [*self._corpora, None]:
            own, label = self._layout_of(corpus, first), corpus.label if corpus else "the stream"
            own, moved = _picked(own, named, label) if named else (own, {})
            for other, name in ((like, like_name), (pool, " and ".join(described[:2]))):
                own, further = conformed(own, other, options, label, name)
                moved = _composed(moved, further)
            pool = merged(pool, own) if pool.actions else own
            orders[corpus.id if corpus else ""] = moved
            described += [label] * bool(corpus and corpus.metadata("info.json"))
        if self._problem:
            pool = dataclasses.replace(pool, groups=(), groups_problem=self._problem)
        return pool, {key: moved for key, moved in orders.items() if moved}

    def _layout_of(self, corpus: Corpus | None, first: FirstRows) -> Layout:
        info = corpus and corpus.metadata("info.json")
        actions, state = (
            tuple(_column(info, name, first.shapes[name]) for name in names)
            for names in (first.columns.actions, first.columns.state)
        )
        groups, fps = self._groups.get(corpus.id, ()) if corpus else (), _member(info, "fps")
        is_rate = isinstance(fps, int | float) and 0 < fps < math.inf
        return Layout(
            actions, state, first.available, groups, self._problem, fps if is_rate else None
        )

    def pictures(self) -> set[str]:
        """The columns that are declared as images or videos."""
        declared = (_member(corpus.metadata("info.json"), "features") for corpus in self._corpora)
        return {
            name
            for features in declared
            for name in (features if isinstance(features, dict) else ())
            if _member(features[name], "dtype") in ("image", "video")
        }

    def check_counts(self, held: Mapping[str, int], accept: Sequence[str]) -> None:
        """Refuses a folder that lacks frames. `held` has the rows of each that was read whole."""
        for corpus in self._corpora:
            listed = _member(corpus.metadata("info.json"), "total_frames")
            if listed and listed != (rows := held.get(corpus.id, listed)):
                problem = (
                    f"{corpus.label}: meta/info.json lists {listed} frames, but the files hold "
                    f"{rows}: fetch the files that are missing, or name the episodes to read with "
                    f"{option('episodes')}"
                )
                refuse("incomplete", problem, accept)


def _picked(stored: Layout, groups: Sequence[Group], label: str) -> tuple[Layout, Orders]:
    """The layout in which these groups are the columns, and the stored dimensions that they are."""
    columns: dict[Role, list[Column]] = {role: [] for role in ROLES}
    places: dict[Role, list[int]] = {}
    for role, name in ((group.role, group.name) for group in groups):
        span = {group.name: span for group, span in stored.group_spans(role)}.get(name)
        if span is None:
            raise _core.DataError(
                f"{label}/meta/modality.json: group '{name}' is missing, or ends past its column"
            )
        names = stored.declared_names(role)[span.start : span.stop]
        columns[role].append(Column(PREFIXES[role] + name, (len(span),), (*filter(None, names),)))
        places.setdefault(role, []).extend(span)
    return dataclasses.replace(layout_of(columns), fps=stored.fps), places


def _composed(first: Orders, then: Orders) -> Orders:
    """Both moves in one."""
    both = {role: [first[role][d] for d in then[role]] for role in first.keys() & then.keys()}
    return {**first, **then, **both}
