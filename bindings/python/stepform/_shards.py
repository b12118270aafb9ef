"""Episodes as statistics take them: whole if they fit the memory, else in shards, pass by pass."""

import dataclasses
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from stepform import _arrays, _core
from stepform._arrays import HOST
from stepform._episodes import Episodes
from stepform._read import OverBudgetError, Reading
from stepform._sources import File, Sources

DEFAULT_MEMORY = 4 << 30
# These come out of the allowance beyond the budget, which also covers the interpreter and pyarrow.
_LEAST_WORKSPACE = 64 << 20
_SPARE_FRAMES = 100_000

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Budget:
    """A quarter of the memory is the engine's workspace, and the rest holds episodes."""

    total: int

    @classmethod
    def of(cls, memory: int | str | None) -> "Budget":
        if memory is None:
            return cls(DEFAULT_MEMORY)
        size = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(i?))?B?\s*", str(memory), re.IGNORECASE)
        if size is None or float(size[1]) == 0:
            raise ValueError(f"memory must be a size such as 4GiB or 500MB, not {memory!r}")
        power = "_KMGT".index((size[2] or "_").upper())
        return cls(min(int(float(size[1]) * (1024 if size[3] else 1000) ** power), 1 << 60))

    def on(self, device: int) -> "Budget":
        return self if device == HOST else Budget(min(self.total, _core.free_memory(device) // 2))

    @property
    def workspace(self) -> int:
        return max(self.total // 4, _LEAST_WORKSPACE)

    @property
    def episodes(self) -> int:
        return self.total * 3 // 4


@dataclass(frozen=True)
class Shards:
    """Each loader gives a set of whole episodes, and gives the same every time."""

    loaders: list[Callable[[], Episodes]]
    frames: int
    whole: Episodes | None = None

    @classmethod
    def of_whole(cls, episodes: Episodes) -> "Shards":
        return cls([lambda: episodes], episodes.num_frames, episodes)

    def each(self, visit: Callable[[Episodes], object]) -> None:
        """Not an iterator, whose caller would still hold one shard while the next is read."""
        for load in self.loaders:
            visit(load())


def _batched(sized: Iterable[tuple[_Item, int]], most: int) -> Iterator[list[_Item]]:
    """Consecutive items whose sizes add up to at most `most`, or one that is larger by itself."""
    batch: list[_Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > most:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def shards_of_episodes(episodes: Episodes, device: int, budget: Budget) -> Shards:
    """Episodes that are in memory already need dividing only to fit a GPU."""
    name = _arrays.device_name(device)
    frame_bytes = 4 * (episodes.actions.shape[1] + episodes.state_width)
    most_frames = budget.episodes // frame_bytes
    if device == HOST or episodes.device != "cpu" or episodes.num_frames <= most_frames:
        return Shards.of_whole(episodes.to(name))
    bounds = episodes._host_offsets

    def loader(first: int, last: int) -> Callable[[], Episodes]:
        rows = slice(bounds[first], bounds[last + 1])
        return lambda: Episodes(
            episodes.actions[rows],
            None if episodes.state is None else episodes.state[rows],
            bounds[first : last + 2] - bounds[first],
            episode_index=episodes.episode_index[first : last + 1],
        ).to(name)

    batches = _batched(enumerate(np.diff(bounds).tolist()), most_frames)
    return Shards([loader(batch[0], batch[-1]) for batch in batches], episodes.num_frames)


def shards_of_files(reading: Reading, device: int, budget: Budget, progress: bool) -> Shards:
    """Reads everything if it fits. A stream cannot be read twice, so it has to."""
    try:
        whole = reading.read(device, progress, None if reading.sources.streams else budget.episodes)
    except OverBudgetError as error:
        most_frames = error.most_frames
    else:
        reading.warn_if_incomplete()
        return Shards.of_whole(whole)

    from stepform._parquet import count_episodes

    wanted = None if reading.episodes is None else set(reading.episodes)
    lengths: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    files: dict[tuple[int, int], list[File]] = defaultdict(list)
    for file in reading.sources.files:
        for episode, frames in count_episodes(file).items():
            if wanted is None or episode in wanted:
                lengths[file.dataset][episode] += frames
                files[file.dataset, episode].append(file)
    if missing := (wanted or set()).difference(episode for _, episode in files):
        raise _core.DataError(
            f"episode {min(missing)} was asked for, but the data has no such episode"
        )

    def loader(dataset: int, episodes: list[int]) -> Callable[[], Episodes]:
        holding = {file.number: file for episode in episodes for file in files[dataset, episode]}
        sources = Sources([holding[number] for number in sorted(holding)], [], [])
        return lambda: dataclasses.replace(reading, sources=sources, episodes=episodes).read(device)

    sizes = [frames for dataset in lengths.values() for frames in dataset.values()]
    if max(sizes) > most_frames + _SPARE_FRAMES:
        message = (
            f"an episode of {max(sizes)} frames is held whole, which takes more than the memory"
        )
        warnings.warn(message, stacklevel=3)
    reading.frames_found = sum(sizes)
    reading.warn_if_incomplete()
    loaders = [
        loader(dataset, batch)
        for dataset, episodes in lengths.items()
        for batch in _batched(sorted(episodes.items()), most_frames)
    ]
    return Shards(loaders, sum(sizes))
