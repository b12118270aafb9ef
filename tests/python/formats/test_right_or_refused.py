"""Statistics files that would give a trainer, or stepform itself, wrong numbers."""

import dataclasses
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot, write_modality, write_openpi
from reference import assert_close, assert_equal

EPISODES = random_episodes([60, 20, 90, 40])
COLUMNS = {"actions": "action", "state": "observation.state"}
DELTA = [True] * 3


def read(file):
    return json.loads(file.read_text())


@pytest.fixture
def data(tmp_path):
    root = write_lerobot(tmp_path / "data", EPISODES)
    write_modality(root, {"arm": (0, 3), "grip": (3, 4)})
    return root


def transformed(data, *flags):
    assert run("transform", data, *flags, "-o", data.parent / "chunks") == 0
    return np.load(data.parent / "chunks/actions.npy")


def batch(recipe, data):
    return recipe.chunker(data)(range(EPISODES.num_frames))["actions"]


@pytest.mark.parametrize("format", ["openpi", "lerobot"])
@pytest.mark.parametrize("writer", ["stats", "save_stats", "save_stats of a dict"])
def test_what_is_left_out_comes_from_the_record(data, tmp_path, format, writer):
    file, stats = tmp_path / "s.json", sf.compute_stats(data, horizon=3, delta=DELTA)
    if writer == "stats":
        assert run("stats", data, "--horizon=3", "--delta=0-2", "--format", format, "-o", file) == 0
    else:
        given = stats if writer == "save_stats" else dict(stats)
        sf.save_stats(given, file, format=format, keys=COLUMNS if format == "lerobot" else None)
    expected = batch(sf.Recipe(horizon=3, delta=DELTA).fit(data), data)
    assert_equal(transformed(data, "--stats", file), expected)
    assert_equal(transformed(data, "--stats", file, "--clip=1"), expected.clip(-1, 1))
    assert_equal(batch(sf.load_recipe(file), data), expected)
    with pytest.raises(sf.DataError, match="made with delta on dimensions 0-2"):
        sf.Recipe(horizon=3).with_stats(sf.load_stats(file), data)


@pytest.mark.parametrize("format", ["openpi", "lerobot"])
def test_a_save_never_leaves_a_stale_recipe(data, tmp_path, stats, format):
    file, keys = tmp_path / "s.json", COLUMNS if format == "lerobot" else None
    sf.Recipe(delta=DELTA).fit(data).save(file, format)
    sf.save_stats({"state": stats}, file, format=format, keys=keys)
    assert sf.load_recipe(file).delta == tuple(DELTA)
    assert_equal(sf.load_recipe(file).stats["state"].mean, stats.mean)
    sf.save_stats({"actions": stats}, file, format=format, keys=keys)
    assert_equal(sf.load_stats(file)["actions"].mean, stats.mean)
    with pytest.raises(sf.DataError, match="there is no recipe here"):
        sf.load_recipe(file)


def test_absolute_statistics_serve_any_horizon_but_no_delta(data, capsys):
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    assert_equal(
        transformed(data, "--stats", data, "--horizon=9")[:, :1], transformed(data, "--stats", data)
    )
    arguments = ["transform", data, "--stats", data, "--delta=0", "-o", data.parent / "out"]
    assert run(*arguments) == 1
    assert "made with no --delta, but used with --delta 0" in capsys.readouterr().err
    (data / "meta/stats.recipe.json").unlink()
    assert run(*arguments) == 1
    assert "a dataset's own statistics are of absolute actions" in capsys.readouterr().err
    assert not (data.parent / "out").exists()
    assert run(*arguments, "--accept=unknown_statistics") == 0


def test_wider_statistics_are_refused(data, tmp_path):
    wide = sf.NormStats(mean=np.ones(5), std=np.ones(5))
    stats = sf.load_stats(write_openpi(tmp_path / "s.json", actions=wide, state=wide))
    with pytest.raises(sf.DataError, match="wider than the data's 4 columns"):
        sf.Recipe().with_stats(stats, data)


@pytest.mark.parametrize("how", ["item", "update", "union", "spread"])
def test_statistics_that_are_assigned_are_used(data, how):
    sf.write_stats(data, data, format="lerobot")
    stats, new = sf.load_stats(data), {"actions": sf.NormStats(mean=[7] * 4, std=[1] * 4)}
    if how == "item":
        stats["actions"] = new["actions"]
    elif how == "update":
        stats.update(new)
    else:
        stats = stats | new if how == "union" else {**stats, **new}
    recipe = sf.Recipe().with_stats(pickle.loads(pickle.dumps(stats)), data)
    assert_equal(recipe.decode_actions(np.zeros(4)), np.full(4, 7.0))
    with pytest.raises(TypeError, match="cannot be changed"):
        recipe.stats["actions"] = new["actions"]


