"""A recipe's options, as one frozen value. host/recipe has their table, checks and comparison."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TypeAlias

from stepform import _arguments, _core
from stepform._arguments import Booleans, ColumnNames, Convention, Edge, Integers, RecipeMode, Role
from stepform._messages import accepted_causes, option
from stepform._relative import Angle, Pose, Relative, in_order, to_plain

USUAL_QUANTILES = (0.01, 0.99)
OPTION_TABLE = _core.option_table()
OPTION_NAMES = tuple(row.name for row in OPTION_TABLE)
CHUNK_OPTIONS = tuple(row.name for row in OPTION_TABLE if row.group == "chunk")
# Those that say how a model sees the values. Statistics do not depend on them.
SCALING_OPTIONS = tuple(row.name for row in OPTION_TABLE if row.group == "scaling")
STATE_PARTS = ("state_delta", "state_relative", "state_sincos")
RATE_OPTIONS = ("fps", "interpolate", "state_interpolate")
CHUNKER_OPTIONS = (*CHUNK_OPTIONS, "pad_to", "state_pad_to", "slots", "state_slots", "accept")
CHUNKER_OPTIONS += ("tokens", "state_tokens")
_POSES = ("relative", "state_relative")
_KINDS_BY_PLACE = ("dimensions", "flags", "columns", "relative", "spans")

Spans: TypeAlias = Sequence[tuple[int, int]] | Sequence[str]


def native_delta(
    delta: Booleans | None, state_index: Integers | None, relative: Relative = ()
) -> _core.Delta:
    items = in_order(relative) if relative else ()
    return _core.Delta(
        () if delta is None else _arguments.booleans(delta, "delta"),
        () if state_index is None else _arguments.integers(state_index, "state_index"),
        [item._native() for item in items if isinstance(item, Pose)],
        [item._native() for item in items if isinstance(item, Angle)],
    )


def _chosen(flags: Booleans | None) -> set[int] | None:
    return None if flags is None else {d for d, is_set in enumerate(flags) if is_set}


@dataclass(frozen=True)
class ColumnSpec:
    """None is the data's default. An empty `state` reads none."""

    actions: ColumnNames = None
    state: ColumnNames = None

    def __post_init__(self) -> None:
        _arguments.freeze(self, actions=_as_text(self.actions), state=_as_text(self.state))


def _as_text(columns: ColumnNames) -> tuple[str, ...] | None:
    """Column names are UTF-8, which a command in an ASCII locale gets as escaped bytes."""
    names = _arguments.column_names(columns)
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
    mode: RecipeMode | None = "mean_std"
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
    slots: Integers | None = None
    binary: Booleans | None = None
    clip_output: float | None = None
    state_delta: Booleans | None = None
    state_relative: Relative = ()
    state_sincos: Spans | None = None
    state_clip: float | None = None
    state_min_spread: float | None = None
    state_pad_to: int | None = None
    state_slots: Integers | None = None
    state_mask: Booleans | None = None
    state_binary: Booleans | None = None
    state_clip_output: float | None = None
    tokens: object = None  # Once checked, the name of its bins or a native FAST tokenizer.
    state_tokens: object = None
    fps: float | None = None
    interpolate: Booleans | None = None
    state_interpolate: Booleans | None = None
    summed: Booleans | None = None
    accept: Sequence[str] = field(default=(), compare=False)


