"""`inspect` describes data, finds the episodes that are unlike the rest, and gives good advice."""

import json
import shlex
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import table_of, write, write_lerobot

FAULTS = ["scale", "spike", "frozen", "NaN", "gap"]
REAL = {
    "lerobot/g1": None,
    "lerobot/gr1": None,
    "lerobot/franka": None,
    "hdf5/flat.hdf5": None,
    "hdf5/isaac_lab.hdf5": "obs/eef_pos,obs/eef_quat,obs/joint_pos",
    "hdf5/maniskill.h5": None,
    "rlds/bridge": None,
    "pickle/expert_data_Hopper-v4.pkl": "observation",
    "zarr/xarm.zarr": "TCPPose",
}


def arm(count=12, frames=120, lag=3):
    """Three joints whose state is `lag` frames behind, and a gripper that is open or closed."""
    random = np.random.default_rng(0)
    time = np.arange(-lag, frames)[:, None] * random.uniform(0.03, 0.06, (count, 1, 3))
    joints = np.sin(time + random.uniform(0, 6, (count, 1, 3))) * 0.5 + [0, 1, -1]
    rows = np.concatenate([joints, time[..., :1] > 2], axis=2)
    actions, state = (side.reshape(-1, 4) for side in (rows[:, lag:], rows[:, :frames]))
    return sf.Episodes(actions, state, np.arange(count + 1) * frames)


def planted(episodes, faults, path):
    """A Parquet copy, with faults in the state. Spikes and NaN hit one column."""
    state, kept = episodes.state.copy(), np.ones(episodes.num_frames, bool)
    moves = np.diff(state, axis=0)
    column = np.argmax((moves != 0).mean(axis=0).round(1) - np.abs(moves).max(axis=0) / 1e3)
    for place, fault in faults.items():
        rows = slice(*episodes.offsets[place : place + 2])
        own, half = state[rows], len(state[rows]) // 2
        if fault == "scale":
            own[:] = np.degrees(own)
        elif fault == "spike":
            own[half, column] += 3
        elif fault == "frozen":
            own[half if half > 50 else 0 :, column] = own[half, column]
        elif fault == "NaN":
            own[half, column] = np.nan
        else:
            kept[rows][half : half + 3] = False
    copy = sf.Episodes(episodes.actions, state, episodes.offsets)
    return write(table_of(copy).drop_columns("observation.image").filter(kept), path)


def kinds(report):
    return {e["episode"]: {why.split(":")[0] for why in e["reasons"]} for e in report["episodes"]}


@pytest.fixture
def inspected(tmp_path, monkeypatch, capsys):
    """Gives the command's JSON, once the command that it prints has run as a shell splits it."""
    monkeypatch.chdir(tmp_path)

    def inspect(*arguments):
        capsys.readouterr()
        assert run("inspect", *arguments, "--json") == 0
        report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {report['command']}"])
        assert run(*words.decode().split("\0")[1:-1]) == 0, capsys.readouterr().err
        return report

    return inspect


def test_it_describes_the_data(tmp_path, inspected):
    episodes = arm()
    swapped = sf.Episodes(episodes.actions, episodes.state[:, [2, 1, 0, 3]], episodes.offsets)
    swapped.actions[:30] = swapped.actions[30]
    swapped.state[:33] = swapped.state[33]
    report = inspected(write_lerobot(tmp_path / "it's; $(a) \n name", swapped))
    assert (report["num_episodes"], report["num_frames"]) == (12, 1440)
    assert (report["lengths"]["max"], report["idle_frames"]) == (120, 30)
    assert report["columns"]["state"] == ["observation.state"]
    assert [own["max"] for own in report["state"]] == swapped.state.max(axis=0).tolist()
    assert [own["min"] for own in report["actions"]] == swapped.actions.min(axis=0).tolist()
    follows = [(own["follows"]["state"], own["follows"]["lag"]) for own in report["actions"]]
    assert follows == [(2, 3), (1, 3), (0, 3), (3, 3)]
    assert "--delta 0-2 --state-index 2,1,0" in report["command"]


def test_it_tells_angles_quaternions_motions_and_units(inspected, tmp_path):
    episodes = arm()
    pair = []
    for rows in (episodes.actions[:, :3], episodes.state[:, :3]):
        quaternion = sf.convert_rotation(rows, "euler_xyz", "quat_wxyz")
        pair.append(np.hstack([rows, quaternion, 400 * rows[:, :1] % 360]))
    motion = np.diff(pair[1][:, 1], append=0) * (np.arange(1440) % 120 < 119)
    actions = np.column_stack([pair[0], motion, 1000 * pair[0][:, 2]])
    data = write_lerobot(tmp_path / "data", sf.Episodes(actions, pair[1], episodes.offsets))
    report = inspected(data)
    assert [own["dimension"] for own in report["state"] if own["begins_quaternion"]] == [3]
    assert [own["period"] for own in report["actions"]] == [None] * 7 + [360, None, None]
    moved, scaled = (own["follows"] for own in report["actions"][8:])
    assert (moved["kind"], moved["state"], scaled["kind"]) == ("motion", 1, "other_units")
    assert scaled["factor"] == pytest.approx(1e-3, rel=0.05)
    assert "--delta 0-2 --angle 7,period=360" in report["command"]
    assert report["episodes"] == []

    # Only names tell a quaternion's order.
    info = json.loads((data / "meta/info.json").read_text())
    names = ["x", "y", "z", "qw", "qx", "qy", "qz", "wheel", "step", "height"]
    for column, width in (("action", 10), ("observation.state", 8)):
        info["features"][column]["names"] = names[:width]
    (data / "meta/info.json").write_text(json.dumps(info))
    assert "--pose 0:quat_wxyz --angle 7" in inspected(data)["command"]
    with pytest.raises(sf.DataError, match="begins with 'qw': declare it as quat_wxyz"):
        sf.Recipe(relative=[sf.Pose(0, "quat_xyzw")]).fit(data)


