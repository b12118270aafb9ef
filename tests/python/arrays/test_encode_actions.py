"""Chunks that a caller already has, as tensors: through a recipe's calls and its modules."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch

import stepform as sf
from poses import two_arms
from reference import assert_close, assert_equal
from stepform.nn import DecodeActions, EncodeActions
from torch_forms import KERNEL_FORMS

FRAMES = [0, 3, 70, 72]
POSES = [sf.Pose(0, "euler_xyz", to="rot6d_rows"), sf.Pose(7, "quat_wxyz", frame="world")]
OPTIONS = {
    "plain": {"pad_to": 20},
    "delta": {"delta": [True, False, True], "state_index": [2, 0, 1], "per_timestamp": True},
    "poses": {"relative": [*POSES, sf.Angle(15)], "per_timestamp": True, "pad_to": 24, "clip": 1.5},
}


@dataclasses.dataclass
class Case:
    recipe: sf.Recipe
    chunks: torch.Tensor
    state: torch.Tensor
    targets: torch.Tensor


def case_of(name):
    episodes = two_arms(np.random.default_rng(3))
    recipe = sf.Recipe(horizon=4, mode="quantile", convention="gr00t", **OPTIONS[name]).fit(
        episodes
    )
    chunks, targets = (
        c(FRAMES)["actions"] for c in (sf.Chunker(episodes, 4), recipe.chunker(episodes))
    )
    return Case(recipe, *map(torch.tensor, (chunks, episodes.state[FRAMES], targets)))


@pytest.fixture(params=OPTIONS)
def case(request):
    return case_of(request.param)


def test_a_chunkers_bits_from_any_step(case, torch_device):
    chunks, state = case.chunks.to(torch_device), case.state.to(torch_device)
    for encode in (case.recipe.encode_actions, EncodeActions(case.recipe).to(torch_device)):
        for given in (chunks, chunks.clone().requires_grad_()):
            assert_equal(encode(given, state).detach(), case.targets)
            assert_equal(encode(given[:, 1:], state, 1).detach(), case.targets[:, 1:])
            assert_equal(encode(given[2].repeat(2, 1), state[2]).detach(), case.targets[2])


def test_decoding_from_any_step_cuts_those_past_the_horizon(case, put):
    commands = case.recipe.decode_actions(case.targets.numpy(), case.state.numpy())
    y = case.targets.roll(-1, 1).repeat(1, 3, 1)
    assert_equal(case.recipe.decode_actions(put(y.numpy()), case.state, 1), commands[:, 1:])
    for decode in (case.recipe.decode_actions, DecodeActions(case.recipe)):
        assert_equal(decode(y.requires_grad_(), case.state, step=1).detach(), commands[:, 1:])
        with pytest.raises(ValueError, match="step must be from 0 to 3, not 4"):
            decode(y, case.state, 4)


class RoundTrip(torch.nn.Module):
    """The state is a chunk's first row, so that one tensor is all its input."""

    def __init__(self, recipe):
        super().__init__()
        self.encode, self.decode = EncodeActions(recipe), DecodeActions(recipe)

    def forward(self, chunks):
        state = chunks[:, 0].detach()
        y = self.encode(chunks, state, 1)
        return torch.cat([y, self.decode(y, state, 1)], -1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("form", KERNEL_FORMS)
def test_every_form_gives_the_same_bits(form, tmp_path):
    case = case_of("poses")
    module = RoundTrip(case.recipe)
    found = form(pickle.loads(pickle.dumps(module)).half(), case.chunks[:2], tmp_path)(case.chunks)
    assert_equal(found, module(case.chunks))


def test_an_export_takes_any_number_of_steps():
    case = case_of("delta")
    module, sizes = RoundTrip(case.recipe), [{1: torch.export.Dim("steps")}]
    program = torch.export.export(module, (case.chunks[:, :2].clone(),), dynamic_shapes=sizes)
    for chunks in (case.chunks[:, :2], case.chunks.repeat(1, 2, 1)):
        assert_close(program.module()(chunks), module(chunks).numpy())


@pytest.mark.parametrize("frame", ["body", "world", "mixed", "absolute"])
def test_the_standalone_form_of_each_frame(random, monkeypatch, frame):
    episodes = two_arms(random)
    relative = [sf.Pose(0, "euler_xyz", to="quat_wxyz", frame=frame), sf.Angle(15, state_at=6)]
    options = {"relative": relative, "delta": [False] * 6 + [True], "accept": ["delta", "rotation"]}
    encode = EncodeActions(
        sf.Recipe(horizon=4, mode="identity", pad_to=20, **options).fit(episodes)
    )
    chunks, state = torch.randn(50, 4, 16, dtype=torch.float64) * 4, torch.randn(50, 16).double()
    expected = encode(chunks, state)
    monkeypatch.setattr(torch.compiler, "_is_exporting_flag", True)
    torch.testing.assert_close(encode(chunks, state), expected, rtol=0, atol=1e-12)


def test_gradients(case):
    chunks, state = case.chunks[:1, :2].double().requires_grad_(), case.state[1:2].double()
    assert torch.autograd.gradcheck(EncodeActions(case.recipe), (chunks, state), fast_mode=True)


@pytest.mark.parametrize("exports", [False, True])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_an_output_that_is_not_finite_is_no_command(case, monkeypatch, value, exports):
    y = case.targets.clone()
    y[:, 1, 0] = value
    monkeypatch.setattr(torch.compiler, "_is_exporting_flag", exports)
    for decode in (case.recipe.decode_actions, DecodeActions(case.recipe)):
        commands = decode(y.requires_grad_(), case.state)
        assert commands[:, 1, 0].isnan().all()
        assert commands[:, [0, 2, 3]].isfinite().all()


@pytest.mark.parametrize("exports", [False, True])
def test_integers_and_a_state_for_each_step_are_refused(monkeypatch, exports):
    case = case_of("delta")
    recipe = dataclasses.replace(case.recipe, per_timestamp=False)
    history = case.state[:, None].expand(-1, 4, -1)
    monkeypatch.setattr(torch.compiler, "_is_exporting_flag", exports)
    with pytest.raises(sf.DataError, match="floating-point output"):
        DecodeActions(recipe)(case.targets.long(), case.state)
    for call in (
        recipe.encode_actions,
        recipe.decode_actions,
        EncodeActions(recipe),
        DecodeActions(recipe),
    ):
        for chunks, state in ((case.chunks, history), (case.chunks[0], history[0])):
            with pytest.raises(sf.DataError, match=r"give one state \[S\]"):
                call(chunks.clone().requires_grad_(), state)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [EncodeActions, DecodeActions])
def test_onnxruntime_takes_one_state_for_each_chunk(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    case = case_of("poses" if kind is EncodeActions else "delta")
    module, path = kind(case.recipe), tmp_path / "module.onnx"
    names = {"input_names": ["x", "state"], "dynamic_axes": {"x": {0: "n"}, "state": {0: "n"}}}
    torch.onnx.export(module, (case.chunks[:2], case.state[:2]), path, dynamo=False, **names)
    session, x, state = onnxruntime.InferenceSession(path), case.chunks.numpy(), case.state.numpy()
    (found,) = session.run(None, {"x": x, "state": state})
    np.testing.assert_allclose(found, module(case.chunks, case.state), atol=1e-4)
    with pytest.raises(Exception, match="Concat"):
        session.run(None, {"x": x[:1], "state": state})
