"""A recipe's four calls on the host, its plain values, and its one table of options."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from reference import assert_close, assert_equal
from stepform import _core

MANUAL = Path(__file__).parents[3] / "docs/recipes.md"


@pytest.fixture
def episodes(random):
    """The state's last dimension is constant."""
    state = np.cumsum(random.normal(0, 0.02, (300, 3)), 0)
    state[:, 2] = 0.5
    return sf.Episodes(state + random.normal(0, 0.01, state.shape), state, [0, 100, 300])


@pytest.fixture
def recipe(episodes):
    return sf.Recipe(horizon=4, delta=[True, True], per_timestamp=True, pad_to=5).fit(episodes)


def test_keywords_and_the_manual_follow_the_table():
    table, manual = _core.option_table(), MANUAL.read_text()
    keywords = {f.name for f in dataclasses.fields(sf.Recipe)} - {"stats", "format"}
    assert keywords == {r.name for r in table}
    assert _core.Options().values == sf.Recipe()._options.values
    assert "".join(f"| `{r.name}` | {r.usual} | {r.meaning} |\n" for r in table) in manual
    assert "".join(f"| `{name}` | {claim} |\n" for name, claim in _core.causes().items()) in manual


def test_each_call_undoes_its_twin(recipe, episodes):
    batch, state = recipe.chunker(episodes)([0, 150]), episodes.state[[0, 150]]
    chunks = np.stack([episodes.actions[:4], episodes.actions[150:154]])
    assert_equal(recipe.encode_actions(chunks, state), batch["actions"])
    assert_equal(recipe.encode_state(state), batch["state"])
    assert_close(recipe.decode_actions(batch["actions"], state), chunks)
    assert_close(recipe.decode_state(batch["state"]), state)


def test_a_chunk_may_start_at_a_step_and_is_cut_at_the_horizon(recipe, episodes, random):
    y, state = random.normal(size=(50, 5)).astype("f4"), episodes.state[0]
    whole = recipe.decode_actions(y, state)
    assert whole.shape == (4, 3)
    assert_equal(recipe.decode_actions(y[3:], state, step=3), whole[3:])
    assert_close(recipe.encode_actions(whole[1:], state, step=1)[:, :3], y[1:4, :3], 100)
    with pytest.raises(ValueError, match="step must be from 0 to 3"):
        recipe.decode_actions(y, state, step=4)


@pytest.mark.parametrize("convention", ["openpi", "lerobot", "gr00t", "openvla"])
@pytest.mark.parametrize("mode", ["mean_std", "quantile", "min_max"])
def test_values_that_are_no_commands(episodes, convention, mode):
    recipe = sf.Recipe(horizon=2, mode=mode, convention=convention, clip=1).fit(episodes)
    for bad in (np.nan, np.inf, -np.inf):
        for dtype in ("f2", "f4", "f8"):
            with pytest.raises(sf.DataError, match=r"command\[1, 2\] is .*model's output"):
                recipe.decode_actions(np.array([[0, 0, 0], [0, 0, bad]], dtype))
        for dimension in (0, 2):
            with pytest.raises(sf.DataError, match="state holds NaN or infinity"):
                recipe.encode_state(np.where(np.arange(3) == dimension, bad, 0.5))
    with pytest.raises(sf.DataError, match="not int64"):
        recipe.decode_actions(np.zeros((2, 3), np.int64))
    assert (
        recipe.encode_state(np.float32([0, 0, 0.51]))[2]
        == recipe.encode_state(episodes.state)[0, 2]
    )


def test_a_batch_of_single_steps_is_not_cut_as_padding(episodes):
    recipe = sf.Recipe().fit(episodes)
    for call in (recipe.decode_actions, recipe.encode_actions):
        with pytest.raises(sf.DataError, match="give a batch a step axis"):
            call(episodes.actions[:8])
        assert call(episodes.actions[:8, None]).shape == (8, 1, 3)


def test_a_state_of_nan_makes_no_command(recipe):
    with pytest.raises(sf.DataError, match="or the state holds NaN"):
        recipe.decode_actions(np.zeros((4, 3)), [0, np.nan, 0])


def test_a_history_is_not_taken_for_a_state_at_each_step(episodes):
    recipe = sf.Recipe(horizon=4, delta=[True]).fit(episodes)
    with pytest.raises(sf.DataError, match="give one state"):
        recipe.decode_actions(np.zeros((2, 4, 3)), np.zeros((2, 4, 3)))


def test_a_state_in_other_units_is_refused(recipe, tmp_path):
    millimetres = np.float32([900, 0, 0.5])
    with pytest.raises(sf.DataError, match=r"state\[0\] encodes to .*units.*large_state"):
        recipe.encode_state(millimetres)
    with pytest.raises(sf.DataError, match=r"state\[1, 0\] encodes to"):
        recipe.decode_actions(np.zeros((2, 4, 3)), np.stack([millimetres / 1000, millimetres]))
    assert dataclasses.replace(recipe, clip=5).encode_state(millimetres)[0] == 5
    assert (
        dataclasses.replace(recipe, state_mode="identity").encode_state(9 * millimetres)[0] == 8100
    )
    dataclasses.replace(recipe, accept=["large_state"]).save(tmp_path)
    assert sf.load_recipe(tmp_path).encode_state(millimetres)[0] > 1000


def test_only_known_causes_can_be_accepted():
    with pytest.raises(ValueError, match="and not 'all'"):
        sf.Recipe(accept=["all"])


def test_plain_values(recipe, episodes):
    plain = recipe.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    y, state = np.ones((4, 5), "f4"), episodes.state[0]
    for again in (sf.Recipe.from_dict(plain), pickle.loads(pickle.dumps(recipe))):
        assert again == recipe
        assert_equal(again.decode_actions(y, state), recipe.decode_actions(y, state))
    unfitted = sf.Recipe(horizon=3, delta=["elbow"], relative=[sf.Angle(4)])
    assert sf.Recipe.from_dict(json.loads(json.dumps(unfitted.to_dict()))) == unfitted
    assert (unfitted.fps, recipe.fps, recipe.action_names, recipe.state_names) == (None,) * 4
    for key in ("version", "options", "widths", "layout"):
        with pytest.raises(sf.DataError, match=f"lacks '{key}'"):
            sf.Recipe.from_dict({name: v for name, v in plain.items() if name != key})


def test_the_rate_and_the_names(real_data, tmp_path):
    data = real_data / "data/lerobot/g1"
    info = json.loads((data / "meta/info.json").read_text())
    sf.Recipe().fit(data, episodes=[0]).save(tmp_path)
    recipe = sf.load_recipe(tmp_path)
    assert recipe.fps == info["fps"]
    assert list(recipe.action_names) == np.ravel(info["features"]["action"]["names"]).tolist()
    assert len(recipe.state_names) == recipe.stats["state"].mean.size
