"""Every exporter, on hard inputs, with each file run in a process that cannot import stepform."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import stepform as sf
from export_cases import Poses, Tables, round_the_forms
from poses import assert_pose, read, two_arms
from reference import assert_close, assert_equal
from stepform.nn import DecodeActions, EncodeActions, EncodeState

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock", "ignore::torch.jit.TracerWarning")


def batch_of_any_size(example):
    return [{0: torch.export.Dim("batch")}] * len(example)


def program(module, example, strict=False):
    sizes = batch_of_any_size(example)
    return torch.export.export(module, example, dynamic_shapes=sizes, strict=strict)


def exported(module, example, folder):
    torch.export.save(program(module, example), folder / "module.pt2")
    return folder / "module.pt2"


def strictly_exported(module, example, folder):
    torch.export.save(program(module, example, strict=True), folder / "module.pt2")
    return folder / "module.pt2"


def aoti(module, example, folder):
    path = folder / "module.aoti.pt2"
    torch._inductor.aoti_compile_and_package(program(module, example), package_path=str(path))
    return path


def onnx(module, example, folder):
    sizes = batch_of_any_size(example)
    torch.onnx.export(module, example, folder / "module.onnx", dynamo=True, dynamic_shapes=sizes)
    return folder / "module.onnx"


def onnx_of_a_program(module, example, folder):
    torch.onnx.export(program(module, example), (), folder / "module.onnx", dynamo=True)
    return folder / "module.onnx"


def legacy_onnx(module, example, folder):
    names = list(inspect.signature(module.forward).parameters)
    axes = {name: {0: "batch"} for name in names}
    path = folder / "module.onnx"
    torch.onnx.export(module, example, path, dynamo=False, input_names=names, dynamic_axes=axes)
    return path


def check(export, case, folder):
    path = export(case.eval(), tuple(x[:2].clone() for x in case.inputs), folder)
    np.savez(f"{path}.inputs.npz", *(x.numpy() for x in case.inputs))
    subprocess.run([sys.executable, Path(__file__).with_name("run_artifact.py"), path], check=True)
    case.check(list(np.load(f"{path}.outputs.npz").values()))


@pytest.fixture
def random():
    return np.random.default_rng(7)


# Each family as the stored form and as the model's, and each frame.
FAMILIES = [
    {"rotation": "euler_xzy", "to": "rot6d_rows", "frame": "body", "degrees": True},
    {"rotation": "rotvec", "to": "quat_wxyz", "frame": "world"},
    {"rotation": "quat_xyzw", "to": "euler_ZYX", "frame": "mixed"},
    {"rotation": "rot6d_interleaved", "to": "rotvec", "frame": "absolute"},
]


@pytest.mark.parametrize("export", [exported, onnx, legacy_onnx, aoti])
def test_tables(export, random, tmp_path):
    check(export, Tables(random, modes=["mean_std", "quantile"]), tmp_path)


@pytest.mark.parametrize("export", [onnx, legacy_onnx])
@pytest.mark.parametrize("group", range(7))  # The exporter's time grows faster than its graph.
def test_every_form(export, group, random, tmp_path):
    check(export, Poses(random, round_the_forms()[group::7], count=200), tmp_path)


@pytest.mark.parametrize("export", [exported, aoti])
def test_every_family(export, random, tmp_path):
    check(export, Poses(random, FAMILIES, count=200), tmp_path)


@pytest.mark.parametrize("export", [onnx, legacy_onnx])
def test_float64(export, random, tmp_path):
    check(export, Poses(random, FAMILIES, torch.float64), tmp_path)


class Policy(torch.nn.Module):
    """A recipe's modules, for a history of states and a model in half precision."""

    def __init__(self, random):
        super().__init__()
        relative = [sf.Pose(0, "euler_xyz", to="rot6d_rows"), sf.Angle(15)]
        options = {"horizon": 4, "mode": "quantile", "per_timestamp": True, "pad_to": 24, "clip": 1}
        episodes, delta = two_arms(random), [False] * 6 + [True]
        self.recipe = sf.Recipe(relative=relative, delta=delta, state_steps=(-1, 0), **options)
        self.recipe = self.recipe.fit(episodes)
        self.encode, self.decode = EncodeState(self.recipe), DecodeActions(self.recipe)
        self.targets = EncodeActions(self.recipe)
        y = torch.tensor(random.normal(size=(30, 4, 24)), dtype=torch.float16)
        self.inputs = y, torch.tensor(episodes.state[:60]).view(30, 2, -1)

    def forward(self, y, state):
        commands = self.decode(y, state)
        quaternions = sf.convert_rotation(commands[..., 3:6], "euler_xyz", "quat_xyzw")
        return self.encode(state), commands, quaternions, self.targets(commands, state)

    def check(self, outputs):
        encoded, commands, quaternions, targets = outputs
        y, state = (x.numpy() for x in self.inputs)
        assert_equal(encoded, self.recipe.encode_state(state))
        np.testing.assert_allclose(targets, self.recipe.encode_actions(commands, state), atol=1e-5)
        expected = self.recipe.decode_actions(np.float64(y), state).reshape(-1, 16)
        commands = commands.reshape(-1, 16)
        assert commands.dtype == np.float32
        rotation = read(expected[:, 3:6], "euler_xyz")
        assert_pose(commands[:, :6], "euler_xyz", False, expected[:, :3], rotation)
        assert (read(quaternions, "quat_xyzw") * rotation.inv()).magnitude().max() <= 3e-6
        assert_close(commands[:, 6:], expected[:, 6:], magnitude=3)


@pytest.mark.parametrize("export", [strictly_exported, onnx_of_a_program, legacy_onnx, aoti])
def test_a_policy(export, random, tmp_path):
    check(export, Policy(random), tmp_path)


@pytest.mark.parametrize("export", [exported, legacy_onnx])
def test_a_recipes_own_calls(export, random, tmp_path):
    policy = Policy(random)
    del policy.encode, policy.decode, policy.targets
    policy.targets = policy.recipe.encode_actions
    policy.encode, policy.decode = policy.recipe.encode_state, policy.recipe.decode_actions
    check(export, policy, tmp_path)


def test_the_manual(tmp_path):
    page = (ROOT / "docs/export.md").read_text()
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert blocks
    sample = [ROOT / "examples/make_sample.py", "build/demo/sample"]
    for arguments in (sample, *(["-c", block] for block in blocks)):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
