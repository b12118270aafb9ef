"""Who waits for whom. In the harness, work runs only when something waits for it."""

import ctypes

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes
from foreign_arrays import Foreign, address, tensor_in
from reference import assert_equal
from stepform import _core

pytestmark = [
    pytest.mark.harness,
    pytest.mark.skipif(
        _core.backends().cuda_architectures != "harness", reason="needs the harness's streams"
    ),
]
X = np.arange(48, dtype=np.float32).reshape(2, 6, 4)


class Stream:
    """Another library's."""

    def __init__(self):
        self.cuda, self.handle = ctypes.CDLL(None), ctypes.c_void_p()
        create = self.cuda._Z25cudaStreamCreateWithFlagsPP11CUstream_stj
        assert create(ctypes.byref(self.handle), 1) == 0

    def queue_copy(self, to, source):
        copy = self.cuda._Z15cudaMemcpyAsyncPvPKvm14cudaMemcpyKindP11CUstream_st
        pointers = ctypes.c_void_p(to), ctypes.c_void_p(source)
        assert copy(*pointers, ctypes.c_size_t(X.nbytes), 4, self.handle) == 0

    def copy(self, to, source):
        self.queue_copy(to, source)
        assert self.cuda._Z21cudaStreamSynchronizeP11CUstream_st(self.handle) == 0


def test_a_consumers_stream_waits_for_the_kernel():
    stream = Stream()
    for handle, is_ready in ((stream.handle.value, True), (-1, False)):
        seen = np.zeros_like(X)
        capsule = sf.hold_last(_core.upload(X, 0), 2).__dlpack__(stream=handle)
        stream.copy(seen.ctypes.data, tensor_in(capsule).data)
        assert np.array_equal(seen, sf.hold_last(X, 2)) == is_ready


def test_an_owner_may_write_over_its_memory_once_the_call_is_over():
    given, zeros = Foreign(X), np.zeros_like(X)
    memory = address(given.memory)
    result = sf.hold_last(given, 2)
    Stream().copy(memory, zeros.ctypes.data)
    assert_equal(np.asarray(result), sf.hold_last(X, 2))


def test_memory_that_was_passed_on_goes_back_only_after_its_consumers_stream():
    given, seen, zeros = Foreign(X.reshape(12, 4)), np.zeros_like(X), np.zeros_like(X)
    memory = address(given.memory)
    capsule = sf.Episodes(given).actions.__dlpack__(stream=-1)
    Stream().queue_copy(seen.ctypes.data, memory)
    del capsule
    Stream().copy(memory, zeros.ctypes.data)
    sf.release_memory()
    assert_equal(seen, X)


@pytest.mark.parametrize("resident", [True, False])
def test_nothing_waits_for_the_gpu_with_the_gil(monkeypatch, stats, resident):
    def with_enough_dropped(call, *arguments):
        """So that the call's first allocation waits."""
        sf.DeviceArray([64 << 20], _core.DType.uint8, 0)
        return call(*arguments)

    monkeypatch.setenv("HARNESS_NEEDS_GIL", "1")
    chunker = sf.Chunker(random_episodes(), 3, delta=[True], actions=sf.Normalizer(stats))
    loader = sf.ChunkLoader(chunker, 8, device="cuda", resident=resident)
    batches = iter(loader)
    batch = with_enough_dropped(next, batches)
    held = with_enough_dropped(sf.hold_last, batch["actions"], 2)
    with_enough_dropped(sf.DeviceArray, [1], _core.DType.uint8, 0)
    assert address(held) != address(batch["actions"])
    assert_equal(held.numpy(), sf.hold_last(chunker(batch["frames"])["actions"], 2))


def test_a_full_gpu_is_said_in_torchs_words():
    with pytest.raises(sf.CudaError, match=r"^CUDA out of memory\. .* allocating 1099511627776 "):
        sf.DeviceArray([1 << 40], _core.DType.uint8, 0)
