"""The Python API on Torch tensors."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import stepform as sf
from datasets_on_disk import random_episodes
from reference import assert_equal


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_tensors_come_back_as_tensors(torch_device, stats, dtype):
    x = torch.randn(4, 6, 3, device=torch_device).to(dtype).permute(2, 1, 0)
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    wide = x.cpu().to(torch.promote_types(dtype, torch.float32)).numpy()
    for call in (normalizer.normalize, normalizer.unnormalize, sf.hold_last):
        y = call(x)
        assert (y.dtype, y.device) == (dtype, x.device)
        assert torch.equal(y.cpu(), torch.from_numpy(call(wide)).to(dtype))


def test_integers_complex_numbers_and_lazy_views(stats):
    assert sf.Normalizer(stats).normalize(torch.ones(4, dtype=torch.int16)).dtype == torch.float32
    z = torch.randn(5, 4, dtype=torch.complex64)
    for x in (z, z.conj(), z.conj().imag):
        assert torch.equal(sf.hold_last(x, 2), x[[0, 0, 2, 2, 4]])


def test_autograd_notices_a_write_to_out(stats):
    weight, saved = torch.ones(4, requires_grad=True), torch.ones(4)
    loss = (weight * saved).sum()
    sf.Normalizer(stats).normalize(torch.zeros(4), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        out = torch.empty(4)
        assert sf.Normalizer(stats).normalize(torch.zeros(4), out=out) is out


def test_a_write_to_out_leaves_its_lazy_clone_alone(stats):
    original = torch.ones(6, 4)
    sf.Normalizer(stats).normalize(torch.zeros(6, 4), out=torch._lazy_clone(original))
    assert original.eq(1).all()


def test_gradients_flow(torch_device, stats):
    x = torch.randn(2, 6, 4, dtype=torch.float64, device=torch_device, requires_grad=True)
    state = torch.randn(2, 4, device=torch_device)
    normalizer = sf.Normalizer(stats, "quantile", per_timestamp=True, clip=0.4)
    for call in (
        lambda x: sf.hold_last(x, 4),
        normalizer.normalize,
        lambda y: normalizer.unnormalize(y, state=state, delta=[True], width=3),
    ):
        assert torch.equal(call(x), call(x.detach()))
        assert torch.autograd.gradcheck(call, x)


def test_the_python_api_compiles_and_traces(torch_device, stats):
    normalizer = sf.Normalizer(stats, per_timestamp=True, clip=1)

    def pipeline(x):
        y = normalizer.normalize(sf.hold_last(x, 2)) * 2
        return normalizer.unnormalize(y, state=x[:, 0], delta=[False, True], width=3)

    x, other = torch.randn(2, 3, 6, 4, device=torch_device)
    compiled = torch.compile(pipeline, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), pipeline(x))
    assert torch.equal(make_fx(pipeline)(x)(other), pipeline(other))


def test_a_compiled_function_follows_its_normalizer():
    compiled = torch.compile(lambda n, x: n.normalize(x), fullgraph=True, backend="aot_eager")
    for mean in range(3):
        normalizer = sf.Normalizer({"mean": [mean], "std": [1]}, convention="gr00t")
        assert compiled(normalizer, torch.zeros(1)).item() == -mean


def test_a_chunker_gives_tensors_for_anything_of_torchs(torch_device):
    episodes = random_episodes()
    expected = sf.Chunker(episodes, 3)([4, 2])["actions"]
    frames = episodes.positions(torch.tensor([4, 2], dtype=torch.int32, device=torch_device))
    as_tensors = sf.Episodes(torch.from_numpy(episodes.actions), episodes.state, episodes.offsets)
    for batch in (
        sf.Chunker(as_tensors.to(torch_device), 3)(np.array([4, 2])),
        sf.Chunker(episodes.to(torch_device), 3)(frames),
    ):
        assert batch["actions"].device.type == torch_device
        assert_equal(batch["actions"], expected)
    halved = sf.Chunker(episodes.to(torch_device), 3, dtype=torch.bfloat16)([4, 2])["actions"]
    assert torch.equal(halved.cpu(), torch.from_numpy(expected).bfloat16())


@pytest.mark.gpu
@pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)
def test_calls_are_captured_from_torchs_stream(torch_device, stats):
    import stepform.nn  # noqa: F401

    normalizer = sf.Normalizer(stats)
    chunker = sf.Chunker(random_episodes().to(torch_device), 6)
    frames = torch.zeros(2, dtype=torch.int64, device=torch_device)

    def pipeline():
        return torch.ops.stepform.hold_last(normalizer.normalize(chunker(frames)["actions"]), 2)

    pipeline()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = pipeline()
    frames += 7
    graph.replay()
    assert torch.equal(captured, pipeline())
    with pytest.raises(ValueError, match="out is on cpu"):
        normalizer.normalize(captured, out=captured.cpu())


def test_a_chunker_follows_tensors_whose_memory_moves():
    """Sending one to a DataLoader's worker moves it to shared memory, and frees where it was."""
    actions = torch.arange(2.0**22)[:, None]
    chunker = sf.Chunker(sf.Episodes(actions, actions + 1), 2, delta=[True])
    for tensor in (actions, chunker.episodes.state):
        tensor.share_memory_()
        tensor[5:7] += 1
    assert chunker([5])["actions"].tolist() == [[[-1], [0]]]
    assert chunker(torch.tensor([5]))["state"].tolist() == [[7]]


def test_tensors_with_no_plain_memory_are_refused(stats):
    x = torch.ones(6, 4)
    for odd in (x.to_sparse(), x.to("meta"), x.to_mkldnn()):
        with pytest.raises((ValueError, RuntimeError), match=r"meta|storage"):
            sf.Normalizer(stats).normalize(odd)


def test_a_state_in_a_list_keeps_its_precision_beside_a_gradient(stats):
    y, added = torch.zeros(4, dtype=torch.float64), {"state": [1000.1] * 4, "delta": [True]}
    expected = sf.Normalizer(stats).unnormalize(y, **added)
    assert_equal(sf.Normalizer(stats).unnormalize(y.requires_grad_(), **added), expected)


def test_a_compiled_call_refuses_to_drop_the_statistics_pairing():
    stats = sf.compute_stats(random_episodes(), horizon=2, delta=[True], state_index=[1])
    normalizer, y = sf.Normalizer(stats["actions"]), torch.zeros(2, 4)

    def commands(y):
        return normalizer.unnormalize(y, state=y[0], delta=[True])

    with pytest.raises(Exception, match="made with state_index"):
        torch.compile(commands, fullgraph=True, backend="eager")(y)


@pytest.mark.parametrize("chunks", [0, 1, 2000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_commands_are_tensors_that_own_their_memory(chunks, dtype):
    recipe = sf.Recipe(horizon=3).fit(random_episodes())
    y = torch.randn(chunks, 3, 4, dtype=dtype)
    rows, others = recipe.decode_actions(y)[:, 1:], recipe.decode_actions(y + 1)
    assert (others.dtype, others.is_contiguous()) == (dtype, True)
    assert_equal(rows, recipe.decode_actions(y.numpy())[:, 1:])
