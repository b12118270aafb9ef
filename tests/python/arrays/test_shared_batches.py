"""When Torch may reuse a batch's memory. Tensors on the CPU pose as a GPU's."""

import sys
import types
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.dlpack import to_dlpack

import stepform as sf
from datasets_on_disk import random_episodes
from reference import assert_equal
from stepform._arrays import gpu_memory
from stepform._loader import prefetched


@pytest.fixture
def waits(monkeypatch):
    """The waits for the GPU so far, in a program that has JAX."""
    seen, retired = [], gpu_memory._Retired()
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    monkeypatch.setitem(gpu_memory._retired, -1, retired)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "synchronize", seen.append)
    return seen


def test_memory_outlasts_every_view_and_capsule_and_then_a_wait(waits, monkeypatch):
    memory = np.arange(6, dtype=np.float32)
    holders = sys.getrefcount(memory)
    batch = gpu_memory.shareable({"actions": torch.from_numpy(memory)})
    assert batch["actions"].data_ptr() == memory.ctypes.data
    capsule = to_dlpack(batch.pop("actions")[2:])
    gpu_memory.free_retired(-1)
    assert waits == []

    del capsule
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: waits.append(sys.getrefcount(memory)))
    gpu_memory.free_retired(-1)
    assert (waits, sys.getrefcount(memory)) == ([holders + 1], holders)


def test_a_loader_never_writes_over_a_batch_before_a_wait(waits, monkeypatch):
    monkeypatch.setattr(gpu_memory, "MOST_RETIRED_BYTES", 200 << 10)
    chunker, queued = sf.Chunker(random_episodes(), 3), {}
    loader = sf.ChunkLoader(chunker, 4, device="cpu")
    for _ in range(3):
        for batch in loader:
            assert_equal(batch["actions"], chunker(batch["frames"].tolist())["actions"])
            for tensor in batch.values():
                assert queued.get(tensor.data_ptr()) != len(waits)
                queued[tensor.data_ptr()] = len(waits)
    assert 0 < len(waits) < len(loader)


def test_a_capture_and_a_program_without_jax_get_torchs_own_tensors(waits, monkeypatch):
    tensor = torch.ones(3)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        assert gpu_memory.shareable({"state": tensor})["state"] is tensor
    monkeypatch.delitem(sys.modules, "jax")
    assert gpu_memory.shareable({"state": tensor})["state"] is tensor


def test_every_epoch_uploads_on_one_stream(monkeypatch):
    cuda = mock.MagicMock()
    monkeypatch.setattr(torch, "cuda", cuda)
    for _ in range(2):
        assert list(prefetched(lambda *_: {}, [(0, 1, [])], {}, "a stand-in", 1)) == [{}]
    assert (cuda.Stream.call_count, cuda.stream.call_count) == (1, 2)
