"""A recipe's options, as users give them. host/recipe has their table, checks and consequences."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, TypeAlias, get_args

from typing_extensions import Self

from stepform import _arguments, _core
from stepform._arguments import (
    Booleans,
    ColumnNames,
    Convention,
    Edge,
    Integers,
    RecipeMode,
    check_choice,
    freeze,
    integer,
)
from stepform._core import Options as Options  # Stored pickles look for it here.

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

Frame: TypeAlias = Literal["body", "world", "mixed", "absolute"]
Spans: TypeAlias = Sequence[tuple[int, int]] | Sequence[str]


def _column(value: object, name: str) -> int:
    column = integer(value, name)
    if not 0 <= column < _core.MAX_WIDTH:
        raise ValueError(f"{name} must be a column, from 0 to {_core.MAX_WIDTH - 1}, not {column}")
    return column


class DefaultColumn(int):
    """A `state_at` that was left out, so that a dataset's joint names may choose another."""


def _state_column(state_at: object, at: object) -> int:
    if state_at is None or (isinstance(state_at, DefaultColumn) and state_at == at):
        return DefaultColumn(_column(at, "at"))
    return _column(state_at, "state_at")


@dataclass(frozen=True)
class Pose:
    """Three action columns of position, from `at` on, and then a rotation in the form `rotation`.

    The model sees it relative to the state's pose, in `frame`, with the rotation in the form `to`.
    The state's pose is at `state_at`, in the form `state_rotation`. Each of those three defaults to
    the action's own. `degrees` applies to Euler angles and rotation vectors, read and written.
    """

    __module__ = "stepform"  # Where pickles find it.

    at: int
    rotation: str
    _: KW_ONLY
    to: str | None = None
    frame: Frame = "body"
    state_at: int | None = None
    state_rotation: str | None = None
    degrees: bool = False

    def __post_init__(self) -> None:
        check_choice(self.frame, "frame", get_args(Frame))
        freeze(
            self,
            at=_column(self.at, "at"),
            to=self.rotation if self.to is None else self.to,
            state_at=_state_column(self.state_at, self.at),
            state_rotation=self.rotation if self.state_rotation is None else self.state_rotation,
            degrees=bool(self.degrees),
        )
        for name in ("rotation", "to", "state_rotation"):
            if not isinstance(form := vars(self)[name], str):
                raise TypeError(f"{name} must be the name of a form of rotation, not {form!r}")
        self._native()  # It refuses an unknown form.

    @property
    def _span(self) -> range:
        return range(self.at, self.at + 3 + _core.rotation_width(self.rotation))

    def _native(self) -> "_core.Pose":
        return _core.Pose(*vars(self).values())

    def _to_plain(self) -> dict[str, object]:
        return _plain("pose", self)


@dataclass(frozen=True)
class Angle:
    """Action column `at` less state column `state_at`, wrapped into [-period/2, period/2)."""

    __module__ = "stepform"

    at: int
    _: KW_ONLY
    period: float = 2 * math.pi
    state_at: int | None = None

    def __post_init__(self) -> None:
        freeze(
            self,
            at=_column(self.at, "at"),
            period=float(self.period),
            state_at=_state_column(self.state_at, self.at),
        )
        if not 0 < self.period < math.inf:
            raise ValueError(f"period must be more than 0, and finite, not {self.period}")

    @property
    def _span(self) -> range:
        return range(self.at, self.at + 1)

    def _native(self) -> "_core.Angle":
        return _core.Angle(*vars(self).values())

    def _to_plain(self) -> dict[str, object]:
        return _plain("angle", self)


Relative: TypeAlias = Sequence[Pose | Angle]
_KINDS: dict[str, type[Pose | Angle]] = {"pose": Pose, "angle": Angle}


def in_order(relative: Iterable[object] | Pose | Angle | None) -> tuple[Pose | Angle, ...]:
    """By column, from poses and angles or from dicts of their kind and fields."""
    items = [relative] if isinstance(relative, Pose | Angle) else relative or ()
    return tuple(sorted(map(_item, items), key=lambda item: item.at))


def _item(item: object) -> Pose | Angle:
    if isinstance(item, Mapping):
        return _KINDS[item["kind"]](**{name: v for name, v in item.items() if name != "kind"})
    if not isinstance(item, Pose | Angle):
        raise TypeError(f"relative must hold Pose and Angle, not {item!r}")
    return item


def _plain(kind: str, item: Pose | Angle) -> dict[str, object]:
    """As the native module takes it."""
    state_at = None if isinstance(item.state_at, DefaultColumn) else item.state_at
    return {"kind": kind, **vars(item), "state_at": state_at}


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
        freeze(self, actions=_as_text(self.actions), state=_as_text(self.state))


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
    tokens: object = None
    state_tokens: object = None
    fps: float | None = None
    interpolate: Booleans | None = None
    state_interpolate: Booleans | None = None
    summed: Booleans | None = None
    accept: Sequence[str] = field(default=(), compare=False)

    def __new__(cls, *_: object, **given: object) -> Self:
        """Notes what was left out, since a value cannot tell a default from a choice."""
        made = super().__new__(cls)
        freeze(made, _left_out=tuple(name for name in SCALING_OPTIONS if name not in given))
        return made
