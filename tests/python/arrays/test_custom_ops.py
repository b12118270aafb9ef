import subprocess

import numpy as np
import pytest
import torch

import reference
import stepform as sf
import stepform.nn
from datasets_on_disk import random_episodes
from reference import assert_close, assert_equal, golden
from torch_forms import FORMS, needs_torchscript

ops = torch.ops.stepform
STATISTICS_OPS = ["normalize", "unnormalize", "normalize_quantile", "unnormalize_quantile"]


class EveryOp(torch.nn.Module):
    def __init__(self, stats):
        super().__init__()
        self.register_buffer("low", torch.tensor(stats.per_timestamp_q01))
        self.register_buffer("high", torch.tensor(stats.per_timestamp_q99))
        self.register_buffer("table", torch.from_numpy(sf.Normalizer(stats, clip=2).table(4)))
        self.register_buffer("offsets", torch.tensor([0, 2, 6]))
        self.register_buffer("frames", torch.tensor([5, 0, 3]))

    def forward(self, x):
        x = torch.ops.stepform.hold_last(x, 2)
        x = torch.ops.stepform.normalize(x, self.low, self.high)
        x = torch.ops.stepform.unnormalize_quantile(x, self.low, self.high)
        x = torch.ops.stepform.normalize_quantile(x, self.low[0], self.high[0])
        x = torch.ops.stepform.unnormalize(x, self.low[0], self.high[0])
        x = torch.ops.stepform.affine(x, self.table)
        rows = x.detach().reshape(-1, 4)[:6]
        chunks, _, _ = torch.ops.stepform.gather_chunks(rows, None, self.offsets, self.frames, 3)
        return x + chunks[0, 1] + chunks[2, 2]


def test_golden_cases(torch_device):
    document = golden("normalize")
    stats = sf.NormStats(**document["stats"])
    for case in document["cases"]:
        x = np.float32(case["x"])
        prefix = "per_timestamp_" if case["per_timestamp"] and x.ndim > 1 else ""
        names = ("q01", "q99") if case["mode"] == "quantile" else ("mean", "std")
        op = getattr(ops, case["direction"] + ("_quantile" if case["mode"] == "quantile" else ""))
        arrays = (x, *(getattr(stats, prefix + name) for name in names))
        tensors = [torch.tensor(array, device=torch_device) for array in arrays]
        if case.get("refused"):
            with pytest.raises((ValueError, RuntimeError), match="but the"):
                op(*tensors)
            continue
        centre = reference.fields(stats, x, case["mode"], case["per_timestamp"])[0]
        magnitude = reference.padded(centre, x.shape[-1]) * (case["direction"] == "unnormalize")
        assert_close(op(*tensors), np.array(case["expected"]), magnitude)


def test_hold_last_copies_and_keeps_any_dtype(torch_device):
    for dtype in (torch.bool, torch.complex128, torch.bfloat16):
        x = torch.randint(2, (3, 5), device=torch_device).to(dtype).T
        assert torch.equal(ops.hold_last(x, 2), x[[0, 0, 2, 2, 4]])
        copy = ops.hold_last(x, 0)
        assert torch.equal(copy, x)
        assert copy.data_ptr() != x.data_ptr()


def test_gather_chunks_takes_any_strides(torch_device, stats):
    episodes = random_episodes()
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    options = {"first_step": -1, "hold_window": 2, "pad_to": 6, "dtype": torch.float16}
    expected = sf.Chunker(
        episodes, 5, delta=[False, True], actions=normalizer, state=normalizer, **options
    )([0, 8, 18])

    def strided(array):
        return torch.tensor(np.stack([array, array], axis=-1), device=torch_device)[..., 0]

    outputs = ops.gather_chunks(
        *map(strided, (episodes.actions, episodes.state, episodes.offsets, np.int32([0, 8, 18]))),
        5,
        delta_columns=strided([-1, 1, -1, -1]),
        action_table=strided(normalizer.table(4)),
        state_table=strided(normalizer.table(4, has_steps=False)),
        **options,
    )
    for output, key in zip(outputs, ("actions", "state", "actions_is_pad"), strict=True):
        assert_equal(output, expected[key])


def test_gather_ops_take_a_stride_and_a_history(torch_device):
    episodes, frames = random_episodes(), [0, 8, 18]
    expected = sf.Chunker(episodes, 3, stride=2, state_steps=(-3, 0), pad_to=6)(frames)
    arrays = (episodes.actions, episodes.state, episodes.offsets, frames)
    tensors = [torch.tensor(array, device=torch_device) for array in arrays]
    outputs = ops.gather_chunks_with_history(*tensors, 3, [-3, 0], pad_to=6, stride=2)
    for output, wanted in zip(outputs, expected.values(), strict=True):
        assert_equal(output, wanted)
    actions, state, _ = ops.gather_chunks(*tensors, 3, pad_to=6, stride=2)
    assert_equal(actions, expected["actions"])
    assert_equal(state, expected["state"][:, 1])
    with pytest.raises((ValueError, RuntimeError), match="must not be empty"):
        ops.gather_chunks_with_history(*tensors, 3, [])


