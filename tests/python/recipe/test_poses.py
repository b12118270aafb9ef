import dataclasses
import hashlib
import json
import pickle

import numpy as np
import pytest

import poses
import stepform as sf
from commands import run
from datasets_on_disk import write_lerobot, write_modality
from poses import FORMS, FRAMES, WIDTHS, assert_pose, hard_rotations, read, relative_pose, written
from reference import assert_close, assert_equal, assert_same_statistics
from stepform._arrays.arrays import to_numpy

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore:Gimbal lock"),
]

ARMS = {
    "horizon": 5,
    "delta": [False] * 6 + [True],
    "relative": [
        sf.Pose(0, "euler_xyz", to="rot6d_rows"),
        sf.Pose(7, "quat_wxyz", to="rotvec", frame="world"),
        sf.Angle(15),
    ],
}
ARM_FLAGS = ["--horizon=5", "--delta=6", "--pose=7:quat_wxyz,to=rotvec,frame=world", "--angle=15"]
ARM_FLAGS += ["--pose=0:euler_xyz,to=rot6d_rows"]


def unchanged(width):
    stats = sf.NormStats(mean=np.zeros(width), std=np.ones(width))
    return sf.Normalizer(stats, convention="gr00t")


def assert_canonical(values, form, degrees):
    values = np.float64(values) * (np.pi / 180 if degrees and WIDTHS[form] == 3 else 1)
    if form.startswith("euler"):
        assert (np.abs(values) <= np.array([1, 0.5, 1]) * np.pi + 1e-6).all()
    elif form == "rotvec":
        assert np.linalg.norm(values, axis=1).max() <= np.pi + 1e-6
    elif form.startswith("quat"):
        assert np.abs(np.linalg.norm(values, axis=1) - 1).max() <= 1e-6
        assert values[:, 0 if form == "quat_wxyz" else 3].min() >= 0
    else:
        assert np.abs(values - written(read(values, form), form)).max() <= 1e-6


@pytest.mark.parametrize("degrees", [False, True])
@pytest.mark.parametrize("source", FORMS)
def test_convert_rotation_matches_scipy(random, source, degrees):
    for target in FORMS:
        rotations = [hard_rotations(random, form, 25) for form in (source, target)]
        x = np.float32(np.vstack([written(some, source, degrees) for some in rotations]))
        y = sf.convert_rotation(x.reshape(2, -1, x.shape[1]), source, target, degrees=degrees)
        assert (y.dtype, y.shape) == (np.float32, (2, 100, WIDTHS[target]))
        error = read(y, target, degrees) * read(x, source, degrees).inv()
        assert error.magnitude().max() <= 3e-6, target
        assert_canonical(y.reshape(200, -1), target, degrees)


@pytest.mark.parametrize("degrees", [False, True])
@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("form", FORMS)
def test_chunks_match_scipy_and_come_back(form, frame, degrees):
    random = np.random.default_rng([FORMS.index(form), FRAMES.index(frame), degrees])
    for to in (form, *random.choice(FORMS, 2)):
        state_form = str(random.choice(FORMS))
        pose = sf.Pose(
            1, form, to=str(to), frame=frame, state_at=0, state_rotation=state_form, degrees=degrees
        )
        # The hard rotations are, in turn, the action's, the state's, and the one between them.
        hard = [hard_rotations(random, name, 10) for name in (form, state_form, pose.to)]
        own = hard[0].concatenate([hard[0], hard[2] * hard[1], hard[1] * hard[2], hard[2]])
        base = hard[0].concatenate([hard[1]] * 4)
        places = random.normal(size=(2, 160, 4)) * random.choice([0.01, 1, 500], (160, 1))
        episodes = sf.Episodes(
            np.hstack([places[0], written(own, form, degrees), places[0, :, :1]]),
            np.hstack([places[1, :, :3], written(base, state_form, degrees)]),
        )
        chunks = sf.Chunker(episodes, 2, relative=[pose])(np.arange(160))["actions"]
        stored = sf.Chunker(episodes, 2)(np.arange(160))["actions"]
        rows, states = stored.reshape(320, -1), np.repeat(episodes.state, 2, axis=0)
        seen = chunks.reshape(320, -1)
        assert_equal(seen[:, [0, -1]], rows[:, [0, -1]])
        assert_pose(seen[:, 1:-1], pose.to, degrees, *relative_pose(pose, rows, states))
        assert_canonical(seen[:, 4:-1], pose.to, degrees)

        back = unchanged(seen.shape[1]).unnormalize(chunks, state=episodes.state, relative=[pose])
        back = back.reshape(rows.shape)
        magnitude = np.linalg.norm(seen[:, 1:4], axis=1)
        recorded = np.float64(rows[:, 1:4]), read(rows[:, 4:-1], form, degrees)
        assert_pose(back[:, 1:-1], form, degrees, *recorded, magnitude)
        assert_equal(back[:, [0, -1]], rows[:, [0, -1]])


