"""A run's episodes in shards: sets of whole episodes, each of which fits the memory."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stepform import tracing
from stepform._arrays.arrays import HOST, to_numpy
from stepform._core import DataError, advance_crc32
from stepform._dataset.doubts import Doubt, Doubts
from stepform._dataset.engines import Engine, Result
from stepform._dataset.reading import Loaded
from stepform._dataset.sources import File, check_unchanged
from stepform._dataset.survey import batched
from stepform._episodes import Episodes
from stepform._messages import arising_in, option

Change = Callable[[Episodes], Episodes]


@dataclass(frozen=True)
class Shard:
    """`load` must give the same episodes every time. `frames` counts them before `prepare`."""

    number: int
    frames: int
    load: Callable[[], Loaded]
    source: int = 0  # Its place among a mixture's `Shards.sources`.
    source_name: str = ""


@dataclass
class Ledger:
    """What each shard was when it was first loaded. Exact statistics need it to stay so."""

    files: Sequence[File]
    doubts: Doubts
    functions: Sequence[str]  # The options whose code the episodes go through.
    digests: dict[int, int] = field(default_factory=dict)
    when: str = "between two passes"

    def enter(self, shard: Shard, digest: int) -> None:
        if self.digests.setdefault(shard.number, digest) != digest:
            check_unchanged(self.files)  # It can name the file.
            cause = "".join(f"{option(name)} returns other values, or " for name in self.functions)
            raise DataError(f"the data changed {self.when}: {cause}a file was rewritten")


@dataclass(frozen=True)
class SourceShards:
    """One source of a mixture."""

    name: str
    share: float
    shards: "Shards"


@dataclass(frozen=True)
class Shards:
    """In the order of their episodes. `whole` is all of them, if they are in memory."""

    shards: list[Shard]
    engine: Engine
    device: int  # On Ray, any GPU stands for each worker's own.
    whole: Episodes | None = None
    ledger: Ledger | None = None  # Unless they are read only once.
    change: Change | None = None
    streams: bool = False  # Whether they are read from surveyed files for each pass.
    sources: Sequence[SourceShards] = ()  # If they are a mixture's.

    @classmethod
    def mixed(cls, sources: Sequence[SourceShards]) -> "Shards":
        """One source's after another, on the device that suits the largest."""
        each = [source.shards for source in sources]
        numbers = itertools.count()
        shards = [
            Shard(next(numbers), shard.frames, shard.load, place, source.name)
            for place, source in enumerate(sources)
            for shard in source.shards.shards
        ]
        ledgers = [own.ledger for own in each if own.ledger is not None]
        files = [file for ledger in ledgers for file in ledger.files]
        largest = max(each, key=lambda own: own.frames)
        return cls(
            shards,
            largest.engine,
            largest.device,
            ledger=dataclasses.replace(ledgers[0], files=files) if ledgers else None,
            streams=any(own.streams for own in each),
            sources=sources,
        )

    @property
    def shares(self) -> list[float]:
        """How much each source counts. Plain data is one."""
        return [source.share for source in self.sources] or [1.0]

    @property
    def are_held(self) -> bool:
        return self.whole is not None or (bool(self.sources) and not self.streams)

    @property
    def frames(self) -> int:
        return sum(shard.frames for shard in self.shards)

    def map(
        self, task: Callable[[Shard, Episodes], Result], skip: Collection[int] = ()
    ) -> Iterator[tuple[Shard, Result]]:
        """Runs `task` on each shard, in any order, with one in a worker's memory at a time."""
        shards, ledger = [shard for shard in self.shards if shard.number not in skip], self.ledger
        run = functools.partial(_run, task, self.change, self.device, ledger is not None)
        for place, (result, digest, doubts) in self.engine.map(
            run, shards, gpu=self.device != HOST
        ):
            if ledger is not None:
                ledger.enter(shards[place], digest)
                ledger.doubts.add(doubts)
            yield shards[place], result
        if ledger is not None and self.whole is None:
            check_unchanged(ledger.files)

    def through(self, change: Change) -> "Shards":
        """The same shards, each changed on the host as it is loaded."""
        return dataclasses.replace(self, whole=None, change=change)

    def anew(self) -> "Shards":
        """For work that does not build on an earlier pass, so that `prepare` may be random."""
        return dataclasses.replace(
            self, ledger=self.ledger and dataclasses.replace(self.ledger, digests={})
        )


def _run(
    task: Callable[[Shard, Episodes], Result],
    change: Change | None,
    device: int,
    digests: bool,
    shard: Shard,
) -> tuple[Result, int, Sequence[Doubt]]:
    with (
        tracing.span("stepform.shard", number=shard.number, frames=shard.frames),
        arising_in(shard.source_name),
    ):
        loaded = shard.load()
        digest = _digest(loaded.episodes) if digests else 0
        episodes = loaded.episodes if change is None else change(loaded.episodes._on(HOST))
        return task(shard, episodes._on(device)), digest, loaded.doubts


def _digest(episodes: Episodes) -> int:
    """A resume folder stores it."""
    digest = zlib.crc32(np.r_[episodes._widths, episodes._host_offsets].astype(np.int64).data)
    for values in (episodes.actions, episodes.state, episodes.starts):
        if values is not None:
            data = to_numpy(values).reshape(-1).view(np.uint8)
            taken, digest = advance_crc32(data, digest)
            digest = zlib.crc32(data[taken:].data, digest)
    return digest


def _slice(episodes: Episodes, first: int, last: int) -> Loaded:
    if (first, last + 1) != (0, episodes.num_episodes):
        bounds = episodes._host_offsets
        rows = slice(bounds[first], bounds[last + 1])
        episodes = Episodes(
            episodes.actions[rows],
            None if episodes.state is None else episodes.state[rows],
            bounds[first : last + 2] - bounds[first],
            episode_index=episodes.episode_index[first : last + 1],
            starts=None if episodes.starts is None else episodes.starts[rows],
        )
    return Loaded(episodes)


def slices_of(episodes: Episodes, most_frames: int) -> list[Shard]:
    lengths = np.diff(episodes._host_offsets).tolist()
    batches = list(batched(enumerate(lengths), most_frames)) or [([0, -1], 0)]
    return [
        Shard(number, frames, functools.partial(_slice, episodes, batch[0], batch[-1]))
        for number, (batch, frames) in enumerate(batches)
    ]
