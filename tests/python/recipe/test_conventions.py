"""Each convention's formulas, and the options that change a table."""

import numpy as np
import pytest

import stepform as sf
from reference import assert_close, assert_equal, by_convention

# The third dimension has no spread, and the fourth less than GR00T's threshold at its magnitude.
A = np.array([0.3, -1000.12, 5.0, 2000.0])
SPREAD = np.array([0.5, 0.01, 0.0, 0.015])
STATS = sf.NormStats(mean=A, std=SPREAD, min=A, max=A + SPREAD, q02=A, q98=A + SPREAD)


@pytest.mark.parametrize("convention", ["lerobot", "gr00t"])
@pytest.mark.parametrize("mode", ["mean_std", "min_max", "quantile"])
def test_formulas(put, random, convention, mode):
    normalizer = sf.Normalizer(STATS, mode, convention=convention, quantiles=(0.02, 0.98))
    y = np.float32(random.normal(size=(50, 4)) * 2)
    x = np.float32(A + y * 0.02)
    ranged = mode != "mean_std"
    formula = (A, A + SPREAD if ranged else SPREAD, convention, ranged)
    assert_close(normalizer.normalize(put(x)), by_convention(np.float64(x), *formula, False))
    assert_close(normalizer.unnormalize(put(y)), by_convention(np.float64(y), *formula, True), A)


def test_gr00t_clamps_outputs_but_not_infinities_or_padding():
    y = np.array([[9] * 4 + [7], [-9] * 4 + [-7], [np.inf, -np.inf] * 2 + [0]])
    x = sf.Normalizer(STATS, "min_max", convention="gr00t").unnormalize(y)
    assert_equal(x, [[*STATS.max, 7], [*STATS.min, -7], [np.nan] * 4 + [0]])


def test_clip_is_forward_only_keeps_nan_and_spares_masked_dimensions(put):
    normalizer = sf.Normalizer(STATS, clip=1.5, mask=[True, True, False, True])
    x = np.float32([[99, np.nan, 99, -np.inf]])
    assert_equal(normalizer.normalize(put(x)), [[1.5, np.nan, 99, -1.5]])
    assert_close(
        normalizer.unnormalize(put(np.float32([4, 0, 4]))), np.array([2.300004, -1000.12, 4])
    )


def test_masked_dimensions_keep_their_bits():
    x = np.float32([-0.0, 1e-45, 1000.123, 3e38])
    normalizer = sf.Normalizer(STATS, "min_max", mask=np.zeros(4, bool))
    assert normalizer.normalize(x).tobytes() == normalizer.unnormalize(x).tobytes() == x.tobytes()


@pytest.mark.parametrize(("mode", "centre"), [("mean_std", A), ("min_max", A + SPREAD / 2)])
def test_min_spread(mode, centre):
    normalizer, plain = sf.Normalizer(STATS, mode, min_spread=0.012), sf.Normalizer(STATS, mode)
    x, flat = np.ones(4), SPREAD < 0.012
    assert_equal(normalizer.normalize(x), np.where(flat, 0, plain.normalize(x)))
    assert_close(normalizer.unnormalize(x), np.where(flat, centre, plain.unnormalize(x)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": [1, 0, 1, 1]}, TypeError, "one boolean per dimension"),
        ({"mask": [True] * 5}, ValueError, "mask has 5"),
        ({"mask": [True] * 3}, ValueError, "mask has 3 booleans, but the data has width 4"),
        ({"clip": -1}, ValueError, "clip must be positive"),
        ({"min_spread": np.nan}, ValueError, "min_spread"),
        ({"convention": "rt1"}, ValueError, "openpi, lerobot, gr00t"),
        ({"mode": "quantile", "quantiles": (0.98, 0.02)}, ValueError, "a low and a high"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sf.Normalizer(STATS, **options).normalize(np.ones(4))
