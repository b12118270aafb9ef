import dataclasses
import json
import pickle
import shlex
from contextlib import nullcontext

import numpy as np
import pytest

import reference
import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot, write_modality
from reference import assert_close, assert_equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["pan", "lift", "elbow", "grip"]
DELTA = [True, True, True]
FLAGS = ["--horizon=6", "--delta=0-2", "--mode=quantile", "--per-timestamp"]


@pytest.fixture
def episodes():
    episodes = random_episodes([90, 2, 70, 40])
    return sf.Episodes(100 * episodes.actions, 100 * episodes.state, episodes.offsets)


@pytest.fixture
def data(tmp_path, episodes):
    return write_lerobot(tmp_path / "data", episodes, "v3.0", names=NAMES, state_names=NAMES)


@pytest.fixture
def recipe(data):
    return sf.Recipe(horizon=6, delta=DELTA, mode="quantile", per_timestamp=True, pad_to=8).fit(
        data
    )


def test_from_a_dataset_to_commands(recipe, data, episodes, tmp_path, device, put):
    recipe.save(tmp_path / "assets")
    served = sf.load_recipe(tmp_path / "assets")
    assert served == recipe == pickle.loads(pickle.dumps(served))
    assert (served.actions, served.state) == (("action",), ("observation.state",))
    assert served.stats["actions"].mean.shape == (4,)

    batch = recipe.chunker(data, device=device)(np.arange(episodes.num_frames))
    chunks, _ = reference.chunks(episodes, 6, delta=DELTA)
    expected = reference.normalize(chunks, recipe.stats["actions"], "quantile", per_timestamp=True)
    assert_close(batch["actions"], reference.padded(expected, 8))
    assert_equal(served.encode_state(put(episodes.state)), batch["state"])
    commands = served.decode_actions(batch["actions"], episodes.state)
    assert_close(commands, reference.chunks(episodes, 6)[0], magnitude=np.abs(chunks).max())


def test_decoded_chunks_are_a_real_robots_recorded_actions(real_data, tmp_path):
    g1 = real_data / "data/lerobot/g1"
    assert run("stats", g1, "--horizon=50", "--delta=0-13", *FLAGS[2:], "-o", tmp_path) == 0
    recipe, episodes = sf.load_recipe(tmp_path), sf.read_episodes(g1)
    frames = np.arange(0, episodes.num_frames, 7)
    commands = recipe.decode_actions(recipe.chunker(g1)(frames)["actions"], episodes.state[frames])
    assert_close(commands, np.float64(sf.Chunker(episodes, 50)(frames)["actions"]))


