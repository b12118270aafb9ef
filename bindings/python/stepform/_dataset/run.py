"""One run over a source: what it reads, worked out once for all the work that is done on it."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TypedDict

from stepform._arguments import spec_from
from stepform._arrays import arrays
from stepform._dataset.budget import Budget
from stepform._dataset.doubts import Doubts
from stepform._dataset.mixed import Mixed
from stepform._dataset.mixture import Mixture
from stepform._dataset.resume import ResumeFolder, recorded_survey
from stepform._dataset.runner import Runner, engine_named
from stepform._dataset.shards import Shards
from stepform._dataset.source import Source
from stepform._dataset.sources import discover
from stepform._episodes import Episodes
from stepform._layout import Column, Layout
from stepform._options import ColumnSpec, Options
from stepform._record import UNKNOWN_FUNCTION, MixtureRecord
from stepform._specs import column_doubts
from stepform._specs.reading import (
    FUNCTIONS,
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
        job: Options,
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
        needs_state = bool(job.delta_names) or job.needs_state or relative_groups
        # Ray starts only once there is something to read.
        engine = functools.cache(functools.partial(engine_named, running.engine))

        def opened(source: object, summary: Summary, doubts: Doubts) -> Episodes | Source:
            if not isinstance(source, Episodes):
                found = discover(source)
                return Source(
                    found,
                    job,
                    self.reading,
                    engine(),
                    summary=summary,
                    doubts=doubts,
                    progress=running.progress,
                    needs_state=needs_state,
                    recorded=functools.partial(recorded_survey, running.resume),
                )
            if given := [name for name, value in vars(self.reading).items() if value]:
                raise TypeError(f"{', '.join(given)} can be given only with a source to read")
            return source

        self.source: Episodes | Source | Mixed = (
            Mixed(source, opened, self.summary)
            if isinstance(source, Mixture)
            else opened(source, self.summary, Doubts())
        )
        self.runner = Runner(budget, engine(), running.device)

    @property
    def mixture(self) -> MixtureRecord | None:
        return self.source.record if isinstance(self.source, Mixed) else None

    @property
    def _each_source(self) -> list[Episodes | Source]:
        source = self.source
        return [member.data for member in source.members] if isinstance(source, Mixed) else [source]

    @property
    def is_prepared(self) -> bool:
        return self.reading.prepare is not None

    @property
    def function_names(self) -> dict[str, str]:
        """Of the `prepare` and `starts` that the episodes go through, or went through."""
        each = [
            {"prepare": source._prepare_name, "starts": source._starts_name}
            if isinstance(source, Episodes)
            else self.reading.function_names
            for source in self._each_source
        ]
        names = {option: {own.get(option) for own in each} for option in FUNCTIONS}
        return {
            option: str(*found) if len(found) == 1 else UNKNOWN_FUNCTION
            for option, found in names.items()
            if found != {None}
        }

    @property
    def has_starts(self) -> bool:
        return "starts" in self.function_names

    @property
    def layout(self) -> Layout:
        """The columns, from the first rows. Empty for episodes in memory."""
        if isinstance(self.source, Source):
            return self.source.named_layout
        return Layout() if isinstance(self.source, Episodes) else self.source.layout

    def side_columns(self) -> tuple[Column, ...]:
        """The other columns that can be summarized, with a warning for each that cannot."""
        if not isinstance(self.source, Episodes):
            self._side = self.source.side_columns()
        return self._side

    def of_columns(self, columns: ColumnSpec) -> "Run":
        """A run over the same frames, of some of the `side_columns`, as they are stored."""
        assert not isinstance(self.source, Episodes)
        side = {column.name: column for column in self._side}
        other = copy.copy(self)
        vars(other).pop("job", None)
        other._job, other._shards = Options.of(vars(columns)), None
        other.source = self.source.of_columns([side[name] for name in columns.actions or ()])
        other.reading = dataclasses.replace(self.reading, prepare=None, starts=None)
        return other

    @cached_property
    def job(self) -> Options:
        """The job, with the columns that are read, and with a flag for each delta dimension."""

        def settle(layout: Layout) -> Options:
            names = layout.names if layout.actions else self._job.columns
            return layout.paired(self._job, self.is_prepared).changed(**vars(names))

        return (
            self.source.settled(settle) if isinstance(self.source, Mixed) else settle(self.layout)
        )

    def warn_of_odd_columns(self, chunk: Options) -> None:
        if self.is_prepared:  # It may have moved the dimensions.
            return
        layouts = self.source.layouts.values() if isinstance(self.source, Mixed) else [self.layout]
        for doubt in dict.fromkeys(d for own in layouts for d in column_doubts.doubts(own, chunk)):
            warnings.warn(doubt, stacklevel=2)

    def read(self) -> Episodes:
        """All the episodes, on the run's device, whatever memory they take. A mixture's first."""
        device, source = self.running.device, self._each_source[0]
        if isinstance(source, Episodes):
            return source if device == "auto" else source.to(device)
        place = arrays.HOST if device == "auto" else arrays.parse_device(device)
        arrays.prefer_tensors(place)
        return source.read(place)

    def shards(self, resume: ResumeFolder | None = None, *, finite: bool = False) -> Shards:
        """Each resume folder has its own division. Without one, the last serves again.

        With `finite`, a NaN is refused as it is read, when its file can still be named.
        """
        if self._shards is None or resume is not None:
            self._shards = None  # So that two readings are never in memory.
            self._shards = self.runner.open(self.source, self._job.horizon, finite, resume)
        return self._shards

    def report(self) -> None:
        """Warns, at the end of a run, of what it did not read, and of what it doubts."""
        if not isinstance(self.source, Episodes):
            for reason in self.summary.skipped.values():
                warnings.warn(f"left out {reason}", stacklevel=3)
            self.source.doubts.warn()
