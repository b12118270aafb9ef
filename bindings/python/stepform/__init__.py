"""Recorded episodes to model-ready tensors, exactly and at memory speed."""

import importlib
from typing import TYPE_CHECKING

from stepform import _migrations, corpus, tracing
from stepform._arrays.functions import convert_rotation, hold_last
from stepform._arrays.gpu_memory import release_memory
from stepform._chunker import Batch, Chunker
from stepform._core import (
    CudaError,
    DataError,
    DeviceArray,
    __version__,
    get_num_threads,
    set_num_threads,
)
from stepform._dataset import Mixture
from stepform._episodes import Episodes
from stepform._executor import Executor
from stepform._formats.load import load_stats
from stepform._formats.save import save_stats
from stepform._jobs.read import read_episodes, read_records
from stepform._jobs.statistics import compute_stats
from stepform._jobs.write_stats import compute_correlation, write_stats
from stepform._loader import ChunkLoader
from stepform._normalizer import Normalizer
from stepform._options import Angle, Pose
from stepform._recipe import Recipe, load_recipe
from stepform._stats import NormStats
from stepform._tokens import BinTokenizer, FastTokenizer

if TYPE_CHECKING:
    from stepform._jobs.check import CheckReport, check_stats
    from stepform._jobs.chunk_files import write_chunks
    from stepform._jobs.inspection import InspectReport, inspect
else:
    # They are imported at first use, so that `stepform stats` starts sooner.
    _JOBS = {"CheckReport": "check", "check_stats": "check", "write_chunks": "chunk_files"}
    _JOBS |= {"InspectReport": "inspection", "inspect": "inspection"}

    def __getattr__(name: str) -> object:
        if name not in _JOBS:
            raise AttributeError(f"module 'stepform' has no attribute '{name}'")
        return getattr(importlib.import_module(f"stepform._jobs.{_JOBS[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_migrations.alias_moved_modules()

__all__ = [
    "Angle",
    "Batch",
    "BinTokenizer",
    "CheckReport",
    "ChunkLoader",
    "Chunker",
    "CudaError",
    "DataError",
    "DeviceArray",
    "Episodes",
    "Executor",
    "FastTokenizer",
    "InspectReport",
    "Mixture",
    "NormStats",
    "Normalizer",
    "Pose",
    "Recipe",
    "__version__",
    "check_stats",
    "compute_correlation",
    "compute_stats",
    "convert_rotation",
    "corpus",
    "get_num_threads",
    "hold_last",
    "inspect",
    "load_recipe",
    "load_stats",
    "read_episodes",
    "read_records",
    "release_memory",
    "save_stats",
    "set_num_threads",
    "tracing",
    "write_chunks",
    "write_stats",
]