def test_a_recipe_is_a_frozen_value(data):
    delta = [True, False]
    recipe = sf.Recipe("action", horizon=np.int64(3), delta=delta)
    delta[1] = True
    assert {recipe} == {sf.Recipe(["action"], None, 3, delta=np.array([True, False]))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        recipe.horizon = 4
    assert recipe.fit(data).stats.keys() == {"actions", "state"}
    for use in (lambda: recipe.chunker(data), lambda: recipe.encode_state(np.zeros(4))):
        with pytest.raises(ValueError, match="use the one that `fit` returns"):
            use()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "minmax"}, "mode must be one of mean_std, quantile, min_max"),
        ({"edge": "pad"}, "edge must be one of"),
        ({"quantiles": (0.9, 0.1)}, "a low and a high one"),
        ({"clip": 0}, "clip must be more than 0"),
        ({"pad_to": 0}, "pad_to must be from 1"),
        ({"delta": [0, 1]}, "one boolean per dimension"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.Recipe(**options)


def test_an_unknown_option_is_named(data):
    with pytest.raises(TypeError, match="there is no option 'horizon'"):
        sf.Recipe().fit(data, horizon=3)


@pytest.mark.parametrize(
    ("y", "state", "message"),
    [
        ((6, 8), None, "relative to the state"),
        ((6, 8), (8,), "not encoded or padded"),
        ((6, 8), (3,), "has width 4"),
        ((6, 3), (4,), "the actions have width 4"),
        ((8,), (4,), "must be chunks"),
        ((5, 8), (5, 4), "give one state"),
    ],
)
def test_serving_refuses_what_would_give_wrong_commands(recipe, y, state, message):
    with pytest.raises(ValueError, match=message):
        recipe.decode_actions(np.zeros(y, "f4"), state and np.zeros(state, "f4"))


@pytest.mark.parametrize(("given", "result"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8")])
def test_commands_are_never_in_half_precision(recipe, random, given, result):
    y, state = random.normal(size=(2, 3, 8)).astype(given), random.normal(size=(2, 4))
    commands = recipe.decode_actions(y, state)
    expected = reference.unnormalize(y[..., :4], recipe.stats["actions"], "quantile", True)
    expected[..., :3] += state[:, None, :3]
    assert commands.dtype == result
    assert_close(commands, expected, magnitude=500)


def test_a_recipe_of_arrays_without_a_state(episodes, tmp_path):
    actions = sf.Episodes(episodes.actions)
    recipe = sf.Recipe(horizon=2, mode="min_max", clip=0.5).fit(actions)
    recipe.save(tmp_path)
    assert abs(sf.load_recipe(tmp_path).chunker(actions)(range(200))["actions"]).max() == 0.5
    with pytest.raises(ValueError, match="has no state"):
        recipe.encode_state(np.zeros(4))
    with pytest.raises(ValueError, match="was fitted to widths"):
        recipe.chunker(episodes)
    with pytest.raises(ValueError, match="name their columns"):
        recipe.save(tmp_path, "lerobot")
    sf.Recipe("torque").fit(actions).save(tmp_path / "named", "lerobot")
    assert list(sf.load_stats(tmp_path / "named")) == ["torque"]


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_every_format_gives_the_recipe_back(data, episodes, format):
    write_modality(data, action={"arm": (0, 3), "grip": (3, 4)})
    options = {"horizon": 6, "delta": DELTA, "edge": "drop", "per_timestamp": format != "lerobot"}
    recipe = sf.Recipe(**options, min_spread=1e-4).fit(data)
    accept = ["trainer_file"] * (format != "openpi")  # GR00T pools the gripper's steps.
    with pytest.raises(sf.DataError, match="trainer_file") if accept else nullcontext():
        recipe.save(data, format)
    recipe.save(data, format, accept=accept)
    assert sf.load_recipe(data) == recipe
    assert sf.check_stats(data).fits
    assert sf.check_stats(data, sf.load_stats(data), **options).fits
    if format != "openpi":
        saved = json.loads((data / "meta/stats.json").read_text())
        assert saved.keys() - {"__fingerprints__"} == {"action", "observation.state"}
        assert sf.load_recipe(data / "meta/stats.recipe.json") == recipe
        sf.load_recipe(data).save(data.parent / "copy", format)
        assert sf.load_stats(data.parent / "copy") == sf.load_stats(data)
    if format == "gr00t":
        assert saved["action"]["max"] == episodes.actions.max(axis=0).tolist()


def test_a_format_that_cannot_say_all_of_it_is_refused(recipe, tmp_path):
    with pytest.raises(sf.DataError, match="would pool the steps: use the openpi format"):
        recipe.save(tmp_path, "lerobot")
    with pytest.raises(sf.DataError, match=r"modality\.json"):
        recipe.save(tmp_path / "other", "gr00t")


def change(file, edit):
    document = json.loads(file.read_text())
    edit(document)
    file.write_text(json.dumps(document, sort_keys=True))


@pytest.mark.parametrize("format", ["openpi", "lerobot"])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda r: r.update(version=3), "newer stepform, since it is of version 3"),
        (lambda r: r["options"].update(warp=3), "newer stepform, since it has the option 'warp'"),
        (lambda r: r["options"].update(mode="os:system"), "damaged: mode must be one of"),
        (lambda r: r["options"].update(horizon="6"), "damaged: horizon must be an integer"),
        (lambda r: r["options"].pop("delta"), "damaged: it lacks 'delta'"),
        (lambda r: r["options"].update(delta=None), "damaged: its columns, its chunk"),
        (lambda r: r.update(prepare=3), "damaged: prepare must be text"),
        (lambda r: r.pop("layout"), "damaged: it lacks 'layout'"),
        (lambda r: r.update(covers=[]), "damaged"),
        (lambda r: r["covers"][0].update(checksum="0"), "stale"),
    ],
)
def test_a_recipe_that_cannot_be_trusted_is_refused(data, tmp_path, format, edit, message):
    sf.Recipe(delta=DELTA).fit(data).save(tmp_path / "x.json", format)
    change(max(tmp_path.glob("x.*json")), lambda document: edit(document["stepform_recipe"]))
    with pytest.raises(sf.DataError, match=message):
        sf.load_recipe(tmp_path / "x.json")
    with pytest.raises(sf.DataError, match=message):
        sf.load_stats(tmp_path / "x.json")
    stats = sf.load_stats(tmp_path / "x.json", accept=["unknown_statistics"])
    assert stats["actions"].mean.shape == (4,)


