"""A dataset's columns, joint names, groups and rate, and the rule that matches joints by name."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from stepform import _core
from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._messages import option, refuse
from stepform._options import ColumnSpec, Options
from stepform._relative import POSITION_WIDTH, Angle, DefaultColumn, Pose

# For each role whose joints must move, the stored dimension that belongs in each place.
Orders: TypeAlias = dict[Role, list[int]]
PlainJoints: TypeAlias = tuple[list[str | None], dict[str, range], dict[str, range]]

# What a name says besides the joint: LeRobot has called one "main_pan", and later "pan.pos".
_AROUND_A_JOINT = re.compile(
    r"^(main|leader|follower|actions?|(observation_)?state)_|_(pos|position)$"
)
_SAME_FPS = 1.01  # So 29.97 is 30.


@dataclass(frozen=True)
class Feature:
    """A column as meta/info.json declares it, which need not be how it is stored."""

    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Column:
    name: str
    shape: tuple[int, ...]  # Of one row. A scalar's is (1,).
    dimension_names: tuple[str, ...] = ()  # One for each value, or none.
    feature: Feature | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Group:
    """A group of joints, from meta/modality.json: values `start` to `end` of a column."""

    role: Role
    name: str
    column: str
    start: int
    end: int
    is_pose: bool = False  # Whether it has a `rotation_type`.
    is_absolute: bool = True


@dataclass(frozen=True)
class Layout:
    """What a dataset says of itself. Episodes that were given as arrays have an empty one."""

    actions: tuple[Column, ...] = ()
    state: tuple[Column, ...] = ()
    available: tuple[str, ...] = ()  # Every column of the data, read or not.
    groups: tuple[Group, ...] = ()
    groups_problem: str = "the data has no meta/modality.json"  # Why there are none, if so.
    fps: float | None = None
    pooled_fps: tuple[float, ...] = ()  # In place of `fps`, if pooled datasets differ in it.
    fps_is_measured: bool = False  # Whether only timestamps tell it.

    def columns(self, role: Role) -> tuple[Column, ...]:
        return self.actions if role == "actions" else self.state

    @property
    def names(self) -> ColumnSpec:
        if not self.actions:
            return ColumnSpec()
        return ColumnSpec([c.name for c in self.actions], [c.name for c in self.state])

    def width(self, role: Role) -> int:
        return sum(column.width for column in self.columns(role))

    def column_spans(self, role: Role) -> Iterator[tuple[Column, range]]:
        """Each column, with the dimensions that it becomes."""
        columns = self.columns(role)
        ends = itertools.accumulate(column.width for column in columns)
        return ((c, range(end - c.width, end)) for c, end in zip(columns, ends, strict=True))

    def group_spans(self, role: Role) -> Iterator[tuple[Group, range]]:
        """Each group that lies in a column that is read, with the dimensions that it becomes."""
        for column, span in self.column_spans(role):
            for group in self.groups:
                if (group.role, group.column) == (role, column.name) and group.end <= len(span):
                    yield group, span[group.start : group.end]

    def declared_names(self, role: Role) -> list[str | None]:
        """What info.json calls each dimension."""
        return [
            name
            for column in self.columns(role)
            for name in column.dimension_names or [None] * column.width
        ]

    def labels(self, role: Role, width: int) -> list[str]:
        """What a report calls each of `width` dimensions, which `prepare` may have changed."""
        columns = self.columns(role)
        if width != self.width(role) or (
            len(columns) == 1 < width and not columns[0].dimension_names
        ):
            return [str(dimension) for dimension in range(width)]
        return [
            label
            for c in columns
            for label in c.dimension_names
            or ([c.name] if c.width == 1 else [f"{c.name}[{i}]" for i in range(c.width)])
        ]

    def model_labels(self, role: Role, width: int, chunk: Options) -> list[str]:
        """The same for the model's dimensions."""
        if role == "actions":
            return self.for_model(chunk).labels(role, width)
        parts = chunk.native.parts(role)
        stored = parts.stored_width(width)
        names = self.labels(role, stored)
        labels = [names[column] for column in parts.stored_columns(stored)]
        for part in _core.plan_parts(parts, stored, stored) if chunk.changes_state else ():
            first, name = part.model.column, names[part.stored.column]
            if part.cosine:
                labels[first], labels[first + part.cosine] = f"sin {name}", f"cos {name}"
            elif part.is_pose:
                values = enumerate([*"xyz", *range(len(part.model.form.places))], first)
                for place, value in values:
                    labels[place] = f"pose {part.stored.column} {value}"
        return labels

    def for_model(self, chunk: Options) -> "Layout":
        """With the action columns as poses leave them: flat, and maybe of another width."""
        width = self.width("actions")
        if not chunk.relative or chunk.relative[-1]._span.stop > width:
            return self
        stored, names = chunk.stored_dimensions(width), self.labels("actions", width)
        for pose in reversed([item for item in chunk.relative if isinstance(item, Pose)]):
            rotation = (f"{pose.to}[{i}]" for i in range(pose._model_width - POSITION_WIDTH))
            names[pose.at : pose._span.stop] = [f"pose {pose.at} {n}" for n in (*"xyz", *rotation)]
        taken = {dimension for item in chunk.relative for dimension in item._span}
        columns = []
        for column, span in self.column_spans("actions"):
            own = tuple(name for name, d in zip(names, stored, strict=True) if d in span)
            changed = replace(column, shape=(len(own),), dimension_names=own)
            columns.append(column if taken.isdisjoint(span) else changed)
        return replace(self, actions=tuple(columns))

    def with_flags(self, options: Options, prepared: bool) -> Options:
        """The options with places for their names. Refuses what does not fit the columns."""
        for name, names in (("delta", options.delta_names), ("state_sincos", options.sincos_names)):
            if names and prepared:
                raise ValueError(
                    f"{option(name)} cannot be given by name with {option('prepare')}, which may "
                    "move the dimensions: give their numbers"
                )
        options = self._named_deltas(options) if options.delta_names else options
        if spans := [self._dimensions_named(name, "state") for name in options.sincos_names]:
            options = replace(options, state_sincos=[(span.start, len(span)) for span in spans])
        if self.actions and not prepared:
            options.model_widths(self.width("actions"), self.width("state"))
        return options

    def paired(self, options: Options, prepared: bool) -> Options:
        """As `with_flags`, with each action relative to its namesake, unless another is given."""
        if not prepared and (namesakes := self.namesakes()):
            relative = [self._paired_item(item, namesakes) for item in options.relative]
            options = replace(options, relative=relative)
            if options.state_index is None and not options.delta_names:
                pairs = {d: namesakes.get(d, d) for d in options.pairs}
                options = options if pairs == options.pairs else options.with_pairs(pairs)
        return self.with_flags(options, prepared)

    def _paired_item(self, item: Pose | Angle, namesakes: dict[int, int]) -> Pose | Angle:
        if not isinstance(item.state_at, DefaultColumn) or not item._state_span:
            return item
        paired = replace(item, state_at=namesakes.get(item.at, item.at))
        for dimension, column in zip(item._span, paired._state_span, strict=False):
            is_like = isinstance(item, Angle) or item.rotation == item.state_rotation
            if is_like and namesakes.get(dimension, column) != column:
                name = self.labels("actions", self.width("actions"))[dimension]
                raise DataError(
                    f"the pose at {item.at}: the state has '{name}' in column "
                    f"{namesakes[dimension]}, not in {column}, so its pose is in another order: "
                    "give the pose its state_at and state_rotation"
                )
        return paired

    def _named_deltas(self, chunk: Options) -> Options:
        """Deltas that are given by name pair with the state by name."""
        namesakes = self.namesakes()
        chosen = {d: name for name in chunk.delta_names for d in self._dimensions_named(name)}
        given = dict(enumerate(() if chunk.state_index is None else chunk.state_index))
        for dimension, name in chosen.items():
            column = given.get(dimension, namesakes.get(dimension))
            if column is None and self.state:
                raise ValueError(
                    f"{option('delta')}: the state has nothing of the name and width of '{name}'; "
                    f"say what it subtracts with {option('state_index')}"
                )
            if namesakes.get(dimension, column) != column:
                raise ValueError(
                    f"{option('state_index')} has column {column} for '{name}', but the state has "
                    f"that name in column {namesakes[dimension]}: leave it out, or give "
                    f"{option('delta')} by number"
                )
        dimensions = range(max(chosen) + 1)
        # Other dimensions get their namesakes too, in case they are made deltas later.
        index = [(namesakes | given).get(d, d) for d in range(self.width("actions"))]
        return replace(
            chunk,
            delta=[dimension in chosen for dimension in dimensions],
            state_index=None if index == list(range(len(index))) else index,
        )

    def namesakes(self) -> dict[int, int]:
        """For each action dimension that has one, the state dimension of the same joint."""
        return _Joints.of(self, "actions").places_in(_Joints.of(self, "state"))

    def joints(self, role: Role) -> PlainJoints:
        """All that names the role's dimensions. Pickles of statistics hold this."""
        joints = _Joints.of(self, role)
        return joints.names, joints.groups, joints.columns

    def check_order(self, role: Role, joints: PlainJoints, accept: Sequence[str]) -> None:
        """Refuses episodes of this layout, for statistics of other joints or of another order."""
        stored, wanted = _Joints.of(self, role), _Joints(*joints)
        if len(stored.names) != len(wanted.names):
            return
        if stored.contradicts(wanted) or any(a != b for a, b in wanted.places_in(stored).items()):
            found = f"the episodes have the {role} {stored}, and the statistics have {wanted}"
            remedy = "use a Recipe's chunker, which puts joints in order, or compute them again"
            refuse("other_joints", f"{found}: {remedy}", accept)

    def reordered(self, role: Role, order: Sequence[int]) -> "Layout":
        """With dimension `order[i]` of the role in place `i`."""
        place = {stored: i for i, stored in enumerate(order)}
        names = map(self.declared_names(role).__getitem__, order)
        columns = []
        for column, _ in sorted(self.column_spans(role), key=lambda pair: place[pair[1][0]]):
            own = tuple(filter(None, itertools.islice(names, column.width)))
            own = own if len(own) == column.width else ()
            columns.append(replace(column, dimension_names=own))
        moved = self.with_columns(role, columns)
        spans, groups = dict(self.group_spans(role)), []
        for group in self.groups:
            if group not in spans:
                groups.append(group)
                continue
            first, last = (end(place[d] for d in spans[group]) for end in (min, max))
            for column, span in moved.column_spans(role):
                if first in span and last in span and last - first + 1 == len(spans[group]):
                    start, end = first - span.start, last + 1 - span.start
                    groups.append(replace(group, column=column.name, start=start, end=end))
        return replace(moved, groups=tuple(groups))

    def with_columns(self, role: Role, columns: Sequence[Column]) -> "Layout":
        if role == "actions":
            return replace(self, actions=tuple(columns))
        return replace(self, state=tuple(columns))

    def at_rate(self, fps: float | None) -> "Layout":
        """Once it is resampled, if there is such a rate."""
        return replace(self, fps=fps, pooled_fps=(), fps_is_measured=False) if fps else self

    @property
    def rates(self) -> tuple[float, ...]:
        """Each `fps` that its datasets declare."""
        return self.pooled_fps if self.fps is None else (self.fps,)

    def _dimensions_named(self, name: str, role: Role = "actions") -> range:
        named = [
            *((n, range(d, d + 1)) for d, n in enumerate(self.declared_names(role)) if n),
            *((group.name, span) for group, span in self.group_spans(role)),
            *((column.name, span) for column, span in self.column_spans(role)),
        ]
        if len(spans := {span for own, span in named if own == name}) != 1:
            known = ", ".join(own for own, _ in named) or "unknown"
            given, kind = ("delta", "action") if role == "actions" else ("state_sincos", "state")
            raise ValueError(
                f"{option(given)}: {'several' if spans else 'no'} {kind} dimensions, groups or "
                f"columns are named '{name}'; the names are {known}"
            )
        return spans.pop()


