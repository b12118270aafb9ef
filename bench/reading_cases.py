"""From Parquet to episodes on the device, beside pyarrow, which decodes for stepform too."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import stepform as sf
from timing import Call, Case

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


def reading(folder: Path, device: str, files: int, episodes_per_file: int) -> Case:
    paths = write_files(folder, files, episodes_per_file)

    def ours() -> Any:
        episodes = sf.read_episodes(folder, device=device)
        return episodes.actions, episodes.state

    def decoded(path: Path) -> Any:
        return pq.ParquetFile(pa.OSFile(str(path)), pre_buffer=False).read(COLUMNS, False)

    def each_file(read: Callable[[Path], Any]) -> list[Any]:
        if sf.get_num_threads() == 1:
            return [read(path) for path in paths]
        with ThreadPoolExecutor(sf.get_num_threads()) as pool:
            return list(pool.map(read, paths))

    def placed(files: list[list[Any]]) -> list[Any]:
        arrays = [np.concatenate(parts) for parts in zip(*files, strict=True)]
        return [torch.from_numpy(array).to(device) for array in arrays]

    def from_arrow(path: Path) -> list[Any]:
        vectors = decoded(path).columns[:2]
        return [column.combine_chunks().values.to_numpy().reshape(-1, WIDTH) for column in vectors]

    peers: dict[str, Call] = {"pyarrow and NumPy": lambda: placed(each_file(from_arrow))}
    bare: dict[str, Call] = {"bare decode": lambda: each_file(lambda path: len(decoded(path)))}
    labels = {"files": files, "frames": episodes_per_file * EPISODE}
    return Case("reading", labels, ours, peers, bare, rounds=3)


def cases(device: str, quick: bool) -> Iterator[Case]:
    for files, episodes_per_file in ((3, 1000), (200, 20), (1000, 1))[: 1 if quick else None]:
        with tempfile.TemporaryDirectory() as folder:
            yield reading(Path(folder), device, files, episodes_per_file)
