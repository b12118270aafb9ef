"""Reads episodes from files and Arrow streams."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _arrays, _core
from stepform._arrays import HOST
from stepform._episodes import Episodes, as_rows
from stepform._progress import progress_bar
from stepform._sources import Sources, discover, lerobot_info

ColumnNames: TypeAlias = str | Sequence[str] | None
Prepare: TypeAlias = Callable[[NDArray[np.float32], Any], tuple[Any, Any]]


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
    target = _arrays.parse_device(device)
    wanted = None if episodes is None else _arrays.host_integers([*episodes], "episodes").tolist()
    sources = discover(source)
    result = _read(
        sources, _names(actions), _names(state), wanted, HOST if prepare else target, progress
    )
    if wanted is None:
        _warn_if_incomplete(sources, result.num_frames)
    return (_prepared(result, prepare) if prepare else result).to(_arrays.device_name(target))


def _names(columns: ColumnNames) -> list[str] | None:
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)


def _read(
    sources: Sources,
    actions: list[str] | None,
    state: list[str] | None,
    wanted: list[int] | None,
    device: int,
    progress: bool,
) -> Episodes:
    import pyarrow as pa

    from stepform._parquet import Decoder

    options = _core.ReadOptions(actions, state, wanted, device)
    reader = _core.EpisodeReader(options)
    decoder = Decoder(options, wanted)
    if device != HOST:
        reader.reserve(decoder.count_rows(sources.files))

    total = sum(file.size for file in sources.files)
    with progress_bar(progress, "Reading", total, "B") as advance:
        for piece, parts in decoder.decode(sources.files):
            if piece.starts_file:
                reader.begin_source(str(piece.file.path), piece.file.dataset)
            for part in parts:
                if isinstance(part, int):
                    reader.skip(part)
                else:
                    reader.append(part)
            advance(piece.size)
    for number, stream in enumerate(sources.streams):
        reader.begin_source(f"Arrow stream {number}", 0)
        # Pulling batches here lets Ctrl-C, and the producer's own exceptions, through.
        for batch in pa.RecordBatchReader.from_stream(stream):
            reader.append(batch)

    action_rows, state_rows, offsets, episode_index, index = reader.finish()
    result = Episodes(
        _arrays.to_device(action_rows, device),
        state_rows,
        offsets,
        index=index,
        episode_index=episode_index,
    )
    result._index_is_lost = index is None and wanted is not None
    return result


def _warn_if_incomplete(sources: Sources, frames: int) -> None:
    if len(sources.lerobot_roots) != 1 or sources.streams or sources.files[0].dataset == 0:
        return
    root = sources.lerobot_roots[0]
    listed = lerobot_info(root).get("total_frames")
    if isinstance(listed, int) and listed != frames:
        message = f"{root}: meta/info.json lists {listed} frames, but the files hold {frames}"
        warnings.warn(message, stacklevel=3)


def _prepared(episodes: Episodes, prepare: Prepare) -> Episodes:
    parts: list[Episodes] = []
    bounds = itertools.pairwise(episodes.offsets)
    for number, (begin, end) in zip(episodes.episode_index, bounds, strict=True):
        try:
            state = None if episodes.state is None else episodes.state[begin:end]
            parts.append(_prepared_episode(prepare(episodes.actions[begin:end], state)))
            if _widths(parts[-1]) != _widths(parts[0]):
                raise ValueError(
                    f"prepare gave actions and state of widths {_widths(parts[-1])}, "
                    f"after {_widths(parts[0])} for the first episode"
                )
        except Exception as error:
            error.add_note(f"while preparing episode {number}")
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
    )
    result._index_is_lost = episodes._index_is_lost or not same_frames
    return result


def _prepared_episode(pair: object) -> Episodes:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"prepare must return (actions, state), not {type(pair).__name__}")
    # Copied, because prepare may hand back a buffer that it fills again for the next episode.
    actions, state = (None if part is None else _arrays.to_numpy(part).copy() for part in pair)
    return Episodes(as_rows(actions, "actions"), state)


def _widths(episode: Episodes) -> tuple[int, int | None]:
    return episode.actions.shape[1], None if episode.state is None else episode.state.shape[1]
