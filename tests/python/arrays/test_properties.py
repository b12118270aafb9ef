"""Every op on seeded random shapes, layouts and options, against the definitions in float64."""

import numpy as np
import pytest

import reference
import stepform as sf
from reference import assert_close, assert_equal, by_convention
from stepform._arrays.arrays import to_numpy

WIDTHS = (1, 2, 5, 7, 8, 9, 14, 16, 23, 31, 32, 33, 70)


@pytest.fixture
def draws(device, threads):
    """A generator per case. A failure's seed is the last one printed."""

    def each(count):
        for seed in range(count if device == "cpu" else count // 20):
            print("seed", seed)
            threads(1 + seed % 3)
            yield np.random.default_rng(seed)

    return each


def relaid(x, random):
    """The same values, with axes reversed, spaced out or permuted in memory, or bytes swapped."""
    order = random.permutation(x.ndim) if random.random() < 0.3 else np.arange(x.ndim)
    steps = random.choice([1, -1, 2], x.ndim, p=[0.7, 0.15, 0.15])
    dtype = x.dtype.newbyteorder() if random.random() < 0.1 else x.dtype
    memory = np.zeros([x.shape[axis] * abs(steps[axis]) for axis in order], dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    view.flags.writeable = False
    return view


def random_table(random, steps, width):
    """Centres and spreads of any magnitude, some cells with none, and the fields that say so."""
    centre = random.normal(size=(steps, width)) * 10.0 ** random.integers(-3, 4, width)
    spread = random.uniform(0.5, 2, centre.shape) * 10.0 ** random.integers(-3, 3, width)
    spread *= random.random(centre.shape) > 0.1
    fields = {"mean": centre, "std": spread, "min": centre, "max": centre + spread}
    pooled = {name: value[0] for name, value in fields.items()}
    return sf.NormStats(**pooled, **{f"per_timestamp_{name}": v for name, v in fields.items()})


def random_chunking(random):
    lengths = random.choice([0, 1, 2, 9, 40, 130], random.integers(1, 7))
    lengths[random.integers(len(lengths))] = 60
    width, state_width = random.choice(WIDTHS, 2)
    actions, state = (
        np.round(random.normal(size=(lengths.sum(), w)) * 4, random.choice([0, 1, 6]))
        * 10.0 ** random.integers(-2, 4, w)
        for w in (width, state_width)
    )
    return sf.Episodes(actions, state, np.cumsum([0, *lengths])), {
        "horizon": int(random.choice([1, 2, 7, 16, 50])),
        "first_step": int(random.choice([0, 0, -1, -9])),
        "delta": (random.random(width) < random.choice([0, 0.7, 1])).tolist(),
        "state_index": random.integers(state_width, size=width).tolist(),
        "hold_window": int(random.choice([1, 1, 3, 10])),
        "accept": ["held_rows", "delta"],
    }


def test_hold_last(draws, put, device):
    for random in draws(400):
        shape = random.choice([0, *WIDTHS], random.integers(1, 4))
        x = random.integers(200, size=shape).astype(random.choice(list("?bhifde")))
        window, dim = int(random.integers(2, 14)), int(random.integers(-x.ndim, x.ndim))
        steps = np.arange(x.shape[dim])
        y = sf.hold_last(relaid(x, random) if device == "cpu" else put(x), window, dim=dim)
        assert_equal(y, x.take(steps - steps % window, dim))


def test_normalizer(draws, put, device):
    for random in draws(600):
        steps, width = int(random.choice([1, 3, 50])), int(random.choice(WIDTHS))
        stats = random_table(random, steps + random.integers(2), width + random.integers(2))
        convention = str(random.choice(["openpi", "lerobot", "gr00t"]))
        ranged, per_timestamp, inverse, clips = (random.random(4) < 0.5).tolist()
        mode, mask = "min_max" if ranged else "mean_std", random.random(width) < 0.9
        options = {"convention": convention, "clip": 1.5 if clips else None, "mask": mask}
        normalizer = sf.Normalizer(stats, mode, per_timestamp=per_timestamp, **options)

        x = random.normal(size=(random.choice([0, 1, 5, 40]), steps, width))
        a, b = reference.fields(stats, x, mode, per_timestamp)
        x = x if inverse else a + x * (b - a if ranged else b)
        x = x.astype(random.choice(["float32", "float32", "float64", "int32"]))
        expected = by_convention(np.float64(x), a, b, convention, ranged, inverse)
        expected = np.clip(expected, -1.5, 1.5) if clips and not inverse else expected
        apply = normalizer.unnormalize if inverse else normalizer.normalize
        y = apply(relaid(x, random) if device == "cpu" else put(x))
        assert_close(y, np.where(mask, expected, x), a if inverse else 0)


def test_chunker(draws, device):
    for random in draws(300):
        episodes, options = random_chunking(random)
        width, pad_to = episodes.actions.shape[1], int(random.choice([1, 8, 32, 37]))
        stats = random_table(random, options["horizon"], width)
        per_timestamp, dtype = random.random() < 0.5, random.choice(["float32", "float64"])
        normalizer = sf.Normalizer(stats, per_timestamp=per_timestamp)
        frames = random.integers(episodes.num_frames, size=random.integers(20))
        chunker = sf.Chunker(
            episodes.to(device), actions=normalizer, pad_to=pad_to, dtype=str(dtype), **options
        )
        batch = chunker(relaid(frames, random))

        chunks, is_pad = reference.chunks(episodes, **options)
        expected = reference.normalize(chunks[frames], stats, "mean_std", per_timestamp)
        assert_close(batch["actions"], reference.padded(expected, max(width, pad_to)))
        state = reference.padded(episodes.state[frames], max(episodes.state_width, pad_to))
        assert_equal(batch["state"], state)
        assert_equal(batch["actions_is_pad"], is_pad[frames])


def assert_describes(stats, prefix, at, values, levels):
    values = np.float64(values) + 0.0
    found = {name: getattr(stats, prefix + name)[at] for name in ("mean", "std", "min", "max")}
    for name, value in found.items():
        assert (np.abs(value - getattr(values, name)(0)) <= 1e-12 * np.abs(values).max(0)).all()
    for level, quantile in zip(levels, np.quantile(values, levels / 100, axis=0), strict=True):
        assert_equal(getattr(stats, f"{prefix}q{level:02}")[at], quantile)


def test_statistics(draws, device):
    for random in draws(100):
        episodes, options = random_chunking(random)
        options["horizon"] = min(options["horizon"], 50 if device == "cpu" else 2)
        edge, levels = random.choice(["repeat", "drop", "mask"]), random.choice(101, 3, False)
        stats = sf.compute_stats(
            episodes, edge=edge, quantiles=levels / 100, device=device, **options
        )

        chunks, is_pad = reference.chunks(episodes, **options)
        left_out = {"repeat": False, "drop": is_pad.any(1, keepdims=True), "mask": is_pad}[edge]
        counted = ~np.broadcast_to(left_out, is_pad.shape)
        assert_describes(stats["state"], "", ..., to_numpy(episodes.state), levels)
        assert_describes(stats["actions"], "", ..., chunks[counted], levels)
        for step in range(options["horizon"]):
            values = chunks[counted[:, step], step]
            assert_describes(stats["actions"], "per_timestamp_", step, values, levels)


def test_tails_of_long_columns_with_any_ties():
    """Long enough that the sample's own shortcuts are taken."""
    for seed in range(12):
        random = np.random.default_rng(seed)
        actions = np.round(random.standard_cauchy((50_000, 9)), seed % 4 - 1).astype(np.float32)
        actions[:, :3].sort(axis=0)
        levels = np.array([[1, 99], [0, 2], [98, 100]][seed % 3])
        stats = sf.compute_stats(sf.Episodes(actions), quantiles=levels / 100)["actions"]
        assert_describes(stats, "", ..., actions, levels)