@functools.lru_cache(maxsize=1024)
def _joint(name: str) -> str:
    return _AROUND_A_JOINT.sub("", re.sub(r"[\W_]+", "_", name.casefold()))


def _by_name(names: Sequence[str | None], others: Sequence[str | None]) -> dict[int, int]:
    """For each name, the place of the one other that is the same, or else of the same joint."""
    pairs: dict[int, int] = {}
    for spelled in (_joint, str):
        own, theirs = ([name and spelled(name) for name in side] for side in (names, others))
        counts, places = Counter(own) + Counter(theirs), {n: i for i, n in enumerate(theirs)}
        pairs |= {i: places[n] for i, n in enumerate(own) if n and n in places and counts[n] == 2}
    return pairs


@dataclass(frozen=True)
class _Joints:
    """All that names the dimensions of one role."""

    names: list[str | None]
    groups: dict[str, range]
    columns: dict[str, range]

    @classmethod
    def of(cls, layout: Layout, role: Role) -> "_Joints":
        return cls(
            layout.declared_names(role),
            {group.name: span for group, span in layout.group_spans(role)},
            {column.name: span for column, span in layout.column_spans(role)},
        )

    def places_in(self, other: "_Joints") -> dict[int, int]:
        """A group outranks a name, since names such as "motor_0" only count the dimensions."""
        return (
            self._by_span(self.columns, other, other.columns)
            | _by_name(self.names, other.names)
            | self._by_span(self.groups, other, other.groups)
        )

    def _by_span(
        self, spans: dict[str, range], other: "_Joints", their_spans: dict[str, range]
    ) -> dict[int, int]:
        """Inside two spans of one name and width, by name if all names match, and else in order."""
        pairs: dict[int, int] = {}
        own, theirs = [*spans.values()], [*their_spans.values()]
        for i, j in _by_name([*spans], [*their_spans]).items():
            if len(span := own[i]) == len(their := theirs[j]):
                inside = _by_name([self.names[d] for d in span], [other.names[d] for d in their])
                inside = inside if len(inside) == len(span) else {}
                pairs |= {d: their[inside.get(k, k)] for k, d in enumerate(span)}
        return pairs

    def contradicts(self, other: "_Joints") -> bool:
        own, theirs = ([_joint(name) for name in side.names if name] for side in (self, other))
        stems = {re.sub(r"\d+$", "#", name) for name in own + theirs}
        only_count = len(stems) == 1 and min(stems).endswith("#") and self.groups and other.groups
        if len(own) == len(theirs) == len(self.names) and not only_count:
            return sorted(own) != sorted(theirs)
        mine, others = ({(_joint(n), len(s)) for n, s in j.groups.items()} for j in (self, other))
        return not (mine <= others or others <= mine)

    def __str__(self) -> str:
        spans = (f"{n}[{s.start}:{s.stop}]" for n, s in (self.groups or self.columns).items())
        return ", ".join(map(str, self.names) if all(self.names) else spans)


