"""The loader over several sources against one, and the host's time for a batch."""

import collections
from collections.abc import Iterator

import numpy as np

import stepform as sf
from statistics_cases import EPISODE, WIDTH, make_episodes
from sweep import HORIZON
from timing import Case

SOURCES, BATCH = 8, 256


def _epoch(loader: sf.ChunkLoader) -> object:
    """The two loaders cut other chunks, so there is only their number to compare."""
    loader.set_epoch(0)
    collections.deque(loader, maxlen=0)
    return np.array(len(loader))


def cases(device: str, quick: bool) -> Iterator[Case]:
    whole = make_episodes()
    assert whole.state is not None
    recipe = sf.Recipe(horizon=HORIZON, delta=[True] * WIDTH, mode="quantile", per_timestamp=True)
    parts = [
        sf.Episodes(actions, state, np.arange(0, len(actions) + 1, EPISODE))
        for actions, state in zip(
            np.split(whole.actions, SOURCES), np.split(whole.state, SOURCES), strict=True
        )
    ]
    one = sf.ChunkLoader(recipe.fit(whole).chunker(whole), BATCH, device=device)
    chunkers = [recipe.fit(part).chunker(part) for part in parts]
    mixed = sf.ChunkLoader(chunkers, BATCH, weights=range(1, SOURCES + 1), device=device)
    yield Case(
        f"ChunkLoader over {SOURCES} sources",
        {"batches": len(one)},
        lambda: _epoch(mixed),
        {},
        {"one source": lambda: _epoch(one)},
        rounds=7,
    )
