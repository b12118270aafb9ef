"""Looks into a source's files on its engine: for their episodes, their faults, and other columns.

It has the one rule for what `skip_bad` leaves out.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stepform import tracing
from stepform._chunker import Chunker
from stepform._core import MAX_WIDTH, DataError
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.decode import (
    Decoder,
    FirstRows,
    first_rows,
    has_adapter,
    has_rows,
    is_read_by_column,
)
from stepform._dataset.engines import Engine, progress_bar
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.reading import Reading, check_finite, each_episode, prepared
from stepform._dataset.sources import File
from stepform._dataset.survey import Contents, EpisodeKey, EpisodeSet, Survey
from stepform._episodes import Episodes, summed_steps
from stepform._options import Options
from stepform._relative import Pose
from stepform.corpus import Reader
from stepform.corpus._arrow import numeric_columns
from stepform.corpus._faults import is_bad_file

# Episodes with NaN are looked at this many frames at a time.
_FRAMES_JUDGED_AT_ONCE = 1 << 17
Shape: TypeAlias = tuple[int, ...]
# For each numeric column of a file: a row's shape, or its fault, or None if no row is read.
Verdicts: TypeAlias = dict[str, Shape | str | None]

_MOST_WIDTH = MAX_WIDTH // 4


@dataclass(frozen=True)
class Surveyor:
    files: Sequence[File]
    spec: ReadSpec
    options: Options
    engine: Engine
    progress: bool

    def survey(self, reading: Reading) -> Survey:
        size = sum(file.size for file in self.files)
        with (
            tracing.span("stepform.survey", units=len(self.files)),
            progress_bar(self.progress, "Surveying", size, "B") as advance,
        ):
            is_cut = self.spec.max_frames is not None
            task = functools.partial(_examine, reading.columns, self.spec.skip_bad, is_cut)
            found = zip(self.files, self.engine.map_in_order(task, self.files), strict=True)
            unseen = ((advance(file.size), contents)[1] for file, contents in found)
            survey = Survey(self.files, unseen, self.spec, {})
            # Under `max_frames`, each episode that turns out bad makes room for others.
            while self.spec.skip_bad and (bad := self._bad_episodes(survey, reading)):
                contents = itertools.chain(survey.contents, unseen)
                survey = Survey(self.files, contents, self.spec, survey.left_out | bad)
                if not is_cut:
                    break
            return survey

    def survey_skipping(
        self, choice: ColumnChoice, reading_of: Callable[[FirstRows], Reading]
    ) -> tuple[Columns, Survey]:
        """The first file's default columns stand, unless a skipped file's keep more files."""
        unopened: dict[str, str] = {}
        first = next(each_first_rows(self.files, choice, unopened), None)
        if first is None:
            errors = (Contents(error=unopened.get(file.unit.name)) for file in self.files)
            return choice.sought, Survey(self.files, errors, self.spec, {})
        survey = self.survey(reading_of(first))
        odd = [file for file in self.files if file.unit.name in survey.summary.skipped]
        for other in each_first_rows(odd, choice, {}) if len(odd) >= survey.summary.units else ():
            if other.columns.names != first.columns.names:
                second = self.survey(reading_of(other))
                if second.summary.units > survey.summary.units:
                    return other.columns, second
                break
        return first.columns, survey

    def _bad_episodes(self, survey: Survey, reading: Reading) -> dict[EpisodeKey, str]:
        """Those that cannot be read, or whose NaN or infinity would reach a chunk, and why."""
        places = {
            key: place for key in survey.faults if (place := survey.place_of(key)) is not None
        }
        faults = {key: survey.faults[key] for key in places}
        is_sure = reading.chunks_get_every_value and not reading.orders and not self.spec.max_frames
        bad = {
            key: f"{fault.problem}, in episode {key[1]}"
            for key, fault in faults.items()
            if is_sure or not fault.is_not_finite
        }
        # A rotation that cannot be read counts as NaN, and may be in any episode.
        parts_of_rows = (*self.options.relative, *self.options.state_relative)
        is_suspect = np.full(len(survey.frames), any(isinstance(p, Pose) for p in parts_of_rows))
        for key, place in places.items():
            is_suspect[place] = key not in bad
        parts = list(survey.divide(_FRAMES_JUDGED_AT_ONCE, np.flatnonzero(is_suspect)))
        task = functools.partial(_not_finite, reading, self.options)
        for place, endings in sorted(self.engine.map(task, parts) if parts else ()):
            file = parts[place].files[0]
            for number, ending in endings.items():
                fault = faults.get((file.dataset, number))
                found = (
                    fault.problem if fault else f"{file.corpus.label}: a rotation cannot be read"
                )
                bad[file.dataset, number] = f"{found}, and {ending}"
        return bad


def _examine(columns: Columns, skip_bad: bool, keeps_order: bool, file: File) -> Contents:
    """With `skip_bad` the values are checked too, and a bad file gives an `error`."""
    is_brief = not skip_bad and is_read_by_column(file)
    decoder = Decoder(columns, select=columns.select_episodes if is_brief else None)
    with tracing.span("stepform.examine", unit=file.id, bytes=file.size):
        try:
            checked = columns if skip_bad else Columns(())
            return Contents.of(file, decoder.decode([file]), checked, keeps_order)
        except (DataError, OSError) as error:
            if not skip_bad or not is_bad_file(error):
                raise
            return Contents(error=reason(error, file.unit.name))


def reason(error: Exception, name: str) -> str:
    """Why the file `name` is bad, with that name."""
    text = getattr(error, "strerror", None) or str(error)
    return text if text.startswith(name) else f"{name}: {text}"


def each_first_rows(
    files: Sequence[File], choice: ColumnChoice, unopened: dict[str, str]
) -> Iterator[FirstRows]:
    """Of each file that has rows. Those that cannot be opened go into `unopened`."""
    for file in files:
        try:
            first = first_rows(file, choice)
        except (DataError, OSError) as error:
            if not is_bad_file(error):
                raise
            unopened[file.unit.name] = reason(error, file.unit.name)
            continue
        if first is not None:
            yield first


def _not_finite(reading: Reading, options: Options, part: EpisodeSet) -> dict[int, str]:
    """By number, the episodes whose NaN or infinity survives `prepare` and reaches a chunk."""
    columns = dataclasses.replace(reading.columns, accept=[*reading.columns.accept, "precision"])
    frames = options.changed(stride=1, hold_window=1) if options.fps else Options()
    whole = Reading(columns, frames, reading.orders, rates=reading.rates, finite=False)
    stored = dataclasses.replace(whole, files=part.files, episodes=part.episodes).load()
    endings = {}
    for number, _, actions, state in each_episode(stored):
        episode = Episodes(actions, state, episode_index=[number])
        if reading.prepare:
            if _is_finite(episode, Options()):  # What it makes of good values is not their fault.
                continue
            try:
                episode = prepared(episode, reading.prepare, columns.accept)
            except (ValueError, ArithmeticError) as error:  # As libraries refuse NaN.
                endings[number] = f"preparing episode {number} raised {error!r}"
                continue
        if not _is_finite(episode, options):
            endings[number] = f"episode {number} has such a value in its chunks"
    return endings


def _is_finite(episode: Episodes, options: Options) -> bool:
    try:
        check_finite(summed_steps(episode, options), options.hold_window)
    except DataError:
        return False
    if not options.relative and not options.state_relative:
        return True
    frames = Options().taking(options, ("hold_window", "relative", "state_relative"))
    batch = Chunker._of(episode, frames)(np.arange(episode.num_frames))
    return bool(np.isfinite(batch["actions"]).all() and np.isfinite(batch.get("state", 0)).all())


@dataclass(frozen=True)
class SideCheck:
    """Reads a file's numeric columns, other than the `excluded`, as their statistics would."""

    main: Columns
    episodes: Collection[int] | None
    excluded: Collection[str]

    def __call__(self, file: File) -> Verdicts | None:
        """None if the file has no frames."""
        if (names := self._numeric_columns(file)) is None:
            return None
        return self._verdicts(file, [name for name in names if name not in self.excluded])

    def _numeric_columns(self, file: File) -> list[str] | None:
        reader, name = file.corpus.reader_for(file.unit), file.unit.name
        if is_read_by_column(file):
            return reader._numeric_columns(file.local_path(), name)
        parts = (part for piece in Decoder(self.main).in_turn(file) for part in piece.parts)
        if (rows := next(filter(has_rows, parts), None)) is None:
            return None
        stored = None
        if isinstance(reader, Reader) and not has_adapter(file.corpus):
            stored = reader._numeric_columns(file.local_path(), name)
        return list(dict.fromkeys([*numeric_columns(rows.schema), *(stored or ())]))

    def _verdicts(self, file: File, names: list[str]) -> Verdicts:
        try:
            return self._shapes(file, names) if names else {}
        except DataError as error:
            if not is_bad_file(error):
                raise
            if len(names) == 1:
                return {names[0]: str(error)}
        half = len(names) // 2
        return self._verdicts(file, names[:half]) | self._verdicts(file, names[half:])

    def _shapes(self, file: File, names: list[str]) -> Verdicts:
        columns = Columns(tuple(names), accept=self.main.accept, beside=self.main.all_names)
        if (first := first_rows(file, columns)) is None:
            return dict.fromkeys(names)
        for column in first.layout.actions:
            if column.width > _MOST_WIDTH:
                raise DataError(f"its shape, {column.shape}, is too wide to summarize")
        contents = Contents.of(file, Decoder(columns).decode([file], first.piece), columns)
        start = 0 if contents.is_numbered else file.first_episode or 0

        def is_read(episode: int) -> bool:
            is_wanted = self.episodes is None or start + episode in self.episodes
            return is_wanted and start + episode not in file.left_out

        for episode in filter(is_read, contents.faults):
            raise DataError(contents.faults[episode].problem)
        has_frames = any(map(is_read, contents.runs[:, 0]))
        return {c.name: c.shape if has_frames else None for c in first.layout.actions}


def usable(files: Iterable[tuple[str, Verdicts]]) -> tuple[dict[str, Shape], dict[str, str]]:
    """From each file's name and verdicts: the columns that all agree on, and the others' faults."""
    shapes: dict[str, Shape] = {}
    faults: dict[str, str] = {}
    first: tuple[str, Verdicts] | None = None
    for name, verdicts in files:
        first = first or (name, verdicts)
        for column in first[1] | verdicts:
            verdict = verdicts.get(column, f"{name} has no such numbers")
            if column not in first[1]:
                verdict = f"{first[0]} has no such numbers"
            if isinstance(verdict, tuple) and verdict != shapes.setdefault(column, verdict):
                verdict = f"its shape is {verdict} in {name}, and {shapes[column]} elsewhere"
            if isinstance(verdict, str):
                faults.setdefault(column, verdict)
    shapes = {column: shape for column, shape in shapes.items() if column not in faults}
    while sum(map(math.prod, shapes.values())) > MAX_WIDTH:
        widest = max(shapes, key=lambda column: math.prod(shapes[column]))
        faults[widest] = f"its shape, {shapes.pop(widest)}, is too wide beside the other columns"
    return shapes, faults
