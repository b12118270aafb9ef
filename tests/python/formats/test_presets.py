"""Presets, and statistics that name no mode."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from stepform._formats import PRESETS
from stepform.nn import DecodeActions

EPISODES = random_episodes((80, 70, 60))
Y = np.full((3, 4), 0.5, np.float32)
ARM = ["--horizon=3", "--delta=0-2", "--accept=delta"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_lerobot(tmp_path_factory.mktemp("data"), EPISODES)
    groups = {"arm": {"start": 0, "end": 3}, "hand": {"start": 3, "end": 4}}
    (folder / "meta/modality.json").write_text(json.dumps({"action": groups, "state": groups}))
    return folder


def test_each_preset_is_a_recipe_with_a_source_and_a_row_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/trainers.md").read_text()
    for name, preset in PRESETS.items():
        recipe = sf.Recipe.for_policy(name, horizon=2, delta=[True])
        assert preset["source"]
        row = f"| `{name}` | `{recipe.format}` | `{recipe.mode}` | `{recipe.convention}` |"
        assert row in manual or name.startswith("lerobot/")


def test_options_replace_a_presets():
    recipe = sf.Recipe.for_policy("gr00t/n1.7", clip=None, horizon=8)
    assert (recipe.mode, recipe.clip, recipe.horizon, recipe.pad_to) == ("quantile", None, 8, 132)
    assert pickle.loads(pickle.dumps(recipe)).format == "gr00t"
    with pytest.raises(ValueError, match=r"one of openpi/pi0, .*not 'pi05'"):
        sf.Recipe.for_policy("pi05")


@pytest.mark.parametrize("name", ["openpi/pi05", "gr00t/n1.5", "gr00t/n1.7", "openvla"])
@pytest.mark.parametrize("is_relative", [False, True])
def test_the_flag_and_the_call_give_the_same_commands(tmp_path, data, name, is_relative):
    flags = ARM if is_relative else ARM[:1]
    assert run("stats", data, "--for", name, *flags, "-o", tmp_path / "flag") == 0
    delta = [True] * 3 if is_relative else None
    fitted = sf.Recipe.for_policy(name, horizon=3, delta=delta, accept=["delta"]).fit(data)
    fitted.save(tmp_path / "call")
    files = [sorted(f.name for f in (tmp_path / way).rglob("*")) for way in ("flag", "call")]
    assert {*files[0]} - {"relative_stats.json"} == {*files[1]} - {"relative_stats.json"}
    assert ("norm_stats.json" in files[0]) == (fitted.format == "openpi")
    state = EPISODES.state[5]
    for way in ("flag", "call"):
        loaded = sf.load_recipe(tmp_path / way)
        assert np.array_equal(loaded.decode_actions(Y, state), fitted.decode_actions(Y, state))
        assert np.array_equal(loaded.encode_state(state), fitted.encode_state(state))
        assert run("check", data, "--recipe", tmp_path / way) == 0


@pytest.mark.parametrize("name", ["gr00t/n1.5", "gr00t/n1.6"])
def test_older_gr00ts_get_only_the_fields_that_they_can_read(tmp_path, data, name):
    assert run("stats", data, "--format=lerobot", "-o", tmp_path) == 0
    for preset in ("gr00t/n1.7", name):
        assert run("stats", data, "--for", preset, *ARM, "-o", tmp_path) == 0
    for file in ("stats.json", "relative_stats.json"):
        for fields in json.loads((tmp_path / "meta" / file).read_text()).values():
            assert "mean" in fields
            assert "count" not in fields
    assert run("check", data, "--recipe", tmp_path) == 0


def test_gr00t_counts_arrays_as_it_does_files():
    options = {"horizon": 3, "delta": [True] * 3, "accept": ["delta"]}
    recipe = sf.Recipe.for_policy("gr00t/n1.7", **options).fit(EPISODES)
    starts = [t for a, b in zip((0, 80, 150), (80, 150, 210), strict=True) for t in range(a, b - 2)]
    moves = np.stack([EPISODES.actions[t : t + 3] - EPISODES.state[t] for t in starts])
    highest = moves.max(0)
    highest[:, 3] = np.quantile(EPISODES.actions[:, 3], 0.99)
    np.testing.assert_allclose(recipe.decode_actions(Y * 2, np.zeros(4)), highest, 1e-5)


@pytest.mark.parametrize("writer", ["openpi", "lerobot", "save_stats", "write_stats"])
def test_statistics_with_no_mode_are_not_served(tmp_path, data, writer):
    if writer == "save_stats":
        sf.save_stats(sf.compute_stats(data, horizon=3), tmp_path)
    elif writer == "write_stats":
        sf.write_stats(data, tmp_path)
    else:
        assert run("stats", data, "--horizon=3", "--format", writer, "-o", tmp_path) == 0
    recipe = sf.load_recipe(tmp_path)
    recipe.save(tmp_path / "again.json")
    for each in (
        recipe,
        pickle.loads(pickle.dumps(recipe)),
        sf.load_recipe(tmp_path / "again.json"),
    ):
        for serve in (
            lambda r: r.decode_actions(Y[:1]),
            lambda r: r.encode_state(Y),
            DecodeActions,
        ):
            with pytest.raises(sf.DataError, match=r"neither --mode nor --for.*openpi/pi05"):
                serve(each)

    stats = recipe.stats["actions"]
    pi05 = sf.load_recipe(tmp_path, policy="openpi/pi05").decode_actions(Y[:1])
    np.testing.assert_allclose(pi05[0], 0.75 * (stats.q99 - stats.q01) + stats.q01, 1e-5, 1e-5)
    told = dataclasses.replace(recipe, mode="mean_std")
    np.testing.assert_allclose(
        told.decode_actions(Y[:1])[0], stats.mean + stats.std / 2, 1e-5, 1e-5
    )
    assert np.array_equal(recipe.chunker(data)([0])["actions"], told.chunker(data)([0])["actions"])


def test_a_mode_that_was_given_is_kept_by_a_new_fit(tmp_path, data):
    assert run("stats", data, "--mode=mean_std", "-o", tmp_path / "a") == 0
    assert run("stats", data, "--recipe", tmp_path / "a", "-o", tmp_path / "b") == 0
    assert sf.load_recipe(tmp_path / "b").mode == "mean_std"


def test_a_preset_leaves_nothing_of_another(tmp_path, data):
    assert run("stats", data, "--for=gr00t/n1.5", "--clip=2", "-o", tmp_path) == 0
    recipe = sf.load_recipe(tmp_path, policy="openpi/pi0_fast")
    assert recipe.clip is None
    assert recipe.encode_state(Y).shape == Y.shape


@pytest.mark.parametrize(
    ("mode", "clip", "expected"),
    [
        ("min_max", None, [1.4, 0]),
        ("quantile", None, [1, 0.7]),
        ("quantile", 2.2, [1.4, 0.7]),
        ("mean_std", None, [1.2, 0.7]),
    ],
)
def test_gr00t_n15s_formulas(put, mode, clip, expected):
    stats = dict.fromkeys(("min", "q01", "mean"), (0, 3)) | dict.fromkeys(("max", "q99"), (100, 3))
    normalizer = sf.Normalizer(stats | {"std": [100, 0]}, mode, convention="gr00t_n15", clip=clip)
    to_numpy = sf._arrays.arrays.to_numpy
    y = normalizer.normalize(put(np.float32([[120, 0.7]])))
    np.testing.assert_allclose(to_numpy(y)[0], expected, 1e-6)
    x = normalizer.unnormalize(put(np.float32([[1.2, 0.7]])))
    np.testing.assert_allclose(to_numpy(x)[0], [120 if mode == "mean_std" else 110, 3], 1e-6)
