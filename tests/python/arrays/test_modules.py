import copy
import dataclasses
import pickle

import pytest
import torch

import stepform as sf
from datasets_on_disk import random_episodes
from stepform.nn import DecodeActions, EncodeState, HoldLast, Normalize, Unnormalize
from torch_forms import FORMS

DELTA = {"delta": [False, True], "state_index": [0, 2]}


class Pipeline(torch.nn.Module):
    def __init__(self, stats):
        super().__init__()
        self.hold = HoldLast(2)
        self.normalize = Normalize(stats, "quantile", per_timestamp=True, clip=0.8)
        self.wider = Unnormalize(stats, per_timestamp=True)
        self.absolute = Unnormalize(stats, "min_max", width=3, **DELTA)

    def forward(self, x):
        y = self.normalize(self.hold(x))
        return self.absolute(self.wider(torch.cat([y, y], -1)), x[:, 0].detach())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4,), (2, 6, 4), (5, 3)])
@pytest.mark.parametrize("convention", ["openpi", "gr00t"])
def test_they_give_the_normalizers_bits(torch_device, stats, dtype, shape, convention):
    normalizer = sf.Normalizer(stats, "min_max", per_timestamp=True, convention=convention)
    x = torch.randn(shape, device=torch_device).to(dtype)
    wide, state = torch.cat([x, 9 * x], -1), torch.randn((*shape[:-2], 3), device=torch_device)
    for module, arguments, expected in [
        (Normalize(normalizer), [x], normalizer.normalize(x)),
        (Unnormalize(normalizer), [x], normalizer.unnormalize(x)),
        (Unnormalize(normalizer), [wide], normalizer.unnormalize(wide)),
        (
            Unnormalize(normalizer, **DELTA),
            [wide, state],
            normalizer.unnormalize(wide, state=state, **DELTA),
        ),
    ]:
        assert torch.equal(module.to(torch_device)(*arguments), expected)


@pytest.mark.filterwarnings("ignore:Converting a tensor")  # A trace fixes the width.
@pytest.mark.parametrize("form", FORMS)
def test_every_form_agrees_even_after_half(torch_device, stats, tmp_path, form):
    module = Pipeline(stats).to(torch_device)
    converted = form(
        copy.deepcopy(module), torch.randn(3, 6, 4, device=torch_device), tmp_path
    ).half()
    x = torch.randn(5, 6, 4, device=torch_device, requires_grad=True)
    assert torch.equal(converted(x), module(x))
    (gradient,) = torch.autograd.grad(module(x).sum(), x)
    assert gradient.any()
    torch.testing.assert_close(torch.autograd.grad(converted(x).sum(), x)[0], gradient)


def test_gradients(stats):
    x = torch.randn(2, 6, 4, dtype=torch.float64, requires_grad=True)
    module = torch.nn.Sequential(Normalize(stats, clip=0.7), Unnormalize(stats, per_timestamp=True))
    assert torch.autograd.gradcheck(module, x)


def test_lower_precision_never_touches_the_tables(torch_device):
    module = Normalize(sf.NormStats(mean=[1000.12], std=[0.01])).to(torch_device)
    x = torch.tensor([1000.125], device=torch_device)
    expected = module(x)
    assert expected.item() == pytest.approx(0.005 / 0.010001, abs=1e-6)
    assert torch.equal(module.half().bfloat16().to(torch.float16).float()(x), expected)
    with torch.autocast(torch_device, torch.bfloat16):
        assert torch.equal(module(x), expected)


def test_state_dict_and_pickle(stats):
    module, x = Pipeline(stats), torch.randn(2, 6, 4)
    other = Pipeline(sf.NormStats(**{name: 2 * value for name, value in vars(stats).items()}))
    assert not torch.equal(other(x), module(x))
    other.load_state_dict(module.state_dict())
    assert torch.equal(other(x), module(x))
    assert torch.equal(pickle.loads(pickle.dumps(module))(x), module(x))
    with pytest.raises(ValueError, match=r"converted from torch\.int32 to torch\.float16"):
        other.load_state_dict({name: value.half() for name, value in module.state_dict().items()})


