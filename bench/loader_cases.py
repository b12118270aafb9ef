"""The loader over several sources against one, and the host's time for a batch."""

import collections
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np
import torch

import stepform as sf
from statistics_cases import EPISODE, WIDTH, make_episodes
from stepform import _core
from stepform._loader import MOST_BATCHES, Batcher, Block
from sweep import HORIZON
from timing import Case

SOURCES, BATCH = 8, 256


def _epoch(loader: sf.ChunkLoader) -> object:
    """The two loaders cut other chunks, so there is only their number to compare."""
    loader.set_epoch(0)
    collections.deque(loader, maxlen=0)
    return np.array(len(loader))


def _epoch_uncut(loader: sf.ChunkLoader) -> object:
    """The host's share of a GPU's epoch: blocks are planned, allocated and split, but not cut."""

    def blocks(batcher: Batcher, _: object, spans: list[Block]) -> Iterator[object]:
        shapes = _core.row_shapes(batcher._natives[0]).items()
        for _, size, _ in spans:
            yield {key: torch.empty(size, *row) for key, (row, _) in shapes}

    with mock.patch.multiple(Batcher, _batches_per_block=lambda *_: MOST_BATCHES, _blocks=blocks):
        return _epoch(loader)


def _loaders(recipe: sf.Recipe, width: int, device: str) -> tuple[sf.ChunkLoader, sf.ChunkLoader]:
    """Of one source, and of the same frames as several."""
    made = make_episodes()
    assert made.state is not None
    stored = made.actions, made.state

    def chunkers(count: int) -> list[sf.Chunker]:
        columns = (np.split(rows[:, :width].copy(), count) for rows in stored)
        parts = [
            sf.Episodes(actions, state, np.arange(0, len(actions) + 1, EPISODE))
            for actions, state in zip(*columns, strict=True)
        ]
        return [recipe.fit(part).chunker(part) for part in parts]

    return (
        sf.ChunkLoader(chunkers(1)[0], BATCH, device=device),
        sf.ChunkLoader(chunkers(SOURCES), BATCH, weights=range(1, SOURCES + 1), device=device),
    )


def _case(
    work: str, epoch: Callable[[sf.ChunkLoader], object], one: sf.ChunkLoader, mixed: sf.ChunkLoader
) -> Case:
    context = {"one source": lambda: epoch(one)}
    return Case(work, {"batches": len(one)}, lambda: epoch(mixed), {}, context, rounds=7)


def cases(device: str, quick: bool) -> Iterator[Case]:
    recipe = sf.Recipe(horizon=HORIZON, delta=[True] * WIDTH, mode="quantile", per_timestamp=True)
    yield _case(f"ChunkLoader over {SOURCES} sources", _epoch, *_loaders(recipe, WIDTH, device))
    if device == "cpu":
        loaders = _loaders(sf.Recipe(), 1, device)
        yield _case(f"ChunkLoader's overhead, {SOURCES} sources", _epoch_uncut, *loaders)
