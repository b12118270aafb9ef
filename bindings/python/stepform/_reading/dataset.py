"""Reads episodes from corpora, files and Arrow streams."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stepform import _core, tracing
from stepform._episodes import Episodes
from stepform._interop.arrays import HOST
from stepform._reading.decode import Decoder, wanted_columns
from stepform._reading.feed import Feed
from stepform._reading.prepare import prepared
from stepform._reading.sources import File, Sources
from stepform._reading.survey import Finding, Survey, assemble, examine
from stepform._running.engines import Engine, LocalEngine
from stepform._running.progress import progress_bar
from stepform._specs.reading import Prepare
from stepform.corpus import ParquetReader, Summary


@dataclass
class Reading:
    """What to read, which can be read more than once unless it has streams."""

    sources: Sources
    actions: list[str] | None = None
    state: list[str] | None = None
    episodes: list[int] | None = None
    prepare: Prepare | None = None
    skip_bad: bool = False
    max_frames: int | None = None
    require_finite: bool = False
    summary: Summary = field(default_factory=Summary)
    survey: Survey | None = None

    @property
    def copies(self) -> int:
        """Reordering rows takes a second copy of them, and prepare a third."""
        return 3 if self.prepare else 2

    def options(self, device: int = HOST, episodes: list[int] | None = None) -> _core.ReadOptions:
        finite = self.require_finite and self.prepare is None
        return _core.ReadOptions(self.actions, self.state, episodes, device, finite)

    def surveyed(
        self, engine: Engine, progress: bool, findings: Iterable[Finding] | None = None
    ) -> Survey:
        """Surveys the files once, unless the `findings` are known from an earlier run."""
        if self.survey is None:
            files = self.sources.files
            with (
                tracing.span("stepform.survey", units=len(files)),
                progress_bar(
                    progress and findings is None, "Surveying", _size(files), "B"
                ) as advance,
            ):
                if findings is None:
                    found = engine.map_in_order(
                        functools.partial(_examine, self.part([], None)), files
                    )
                    findings = (
                        (advance(file.size), finding)[1]
                        for file, finding in zip(files, found, strict=True)
                    )
                episodes = None if self.sources.streams else self.episodes
                self.survey = assemble(files, findings, episodes, self.max_frames)
            vars(self.summary).update(vars(self.survey.summary))
            if not self.survey.frames and not self.sources.streams:
                raise _core.DataError(
                    "; ".join(["there are no frames", *self.summary.skipped.values()][:4])
                )
        return self.survey

    def part(self, files: list[File], episodes: list[int] | None) -> "Reading":
        """The same, of some surveyed files and episodes."""
        narrowed = Sources(files, [])
        return dataclasses.replace(
            self, sources=narrowed, episodes=episodes, summary=Summary(), survey=Survey(files)
        )

    def read(self, device: int, progress: bool = False, budget: int | None = None) -> Episodes:
        """Raises OverBudgetError as soon as the episodes would take more than `budget` bytes."""
        files, episodes = self.sources.files, self.episodes
        if self.skip_bad or self.max_frames is not None:
            self.surveyed(LocalEngine(), progress)
        if self.survey is not None:
            files = self.survey.files
            if episodes is not None and self.survey.frames and not self.sources.streams:
                episodes = [episode for _, episode in self.survey.frames]  # Some may have been cut.

        landing = HOST if self.prepare else device
        feed = Feed(self.options(landing, episodes), landing, budget, copies=self.copies)
        if landing != HOST and budget is None:
            feed.reserve(self._expected_frames(files, episodes))
        decoder = Decoder(wanted_columns(self.options()), episodes)
        with progress_bar(progress, "Reading", _size(files), "B") as advance:
            counts = feed.add_files(decoder.decode(files), advance)
        for number, stream in enumerate(self.sources.streams):
            feed.add_stream(stream, f"Arrow stream {number}", self.max_frames)
        if self.survey is None:
            vars(self.summary).update(vars(counts))
        self.summary.frames = feed.frames

        result = feed.finish(landing)
        result._index_is_lost = result._index is None and (
            episodes is not None or bool(self.summary.skipped)
        )
        if not self.prepare:
            return result
        with tracing.span("stepform.prepare", episodes=result.num_episodes):
            return prepared(result, self.prepare)._on(device)

    def _expected_frames(self, files: list[File], episodes: list[int] | None) -> int:
        """A GPU's memory cannot grow in place, so the footers are asked first. Too few is safe."""
        if episodes is not None or self.survey is not None:
            return 0
        readers = ((file, file.corpus.reader_for(file.unit)) for file in files)
        return sum(
            reader.count_rows(Path(file.unit.path), file.unit.name)
            for file, reader in readers
            if isinstance(reader, ParquetReader) and file.unit.url is None and file.unit.path
        )

    def report(self) -> None:
        """Warns, at the end of a run, of what it did not read."""
        for reason in self.summary.skipped.values():
            warnings.warn(f"left out {reason}", stacklevel=3)
        corpus = self.sources.only_corpus
        counts = self.summary
        everything = self.episodes is None and self.max_frames is None and not counts.skipped
        info = corpus.metadata("info.json") if corpus and everything else None
        listed = info.get("total_frames") if isinstance(info, dict) else None
        held = counts.frames + counts.malformed + counts.declined
        if corpus and listed and counts.frames and listed != held:
            message = (
                f"{corpus.label}: meta/info.json lists {listed} frames, but the files hold {held}"
            )
            warnings.warn(message, stacklevel=3)


def _examine(reading: Reading, file: File) -> Finding:
    with tracing.span("stepform.examine", unit=file.id, bytes=file.size):
        return examine(file, reading.options(), reading.skip_bad)


def _size(files: list[File]) -> int:
    return sum(file.size for file in files)
