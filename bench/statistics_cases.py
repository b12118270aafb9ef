"""Exact statistics: mean, std, q01 and q99 of delta chunks, pooled and per timestamp."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import stepform as sf
from timing import Call, Case

FRAMES, EPISODE, HORIZON, WIDTH = 200_000, 500, 50, 32
QUANTILES = np.array([0.01, 0.99])
FIELDS = ("mean", "std", "q01", "q99")

Floats = NDArray[np.floating]


def make_episodes(frames: int = FRAMES, kind: str = "random") -> sf.Episodes:
    random = np.random.default_rng(0)
    actions, state = random.standard_normal((2, frames, WIDTH), np.float32)
    if kind == "heavy-tailed":
        actions, state = np.tan(np.pi * random.random((2, frames, WIDTH)))
    elif kind == "two-valued":
        actions, state = actions > 0, np.zeros_like(state)
    elif kind == "constant":
        actions, state = np.ones_like(actions), np.zeros_like(state)
    elif kind == "sorted":
        actions, state = np.sort(actions, axis=0), np.zeros_like(state)
    return sf.Episodes(actions, state, np.arange(0, frames + 1, EPISODE))


def with_stepform(episodes: sf.Episodes) -> Floats:
    """`[field, step, dimension]`, with the pooled values as a last step, as the peers give them."""
    found = sf.compute_stats(
        episodes, horizon=HORIZON, delta=[True] * WIDTH, device=episodes.device
    )
    fields = vars(found["actions"])
    return np.stack([np.vstack([fields[f"per_timestamp_{f}"], fields[f]]) for f in FIELDS])


def _deltas(episodes: sf.Episodes, dimension: int) -> Floats:
    """One dimension's chunks as `[step, frame]`, so that each step is contiguous."""
    actions = np.pad(
        episodes.actions[:, dimension].reshape(-1, EPISODE), [(0, 0), (0, HORIZON - 1)], "edge"
    )
    steps = sliding_window_view(actions, EPISODE, axis=1).transpose(1, 0, 2)
    state = episodes.state[:, dimension].reshape(-1, EPISODE).copy()  # type: ignore[index]
    deltas: Floats = np.subtract(steps, state, order="C")
    return deltas.reshape(HORIZON, -1)


def _moments(deltas: Floats) -> Floats:
    """Per step in float64, a step at a time to stay in the cache, and pooled from those."""
    means, variances = np.empty((2, HORIZON))
    for step, row in enumerate(deltas):
        wide = row.astype(np.float64)
        means[step] = wide.mean()
        wide -= means[step]
        variances[step] = np.einsum("i,i", wide, wide) / wide.size
    pooled_variance = variances.mean() + means.var()
    return np.array([[*means, means.mean()], np.sqrt([*variances, pooled_variance])])


def _by_sort(rows: Floats) -> Floats:
    rows.sort(axis=-1)
    position = QUANTILES * (rows.shape[-1] - 1)
    lower, upper = (
        rows[..., f(position).astype(int)].astype(np.float64) for f in (np.floor, np.ceil)
    )
    return np.asarray(lower + (upper - lower) * (position % 1))


def _by_partition(rows: Floats) -> Floats:
    """NumPy vectorizes a partition at one rank only, so each quantile gets its own."""
    found = []
    for position in QUANTILES * (rows.shape[-1] - 1):
        rank = int(position)
        rows.partition(rank if position > rows.shape[-1] / 2 else rank + 1, axis=-1)
        if position > rows.shape[-1] / 2:
            lower, upper = rows[..., rank], rows[..., rank + 1 :].min(axis=-1)
        else:
            lower, upper = rows[..., : rank + 1].max(axis=-1), rows[..., rank + 1]
        found.append(lower + (upper.astype(np.float64) - lower) * (position - rank))
    return np.stack(found, axis=-1)


def _by_quantile(rows: Floats) -> Floats:
    return np.asarray(np.quantile(rows, QUANTILES, axis=-1, overwrite_input=True).T)


def _by_polars(rows: Floats) -> Floats:
    import polars as pl

    series = [pl.Series(row) for row in np.atleast_2d(rows)]
    return np.array([[s.quantile(q, "linear") for q in QUANTILES] for s in series]).squeeze()


def with_numpy(episodes: sf.Episodes, quantiles: Callable[[Floats], Floats]) -> Floats:
    def summarize(dimension: int) -> Floats:
        deltas = _deltas(episodes, dimension)
        moments = _moments(deltas)
        return np.vstack([moments, np.vstack([quantiles(deltas), quantiles(deltas.reshape(-1))]).T])

    with ThreadPoolExecutor(sf.get_num_threads()) as pool:
        return np.stack(list(pool.map(summarize, range(WIDTH))), axis=-1)


def with_torch(episodes: Any, by_sort: bool) -> Any:
    frames = torch.arange(FRAMES, device=episodes.device)
    rows = torch.minimum(frames + frames[:HORIZON, None], frames // EPISODE * EPISODE + EPISODE - 1)
    deltas = episodes.actions.T.contiguous()[:, rows] - episodes.state.T[:, None]
    levels = torch.from_numpy(QUANTILES).to(deltas.device)

    def summarize(values: torch.Tensor) -> torch.Tensor:
        std, mean = torch.std_mean(values, dim=-1, correction=0)
        if by_sort:
            position, ordered = levels * (values.shape[-1] - 1), values.sort().values
            lower, upper = (
                ordered[..., position.floor().long()],
                ordered[..., position.ceil().long()],
            )
            ends = torch.lerp(lower, upper, position.frac().float()).movedim(-1, 0)
        else:  # It refuses more than 2^24 values at once.
            ends = torch.stack([torch.quantile(part, levels.float(), dim=-1) for part in values], 1)
        return torch.stack([mean, std, *ends])

    return torch.cat([summarize(deltas), summarize(deltas.flatten(1)[:, None])], dim=2).mT


def cases(device: str) -> Iterator[Case]:
    episodes = make_episodes().to(device)
    peers: dict[str, Call]
    if device == "cpu":
        peers = {
            "numpy sort": lambda: with_numpy(episodes, _by_sort),
            "numpy partition": lambda: with_numpy(episodes, _by_partition),
            "np.quantile": lambda: with_numpy(episodes, _by_quantile),
            "polars": lambda: with_numpy(episodes, _by_polars),
        }
    else:
        peers = {
            "torch.sort": lambda: with_torch(episodes, by_sort=True),
            "torch.quantile": lambda: with_torch(episodes, by_sort=False),
        }
    yield Case(
        "statistics of 200,000 chunks",
        lambda: with_stepform(episodes),
        peers,
        tolerance=1e-4,
        rounds=3,
    )