def test_chunk_stats(torch_device):
    episodes = random_episodes()
    episodes.starts = episodes.actions[:, 0] > -1
    options = {"horizon": 3, "first_step": -1, "hold_window": 2, "stride": 2}
    expected = vars(sf.compute_stats(episodes, delta=[True], edge="mask", **options)["actions"])
    arrays = (episodes.actions.T.copy().T, episodes.state, episodes.offsets, [0, -1, -1, -1])
    *tensors, columns = (torch.as_tensor(array, device=torch_device) for array in arrays)
    starts = torch.as_tensor(episodes.starts, device=torch_device)
    pooled, steps, counts = ops.chunk_stats(
        *tensors, [0.01], delta_columns=columns, edge=2, starts=starts, **options
    )
    assert pooled.device == steps.device == counts.device == columns.device
    for row, field in enumerate(["mean", "std", "min", "max", "q01"]):
        np.testing.assert_allclose(pooled[row].cpu(), expected[field], atol=1e-12)
        np.testing.assert_allclose(steps[row].cpu(), expected[f"per_timestamp_{field}"], atol=1e-12)
    assert_equal(counts, expected["per_timestamp_count"])


def test_opcheck(torch_device, stats):
    module = EveryOp(stats).to(torch_device)
    x = torch.randn(3, 4, 6, device=torch_device).mT.requires_grad_()
    rows, columns = x[0].detach(), torch.tensor([0, -1, 2, 2], device=torch_device)
    for op, arguments in [
        ("hold_last", (x, 4)),
        *((name, (x, module.low, module.high)) for name in STATISTICS_OPS),
        ("affine", (x, module.table)),
        ("affine", (x, module.table, x[:, 0].detach(), columns)),
        ("chunk_stats", (rows, rows, module.offsets, [0.5], 3)),
        ("gather_chunks", (rows, rows, module.offsets, module.frames, 3, 0, 1, columns)),
        ("gather_chunks_with_history", (rows, rows, module.offsets, module.frames, 3, [-1, 0], -1)),
    ]:
        assert set(torch.library.opcheck(getattr(ops, op).default, arguments).values()) == {
            "SUCCESS"
        }


@pytest.mark.parametrize("name", STATISTICS_OPS)
def test_gradients(torch_device, stats, name):
    module = EveryOp(stats).to(torch_device)
    width = 6 if name.startswith("un") else 3
    x = torch.randn(2, 5, width, dtype=torch.float64, device=torch_device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: getattr(ops, name)(x, module.low, module.high), x)
    with pytest.raises(RuntimeError, match="only for x"):
        getattr(ops, name)(x, module.low.requires_grad_(), module.high).sum().backward()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_module_agrees(torch_device, stats, tmp_path, form):
    module = EveryOp(stats).to(torch_device)
    converted = form(module, torch.randn(3, 6, 4, device=torch_device), tmp_path)
    x = torch.randn(5, 6, 4, device=torch_device, requires_grad=True)
    y, expected = converted(x), module(x)
    (gradient,) = torch.autograd.grad(expected.sum(), x)
    assert gradient.any()
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], gradient)


@needs_torchscript
def test_a_cpp_program_loads_a_saved_module(stats, tmp_path, build_dir):
    program = build_dir / "examples/run_torchscript"
    if not program.exists():
        pytest.skip("needs run_torchscript, which `make cpp-examples` builds")
    module = EveryOp(stats)
    torch.jit.script(module).save(tmp_path / "module.pt")
    printed = subprocess.check_output([program, stepform.nn.library_path(), tmp_path / "module.pt"])
    assert_equal(np.float32(printed.split()), module(torch.arange(24.0).reshape(6, 4)).flatten())


def test_errors_name_the_cause(stats):
    module = EveryOp(stats)
    rows = torch.ones(6, 4)
    for text, call in [
        ("dim -2 is not an axis", lambda: ops.hold_last(rows[0], 2)),
        ("differ in shape", lambda: ops.normalize(rows, module.low, module.high[0])),
        ("step axis", lambda: ops.normalize(rows[0], module.low, module.high)),
        ("table must be float64", lambda: ops.affine(rows.double(), module.table)),
        ("is 6", lambda: ops.gather_chunks(rows, None, module.offsets, module.frames + 1, 2)),
        ("integers", lambda: ops.gather_chunks(rows, None, module.offsets, rows[0], 2)),
    ]:
        with pytest.raises((ValueError, IndexError, RuntimeError), match=text):
            call()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_op_runs_out_of_memory_as_torchs_own_do(torch_device, mode):
    endless = torch.ones(1, 1, device=torch_device).expand(1 << 28, 1 << 28)
    words = "CUDA out of memory. " if torch_device == "cuda" else "can't allocate memory"
    with mode(), pytest.raises(torch.OutOfMemoryError, match=words):
        ops.hold_last(endless, 2)


def test_only_the_op_that_waits_is_kept_out_of_cuda_graphs():
    assert torch.Tag.cudagraph_unsafe in ops.chunk_stats.default.tags
    assert torch.Tag.cudagraph_unsafe not in ops.gather_chunks.default.tags
