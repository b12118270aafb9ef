"""One run over a source: what it reads, worked out once for all the work that is done on it."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TypedDict

from stepform._episodes import Episodes
from stepform._interop import arrays
from stepform._reading.sources import discover
from stepform._running.budget import Budget
from stepform._running.dataset import Dataset
from stepform._running.resume import ResumeFolder
from stepform._running.runner import Runner, engine_named
from stepform._running.shards import Shards
from stepform._specs import column_doubts
from stepform._specs.chunk import ChunkSpec
from stepform._specs.job import JobSpec, spec_from
from stepform._specs.layout import Column, Layout
from stepform._specs.reading import (
    ColumnSpec,
    EngineName,
    Location,
    Prepare,
    ReadSpec,
    RunSpec,
    Starts,
)
from stepform.corpus import Summary


class FrameOptions(TypedDict, total=False):
    """The keywords that say which frames are read. `read_episodes` describes them."""

    episodes: Iterable[int] | None
    prepare: Prepare | None
    starts: Starts | None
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
    """`job` says which columns are read, and which rows of them must hold numbers.

    `relative_groups` says that GR00T's groups will be made relative, which needs a state.
    """

    def __init__(
        self,
        source: object,
        job: JobSpec,
        options: Mapping[str, object],
        *,
        relative_groups: bool = False,
    ) -> None:
        if unknown := set(options).difference(RunOptions.__annotations__):
            raise TypeError(f"there is no option '{min(unknown)}'")
        self.reading = spec_from(ReadSpec, options)
        self.running = running = spec_from(RunSpec, options)
        self._job = job
        summary = options.get("summary")
        self.summary = summary if isinstance(summary, Summary) else Summary()
        self._shards: Shards | None = None
        self._side: tuple[Column, ...] = ()
        budget = Budget.of(running.memory)
        found = source if isinstance(source, Episodes) else discover(source)
        self.runner = Runner(budget, engine_named(running.engine), running.device)
        self.source: Episodes | Dataset
        if isinstance(found, Episodes):
            if given := [name for name, value in vars(self.reading).items() if value]:
                raise TypeError(f"{', '.join(given)} can be given only with a source to read")
            self.source = found
        else:
            has_delta = bool(job.chunk.delta_names) or job.chunk.needs_state
            engine, needs_state = self.runner.engine, has_delta or relative_groups
            self.source = Dataset(
                found, job, self.reading, engine, running, self.summary, needs_state
            )

    @property
    def is_prepared(self) -> bool:
        return self.reading.prepare is not None

    @property
    def function_names(self) -> dict[str, str]:
        """Of the `prepare` and `starts` that the episodes go through, or went through."""
        if not isinstance(self.source, Episodes):
            return self.reading.function_names
        names = {"prepare": self.source._prepare_name, "starts": self.source._starts_name}
        return {option: name for option, name in names.items() if name is not None}

    @property
    def has_starts(self) -> bool:
        return "starts" in self.function_names

    @property
    def layout(self) -> Layout:
        """The columns, from the first rows. Empty for episodes in memory."""
        return Layout() if isinstance(self.source, Episodes) else self.source.layout

    def side_columns(self) -> tuple[Column, ...]:
        """The other columns that can be summarized, with a warning for each that cannot."""
        if isinstance(self.source, Dataset):
            self._side = self.source.side_columns()
        return self._side

    def of_columns(self, columns: ColumnSpec) -> "Run":
        """A run over the same frames, of some of the `side_columns`, as they are stored."""
        assert isinstance(self.source, Dataset)
        side = {column.name: column for column in self._side}
        other = copy.copy(self)
        vars(other).pop("job", None)
        other._job, other._shards = JobSpec(columns), None
        other.source = self.source.of_columns([side[name] for name in columns.actions or ()])
        other.reading = other.source.reading
        return other

    @cached_property
    def job(self) -> JobSpec:
        """The job, with the columns that are read, and with a flag for each delta dimension."""
        names = self.layout.names if self.layout.actions else self._job.columns
        return JobSpec(names, self.layout.settle(self._job.chunk, self.is_prepared), self._job.view)

    def warn_of_odd_columns(self, chunk: ChunkSpec) -> None:
        if not self.is_prepared:  # It may have moved the dimensions.
            for doubt in column_doubts.doubts(self.layout, chunk):
                warnings.warn(doubt, stacklevel=2)

    def read(self) -> Episodes:
        """All the episodes, on the run's device, whatever memory they take."""
        device = self.running.device
        if isinstance(self.source, Episodes):
            return self.source if device == "auto" else self.source.to(device)
        place = arrays.HOST if device == "auto" else arrays.parse_device(device)
        arrays.prefer_tensors(place)
        return self.source.read(place)

    def shards(self, resume: ResumeFolder | None = None, *, finite: bool = False) -> Shards:
        """Each resume folder has its own division. Without one, the last serves again.

        With `finite`, a NaN is refused as it is read, when its file can still be named.
        """
        if self._shards is None or resume is not None:
            self._shards = None  # So that two readings are never in memory.
            self._shards = self.runner.open(self.source, self._job.chunk.horizon, finite, resume)
        return self._shards

    def report(self) -> None:
        """Warns, at the end of a run, of what it did not read, and of what it doubts."""
        if isinstance(self.source, Dataset):
            self.source.report()