def test_bad_calls(stats):
    with pytest.raises(ValueError, match="takes a state if"):
        Unnormalize(stats, **DELTA)(torch.ones(4))
    with pytest.raises(
        (ValueError, RuntimeError), match="width 5, but the statistics have width 4"
    ):
        Normalize(stats)(torch.ones(5))
    with pytest.raises(TypeError, match="brings its own options"):
        Normalize(sf.Normalizer(stats), clip=1)


class Served(torch.nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.encode = EncodeState(recipe)
        self.decode = DecodeActions(recipe)

    def forward(self, state):
        return self.decode(self.encode(state)[:, None].expand(-1, 3, -1), state)


@pytest.fixture
def recipe():
    options = {"horizon": 3, "mode": "quantile", "per_timestamp": True, "pad_to": 6}
    return sf.Recipe(**options, **DELTA).fit(random_episodes())


@pytest.mark.parametrize("form", FORMS)
def test_a_recipes_modules_give_its_bits(recipe, form, tmp_path):
    state = torch.randn(5, 4)
    y = recipe.encode_state(state)[:, None].expand(-1, 3, -1)
    commands = form(Served(recipe).half(), torch.randn(2, 4), tmp_path)(state)
    assert (commands.dtype, commands.shape) == (torch.float32, (5, 3, 4))
    assert torch.equal(commands, recipe.decode_actions(y, state.numpy()))


class ServedFromHistory(Served):
    def forward(self, history):
        return self.decode(self.encode(history), history)


@pytest.mark.parametrize("form", FORMS[:-1])  # Compiling one more module would take seconds.
def test_a_history_as_long_as_the_horizon_is_not_a_state_for_each_step(recipe, form, tmp_path):
    recipe = dataclasses.replace(recipe, per_timestamp=False)
    served = ServedFromHistory(dataclasses.replace(recipe, state_steps=(-2, 0, -1)))
    history = torch.randn(5, 3, 4)
    commands = form(served, torch.randn(2, 3, 4), tmp_path)(history)
    assert torch.equal(commands, recipe.decode_actions(recipe.encode_state(history), history[:, 1]))
    with pytest.raises(sf.DataError, match="give one state"):
        ServedFromHistory(recipe)(history)


def test_a_recipes_modules_refuse_what_it_refuses(recipe):
    encode, decode = EncodeState(recipe), DecodeActions(recipe)
    for call, message in [
        (lambda: encode(torch.zeros(3)), "the width that the robot's has"),
        (lambda: decode(torch.zeros(3, 6)), "relative to the state"),
        (lambda: decode(torch.zeros(3, 6), torch.zeros(6)), "not encoded or padded"),
        (lambda: decode(torch.zeros(3, 6), torch.zeros(3, 4)), "give one state"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_gradients_reach_a_half_precision_model(recipe):
    y = torch.zeros(3, 6, dtype=torch.bfloat16, requires_grad=True)
    stats = recipe.stats["actions"]
    slope = torch.tensor(stats.per_timestamp_q99 - stats.per_timestamp_q01 + 1e-6) / 2
    for decode in (recipe.decode_actions, DecodeActions(recipe)):
        (gradient,) = torch.autograd.grad(decode(y, torch.ones(4)).sum(), y)
        assert torch.equal(gradient, torch.nn.functional.pad(slope.float(), (0, 2)).bfloat16())


def test_a_checkpoint_of_other_poses_is_refused():
    stats = sf.NormStats(mean=[0] * 6, std=[1] * 6)
    body, world = (
        Unnormalize(stats, relative=[sf.Pose(0, "rotvec", frame=f)]) for f in ("body", "world")
    )
    body.load_state_dict(body.state_dict())
    with pytest.raises(ValueError, match="of other poses, angles or deltas"):
        body.load_state_dict(world.state_dict())
