"""Exact statistics: mean, std, q01 and q99 of delta chunks, pooled and per timestamp."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stepform as sf
import sweep
from numpy_stats import FIELDS, QUANTILES, Floats, by_partition, chunk_stats, moments
from sweep import HORIZON
from timing import Call, Case

FRAMES, EPISODE, WIDTH = 200_000, 500, 32
WALK_FRAMES = 100_000
FIVE_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)


def make_episodes(frames: int = FRAMES, kind: str = "random", width: int = WIDTH) -> sf.Episodes:
    random = np.random.default_rng(0)
    actions, state = random.standard_normal((2, frames, width), np.float32)
    if kind == "heavy-tailed":
        actions, state = np.tan(np.pi * random.random((2, frames, width)))
    elif kind == "two-valued":
        actions, state = actions > 0, np.zeros_like(state)
    elif kind == "constant":
        actions, state = np.ones_like(actions), np.zeros_like(state)
    elif kind == "sorted":
        actions, state = np.sort(actions, axis=0), np.zeros_like(state)
    return sf.Episodes(actions, state, np.arange(0, frames + 1, EPISODE))


def random_walk() -> sf.Episodes:
    """One episode, whose actions lead its state by a little."""
    random = np.random.default_rng(0)
    state = 0.01 * random.standard_normal((WALK_FRAMES, WIDTH)).cumsum(axis=0)
    actions = state + 0.01 * random.standard_normal(state.shape)
    return sf.Episodes(actions.astype(np.float32), state.astype(np.float32))


def real_robot() -> sf.Episodes | None:
    """A recording of a Unitree G1, if the tests' real data is there."""
    folder = os.environ.get("STEPFORM_TEST_DATA")
    return sf.read_episodes(Path(folder, "data/lerobot/g1"), device="cpu") if folder else None


def robot_like() -> Iterator[tuple[str, sf.Episodes]]:
    yield "a random walk", random_walk()
    if (robot := real_robot()) is not None:
        yield "a real robot", robot


def with_stepform(episodes: sf.Episodes, **options: Any) -> Floats:
    """`[field, step, dimension]`, with the pooled values as a last step, as the peers give them."""
    delta = [True] * episodes.actions.shape[1]
    found = sf.compute_stats(
        episodes, horizon=HORIZON, delta=delta, device=episodes.device, **options
    )
    fields = vars(found["actions"])
    return np.stack([np.vstack([fields[f"per_timestamp_{f}"], fields[f]]) for f in FIELDS])


def _by_sort(values: Floats) -> Floats:
    values.sort()
    position = QUANTILES * (len(values) - 1)
    lower, upper = (values[f(position).astype(int)].astype(np.float64) for f in (np.floor, np.ceil))
    return np.asarray(lower + (upper - lower) * (position % 1))


def _by_polars(values: Floats) -> Floats:
    import polars as pl

    series = pl.Series(values)
    return np.array([series.quantile(q, "linear") for q in QUANTILES])


def with_numpy(episodes: Any) -> Floats:
    """Like stepform, it also summarizes the state."""
    actions, state, offsets = episodes.actions, episodes.state, episodes.offsets
    threads = sf.get_num_threads()
    chunk_stats(state, state, offsets, 1, (), threads)
    return chunk_stats(actions, state, offsets, HORIZON, range(state.shape[1]), threads)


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


def statistics(device: str, width: int) -> Case:
    """Of noise. The CPU's slower peers are left to `against_columns`."""
    episodes = make_episodes(width=width).to(device)
    peers: dict[str, Call]
    if device == "cpu":
        peers = {"NumPy partition": lambda: with_numpy(episodes)}
    else:
        peers = {
            "torch.sort": lambda: with_torch(episodes, by_sort=True),
            "torch.quantile": lambda: with_torch(episodes, by_sort=False),
        }
    ours = functools.partial(with_stepform, episodes)
    return Case("statistics", {"width": width}, ours, peers, tolerance=1e-4, rounds=3)


