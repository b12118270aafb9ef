"""Each width folds and groups a batch in its own way. All give the bits of one chunk at a time."""

import numpy as np
import pytest

import stepform as sf

HORIZON = 50
RANDOM = np.random.default_rng(0)


def normalizer_of(width):
    mean, std = RANDOM.uniform(1, 2, (2, HORIZON, width))
    stats = sf.NormStats(per_timestamp_mean=mean, per_timestamp_std=std)
    return sf.Normalizer(stats, per_timestamp=True)


@pytest.mark.parametrize("values", [200_000, 5_000_000], ids=["cached", "streamed"])
def test_normalize(values):
    room = np.empty((2, values + 16), np.float32)
    for width in range(1, 65):
        normalizer, count = normalizer_of(width), values // (7 * HORIZON * width)
        few = RANDOM.standard_normal((7, HORIZON, width), np.float32)
        x, y = (r[width % 16 :][: count * few.size].reshape(count, *few.shape) for r in room)
        x[:] = few
        normalizer.normalize(x, y)
        assert (y == np.stack([normalizer.normalize(chunk) for chunk in few])).all(), width


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_chunker(dtype):
    frames = RANDOM.integers(300, size=11)
    for width in [*range(1, 66), 127, 128, 129]:
        actions, state = RANDOM.standard_normal((2, 300, width), np.float32)
        chunker = sf.Chunker(
            sf.Episodes(actions, state, [0, 20, 300]),
            HORIZON,
            delta=[True] * width,
            actions=normalizer_of(width),
            dtype=dtype,
            pad_to=width + width % 3 * 5,
        )
        singly = np.concatenate([chunker([frame])["actions"] for frame in frames])
        np.testing.assert_array_equal(chunker(frames)["actions"], singly, str(width))
