"""One run over a source: what it reads, worked out once for all the work that is done on it."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TypedDict

from stepform._episodes import Episodes
from stepform._interop import arrays
from stepform._reading.dataset import Reading
from stepform._reading.sources import discover
from stepform._running.resume import ResumeFolder
from stepform._running.runner import Runner
from stepform._running.shards import Shards
from stepform._specs.chunk import ChunkSpec
from stepform._specs.job import JobSpec, spec_from
from stepform._specs.layout import Column, Layout
from stepform._specs.reading import ColumnSpec, EngineName, Location, Prepare, ReadSpec, RunSpec
from stepform.corpus import Summary


class FrameOptions(TypedDict, total=False):
    """The keywords that say which frames are read. `read_episodes` describes them."""

    episodes: Iterable[int] | None
    prepare: Prepare | None
    skip_bad: bool
    max_frames: int | None
    summary: Summary | None


class ReadOptions(FrameOptions, total=False):
    """Those, and where the frames go."""

    device: object
    progress: bool


class RunOptions(ReadOptions, total=False):
    """Those, and the keywords that say how the work runs. `compute_stats` describes them."""

    memory: int | str | None
    engine: EngineName
    resume: Location | None
    checkpoint_seconds: float


class Run:
    """`job` says which columns are read, and which rows of them must hold numbers."""

    def __init__(self, source: object, job: JobSpec, options: Mapping[str, object]) -> None:
        if unknown := set(options).difference(RunOptions.__annotations__):
            raise TypeError(f"there is no option '{min(unknown)}'")
        self.reading = spec_from(ReadSpec, options)
        self.running = spec_from(RunSpec, options)
        self._job = job
        summary = options.get("summary")
        self.summary = summary if isinstance(summary, Summary) else Summary()
        self.source: Episodes | Reading
        if isinstance(source, Episodes):
            if given := [name for name, value in vars(self.reading).items() if value]:
                raise TypeError(f"{', '.join(given)} can be given only with a source to read")
            self.source = source
        else:
            columns, reading = job.columns, self.reading
            self.source = Reading(
                discover(source),
                None if columns.actions is None else list(columns.actions),
                None if columns.state is None else list(columns.state),
                None if reading.episodes is None else list(reading.episodes),
                reading.prepare,
                reading.skip_bad,
                reading.max_frames,
                False,
                self.summary,
            )
        self._shards: Shards | None = None

    @cached_property
    def runner(self) -> Runner:
        running = self.running
        return Runner.of(running.engine, running.device, running.memory, running.progress)

    @property
    def is_prepared(self) -> bool:
        return self.reading.prepare is not None

    @cached_property
    def _columns(self):  # type: ignore[no-untyped-def]
        from stepform._reading.layout import DatasetColumns

        reading = self.source
        if isinstance(reading, Episodes) or reading.sources.streams:
            return None
        if reading.skip_bad:  # The first file may be one of the bad ones.
            reading.require_finite = self._job.chunk.reads_every_row
            reading.surveyed(self.runner.engine, self.runner.progress)
        return DatasetColumns(reading)

    @property
    def layout(self) -> Layout:
        """The columns, before any of their values is read. Empty for episodes in memory."""
        return Layout() if self._columns is None else self._columns.layout

    def side_columns(self) -> tuple[Column, ...]:
        """The other columns that can be summarized, with a warning for each that cannot."""
        return () if self._columns is None else self._columns.side_columns()

    def of_columns(self, columns: ColumnSpec) -> "Run":
        """A run over the same frames, of other columns, as they are stored."""
        assert isinstance(self.source, Reading)
        other = copy.copy(self)
        other._shards = None
        other.reading = dataclasses.replace(self.reading, prepare=None)
        other.source = dataclasses.replace(
            self.source, actions=list(columns.actions or ()), state=[], prepare=None
        )
        return other

    @cached_property
    def job(self) -> JobSpec:
        """The job, with the columns that are read, and with a flag for each delta dimension."""
        names = self.layout.names if self.layout.actions else self._job.columns
        return JobSpec(names, self.layout.settle(self._job.chunk, self.is_prepared), self._job.view)

    def warn_of_unlike_pairs(self, chunk: ChunkSpec) -> None:
        if not self.is_prepared:  # It may have moved the dimensions.
            self.layout.warn_of_unlike_pairs(chunk)

    def read(self) -> Episodes:
        """All the episodes, on the run's device, whatever memory they take."""
        device = self.running.device
        if isinstance(self.source, Episodes):
            return self.source if device == "auto" else self.source.to(device)
        place = arrays.HOST if device == "auto" else arrays.parse_device(device)
        arrays.prefer_tensors(place)
        return self.source.read(place, self.running.progress)

    def shards(self, resume: ResumeFolder | None = None) -> Shards:
        """Each resume folder has its own division. Without one, the last serves again."""
        if self._shards is None or resume is not None:
            self._shards = None  # So that two readings are never in memory.
            self._shards = self.runner.open(self.source, self._job.chunk.horizon, resume)
        return self._shards

    def report(self) -> None:
        """Warns, at the end of a run, of what it did not read."""
        if isinstance(self.source, Reading):
            self.source.report()