@pytest.mark.parametrize("delta", [None, ["arm"]])
@pytest.mark.parametrize("mode", ["mean_std", "quantile"])
def test_a_gr00t_recipe_is_refitted_as_it_was_counted(data, tmp_path, delta, mode):
    sf.write_stats(data, data, sf.Recipe(horizon=16, delta=delta), format="gr00t")
    recipe = dataclasses.replace(sf.load_recipe(data), mode=mode, convention="gr00t")
    expected = batch(sf.load_recipe(data, mode=mode, convention="gr00t"), data)
    recipe.save(tmp_path / "saved.json")
    sf.write_stats(data, tmp_path / "written.json", recipe)
    recipe.fit(data).save(tmp_path / "again", "gr00t")
    for each in (
        recipe,
        *(sf.load_recipe(tmp_path / n) for n in ("saved.json", "written.json", "again")),
    ):
        assert_equal(batch(each, data), expected)
        assert_equal(batch(each.fit(data), data), expected)
        assert sf.check_stats(data, each).fits


def test_python_writes_the_gr00t_files_that_the_command_does(data, tmp_path):
    assert run("stats", data, "--format=gr00t", "--horizon=16", "-o", tmp_path / "a") == 0
    sf.write_stats(data, tmp_path / "b", sf.Recipe(horizon=16, mode=None), format="gr00t")
    for file in (tmp_path / "a/meta").iterdir():
        assert read(file) == read(tmp_path / "b/meta" / file.name)
    arm = sf.load_recipe(tmp_path / "a", delta=["arm"])
    exact = sf.compute_stats(data, horizon=16, delta=DELTA, edge="drop")["actions"]
    assert_equal(arm.stats["actions"].per_timestamp_std[:, :3], exact.per_timestamp_std[:, :3])
    assert_equal(transformed(data, "--stats", tmp_path / "a", "--delta=arm"), batch(arm, data))


def test_a_groups_name_blocks_no_delta(data):
    write_modality(data, {"eef_position": (0, 3), "ee_gripper": (3, 4)})
    keys = sf.write_stats(data, data, sf.Recipe(horizon=2, delta=[True] * 4), format="gr00t")
    assert keys[data / "meta/stats.json"][-2:] == ["eef_position", "ee_gripper"]


@pytest.mark.parametrize(
    "options",
    [
        {"episodes": [0]},
        {"max_frames": 70},
        {"prepare": lambda actions, state: (-actions, state)},
        {"starts": lambda actions, _: actions[:, 0] > 0},
    ],
    ids=lambda options: min(options),
)
def test_gr00ts_file_is_of_all_the_frames_as_they_are(data, options):
    with pytest.raises(sf.DataError, match=f"GR00T trusts this file.*{min(options)}"):
        sf.write_stats(data, data, format="gr00t", **options)
    with pytest.raises(sf.DataError, match="GR00T trusts this file"):
        sf.Recipe().fit(data, **options).save(data, "gr00t")
    assert not (data / "meta/stats.json").exists()
    sf.write_stats(data, data, format="gr00t", accept=["trainer_file"], **options)
    assert sf.load_recipe(data).accept == ("trainer_file",)


def test_a_datasets_own_file_is_of_absolute_actions(data, tmp_path):
    recipe = sf.Recipe(delta=DELTA).fit(data)
    for save in (
        lambda path: sf.write_stats(data, path, recipe, format="lerobot"),
        lambda path: recipe.save(path, "lerobot"),
        lambda path: sf.save_stats(recipe.stats, path, format="lerobot", keys=COLUMNS),
    ):
        with pytest.raises(sf.DataError, match=r"dataset's own file.*another folder"):
            save(data)
        save(tmp_path / "other")
    assert not (data / "meta/stats.json").exists()


