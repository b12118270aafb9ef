"""The correlation between a chunk's cells, for trainers that draw correlated noise."""

import functools

import numpy as np
from numpy.typing import NDArray

from stepform._arrays.arrays import to_numpy
from stepform._chunker import Chunker
from stepform._dataset import Dataset, Shard, progress_bar
from stepform._episodes import Episodes
from stepform._options import Options
from stepform._stats import NormStats

MAX_CELLS = 8192
_JITTER = 1e-6
_LEAST_STD = 1e-6
_VALUES_PER_BATCH = 1 << 22


def _products(
    chunk: Options, mean: NDArray[np.float64], _: Shard, episodes: Episodes
) -> tuple[NDArray[np.float64], int]:
    """Summed over the chunks that count, and their number."""
    products, count = np.zeros((mean.size, mean.size)), 0
    chunker = Chunker._of(episodes, chunk.counted(), dtype="float64")
    step = max(_VALUES_PER_BATCH // mean.size, 1)
    starts = episodes.start_rows()
    for first in range(0, starts.size, step):
        batch = chunker(starts[first : first + step])
        centred, is_pad = to_numpy(batch["actions"]), to_numpy(batch["actions_is_pad"])
        centred -= mean
        if chunk.edge != "repeat":
            centred[is_pad if chunk.edge == "mask" else is_pad.any(axis=1)] = 0
        rows = centred.reshape(-1, mean.size)
        count += len(rows) - (int(is_pad.any(axis=1).sum()) if chunk.edge == "drop" else 0)
        products += rows.T @ rows
    return products, count


def _all_products(
    dataset: Dataset, chunk: Options, mean: NDArray[np.float64]
) -> NDArray[np.float64]:
    """In a mixture, each source's mean products count by its share."""
    shards = dataset.shards()
    sums = np.zeros((len(shards.shares), mean.size, mean.size))
    counts = np.zeros(len(sums))
    with progress_bar(dataset.progress, "Correlation", shards.frames, " frames") as advance:
        for shard, (added, count) in shards.map(functools.partial(_products, chunk, mean)):
            sums[shard.source] += added
            counts[shard.source] += count
            advance(shard.frames)
    return np.tensordot(shards.shares / counts, sums, 1) if dataset.mixture else sums[0]


def check_cells(horizon: int, width: int) -> None:
    if horizon * width > MAX_CELLS:
        raise ValueError(f"a correlation may have {MAX_CELLS} cells, not {horizon} x {width}")


def correlation_cholesky(dataset: Dataset, job: Options, stats: NormStats) -> NDArray[np.float64]:
    """The lower Cholesky factor of the chunks' correlation plus 1e-6 I, as a model pads them.

    Cells with no spread, padding among them, correlate with nothing. Under edge "mask" a padded
    step counts as its cell's mean, which adds nothing to any sum and keeps the matrix positive
    definite.
    """
    chunk, mean, std = job.chunk, stats.per_timestamp_mean, stats.per_timestamp_std
    width = max(mean.shape[1], job.pad_to or 0)
    check_cells(chunk.horizon, width)
    products = _all_products(dataset, chunk, mean)
    varies = std >= _LEAST_STD
    kept = np.flatnonzero(varies)
    norms = np.sqrt(products[kept, kept])
    places = np.flatnonzero(np.pad(varies, [(0, 0), (0, width - mean.shape[1])]))
    correlation = np.eye(chunk.horizon * width)
    correlation[np.ix_(places, places)] = products[np.ix_(kept, kept)] / np.outer(norms, norms)
    correlation[np.diag_indices_from(correlation)] = 1 + _JITTER
    return np.asarray(np.linalg.cholesky(correlation), np.float64)
