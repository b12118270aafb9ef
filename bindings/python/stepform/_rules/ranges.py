"""The range of a cell whose quantiles miss all of its motion, as a rarely used gripper's do."""

import copy
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import ROLES
from stepform._core import DataError
from stepform._messages import option, setting
from stepform._options import Options
from stepform._stats import PER_TIMESTAMP, NormStats, RoleStats, prefix_for

# openpi adds this to every spread, so a smaller one means nothing.
NO_SPREAD = 1e-6
# Beyond this many of the quantiles' ranges, a value would normalize to over 1,000. The dimensions
# of real recordings reach 124.
_MOST_RANGES = 500
# Far values that are rarer than this are a sensor's glitches, which quantiles are meant to ignore.
_LEAST_SHARE = 1e-3


def with_rare_ranges(stats: Mapping[str, NormStats], options: Options) -> dict[str, NormStats]:
    """Statistics by role. Under mode "quantile", such cells take their min and max as quantiles."""
    result = dict(stats)
    for role in (role for role in ROLES if role in stats):
        if (track := options.track(role)).mode == "quantile":
            result[role] = widened(stats[role], track.fields("quantile"))
    return result


def check_ranges(stats: RoleStats, made_with: Options, options: Options) -> None:
    """Refuses mode "quantile" on such a cell's exact quantiles, made for another mode.

    They cannot be widened here, since a policy may have been trained on them already.
    """
    if not stats.record.frames:  # Another tool made them.
        return
    for role in stats.origin.parts:
        track, own = options.track(role), stats[role]
        is_bounded = track.clip or track.min_spread or track.convention == "openvla"
        if track.mode != "quantile" or made_with.track(role).mode == "quantile" or is_bounded:
            continue
        wide, fields = widened(own, track.fields()), track.fields()
        names = [prefix_for(track.per_timestamp) + name for name in fields]
        moved = np.any([np.atleast_2d(getattr(wide, n) != getattr(own, n)) for n in names], (0, 1))
        moved &= scaled_by_mode(track.of_dimensions(range(moved.size)))
        if moved.any():
            raise DataError(
                f"{stats.origin.name}: dimension {moved.argmax()} of the {role} moves so rarely "
                "that its quantiles miss it, and these statistics were made for another mode: fit "
                f"again with {setting('mode', 'quantile')}, or give {option('clip')}"
            )


def scaled_by_mode(flags: Options) -> NDArray[np.bool_]:
    """The dimensions that are neither masked nor in `mean_std_on`, of options by dimension."""
    return np.asarray(
        np.logical_and(flags.mask or True, np.logical_not(flags.mean_std_on or False))
    )


def widened(stats: NormStats, fields: tuple[str, str]) -> NormStats:
    """`fields` names the low and the high quantile."""
    changed = {}
    for prefix in ("", PER_TIMESTAMP):
        names = [prefix + name for name in (*fields, "min", "max", "std")]
        if any(getattr(stats, name) is None for name in names):
            continue
        low, high, least, most, std = (getattr(stats, name) for name in names)
        spread, reach = high - low, np.maximum(most - low, high - least)
        is_used = (spread < NO_SPREAD) | (std**2 >= _LEAST_SHARE * reach**2)
        is_rare = is_used & (reach > _MOST_RANGES * np.maximum(spread, NO_SPREAD))
        changed[names[0]] = np.where(is_rare, least, low)
        changed[names[1]] = np.where(is_rare, most, high)
    result = copy.copy(stats)
    vars(result).update(changed)
    return result
