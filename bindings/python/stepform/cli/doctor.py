"""Print versions and back ends, and compare each CUDA op with its CPU twin."""

import argparse
import platform
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

import stepform as sf
from stepform import _core
from stepform._interop import arrays


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> int:
    backends = _core.backends()
    _show("stepform", backends.version)
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("numpy", "pyarrow", "torch"):
        _show(package, _version(package))
    ops_problem = _custom_ops_problem()
    _show("custom ops", ops_problem or "loaded")
    _show("cpu", f"{backends.cpu_isa}, {sf.get_num_threads()} threads")
    if backends.cuda_runtime:
        _show("cuda build", f"runtime {backends.cuda_runtime}, for {backends.cuda_architectures}")
    if not backends.cuda_devices:
        _show("cuda", f"unavailable: {backends.cuda_problem}")

    healthy = True
    for device, name in enumerate(backends.cuda_devices):
        _show(f"cuda:{device}", name)
        with_ops = ops_problem is None and arrays.torch_with_cuda() is not None
        for op, call in _calls(with_ops):
            same = all(map(_same, call(device), call(arrays.HOST)))
            _show(f"  {op}", "matches the CPU" if same else "DIFFERS from the CPU")
            healthy &= same
    return 0 if healthy else 1


def _show(label: str, text: str) -> None:
    print(f"{label:<24}{text}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _custom_ops_problem() -> str | None:
    try:
        import stepform.nn  # noqa: F401
    except (ImportError, OSError) as error:
        return f"unavailable: {error}"
    return None


def _same(a: Any, b: Any) -> bool:
    """The back ends round alike, so there is no tolerance."""
    return np.array_equal(arrays.to_numpy(a), arrays.to_numpy(b))


def _calls(with_ops: bool) -> Iterator[tuple[str, Callable[[int], list[Any]]]]:
    """Each op as a function of the device. Odd sizes reach the kernels' edge handling."""
    random = np.random.default_rng(0)
    x = random.normal(size=(9, 50, 23)).astype(np.float32)
    mean, std = random.normal(size=(50, 23)), random.uniform(0.5, 2, (50, 23))
    stats = sf.NormStats(per_timestamp_mean=mean, per_timestamp_std=std)
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    episodes = sf.Episodes(x.reshape(-1, 23), x[::-1].reshape(-1, 23), [0, 30, 200, 450])
    delta = [True] * 14
    on = arrays.to_device

    def inference(device: int) -> list[Any]:
        state = on(x[:, 0], device)
        return [normalizer.unnormalize(on(x, device), state=state, delta=delta, width=14)]

    def chunks(device: int) -> list[Any]:
        moved = episodes.to(arrays.device_name(device))
        chunker = sf.Chunker(moved, 50, delta=delta, hold_window=3, actions=normalizer, pad_to=32)
        return list(chunker(np.arange(0, 450, 7)).values())

    def statistics(device: int) -> list[Any]:
        name = arrays.device_name(device)
        found = sf.compute_stats(episodes, horizon=8, delta=delta, device=name)["actions"]
        return [found.q01, found.max, found.per_timestamp_q99]

    def custom_op(device: int) -> list[Any]:
        import torch

        tensors = [torch.from_numpy(a).to(arrays.device_name(device)) for a in (x, mean, std)]
        return [torch.ops.stepform.normalize(*tensors)]

    yield "hold_last", lambda device: [sf.hold_last(on(x, device), 10)]
    yield "affine", lambda device: [normalizer.normalize(on(x, device))]
    yield "affine with state", inference
    yield "gather_chunks", chunks
    yield "statistics", statistics
    if with_ops:
        yield "torch.ops normalize", custom_op
