"""Ordinary input that once met the wrong statistics, or gave files that other tools mishandle."""

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import reference
import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot, write_modality
from reference import assert_close, assert_equal
from stepform import transforms
from stepform._system.atomic import staged_folder
from stepform.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read(file):
    return json.loads(file.read_text())


def transformed(data, *flags, role="actions"):
    out = data.parent / "chunks"
    assert run("transform", data, *flags, "-o", out) == 0
    return np.load(out / f"{role}.npy")


@pytest.fixture
def data(tmp_path):
    root = write_lerobot(tmp_path / "data", random_episodes([60, 2, 90, 40]), "v3.0")
    write_modality(root, action={"arm": (0, 3), "grip": (3, 4)})
    return root


@pytest.fixture
def copy_of(real_data, tmp_path):
    """A real dataset whose meta folder may be written to."""

    def copy(name):
        source, root = real_data / "data/lerobot" / name, tmp_path / name
        (root / "meta").mkdir(parents=True)
        (root / "data").symlink_to(source / "data")
        for file in (source / "meta").iterdir():
            (root / "meta" / file.name).write_bytes(file.read_bytes())
        return root

    return copy


# Which statistics belong to which column.


def test_another_columns_statistics(tmp_path):
    columns = {"action": [0.0, 1], "observation.state": [0.0, 2], "state": [1000.0, 3000]}
    data, file = write(columns, tmp_path / "a.parquet"), tmp_path / "stats.json"
    assert run("stats", data, "--format=lerobot", "-o", file) == 0
    for flags in ([], ["--state=state"]):
        state = transformed(data, "--stats", file, *flags, role="state")
        assert_close(state, np.array([[-1], [1]]) / (1 + 1e-6 / (1000 if flags else 1)))
    saved = read(file)
    del saved["observation.state"]
    (tmp_path / "other.json").write_text(json.dumps(saved))
    with pytest.raises(
        sf.DataError, match=r"no key for column 'observation\.state'.* action, state"
    ):
        sf.check_stats(data, tmp_path / "other.json")


def test_chosen_columns_take_their_own_statistics(tmp_path, capsys):
    columns = {"action": [[0.0, 0], [2, 2]], "action.arm": [100.0, 102], "action.grip": [10.0, 30]}
    data, file = write(columns, tmp_path / "a.parquet"), tmp_path / "stats.json"
    assert run("stats", data, "--format=lerobot", "-o", file) == 0
    chosen = ["--actions=action.arm,action.grip", "--stats", file]
    assert_close(transformed(data, *chosen)[:, 0], np.array([[-1, -1], [1, 1]]) / [1 + 1e-6, 1])
    assert run("check", data, *chosen) == 0
    file.write_text(json.dumps({"action": read(file)["action"]}))
    assert run("transform", data, *chosen, "-o", tmp_path / "out") == 1
    assert "no key for column 'action.arm' of the actions; the keys are action" in (
        capsys.readouterr().err
    )


@pytest.mark.parametrize(("column", "key"), [("action", "actions"), ("actions", "action")])
def test_a_name_stands_in_only_for_a_column_that_is_not_there(tmp_path, column, key):
    (tmp_path / "s.json").write_text(json.dumps({key: {"mean": [1], "std": [1]}}))
    alone = write({column: [0.0, 2]}, tmp_path / "a.parquet")
    assert sf.check_stats(alone, tmp_path / "s.json").fits
    both = write({column: [0.0, 2], key: [5.0, 9]}, tmp_path / "b.parquet")
    with pytest.raises(sf.DataError, match=f"no key for column '{column}'"):
        sf.check_stats(both, tmp_path / "s.json", actions=column)


def test_a_drop_in_gives_each_leaf_its_own_statistics(tmp_path):
    (tmp_path / "stats.json").write_text('{"observation.state": {"mean": [1], "std": [1]}}')
    normalize = transforms.Normalize(sf.load_stats(tmp_path))
    assert normalize({"state": np.ones(1)})["state"] == 0
    assert normalize({"state": np.ones(1), "observation.state": np.ones(1)}) == {
        "state": 1,
        "observation.state": 0,
    }


