"""Makes episodes of decoded tables, and runs the trainer's `prepare` and `starts` on each."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepform import _core, tracing
from stepform._arguments import ROLES, Prepare, Starts
from stepform._arrays import arrays, gpu_memory
from stepform._arrays.arrays import HOST, Array
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Decoder, Dropped, Piece, is_read_by_column, selected
from stepform._dataset.sources import File, Stream
from stepform._episodes import Episodes, as_starts, summed_steps
from stepform._layout import Layout, Orders, check_rates
from stepform._messages import add_note, option, refuse
from stepform._options import Options
from stepform.corpus import NEXT_EPISODE, Summary
from stepform.corpus._contract import Marker, Table

# Beside decoding a file of this size, a look at its footer costs nothing.
_WORTH_ASKING_BYTES = 8 << 20
# Ctrl-C is noticed between native calls, so a stream's batch is taken this many rows at a time.
_STREAM_ROWS = 1 << 20


class OverBudgetError(Exception):
    """More frames have been read than fit."""


@dataclass(frozen=True)
class Reading:
    """Some columns of some episodes of some files, as a value that any worker can load."""

    columns: Columns
    options: Options
    orders: Mapping[str, Orders] = field(default_factory=dict)  # By owner's id, and "" for streams.
    prepare: Prepare | None = None
    starts: Starts | None = None
    keeps_rounding: bool = False  # Whether `prepare` may get values that float32 cannot hold.
    # Those that are declared, by owner's id, and under "" that of the others.
    rates: Mapping[str, float | None] = field(default_factory=dict)
    fps: float | None = None  # The rate that the other episodes should have, if it is known.
    finite: bool = True  # Whether a NaN or an infinity that would reach a chunk is refused.
    files: Sequence[File] = ()
    episodes: Iterable[int] | None = None
    frames: int | None = None  # Of those episodes, if a survey has counted them.
    is_selection: bool = False  # Whether the source has episodes that no reading of it takes.
    streams: Sequence[Stream] = ()
    max_frames: int | None = None  # Where the streams are cut. A survey has cut the files.

    def load(self) -> Episodes:
        return Loader(self).fill().finish()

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
            reading.options.native,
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
        row, record, wanted = 0, 0, self._reading.frames
        for piece in pieces:
            file = piece.file.placed(piece.has_own_numbering)
            if piece.is_first:
                row = record = 0
                self._begin(file)
            first_row = row
            with tracing.span("stepform.read", unit=file.id, bytes=piece.size):
                for part in piece.parts if row != file.rows else ():
                    if part is NEXT_EPISODE:
                        record += 1
                        self.reader.begin_record(f"{file.unit.name}, record {record}")
                    elif isinstance(part, Marker):
                        self.reader.drop(np.ones(1, np.int64))
                    elif isinstance(part, Dropped):
                        self.reader.drop(part.counts)
                    else:
                        row += self._take(part, None if file.rows is None else file.rows - row)
                    if (
                        wanted is not None
                        and self.reader.frames == wanted
                        and is_read_by_column(file)
                    ):
                        self.reader.skip((file.rows or row) - row)
                        return
            self.summary.malformed += piece.malformed
            self.summary.declined += piece.declined
            self.records[file.corpus.id] += row - first_row + piece.malformed + piece.declined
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
                batch = batch.slice(self._take(batch, min(wanted, _STREAM_ROWS)))
            if self.reader.frames == most:
                break

    def _take(self, part: "Table | int", most: int | None) -> int:
        """Appends a table, or passes over a number of rows. Gives how many, at most `most`."""
        rows = part if isinstance(part, int) else part.num_rows
        taken = rows if most is None else min(rows, most)
        if isinstance(part, int):
            self.reader.skip(taken)
        else:
            self.reader.append(part if taken == rows else part.slice(0, taken))
        if self._most_frames is not None and self.reader.frames > self._most_frames:
            raise OverBudgetError
        return taken

    def finish(self, shard: int | None = None) -> Episodes:
        """All the episodes, or those of a shard that was spilled."""
        reading, options = self._reading, self._reading.options
        place = arrays.device_name(self._landing)
        with tracing.span(
            "stepform.order", frames=self.reader.frames, dtype="float32", device=place
        ):
            actions, state, offsets, numbers, index, datasets = self.reader.finish(shard)
        episodes = Episodes(actions, state, offsets, index=index, episode_index=numbers)
        if None not in self._origins.values():
            origins = [self._origins.get(d, 0) for d in range(max(self._origins) + 1)]
            episodes.dataset_index = np.array(origins, np.int64)[datasets]
        is_selection = reading.is_selection and not self.reader.has_index
        episodes._index_is_lost = is_selection or self.reader.has_broken_index
        usual, other, where = (None, None, "") if options.fps else self.reader.rates(reading.fps)
        if usual and other:
            rates = Layout(fps=other), Layout(fps=usual)
            check_rates(*rates, reading.options, where, "the first data")
        if reading.prepare:
            with tracing.span("stepform.prepare", episodes=episodes.num_episodes):
                accept, stored = reading.columns.accept, episodes
                episodes = prepared(episodes, reading.prepare, accept, reading.keeps_rounding)
                _check_kept_in_place(stored, episodes, options, 1 + reading.keeps_rounding)
        unsummed, episodes = episodes, summed_steps(episodes, options)
        if self._checks_later:
            check_finite(
                episodes, reading.options.hold_window, is_prepared=reading.prepare is not None
            )
            _check_held_after_gaps(episodes, reading.options.hold_window, reading.columns.accept)
        if reading.starts:
            with tracing.span("stepform.starts", episodes=episodes.num_episodes):
                episodes.starts = find_starts(unsummed, reading.starts)
        episodes._index_is_row = not self.reader.has_index
        episodes._rates = (usual, other) if usual and other else ()
        return episodes if self._landing == self._device else episodes._on(self._device)


def _least_rows(file: File) -> int:
    """A lower bound on the rows that are read of a file, which takes no reading of them."""
    if file.left_out:
        return 0
    if file.rows is not None or file.stamp is None or not is_read_by_column(file):
        return file.rows or 0
    return file.corpus.reader_for(file.unit)._known_rows(Path(file.unit.path or ""), file.unit.name)


def _check_kept_in_place(stored: Episodes, made: Episodes, options: Options, halves: int) -> None:
    """`fps` acts before `prepare`, with dimensions that the options declare for after it."""
    if not options.fps:
        return
    width, new_width = stored._widths[0] // halves, made._widths[0]
    if options.summing and options.summing[1] > 1 and width != new_width:
        raise ValueError(
            f"{option('summed')} counts the columns both before and after {option('prepare')}, "
            f"which makes {new_width} of {width}: resample with read_episodes, and give its result"
        )
    for role, columns in zip(ROLES, _core.turned_columns(options.native), strict=True):
        old, new = (getattr(each, role) for each in (stored, made))
        for d in columns:
            is_there = new is not None and d < min(old.shape[1] // halves, new.shape[1])
            first = old[: stored._host_offsets[1]]
            if not is_there or not np.isin(new[: made._host_offsets[1], d], first[:, d]).all():
                problem = (
                    f"{option('prepare')} changes column {d} of the {role}, so the stored rotation "
                    "that is interpolated there may not be the declared one: take the nearest "
                    "frame for it, or resample with read_episodes first"
                )
                refuse("rotation", problem, options.accept)


def _check_held_after_gaps(episodes: Episodes, hold_window: int, accept: Sequence[str]) -> None:
    """Hold-last counts rows anew after a gap, and may then miss the presses, however late it is."""
    numbers, bounds = episodes.episode_index, episodes._host_offsets
    for place in np.flatnonzero(numbers[1:] == numbers[:-1]) + 1 if hold_window > 1 else ():
        piece = Episodes(episodes.actions[bounds[place] : bounds[place + 1]])
        if _core.find_lost_press(piece, hold_window):
            problem = (
                f"episode {numbers[place]}: after a gap, its presses lie between the rows that "
                f"{option('hold_window')} keeps: cut the rows before the next held one in "
                f"{option('prepare')}"
            )
            refuse("held_rows", problem, accept)


def check_finite(episodes: Episodes, hold_window: int, is_prepared: bool = False) -> None:
    """Refuses a NaN or an infinity that would reach a chunk, in episodes on the host."""
    bounds = episodes._host_offsets
    for role, values in (("actions", episodes.actions), ("state", episodes.state)):
        if values is None or (is_finite := np.isfinite(values)).all():
            continue
        rows = np.flatnonzero(~is_finite.all(axis=1))
        places = np.searchsorted(bounds, rows, "right") - 1
        frames = rows - bounds[places]
        step = max(hold_window, 1) if role == "actions" else 1
        for i in np.flatnonzero(frames % step == 0)[:1]:
            dimension = is_finite[rows[i]].argmin()
            kind = "NaN" if np.isnan(values[rows[i], dimension]) else "infinite"
            kind += " after prepare" if is_prepared else ""
            raise _core.DataError(
                f"episode {episodes.episode_index[places[i]]}, frame {frames[i]}: dimension "
                f"{dimension} of the {role} is {kind}: leave such episodes out with "
                f"{option('skip_bad')}, or mend them in {option('prepare')}"
            )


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

    offsets = np.cumsum([0, *(part.num_frames for part in parts)])
    same_frames = np.array_equal(offsets, episodes.offsets)
    states = [part.state for part in parts if part.state is not None]
    result = Episodes(
        np.concatenate([part.actions for part in parts]),
        np.concatenate(states) if states else None,
        offsets,
        index=episodes._index if same_frames else None,
        episode_index=episodes.episode_index,
        dataset_index=episodes.dataset_index,
    )
    result._index_is_lost = episodes._index_is_lost or not same_frames
    return result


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
