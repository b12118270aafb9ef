"""Runs a trainer's own functions on each episode: `prepare`, and then `starts`."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import ROLES, Prepare, Starts
from stepform._arrays import arrays
from stepform._arrays.arrays import Array
from stepform._episodes import Episodes, as_starts
from stepform._messages import add_note


def prepared(
    episodes: Episodes, prepare: Prepare, accept: Sequence[str], has_rounding: bool = False
) -> Episodes:
    """With `has_rounding`, the second half of each row is what float32 rounded off the first."""
    given = _exact if has_rounding else np.asarray
    parts: list[Episodes] = []
    bounds = itertools.pairwise(episodes.offsets)
    for number, (begin, end) in zip(episodes.episode_index, bounds, strict=True):
        actions = given(episodes.actions[begin:end])
        state = None if episodes.state is None else given(episodes.state[begin:end])
        try:
            parts.append(_as_episode(prepare(actions, state), number, accept))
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
    )
    result.dataset_index = episodes.dataset_index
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
    episode = Episodes(actions, state)
    for role, rows, width in zip(ROLES, (actions, state), episode._widths, strict=True):
        if rows is not None and not np.can_cast(rows.dtype, np.float32):
            place = f"the {role} that prepare gives for episode {number}"
            _core.check_precision(rows.astype(np.float64, copy=False), width, place, accept)
    return episode


def find_starts(episodes: Episodes, starts: Starts) -> NDArray[np.bool_]:
    """The frames that begin a chunk. The function gets views that it cannot write to."""
    actions = _read_only(episodes.actions)
    state = None if episodes.state is None else _read_only(episodes.state)
    mask = np.empty(episodes.num_frames, np.bool_)
    bounds = itertools.pairwise(episodes._host_offsets.tolist())
    for number, (begin, end) in zip(episodes.episode_index, bounds, strict=True):
        if begin == end:
            continue
        try:
            found = starts(actions[begin:end], None if state is None else state[begin:end])
        except Exception as error:
            add_note(error, f"while finding the starts of episode {number}")
            raise
        mask[begin:end] = as_starts(found, end - begin, f"what starts gave for episode {number}")
    return mask


def _read_only(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    view: NDArray[np.float32] = rows.view()
    view.flags.writeable = False
    return view
