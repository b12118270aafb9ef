"""Asks a trainer's own function which frames of each episode start a chunk."""

import itertools

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import Starts
from stepform._episodes import Episodes, as_starts
from stepform._messages import add_note


def find_starts(episodes: Episodes, starts: Starts) -> NDArray[np.bool_]:
    """Of episodes on the host, which the function cannot change: that is what `prepare` is for."""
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
