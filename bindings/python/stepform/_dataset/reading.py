"""Makes episodes of decoded tables, and runs the trainer's `prepare` and `starts` on each."""

import errno
import itertools
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core, tracing
from stepform._arguments import Prepare, Starts
from stepform._arrays import arrays, gpu_memory
from stepform._arrays.arrays import HOST, Array
from stepform._core import Layout, check_rates
from stepform._dataset.columns import Columns, Orders
from stepform._dataset.decode import Decoder, Piece, is_read_by_column, selected
from stepform._dataset.engines import Result
from stepform._dataset.sources import File, Stream, check_unchanged
from stepform._episodes import Episodes, as_starts, joined, summed_steps
from stepform._messages import add_note
from stepform._options import Options
from stepform.corpus import Summary

# Beside decoding a file of this size, a look at its footer costs nothing.
_WORTH_ASKING_BYTES = 8 << 20
# Ctrl-C is noticed between native calls, so a stream's batch is taken this many rows at a time.
_STREAM_ROWS = 1 << 20

Load: TypeAlias = Callable[[], Episodes]
# Whole episodes of one dataset: the files that hold them, their numbers, and their frames.
EpisodeSet: TypeAlias = tuple[list[File], NDArray[np.int64], int]


class OverBudgetError(Exception):
    """More frames have been read than fit."""


@dataclass(frozen=True)
class Reading:
    """Some columns of some episodes of some files, as a value that any worker can load."""

    columns: Columns
    options: Options
    layout: Layout  # Before `prepare`.
    orders: Mapping[str, Orders]  # By owner's id, and "" for streams.
    rates: Mapping[str, float | None]  # Those declared, by owner's id, and "" for the others.
    prepare: Prepare | None = None
    starts: Starts | None = None
    keeps_rounding: bool = False  # Whether `prepare` may get values that float32 cannot hold.
    finite: bool = True  # Whether a NaN or an infinity that would reach a chunk is refused.
    files: Sequence[File] = ()
    episodes: Iterable[int] | None = None
    frames: int | None = None  # Of those episodes, if a survey has counted them.
    is_selection: bool = False  # Whether the source has episodes that no reading of it takes.
    streams: Sequence[Stream] = ()
    max_frames: int | None = None  # Where the streams are cut. A survey has cut the files.

    def load(self) -> Episodes:
        return Loader(self).fill().finish()

    def of_set(self, part: EpisodeSet) -> "Reading":
        return replace(self, files=part[0], episodes=part[1], frames=part[2])

    @property
    def chunks_get_every_value(self) -> bool:
        """If not, a NaN may be one that `prepare` removes, or that no step takes."""
        return self.prepare is None and self.options.hold_window <= 1 and not self.options.fps

    @property
    def lands_on_host(self) -> bool:
        return bool(self.prepare or self.starts or self.options.fps or self.options.summing)


