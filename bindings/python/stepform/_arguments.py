"""Users' arguments, checked and copied into plain values that cannot change."""

import dataclasses
import operator
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._core import booleans as booleans
from stepform._core import integers as integers
from stepform._core import shares as shares

Booleans: TypeAlias = Sequence[bool] | NDArray[np.bool_]
Integers: TypeAlias = Sequence[int] | NDArray[np.integer]
ColumnNames: TypeAlias = str | Sequence[str] | None
Floats: TypeAlias = NDArray[np.float64]
Weights: TypeAlias = Sequence[float] | NDArray[np.floating] | NDArray[np.integer]
Location: TypeAlias = str | os.PathLike[str]
# The state is None where there is none, and either result may be of any kind of array.
Prepare: TypeAlias = Callable[[NDArray[np.float32], Any], tuple[object, object]]
Starts: TypeAlias = Callable[[NDArray[np.float32], NDArray[np.float32] | None], object]

Mode: TypeAlias = Literal["mean_std", "quantile", "min_max"]
RecipeMode: TypeAlias = Literal[Mode, "identity"]
Convention: TypeAlias = Literal["openpi", "lerobot", "gr00t", "openvla", "gr00t_n15"]
Edge: TypeAlias = Literal["repeat", "drop", "mask"]
Format: TypeAlias = Literal["openpi", "lerobot", "gr00t", "gr00t_n16"]
Role: TypeAlias = Literal["actions", "state"]

MODES: tuple[Mode, ...] = get_args(Mode)
CONVENTIONS: tuple[Convention, ...] = get_args(Convention)
FORMATS: tuple[Format, ...] = get_args(Format)
ROLES: tuple[Role, ...] = get_args(Role)
FUNCTIONS = ("prepare", "starts")  # The keywords that take a user's own code.


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def small_array(values: object) -> NDArray[np.generic]:
    """An option or a statistic on the host. Tensors of any dtype and device have `tolist`."""
    if isinstance(values, _core.DeviceArray):
        return values.numpy()
    if not isinstance(values, np.ndarray | np.generic) and hasattr(values, "tolist"):
        values = values.tolist()
    return np.asarray(values)


def integer(value: object, name: str) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 2**63:
        raise ValueError(f"{name} is out of range: {number}")
    return number


def column_names(columns: ColumnNames) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns are named with text, not {columns!r}")
    return names


def freeze(spec: object, **fields: object) -> None:
    """Sets the checked fields of a frozen dataclass, while it is being made."""
    vars(spec).update(fields)


_Spec = TypeVar("_Spec")


def spec_from(kind: type[_Spec], options: Mapping[str, object]) -> _Spec:
    """The frozen value whose fields are among these options. Absent ones take their defaults."""
    names = {part.name for part in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in options.items() if name in names})
