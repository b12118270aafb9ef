import json

import numpy as np
import pytest

import reference
import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from reference import assert_equal

NAMES = ["pan", "$lift", "elbow", "grip"]
CHUNKS = ["--horizon=4", "--delta=0-2"]


@pytest.fixture
def episodes():
    return random_episodes([300, 2, 500, 200])


@pytest.fixture
def data(tmp_path, episodes):
    return write_lerobot(tmp_path / "data", episodes, "v3.0", names=[NAMES])


def write_modality(data, **groups):
    state = {"grip": {"start": 0, "end": 1}, "arm": {"start": 1, "end": 4}}
    action = {"arm": {"start": 0, "end": 3}, "grip": {"start": 3, "end": 4}}
    (data / "meta/modality.json").write_text(
        json.dumps({"state": state, "action": action | groups})
    )


def test_openpi_format(data, episodes, tmp_path, device):
    options = ["--quantiles=0.02,0.999", "--pad-to=6", "--edge=mask", f"--device={device}"]
    assert run("stats", data, *CHUNKS, *options, "--pad-stats", "-o", tmp_path / "assets") == 0
    saved = json.loads((tmp_path / "assets/norm_stats.json").read_text())["norm_stats"]
    expected = sf.compute_stats(
        episodes, horizon=4, delta=[True] * 3, edge="mask", quantiles=[0.02]
    )
    assert_equal(
        np.array(saved["actions"]["per_timestamp_q02"])[:, :4],
        expected["actions"].per_timestamp_q02,
    )
    assert saved["state"]["std"][4:] == saved["actions"]["q99_9"][4:] == [0, 0]
    assert (
        run(
            "check",
            data,
            "--stats",
            tmp_path / "assets",
            "--delta=0-2",
            "--edge=mask",
            *options[3:],
        )
        == 0
    )


def test_lerobot_format_covers_every_numeric_column(data, episodes):
    image = {"mean": [[[0.5]]] * 3, "count": [7]}
    (data / "meta/stats.json").write_text(json.dumps({"observation.image": image}))
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    saved = json.loads((data / "meta/stats.json").read_text())
    assert saved.pop("observation.image") == image
    assert saved.keys() == {"action", "observation.state", "episode_index", "frame_index", "index"}
    for fields in saved.values():
        assert " ".join(sorted(fields)) == "count max mean min q01 q10 q50 q90 q99 std"
        assert fields["count"] == [1002]
    assert saved["index"]["q50"] == [500.5]
    assert saved["action"]["q10"] == np.quantile(np.float64(episodes.actions), 0.1, axis=0).tolist()
    assert run("check", data, "--stats", data) == 0


def test_gr00t_format_is_relative_by_joint_group(data, episodes):
    write_modality(data)
    assert run("stats", data, "--format=gr00t", *CHUNKS, "-o", data / "meta") == 0
    absolute = json.loads((data / "meta/stats.json").read_text())
    relative = json.loads((data / "meta/relative_stats.json").read_text())
    assert absolute.pop("__fingerprints__").keys() == {"action", "observation.state"}
    assert list(relative) == ["arm", "__fingerprints__"]
    for fields in (*absolute.values(), relative["arm"]):
        assert fields.keys() == {"mean", "std", "min", "max", "q01", "q99"}
    assert absolute["action"]["max"] == episodes.actions.max(axis=0).tolist()
    expected = sf.compute_stats(
        episodes, horizon=4, delta=[True] * 3, state_index=[1, 2, 3], edge="drop"
    )
    assert_equal(relative["arm"]["q99"], expected["actions"].per_timestamp_q99[:, :3])
    assert sf.load_stats(data)["arm"].per_timestamp_mean.shape == (4, 3)


@pytest.mark.parametrize(
    ("groups", "delta", "message"),
    [
        ({"arm": {"start": 0, "end": 3, "rotation_type": "axis_angle"}}, "0-2", "'arm' is a pose"),
        ({}, "0-1", "'arm' is dimensions 0-2, and --delta has only part"),
    ],
)
def test_gr00t_groups_that_are_refused(data, capsys, groups, delta, message):
    write_modality(data, **groups)
    assert run("stats", data, "--format=gr00t", "--horizon=4", f"--delta={delta}", "-o", data) == 1
    assert message in capsys.readouterr().err
    assert not (data / "meta/stats.json").exists()


