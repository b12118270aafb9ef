"""Data that contradicts its options is refused by every entry point, and good data is not."""

import functools
import json
import pickle

import numpy as np
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import table_of, write, write_lerobot
from reference import assert_close, assert_equal

TIME = np.linspace(0, 20, 400)[:, None]
JOINTS = np.sin(TIME * [1, 1.3, 1.7] + [0, 1, 2]) + np.array([0, 2, -1])
TURN = 2 * np.pi


def following(actions):
    """Episodes whose state is the action before."""
    return sf.Episodes(actions[1:], actions[:-1])


def wrap(angle, turn=TURN):
    return (angle + turn / 2) % turn - turn / 2


def pose(rotation):
    return following(np.hstack([JOINTS, rotation]))


EULER = np.hstack([wrap(TIME), JOINTS[:, :1], JOINTS[:, :1] / 2])
QUATERNION = sf.convert_rotation(EULER, "euler_xyz", "quat_wxyz")
MOTION = np.diff(JOINTS, axis=0)
PRESSES = (np.arange(100) % 10 == 3)[:, None] * [0.0, 1]
STILL = 0.9 + 1e-3 * np.sin(TIME * [5, 7])
DOWNWARD = sf.convert_rotation(
    np.hstack([np.pi + 0.3 * np.sin(TIME), 0 * TIME, 1.4 + 0 * TIME]), "euler_xyz", "rotvec"
)
ALL = {"delta": [True] * 3}
RADIANS, DEGREES = ({"relative": [sf.Pose(0, "euler_xyz", degrees=d)]} for d in (False, True))
ANGLE = {"relative": [sf.Angle(0)]}

MISFITS = {
    "swapped": (sf.Episodes(JOINTS, JOINTS[:, ::-1]), ALL, "delta", r"state_index=\[2, 1, 0\]"),
    "shifted": (sf.Episodes(JOINTS, np.hstack([TIME, JOINTS])), ALL, "delta", r"\[1, 2, 3\]"),
    "pose elsewhere": (
        sf.Episodes(np.hstack([JOINTS, EULER / 9]), np.hstack([TIME / 9, JOINTS, EULER / 9])),
        RADIANS,
        "delta",
        "state_at=1",
    ),
    "deltas": (sf.Episodes(MOTION, JOINTS[:-1]), ALL, "delta", "a delta or a velocity already"),
    "scaled deltas": (sf.Episodes(20 * MOTION, JOINTS[:-1]), ALL, "delta", "already"),
    "degrees of state": (sf.Episodes(JOINTS, np.degrees(JOINTS)), ALL, "delta", "57.3 times"),
    "millimetres": (sf.Episodes(1000 * JOINTS, JOINTS), ALL, "delta", "other units"),
    "still, in degrees": (
        sf.Episodes(STILL[:, :1], np.degrees(STILL[:, 1:])),
        {"delta": [True]},
        "delta",
        "57.3 times",
    ),
    "hand in degrees": (
        sf.Episodes(45.0 * (JOINTS[:, :1] > 0), 0.785 * np.clip(0.5 + 5 * JOINTS[:, :1], 0, 1)),
        {"delta": [True]},
        "delta",
        "other units",
    ),
    "few ticks": (following(99 * TIME % 1024), {"delta": [True]}, "rotation", "period=1024"),
    "tenths": (following(300 * TIME % 3600), {"delta": [True]}, "rotation", "period=3600"),
    "whole turns": (following(0.1 * TIME % 1), {"delta": [True]}, "rotation", "period=1"),
    "vector": (following(DOWNWARD), ALL, "rotation", "rotation vector that turns round"),
    "unrelated": (sf.Episodes(JOINTS, np.cos(TIME * [2, 3, 5]) + 4), ALL, "delta", "not follow"),
    "unrelated, as large": (
        sf.Episodes(np.sin(TIME * [0.3, 0.5, 0.7]), np.cos(TIME * [0.9, 1.1, 1.3])),
        ALL,
        "delta",
        "not follow",
    ),
    "ticks": (following(500 * TIME % 4096), {"delta": [True]}, "rotation", "period=4096"),
    "signed ticks": (following(wrap(9000 * TIME, 2**16)), ANGLE, "rotation", "period=65536"),
    "two frames": (sf.Episodes([3.1, -3.1], [3, 3.1]), {"delta": [True]}, "rotation", "full turn"),
    "degrees wrap": (following(30 * TIME % 360), {"delta": [True]}, "rotation", "turn of 360"),
    "state winds": (sf.Episodes(wrap(TIME), TIME), {"delta": [True]}, "rotation", "full turn"),
    "quaternion": (pose(QUATERNION), {"delta": [True] * 7}, "rotation", "two quaternions"),
    "degrees": (pose(np.degrees(EULER)), RADIANS, "rotation", "add degrees"),
    "radians": (pose(EULER), DEGREES, "rotation", "leave out degrees"),
    "swinging degrees": (following(70 * JOINTS[:, :1]), ANGLE, "rotation", "add period=360"),
    "turning degrees": (following(30 * TIME % 360), ANGLE, "rotation", "add period=360"),
    "other form": (pose(QUATERNION), RADIANS, "rotation", "is a quaternion"),
    "no quaternion": (
        pose(np.hstack([EULER, TIME + 1])),
        {"relative": [sf.Pose(0, "quat_xyzw")]},
        "rotation",
        "has a vector of length",
    ),
    "presses": (sf.Episodes(PRESSES, PRESSES), {"hold_window": 10}, "held_rows", "0, frame 3"),
}


