"""Seeded mixtures that are hard to select from, and their statistics by the definition."""

import numpy as np

import stepform as sf
from hard_columns import QUANTILES, hard_episodes, hard_job
from reference import chunks


def hard_mixture(seed, delta=None):
    """Sources of other sizes, lengths and scales that share their ties, their weights, options."""
    first, options = hard_job(seed, delta)
    random = np.random.default_rng([seed, 1])
    sources = [first]
    for lengths in ([3, 40, 1, 60], [150] * 5)[: 1 + seed % 2]:
        other = hard_episodes(random, lengths)
        other.actions[:, [0, 4, 6]] = other.actions[:, [0, 4, 6]] * 3 + 1
        sources.append(other)
    weights = random.integers(1, 5, len(sources)) if seed % 4 else random.random(len(sources)) ** 4
    return sources, weights.tolist(), options


def counted_by_step(episodes, edge="repeat", relative=(), **chunk):
    if relative:  # Statistics are those of exactly the values that a Chunker gives.
        batch = sf.Chunker(episodes, relative=relative, **chunk)(np.arange(episodes.num_frames))
        values, is_pad = batch["actions"], batch["actions_is_pad"]
    else:
        values, is_pad = chunks(episodes, **chunk)
    counted = {"repeat": is_pad | True, "mask": ~is_pad, "drop": ~is_pad & ~is_pad.any(1)[:, None]}
    starts = episodes.start_rows()
    return [values[starts[rows[starts]], step] for step, rows in enumerate(counted[edge].T)]


def assert_weighted(stats, sources, weights, *, quantiles=(0.01, 0.99), horizon=1, **chunk):
    shares = np.divide(weights, sum(weights))
    by_step = [counted_by_step(source, horizon=horizon, **chunk) for source in sources]
    states = [source.state[source.start_rows()] for source in sources]
    _assert_fields(stats["state"], "", (), states, shares, quantiles)
    _assert_fields(stats["actions"], "", (), [*map(np.concatenate, by_step)], shares, quantiles)
    for step, rows in enumerate(zip(*by_step, strict=True)):
        _assert_fields(stats["actions"], "per_timestamp_", step, rows, shares, quantiles)


def weighted_quantiles(columns, shares, quantiles):
    """For each, the least value at which the sources' weighted distributions reach it."""
    values = np.unique(np.concatenate(columns))
    reached = sum(
        share * np.searchsorted(np.sort(column), values, "right") / len(column)
        for share, column in zip(shares, columns, strict=True)
    )
    return values[np.searchsorted(reached, np.subtract(quantiles, 1e-14))]


def _assert_fields(stats, prefix, place, sources, shares, quantiles):
    def field(name):
        return getattr(stats, prefix + name)[place]

    rows = np.concatenate(sources).astype(np.float64)
    sizes = np.array([len(source) for source in sources])
    weights = np.repeat(shares / sizes, sizes)
    assert field("count") == len(rows)
    names = {name: q for name, q in QUANTILES.items() if q in quantiles}
    by_dimension = [
        weighted_quantiles(columns, shares, [*names.values()])
        for columns in zip(*(source.T for source in sources), strict=True)
    ]
    exact = dict(zip(names, np.transpose(by_dimension), strict=True))
    for name, expected in (exact | {"min": rows.min(0), "max": rows.max(0)}).items():
        np.testing.assert_array_equal(field(name), expected, f"{prefix}{name} {place}")
    mean = np.average(rows, 0, weights)
    std = np.sqrt(np.average((rows - mean) ** 2, 0, weights))
    for name, expected in {"mean": mean, "std": std}.items():
        assert (np.abs(field(name) - expected) <= 1e-12 * np.abs(rows).max(0)).all()
    assert not field("std")[np.ptp(rows, 0) == 0].any()