def test_nothing_is_written_after_an_error(data, episodes, tmp_path, capsys):
    assert run("stats", data, "--horizon=501", "--edge=mask", "-o", tmp_path / "out") == 1
    assert "no chunk reaches step 500" in capsys.readouterr().err
    episodes.state[301, 1] = np.inf
    write_lerobot(data, episodes, "v3.0")
    assert run("stats", data, "-o", tmp_path / "out") == 1
    assert "file-000.parquet: column 'observation.state', row 301: element 1 is infinite" in (
        capsys.readouterr().err
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("memory", ["4GiB", "90kB"])
def test_check_reports_each_dimension(data, episodes, tmp_path, capsys, memory):
    stats = sf.compute_stats(episodes)
    stats["actions"] = sf.NormStats(
        **{f: getattr(stats["actions"], f) for f in ("mean", "std", "q01", "q99")}
    )
    stats["actions"].q01[1], stats["actions"].q99[1] = -1, 1
    sf.save_stats(stats, tmp_path)
    assert run("check", data, "--stats", tmp_path, "--json", "--memory", memory) == 3
    report = json.loads(capsys.readouterr().out)
    assert (report["fits"], report["actions"]["fits"], report["state"]["fits"]) == (
        False,
        False,
        True,
    )
    dimensions = report["actions"]["dimensions"]
    assert [d["name"] for d in dimensions] == NAMES
    assert [bool(d["problems"]) for d in dimensions] == [False, True, False, False]
    lift = np.abs(episodes.actions[:, 1])
    assert dimensions[1]["outside"] == pytest.approx((lift > 1).mean(), abs=1e-12)
    assert dimensions[1]["largest_normalized"] == pytest.approx(lift.max(), rel=1e-5)
    assert (dimensions[1]["stored"]["q99"], dimensions[1]["no_spread_cells"]) == (1, 0)
    assert run("check", data, "--stats", tmp_path, "--mode=mean_std") == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: v[..., :3], "shape [3], but the data needs [4]"),
        (lambda v: np.concatenate([v, v], axis=-1), "width 8, not as padding"),
        (lambda v: v[::-1] if v.ndim == 2 else v, "at step"),
        (lambda v: v * np.nan, "NaN or infinity"),
    ],
)
def test_check_finds_files_of_other_data(tmp_path, capsys, random, change, message):
    walk = random.normal(size=(900, 4)).cumsum(axis=0)
    data = write_lerobot(tmp_path, sf.Episodes(walk, walk))
    stats = sf.compute_stats(data, horizon=4, delta=[True] * 3)
    stats["actions"] = sf.NormStats(**{f: change(v) for f, v in vars(stats["actions"]).items()})
    sf.save_stats(stats, tmp_path)
    assert run("check", data, "--stats", tmp_path, *CHUNKS) == 3
    assert message in capsys.readouterr().out


def test_check_draws_a_picture(data, tmp_path):
    imread = pytest.importorskip("matplotlib.image").imread
    assert run("stats", data, *CHUNKS, "-o", tmp_path) == 0
    assert run("check", data, *CHUNKS, "--stats", tmp_path, "--plot", tmp_path / "check.png") == 0
    assert len(np.unique(imread(tmp_path / "check.png"))) > 100


def test_check_passes_real_files_of_real_data(real_data):
    g1, golden = real_data / "data/lerobot/g1", real_data / "golden/g1_h30_drop.json"
    assert run("check", g1, "--stats", g1) == 0
    assert run("check", g1, "--stats", golden, "--delta=0-13", "--edge=drop") == 0
    assert run("check", g1, "--stats", golden) == 3


@pytest.mark.parametrize("edge", ["repeat", "drop", "mask"])
def test_correlation(tmp_path, random, edge, device):
    walk = random.normal(size=(700, 3)).cumsum(axis=0) + 1000
    episodes = sf.Episodes(walk, walk, [0, 300, 302, 700])
    data = write_lerobot(tmp_path, episodes)
    options = ["--horizon=4", "--delta=0-1", f"--edge={edge}", "--pad-to=5", "--memory=50kB"]
    assert run("stats", data, *options, "--correlation", f"--device={device}", "-o", tmp_path) == 0
    factor = np.array(sf.load_stats(tmp_path)["actions"].action_correlation_cholesky)

    chunks, is_pad = reference.chunks(episodes, 4, delta=[True, True])
    chunks = np.float64(reference.padded(chunks, 5))
    if edge == "mask":
        chunks[is_pad] = np.nan
        chunks = np.where(is_pad[..., None], np.nanmean(chunks, axis=0), chunks)
    rows = chunks[~is_pad.any(axis=1) | (edge != "drop")].reshape(-1, 20)
    varies = rows.std(axis=0) >= 1e-6
    assert varies.sum() == 10  # Not the padding, nor the deltas at step 0.
    expected = np.eye(20)
    expected[np.ix_(varies, varies)] = np.corrcoef(rows[:, varies].T)
    assert_equal(factor, np.tril(factor))
    np.testing.assert_allclose(factor @ factor.T, expected + 1e-6 * np.eye(20), rtol=0, atol=1e-12)
