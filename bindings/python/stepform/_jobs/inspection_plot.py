"""Draws an inspection: a panel for each dimension, with the episodes over each other."""

import functools
import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from stepform._arguments import ROLES
from stepform._arrays.arrays import Array
from stepform._dataset import Dataset, Shard
from stepform._episodes import Episodes
from stepform._jobs.figures import save_whole
from stepform._messages import escaped
from stepform._system.json_files import Json

_MOST_OTHERS, _MOST_MARKED, _MOST_PANELS, _ACROSS, _POINTS = 60, 9, 66, 6, 500
_COLOURS = [colormaps["tab10"](place) for place in (3, 0, 1, 2, 4, 5, 6, 8, 9)]
_Trace = tuple[int, int, Array, Array]


def _traces(wanted: set[int], columns: list[int], _: Shard, episodes: Episodes) -> list[_Trace]:
    """Each piece's dataset, episode, frames and values. A long one keeps its extremes."""
    found, bounds, start = list[_Trace](), episodes._host_offsets, 0
    for e in np.flatnonzero(np.isin(episodes.episode_index, [*wanted])):
        arrays = [a for a in (episodes.actions, episodes.state) if a is not None]
        values = np.hstack([np.asarray(a[bounds[e] : bounds[e + 1]]) for a in arrays])[:, columns]
        key = 0 if episodes.dataset_index is None else episodes.dataset_index[e]
        key, size = (int(key), int(episodes.episode_index[e])), len(values)
        start = start if found and found[-1][:2] == key else 0
        frames = np.arange(0, size, math.ceil(size / _POINTS) or 1)
        if len(frames) < size:
            ends = [end.reduceat(values, frames) for end in (np.minimum, np.maximum)]
            frames, values = frames.repeat(2), np.stack(ends, 1).reshape(-1, len(columns))
        found.append((*key, start + frames, values))
        start += size
    return found


def draw(dataset: Dataset, found: Json, path: Path) -> None:
    marked = {(own[0], own[1]): own[2:4] for own in found["marked"][:_MOST_MARKED]}
    named = [(role, own) for role in ROLES for own in found[role]]
    blamed = {column for _, columns in marked.values() for column in columns}
    moving = [c for c, (_, own) in enumerate(named) if own["min"] != own["max"] or c in blamed]
    columns = sorted(sorted(moving or [0], key=lambda c: c not in blamed)[:_MOST_PANELS])
    others = np.setdiff1d(found["episodes"], [own[1] for own in found["marked"]])
    wanted = {*others[:: len(others) // _MOST_OTHERS + 1], *(number for _, number in marked)}
    each = dataset.shards().on_host().map(functools.partial(_traces, wanted, columns))
    traces = [trace for _, some in each for trace in some]

    rows, colours = math.ceil(len(columns) / _ACROSS), dict(zip(marked, _COLOURS, strict=False))
    figure = Figure(figsize=(15, 1.7 * rows + 1.2), layout="constrained")
    for place, column in enumerate(columns):
        axes, (role, own) = figure.add_subplot(rows, _ACROSS, place + 1), named[column]
        for *key, frames, values in sorted(traces, key=lambda trace: trace[:2] in marked):
            colour = colours.get((key[0], key[1]), (0.4, 0.4, 0.4, 0.35))
            axes.plot(frames, values[:, place], color=colour, linewidth=0.8)
        title = escaped(f"{role} {own['dimension']} {own['name']}")[:36]
        axes.set_title(title, fontsize=8, parse_math=False)
        axes.tick_params(labelsize=7)
    kinds = {key: dict.fromkeys(why.split(":")[0] for why in marked[key][0]) for key in marked}
    labels = [f"episode {number}: {', '.join(own)}" for (_, number), own in kinds.items()]
    if labels:
        lines = [Line2D([], [], color=colour) for colour in colours.values()]
        figure.legend(lines, labels, loc="outside lower center", ncols=5)
    figure.suptitle(f"{len(wanted)} of {len(found['episodes']):,} episodes, by frame")
    save_whole(figure.savefig, path)
