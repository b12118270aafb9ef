"""The ways to turn a module into something that can be shipped, each through a saved file."""

import pytest
import torch

import stepform.nn

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this Torch has no TorchScript"
)


def scripted(module, example, folder):
    torch.jit.script(module).save(folder / "module.pt")
    return torch.jit.load(folder / "module.pt")


def traced(module, example, folder):
    torch.jit.trace(module, example).save(folder / "module.pt")
    return torch.jit.load(folder / "module.pt")


def exported(module, example, folder):
    program = torch.export.export(
        module, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    torch.export.save(program, folder / "module.pt2")
    return torch.export.load(folder / "module.pt2").module()


def exported_with_custom_ops(module, example, folder):
    with stepform.nn.keep_custom_ops():
        return exported(module, example, folder)


def compiled(module, example, folder):
    return torch.compile(module, fullgraph=True)


_TORCHSCRIPT = [pytest.param(f, marks=needs_torchscript) for f in (scripted, traced)]
FORMS = [*_TORCHSCRIPT, exported, compiled]
# These run the kernels, so they give their bits for poses too.
KERNEL_FORMS = [*_TORCHSCRIPT, exported_with_custom_ops, compiled]
