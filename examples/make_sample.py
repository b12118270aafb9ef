"""Write a small synthetic LeRobot v3 dataset: a six-joint arm that reaches, and grips."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

NAMES = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3", "gripper"]
EPISODES = 40


def record(random: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """One episode's actions, and a state that follows them three frames behind."""
    time = np.linspace(0, 1, random.integers(150, 400))[:, None]
    start, goal = random.normal(0, 0.2, 6), random.normal(0.5, 0.6, 6)
    joints = start + (goal - start) * (3 * time**2 - 2 * time**3)
    joints += 0.05 * np.sin(time * random.uniform(5, 30, 6))
    actions = np.hstack([joints, time > random.uniform(0.6, 0.9)])
    state = actions[np.maximum(np.arange(len(actions)) - 3, 0)]
    state[:, :6] += random.normal(0, 0.002, joints.shape)
    return actions.astype(np.float32), state.astype(np.float32)


def write_sample(root: Path) -> None:
    random = np.random.default_rng(0)
    actions, state = zip(*(record(random) for _ in range(EPISODES)), strict=True)
    lengths = [len(episode) for episode in actions]
    vectors = {"action": np.concatenate(actions), "observation.state": np.concatenate(state)}
    scalars = {
        "episode_index": np.repeat(np.arange(EPISODES), lengths),
        "frame_index": np.concatenate([np.arange(length) for length in lengths]),
        "index": np.arange(sum(lengths)),
    }
    lists = {
        name: pa.FixedSizeListArray.from_arrays(rows.ravel(), len(NAMES))
        for name, rows in vectors.items()
    }
    (root / "data/chunk-000").mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(lists | scalars), root / "data/chunk-000/file-000.parquet")

    features = {name: {"dtype": "float32", "shape": [7], "names": NAMES} for name in vectors}
    features |= {name: {"dtype": "int64", "shape": [1], "names": []} for name in scalars}
    info = {
        "codebase_version": "v3.0",
        "fps": 30,
        "total_episodes": EPISODES,
        "total_frames": sum(lengths),
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "features": features,
    }
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info, indent=2))
    print(f"{root}: {EPISODES} episodes, {sum(lengths)} frames")


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
