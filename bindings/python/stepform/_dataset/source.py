"""One source of a dataset: files and streams whose frames are pooled."""

import copy
import dataclasses
import functools
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from stepform._core import MAX_WIDTH, DataError
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.decode import FirstRows, first_rows
from stepform._dataset.engines import Engine
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.metadata import Metadata
from stepform._dataset.progress import progress_bar
from stepform._dataset.reading import Loader, Reading
from stepform._dataset.side_columns import SideCheck, usable
from stepform._dataset.sources import File, Sources, Stream, check_numbers, check_unchanged
from stepform._dataset.spill import KEY_BYTES, Spill, repeated_rows
from stepform._dataset.survey import EpisodeSet, Survey
from stepform._dataset.surveyor import Surveyor, each_first_rows
from stepform._episodes import Episodes
from stepform._layout import Column, Layout
from stepform._messages import logger, option, ranges
from stepform._options import ColumnSpec, Options
from stepform._system.json_files import Json
from stepform.corpus import Summary

# Decoding so few rows again takes less than a tenth of a second.
_LEAST_REPEATED_ROWS = 1 << 17

Load: TypeAlias = Callable[[], Episodes]
# The survey that a resume folder has, and the columns that were read then.
Recorded: TypeAlias = "Callable[[Source], tuple[Json, ColumnSpec] | None]"


