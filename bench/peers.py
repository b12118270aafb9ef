"""Time the Python API beside NumPy, eager PyTorch and torch.compile."""

import argparse
import json
import os
import platform
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Torch then asks for huge pages, as NumPy does. Peers that use BLAS bring their own threads.
os.environ.update(THP_MEM_ALLOC_ENABLE="1", OPENBLAS_NUM_THREADS="1")
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Its pool takes long to start.

import numpy as np
import pyarrow
import torch

import affine_cases
import cache_cases
import command_cases
import gather_chunks_cases
import hold_last_cases
import loader_cases
import mixture_cases
import pose_cases
import reading_cases
import recording_cases
import scaling_cases
import serving_cases
import statistics_cases
import stepform as sf
import stride_cases
import timing
import token_cases
import trainer_cases
import width_cases
from stepform import _core

GROUPS = {
    "affine": affine_cases.cases,
    "hold_last": hold_last_cases.cases,
    "gather_chunks": gather_chunks_cases.cases,
    "strides": stride_cases.cases,
    "widths": width_cases.cases,
    "statistics": statistics_cases.cases,
    "robot_statistics": statistics_cases.robot_cases,
    "sampled_statistics": statistics_cases.sampling_cases,
    "mixtures": mixture_cases.cases,
    "poses": pose_cases.cases,
    "reading": reading_cases.cases,
    "recordings": recording_cases.cases,
    "command": command_cases.cases,
    "trainer": trainer_cases.cases,
    "serving": serving_cases.cases,
    "loader": loader_cases.cases,
    "cache": cache_cases.cases,
    "tokens": token_cases.cases,
    "scaling": scaling_cases.cases,
    "streaming": scaling_cases.streaming_cases,
    "ray": scaling_cases.ray_cases,  # Last, since its processes stay.
}
KERNELS = ["affine", "hold_last", "gather_chunks"]


def processor() -> str:
    """A virtual machine's name may leave out the generation, which the numbers tell."""
    found = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "cpu family" not in found:
        return platform.machine()
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def describe_machine(device: str, threads: int) -> dict[str, Any]:
    return {
        "cpu": processor(),
        "isa": _core.backends().cpu_isa,
        "cores": os.cpu_count(),
        "threads": threads,
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "versions": {module.__name__: module.__version__ for module in (sf, np, pyarrow, torch)}
        | {
            "python": platform.python_version(),
            "cuda": None if device == "cpu" else torch.version.cuda,
        },
    }


def measured(group: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    began = timing.clock()
    for case in GROUPS[group](options.device, options.quick):
        case.rounds = options.rounds or case.rounds
        result = timing.measure(case, options.device)
        times = ", ".join(f"{name} {us:,.2f}" for name, us in result["microseconds"].items())
        print(case.work, *case.labels.values(), f"{result['speedup']}x (us: {times})", flush=True)
        yield {"group": group} | result
    print(f"The group {group} took {timing.clock() - began:.0f} s.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for stepform and every peer")
    parser.add_argument("--only", nargs="+", choices=["kernels", *GROUPS], default=list(GROUPS))
    parser.add_argument("--quick", action="store_true", help="only float32, at width 32")
    parser.add_argument("--rounds", type=int, help="in place of each case's own")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the wall clock")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--update", action="store_true", help="keep the file's other groups")
    options = parser.parse_args()
    if options.cpu_time:
        timing.clock = timing.cpu_time
    os.environ["POLARS_MAX_THREADS"] = str(options.threads)
    sf.set_num_threads(options.threads)
    pyarrow.set_cpu_count(options.threads)
    torch.set_num_threads(options.threads)

    groups = [g for name in options.only for g in (KERNELS if name == "kernels" else [name])]
    report, results, failed = describe_machine(options.device, options.threads), [], []
    if options.update:
        earlier = json.loads(options.json.read_text())
        results = [result for result in earlier.pop("results") if result["group"] not in groups]
        if earlier != report:
            parser.error(f"{options.json} is of another machine, or of other versions")
    for group in groups:
        try:
            for result in measured(group, options):
                results.append(result)
                if options.json:  # Each time, so that a run that is cut short leaves its results.
                    text = json.dumps(report | {"results": results}, indent=1)
                    options.json.write_text(text + "\n")
        except Exception:  # The other groups are still worth their time.
            traceback.print_exc()
            failed.append(group)
    if failed:
        sys.exit(f"These groups failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