def conformed(
    layout: Layout, like: Layout, options: Options, name: str, like_name: str = "the recipe"
) -> tuple[Layout, Orders]:
    """The layout of the data `name`, with its joints in the order of `like`, and those orders.

    Refuses other joints, and another rate where chunks or histories have several steps. A role of
    another width is left as it is: `prepare` may mend that, and else the width is refused.
    """
    check_rates(layout, like, options, name, like_name)
    orders: Orders = {}
    for role in ROLES:
        if (width := layout.width(role)) != like.width(role):
            continue
        stored, wanted = _Joints.of(layout, role), _Joints.of(like, role)
        places, dimensions = wanted.places_in(stored), [*range(width)]
        order = [places.get(d, d) for d in dimensions]
        if stored.contradicts(wanted) or sorted(order) != dimensions:
            found = f"{name} has the {role} {stored}, and {like_name} has {wanted}"
            refuse("other_joints", f"{found}: fit a recipe for each robot", options.accept)
        elif order != dimensions:
            layout, orders[role] = layout.reordered(role, order), order
    return layout, orders


def check_rates(layout: Layout, like: Layout, options: Options, name: str, like_name: str) -> None:
    """Refuses more than one rate where there are several steps, or increments."""
    is_in_steps = max(options.horizon, len(options.history)) > 1 or options.summing
    if layout.rates and is_in_steps and not _is_one_rate(layout, like):
        own, other = (" and ".join(f"{r:g}" for r in side.rates) for side in (layout, like))
        found = f"{name} has {own} fps" + (f", and {like_name} has {other}" if other else "")
        remedy = f"bring them to one rate with {option('fps')}, or fit a recipe for each"
        refuse("other_fps", f"{found}, so their steps span other times: {remedy}", options.accept)


