"""The definitions, written plainly in NumPy."""

import itertools
import json
from pathlib import Path

import numpy as np

from stepform._arrays.arrays import to_numpy

STORED = Path(__file__).parents[1] / "stored"


def golden(name):
    return json.loads((Path(__file__).parents[1] / "golden" / f"{name}.json").read_text())


def fields(stats, x, mode, per_timestamp):
    names = {"mean_std": ("mean", "std"), "quantile": ("q01", "q99"), "min_max": ("min", "max")}
    if per_timestamp and x.ndim > 1:
        tables = (getattr(stats, f"per_timestamp_{name}") for name in names[mode])
        return [table[: x.shape[-2], : x.shape[-1]] for table in tables]
    return [getattr(stats, name)[: x.shape[-1]] for name in names[mode]]


def normalize(x, stats, mode="mean_std", per_timestamp=False):
    a, b = fields(stats, x, mode, per_timestamp)
    x = x.astype(np.float64)
    return (x - a) / (b + 1e-6) if mode == "mean_std" else 2 * (x - a) / (b - a + 1e-6) - 1


def unnormalize(y, stats, mode="mean_std", per_timestamp=False):
    a, b = fields(stats, y, mode, per_timestamp)
    y = y.astype(np.float64)
    return y * (b + 1e-6) + a if mode == "mean_std" else (y + 1) / 2 * (b - a + 1e-6) + a


def by_convention(x, a, b, convention, ranged, inverse):
    """`a` and `b` are the mean and std, or the ends of the range."""
    if convention == "lerobot":
        a, b = (np.float64(np.float32(v)) for v in (a, b))
    spread = b - a if ranged else b
    with np.errstate(divide="ignore", invalid="ignore"):
        if convention == "openpi":
            spread = spread + 1e-6
        elif convention == "lerobot":
            spread = (
                np.where(spread == 0, 1e-8, spread) if ranged else spread + 1e-8 * (not inverse)
            )
        elif not ranged:
            return np.where(spread == 0, x, x * spread + a if inverse else (x - a) / spread)
        elif inverse:
            x = np.clip(x, -1, 1)
        else:
            return np.where(np.isclose(b, a), 0, 2 * (x - a) / spread - 1)
    if ranged:
        return (x + 1) / 2 * spread + a if inverse else 2 * (x - a) / spread - 1
    return x * spread + a if inverse else (x - a) / spread


def chunks(
    episodes, horizon, first_step=0, delta=(), state_index=None, hold_window=1, stride=1, accept=()
):
    """The float32 chunk at every frame, and its padding flags. It refuses nothing anyway."""
    actions, flags = [], []
    for begin, end in itertools.pairwise(episodes.offsets):
        length = end - begin
        wanted = np.arange(length)[:, None] + first_step + stride * np.arange(horizon)
        rows = np.clip(wanted, 0, length - 1)
        flags.append(rows != wanted)
        chunk = episodes.actions[begin + rows - rows % hold_window]
        for d in np.flatnonzero(delta):
            chunk[..., d] -= episodes.state[begin:end, None, state_index[d] if state_index else d]
        actions.append(chunk)
    return np.concatenate(actions), np.concatenate(flags)


def history(episodes, state_steps):
    """The states `[frames, K, S]` at every frame, and their padding flags."""
    begins = np.repeat(episodes.offsets[:-1], np.diff(episodes.offsets))[:, None]
    wanted = np.arange(len(begins))[:, None] + np.asarray(state_steps)
    return episodes.state[np.maximum(wanted, begins)], wanted < begins


def padded(x, width):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])])


def assert_close(actual, expected, magnitude=0):
    """Within the documented float32 bound."""
    actual = to_numpy(actual)
    assert actual.shape == expected.shape
    bound = 1e-6 * np.maximum(np.maximum(1, np.abs(expected)), np.abs(magnitude))
    assert np.max(np.abs(actual - expected) / bound, initial=0) <= 1


def assert_equal(actual, expected):
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


def assert_same_statistics(actual, expected):
    """Quantiles bit for bit, and moments to 1e-12 of the column's magnitude."""
    assert actual.keys() == expected.keys()
    for key, stats in expected.items():
        assert vars(actual[key]).keys() == vars(stats).keys()
        for field, values in vars(stats).items():
            if field.endswith(("mean", "std")):
                bound = 1e-12 * np.maximum(-stats.min, stats.max)
                assert (np.abs(getattr(actual[key], field) - values) <= bound).all()
            else:
                assert getattr(actual[key], field).tobytes() == values.tobytes()
