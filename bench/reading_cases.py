"""From Parquet to episodes in memory, beside pandas with np.stack."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stepform as sf
from timing import Case

WIDTH, EPISODE = 14, 300
COLUMNS = ["action", "observation.state", "episode_index", "frame_index", "index"]


def write_files(folder: Path, files: int, episodes_per_file: int) -> list[Path]:
    random = np.random.default_rng(0)
    rows = episodes_per_file * EPISODE
    paths = [folder / f"{file:06d}.parquet" for file in range(files)]
    for file, path in enumerate(paths):
        index = np.arange(rows) + file * rows
        vectors = [
            pa.ListArray.from_arrays(np.arange(rows + 1) * WIDTH, values)
            for values in random.standard_normal((2, rows * WIDTH), np.float32)
        ]
        pq.write_table(
            pa.table([*vectors, index // EPISODE, index % EPISODE, index], COLUMNS), path
        )
    return paths


def reading(folder: Path, files: int, episodes_per_file: int) -> Case:
    import pandas as pd

    paths = write_files(folder, files, episodes_per_file)

    def ours() -> Any:
        episodes = sf.read_episodes(folder)
        return episodes.actions, episodes.state, episodes.offsets

    def one_file(path: Path) -> Any:
        frame = pd.read_parquet(path, columns=COLUMNS, use_threads=False)
        return *(np.stack(frame[name].to_numpy()) for name in COLUMNS[:2]), frame[
            "episode_index"
        ].to_numpy()

    def with_pandas() -> Any:
        with ThreadPoolExecutor(sf.get_num_threads()) as pool:
            actions, state, numbers = map(
                np.concatenate, zip(*pool.map(one_file, paths), strict=True)
            )
        return actions, state, np.r_[0, np.flatnonzero(np.diff(numbers)) + 1, len(numbers)]

    def decode() -> None:
        for path in paths:
            pq.ParquetFile(path).read(COLUMNS, use_threads=False)

    name = f"reading {files} files of {episodes_per_file * EPISODE} frames"
    return Case(name, ours, {"pandas": with_pandas}, {"pyarrow's decoding alone": decode}, rounds=3)


def cases(device: str) -> Iterator[Case]:
    for files, episodes_per_file in ((2000, 1), (3, 1000)) if device == "cpu" else ():
        with tempfile.TemporaryDirectory() as folder:
            yield reading(Path(folder), files, episodes_per_file)
