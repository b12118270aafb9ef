"""Surveys a source's files on its engine, and has the one rule for what `skip_bad` leaves out."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stepform import tracing
from stepform._chunker import Chunker
from stepform._core import DataError
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.decode import Decoder, FirstRows, first_rows, is_read_by_column
from stepform._dataset.engines import Engine
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.prepare import prepared
from stepform._dataset.progress import progress_bar
from stepform._dataset.reading import Reading, check_finite
from stepform._dataset.sources import File
from stepform._dataset.survey import Contents, EpisodeKey, EpisodeSet, Survey
from stepform._episodes import Episodes
from stepform._options import Options
from stepform._relative import Pose
from stepform.corpus._faults import is_bad_file

# Episodes with NaN are looked at this many frames at a time.
_FRAMES_JUDGED_AT_ONCE = 1 << 17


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
        is_suspect = np.full(
            len(survey.frames), any(isinstance(r, Pose) for r in self.options.relative)
        )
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
        else:
            yield from [first] if first else ()


def _not_finite(reading: Reading, options: Options, part: EpisodeSet) -> dict[int, str]:
    """By number, the episodes whose NaN or infinity survives `prepare` and reaches a chunk."""
    columns = dataclasses.replace(reading.columns, accept=[*reading.columns.accept, "precision"])
    stored = Reading(
        columns, reading.orders, finite=False, files=part.files, episodes=part.episodes
    ).load()
    endings = {}
    spans = itertools.starmap(slice, itertools.pairwise(stored.offsets))
    for number, rows in zip(stored.episode_index.tolist(), spans, strict=True):
        state = None if stored.state is None else stored.state[rows]
        episode = Episodes(stored.actions[rows], state, episode_index=[number])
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
        check_finite(episode, options.hold_window)
    except DataError:
        return False
    if not options.relative:
        return True
    frames = dataclasses.replace(options.single_frames(), relative=options.relative)
    chunks = Chunker._of(episode, frames)(np.arange(episode.num_frames))["actions"]
    return bool(np.isfinite(chunks).all())
