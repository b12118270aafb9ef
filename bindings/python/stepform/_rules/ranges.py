"""The range of a cell whose quantiles miss all of its motion, as a rarely used gripper's do."""

import copy
from collections.abc import Mapping

import numpy as np

from stepform._arguments import ROLES
from stepform._options import Options
from stepform._stats import PER_TIMESTAMP, NormStats

# openpi adds this to every spread, so a smaller one means nothing.
NO_SPREAD = 1e-6
# Beyond this many of the quantiles' ranges, a value would normalize to over 1,000. The cells of
# real recordings that move reach 124.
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
