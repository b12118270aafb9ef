"""Normalization, in both directions."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from stepform import _arguments, _core
from stepform._arguments import Booleans, Convention, Integers, Mode, Role, booleans, integer
from stepform._arrays.arrays import (
    NORMALIZERS,
    Array,
    SameKind,
    dtype_name,
    needs_dispatcher,
    widened,
)
from stepform._options import Options, Relative, in_order, native_delta
from stepform._stats import NormStats, copy_of, made_for, native_fields, own_mask, refuse_misuse

_OPTIONS = ("mode", "per_timestamp", "convention", "quantiles", "clip", "mask", "min_spread", "eps")
_numbers = itertools.count()


class Normalizer:
    """Statistics and a formula, applied to `[..., steps, width]` or `[width]` arrays.

    `stats` is a NormStats, or anything with such attributes. `mode` is "mean_std", "quantile" (from
    the `quantiles` pair) or "min_max". `convention` is "openpi", "lerobot", "gr00t", "gr00t_n15"
    or "openvla". `clip` bounds normalized values, and a cell with less spread than `min_spread`
    normalizes to 0. `mask` has false for dimensions that pass unchanged; under "openvla" it is by
    default the statistics' own. `eps` replaces what the convention adds to a spread.

    The first call for a width, dtype and device prepares a table; later calls are one kernel.
    """

    _made_of: "tuple[Normalizer, tuple[bool, ...], Normalizer] | None" = None  # By `except_on`.
    _of_recipe: tuple[Options, Role, int, bool] | None = None

    def __init__(
        self,
        stats: NormStats | object,
        mode: Mode = "mean_std",
        *,
        per_timestamp: bool = False,
        convention: Convention = "openpi",
        quantiles: Sequence[float] = (0.01, 0.99),
        clip: float | None = None,
        mask: Booleans | None = None,
        min_spread: float | None = None,
        eps: float | None = None,
    ) -> None:
        self._stats = copy_of(stats)
        if not vars(self._stats) and isinstance(stats, Mapping) and stats:
            raise TypeError(f"stats must be those of one key, such as stats[{next(iter(stats))!r}]")
        if len(quantiles) != 2:
            raise ValueError(f"quantiles must be a low and a high one, not {quantiles!r}")
        _arguments.check_choice(mode, "mode", _arguments.MODES)
        _arguments.check_choice(convention, "convention", _arguments.CONVENTIONS)
        if mask is None and convention == "openvla":
            mask = own_mask(stats)
        self._options: dict[str, object] = {
            "mode": mode,
            "per_timestamp": bool(per_timestamp),
            "convention": convention,
            "quantiles": tuple(quantiles),
            "clip": clip,
            "mask": None if mask is None else list(booleans(mask, "mask")),
            "min_spread": min_spread,
            "eps": eps,
        }
        self._hold(_core.Normalizer(native_fields(self._stats), **self._options))

    def _hold(self, native: _core.Normalizer) -> None:
        self._native = native
        self._tensors: dict[object, Array] = {}  # Those of recorded calls, on their devices.
        self._token = f"normalizer {next(_numbers)}"
        NORMALIZERS[self._token] = self

    @classmethod
    def _of(
        cls, stats: NormStats, options: Options, role: Role, width: int, own_fit: bool = False
    ) -> "Normalizer":
        """What a recipe with these options scales a role's `width` dimensions with."""
        made, track = object.__new__(cls), options.track(role)
        made._stats = stats
        made._options = {name: getattr(track, name) for name in _OPTIONS}
        made._hold(options.normalizer(role, native_fields(stats), width, own_fit))
        made._of_recipe = (options, role, width, own_fit)
        return made

    def except_on(self, flags: Booleans, other: "Normalizer") -> "Normalizer":
        """A normalizer that is `other` where `flags` has true, and this one on the rest."""
        if not isinstance(other, Normalizer):
            raise TypeError(f"other must be a Normalizer, not {type(other).__name__}")
        chosen = booleans(flags, "flags")
        result = object.__new__(type(self))
        vars(result).update(vars(self), _made_of=(self, chosen, other))
        result._hold(self._native.except_on(chosen, other._native))
        return result

    @functools.cached_property
    def _chunk(self) -> Options | None:
        """The chunk that the statistics were made for, if that is known."""
        return made_for(self._stats)

    @functools.cached_property
    def _is_paired_in_place(self) -> bool:
        return self._chunk is None or all(d == column for d, column in self._chunk.pairs.items())

    @functools.cached_property
    def _deltas(self) -> list[int]:
        """None are known of actions that were made relative before stepform saw them."""
        return [] if self._chunk is None else sorted(self._chunk.pairs)

    @property
    def _is_of_data(self) -> bool:
        """Whether its statistics are known to be of stored columns, or of a chunk of them."""
        own = self._stats
        return self._made_of is None and bool(own._chunk or own._joints or own._column)

    @property
    def _is_measured(self) -> bool:
        """So are those of any file. A scale that was given by hand may be any."""
        return self._is_of_data or (self._made_of is None and bool(self._stats._is_stored))

    def _all_stats(self) -> list[NormStats]:
        if self._made_of is None:
            return [self._stats]
        return self._made_of[0]._all_stats() + self._made_of[2]._all_stats()

    def _step(
        self, delta: Booleans | None, state_index: Integers | None, relative: Relative
    ) -> _core.Delta:
        """Refuses to undo other deltas or poses than the statistics have."""
        if (made_with := self._chunk) is not None:
            if relative and made_with.relative != (parts := in_order(relative)):
                refuse_misuse("the statistics", made_with, made_with.changed(relative=parts))
            if delta is not None and state_index is None and not self._is_paired_in_place:
                refuse_misuse("the statistics", made_with, made_with.changed(state_index=None))
            if delta is not None and self._deltas and self._deltas != _flagged(delta):
                given = made_with.changed(delta=delta, state_index=state_index)
                refuse_misuse("the statistics", made_with, given)
        step = native_delta(delta, state_index, relative)
        if self._may_be_absolute and delta is not None and not relative:
            self._refuse_absolute(delta, state_index)
        return step

    @functools.cached_property
    def _may_be_absolute(self) -> bool:
        """Statistics of stored actions may also be of deltas, so their values must tell."""
        is_stored = self._chunk is not None and not self._chunk.changes_actions
        return is_stored and bool(self._stats._state)

    def _refuse_absolute(self, delta: Booleans, state_index: Integers | None) -> None:
        """Only the first call is judged, so that serving does not pay for it."""
        options = Options(delta=delta, state_index=state_index)
        if _core.are_absolute(native_fields(self._stats), self._stats._state or {}, options):
            raise _core.DataError(
                "these statistics are of absolute actions, so the state would count twice: leave "
                "out state and delta, or compute the statistics with delta"
            )
        vars(self)["_may_be_absolute"] = False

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
            from stepform._arrays import recorded

            return recorded.deliver(recorded.normalize(self._token, x), out)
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
        dtype: object = None,
        relative: Relative = (),
    ) -> SameKind:
        """The inverse of `normalize`, in which columns past the statistics are a model's padding.

        In the same pass, `width` keeps only that many columns, and `state` (`[..., S]`, not
        normalized) is added back on the `delta` dimensions. A `dtype`, or an `out`, of float32
        gives a half-precision model's commands without rounding them to half precision.

        `relative` undoes poses and angles too, and gives the actions as they are stored. `width`
        then counts the model's columns, and is by default at most that of the statistics.
        """
        if not relative and (
            (state is None) != (delta is None) or (state is None and state_index is not None)
        ):
            raise ValueError("state and delta must be given together, and state_index needs both")
        if dtype is not None:
            y = widened(y, dtype)
        elif out is not None and out is not y:
            y = _widened_for(y, out)
        width = None if width is None else integer(width, "width")
        if type(y) is not ndarray and needs_dispatcher(y, state):
            from stepform._arrays import recorded

            x = recorded.unnormalize(self._token, y, state, delta, state_index, relative, width)
            return recorded.deliver(x, out)
        step = self._step(delta, state_index, relative) if relative or delta is not None else None
        return self._native.unnormalize(y, out, state, step, width)

    def table(
        self,
        width: int,
        *,
        inverse: bool = False,
        has_steps: bool = True,
        dtype: DTypeLike = "float32",
    ) -> NDArray[np.generic]:
        """The prepared table for data of `width` columns, as the custom ops take it."""
        return self._native.table(inverse, has_steps, integer(width, "width"), dtype_name(dtype))

    def __reduce__(self) -> tuple[object, ...]:
        if self._made_of is not None:
            return Normalizer.except_on, self._made_of
        if self._of_recipe is not None:
            return Normalizer._of, (self._stats, *self._of_recipe)
        return functools.partial(type(self), **self._options), (self._stats,)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        if self._made_of is not None:
            first, flags, other = self._made_of
            return f"{first!r}.except_on({list(flags)}, {other!r})"
        options = (f"{name}={value!r}" for name, value in self._options.items() if value)
        return f"Normalizer({', '.join(options)})"


def _flagged(flags: Booleans) -> list[int]:
    return [d for d, flag in enumerate(flags) if flag]


def _widened_for(y: SameKind, out: object) -> SameKind:
    """Other mismatches are the kernel's to refuse."""
    own, wanted = getattr(y, "dtype", None), getattr(out, "dtype", None)
    if own is wanted or own is None or wanted is None:
        return y
    is_wider = dtype_name(own) != "float64" and dtype_name(wanted) in ("float32", "float64")
    return widened(y, wanted) if is_wider else y