@pytest.mark.parametrize("name", MISFITS)
def test_every_entry_point_refuses_a_misfit_until_it_is_accepted(name, tmp_path):
    episodes, options, cause, message = MISFITS[name]
    data, out = write_lerobot(tmp_path / "data", episodes), tmp_path / "out"
    stats = sf.compute_stats(episodes, horizon=2, accept=[cause], **options)
    recipe = sf.Recipe(horizon=2, **options)
    for use in (
        functools.partial(sf.Chunker, episodes, 2, **options),
        functools.partial(sf.compute_stats, data, horizon=2, memory="1kB", **options),
        functools.partial(recipe.fit, episodes),
        functools.partial(sf.write_chunks, data, out, recipe),
    ):
        with pytest.raises(sf.DataError, match=f"{message}.*accept=.'{cause}'") as raised:
            use()
        assert pickle.loads(pickle.dumps(raised.value)).cause == cause
        assert not out.exists()
        use(accept=[cause])
    fitted = recipe.fit(data, accept=[cause])
    assert (fitted.accept, fitted.stats["actions"]) == ((cause,), stats["actions"])
    assert fitted.chunker(data).episodes.num_frames == episodes.num_frames
    assert sf.check_stats(data, fitted).fits


def test_a_recipe_refuses_other_data_that_misfits(device):
    recipe = sf.Recipe(**ALL).fit(following(JOINTS))
    swapped = MISFITS["swapped"][0].to(device)
    for use in (recipe.chunker, lambda episodes: sf.check_stats(episodes, recipe)):
        with pytest.raises(sf.DataError, match="action 0 follows state 2"):
            use(swapped)
    with pytest.raises(sf.DataError, match=r"^source 1.*follows state 2"):
        recipe.fit(sf.Mixture([following(JOINTS), MISFITS["swapped"][0]], [1, 1]))


@pytest.mark.parametrize("memory", [None, "20kB"])
def test_each_pooled_dataset_is_judged_alone(tmp_path, memory):
    good = write_lerobot(tmp_path / "good", following(JOINTS))
    swapped = write_lerobot(tmp_path / "swapped", MISFITS["swapped"][0])
    with pytest.raises(sf.DataError, match=r"^dataset 1: action 0 follows state 2"):
        sf.compute_stats([good, swapped], memory=memory, **ALL)


def test_statistics_find_one_wrap_past_the_sampled_frames():
    angle = wrap(np.linspace(0, 3.2, 70_000))
    with pytest.raises(sf.DataError, match="full turn"):
        sf.compute_stats(sf.Episodes(angle, angle), horizon=2, delta=[True])


