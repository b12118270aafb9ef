"""The two kinds of a dataset's sources: `Files` that are read, and `Given` episodes."""

import copy
import itertools
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np

from stepform import _core
from stepform._arguments import ROLES
from stepform._arrays.arrays import HOST, as_kind_of, to_numpy
from stepform._core import (
    MAX_WIDTH,
    Column,
    DataError,
    Division,
    FrameCost,
    Layout,
    available_memory,
)
from stepform._dataset.columns import ColumnChoice, Columns, Metadata
from stepform._dataset.decode import FirstRows, first_rows, is_read_by_column
from stepform._dataset.engines import Engine, progress_bar
from stepform._dataset.keywords import ReadSpec, RunSpec
from stepform._dataset.reading import Load, Loader, OverBudgetError, Reading, spilled
from stepform._dataset.sources import File, Sources, Stream, check_numbers, check_unchanged
from stepform._dataset.surveyor import Shape, SideCheck, Survey, Surveyor, usable
from stepform._episodes import Episodes, joined, resampled, summed_steps
from stepform._messages import logger, option, printable
from stepform._options import Options
from stepform._system.json_files import Json
from stepform.corpus import Summary

# Decoding so few rows again takes less than a tenth of a second.
_LEAST_REPEATED_ROWS = 1 << 17
_MORE_FILES = 8  # That are looked into for a rate.


@dataclass(eq=False)
class _Weighted:
    name: str  # Empty, unless it is one of a mixture's.
    share: float
    options: Options
    reading: ReadSpec
    like: Layout | None  # Its joints are put in this order.
    like_name: str


@dataclass(eq=False)
class Given(_Weighted):
    """Episodes in memory. They keep their layout only if it has the columns that are named."""

    held: Episodes
    users_code, can_be_read_again = (), False

    def __post_init__(self) -> None:
        if given := [n for n, value in vars(self.reading).items() if value and n != "source_fps"]:
            raise TypeError(f"{', '.join(given)} can be given only with a source to read")
        held = self.held = copy.copy(self.held)
        self.widths, self.is_pooled = held._widths, held.dataset_index is not None
        self.function_names = {"prepare": held._prepare_name, "starts": held._starts_name}
        self._rate = held._fps or (held._layout or Layout()).fps
        probe = held._probes.get("prepare")
        if self.options.fps not in (None, self._rate) and probe and probe.changes_rate:
            self._rate = None
        # Their arrays may have been replaced since they were read.
        layout = held._present_layout if held._prepare_name is None else held._layout
        self.layout = held._layout = layout and self._conform(layout)

    def _conform(self, layout: Layout) -> Layout | None:
        held, name, like = (
            self.held,
            self.name or "the Episodes object",
            (self.like, self.like_name),
        )
        is_prepared = held._prepare_name is not None
        kept, orders = _core.conform_episodes(layout, is_prepared, name, *like, self.options)
        for role, order in orders.items():
            values = getattr(held, role)
            if role == "actions" and held._summing:
                moved = {place for place, stored in enumerate(order) if stored in held._summing[0]}
                held._summing = moved, *held._summing[1:]
            setattr(held, role, as_kind_of(np.take(to_numpy(values), order, axis=1), values))
        return kept

    def pair(self, options: Options) -> None:
        rate = self._rate or cast(float | None, self.reading.source_fps)
        self.held = summed_steps(resampled(self.held, rate, options), options)
        self.summary = Summary(frames=self.held.num_frames)


