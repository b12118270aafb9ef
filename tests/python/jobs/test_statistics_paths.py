"""Every path through the statistics gives NumPy's values. test_ray.py has the one on Ray."""

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from hard_columns import assert_numpys, hard_episodes, hard_job, sampled_job
from interruptions import resumed_after_each_shard
from stepform import _core
from stepform._arrays.arrays import HOST
from stepform._dataset.shards import slices_of
from stepform._options import Options


def count_passes(spans):
    return [span.name for span in spans()].count("stepform.pass")


@pytest.mark.parametrize("delta", [False, True, None], ids=["no delta", "delta", "mixed"])
def test_held(delta):
    for seed in range(12):
        episodes, options = hard_job(seed, delta)
        assert_numpys(sf.compute_stats(episodes, device="cpu", **options), episodes, **options)


@pytest.mark.parametrize("delta", [False, None], ids=["no delta", "mixed"])
def test_held_with_a_stride_and_starts(delta):
    for seed in range(21):
        episodes, options, _ = sampled_job(seed, delta)
        assert_numpys(sf.compute_stats(episodes, device="cpu", **options), episodes, **options)


def test_a_stride_and_starts_on_each_device(device):
    episodes, options, _ = sampled_job(2)
    options |= {"horizon": 2, "quantiles": (0.1,)}
    assert_numpys(sf.compute_stats(episodes, device=device, **options), episodes, **options)


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_streamed_with_a_stride_and_starts(tmp_path, seed):
    episodes, options, rule = sampled_job(seed)
    data = write_lerobot(tmp_path, episodes, "v3.0")
    stats = sf.compute_stats(data, starts=rule, memory="100kB", device="cpu", **options)
    assert_numpys(stats, episodes, **options)


def test_on_each_device(device):
    for seed in (1, 3):
        episodes, options = hard_job(seed)
        assert_numpys(sf.compute_stats(episodes, device=device, **options), episodes, **options)


@pytest.mark.parametrize("seed", range(6))
def test_streamed(tmp_path, seed):
    episodes, options = hard_job(seed)
    data = write_lerobot(tmp_path, episodes, "v3.0")
    stats = sf.compute_stats(data, memory="100kB", device="cpu", **options)
    assert_numpys(stats, episodes, **options)


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_resumed_after_each_shard(tmp_path, seed):
    episodes, options, rule = sampled_job(seed) if seed == 4 else (*hard_job(seed), None)
    data = write_lerobot(tmp_path / "data", episodes, "v3.0")
    run = {"memory": "150kB", "device": "cpu", "starts": rule}
    stats, stops = resumed_after_each_shard(data, tmp_path / "r", **run, **options)
    assert stops > 0
    assert_numpys(stats, episodes, **options)


def test_data_of_one_kind_streams_in_one_pass(tmp_path, spans):
    episodes = random_episodes([200] * 60)
    options = {"horizon": 5, "delta": [True, True]}
    data = write_lerobot(tmp_path, episodes, "v3.0")
    stats = sf.compute_stats(data, memory="400kB", device="cpu", **options)
    assert count_passes(spans) == 1
    assert_numpys(stats, episodes, **options)


def from_guess(sample, episodes, options, workspace, apart):
    """The statistics and their passes. Shards that are `apart` each take a fork, as on Ray."""
    native = Options.of(options | {"quantiles": (0, 1)}).native_stats(
        options["quantiles"], workspace
    )

    def restored(engine):
        copy = _core.StatsEngine(*episodes._widths, native, HOST)
        copy.load(engine.save())
        return copy

    engine, count = _core.StatsEngine(*episodes._widths, native, HOST), 0
    engine.guess_from([(sample, episodes.num_frames)])
    while not engine.done:
        start = engine.fork()
        for _, load in slices_of(episodes, episodes.num_frames // 5):
            worker = start.fork() if apart else engine
            worker.add(load(), lambda frames: None)
            if apart:
                engine.merge(restored(worker))
            engine = restored(engine)
        engine.end_pass()
        count += 1
    return {role: sf.NormStats(**fields) for role, fields in engine.result().items()}, count


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("workspace", [20_000, 1 << 24])
def test_brackets_that_miss(workspace, apart):
    for seed in range(6):
        episodes, options = hard_job(seed)
        other = hard_episodes(np.random.default_rng(seed), [100] * 6)
        sample = sf.Episodes(other.actions[:, ::-1] / 2, other.state, other.offsets)
        stats, count = from_guess(sample, episodes, options, workspace, apart)
        assert count > 1
        assert_numpys(stats, episodes, **options)


@pytest.mark.parametrize("seed", range(7))
def test_a_stride_and_starts_from_a_guess_that_has_none(seed):
    """Such a guess shares keys between the steps, however short the runs of starts then are."""
    episodes, options, _ = sampled_job(seed)
    sample = sf.Episodes(episodes.actions, episodes.state, episodes.offsets)
    stats, _ = from_guess(sample, episodes, options, 1 << 24, apart=True)
    assert_numpys(stats, episodes, **options)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("drift", [0, 1, 5])
def test_intervals_that_narrow(drift, apart):
    """The median's intervals have room for under half of the keys in their brackets."""
    sample, episodes = (random_episodes([500] * n, 2, 2, seed=n) for n in (8, 600))
    episodes.actions[:, 0] += np.linspace(0, drift, episodes.num_frames)
    episodes.actions[:, 1] = np.round(episodes.actions[:, 1], 2)
    options = {"horizon": 2, "delta": [True], "quantiles": (0.01, 0.5)}
    stats, count = from_guess(sample, episodes, options, 1_000_000, apart)
    assert (count == 1) == (drift == 0)
    assert_numpys(stats, episodes, **options)