def test_relative_groups_take_relative_statistics(copy_of):
    gr1, flags = copy_of("gr1"), ["--horizon=16", "--delta=0-6"]
    assert run("stats", gr1, "--format=gr00t", *flags, "-o", gr1) == 0
    assert run("check", gr1, "--stats", gr1, *flags) == 0
    for mode in ("min_max", "quantile"):
        formula = ["--convention=gr00t", f"--mode={mode}", "--per-timestamp"]
        chunks = transformed(gr1, "--stats", gr1 / "meta/stats.json", *flags, *formula)
        whole = chunks[~np.load(gr1.parent / "chunks/actions_is_pad.npy").any(axis=1)]
        assert_close(whole[..., :7].min(axis=0), np.full((16, 7), -1))
        assert_close(whole[..., :7].max(axis=0), np.ones((16, 7)))
    pooled = sf.Normalizer(sf.compute_stats(gr1)["actions"], "quantile", convention="gr00t")
    assert_equal(chunks[:, 0, 7:], pooled.normalize(sf.read_episodes(gr1).actions)[:, 7:])


def test_a_gr00t_folder_never_gives_deltas_absolute_statistics(data, capsys):
    assert run("stats", data, "--format=gr00t", "-o", data) == 0
    assert run("transform", data, "--stats", data, "--delta=0-2", "-o", data.parent / "out") == 1
    assert "--delta makes group 'arm' relative, but no relative_stats" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_the_commands_agree_on_separate_columns(copy_of, tmp_path, format):
    franka, out = copy_of("franka"), tmp_path / "out"
    columns = {"actions": ["action.gripper_close", "action.joints"], "state": ["state.joints"]}
    flags = [f"--{role}={','.join(names)}" for role, names in columns.items()]
    flags += ["--horizon=16", "--delta=1-7", "--state-index=0,0-6", "--edge=drop"]
    assert run("stats", franka, *flags, f"--format={format}", "-o", out) == 0
    assert run("check", franka, *flags, "--stats", out) == 0

    episodes = sf.read_episodes(franka, **columns)
    chunks, is_pad = reference.chunks(episodes, 16, delta=[0] + [1] * 7, state_index=[0, *range(7)])
    counted = np.float64(chunks[~is_pad.any(axis=1)])
    axes = 0 if format == "gr00t" else (0, 1)
    mean, std = counted.mean(axes), counted.std(axes)
    if format == "gr00t":
        closed = np.float64(episodes.actions[:, 0])
        mean[:, 0], std[:, 0] = closed.mean(), closed.std()
    assert_close(transformed(franka, *flags, "--stats", out), (chunks - mean) / (std + 1e-6))


@pytest.mark.parametrize("format", ["lerobot", "gr00t"])
def test_a_matrix_column(tmp_path, random, format):
    values = np.float32(random.normal(size=(300, 2, 3)) + np.array([[0], [50]]))
    columns = {"action": values.tolist(), "tactile": (-values).tolist()}
    data, file = write(columns, tmp_path / "a.parquet"), tmp_path / "stats.json"
    assert run("stats", data, f"--format={format}", "-o", file) == 0
    rows = np.float64(values.reshape(-1, 3))
    assert read(file)["action"]["q99"] == np.quantile(rows, 0.99, axis=0).tolist()
    assert read(file)["tactile"]["max"] == (-rows).max(axis=0).tolist()
    assert format == "gr00t" or read(file)["action"]["count"] == read(file)["tactile"]["count"] == [
        300
    ]
    with pytest.raises(sf.DataError, match="cannot say all"):  # A fitted recipe pools no rows.
        sf.Recipe().fit(data).save(tmp_path / "fitted.json", format)
    sf.Recipe().fit(data).save(tmp_path / "fitted.json", format, accept=["trainer_file"])
    assert (
        sf.load_recipe(file).fit(data).stats["actions"].q99.tolist()
        == 2 * read(file)["action"]["q99"]
    )
    assert read(tmp_path / "fitted.json")["action"]["q99"] == read(file)["action"]["q99"]

    shaped = {
        "mean": np.float64(values).mean(0).tolist(),
        "std": np.float64(values).std(0).tolist(),
    }
    (tmp_path / "shaped.json").write_text(json.dumps({"action": shaped}))
    for stats in (file, tmp_path / "shaped.json"):
        assert run("check", data, "--stats", stats) == 0
        mean, std = (np.array(read(stats)["action"][field]) for field in ("mean", "std"))
        expected = ((values - mean) / (std + 1e-6)).reshape(300, 1, 6)
        assert_close(transformed(data, "--stats", stats), expected)
    assert run("check", write({"action": (values * 2).tolist()}, data), "--stats", file) == 3


# What the data says of itself.


