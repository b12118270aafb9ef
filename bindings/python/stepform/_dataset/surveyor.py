"""Surveys a run's files on its engine, and has the one rule for which of them are bad."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepform import tracing
from stepform._core import DataError
from stepform._dataset import first_rows
from stepform._dataset.columns import ColumnChoice, Columns
from stepform._dataset.contents import Contents, examine, reason
from stepform._dataset.engines import Engine
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.not_finite import FiniteCheck
from stepform._dataset.progress import progress_bar
from stepform._dataset.sources import File
from stepform._dataset.survey import Survey, assemble
from stepform._options import Options
from stepform._relative import Pose
from stepform.corpus._faults import is_bad_file

# The episodes of a file with NaN are looked at this many frames at a time.
_FRAMES_JUDGED_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Surveyor:
    files: Sequence[File]
    reading: ReadSpec
    chunk: Options
    engine: Engine
    progress: bool

    def survey(self, columns: Columns) -> Survey:
        size = sum(file.size for file in self.files)
        with (
            tracing.span("stepform.survey", units=len(self.files)),
            progress_bar(self.progress, "Surveying", size, "B") as advance,
        ):
            task = functools.partial(examine, columns, self.reading)
            found = zip(self.files, self.engine.map_in_order(task, self.files), strict=True)
            unseen = ((advance(file.size), self._suspected(file, held))[1] for file, held in found)
            survey = self.assembled(unseen)
            # Under `max_frames`, each file that turns out bad makes room for others.
            while any(contents.not_finite for contents in survey.contents):
                judged = self._judged(survey.contents, columns)
                survey = self.assembled(itertools.chain(judged, unseen))
            return survey

    def _suspected(self, file: File, held: Contents) -> Contents:
        """A rotation that cannot be read counts as NaN, and may be in any file."""
        has_poses = any(isinstance(item, Pose) for item in self.chunk.relative)
        if not (has_poses and self.reading.skip_bad) or held.error or held.not_finite:
            return held
        return dataclasses.replace(held, not_finite=f"{file.unit.name}: a rotation cannot be read")

    def assembled(self, contents: Iterator[Contents]) -> Survey:
        return assemble(self.files, contents, self.reading.episodes, self.reading.max_frames)

    def survey_skipping(self, choice: ColumnChoice) -> tuple[Columns | None, Survey]:
        """The first file's default columns stand, unless a skipped file's keep more files."""
        skipped: dict[str, str] = {}
        columns = next(own_columns(self.files, choice, skipped), None)
        if columns is None:
            survey = Survey()
            survey.summary.skipped.update(skipped)
            return None, survey
        survey = self.survey(columns)
        if len(survey.summary.skipped) >= survey.summary.units:
            odd = [file for file in self.files if file.unit.name in survey.summary.skipped]
            for other in own_columns(odd, choice, {}):
                if (other.actions, other.state) != (columns.actions, columns.state):
                    second = self.survey(other)
                    is_better = second.summary.units > survey.summary.units
                    return (other, second) if is_better else (columns, survey)
        return columns, survey

    def _judged(self, contents: list[Contents], columns: Columns) -> list[Contents]:
        """With an error for each file whose NaN or infinity would reach a chunk."""
        files = self.files[: len(contents)]
        suspects = [place for place, held in enumerate(contents) if held.not_finite]
        endings: Sequence[str | None] = [""] * len(suspects)
        spec = self.reading
        is_plain = self.chunk.reads_every_row and not self.chunk.relative
        if not is_plain or (spec.prepare, spec.episodes, spec.max_frames) != (None,) * 3:
            whole = assemble(files, contents, spec.episodes, spec.max_frames)
            held_by: dict[str, list[tuple[int, int]]] = {files[place].id: [] for place in suspects}
            for key, places in whole.holders.items():
                for place in places:
                    held_by.get(whole.files[place].id, []).append(key)
            parts = [list(whole.divide(keys, _FRAMES_JUDGED_AT_ONCE)) for keys in held_by.values()]
            check = FiniteCheck(columns, self.reading.prepare, self.chunk)
            endings = [end for _, end in sorted(self.engine.map(check, parts))]
        judged = list(contents)
        for place, ending in zip(suspects, endings, strict=True):
            held = contents[place]
            judged[place] = (
                dataclasses.replace(held, not_finite=None)
                if ending is None
                else Contents(places=held.places, error=f"{held.not_finite}{ending}")
            )
        return judged


def own_columns(
    files: Sequence[File], choice: ColumnChoice, skipped: dict[str, str]
) -> Iterator[Columns]:
    """Those that each file would settle on. The files that cannot be opened go into `skipped`."""
    for file in files:
        try:
            found = first_rows.of_file(file, choice)
        except (DataError, OSError) as error:
            if not is_bad_file(error):
                raise
            skipped[file.unit.name] = reason(error, file.unit.name)
        else:
            if found is not None:
                yield found[0].columns
