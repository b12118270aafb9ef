"""One source of a dataset: files and streams whose frames are pooled."""

import copy
import dataclasses
import functools
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

from stepform._core import DataError
from stepform._dataset import episode_numbers, first_rows
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.contents import Contents
from stepform._dataset.decode import Piece
from stepform._dataset.doubts import Doubt, Doubts
from stepform._dataset.engines import Engine
from stepform._dataset.first_rows import FirstRows
from stepform._dataset.groups import NamedGroups
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.layout import Metadata
from stepform._dataset.progress import progress_bar
from stepform._dataset.reading import Loaded, Reading
from stepform._dataset.side_columns import SideCheck, usable
from stepform._dataset.sources import File, Sources, check_unchanged
from stepform._dataset.spill import KEY_BYTES, Spill, repeated_rows
from stepform._dataset.survey import EpisodeSet, Survey
from stepform._dataset.surveyor import Surveyor, own_columns
from stepform._episodes import Episodes
from stepform._layout import Column, Layout
from stepform._messages import option, ranges
from stepform._options import ColumnSpec, Options
from stepform.corpus import Summary

# Decoding so few rows again takes less than a tenth of a second.
_LEAST_REPEATED_ROWS = 1 << 17

# The files' contents as a resume folder has them, and the columns that were read then, if known.
Recorded: TypeAlias = "Callable[[Source], tuple[list[Contents], ColumnSpec | None] | None]"


