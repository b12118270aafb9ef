"""The correlation between a chunk's cells, for trainers that draw correlated noise."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stepform._arrays import to_numpy
from stepform._chunker import Chunker
from stepform._counting import Counting
from stepform._episodes import Episodes
from stepform._norm_stats import NormStats
from stepform._shards import Shard, Shards

MAX_CELLS = 8192
_JITTER = 1e-6
_LEAST_STD = 1e-6
_VALUES_PER_BATCH = 1 << 22


def _products(
    counting: Counting, mean: NDArray[np.float64], _: Shard, episodes: Episodes
) -> NDArray[np.float64]:
    products = np.zeros((mean.size, mean.size))
    chunker = Chunker(episodes, dtype="float64", **counting.chunk_options())
    step = max(_VALUES_PER_BATCH // mean.size, 1)
    for first in range(0, episodes.num_frames, step):
        batch = chunker(np.arange(first, min(first + step, episodes.num_frames)))
        centred, is_pad = to_numpy(batch["actions"]), to_numpy(batch["actions_is_pad"])
        centred -= mean
        if counting.edge != "repeat":
            centred[is_pad if counting.edge == "mask" else is_pad.any(axis=1)] = 0
        rows = centred.reshape(-1, mean.size)
        products += rows.T @ rows
    return products


def correlation_cholesky(
    shards: Shards,
    counting: Counting,
    stats: NormStats,
    width: int,
    advance: Callable[[int], object],
) -> NDArray[np.float64]:
    """The lower Cholesky factor of the chunks' correlation plus 1e-6 I, padded to `width`.

    Cells with no spread, padding among them, correlate with nothing. Under edge "mask" a padded
    step counts as its cell's mean, which adds nothing to any sum and keeps the matrix positive
    definite.
    """
    mean, std = stats.per_timestamp_mean, stats.per_timestamp_std
    if counting.horizon * width > MAX_CELLS:
        raise ValueError(
            f"a correlation may have {MAX_CELLS} cells, not {counting.horizon} x {width}"
        )
    products = np.zeros((mean.size, mean.size))
    for shard, added in shards.map(functools.partial(_products, counting, mean)):
        products += added
        advance(shard.frames)
    varies = std >= _LEAST_STD
    kept = np.flatnonzero(varies)
    norms = np.sqrt(products[kept, kept])
    places = np.flatnonzero(np.pad(varies, [(0, 0), (0, width - mean.shape[1])]))
    correlation = np.eye(counting.horizon * width)
    correlation[np.ix_(places, places)] = products[np.ix_(kept, kept)] / np.outer(norms, norms)
    correlation[np.diag_indices_from(correlation)] = 1 + _JITTER
    return np.asarray(np.linalg.cholesky(correlation), np.float64)
