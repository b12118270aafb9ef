"""Normalization of the leaves of a nested dict."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from stepform._norm_stats import PER_TIMESTAMP
from stepform._normalizer import Normalizer
from stepform._stats_keys import StatsByKey


def _leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping of mappings or objects is a branch, and one of numbers holds statistics."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and not {"mean", "q01"} & value.keys():
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


class _TreeNormalizer:
    """Applies each key's normalizer to the leaf at that path."""

    def __init__(
        self,
        stats: Mapping[str, Any],
        quantiles: bool,
        per_timestamp: bool,
        inverse: bool,
        strict: bool,
    ) -> None:
        self._arguments = (stats, quantiles, per_timestamp, inverse, strict)
        self._strict = strict
        self._calls: dict[str, Callable[[Any, None], Any]] = {}
        self._paths: dict[str, tuple[str, ...]] = {}  # Those at which each key's leaf may be.
        self.has_per_timestamp = False
        pair = ("q01", "q99") if quantiles else ("mean", "std")
        for key, value in _leaves(stats):
            fields = {
                name: value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
                for name in (*pair, *(PER_TIMESTAMP + name for name in pair))
            }
            if any(fields[name] is None for name in pair):
                raise ValueError(f"the statistics of '{key}' need {pair[0]} and {pair[1]}")
            by_step = per_timestamp and all(field is not None for field in fields.values())
            self.has_per_timestamp |= by_step
            try:
                normalizer = Normalizer(
                    fields, "quantile" if quantiles else "mean_std", per_timestamp=by_step
                )
            except ValueError as error:
                raise ValueError(f"the statistics of '{key}': {error}") from None
            self._paths[key] = stats.names_of(key) if isinstance(stats, StatsByKey) else (key,)
            for path in self._paths[key]:
                self._calls[path] = normalizer.unnormalize if inverse else normalizer.normalize

    def apply(self, data: Mapping[str, Any]) -> dict[str, Any]:
        seen: set[str] = set()
        result = self._walk(data, "", seen)
        if self._strict:
            for key, paths in self._paths.items():
                if seen.isdisjoint(paths):
                    raise ValueError(f"the data has no '{key}', which the statistics have")
        return result

    def _walk(self, tree: Mapping[str, Any], prefix: str, seen: set[str]) -> dict[str, Any]:
        result = {}
        for key, value in tree.items():
            path = f"{prefix}{key}" if prefix else key
            if type(value) is not ndarray and isinstance(value, Mapping):
                value = self._walk(value, path + "/", seen)
            elif path in self._calls:
                seen.add(path)
                try:
                    value = self._calls[path](value, None)
                except (ValueError, TypeError) as error:
                    raise type(error)(f"'{path}': {error}") from None
            result[key] = value
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


class _Transform:
    norm_stats: Mapping[str, Any] | None
    use_quantiles: bool
    _tree: _TreeNormalizer | None = None

    def _prepare(self, *, inverse: bool, strict: bool, per_timestamp: bool = False) -> None:
        if self.norm_stats is None:
            return
        tree = _TreeNormalizer(self.norm_stats, self.use_quantiles, per_timestamp, inverse, strict)
        if per_timestamp and not tree.has_per_timestamp:
            warnings.warn(
                "use_per_timestamp is set, but no key has per-timestamp fields, so the pooled ones "
                "are used; openpi's checkpoints drop those fields, so load stepform's own file",
                stacklevel=4,
            )
        object.__setattr__(self, "_tree", tree)

    def __call__(self, data: Mapping[str, Any]) -> Any:
        return data if self._tree is None else self._tree.apply(data)


@dataclass(frozen=True)
class Normalize(_Transform):
    """Normalizes each leaf whose "/"-joined path is a key of `norm_stats`, into a new dict.

    With `strict`, a key that the data lacks is a ValueError.
    """

    norm_stats: Mapping[str, Any] | None
    use_quantiles: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=False, strict=self.strict)


@dataclass(frozen=True)
class Unnormalize(_Transform):
    """The inverse of `Normalize`. The data must have every key."""

    norm_stats: Mapping[str, Any] | None
    use_quantiles: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=True, strict=True)


@dataclass(frozen=True)
class NormalizeWithPerTimestamp(_Transform):
    """`Normalize`, with each step's own statistics for the keys that have them."""

    norm_stats: Mapping[str, Any] | None
    use_quantiles: bool = False
    strict: bool = False
    use_per_timestamp: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=False, strict=self.strict, per_timestamp=self.use_per_timestamp)


@dataclass(frozen=True)
class UnnormalizeWithPerTimestamp(_Transform):
    """The inverse of `NormalizeWithPerTimestamp`. The data must have every key."""

    norm_stats: Mapping[str, Any] | None
    use_quantiles: bool = False
    use_per_timestamp: bool = False

    def __post_init__(self) -> None:
        self._prepare(inverse=True, strict=True, per_timestamp=self.use_per_timestamp)