def test_a_delta_pairs_by_name(tmp_path, capsys):
    episodes = sf.Episodes([[1.5, 25], [3, 50]], [[1, 10, 20], [2, 20, 40]])
    data = write_lerobot(
        tmp_path / "d", episodes, names=["a", "grip"], state_names=["a", "b", "grip"]
    )
    for flags in (["--delta=0-1"], ["--delta=0-1", "--state-index=0,2"], ["--delta=grip,a"]):
        assert transformed(data, *flags)[0].tolist() == [[0.5, 5]]
    assert sf.compute_stats(data, delta=["grip"])["actions"].min.tolist() == [1.5, 5]
    assert sf.Recipe(delta=["a", "grip"]).fit(data).state_index == (0, 2)
    assert capsys.readouterr().err == ""
    with pytest.raises(ValueError, match="named 'b'; the names are a, grip, action"):
        sf.compute_stats(data, delta=["b"])


def test_a_delta_by_joint_group(data):
    assert_equal(transformed(data, "--delta=arm"), transformed(data, "--delta=0-2"))


def test_the_callers_list_is_not_kept():
    delta, index = [True, False], [1, 0]
    chunker = sf.Chunker(sf.Episodes([[5, 7]], [[1, 2]]), 1, delta=delta, state_index=index)
    delta[1], index[0] = True, 0
    for copy in (pickle.loads(pickle.dumps(chunker)), chunker.to("cpu")):
        assert copy([0])["actions"].tolist() == [[[3, 7]]]


@pytest.mark.parametrize("half", [ml_dtypes.bfloat16, np.float16])
def test_half_precision_commands(stats, random, half):
    y, state = random.normal(size=(6, 4)).astype(half), np.float32(100 * random.normal(size=4))
    normalizer, added = sf.Normalizer(stats), {"state": state, "delta": [True] * 4}
    expected = normalizer.unnormalize(np.float32(y), **added)
    assert_equal(normalizer.unnormalize(y, dtype="float32", **added), expected)
    assert_equal(normalizer.unnormalize(y, np.empty((6, 4), np.float32), **added), expected)
    with pytest.raises(TypeError, match="or a wider float"):
        normalizer.unnormalize(expected, dtype=half)


# Files that other tools read.


def test_fingerprints_are_gr00ts_own(real_data, tmp_path):
    meta = real_data / "data/stats/gr00t_fingerprints/meta"
    info, theirs = read(meta / "info.json"), read(meta / "stats.json")["__fingerprints__"]
    data = write_lerobot(tmp_path, random_episodes([9], 7, 8))
    columns = {"action": np.ones((2, 7)).tolist(), "observation.state": np.ones((2, 8)).tolist()}
    write(columns | {"timestamp": [0.0, 1], "index": [0, 1]}, next(data.glob("data/*/*")))
    (data / "meta/info.json").write_text(json.dumps(info | {"total_frames": 2}))
    assert run("stats", data, "--format=gr00t", "-o", tmp_path / "elsewhere") == 0
    assert read(tmp_path / "elsewhere/meta/stats.json")["__fingerprints__"] == theirs
    assert list(sf.load_stats(meta)) == ["observation.state", "action", "timestamp"]


def test_relative_fingerprints_follow_the_numbers(data):
    def fingerprint(*flags):
        assert run("stats", data, "--format=gr00t", *flags, "-o", data) == 0
        return read(data / "meta/relative_stats.json")["__fingerprints__"]["single_arm"]

    write_modality(data, action={"single_arm": (0, 4)})
    first = fingerprint("--horizon=2")
    assert first.startswith("sha256:6b1401b4")
    assert (
        len({first, fingerprint("--horizon=3"), fingerprint("--horizon=2", "--embodiment=gr1")})
        == 3
    )
    sf.save_stats({"single_arm": sf.NormStats(per_timestamp_mean=[[1]])}, data, format="gr00t")
    assert read(data / "meta/relative_stats.json")["__fingerprints__"] == {}
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    assert "__fingerprints__" not in read(data / "meta/stats.json")


def test_a_relative_file_with_no_groups(data):
    sf.save_stats(sf.compute_stats(data), data, format="gr00t", keys={"actions": "a", "state": "s"})
    (data / "meta/relative_stats.json").write_text('{"__fingerprints__": {}}')
    assert list(sf.load_stats(data)) == ["a", "s"]
    assert sf.load_stats(data / "meta/relative_stats.json") == {}
    assert run("stats", data, "--format=gr00t", "--horizon=2", "-o", data) == 0


def test_a_group_whose_state_has_another_name(data):
    write_modality(data, action={"arm": (0, 3), "grip": (3, 4)}, state={"g": (0, 1), "q": (1, 4)})
    flags = ["--horizon=2", "--delta=0-2", "--state-index=1-3"]
    assert run("stats", data, "--format=gr00t", *flags, "-o", data) == 0
    assert run("check", data, "--stats", data, *flags) == 0
    exact = sf.compute_stats(data, horizon=2, delta=[True] * 3, state_index=[1, 2, 3], edge="drop")
    assert_equal(
        sf.load_stats(data)["arm"].per_timestamp_max, exact["actions"].per_timestamp_max[:, :3]
    )


