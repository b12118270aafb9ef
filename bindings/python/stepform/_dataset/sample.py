"""A few episodes of a run that streams, from which its quantiles are guessed before it is read."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stepform._arrays.arrays import HOST, to_numpy
from stepform._core import DataError
from stepform._dataset.mixed import Mixed
from stepform._dataset.reading import Loaded
from stepform._dataset.shards import Change, Shards
from stepform._dataset.source import Source
from stepform._episodes import Episodes

_MOST_FRAMES = 1 << 16


@dataclass(frozen=True)
class Sample:
    loaders: Sequence[Callable[[], Loaded]]
    change: Change | None
    all_frames: int  # That it stands for. 0 if it is all of them.

    @classmethod
    def of(cls, dataset: Source, shards: Shards) -> "Sample":
        """It is about as large as a shard, at most."""
        return cls._of(dataset, shards, shards.change, _MOST_FRAMES, shards.frames)

    @classmethod
    def of_each(cls, mixed: Mixed, shards: Shards) -> list["Sample"]:
        """A small source with a large weight gets a large share, which may be all that it has."""
        samples = []
        for member, source in zip(mixed.members, shards.sources, strict=True):
            own = source.shards
            if own.whole is not None:
                samples.append(cls([functools.partial(_held, own.whole)], shards.change, 0))
                continue
            assert isinstance(member.data, Source)
            share = max(source.share, own.frames / shards.frames)
            most, worth = (math.ceil(share * n) for n in (_MOST_FRAMES, shards.frames))
            samples.append(cls._of(member.data, own, shards.change, most, worth))
        return samples

    @classmethod
    def _of(
        cls, dataset: Source, shards: Shards, change: Change | None, most: int, worth: int
    ) -> "Sample":
        """It may cost a part of what it costs to read `worth` frames."""
        frames = min(most, worth // 4, max(s.frames for s in shards.shards))
        return cls(dataset.sample(frames, worth), change, shards.frames)

    def load(self) -> Episodes | None:
        """None if the data is at fault, which the first pass then reports in its own order."""
        try:
            parts = [load().episodes for load in self.loaders]
            parts = parts if self.change is None else list(map(self.change, parts))
        except DataError:
            return None
        if len({tuple(part._widths) for part in parts}) > 1:
            return None
        return parts[0] if len(parts) == 1 else _joined(parts)


def _held(episodes: Episodes) -> Loaded:
    return Loaded(episodes._on(HOST))


def _joined(parts: Sequence[Episodes]) -> Episodes:
    states = [to_numpy(part.state) for part in parts if part.state is not None]
    starts = [part.starts for part in parts if part.starts is not None]
    return Episodes(
        np.concatenate([to_numpy(part.actions) for part in parts]),
        np.concatenate(states) if states else None,
        np.cumsum(np.concatenate([[0], *(np.diff(part._host_offsets) for part in parts)])),
        starts=np.concatenate(starts) if starts else None,
    )
