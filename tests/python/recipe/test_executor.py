"""The executor, against recorded actions and against its definition in NumPy and SciPy."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation, Slerp

import poses
import stepform as sf
from reference import assert_equal

MERGES = ["replace", "ensemble", "blend"]
FRAMES = 60
# A row is a delta, an angle, a gripper, and then a pose.
ANGLE, GRIPPER, POSITION, ROTATION = 1, 2, slice(3, 6), slice(6, None)


def wrapped(angle, period):
    return (angle + period / 2) % period - period / 2


def random_robot(random):
    """A recipe, and an episode whose angle wraps and whose pose turns twice around."""
    form, to = (str(name) for name in random.choice(poses.FORMS, 2))
    degrees = form.startswith(("euler", "rotvec")) and bool(random.integers(2))
    pose = sf.Pose(3, form, to=to, frame=str(random.choice(poses.FRAMES)), degrees=degrees)
    angle = sf.Angle(ANGLE, period=float(random.choice([2 * np.pi, 360])))
    axis, start = random.normal(size=3), Rotation.random(1, random)
    walk = np.cumsum(random.normal(0, 0.1, (FRAMES + 1, 6)), axis=0)
    time = np.arange(FRAMES + 1)
    walk[:, ANGLE] = wrapped(time * 0.11 * angle.period, angle.period)
    walk[:, GRIPPER] = time // 7 % 2
    turned = Rotation.from_rotvec(np.outer(time * 0.2, axis / np.linalg.norm(axis))) * start
    rows = np.hstack([walk, poses.written(turned, form, degrees)])
    episodes = sf.Episodes(rows[1:], rows[:-1])
    states = [
        {},
        {"state_steps": (0, -5, -2), "state_binary": [False, False, True]},
        {"state_steps": (-3,), "state_sincos": [(0, 1)]},
        {"state_steps": (2,)},
        {"state_steps": (-1, 0), "state_relative": [angle, pose], "state_delta": [True]},
        {"state_steps": (-2, 3, 0, 1), "state_relative": [pose]},
    ]
    mode = str(random.choice(["mean_std", "min_max"]))
    width = ROTATION.start + poses.written(start, to, False).shape[1]
    recipe = sf.Recipe(
        horizon=int(random.integers(2, 10)),
        first_step=int(random.choice([0, 0, -1, 1, 4])),
        stride=int(random.choice([1, 1, 2, 3])),
        **states[random.integers(len(states))],
        binary=[False, False, True] if random.integers(2) else None,
        clip_output=1 if mode == "min_max" else None,
        slots=random.permutation(16)[:width].tolist() if random.integers(2) else None,
        delta=[True],
        relative=[angle, pose],
        mode=mode,
        per_timestamp=bool(random.integers(2)),
        pad_to=int(random.choice([16, 32])),
        accept=["delta", "rotation"],
    )
    return recipe.fit(episodes), episodes


def assert_same_command(command, expected, recipe):
    angle, pose = sorted(recipe.relative, key=lambda part: part.at)
    plain = [0, GRIPPER, 3, 4, 5]
    np.testing.assert_allclose(command[plain], expected[plain], rtol=0, atol=1e-5)
    assert abs(wrapped(command[ANGLE] - expected[ANGLE], angle.period)) < 1e-6 * angle.period
    ours, theirs = (
        poses.read(x[ROTATION], pose.rotation, pose.degrees) for x in (command, expected)
    )
    assert (ours * theirs.inv()).magnitude() < 1e-5


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("seed", range(30))
def test_a_perfect_policy_gives_back_the_recording(merge, seed):
    random = np.random.default_rng(seed)
    recipe, episodes = random_robot(random)
    batch = recipe.chunker(episodes)(np.arange(FRAMES))
    robot = sf.Executor(recipe, merge, decay=random.normal(), blend_steps=random.integers(8))
    stride, first = recipe.stride, recipe.first_step
    last = first + (recipe.horizon - 1) * stride
    start, arrivals, pushed, checked = int(random.integers(-100, 100)), {}, [], 0
    observable = np.less_equal(recipe.state_steps, 0) if recipe.state_steps else ...
    for frame in range(FRAMES):
        x = robot.observe(episodes.state[frame], start + frame)
        assert_equal(x, batch["state"][frame][observable])
        if frame % stride == 0 and random.random() < 0.7:
            arrivals[frame] = frame + random.integers(last + 1)
        for asked in random.permutation([k for k, due in arrivals.items() if due == frame]):
            robot.push(batch["actions"][asked], start + asked)
            pushed.append(asked)
        if not any(asked + first <= frame <= asked + last for asked in pushed):
            assert not robot.covers(start + frame)
            with pytest.raises(IndexError, match=f"no chunk covers tick {start + frame}"):
                robot.command(start + frame)
        elif (frame - first) % stride == 0:
            assert_same_command(robot.command(start + frame), episodes.actions[frame], recipe)
            checked += 1
    assert checked > 3


def defined_command(recipe, chunks, tick, merge, decay, blend_steps):
    """`chunks` has, for each tick, its commands and the last tick commanded before it came."""
    angle, pose = sorted(recipe.relative, key=lambda part: part.at)
    rows, rotations, weights = [], [], np.zeros(0)
    for asked, (commands, since) in sorted(chunks.items()):
        times = asked + recipe.first_step + recipe.stride * np.arange(recipe.horizon)
        if not times[0] <= tick <= times[-1]:
            continue
        smooth = np.float64(commands)
        smooth[:, ANGLE] = np.unwrap(smooth[:, ANGLE], period=angle.period)
        rows.append([np.interp(tick, times, column) for column in smooth.T])
        switched = commands[np.searchsorted(times, tick, "right") - 1, GRIPPER]
        steps = poses.read(commands[:, ROTATION], pose.rotation, pose.degrees)
        rotations.append(Slerp(times, steps)(tick).as_quat())
        if merge == "ensemble":
            weights = np.exp(-decay * np.arange(len(rows)))
        else:
            fades = merge == "blend" and len(rows) > 1
            own = np.clip((tick - since) / blend_steps, 0, 1) if fades else 1
            weights = np.append(weights * (1 - own), own)
    if not rows:
        return None
    rows, rotations, weights = np.array(rows), np.array(rotations), weights / weights.sum()
    rows[:, ANGLE] = rows[-1, ANGLE] + wrapped(rows[:, ANGLE] - rows[-1, ANGLE], angle.period)
    mean = Rotation.from_quat([weights * np.sign(rotations @ rotations[-1]) @ rotations])
    mixed = (weights @ rows)[:6]
    if recipe.binary:
        mixed[GRIPPER] = switched
    return np.append(mixed, poses.written(mean, pose.rotation, pose.degrees))


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("seed", range(10))
def test_chunks_that_disagree_merge_as_defined(merge, seed):
    random = np.random.default_rng(100 + seed)
    recipe, episodes = random_robot(random)
    options = merge, random.normal(0, 0.5), random.uniform(0.5, 4)
    robot = sf.Executor(recipe, *options)
    targets = recipe.chunker(episodes)(np.arange(FRAMES))["actions"]
    chunks, waiting, since = {}, [], -np.inf
    for frame in range(12):
        robot.observe(episodes.state[frame], frame)
        waiting.append(frame)
        while waiting and random.random() < 0.5:
            asked = waiting.pop(random.integers(len(waiting)))
            y = targets[asked] + random.normal(0, 0.1, targets[asked].shape)
            robot.push(y, asked)
            chunks[asked] = recipe.decode_actions(y, episodes.state[asked]), since
        for tick in (frame, frame + random.random()):
            expected = defined_command(recipe, chunks, tick, *options)
            assert robot.covers(tick) == (expected is not None)
            if expected is not None:
                assert_same_command(robot.command(tick), expected, recipe)
                since = tick


@pytest.fixture
def plain(random):
    """Absolute actions with pooled statistics, and the states that they were fitted with."""
    states = np.cumsum(random.normal(0, 0.1, (300, 3)), axis=0).astype("f4")
    return sf.Recipe(horizon=8).fit(sf.Episodes(states + 0.01, states)), states


@pytest.fixture
def deltas(random):
    states = np.cumsum(random.normal(0, 0.1, (301, 3)), axis=0).astype("f4")
    recipe = sf.Recipe(horizon=8, delta=[True] * 2, per_timestamp=True, pad_to=5)
    return recipe.fit(sf.Episodes(states[1:], states[:-1])), states


@pytest.mark.parametrize("decay", [0.01, 0, -0.3])
def test_ensemble_is_acts_running_mean_of_the_models_values(plain, random, decay):
    recipe, states = plain
    robot = sf.Executor(recipe, "ensemble", decay)
    sums, totals, counts = np.zeros((308, 3)), np.zeros((308, 1)), np.zeros((308, 1))
    for tick, state in enumerate(states):  # Long enough for every place to be used again.
        y, due = random.normal(size=(8, 3)), slice(tick, tick + 8)
        sums[due] += y * np.exp(-decay * counts[due])
        totals[due] += np.exp(-decay * counts[due])
        counts[due] += 1
        robot.observe(state, tick)
        robot.push(y, tick)
        expected = recipe.decode_actions(sums[tick] / totals[tick])
        np.testing.assert_allclose(robot.command(tick), expected, rtol=0, atol=1e-12)


def test_a_step_of_one_chunk_has_the_bits_of_decode_actions(random):
    recipe, episodes = random_robot(random)
    y = recipe.chunker(episodes)([0])["actions"][0]
    robot = sf.Executor(recipe, "ensemble")
    robot.observe(episodes.state[0], 0)
    robot.push(y, 0)
    ticks = recipe.first_step + recipe.stride * np.arange(recipe.horizon)
    assert_equal([robot.command(t) for t in ticks], recipe.decode_actions(y, episodes.state[0]))


@pytest.mark.parametrize("merge", MERGES)
def test_prefix_is_what_is_due_against_the_new_state(deltas, random, merge):
    recipe, states = deltas
    robot = sf.Executor(recipe, merge)
    for tick in (0, 2, 5, 40):
        robot.observe(states[tick], tick)
    y0, count = robot.prefix(0)
    assert (y0.shape, y0.any(), count) == ((8, 5), False, 0)
    robot.push(random.normal(size=(8, 5)), 0)
    robot.command(3)
    robot.push(random.normal(size=(8, 5)), 2)
    y0, count = robot.prefix(5)
    assert (count, robot.prefix(40)[1]) == (5, 0)
    due = np.array([robot.command(min(tick, 9)) for tick in range(5, 13)])
    assert_equal(y0, recipe.encode_actions(due, states[5]))


def test_a_refusal_changes_nothing(deltas, random):
    recipe, states = deltas
    recipe = dataclasses.replace(recipe, state_steps=(-1, 0))
    robot, untouched = sf.Executor(recipe, "blend"), sf.Executor(recipe, "blend")
    y = random.normal(size=(3, 8, 5)).astype("f4")
    spoilt = np.float64(y[1])
    spoilt[7, 2] = np.nan
    for each in (robot, untouched):
        each.observe(states[0], 0)
        each.observe(states[1], 1)
        each.push(y[0], 0)
        each.command(1)
    for error, message, call, *arguments in [
        (sf.DataError, "NaN or infinity", robot.push, spoilt, 0),
        (sf.DataError, "one whole chunk", robot.push, y[1, 1:], 1),
        (sf.DataError, "one whole chunk", robot.push, y, 1),
        (sf.DataError, "floating-point", robot.push, y[1].astype("i2"), 1),
        (ValueError, "have width 3", robot.push, y[1, :, :2], 1),
        (sf.DataError, "tick 2 was not observed", robot.push, y[1], 2),
        (sf.DataError, "tick -500 was not observed", robot.prefix, -500),
        (ValueError, "whole number", robot.push, y[1], 0.5),
        (sf.DataError, "NaN or infinity", robot.observe, states[2] * np.nan, 2),
        (sf.DataError, "check its units", robot.observe, states[2] + 1e6, 2),
        (sf.DataError, "the present state", robot.observe, states[1:3], 2),
        (ValueError, "has a state", robot.observe, None, 2),
        (sf.DataError, "needs tick 2", robot.observe, states[3], 3),
        (sf.DataError, "never go back", robot.observe, states[0], 0),
        (sf.DataError, "another state", robot.observe, states[2], 1),
        (IndexError, "ends at 7", robot.command, 7.001),
        (IndexError, "begins at tick 0", robot.command, -1e300),
        (ValueError, "finite", robot.command, np.nan),
    ]:
        with pytest.raises(error, match=message):
            call(*arguments)
    assert_equal(robot.observe(states[2], 2), untouched.observe(states[2], 2))
    for each in (robot, untouched):
        each.push(y[2], 1)
    for tick in (1.5, 3, 8):
        assert robot.command(tick).tobytes() == untouched.command(tick).tobytes()


def test_a_binary_dimension_is_never_mixed(random):
    recipe = sf.Recipe(horizon=3, stride=2, first_step=1, mode="identity", binary=[False, True])
    robot = sf.Executor(recipe.fit(sf.Episodes(random.integers(2, size=(19, 2)))), "ensemble", 0)
    for tick, y in enumerate([[0.75, 0.75, 0.75], [0.25, 0.75, 0.25]]):
        robot.observe(None, tick)
        robot.push(np.transpose([y, y]), tick)
    commands = [robot.command(tick) for tick in (1, 2, 3.5, 4, 5.5)]
    assert_equal(commands, [[0.75, 1], [0.5, 0], [0.6875, 0], [0.75, 1], [0.375, 1]])


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("window", [{"stride": 3}, {"hold_window": 3}])
def test_increments_are_shared_among_the_ticks_of_their_step(random, merge, window):
    episodes = sf.Episodes(random.normal(size=(60, 2)))
    recipe = sf.Recipe(horizon=6, summed=[True], **window).fit(episodes)
    robot, targets = sf.Executor(recipe, merge), recipe.chunker(episodes)(range(30))["actions"]
    commands = []
    for tick in range(30):
        if tick % 3 == 0:
            robot.observe(None, tick)
            robot.push(targets[tick], tick)
        commands.append(robot.command(tick)[0])
    steps = episodes.actions[:30, 0].reshape(10, 3)
    np.testing.assert_allclose(commands, steps.mean(axis=1).repeat(3), rtol=0, atol=1e-6)
    np.testing.assert_allclose(robot.prefix(27)[0], targets[27], rtol=0, atol=1e-6)


def test_a_history_without_the_present_still_checks_it(deltas):
    recipe, states = deltas
    robot = sf.Executor(dataclasses.replace(recipe, state_steps=(-1,)))
    robot.observe(states[0], 0)
    with pytest.raises(sf.DataError, match="NaN"):
        robot.observe(states[1] * np.nan, 1)


def test_reset_forgets_the_episode(deltas):
    recipe, states = deltas
    robot = sf.Executor(dataclasses.replace(recipe, state_steps=(-2, 0)))
    robot.observe(states[9], 9)
    robot.push(np.zeros((8, 5)), 9)
    robot.reset()
    with pytest.raises(IndexError, match="none has been pushed"):
        robot.command(9)
    with pytest.raises(sf.DataError, match="not observed since the last reset"):
        robot.push(np.zeros((8, 5)), 9)
    assert_equal(robot.observe(states[4], 4), recipe.encode_state(states[[4, 4]]))


def test_what_is_long_past_is_dropped_and_never_merged_in_part(deltas):
    recipe, states = deltas
    robot, y = sf.Executor(recipe, "ensemble"), np.zeros((8, 5))
    for tick in range(200):
        robot.observe(states[tick], tick)
        robot.push(y, tick)
    before = robot.command(199)
    robot.push(y + 1, 3)
    assert_equal(robot.command(199), before)
    assert [tick for tick in range(300) if robot.covers(tick)] == list(range(135, 207))
    with pytest.raises(IndexError, match="forgotten"):
        robot.command(134)
    with pytest.raises(sf.DataError, match="forgotten"):
        robot.prefix(3)


def test_a_recipe_may_have_no_state(random):
    recipe = sf.Recipe(horizon=2, mode="identity").fit(sf.Episodes(random.normal(size=(9, 1))))
    robot = sf.Executor(recipe)
    assert robot.observe(None, 4) is None
    robot.push([[1.0], [3.0]], 4)
    assert robot.command(4.25) == [1.5]
    assert_equal(robot.prefix(4)[0], [[1], [3]])


def test_it_takes_a_models_own_arrays(deltas, torch_device):
    recipe, states = deltas
    robot = sf.Executor(recipe)
    x = robot.observe(torch.tensor(states[0], device=torch_device), np.int64(0))
    assert x.device.type == torch_device
    assert_equal(x.cpu(), recipe.encode_state(states[0]))
    expected = recipe.decode_actions(np.ones((8, 5), "f4"), states[0])[1]
    for y in (
        torch.ones(10, 32, dtype=torch.bfloat16, device=torch_device, requires_grad=True),
        np.ones((5, 8), "f2").T,
        np.ones((8, 5), ml_dtypes.bfloat16),
        np.ones((8, 5), ">f4"),
    ):
        robot.push(y, 0.0)
        assert robot.command(1).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge": "mean"}, "'replace', 'ensemble' or 'blend'"),
        ({"decay": np.inf}, "decay must be finite"),
        ({"blend_steps": -1}, "0 or more"),
    ],
)
def test_bad_options_are_refused(plain, options, message):
    with pytest.raises(ValueError, match=message):
        sf.Executor(plain[0], **options)


@pytest.mark.parametrize(("low", "turn"), [(-np.pi, 2 * np.pi), (0, 2 * np.pi), (-180, 360)])
def test_an_undeclared_angle_that_wraps_goes_the_short_way(low, turn):
    actions = np.array([[low + 0.996 * turn, 0], [low + 0.004 * turn, 6]])
    robot = sf.Executor(sf.Recipe(horizon=2, mode="identity").fit(sf.Episodes(actions)))
    robot.observe(None, 0)
    robot.push(actions, 0)
    np.testing.assert_allclose(robot.command(0.25), [low + 0.998 * turn, 1.5])


@pytest.mark.parametrize("merge", ["replace", "ensemble", "blend"])
@pytest.mark.parametrize(
    ("form", "degrees", "yaw"),
    [
        ("rotvec", False, 0.2),
        ("rotvec", False, 1.5),
        ("rotvec", True, 1.5),
        ("euler_xyz", False, 0.2),
    ],
)
def test_an_undeclared_rotation_is_mixed_across_its_flips(merge, form, degrees, yaw):
    def downward(ticks):
        roll = np.pi + 0.3 * np.sin(0.1 * np.atleast_1d(ticks) + 0.05)
        return Rotation.from_euler("xyz", np.column_stack([roll, 0 * roll + 0.1, 0 * roll + yaw]))

    turns = poses.written(downward(np.arange(100)), form, degrees)
    rows = np.column_stack([np.full(100, 0.3), turns, np.arange(100) / 100])
    robot = sf.Executor(sf.Recipe(horizon=10, mode="identity").fit(sf.Episodes(rows)), merge)
    for tick in range(0, 80, 4):
        robot.observe(None, tick)
        robot.push(rows[tick + tick // 4 % 2 :][:10], tick)  # Every other chunk is a step ahead.
        for due in tick + np.arange(0, 4, 0.5):
            command = robot.command(due)
            turn = command[1:4] * (np.pi / 180 if degrees else 1)
            found = (
                Rotation.from_rotvec(turn) if form == "rotvec" else Rotation.from_euler("xyz", turn)
            )
            assert (found * downward(due).inv()).magnitude() < 0.035  # A step turns by 0.03.
            assert command[0] == 0.3


@pytest.mark.parametrize(("low", "turn"), [(-np.pi, 2 * np.pi), (0, 360), (0, 4096)])
def test_commands_that_are_added_to_a_wrapping_state_go_the_short_way(low, turn):
    angle = low + turn * np.linspace(0.005, 0.995, 200)
    recipe = sf.Recipe(horizon=2, mode="identity", delta=[True]).fit(sf.Episodes(angle, angle))
    robot = sf.Executor(recipe, "ensemble", decay=0)
    robot.observe(angle[-1:], 0)
    robot.observe(angle[:1], 1)
    for tick in (0, 1):
        robot.push(np.zeros((2, 1)), tick)
    assert abs(wrapped(robot.command(1)[0] - low, turn)) < 1e-6 * turn


def test_a_hand_that_opens_by_nearly_a_turn_is_mixed_as_a_number():
    actions = np.float64([[-3], [3]])
    robot = sf.Executor(sf.Recipe(horizon=2, mode="identity").fit(sf.Episodes(actions)))
    robot.observe(None, 0)
    robot.push(actions, 0)
    assert robot.command(0.5) == 0


def test_a_path_is_no_recipe():
    with pytest.raises(TypeError, match="load_recipe"):
        sf.Executor("assets")


def test_an_undeclared_quaternion_of_both_signs_is_refused():
    episodes = sf.Episodes(np.float32([[1, 2, 3, 0.8, 0.6, 0, 0], [1, 2, 3, -0.8, -0.6, 0, 0]]))
    with pytest.raises(sf.DataError, match="3 to 6 of the actions are a quaternion"):
        sf.Executor(sf.Recipe().fit(episodes))
    declared = sf.Recipe(relative=[sf.Pose(0, "quat_xyzw", frame="absolute")])
    assert not sf.Executor(declared.fit(episodes)).covers(0)
