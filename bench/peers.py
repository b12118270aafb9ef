"""Time the Python API beside NumPy, eager PyTorch and torch.compile."""

import argparse
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch

import kernel_cases
import reading_cases
import statistics_cases
import stepform as sf
import trainer_cases
from timing import measure

GROUPS = {
    "kernels": kernel_cases.cases,
    "statistics": statistics_cases.cases,
    "trainer": trainer_cases.cases,
    "reading": reading_cases.cases,
}


def describe_machine(device: str, threads: int) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": os.cpu_count(),
        "threads": threads,
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "versions": {module.__name__: module.__version__ for module in (sf, np, pyarrow, torch)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for stepform and every peer")
    parser.add_argument("--only", choices=list(GROUPS))
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = str(options.threads)
    sf.set_num_threads(options.threads)
    pyarrow.set_cpu_count(options.threads)
    torch.set_num_threads(options.threads)

    results = []
    for group in [options.only] if options.only else GROUPS:
        for case in GROUPS[group](options.device):
            result = measure(case, options.device)
            results.append(result)
            print(f"{case.name}: {result['speedup']}x {result['fastest_peer']}")
            for name, microseconds in result["microseconds"].items():
                print(f"  {name:<24}{microseconds:>14,.2f} us", flush=True)
    if options.json:
        report = describe_machine(options.device, options.threads) | {"results": results}
        options.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
