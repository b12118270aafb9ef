"""Mixtures in recipes, files and commands, and what they refuse."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, table_of, write, write_lerobot, write_modality
from mixtures import assert_weighted, counted_by_step
from reference import assert_equal
from stepform.corpus import Summary

LARGE = random_episodes([60, 90, 50])
SMALL = random_episodes([9, 12], seed=1)
SMALL.actions += 3
CHUNK = {"horizon": 3, "delta": [True, True]}
FLAGS = ["--horizon", 3, "--delta", "0-1"]


@pytest.fixture
def folders(tmp_path):
    return [write_lerobot(tmp_path / n, e, "v3.0") for n, e in (("large", LARGE), ("small", SMALL))]


def test_the_commands_record_the_weights_and_audit_by_them(folders, tmp_path, capsys):
    file = tmp_path / "norm_stats.json"
    assert run("stats", *folders, "--weights", "3,1", *FLAGS, "-o", file) == 0
    assert_weighted(sf.load_stats(file), [LARGE, SMALL], [3, 1], **CHUNK)
    recorded = json.loads(file.read_text())["stepform_recipe"]["mixture"]
    assert recorded == {"sources": [*map(str, folders)], "weights": [3, 1]}
    sf.load_recipe(file).save(tmp_path / "again.json")
    assert (
        json.loads((tmp_path / "again.json").read_text())["stepform_recipe"]["mixture"] == recorded
    )

    assert run("check", *folders[::-1], "--weights", "2,6", "--recipe", file) == 0
    assert "warning" not in capsys.readouterr().err
    for data in (folders[::-1], folders[:1]):
        assert run("check", *data, "--recipe", file) == 3
        said = capsys.readouterr()
        assert "made with --weights 3,1 for" in said.out
        with_its_own = next(line for line in said.out.splitlines() if "stepform check" in line)
        assert run(*shlex.split(with_its_own)[1:]) == 0
    assert run("check", *folders, "--weights", "1,1", "--recipe", file) == 3
    anew = capsys.readouterr().out.splitlines()[-1]
    assert run(*shlex.split(anew)[1:]) == 0
    assert_weighted(sf.load_stats(file), [LARGE, SMALL], [1, 1], **CHUNK)
    assert run("stats", *folders, "--recipe", file, "-o", file) == 1
    assert "but used with no --weights" in capsys.readouterr().err


def test_weights_stay_with_their_sources_however_a_path_ends(folders, tmp_path, capsys):
    file, swapped = tmp_path / "norm_stats.json", [f"{folder}/" for folder in folders[::-1]]
    assert run("stats", *folders, "--weights", "3,1", "-o", file) == 0
    assert run("check", *swapped, "--weights", "1,3", "--recipe", file) == 0
    assert "warning" not in capsys.readouterr().err
    assert run("check", *swapped, "--weights", "3,1", "--recipe", file) == 3
    said = capsys.readouterr()
    assert "made with --weights 3,1 for" in said.out
    with_its_own = next(line for line in said.out.splitlines() if "stepform check" in line)
    assert run(*shlex.split(with_its_own)[1:]) == 0


def test_a_check_weighs_the_share_outside(folders):
    stats = sf.compute_stats(LARGE, edge="mask", **CHUNK)
    report = sf.check_stats(sf.Mixture(folders, [1, 3]), stats, edge="mask", **CHUNK)
    values = [np.concatenate(counted_by_step(own, "mask", **CHUNK)) for own in (LARGE, SMALL)]
    outside = [((v < stats["actions"].q01) | (v > stats["actions"].q99)).mean(0) for v in values]
    found = [dimension.outside for dimension in report.actions.dimensions]
    np.testing.assert_allclose(found, np.average(outside, 0, [1, 3]), atol=1e-11)
    assert not report.fits


def test_a_rule_for_starts_applies_to_each_source_as_it_streams(folders):
    def starts(actions, state):
        return state[:, 0] > 0

    mixture, recipe = sf.Mixture(folders, [1, 2]), sf.Recipe(stride=2, edge="mask", **CHUNK)
    recipe = recipe.fit(mixture, starts=starts, memory="16kB")
    sources = [sf.read_episodes(folder, starts=starts) for folder in folders]
    assert_weighted(recipe.stats, sources, [1, 2], stride=2, edge="mask", **CHUNK)
    assert sf.check_stats(mixture, recipe, starts=starts).fits


def test_the_correlation_is_weighted():
    recipe = sf.Recipe(edge="drop", **CHUNK)
    factor = sf.compute_correlation(sf.Mixture([LARGE, SMALL], [1, 2]), recipe)
    rows = [np.hstack(counted_by_step(own, "drop", **CHUNK)) for own in (LARGE, SMALL)]
    sizes = np.array([len(own) for own in rows])
    covariance = np.cov(np.vstack(rows).T, aweights=np.repeat([1, 2] / sizes, sizes))
    expected = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2)) + 1e-6 * np.eye(12)
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-12)


def test_sources_of_any_kind_with_their_own_usual_columns(folders, tmp_path):
    table = table_of(SMALL).select(["action", "observation.state", "episode_index"])
    file = write(
        table.rename_columns(["actions", "state", "episode_index"]), tmp_path / "o.parquet"
    )
    sources = [[folders[0]], file, SMALL, table_of(LARGE), tmp_path / "not read"]
    summary, mixture = Summary(), sf.Mixture(sources, np.array([1, 2, 3, 4, 0]))
    recipe = sf.Recipe(**CHUNK).fit(mixture, summary=summary)
    assert_weighted(recipe.stats, [LARGE, SMALL, SMALL, LARGE], [1, 2, 3, 4], **CHUNK)
    assert (summary.units, summary.frames) == (3, 442)
    recipe.save(tmp_path / "recipe")
    for loaded in (pickle.loads(pickle.dumps(recipe)), sf.load_recipe(tmp_path / "recipe")):
        assert_equal(*(loaded.chunker(source)([5])["actions"] for source in (file, folders[1])))
    assert sf.Recipe(**CHUNK).with_stats(recipe.stats, mixture).stats.keys() == recipe.stats.keys()


@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
def test_files_by_column_weigh_the_columns_that_all_sources_have(folders, tmp_path, caplog, format):
    for file in folders[0].glob("data/*/*.parquet"):
        table = pq.read_table(file)
        write(table.append_column("reward", table["index"]), file)
    mixture = sf.Mixture(folders, [1, 1])
    with caplog.at_level("INFO", "stepform"):
        sf.write_stats(mixture, tmp_path / "out", format=format, resume=tmp_path / "resume")
    assert f"left out column 'reward': source 1 ({folders[1]}) has no" in caplog.text
    stats = sf.load_stats(tmp_path / "out")
    assert stats["index"].mean == (199 / 2 + 20 / 2) / 2
    assert_equal(stats["action"].q99, sf.compute_stats(mixture)["actions"].q99)
    assert sf.check_stats(mixture, sf.load_recipe(tmp_path / "out")).fits
    with pytest.raises(ValueError, match=r"statistics of source 1 \(.*small\) alone"):
        sf.write_stats(mixture, folders[1], format=format)


@pytest.mark.filterwarnings("ignore:left out column")
@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
def test_a_file_by_column_serves_sources_with_other_names(folders, tmp_path, format):
    write_modality(folders[0], {"arm": (0, 2), "hand": (2, 4)})
    names = {"action": "actions", "observation.state": "state", "episode_index": "episode_index"}
    table = table_of(SMALL).select([*names]).rename_columns([*names.values()])
    file = write(table.append_column("effort", table["actions"]), tmp_path / "other.parquet")
    mixture, recipe = sf.Mixture([folders[0], file], [3, 1]), sf.Recipe(edge="drop", **CHUNK)
    sf.write_stats(mixture, tmp_path / "out", recipe, format=format)
    recipe = pickle.loads(pickle.dumps(sf.load_recipe(tmp_path / "out")))
    expected = recipe.chunker(SMALL)([5])
    for own in (recipe, recipe.with_stats(recipe.stats, file)):
        for source in (file, folders[1]) if own is recipe else (file,):
            for key, values in own.chunker(source)([5]).items():
                assert_equal(values, expected[key])
    assert sf.check_stats(sf.Mixture([file, folders[0]], [1, 3]), recipe).fits
    with pytest.raises(sf.DataError, match="but used with"):
        sf.load_recipe(tmp_path / "out", state="effort").chunker(file)


def test_joint_groups_come_from_the_first_source_that_has_them(folders, tmp_path):
    write_modality(folders[0], {"arm": (0, 2), "hand": (2, 4)})
    mixture = sf.Mixture([write(table_of(SMALL), tmp_path / "o.parquet"), folders[0]], [1, 1])
    sf.write_stats(mixture, tmp_path / "out", sf.Recipe(edge="drop", **CHUNK), format="gr00t")
    expected = sf.compute_stats(mixture, edge="drop", **CHUNK)["actions"].per_timestamp_max
    assert_equal(sf.load_stats(tmp_path / "out")["arm"].per_timestamp_max, expected[:, :2])


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        ([1, -1], r"weight of source 1 \(b\) must be finite and not negative"),
        ([np.nan, 1], r"weight of source 0 \(a\)"),
        ([1, np.inf], r"weight of source 1 \(b\)"),
        ([1, "1"], r"weight of source 1 \(b\) must be a number"),
        ([0, 0], r"every weight is 0, so nothing counts of source 0 \(a\), source 1 \(b\)"),
        ([1], r"there are 1 for these 2: source 0 \(a\), source 1 \(b\)"),
        (1, "must be a list of numbers"),
    ],
)
def test_weights_that_make_no_distribution(weights, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        sf.Mixture(["a", Path("b")], weights)


def test_faults_name_their_source(folders, tmp_path):
    wide = write_lerobot(tmp_path / "wide", random_episodes(width=5), "v3.0")
    blank = sf.Episodes(np.where(SMALL.actions > 4, np.nan, 0), SMALL.state)
    for second, options, problem in (
        (wide, {}, r"source 1 \(.*wide\) has actions of width 5 and a state of width 4, but"),
        (wide, {"prepare": lambda a, s: (a, s)}, r"source 1 \(.*wide\): .* widths 5 and 4"),
        (sf.Episodes(SMALL.actions), {}, r"source 1 \(Episodes of 21 frames\) has .* no state"),
        (blank, {}, r"source 1 \(.*\): the actions have NaN"),
        (folders[1], {"horizon": 20, "edge": "mask"}, r"small\): no chunk reaches step 12"),
    ):
        with pytest.raises(sf.DataError, match=problem):
            sf.compute_stats(sf.Mixture([folders[0], second], [1, 1]), **options)
    with pytest.raises(sf.DataError, match="episode") as caught:
        sf.compute_stats(sf.Mixture(folders, [1, 1]), episodes=[2])
    assert caught.value.__notes__ == [f"in source 1 ({folders[1]})"]
    cut = sf.compute_stats(
        sf.Mixture([folders[0], wide], [1, 1]), prepare=lambda a, s: (a[:, :4], s)
    )
    assert cut["actions"].mean.shape == (4,)


def test_work_on_frames_says_what_to_do_instead(folders, tmp_path, capsys):
    mixture = sf.Mixture(folders, [1, 1])
    for call, advice in (
        (lambda: sf.read_episodes(mixture), "read each of the mixture's sources"),
        (lambda: sf.Recipe().fit(mixture).chunker(mixture), "ChunkLoader"),
        (lambda: sf.compute_stats([mixture, folders[0]]), "must be the whole source"),
        (lambda: sf.Mixture([mixture], [1]), "cannot hold another"),
        (lambda: sf.Mixture("ab", [1, 1]), "sources must be a list"),
    ):
        with pytest.raises(TypeError, match=advice):
            call()
    assert run("transform", *folders, "--weights", "1,1", "-o", tmp_path / "chunks") == 1
    assert "to a folder of its own" in capsys.readouterr().err


def test_a_stored_recipe_knows_its_sources_columns(tmp_path):
    recipe = sf.load_recipe(Path(__file__).parents[2] / "stored/recipes-v1/mixture-by-column")
    assert [own.actions for own in recipe._record.mixture.columns] == [("action",), ("actions",)]
    file = write(pa.table({"actions": [[0.0], [6.0]]}), tmp_path / "a.parquet")
    assert recipe.chunker(file)([0, 1])["actions"].ravel().tolist() == [-1, 1]


def test_a_stored_recipe_keeps_its_weights():
    recipe = sf.load_recipe(Path(__file__).parents[2] / "stored/recipes-v1/mixture.json")
    sources = [sf.Episodes([0, 1, 2, 3]), sf.Episodes([8])]
    assert recipe.stats["actions"].mean == 3.125
    report = sf.check_stats(sf.Mixture(sources, [1, 3]), recipe)
    assert not report.fits
    assert "made with weights=[3.0, 1.0]" in report.actions.problems[0]
    assert sf.check_stats(sf.Mixture(sources, [3, 1]), recipe).fits