class Source:
    def __init__(
        self,
        sources: Sources,
        job: Options,
        reading: ReadSpec,
        engine: Engine,
        *,
        summary: Summary,
        doubts: Doubts,
        progress: bool = False,
        needs_state: bool = False,
        like: Layout | None = None,
        recorded: Recorded = lambda source: None,
    ) -> None:
        """`like` is the layout to conform to. `recorded` looks up an earlier run's survey."""
        self._like = like
        self.sources = sources
        self._metadata = Metadata(sources.corpora)
        self._picked: Layout | None = None
        if named := NamedGroups.among(job.columns, self._metadata.groups):
            job, plain = job.changed(**vars(named.columns)), ReadSpec(skip_bad=reading.skip_bad)
            whole = Source(
                sources,
                Options.of(vars(job.columns)),
                plain,
                engine,
                summary=Summary(),
                doubts=Doubts(),
            )
            self._picked, picking = named.picked(whole.layout, reading.prepare)
            reading = dataclasses.replace(reading, prepare=picking)
        self.job = job
        self.reading = reading
        self.summary = summary
        self.doubts = doubts
        self._choice = ColumnChoice(job.columns, self._metadata.groups, needs_state)
        # A stream may have the episodes that the files lack.
        of_files = dataclasses.replace(reading, episodes=None) if sources.streams else reading
        self._surveyor = Surveyor(sources.files, of_files, job.chunk, engine, progress)
        self._recorded = recorded
        self._survey: Survey | None = None
        self._first_piece: Piece | None = None  # Decoded for its first rows, and not yet read.
        self._has_read = False

    @cached_property
    def _first(self) -> FirstRows:
        files, choice = self.sources.files, self._choice
        columns = None
        if self.reading.skip_bad:
            columns, survey = self._recorded_survey() or self._surveyor.survey_skipping(choice)
            files = self._adopt(survey).files
        first = None
        for file in files:
            if found := first_rows.of_file(file, columns or choice):
                first, self._first_piece = found
                break
        first = first or first_rows.of_streams(self.sources.streams, choice)
        if first is None:
            names = [file.unit.name for file in files] + [s.name for s in self.sources.streams]
            raise DataError(f"{names[0]}: " * (len(names) == 1) + "there are no frames")
        self._metadata.warn_of_disagreements(self._metadata.layout(first))
        episode_numbers.warn_of_doubts(first, files, self.reading.episodes)
        return first

    @property
    def columns(self) -> Columns:
        return self._first.columns

    @cached_property
    def layout(self) -> Layout:
        return self._metadata.layout(self._first)

    @property
    def named_layout(self) -> Layout:
        """Of the columns that the job names, which may be joint groups inside the stored ones."""
        return self._picked or self.layout

    def _recorded_survey(self) -> tuple[Columns | None, Survey] | None:
        """So that a run that is often killed need not check every file each time."""
        if (recorded := self._recorded(self)) is None:
            return None
        survey = self._surveyor.assembled(iter(recorded[0]))
        for columns in own_columns(survey.files, self._choice, {}):
            if recorded[1] in (None, ColumnSpec(columns.actions, columns.state)):
                return columns, survey
        return None

    def surveyed(self, contents: Iterable[Contents] | None = None) -> Survey:
        """Looks into the files once, unless their `contents` are known from an earlier run."""
        columns = self.columns
        if contents is not None:
            return self._adopt(self._surveyor.assembled(iter(contents)))
        return self._survey or self._adopt(self._surveyor.survey(columns))

    def _adopt(self, survey: Survey) -> Survey:
        self._survey, self._first_piece = survey, None
        self._count(survey.summary, survey.records)
        if survey.summary.frames != self.reading.max_frames:
            asked = set(self._surveyor.reading.episodes or ())
            if absent := sorted(asked.difference(episode for _, episode in survey.frames)):
                self.doubts.add(
                    [Doubt("absent_episodes", f"episodes {ranges(absent)} were not found")]
                )
        if not survey.frames and not self.sources.streams:
            raise DataError("; ".join(["there are no frames", *self.summary.skipped.values()][:4]))
        return survey

    def _count(self, summary: Summary, records: Counter[str]) -> None:
        vars(self.summary).update(vars(summary), skipped=dict(summary.skipped))
        if self.reading.episodes is None and self.reading.max_frames != summary.frames:
            files = self.sources.files
            held = {file.corpus.id: records[file.corpus.id] for file in files}
            for file in files if summary.skipped else ():
                if file.unit.name in summary.skipped:  # It has been told of already.
                    held.pop(file.corpus.id, None)
            self.doubts.add(self._metadata.doubt_counts(held))

    def part(self, files: Sequence[File], episodes: Sequence[int] | None, finite: bool) -> Reading:
        """`prepare` may remove what is not finite."""
        prepare, starts = self.reading.prepare, self.reading.starts
        finite = finite and prepare is None
        return Reading(files, self.columns, episodes, prepare, finite, starts=starts)

    def divide(self, most_frames: int, finite: bool) -> list[tuple[int, Callable[[], Loaded]]]:
        """Sets of whole episodes, in order: each one's frames, and what loads it."""
        survey = self.surveyed()
        parts = list(survey.divide(survey.frames, most_frames))
        return list(zip((p.frames for p in parts), self.loaders(parts, finite), strict=True))

    def in_parts(self, frames: int, finite: bool) -> Iterator[Callable[[], Loaded]]:
        """What loads each run of about so many frames, in order, straight from the files."""
        survey = self.surveyed()
        parts = survey.divide(survey.frames, frames)
        return (self.part(p.files, p.episodes, finite).load for p in parts)

    def sample(self, frames: int, worth: int) -> list[Callable[[], Loaded]]:
        """What loads about `frames` frames, for a part of the cost of reading `worth` frames."""
        survey = self.surveyed()
        parts = survey.divide(survey.stretches(frames, worth), survey.summary.frames)
        return [self.part(p.files, p.episodes, False).load for p in parts]

    def loaders(self, parts: Sequence[EpisodeSet], finite: bool) -> list[Callable[[], Loaded]]:
        """For each of the surveyed `parts`, what loads it."""
        # A temporary file is of use only to tasks in this process.
        if self._surveyor.engine.is_local and (spilled := self._spilled(parts, finite)):
            return [functools.partial(spilled.load, number) for number in range(len(parts))]
        return [
            dataclasses.replace(self.part(p.files, p.episodes, finite), frames=p.frames).load
            for p in parts
        ]

    def _spilled(self, parts: Sequence[EpisodeSet], finite: bool) -> Spill | None:
        """The `parts` on disk, if reading each from the files would cost much more."""
        survey = self.surveyed()
        frames = survey.summary.frames
        if repeated_rows(parts) <= max(frames // 2, _LEAST_REPEATED_ROWS):
            return None
        size = frames * (
            4 * (self.layout.width("actions") + self.layout.width("state")) + KEY_BYTES
        )
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
            warnings.warn(
                f"{folder} has no room to sort {size / 1e6:,.0f} MB of rows into shards, so the "
                f"files are decoded many times: set TMPDIR, or raise {option('memory')}",
                stacklevel=2,
            )
            return None
        is_cut = self.reading.episodes is not None
        episodes = [episode for _, episode in survey.frames] if is_cut else None
        files = survey.holding_files
        size = sum(file.size for file in files)
        with progress_bar(self._surveyor.progress, "Sorting", size, "B") as advance:
            return Spill(self.part(files, episodes, finite), parts, advance)

    def read(self, device: int, finite: bool = False, most_frames: int | None = None) -> Episodes:
        """All of it. Raises OverBudgetError as soon as that is more than `most_frames`."""
        spec, streams = self.reading, self.sources.streams
        files, episodes = self.sources.files, None if spec.episodes is None else [*spec.episodes]
        _ = self.columns  # Under `skip_bad` they come with a survey.
        survey = self.surveyed() if spec.max_frames is not None else self._survey
        if survey is not None:
            files = survey.files
            if episodes is not None and not streams:
                episodes = [episode for _, episode in survey.frames]  # Some may have been cut.
        reading = dataclasses.replace(
            self.part(files, episodes, finite), streams=streams, max_frames=spec.max_frames
        )
        first, self._first_piece = self._first_piece, None
        size = sum(file.size for file in files)
        with progress_bar(self._surveyor.progress, "Reading", size, "B") as advance:
            loaded = reading.load(device, advance, most_frames, first)
        if self._has_read or survey is not None:
            check_unchanged(files)
        self._has_read = True
        if survey is None:
            self._count(loaded.summary, loaded.records)
        self.summary.frames = loaded.summary.frames
        self.doubts.add(loaded.doubts)
        loaded.episodes._index_is_lost |= loaded.episodes._index is None and bool(
            self.summary.skipped
        )
        return loaded.episodes

    def side_columns(self) -> tuple[Column, ...]:
        columns, spec = self.columns, self.reading
        if self.sources.streams:
            warnings.warn(
                "left out every column but the actions and the state: a stream is read only once",
                stacklevel=2,
            )
            return ()
        is_cut = spec.episodes is not None or spec.max_frames is not None
        survey = self.surveyed() if is_cut else self._survey
        files = self.sources.files
        if survey is not None:
            files = survey.holding_files
        episodes = None if spec.episodes is None else [*spec.episodes]
        excluded = {*columns.names, *self._metadata.pictures()}
        verdicts = self._surveyor.engine.map_in_order(SideCheck(columns, episodes, excluded), files)
        shapes, faults = usable(
            (file.unit.name, found)
            for file, found in zip(files, verdicts, strict=True)
            if found is not None
        )
        for name, fault in faults.items():
            warn_of_left_out_column(name, fault)
        return tuple(self._metadata.column(name, shape) for name, shape in shapes.items())

    def of_columns(self, columns: Sequence[Column]) -> "Source":
        """The same frames of the same files, with these as their actions, as they are stored."""
        main, other = self._first, copy.copy(self)
        names = Columns(tuple(c.name for c in columns), beside=main.columns.names)
        other._first = dataclasses.replace(
            main, columns=names, shapes={c.name: c.shape for c in columns}
        )
        other.layout, other._picked = self._metadata.layout(other._first), None
        other._choice = ColumnChoice(ColumnSpec(names.actions, ()))
        other.job = Options.of(vars(other._choice.asked))
        other.reading = dataclasses.replace(self.reading, prepare=None, starts=None)
        other._first_piece, other._has_read = None, True
        return other


def warn_of_left_out_column(name: str, fault: str) -> None:
    warnings.warn(f"left out column '{name}': {fault}", stacklevel=2)