@pytest.mark.parametrize("memory", [None, "500kB"])
@pytest.mark.parametrize("fault", ["follows state 2", "press would vanish", "encodes to"])
def test_a_fault_that_begins_late_is_found(tmp_path, memory, fault):
    good = np.tile(JOINTS + 5, (200, 1))
    actions, state, offsets = good.copy(), good.copy(), np.arange(0, 80_001, 4000)
    options = ALL if "state 2" in fault else {"hold_window": 2} if "press" in fault else {}
    recipe = sf.Recipe(**options).fit(sf.Episodes(good, good, offsets))
    if "state 2" in fault:
        state[72_000:] = state[72_000:, ::-1]
    elif "press" in fault:
        actions[79_000:79_003, 0] = 0, 1, 0
    else:
        state[76_000:] *= 1000
    episodes = sf.Episodes(actions, state, offsets)
    data = write(table_of(episodes).drop_columns("observation.image"), tmp_path / "a.parquet")
    uses = [
        lambda: sf.write_chunks(data, tmp_path / "out", recipe, memory=memory),
        lambda: recipe.chunker(episodes),
        lambda: recipe.fit(data, memory=memory),
        lambda: sf.Chunker(episodes, 1, **options),
    ]
    for use in uses[: 4 if options else 2]:
        with pytest.raises(sf.DataError, match=fault):
            use()


@pytest.mark.parametrize(
    ("episodes", "options"),
    [
        (following(9.9 * TIME), ANGLE),
        (following(2 * np.arange(100.0)), ANGLE),
        (sf.Episodes(wrap(9.9 * TIME), 9.9 * TIME), ANGLE),
        (following(5 * JOINTS[:, :1]), {"relative": [sf.Angle(0, period=360)]}),
        (pose(5 * np.sin(TIME * [1, 2, 3])), DEGREES),
        (following(3.1 * JOINTS[:, :1]), {"delta": [True]}),
        (following(np.hstack([TIME**0, JOINTS / 99])), {"delta": [True] * 4}),
        (sf.Episodes(JOINTS[:, [0, 0]], JOINTS[:, [0, 0]] * [1, 0.3]), {"delta": [True] * 2}),
        (sf.Episodes(JOINTS, JOINTS + 9), ALL),
        (following(4095.0 * (JOINTS[:, :1] > 0)), {"delta": [True]}),
        (following(1023.0 * (JOINTS[:, :1] > 0) + np.sin(TIME)), {"delta": [True]}),
        (sf.Episodes(np.roll(PRESSES, -3, axis=0)), {"hold_window": 10}),
        (sf.Episodes(np.hstack([JOINTS, TIME > 9])), {"hold_window": 10}),
    ],
    ids=[
        "wheel",
        "fast",
        "wound",
        "tilt",
        "tilts",
        "sweep",
        "grip",
        "blocked",
        "offset",
        "switch",
        "trigger",
        "log",
        "dense",
    ],
)
def test_good_data_is_not_refused(episodes, options):
    batch = sf.Recipe(horizon=70, **options).fit(episodes).chunker(episodes)([0])
    assert np.isfinite(batch["actions"]).all()


def test_noise_is_never_a_misfit(random):
    for frames in (8, 30, 100, 500) * 25:
        episodes = sf.Episodes(*random.normal(size=(2, frames, 8)))
        assert sf.compute_stats(episodes, horizon=5, delta=[True] * 8)["state"].count == frames


def test_what_the_metadata_says(tmp_path):
    data = write_lerobot(tmp_path, pose(EULER / 9))
    groups = {"eef_rotation": {"start": 0, "end": 3}, "arm": {"start": 3, "end": 6}}
    action = groups | {"arm": groups["arm"] | {"absolute": False}}
    (data / "meta/modality.json").write_text(json.dumps({"action": action, "state": groups}))
    with pytest.raises(sf.DataError, match="\"absolute\": false for group 'arm'"):
        sf.compute_stats(data, delta=["arm"])
    with pytest.raises(sf.DataError, match="position lies in 'eef_rotation'"):
        sf.compute_stats(data, accept=["delta"], **RADIANS)


@pytest.mark.parametrize("noise", [0, 1e-5, 3e-3, 1e-2, 2e-2])
@pytest.mark.parametrize("per_timestamp", [False, True])
def test_a_rarely_used_gripper_takes_its_min_and_max(tmp_path, random, noise, per_timestamp):
    grip = (np.arange(400) % 200 == 77) + noise * random.normal(size=400)
    values = np.column_stack([JOINTS[:, 0], grip])
    data = write_lerobot(tmp_path, sf.Episodes(values, values))
    options = {"horizon": 2, "mode": "quantile", "per_timestamp": per_timestamp}
    recipe, exact = sf.Recipe(**options).fit(data), sf.compute_stats(data, horizon=2)
    batch = recipe.chunker(data)([77])
    target = 2 * (grip[77] - grip.min()) / (np.ptp(grip) + 1e-6) - 1
    assert_close(np.float32([batch["actions"][0, 0, 1], batch["state"][0, 1]]), np.full(2, target))
    assert recipe.stats["actions"].q99[0] == exact["actions"].q99[0]
    assert exact["actions"].q99[1] <= 10 * noise
    assert sf.check_stats(data, recipe).fits
    assert sf.check_stats(data, exact).fits
    assert not sf.check_stats(data, exact, **options).fits
    assert run("stats", data, "--mode=quantile", "--format=lerobot", "-o", tmp_path / "out") == 0
    saved = json.loads((tmp_path / "out/meta/stats.json").read_text())["action"]
    assert (saved["q01"][1], saved["q99"][1]) == (saved["min"][1], saved["max"][1])


