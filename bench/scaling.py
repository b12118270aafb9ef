"""The statistics against threads, frames and hard columns; their memory; and what extras cost."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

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


def write_files(folder: Path) -> list[str]:
    """4M frames (1 GB), in files whose row groups have 1M rows."""
    episodes: Any = make_episodes(1_000_000)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)
        for name, rows in (("action", episodes.actions), ("state", episodes.state))
    }
    for file in range(4):
        numbers = np.arange(file * 1_000_000, (file + 1) * 1_000_000) // EPISODE
        pq.write_table(pa.table(columns | {"episode_index": numbers}), folder / f"{file}.parquet")
    return [str(path) for path in sorted(folder.glob("*.parquet"))]


def run_stats(files: list[str], *options: str) -> dict[str, float]:
    """`stepform stats` as a whole process. With a --resume, it starts from an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _MEASURED_COMMAND, "stats", *files, "-o", "out.json"]
        command += ["--horizon=50", "--delta=0-31", "--quiet", "--device=cpu", *options]
        start = time.perf_counter()
        kilobytes = int(subprocess.check_output(command, cwd=folder).split()[-1])
    return {"peak MB": kilobytes * 1024 // 10**6, "seconds": round(time.perf_counter() - start, 2)}


def whole_runs(files: list[str]) -> dict[str, Any]:
    runs = {
        f"memory {memory}": run_stats(files, f"--memory={memory}") for memory in ("100MB", "1GB")
    }
    runs["memory 1GB, resumable"] = run_stats(
        files, "--memory=1GB", "--resume=r", "--checkpoint-seconds=2"
    )
    pairs = [(run_stats(files), run_stats(files, "--resume=r")) for _ in range(3)]
    for name, results in zip(
        ("memory 4GiB", "memory 4GiB, resumable"), zip(*pairs, strict=True), strict=True
    ):
        runs[name] = sorted(results, key=lambda result: result["seconds"])[1]
    for count in (1, 4):
        runs[f"ray's driver, {count}M frames"] = run_stats(files[:count], "--engine=ray")
    return runs


def tracing_cost() -> float:
    """Nanoseconds that the decorator adds to a call while tracing is off."""

    class Sample:
        def plain(self, x: int) -> None: ...

        traced = sf.tracing.traced(plain)

    sample = Sample()
    plain, traced = (
        min(timeit.repeat(f"sample.{name}(1)", number=10**5, globals={"sample": sample}))
        for name in ("plain", "traced")
    )
    return round((traced - plain) * 10**4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = {"time": time_ratios(), "whole runs": whole_runs(write_files(Path(folder)))}
    report = json.dumps(results | {"tracing off, ns": tracing_cost()}, indent=1)
    print(report)
    if options.json:
        options.json.write_text(report + "\n")


if __name__ == "__main__":
    main()
