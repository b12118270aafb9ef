"""Recorded episodes to model-ready tensors, exactly and at memory speed."""

from stepform._chunker import Chunker
from stepform._core import (
    CudaError,
    DataError,
    DeviceArray,
    __version__,
    get_num_threads,
    set_num_threads,
)
from stepform._episodes import Episodes
from stepform._hold_last import hold_last
from stepform._norm_stats import NormStats
from stepform._normalizer import Normalizer
from stepform._read import read_episodes
from stepform._stats_files import load_stats

__all__ = [
    "Chunker",
    "CudaError",
    "DataError",
    "DeviceArray",
    "Episodes",
    "NormStats",
    "Normalizer",
    "__version__",
    "get_num_threads",
    "hold_last",
    "load_stats",
    "read_episodes",
    "set_num_threads",
]
