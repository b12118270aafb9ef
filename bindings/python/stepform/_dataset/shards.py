"""A dataset's episodes in shards: sets of whole episodes, each of which fits the memory."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from stepform import _core, tracing
from stepform._arrays.arrays import HOST, device_of, to_numpy
from stepform._core import DataError
from stepform._dataset.engines import Engine, Result
from stepform._dataset.reading import Load
from stepform._dataset.source import Source
from stepform._dataset.sources import check_unchanged
from stepform._episodes import Episodes
from stepform._messages import arising_in

Change: TypeAlias = Callable[[Episodes], Episodes]
# It runs a task on each shard of a group, one at a time, and gives the results.
Each: TypeAlias = "Callable[[Callable[[Shard, Episodes], object]], list[Any]]"
# It turns the most frames that a source's shards may have into those that a resumed run gives them.
Planned: TypeAlias = Callable[[Source, int], int]


@dataclass(frozen=True, eq=False)
class Shard:
    number: int
    frames: int  # Of a streamed source, before `prepare`.
    load: Load  # It must give the same episodes every time.
    source: int = 0  # Its place among the members.
    source_name: str = ""


@dataclass
class Shards:
    """The shards of one member after another, in the order of their episodes."""

    shards: list[Shard]
    members: Sequence[Source]
    engine: Engine
    device: int  # On Ray, any GPU stands for each worker's own.
    # Each shard's digest when it was first loaded. None if the episodes are read only once.
    digests: dict[int, int] | None = None
    change: Change | None = None  # Of each shard, on the host, as it is loaded.

    def __post_init__(self) -> None:
        self.sizes = [(shard.frames, shard.source) for shard in self.shards]
        self.frames, self.is_local = (
            sum(shard.frames for shard in self.shards),
            self.engine.is_local,
        )
        self.shares = [member.share for member in self.members]
        # By place, the members that are read anew for each pass.
        self._streamed = {place: m for place, m in enumerate(self.members) if m.held is None}
        self.streams = bool(self._streamed)

    def map(
        self, task: Callable[[Shard, Episodes], Result], skip: Collection[int] = ()
    ) -> Iterator[tuple[Shard, Result]]:
        """Runs `task` on each shard, in any order, with one in a worker's memory at a time."""
        alone = ([shard.number] for shard in self.shards if shard.number not in skip)
        for (shard,), (result,) in self.map_groups(lambda each: each(task), alone):
            yield shard, result

    def map_groups(
        self, work: Callable[[Each], Result], groups: Iterable[Sequence[int]]
    ) -> Iterator[tuple[list[Shard], Result]]:
        """Runs `work` for each group of shards' numbers, in any order, and on one worker."""
        items = [[self.shards[number] for number in group] for group in groups]
        run = partial(_run, work, (self.change, self.device, self.digests is not None))
        for place, (result, seen) in self.engine.map(run, items, self.device != HOST):
            for shard, (frames, digest) in zip(items[place], seen, strict=True):
                self._check_same(shard, frames, digest)
            yield items[place], result
        self._check_files()

    def digests_of(self, numbers: Collection[int]) -> dict[int, int]:
        """Loads these shards, only to tell what they hold now."""
        fresh = replace(self, device=HOST, digests={}, change=None)
        dict(fresh.map(lambda shard, episodes: None, {*range(len(self.shards))} - {*numbers}))
        return fresh.digests or {}

    def on_host(self) -> "Shards":
        return replace(self, device=HOST)

    def anew(self) -> "Shards":
        """For work that does not build on an earlier pass, so that `prepare` may be random."""
        return replace(self, digests=None if self.digests is None else {})

    def check_repeatable(self) -> None:
        """Refuses a random function after a single pass, as a second pass would."""
        first = next((shard for shard in self.shards if shard.source in self._streamed), None)
        if first and self.digests and (users_code := self._streamed[first.source].users_code):
            again = self.digests_of([first.number])[first.number]
            if self.digests.get(first.number, again) != again:
                raise changed_data(users_code, "between two passes")

    def _check_same(self, shard: Shard, frames: int, digest: int) -> None:
        """Exact statistics need the frames that were surveyed, and the same values in each pass."""
        files = self._streamed.get(shard.source)
        keeps_frames = files is not None and not (files.reading.prepare or files.options.fps)
        first = digest if self.digests is None else self.digests.setdefault(shard.number, digest)
        if digest != first or (keeps_frames and frames != shard.frames):
            self._check_files()  # It can name the file.
            raise changed_data(self.members[shard.source].users_code, "between two passes")

    def _check_files(self) -> None:
        for files in self._streamed.values():
            check_unchanged(files.surveyed().files)


def changed_data(users_code: Sequence[str], when: str) -> DataError:
    causes = "".join(f"{name} returns other values, or " for name in users_code)
    return DataError(f"the data changed {when}: {causes}a file was rewritten")


def shards_of(
    members: Sequence[Source], division: _core.Division, engine: Engine, planned: Planned | None
) -> Shards:
    shards, size = list[Shard](), planned or (lambda _, most: most)
    for place, member in enumerate(members):
        with arising_in(member.name):
            if member.held is None:
                most = division.streamed_shard(member.cost, member.surveyed().frames)
                parts = member.divide(size(member, most))
            else:
                frames, values = member.held.num_frames, sum(member.held._widths)
                most = size(
                    member, division.held_shard(frames, values, device_of(member.held.actions))
                )
                if frames <= most:  # It is uploaded only once.
                    member.held = member.held._on(division.device)
                parts = slices_of(member.held, most)
        shards += [Shard(n, *part, place, member.name) for n, part in enumerate(parts, len(shards))]
    is_read_again = planned is not None or any(member.held is None for member in members)
    return Shards(shards, members, engine, division.device, {} if is_read_again else None)


def slices_of(episodes: Episodes, most_frames: int) -> list[tuple[int, Load]]:
    """The frames and the load of each run of episodes."""
    bounds = episodes._host_offsets
    runs = itertools.pairwise(_core.cut_episodes(bounds, most_frames))
    return [(int(bounds[b] - bounds[a]), partial(episodes._part, a, b)) for a, b in runs]


def _run(
    work: Callable[[Each], Result], loading: tuple[Change | None, int, bool], shards: list[Shard]
) -> tuple[Result, list[tuple[int, int]]]:
    """The work's result, and each shard's frames and digest."""
    (change, device, digests), seen = loading, []

    def run(task: Callable[[Shard, Episodes], object], shard: Shard) -> object:
        span = tracing.span("stepform.shard", number=shard.number, frames=shard.frames)
        with span, arising_in(shard.source_name):
            episodes = shard.load()
            seen.append((episodes.num_frames, digest_of(episodes) if digests else 0))
            episodes = episodes if change is None else change(episodes._on(HOST))
            return task(shard, episodes._on(device))

    return work(lambda task: [run(task, shard) for shard in shards]), seen


def digest_of(episodes: Episodes) -> int:
    """The CRC-32 of the episodes. Resume folders store it."""
    digest = crc32(np.r_[episodes._widths, episodes._host_offsets].astype(np.int64).data)
    for values in (episodes.actions, episodes.state, episodes.starts):
        if values is not None:
            digest = crc32(to_numpy(values).reshape(-1).view(np.uint8).data, digest)
    return digest
