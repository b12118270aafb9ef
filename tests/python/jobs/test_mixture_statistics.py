"""Every path through a mixture's statistics gives the weighted ones. test_ray.py has Ray's."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import poses
import stepform as sf
from datasets_on_disk import random_episodes, vectors
from interruptions import resumed_after_each_shard
from mixtures import assert_weighted, hard_mixture
from reference import assert_equal, assert_same_statistics
from stepform import _core
from stepform._options import Options
from stepform.corpus import Corpus, Reader, Unit


def count_passes(spans):
    return [span.name for span in spans()].count("stepform.pass")


@pytest.mark.parametrize("delta", [False, True, None], ids=["no delta", "delta", "mixed"])
def test_held(delta):
    for seed in range(6):
        sources, weights, options = hard_mixture(seed, delta)
        stats = sf.compute_stats(sf.Mixture(sources, weights), device="cpu", **options)
        assert_weighted(stats, sources, weights, **options)


@pytest.mark.parametrize("delta", [False, None], ids=["no delta", "mixed"])
def test_strides_and_starts(delta):
    """The sources count other parts of their frames, and one of them all."""
    for seed in range(6):
        sources, weights, options = hard_mixture(seed, delta)
        options |= {"horizon": 3, "stride": 1 + seed % 2 + seed // 4}
        for place, part in zip((seed % 2, 2), (0.3, 0.9), strict=True):
            for own in sources[place : place + 1]:
                starts = np.random.default_rng(seed).random(own.num_frames) < part
                sources[place] = sf.Episodes(own.actions, own.state, own.offsets, starts=starts)
        stats = sf.compute_stats(sf.Mixture(sources, weights), device="cpu", **options)
        assert_weighted(stats, sources, weights, **options)


def test_on_each_device(device):
    sources, weights, options = hard_mixture(2)
    options |= {"horizon": 2, "quantiles": (0.01, 0.5)}
    placed = [sources[0], sources[1].to(device)]
    stats = sf.compute_stats(sf.Mixture(placed, weights), device=device, **options)
    assert_weighted(stats, sources, weights, **options)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="needs NumPy 2's weighted quantiles")
def test_it_is_numpys_weighted_inverted_cdf():
    sources = [random_episodes([101, 200]), random_episodes([37], seed=1)]
    stats = sf.compute_stats(sf.Mixture(sources, [3, 1]), quantiles=(0, 0.01, 0.9, 1))["actions"]
    values = np.concatenate([source.actions for source in sources])
    weights = np.repeat([3 / 301, 1 / 37], [301, 37])
    expected = np.quantile(values, (0, 0.01, 0.9, 1), 0, method="inverted_cdf", weights=weights)
    assert_equal([stats.q00, stats.q01, stats.q90, stats.q100], expected)


def test_a_quantile_that_is_reached_exactly_is_not_passed_over():
    """Ten weights of 0.1 do not sum to 1, nor do eight of them to 0.8."""
    sources = [sf.Episodes(np.full(n + 1, n)) for n in range(10)]
    stats = sf.compute_stats(sf.Mixture(sources, [0.1] * 10), quantiles=(0.1, 0.3, 0.8, 1))
    assert [vars(stats["actions"])[q][0] for q in ("q10", "q30", "q80", "q100")] == [0, 2, 7, 9]


@pytest.mark.parametrize("edge", ["repeat", "drop", "mask"])
def test_poses_and_angles(edge):
    sources = [poses.two_arms(np.random.default_rng(n), (70, 3, 20 + 60 * n)) for n in range(2)]
    relative = [sf.Pose(0, "euler_xyz", to="rot6d_rows"), sf.Angle(15)]
    options = {"horizon": 4, "hold_window": 2, "relative": relative, "edge": edge}
    stats = sf.compute_stats(sf.Mixture(sources, [2, 1]), device="cpu", **options)
    assert_weighted(stats, sources, [2, 1], **options)


@pytest.mark.parametrize(
    ("weights", "memory"), [((1, 1), None), ((1, 99), None), ((999, 1), None), ((1, 1), "2MB")]
)
def test_a_source_that_is_a_thousand_times_smaller_takes_one_pass(weights, memory, spans):
    sources = [random_episodes([400] * 100, 2, 2), random_episodes([40], 2, 2, seed=1)]
    sources[1].actions[:] = sources[1].actions / 2 + 2
    options = {"horizon": 3, "delta": [True], "edge": "mask", "quantiles": (0.01, 0.5)}
    given = [Tables(source, 10) for source in sources] if memory else sources
    stats = sf.compute_stats(sf.Mixture(given, weights), device="cpu", memory=memory, **options)
    assert count_passes(spans) == 1
    assert_weighted(stats, sources, weights, **options)


@pytest.mark.parametrize("seed", range(3))
def test_streamed_and_resumed_after_each_shard(tmp_path, seed):
    sources, weights, options = hard_mixture(seed)
    mixture = sf.Mixture([Tables(source, 8) for source in sources], weights)
    held = sf.compute_stats(sf.Mixture(sources, weights), device="cpu", **options)
    run = {"memory": "150kB", "device": "cpu"}
    assert_same_statistics(sf.compute_stats(mixture, **run, **options), held)
    stats, stops = resumed_after_each_shard(mixture, tmp_path, **run, **options)
    assert stops > len(sources)
    assert_same_statistics(stats, held)


@pytest.mark.parametrize("workspace", [0, 20_000, 1 << 24])
def test_brackets_that_miss(workspace):
    for seed in range(3):
        sources, weights, options = hard_mixture(seed)
        native = Options.of(options | {"quantiles": (0, 1)}).native_stats(
            options["quantiles"], workspace
        )
        for weight in weights:
            native.mix(weight, "")
        engine = _core.StatsEngine(7, 7, native, -1)
        engine.guess_from([(sf.Episodes(s.actions[:, ::-1] / 2, s.state), 0) for s in sources])
        while not engine.done:
            for place, source in enumerate(sources):
                engine.add(source, lambda frames: None, place)
            engine.end_pass()
        stats = {role: sf.NormStats(**fields) for role, fields in engine.result().items()}
        assert_weighted(stats, sources, weights, **options)


class Tables(Corpus, Reader):
    """Episodes as files of `size` episodes each, which are the same on every machine."""

    id = label = "tables"

    def __init__(self, episodes, size):
        self.episodes, self.size = episodes, size

    def reader_for(self, unit):
        return self

    def discover(self):
        firsts = range(0, self.episodes.num_episodes, self.size)
        return [Unit(str(n), str(n), path="/dev/null", version="1") for n in firsts]

    def read(self, file, request):
        episodes, first = self.episodes, int(request.name)
        bounds = episodes.offsets[first : first + self.size + 1]
        rows = slice(bounds[0], bounds[-1])
        numbers = np.repeat(first + np.arange(len(bounds) - 1), np.diff(bounds))
        columns = {"action": episodes.actions[rows], "state": episodes.state[rows]}
        return [pa.table({k: vectors(v) for k, v in columns.items()} | {"episode_index": numbers})]


STORED_OPTIONS = {"horizon": 2, "delta": [True], "edge": "mask"}


def stored_sources():
    values = (np.arange(1000) * 7919 % 601 / 8).reshape(-1, 2)
    return [
        sf.Episodes(rows * scale, rows[::-1] / 4, np.arange(0, len(rows) + 1, 100))
        for rows, scale in ((values[:400], 1), (values[400:], 2))
    ]


def test_a_stored_folder_resumes_only_with_its_weights(tmp_path, spans):
    """It was stopped after three of its five shards, all of the first source."""
    resume = shutil.copytree(Path(__file__).parents[2] / "stored/resume-v1-mixture", tmp_path / "r")
    tables = [Tables(source, 1) for source in stored_sources()]
    for other, problem in (
        (sf.Mixture(tables, [1, 1]), r"weights was \[0.75, 0.25\] and is \[0.5, 0.5\]"),
        (sf.Mixture(tables[::-1], [3, 1]), "source 0's tables::1 is gone"),
        (tables[0], r"weights was \[0.75, 0.25\] and is None"),
    ):
        with pytest.raises(sf.DataError, match=problem):
            sf.compute_stats(other, resume=resume, **STORED_OPTIONS)
    stats = sf.compute_stats(sf.Mixture(tables, [6, 2]), resume=resume, **STORED_OPTIONS)
    assert [span.name for span in spans()].count("stepform.scan") == 2
    assert_weighted(stats, stored_sources(), [3, 1], **STORED_OPTIONS)