@pytest.mark.parametrize("memory", ["1GB", "30kB"])
def test_it_finds_faults_and_leaves_them_out(tmp_path, inspected, memory):
    faults = dict(zip([1, 4, 5, 8, 11], FAULTS, strict=True))
    report = inspected(planted(arm(), faults, tmp_path / "a.parquet"), "--memory", memory)
    assert kinds(report) == {place: {fault} for place, fault in faults.items()}
    assert all("frame 60" in own["reasons"][0] for own in report["episodes"][1:])
    assert "--delta 0-2" in report["command"]
    assert "--episodes 0,2-3,6-7,9-11" in report["command"]
    assert sf.load_recipe("assets").stats["state"].max.max() < 2


def test_rare_motions_are_no_faults():
    episodes = arm()
    rest = np.zeros((episodes.num_frames, 3))
    rest[150:200, 0] = 255  # A gripper that one episode uses.
    rest[300, 1] = 1  # A button.
    rest[:, 2] = 1e-4 * episodes.actions[:, 0]
    rest[480:600, 2] = episodes.actions[480:600, 0]  # A second arm.
    wide = sf.Episodes(np.hstack([episodes.actions, rest]), None, episodes.offsets)
    assert sf.inspect(wide).episodes == []


def test_it_reads_what_other_commands_refuse(tmp_path, inspected):
    data = write_lerobot(tmp_path / "data", arm())
    files = sorted(data.rglob("*.parquet"))
    files[0].write_bytes(b"not Parquet")
    assert run("stats", data, "-o", "out") == 1
    report = inspected(data)
    assert files[0].name in report["problems"][0]
    assert (report["num_episodes"], "--skip-bad" in report["command"]) == (11, True)
    files[0].unlink()
    report = inspected(data)
    assert "fetch the files that are missing" in report["problems"][0]
    assert "--accept incomplete" in report["command"]


def test_pooled_datasets_of_two_rates(tmp_path, inspected):
    fast, slow = arm(), arm()
    slow.state[130] = np.inf
    folders = [write_lerobot(tmp_path / name, own) for name, own in (("a", fast), ("b", slow))]
    for folder, fps in zip(folders, (30, 10), strict=True):
        info = json.loads((folder / "meta/info.json").read_text())
        (folder / "meta/info.json").write_text(json.dumps(info | {"fps": fps}))
    report = inspected(*folders)
    assert [(own["dataset"], own["episode"]) for own in report["episodes"]] == [(1, 1)]
    assert {"--fps", "--skip-bad"} <= {*shlex.split(report["command"])}
    assert "unless you give their columns as summed" in str(sf.inspect(folders))


@pytest.mark.parametrize("blank", [0, np.nan])
def test_a_games_log_gets_its_hold_window(random, blank):
    buttons = np.full((600, 3), blank, np.float32)
    buttons[::10] = random.random((60, 3)) < 0.4
    episodes = sf.Episodes(buttons, None, [0, 200, 400, 600])
    report = sf.inspect(episodes)
    assert (report.recipe.hold_window, report.episodes) == (10, [])
    assert report.recipe.fit(episodes, **report.reading).stats["actions"].max.tolist() == [1] * 3


def test_odd_sources():
    stream = pa.table({"action": [[0.0, np.nan], [1, np.nan]]}).to_reader()
    report = sf.inspect(stream)
    assert (report.command, report.actions[1]["min"]) == (None, None)
    assert "never finite" in str(report)
    assert sf.inspect(sf.Episodes([[1.0]])).num_frames == 1
    with pytest.raises(ValueError, match="no frames"):
        sf.inspect(sf.Episodes(np.zeros((0, 2))))


def test_episodes_that_outgrow_the_memory_are_judged_in_turns(random):
    values = random.normal(3, 0.1, (1200, 4096)).astype(np.float32)
    values[[2, 3, 1198, 1199]] *= 1000
    report = sf.inspect(sf.Episodes(values, None, np.arange(0, 1201, 2)))
    assert kinds(report.to_dict()) == {1: {"scale"}, 599: {"scale"}}


def test_the_text_and_the_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    data = planted(arm(frames=600), {2: "spike", 3: "gap"}, tmp_path / "a.parquet")
    assert run("inspect", data, "--plot", tmp_path / "a.png") == 0
    assert "episode 2: spike: state" in capsys.readouterr().out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", REAL)
def test_real_datasets(real_data, name, inspected, tmp_path):
    pytest.importorskip({"hdf5": "h5py", "zarr": "zarr"}.get(name[:4], "pyarrow"))
    data, state = real_data / "data" / name, REAL[name]
    for flags in [[]] + [["--state", state]] * bool(state):
        report = inspected(data, *flags)
        assert (report["episodes"], report["problems"]) == ([], [])
    episodes = sf.read_episodes(data, state=state and state.split(","))
    for fault in FAULTS if episodes.num_episodes > 3 else ():
        report = inspected(planted(episodes, {2: fault}, tmp_path / f"{fault}.parquet"))
        assert kinds(report) == {2: {fault}}
