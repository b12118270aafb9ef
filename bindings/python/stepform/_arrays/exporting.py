"""What the custom ops share with their standalone form, and which of the two a call gets."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import torch

from stepform import _core

# Torch is retiring TorchScript, and these may go with it.
is_scripting: Callable[[], bool] = getattr(torch.jit, "is_scripting", lambda: False)
_is_tracing: Callable[[], bool] = getattr(torch.jit, "is_tracing", lambda: False)

_keeps_custom_ops = ContextVar("keeps_custom_ops", default=False)


@contextlib.contextmanager
def keep_custom_ops() -> Iterator[None]:
    """Within this, `torch.export` records the custom ops, and not their standalone form.

    Such a program gives the kernels' own bits in one launch, and needs `stepform.nn` to load.
    """
    token = _keeps_custom_ops.set(True)
    try:
        yield
    finally:
        _keeps_custom_ops.reset(token)


def may_be_exporting() -> bool:
    """Cheap, and Dynamo can trace it. In Torch 2.7 that also says yes for `torch.compile`."""
    return torch.compiler.is_exporting() or (_is_tracing() and torch.onnx.is_in_onnx_export())


def wants_standalone() -> bool:
    """For calls that Dynamo does not look into."""
    return may_be_exporting() and not _keeps_custom_ops.get()


def compute_dtype(x: torch.Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def conversion_as_pose(from_form: int, to_form: int, degrees: bool) -> _core.Delta:
    """The pose that converts a rotation: an absolute one, undone, less its position."""
    model, stored = _core.rotation_name(from_form), _core.rotation_name(to_form)
    return _core.Delta((), (), [_core.Pose(0, stored, model, "absolute", 0, stored, degrees)])