def test_a_recipe_goes_stale_with_its_own_numbers_only(data):
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    change(data / "meta/stats.json", lambda document: document.update(camera={"mean": [1]}))
    assert sf.load_recipe(data).horizon == 1
    change(data / "meta/stats.json", lambda document: document["action"]["q99"].reverse())
    with pytest.raises(sf.DataError, match=r"stale: .* in stats\.json have changed"):
        sf.load_recipe(data)


def test_a_recipes_own_statistics_cannot_be_edited_and_its_scaling_can(data):
    sf.Recipe().fit(data).save(data, "lerobot")
    file = data / "meta/stats.recipe.json"
    change(file, lambda document: document["stepform_recipe"]["options"].update(clip=3))
    assert sf.load_recipe(data).clip == 3
    change(file, lambda document: document["norm_stats"]["actions"]["mean"].reverse())
    with pytest.raises(sf.DataError, match="its own statistics have been edited"):
        sf.load_recipe(data)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [({"dimension_names": ["pan"]}, "4 values, but names for 1"), ({"shape": [-4]}, "have shape")],
)
def test_a_damaged_column_in_a_recipe_is_refused(data, edit, problem):
    sf.Recipe().fit(data).save(data, "lerobot")
    file = data / "meta/stats.recipe.json"
    change(file, lambda document: document["stepform_recipe"]["layout"]["actions"][0].update(edit))
    with pytest.raises(sf.DataError, match=f"damaged: column 'action' .*{problem}"):
        sf.load_recipe(data)


@pytest.mark.parametrize("start", [-(2**40), 3])
def test_a_damaged_group_in_a_recipe_gives_no_statistics(data, start):
    write_modality(data, {"arm": (0, 2), "hand": (2, 4)})
    sf.write_stats(data, data, format="lerobot")
    file = data / "meta/stats.recipe.json"
    change(file, lambda top: top["stepform_recipe"]["layout"]["groups"][0].update(start=start))
    with pytest.raises(sf.DataError, match="no key for column 'action/arm'"):
        sf.Recipe(actions=["action/arm"]).with_stats(sf.load_stats(data), data)


@pytest.mark.parametrize("edit", [list.clear, lambda parts: parts[0].update(rows=[[-9, 1]])])
def test_damaged_parts_in_a_recipe_are_refused(data, edit):
    write_modality(data, {"arm": (0, 2), "hand": (2, 4)})
    recipe = sf.Recipe(horizon=2, delta=["arm"], mode="min_max", accept="delta")
    sf.write_stats(data, data, recipe, format="gr00t")
    file = data / "meta/stats.recipe.json"
    change(file, lambda document: edit(document["stepform_recipe"]["parts"]["actions"]))
    with pytest.raises(sf.DataError, match="damaged: the 'parts' of the actions"):
        sf.load_recipe(data).chunker(data)


def test_no_recipe_and_two_recipes(data):
    sf.save_stats({"actions": sf.NormStats(mean=[0], std=[1])}, data)
    with pytest.raises(sf.DataError, match="there is no recipe here"):
        sf.load_recipe(data)
    for format in ("openpi", "lerobot"):
        assert run("stats", data, f"--format={format}", "-o", data) == 0
    with pytest.raises(sf.DataError, match="each have a recipe"):
        sf.load_recipe(data)
    with pytest.raises(sf.DataError, match=r"norm_stats\.json and .*meta/stats\.json each"):
        sf.load_stats(data)


