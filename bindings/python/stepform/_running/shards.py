"""A run's episodes in shards: sets of whole episodes, each of which fits the memory."""

import functools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np

from stepform import tracing
from stepform._episodes import Episodes
from stepform._interop.arrays import HOST
from stepform._reading.dataset import Reading
from stepform._reading.survey import Survey
from stepform._running.engines import Engine, Result

# An episode may be this much larger than a shard, out of the allowance beyond the budget.
_SPARE_FRAMES = 100_000

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Shard:
    """`load(device)` gives the same episodes every time. `frames` counts them before `prepare`."""

    number: int
    frames: int
    load: Callable[[int], Episodes]


@dataclass(frozen=True)
class Shards:
    """In the order of their episodes. `whole` is all of them, if they are in memory."""

    shards: list[Shard]
    engine: Engine
    device: int  # On Ray, any GPU stands for each worker's own.
    whole: Episodes | None = None

    @property
    def frames(self) -> int:
        return sum(shard.frames for shard in self.shards)

    def map(
        self, task: Callable[[Shard, Episodes], Result], skip: Collection[int] = ()
    ) -> Iterator[tuple[Shard, Result]]:
        """Runs `task` on each shard, in any order, with one in a worker's memory at a time."""
        shards = [shard for shard in self.shards if shard.number not in skip]
        run = functools.partial(_run, task, self.device)
        for place, result in self.engine.map(run, shards, gpu=self.device != HOST):
            yield shards[place], result

    def through(self, change: Callable[[Episodes], Episodes]) -> "Shards":
        """The same shards, each changed on the host as it is loaded."""
        shards = [
            Shard(shard.number, shard.frames, functools.partial(_changed, change, shard.load))
            for shard in self.shards
        ]
        return Shards(shards, self.engine, self.device)


def _changed(
    change: Callable[[Episodes], Episodes], load: Callable[[int], Episodes], device: int
) -> Episodes:
    return change(load(HOST))._on(device)


def _run(task: Callable[[Shard, Episodes], Result], device: int, shard: Shard) -> Result:
    with tracing.span("stepform.shard", number=shard.number, frames=shard.frames):
        return task(shard, shard.load(device))


def _batched(sized: Iterable[tuple[_Item, int]], most: int) -> Iterator[tuple[list[_Item], int]]:
    """Consecutive items whose sizes add up to at most `most`, or one that is larger by itself."""
    batch: list[_Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > most:
            yield batch, total
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch, total


def _slice(episodes: Episodes, first: int, last: int, device: int) -> Episodes:
    if (first, last + 1) != (0, episodes.num_episodes):
        bounds = episodes._host_offsets
        rows = slice(bounds[first], bounds[last + 1])
        episodes = Episodes(
            episodes.actions[rows],
            None if episodes.state is None else episodes.state[rows],
            bounds[first : last + 2] - bounds[first],
            episode_index=episodes.episode_index[first : last + 1],
        )
    return episodes._on(device)


def slices_of(episodes: Episodes, most_frames: int) -> list[Shard]:
    lengths = np.diff(episodes._host_offsets).tolist()
    batches = list(_batched(enumerate(lengths), most_frames)) or [([0, -1], 0)]
    return [
        Shard(number, frames, functools.partial(_slice, episodes, batch[0], batch[-1]))
        for number, (batch, frames) in enumerate(batches)
    ]


def parts_of(reading: Reading, survey: Survey, most_frames: int, fitting: int) -> list[Shard]:
    """Shards that read only their own files. `fitting` frames fit the memory."""
    if (longest := max(survey.frames.values())) > fitting + _SPARE_FRAMES:
        message = f"an episode of {longest} frames is held whole, which takes more than the memory"
        warnings.warn(message, stacklevel=2)
    shards: list[Shard] = []
    for _, episodes in groupby(sorted(survey.frames.items()), lambda item: item[0][0]):
        for keys, frames in _batched(episodes, most_frames):
            files = [
                survey.files[i] for i in sorted({i for key in keys for i in survey.holders[key]})
            ]
            shards.append(
                Shard(len(shards), frames, reading.part(files, [key[1] for key in keys]).read)
            )
    return shards
