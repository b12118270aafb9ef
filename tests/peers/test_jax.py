"""JAX itself. On a GPU this is the exchange that test_dlpack.py tries with a stand-in.

It has a process to itself, because a process that has imported JAX must not fork.
"""

import os

import numpy as np
import pytest

import stepform as sf
from reference import assert_equal


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, jax):
    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return request.param


def test_a_call_sees_the_result_of_a_step_that_is_still_queued(jax, device):
    random, place = np.random.default_rng(0), jax.devices(device)[0]
    normalizer = sf.Normalizer(sf.NormStats(mean=[1, 2, 3, 4], std=[4, 3, 2, 1]))
    x = jax.device_put(np.float32(random.normal(size=(4096, 6, 4))), place)
    step = jax.jit(lambda x: jax.lax.fori_loop(0, 200, lambda _, y: y[::-1] + 1, x))
    result = normalizer.normalize(step(x))
    assert isinstance(result, np.ndarray if device == "cpu" else jax.Array)
    assert_equal(np.asarray(result), normalizer.normalize(np.asarray(step(x))))


def test_a_step_sees_batches_that_are_still_queued(jax, device):
    random, place = np.random.default_rng(0), jax.devices(device)[0]
    chunker = sf.Chunker(sf.Episodes(*np.float32(random.normal(size=(2, 600, 4)))), 6)
    step = jax.jit(lambda actions: 2 * actions)
    loader = sf.ChunkLoader(chunker, 100, shuffle=False, device=device)
    results = [step(jax.numpy.from_dlpack(batch["actions"])) for batch in loader]
    assert results[0].devices() == {place}
    assert_equal(np.concatenate(results), 2 * chunker(np.arange(600))["actions"])


def test_a_slow_step_reads_its_batch_after_the_loader_has_moved_on(jax, device):
    """With Torch installed, a GPU's batches are in its memory, which it reuses."""
    rows = np.float32(np.random.default_rng(0).integers(100, size=(4096, 4)))
    chunker = sf.Chunker(sf.Episodes(rows), 6)
    turns = 500 if device == "cuda" else 2

    @jax.jit
    def step(actions):
        return jax.lax.fori_loop(0, turns, lambda _, y: jax.numpy.maximum(y - 1, actions), -actions)

    loader = sf.ChunkLoader(chunker, 16, shuffle=False, device=device)
    results = [step(jax.numpy.from_dlpack(batch["actions"])) for batch in loader]
    assert_equal(np.concatenate(results), chunker(np.arange(4096))["actions"])
