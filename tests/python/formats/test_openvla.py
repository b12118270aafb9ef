"""OpenVLA's file and convention, and flat files."""

import json
import pickle

import numpy as np
import pytest
import torch

import stepform as sf
from checkpoints_on_disk import summary, write_json
from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from stepform import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EPISODES = random_episodes((80, 70, 60))
EPISODES.actions[:, 1] = 0.5  # A constant, and one whose quantiles alone are equal.
EPISODES.actions[1:, 2] = 0
OUTPUTS = EPISODES.state[:, None]
ACTION = summary(EPISODES.actions) | {"mask": [True, True, True, False]}


def forward(x, fields):
    low, high, least, most = (np.array(fields[name]) for name in ("q01", "q99", "min", "max"))
    y = np.clip(2 * (x - low) / (high - low + 1e-8) - 1, -1, 1)
    return np.where(least == most, 0, np.where(fields.get("mask", True), y, x))


def inverse(y, fields):
    low, high = np.array(fields["q01"]), np.array(fields["q99"])
    return np.where(fields.get("mask", True), (y + 1) / 2 * (high - low) + low, y)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("data"), EPISODES)


@pytest.fixture
def file(tmp_path):
    datasets = {
        name: {"action": ACTION, "proprio": summary(state), "num_transitions": 210}
        for name, state in (("blind", 0 * EPISODES.state), ("feeling", EPISODES.state))
    }
    return write_json(tmp_path / "dataset_statistics.json", datasets)


def test_the_convention_takes_the_mask_of_the_statistics(file, put):
    stats, x = sf.load_stats(file, embodiment="blind")["actions"], EPISODES.actions
    normalizer = pickle.loads(pickle.dumps(sf.Normalizer(stats, "quantile", convention="openvla")))
    assert_close(sf._arrays.arrays.to_numpy(normalizer.normalize(put(x))), forward(x, ACTION))
    assert_close(nn.Unnormalize(normalizer)(torch.tensor(x)), inverse(x, ACTION))
    moments = sf.Normalizer(stats, convention="openvla", mask=[True] * 4)
    assert_close(moments.normalize(np.float64(x)), (x - stats.mean) / (stats.std + 1e-8))
    with pytest.raises(ValueError, match="have no min"):
        sf.Normalizer({"q01": [0], "q99": [0]}, "quantile", convention="openvla")


@pytest.mark.parametrize("name", ["blind", "feeling"])
def test_its_recipe(tmp_path, file, data, name):
    recipe = sf.load_recipe(file, embodiment=name, horizon=8)
    recipe.save(tmp_path / "saved.json")
    for each in (recipe, sf.load_recipe(tmp_path / "saved.json")):
        batch = each.chunker(data)([0])
        assert ("state" in batch) == (name == "feeling")
        assert_close(batch["actions"][0], forward(EPISODES.actions[:8], ACTION))
        assert_close(each.decode_actions(OUTPUTS), inverse(OUTPUTS, ACTION))
        assert sf.check_stats(data, each).fits
    assert run("check", data, "--stats", tmp_path, "--embodiment", name) == 0


def test_several_datasets_need_a_choice(file, data, capsys):
    assert run("check", data, "--stats", file) == 1
    assert "choose with --embodiment among blind, feeling" in capsys.readouterr().err


def test_a_mask_is_recorded_from_the_command_line(tmp_path, data):
    flags = ["--mode=quantile", "--convention=openvla", "--mask=0-2"]
    assert run("stats", data, *flags, "-o", tmp_path) == 0
    assert run("transform", data, "--recipe", tmp_path, "-o", tmp_path / "out") == 0
    assert_close(np.load(tmp_path / "out/actions.npy")[:, 0], forward(EPISODES.actions, ACTION))


def test_a_flat_file_is_of_the_actions(tmp_path, data):
    file = write_json(tmp_path / "flat.json", ACTION)
    assert list(sf.load_stats(file)) == ["actions"]
    assert sf.check_stats(data, file).fits
    with pytest.raises(sf.DataError, match=r"give mode .*; convention"):
        sf.load_recipe(file)
    recipe = sf.load_recipe(file, mode="quantile", convention="openvla")
    assert_close(recipe.decode_actions(OUTPUTS), inverse(OUTPUTS, ACTION))
    with pytest.raises(sf.DataError, match="nothing for embodiment to choose"):
        sf.load_stats(file, embodiment="arm")


