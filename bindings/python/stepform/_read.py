"""Reads episodes from files and Arrow streams."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from stepform import _arrays, _core
from stepform._arrays import HOST
from stepform._episodes import Episodes
from stepform._prepare import Prepare, prepared
from stepform._progress import progress_bar
from stepform._sources import Sources, discover, lerobot_info

ColumnNames: TypeAlias = str | Sequence[str] | None


def read_episodes(
    source: Any,
    *,
    actions: ColumnNames = None,
    state: ColumnNames = None,
    episodes: Iterable[int] | None = None,
    prepare: Prepare | None = None,
    device: Any = "cpu",
    progress: bool = False,
) -> Episodes:
    """Read a LeRobot folder, a Parquet file, a folder or list of them, or any Arrow stream.

    `actions` and `state` each name a vector column, or several columns to lay side by side. They
    default to `action(s)` and `(observation.)state`; `state=[]` reads none. No other values are
    decoded. `episodes` are values of `episode_index`. `prepare(actions, state)` gets each episode
    as NumPy arrays, and returns the pair to keep. On a CUDA `device`, uploads overlap decoding.
    """
    reading = Reading.of(source, actions=actions, state=state, episodes=episodes, prepare=prepare)
    result = reading.read(_arrays.parse_device(device), progress)
    reading.warn_if_incomplete()
    return result


class OverBudgetError(Exception):
    """More frames have been read than the `most_frames` that fit."""

    def __init__(self, most_frames: int) -> None:
        self.most_frames = most_frames


@dataclass
class Reading:
    """What to read, which can be read more than once unless it has streams."""

    sources: Sources
    actions: list[str] | None
    state: list[str] | None
    episodes: list[int] | None
    prepare: Prepare | None
    require_finite: bool = False
    frames_found: int = 0  # Before `prepare`.

    @classmethod
    def of(
        cls,
        source: Any,
        *,
        actions: ColumnNames = None,
        state: ColumnNames = None,
        episodes: Iterable[int] | None = None,
        prepare: Prepare | None = None,
    ) -> "Reading":
        wanted = None if episodes is None else _arrays.host_integers([*episodes], "episodes")
        numbers = None if wanted is None else wanted.tolist()
        return cls(discover(source), _names(actions), _names(state), numbers, prepare)

    def options(self, device: int = HOST) -> _core.ReadOptions:
        finite = self.require_finite and self.prepare is None
        return _core.ReadOptions(self.actions, self.state, self.episodes, device, finite)

    def read(self, device: int, progress: bool = False, budget: int | None = None) -> Episodes:
        """Raises OverBudgetError as soon as the episodes would take more than `budget` bytes."""
        from stepform._parquet import Decoder

        landing = HOST if self.prepare else device
        reader = _core.EpisodeReader(self.options(landing))
        decoder = Decoder(self.options(), self.episodes)
        if landing != HOST and budget is None:
            reader.reserve(decoder.count_rows(self.sources.files))
        total = sum(file.size for file in self.sources.files)
        with progress_bar(progress, "Reading", total, "B") as advance:
            for part in self._parts(reader, decoder, advance):
                reader.append(part)
                if budget is not None:
                    self._check_budget(reader, budget)
        self.frames_found = reader.frames

        actions, state, offsets, numbers, index = reader.finish()
        actions = _arrays.to_device(actions, landing)
        result = Episodes(actions, state, offsets, index=index, episode_index=numbers)
        result._index_is_lost = index is None and self.episodes is not None
        if self.prepare:
            return prepared(result, self.prepare).to(_arrays.device_name(device))
        return result

    def warn_if_incomplete(self) -> None:
        root = self.sources.lerobot_root
        listed = root and self.episodes is None and lerobot_info(root).get("total_frames")
        if listed and listed != self.frames_found:
            warnings.warn(
                f"{root}: meta/info.json lists {listed} frames, "
                f"but the files hold {self.frames_found}",
                stacklevel=3,
            )

    def _parts(
        self, reader: _core.EpisodeReader, decoder: Any, advance: Callable[[int], object]
    ) -> Iterator[Any]:
        """Each table to append, once the reader knows where it comes from."""
        import pyarrow as pa

        for piece, parts in decoder.decode(self.sources.files):
            if piece.starts_file:
                reader.begin_source(str(piece.file.path), piece.file.dataset, piece.file.number)
            for part in parts:
                if isinstance(part, int):
                    reader.skip(part)
                else:
                    yield part
            advance(piece.size)
        plain_files = sum(file.dataset == 0 for file in self.sources.files)
        for number, stream in enumerate(self.sources.streams):
            reader.begin_source(f"Arrow stream {number}", 0, plain_files + number)
            # Pulling batches here lets Ctrl-C, and the producer's own exceptions, through.
            yield from pa.RecordBatchReader.from_stream(stream)

    def _check_budget(self, reader: _core.EpisodeReader, budget: int) -> None:
        # Reordering rows takes a second copy, prepare a third, and their keys some 64 bytes.
        copies = 3 if self.prepare else 2
        most_frames = budget // (copies * 4 * reader.values_per_frame + 64)
        if reader.frames > most_frames:
            raise OverBudgetError(most_frames)


def _names(columns: ColumnNames) -> list[str] | None:
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)