def test_the_commands_take_the_recipe_in_place_of_flags(recipe, data, tmp_path, capsys):
    assert run("stats", data, *FLAGS, "--pad-to=8", "--pad-stats", "-o", tmp_path) == 0
    assert sf.load_stats(tmp_path)["actions"].mean.shape == (8,)
    assert sf.load_recipe(tmp_path) == recipe
    assert run("check", data, "--recipe", tmp_path) == 0
    assert run("transform", data, "--recipe", tmp_path, "-o", tmp_path / "a") == 0
    assert (
        run("transform", data, "--stats", tmp_path, *FLAGS, "--pad-to=8", "-o", tmp_path / "b") == 0
    )
    shapes = sf.write_chunks(data, tmp_path / "c", recipe)
    assert shapes[tmp_path / "c/actions.npy"] == (202, 6, 8)
    for folder in "abc":
        written = np.load(tmp_path / folder / "actions.npy")
        assert_equal(written, recipe.chunker(data)(np.arange(202))["actions"])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("command", ["check", "transform"])
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--delta=0-1", "made with --delta 0-2, but used with --delta 0-1"),
        ("--state-index=1,0,2", "made with no --state-index, but used with --state-index 1,0,2"),
        ("--first-step=-1", "made with --first-step 0, but used with --first-step -1"),
        ("--hold-window=2", "made with --hold-window 1, but used with --hold-window 2"),
        ("--mode=min_max", None),
        ("--clip=2", None),
        ("--state=action", "made with --state observation.state, but used with --state action"),
        ("--horizon=4", None),
    ],
)
def test_flags_that_contradict_the_recipe(data, tmp_path, capsys, command, flag, message):
    assert run("stats", data, *FLAGS, "-o", tmp_path) == 0
    output = ["-o", tmp_path / "out"] * (command == "transform")
    for given in (["--stats", tmp_path, *FLAGS], ["--recipe", tmp_path]):
        status = run(command, data, *given, flag, *output, "--accept=delta,held_rows")
        assert status == (0 if not message else 1 if output else 3)
        assert not message or f"norm_stats.json: {message}" in "".join(capsys.readouterr())


def test_a_chunker_knows_statistics_of_another_chunk(episodes, recipe, tmp_path):
    recipe.save(tmp_path)
    for stats in (sf.compute_stats(episodes, horizon=6, delta=DELTA), sf.load_stats(tmp_path)):
        normalizer = pickle.loads(pickle.dumps(sf.Normalizer(stats["actions"])))
        sf.Chunker(episodes, 4, delta=[*DELTA, False], state_index=range(4), actions=normalizer)
        with pytest.raises(
            sf.DataError, match="with delta on dimensions 0-2, but used with delta=None"
        ):
            sf.Chunker(episodes, 6, actions=normalizer)
        with pytest.raises(sf.DataError, match="with horizon=6, but used with horizon=7"):
            sf.Chunker(episodes, 7, delta=DELTA, actions=normalizer)


def test_a_changed_recipe_keeps_its_statistics_honest(recipe, data, tmp_path):
    dataclasses.replace(recipe, mode="mean_std", horizon=3).save(tmp_path)
    assert (sf.load_recipe(tmp_path).mode, sf.load_recipe(tmp_path).horizon) == ("mean_std", 3)
    absolute = dataclasses.replace(recipe, delta=None)
    for use in (lambda: absolute.chunker(data), lambda: absolute.save(tmp_path)):
        with pytest.raises(sf.DataError, match=r"but used with delta=None.*fit again"):
            use()
    clipped = dataclasses.replace(sf.load_recipe(tmp_path), clip=0.5)
    assert abs(clipped.chunker(data)(range(200))["actions"]).max() == 0.5


def flip(actions, state):
    return -actions, state


def test_prepare_is_recorded_by_name_and_never_run(data, tmp_path):
    sf.Recipe().fit(data, prepare=flip).save(tmp_path)
    recipe = sf.load_recipe(tmp_path)
    assert sf.check_stats(data, recipe, prepare=flip).fits
    with pytest.raises(
        sf.DataError, match="prepare='test_recipe:flip', but used with prepare=None"
    ):
        recipe.chunker(data)


def test_episodes_remember_their_prepare(data, episodes):
    prepared = sf.read_episodes(data, prepare=flip)
    for fitted_to, used in ((prepared, data), (data, prepared)):
        with pytest.raises(sf.DataError, match="prepare='test_recipe:flip'"):
            sf.Recipe().fit(fitted_to).chunker(used)
    sf.Recipe().fit(prepared).chunker(episodes)  # Nothing is known of arrays.


