"""Normalization of the leaves of a nested dict."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from stepform._arguments import small_array
from stepform._arrays.arrays import Array, is_tensor
from stepform._core import DataError
from stepform._normalizer import Normalizer
from stepform._stats import LEROBOT_NAMES, PER_TIMESTAMP, StatsByKey, key_for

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
        # A file's column may serve a leaf that has its role's name, as openpi's leaves do.
        roles = LEROBOT_NAMES.keys() - self._calls if isinstance(stats, StatsByKey) else ()
        self._roles = frozenset(roles)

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


class _Transform:
    norm_stats: Tree | None
    use_quantiles: bool
    _tree: _TreeNormalizer | None = None

    def _prepare(self, *, inverse: bool, strict: bool, per_timestamp: bool = False) -> None:
        if self.norm_stats is None:
            return
        tree = _TreeNormalizer(self.norm_stats, self.use_quantiles, per_timestamp, inverse, strict)
        if per_timestamp and self.norm_stats and not tree.has_per_timestamp:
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

    norm_stats: Tree | None
    use_quantiles: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=False, strict=self.strict)


@dataclass(frozen=True)
class Unnormalize(_Transform):
    """The inverse of `Normalize`. The data must have every key."""

    norm_stats: Tree | None
    use_quantiles: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=True, strict=True)


@dataclass(frozen=True)
class NormalizeWithPerTimestamp(_Transform):
    """`Normalize`, with each step's own statistics for the keys that have them."""

    norm_stats: Tree | None
    use_quantiles: bool = False
    strict: bool = False
    use_per_timestamp: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=False, strict=self.strict, per_timestamp=self.use_per_timestamp)


@dataclass(frozen=True)
class UnnormalizeWithPerTimestamp(_Transform):
    """The inverse of `NormalizeWithPerTimestamp`. The data must have every key."""

    norm_stats: Tree | None
    use_quantiles: bool = False
    use_per_timestamp: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=True, strict=True, per_timestamp=self.use_per_timestamp)