def test_a_chunker_refuses_the_exact_quantiles_of_a_rare_gripper():
    values = np.column_stack([JOINTS[:, 0], np.arange(400) == 77])
    episodes = sf.Episodes(values, values)
    for role, stats in sf.compute_stats(episodes).items():
        exact = sf.Normalizer(stats, "quantile")
        with pytest.raises(sf.DataError, match=f"dimension 1 of the {role} moves so rarely"):
            sf.Chunker(episodes, 1, **{role: exact})
        for mended in (
            sf.Normalizer(stats, "quantile", clip=1),
            sf.Normalizer(stats, "quantile", mask=[True, False]),
            exact.except_on([False, True], sf.Normalizer(stats, "min_max")),
        ):
            assert abs(sf.Chunker(episodes, 1, **{role: mended})([77])[role]).max() < 1.1


def test_a_glitch_does_not_widen_a_joint_that_moves(random):
    values = random.normal(size=10_000)
    values[5] = 1e6
    assert sf.Recipe(mode="quantile").fit(sf.Episodes(values)).stats["actions"].q99 < 3


def test_blank_rows_and_an_idle_fingers_twitch_are_no_strokes(random):
    values = [500, 200, 0] + random.normal(size=(1000, 3)) * [5, 40, 1e-4]
    values[:4] = 0, 0, 0.007
    episodes = sf.Episodes(values)
    assert sf.Recipe(mode="quantile").fit(episodes).stats == sf.compute_stats(episodes)


UNITS = {
    "two dimensions": (JOINTS[:, :2], 57.3, {}),
    "one dimension": (JOINTS[:, :1], 1000, {}),
    "a position among others": (np.hstack([JOINTS, QUATERNION]), [1000] * 3 + [1] * 4, {}),
    "deltas": (JOINTS, 1000, ALL | {"state_steps": (-1, 0), "state_delta": [True] * 3}),
    "poses": (
        np.hstack([JOINTS, QUATERNION]),
        [1000] * 3 + [1] * 4,
        {role: [sf.Pose(0, "quat_wxyz")] for role in ("relative", "state_relative")}
        | {"state_steps": (-1, 0)},
    ),
}


@pytest.mark.parametrize("name", UNITS)
def test_a_recipe_refuses_other_units(name):
    values, factor, options = UNITS[name]
    small, large = following(values), following(values * factor)
    for fitted, other, word in ((small, large, "larger"), (large, small, "smaller")):
        recipe = sf.Recipe(horizon=8, clip=5, **options).fit(fitted)
        recipe.chunker(sf.Episodes(fitted.actions[:100], fitted.state[:100]))
        with pytest.raises(sf.DataError, match=f"times {word} than in the statistics.*large_state"):
            recipe.chunker(other)


def test_check_passes_a_histograms_quantiles_of_a_constant():
    episodes = sf.Episodes(JOINTS * [1, 1, 0])
    stats = sf.compute_stats(episodes)
    stats["actions"].q01[2], stats["actions"].q99[2] = 4e-16, 4e-14
    assert sf.check_stats(episodes, stats).fits


