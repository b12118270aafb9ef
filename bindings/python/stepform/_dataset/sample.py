"""A few episodes of a run that streams, from which its quantiles are guessed before it is read."""

import functools
import itertools
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stepform._arrays.arrays import HOST, to_numpy
from stepform._core import DataError
from stepform._dataset.dataset import Dataset
from stepform._dataset.mixed import Mixed
from stepform._dataset.reading import Loaded
from stepform._dataset.shards import Change, Shards
from stepform._dataset.survey import EpisodeKey, Survey
from stepform._episodes import Episodes

_MOST_FRAMES = 1 << 16
_MOST_STRETCHES = 64
# A stretch may cost the decoding of its whole file, or of a row group of pyarrow's default size.
_ROW_GROUP_FRAMES = 1 << 20
# All the stretches should cost no more than this part of a pass.
_SHARE_OF_A_PASS = 1 / 8


@dataclass(frozen=True)
class Sample:
    loaders: Sequence[Callable[[], Loaded]]
    change: Change | None
    all_frames: int  # That it stands for. 0 if it is all of them.

    @classmethod
    def of(cls, dataset: Dataset, shards: Shards) -> "Sample":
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
            assert isinstance(member.data, Dataset)
            share = max(source.share, own.frames / shards.frames)
            most, worth = (math.ceil(share * n) for n in (_MOST_FRAMES, shards.frames))
            samples.append(cls._of(member.data, own, shards.change, most, worth))
        return samples

    @classmethod
    def _of(
        cls, dataset: Dataset, shards: Shards, change: Change | None, most: int, worth: int
    ) -> "Sample":
        """It may cost a part of what it costs to read `worth` frames."""
        survey = dataset.surveyed()
        frames = min(most, worth // 4, max(s.frames for s in shards.shards))
        parts = survey.divide(_stretches(survey, frames, worth), shards.frames)
        loaders = [dataset.part(p.files, p.episodes, False).load for p in parts]
        return cls(loaders, change, shards.frames)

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


def _stretches(survey: Survey, frames: int, worth: int) -> set[EpisodeKey]:
    """Runs of episodes at even distances, with about `frames` frames in all."""
    keys = sorted(survey.frames)
    ends = list(itertools.accumulate(survey.frames[key] for key in keys))
    if frames >= ends[-1]:
        return set(keys)
    by_file: Counter[int] = Counter()
    for key in keys:
        by_file[survey.holders[key][0]] += survey.frames[key]
    cost = min(max(by_file.values()), _ROW_GROUP_FRAMES)
    affordable = int(_SHARE_OF_A_PASS * worth / cost)
    count = max(min(affordable, frames * len(keys) // ends[-1], _MOST_STRETCHES), 1)
    chosen: set[EpisodeKey] = set()
    for stretch in range(count):
        begin = ends[-1] * (2 * stretch + 1) // (2 * count)
        first = bisect_right(ends, begin)
        chosen.update(keys[first : max(bisect_right(ends, begin + frames // count), first + 1)])
    return chosen


def _joined(parts: Sequence[Episodes]) -> Episodes:
    states = [to_numpy(part.state) for part in parts if part.state is not None]
    starts = [part.starts for part in parts if part.starts is not None]
    return Episodes(
        np.concatenate([to_numpy(part.actions) for part in parts]),
        np.concatenate(states) if states else None,
        np.cumsum(np.concatenate([[0], *(np.diff(part._host_offsets) for part in parts)])),
        starts=np.concatenate(starts) if starts else None,
    )
