"""A dataset's episodes in shards: sets of whole episodes, each of which fits the memory."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from zlib_ng.zlib_ng import crc32

from stepform import tracing
from stepform._arrays.arrays import HOST, to_numpy
from stepform._core import DataError
from stepform._dataset.engines import Engine, Result
from stepform._dataset.source import Load, Source
from stepform._dataset.sources import check_unchanged
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import arising_in, option
from stepform.corpus import Summary

Change = Callable[[Episodes], Episodes]


@dataclass
class Member:
    """One of a dataset's weighted sources. It has `files`, or is `held` in memory, or both."""

    place: int
    name: str  # Empty, unless it is one of a mixture's.
    share: float
    files: Source | None = None
    held: Episodes | None = None
    fps: float | None = None  # The rate that episodes in memory were given at.

    @property
    def streamed(self) -> Source | None:
        """Its files, if they are read anew for each pass."""
        return self.files if self.held is None else None

    @property
    def layout(self) -> Layout | None:
        if self.files is not None:
            return self.files.layout
        return None if self.held is None else self.held._layout

    @property
    def summary(self) -> Summary:
        if self.files is not None:
            return self.files.summary
        return Summary(frames=0 if self.held is None else self.held.num_frames)

    def divide(self, most_frames: int) -> list[tuple[int, Load]]:
        if self.held is not None:
            return slices_of(self.held, most_frames)
        return self.files.divide(most_frames) if self.files else []

    @property
    def users_code(self) -> list[str]:
        """What messages call the user's own code that its values come through."""
        if self.files is None:
            return []
        corpus = ["the corpus"] if self.files.sources.has_users_corpus else []
        return [*map(option, self.files.reading.functions), *corpus]


@dataclass(frozen=True)
class Shard:
    number: int
    frames: int  # Of a streamed source, before `prepare`.
    load: Load  # It must give the same episodes every time.
    source: int = 0  # Its place among the members.
    source_name: str = ""


@dataclass(frozen=True)
class Shards:
    """The shards of one member after another, in the order of their episodes."""

    shards: list[Shard]
    members: Sequence[Member]
    engine: Engine
    device: int  # On Ray, any GPU stands for each worker's own.
    # Each shard's digest when it was first loaded. None if the episodes are read only once.
    digests: dict[int, int] | None = None
    change: Change | None = None  # Of each shard, on the host, as it is loaded.

    @property
    def shares(self) -> list[float]:
        return [member.share for member in self.members]

    @property
    def frames(self) -> int:
        return sum(shard.frames for shard in self.shards)

    @property
    def is_local(self) -> bool:
        return self.engine.is_local

    @property
    def streams(self) -> bool:
        return any(member.streamed for member in self.members)

    def map(
        self, task: Callable[[Shard, Episodes], Result], skip: Collection[int] = ()
    ) -> Iterator[tuple[Shard, Result]]:
        """Runs `task` on each shard, in any order, with one in a worker's memory at a time."""
        shards = [shard for shard in self.shards if shard.number not in skip]
        run = functools.partial(_run, task, self.change, self.device, self.digests is not None)
        for place, (result, frames, digest) in self.engine.map(run, shards, self.device != HOST):
            self._check_same(shards[place], frames, digest)
            yield shards[place], result
        self._check_files()

    def digests_of(self, numbers: Collection[int]) -> dict[int, int]:
        """Loads these shards, only to tell what they hold now."""
        fresh = dataclasses.replace(self, device=HOST, digests={}, change=None)
        others = set(range(len(self.shards))).difference(numbers)
        for _ in fresh.map(lambda shard, episodes: None, skip=others):
            pass
        return fresh.digests or {}

    def on_host(self) -> "Shards":
        return dataclasses.replace(self, device=HOST)

    def anew(self) -> "Shards":
        """For work that does not build on an earlier pass, so that `prepare` may be random."""
        return dataclasses.replace(self, digests=None if self.digests is None else {})

    def check_repeatable(self) -> None:
        """Refuses a random function after a single pass, as a second pass would."""
        first = next((shard for shard in self.shards if self.members[shard.source].streamed), None)
        if first and self.digests and (users_code := self.members[first.source].users_code):
            again = self.digests_of([first.number])[first.number]
            if self.digests.get(first.number, again) != again:
                raise changed_data(users_code, "between two passes")

    def _check_same(self, shard: Shard, frames: int, digest: int) -> None:
        """Exact statistics need the frames that were surveyed, and the same values in each pass."""
        member = self.members[shard.source]
        files = member.streamed
        keeps_frames = files is not None and not (files.reading.prepare or files.options.fps)
        first = digest if self.digests is None else self.digests.setdefault(shard.number, digest)
        if digest != first or (keeps_frames and frames != shard.frames):
            self._check_files()  # It can name the file.
            raise changed_data(member.users_code, "between two passes")

    def _check_files(self) -> None:
        for member in self.members:
            if member.streamed is not None:
                check_unchanged(member.streamed.surveyed().files)


def changed_data(users_code: Sequence[str], when: str) -> DataError:
    causes = "".join(f"{name} returns other values, or " for name in users_code)
    return DataError(f"the data changed {when}: {causes}a file was rewritten")


def _run(
    task: Callable[[Shard, Episodes], Result],
    change: Change | None,
    device: int,
    digests: bool,
    shard: Shard,
) -> tuple[Result, int, int]:
    """The task's result, and the shard's frames and digest."""
    with (
        tracing.span("stepform.shard", number=shard.number, frames=shard.frames),
        arising_in(shard.source_name),
    ):
        episodes = shard.load()
        frames, digest = episodes.num_frames, digest_of(episodes) if digests else 0
        episodes = episodes if change is None else change(episodes._on(HOST))
        return task(shard, episodes._on(device)), frames, digest


def digest_of(episodes: Episodes) -> int:
    """The CRC-32 of the episodes. Resume folders store it."""
    digest = crc32(np.r_[episodes._widths, episodes._host_offsets].astype(np.int64).data)
    for values in (episodes.actions, episodes.state, episodes.starts):
        if values is not None:
            digest = crc32(to_numpy(values).reshape(-1).view(np.uint8).data, digest)
    return digest


def slices_of(episodes: Episodes, most_frames: int) -> list[tuple[int, Load]]:
    """The frames and the load of each run of episodes. Only a single episode may be too long."""
    slices: list[tuple[int, Load]] = []
    bounds, first = episodes._host_offsets, 0
    while first < episodes.num_episodes or not slices:
        stop = int(np.searchsorted(bounds, bounds[first] + most_frames, "right")) - 1
        stop = min(max(stop, first + 1), episodes.num_episodes)
        frames = int(bounds[stop] - bounds[first])
        slices.append((frames, functools.partial(episodes._part, first, stop)))
        first = stop
    return slices