class Loader:
    """Does a reading, for a device. It raises OverBudgetError past `most_frames`."""

    def __init__(
        self, reading: Reading, device: int = HOST, most_frames: int | None = None
    ) -> None:
        self.summary = Summary()  # Of the frames before `prepare`.
        self.records: Counter[str] = Counter()  # By corpus id: those it has, kept or not.
        self._reading, self._device, self._most_frames = reading, device, most_frames
        self._episodes = None if reading.episodes is None else [*map(int, reading.episodes)]
        finite = reading.finite and "not_finite" not in reading.columns.accept
        self._checks_later = finite and not reading.chunks_get_every_value
        self._landing = HOST if reading.lands_on_host or self._checks_later else device
        self._origins: dict[int, int | None] = {}  # By dataset.
        self.reader = _core.EpisodeReader(
            reading.columns.actions,
            reading.columns.state,
            self._episodes,
            self._landing,
            finite and not self._checks_later,
            gpu_memory.allocator(self._landing),
            reading.columns.accept,
            reading.keeps_rounding,
            reading.options,
            reading.rates.get(""),
        )

    def fill(
        self, advance: Callable[[int], object] = lambda _: None, first: Piece | None = None
    ) -> "Loader":
        """Takes in all the rows. `first` is a piece that is decoded already."""
        files, most = self._reading.files, self._most_frames
        if self._episodes is None and most is not None:
            large = [file for file in files if file.size > _WORTH_ASKING_BYTES]
            if any(rows > most for rows in itertools.accumulate(map(_least_rows, large))):
                raise OverBudgetError
        elif self._episodes is None and self._landing != HOST:
            # A GPU's memory cannot grow in place.
            self.reader.reserve(sum(map(_least_rows, files)))
        decoder = Decoder(self._reading.columns, self._episodes)
        self._add_files(decoder.decode(files, first), advance)
        for stream in self._reading.streams:
            self._add_stream(stream)
        self.summary.frames = self.reader.frames
        return self

    def _add_files(self, pieces: Iterable[Piece], advance: Callable[[int], object]) -> None:
        """If the frames that are wanted are known, a row group is decoded only to the last."""
        reader = self.reader
        for piece in pieces:
            file = piece.file.placed(piece.has_own_numbering)
            if piece.is_first:
                self._begin(file)
            first_row = reader.row
            with tracing.span("stepform.read", unit=file.id, bytes=piece.size):
                for part in piece.parts if reader.row != file.rows else ():
                    self._take(part)
                    if reader.frames == self._reading.frames and is_read_by_column(file):
                        return reader.take((file.rows or reader.row) - reader.row)
            self.summary.malformed += piece.malformed
            self.summary.declined += piece.declined
            self.records[file.corpus.id] += (
                reader.row - first_row + piece.malformed + piece.declined
            )
            advance(piece.size)

    def _begin(self, file: File) -> None:
        orders = self._reading.orders.get(file.owner.id, {})
        self.summary.units += 1
        self._origins[file.dataset] = file.origin
        self.reader.begin_source(
            file.unit.name,
            file.dataset,
            file.first_episode if file.number is None else file.number,
            file.number is not None,
            file.partition,
            file.left_out,
            orders.get("actions", ()),
            orders.get("state", ()),
            self._reading.rates.get(file.owner.id),
            file.rows,
        )

    def _add_stream(self, stream: Stream) -> None:
        orders, most = self._reading.orders.get("", {}), self._reading.max_frames
        columns = self._reading.columns
        self._origins.setdefault(0, stream.origin)
        self.reader.begin_source(
            stream.name, action_order=orders.get("actions", ()), state_order=orders.get("state", ())
        )
        for batch in stream.batches:
            batch = columns.renamed(selected(batch, columns.select, stream.name))
            while batch.num_rows > 0 and self.reader.frames != most:
                wanted = _STREAM_ROWS if most is None else most - self.reader.frames
                self._take(some := batch.slice(0, min(wanted, _STREAM_ROWS)))
                batch = batch.slice(some.num_rows)
            if self.reader.frames == most:
                break

    def _take(self, part: object) -> None:
        self.reader.take(part)
        if self._most_frames is not None and self.reader.frames > self._most_frames:
            raise OverBudgetError

    def finish(self, shard: int | None = None) -> Episodes:
        """All the episodes, or those of a shard that was spilled."""
        reading, reader, options = self._reading, self.reader, self._reading.options
        place = arrays.device_name(self._landing)
        with tracing.span("stepform.order", frames=reader.frames, dtype="float32", device=place):
            actions, state, offsets, numbers, index, datasets = reader.finish(shard)
        stored = made = Episodes(actions, state, offsets, index=index, episode_index=numbers)
        if None not in self._origins.values():
            origins = [self._origins.get(d, 0) for d in range(max(self._origins) + 1)]
            stored.dataset_index = np.array(origins, np.int64)[datasets]
        stored._index_is_row = not reader.has_index
        is_selection = reading.is_selection and not reader.has_index
        stored._index_is_lost = is_selection or reader.has_broken_index
        usual, other, where = (None, None, "") if options.fps else reader.rates(reading.layout.fps)
        if usual and other:
            stored._rates = usual, other
            check_rates(Layout(fps=other), Layout(fps=usual), options, where, "the first data")
        if reading.prepare:
            with tracing.span("stepform.prepare", episodes=stored.num_episodes):
                accept = reading.columns.accept
                made = prepared(stored, reading.prepare, accept, reading.keeps_rounding)
            _core.check_prepared(stored, made, reading.layout.width("actions"), options)
        episodes = summed_steps(made, options)
        if self._checks_later:
            _core.check_read_values(episodes, options, bool(reading.prepare))
        if reading.starts:
            with tracing.span("stepform.starts", episodes=made.num_episodes):
                episodes.starts = find_starts(made, reading.starts)
        return episodes if self._landing == self._device else episodes._on(self._device)


