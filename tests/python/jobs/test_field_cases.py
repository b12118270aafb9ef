"""Faults that people met in other tools, each as a tiny input with its right answer."""

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write, write_lerobot
from reference import assert_close, assert_equal
from stepform.cli import main


def stats_of(values, **options):
    return sf.compute_stats(sf.Episodes(values, **options))["actions"]


@pytest.mark.parametrize("memory", [None, "1kB"])
def test_a_growing_range_loses_no_counts(tmp_path, memory):
    write({"action": [0.0] * 199 + [3]}, tmp_path / "a.parquet")
    write({"action": [6.0]}, tmp_path / "b.parquet")
    stats = sf.compute_stats(tmp_path, memory=memory)["actions"]
    assert (stats.q01, stats.q99) == (0, 0)


def test_quantiles_are_not_merged_from_episodes():
    assert stats_of([2.0] * 950 + [30.0] * 50, offsets=[0, 950, 1000]).q99 == 30


def test_short_data_is_interpolated():
    assert stats_of(np.arange(50)).q01 == 0.49


def test_the_variance_does_not_cancel():
    assert stats_of(np.float32([20000, 20001, 20002])).std == pytest.approx(
        (2 / 3) ** 0.5, abs=1e-12
    )


def test_the_last_frame_counts():
    assert stats_of([0] * 256 + [257]).mean == 1


@pytest.mark.parametrize("convention", ["openpi", "lerobot", "gr00t"])
@pytest.mark.parametrize("mode", ["mean_std", "quantile", "min_max"])
def test_a_joint_that_never_moves(convention, mode):
    normalizer = sf.Normalizer(stats_of([5] * 9), mode, convention=convention)
    y = normalizer.normalize(np.float32([5]))
    assert np.isfinite(y)
    assert_close(normalizer.unnormalize(y), np.array([5.0]))


def test_no_spread_at_step_0_is_counted(tmp_path, capsys, random):
    moves = random.normal(size=(60, 1))
    data, file = write_lerobot(tmp_path, sf.Episodes(moves, moves)), tmp_path / "norm_stats.json"
    options = [str(data), "--horizon=2", "--delta=0", "--quiet"]
    assert main(["stats", *options, f"--output={file}"]) == 0
    assert capsys.readouterr().err == ""
    report = sf.check_stats(data, file, horizon=2, delta=[True])
    assert (report.fits, report.actions.dimensions[0].no_spread_cells) == (True, 1)

    stats, x = sf.load_stats(file)["actions"], np.array([[0.02]])
    assert_close(
        sf.Normalizer(stats, "quantile", per_timestamp=True).normalize(x), np.array([[39999]])
    )
    assert sf.Normalizer(stats, "quantile", per_timestamp=True, min_spread=1e-4).normalize(x) == 0


def test_delta_actions_get_their_own_statistics(tmp_path):
    episodes = sf.Episodes([101, 102], [100, 100])
    assert sf.compute_stats(episodes, delta=[True])["actions"].mean == 1.5
    data = str(write_lerobot(tmp_path, episodes))
    sf.save_stats(sf.compute_stats(episodes), tmp_path)
    assert main(["check", data, "--stats", data]) == 0
    assert main(["check", data, "--stats", data, "--delta=0"]) == 3


def test_state_columns_in_another_order():
    episodes = sf.Episodes([[1.5, 2.5]], [[1, 10, 2, 20]])
    options = {"delta": [True, True], "state_index": [0, 2]}
    assert_equal(sf.compute_stats(episodes, **options)["actions"].mean, [0.5, 0.5])
    assert_equal(sf.Chunker(episodes, 1, **options)([0])["actions"], [[[0.5, 0.5]]])


def test_a_shorter_horizon_uses_the_first_rows(random):
    stats = sf.compute_stats(sf.Episodes(random.normal(size=(99, 3))), horizon=16)["actions"]
    normalizer, x = sf.Normalizer(stats, per_timestamp=True), random.normal(size=(16, 3))
    assert_equal(normalizer.normalize(x[:8]), normalizer.normalize(x)[:8])


@pytest.mark.parametrize(("mode", "factor"), [("mean_std", 1 + 1e-6), ("quantile", 1)])
def test_model_output_wider_than_the_statistics(stats, random, mode, factor):
    normalizer, y = sf.Normalizer(stats, mode, per_timestamp=True), random.normal(size=(6, 32))
    x = normalizer.unnormalize(y)
    assert_equal(x[:, :4], normalizer.unnormalize(y[:, :4]))
    assert_equal(x[:, 4:], y[:, 4:] * factor)


def test_repeated_last_actions_are_flagged():
    batch = sf.Chunker(sf.Episodes([1, 2, 3]), 3)([2])
    assert_equal(batch["actions"], [[[3], [3], [3]]])
    assert_equal(batch["actions_is_pad"], [[False, True, True]])


def test_a_subset_of_episodes_keeps_its_boundaries(tmp_path):
    write_lerobot(tmp_path, sf.Episodes(np.arange(9), np.arange(9), [0, 2, 5, 9]))
    assert_equal(sf.read_episodes(tmp_path, episodes=[1, 2]).offsets, [0, 3, 7])


def test_images_and_videos_are_never_needed(tmp_path):
    write_lerobot(tmp_path, sf.Episodes([1, 3], [0, 0]))
    assert not (tmp_path / "videos").exists()
    assert sf.compute_stats(tmp_path)["actions"].mean == 2
