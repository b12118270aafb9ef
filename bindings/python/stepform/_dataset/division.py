"""Decides which of a dataset's sources stay in memory, and divides them all into shards."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from stepform._arrays.arrays import HOST, device_of
from stepform._core import DataError
from stepform._dataset import resume
from stepform._dataset.budget import Budget, available_memory
from stepform._dataset.engines import Engine, auto_device
from stepform._dataset.keywords import RunSpec
from stepform._dataset.reading import OverBudgetError
from stepform._dataset.resume import ResumeFolder
from stepform._dataset.shards import Member, Shard, Shards, slices_of
from stepform._dataset.source import Load, Source
from stepform._episodes import Episodes
from stepform._messages import arising_in, logger, option, setting
from stepform._options import Options

# Checkpoints fall between shards, so a run that records them keeps its shards this short. A shard
# that is read from files costs more to start, and may be longer.
_FRAMES_BETWEEN_CHECKPOINTS = 1 << 17
_READ_FRAMES_BETWEEN_CHECKPOINTS = 1 << 20
# An episode may be this much larger than a shard, out of the allowance beyond the budget.
_SPARE_FRAMES = 100_000
_INDEX_BYTES = 16  # A frame's `index` and `frame_index`.


class Division:
    """Reads the smallest sources while they fit the budget, and surveys the rest.

    The rest stream: they take turns in the memory that is left.
    """

    def __init__(
        self,
        members: Sequence[Member],
        options: Options,
        running: RunSpec,
        engine: Engine,
        budget: Budget,
    ) -> None:
        self.budget = self._left = budget
        self.members = list(members)
        self._running, self._engine = running, engine
        self._device = engine.device(running.device)
        may_hold = engine.is_local
        for place in sorted(range(len(members)), key=lambda place: _stored_size(members[place])):
            with arising_in(members[place].name):
                self.members[place] = self._placed(members[place], place, may_hold)
            may_hold &= self.members[place].held is not None
        held = [member.held for member in self.members if member.held is not None]
        if running.device == "auto" and len(held) == len(members):
            self._device = auto_device(max(held, key=lambda e: e.num_frames), options.horizon)

    def _placed(self, member: Member, place: int, may_hold: bool) -> Member:
        files = member.files
        if not self._engine.is_local and (files is None or files.sources.streams):
            what = "episodes in memory" if files is None else "streams"
            raise ValueError(
                f"the ray engine reads files, and not {what}: give {setting('engine', 'local')}"
            )
        if files is None:
            return member
        # A resumed run digests its shards, on the host.
        device = self._device if self._running.resume is None else HOST
        recorded = resume.recorded_survey(self._running.resume, member, place, files)
        held = None
        if files.sources.streams:  # They cannot be read twice, so they have to fit.
            held = read_whole(files, device, finite=True)
        elif may_hold and recorded is None and (room := self._frames_within(files, device)):
            with suppress(OverBudgetError):
                held = files.read(device, finite=True, most_frames=room)
        if held is None:
            files.surveyed(recorded and recorded[0])
        else:
            self._left = self._left.less(4 * sum(held._widths) * held.num_frames, device)
        return dataclasses.replace(member, held=held)

    def _frames_within(self, files: Source, device: int, streams: bool = False) -> int:
        """Reordering rows takes a second copy, and `prepare` a third."""
        copies = 3 if files.reading.prepare else 2
        lands_on_host = streams or bool(files.reading.functions)
        return self._left.frames(files.frame_values, copies, device, lands_on_host)

    def shards(self, folder: ResumeFolder | None) -> Shards:
        """A resumed run keeps the size of its shards, whatever the memory and workers are now."""
        shards: list[Shard] = []
        for place, member in enumerate(self.members):
            with arising_in(member.name):
                most = folder and folder.planned_frames(member, place)
                most = most or self._shard_frames(member, folder is not None)
                if folder is not None:
                    folder.save_plan(member, place, most)
                for frames, load in self._divided(place, most):
                    shards.append(Shard(len(shards), frames, load, place, member.name))
        is_read_again = folder is not None or any(member.streamed for member in self.members)
        digests: dict[int, int] | None = {} if is_read_again else None
        return Shards(shards, self.members, self._engine, self._device, digests)

    def _shard_frames(self, member: Member, is_resumable: bool) -> int:
        if (files := member.streamed) is not None:
            survey = files.surveyed()
            most = self._frames_within(files, self._task_device, streams=True)
            if survey.longest > most + _SPARE_FRAMES:
                said = "an episode of %d frames is held whole, which takes more than %s allows"
                logger.info(said, survey.longest, option("memory"))
            most = min(most, self._engine.shard_frames(survey.summary.frames, self._device != HOST))
            return min(most, _READ_FRAMES_BETWEEN_CHECKPOINTS) if is_resumable else most
        assert member.held is not None
        most = member.held.num_frames
        if self._device != HOST and device_of(member.held.actions) == HOST:
            most = min(most, self.budget.episodes(self._device) // (4 * sum(member.held._widths)))
        return min(most, _FRAMES_BETWEEN_CHECKPOINTS) if is_resumable else most

    @property
    def _task_device(self) -> int:
        """The device whose free memory bounds a task. That of a Ray worker cannot be asked."""
        return self._device if self._engine.is_local else HOST

    def _divided(self, place: int, most_frames: int) -> list[tuple[int, Load]]:
        member = self.members[place]
        if member.streamed is not None:
            return member.streamed.divide(most_frames)
        assert member.held is not None
        if (held := member.held).num_frames <= most_frames:  # It is uploaded once, for all passes.
            held = held._on(self._device)
            self.members[place] = dataclasses.replace(member, held=held)
        return slices_of(held, most_frames)


def read_whole(files: Source, device: int, finite: bool) -> Episodes:
    """All of a source. One that the host's memory cannot hold is refused, with what it needs."""
    if device != HOST and not files.reading.functions:
        return files.read(device, finite)
    frame_bytes = 4 * files.frame_values * (2 if files.reading.prepare else 1) + _INDEX_BYTES
    available, streams = available_memory(), files.sources.streams
    most = available // frame_bytes
    limit = f"{_size(available)} is free"
    try:
        # Linux ends a process that takes the last of the memory, so files are counted long before.
        with suppress(OverBudgetError):
            return files.read(device, finite, most * 9 // 10 if streams else most // 2)
        if not streams and files.surveyed().summary.frames <= most:
            return files.read(device, finite)
    except MemoryError:
        limit = "the system refused that"
    if streams:
        needs = "a stream is read only once, so all of it is held"
        remedy = "write it to Parquet files, whose statistics are computed in shards"
    else:
        frames = files.surveyed().summary.frames
        needs = f"its {frames:,} frames need {_size(frames * frame_bytes)}"
        remedy = "write its chunks to files with `stepform transform`, and train on those"
    names = ", ".join(corpus.label for corpus in files.sources.corpora[:3]) or "the stream"
    raise DataError(
        f"{names}: this does not fit the memory: {needs}, and {limit}: read a part with "
        f"{option('episodes')} or {option('max_frames')}, or {remedy}"
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 10**9 else f"{count / 1e6:,.1f} MB"


def _stored_size(member: Member) -> int:
    return 0 if member.files is None else sum(file.size for file in member.files.sources.files)
