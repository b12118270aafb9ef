"""The peak memory of `stepform stats`, as a whole process on every core."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scaling_cases import FILE_WIDTH, write_file

FRAMES = 5_000_000
SPARE_MEGABYTES = 500
# Each run's order of rows, its `--memory` in MB, and its other options.
RUNS: list[tuple[str, int, list[str]]] = [
    ("episodes", 100, []),
    ("episodes", 100, ["--resume=checkpoint", "--checkpoint-seconds=2"]),
    ("episodes", 1000, []),
    ("interleaved", 10, []),
]

# Its own high-water mark: `ru_maxrss` would count the parent's memory from before the exec.
_MEASURED_COMMAND = """
import pathlib, re, sys
from stepform.cli import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
sys.exit(status)
"""


def run_stats(file: Path, options: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _MEASURED_COMMAND, "stats", str(file), "-o", "out.json"]
        command += ["--horizon=50", f"--delta=0-{FILE_WIDTH - 1}", "--quiet", "--device=cpu"]
        start = time.perf_counter()
        kilobytes = int(subprocess.check_output([*command, *options], cwd=folder).split()[-1])
    return {"peak MB": kilobytes * 1024 // 10**6, "seconds": round(time.perf_counter() - start, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    output, results = parser.parse_args().json, []
    with tempfile.TemporaryDirectory() as folder:
        for order, megabytes, others in RUNS:
            if not (file := Path(folder, f"{order}.parquet")).exists():
                write_file(file, FRAMES, order)
            options = [f"--memory={megabytes}MB", *others]
            run = {"order": order, "options": options, "most MB": megabytes + SPARE_MEGABYTES}
            results.append(run | run_stats(file, options))
            print(results[-1], flush=True)
    if output:
        output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
