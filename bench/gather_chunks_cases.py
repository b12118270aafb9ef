"""Random chunks from 1M frames or more, with delta and a per-timestamp table, into new arrays."""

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


class Draws:
    """Different frames on every call, so that their rows are not in the cache."""

    def __init__(self, frames: int, batch: int, device: str) -> None:
        shape = (min(max(2**17 // batch, 4), 4096), batch)
        self._draws = list(torch.from_numpy(sweep.RANDOM.integers(frames, size=shape)).to(device))
        self.rewind()

    def rewind(self) -> None:
        self._next: Iterator[Tensor] = itertools.cycle(self._draws)

    def __call__(self) -> Tensor:
        return next(self._next)


def chunks(device: str, point: dict[str, Any]) -> Case:
    width, dtype = point["width"], sweep.DTYPES[point["dtype"]]
    normalizer = sweep.make_normalizer(width)
    frames = FRAMES if device == "cpu" else FRAMES * -(-sweep.COLD_BYTES // (FRAMES * width * 4))
    actions_np, state_np = sweep.RANDOM.standard_normal((2, frames, width), np.float32)
    last_np = np.arange(frames) // EPISODE * EPISODE + EPISODE - 1
    steps_np, table = np.arange(HORIZON), normalizer.table(width)
    actions, state, last, steps, (centre, scale, offset) = (
        torch.from_numpy(a).to(device) for a in (actions_np, state_np, last_np, steps_np, table)
    )
    episodes = sf.Episodes(actions, state, np.arange(0, frames + 1, EPISODE))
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

    draw, fused = Draws(frames, point["size"], device), sweep.compiled(formula)
    peers: dict[str, Call] = {"Torch": lambda: eager(draw())}
    if device != "cpu" or point["size"] != 1 or dtype != torch.float32:  # There, NumPy is faster.
        peers["torch.compile"] = lambda: fused(draw())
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
        sweep.replayed_calls(source.nbytes),
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    for point in sweep.points(device, (1, 256) if device == "cpu" else (1, 256, 65536), quick):
        yield chunks(device, point)