def spilled(
    whole: Reading, parts: Sequence[EpisodeSet], advance: Callable[[int], object]
) -> list[Load]:
    """Decodes the `whole` once, into a temporary file, and gives what loads each of its `parts`.

    The file has no name, so it goes with those functions or with the process, however that ends.
    """

    def on_disk(step: Callable[[], Result]) -> Result:
        try:
            return step()
        except _core.DataError:
            check_unchanged(whole.files)  # It can name the file.
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
                error.filename = tempfile.gettempdir()
            raise

    loader, file = Loader(whole), tempfile.TemporaryFile(prefix="stepform-")  # noqa: SIM115
    weakref.finalize(loader, file.close)
    plans = [(files[0].dataset, int(numbers[0]), frames) for files, numbers, frames in parts]
    loader.reader.spill(file.fileno(), plans)
    with tracing.span("stepform.spill", frames=sum(part[2] for part in parts)):
        on_disk(partial(loader.fill, advance))
    return [partial(on_disk, partial(loader.finish, shard)) for shard in range(len(parts))]


def _least_rows(file: File) -> int:
    """A lower bound on the rows that are read of a file, which takes no reading of them."""
    if file.left_out:
        return 0
    if file.rows is not None or file.stamp is None or not is_read_by_column(file):
        return file.rows or 0
    return file.corpus.reader_for(file.unit)._known_rows(Path(file.unit.path or ""), file.unit.name)


def each_episode(episodes: Episodes) -> Iterator[tuple[int, slice, Array, Array | None]]:
    """Each episode's number and rows, with views of its actions and its state."""
    actions, state = episodes.actions, episodes.state
    spans = itertools.starmap(slice, itertools.pairwise(episodes._host_offsets.tolist()))
    for number, rows in zip(episodes.episode_index.tolist(), spans, strict=True):
        yield number, rows, actions[rows], None if state is None else state[rows]


def prepared(
    episodes: Episodes, prepare: Prepare, accept: Sequence[str], has_rounding: bool = False
) -> Episodes:
    """With `has_rounding`, the second half of each row is what float32 rounded off the first."""
    given = _exact if has_rounding else np.asarray
    parts: list[Episodes] = []
    for number, _, actions, state in each_episode(episodes):
        try:
            pair = prepare(given(actions), None if state is None else given(state))
            parts.append(_as_episode(pair, number, accept))
            if parts[-1]._widths != parts[0]._widths:
                raise ValueError(
                    f"prepare gave actions and state of widths {parts[-1]._widths}, "
                    f"after {parts[0]._widths} for the first episode"
                )
        except Exception as error:
            add_note(error, f"while preparing episode {number}")
            raise
    made = joined(parts)
    same_frames = np.array_equal(made.offsets, episodes.offsets)
    made._index = episodes._index if same_frames else None
    made._index_is_lost = episodes._index_is_lost or not same_frames
    made._index_is_row, made._rates = episodes._index_is_row, episodes._rates
    made.dataset_index = episodes.dataset_index
    return made


def _exact(rows: NDArray[np.float32]) -> Array:
    """float32, unless that rounds a large value."""
    width = rows.shape[1] // 2
    values, rounding = np.ascontiguousarray(rows[:, :width]), rows[:, width:]
    is_coarse = rounding[np.abs(values) >= _core.LARGE_VALUE].any()
    return values.astype(np.float64) + rounding if is_coarse else values


def _as_episode(pair: object, number: int, accept: Sequence[str]) -> Episodes:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"prepare must return (actions, state), not {type(pair).__name__}")
    # Copied, because prepare may hand back a buffer that it fills again for the next episode.
    actions, state = (None if part is None else arrays.to_numpy(part).copy() for part in pair)
    return Episodes(actions, state, episode_index=[number], accept=accept)


def find_starts(episodes: Episodes, starts: Starts) -> NDArray[np.bool_]:
    """The frames that begin a chunk. The function gets views that it cannot write to."""
    mask = np.empty(episodes.num_frames, np.bool_)
    for number, rows, actions, state in each_episode(episodes):
        if len(actions) == 0:
            continue
        for view in (actions,) if state is None else (actions, state):
            view.flags.writeable = False
        try:
            found = starts(actions, state)
        except Exception as error:
            add_note(error, f"while finding the starts of episode {number}")
            raise
        mask[rows] = as_starts(found, len(actions), f"what starts gave for episode {number}")
    return mask
