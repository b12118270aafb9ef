"""Random chunks from 1M frames, with delta and a per-timestamp table, into new arrays."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import stepform as sf
import sweep
from sweep import HORIZON
from timing import Call, Case

FRAMES, EPISODE = 1_000_000, 500


class _Draws:
    """Different frames on every call, so that their rows are not in the cache."""

    def __init__(self, batch: int, device: str) -> None:
        shape = (min(max(2**17 // batch, 4), 4096), batch)
        self._draws = list(torch.from_numpy(sweep.RANDOM.integers(FRAMES, size=shape)).to(device))
        self.rewind()

    def rewind(self) -> None:
        self._next: Iterator[Tensor] = itertools.cycle(self._draws)

    def __call__(self) -> Tensor:
        return next(self._next)


def chunks(device: str, point: dict[str, Any]) -> Case:
    width, dtype = point["width"], sweep.DTYPES[point["dtype"]]
    normalizer = sweep.make_normalizer(width)
    actions_np, state_np = sweep.RANDOM.standard_normal((2, FRAMES, width), np.float32)
    last_np = np.arange(FRAMES) // EPISODE * EPISODE + EPISODE - 1
    steps_np, table = np.arange(HORIZON), normalizer.table(width)
    actions, state, last, steps, (centre, scale, offset) = (
        torch.from_numpy(a).to(device) for a in (actions_np, state_np, last_np, steps_np, table)
    )
    episodes = sf.Episodes(actions, state, np.arange(0, FRAMES + 1, EPISODE))
    chunker = sf.Chunker(episodes, HORIZON, delta=[True] * width, actions=normalizer, dtype=dtype)

    def with_numpy(at: Any) -> Any:
        wanted, limit, now = at[:, None] + steps_np, last_np[at, None], state_np.take(at, axis=0)
        y = actions_np.take(np.minimum(wanted, limit), axis=0)
        y -= now[:, None]
        y -= table[0]
        y *= table[1]
        y += table[2]
        return y, now, wanted > limit

    def eager(at: Tensor) -> Any:
        wanted, limit, now = at[:, None] + steps, last[at, None], state.index_select(0, at)
        y = actions.index_select(0, torch.minimum(wanted, limit).view(-1)).view(-1, HORIZON, width)
        y.sub_(now[:, None]).sub_(centre)
        return torch.addcmul(offset, y, scale, out=y).to(dtype), now.to(dtype), wanted > limit

    def formula(at: Tensor) -> Any:
        wanted, limit, now = at[:, None] + steps, last[at, None], state[at]
        y = actions[torch.minimum(wanted, limit)] - now[:, None]
        return ((y - centre) * scale + offset).to(dtype), now.to(dtype), wanted > limit

    draw, fused = _Draws(point["size"], device), sweep.compiled(formula)
    peers: dict[str, Call] = {
        "Torch": lambda: eager(draw()),
        "torch.compile": lambda: fused(draw()),
    }
    if device == "cpu" and dtype == torch.float32:
        peers["NumPy"] = lambda: with_numpy(draw().numpy())
    source = torch.ones(point["size"], HORIZON, width, dtype=dtype, device=device)
    return Case(
        "Chunker",
        point,
        lambda: chunker(draw()),
        peers,
        {"copy": source.clone},
        draw.rewind,
        sweep.tolerance(point["dtype"]),
        sweep.rounds(point["size"]),
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    for point in sweep.points((1, 256, 65536), quick):
        yield chunks(device, point)
