"""Warnings about statistics that are exact, and probably not what was meant."""

import functools
import itertools
import math
import warnings
from collections.abc import Mapping

import numpy as np

from stepform._arguments import Floats
from stepform._chunker import pose_doubts
from stepform._dataset import Dataset, Shard
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import option, ranges
from stepform._norm_stats import PER_TIMESTAMP, NormStats
from stepform._options import Options
from stepform._specs import column_doubts

# openpi adds this to every spread, so a smaller one means nothing.
NO_SPREAD = 1e-6
# A wrapped delta is a full turn less one step's motion, which is under this share of a turn.
_NEARLY = 0.03


def spread_of(stats: NormStats, fields: tuple[str, str], prefix: str = "") -> Floats:
    first, second = (getattr(stats, prefix + name) for name in fields)
    return np.asarray(second if fields[1] == "std" else second - first)


def warn_of_no_spread(stats: Mapping[str, NormStats], whole: Options) -> None:
    for key, value in stats.items():
        view = whole.track("state" if key == "state" else "actions")
        is_bounded = view.convention == "openvla" and view.mode != "mean_std"
        if view.min_spread or view.clip or is_bounded or not view.modes:
            continue
        fields = view.fields("quantile")
        if view.mode == "min_max" or any(getattr(value, name) is None for name in fields):
            fields = view.fields("min_max" if view.mode == "min_max" else "mean_std")
        flat = spread_of(value, fields) < NO_SPREAD
        places = [f"dimensions {ranges(np.flatnonzero(flat))}"] if flat.any() else []
        if value.per_timestamp_mean is not None:
            cells = (spread_of(value, fields, PER_TIMESTAMP) < NO_SPREAD) & ~flat
            steps, dimensions = (ranges(np.flatnonzero(cells.any(axis))) for axis in (1, 0))
            if cells.any():
                places.append(f"{cells.sum()} cell(s) in steps {steps} of dimensions {dimensions}")
        if places:
            warnings.warn(
                f"{key}: no spread in {', and '.join(places)}; any other value there normalizes "
                f"to a huge number, unless {option('min_spread')} or {option('clip')} is set",
                stacklevel=1,
            )


def _wraps(delta: tuple[float, float], state: tuple[float, float], turn: float) -> bool:
    """Whether a delta reaches a full turn, against a state that touches the end of one."""
    jumps = abs(max(-delta[0], delta[1]) / turn - 1) < _NEARLY
    low, high = state[0] / turn, state[1] / turn
    return jumps and any(
        start - 1e-3 <= low
        and high <= start + 1.001
        and min(low - start, start + 1 - high) < _NEARLY
        for start in (-0.5, 0)
    )


def warn_of_full_turns(stats: Mapping[str, NormStats], chunk: Options, layout: Layout) -> None:
    actions = stats["actions"]
    width = actions.mean.size - chunk.added_width
    stored = chunk.stored_dimensions(width)
    wrapped = []
    for dimension, column in chunk.pairs.items():
        place, state = stored.index(dimension), stats["state"]
        ends = (actions.min[place], actions.max[place]), (state.min[column], state.max[column])
        wrapped += [dimension] * any(_wraps(*ends, turn) for turn in (2 * math.pi, 360))
    if wrapped:
        labels = layout.labels("actions", width)
        names = ", ".join(labels[d] for d in wrapped)
        warnings.warn(
            f"the deltas of dimensions {ranges(wrapped)}"
            + f" ({names})" * (names.replace(" ", "") != ",".join(map(str, wrapped)))
            + " jump by a full turn, so these are probably angles that wrap, and a subtraction is "
            f"wrong for them: use {option('pose', 'relative=[Pose(...)]')} for an end effector's "
            f"rotation, or {option('angle', 'relative=[Angle(...)]')} for a joint",
            stacklevel=1,
        )


def _doubts(chunk: Options, _: Shard, episodes: Episodes) -> list[str]:
    return pose_doubts(episodes, chunk)


def warn_of_odd_poses(dataset: Dataset, chunk: Options) -> None:
    """A wrong declaration shows in any shard, so only each source's first is looked at."""
    if chunk.relative:
        shards = dataset.shards()
        pairs = itertools.pairwise(shards.shards)
        others = frozenset(shard.number for last, shard in pairs if last.source == shard.source)
        for shard, doubts in shards.map(functools.partial(_doubts, chunk), skip=others):
            for doubt in doubts:
                warnings.warn(
                    f"{shard.source_name}: " * bool(shard.source_name) + doubt, stacklevel=1
                )


def warn_of_odd_columns(dataset: Dataset, chunk: Options) -> None:
    if dataset.is_prepared:  # It may have moved the dimensions.
        return
    layouts = dataset.layouts.values() or [Layout()]
    for doubt in dict.fromkeys(d for own in layouts for d in column_doubts.doubts(own, chunk)):
        warnings.warn(doubt, stacklevel=2)
