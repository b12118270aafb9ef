"""Statistics, data and a model's output that do not go together, on whichever way they meet."""

import copy

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write_lerobot, write_modality, write_openpi
from reference import assert_close, assert_equal
from stepform.transforms import Normalize

WAVES = np.sin(np.outer(np.arange(201), [0.05, 0.07, 0.09, 0.11]))
JOINTS = np.float32(WAVES + np.array([1, -2, 3, 4]))
ARM = sf.Episodes(JOINTS[1:], JOINTS[:-1])
IN_MILLIMETRES = sf.Episodes(1000 * ARM.actions, 1000 * ARM.state)
DELTA = [True] * 3


def as_another_tools(stats):
    return {role: sf.NormStats(mean=own.mean, std=own.std) for role, own in stats.items()}


def test_another_tools_absolute_statistics_are_not_served_as_deltas(tmp_path):
    recipe = sf.Recipe(horizon=8, delta=DELTA)
    absolute = as_another_tools(sf.compute_stats(ARM))
    with pytest.raises(sf.DataError, match="are of absolute actions"):
        recipe.with_stats(absolute, ARM)

    options = {"policy": "openpi/pi0", "horizon": 8, "delta": DELTA}
    file = write_openpi(tmp_path / "norm_stats.json", **absolute)
    with pytest.raises(sf.DataError, match="are of absolute actions"):
        sf.load_recipe(file, **options)
    assert sf.load_recipe(file, **options, accept=["unknown_statistics"]).delta
    write_openpi(file, **as_another_tools(recipe.fit(ARM).stats))
    assert sf.load_recipe(file, **options).delta


def test_statistics_in_other_units_are_refused_wherever_they_meet_data(tmp_path):
    stats = sf.compute_stats(ARM)
    for data in (IN_MILLIMETRES, write_lerobot(tmp_path, IN_MILLIMETRES)):
        with pytest.raises(sf.DataError, match="other units"):
            sf.Recipe().with_stats(stats, data)
    for role in ("actions", "state"):
        with pytest.raises(sf.DataError, match=f"of the {role} .* other units"):
            sf.Chunker(IN_MILLIMETRES, 1, **{role: sf.Normalizer(stats[role])})


def test_statistics_keep_their_joints_in_a_plain_dict(tmp_path):
    data = write_lerobot(tmp_path / "data", ARM, names=list("abcd"))
    swapped = write_lerobot(tmp_path / "swapped", ARM, names=list("bacd"))
    stats = dict(sf.compute_stats(data))
    assert sf.Recipe().with_stats(stats, data).action_names == tuple("abcd")
    with pytest.raises(sf.DataError, match="the statistics have a, b, c, d"):
        sf.Recipe().with_stats(stats, swapped)


def test_a_normalizer_of_deltas_serves_only_those():
    normalizer = sf.Normalizer(sf.compute_stats(ARM, horizon=8, delta=DELTA)["actions"])
    y = sf.Chunker(ARM, 8, delta=DELTA, actions=normalizer)([0])["actions"][0]
    commands = normalizer.unnormalize(y, state=ARM.state[0], delta=[*DELTA, False])
    assert_close(commands, ARM.actions[:8], 1e-6)
    with pytest.raises(sf.DataError, match="made with delta on dimensions 0-2"):
        normalizer.unnormalize(y, state=ARM.state[0], delta=[*DELTA, True])
    with pytest.raises(sf.DataError, match="the state has the statistics of relative actions"):
        sf.Chunker(ARM, 8, delta=DELTA, actions=normalizer, state=normalizer)
    with pytest.raises(sf.DataError, match="a stored column's statistics"):
        sf.Chunker(ARM, 8, delta=DELTA, actions=sf.Normalizer(sf.compute_stats(ARM)["state"]))


def test_a_recipes_numbers_change_only_in_a_copy():
    recipe = sf.Recipe().fit(ARM)
    with pytest.raises(ValueError, match="read-only"):
        recipe.stats["actions"].std[3] = 1
    with pytest.raises(TypeError, match="cannot be changed"):
        recipe.stats["actions"].std = np.ones(4)
    changed = copy.deepcopy(dict(recipe.stats))
    changed["actions"].mean[3] = 5
    assert sf.Recipe().with_stats(changed, ARM).decode_actions(np.zeros((1, 4)))[0, 3] == 5


def test_a_flat_chunk_is_not_taken_for_one_padded_step():
    recipe = sf.Recipe(horizon=8).fit(ARM)
    torch, nn = pytest.importorskip("torch"), pytest.importorskip("stepform.nn")
    for decode in (recipe.decode_actions, nn.DecodeActions(recipe)):
        for shape in [(32,), (1, 32)]:
            with pytest.raises(sf.DataError, match="one flat row"):
                decode(torch.zeros(shape))
        assert decode(torch.zeros(8, 32)).shape == (8, 4)


@pytest.mark.parametrize("keys", [("actions", "state"), ("action", "observation.state")])
def test_a_drop_in_leaves_no_role_raw_under_its_other_name(keys):
    stats = dict(zip(keys, (sf.NormStats(mean=[1], std=[1]) for _ in keys), strict=True))
    result = Normalize(stats)({"action": np.ones(1), "state": np.ones(1)})
    assert_equal(np.concatenate([*result.values()]), [0, 0])


def test_picked_groups_have_the_whole_state_by_default(tmp_path):
    write_modality(write_lerobot(tmp_path, ARM), {"arm": (0, 3), "hand": (3, 4)})
    picked = ["action/hand", "action/arm"]
    recipe = sf.Recipe(actions=picked, horizon=8, delta=["arm"], mode="identity").fit(tmp_path)
    batch = recipe.chunker(tmp_path)([0])
    assert_equal(batch["state"][0], ARM.state[0])
    assert_equal(batch["actions"][0, :, 1:], (ARM.actions[:8] - ARM.state[0])[:, :3])