def against_columns(name: str, episodes: Any) -> Case:
    """The peers get their columns beforehand, and compute neither pooled fields nor the state's."""
    actions, state = episodes.actions.T.copy(), episodes.state.T.copy()
    last = np.repeat(episodes.offsets[1:] - 1, np.diff(episodes.offsets))
    whole = np.flatnonzero(np.arange(episodes.num_frames) + HORIZON - 1 <= last)
    frames = slice(len(whole)) if len(episodes.offsets) == 2 else whole
    bases = state[:, frames].copy()

    def ours() -> Floats:
        delta = [True] * len(actions)
        found = sf.compute_stats(episodes, horizon=HORIZON, delta=delta, edge="drop", device="cpu")
        return np.stack([getattr(found["actions"], f"per_timestamp_{f}") for f in FIELDS])

    def peer(quantiles: Callable[[Floats], Floats]) -> Floats:
        found, values = np.empty((len(FIELDS), HORIZON, len(actions))), np.empty_like(bases[0])
        for d, (column, base) in enumerate(zip(actions, bases, strict=True)):
            for step in range(HORIZON):
                np.subtract(column[step:][frames], base, out=values)
                found[:, step, d] = *moments(values), *quantiles(values)
        found[1] **= 0.5
        return found

    ways = {"NumPy partition": by_partition, "NumPy sort": _by_sort, "Polars": _by_polars}
    peers: dict[str, Call] = {name: functools.partial(peer, way) for name, way in ways.items()}
    labels = {"data": name, "values": HORIZON * bases.size}
    return Case("robot statistics", labels, ours, peers, tolerance=1e-6, rounds=3)


def five_quantiles(name: str, episodes: sf.Episodes) -> Case:
    def of(*quantiles: float) -> Call:
        delta = [True] * episodes.actions.shape[1]
        return _means(episodes, horizon=HORIZON, delta=delta, quantiles=quantiles, device="cpu")

    two, median = {"two quantiles": of(*QUANTILES)}, {"the median alone": of(0.5)}
    labels = {"data": name}
    return Case("five quantiles", labels, of(*FIVE_QUANTILES), {}, two, rounds=5, beside=median)


def robot_cases(device: str, quick: bool) -> Iterator[Case]:
    for name, episodes in robot_like() if device == "cpu" else ():
        yield against_columns(name, episodes)
        yield five_quantiles(name, episodes)


def with_idle_frames(episodes: sf.Episodes, run: int) -> sf.Episodes:
    """Three frames in four start a chunk. They come in runs of about `run`."""
    pairs = episodes.num_frames // run + 100
    lengths = np.random.default_rng(1).geometric([1 / run, 3 / run], (pairs, 2))
    starts = np.repeat(np.tile([True, False], pairs), lengths.ravel())[: episodes.num_frames]
    return sf.Episodes(episodes.actions, episodes.state, episodes.offsets, starts=starts)


def sampling_cases(device: str, quick: bool) -> Iterator[Case]:
    """A stride and starts, against the same job with neither."""
    episodes = make_episodes().to(device)
    stats = functools.partial(_means, horizon=HORIZON, device=device)
    for kind, delta in (("with", [True] * WIDTH), ("without", None)):
        plain = {"plain chunks": stats(episodes, delta=delta)}
        strided = stats(episodes, delta=delta, stride=2)
        yield Case(f"stride 2 {kind} delta", {}, strided, {}, plain, rounds=5)
        for run in (6, 150):
            idle, work = with_idle_frames(episodes, run), f"starts {kind} delta"
            labels = {"run": run, "values": idle.num_starts * HORIZON * WIDTH}
            yield Case(work, labels, stats(idle, delta=delta), {}, plain, rounds=5)


def _means(episodes: sf.Episodes, **options: Any) -> Call:
    return lambda: sf.compute_stats(episodes, **options)["actions"].mean


def cases(device: str, quick: bool) -> Iterator[Case]:
    for width in sweep.widths(device, quick):
        yield statistics(device, width)
    if device == "cpu":
        noise = make_episodes()
        yield five_quantiles("noise", noise)
        chunks, frames = (_means(noise, horizon=steps, device="cpu") for steps in (HORIZON, 1))
        yield Case("statistics without delta", {}, chunks, {}, {"horizon 1": frames}, rounds=5)
