"""Time the Python API beside NumPy, eager PyTorch and torch.compile."""

import argparse
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

# Torch then asks for huge pages, as NumPy does. Peers that use BLAS bring their own threads.
os.environ.update(THP_MEM_ALLOC_ENABLE="1", OPENBLAS_NUM_THREADS="1")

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
import serving_cases
import statistics_cases
import stepform as sf
import stride_cases
import timing
import token_cases
import trainer_cases
import width_cases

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
}
KERNELS = ["affine", "hold_last", "gather_chunks"]


def describe_machine(device: str, threads: int) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": os.cpu_count(),
        "threads": threads,
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "versions": {module.__name__: module.__version__ for module in (sf, np, pyarrow, torch)}
        | {"python": platform.python_version(), "cuda": torch.version.cuda},
    }


def put(result: dict[str, object], results: list[dict[str, object]]) -> None:
    """In the place of the same case, if there is one."""

    def case(found: dict[str, object]) -> list[object]:
        return [
            found.get(key)
            for key in ("work", "size", "dtype", "width", "files", "chunks", "sources", "smallest")
        ]

    place = next((i for i, old in enumerate(results) if case(old) == case(result)), len(results))
    results[place : place + 1] = [result]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for stepform and every peer")
    parser.add_argument("--only", nargs="+", choices=["kernels", *GROUPS], default=list(GROUPS))
    parser.add_argument("--quick", action="store_true", help="only float32, at width 32")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the wall clock")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--update", action="store_true", help="mark these, and keep the others")
    options = parser.parse_args()
    if options.cpu_time:
        timing.clock = timing.cpu_time
    os.environ["POLARS_MAX_THREADS"] = str(options.threads)
    sf.set_num_threads(options.threads)
    pyarrow.set_cpu_count(options.threads)
    torch.set_num_threads(options.threads)

    machine = describe_machine(options.device, options.threads)
    report = json.loads(options.json.read_text()) if options.update else machine | {"results": []}
    for group in (g for name in options.only for g in (KERNELS if name == "kernels" else [name])):
        for case in GROUPS[group](options.device, options.quick):
            result = timing.measure(case, options.device)
            put(result | ({"updated": True} if options.update else {}), report["results"])
            times = ", ".join(f"{name} {us:,.2f}" for name, us in result["microseconds"].items())
            print(
                case.work, *case.labels.values(), f"{result['speedup']}x (us: {times})", flush=True
            )
            if options.json:  # After each case, so that a run that is cut short leaves its results.
                options.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