class Source:
    """Puts its joints in the order of `like`. `recorded` looks up an earlier run's survey."""

    def __init__(
        self,
        sources: Sources,
        job: Options,
        reading: ReadSpec,
        engine: Engine,
        *,
        progress: bool = False,
        needs_state: bool = False,
        like: Layout | None = None,
        like_name: str = "the recipe",
        recorded: Recorded = lambda source: None,
    ) -> None:
        self.sources, self.job, self.reading = sources, job, reading
        self.summary = Summary()
        self._like = like or Layout(), like_name
        self._metadata = metadata = Metadata(sources.corpora)
        asked = metadata.stored_columns(job.columns)
        self._choice = ColumnChoice(asked, job.accept, metadata.groups, needs_state)
        # A stream may have the episodes that the files lack.
        of_files = dataclasses.replace(reading, episodes=None) if sources.streams else reading
        self._surveyor = Surveyor(sources.files, of_files, job.chunk, engine, progress)
        self._recorded = recorded
        self._survey: Survey | None = None
        self._has_read = False

    @cached_property
    def _first(self) -> FirstRows:
        files, streams = self.sources.files, self.sources.streams
        choice: ColumnChoice | Columns = self._choice
        if self.reading.skip_bad:
            columns, survey = self._recorded_survey() or self._surveyor.survey_skipping(
                self._choice, lambda first: self._planned(first)[1]
            )
            files = self._adopt(survey).files
            choice = columns if survey.summary.frames else choice
        each: list[File | Stream] = [*files, *streams]
        if (first := next(filter(None, (first_rows(d, choice) for d in each)), None)) is None:
            names = [file.unit.name for file in files] + [stream.name for stream in streams]
            raise DataError(f"{names[0]}: " * (len(names) == 1) + "there are no frames")
        if self.reading.episodes is not None and not first.is_numbered:
            check_numbers(self.sources.files, self.reading.episodes, self.job.accept)
        return first

    def _planned(self, first: FirstRows) -> tuple[Layout, Reading]:
        layout, orders = self._metadata.pooled(first, self.job, *self._like)
        prepare, starts = self.reading.prepare, self.reading.starts
        has_room = 2 * max(layout.width("actions"), layout.width("state")) <= MAX_WIDTH
        keeps_rounding = prepare is not None and first.is_finer_than_float32 and has_room
        hold_window = self.job.hold_window
        return layout, Reading(first.columns, orders, prepare, starts, keeps_rounding, hold_window)

    @cached_property
    def _plan(self) -> tuple[Layout, Reading]:
        return self._planned(self._first)

    @property
    def layout(self) -> Layout:
        """The columns that the job names, as the episodes have them before `prepare`."""
        return self._plan[0]

    @property
    def frame_values(self) -> int:
        """The float32 values that a frame takes while it is read."""
        values = self.layout.width("actions") + self.layout.width("state")
        return 2 * values if self._plan[1].keeps_rounding else values

    def _recorded_survey(self) -> tuple[Columns, Survey] | None:
        """An earlier run's, so that a run that is often killed need not check every file again."""
        if (recorded := self._recorded(self)) is None:
            return None
        survey = Survey.from_plain(self.sources.files, recorded[0], self._surveyor.spec)
        for first in each_first_rows(survey.files, self._choice, {}):
            if self._planned(first)[0].names == recorded[1]:
                return first.columns, survey
        return None

    def surveyed(self, recorded: Json = None) -> Survey:
        """Looks into the files once, unless an earlier run has `recorded` what they hold."""
        reading = self._plan[1]  # Under `skip_bad` it comes with a survey.
        if self._survey is None and recorded is not None:
            self._adopt(Survey.from_plain(self.sources.files, recorded, self._surveyor.spec))
        self._first.piece = None
        return self._survey or self._adopt(self._surveyor.survey(reading))

    def _adopt(self, survey: Survey) -> Survey:
        summary, asked = survey.summary, self._surveyor.spec.episodes
        if asked is not None and summary.frames != self.reading.max_frames:
            absent = np.setdiff1d(np.array([*asked], np.int64), survey.numbers).tolist()
            if absent and not summary.skipped:
                raise DataError(
                    f"episode {absent[0]} was asked for, but the data has no such episode"
                )
            if absent:
                logger.warning("episodes %s are absent, or were left out", ranges(absent))
        if not summary.frames and not self.sources.streams:
            raise DataError("; ".join(["there are no frames", *summary.skipped.values()][:4]))
        self._count(summary, survey.records)
        self._survey = survey
        return survey

    def _count(self, summary: Summary, records: Counter[str]) -> None:
        vars(self.summary).update(vars(summary), skipped=dict(summary.skipped))
        if self.reading.episodes is None and self.reading.max_frames != summary.frames:
            files = self.sources.files
            uncounted = {file.corpus.id for file in files if file.unit.name in summary.skipped}
            held = {key: records[key] for key in {file.corpus.id for file in files} - uncounted}
            self._metadata.check_counts(held, self.job.accept)

    def _part(
        self, files: Sequence[File], episodes: Iterable[int] | None, frames: int | None = None
    ) -> Reading:
        return dataclasses.replace(self._plan[1], files=files, episodes=episodes, frames=frames)

    def divide(self, most_frames: int) -> list[tuple[int, Load]]:
        """Sets of whole episodes, in order: each one's frames, and what loads it."""
        parts = list(self.surveyed().divide(most_frames))
        # A temporary file is of use only to tasks in this process.
        if self._surveyor.engine.is_local and (spill := self._spilled(parts)):
            return [(p.frames, functools.partial(spill.load, n)) for n, p in enumerate(parts)]
        return [(part.frames, self._part(*part).load) for part in parts]

    def in_parts(self, frames: int) -> Iterator[Load]:
        """What loads each run of about so many frames, in order, straight from the files."""
        return (self._part(*part).load for part in self.surveyed().divide(frames))

    def sample(self, frames: int, worth: int) -> list[Load]:
        """What loads about `frames` frames, for a part of the cost of reading `worth` frames."""
        survey = self.surveyed()
        parts = survey.divide(survey.summary.frames, survey.stretches(frames, worth))
        return [self._part(*part).load for part in parts]

    def _spilled(self, parts: Sequence[EpisodeSet]) -> Spill | None:
        """The `parts` on disk, if reading each from the files would cost much more."""
        survey = self.surveyed()
        frames = survey.summary.frames
        if repeated_rows(parts) <= max(frames // 2, _LEAST_REPEATED_ROWS):
            return None
        size = frames * (4 * self.frame_values + KEY_BYTES)
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
            logger.info(
                f"{folder} has no room to sort {size / 1e6:,.0f} MB of rows into shards, so the "
                f"files are decoded many times: set TMPDIR, or raise {option('memory')}"
            )
            return None
        files = survey.holding_files
        size = sum(file.size for file in files)
        with progress_bar(self._surveyor.progress, "Sorting", size, "B") as advance:
            episodes = None if self.reading.episodes is None else survey.numbers
            return Spill(self._part(files, episodes), parts, advance)

    def read(self, device: int, finite: bool = False, most_frames: int | None = None) -> Episodes:
        """All of it. Raises OverBudgetError as soon as that is more than `most_frames`.

        With `finite`, it refuses a NaN or an infinity that would reach a chunk.
        """
        spec, streams = self.reading, self.sources.streams
        files, episodes = self.sources.files, spec.episodes
        piece, self._first.piece = self._first.piece, None
        if (survey := self.surveyed() if spec.max_frames else self._survey) is not None:
            files = survey.files
            if episodes is not None and not streams:
                episodes = survey.numbers  # Some may have been cut off, or left out.
        reading = dataclasses.replace(
            self._part(files, episodes), finite=finite, streams=streams, max_frames=spec.max_frames
        )
        loader, size = Loader(reading, device, most_frames), sum(file.size for file in files)
        with progress_bar(self._surveyor.progress, "Reading", size, "B") as advance:
            found = loader.fill(advance, piece).finish()
        if self._has_read or survey is not None:
            check_unchanged(files)
        self._has_read = True
        if survey is None:
            self._count(loader.summary, loader.records)
        self.summary.frames = loader.summary.frames
        found._index_is_lost |= found._index is None and bool(self.summary.skipped)
        return found

    def side_columns(self) -> tuple[Column, ...]:
        """The other numeric columns that can be summarized. The log says why the rest cannot."""
        columns, spec = self._first.columns, self.reading
        if self.sources.streams:
            logger.info("left out all but the actions and the state: a stream is read only once")
            return ()
        is_cut = spec.episodes is not None or spec.max_frames is not None
        survey = self.surveyed() if is_cut else self._survey
        files = self.sources.files if survey is None else survey.holding_files
        episodes = None if spec.episodes is None else {*spec.episodes}
        check = SideCheck(columns, episodes, {*columns.all_names, *self._metadata.pictures()})
        verdicts = zip(files, self._surveyor.engine.map_in_order(check, files), strict=True)
        shapes, faults = usable((f.unit.name, found) for f, found in verdicts if found is not None)
        kept: list[Column] = []
        for name, shape in shapes.items():
            try:
                kept += self.of_columns([Column(name, shape)]).layout.actions
            except DataError as error:  # Pooled datasets give it other joints.
                faults[name] = str(error)
        for name, fault in faults.items():
            logger.info("left out column '%s': %s", name, fault)
        return tuple(kept)

    def of_columns(self, columns: Sequence[Column]) -> "Source":
        """The same frames of the same files, with these as their actions, as they are stored."""
        main, other = self._first, copy.copy(self)
        names = tuple(column.name for column in columns)
        accept = (*self.job.accept, "precision")  # Only summaries are made of them.
        chosen = Columns(names, accept=accept, beside=main.columns.all_names)
        other._first = FirstRows(chosen, main.available, {c.name: c.shape for c in columns})
        other.job = Options(names, (), accept=self.job.accept)
        other.reading = dataclasses.replace(self.reading, prepare=None, starts=None)
        other._like, other._has_read = (Layout(tuple(columns)), "the other sources"), True
        vars(other).pop("_plan", None)
        return other
