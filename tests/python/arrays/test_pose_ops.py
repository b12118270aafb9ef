"""Poses and angles in the custom ops and the modules. The values are tested against SciPy apart."""

import numpy as np
import pytest
import torch

import stepform as sf
import stepform.nn
from reference import assert_equal
from torch_forms import KERNEL_FORMS

ops = torch.ops.stepform
RELATIVE = (sf.Pose(0, "euler_xyz", to="rot6d_rows"), sf.Angle(7, period=3.0))
DELTA = [False] * 6 + [True]
CODES = stepform.nn.relative_codes(RELATIVE, delta=DELTA)


@pytest.fixture
def normalizer(random):
    low = random.uniform(-2, -1, (3, 11))
    stats = sf.NormStats(per_timestamp_min=low, per_timestamp_max=low + 3)
    return sf.Normalizer(stats, "min_max", per_timestamp=True, convention="gr00t")  # It clamps.


class Policy(torch.nn.Module):
    def __init__(self, normalizer):
        super().__init__()
        self.unnormalize = stepform.nn.Unnormalize(normalizer, delta=DELTA, relative=RELATIVE)

    def forward(self, y):
        return self.unnormalize(y, y[:, 0, :8].detach())


def test_the_ops_give_what_the_classes_do(random, normalizer, torch_device):
    actions, state = torch.tensor(random.normal(size=(2, 20, 8)), device=torch_device).float()
    offsets, frames = (torch.tensor(v, device=torch_device) for v in ([0, 6, 20], [5, 0, 19]))
    table = torch.from_numpy(normalizer.table(11)).to(torch_device)
    episodes = sf.Episodes(actions, state, [0, 6, 20])
    chunk = {"horizon": 3, "delta": DELTA, "relative": RELATIVE}

    arguments = (actions, state, offsets, frames, 3), {"action_table": table, "relative": CODES}
    expected = sf.Chunker(episodes, actions=normalizer, **chunk)(frames)["actions"]
    assert_equal(ops.gather_chunks(*arguments[0], **arguments[1])[0], expected)
    torch.library.opcheck(ops.gather_chunks, *arguments, test_utils="test_faketensor")

    arguments = (actions, state, offsets, [0.99], 3), {"relative": CODES}
    expected = sf.compute_stats(episodes, **chunk)["actions"].per_timestamp_q99
    assert_equal(ops.chunk_stats(*arguments[0], **arguments[1])[1][4], expected)
    torch.library.opcheck(ops.chunk_stats, *arguments, test_utils="test_faketensor")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("form", KERNEL_FORMS)
def test_the_module_ships(random, normalizer, tmp_path, form):
    y = torch.tensor(random.normal(size=(4, 3, 16)), dtype=torch.float32)
    expected = normalizer.unnormalize(y, state=y[:, 0, :8], delta=DELTA, relative=RELATIVE)
    assert expected.shape == (4, 3, 8)
    assert_equal(form(Policy(normalizer), y[:2], tmp_path)(y), expected)


def test_the_functions_compile_with_their_gradients(random, normalizer):
    def angles(y, relative):
        state = y[:, 0, :8].detach()
        x = normalizer.unnormalize(y, state=state, delta=DELTA, relative=relative)
        return sf.convert_rotation(x[..., 3:6], "euler_xyz", "quat_wxyz")

    y = torch.tensor(random.normal(size=(2, 3, 16)), requires_grad=True)
    compiled = torch.compile(angles, fullgraph=True, backend="aot_eager")
    other = (sf.Pose(0, "rotvec", to="rot6d_cols", state_at=1), sf.Angle(7, period=3.0))
    for relative in (RELATIVE, other):
        found, expected = compiled(y, relative), angles(y, relative)
        assert_equal(found, angles(y.detach(), relative))
        assert_equal(*(torch.autograd.grad(x.sum(), y)[0] for x in (found, expected)))


def test_gradients_match_finite_differences(random, normalizer, torch_device):
    y = torch.tensor(random.normal(size=(2, 3, 13)), device=torch_device, requires_grad=True)
    state = torch.tensor(random.normal(size=(2, 8)), device=torch_device)
    module = Policy(normalizer).unnormalize.to(torch_device)
    assert torch.autograd.gradcheck(lambda y: module(y, state), y)
    assert torch.autograd.gradcheck(
        lambda y: sf.convert_rotation(y[..., :6], "rot6d_cols", "rotvec", degrees=True), y
    )
    with pytest.raises(RuntimeError, match="a gradient only for x"):
        module(y, state.requires_grad_()).sum().backward()


def test_gradients_are_finite_at_no_rotation_and_at_gimbal_lock():
    x = torch.tensor([[0, 0, 0], [0, np.pi / 2, 0], [np.pi, 0, 0]], requires_grad=True)
    for target in ("rotvec", "euler_xyz", "quat_xyzw", "matrix"):
        (gradient,) = torch.autograd.grad(sf.convert_rotation(x, "rotvec", target).sum(), x)
        assert gradient.abs().max() < 10
        assert target == "matrix" or gradient[0].min() >= 0.5


@pytest.mark.parametrize("recorded", [False, True])
def test_the_state_and_the_width(normalizer, recorded):
    y = torch.ones(3, 16, requires_grad=recorded)
    absolute = [sf.Pose(0, "rotvec", to="quat_xyzw", frame="absolute")]
    assert normalizer.unnormalize(y, relative=absolute).shape == (3, 10)
    assert normalizer.unnormalize(y, relative=absolute, width=16).shape == (3, 15)
    assert stepform.nn.Unnormalize(normalizer, relative=absolute, width=7)(y).shape == (3, 6)
    with pytest.raises((ValueError, RuntimeError), match="pose at column 0 needs a state"):
        normalizer.unnormalize(y, relative=RELATIVE)
    with pytest.raises((ValueError, RuntimeError), match="but the data has width 6"):
        normalizer.unnormalize(y, relative=absolute, width=6)
    with pytest.raises(ValueError, match="overlap"):
        stepform.nn.Unnormalize(normalizer, delta=[True], relative=absolute)


def test_bad_codes_are_refused():
    rows, table = torch.ones(2, 7), torch.ones(3, 7)
    with pytest.raises((ValueError, RuntimeError), match="end inside a record"):
        ops.affine_relative(rows, table, None, [2, 0])
    with pytest.raises((ValueError, RuntimeError), match="source and target must be"):
        ops.convert_rotation(rows, 0, 256)
    indices = torch.tensor([0, 2]), torch.tensor([0])
    with pytest.raises((ValueError, RuntimeError), match="takes no delta_columns"):
        ops.gather_chunks(rows, rows, *indices, 1, delta_columns=torch.arange(7), relative=[])