def test_one_key_cannot_hold_both_roles(data, tmp_path):
    recipe = sf.Recipe("observation.state", horizon=4, delta=DELTA, accept=["delta"])
    with pytest.raises(sf.DataError, match="one key for it: use the openpi format"):
        sf.write_stats(data, tmp_path / "out", recipe, format="lerobot")
    with pytest.raises(sf.DataError, match="one key for it"):
        recipe.fit(data).save(tmp_path / "out", "lerobot")


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_padding_is_only_recorded_unless_it_is_asked_for(data, format):
    for flags, width in (([], 4), (["--pad-stats"], 32)):
        assert run("stats", data, "--format", format, "--pad-to=32", *flags, "-o", data) == 0
        assert sf.load_stats(data)["actions"].mean.shape == (width,)
        assert sf.load_recipe(data, mode="mean_std").encode_state(np.zeros(4)).shape == (32,)


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_a_trainers_file_has_the_range_of_a_rarely_used_gripper(tmp_path, format):
    data = write({"action": np.float32(np.arange(2000) % 200 == 0)}, tmp_path / "a.parquet")
    sf.write_stats(data, tmp_path / "s.json", sf.Recipe(mode="quantile"), format=format)
    stats = sf.load_stats(tmp_path / "s.json")["actions"]
    assert (stats.q01, stats.q99) == (0, 1)
    sf.write_stats(data, tmp_path / "s.json", format=format)
    for recipe in (sf.load_recipe(tmp_path / "s.json"), sf.Recipe().fit(data)):
        with pytest.raises(sf.DataError, match="dimension 0 of the actions moves so rarely"):
            dataclasses.replace(recipe, mode="quantile").chunker(data)
        switched, one = dataclasses.replace(recipe, mode="quantile"), np.ones((1, 1))
        for use, argument in (
            (switched.encode_actions, one),
            (switched.decode_actions, one),
            (switched.save, tmp_path / "switched.json"),
        ):
            with pytest.raises(sf.DataError, match="moves so rarely"):
                use(argument)
    trained = sf.Recipe(mode="quantile").with_stats(sf.load_stats(tmp_path / "s.json"), data)
    assert abs(trained.decode_actions(one).item()) < 1e-5
    flags = ["--stats", tmp_path / "s.json", "--mode=quantile", "-o", tmp_path / "out"]
    assert (run("transform", data, *flags), run("transform", data, *flags, "--clip=1")) == (1, 0)


@pytest.mark.parametrize("horizon", [1, 16])
def test_lerobot_v21_reads_the_new_numbers(data, horizon):
    for file in data.glob("data/*/*"):
        table = pq.read_table(file)
        write(table.append_column("reward", pa.array([np.nan] * len(table))), file)
    old = dict.fromkeys(("min", "max", "mean", "std", "count"), (5,))
    camera = {name: [[[1]]] * 3 for name in old} | {"count": [2]}
    keys = {"action": old, "reward": old, "observation.image": camera}
    file = data / "meta/episodes_stats.jsonl"
    file.write_text(
        "".join(json.dumps({"episode_index": n, "stats": keys}) + "\n" for n in range(4))
    )
    (data / "meta/stats.json").write_text(json.dumps(keys))
    before = file.read_text()
    sf.write_stats(data, data, sf.Recipe(horizon=horizon), format="lerobot")

    pooled, whole = sf.load_stats(file), sf.load_stats(data)
    assert pooled.keys() == whole.keys()
    assert "reward" not in whole
    for key in whole:
        for name in ("min", "max", "mean", "std"):
            assert_close(getattr(pooled[key], name), getattr(whole[key], name))
    second = json.loads(file.read_text().splitlines()[1])["stats"]
    assert (second["observation.image"], second["index"]["min"]) == (camera, [60])
    assert_close(np.array(second["observation.state"]["mean"]), EPISODES.state[60:80].mean(0, "f8"))
    assert file.with_suffix(".jsonl.bak").read_text() == before


def robot(root, order, named_by="names", scale=1):
    """EPISODES, with the joints a, b, c and d stored in this order."""
    places = ["abcd".index(joint) for joint in order]
    actions, state = (scale * values[:, places] for values in (EPISODES.actions, EPISODES.state))
    names = list(order) if named_by == "names" else None
    write_lerobot(root, sf.Episodes(actions, state, EPISODES.offsets), "v3.0", names, names)
    if named_by == "groups":
        write_modality(root, {joint: (place, place + 1) for place, joint in enumerate(order)})
    return root