def test_count_is_the_frames(data, tmp_path):
    assert run("stats", data, "--format=lerobot", "--horizon=50", "--edge=drop", "-o", data) == 0
    assert {tuple(f["count"]) for f in read(data / "meta/stats.json").values()} == {(192,)}
    stats = {"action": sf.compute_stats(data, horizon=50)["actions"]}
    sf.save_stats(stats, tmp_path / "saved.json", format="lerobot")
    assert read(tmp_path / "saved.json")["action"]["count"] == [192]


def test_gr00ts_format_keeps_what_lerobot_needs(data):
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    before = read(data / "meta/stats.json")
    assert run("stats", data, "--format=gr00t", "-o", data) == 0
    after = read(data / "meta/stats.json")
    del after["__fingerprints__"]
    assert after == before


def test_the_only_copy_is_never_lost(data, capsys):
    file, arguments = data / "meta/stats.json", ["stats", data, "--format=lerobot", "-o", data]
    versions = []
    for flags in ([], [], ["--max-frames=100"], ["--max-frames=50"], ["--max-frames=50"]):
        assert main([*map(str, arguments), *flags]) == 0
        versions.append(file.read_bytes())
    assert sorted(path.name for path in file.parent.glob("stats.json.*")) == [
        "stats.json.bak",
        "stats.json.bak2",
    ]
    assert (data / "meta/stats.json.bak").read_bytes() == versions[0]
    assert (data / "meta/stats.json.bak2").read_bytes() == versions[2]
    assert capsys.readouterr().err.count(f"which are kept in {file}.bak") == 2


def test_a_read_only_file_and_a_link(data, tmp_path, capsys):
    file, link = tmp_path / "store/stats.json", tmp_path / "link.json"
    assert run("stats", data, "-o", file) == 0
    link.symlink_to(file)
    assert run("stats", data, "--horizon=2", "-o", link) == 0
    assert link.is_symlink()
    assert sf.load_recipe(file).horizon == 2
    file.chmod(0o444)
    for output in (file, link):
        assert run("stats", tmp_path / "not read", "-o", output) == 1
        assert capsys.readouterr().err.endswith(f"{output}: this file is read-only\n")


def test_lerobots_editing_tools_are_mentioned(data, capsys):
    assert run("stats", data, "--format=lerobot", "-o", data) == 0
    assert "Run this again after LeRobot's tools delete" in capsys.readouterr().out
    assert run("stats", data, "--format=lerobot", "-o", data.parent / "elsewhere") == 0
    assert "Run this again" not in capsys.readouterr().out


# Ordinary input that was refused, or unclear.


def test_a_fault_in_a_key_stops_only_its_users(data):
    assert run("stats", data, "--format=lerobot", "-o", data / "x.json") == 0
    saved = read(data / "x.json") | {
        "reward": {"mean": [None], "std": None},
        "task": {"min": ["a"]},
    }
    saved["action"]["min"][0] = float("nan")
    (data / "meta/stats.json").write_text(json.dumps(saved))
    assert run("check", data, "--mode=mean_std") == 0
    assert run("check", data, "--mode=min_max") == run("check", data) == 3
    assert transformed(data, "--stats", data).shape == (192, 1, 4)
    normalize = transforms.Normalize(sf.load_stats(data))
    with pytest.raises(ValueError, match="the statistics of 'reward' need mean and std"):
        normalize({"reward": np.ones(1)})


def test_a_drop_in_takes_cameras(data, random):
    camera = {"mean": [[[0.1]], [[0.2]], [[0.3]]], "std": [[[1]], [[2]], [[4]]]}
    action = {"mean": [1], "std": [2], "q01": [0], "q99": [2]}
    (data / "meta/stats.json").write_text(json.dumps({"action": action, "camera": camera}))
    stats, image = sf.load_stats(data), np.float32(random.random((2, 3, 4, 5)))
    normalized = transforms.Normalize(stats)({"action": np.ones(1), "camera": image})
    assert_close(normalized["camera"], (image - camera["mean"]) / (np.array(camera["std"]) + 1e-6))
    assert_close(transforms.Unnormalize(stats)(normalized)["camera"], image)
    assert transforms.Normalize(stats, True)({"action": np.zeros(1)}) == {"action": -1}
    with pytest.raises(ValueError, match=r"'camera': the data has shape \[2, 4, 5, 3\]"):
        transforms.Normalize(stats)({"camera": np.moveaxis(image, 1, -1)})


