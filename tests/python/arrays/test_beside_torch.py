"""stepform shares a process, and a GPU, with a trainer."""

import gc

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from reference import assert_equal


def on_a_gpu(test):
    return pytest.mark.gpu(pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)(test))


@pytest.fixture
def default_device(torch_device):
    """One that host arrays must not land on."""
    with torch.device("meta" if torch_device == "cpu" else "cuda"):
        yield


@pytest.mark.parametrize(
    "frames", [[4], np.array([9, 4])[::-1], np.array([4])[::-1], np.broadcast_to(4, 2)], ids=str
)
@pytest.mark.filterwarnings("error")
def test_frames_on_the_host_in_any_layout(torch_device, default_device, frames):
    episodes = random_episodes()
    expected = sf.Chunker(episodes, 3)(list(frames))["actions"]
    batch = sf.Chunker(episodes.to(torch_device), 3, dtype=torch.float32)(frames)
    assert {array.device.type for array in batch.values()} == {torch_device}
    assert_equal(batch["actions"], expected)


def test_a_reversed_state_of_one_frame(torch_device, default_device):
    actions = torch.ones(1, 2, device=torch_device)
    assert sf.Episodes(actions, np.float32([[3, 4]])[::-1]).state.tolist() == [[3, 4]]


@pytest.mark.parametrize("resident", [True, False])
def test_a_loader_ignores_the_default_device(torch_device, default_device, resident):
    chunker = sf.Chunker(random_episodes(), 3)
    for batch in sf.ChunkLoader(chunker, 8, device=torch_device, resident=resident):
        assert batch["actions"].device.type == torch_device
        assert_equal(batch["actions"], chunker(batch["frames"].tolist())["actions"])


def test_a_state_is_added_where_it_is(torch_device, default_device, stats):
    y, state = torch.ones(6, 4, device=torch_device), torch.ones(4, device=torch_device)
    normalizer = sf.Normalizer(stats)
    expected = normalizer.unnormalize(y, state=state, delta=[True])
    assert_equal(normalizer.unnormalize(y.requires_grad_(), state=state, delta=[True]), expected)


def test_unnormalizing_with_gradients_uploads_nothing_after_the_first_call(torch_device, stats):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            ops.append(str(op))
            return op(*args, **kwargs or {})

    y = torch.ones(6, 4, device=torch_device, requires_grad=True)
    normalizer, state, ops = sf.Normalizer(stats), y.detach()[0], []
    first = normalizer.unnormalize(y, state=state, delta=[True])
    with Recorder():
        again = normalizer.unnormalize(y, state=state, delta=[True])
    assert ops == ["stepform.affine.default"]
    assert torch.equal(again, first)
    assert not torch.equal(normalizer.unnormalize(y, state=state, delta=[False, True]), first)


@on_a_gpu
def test_episodes_are_in_torchs_own_memory(torch_device, tmp_path):
    data = write_lerobot(tmp_path, random_episodes())
    for episodes in (sf.read_episodes(data, device="cuda"), sf.read_episodes(data).to("cuda")):
        segments = torch.cuda.memory_snapshot()
        for array in (episodes.actions, episodes.state, episodes.offsets):
            assert any(0 <= array.data_ptr() - s["address"] < s["total_size"] for s in segments)


@on_a_gpu
def test_a_collection_does_not_spoil_a_capture(torch_device, stats):
    x = torch.ones(6, 4, device="cuda")
    garbage = [sf.Chunker(random_episodes().to("cuda"), 6, actions=sf.Normalizer(stats))]
    garbage[0]([0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        garbage.clear()
        gc.collect()
        doubled = x * 2
    graph.replay()
    assert doubled.eq(2).all()


@on_a_gpu
def test_episodes_outlast_a_batch_that_is_queued_on_another_stream(torch_device):
    episodes = random_episodes()
    chunker = sf.Chunker(episodes.to("cuda"), 3)
    frames = torch.arange(5, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        batch = chunker(frames)
    del chunker
    successors = [torch.zeros(episodes.actions.shape, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    del successors
    assert_equal(batch["actions"], sf.Chunker(episodes, 3)(range(5))["actions"])