@pytest.mark.parametrize("named_by", ["names", "groups"])
@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
def test_a_datasets_own_file_has_its_own_joint_order(tmp_path, format, named_by):
    first, second = (robot(tmp_path / order, order, named_by) for order in ("abcd", "badc"))
    for save in (
        lambda: sf.write_stats([first, second], second, format=format),
        lambda: sf.Recipe().fit(first).save(second, format),
        lambda: sf.save_stats(sf.compute_stats(first), second, format=format, keys=COLUMNS),
    ):
        with pytest.raises(sf.DataError, match="joints of the actions in another order"):
            save()
    assert not (second / "meta/stats.json").exists()
    sf.write_stats([second, first], second, format=format)
    assert_equal(sf.load_stats(second)["action"].max, EPISODES.actions.max(0)[[1, 0, 3, 2]])


def test_a_datasets_own_file_has_its_own_joints(tmp_path):
    other = write_lerobot(tmp_path / "other", EPISODES, names=list("wxyz"))
    with pytest.raises(sf.DataError, match=r"w, x, y, z.*a, b, c, d.*other_joints"):
        sf.write_stats(robot(tmp_path / "data", "abcd"), other, format="lerobot")


@pytest.mark.parametrize("named_by", ["names", "groups"])
def test_a_file_with_no_recipe_has_the_joints_of_its_dataset(tmp_path, named_by):
    first, second = (robot(tmp_path / order, order, named_by) for order in ("abcd", "badc"))
    sf.write_stats(first, first, format="lerobot")
    (first / "meta/stats.recipe.json").unlink()
    expected, stats = transformed(first, "--stats", first), sf.load_stats(first)
    assert_equal(transformed(second, "--stats", first), expected)
    assert_equal(batch(sf.Recipe(stats=pickle.loads(pickle.dumps(stats))), second), expected)
    assert_equal(batch(sf.Recipe().with_stats(stats, second), second), expected)
    assert sf.check_stats(second, first).fits


@pytest.mark.parametrize("has_recipe", [True, False])
@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
@pytest.mark.parametrize(
    ("named_by", "joints"), [("names", "ca"), ("names", "dcba"), ("groups", "db")]
)
def test_picked_dimensions_take_their_own_statistics(
    tmp_path, named_by, joints, format, has_recipe
):
    first, second = (robot(tmp_path / order, order, named_by) for order in ("abcd", "badc"))
    sf.write_stats(first, first, format=format)
    if not has_recipe:
        (first / "meta/stats.recipe.json").unlink()
    columns = {"actions": [f"action/{joint}" for joint in joints], "state": ["state/b"]}
    expected = sf.Recipe(**columns).fit(first).chunker(first)(range(9))
    for data in (first, second):
        recipe = sf.Recipe(**columns).with_stats(sf.load_stats(first), data)
        recipe.save(tmp_path / "saved.json")
        for each in (recipe, sf.load_recipe(tmp_path / "saved.json")):
            for role in columns:
                assert_close(each.chunker(data)(range(9))[role], expected[role])
        assert sf.check_stats(data, first, **columns).fits


def test_nothing_is_picked_from_statistics_of_deltas(tmp_path):
    data, file = robot(tmp_path / "data", "abcd"), tmp_path / "s.json"
    sf.write_stats(data, file, sf.Recipe(delta=[True]), format="lerobot")
    recipe = sf.Recipe(["action/b", "action/a"], ["state/b", "state/a"], delta=[True])
    with pytest.raises(sf.DataError, match="no key for column 'action/b'"):
        recipe.with_stats(sf.load_stats(file), data)


def test_a_column_called_actions_has_absolute_statistics_too(tmp_path):
    columns = {"actions": EPISODES.actions[:60].tolist(), "state": EPISODES.state[:60].tolist()}
    data, file = write(columns, tmp_path / "a.parquet"), tmp_path / "s.json"
    sf.write_stats(data, file, format="lerobot")
    (tmp_path / "s.recipe.json").unlink()
    with pytest.raises(sf.DataError, match="own statistics are of absolute actions"):
        sf.Recipe(delta=DELTA).with_stats(sf.load_stats(file), data)


def test_a_state_in_other_units_is_not_trained_on(data, tmp_path):
    recipe, large = sf.Recipe().fit(data), robot(tmp_path / "large", "abcd", scale=10_000)
    for use in (
        lambda: recipe.chunker(large),
        lambda: recipe.chunker(sf.read_episodes(large)),
        lambda: sf.write_chunks(large, tmp_path / "out", recipe),
    ):
        with pytest.raises(sf.DataError, match=r"state 0 .*encodes to .*units.*large_state"):
            use()
    assert abs(recipe.chunker(large, accept="large_state")([0])["state"]).max() > 1000
    clipped = dataclasses.replace(recipe, clip=5)
    assert abs(clipped.chunker(large, accept="large_state")([0])["state"]).max() == 5


