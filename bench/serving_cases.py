"""A robot's calls on one chunk, beside the same arithmetic in NumPy and in Torch."""

from collections.abc import Iterator

import numpy as np
import torch

import stepform as sf
from sweep import HORIZON
from timing import Case

WIDTH = 14


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return
    random = np.random.default_rng(0)
    states = np.cumsum(random.normal(0, 0.01, (2000, WIDTH)), axis=0)
    episodes = sf.Episodes(states + random.normal(0, 0.001, states.shape), states)
    recipe = sf.Recipe(horizon=HORIZON, delta=[True] * WIDTH, per_timestamp=True).fit(episodes)
    assert recipe.stats is not None
    stats = recipe.stats["actions"]
    centre = stats.per_timestamp_mean.astype(np.float32)
    scale = (stats.per_timestamp_std + 1e-6).astype(np.float32)
    y = random.standard_normal((HORIZON, WIDTH), np.float32)
    state = states[0].astype(np.float32)
    yield Case(
        "decode_actions, one chunk",
        {},
        lambda: recipe.decode_actions(y, state),
        {"NumPy": lambda: y * scale + centre + state},
        beside={"an empty result": lambda: np.empty_like(y)},
    )
    y_t, scale_t, centre_t, state_t = map(torch.tensor, (y, scale, centre, state))
    yield Case(
        "decode_actions, one tensor",
        {},
        lambda: recipe.decode_actions(y_t, state_t),
        {"Torch": lambda: y_t * scale_t + centre_t + state_t},
        {"Torch, in two operations": lambda: torch.addcmul(centre_t, y_t, scale_t).add_(state_t)},
        beside={"an empty result": lambda: torch.empty_like(y_t)},
    )
