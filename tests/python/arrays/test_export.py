"""The standalone form, which exporters record. `make test-export` runs every exporter on it."""

import numpy as np
import pytest
import torch

import stepform as sf
from export_cases import Poses, Tables, round_the_forms
from poses import EULERS, FORMS, FRAMES, hard_rotations, read, written
from reference import assert_equal
from stepform._arrays.standalone import is_wanted
from stepform.nn import HoldLast, Normalize, Unnormalize, keep_custom_ops

pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


@pytest.fixture
def standalone(monkeypatch):
    """Calls a function as an exporter would, but on real values."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(torch.compiler, "_is_exporting_flag", True)
            assert is_wanted()
            return function(*arguments)

    return call


def custom_ops(graph):
    return [str(node.target) for node in graph.nodes if "stepform" in str(node.target)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32])
def test_tables_give_the_kernels_bits(random, standalone, dtype):
    case = Tables(random, dtype)
    for found, expected in zip(standalone(case, *case.inputs), case(*case.inputs), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tables_are_within_the_bound(random, standalone, dtype):
    case = Tables(random, dtype)
    case.check([values.numpy() for values in standalone(case, *case.inputs)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_least_and_the_greatest_cells_are_read_from_their_bits(standalone, dtype):
    info = torch.finfo(dtype)
    means = [info.max, -info.max, info.tiny, -info.tiny / 8, info.tiny * info.eps, 0, 1 - info.eps]
    module = Unnormalize(sf.NormStats(mean=means, std=np.ones(7)))
    assert standalone(module, torch.zeros(7, dtype=dtype)).tolist() == means


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("frame", FRAMES)
def test_every_form_in_every_frame(random, standalone, frame, dtype):
    flip = frame in ("world", "absolute")
    poses = [p | {"frame": frame, "degrees": p["degrees"] != flip} for p in round_the_forms()]
    case = Poses(random, poses, dtype)
    case.check([values.numpy() for values in standalone(case, *case.inputs)])


def test_conversions_from_and_to_every_form(random, standalone):
    for source, target in zip(FORMS, FORMS[4:] + FORMS[:4], strict=True):
        x = torch.tensor(written(hard_rotations(random, target, 2), source)).float()
        found = standalone(sf.convert_rotation, x.requires_grad_(), source, target)
        found, x = found.detach().numpy(), x.detach().numpy()
        assert (read(found, target) * read(x, source).inv()).magnitude().max() <= 3e-6


@pytest.mark.parametrize("form", EULERS)
def test_at_gimbal_lock_the_last_angle_is_zero(standalone, form):
    x = torch.tensor([[0.3, np.pi / 2, 1], [-2, -np.pi / 2, 0.5]], requires_grad=True)
    found = standalone(sf.convert_rotation, x, form, form)
    torch.testing.assert_close(found, sf.convert_rotation(x, form, form), rtol=0, atol=1e-6)
    assert torch.autograd.grad(found.sum(), x)[0].abs().max() < 10


def test_gradients_are_the_kernels(random, standalone):
    case = Poses(random, round_the_forms(), torch.float64, count=3)
    y, state = (values[:3].nan_to_num() for values in case.inputs)
    y = torch.randn_like(y).requires_grad_()
    (found,), (expected,) = standalone(case, y, state), case(y, state)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, y, weights) for x in (found, expected)))

    still = torch.zeros(3, requires_grad=True)
    turned = standalone(sf.convert_rotation, still, "rotvec", "rotvec")
    torch.testing.assert_close(torch.autograd.grad(turned.sum(), still)[0], torch.ones(3))


def test_it_refuses_what_the_kernels_refuse(standalone):
    stats = sf.NormStats(per_timestamp_mean=np.zeros((1, 6)), per_timestamp_std=np.ones((1, 6)))
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    pose = Unnormalize(normalizer, relative=[sf.Pose(0, "rotvec")])
    delta = Unnormalize(normalizer, delta=[True])
    for call, shapes, message in [
        (Normalize(normalizer), [(1, 7)], "width 7, but the statistics have width 6"),
        (Normalize(normalizer), [(2, 6)], "2 steps, but the per-timestamp statistics have 1"),
        (Normalize(normalizer), [(6,)], "need data with a step axis"),
        (delta, [(3, 1, 6), (1, 6)], "not one row for each chunk"),
        (pose, [(3, 1, 6), (6,)], "not one row for each chunk"),
        (pose, [(1, 6), (5,)], "but the state has width 5"),
        (pose, [(1, 6)], "needs a state"),
        (lambda x: sf.convert_rotation(x, "matrix", "rotvec"), [(6,)], r"shape \[..., 9\]"),
    ]:
        arguments = [torch.zeros(shape, requires_grad=True) for shape in shapes]
        with pytest.raises((ValueError, RuntimeError), match=message):
            call(*arguments)
        with pytest.raises(ValueError, match=message):
            standalone(call, *arguments)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_pose_in_onnxruntime(random, tmp_path):
    """Through the legacy exporter, which takes a tenth of the other's time."""
    onnxruntime = pytest.importorskip("onnxruntime")
    case = Poses(random, [{"rotation": "euler_xyz", "to": "rot6d_rows"}])
    inputs, path = dict(zip(("y", "state"), case.inputs, strict=True)), tmp_path / "pose.onnx"
    names = {"input_names": list(inputs), "dynamic_axes": {name: {0: "batch"} for name in inputs}}
    torch.onnx.export(case, tuple(x[:2] for x in case.inputs), path, dynamo=False, **names)
    feed = {name: x.numpy() for name, x in inputs.items()}
    case.check(onnxruntime.InferenceSession(path).run(None, feed))


class Policy(torch.nn.Module):
    def __init__(self, stats):
        super().__init__()
        self.hold = HoldLast(2)
        self.normalize = Normalize(stats, per_timestamp=True)

    def forward(self, x):
        return sf.convert_rotation(self.normalize(self.hold(x)), "quat_xyzw", "rotvec")


def test_only_exports_leave_the_custom_ops(stats):
    policy, x = Policy(stats), torch.randn(2, 6, 4)
    assert custom_ops(torch.export.export(policy, (x,), strict=True).graph) == []
    with keep_custom_ops():
        kept = torch.export.export(policy, (x,))
    assert len(custom_ops(kept.graph)) == 3

    compiled = torch.compile(policy, fullgraph=True, backend="aot_eager")
    x.requires_grad_()  # Without a gradient, the function would not need its op.
    for call in (policy, compiled, kept.module()):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            call(x)
        assert {"stepform::hold_last", "stepform::affine_bits", "stepform::convert_rotation"} <= {
            event.name for event in profile.events()
        }


def test_an_exported_module_follows_its_state_dict_its_steps_and_its_device(stats):
    def module(stats):
        return torch.nn.Sequential(HoldLast(2), Normalize(stats, per_timestamp=True))

    other = module(sf.NormStats(**{name: 2 * value for name, value in vars(stats).items()}))
    sizes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("steps")}]
    program = torch.export.export(module(stats), (torch.randn(2, 6, 4),), dynamic_shapes=sizes)
    exported, x = program.module(), torch.randn(1, 3, 4)
    exported.load_state_dict(other.state_dict(), strict=False)  # Torch 2.7 drops unused buffers.
    assert_equal(exported(x), other(x))
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        exported(torch.randn(1, 7, 4))
    assert exported.to("meta")(x.to("meta")).is_meta
