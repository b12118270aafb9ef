"""Writes small datasets in the layouts that people have."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stepform as sf


def random_episodes(lengths=(5, 1, 9, 4), width=4, state_width=4, seed=0):
    random = np.random.default_rng(seed)
    frames = sum(lengths)
    return sf.Episodes(
        random.normal(size=(frames, width)),
        random.normal(size=(frames, state_width)),
        np.cumsum([0, *lengths]),
    )


def vectors(rows):
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def table_of(episodes):
    lengths = np.diff(episodes.offsets)
    index = np.arange(episodes.num_frames)
    return pa.table(
        {
            "observation.image": [{"bytes": b"\x89PNG", "path": "frame.png"}] * len(index),
            "observation.state": vectors(episodes.state),
            "action": vectors(episodes.actions).cast(pa.list_(pa.float32())),
            "episode_index": np.repeat(np.arange(len(lengths)), lengths),
            "frame_index": index - np.repeat(episodes.offsets[:-1], lengths),
            "index": index,
        }
    )


def write(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def write_lerobot(root, episodes, version="v2.1", names=None, state_names=None):
    table = table_of(episodes)
    if version == "v3.0":
        template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        cuts = episodes.offsets[[0, episodes.num_episodes // 2, -1]]
        write({"episode_index": [0]}, root / "meta/episodes/chunk-000/file-000.parquet")
    else:
        template = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        cuts = episodes.offsets
    for i in range(len(cuts) - 1):
        path = template.format(chunk_index=0, file_index=i, episode_chunk=i // 3, episode_index=i)
        write(table[cuts[i] : cuts[i + 1]], root / path, row_group_size=3)
    features = {
        "observation.image": {"dtype": "image", "shape": [1, 1, 3]},
        "observation.state": {
            "dtype": "float32",
            "shape": [episodes.state.shape[1]],
            "names": state_names,
        },
        "action": {"dtype": "float32", "shape": [episodes.actions.shape[1]], "names": names},
    }
    info = {
        "codebase_version": version,
        "data_path": template,
        "total_frames": episodes.num_frames,
        "features": features,
    }
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def write_modality(root, action, state=None):
    """GR00T's joint groups, each as (start, end). The state's default to the actions'."""
    groups = {
        role: {name: {"start": start, "end": end} for name, (start, end) in spans.items()}
        for role, spans in (("action", action), ("state", state or action))
    }
    (root / "meta/modality.json").write_text(json.dumps(groups))


def write_openpi(path, **keys):
    document = {key: {f: v.tolist() for f, v in vars(stats).items()} for key, stats in keys.items()}
    path.write_text(json.dumps({"norm_stats": document}))
    return path
