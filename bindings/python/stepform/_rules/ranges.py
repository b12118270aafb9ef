"""The range of a cell whose quantiles miss all of its motion, as a rarely used gripper's do."""

import copy
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._messages import option, setting
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._stats import PER_TIMESTAMP, NormStats, RoleStats, prefix_for, width_of

# openpi adds this to every spread, so a smaller one means nothing.
NO_SPREAD = 1e-6
# How many of the quantiles' ranges a cell may reach beyond them. Real absolute values reach 19, and
# real deltas 123, at a recorder's blank rows. A gripper with noise of 0.1% of its stroke has 213.
_MOST_RANGES = 40
_MOST_RANGES_OF_A_DELTA = 160
# Far values that are rarer than this are a sensor's glitches, which quantiles are meant to ignore.
_LEAST_SHARE = 1e-3


def with_rare_ranges(
    stats: Mapping[str, NormStats], options: Options, chunk: Options
) -> dict[str, NormStats]:
    """The chunk's statistics by role. Under mode "quantile", such cells take their min and max."""
    result = dict(stats)
    for role in (role for role in ROLES if role in stats):
        if (track := options.track(role)).mode == "quantile":
            deltas = relative_dimensions(chunk, role, width_of(stats[role]))
            result[role] = widened(stats[role], track.fields("quantile"), deltas)
    return result


def check_ranges(stats: RoleStats, made_with: Options, options: Options) -> None:
    """Refuses mode "quantile" on such a cell's exact quantiles, made for another mode.

    They cannot be widened here, since a policy may have been trained on them already.
    """
    for role in stats.origin.parts if stats.record.frames else ():  # Else another tool made them.
        if made_with.track(role).mode != "quantile":
            for dimension in _missed(stats[role], options.track(role), options, role):
                raise DataError(
                    f"{stats.origin.name}: dimension {dimension} of the {role} moves so rarely "
                    "that its quantiles miss it, and these statistics were made for another mode: "
                    f"fit again with {setting('mode', 'quantile')}, or give {option('clip')}"
                )


def check_normalizer(normalizer: Normalizer, chunk: Options, role: Role) -> None:
    """The same for a Chunker's normalizer, if `compute_stats` made its statistics."""

    def missed(own: Normalizer) -> Iterator[int]:
        if own._made_of is not None:
            first, flags, other = own._made_of
            yield from (d for d in missed(first) if not any(flags[d : d + 1]))
            yield from (d for d in missed(other) if any(flags[d : d + 1]))
        elif own._of_recipe is None and (own._stats._chunk or own._stats._joints):
            yield from _missed(own._stats, Options.of(own._options), chunk, role)

    for dimension in missed(normalizer):
        raise DataError(
            f"dimension {dimension} of the {role} moves so rarely that its quantiles miss it: use "
            "Recipe(mode='quantile').fit, which gives it its min and max, or give the Normalizer "
            "clip or mask"
        )


def _missed(stats: NormStats, track: Options, chunk: Options, role: Role) -> list[int]:
    """The dimensions that the track would scale by quantiles that miss their motion."""
    if track.mode != "quantile" or track.clip or track.min_spread or track.convention == "openvla":
        return []
    wide = widened(stats, track.fields(), relative_dimensions(chunk, role, width_of(stats)))
    names = [prefix_for(track.per_timestamp) + name for name in track.fields()]
    moved = np.any([np.atleast_2d(getattr(wide, n) != getattr(stats, n)) for n in names], (0, 1))
    moved &= scaled_by_mode(track.of_dimensions(range(moved.size)))
    moved &= np.logical_not(chunk.native.unscaled(role, moved.size))
    return [*map(int, np.flatnonzero(moved))]


def relative_dimensions(chunk: Options, role: Role, width: int) -> NDArray[np.bool_]:
    """Which of the model's `width` dimensions are relative to the state."""
    own, parts = chunk.as_actions(role), chunk.native.parts(role)
    moved = [*own.pairs, *(d for item in own.relative for d in item._span)]
    return np.isin(parts.stored_columns(parts.stored_width(width)), moved)


def scaled_by_mode(flags: Options) -> NDArray[np.bool_]:
    """The dimensions that are neither masked nor in `mean_std_on`, of options by dimension."""
    return np.asarray(
        np.logical_and(flags.mask or True, np.logical_not(flags.mean_std_on or False))
    )


def widened(stats: NormStats, fields: tuple[str, str], is_delta: NDArray[np.bool_]) -> NormStats:
    """`fields` names the low and the high quantile."""
    changed, most_ranges = {}, np.where(is_delta, _MOST_RANGES_OF_A_DELTA, _MOST_RANGES)
    for prefix in ("", PER_TIMESTAMP):
        names = [prefix + name for name in (*fields, "min", "max", "std")]
        if any(getattr(stats, name) is None for name in names):
            continue
        low, high, least, most, std = (getattr(stats, name) for name in names)
        spread, reach = high - low, np.maximum(most - low, high - least)
        is_used = (spread < NO_SPREAD) | (std**2 >= _LEAST_SHARE * reach**2)
        is_rare = is_used & (reach > most_ranges * np.maximum(spread, NO_SPREAD))
        changed[names[0]] = np.where(is_rare, least, low)
        changed[names[1]] = np.where(is_rare, most, high)
    result = copy.copy(stats)
    vars(result).update(changed)
    return result
