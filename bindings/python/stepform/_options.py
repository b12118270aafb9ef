"""A recipe's options, as one frozen value."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from stepform import _core
from stepform._arguments import (
    CONVENTIONS,
    EDGES,
    RECIPE_MODES,
    Booleans,
    ColumnNames,
    Convention,
    Edge,
    Integers,
    RecipeMode,
    Role,
    booleans,
    check_choice,
    column_names,
    freeze,
    integer,
    integers,
    spec_from,
)
from stepform._messages import accepted_causes, option
from stepform._relative import Angle, Pose, Relative, in_order, to_plain

USUAL_QUANTILES = (0.01, 0.99)
FLAG_OPTIONS = ("mask", "mean_std_on", "state_mean_std_on")
CHUNK_OPTIONS = (
    "horizon",
    "first_step",
    "hold_window",
    "delta",
    "state_index",
    "edge",
    "relative",
    "stride",
    "state_steps",
)
# Those that say how a model sees the values. Statistics do not depend on them.
SCALING_OPTIONS = (
    "mode",
    "convention",
    "per_timestamp",
    "quantiles",
    "clip",
    "min_spread",
    "pad_to",
    "state_mode",
    "state_quantiles",
    *FLAG_OPTIONS,
    "eps",
)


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


def _pair(quantiles: Sequence[float], name: str) -> tuple[float, ...]:
    pair = tuple(map(float, quantiles))
    if len(pair) != 2 or not 0 <= pair[0] < pair[1] <= 1:
        raise ValueError(f"{name} must be a low and a high one, not {pair!r}")
    return pair


def _chosen(flags: Booleans | None) -> set[int] | None:
    return None if flags is None else {d for d, is_set in enumerate(flags) if is_set}


@dataclass(frozen=True)
class ColumnSpec:
    """None is the data's default. An empty `state` reads none."""

    actions: ColumnNames = None
    state: ColumnNames = None

    def __post_init__(self) -> None:
        freeze(self, actions=_as_text(self.actions), state=_as_text(self.state))


def _as_text(columns: ColumnNames) -> tuple[str, ...] | None:
    """Column names are UTF-8, which a command in an ASCII locale gets as escaped bytes."""
    names = column_names(columns)
    return names and tuple(
        name.encode(errors="surrogateescape").decode(errors="backslashreplace") for name in names
    )


@dataclass(frozen=True)
class OptionFields:
    """The options, with their types and defaults. `Recipe` describes them."""

    actions: ColumnNames = None
    state: ColumnNames = None
    horizon: int = 1
    first_step: int = 0
    _: KW_ONLY
    stride: int = 1
    hold_window: int = 1
    delta: Booleans | Sequence[str] | None = None
    state_index: Integers | None = None
    relative: Relative = ()
    state_steps: Integers | None = None
    edge: Edge = "repeat"
    mode: RecipeMode = "mean_std"
    convention: Convention = "openpi"
    per_timestamp: bool = False
    quantiles: Sequence[float] = (0.01, 0.99)
    clip: float | None = None
    min_spread: float | None = None
    pad_to: int | None = None
    state_mode: RecipeMode | None = None
    state_quantiles: Sequence[float] | None = None
    mask: Booleans | None = None
    mean_std_on: Booleans | None = None
    state_mean_std_on: Booleans | None = None
    eps: float | None = None
    accept: Sequence[str] = field(default=(), compare=False)


