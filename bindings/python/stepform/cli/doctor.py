"""Print versions and back ends, and compare each CUDA op with its CPU twin."""

import argparse
import platform
from importlib import metadata

import numpy as np

import stepform as sf
from stepform import _core
from stepform._arrays import arrays
from stepform.cli.doctor_cases import Case, cases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> int:
    backends = _core.backends()
    _show("stepform", backends.version)
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("numpy", "pyarrow", "torch"):
        _show(package, _version(package))
    try:
        import stepform.nn  # noqa: F401

        ops = "loaded"
    except (ImportError, OSError) as error:
        ops = f"unavailable: {error}"
    _show("custom ops", ops)
    _show("cpu", f"{backends.cpu_isa}, {sf.get_num_threads()} threads")
    if backends.cuda_runtime:
        built = f"CUDA {backends.cuda_runtime}, for GPU architectures {backends.cuda_architectures}"
        _show("cuda build", built)
    if backends.cuda_driver:
        _show("cuda driver", f"for CUDA up to {backends.cuda_driver}")
    if not backends.cuda_devices:
        _show("cuda", f"unavailable: {backends.cuda_problem}")

    # Minor versions are compatible.
    driver, runtime = (v.partition(".")[0] for v in (backends.cuda_driver, backends.cuda_runtime))
    healthy = not driver or int(driver) >= int(runtime)
    for device, name in enumerate(backends.cuda_devices):
        _show(f"cuda:{device}", name)
        healthy &= _examine(device, with_ops=ops == "loaded")
    return 0 if healthy else 1


def _examine(device: int, with_ops: bool) -> bool:
    if problem := _core.device_problem(device):
        _show("  kernels", f"FAILED: {problem}")
        return False
    arrays.prefer_tensors(device)
    with_torch = arrays.torch_on_gpu() is not None
    healthy, every_case = True, list(cases(with_torch))
    width = max(len(case.name) for case in every_case)
    for case in every_case:
        if case.needs_torch and not with_torch:
            outcome = "not run: it needs a Torch with CUDA"
        elif case.needs_ops and not with_ops:
            outcome = "not run: it needs the custom ops"
        else:
            problem = _difference(case, device)
            outcome = problem or "matches the CPU"
            healthy &= not problem
        _show(f"  {case.name:<{width}}", outcome)
    return healthy


def _difference(case: Case, device: int) -> str:
    """The back ends round alike, so there is no tolerance."""
    try:
        found = [arrays.to_numpy(array) for array in case.run(device)]
    except RuntimeError as error:  # Ours, or Torch's.
        return f"FAILED: {error}"
    expected = map(arrays.to_numpy, case.run(arrays.HOST))
    return "" if all(map(np.array_equal, found, expected)) else "DIFFERS from the CPU"


def _show(label: str, text: str) -> None:
    print(f"{label:<14}  {text}", flush=True)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