@pytest.mark.parametrize("form", ["quat_xyzw", "rot6d_rows", "rot6d_cols", "matrix", "rotvec"])
def test_a_models_output_is_taken_as_it_comes(random, form):
    pose = sf.Pose(0, "euler_ZYX", to=form)
    y, state = (
        np.float32(random.normal(size=(200, 1, 3 + WIDTHS[form]))),
        np.float32(random.normal(size=(200, 6))),
    )
    commands = unchanged(y.shape[-1]).unnormalize(y, state=state, relative=[pose])[:, 0]
    base = read(state[:, 3:], "euler_ZYX")
    position = state[:, :3] + base.apply(np.float64(y[:, 0, :3]))
    assert_pose(commands, "euler_ZYX", False, position, base * read(y[:, 0, 3:], form))


@pytest.mark.parametrize("period", [2 * np.pi, 360])
def test_an_angle_takes_the_short_way(random, period):
    episodes = sf.Episodes(*np.float32(random.uniform(-2, 2, (2, 500, 2)) * period))
    angle = sf.Angle(1, period=period, state_at=0)
    seen = sf.Chunker(episodes, 1, relative=[angle])(np.arange(500))["actions"]
    difference = np.float64(episodes.actions[:, 1]) - episodes.state[:, 0]
    back = unchanged(2).unnormalize(seen, state=episodes.state, relative=[angle])
    assert np.abs(seen[:, 0, 1]).max() <= period / 2
    for error in (seen[:, 0, 1] - difference, back[:, 0, 1] - np.float64(episodes.actions[:, 1])):
        assert np.abs((error / period + 0.5) % 1 - 0.5).max() * 2 * np.pi <= 3e-6
    half = sf.Chunker(sf.Episodes([180, -180], [0, 0]), 2, relative=[sf.Angle(0, period=360)])
    assert half([0])["actions"].ravel().tolist() == [-180, -180]


@pytest.mark.parametrize("edge", ["repeat", "drop", "mask"])
def test_statistics_are_those_of_the_chunks(random, tmp_path, device, edge):
    episodes, options = poses.two_arms(random), ARMS | {"first_step": -1, "hold_window": 2}
    batch = sf.Chunker(episodes, **options)(np.arange(123))
    on_device = sf.Chunker(episodes.to(device), **options)(np.arange(123))
    assert to_numpy(on_device["actions"]).tobytes() == batch["actions"].tobytes()
    values, is_pad = np.float64(batch["actions"]), batch["actions_is_pad"]
    values[{"repeat": [], "mask": is_pad, "drop": is_pad.any(axis=1)}[edge]] = np.nan

    options |= {"edge": edge, "device": device}
    stats = sf.compute_stats(episodes, **options)
    assert_equal(stats["actions"].per_timestamp_q99, np.nanquantile(values, 0.99, axis=0))
    assert_equal(stats["actions"].q01, np.nanquantile(values, 0.01, axis=(0, 1)))
    np.testing.assert_allclose(stats["actions"].std, np.nanstd(values, axis=(0, 1)), 1e-12)
    assert stats["state"].mean.shape == (16,)
    data = write_lerobot(tmp_path / "data", episodes)
    for _ in range(2):
        streamed = sf.compute_stats(data, memory="30kB", resume=tmp_path / "resume", **options)
        assert_same_statistics(streamed, stats)
    with pytest.raises(sf.DataError, match="relative was"):
        sf.compute_stats(data, resume=tmp_path / "resume", **options | {"relative": ()})


