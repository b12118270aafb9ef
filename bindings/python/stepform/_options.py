"""A recipe's options. host/recipe has their table, their checks and all that follows from them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias

from stepform import _arguments, _core
from stepform._arguments import Booleans, ColumnNames, Convention, Edge, Integers, RecipeMode
from stepform._core import Options as Options  # Stored pickles look for it here.
from stepform._relative import Angle, Pose, Relative, in_order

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
