"""Run by test_private_torch.py: uses stepform with each of Torch's private functions gone.

stepform looks for them once, so each case has a process of its own, forked after the imports.
"""

import contextlib
import multiprocessing
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import stepform as sf
from stepform import _core
from stepform._arrays import recorded  # noqa: F401

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
HELD = ROWS[[0, 0, 2, 2]]


class SeenOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    @classmethod
    def _should_skip_dynamo(cls):  # Which takes seconds to import.
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.name())
        return op(*args, **(kwargs or {}))


def hide(*places):
    """Only while stepform looks: a Torch that drops a function also stops calling it."""
    with contextlib.ExitStack() as stack:
        for owner, name in places:
            if hasattr(owner, name):
                stack.callback(setattr, owner, name, getattr(owner, name))
                delattr(owner, name)
        _core.is_recorded(torch.zeros(1))


def results_are_right():
    x, out = torch.tensor(ROWS), torch.zeros(4, 3)
    assert sf.hold_last(x, 2, out=out) is out
    assert np.array_equal(out, HELD)
    normalizer = sf.Normalizer(sf.NormStats(mean=[1, 2, 3], std=[2, 4, 8]))
    assert np.array_equal(normalizer.normalize(x), normalizer.normalize(ROWS))
    sf.hold_last(x.requires_grad_(), 2).sum().backward()
    assert x.grad[:, 0].tolist() == [2, 0, 2, 0]


def without_is_tracing():
    hide((torch._C, "_is_tracing"))
    results_are_right()
    if hasattr(torch.jit, "trace"):
        traced = torch.jit.trace(lambda x: sf.hold_last(x, 2), torch.zeros(4, 3), check_trace=False)
        assert np.array_equal(traced(torch.tensor(ROWS)), HELD)


def without_the_tracer():
    hide((torch._C, "_is_tracing"), (torch.jit, "trace"))
    assert not _core.is_recorded(torch.zeros(1))
    results_are_right()


def without_the_count_of_modes():
    hide((torch._C, "_len_torch_dispatch_stack"))
    results_are_right()
    x = torch.tensor(ROWS)
    with SeenOps() as seen:
        sf.hold_last(x, 2)
    assert seen.names == ["stepform::hold_last"]


def without_the_raw_stream():
    """And without DLPack's C functions, as before Torch 2.10, so that attributes are read."""
    hide((torch._C, "_cuda_getCurrentRawStream"), (torch.Tensor, "__dlpack_c_exchange_api__"))
    results_are_right()
    if _core.backends().cuda_devices:
        with (
            torch.cuda.stream(torch.cuda.Stream()),
            mock.patch("torch.cuda.current_stream", wraps=torch.cuda.current_stream) as asked,
        ):
            assert np.array_equal(sf.hold_last(torch.tensor(ROWS).cuda(), 2).cpu(), HELD)
    else:  # A tensor that claims to be on a GPU gets as far as the launch.
        stream = SimpleNamespace(cuda_stream=0)
        with (
            mock.patch.multiple(torch.Tensor, is_cpu=False, is_cuda=True, get_device=lambda _: 0),
            mock.patch("torch.cuda.current_stream", return_value=stream) as asked,
            contextlib.suppress(_core.CudaError),
        ):
            sf.hold_last(torch.tensor(ROWS), 2)
    asked.assert_any_call(0)


if __name__ == "__main__":
    for case in (
        without_is_tracing,
        without_the_tracer,
        without_the_count_of_modes,
        without_the_raw_stream,
    ):
        process = multiprocessing.get_context("fork").Process(target=case)
        process.start()
        process.join()
        print(case.__name__, process.exitcode)
