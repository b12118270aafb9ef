"""Normalization, in both directions."""

import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from stepform import _core
from stepform._arrays import Array, SameKind, dtype_name, needs_dispatcher
from stepform._norm_stats import NormStats, arrays_of
from stepform._options import Booleans, Integers, booleans, choose, integer, native_delta

# torch.compile takes a string as a constant, and recompiles when it changes, but not an object.
BY_TOKEN: "weakref.WeakValueDictionary[str, Normalizer]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Normalizer:
    """Statistics and a formula, applied to `[..., steps, width]` or `[width]` arrays.

    `stats` is a NormStats, or anything with such attributes. `mode` is "mean_std", "quantile" (from
    the `quantiles` pair) or "min_max". `convention` is "openpi", "lerobot" or "gr00t". `clip`
    bounds normalized values, `mask` has false for dimensions that pass unchanged, and a cell with
    less spread than `min_spread` normalizes to 0.

    The first call for a width, dtype and device prepares a table; later calls are one kernel.
    """

    def __init__(
        self,
        stats: NormStats | Any,
        mode: str = "mean_std",
        *,
        per_timestamp: bool = False,
        convention: str = "openpi",
        quantiles: Sequence[float] = (0.01, 0.99),
        clip: float | None = None,
        mask: Booleans | None = None,
        min_spread: float | None = None,
    ) -> None:
        fields = arrays_of(stats)
        if not fields and isinstance(stats, Mapping) and stats:
            raise TypeError(f"stats must be those of one key, such as stats[{next(iter(stats))!r}]")
        if len(quantiles) != 2:
            raise ValueError(f"quantiles must be a low and a high one, not {quantiles!r}")
        self._fields = fields
        self._options: dict[str, Any] = {
            "mode": mode,
            "per_timestamp": bool(per_timestamp),
            "convention": convention,
            "quantiles": tuple(quantiles),
            "clip": clip,
            "mask": None if mask is None else booleans(mask, "mask"),
            "min_spread": min_spread,
        }
        enums: dict[str, Any] = {
            "mode": choose(_core.Mode, "mode", mode),
            "convention": choose(_core.Convention, "convention", convention),
        }
        self._native = _core.Normalizer(
            {field: np.asarray(value, np.float64, order="C") for field, value in fields.items()},
            **(self._options | enums),
        )
        self._tensors: dict[tuple[Any, ...], Any] = {}
        self._token = f"normalizer {next(_numbers)}"
        BY_TOKEN[self._token] = self

    @property
    def width(self) -> int:
        """The dimensions that the statistics have."""
        return self._native.width

    @property
    def has_pooled_fields(self) -> bool:
        """Whether data with no step axis can be normalized."""
        return self._native.has_pooled_fields

    def normalize(self, x: SameKind, out: SameKind | None = None) -> SameKind:
        """Data narrower or shorter than the statistics uses their first columns and steps."""
        if type(x) is not ndarray and needs_dispatcher(x):
            from stepform import _recorded

            return _recorded.deliver(_recorded.affine(self, False, x), out)
        return self._native.normalize(x, out)

    def unnormalize(
        self,
        y: SameKind,
        out: SameKind | None = None,
        *,
        state: Array | None = None,
        delta: Booleans | None = None,
        state_index: Integers | None = None,
        width: int | None = None,
    ) -> SameKind:
        """The inverse of `normalize`, in which columns past the statistics are a model's padding.

        In the same pass, `width` keeps only that many columns, and `state` (`[..., S]`, not
        normalized) is added back on the `delta` dimensions.
        """
        if (state is None) != (delta is None) or (state is None and state_index is not None):
            raise ValueError("state and delta must be given together, and state_index needs both")
        if type(y) is not ndarray and (needs_dispatcher(y) or needs_dispatcher(state)):
            from stepform import _recorded

            result = _recorded.affine(self, True, y, state, delta, state_index, width)
            return _recorded.deliver(result, out)
        width = None if width is None else integer(width, "width")
        added = None if delta is None else native_delta(delta, state_index)
        return self._native.unnormalize(y, out, state, added, width)

    def table(
        self,
        width: int,
        *,
        inverse: bool = False,
        has_steps: bool = True,
        dtype: DTypeLike = "float32",
    ) -> NDArray[Any]:
        """The prepared table for data of `width` columns, as the custom ops take it."""
        compute = choose(_core.DType, "dtype", dtype_name(dtype))
        return self._native.table(inverse, has_steps, integer(width, "width"), compute)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), (self._fields,)

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self._options.items() if value)
        return f"Normalizer({', '.join(options)})"
