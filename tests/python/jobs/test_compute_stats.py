import json
import os
import signal

import numpy as np
import pytest

import reference
import stepform as sf
from datasets_on_disk import random_episodes, table_of, write, write_lerobot
from reference import assert_equal
from stepform import _core
from stepform._dataset import passes as _passes
from stepform._options import Options

QUANTILES = {"q00": 0, "q01": 0.01, "q50": 0.5, "q99_9": 0.999}


def hard_episodes(random):
    """Ties, signed zeros, subnormals, heavy tails, and episodes shorter than any horizon."""
    lengths = [1, *random.integers(1, 400, random.integers(1, 6)), 12, 2]
    frames = sum(lengths)

    def columns():
        normal = random.normal(size=frames)
        kinds = [
            normal,
            np.round(normal) * random.choice([0.0, -0.0, 1.0], frames),
            np.round(3 * normal) * 1e-45,
            random.standard_cauchy(frames) ** 3,
            np.full(frames, 1000.12),
            np.sort(normal) + 20000,
        ]
        return np.stack(kinds, axis=1).astype(np.float32)

    return sf.Episodes(columns(), columns(), np.cumsum([0, *lengths]))


def assert_exact(stats, prefix, at, values):
    values = values.astype(np.float64) + 0.0
    for name, quantile in QUANTILES.items():
        expected = np.quantile(values, quantile, axis=0) + 0.0
        assert getattr(stats, prefix + name)[at].tobytes() == expected.tobytes()
    for name in ("mean", "std", "min", "max"):
        error = np.abs(getattr(stats, prefix + name)[at] - getattr(values, name)(axis=0))
        assert (error <= 1e-12 * np.abs(values).max(axis=0)).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_same_bits_as_numpy_however_the_work_is_divided(tmp_path, device, threads, seed):
    random = np.random.default_rng(seed)
    episodes = hard_episodes(random)
    edge = ("repeat", "drop", "mask")[seed % 3]
    options = {
        "horizon": 1 + seed % 4,
        "first_step": -(seed // 2),
        "delta": [bool(flag) for flag in random.integers(2, size=6)],
        "state_index": [0, 1, 2, 0, 4, 5],
        "hold_window": 1 + 2 * (seed % 2),
    }
    table = table_of(episodes)
    cuts = np.sort([0, *random.integers(len(table), size=3), len(table)])
    for name, begin, end in zip(random.permutation(4), cuts, cuts[1:], strict=False):
        write(table[begin:end], tmp_path / f"{name}.parquet", row_group_size=97)

    chunks, is_pad = reference.chunks(episodes, **options)
    counted = {"repeat": True, "drop": ~is_pad.any(axis=1, keepdims=True), "mask": ~is_pad}[edge]
    counted = np.broadcast_to(counted, is_pad.shape)
    for source, memory, thread_count in [
        (episodes, "20kB", 1),
        (tmp_path, None, 3),
        (tmp_path, "60kB", 2),
    ]:
        threads(thread_count)
        stats = sf.compute_stats(
            source,
            edge=edge,
            quantiles=[*QUANTILES.values()],
            device=device,
            memory=memory,
            accept=["held_rows"],
            **options,
        )
        assert_exact(stats["state"], "", ..., episodes.state)
        assert_exact(stats["actions"], "", ..., chunks[counted])
        for step in range(options["horizon"]):
            assert_exact(stats["actions"], "per_timestamp_", step, chunks[counted[:, step], step])
        assert_equal(stats["actions"].per_timestamp_count, counted.sum(axis=0))


def test_one_frame(device):
    stats = sf.compute_stats(sf.Episodes([[-0.0, 3]]), horizon=3, device=device)
    assert list(stats) == ["actions"]
    assert stats["actions"].per_timestamp_q99.tobytes() == np.float64([[0, 3]] * 3).tobytes()
    assert_equal(stats["actions"].std, [0, 0])
    assert_equal(stats["actions"].count, [3])


@pytest.mark.parametrize("name", ["g1_h30_drop", "g1_h50_repeat", "gr1_h16_mask"])
@pytest.mark.parametrize("memory", [None, "3MB"])
def test_golden_statistics_of_real_datasets(real_data, name, memory):
    dataset, horizon, edge = name.split("_")
    stats = sf.compute_stats(
        real_data / "data/lerobot" / dataset,
        horizon=int(horizon[1:]),
        edge=edge,
        delta=[dataset == "g1"] * 14,
        memory=memory,
    )
    golden = json.loads((real_data / "golden" / f"{name}.json").read_text())["norm_stats"]
    for key, fields in golden.items():
        magnitude = np.maximum(-stats[key].min, stats[key].max)
        for field, expected in fields.items():
            assert (np.abs(getattr(stats[key], field) - expected) <= 1e-9 * magnitude).all(), field


def test_streaming_holds_a_bounded_number_of_frames(tmp_path, monkeypatch):
    episodes = random_episodes([50] * 40)
    root = write_lerobot(tmp_path, episodes)
    held = []
    scan = _passes._scan
    monkeypatch.setattr(_passes, "_scan", lambda *of: held.append(of[-1].num_frames) or scan(*of))
    options = {"horizon": 3, "episodes": range(3, 40), "prepare": lambda a, s: (-a, s)}
    streamed = sf.compute_stats(root, memory=40_000, **options)
    assert 0 < max(held) * 32 <= 40_000 / 3
    assert_equal(streamed["actions"].q01, sf.compute_stats(root, **options)["actions"].q01)
    with pytest.raises(sf.DataError, match="episode 40 was asked for"):
        sf.compute_stats(root, memory=40_000, episodes=range(41))


def test_files_without_episode_index_stream_as_episodes(tmp_path, random):
    rows = random.normal(size=(9, 200)).astype(np.float32)
    for number, row in enumerate(rows):
        write({"action": row}, tmp_path / f"{number}.parquet")
    stats = sf.compute_stats(tmp_path, horizon=2, edge="drop", episodes=[1, 4, 5, 8], memory="30kB")
    expected = np.quantile(np.float64(rows[[1, 4, 5, 8], 1:]), 0.99)
    assert stats["actions"].per_timestamp_q99[1, 0] == expected


def test_nan_and_infinity_are_located(tmp_path, device):
    episodes = random_episodes()
    episodes.actions[8, 2] = np.nan
    with pytest.raises(sf.DataError, match="NaN or infinity in episode 2, frame 2, dimension 2"):
        sf.compute_stats(episodes, device=device)
    root = write_lerobot(tmp_path, episodes)
    with pytest.raises(
        sf.DataError, match=r"000002\.parquet: column 'action', row 2: element 2 is NaN"
    ):
        sf.compute_stats(root, device=device)
    for skipping in ({"hold_window": 3}, {"prepare": lambda a, s: (np.nan_to_num(a), s)}):
        assert np.isfinite(sf.compute_stats(root, device=device, **skipping)["actions"].mean).all()


def test_a_prepare_that_is_not_repeatable_is_noticed(tmp_path, random):
    root = write_lerobot(tmp_path, random_episodes([200] * 10))
    with pytest.raises(sf.DataError, match="the data changed between two passes"):
        sf.compute_stats(root, memory="50kB", prepare=lambda a, s: (random.normal(size=a.shape), s))


def test_ctrl_c_stops_a_pass(request):
    previous = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    episodes = sf.Episodes(np.zeros((200_000, 1)))
    options = Options().native_stats()
    seen = []

    def interrupt(frames):
        seen.append(frames)
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        _core.StatsEngine(1, 0, options, -1).add(episodes, interrupt)
    assert sum(seen) < episodes.num_frames


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"edge": "wrap"}, ValueError, "edge must be one of repeat, drop, mask"),
        ({"quantiles": [1, 99]}, ValueError, "from 0 to 1, not 99"),
        ({"memory": "lots"}, ValueError, "memory must be a size"),
        ({"horizon": 10, "edge": "mask"}, sf.DataError, "no chunk reaches step 9"),
        ({"horizon": 10**5}, ValueError, "cells"),
        ({"episodes": [0]}, TypeError, "episodes can be given only with a source"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sf.compute_stats(random_episodes(), **options)
