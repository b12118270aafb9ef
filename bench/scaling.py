"""How the statistics' time grows with threads, frames and hard columns, and their peak memory."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stepform as sf
from statistics_cases import EPISODE, FRAMES, WIDTH, make_episodes, with_stepform

# Its own high-water mark: `ru_maxrss` would count the parent's memory from before the exec.
_MEASURED_COMMAND = """
import pathlib, re, sys
from stepform.cli import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
sys.exit(status)
"""


def time_ratios() -> dict[str, float]:
    random = make_episodes()
    runs = {"random": (random, 1), "two threads": (random, 2)}
    runs |= {
        k: (make_episodes(kind=k), 1) for k in ("constant", "two-valued", "sorted", "heavy-tailed")
    }
    runs["ten times the frames"] = (make_episodes(10 * FRAMES), 1)
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(9):
        for name, (episodes, threads) in runs.items():
            sf.set_num_threads(threads)
            start = time.perf_counter()
            with_stepform(episodes)
            seconds[name].append(time.perf_counter() - start)
    base = statistics.median(seconds["random"])
    ratios = {name: round(statistics.median(times) / base, 2) for name, times in seconds.items()}
    return {"random, seconds": round(base, 4)} | ratios


def peak_memory(folder: Path) -> dict[str, dict[str, float]]:
    """`stepform stats` on 4M frames (1 GB), in files whose row groups have 1M rows."""
    episodes = make_episodes(1_000_000)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(np.ravel(rows), WIDTH)  # type: ignore[arg-type]
        for name, rows in (("action", episodes.actions), ("state", episodes.state))
    }
    for file in range(4):
        numbers = np.arange(file * 1_000_000, (file + 1) * 1_000_000) // EPISODE
        pq.write_table(pa.table(columns | {"episode_index": numbers}), folder / f"{file}.parquet")
    results = {}
    for memory in ("100MB", "1GB", "4GiB"):
        options = ["--horizon=50", "--delta=0-31", "--quiet", "--device=cpu", f"--memory={memory}"]
        command = [sys.executable, "-c", _MEASURED_COMMAND, "stats", str(folder), "-o", str(folder)]
        start = time.perf_counter()
        kilobytes = int(subprocess.check_output([*command, *options]).split()[-1])
        results[memory] = {
            "peak MB": kilobytes * 1024 // 10**6,
            "seconds": round(time.perf_counter() - start, 1),
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = json.dumps({"time": time_ratios(), "memory": peak_memory(Path(folder))}, indent=1)
    print(report)
    if options.json:
        options.json.write_text(report + "\n")


if __name__ == "__main__":
    main()
