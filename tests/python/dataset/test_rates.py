"""The rates that timestamps show."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write, write_lerobot

UNITS = {
    "float32": np.float32,
    "epoch": lambda seconds: seconds + 1.7e9,
    "milliseconds": lambda seconds: np.int64(seconds * 1e3),
    "nanoseconds": lambda seconds: np.int64(seconds * 1e9) + 17 * 10**17,
    "datetime": lambda seconds: (seconds * 1e6).astype("datetime64[us]"),
}


def log(path, fps, unit=np.float64, frames=60):
    return write({"action": np.arange(frames), "timestamp": unit(np.arange(frames) / fps)}, path)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("memory", [None, 500])
def test_files_at_other_rates_are_not_pooled(tmp_path, unit, memory):
    log(tmp_path / "a.parquet", 30)
    log(tmp_path / "b.parquet", 29.5, UNITS[unit])
    assert sf.Recipe(horizon=2).fit(tmp_path, memory=memory).fps == 30
    log(tmp_path / "c.parquet", 25, UNITS[unit])
    with pytest.raises(sf.DataError, match=r"c\.parquet has 25 fps.* has 30.*with fps.*other_fps"):
        sf.compute_stats(tmp_path, horizon=2, memory=memory)
    assert sf.compute_stats(tmp_path, memory=memory)["actions"].count == 180
    assert sf.compute_stats(tmp_path, horizon=2, accept="other_fps")["actions"].count == 360


def test_every_way_to_pool_two_rates_is_refused(tmp_path):
    log(tmp_path / "0.parquet", 30, frames=2)  # Too short to tell.
    fast, slow = log(tmp_path / "a.parquet", 30), log(tmp_path / "b.parquet", 15)
    declared = write_lerobot(tmp_path / ".lerobot", random_episodes(width=1, state_width=1))
    info = declared / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": 30}))
    both = pa.concat_tables(map(pq.read_table, (fast, slow)))
    both = both.append_column("episode_index", [np.arange(120) // 60])
    recipe = sf.Recipe(state=[], horizon=2)
    for pool in (
        lambda: recipe.fit(tmp_path, memory=500),
        lambda: recipe.fit(both),
        lambda: recipe.fit([slow, declared]),
        lambda: recipe.fit(sf.Mixture([fast, slow], [1, 1])),
        lambda: recipe.fit(sf.Mixture([declared, sf.read_episodes(slow)], [1, 1])),
        lambda: recipe.fit(fast).chunker(slow),
        lambda: recipe.fit(sf.read_episodes(tmp_path)),
        lambda: sf.Chunker(sf.read_episodes(tmp_path), 2),
    ):
        with pytest.raises(sf.DataError, match="other_fps"):
            pool()
    assert recipe.fit([log(tmp_path / "c.parquet", 28.7), declared]).fps == 30


def test_jitter_and_late_frames_are_no_other_rate(random):
    lengths = [300, *random.integers(2, 40, 200)]
    steps = random.uniform(0.6, 1.4, sum(lengths)) + 2 * (random.random(sum(lengths)) < 0.02)
    numbers = np.repeat(np.arange(len(lengths)), lengths)
    table = pa.table({"action": steps, "timestamp": steps.cumsum() / 30, "episode_index": numbers})
    assert sf.Recipe(horizon=2).fit(table).fps == pytest.approx(29, abs=1)


def test_a_folder_that_was_thinned_does_not_keep_its_declared_rate(tmp_path):
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps({"fps": 30}))
    path = log(tmp_path / "data/chunk-000/episode_000000.parquet", 15)
    with pytest.raises(sf.DataError, match=r"by its timestamps.* has 15 fps.* has 30"):
        sf.Recipe(horizon=2).fit(tmp_path)
    assert sf.Recipe(horizon=2, fps=15).fit(tmp_path).stats["actions"].count == 120
    log(path, 29)
    assert sf.Recipe(horizon=2).fit(tmp_path).fps == 30