@pytest.mark.parametrize("options", [{}, {"hold_window": 2}, {"prepare": lambda *pair: pair}])
def test_nan_is_neither_written_nor_trained_on(tmp_path, options):
    reading = {name: value for name, value in options.items() if name == "prepare"}
    episodes = sf.Episodes(JOINTS.copy(), JOINTS, [0, 100, 400])
    recipe = sf.Recipe(hold_window=options.get("hold_window", 1))
    recipe = recipe.fit(write_lerobot(tmp_path / "good", episodes), **reading)
    episodes.actions[102, 1] = np.nan
    data, out = write_lerobot(tmp_path / "bad", episodes), tmp_path / "out"
    for use in (
        lambda: recipe.chunker(data, **reading),
        lambda: recipe.chunker(episodes),
        lambda: sf.write_chunks(data, out, recipe, **reading),
    ):
        with pytest.raises(sf.DataError, match=r"(?=.*episode.0*1)(?=.*NaN)(?=.*skip_bad)"):
            use()
    assert not out.exists()
    with pytest.raises(sf.DataError, match=r"episode 1.*not_finite"):
        sf.Chunker(sf.read_episodes(data), 2)
    assert np.isnan(recipe.chunker(data, accept="not_finite", **reading)([102])["actions"]).any()


def test_a_padded_chunk_has_a_limit(tmp_path, capsys):
    data = write_lerobot(tmp_path / "data", following(JOINTS))
    assert run("stats", data, "--horizon=1000", "--pad-to=60000", "-o", tmp_path / "out") == 1
    assert "--horizon 1000 and --pad-to 60000 pass the limit" in capsys.readouterr().err


def scaled(actions, state, by):
    return actions * by, state


def millimetres(actions, state):
    return 1000 * actions, state


def moving(actions, state, least=1e-3):
    return np.abs(actions - state).max(axis=1) > least


def test_functions_are_compared_by_what_they_give(tmp_path):
    data = write_lerobot(tmp_path / "data", following(JOINTS))
    other = write_lerobot(tmp_path / "other", following(JOINTS[::-1]))
    reading = {"prepare": functools.partial(scaled, by=1000), "starts": moving}
    sf.Recipe().fit(data, **reading).save(tmp_path)
    recipe = sf.load_recipe(tmp_path)
    renamed = {"prepare": millimetres, "starts": lambda *pair: moving(*pair)}
    assert_equal(
        recipe.chunker(other, **renamed).episodes.actions, 1000 * np.float32(JOINTS[-2::-1])
    )
    recipe.chunker(pickle.loads(pickle.dumps(sf.read_episodes(other, **renamed))))
    for change in (
        {"prepare": None},
        {"prepare": functools.partial(scaled, by=1001)},
        {"starts": None},
        {"starts": functools.partial(moving, least=1.1e-3)},
    ):
        given = reading | change
        for use in (
            functools.partial(recipe.chunker, other, **given),
            functools.partial(recipe.chunker, sf.read_episodes(data, **given)),
            functools.partial(sf.write_chunks, data, tmp_path / "out", recipe, **given),
        ):
            with pytest.raises(sf.DataError, match=f"made with {min(change)}=.*other_reading"):
                use()
        assert (
            f"made with {min(change)}=" in sf.check_stats(data, recipe, **given).actions.problems[0]
        )
        recipe.chunker(data, accept=["other_reading"], **given)


def test_what_is_recorded_of_a_function_is_not_of_the_data(tmp_path):
    found = []
    for name, values in (("a", JOINTS), ("b", 7 * JOINTS[:50])):
        data = write_lerobot(tmp_path / name, following(values))
        found.append(sf.Recipe().fit(data, prepare=millimetres).stats.origin.record)
    assert found[0].function_outputs == found[1].function_outputs != {}


def strict(actions, state):
    assert len(actions) == 399
    return actions, state


def test_a_function_that_gives_nothing_to_compare_goes_by_its_name(tmp_path):
    data = write_lerobot(tmp_path, following(JOINTS))
    recipe = sf.Recipe().fit(data, prepare=strict)
    recipe.chunker(data, prepare=strict)
    with pytest.raises(sf.DataError, match=r"but used with prepare=.*millimetres"):
        recipe.chunker(data, prepare=millimetres)


def test_functions_that_fail_on_other_episodes_are_told_apart_by_their_settings(tmp_path):
    def scaled_strictly(actions, state, by):
        return scaled(*strict(actions, state), by)

    data = write_lerobot(tmp_path, following(JOINTS))
    for first, second in (
        [functools.partial(scaled_strictly, by=by) for by in (1000, 1)],
        [lambda *pair: scaled_strictly(*pair, 1000), lambda *pair: scaled_strictly(*pair, 1)],
    ):
        recipe = sf.Recipe().fit(data, prepare=first)
        recipe.chunker(data, prepare=first)
        with pytest.raises(sf.DataError, match="one of that name that gives other values"):
            recipe.chunker(data, prepare=second)