def test_a_flat_file_of_deltas_leaves_the_state_as_it_is(tmp_path, data):
    moves = EPISODES.actions - EPISODES.state
    file = write_json(tmp_path / "flat.json", summary(moves))
    delta = ["--delta=0-3", "--accept=delta"]
    assert run("check", data, "--stats", file, *delta) == 0
    flags = [*delta, "--mode=quantile", "--convention=openvla", "-o", tmp_path / "out"]
    assert run("transform", data, "--stats", file, *flags) == 0
    assert_close(np.load(tmp_path / "out/actions.npy")[:, 0], forward(moves, summary(moves)))
    assert_close(np.load(tmp_path / "out/state.npy"), EPISODES.state)
    with pytest.raises(sf.DataError, match="how wide it is"):
        sf.load_recipe(file, mode="min_max", convention="gr00t", delta=[True])


def test_the_real_sample(real_data, random):
    folder = real_data / "data/stats/openvla"
    for name, entry in json.loads((folder / "dataset_statistics.json").read_text()).items():
        recipe = sf.load_recipe(folder, embodiment=name)
        x = random.normal(0, 0.1, (9, len(entry["action"]["mean"]))).astype("f4")
        assert_close(recipe.decode_actions(x[:, None])[:, 0], inverse(x, entry["action"]))
        state = x[:, :1].repeat(recipe._record.widths["state"], 1) if recipe.state is None else None
        batch = recipe.chunker(sf.Episodes(x, state))(range(9))
        assert_close(batch["actions"][:, 0], forward(x, entry["action"]))


def test_a_flat_files_mask_holds_under_any_convention(tmp_path):
    fields = {"mean": [1, 2], "std": [1, 1], "mask": [True, False]}
    file = write_json(tmp_path / "flat.json", fields)
    recipe = sf.load_recipe(file, mode="mean_std", convention="lerobot")
    assert_close(recipe.decode_actions(np.zeros((1, 2))), [[1, 0]])


def test_a_format_that_is_keyed_by_column_needs_the_data(file, data, tmp_path):
    recipe = sf.load_recipe(file, embodiment="feeling")
    with pytest.raises(ValueError, match=r"knows of no columns.*with_stats"):
        recipe.save(tmp_path / "saved", "lerobot")
    recipe.with_stats(recipe.stats, data).save(tmp_path / "saved", "lerobot")
    y = np.full((1, 4), 0.25)
    assert_close(sf.load_recipe(tmp_path / "saved").decode_actions(y), inverse(y, ACTION))


def test_a_base_models_config_has_statistics_until_it_is_tuned(tmp_path):
    config = {"model_type": "openvla", "norm_stats": {"base": {"action": ACTION}}}
    for path in (write_json(tmp_path / "config.json", config), tmp_path):
        assert_close(sf.load_recipe(path).decode_actions(OUTPUTS), inverse(OUTPUTS, ACTION))
    tuned = ACTION | {"q99": ACTION["q99"] + 1}
    write_json(tmp_path / "dataset_statistics.json", {"own": {"action": tuned}})
    assert_close(sf.load_recipe(tmp_path).decode_actions(OUTPUTS), inverse(OUTPUTS, tuned))


def renamed(prefix):
    return {name.replace("q", prefix): values for name, values in ACTION.items()}


@pytest.mark.parametrize(
    "entry",
    [
        {"action": ACTION | {"mask": [True] * 4}},
        {"action": ACTION, "state": summary(EPISODES.state)},
        {"action": renamed("p")},
    ],
)
def test_other_writers_of_its_file_need_a_mode(tmp_path, entry):
    write_json(tmp_path / "dataset_statistics.json", {"data": entry})
    with pytest.raises(sf.DataError, match=r"give mode .*; convention .*policy sets"):
        sf.load_recipe(tmp_path)
    recipe = sf.load_recipe(tmp_path, policy="openvla")
    fields = ACTION | {"mask": entry["action"]["mask"]}
    assert_close(recipe.decode_actions(OUTPUTS), inverse(OUTPUTS, fields))
    assert (recipe.state == ()) == ("state" not in entry)


@pytest.mark.parametrize("prefix", ["p", "quantile_"])
def test_other_names_of_quantiles(tmp_path, prefix):
    for top in (renamed(prefix), {"action": renamed(prefix)}):
        stats = sf.load_stats(write_json(tmp_path / "other.json", top))["actions"]
        assert_close([stats.q01, stats.q99], [ACTION["q01"], ACTION["q99"]])
