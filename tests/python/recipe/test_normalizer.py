import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import reference
import stepform as sf
from reference import assert_close, assert_equal, golden
from stepform._arrays.arrays import to_numpy

MODES = ["mean_std", "quantile", "min_max"]


def test_golden_cases(put):
    document = golden("normalize")
    stats = sf.NormStats(**document["stats"])
    for case in document["cases"]:
        normalizer = sf.Normalizer(stats, case["mode"], per_timestamp=case["per_timestamp"])
        call = getattr(normalizer, case["direction"])
        x = np.float32(case["x"])
        if case.get("refused"):
            with pytest.raises(ValueError, match=r"width 9.*width 7|8 steps.*have 6"):
                call(put(x))
            continue
        centre = reference.fields(stats, x, case["mode"], case["per_timestamp"])[0]
        magnitude = reference.padded(centre, x.shape[-1]) * (case["direction"] == "unnormalize")
        assert_close(call(put(x)), np.array(case["expected"]), magnitude)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(4,), (3, 6, 4), (2, 2, 5, 3), (0, 6, 4)])
def test_matches_the_formulas(put, stats, random, mode, shape):
    x = random.normal(size=shape).astype(np.float32)
    normalizer = sf.Normalizer(stats, mode, per_timestamp=True)
    assert_close(normalizer.normalize(put(x)), reference.normalize(x, stats, mode, True))
    low = reference.fields(stats, x, mode, True)[0]
    assert_close(normalizer.unnormalize(put(x)), reference.unnormalize(x, stats, mode, True), low)


@pytest.mark.parametrize("mode", ["mean_std", "quantile"])
def test_the_bound_holds_at_every_magnitude(random, mode):
    centre = random.normal(size=500) * 10.0 ** random.uniform(-6, 6, 500)
    spread = 10.0 ** random.uniform(-8, 4, 500) * (random.random(500) > 0.1)
    stats = sf.NormStats(mean=centre, std=spread, q01=centre, q99=centre + spread)
    normalizer = sf.Normalizer(stats, mode)
    y = random.normal(size=(400, 500)).astype(np.float32)
    x = np.float32(centre + spread * y)
    assert_close(normalizer.normalize(x), reference.normalize(x, stats, mode))
    assert_close(normalizer.unnormalize(y), reference.unnormalize(y, stats, mode), centre)


@pytest.mark.parametrize(
    ("given", "returned"), [("f2", "f2"), ("f8", "f8"), ("i4", "f4"), ("?", "f4"), (">f4", "f4")]
)
def test_result_dtype(stats, given, returned):
    x = np.arange(8).reshape(2, 4).astype(given)
    y = sf.Normalizer(stats).normalize(x)
    assert y.dtype == returned
    assert_close(y, reference.normalize(x, stats).astype(returned))


def test_bfloat16_from_jax(stats):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    y = sf.Normalizer(stats).normalize(x.astype(bfloat16))
    assert y.dtype == bfloat16
    assert_equal(y, sf.Normalizer(stats).normalize(x).astype(bfloat16))


def test_out_strides_and_lists(stats, random):
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    x = random.normal(size=(3, 6, 8))[::-1, :, ::2]
    expected = normalizer.normalize(x.copy())
    assert_equal(normalizer.normalize(x), expected)
    assert_equal(normalizer.normalize(x.tolist()), expected)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape)
    assert_equal(normalizer.normalize(misaligned), expected)
    x = x.copy()
    assert normalizer.normalize(x, out=x) is x
    assert_equal(x, expected)


def test_the_inference_path(put, stats, random):
    y = random.normal(size=(5, 6, 32)).astype(np.float32)
    state = random.normal(size=(5, 7)).astype(np.float32)
    normalizer = sf.Normalizer(stats, "quantile", per_timestamp=True)
    x = normalizer.unnormalize(
        put(y), state=put(state), delta=[True, False, True], state_index=[6, 0, 1, 0], width=4
    )
    expected = to_numpy(normalizer.unnormalize(put(y)))[..., :4].copy()
    expected[..., [0, 2]] += state[:, None, [6, 1]]
    assert_equal(x, expected)


def test_any_object_with_the_attributes_serves(stats):
    x = np.ones(4)
    expected = sf.Normalizer(stats).normalize(x)
    for other in (SimpleNamespace(mean=stats.mean, std=list(stats.std), q01=None), vars(stats)):
        assert_equal(sf.Normalizer(other).normalize(x), expected)


def test_pickles(stats):
    normalizer = sf.Normalizer(stats, "quantile", per_timestamp=True, clip=0.5)
    x = np.ones((6, 4))
    assert_equal(pickle.loads(pickle.dumps(normalizer)).normalize(x), normalizer.normalize(x))
    assert pickle.loads(pickle.dumps(stats)) == stats


def test_bad_arguments(stats):
    pooled = sf.NormStats(mean=[0], std=[1])
    with pytest.raises(ValueError, match="no per_timestamp_mean; they have mean, std"):
        sf.Normalizer(pooled, per_timestamp=True)
    with pytest.raises(ValueError, match="no q01"):
        sf.Normalizer(pooled, "quantile")
    with pytest.raises(ValueError, match="mode must be one of mean_std, quantile, min_max"):
        sf.Normalizer(stats, "zscore")
    with pytest.raises(TypeError, match=r"stats\['actions'\]"):
        sf.Normalizer({"actions": stats})
    normalizer = sf.Normalizer(stats)
    with pytest.raises(TypeError, match="complex"):
        normalizer.normalize(np.ones(4, complex))
    with pytest.raises(ValueError, match="not a scalar"):
        normalizer.normalize(1.0)
    with pytest.raises(ValueError, match="together"):
        normalizer.unnormalize(np.ones(4), state=np.ones(4))
    with pytest.raises(TypeError, match="one boolean per dimension"):
        normalizer.unnormalize(np.ones(4), state=np.ones(4), delta=[0, 1])
    with pytest.raises(ValueError, match="out must have shape"):
        normalizer.unnormalize(np.ones(4), out=np.ones(3))


@pytest.mark.parametrize("shape", [(1, 60_001, 7), (601, 101, 7), (11, 101, 300)])
def test_each_chunk_gets_its_own_state_however_threads_divide_the_rows(shape):
    random = np.random.default_rng(0)
    y = random.standard_normal(shape, np.float32)
    state = random.standard_normal((shape[0], shape[2]), np.float32)
    delta = np.arange(shape[2]) % 3 > 0
    normalizer = sf.Normalizer(sf.NormStats(mean=np.ones(shape[2]), std=np.ones(shape[2])))
    expected = normalizer.unnormalize(y) + np.where(delta, state, 0)[:, None]
    np.testing.assert_array_equal(normalizer.unnormalize(y, state=state, delta=delta), expected)
