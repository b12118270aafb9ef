"""Looks into a source's files on its engine: for their episodes, their faults, and other columns.

It has the one rule for what `skip_bad` leaves out.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from stepform import _core, tracing
from stepform._chunker import Chunker
from stepform._core import MAX_WIDTH, DataError
from stepform._dataset import decode
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.decode import Decoder, FirstRows, Piece, first_rows, is_read_by_column
from stepform._dataset.engines import Engine, progress_bar
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.reading import Reading, prepared
from stepform._dataset.sources import File
from stepform._episodes import Episodes, summed_steps
from stepform._messages import logger, printable
from stepform._options import ColumnSpec, Options
from stepform._system.json_files import Json
from stepform.corpus import Reader
from stepform.corpus._readers import is_bad_file, numeric_columns

# host/reader/survey.hpp describes it.
Survey: TypeAlias = "_core.Survey[File]"
# Why episodes are bad, by their dataset and their number in it.
Reasons: TypeAlias = Mapping[tuple[int, int], str]
Shape: TypeAlias = tuple[int, ...]
# For each numeric column of a file: a row's shape, or its fault, or None if no row is read.
Verdicts: TypeAlias = Mapping[str, Shape | str | None]


@dataclass(frozen=True)
class Surveyor:
    files: Sequence[File]
    spec: ReadSpec
    engine: Engine
    progress: bool

    def of(self, contents: Iterable[Json], left_out: Reasons) -> Survey:
        spec = self.spec
        return _core.Survey(self.files, contents, spec.episodes, spec.max_frames, {**left_out})

    def survey(self, reading: Reading, plan: Json) -> Survey:
        """An earlier run's `plan` saves one that is often killed from checking every file again."""
        if plan and ColumnSpec(**plan["columns"]) == reading.layout.names:
            left_out = {(dataset, n): why for dataset, n, why in plan["findings"]["left_out"]}
            return self.of(plan["findings"]["files"], left_out)
        size, is_cut = sum(file.size for file in self.files), self.spec.max_frames is not None
        with (
            tracing.span("stepform.survey", units=len(self.files)),
            progress_bar(self.progress, "Surveying", size, "B") as advance,
        ):
            task = functools.partial(_examine, reading.columns, self.spec.skip_bad, is_cut)
            found = zip(self.files, self.engine.map_in_order(task, self.files), strict=True)
            unseen = ((advance(file.size), contents)[1] for file, contents in found)
            survey = self.of(unseen, {})
            # Under `max_frames`, each episode that turns out bad makes room for others.
            while self.spec.skip_bad and (bad := self._bad_episodes(survey, reading)):
                survey = self.of(itertools.chain(survey.contents, unseen), survey.left_out | bad)
                if not is_cut:
                    break
            return survey

    def survey_skipping(
        self, choice: ColumnChoice, reading_of: Callable[[FirstRows], Reading], plan: Json
    ) -> tuple[Columns, Survey]:
        """The first file's default columns stand, unless a skipped file's keep more files."""
        unopened: dict[str, str] = {}
        if (first := next(each_first_rows(self.files, choice, unopened), None)) is None:
            return choice.sought, self.of(({"error": unopened.get(f.id)} for f in self.files), {})
        survey = self.survey(reading_of(first), plan)
        skipped, kept = survey.skipped, len(survey.files)
        odd = [file for file in self.files if file.unit.name in skipped]
        for other in each_first_rows(odd, choice, {}) if len(odd) >= kept else ():
            if other.columns.names != first.columns.names:
                if len((second := self.survey(reading_of(other), plan)).files) > kept:
                    return other.columns, second
                break
        return first.columns, survey

    def _bad_episodes(self, survey: Survey, reading: Reading) -> dict[tuple[int, int], str]:
        """Those that cannot be read, or whose NaN or infinity would reach a chunk, and why."""
        is_sure = reading.chunks_get_every_value and not reading.orders and not self.spec.max_frames
        (bad, suspects), problems = survey.judge(is_sure, reading.options), survey.problems
        parts = [*map(reading.of_set, suspects)]
        for place, endings in sorted(self.engine.map(_not_finite, parts)):
            file = parts[place].files[0]
            usual = f"{file.corpus.label}: a rotation cannot be read"
            for number, ending in endings.items():
                key = file.dataset, number
                bad[key] = f"{problems.get(key, usual)}, and {ending}"
        return bad


def _contents(file: File, pieces: Iterable[Piece], checked: Columns, keeps_order: bool) -> Json:
    """With `keeps_order` its runs are as they are stored, and else each episode has one."""
    name, is_one = file.unit.name, file.number is not None
    counter = _core.EpisodeCounter(
        name, checked.actions, checked.state, is_one, keeps_order, file.rows
    )
    found: Json = {"malformed": 0, "declined": 0}
    for piece in pieces:
        for part in piece.parts:
            counter.take(part)
        found = {count: found[count] + getattr(piece, count) for count in ("malformed", "declined")}
        found["has_own_numbering"] = piece.has_own_numbering
    found |= counter.finish()
    return found if len(found["widths"]) == len(checked.names) else found | {"widths": []}


