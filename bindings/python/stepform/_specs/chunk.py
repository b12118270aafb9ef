"""What a chunk is. A new option of chunks is a field here, and is then recorded and compared."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._specs.arguments import (
    EDGES,
    Booleans,
    Edge,
    Integers,
    booleans,
    check_choice,
    freeze,
    integer,
    integers,
)
from stepform._specs.model_view import FINER_OPTIONS
from stepform._specs.relative import Angle, Pose, Relative, in_order, to_plain
from stepform._specs.spelling import option


def native_delta(
    delta: Booleans | None, state_index: Integers | None, relative: Relative = ()
) -> _core.Delta:
    items = in_order(relative) if relative else ()
    return _core.Delta(
        () if delta is None else booleans(delta, "delta"),
        () if state_index is None else integers(state_index, "state_index"),
        [item._native() for item in items if isinstance(item, Pose)],
        [item._native() for item in items if isinstance(item, Angle)],
    )


def _flags_or_names(delta: object) -> tuple[bool, ...] | tuple[str, ...]:
    names = (delta,) if isinstance(delta, str) else delta
    if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
        return tuple(names)
    return booleans(delta, "delta")


def _state_steps(given: object) -> tuple[int, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"state_steps must be offsets, such as (-2, -1, 0), not {given!r}")
    if steps := integers(given, "state_steps"):
        return steps
    raise ValueError("state_steps must not be empty: None gives the frame's own state")


def without_unused(options: Mapping[str, object]) -> dict[str, object]:
    """Options as they are stored. A release that lacks these can read a job that uses none."""
    unused = ({"stride": 1, "state_steps": None} | dict.fromkeys(FINER_OPTIONS)).items()
    return {name: value for name, value in options.items() if (name, value) not in unused}


@dataclass(frozen=True)
class ChunkSpec:
    """`delta` may hold names until `Layout.settle` has turned them into a flag per dimension."""

    horizon: int = 1
    first_step: int = 0
    hold_window: int = 1
    delta: Booleans | Sequence[str] | None = None
    state_index: Integers | None = None
    edge: Edge = "repeat"
    relative: Relative = ()
    stride: int = 1
    state_steps: Integers | None = None

    def __post_init__(self) -> None:
        check_choice(self.edge, "edge", EDGES)
        index = self.state_index
        freeze(
            self,
            horizon=integer(self.horizon, "horizon"),
            first_step=integer(self.first_step, "first_step"),
            hold_window=integer(self.hold_window, "hold_window"),
            delta=None if self.delta is None else _flags_or_names(self.delta),
            state_index=None if index is None else integers(index, "state_index"),
            relative=in_order(self.relative),
            stride=integer(self.stride, "stride"),
            state_steps=None if self.state_steps is None else _state_steps(self.state_steps),
        )
        self.native_window().check()
        if self.relative and not self.delta_names:  # Refuses columns that are in two of them.
            least = max(len(self.delta_flags), *(item._span.stop for item in self.relative))
            self.native_delta().model_width(least, _core.MAX_WIDTH)

    def to_plain(self) -> dict[str, object]:
        """As JSON can hold it. The constructor takes this too."""
        return without_unused(vars(self)) | {"relative": [to_plain(item) for item in self.relative]}

    @property
    def steps(self) -> range:
        """How far each step is from the chunk's frame."""
        return range(self.first_step, self.first_step + self.horizon * self.stride, self.stride)

    @property
    def history(self) -> list[int]:
        """The `state_steps`, or none."""
        return [] if self.state_steps is None else list(self.state_steps)

    def counted(self) -> "ChunkSpec":
        """As statistics see it: the state's are those of single frames, whatever its history."""
        return dataclasses.replace(self, state_steps=None)

    @property
    def delta_names(self) -> tuple[str, ...]:
        return tuple(n for n in (() if self.delta is None else self.delta) if isinstance(n, str))

    @property
    def delta_flags(self) -> tuple[bool, ...]:
        if self.delta_names:
            raise TypeError(
                "delta can be given by name only with a dataset to look the names up in: "
                f"give one boolean per dimension, not {list(self.delta_names)}"
            )
        return () if self.delta is None else tuple(map(bool, self.delta))

    @property
    def pairs(self) -> dict[int, int]:
        """The state column that each delta dimension subtracts."""
        flags = self.delta_flags
        columns = native_delta(flags, self.state_index).columns(len(flags), _core.MAX_WIDTH)
        return {dimension: column for dimension, column in enumerate(columns) if column >= 0}

    @property
    def changes_actions(self) -> bool:
        return bool(self.pairs or self.relative)

    @property
    def needs_state(self) -> bool:
        return bool(self.pairs) or any(item._state_span for item in self.relative)

    @property
    def added_width(self) -> int:
        """How much wider the model's actions are than the stored ones, through poses' forms."""
        return sum(item._model_width - len(item._span) for item in self.relative)

    def model_widths(self, width: int, state_width: int) -> dict[str, int]:
        """By role, from the stored ones. Refuses what does not fit them."""
        if self.state_steps is not None and not state_width:
            raise ValueError(f"{option('state_steps')} needs a state, and there is none")
        return {
            "actions": self.native_delta().model_width(width, state_width),
            "state": state_width,
        }

    def stored_dimensions(self, width: int) -> list[int]:
        """For each of the model's dimensions, the stored one that it stands in the place of."""
        dimensions = list(range(width))
        for item in reversed(self.relative):
            span = item._span
            places = [min(place, len(span) - 1) for place in range(item._model_width)]
            dimensions[span.start : span.stop] = [span[place] for place in places]
        return dimensions

    def with_pairs(self, pairs: Mapping[int, int]) -> "ChunkSpec":
        dimensions = range(max(pairs, default=-1) + 1)
        in_place = all(dimension == column for dimension, column in pairs.items())
        return dataclasses.replace(
            self,
            delta=[d in pairs for d in dimensions] or None,
            state_index=None if in_place else [pairs.get(d, d) for d in dimensions],
        )

    def single_frames(self) -> "ChunkSpec":
        """Each frame's own action, as it is once hold-last has filled the rows between."""
        return ChunkSpec(hold_window=self.hold_window)

    @property
    def reads_every_row(self) -> bool:
        """Rows that hold-last skips may be blank."""
        return self.hold_window <= 1

    def differences(self, made_for: "ChunkSpec") -> list[str]:
        """The options in which this is not the chunk that statistics were made for."""
        mine, theirs = self.pairs, made_for.pairs
        differs = {name: value != vars(made_for)[name] for name, value in vars(self).items()}
        differs["horizon"] = self.horizon > made_for.horizon  # A shorter one uses the first steps.
        differs["hold_window"] = max(self.hold_window, 1) != max(made_for.hold_window, 1)
        differs["stride"] &= self.horizon > 1  # The first step is the same at any stride.
        differs["state_steps"] = False
        differs["delta"] = mine.keys() != theirs.keys()
        differs["state_index"] = any(theirs.get(d, column) != column for d, column in mine.items())
        return [name for name, is_other in differs.items() if is_other]

    def native_window(self) -> _core.ChunkWindow:
        return _core.ChunkWindow(
            self.horizon, self.first_step, self.hold_window, self.stride, self.history
        )

    def native_delta(self) -> _core.Delta:
        return native_delta(self.delta_flags, self.state_index, self.relative)

    def native_stats(
        self, quantiles: Sequence[float] = (), workspace: int = 0
    ) -> _core.StatsOptions:
        return _core.StatsOptions(
            self.native_window(),
            self.native_delta(),
            _core.Edge[self.edge],
            [float(quantile) for quantile in quantiles],
            workspace,
        )
