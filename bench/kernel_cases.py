"""The three kernels through the Python API. Peers get their tables and indices precomputed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import stepform as sf
from timing import Call, Case

HORIZON, WIDTH = 50, 32
RANDOM = np.random.default_rng(0)


def _normalizer() -> sf.Normalizer:
    low = RANDOM.uniform(-3, -1, (HORIZON, WIDTH))
    stats = sf.NormStats(per_timestamp_q01=low, per_timestamp_q99=low + RANDOM.uniform(2, 5))
    return sf.Normalizer(stats, "quantile", per_timestamp=True)


def _compiled(function: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def normalize(device: str, shape: tuple[int, ...], preallocated: bool, as_numpy: bool) -> Case:
    normalizer = _normalizer()
    x_np, table = RANDOM.normal(size=shape).astype(np.float32), normalizer.table(WIDTH)
    centre_np, scale_np, offset_np = table
    x, (centre, scale, offset) = torch.from_numpy(x_np).to(device), torch.tensor(table).to(device)
    out = torch.empty_like(x) if preallocated else None
    out_np = out.numpy() if out is not None and device == "cpu" else None

    def with_numpy() -> Any:
        y = np.subtract(x_np, centre_np, out=out_np)
        y *= scale_np
        y += offset_np
        return y

    def eager(x: Tensor) -> Tensor:
        y = torch.sub(x, centre, out=out)
        return torch.addcmul(offset, y, scale, out=y)

    def formula(x: Tensor) -> Tensor:
        y = (x - centre) * scale + offset
        return y if out is None else out.copy_(y)

    compiled = _compiled(formula)
    peers: dict[str, Call] = {"numpy": with_numpy} if device == "cpu" else {}
    name = f"normalize {list(shape)}{' NumPy' * as_numpy}{', out=' * preallocated}"
    if as_numpy:
        peers["torch"] = lambda: eager(torch.from_numpy(x_np)).numpy()
        peers["torch.compile"] = lambda: compiled(torch.from_numpy(x_np)).numpy()
        return Case(name, lambda: normalizer.normalize(x_np, out_np), peers)
    peers |= {"torch": lambda: eager(x), "torch.compile": lambda: compiled(x)}
    copy: dict[str, Call] = {} if out is None else {"copy": lambda: out.copy_(x)}
    return Case(name, lambda: normalizer.normalize(x, out), peers, copy)


def hold_last(device: str) -> Case:
    x = torch.randint(2, (101, 10), device=device).float()
    rows_np = np.arange(101) // 10 * 10
    rows = torch.from_numpy(rows_np).to(device)
    compiled = _compiled(lambda x: x[torch.arange(101, device=device) // 10 * 10])
    peers: dict[str, Call] = {
        "torch, cached index": lambda: torch.index_select(x, 0, rows),
        "torch": lambda: x[::10].repeat_interleave(10, dim=0)[:101],
        "torch.compile": lambda: compiled(x),
    }
    if device == "cpu":
        peers["numpy"] = lambda: torch.from_numpy(x.numpy().take(rows_np, axis=0))
    allocation: dict[str, Call] = {"empty_like": lambda: torch.empty_like(x)}
    return Case("hold_last [101, 10]", lambda: sf.hold_last(x, 10), peers, allocation)


class _Draws:
    """Different frames on every call, so that their rows are not in the cache."""

    def __init__(self, frames: int, batch: int, device: str) -> None:
        self._draws: list[Tensor] = list(
            torch.from_numpy(RANDOM.integers(frames, size=(512, batch))).to(device)
        )
        self._next = 0

    def rewind(self) -> None:
        self._next = 0

    def __call__(self) -> Tensor:
        self._next = (self._next + 1) % len(self._draws)
        return self._draws[self._next]


def chunks(device: str, frames: int = 1_000_000, batch: int = 256) -> Case:
    normalizer = _normalizer()
    actions_np, state_np = RANDOM.standard_normal((2, frames, WIDTH), np.float32)
    last_np = np.arange(frames) // 500 * 500 + 499
    steps_np, table = np.arange(HORIZON), normalizer.table(WIDTH)
    actions, state, last, steps, (centre, scale, offset) = (
        torch.from_numpy(a).to(device) for a in (actions_np, state_np, last_np, steps_np, table)
    )
    episodes = sf.Episodes(actions, state, np.arange(0, frames + 1, 500))
    chunker = sf.Chunker(episodes, HORIZON, delta=[True] * WIDTH, actions=normalizer)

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
        y = actions.index_select(0, torch.minimum(wanted, limit).view(-1)).view(-1, HORIZON, WIDTH)
        y.sub_(now[:, None]).sub_(centre)
        return torch.addcmul(offset, y, scale, out=y), now, wanted > limit

    def formula(at: Tensor) -> Any:
        wanted, limit, now = at[:, None] + steps, last[at, None], state[at]
        y = actions[torch.minimum(wanted, limit)] - now[:, None]
        return (y - centre) * scale + offset, now, wanted > limit

    draw, compiled = _Draws(frames, batch, device), _compiled(formula)
    peers: dict[str, Call] = (
        {"numpy": lambda: with_numpy(draw().numpy())} if device == "cpu" else {}
    )
    peers |= {"torch": lambda: eager(draw()), "torch.compile": lambda: compiled(draw())}
    return Case(f"{batch} chunks of [50, 32]", lambda: chunker(draw()), peers, rewind=draw.rewind)


def cases(device: str) -> Iterator[Case]:
    for preallocated in (False, True):
        yield normalize(device, (256, HORIZON, WIDTH), preallocated, as_numpy=False)
    if device == "cpu":
        yield normalize(device, (HORIZON, WIDTH), preallocated=False, as_numpy=True)
    yield hold_last(device)
    yield chunks(device)