def test_what_a_function_gives_is_recorded_as_it_always_was(tmp_path):
    recipe = sf.Recipe().fit(write_lerobot(tmp_path, following(JOINTS)), prepare=millimetres)
    outputs = recipe.stats.origin.record.function_outputs["prepare"]
    assert outputs[:5] == pytest.approx((3, 3, 3058.8637, 3071.93238, 3078.12082), abs=1e-4)


def test_a_datasets_own_file_is_not_of_some_starts(tmp_path):
    data = write_lerobot(tmp_path / "data", following(JOINTS))
    with pytest.raises(sf.DataError, match=r"made with starts.*trainer_file"):
        sf.write_stats(data, data, format="lerobot", starts=moving)


def test_random_functions_are_compared_by_what_they_give_on_average(tmp_path, random):
    def noisy(actions, state, by):
        return by * (actions + random.normal(0, 0.01, actions.shape)), state

    def thinned(actions, state, by):
        kept = random.random(len(actions)) < 0.9
        return by * actions[kept], state[kept]

    data = write_lerobot(tmp_path, following(JOINTS))
    for function in (noisy, thinned):
        recipe = sf.Recipe().fit(data, prepare=functools.partial(function, by=1))
        recipe = pickle.loads(pickle.dumps(recipe))
        recipe.chunker(data, prepare=lambda *pair, own=function: own(*pair, 1))
        with pytest.raises(sf.DataError, match="one of that name that gives other values"):
            recipe.chunker(data, prepare=functools.partial(function, by=2))


@pytest.mark.parametrize(
    ("prepare", "changes"),
    [
        (millimetres, True),
        (lambda actions, state: (actions[:, :2], state), True),
        (lambda actions, state: (actions, state[:, ::-1]), True),
        (strict, True),
        (lambda actions, state: (actions[5:], state[5:]), False),
        (lambda *pair: [rows[moving(*pair)] for rows in pair], False),
    ],
)
def test_a_recipe_records_whether_prepare_changes_values(tmp_path, prepare, changes):
    data = write_lerobot(tmp_path, following(JOINTS))
    for source, reading in (
        (data, {"prepare": prepare}),
        (sf.read_episodes(data, prepare=prepare), {}),
    ):
        recipe = pickle.loads(pickle.dumps(sf.Recipe().fit(source, **reading)))
        assert recipe.stats.origin.record.prepare_changes_values == changes


def test_saved_statistics_remember_their_prepare(tmp_path):
    data = write_lerobot(tmp_path / "data", following(JOINTS))
    sf.save_stats(sf.compute_stats(data, prepare=millimetres), tmp_path)
    with pytest.raises(sf.DataError, match=r"made with prepare=.*millimetres"):
        sf.load_recipe(tmp_path).chunker(data)


@pytest.mark.parametrize("end", [1, np.pi])
def test_noise_that_crosses_its_range_is_no_wrap(end):
    actions, state = np.random.default_rng(0).uniform(-end, end, (2, 100_000, 6))
    stats = sf.compute_stats(sf.Episodes(actions, state), horizon=2, delta=[True] * 6)
    assert np.allclose(stats["actions"].std, end * np.sqrt(2 / 3), rtol=0.01)


@pytest.mark.parametrize("per_timestamp", [False, True])
def test_an_action_that_rested_in_the_fit_is_no_target_of_a_million(per_timestamp):
    actions = np.hstack([JOINTS, np.zeros((400, 1))])
    options = {"horizon": 3, "per_timestamp": per_timestamp}
    resting = sf.Episodes(actions.copy())
    actions[123, 3] = 1
    with pytest.raises(sf.DataError, match=r"action 3 rested at 0 in the fit, so its 1 encodes"):
        sf.Recipe(**options).fit(resting).chunker(sf.Episodes(actions))
    clipped = sf.Recipe(clip=5, **options).fit(resting).chunker(sf.Episodes(actions))
    assert clipped([123])["actions"][0, 0, 3] == 5


def test_a_short_clip_of_positions_that_lead_the_state_is_no_motion():
    state = 0.7 + 1e-3 * np.sin(TIME[:120] * 1.05)
    actions = 0.7 + 1e-3 * np.cos(TIME[:120] * 1.05)
    stats = sf.compute_stats(sf.Episodes(actions, state), delta=[True])
    assert np.allclose(stats["actions"].max, (actions - state).max(), rtol=1e-3)
