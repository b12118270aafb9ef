"""Starts, through every job. test_statistics_paths.py has the paths through the kernels."""

import functools
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, table_of, write, write_lerobot, write_modality
from hard_columns import QUANTILES, assert_numpys, assert_those_of, start_rule
from mixtures import assert_weighted, hard_mixture
from reference import assert_equal, chunks
from stepform import _core
from stepform._arrays.arrays import HOST
from stepform._options import Options

EPISODES = random_episodes([90, 3, 140, 1, 60, 75])
EPISODES.actions[90:93, 0] = 5  # An episode with no starts.
STARTS = EPISODES.actions[:, 0] < 0.5
MARKED = sf.Episodes(EPISODES.actions, EPISODES.state, EPISODES.offsets, starts=STARTS)
CHUNK = {"horizon": 3, "stride": 2, "delta": [True, True]}
FLAGS = ["--horizon=3", "--stride=2", "--delta=0-1"]
LOW = "--starts=test_starts:low"


def low(actions, state):
    return actions[:, 0] < 0.5


def high(actions, state):
    return actions[:, 0] > 0.5


def never(actions, state):
    return np.zeros(len(actions), bool)


bound_low, bound_high = functools.partial(low), functools.partial(high)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])  # The command line adds the current folder.
    return write_lerobot(tmp_path / "data", EPISODES, "v3.0")


def test_episodes_keep_their_rows_and_their_starts(data, device):
    episodes = sf.read_episodes(data, starts=low, episodes=[1, 2], device=device)
    assert_equal(episodes.actions, EPISODES.actions[90:233])
    for same in (episodes, pickle.loads(pickle.dumps(episodes.to("cpu")))):
        assert same.starts.tolist() == STARTS[90:233].tolist()
        assert same.positions([93, 232]).tolist() == [3, 142]
    assert episodes.start_rows().tolist() == np.flatnonzero(STARTS[90:233]).tolist()
    assert (EPISODES.starts, EPISODES.num_starts) == (None, EPISODES.num_frames)


def test_the_function_sees_what_prepare_made(data):
    episodes = sf.read_episodes(data, starts=low, prepare=lambda a, s: (-a[3:], s[3:]))
    assert episodes.starts.tolist() == (episodes.actions[:, 0] < 0.5).tolist()


@pytest.mark.parametrize(
    ("starts", "error", "message"),
    [
        (lambda a, s: np.flatnonzero(low(a, s)), TypeError, "episode 2 .* turn frame numbers into"),
        (lambda a, s: low(a, s) * 1.0, TypeError, "episode 2 .* not float64 values"),
        (lambda a, s: None, TypeError, "episode 2 .* not NoneType"),
        (lambda a, s: low(a, s)[1:], ValueError, r"episode 2 .* 140 frames, not of shape \[139\]"),
        (lambda a, s: a > 0, ValueError, r"episode 2 .* not of shape \[140, 4\]"),
        (lambda a, s: a.fill(0), ValueError, "read-only\n.* starts of episode 2"),
        (STARTS, TypeError, "a mask goes to Episodes"),
    ],
)
def test_a_wrong_function_is_refused(data, starts, error, message):
    with pytest.raises(error, match=message):
        sf.read_episodes(data, episodes=[2, 4], starts=starts)


def test_a_wrong_mask_is_refused():
    with pytest.raises(TypeError, match="not int64 values"):
        sf.Episodes(np.zeros(2), starts=[0, 1])
    with pytest.raises(ValueError, match="each of the 2 frames"):
        sf.Episodes(np.zeros(2)).starts = [True]
    with pytest.raises(TypeError, match="starts can be given only with a source to read"):
        sf.compute_stats(EPISODES, starts=low)


@pytest.mark.parametrize("memory", [None, "10kB"])
def test_data_with_no_starts_is_an_error(data, tmp_path, memory):
    with pytest.raises(sf.DataError, match=r"no frame starts a chunk: .* all 369 frames"):
        sf.compute_stats(data, starts=never, memory=memory, **CHUNK)
    with pytest.raises(sf.DataError, match=r"no frame starts a chunk: .* all 369 frames"):
        sf.write_chunks(data, tmp_path / "out", sf.Recipe(), starts=never, memory=memory)
    assert not (tmp_path / "out").exists()


