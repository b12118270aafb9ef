"""Cells whose motion is lost to their quantiles, as a rarely used gripper's is, or to a bound."""

import copy
from collections.abc import Iterator

from stepform import _core
from stepform._arguments import Role
from stepform._core import DataError
from stepform._messages import option, refuse, setting
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._stats import NormStats, RoleStats, native_fields

_GRIPPER_NOISE = 0.02  # Half of the 0.04 m that a Franka's finger travels.
_BINS_REACH = 1.01  # Beyond 1 by about one bin.


def with_rare_ranges(exact: NormStats, role: Role, options: Options, chunk: Options) -> NormStats:
    """A chunk's statistics, in which under mode "quantile" such cells have their min and max."""
    stats, parts = copy.copy(exact), chunk.native.parts(role)
    vars(stats).update(_core.rare_ranges(native_fields(exact), options.native, role, parts))
    return stats


def check_ranges(stats: RoleStats, made_with: Options, options: Options) -> None:
    """Refuses mode "quantile" on such a cell's exact quantiles, made for another mode.

    They cannot be widened here, since a policy may have been trained on them already.
    """
    if isinstance(options.tokens, str):
        _check_bins(stats, options)
    for role in stats.origin.parts if stats.record.frames else ():  # Else another tool made them.
        if made_with.track(role).mode != "quantile":
            fields = native_fields(stats[role])
            for dimension in _core.missed_dimensions(fields, options.native, role):
                raise DataError(
                    f"{stats.origin.name}: dimension {dimension} of the {role} moves so rarely "
                    "that its quantiles miss it, and these statistics were made for another mode: "
                    f"fit again with {setting('mode', 'quantile')}, or give {option('clip')}"
                )


def _extents(stats: RoleStats, options: Options) -> Iterator[tuple[int, bool, float, float, str]]:
    """Each action dimension of an own fit, whether it is binary, its ends, and those in words."""
    own, width = stats["actions"], stats.record.widths["actions"]
    if stats.record.frames and own.min is not None and own.max is not None:
        for d, is_binary in enumerate(options.native.unscaled("actions", width)):
            low, high = own.min[d], own.max[d]
            found = f"dimension {d} of the actions goes from {low:.4g} to {high:.4g}"
            yield d, is_binary, low, high, f"{stats.origin.name}: {found}"


def check_grippers(stats: RoleStats, options: Options) -> None:
    """Refuses to train on a `binary` action that would lose all of its motion."""
    for _, is_binary, low, high, found in _extents(stats, options) if options.binary else ():
        if is_binary and high - low > _GRIPPER_NOISE and not low <= 0.5 < high:
            raise DataError(
                f"{found} and never crosses 0.5, so {option('binary')} would always give the same "
                f"command: leave it out, or bring it to 0 and 1 in {option('prepare')}"
            )


def check_output_bound(stats: RoleStats, options: Options) -> None:
    """Refuses to train on an action that is not scaled, and that `clip_output` would cut off."""
    for d, is_binary, low, high, found in _extents(stats, options) if options.clip_output else ():
        is_past = max(-low, high) > _BINS_REACH * (options.clip_output or 0)
        if is_past and not is_binary and _is_unscaled(options, d):
            raise DataError(
                f"{found} and is not scaled, so {setting('clip_output', options.clip_output)} "
                "would cut its commands off: scale it, or leave that out"
            )


def _is_unscaled(options: Options, d: int) -> bool:
    return not options.modes or (options.mask is not None and not any(options.mask[d : d + 1]))


def _check_bins(stats: RoleStats, options: Options) -> None:
    """Refuses actions that bins would cut off, and so turn into other commands."""
    for d, is_binary, low, high, found in _extents(stats, options):
        if is_binary or _is_unscaled(options, d):
            if not is_binary and max(-low, high) > _BINS_REACH:
                problem = f"{found} and is not scaled, but bins end at -1 and 1: scale it"
                refuse("token_range", problem, options.accept)
        elif options.modes == ["mean_std"] or any((options.mean_std_on or ())[d : d + 1]):
            problem = f"{found}, but under mean_std bins end one std from its mean"
            refuse("token_range", f"{problem}: use {setting('mode', 'quantile')}", options.accept)


def check_normalizer(normalizer: Normalizer, chunk: Options, role: Role) -> None:
    """The same for a Chunker's normalizer, if `compute_stats` made its statistics."""

    def missed(own: Normalizer) -> Iterator[int]:
        if own._made_of is not None:
            first, flags, other = own._made_of
            yield from (d for d in missed(first) if not any(flags[d : d + 1]))
            yield from (d for d in missed(other) if any(flags[d : d + 1]))
        elif own._of_recipe is None and (own._stats._chunk or own._stats._joints):
            options = chunk.changed(**own._options, state_mask=own._options["mask"])
            yield from _core.missed_dimensions(native_fields(own._stats), options.native, role)

    for dimension in missed(normalizer):
        raise DataError(
            f"dimension {dimension} of the {role} moves so rarely that its quantiles miss it: use "
            "Recipe(mode='quantile').fit, which gives it its min and max, or give the Normalizer "
            "clip or mask"
        )
