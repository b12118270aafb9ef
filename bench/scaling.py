"""The statistics against threads, frames, hard columns and files that stream; their memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stepform as sf
from statistics_cases import EPISODE, FRAMES, WIDTH, make_episodes, with_stepform

FILE_WIDTH, ENVIRONMENTS = 14, 64
STREAMING = ["streamed", "default row groups", "shuffled", "interleaved", "ray"]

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


def run_stats(files: list[str], *options: str, width: int = WIDTH) -> dict[str, float]:
    """`stepform stats` as a whole process. With a --resume, it starts from an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _MEASURED_COMMAND, "stats", *files, "-o", "out.json"]
        command += ["--horizon=50", f"--delta=0-{width - 1}", "--quiet", "--device=cpu", *options]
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


def write_file(path: Path, frames: int, order: str = "episodes", **options: Any) -> Path:
    """Rows come by episode, at random, or from environments that step together."""
    random = np.random.default_rng(0)
    rows = random.permutation(frames) if order == "shuffled" else np.arange(frames)
    episode, frame = np.divmod(rows, EPISODE)
    if order == "interleaved":
        step, environment = np.divmod(rows, ENVIRONMENTS)
        episode, frame = step // EPISODE * ENVIRONMENTS + environment, step % EPISODE
    vectors = {
        name: pa.FixedSizeListArray.from_arrays(
            random.standard_normal(frames * FILE_WIDTH, np.float32), FILE_WIDTH
        )
        for name in ("action", "state")
    }
    table = pa.table(vectors | {"episode_index": episode, "frame_index": frame})
    pq.write_table(table, path, **options)
    return path


def times_the_time(work: Callable[[], object], base: Callable[[], object]) -> dict[str, float]:
    """The least of three turns each."""
    turns = [[timeit.timeit(call, number=1) for call in (work, base)] for _ in range(3)]
    seconds, against = map(min, zip(*turns, strict=True))
    figures = {"figure": seconds / against, "seconds": seconds, "against": against}
    return {name: round(value, 2) for name, value in figures.items()}


def streaming(folder: Path, scale: float, rows: list[str]) -> dict[str, dict[str, float]]:
    """Each row's `figure`, for which report.py has a goal."""

    def stats(source: object, **options: Any) -> Callable[[], object]:
        delta = [True] * FILE_WIDTH
        return lambda: sf.compute_stats(source, horizon=50, delta=delta, device="cpu", **options)

    frames, found = int(scale * 2_000_000), {}
    third = frames * 2 * 4 * FILE_WIDTH // 3
    sf.set_num_threads(1)
    if {"streamed", "ray"} & set(rows):
        ordinary = write_file(folder / "ordinary.parquet", frames, row_group_size=20 * EPISODE)
    if "streamed" in rows:
        found["streamed"] = times_the_time(stats(ordinary, memory=third), stats(ordinary))
    for row in {"default row groups", "shuffled"}.intersection(rows):
        many, few = (write_file(folder / f"{n}.parquet", n, row) for n in (frames, frames // 10))
        small = int(scale * 20e6)
        found[row] = times_the_time(stats(many, memory=small), stats(few, memory=small))
    if "interleaved" in rows:
        file = write_file(folder / "interleaved.parquet", int(scale * 5_000_000), "interleaved")
        run = run_stats([str(file)], "--memory=10MB", width=FILE_WIDTH)
        found["interleaved"] = {"figure": run["peak MB"], "seconds": run["seconds"]}
    if "ray" in rows:
        on_ray = stats(ordinary, memory=third, engine="ray")
        first = timeit.timeit(on_ray, number=1)
        sf.set_num_threads(len(os.sched_getaffinity(0)))
        found["ray"] = times_the_time(on_ray, stats(ordinary, memory=third))
        found["ray"]["start-up"] = round(first - found["ray"]["seconds"], 2)
    return found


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
    parser.add_argument(
        "--streaming", nargs="*", choices=STREAMING, help="only the rows of data that streams"
    )
    parser.add_argument("--scale", type=float, default=1, help="of those rows' frames")
    options = parser.parse_args()
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        if options.streaming is not None:
            results = streaming(Path(folder), options.scale, options.streaming or STREAMING)
        else:
            results = {"time": time_ratios(), "whole runs": whole_runs(write_files(Path(folder)))}
            results["tracing off, ns"] = tracing_cost()
    report = json.dumps(results, indent=1)
    print(report)
    if options.json:
        options.json.write_text(report + "\n")


if __name__ == "__main__":
    main()