@dataclass(eq=False)
class Files(_Weighted):
    """Files and streams, whose frames are pooled. Once read whole for a job, they are `held`."""

    found: Sources
    running: RunSpec
    engine: Engine
    needs_state: bool
    plan_name: str
    recorded: "Callable[[Files], Json]"  # It looks up an earlier run's plan.
    held: Episodes | None = None

    def __post_init__(self) -> None:
        found, reading = self.found, self.reading
        self.summary, self.paired, self.size = Summary(), self.options, _size_of(found.files)
        self.can_be_read_again, self.is_pooled = not found.streams, len(found.owners) > 1
        self.function_names = reading.function_names
        # What messages call the user's own code that its values come through.
        corpus = ["the corpus"] if found.has_users_corpus else []
        self.users_code = [*map(option, reading.functions), *corpus]
        self._metadata = Metadata(found.owners, cast(float | None, reading.source_fps))
        # A stream may have the episodes that the files lack.
        of_files = replace(reading, episodes=None) if found.streams else reading
        self._surveyor = Surveyor(found.files, of_files, self.engine, self.running.progress)
        self._survey: Survey | None = None
        self._has_read = False
        self._plan_for(self._first_rows(self._metadata.choice(self.options, self.needs_state)))

    def _first_rows(self, asked: ColumnChoice) -> FirstRows:
        files, streams = self.found.files, self.found.streams
        choice: ColumnChoice | Columns = asked
        if self.reading.skip_bad:
            plan = self.recorded(self)
            columns, survey = self._surveyor.survey_skipping(asked, self._planned, plan)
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
            check_numbers(self.found.files, self.reading.episodes, self.options.accept)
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
        like = self.like or Layout(), self.like_name
        layout, orders = self._metadata.pooled(first.layout, self.options, *like)
        prepare, starts, rates = self.reading.prepare, self.reading.starts, self._metadata.rates
        has_room = 2 * max(layout.width("actions"), layout.width("state")) <= MAX_WIDTH
        rounds = prepare is not None and first.is_finer_than_float32 and has_room
        return Reading(first.columns, self.options, layout, orders, rates, prepare, starts, rounds)

    def _plan_for(self, first: FirstRows) -> None:
        """The `plan` reads any of its files. The `layout` is the episodes' before `prepare`."""
        plan = self.plan = self._planned(first)
        self.first, self.layout, widths = first, plan.layout, [*map(plan.layout.width, ROLES)]
        self.widths = None if plan.prepare else widths  # Then the first pass tells.
        values = sum(widths) * (1 + plan.keeps_rounding)
        rates = [first.layout.fps, *plan.rates.values()]
        self.cost = FrameCost(values, bool(plan.prepare), self.options.fps, rates)

    def pair(self, options: Options) -> None:
        """Takes the options with their joints' names placed, which may need all the sources."""
        self.paired = options

    def surveyed(self) -> Survey:
        """What the files hold. They are looked into once."""
        self.first.piece = None
        return self._survey or self._adopt(self._surveyor.survey(self.plan, self.recorded(self)))

    def _adopt(self, survey: Survey) -> Survey:
        if absent := survey.check_found(may_be_empty=bool(self.found.streams)):
            logger.warning("episodes %s are absent, or were left out", absent)
        counts = len(survey.files), survey.frames, survey.malformed, survey.declined
        bad = [(*key, why) for key, why in survey.left_out.items()]
        self._count(Summary(*counts, survey.skipped, bad), survey.records)
        self._survey = survey
        return survey

    def _count(self, summary: Summary, records: Mapping[str, int]) -> None:
        vars(self.summary).update(vars(summary))
        if self.reading.episodes is None and self.reading.max_frames != summary.frames:
            held = {corpus.id: records.get(corpus.id, 0) for corpus in self.found.corpora}
            for file in self.found.files if summary.skipped else ():
                if file.unit.name in summary.skipped:
                    held.pop(file.corpus.id, None)
            self._metadata.check_counts(held, self.options.accept)

    @property
    def _whole(self) -> Reading:
        is_selection = self.reading.episodes is not None or bool(self.summary.skipped)
        return replace(self.plan, options=self.paired, is_selection=is_selection)

    def hold(self, division: Division) -> None:
        """Reads all of it if it fits what is left of the budget, and else surveys it."""
        room = division.room(self.cost, self.plan.lands_on_host)
        if self.found.streams:  # They cannot be read twice, so they have to fit.
            self.held = self.read_whole(division.landing, finite=True)
        elif room and not self.recorded(self):
            with suppress(OverBudgetError):
                self.held = self.read(division.landing, finite=True, most_frames=room)
        if self.held is not None:
            division.hold(sum(self.held._widths) * self.held.num_frames)
        elif note := division.stream(self.cost, self.surveyed().longest):
            logger.info("%s", note)

    def divide(self, most_frames: int) -> list[tuple[int, Load]]:
        """Sets of whole episodes, in order: each one's frames, and what loads it."""
        survey, whole = self.surveyed(), self._whole
        parts = survey.divide(most_frames)
        loads: list[Load] = [whole.of_set(part).load for part in parts]
        # A temporary file is of use only to tasks in this process.
        repeated = survey.repeated_rows(most_frames, _row_groups) if self.engine.is_local else 0
        if repeated > max(survey.frames // 2, _LEAST_REPEATED_ROWS) and self._has_disk_for(survey):
            files, episodes = survey.holding_files, self.reading.episodes and survey.numbers
            with progress_bar(self.running.progress, "Sorting", _size_of(files), "B") as advance:
                loads = spilled(replace(whole, files=files, episodes=episodes), parts, advance)
        return [(part[2], load) for part, load in zip(parts, loads, strict=True)]

    def _has_disk_for(self, survey: Survey) -> bool:
        free = shutil.disk_usage(folder := tempfile.gettempdir()).free
        if problem := _core.spill_problem(survey.frames, self.cost, free):
            logger.info("%s %s", folder, problem)
        return not problem

    def first_episodes(self, frames: int) -> Episodes:
        """Straight from the files, until they have so many frames."""
        found = []
        for part in self.surveyed().divide(frames):
            found.append(self._whole.of_set(part).load())
            if sum(episodes.num_frames for episodes in found) >= frames:
                break
        return joined(found)

    def sample(self, frames: int, worth: int) -> list[Load]:
        """What loads about `frames` frames, for a part of the cost of reading `worth` frames."""
        survey = self.surveyed()
        parts = survey.divide(survey.frames, survey.stretches(frames, worth))
        return [self._whole.of_set(part).load for part in parts]

    def read(self, device: int, finite: bool = False, most_frames: int | None = None) -> Episodes:
        """All of it. Raises OverBudgetError as soon as that is more than `most_frames`.

        With `finite`, it refuses a NaN or an infinity that would reach a chunk.
        """
        spec, streams = self.reading, self.found.streams
        files, episodes = self.found.files, spec.episodes
        piece, self.first.piece = self.first.piece, None
        if (survey := self.surveyed() if spec.max_frames else self._survey) is not None:
            files = survey.files
            if episodes is not None and not streams:
                episodes = survey.numbers  # Some may have been cut off, or left out.
        reading = replace(self._whole, files=files, episodes=episodes, finite=finite)
        reading = replace(reading, streams=streams, max_frames=spec.max_frames)
        loader = Loader(reading, device, most_frames)
        with progress_bar(self.running.progress, "Reading", _size_of(files), "B") as advance:
            found = loader.fill(advance, piece).finish()
        if self._has_read or survey is not None:
            check_unchanged(files)
        self._has_read = True
        if survey is None:
            self._count(loader.summary, loader.records)
        self.summary.frames = loader.summary.frames
        return found

    def read_whole(self, device: int, finite: bool) -> Episodes:
        """As `read`. What the host's memory cannot hold is refused, with what it needs."""
        if device != HOST and not (self.reading.functions or self.options.fps):
            return self.read(device, finite)
        free: int | None
        free, streams = available_memory(), self.found.streams
        most = free // self.cost.held_bytes
        try:
            # Linux ends a process that takes the last of the memory, so files are counted early.
            with suppress(OverBudgetError):
                return self.read(device, finite, most * 9 // 10 if streams else most // 2)
            if not streams and self.surveyed().frames <= most:
                return self.read(device, finite)
        except MemoryError:
            free = None
        names = [printable(corpus.label) for corpus in self.found.corpora]
        _core.refuse_too_large(names, None if streams else self.surveyed().frames, self.cost, free)

    def side_shapes(self) -> dict[str, Shape]:
        """Of the other numeric columns that can be summarized."""
        columns, spec = self.first.columns, self.reading
        if self.found.streams:
            logger.info("left out all but the actions and the state: a stream is read only once")
            return {}
        is_cut = spec.episodes is not None or spec.max_frames is not None
        survey = self.surveyed() if is_cut else self._survey
        files = self.found.files if survey is None else survey.holding_files
        check = SideCheck(columns, spec.episodes, {*columns.all_names, *self._metadata.pictures()})
        verdicts = zip(files, self.engine.map_in_order(check, files), strict=True)
        return usable((file.unit.name, found) for file, found in verdicts if found is not None)

    def of_columns(self, columns: Sequence[Column], options: Options, like: Layout) -> "Files":
        """The same frames of the same files, with these as their actions, as they are stored."""
        main, other = self.first, copy.copy(self)
        accept = (*self.options.accept, "precision", "held_rows")  # They are only summarized.
        names = tuple(column.name for column in columns)
        chosen = Columns(names, accept=accept, beside=main.columns.all_names)
        other.options = other.paired = options
        other.reading = replace(self.reading, prepare=None, starts=None)
        other.like, other.like_name, other._has_read = like, "the other sources", True
        other._plan_for(FirstRows(chosen, Layout(tuple(columns), (), main.layout.available)))
        return other


Source: TypeAlias = Files | Given
Common: TypeAlias = tuple[str, float, Options, ReadSpec, Layout | None, str]  # Their first fields.


def _size_of(files: Sequence[File]) -> int:
    return sum(file.size for file in files)


def _row_groups(file: File) -> Sequence[object]:
    reader = file.corpus.reader_for(file.unit)
    return reader._row_groups(file.local_path(), file.unit.name) if is_read_by_column(file) else ()
