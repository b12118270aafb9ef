"""The statistics against threads, frames and hard columns, on files, on Ray, and their tracing."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stepform as sf
from statistics_cases import EPISODE, FRAMES, make_episodes, with_stepform
from sweep import HORIZON
from timing import Call, Case

FILE_FRAMES, FILE_WIDTH, ENVIRONMENTS = 2_000_000, 14, 64
A_THIRD = FILE_FRAMES * 2 * 4 * FILE_WIDTH // 3  # Of such a file's values, in bytes.
MADE_UP = ["delta", "rotation"]  # No robot has such columns, so these rules may refuse them.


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


def _ordinary_file(folder: str) -> Path:
    return write_file(Path(folder, "ordinary.parquet"), FILE_FRAMES, row_group_size=20 * EPISODE)


def _stats_of(file: Path, **options: Any) -> Call:
    options |= {"horizon": HORIZON, "delta": [True] * FILE_WIDTH, "device": "cpu"}
    return lambda: sf.compute_stats(file, **options)["actions"].q99


def _on_threads(threads: int, call: Call) -> Call:
    def on_threads() -> Any:
        before = sf.get_num_threads()
        sf.set_num_threads(threads)
        try:
            return call()
        finally:
            sf.set_num_threads(before)

    return on_threads


def _tracing() -> Case:
    class Sample:
        def plain(self, x: int) -> list[int]:
            return []

        traced = sf.tracing.traced(plain)

    sample = Sample()
    plain = {"plain": lambda: sample.plain(1)}
    return Case("a traced call, with tracing off", {}, lambda: sample.traced(1), {}, plain)


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return

    def stats(**options: Any) -> Call:
        return functools.partial(with_stepform, make_episodes(**options), accept=MADE_UP)

    noise = stats()
    one = {"one thread": _on_threads(1, noise)}
    yield Case("statistics on two threads", {}, _on_threads(2, noise), {}, one, rounds=3)
    for kind in ("constant", "two-valued", "sorted", "heavy-tailed")[: 1 if quick else None]:
        yield Case("hard columns", {"kind": kind}, stats(kind=kind), {}, {"noise": noise}, rounds=3)
    many = stats(frames=10 * FRAMES)
    yield Case("ten times the frames", {}, many, {}, {"a tenth": noise}, rounds=3)
    yield _tracing()


def streaming_cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return
    with tempfile.TemporaryDirectory() as folder:
        file = _ordinary_file(folder)
        streamed = _stats_of(file, memory=A_THIRD)
        yield Case("streamed", {}, streamed, {"held": _stats_of(file)}, rounds=3)
        for order in () if quick else ("episodes", "shuffled"):
            many, few = (
                _stats_of(write_file(Path(folder, f"{n}.parquet"), n, order), memory="20MB")
                for n in (FILE_FRAMES, FILE_FRAMES // 10)
            )
            work = "ten times the frames, streamed"
            yield Case(work, {"order": order}, many, {}, {"a tenth": few}, rounds=2)


def ray_cases(device: str, quick: bool) -> Iterator[Case]:
    """Both have all the cores. The call that checks the result starts Ray, and is not timed."""
    if device != "cpu" or not importlib.util.find_spec("ray"):
        return
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        file = _ordinary_file(folder)
        on_ray = _on_threads(cores, _stats_of(file, memory=A_THIRD, engine="ray"))
        streamed = _on_threads(cores, _stats_of(file, memory=A_THIRD))
        yield Case("Ray", {"cores": cores}, on_ray, {"streaming": streamed}, rounds=3)