@pytest.mark.parametrize("scale", [57.3, 1 / 57.3])
def test_degrees_do_not_go_with_radians(data, tmp_path, scale):
    recipe, other = sf.Recipe(clip=5).fit(data), robot(tmp_path / "other", "abcd", scale=scale)
    for use in (
        lambda: recipe.chunker(other),
        lambda: sf.write_chunks(other, tmp_path / "out", recipe),
        lambda: sf.compute_stats([data, other]),
        lambda: sf.compute_stats(sf.read_episodes([data, other])),
        lambda: sf.compute_stats(sf.Mixture([data, other], [1, 1]), memory=4000),
    ):
        with pytest.raises(sf.DataError, match=r"most dimensions .*other units.*large_state"):
            use()
    assert sf.compute_stats([data, other], accept="large_state")["state"].count == 420
    odd = robot(tmp_path / "odd", "abcd", scale=np.float32([scale, 1, 1, 1]))
    assert recipe.chunker(odd)([0])["actions"].shape == (1, 1, 4)


def test_gr00ts_file_has_the_numbers_of_the_recipe_that_saved_it(tmp_path):
    data, out = robot(tmp_path / "data", "abcd", "groups"), tmp_path / "out"
    recipe = sf.Recipe(horizon=3, stride=3)
    with pytest.raises(sf.DataError, match=r"counts each frame once.*format='gr00t'"):
        recipe.fit(data).save(out, "gr00t")
    fitted = dataclasses.replace(recipe, format="gr00t").fit(data)
    fitted.save(out)
    assert_equal(batch(recipe.with_stats(sf.load_stats(out), data), data), batch(fitted, data))


@pytest.mark.parametrize("format", ["gr00t", "gr00t_n16"])
def test_the_remedy_keeps_gr00ts_format(tmp_path, format):
    data, out = robot(tmp_path / "data", "abcd", "groups"), tmp_path / "out"
    sf.write_stats(data, out, sf.Recipe(), format=format)
    for stats in (out, sf.load_recipe(out)):
        assert sf.check_stats(data, stats).remedy.format == format


def test_the_state_that_was_fitted_is_never_too_large():
    state = np.float32(np.arange(1000) % 5 == 0)[:, None]
    episodes = sf.Episodes(state, state)
    stats = sf.NormStats(q01=[0], q99=[1e-4], min=[0], max=[1])
    recipe = sf.Recipe(mode="quantile").with_stats({"actions": stats, "state": stats}, episodes)
    assert recipe.chunker(episodes)([0])["state"].item() > 1000


def test_absolute_chunks_are_saved_for_gr00t(data, tmp_path):
    recipe = sf.Recipe(horizon=8, accept=["trainer_file"]).fit(data)
    recipe.save(data, "gr00t")
    assert sf.load_recipe(data) == recipe
    assert_close(sf.load_stats(data)["action"].mean, np.float64(EPISODES.actions).mean(0))
    pooled = sf.Recipe(horizon=8, delta=DELTA, edge="drop").fit(data)
    with pytest.raises(sf.DataError, match="scales relative groups step by step"):
        pooled.save(tmp_path / "other", "gr00t")


@pytest.mark.parametrize(
    ("kept", "has_rate"),
    [
        (lambda actions: slice(None, None, 3), False),
        (lambda actions: np.arange(2 * len(actions)) // 2, False),
        (lambda actions: slice(5, None), True),
        (lambda actions: actions[:, 0] > -0.5, True),
    ],
    ids=["thinned", "doubled", "trimmed", "filtered"],
)
def test_a_recipe_that_resamples_has_no_fps(data, tmp_path, kept, has_rate):
    info = data / "meta/info.json"
    info.write_text(json.dumps(read(info) | {"fps": 30}))

    def prepare(actions, state):
        return actions[kept(actions)], state[kept(actions)]

    for recipe in (
        sf.Recipe().fit(data, prepare=prepare),
        sf.Recipe().fit(pickle.loads(pickle.dumps(sf.read_episodes(data, prepare=prepare)))),
    ):
        recipe.save(tmp_path / "s.json")
        assert recipe.fps == sf.load_recipe(tmp_path / "s.json").fps == (30 if has_rate else None)