@pytest.mark.parametrize("format", ["openpi", "lerobot"])
def test_from_the_command_line_to_the_robot(random, tmp_path, capsys, format):
    episodes, out = poses.two_arms(random), tmp_path / "out"
    data = write_lerobot(tmp_path / "data", episodes)
    assert run("stats", data, *ARM_FLAGS, "--mode=mean_std", f"--format={format}", "-o", out) == 0
    assert run("transform", data, "--stats", out, *ARM_FLAGS, "-o", tmp_path / "chunks") == 0
    assert run("check", data, "--recipe", out) == 0
    printed = capsys.readouterr()
    assert ("pose 0 rot6d_rows[5]" in printed.out, printed.err) == (True, "")

    recipe = pickle.loads(pickle.dumps(sf.load_recipe(out)))
    assert recipe.relative == tuple(ARMS["relative"])
    y = np.load(tmp_path / "chunks/actions.npy")
    assert_equal(y, recipe.chunker(data)(np.arange(123))["actions"])
    commands = recipe.decode_actions(np.pad(y, [(0, 0), (0, 0), (0, 9)]), episodes.state)
    rows = sf.Chunker(episodes, 5)(np.arange(123))["actions"].reshape(-1, 16)
    commands = commands.reshape(-1, 16)
    for at, form in ((0, "euler_xyz"), (7, "quat_wxyz")):
        span = slice(at + 3, at + 3 + WIDTHS[form])
        recorded = np.float64(rows[:, at : at + 3]), read(rows[:, span], form)
        assert_pose(commands[:, at : span.stop], form, False, *recorded)
    assert_close(commands[:, [6, 14]], np.float64(rows[:, [6, 14]]), magnitude=5)

    assert (
        run("check", data, "--stats", out, *ARM_FLAGS[:-1], "--pose=0:euler_XYZ,to=rot6d_rows") == 3
    )
    assert (
        "made with --pose 0:euler_xyz,to=rot6d_rows --pose 7:quat_wxyz" in capsys.readouterr().out
    )


def franka_columns(rotation):
    return {
        role: [f"{prefix}.eef_position", f"{prefix}.eef_{rotation}"]
        for role, prefix in (("actions", "action"), ("state", "state"))
    }


def test_a_real_robots_two_forms_agree(real_data, tmp_path):
    franka, recipes = real_data / "data/lerobot/franka", []
    for column, form in (("rotation", "euler_xyz"), ("quaternion", "quat_wxyz")):
        pose = sf.Pose(0, form, to="rot6d_rows")
        recipe = sf.Recipe(**franka_columns(column), horizon=16, relative=[pose]).fit(franka)
        chunker = recipe.chunker(franka)
        frames = np.arange(chunker.episodes.num_frames)
        commands = recipe.decode_actions(chunker(frames)["actions"], chunker.episodes.state)
        rows = sf.Chunker(chunker.episodes, 16)(frames)["actions"].reshape(-1, commands.shape[-1])
        assert_pose(commands.reshape(rows.shape), form, False, rows[:, :3], read(rows[:, 3:], form))
        recipe.save(tmp_path / form, "lerobot")
        assert sf.load_stats(tmp_path / form)[f"action.eef_{column}"].mean.shape == (6,)
        assert sf.check_stats(
            franka, tmp_path / form, **franka_columns(column), relative=[pose]
        ).fits
        recipes.append(recipe)
    for field, values in vars(recipes[0].stats["actions"]).items():
        np.testing.assert_allclose(values, getattr(recipes[1].stats["actions"], field), 0, 3e-6)
    assert recipes[0].stats["actions"].std.max() < 0.1


