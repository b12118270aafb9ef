"""Statistics, data and a model's output that do not go together, on whichever way they meet."""

import copy
import dataclasses
import json
import pickle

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


def test_a_recorded_scaling_cannot_be_left_out(tmp_path):
    scaling = {"mode": "quantile", "convention": "lerobot", "per_timestamp": True, "mask": DELTA}
    trained, plain = sf.Recipe(horizon=8, **scaling).fit(ARM), sf.Recipe(horizon=8)
    trained.save(tmp_path)
    stats, y = sf.load_stats(tmp_path), np.ones((8, 4))
    for forgetful in (plain, pickle.loads(pickle.dumps(plain))):
        with pytest.raises(sf.DataError, match="mode='quantile', which this recipe leaves out"):
            forgetful.with_stats(stats, ARM)
    with pytest.raises(sf.DataError, match="per_timestamp=True, which"):
        sf.Recipe(horizon=8, mode="quantile", stats=stats)
    served = sf.Recipe(horizon=8, **scaling).with_stats(stats, ARM)
    assert_equal(served.decode_actions(y), trained.decode_actions(y))
    for chosen in (
        sf.Recipe(horizon=8, mode="mean_std", per_timestamp=False, mask=None),
        dataclasses.replace(trained, mode="mean_std"),
        sf.Recipe.for_policy("openpi/pi0", horizon=8),
    ):
        assert chosen.with_stats(stats, ARM).mode == "mean_std"


def test_no_batch_overflows_float16():
    large = sf.Episodes(1e5 * ARM.actions, 1e5 * ARM.state)
    identity = sf.Recipe(horizon=8, mode="identity", per_timestamp=True).fit(large)
    with pytest.raises(sf.DataError, match="column 0 of the actions of frame 0 is beyond 65,504"):
        identity.chunker(large, dtype="float16")
    with pytest.raises(sf.DataError, match="of the state of frame 0 is beyond 65,504"):
        sf.Chunker(large, 2, delta=[True] * 4, dtype="float16")
    assert np.isinf(
        identity.chunker(large, dtype="float16", accept="not_finite")([0])["state"]
    ).all()
    assert np.isfinite(sf.Recipe().fit(large).chunker(large, dtype="float16")([0])["state"]).all()
    near = sf.Episodes(10 * IN_MILLIMETRES.actions)
    assert np.isfinite(sf.Chunker(near, 1, dtype="float16")(range(200))["actions"]).all()


def test_a_chunker_judges_another_tools_file(tmp_path):
    stats = sf.compute_stats(ARM)["actions"]
    theirs = sf.NormStats(mean=stats.mean, std=stats.std, q01=stats.q01, q99=stats.q99)
    file = write_openpi(tmp_path / "norm_stats.json", actions=theirs)
    normalizer = sf.Normalizer(sf.load_stats(file)["actions"])
    assert sf.Chunker(ARM, 8, actions=normalizer)([0])["actions"].shape == (1, 8, 4)
    with pytest.raises(sf.DataError, match="other units"):
        sf.Chunker(IN_MILLIMETRES, 8, actions=normalizer)
    with pytest.raises(sf.DataError, match="wider than the data's 3 columns"):
        sf.Chunker(sf.Episodes(ARM.actions[:, 1:]), 8, actions=normalizer)


def test_statistics_of_deltas_keep_their_rate(tmp_path):
    fast, slow = (write_lerobot(tmp_path / name, ARM) for name in ("fast", "slow"))
    for folder, fps in ((fast, 30), (slow, 15)):
        info = folder / "meta/info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": fps}))
    chunk = {"horizon": 8, "delta": DELTA}
    stats = dict(sf.compute_stats(fast, **chunk))
    for use in (
        lambda data: sf.Recipe(**chunk).with_stats(stats, data),
        lambda data: sf.Chunker(
            sf.read_episodes(data), **chunk, actions=sf.Normalizer(stats["actions"])
        ),
    ):
        assert use(fast).horizon == 8
        with pytest.raises(sf.DataError, match=r"has 15 fps, and .* has 30"):
            use(slow)
    assert sf.Recipe(horizon=8).with_stats(dict(sf.compute_stats(fast)), slow).fps == 15


def test_a_state_is_added_to_stored_deltas_but_not_to_absolute_actions():
    undo = {"state": ARM.state[0], "delta": DELTA}
    with pytest.raises(sf.DataError, match="the state would count twice"):
        sf.Normalizer(sf.compute_stats(ARM)["actions"]).unnormalize(np.zeros(4), **undo)
    moves = sf.Episodes(ARM.actions - ARM.state, ARM.state)
    normalizer = sf.Normalizer(sf.compute_stats(moves)["actions"])
    commands = normalizer.unnormalize(normalizer.normalize(moves.actions[0]), **undo)
    assert_close(commands[:3], ARM.actions[0, :3], 1e-6)


def test_dimensions_are_picked_from_a_recipe_in_openpis_file(tmp_path):
    data = write_lerobot(tmp_path / "data", ARM, names=list("abcd"))
    whole, picked = (
        sf.Recipe(horizon=8, mask=[False]),
        sf.Recipe(["action/c", "action/a"], horizon=8, mask=None),
    )
    whole.fit(data).save(tmp_path / "s.json")
    served = picked.with_stats(sf.load_stats(tmp_path / "s.json"), data)
    found, expected = (recipe.chunker(data)([5]) for recipe in (served, picked.fit(data)))
    for role in ("actions", "state"):
        assert_close(found[role], expected[role])


def test_actions_that_are_not_scaled_need_no_statistics_by_step(tmp_path):
    data = write_lerobot(tmp_path / "data", ARM)
    write_modality(data, {"arm": (0, 3), "hand": (3, 4)})
    recipe = sf.Recipe(horizon=8, mode="identity", per_timestamp=True)
    recipe.fit(data).save(tmp_path / "out", "gr00t")
    served = recipe.with_stats(sf.load_stats(tmp_path / "out"), data)
    assert_equal(served.chunker(data)([0])["actions"][0], ARM.actions[:8])
