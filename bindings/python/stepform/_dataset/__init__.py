"""Datasets: their sources, their shards, and the work that is mapped over those."""

from stepform._dataset.dataset import Dataset
from stepform._dataset.distributed import collective
from stepform._dataset.engines import progress_bar
from stepform._dataset.keywords import FrameOptions, ReadOptions, RunOptions
from stepform._dataset.passes import exact_stats
from stepform._dataset.shards import Shard, Shards
from stepform._dataset.sources import Mixture, refuse_mixture

__all__ = [
    "Dataset",
    "FrameOptions",
    "Mixture",
    "ReadOptions",
    "RunOptions",
    "Shard",
    "Shards",
    "collective",
    "exact_stats",
    "progress_bar",
    "refuse_mixture",
]