def test_another_order_of_joints_is_put_right(recipe, data, episodes, tmp_path):
    turned = sf.Episodes(episodes.actions[:, ::-1], episodes.state, episodes.offsets)
    other = write_lerobot(tmp_path / "other", turned, names=NAMES[::-1], state_names=NAMES)
    chunker = recipe.chunker(sf.read_episodes(other))
    assert_equal(chunker([5])["actions"], recipe.chunker(data)([5])["actions"])


def test_statistics_from_elsewhere(data, episodes, stats, random, tmp_path):
    wide = {f: reference.padded(v, 8) for f, v in vars(stats).items()}
    theirs = {"actions": sf.NormStats(**wide), "state": wide}
    plain = sf.Recipe(horizon=6, delta=[True], pad_to=8, accept=["large_state"])
    with pytest.raises(ValueError, match="give them to `with_stats`"):
        dataclasses.replace(plain, stats=theirs).encode_state(np.zeros(4))
    y, state = random.normal(size=(6, 32)), random.normal(size=4)
    expected = reference.unnormalize(y[:, :4], stats) + state * [1, 0, 0, 0]
    plain.with_stats(theirs, data).save(tmp_path)
    for served in (plain.with_stats(theirs, episodes), sf.load_recipe(tmp_path)):
        assert_close(served.decode_actions(y, state), expected)
        assert_close(served.encode_state(state)[:4], reference.normalize(state, stats))
        assert served.chunker(data)([0])["actions"].shape == (1, 6, 8)


def test_gr00ts_own_files_serve(data, episodes, tmp_path):
    write_modality(data, {"arm": (0, 3), "grip": (3, 4)}, {"grip": (0, 1), "arm": (1, 4)})
    assert run("stats", data, "--format=gr00t", "--horizon=6", "-o", data) == 0
    (data / "meta/stats.recipe.json").unlink()
    recipe = sf.Recipe(horizon=6, delta=DELTA, mode="quantile", convention="gr00t")
    recipe = recipe.with_stats(sf.load_stats(data), data)
    assert (recipe.per_timestamp, recipe.state_index) == (True, (1, 2, 3))
    y = recipe.chunker(data)(np.arange(80))["actions"]
    commands = recipe.decode_actions(y, episodes.state[:80])
    assert_close(commands[..., :3], reference.chunks(episodes, 6)[0][:80, :, :3], magnitude=1000)


@pytest.mark.parametrize(
    ("delta", "format"),
    [(None, "openpi"), (None, "lerobot"), (None, "gr00t"), (["arm"], "openpi"), (["arm"], "gr00t")],
)
def test_gr00ts_own_files_still_fit_once_saved(tmp_path, random, delta, format):
    # Short episodes that rise, so that the statistics of chunks are far from those of frames.
    rising = np.arange(200)[:, None] % 10 + random.normal(size=(2, 200, 4)) / 5
    data = write_lerobot(tmp_path / "data", sf.Episodes(*rising, np.arange(0, 201, 10)))
    write_modality(data, *[{"arm": (0, 3), "grip": (3, 4)}] * 2)
    assert run("stats", data, "--format=gr00t", "--horizon=6", "-o", data) == 0
    (data / "meta/stats.recipe.json").unlink()
    recipe = sf.Recipe(horizon=6, delta=delta, edge="drop", convention="gr00t")
    first = recipe = recipe.with_stats(sf.load_stats(data), data)
    for folder in (tmp_path / "once", tmp_path / "twice"):
        recipe.save(folder, format)
        recipe = sf.load_recipe(folder)
        assert sf.check_stats(data, recipe).fits
        assert_equal(recipe.chunker(data)([3])["actions"], first.chunker(data)([3])["actions"])
    assert not sf.check_stats(data, recipe, episodes=[0], tolerance=0.01).fits


