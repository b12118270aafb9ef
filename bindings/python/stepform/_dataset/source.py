"""One source of a dataset: files and streams whose frames are pooled."""

import copy
import functools
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias, cast

import numpy as np

from stepform._core import MAX_WIDTH, DataError, FrameCost
from stepform._dataset.columns import ColumnChoice, Columns, Metadata
from stepform._dataset.decode import FirstRows, first_rows, is_read_by_column
from stepform._dataset.engines import Engine, progress_bar
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.reading import EpisodeSet, Loader, Reading, Spill
from stepform._dataset.sources import File, Sources, Stream, check_numbers, check_unchanged
from stepform._dataset.surveyor import SideCheck, Survey, Surveyor, each_first_rows, usable
from stepform._episodes import Episodes
from stepform._layout import Column, Layout
from stepform._messages import logger, option, ranges
from stepform._options import ColumnSpec, Options
from stepform._system.json_files import Json
from stepform.corpus import Summary

# Decoding so few rows again takes less than a tenth of a second.
_LEAST_REPEATED_ROWS = 1 << 17
_KEY_BYTES = 48  # What a spill's file takes for a frame, beside its values.
_MOST_GROWTH = 1000  # The reader refuses more.
_MORE_FILES = 8  # That are looked into for a rate.

Load: TypeAlias = Callable[[], Episodes]