@dataclass(frozen=True)
class Options(OptionFields):
    """Checked options. `delta` and `state_sincos` may hold names, until a layout places them."""

    def __post_init__(self) -> None:
        poses = {name: in_order(getattr(self, name)) for name in _POSES}
        _arguments.freeze(self, **vars(self.columns), **poses)
        _arguments.freeze(self, **self.native.values() | poses)

    @cached_property
    def native(self) -> _core.Options:
        """It checks them."""
        return _core.Options(self.to_plain())

    def __reduce__(self) -> tuple[object, ...]:
        return Options.of, (self.values,)

    @classmethod
    def of(cls, values: Mapping[str, object]) -> "Options":
        """From the options among keywords, flags or a file's fields."""
        return _arguments.spec_from(cls, values)

    @property
    def values(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in OPTION_NAMES}

    def changed(self, **values: object) -> "Options":
        return self.of(self.values | values)

    def taking(self, other: "Options", names: Iterable[str]) -> "Options":
        """These options, with the other's in place of the named ones."""
        return self.changed(**{name: getattr(other, name) for name in names})

    def accepting(self, causes: str | Iterable[str] | None) -> "Options":
        """With these causes accepted too."""
        return self.changed(accept=(*self.accept, *accepted_causes(causes)))

    def with_chunk(self, chunk: "Options") -> "Options":
        return self.taking(chunk, CHUNK_OPTIONS)

    def to_plain(self, names: Iterable[str] | None = None) -> dict[str, object]:
        """As JSON can hold them, but for a FAST tokenizer. `of` takes this too."""
        plain = self.values | {name: [*map(to_plain, getattr(self, name))] for name in _POSES}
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
        """As statistics see it: the state's are of single frames, unless they pool its history."""
        return self.chunk if self.pools_history else self.chunk.changed(state_steps=None)

    @property
    def pools_history(self) -> bool:
        return bool(_chosen(self.state_delta) or self.state_relative)

    @property
    def changes_state(self) -> bool:
        return self.pools_history or bool(self.state_sincos)

    @property
    def summing(self) -> tuple[set[int], int, int] | None:
        """The summed dimensions if any, the rows that a step adds up, and the hold window."""
        dimensions, hold = _chosen(self.summed), max(self.hold_window, 1)
        return (dimensions, max(self.stride, hold), hold) if dimensions else None

    @property
    def counts_places(self) -> bool:
        """Whether some option means other joints once the data's are in another order."""
        return any(getattr(self, row.name) for row in OPTION_TABLE if row.kind in _KINDS_BY_PLACE)

    def as_actions(self, role: Role) -> "Options":
        """The chunk whose actions have the deltas, poses and angles that this role has."""
        if role == "actions":
            return self.chunk
        steps = 1 + any(self.history)
        return Options(horizon=steps, delta=self.state_delta, relative=self.state_relative)

    @property
    def sincos_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.state_sincos or () if isinstance(name, str))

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
        widths = {
            "actions": self.native.parts("actions").model_width(width, state_width),
            "state": self.native.parts("state").model_state_width(state_width),
        }
        self.check_places(widths)
        return widths

    def check_places(self, widths: Mapping[str, int]) -> None:
        """Refuses slots and binary dimensions that do not fit the model's widths."""
        for role, name in (("actions", "slots"), ("state", "state_slots")):
            _core.padded_width(widths[role], getattr(self, name) or (), 0, option(name))
            self.native.unscaled(role, widths[role])

    def stored_widths(self, widths: Mapping[str, int]) -> dict[str, int]:
        """By role, from the model's."""
        state = self.native.parts("state").stored_width(widths["state"])
        return {"actions": widths["actions"] - self.added_width, "state": state}

    def stored_dimensions(self, width: int) -> list[int]:
        """For each of the model's dimensions, the stored one that it stands in the place of."""
        return native_delta(None, None, self.relative).stored_columns(width)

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
        kept: tuple[str, ...] = ("hold_window", "accept", *STATE_PARTS, *RATE_OPTIONS)
        kept += ("summed", "stride") if self.summing else ()
        return Options().taking(self, (*kept, "state_steps") if self.pools_history else kept)

    def unchunked(self) -> "Options":
        """These options, with `single_frames` as their chunk."""
        return self.with_chunk(self.single_frames())

    def track(self, role: Role) -> "Options":
        """With the role's own mode and flags under the plain names."""
        return self.of(self.native.track(role))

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
        mode = self.mode or "mean_std"
        return [mode, "mean_std"] if mode != "mean_std" and _chosen(self.mean_std_on) else [mode]

    @property
    def all_quantiles(self) -> list[float]:
        return sorted({*self.quantiles, *(self.state_quantiles or ())})

    def fields(self, mode: RecipeMode | None = None) -> tuple[str, str]:
        """The two statistics that a mode, by default this view's, normalizes with."""
        low, high = map(_core.quantile_field, self.quantiles)
        pairs = {"mean_std": ("mean", "std"), "quantile": (low, high), "min_max": ("min", "max")}
        return pairs.get(mode or self.mode or "", pairs["mean_std"])

    def differences(self, made_for: "Options") -> list[str]:
        """The options in which this contradicts those that statistics were made with."""
        return self.native.differences(made_for.native)

    def native_stats(
        self, quantiles: Sequence[float] = (), workspace: int = 0
    ) -> _core.StatsOptions:
        return _core.StatsOptions(self.native, [*map(float, quantiles)], workspace)