def merged(first: Layout, other: Layout) -> Layout:
    """The first layout, with the joint names, groups and rates that only the other declares."""
    columns: dict[str, str] = {}  # The first's name for each of the other's columns.
    for role in ROLES:
        own, theirs = first.columns(role), other.columns(role)
        if not own:
            first = first.with_columns(role, own := theirs)
        if [column.width for column in own] == [column.width for column in theirs]:
            columns |= {their.name: column.name for column, their in zip(own, theirs, strict=True)}
        names = [*filter(None, other.declared_names(role))]
        if len(names) == first.width(role) and not any(first.declared_names(role)):
            named = [
                replace(column, dimension_names=tuple(names[span.start : span.stop]))
                for column, span in first.column_spans(role)
            ]
            first = first.with_columns(role, named)
    groups = [
        replace(group, column=columns[group.column])
        for group in other.groups
        if group.column in columns
    ]
    if groups and not first.groups:
        first = replace(first, groups=tuple(groups), groups_problem="")
    if not _is_one_rate(first, other):
        return replace(first, fps=None, pooled_fps=tuple(sorted({*first.rates, *other.rates})))
    surest = min(first, other, key=lambda layout: (layout.fps is None, layout.fps_is_measured))
    return replace(first, fps=surest.fps, fps_is_measured=surest.fps_is_measured)


def _is_one_rate(*layouts: Layout) -> bool:
    rates = [rate for layout in layouts for rate in layout.rates]
    is_measured = any(layout.fps_is_measured and layout.fps for layout in layouts)
    return not rates or max(rates) <= min(rates) * (_core.SAME_RATE if is_measured else _SAME_FPS)