def test_a_matrix_column_serves_from_lerobots_file(tmp_path, random):
    data = write({"action": random.normal(size=(50, 2, 3)).tolist()}, tmp_path / "a.parquet")
    sf.write_stats(data, tmp_path / "s.json", format="lerobot")
    (tmp_path / "s.recipe.json").unlink()
    recipe = sf.Recipe(horizon=4).with_stats(sf.load_stats(tmp_path / "s.json"), data)
    commands = recipe.decode_actions(recipe.chunker(data)([0])["actions"])
    assert_close(commands[0], sf.read_episodes(data).actions[:4])
    recipe.save(tmp_path / "again.json", "lerobot")
    assert sf.load_stats(tmp_path / "again.json")["action"].count == 50


def test_another_column_of_a_recorded_file(data):
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    recipe = sf.Recipe(state="index", mode="mean_std").with_stats(sf.load_stats(data), data)
    assert (
        recipe.encode_state(np.float32([100.5]))
        == recipe.chunker(data)([0, 201])["state"].sum()
        == 0
    )


def test_computed_statistics_remember_their_delta(data, tmp_path):
    stats = sf.compute_stats(data, horizon=4, delta=DELTA)
    for use in (
        lambda: sf.Recipe(horizon=4).with_stats(stats, data).decode_actions(np.zeros((4, 4))),
        lambda: sf.Recipe(horizon=4, stats=stats).chunker(data),
    ):
        with pytest.raises(
            sf.DataError, match="with delta on dimensions 0-2, but used with delta=None"
        ):
            use()
    assert not sf.check_stats(data, stats, delta=None).fits


def test_deltas_that_are_added_by_name_pair_by_name(episodes, tmp_path):
    data = write_lerobot(tmp_path / "a", episodes, names=NAMES, state_names=NAMES[::-1])
    recipe = sf.Recipe(delta=["lift"]).fit(data)
    for delta in (["pan", "lift"], [True, True]):
        assert dataclasses.replace(recipe, delta=delta).fit(data).stats == (
            sf.Recipe(delta=[True, True], state_index=[3, 2]).fit(data).stats
        )
    turned = sf.Episodes(episodes.actions, episodes.state[:, ::-1], episodes.offsets)
    other = write_lerobot(tmp_path / "b", turned, names=NAMES, state_names=NAMES)
    assert recipe.fit(sf.read_episodes(other)).stats == recipe.stats


def test_a_linked_file_keeps_its_recipe(data, tmp_path):
    assert run("stats", data, "--format=lerobot", "--delta=0", "-o", tmp_path / "real.json") == 0
    (data / "meta/stats.json").symlink_to(tmp_path / "real.json")
    assert sf.load_recipe(data).delta == (True,)


def test_the_mended_file_keeps_what_flags_cannot_say(recipe, data, episodes, tmp_path, capsys):
    recipe.save(tmp_path)
    write_lerobot(data, sf.Episodes(9 * episodes.actions, episodes.state, episodes.offsets), "v3.0")
    assert run("check", data, "--recipe", tmp_path) == 3
    assert run(*shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    assert repr(sf.load_recipe(tmp_path)) == repr(recipe)
    assert sf.load_stats(tmp_path)["actions"].mean.shape == (4,)


def test_other_quantiles_are_used_and_checked(data, episodes, tmp_path):
    assert run("stats", data, "--mode=quantile", "--quantiles=0.1,0.9", "-o", tmp_path) == 0
    recipe = sf.load_recipe(tmp_path)
    assert np.mean(np.abs(recipe.encode_state(episodes.state)) > 1) == pytest.approx(0.2, abs=0.01)
    report = sf.check_stats(data, recipe)
    assert report.fits
    assert report.state.dimensions[0].outside == pytest.approx(0.2, abs=0.01)


def test_the_report_is_what_the_command_prints(recipe, data, tmp_path, capsys):
    recipe.save(tmp_path)
    assert run("check", data, "--recipe", tmp_path, "--json") == 0
    assert json.loads(capsys.readouterr().out) == sf.check_stats(data, recipe).to_dict()


def test_the_correlation_is_that_of_the_file(data, tmp_path):
    recipe = sf.Recipe(horizon=3, delta=DELTA, pad_to=5)
    assert sf.write_stats(data, tmp_path, recipe, correlation=True) == {
        tmp_path / "norm_stats.json": ["actions", "state"]
    }
    stored = sf.load_recipe(tmp_path).stats["actions"].action_correlation_cholesky
    assert_equal(stored, sf.compute_correlation(data, recipe))
    assert np.shape(stored) == (15, 15)