def test_spilled(tmp_path, monkeypatch, spans):
    monkeypatch.setattr("stepform._dataset.source._LEAST_REPEATED_ROWS", 0)
    file = write(table_of(EPISODES), tmp_path / "one-row-group.parquet")
    assert_numpys(sf.compute_stats(file, starts=low, memory="10kB", **CHUNK), MARKED, **CHUNK)
    assert "stepform.spill" in [span.name for span in spans()]


@pytest.mark.parametrize(("edge", "length"), [("repeat", 3), ("drop", 200), ("mask", 30)])
def test_poses_and_angles(random, edge, length):
    rows = [
        np.c_[random.normal(size=(5000, 3)), Rotation.random(5000, random).as_quat(), turns]
        for turns in random.uniform(-3, 3, (2, 5000, 2))
    ]
    starts = start_rule(length)(rows[0], None)
    episodes = sf.Episodes(*rows, [0, 4, 300, 5000], starts=starts)
    relative = [sf.Pose(0, "quat_xyzw", to="rot6d_rows"), sf.Angle(7)]
    chunk = {"horizon": 3, "first_step": -2, "stride": 3, "hold_window": 2, "relative": relative}
    quantiles = tuple(QUANTILES.values())
    stats = sf.compute_stats(episodes, edge=edge, quantiles=quantiles, device="cpu", **chunk)
    batch = sf.Chunker(episodes, **chunk)(np.arange(5000))
    assert_those_of(stats, episodes, batch["actions"], batch["actions_is_pad"], edge, quantiles)


@pytest.mark.parametrize(("seed", "length"), [(0, 3), (1, 100), (5, 100)])
def test_each_source_of_a_mixture_has_its_own(seed, length):
    sources, weights, options = hard_mixture(seed)
    sources[0].starts = np.arange(sources[0].num_frames) // length % 3 > 0
    options["stride"] = 1 + seed % 2
    stats = sf.compute_stats(sf.Mixture(sources, weights), device="cpu", **options)
    assert_weighted(stats, sources, weights, **options)


def test_a_mixture_names_a_source_with_no_starts():
    idle = sf.Episodes(EPISODES.actions, EPISODES.state, starts=STARTS & False)
    with pytest.raises(sf.DataError, match=r"(?s)(?=.*source 1)(?=.*no frame starts a chunk)"):
        sf.compute_stats(sf.Mixture([MARKED, idle], [1, 1]))


def test_a_stored_recipe_and_engine():
    """Of the actions 0 to 7, of which five start a chunk of two steps at a stride of 3."""
    stored = Path(__file__).parents[2] / "stored/starts-v1"
    episodes = sf.Episodes(np.arange(8))
    with pytest.raises(sf.DataError, match="made with starts='test_starts:low'"):
        sf.load_recipe(stored / "recipe.json").chunker(episodes)
    episodes.starts = np.arange(8) < 5
    engine = _core.StatsEngine(1, 0, Options(horizon=2, stride=3).native_stats([0.5], 4000), HOST)
    engine.load((stored / "engine").read_bytes())  # It has seen the episode, in its first pass.
    engine.end_pass()
    assert engine.result()["actions"]["per_timestamp_q50"].tolist() == [[2], [5]]


def test_a_resume_folder_knows_the_function(data, tmp_path):
    limit = [0.5]

    def below(actions, state):
        return actions[:, 0] < limit[0]

    options = CHUNK | {"resume": tmp_path / "resume"}
    assert_numpys(sf.compute_stats(data, starts=below, **options), MARKED, **CHUNK)
    for other, now in ((None, "None"), (low, "'low")):
        with pytest.raises(sf.DataError, match=f"starts was .*below.* and is {now}"):
            sf.compute_stats(data, starts=other, **options)
    limit[0] = 0.4
    with pytest.raises(sf.DataError, match="starts returns other values"):
        sf.compute_stats(data, starts=below, **options)