@pytest.mark.parametrize(("form", "name"), [("rot6d_rows", "XYZ_ROT6D"), ("rotvec", "XYZ_ROTVEC")])
def test_gr00ts_end_effector_groups(random, tmp_path, capsys, form, name):
    width = 3 + WIDTHS[form]

    def rows():
        return np.hstack(
            [random.normal(size=(80, 3)), written(hard_rotations(random, form, 80)[:80], form)]
        )

    grip = random.random((80, 1))
    episodes = sf.Episodes(np.hstack([rows(), grip]), np.hstack([grip[::-1], rows()]))
    data = write_lerobot(tmp_path / "data", episodes)
    write_modality(
        data,
        {"eef": (0, width), "grip": (width, width + 1)},
        {"grip": (0, 1), "eef": (1, width + 1)},
    )
    arguments = ["stats", data, "--format=gr00t", "--horizon=2", "-o", data]
    for pose, message in [(",state_at=0", "add state_at=1"), (",frame=world", "in frame body")]:
        assert run(*arguments, f"--pose=0:{form}{pose}") == 1
        assert message in capsys.readouterr().err
    assert run(*arguments, f"--pose=0:{form}") == 0
    assert run("check", data) == 0

    saved = json.loads((data / "meta/relative_stats.json").read_text())
    facts = (
        '{"action_delta_indices":[0,1],"action_key":"eef","embodiment_tag":"new_embodiment",'
        f'"format":"{name}","rep":"RELATIVE","state_delta_indices":[0],"state_key":null,"type":"EEF"}}'
    )
    assert saved["__fingerprints__"] == {
        "eef": "sha256:" + hashlib.sha256(facts.encode()).hexdigest()
    }
    pose = sf.Pose(0, form, state_at=1)
    position, rotation = relative_pose(pose, episodes.actions[1:], episodes.state[:-1])
    expected = np.hstack([position, written(rotation, form)])
    np.testing.assert_allclose(saved["eef"]["max"][1], expected.max(axis=0), 3e-6, 3e-6)
    y = sf.load_recipe(data).chunker(data)(np.arange(79))["actions"]
    assert np.abs(y[..., :width].mean(axis=0)).max() < 1e-5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sf.Pose(0, "euler_xyx"), "euler_xyx"),
        (lambda: sf.Pose(0, "rotvec", to="rot6d"), "rot6d_rows"),
        (lambda: sf.Pose(0, "rotvec", frame="tool"), "frame must be one of body, world"),
        (lambda: sf.Pose(-1, "rotvec"), "at must be a column"),
        (lambda: sf.Angle(0, period=0), "period must be more than 0"),
        (lambda: sf.Recipe(relative=[sf.Pose(0, "rotvec"), sf.Angle(5)]), "5"),
        (lambda: sf.Recipe(relative=[sf.Pose(0, "rotvec")], delta=[True]), "delta"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("flag", ["--pose=0:quat_xyzw", "--pose=0:rotvec,state_at=1", "--angle=6"])
def test_a_pose_past_the_width_is_refused_before_reading(tmp_path, capsys, flag):
    data = write_lerobot(tmp_path, sf.Episodes(np.full((3, 6), np.nan), np.zeros((3, 6))))
    assert run("stats", data, flag, "-o", tmp_path) == 1
    assert "width 6" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flag", ["--pose=euler_xyz", "--pose=0:rotvec,degrees=no", "--angle=1,to=x", "--pose=0:rpy"]
)
def test_bad_flags(capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        run("stats", "data", flag, "-o", "out")
    assert f"'{flag.partition('=')[2]}': " in capsys.readouterr().err


def test_a_rotation_that_cannot_be_read(random):
    episodes = poses.two_arms(random)
    episodes.actions[72, 10:14] = 0
    chunk = sf.Chunker(episodes, accept=["not_finite"], **ARMS)([72])["actions"]
    assert np.isnan(chunk[..., 13:16]).all()
    assert np.isfinite(chunk[..., :10]).all()
    with pytest.raises(sf.DataError, match="episode 1"):
        sf.compute_stats(episodes, **ARMS)


def test_skip_bad_leaves_out_an_episode_with_such_a_rotation(random, tmp_path, caplog):
    episodes = poses.two_arms(random)
    episodes.state[72, 10:14] = 0
    data = write_lerobot(tmp_path, episodes)
    stats = sf.compute_stats(data, skip_bad=True, **ARMS)
    assert "a rotation cannot be read, and episode 1 has" in caplog.text
    assert_same_statistics(stats, sf.compute_stats(data, episodes=[0, 2], **ARMS))


@pytest.mark.parametrize(
    ("actions", "state", "flag", "message"),
    [
        ("position rotation", "", "--pose=0:euler_xyz,degrees", "leave out degrees"),
        ("position rotation", "", "--angle=3,period=360", "leave out period"),
        ("position quaternion", "", "--delta=0-6", "difference of two quaternions"),
        ("position quaternion", "", "--pose=0:euler_xyz", "'eef_quaternion' has 4"),
        ("rotation position", "", "--pose=0:euler_xyz", "position's column first"),
    ],
)
def test_a_real_robot_declared_wrongly(real_data, tmp_path, capsys, actions, state, flag, message):
    flags = [
        f"--{role}="
        + ",".join(f"{prefix}.eef_{n}".replace("eef_joints", "joints") for n in names.split())
        for role, prefix, names in (
            ("actions", "action", actions),
            ("state", "state", state or actions),
        )
    ]
    assert run("stats", real_data / "data/lerobot/franka", *flags, flag, "-o", tmp_path) == 1
    assert message in capsys.readouterr().err


def test_serving_with_another_pose(random):
    episodes, plain = poses.two_arms(random), [sf.Pose(0, "euler_xyz")]
    recipe = sf.Recipe(relative=[sf.Pose(0, "euler_xyz", to="rot6d_rows")]).fit(episodes)
    y, state = np.zeros((1, 19)), episodes.state[0]
    with pytest.raises(sf.DataError, match=r"made with relative=.*to='rot6d_rows'"):
        sf.Normalizer(recipe.stats["actions"]).unnormalize(y, state=state, relative=plain)
    with pytest.raises(sf.DataError, match="made with relative="):
        dataclasses.replace(recipe, relative=plain).decode_actions(y, state)
