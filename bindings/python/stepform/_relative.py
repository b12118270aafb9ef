"""Actions that are relative to the state, and that a subtraction gets wrong: poses and angles."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias, get_args

from stepform import _core
from stepform._arguments import check_choice, freeze, integer

Frame: TypeAlias = Literal["body", "world", "mixed", "absolute"]
FRAMES: tuple[Frame, ...] = get_args(Frame)
POSITION_WIDTH = 3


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
        check_choice(self.frame, "frame", FRAMES)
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
        return range(self.at, self.at + POSITION_WIDTH + _core.rotation_width(self.rotation))

    @property
    def _state_span(self) -> range:
        """Empty for a pose that is only converted."""
        width = POSITION_WIDTH + _core.rotation_width(str(self.state_rotation))
        first = self.state_at or 0
        return range(first, first if self.frame == "absolute" else first + width)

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

    @property
    def _state_span(self) -> range:
        return range(self.state_at or 0, (self.state_at or 0) + 1)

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
