"""Fits a dataset into a memory budget: which sources stay in memory, and how large a shard is."""

import copy
from collections.abc import Sequence
from contextlib import suppress

from stepform._arrays.arrays import HOST, device_of
from stepform._arrays.gpu_memory import free_memory
from stepform._core import Budget, DataError, available_memory
from stepform._dataset.engines import Engine, auto_device
from stepform._dataset.keywords import RunSpec
from stepform._dataset.reading import OverBudgetError
from stepform._dataset.resume import ResumeFolder
from stepform._dataset.shards import Member, Shard, Shards
from stepform._dataset.source import Source
from stepform._episodes import Episodes
from stepform._messages import arising_in, logger, option, setting

# Checkpoints fall between shards, so a run that records them keeps its shards this short. A shard
# that is read from files costs more to start, and may be longer.
_FRAMES_BETWEEN_CHECKPOINTS = 1 << 17
_READ_FRAMES_BETWEEN_CHECKPOINTS = 1 << 20
# An episode may be this much larger than a shard, out of the allowance beyond the budget.
_SPARE_FRAMES = 100_000


def budget_of(running: RunSpec) -> Budget:
    return Budget(None if running.memory is None else str(running.memory), free_memory)


class Division:
    """Reads the smallest sources while they fit the budget, and surveys the rest.

    The rest stream: they take turns in the memory that is left.
    """

    def __init__(
        self,
        members: Sequence[Member],
        horizon: int,
        running: RunSpec,
        engine: Engine,
        may_hold: bool = True,
    ) -> None:
        self.members = [copy.copy(member) for member in members]
        self._budget = self._left = budget_of(running)
        self._engine, self._device = engine, engine.device(running.device)
        # A resumed run digests its shards, on the host.
        device = self._device if running.resume is None else HOST
        may_hold &= engine.is_local
        for member in sorted(self.members, key=_stored_size):
            with arising_in(member.name):
                self._place(member, device, may_hold)
            may_hold &= member.held is not None
        held = [member.held for member in self.members if member.held is not None]
        if running.device == "auto" and len(held) == len(members):
            self._device = auto_device(max(held, key=lambda e: e.num_frames), horizon)

    def _place(self, member: Member, device: int, may_hold: bool) -> None:
        files = member.files
        if not self._engine.is_local and (files is None or files.sources.streams):
            what = "episodes in memory" if files is None else "streams"
            raise ValueError(
                f"this engine reads files, and not {what}: give {setting('engine', 'local')}"
            )
        if files is None or member.held is not None:
            return
        if files.sources.streams:  # They cannot be read twice, so they have to fit.
            member.held = read_whole(files, device, finite=True)
        elif not files.recall_survey() and may_hold:
            room = self._left.frames(files.cost, device, files.plan.lands_on_host)
            with suppress(OverBudgetError):
                member.held = files.read(device, finite=True, most_frames=room) if room else None
        if (held := member.held) is None:
            files.surveyed()
        else:
            self._left = self._left.less(4 * sum(held._widths) * held.num_frames, device)

    def shards(self, folder: ResumeFolder | None) -> Shards:
        """A resumed run keeps the size of its shards, whatever the memory and workers are now."""
        shards: list[Shard] = []
        for member in self.members:
            with arising_in(member.name):
                most = folder and folder.planned_frames(member)
                most = most or self._shard_frames(member, folder is not None)
                if folder is not None:
                    folder.save_plan(member, most)
                if member.held and member.held.num_frames <= most:  # It is uploaded only once.
                    member.held = member.held._on(self._device)
                for frames, load in member.divide(most):
                    shards.append(Shard(len(shards), frames, load, member.place, member.name))
        is_read_again = folder is not None or any(member.streamed for member in self.members)
        digests: dict[int, int] | None = {} if is_read_again else None
        return Shards(shards, self.members, self._engine, self._device, digests)

    def _shard_frames(self, member: Member, is_resumable: bool) -> int:
        if (files := member.streamed) is not None:
            # A Ray worker's GPU cannot be asked how much of its memory is free.
            survey, device = files.surveyed(), self._device if self._engine.is_local else HOST
            most = self._left.frames(files.cost, device, True)
            if (longest := survey.lengths.max()) > most + _SPARE_FRAMES:
                said = "an episode of %d frames is held whole, which takes more than %s allows"
                logger.info(said, longest, option("memory"))
            most = min(most, self._engine.shard_frames(survey.frames, self._device != HOST))
            return min(most, _READ_FRAMES_BETWEEN_CHECKPOINTS) if is_resumable else most
        assert member.held is not None
        most = member.held.num_frames
        if self._device != HOST and device_of(member.held.actions) == HOST:
            most = min(most, self._budget.episodes(self._device) // (4 * sum(member.held._widths)))
        return min(most, _FRAMES_BETWEEN_CHECKPOINTS) if is_resumable else most


def read_whole(files: Source, device: int, finite: bool) -> Episodes:
    """All of a source. One that the host's memory cannot hold is refused, with what it needs."""
    if device != HOST and not (files.reading.functions or files.options.fps):
        return files.read(device, finite)
    available, streams, frame_bytes = (
        available_memory(),
        files.sources.streams,
        files.cost.held_bytes,
    )
    most = available // frame_bytes
    limit = f"{_size(available)} is free"
    try:
        # Linux ends a process that takes the last of the memory, so files are counted long before.
        with suppress(OverBudgetError):
            return files.read(device, finite, most * 9 // 10 if streams else most // 2)
        if not streams and files.surveyed().frames <= most:
            return files.read(device, finite)
    except MemoryError:
        limit = "the system refused that"
    if streams:
        needs = "a stream is read only once, so all of it is held"
        remedy = "write it to Parquet files, which are read in shards, or with cache="
    else:
        frames = files.surveyed().frames
        needs = f"its {frames:,} frames need {_size(frames * frame_bytes)}"
        remedy = "give cache= a folder, in which the episodes are kept on disk"
    names = ", ".join(corpus.label for corpus in files.sources.corpora[:3]) or "the stream"
    raise DataError(
        f"{names}: this does not fit the memory: {needs}, and {limit}: read a part with "
        f"{option('episodes')} or {option('max_frames')}, or {remedy}"
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 10**9 else f"{count / 1e6:,.1f} MB"


def _stored_size(member: Member) -> int:
    return 0 if member.files is None else sum(file.size for file in member.files.sources.files)
