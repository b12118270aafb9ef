"""openpi's checkpoints. tests/peers/test_openpi.py has openpi itself write and serve them."""

import json
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from checkpoints_on_disk import edit_json, summary, write_json
from commands import run
from datasets_on_disk import random_episodes, write_lerobot

EPISODES = random_episodes((80, 70, 60))
STATS = {"actions": summary(EPISODES.actions), "state": summary(EPISODES.state)}
STORED = Path(__file__).parents[2] / "stored/openpi-checkpoint-v1"


def test_the_assets_are_found_and_the_config_is_asked_for(tmp_path):
    step = tmp_path / "run/999"
    write_json(step / "assets/lab/arm/norm_stats.json", {"norm_stats": STATS})
    with pytest.raises(sf.DataError, match="name one of the checkpoints in it: 999"):
        sf.load_recipe(tmp_path / "run")
    with pytest.raises(sf.DataError, match=r"give mode .*; horizon .*; delta"):
        sf.load_recipe(step)
    recipe = sf.load_recipe(step, policy="openpi/pi05", horizon=2, delta=[True])
    state = EPISODES.state[3]
    highest = STATS["actions"]["q99"] + 1e-6 + state * [1, 0, 0, 0]
    np.testing.assert_allclose(recipe.decode_actions(np.ones((2, 32)), state), [highest] * 2, 1e-6)

    write_json(step / "assets/trossen/norm_stats.json", {"norm_stats": STATS})
    with pytest.raises(sf.DataError, match=r"several asset ids: .* among lab/arm, trossen"):
        sf.load_stats(step)
    data = write_lerobot(tmp_path / "data", EPISODES)
    flags = [
        "--recipe",
        step,
        "--embodiment=lab/arm",
        "--for=openpi/pi0",
        "--horizon=1",
        "--delta=",
    ]
    assert run("check", data, *flags) == 0
    assert run("stats", data, *flags, "-o", tmp_path / "again") == 0


def test_a_stored_checkpoint_of_with_recipe_opens(tmp_path):
    recipe = sf.load_recipe(STORED)
    assert (recipe.per_timestamp, recipe.delta, recipe.horizon) == (True, (True,), 2)
    commands = recipe.decode_actions(np.ones((2, 32)), np.float32([10, 0]))
    np.testing.assert_allclose(commands, [[10, 6.93], [11, 7]], 1e-5, 1e-5)
    assert sf.load_stats(STORED) == recipe.stats

    top = json.loads((STORED / "assets/arm/stepform/norm_stats.json").read_text())
    file = write_json(tmp_path / "norm_stats.json", top)
    edit_json(file, lambda top: [fields["mean"].pop() for fields in top["norm_stats"].values()])
    with pytest.raises(sf.DataError, match=r"norm_stats\.json: this is not valid JSON"):
        sf.load_recipe(file)
