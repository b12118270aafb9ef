"""Exact chunk statistics with pyarrow and NumPy alone: the peer of `stepform stats`.

Usage: numpy_stats.py FOLDER OUTPUT.json HORIZON DELTA_DIMENSION...
"""

import json
import os
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = np.array([0.01, 0.99])
FIELDS = ("mean", "std", "q01", "q99")

Floats = NDArray[np.floating]


def by_partition(values: Floats) -> Floats:
    """NumPy vectorizes a partition at one rank only, so each quantile gets its own."""
    found = []
    for position in QUANTILES * (len(values) - 1):
        rank = int(position)
        if position > len(values) / 2:
            values.partition(rank)
            lower, upper = values[rank], values[rank + 1 :].min()
        else:
            values.partition(rank + 1)
            lower, upper = values[: rank + 1].max(), values[rank + 1]
        found.append(lower + (np.float64(upper) - lower) * (position - rank))
    return np.array(found)


def moments(values: Floats) -> tuple[float, float]:
    """The mean and variance in float64, a block at a time to stay in the cache."""
    total = squares = 0.0
    for first in range(0, len(values), 1 << 15):
        wide = values[first : first + (1 << 15)].astype(np.float64)
        wide -= values[0]
        total += wide.sum()
        squares += float(wide @ wide)
    return float(values[0]) + total / len(values), (squares - total**2 / len(values)) / len(values)


def chunk_stats(
    actions: Floats,
    state: Floats,
    offsets: NDArray[np.int64],
    horizon: int,
    delta: Collection[int],
    threads: int,
    quantiles: Callable[[Floats], Floats] = by_partition,
) -> Floats:
    """`[field, step, dimension]`, with the pooled values as a last step."""
    frames, width = actions.shape
    last = np.repeat(offsets[1:] - 1, np.diff(offsets))
    left = last - np.arange(frames)
    near_end = np.flatnonzero(left < horizon)
    padded = [near_end[left[near_end] < step] for step in range(horizon)]
    repeated = [last[at] for at in padded]

    def summarize(dimensions: range) -> list[Floats]:
        deltas, found = np.empty((horizon, frames), np.float32), []
        for d in dimensions:
            column = actions[:, d].copy()
            base = state[:, d].copy() if d in delta else np.zeros(frames, np.float32)
            steps = []
            for step, row in enumerate(deltas):
                np.subtract(column[step:], base[: frames - step], out=row[: frames - step])
                row[padded[step]] = column[repeated[step]] - base[padded[step]]
                steps.append([*moments(row), *quantiles(row)])
            means, variances = np.array(steps).T[:2]
            pooled = quantiles(deltas.reshape(-1)) if horizon > 1 else steps[0][2:]
            fields = np.array([*steps, [means.mean(), variances.mean() + means.var(), *pooled]]).T
            fields[1] **= 0.5
            found.append(fields)
        return found

    shares = [range(width * i // threads, width * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        return np.stack([found for part in pool.map(summarize, shares) for found in part], axis=-1)


def main(folder: str, output: str, horizon: str, *delta: str) -> None:
    import pyarrow.parquet as pq

    columns = ["action", "observation.state", "episode_index"]
    tables = [pq.ParquetFile(file).read(columns) for file in sorted(Path(folder).iterdir())]

    def joined(name: str) -> Any:
        chunks = [chunk for table in tables for chunk in table[name].chunks]
        return np.concatenate([getattr(chunk, "values", chunk).to_numpy() for chunk in chunks])

    episodes = joined("episode_index")
    actions, state = (joined(name).reshape(len(episodes), -1) for name in columns[:2])
    offsets = np.r_[0, np.flatnonzero(np.diff(episodes)) + 1, len(episodes)]
    threads = int(os.environ.get("OMP_NUM_THREADS", "1"))
    of_actions = chunk_stats(actions, state, offsets, int(horizon), {*map(int, delta)}, threads)
    of_state = chunk_stats(state, state, offsets, 1, (), threads)
    keys = {
        "actions": dict(zip(FIELDS, of_actions[:, -1].tolist(), strict=True)),
        "state": dict(zip(FIELDS, of_state[:, -1].tolist(), strict=True)),
    }
    for name, values in zip(FIELDS, of_actions[:, :-1].tolist(), strict=True):
        keys["actions"][f"per_timestamp_{name}"] = values
    Path(output).write_text(json.dumps({"norm_stats": keys}))


if __name__ == "__main__":
    main(*sys.argv[1:])