@dataclass(frozen=True)
class Options(OptionFields):
    """Checked options. `delta` may hold names until a layout has turned them into flags."""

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
        freeze(
            self, **vars(ColumnSpec(self.actions, self.state)), accept=accepted_causes(self.accept)
        )
        check_choice(self.mode, "mode", RECIPE_MODES)
        if self.state_mode is not None:
            check_choice(self.state_mode, "state_mode", RECIPE_MODES)
        if self.state_quantiles is not None:
            freeze(self, state_quantiles=_pair(self.state_quantiles, "state_quantiles"))
        given = {name: vars(self)[name] for name in FLAG_OPTIONS if vars(self)[name] is not None}
        freeze(self, **{name: booleans(flags, name) for name, flags in given.items()})
        check_choice(self.convention, "convention", CONVENTIONS)
        freeze(
            self,
            per_timestamp=bool(self.per_timestamp),
            quantiles=_pair(self.quantiles, "quantiles"),
            eps=None if self.eps is None else float(self.eps),
            clip=None if self.clip is None else float(self.clip),
            min_spread=None if self.min_spread is None else float(self.min_spread),
            pad_to=None if self.pad_to is None else integer(self.pad_to, "pad_to"),
        )
        # Checked here, so that a recipe is refused before its statistics take hours.
        if self.eps is not None and not 0 < self.eps < math.inf:
            raise ValueError(f"eps must be positive and finite, not {self.eps}")
        if self.eps is not None and self.convention == "gr00t":
            raise ValueError("convention gr00t has no eps")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be more than 0, not {self.clip}")
        if self.min_spread is not None and not self.min_spread >= 0:
            raise ValueError(f"min_spread must be 0 or more, not {self.min_spread}")
        if self.pad_to is not None and not 1 <= self.pad_to <= _core.MAX_WIDTH:
            raise ValueError(f"pad_to must be from 1 to {_core.MAX_WIDTH}, not {self.pad_to}")

    @classmethod
    def of(cls, values: Mapping[str, object]) -> "Options":
        """From the options among keywords, flags or a file's fields."""
        return spec_from(cls, values)

    @property
    def values(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in OPTION_NAMES}

    def changed(self, **values: object) -> "Options":
        return self.of(self.values | values)

    def taking(self, other: "Options", names: Iterable[str]) -> "Options":
        """These options, with the other's in place of the named ones."""
        return self.changed(**{name: getattr(other, name) for name in names})

    def with_chunk(self, chunk: "Options") -> "Options":
        return self.taking(chunk, CHUNK_OPTIONS)

    def to_plain(self, names: Iterable[str] | None = None) -> dict[str, object]:
        """As JSON can hold them. `of` takes this too."""
        plain = self.values | {"relative": [to_plain(item) for item in self.relative]}
        return {name: plain[name] for name in names or plain}

    @property
    def columns(self) -> ColumnSpec:
        return ColumnSpec(self.actions, self.state)

    @cached_property
    def chunk(self) -> "Options":
        """Only those that say what a chunk is."""
        return Options().taking(self, (*CHUNK_OPTIONS, "accept"))

    @property
    def steps(self) -> range:
        """How far each step is from the chunk's frame."""
        return range(self.first_step, self.first_step + self.horizon * self.stride, self.stride)

    @property
    def history(self) -> list[int]:
        """The `state_steps`, or none."""
        return [] if self.state_steps is None else list(self.state_steps)

    def counted(self) -> "Options":
        """As statistics see it: the state's are those of single frames, whatever its history."""
        return dataclasses.replace(self.chunk, state_steps=None)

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

    def with_pairs(self, pairs: Mapping[int, int]) -> "Options":
        dimensions = range(max(pairs, default=-1) + 1)
        in_place = all(dimension == column for dimension, column in pairs.items())
        return dataclasses.replace(
            self,
            delta=[d in pairs for d in dimensions] or None,
            state_index=None if in_place else [pairs.get(d, d) for d in dimensions],
        )

    def single_frames(self) -> "Options":
        """Each frame's own action, as it is once hold-last has filled the rows between."""
        return Options(hold_window=self.hold_window, accept=self.accept)

    @property
    def reads_every_row(self) -> bool:
        """Rows that hold-last skips may be blank."""
        return self.hold_window <= 1

    def track(self, role: Role) -> "Options":
        """With the role's own mode and flags under the plain names."""
        plain = dataclasses.replace(
            self, state_mode=None, state_quantiles=None, state_mean_std_on=None
        )
        if role == "actions":
            return plain
        return dataclasses.replace(
            plain,
            mode=self.state_mode or self.mode,
            quantiles=self.state_quantiles or self.quantiles,
            per_timestamp=False,
            mask=None,
            mean_std_on=self.state_mean_std_on,
        )

    def of_dimensions(self, dimensions: Sequence[int]) -> "Options":
        """Of one role, with a flag for each of these dimensions, in their order."""
        chosen = (_chosen(self.mask), _chosen(self.mean_std_on))
        mask, mean_std_on = (None if c is None else [d in c for d in dimensions] for c in chosen)
        return dataclasses.replace(self, mask=mask, mean_std_on=mean_std_on)

    @property
    def modes(self) -> list[RecipeMode]:
        """Of one role: those that it normalizes with."""
        if self.mode == "identity":
            return []
        is_mixed = self.mode != "mean_std" and _chosen(self.mean_std_on)
        return [self.mode, "mean_std"] if is_mixed else [self.mode]

    @property
    def all_quantiles(self) -> list[float]:
        return sorted({*self.quantiles, *(self.state_quantiles or ())})

    def fields(self, mode: RecipeMode | None = None) -> tuple[str, str]:
        """The two statistics that a mode, by default this view's, normalizes with."""
        low, high = map(_core.quantile_field, self.quantiles)
        pairs = {"mean_std": ("mean", "std"), "quantile": (low, high), "min_max": ("min", "max")}
        return pairs.get(mode or self.mode, pairs["mean_std"])

    def differences(self, made_for: "Options") -> list[str]:
        """The options in which this contradicts those that statistics were made with."""
        differs = {name: value != vars(made_for)[name] for name, value in self.values.items()}
        for name in ("actions", "state"):
            differs[name] &= None not in (vars(self)[name], vars(made_for)[name])
        differs["accept"] = False
        pairs, their_pairs = self.pairs, made_for.pairs
        differs["horizon"] = self.horizon > made_for.horizon  # A shorter one uses the first steps.
        differs["hold_window"] = max(self.hold_window, 1) != max(made_for.hold_window, 1)
        differs["stride"] &= self.horizon > 1  # The first step is the same at any stride.
        differs["state_steps"] = False
        differs["delta"] = pairs.keys() != their_pairs.keys()
        differs["state_index"] = any(
            their_pairs.get(d, column) != column for d, column in pairs.items()
        )
        differs["quantiles"] &= self.mode == "quantile"
        for name in FLAG_OPTIONS:
            differs[name] = _chosen(vars(self)[name]) != _chosen(vars(made_for)[name])
        mine, theirs = self.track("state"), made_for.track("state")
        differs["state_mode"] &= mine.mode != theirs.mode
        differs["state_quantiles"] &= mine.mode == "quantile" and mine.quantiles != theirs.quantiles
        differs["pad_to"] &= None not in (self.pad_to, made_for.pad_to)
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


OPTION_NAMES = tuple(part.name for part in dataclasses.fields(Options))
