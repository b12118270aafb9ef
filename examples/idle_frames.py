"""A rule for idle frames. From the repository's root:

    stepform stats DATA --horizon 50 --starts examples.idle_frames:moving

A policy that learns from chunks in which nothing happens learns to wait for ever. To see what the
rule does to a dataset: idle_frames.py DATA
"""

import sys

import numpy as np
from numpy.typing import NDArray

import stepform as sf


def moving(
    actions: NDArray[np.float32], state: object = None, *, steps: int = 10, share: float = 0.2
) -> NDArray[np.bool_]:
    """The frames whose next `steps` actions go somewhere. It suits positions, not velocities.

    A frame's travel is the furthest that any dimension gets from it within those steps. It must be
    more than `share` of the episode's brisk travel, its upper quartile, so the units do not matter.
    Short pauses stay, and so do the last frames of a long one, from which a policy sets off again.
    """
    travel = np.zeros_like(actions)
    for step in range(1, steps + 1):
        np.maximum(travel[:-step], np.abs(actions[step:] - actions[:-step]), out=travel[:-step])
    furthest = travel.max(axis=1)
    return np.asarray(furthest > share * np.quantile(furthest, 0.75))


def main(source: str) -> None:
    episodes = sf.read_episodes(source, starts=moving)
    starts = episodes.starts
    assert starts is not None
    print(f"{starts.sum()} of {starts.size} frames start a chunk. The first episodes:")
    for episode in np.split(starts, episodes.offsets[1:-1])[:5]:
        print("".join(".#"[int(frame)] for frame in episode[::5]))


if __name__ == "__main__":
    main(sys.argv[1])
