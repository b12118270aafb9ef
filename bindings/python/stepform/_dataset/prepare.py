"""Runs a trainer's own function on each episode."""

import itertools

import numpy as np

from stepform._arguments import Prepare
from stepform._arrays import arrays
from stepform._episodes import Episodes
from stepform._messages import add_note


def prepared(episodes: Episodes, prepare: Prepare) -> Episodes:
    parts: list[Episodes] = []
    bounds = itertools.pairwise(episodes.offsets)
    for number, (begin, end) in zip(episodes.episode_index, bounds, strict=True):
        try:
            state = None if episodes.state is None else episodes.state[begin:end]
            parts.append(_prepared_episode(prepare(episodes.actions[begin:end], state)))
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
    result._index_is_lost = episodes._index_is_lost or not same_frames
    return result


def _prepared_episode(pair: object) -> Episodes:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"prepare must return (actions, state), not {type(pair).__name__}")
    # Copied, because prepare may hand back a buffer that it fills again for the next episode.
    actions, state = (None if part is None else arrays.to_numpy(part).copy() for part in pair)
    return Episodes(actions, state)
