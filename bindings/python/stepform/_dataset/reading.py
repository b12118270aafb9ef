"""Some columns of some episodes of some files, as a value that any worker can load."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepform import tracing
from stepform._arguments import Prepare, Starts
from stepform._arrays.arrays import HOST
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Decoder, Piece, is_read_by_column
from stepform._dataset.doubts import Doubt
from stepform._dataset.loader import Loader, OverBudgetError
from stepform._dataset.prepare import prepared
from stepform._dataset.sources import File, Stream
from stepform._dataset.starts import find_starts
from stepform._episodes import Episodes
from stepform.corpus import Summary

# Beside decoding a file of this size, a look at its footer costs nothing.
_WORTH_ASKING_BYTES = 8 << 20


@dataclass(frozen=True)
class Loaded:
    episodes: Episodes
    doubts: Sequence[Doubt] = ()
    summary: Summary = field(default_factory=Summary)  # Of the frames before `prepare`.
    records: Counter[str] = field(default_factory=Counter)  # By corpus id.


@dataclass(frozen=True)
class Reading:
    files: Sequence[File]
    columns: Columns
    episodes: Sequence[int] | None = None
    prepare: Prepare | None = None
    finite: bool = False  # Whether to refuse NaN and infinity here, where their file is known.
    streams: Sequence[Stream] = ()
    max_frames: int | None = None  # Where the streams are cut. A survey has cut the files.
    frames: int | None = None  # Of the episodes, if a survey has counted them.
    starts: Starts | None = None

    def load(
        self,
        device: int = HOST,
        advance: Callable[[int], object] = lambda _: None,
        most_frames: int | None = None,
        first: Piece | None = None,
    ) -> Loaded:
        """Raises OverBudgetError past `most_frames`. `first` is a piece that is decoded already."""
        landing = HOST if self.prepare or self.starts else device
        loader = Loader(self.columns, self.episodes, landing, self.finite, most_frames)
        if landing != HOST and most_frames is None and self.episodes is None:
            # A GPU's memory cannot grow in place, so the footers are asked first.
            loader.reserve(sum(map(_known_rows, self.files)))
        if most_frames is not None and self.episodes is None:
            large = (file for file in self.files if file.size > _WORTH_ASKING_BYTES)
            if any(rows > most_frames for rows in itertools.accumulate(map(_known_rows, large))):
                raise OverBudgetError
        self.feed(loader, advance, first)
        return self.finished(loader, device)

    def feed(
        self, loader: Loader, advance: Callable[[int], object], first: Piece | None = None
    ) -> None:
        decoder = Decoder(self.columns, self.episodes)
        loader.add_files(decoder.decode(self.files, first), advance, self.frames)
        for stream in self.streams:
            loader.add_stream(stream, self.max_frames)

    def finished(self, loader: Loader, device: int, shard: int | None = None) -> Loaded:
        episodes, doubts = loader.finish(shard)
        episodes._index_is_lost |= episodes._index is None and self.episodes is not None
        if self.prepare:
            with tracing.span("stepform.prepare", episodes=episodes.num_episodes):
                episodes = prepared(episodes, self.prepare)
        if self.starts:
            with tracing.span("stepform.starts", episodes=episodes.num_episodes):
                episodes.starts = find_starts(episodes, self.starts)
        if self.prepare or self.starts:
            episodes = episodes._on(device)
        return Loaded(episodes, doubts, loader.summary, loader.records)


def _known_rows(file: File) -> int:
    """Too few is safe."""
    if file.rows is not None or file.stamp is None or not is_read_by_column(file):
        return file.rows or 0
    return file.corpus.reader_for(file.unit)._known_rows(Path(file.unit.path or ""), file.unit.name)
