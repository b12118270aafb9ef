"""`stepform doctor`. host/doctor has the checks of the kernels."""

import argparse
import functools
import importlib
import platform
from collections.abc import Callable

import numpy as np

import stepform as sf
from stepform import _core
from stepform._arrays import arrays


def doctor(_: argparse.Namespace) -> int:
    """Print versions and back ends, and compare each CUDA op with its CPU twin."""
    from importlib import metadata  # It would slow the start of every command.

    backends = _core.backends()
    _show("stepform", backends.version)
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("numpy", "pyarrow", "torch"):
        found = next(iter(metadata.distributions(name=package)), None)
        _show(package, found.version if found else "not installed")
    try:
        importlib.import_module("stepform.nn")
        ops = "loaded"
    except (ImportError, OSError) as error:
        ops = f"unavailable: {error}"
    _show("custom ops", ops)
    for label, text in _core.describe_backends(backends):
        _show(label, text)
    healthy = _core.driver_suffices(backends)
    for device, name in enumerate(backends.cuda_devices):
        _show(f"cuda:{device}", name)
        healthy &= _examine(device, with_ops=ops == "loaded")
    return 0 if healthy else 1


def _examine(device: int, with_ops: bool) -> bool:
    if problem := _core.device_problem(device):
        _show("  kernels", f"FAILED: {problem}")
        return False
    arrays.prefer_tensors(device)
    checks = {name: functools.partial(_core.matches_cpu, name) for name in _core.self_checks()}
    checks["a loader's batches"] = functools.partial(_matches_cpu, _batches)
    checks["custom ops"] = functools.partial(_matches_cpu, _custom_ops)
    healthy, width = True, max(map(len, checks))
    for name, check in checks.items():
        try:
            if name == "custom ops" and not (with_ops and arrays.torch_on_gpu()):
                outcome = "not run: it needs them, and a Torch with CUDA"
            else:
                outcome = "matches the CPU" if check(device) else "DIFFERS from the CPU"
        except RuntimeError as error:  # Ours, or Torch's.
            outcome = f"FAILED: {error}"
        healthy &= not outcome.startswith(("DIFFERS", "FAILED"))
        _show(f"  {name:<{width}}", outcome)
    return healthy


def _matches_cpu(run: Callable[[arrays.Array, str], list[arrays.Array]], device: int) -> bool:
    x = np.random.default_rng(0).normal(size=(450, 6)).astype(np.float32)
    found, expected = (map(arrays.to_numpy, run(x, on)) for on in (f"cuda:{device}", "cpu"))
    return all(map(np.array_equal, found, expected))


def _batches(x: arrays.Array, device: str) -> list[arrays.Array]:
    """On a GPU they are tensors if there is Torch, whose memory and streams are then used."""
    chunkers = [sf.Chunker(sf.Episodes(rows, x).to(device), 4) for rows in (x, -x)]
    loader = sf.ChunkLoader(chunkers, 301, weights=[1, 2], rank=0, world_size=1)
    return [part for batch in loader for part in batch.values()]


def _custom_ops(x: arrays.Array, device: str) -> list[arrays.Array]:
    import torch

    y, state, mean, std = (arrays.as_tensor(own, device) for own in (x, x[0], x[1], abs(x[2]) + 1))
    scaling = sf.Normalizer(sf.NormStats(mean=mean, std=std))
    poses = scaling.unnormalize(y.requires_grad_(), state=state, relative=[sf.Pose(0, "rotvec")])
    poses.sum().backward()
    return [poses, y.grad, torch.ops.stepform.normalize(y.detach(), mean, std)]


def _show(label: str, text: str) -> None:
    print(f"{label:<14}  {text}", flush=True)
