"""The correlation between a chunk's cells, for trainers that draw correlated noise."""

import functools

import numpy as np

from stepform import _core
from stepform._arguments import Floats
from stepform._arrays.arrays import HOST, Array, as_kind_of, device_of, to_numpy
from stepform._chunker import Chunker
from stepform._dataset import Dataset, Shard, progress_bar
from stepform._episodes import Episodes
from stepform._options import Options
from stepform._stats import NormStats

_VALUES_PER_BATCH = 1 << 22


def _add_products(chunks: Array, mean: Array, left_out: Array, products: Array) -> None:
    """`_core.add_products`, which on the CPU is NumPy's BLAS. It may write over `chunks`."""
    if device_of(chunks) != HOST:
        _core.add_products(chunks, mean, as_kind_of(left_out, chunks), products)
        return
    centred, sums = to_numpy(chunks), to_numpy(products)
    centred -= to_numpy(mean)
    centred[left_out] = 0
    rows = centred.reshape(len(centred), -1)
    sums += rows.T @ rows


def _products(chunk: Options, mean: Floats, _: Shard, episodes: Episodes) -> tuple[Floats, int]:
    """Summed over the chunks that count, on the episodes' device, and their number."""
    chunker = Chunker._of(episodes, chunk.counted(), dtype="float64")
    own_mean = as_kind_of(mean, episodes.actions)
    products = as_kind_of(np.zeros((mean.size, mean.size)), episodes.actions)
    step = max(_VALUES_PER_BATCH // mean.size, 1)
    starts = episodes.start_rows()
    count = starts.size
    for first in range(0, starts.size, step):
        # Not as another library's arrays: JAX would round them to float32.
        batch = chunker._native.run(chunker._place(starts[first : first + step]), None)
        is_pad = to_numpy(batch["actions_is_pad"])
        is_dropped = is_pad.any(axis=1, keepdims=True) & (chunk.edge == "drop")
        left_out = is_dropped | (is_pad & (chunk.edge == "mask"))
        count -= int(is_dropped.sum())
        _add_products(batch["actions"], own_mean, left_out, products)
    return to_numpy(products), count


def correlation_cholesky(dataset: Dataset, options: Options, stats: NormStats) -> Floats:
    """The lower Cholesky factor of the chunks' correlation plus 1e-6 I, as a model pads them.

    Under edge "mask" a padded step counts as its cell's mean, which adds nothing to any sum and
    keeps the matrix positive definite. In a mixture, each source counts by its share.
    """
    mean, shards = stats.per_timestamp_mean, dataset.shards()
    _core.correlated_width(options, mean.shape[1])  # It refuses too many cells.
    counts = np.zeros(len(shards.shares))
    sums = np.zeros((len(counts), mean.size, mean.size))
    with progress_bar(dataset.progress, "Correlation", shards.frames, " frames") as advance:
        for shard, (added, count) in shards.map(functools.partial(_products, options.chunk, mean)):
            sums[shard.source] += added
            counts[shard.source] += count
            advance(shard.frames)
    products = np.tensordot(shards.shares / counts, sums, 1) if dataset.mixture else sums[0]
    correlation = _core.correlation_of(products, stats.per_timestamp_std.copy(), options)
    return np.asarray(np.linalg.cholesky(correlation), np.float64)
