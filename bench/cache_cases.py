"""Batches from the mapped files of a cache, once they are warm, against those from memory."""

import collections
import tempfile
from collections.abc import Iterator
from pathlib import Path

import stepform as sf
from reading_cases import WIDTH, write_files
from sweep import HORIZON
from timing import Case

BATCH = 256


def _last_batch(loader: sf.ChunkLoader) -> object:
    loader.set_epoch(0)
    return collections.deque(loader, maxlen=1)[0]["actions"]


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":  # A GPU holds a copy of the episodes, wherever they were read from.
        return
    with tempfile.TemporaryDirectory() as name:
        files = write_files(Path(name), files=4, episodes_per_file=500)
        recipe = sf.Recipe(horizon=HORIZON, delta=[True] * WIDTH, accept=["delta"])
        recipe = recipe.fit(files, episodes=range(10))
        mapped, held = (
            sf.ChunkLoader(recipe.chunker(files, cache=cache), BATCH)
            for cache in (Path(name, "cache"), None)
        )
        context = {"memory": lambda: _last_batch(held)}
        labels = {"chunks": len(held) * BATCH}
        yield Case(
            "ChunkLoader from a cache", labels, lambda: _last_batch(mapped), {}, context, rounds=5
        )