def test_a_recipe_refuses_another_function(data, tmp_path):
    sf.Recipe(**CHUNK).fit(data, starts=low).save(tmp_path / "stats.json")
    recipe = sf.load_recipe(tmp_path / "stats.json")
    assert_numpys(recipe.stats, MARKED, **CHUNK)
    assert recipe.chunker(data, starts=low).episodes.starts.tolist() == STARTS.tolist()
    recipe.chunker(sf.read_episodes(data, starts=low))
    recipe.chunker(MARKED)  # Nothing is known of where a mask came from.
    for source, options in ((data, {}), (EPISODES, {}), (data, {"starts": high})):
        with pytest.raises(sf.DataError, match="made with starts='test_starts:low', but used with"):
            recipe.chunker(source, **options)


def test_a_recipe_refuses_a_forgotten_mask(data, tmp_path):
    sf.Recipe(**CHUNK).fit(MARKED).save(tmp_path)
    recipe = sf.load_recipe(tmp_path)
    recipe.chunker(MARKED)
    recipe.chunker(data, starts=low)
    with pytest.raises(sf.DataError, match="made with starts='a mask', but used with starts=None"):
        recipe.chunker(data)
    with pytest.raises(sf.DataError, match="made with starts=None, but used with starts='a mask'"):
        sf.Recipe(**CHUNK).fit(data).chunker(MARKED)
    partly = sf.Recipe(**CHUNK).fit(sf.Mixture([MARKED, data], [1, 1]))
    for source in (MARKED, data):
        partly.chunker(source)


def test_a_partial_has_its_functions_name_on_the_command_line_too(data, tmp_path, capsys):
    file = tmp_path / "stats.json"
    assert run("stats", data, "--starts=test_starts:bound_low", "-o", file) == 0
    sf.load_recipe(file).chunker(data, starts=bound_low)
    assert run("check", data, "--recipe", file, "--starts=test_starts:bound_high") == 3
    assert "made with --starts test_starts:low, but used with" in capsys.readouterr().out


def test_a_recipe_of_joint_groups_records_the_trainers_own_functions(data, tmp_path):
    write_modality(data, {"arm": (0, 3), "hand": (3, 4)})
    recipe, file = sf.Recipe("action/arm", "state/arm"), tmp_path / "stats.json"
    with pytest.raises(sf.DataError, match=r"with prepare=.*lambda.*, but used with prepare=None"):
        recipe.fit(data, starts=low, prepare=lambda *pair: pair).chunker(data, starts=low)
    recipe.fit(data).save(file)
    assert '"prepare": null' in file.read_text()
    sf.load_recipe(file).chunker(data)


def test_a_stored_recipe_that_names_the_picking_of_groups_needs_no_prepare(tmp_path):
    stored = (Path(__file__).parents[2] / "stored/recipes-v1/history.json").read_text()
    earlier = stored.replace('"prepare": ""', '"prepare": "stepform._reading.groups:Picking"')
    assert earlier != stored
    (file := tmp_path / "stats.json").write_text(earlier)
    rows = np.arange(8, dtype=np.float32).reshape(4, 2)
    assert sf.load_recipe(file).chunker(sf.Episodes(rows, rows))([0])["actions"].shape == (1, 2, 2)


def test_new_statistics_from_a_recipe_refuse_its_forgotten_functions(data, tmp_path):
    recipe = sf.Recipe(**CHUNK).fit(data, starts=low, prepare=lambda *pair: pair)
    with pytest.raises(sf.DataError, match=r"with prepare=.*; made with starts='test_starts:low'"):
        sf.write_stats(data, tmp_path / "stats.json", recipe)


def test_a_job_without_starts_records_none(data, tmp_path):
    sf.write_stats(data, tmp_path / "stats.json", resume=tmp_path / "resume")
    assert '"starts": null' in (tmp_path / "stats.json").read_text()
    assert '"starts"' not in (tmp_path / "resume/run.json").read_text()