class Source:
    """Reads, surveys and divides them, with their joints in the order of the layout in `like`.

    `like` also has what messages call that layout. `recorded` looks up an earlier run's plan.
    """

    def __init__(
        self,
        sources: Sources,
        options: Options,
        reading: ReadSpec,
        engine: Engine,
        progress: bool,
        needs_state: bool,
        like: tuple[Layout, str],
        recorded: "Callable[[Source], Json]",
    ) -> None:
        self.sources, self.options, self.reading = sources, options, reading
        self.summary, self.paired = Summary(), options  # The dataset pairs its joints by name.
        self._metadata = Metadata(sources.owners, cast(float | None, reading.source_fps))
        self._choice = self._metadata.choice(options, needs_state)
        # A stream may have the episodes that the files lack.
        of_files = replace(reading, episodes=None) if sources.streams else reading
        self._surveyor = Surveyor(sources.files, of_files, engine, progress)
        self._like, self._recorded = like, recorded
        self._survey: Survey | None = None
        self._has_read = False

    @cached_property
    def _first(self) -> FirstRows:
        files, streams = self.sources.files, self.sources.streams
        choice: ColumnChoice | Columns = self._choice
        if self.reading.skip_bad:
            columns, survey = self._recorded_survey() or self._surveyor.survey_skipping(
                self._choice, self._planned
            )
            files = self._adopt(survey).files
            choice = columns if survey.frames else choice
        each: list[File | Stream] = [*files, *streams]
        firsts = ((data, rows) for data in each if (rows := first_rows(data, choice)))
        data, first = next(firsts, (None, None))
        if first is None:
            names = [file.unit.name for file in files] + [stream.name for stream in streams]
            where = f"{names[0]}: " if len(names) == 1 else ""
            raise DataError(f"{where}there are no frames")
        if self.reading.episodes is not None and not first.is_numbered:
            check_numbers(self.sources.files, self.reading.episodes, self.options.accept)
        fps = first.layout.fps
        if isinstance(data, File) and data.owner.id in self._metadata.rates:
            fps = None
        elif not fps and "timestamp" in first.layout.available:  # Its episodes may be too short.
            with suppress(DataError):
                later = (rows.layout.fps for _, rows in itertools.islice(firsts, _MORE_FILES))
                fps = next(filter(None, later), None)
        first.layout = replace(first.layout, fps=fps)
        return first

    def _planned(self, first: FirstRows) -> Reading:
        layout, orders = self._metadata.pooled(first.layout, self.options, *self._like)
        prepare, starts, rates = self.reading.prepare, self.reading.starts, self._metadata.rates
        has_room = 2 * max(layout.width("actions"), layout.width("state")) <= MAX_WIDTH
        rounds = prepare is not None and first.is_finer_than_float32 and has_room
        return Reading(first.columns, self.options, layout, orders, rates, prepare, starts, rounds)

    @cached_property
    def plan(self) -> Reading:
        """How any of its files are read."""
        return self._planned(self._first)

    @property
    def first_sample(self) -> Episodes | None:
        return self._first.sample

    @property
    def layout(self) -> Layout:
        """The columns that the job names, as the episodes have them before `prepare`."""
        return self.plan.layout

    @property
    def cost(self) -> FrameCost:
        values = self.layout.width("actions") + self.layout.width("state")
        fps, rates = self.options.fps or 0, [self._first.layout.fps, *self.plan.rates.values()]
        growth = min(fps / min(filter(None, rates), default=fps or 1), _MOST_GROWTH)
        return FrameCost(values * (1 + self.plan.keeps_rounding), bool(self.plan.prepare), growth)

    def _recalled(self, plan: Json) -> Survey:
        left_out = {(dataset, number): why for dataset, number, why in plan["findings"]["left_out"]}
        return self._surveyor.of(plan["findings"]["files"], left_out)

    def _recorded_survey(self) -> tuple[Columns, Survey] | None:
        """An earlier run's, so that a run that is often killed need not check every file again."""
        if plan := self._recorded(self):
            survey = self._recalled(plan)
            for first in each_first_rows(survey.files, self._choice, {}):
                if self._planned(first).layout.names == ColumnSpec(**plan["columns"]):
                    return first.columns, survey
        return None

    def recall_survey(self) -> bool:
        """Whether an earlier run has recorded what the files hold. If so, that is the survey."""
        if (plan := self._recorded(self)) and self._survey is None:
            self._adopt(self._recalled(plan))
        return bool(plan)

    def surveyed(self) -> Survey:
        """What the files hold. They are looked into once."""
        reading = self.plan  # Under `skip_bad` it comes with a survey.
        self._first.piece = None
        return self._survey or self._adopt(self._surveyor.survey(reading))

    def _adopt(self, survey: Survey) -> Survey:
        frames, skipped, asked = survey.frames, survey.skipped, self._surveyor.spec.episodes
        if asked is not None and frames != self.reading.max_frames:
            absent = np.setdiff1d(np.array([*asked], np.int64), survey.numbers).tolist()
            if absent and not skipped:
                raise DataError(
                    f"episode {absent[0]} was asked for, but the data has no such episode"
                )
            if absent:
                logger.warning("episodes %s are absent, or were left out", ranges(absent))
        if not frames and not self.sources.streams:
            raise DataError("; ".join(["there are no frames", *skipped.values()][:4]))
        summary = Summary(len(survey.files), frames, survey.malformed, survey.declined, skipped)
        summary.skipped_episodes = [(*key, why) for key, why in survey.left_out.items()]
        self._count(summary, survey.records)
        self._survey = survey
        return survey

    def _count(self, summary: Summary, records: Mapping[str, int]) -> None:
        vars(self.summary).update(vars(summary))
        if self.reading.episodes is None and self.reading.max_frames != summary.frames:
            held = {corpus.id: records.get(corpus.id, 0) for corpus in self.sources.corpora}
            for file in self.sources.files if summary.skipped else ():
                if file.unit.name in summary.skipped:
                    held.pop(file.corpus.id, None)
            self._metadata.check_counts(held, self.options.accept)

    def _part(
        self, files: Sequence[File], episodes: Iterable[int] | None, frames: int | None = None
    ) -> Reading:
        is_selection = self.reading.episodes is not None or bool(self.summary.skipped)
        whole = replace(self.plan, options=self.paired, is_selection=is_selection)
        return replace(whole, files=files, episodes=episodes, frames=frames)

    def divide(self, most_frames: int) -> list[tuple[int, Load]]:
        """Sets of whole episodes, in order: each one's frames, and what loads it."""
        parts = self.surveyed().divide(most_frames)
        # A temporary file is of use only to tasks in this process.
        if self._surveyor.engine.is_local and (spill := self._spilled(parts, most_frames)):
            return [(p[2], functools.partial(spill.load, n)) for n, p in enumerate(parts)]
        return [(part[2], self._part(*part).load) for part in parts]

    def first_parts(self, frames: int) -> Iterator[Episodes]:
        """The first episodes, straight from the files, until they have so many frames."""
        for part in self.surveyed().divide(frames):
            yield (episodes := self._part(*part).load())
            if (frames := frames - episodes.num_frames) <= 0:
                return

    def sample(self, frames: int, worth: int) -> list[Load]:
        """What loads about `frames` frames, for a part of the cost of reading `worth` frames."""
        survey = self.surveyed()
        parts = survey.divide(survey.frames, survey.stretches(frames, worth))
        return [self._part(*part).load for part in parts]

    def _spilled(self, parts: Sequence[EpisodeSet], most_frames: int) -> Spill | None:
        """The `parts` on disk, if reading each from the files would cost much more."""
        survey = self.surveyed()
        repeated = survey.repeated_rows(most_frames, _row_groups)
        if repeated <= max(survey.frames // 2, _LEAST_REPEATED_ROWS):
            return None
        size = survey.frames * (4 * self.cost.values + _KEY_BYTES)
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
        reading = replace(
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
        check = SideCheck(columns, spec.episodes, {*columns.all_names, *self._metadata.pictures()})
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
        accept = (*self.options.accept, "precision", "held_rows")  # They are only summarized.
        chosen = Columns(names, accept=accept, beside=main.columns.all_names)
        other._first = FirstRows(chosen, Layout(tuple(columns), (), main.layout.available))
        other.options = other.paired = Options(names, ()).taking(self.options, ("fps", "accept"))
        other.reading = replace(self.reading, prepare=None, starts=None)
        other._like, other._has_read = (Layout(tuple(columns)), "the other sources"), True
        vars(other).pop("plan", None)
        return other


def _row_groups(file: File) -> Sequence[object]:
    reader = file.corpus.reader_for(file.unit)
    return reader._row_groups(file.local_path(), file.unit.name) if is_read_by_column(file) else ()
