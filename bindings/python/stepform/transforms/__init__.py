"""Drop-ins for the transforms of openpi, the BEHAVIOR-1K solution and game world models."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import small_array
from stepform._arrays.arrays import HOST, Array, SameKind, is_tensor
from stepform._arrays.functions import hold_last
from stepform._core import DataError
from stepform._messages import printable
from stepform._normalizer import Normalizer
from stepform._stats import LEROBOT_NAMES, PER_TIMESTAMP, key_for
from stepform.corpus._parquet import opened, rows_in

if TYPE_CHECKING:
    import torch

__all__ = [
    "GameProfile",
    "Normalize",
    "NormalizeWithPerTimestamp",
    "Unnormalize",
    "UnnormalizeWithPerTimestamp",
    "get_action_op",
    "hold_last_upsample",
]

# Stored pickles name these modules.
sys.modules[f"{__name__}._normalize"] = sys.modules[f"{__name__}._buttons"] = sys.modules[__name__]

Tree: TypeAlias = Mapping[str, Any]
_Call: TypeAlias = Callable[[Array], Array]


def _leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, object]]:
    """A mapping of mappings or objects is a branch, and one of numbers holds statistics."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and not {"mean", "q01"} & value.keys():
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _listed(keys: Iterable[object]) -> str:
    return ", ".join(map(repr, keys)) or "no keys"


def _refused(problem: str, _: Array) -> Array:
    raise ValueError(problem)


def _broadcast(call: _Call, shape: tuple[int, ...], x: Array) -> Array:
    """For statistics of several axes: a camera's `[3, 1, 1]`, or a matrix column's."""
    x = x if is_tensor(x) else np.asarray(x)
    tail = x.shape[-len(shape) :]
    if len(tail) != len(shape) or any(n not in (1, m) for n, m in zip(shape, tail, strict=True)):
        raise ValueError(f"the data has shape {list(x.shape)}, and the statistics {list(shape)}")
    axes = tuple(axis - len(shape) for axis, extent in enumerate(shape) if extent > 1)
    last = tuple(range(-len(axes), 0))
    move = type(x).movedim if is_tensor(x) else np.moveaxis
    moved = move(x, axes, last)
    return move(call(moved.reshape(-1, math.prod(shape))).reshape(moved.shape), last, axes)


class _TreeNormalizer:
    """Applies each key's normalizer to the leaf at that path."""

    def __init__(
        self, stats: Tree, quantiles: bool, per_timestamp: bool, inverse: bool, strict: bool
    ) -> None:
        self._arguments = (stats, quantiles, per_timestamp, inverse, strict)
        self._strict = strict
        self._calls: dict[str, _Call] = {}
        self.has_per_timestamp = False
        for key, value in _leaves(stats):
            try:
                self._calls[key] = self._call(value, quantiles, per_timestamp, inverse)
            except ValueError as error:
                problem = f"the statistics of '{key}'{error}"
                # A dataset's file has a key for every column, of which the data may have few.
                if getattr(value, "_column", None) in (None, *LEROBOT_NAMES.values()):
                    raise ValueError(problem) from None
                self._calls[key] = functools.partial(_refused, problem)
        # A role's name and its column's stand in for each other.
        self._roles = frozenset({*LEROBOT_NAMES, *LEROBOT_NAMES.values()} - self._calls.keys())

    def _call(self, stats: object, quantiles: bool, per_timestamp: bool, inverse: bool) -> _Call:
        pair = ("q01", "q99") if quantiles else ("mean", "std")
        fields = {
            name: stats.get(name) if isinstance(stats, Mapping) else getattr(stats, name, None)
            for name in (*pair, *(PER_TIMESTAMP + name for name in pair))
        }
        if any(fields[name] is None for name in pair):
            raise ValueError(f" need {pair[0]} and {pair[1]}")
        by_step = per_timestamp and all(field is not None for field in fields.values())
        self.has_per_timestamp |= by_step
        try:
            shape = small_array(fields[pair[0]]).shape
            if len(shape) > 1:
                fields, by_step = {name: small_array(fields[name]).ravel() for name in pair}, False
            made = Normalizer(
                fields, "quantile" if quantiles else "mean_std", per_timestamp=by_step
            )
        except ValueError as error:
            raise ValueError(f": {error}") from None
        call: _Call = made.unnormalize if inverse else made.normalize
        return call if len(shape) <= 1 else functools.partial(_broadcast, call, shape)

    def apply(self, data: Tree) -> dict[str, object]:
        seen: set[str] = set()
        result = self._walk(data, "", seen)
        if self._calls and not seen and not self._strict:
            raise DataError(
                f"nothing would be normalized: the statistics have {_listed(self._calls)}, and the "
                f"data has {_listed(data)}: load the file that was made for this data"
            )
        if self._strict and len(seen) < len(self._calls):
            missing = next(key for key in self._calls if key not in seen)
            raise ValueError(f"the data has no '{missing}', which the statistics have")
        return result

    def _walk(self, tree: Tree, prefix: str, seen: set[str]) -> dict[str, object]:
        result = {}
        for name, value in tree.items():
            path = f"{prefix}{name}" if prefix else name
            key = key_for(path, self._calls, tree) if path in self._roles else path
            if type(value) is not ndarray and isinstance(value, Mapping):
                value = self._walk(value, path + "/", seen)
            elif key in self._calls:
                seen.add(key)
                try:
                    value = self._calls[key](value)
                except (ValueError, TypeError) as error:
                    raise _reworded(error, path, value) from None
            result[name] = value
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments


def _reworded(error: Exception, path: str, value: object) -> Exception:
    """Of a built-in type, since another library's error may not be made from a message."""
    if any(kind.__name__ == "Tracer" for kind in type(value).__mro__):
        return TypeError(
            f"'{path}' is being traced, as by jax.jit, so it has no values for stepform's kernels "
            "to read: apply this transform outside the jitted function"
        )
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"'{path}': {error}")


@dataclass(frozen=True)
class _Transform:
    norm_stats: Tree | None
    use_quantiles: bool = False
    _inverse: ClassVar[bool] = False
    _tree: ClassVar[_TreeNormalizer | None] = None

    def __post_init__(self) -> None:
        if self.norm_stats is None:
            return
        by_step, strict = getattr(self, "use_per_timestamp", False), getattr(self, "strict", True)
        tree = _TreeNormalizer(self.norm_stats, self.use_quantiles, by_step, self._inverse, strict)
        if by_step and self.norm_stats and not tree.has_per_timestamp:
            raise DataError(
                "use_per_timestamp is set, but no key of the statistics has per-timestamp fields. "
                "openpi's checkpoints drop those: load the file that stepform wrote, or leave the "
                "option out"
            )
        object.__setattr__(self, "_tree", tree)

    def __call__(self, data: Tree) -> Tree:
        return data if self._tree is None else self._tree.apply(data)


@dataclass(frozen=True)
class Normalize(_Transform):
    """Normalizes each leaf whose "/"-joined path is a key of `norm_stats`, into a new dict.

    Data with none of the keys is refused, and with `strict` data that lacks any.
    """

    strict: bool = False


@dataclass(frozen=True)
class Unnormalize(_Transform):
    """The inverse of `Normalize`. The data must have every key."""

    _inverse = True


@dataclass(frozen=True)
class NormalizeWithPerTimestamp(Normalize):
    """`Normalize`, with each step's own statistics for the keys that have them."""

    use_per_timestamp: bool = False


@dataclass(frozen=True)
class UnnormalizeWithPerTimestamp(Unnormalize):
    """The inverse of `NormalizeWithPerTimestamp`. The data must have every key."""

    use_per_timestamp: bool = False


@dataclass(frozen=True)
class GameProfile:
    """A game's button columns, in the model's order, and the frames that each press is held for."""

    button_cols: Sequence[str]
    default_action_hold_window: int = 10


class _Profile(Protocol):
    """A GameProfile, or the world model's own."""

    @property
    def button_cols(self) -> Sequence[str]: ...
    @property
    def default_action_hold_window(self) -> int: ...


def hold_last_upsample(btn: SameKind, window: int = 10) -> SameKind:
    """`hold_last`, with time on axis 0."""
    return hold_last(btn, window, dim=0)


def get_action_op(
    profile: "_Profile",
    base_path: str | os.PathLike[str],
    num_frames: int,
    hold_window: int | None = None,
    device: "str | torch.device" = "cpu",
) -> Callable[[str | os.PathLike[str]], "torch.Tensor"]:
    """A function from a Parquet path under `base_path` to a float32 tensor `[1, T, buttons]`.

    It takes the first `num_frames` rows as stored, or as many as there are, then applies hold-last.
    """
    if isinstance(profile.button_cols, str) or not len(profile.button_cols):
        raise ValueError(f"button_cols must be a list of columns, not {profile.button_cols!r}")
    if num_frames < 0:
        raise ValueError(f"num_frames cannot be {num_frames}")
    window = profile.default_action_hold_window if hold_window is None else hold_window
    return _ActionOp(tuple(profile.button_cols), Path(base_path), num_frames, window, device)


@dataclass(frozen=True)
class _ActionOp:
    columns: tuple[str, ...]
    base_path: Path
    num_frames: int
    window: int
    device: "str | torch.device"

    def __call__(self, path: str | os.PathLike[str]) -> "torch.Tensor":
        import torch

        rows = hold_last(self._read(self.base_path / path), self.window)
        return torch.from_numpy(rows[None]).to(self.device)

    def _read(self, path: Path) -> NDArray[np.float32]:
        distinct = list(dict.fromkeys(self.columns))
        reader = _core.EpisodeReader(
            self.columns, [], None, HOST, False, None, ["precision"], False
        )
        name = printable(path)
        reader.begin_source(name)
        with opened(path, name) as parquet:
            _core.select_columns(parquet.schema_arrow.names, self.columns, [], name)
            wanted = min(self.num_frames, rows_in(parquet.metadata))
            if wanted == 0:
                return np.empty((0, len(self.columns)), np.float32)
            for batch in parquet.iter_batches(wanted, columns=distinct, use_threads=False):
                reader.append(batch.slice(0, wanted - reader.frames))
                if reader.frames == wanted:
                    break
        rows: NDArray[np.float32] = reader.finish()[0]
        return rows