@pytest.mark.parametrize("memory", ["4GiB", "10kB"])
def test_the_commands(data, tmp_path, capsys, memory):
    file, out, within = tmp_path / "stats.json", tmp_path / "out", f"--memory={memory}"
    assert run("stats", data, *FLAGS, LOW, within, "-o", file) == 0
    assert_numpys(sf.load_stats(file), MARKED, **CHUNK)
    assert run("check", data, "--recipe", file, LOW, within) == 0
    assert run("check", data, "--recipe", file, within) == 3
    printed = capsys.readouterr()
    assert "made with --starts test_starts:low, but used with no --starts" in printed.out
    assert "--starts test_starts:low" in printed.out

    assert run("transform", data, *FLAGS, LOW, within, "-o", out) == 0
    actions, is_pad = chunks(EPISODES, **CHUNK)
    expected = {"actions": actions, "actions_is_pad": is_pad, "state": EPISODES.state}
    for name, values in (expected | {"start_rows": np.arange(len(STARTS))}).items():
        assert_equal(np.load(out / f"{name}.npy"), values[STARTS])
    assert run("transform", data, "-o", out) == 0
    assert not (out / "start_rows.npy").exists()


def test_a_check_counts_the_values_of_chunks_that_start(data):
    stats = sf.compute_stats(data, **CHUNK)
    report = sf.check_stats(data, stats, starts=low, **CHUNK)
    values = {"actions": chunks(EPISODES, **CHUNK)[0][STARTS], "state": EPISODES.state[STARTS]}
    for role, rows in values.items():
        outside = (rows < stats[role].q01) | (rows > stats[role].q99)
        found = [dimension.outside for dimension in getattr(report, role).dimensions]
        np.testing.assert_allclose(found, outside.reshape(-1, 4).mean(axis=0), atol=1e-12)


def test_the_correlation(data):
    factor = sf.compute_correlation(data, sf.Recipe(**CHUNK), starts=low)
    cells = chunks(EPISODES, **CHUNK)[0][STARTS].reshape(STARTS.sum(), -1).astype(np.float64)
    expected = np.corrcoef(cells.T) + 1e-6 * np.eye(12)
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-12)


@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
def test_other_tools_files_count_starts_but_for_the_other_columns(data, format):
    write_modality(data, {"arm": (0, 4)})
    sf.write_stats(data, data, format=format, starts=low, accept=["trainer_file"])
    stats = sf.load_stats(data)
    assert_equal(stats["action"].max, EPISODES.actions[STARTS].max(axis=0))
    assert_equal(stats["observation.state"].min, EPISODES.state[STARTS].min(axis=0))
    assert stats["index"].mean == (len(STARTS) - 1) / 2
    assert sf.check_stats(data, starts=low).fits
    if format == "lerobot":
        fields = json.loads((data / "meta/stats.json").read_text())
        counts = [fields[key]["count"] for key in ("action", "observation.state", "index")]
        assert counts == [[STARTS.sum()], [STARTS.sum()], [len(STARTS)]]


@pytest.mark.parametrize("memory", [None, "10kB"])
@pytest.mark.parametrize("edge", ["drop", "mask"])
def test_lerobots_count_is_of_starts_where_no_state_counts_them(data, tmp_path, edge, memory):
    recipe = sf.Recipe(state=[], horizon=4, first_step=-2, stride=3, edge=edge)
    for count, function in (
        (STARTS.sum(), {"starts": low}),
        (len(STARTS) - 6, {"prepare": lambda actions, state: (actions[1:], state)}),
    ):
        file = tmp_path / f"{count}.json"
        recipe.fit(data, memory=memory, **function).save(file, "lerobot")
        assert json.loads(file.read_text())["action"]["count"] == [count]


def test_the_rule_for_idle_frames(monkeypatch, random):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from idle_frames import moving

    speed = np.repeat([0, 1, 0, 1, 0], [40, 60, 4, 60, 30])[:, None]
    actions = np.cumsum(speed * [0.01, -0.02], axis=0) + random.normal(0, 0.001, (194, 2))
    starts = moving(actions, None)
    assert not starts[:30].any()
    assert starts[35:160].all()
    assert not starts[165:].any()
    assert moving(np.degrees(actions), None).tolist() == starts.tolist()
    assert moving(actions[:1], None).tolist() == [False]