def test_a_drop_in_says_why_it_cannot_be_traced(stats):
    class ConversionError(TypeError):
        def __init__(self, tracer):
            super().__init__(tracer.origin)

    class Tracer:
        origin = "traced"

        def __array__(self, *_, **__):
            raise ConversionError(self)

    with pytest.raises(TypeError, match=r"'actions' is being traced, as by jax\.jit"):
        transforms.Normalize({"actions": stats})({"actions": Tracer()})


@pytest.mark.parametrize("flags", [["--horizon=300", "--pad-to=32"], ["--horizon=2049"]])
def test_too_large_a_correlation_is_refused_first(tmp_path, capsys, flags):
    data = write({"action": [[0.0] * 4, [np.nan] * 4]}, tmp_path / "a.parquet")
    assert run("stats", data, *flags, "--correlation", "-o", tmp_path) == 1
    assert "a correlation may have 8192 cells" in capsys.readouterr().err


def test_what_a_killed_transform_left_is_removed(data, tmp_path):
    program = """
import os, shutil, sys, stepform.cli
shutil.disk_usage = lambda _: os.kill(os.getpid(), 9)
stepform.cli.main(sys.argv[1:])
"""
    arguments = ["transform", data, "-o", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob(".stepform-*"))) == 1
    assert run(*arguments) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"data", "out"}


def test_a_live_runs_hidden_folder_stays(data, tmp_path):
    with staged_folder(tmp_path / "first") as staging:
        (staging / "actions.npy").write_text("half")
        assert run("transform", data, "-o", tmp_path / "second") == 0
    assert (tmp_path / "first/actions.npy").read_text() == "half"


@pytest.mark.parametrize("format", ["openpi", "lerobot", "gr00t"])
def test_a_misfit_ends_with_the_command_that_mends_it(data, capsys, format):
    data = data.rename(data.with_name("my data; $HOME"))
    flags = ["--horizon=3", "--delta=0-2", "--mode=quantile", "--episodes=0,2-3"]
    assert (
        run(
            "stats",
            data,
            *flags,
            "--accept=trainer_file",
            f"--format={format}",
            "--embodiment=gr1",
            "-o",
            data,
        )
        == 0
    )
    episodes = random_episodes([60, 2, 90, 40], seed=1)
    write_lerobot(data, sf.Episodes(3 * episodes.actions, episodes.state, episodes.offsets), "v3.0")
    recipe = sf.load_recipe(data)
    assert run("check", data, flags[-1]) == 3
    program, *command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert (program, run(*command)) == ("stepform", 0)
    assert run("check", data, flags[-1]) == 0
    assert repr(sf.load_recipe(data)) == repr(recipe)
    assert ("--embodiment" in command) == (format == "gr00t")


def test_gr00ts_older_files_are_mended_in_its_format(copy_of, capsys):
    assert run("check", copy_of("gr1"), "--horizon=16", "--delta=left_arm") == 3
    assert "--delta 0-6 --format gr00t" in capsys.readouterr().out.splitlines()[-1]


def test_check_says_where_it_needs_statistics(data, capsys):
    assert run("check", data) == 1
    assert "no statistics file of its own here: name one with --stats" in capsys.readouterr().err
    with pytest.raises(ValueError, match="name one with stats_or_recipe"):
        sf.check_stats(pa.table({"action": [1.0]}))


def test_accented_names_are_printed_in_any_locale(tmp_path):
    names = ["épaule", "coude", "main", "pince"]
    data = write_lerobot(tmp_path, random_episodes(), names=names)
    assert run("stats", data, "-o", data) == 0
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-m", "stepform", "check", data], env=plain)
    assert rb"\xe9paule" in printed


def test_advice_does_not_repeat_a_signature(capsys):
    assert run("check", "memory://a.parquet?signature=secret") == 1
    assert "secret" not in capsys.readouterr().err


def test_a_writer_may_begin_in_a_new_folder_as_another_moves_in(tmp_path, monkeypatch):
    rename = type(tmp_path).rename

    def after_another_has_begun(staging, folder):
        (folder / ".stepform-other.partial").mkdir()
        return rename(staging, folder)

    monkeypatch.setattr(type(tmp_path), "rename", after_another_has_begun)
    with staged_folder(tmp_path / "out") as staging:
        (staging / "a").write_text("whole")
    assert (tmp_path / "out/a").read_text() == "whole"
