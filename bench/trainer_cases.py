"""The drop-ins and the loader, beside the NumPy and pandas code that trainers have."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, Dataset

import stepform as sf
from statistics_cases import EPISODE, WIDTH, make_episodes
from stepform.transforms import GameProfile, NormalizeWithPerTimestamp, get_action_op
from sweep import HORIZON
from timing import Case

BUTTONS = ["UP", "DOWN", "LEFT", "RIGHT", "Y", "X", "Z", "A", "B", "C"]


def _apply(x: Any, table: Any) -> Any:
    y = x - table[0]
    y *= table[1]
    y += table[2]
    return y


def drop_in(stats: dict[str, sf.NormStats], tables: dict[str, Any]) -> Case:
    random = np.random.default_rng(0)
    shapes = {"state": (WIDTH,), "actions": (HORIZON, WIDTH)}
    sample = {key: random.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    transform = NormalizeWithPerTimestamp(stats, use_quantiles=True, use_per_timestamp=True)
    ranges = {
        "state": (stats["state"].q01, stats["state"].q99),
        "actions": (stats["actions"].per_timestamp_q01, stats["actions"].per_timestamp_q99),
    }

    def from_the_formula() -> Any:
        return {
            k: (sample[k] - low) / (high - low + 1e-6) * 2 - 1 for k, (low, high) in ranges.items()
        }

    peers = {
        "NumPy with tables": lambda: {key: _apply(x, tables[key]) for key, x in sample.items()},
        "NumPy, the formula": from_the_formula,
    }
    return Case("drop-in on {state, actions}", {}, lambda: transform(sample), dict(peers))


def buttons(folder: Path) -> Case:
    import pandas as pd

    presses = np.random.default_rng(0).integers(2, size=(len(BUTTONS), 100), dtype=np.int32)
    pq.write_table(pa.table(list(presses), names=BUTTONS), folder / "clip.parquet")
    load = get_action_op(GameProfile(BUTTONS), folder, 101)

    def with_pandas() -> Any:
        table = pd.read_parquet(folder / "clip.parquet", columns=BUTTONS, use_threads=False)
        rows = torch.from_numpy(table.to_numpy()[:101].astype(np.float32))
        return rows[::10].repeat_interleave(10, dim=0)[None, : len(rows)]

    return Case(
        "get_action_op", {}, lambda: load("clip.parquet"), {"pandas and Torch": with_pandas}
    )


class _Samples(Dataset[dict[str, Any]]):
    def __init__(self, episodes: Any, tables: dict[str, Any]) -> None:
        self.actions, self.state, self.tables = episodes.actions, episodes.state, tables
        self.steps = np.arange(HORIZON)

    def __getitem__(self, frame: int) -> dict[str, Any]:
        wanted, last = frame + self.steps, frame // EPISODE * EPISODE + EPISODE - 1
        chunk = self.actions.take(np.minimum(wanted, last), axis=0)
        chunk -= self.state[frame]
        return {
            "actions": _apply(chunk, self.tables["actions"]),
            "state": _apply(self.state[frame], self.tables["state"]),
            "actions_is_pad": wanted > last,
            "frames": frame,
        }


def loader(episodes: sf.Episodes, normalizers: dict[str, Any], tables: dict[str, Any]) -> Case:
    chunker = sf.Chunker(episodes, HORIZON, delta=[True] * WIDTH, **normalizers)
    ours = sf.ChunkLoader(chunker, 256, device="cpu")
    order = torch.cat([batch["frames"] for batch in ours]).tolist()
    theirs = DataLoader(_Samples(episodes, tables), 256, sampler=order)

    def epoch(batches: Any) -> Any:
        ours.set_epoch(0)
        for batch in batches:  # noqa: B007
            pass
        return batch

    peers = {"NumPy and DataLoader": lambda: epoch(theirs)}
    return Case("ChunkLoader, 200,000 chunks", {}, lambda: epoch(ours), dict(peers), rounds=2)


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return
    episodes = make_episodes()
    stats = sf.compute_stats(episodes, horizon=HORIZON, delta=[True] * WIDTH)
    normalizers = {
        k: sf.Normalizer(v, "quantile", per_timestamp=k == "actions") for k, v in stats.items()
    }
    tables = {key: tuple(normalizer.table(WIDTH)) for key, normalizer in normalizers.items()}
    yield drop_in(stats, tables)
    with tempfile.TemporaryDirectory() as folder:
        yield buttons(Path(folder))
    yield loader(episodes, normalizers, tables)
