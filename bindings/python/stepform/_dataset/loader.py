"""Hands decoded tables to the native reader, which makes episodes of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from stepform import _core, tracing
from stepform._arrays import arrays, gpu_memory
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Piece, is_read_by_column, selected
from stepform._dataset.doubts import Cause, Doubt
from stepform._dataset.numbers import with_episode
from stepform._dataset.sources import Stream
from stepform._episodes import Episodes
from stepform.corpus import Summary
from stepform.corpus._contract import Marker, Table

# Ctrl-C is noticed between native calls, so a stream's batch is taken this many rows at a time.
_STREAM_ROWS = 1 << 20


class OverBudgetError(Exception):
    """More frames have been read than fit."""


class Loader:
    """Raises OverBudgetError as soon as it holds more than `most_frames`."""

    def __init__(
        self,
        columns: Columns,
        episodes: Sequence[int] | None,
        device: int,
        finite: bool,
        most_frames: int | None,
    ) -> None:
        options = columns.native(episodes, device, finite)
        self._reader = _core.EpisodeReader(options, gpu_memory.allocator(device))
        self._columns = columns
        self._name = ""  # Of the current file or stream.
        self._device = device
        self._most_frames = most_frames
        self._next_number: Counter[int] = Counter()  # By dataset.
        self.summary = Summary()
        self.records: Counter[str] = Counter()  # By corpus id: those it has, kept or not.
        self._doubts: list[Doubt] = []

    def reserve(self, frames: int) -> None:
        self._reader.reserve(frames)

    def spill(self, descriptor: int, shards: Sequence[tuple[int, int, int]]) -> None:
        """Sends the rows to that file. A shard is its dataset, its first episode and its frames."""
        self._reader.spill(descriptor, shards)

    def add_files(
        self, pieces: Iterable[Piece], advance: Callable[[int], object], frames: int | None = None
    ) -> None:
        """If the `frames` that are wanted are known, a row group is decoded only to the last."""
        row = record = 0
        for piece in pieces:
            file = piece.file.placed(piece.has_own_numbering)
            if piece.is_first:
                self.summary.units += 1
                row = record = 0
                if file.number is not None:
                    self._next_number[file.dataset] = file.number
                self._begin(file.unit.name, file.dataset)
            first_row = row
            with tracing.span("stepform.read", unit=file.id, bytes=piece.size):
                for part in piece.parts if row != file.rows else ():
                    if isinstance(part, Marker):
                        record += 1
                        self._begin(f"{file.unit.name}, record {record}", file.dataset)
                        continue
                    rows = part if isinstance(part, int) else part.num_rows
                    rows = rows if file.rows is None else min(rows, file.rows - row)
                    row += rows
                    if isinstance(part, int):
                        self._reader.skip(rows)
                    else:
                        part = part if rows == part.num_rows else part.slice(0, rows)
                        self._append(part, row - rows if piece.has_own_numbering else None)
                    if self._reader.frames == frames and is_read_by_column(file):
                        self._reader.skip((file.rows or row) - row)
                        self._doubts += piece.doubts
                        return
            self._count(piece, row - first_row)
            advance(piece.size)

    def add_stream(self, stream: Stream, max_frames: int | None) -> None:
        self._begin(stream.name, 0)
        for batch in stream:
            batch = selected(batch, self._columns.select, stream.name)
            while batch.num_rows > 0 and self._reader.frames != max_frames:
                wanted = _STREAM_ROWS if max_frames is None else max_frames - self._reader.frames
                rows = min(_STREAM_ROWS, wanted, batch.num_rows)
                self._append(batch.slice(0, rows))
                batch = batch.slice(rows)
            if self._reader.frames == max_frames:
                break

    def finish(self, shard: int | None = None) -> tuple[Episodes, list[Doubt]]:
        """All the episodes, or those of a shard that was spilled."""
        self.summary.frames = self._reader.frames
        place = arrays.device_name(self._device)
        with tracing.span(
            "stepform.order", frames=self.summary.frames, dtype="float32", device=place
        ):
            actions, state, offsets, numbers, index = self._reader.finish(shard)
        episodes = Episodes(actions, state, offsets, index=index, episode_index=numbers)
        doubts = list(self._doubts)
        for doubt in self._reader.doubts():
            if doubt.cause is _core.DoubtCause.unusable_index:
                episodes._index_is_lost = True  # Only those who look frames up need to know.
            else:
                doubts.append(Doubt(cast(Cause, doubt.cause.name), doubt.where))
        return episodes, doubts

    def _count(self, piece: Piece, rows: int) -> None:
        self.summary.malformed += piece.counts.malformed
        self.summary.declined += piece.counts.declined
        self.records[piece.file.corpus.id] += rows + piece.counts.malformed + piece.counts.declined
        self._doubts += piece.doubts

    def _begin(self, name: str, dataset: int) -> None:
        self._name = name
        self._reader.begin_source(name, dataset, self._next_number[dataset])
        self._next_number[dataset] += 1

    def _append(self, rows: Table, first_row: int | None = None) -> None:
        """With their `first_row` in the file, an error names a bad value's episode."""
        if (renamed := self._columns.renamed(rows)) is not rows:
            other = min(set(rows.schema.names).difference(renamed.schema.names))
            self._doubts.append(Doubt("stand_in", f"{self._name} has '{other}'"))
        try:
            self._reader.append(renamed)
        except _core.DataError as error:
            if first_row is None:
                raise
            raise _core.DataError(with_episode(str(error), rows, first_row)) from None
        if self._most_frames is not None and self._reader.frames > self._most_frames:
            raise OverBudgetError
