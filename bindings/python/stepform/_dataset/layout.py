"""What datasets say of themselves, in meta/info.json and meta/modality.json."""

import math
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from stepform import _core
from stepform._arguments import ROLES
from stepform._dataset.doubts import Doubt, some_of
from stepform._dataset.first_rows import FirstRows
from stepform._layout import Column, Feature, Group, Layout
from stepform._stats import LEROBOT_NAMES
from stepform._system.json_files import Json
from stepform.corpus import Corpus
from stepform.corpus._faults import is_bad_file

_Said = TypeVar("_Said", bound=Hashable)


def _flattened(names: Json) -> list[str]:
    """LeRobot has names as a list, a list in a list, or under a key such as "motors"."""
    if isinstance(names, dict):
        if all(isinstance(value, int) for value in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flattened(part)]
    return [names] if isinstance(names, str) else []


# Datasets often leave `rotation_type` out, and GR00T then takes the kind from the trainer's config.
_POSE_NAME = re.compile(
    r"(^|[_.])(eef?|end_effector|cartesian|pose|orientation|rot\d*d?|rotation|rotvec|quat|quaternion"
    r"|euler|rpy|axis_angle)($|[_.])|^(roll|pitch|yaw|r[xyzw])$",
    re.IGNORECASE,
)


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
            is_pose = bool(group.get("rotation_type") or _POSE_NAME.search(name))
            is_absolute = group.get("absolute") is not False
            groups.append(Group(role, name, column, span.start, span.stop, is_pose, is_absolute))
    return tuple(groups)


def _member(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _feature(corpus: Corpus, column: str) -> Json:
    return _member(_member(corpus.metadata("info.json"), "features"), column)


def _agreed(said: dict[_Said, str]) -> _Said | None:
    return next(iter(said)) if len(said) == 1 else None


class Metadata:
    """Of all a run's corpora. What they disagree on is not known."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self._corpora = corpora
        self._groups: dict[tuple[Group, ...], str] = {}
        # Why there are no groups, which concerns only those who need them.
        self._problem = "" if corpora else "they need a LeRobot folder as the data"
        for corpus in corpora:
            try:
                self._groups.setdefault(_groups_of(corpus), corpus.label)
            except (_core.DataError, OSError) as error:
                if not is_bad_file(error):
                    raise
                self._problem = self._problem or str(error)
        if len({frozenset(groups) for groups in self._groups}) > 1:
            self._problem = f"meta/modality.json differs in {some_of([*self._groups.values()])}"

    @property
    def groups(self) -> tuple[Group, ...]:
        return () if self._problem else next(iter(self._groups))

    def layout(self, first: FirstRows) -> Layout:
        actions, state = (
            tuple(self.column(name, first.shapes[name]) for name in names)
            for names in (first.columns.actions, first.columns.state)
        )
        fps = _agreed(self._said(lambda corpus: _member(corpus.metadata("info.json"), "fps")))
        return Layout(actions, state, first.available, self.groups, self._problem, fps)

    def column(self, name: str, shape: tuple[int, ...]) -> Column:
        def declared(corpus: Corpus) -> Feature | None:
            dtype, sizes = (_member(_feature(corpus, name), key) for key in ("dtype", "shape"))
            is_whole = isinstance(sizes, list) and not any(
                isinstance(n, list | dict) for n in sizes
            )
            return Feature(dtype, tuple(sizes)) if is_whole and isinstance(dtype, str) else None

        names = _agreed(self._dimension_names(name, shape)) or ()
        return Column(name, shape, names, _agreed(self._said(declared)))

    def pictures(self) -> set[str]:
        """The columns that are declared as images or videos."""
        declared = (_member(corpus.metadata("info.json"), "features") for corpus in self._corpora)
        return {
            name
            for features in declared
            for name in (features if isinstance(features, dict) else ())
            if _member(features[name], "dtype") in ("image", "video")
        }

    def warn_of_disagreements(self, layout: Layout) -> None:
        """Between datasets whose frames are pooled, dimension by dimension and step by step."""

        def rate(corpus: Corpus) -> float | None:
            fps = _member(corpus.metadata("info.json"), "fps")
            return fps if isinstance(fps, int | float) else None

        unlike = []
        for column in dict.fromkeys(layout.actions + layout.state):
            if len(said := self._dimension_names(column.name, column.shape)) > 1:
                lists = [f"{label} has {', '.join(names)}" for names, label in said.items()]
                unlike.append(f"column '{column.name}': {some_of(lists)}")
        read = {column.name for column in layout.actions + layout.state}
        places = {
            frozenset((g.column, g.name, g.start, g.end) for g in groups if g.column in read): label
            for groups, label in self._groups.items()
        }
        if len(places) > 1 and not unlike:
            unlike.append(f"meta/modality.json differs in {some_of([*places.values()])}")
        if unlike:
            warnings.warn(
                f"{'. '.join(unlike)}. The joints have other names or another order, but are "
                "pooled by position: reorder or rename them, or give each its own statistics",
                stacklevel=2,
            )
        if len(rates := self._said(rate)) > 1:
            warnings.warn(
                f"{some_of([f'{label} has {fps} fps' for fps, label in rates.items()])}. Their "
                "steps are pooled, though they span other times: resample the datasets, or give "
                "each its own statistics",
                stacklevel=2,
            )

    def doubt_counts(self, held: dict[str, int]) -> Iterator[Doubt]:
        """`held` has, by id, the rows of each corpus that was read whole."""
        for corpus in self._corpora:
            listed = _member(corpus.metadata("info.json"), "total_frames")
            if listed and listed != (rows := held.get(corpus.id, listed)):
                where = f"meta/info.json lists {listed} frames, but the files hold {rows}"
                yield Doubt("frame_count", f"{corpus.label}: {where}")

    def _dimension_names(self, column: str, shape: tuple[int, ...]) -> dict[tuple[str, ...], str]:
        def names(corpus: Corpus) -> tuple[str, ...] | None:
            found = _flattened(_member(_feature(corpus, column), "names"))
            return tuple(found) if len(found) == math.prod(shape) else None

        return self._said(names)

    def _said(self, ask: Callable[[Corpus], _Said | None]) -> dict[_Said, str]:
        """Each answer, with the first corpus that gives it."""
        said: dict[_Said, str] = {}
        for corpus in self._corpora:
            if (answer := ask(corpus)) is not None:
                said.setdefault(answer, corpus.label)
        return said
