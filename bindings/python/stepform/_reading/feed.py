"""Hands decoded tables to the native reader."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from stepform import _core, tracing
from stepform._episodes import Episodes
from stepform._interop import arrays, gpu_memory
from stepform._reading.decode import Piece
from stepform.corpus import NEXT_EPISODE, Summary

# Ctrl-C is noticed between native calls, so a stream's batch is taken this many rows at a time.
_STREAM_ROWS = 1 << 20


class OverBudgetError(Exception):
    """More frames have been read than the `most_frames` that fit."""

    def __init__(self, most_frames: int) -> None:
        self.most_frames = most_frames


def frames_within(budget: int, values_per_frame: int, copies: int) -> int:
    """A frame's keys take some 64 bytes besides."""
    return budget // (copies * 4 * values_per_frame + 64)


class Feed:
    def __init__(
        self, options: _core.ReadOptions, device: int, budget: int | None, copies: int
    ) -> None:
        self._reader = _core.EpisodeReader(options, gpu_memory.allocator(device))
        self._budget = budget
        self._copies = copies
        # Per dataset, for files that no survey numbered.
        self._next_number: Counter[int] = Counter()

    @property
    def frames(self) -> int:
        return self._reader.frames

    def reserve(self, frames: int) -> None:
        self._reader.reserve(frames)

    def add_files(self, pieces: Iterable[Piece], advance: Callable[[int], object]) -> Summary:
        counts = Summary()
        row = record = 0
        for piece in pieces:
            file = piece.file
            if piece.is_first:
                counts.units += 1
                row = record = 0
                if file.number is not None:
                    self._next_number[file.dataset] = file.number
                self._begin(file.unit.name, file.dataset)
            with tracing.span("stepform.read", unit=file.id, bytes=piece.size):
                part: Any
                for part in piece.parts if row != file.rows else ():
                    if part is NEXT_EPISODE:
                        record += 1
                        self._begin(f"{file.unit.name}, record {record}", file.dataset)
                        continue
                    rows = part if isinstance(part, int) else part.num_rows
                    rows = rows if file.rows is None else min(rows, file.rows - row)
                    row += rows
                    if isinstance(part, int):
                        self._reader.skip(rows)
                    else:
                        self._append(part if rows == part.num_rows else part.slice(0, rows))
            counts.malformed += piece.counts.malformed if piece.counts else 0
            counts.declined += piece.counts.declined if piece.counts else 0
            advance(piece.size)
        return counts

    def add_stream(self, stream: Any, name: str, max_frames: int | None) -> None:
        import pyarrow as pa

        self._begin(name, 0)
        # Pulling batches here lets Ctrl-C, and the producer's own exceptions, through.
        for batch in pa.RecordBatchReader.from_stream(stream):
            while batch.num_rows > 0 and self.frames != max_frames:
                rows = min(
                    _STREAM_ROWS, _STREAM_ROWS if max_frames is None else max_frames - self.frames
                )
                self._append(batch.slice(0, rows))
                batch = batch.slice(min(rows, batch.num_rows))
            if self.frames == max_frames:
                break

    def finish(self, device: int) -> Episodes:
        with tracing.span(
            "stepform.order",
            frames=self.frames,
            dtype="float32",
            device=arrays.device_name(device),
        ):
            actions, state, offsets, numbers, index = self._reader.finish()
        return Episodes(actions, state, offsets, index=index, episode_index=numbers)

    def _begin(self, name: str, dataset: int) -> None:
        self._reader.begin_source(name, dataset, self._next_number[dataset])
        self._next_number[dataset] += 1

    def _append(self, rows: Any) -> None:
        self._reader.append(rows)
        if self._budget is not None:
            most_frames = frames_within(self._budget, self._reader.values_per_frame, self._copies)
            if self.frames > most_frames:
                raise OverBudgetError(most_frames)
