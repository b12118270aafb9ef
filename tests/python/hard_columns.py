"""Seeded jobs whose columns are hard to select from, and their statistics by NumPy."""

import numpy as np

import stepform as sf
from reference import chunks

QUANTILES = {"q00": 0, "q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def hard_episodes(random, lengths):
    """Noise, ties, a constant, a gripper, sorted, drifting, and alike within each episode."""
    frames = sum(lengths)
    noise = random.normal(size=(7, frames))
    columns = [
        noise[0],
        np.round(2 * noise[1]),
        np.full(frames, 0.1),
        noise[3] > 1,
        np.sort(noise[4]),
        noise[5] + np.linspace(0, 20, frames),
        np.repeat(random.normal(size=len(lengths)), lengths) + noise[6] / 100,
    ]
    actions = np.stack(columns, axis=1)
    return sf.Episodes(actions, np.roll(actions, 2, axis=0), np.cumsum([0, *lengths]))


def hard_job(seed, delta=None):
    """Episodes and options. Some episodes are shorter than the horizon, and one is much longer."""
    random = np.random.default_rng(seed)
    horizon = int(random.integers(2, 12))
    lengths = [*random.integers(1, 2 * horizon, 20), *random.integers(30, 120, 12), 400]
    return hard_episodes(random, random.permutation(lengths)), {
        "horizon": horizon,
        "first_step": -int(random.integers(horizon + 3)) * (seed % 2),
        "edge": ("repeat", "drop", "mask")[seed % 3],
        "hold_window": int(random.choice([1, 1, 3])),
        "delta": (random.random(7) < 0.5).tolist() if delta is None else [delta] * 7,
        "quantiles": tuple(QUANTILES.values()),
        "accept": ["held_rows"],
    }


def start_rule(run):
    """Starts that come and go in runs of about `run` frames. Some episodes get none."""

    def starts(actions, state):
        random = np.random.default_rng(len(actions))
        changes = np.cumsum(random.random(len(actions)) < 1 / run)
        return (changes % 2 == (len(actions) % 5 == 1)) & (len(actions) % 7 != 0)

    return starts


def sampled_job(seed, delta=None):
    """A `hard_job` with a stride, or starts in short or long runs, or both; and their rule."""
    episodes, options = hard_job(seed, delta)
    stride, run = [(2, None), (1, 2), (3, 5), (1, 150), (2, 150), (7, None), (1, 40)][seed % 7]
    rule = run and start_rule(run)
    if rule:
        parts = np.split(episodes.actions, episodes.offsets[1:-1])
        episodes.starts = np.concatenate([rule(part, None) for part in parts])
    return episodes, options | {"stride": stride}, rule


def assert_numpys(stats, episodes, *, edge="repeat", quantiles=(0.01, 0.99), **chunk):
    assert_those_of(stats, episodes, *chunks(episodes, **chunk), edge, quantiles)


def assert_those_of(stats, episodes, values, is_pad, edge, quantiles):
    """`values` and `is_pad` are every frame's, whether it starts a chunk or not."""
    starts = slice(None) if episodes.starts is None else episodes.starts
    values, is_pad = values[starts], is_pad[starts]
    counted = {"repeat": is_pad | True, "mask": ~is_pad, "drop": ~is_pad & ~is_pad.any(1)[:, None]}
    by_step = [values[rows, step] for step, rows in enumerate(counted[edge].T)]
    _assert_fields(stats["state"], "", (), episodes.state[starts], quantiles)
    _assert_fields(stats["actions"], "", (), np.concatenate(by_step), quantiles)
    for step, rows in enumerate(by_step):
        _assert_fields(stats["actions"], "per_timestamp_", step, rows, quantiles)


def _assert_fields(stats, prefix, place, rows, quantiles):
    def field(name):
        return getattr(stats, prefix + name)[place]

    rows = rows.astype(np.float64)
    assert field("count") == len(rows)
    exact = {name: np.quantile(rows, q, axis=0) for name, q in QUANTILES.items() if q in quantiles}
    for name, expected in (exact | {"min": rows.min(0), "max": rows.max(0)}).items():
        np.testing.assert_array_equal(field(name), expected, f"{prefix}{name} {place}")
    for name, expected in {"mean": rows.mean(0), "std": rows.std(0)}.items():
        assert (np.abs(field(name) - expected) <= 1e-12 * np.abs(rows).max(0)).all()
