"""A mixture's statistics, against those of the same data unweighted."""

import functools
from collections.abc import Iterator

import numpy as np

import stepform as sf
from numpy_stats import Floats
from statistics_cases import EPISODE, FRAMES, WIDTH, make_episodes
from sweep import HORIZON
from timing import Case

# Each mixture's sources: their frames, and their weights.
MIXTURES = [
    ([FRAMES // 2] * 2, [3, 1]),
    ([FRAMES - 200, 200], [1, 1]),
    ([FRAMES // 8] * 8, [*range(1, 9)]),
]


def _means(source: object, device: str, delta: bool) -> Floats:
    found = sf.compute_stats(source, horizon=HORIZON, delta=[delta] * WIDTH, device=device)
    return np.asarray(found["actions"].mean)


def cases(device: str, quick: bool) -> Iterator[Case]:
    for frames, weights in MIXTURES[: 1 if quick else None]:
        whole, ends, sources = make_episodes(), np.cumsum(frames), []
        assert whole.state is not None
        for place, (begin, end) in enumerate(zip(ends - frames, ends, strict=True)):
            whole.actions[begin:end] += place / len(frames)  # So that the weights matter.
            offsets = [*range(0, end - begin, EPISODE), end - begin]
            own = sf.Episodes(whole.actions[begin:end], whole.state[begin:end], offsets)
            sources.append(own.to(device))
        mixture, pooled = sf.Mixture(sources, weights), whole.to(device)
        for delta in (True, False):
            yield Case(
                f"mixed statistics {'with' if delta else 'without'} delta",
                {"sources": len(frames), "smallest": min(frames)},
                functools.partial(_means, mixture, device, delta),
                {},
                {"unweighted": functools.partial(_means, pooled, device, delta)},
                rounds=3,
            )
