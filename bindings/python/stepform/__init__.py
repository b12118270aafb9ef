"""Recorded episodes to model-ready tensors, exactly and at memory speed."""

from stepform import corpus, tracing
from stepform._chunk_loader import ChunkLoader
from stepform._chunker import Chunker
from stepform._compute_stats import compute_stats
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
from stepform._load_stats import load_stats
from stepform._norm_stats import NormStats
from stepform._normalizer import Normalizer
from stepform._read import read_episodes
from stepform._records import read_records
from stepform._save_stats import save_stats

__all__ = [
    "ChunkLoader",
    "Chunker",
    "CudaError",
    "DataError",
    "DeviceArray",
    "Episodes",
    "NormStats",
    "Normalizer",
    "__version__",
    "compute_stats",
    "corpus",
    "get_num_threads",
    "hold_last",
    "load_stats",
    "read_episodes",
    "read_records",
    "save_stats",
    "set_num_threads",
    "tracing",
]