def _examine(columns: Columns, skip_bad: bool, keeps_order: bool, file: File) -> Json:
    """With `skip_bad` the values are checked too, and a bad file gives an "error"."""
    is_brief = not skip_bad and is_read_by_column(file)
    decoder = Decoder(columns, select=columns.select_episodes if is_brief else None)
    with tracing.span("stepform.examine", unit=file.id, bytes=file.size):
        try:
            checked = columns if skip_bad else Columns(())
            return _contents(file, decoder.decode([file]), checked, keeps_order)
        except (DataError, OSError) as error:
            if not skip_bad or not is_bad_file(error):
                raise
            return {"error": reason(error, file.unit.name)}


def reason(error: Exception, name: str) -> str:
    """Why the file `name` is bad, with that name."""
    text = printable(getattr(error, "strerror", None) or error)
    return text if text.startswith(name) else f"{name}: {text}"


def each_first_rows(
    files: Sequence[File], choice: ColumnChoice, unopened: dict[str, str]
) -> Iterator[FirstRows]:
    """Of each file that has rows. Those that cannot be opened go into `unopened`."""
    for file in files:
        try:
            yield from filter(None, [first_rows(file, choice)])
        except (DataError, OSError) as error:
            if not is_bad_file(error):
                raise
            unopened[file.id] = reason(error, file.unit.name)


def _not_finite(reading: Reading) -> dict[int, str]:
    """By number, the episodes whose NaN or infinity survives `prepare` and reaches a chunk."""
    options, prepare = reading.options, reading.prepare
    accept = [*reading.columns.accept, "precision"]
    plain = replace(reading, prepare=None, starts=None, keeps_rounding=False, finite=False)
    frames = options.changed(horizon=1, stride=1, hold_window=1).accepting("other_fps")
    stored = replace(plain, columns=replace(reading.columns, accept=accept), options=frames).load()
    turns = Options().taking(options, ("hold_window", "relative", "state_relative"))
    endings = {}
    for place, number in enumerate(stored.episode_index.tolist()):
        episode = stored._part(place, place + 1)
        if prepare and not _core.find_not_finite(episode, 1):
            continue  # What it makes of good values is not their fault.
        try:
            episode = prepared(episode, prepare, accept) if prepare else episode
        except (ValueError, ArithmeticError) as error:  # As libraries refuse NaN.
            endings[number] = f"preparing episode {number} raised {error!r}"
            continue
        if not _is_finite(summed_steps(episode, options), turns):
            endings[number] = f"episode {number} has such a value in its chunks"
    return endings


def _is_finite(episode: Episodes, frames: Options) -> bool:
    if _core.find_not_finite(episode, frames.hold_window):
        return False
    if not frames.relative and not frames.state_relative:
        return True
    batch = Chunker._of(episode, frames)(np.arange(episode.num_frames))
    return bool(np.isfinite(batch["actions"]).all() and np.isfinite(batch.get("state", 0)).all())


@dataclass(frozen=True)
class SideCheck:
    """Reads a file's numeric columns, other than the `excluded`, as their statistics would."""

    main: Columns
    episodes: Iterable[int] | None
    excluded: set[str]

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
        if (rows := next(filter(decode.has_rows, parts), None)) is None:
            return None
        stored = None
        if isinstance(reader, Reader) and not decode.has_adapter(file.corpus):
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
        return {**self._verdicts(file, names[:half]), **self._verdicts(file, names[half:])}

    def _shapes(self, file: File, names: list[str]) -> Verdicts:
        columns = Columns(tuple(names), accept=self.main.accept, beside=self.main.all_names)
        if (first := first_rows(file, columns)) is None:
            return dict.fromkeys(names)
        for column in first.layout.actions:
            if column.width > MAX_WIDTH // 4:
                raise DataError(f"its shape, {column.shape}, is too wide to summarize")
        contents = _contents(file, Decoder(columns).decode([file], first.piece), columns, False)
        alone = file._replace(number=file.first_episode or 0, own_dataset=None)
        bad = {(file.dataset, number): "" for number in file.left_out}
        survey = _core.Survey([alone], [contents], self.episodes, None, bad)
        for problem in survey.problems.values():
            raise DataError(problem)
        return {c.name: c.shape if survey.frames else None for c in first.layout.actions}


def usable(places: Iterable[tuple[str, Verdicts]]) -> dict[str, Shape]:
    """The columns that all these files, or sources, agree on. The log says why others do not."""
    kept, left_out = _core.side_columns([(name, [*own.items()]) for name, own in places])
    for column, fault in left_out:
        logger.info("left out column '%s': %s", column, fault)
    return {column: tuple(shape) for column, shape in kept}
