"""What a dataset says of itself: its columns, the names of their dimensions, and its groups."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from stepform._arguments import Role
from stepform._messages import option
from stepform._options import ColumnSpec, Options
from stepform._relative import POSITION_WIDTH, Pose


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
    """One of GR00T's joint groups, from meta/modality.json: values `start` to `end` of a column."""

    role: Role
    name: str
    column: str
    start: int
    end: int
    is_pose: bool = False


@dataclass(frozen=True)
class Layout:
    """Episodes that were handed over as arrays have an empty one."""

    actions: tuple[Column, ...] = ()
    state: tuple[Column, ...] = ()
    available: tuple[str, ...] = ()  # Every column of the data, read or not.
    groups: tuple[Group, ...] = ()
    groups_problem: str = "the data has no meta/modality.json"  # Why there are none, if so.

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
            changed = dataclasses.replace(column, shape=(len(own),), dimension_names=own)
            columns.append(column if taken.isdisjoint(span) else changed)
        return dataclasses.replace(self, actions=tuple(columns))

    def settle(self, chunk: Options, prepared: bool) -> Options:
        """The chunk with its delta as flags. Refuses one that does not fit the columns."""
        chunk = self._with_flags(chunk, prepared) if chunk.delta_names else chunk
        if self.actions and not prepared:
            chunk.model_widths(self.width("actions"), self.width("state"))
        return chunk

    def _with_flags(self, chunk: Options, prepared: bool) -> Options:
        """Deltas that are given by name pair with the state by name."""
        if prepared:
            raise ValueError(
                f"{option('delta')} cannot be given by name with {option('prepare')}, which may "
                "move the dimensions: give their numbers"
            )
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
        return dataclasses.replace(
            chunk,
            delta=[dimension in chosen for dimension in dimensions],
            state_index=None if index == list(range(len(index))) else index,
        )

    def namesakes(self) -> dict[int, int]:
        """For each action dimension, the one state dimension of its name, else of its group."""
        pairs: dict[int, int] = {}
        state_groups = {group.name: span for group, span in self.group_spans("state")}
        for group, span in self.group_spans("actions"):
            if len(state_groups.get(group.name, ())) == len(span):
                pairs |= zip(span, state_groups[group.name], strict=True)
        # Names such as motor_0 only count the dimensions, so a group knows better.
        actions, state = self.declared_names("actions"), self.declared_names("state")
        for dimension, name in enumerate(actions):
            if name is not None and actions.count(name) == state.count(name) == 1:
                pairs.setdefault(dimension, state.index(name))
        return pairs

    def _dimensions_named(self, name: str) -> range:
        spans = [
            *(range(d, d + 1) for d, n in enumerate(self.declared_names("actions")) if n == name),
            *(span for group, span in self.group_spans("actions") if group.name == name),
            *(span for column, span in self.column_spans("actions") if column.name == name),
        ]
        if len(set(spans)) != 1:
            known = [
                *filter(None, self.declared_names("actions")),
                *(group.name for group, _ in self.group_spans("actions")),
                *(column.name for column in self.actions),
            ]
            raise ValueError(
                f"{option('delta')}: {'several' if spans else 'no'} action dimensions, groups or "
                f"columns are named '{name}'; the names are {', '.join(known) or 'unknown'}"
            )
        return spans[0]
