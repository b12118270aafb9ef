"""Ordinary data that was once read wrongly, or refused."""

import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write, write_lerobot
from reference import assert_equal, assert_same_statistics
from stepform.cli import main
from stepform.corpus import Corpus, LeRobotCorpus, PickleCorpus, Reader, Summary, Unit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
held_or_streamed = pytest.mark.parametrize("memory", [None, 300], ids=["held", "streamed"])
NAN = float("nan")


def run(*arguments):
    return main([*map(str, arguments), "--quiet"])


def values(source, **options):
    return sf.read_episodes(source, **options).actions.ravel().tolist()


def lerobot(root, tables, **info):
    for number, table in enumerate(tables):
        write(table, root / f"data/chunk-000/episode_{number:06d}.parquet")
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def dump(path, contents):
    path.write_bytes(pickle.dumps(contents))
    return path


@pytest.mark.parametrize("name", ["g1", "gr1", "franka"])
def test_real_datasets_have_no_gaps_and_no_bad_episodes(real_data, name):
    root = real_data / "data/lerobot" / name
    frames = json.loads((root / "meta/info.json").read_text())["total_frames"]
    episodes = sf.read_episodes(root, skip_bad=True)
    assert (episodes.num_frames, episodes.num_episodes) == (frames, len({*episodes.episode_index}))
    assert sf.compute_stats(root, memory="1MB")["actions"].count == frames


# What the data says of itself


def test_several_folders_have_the_names_that_they_agree_on(tmp_path):
    features = {"action": {"names": ["a", "grip"]}, "state": {"names": ["a", "b", "grip"]}}
    for folder in "ab":
        table = {"action": [[1.0, 9]], "state": [[1.0, 2, 4]]}
        lerobot(tmp_path / folder, [table], features=features)
    assert_equal(sf.compute_stats(tmp_path, delta=["grip"])["actions"].mean, [1, 5])


def test_a_stream_has_a_layout():
    table = pa.table({"arm": [[1.0, 2]], "grip": [9.0], "state": [[1.0, 1, 4]]})
    options = {"actions": ["arm", "grip"], "delta": ["grip"], "state_index": [0, 1, 2]}
    assert_equal(sf.compute_stats(table.to_reader(), **options)["actions"].mean, [1, 2, 5])


@held_or_streamed
def test_default_columns_are_the_same_for_every_file(tmp_path, memory):
    both = write(
        {"action": [0.0] * 2, "observation.state": [0.0] * 2, "state": [10.0] * 2},
        tmp_path / "b.parquet",
    )
    first, last = (
        write({"action": [0.0] * 2, "state": [20.0] * 2}, tmp_path / f"{n}.parquet") for n in "ac"
    )
    assert sf.compute_stats([first, both], memory=memory)["state"].mean == 15
    with pytest.raises(sf.DataError, match=r"c\.parquet.*'observation.state', which .*b\.parquet"):
        sf.compute_stats([both, last], memory=memory)
    assert sf.compute_stats([both, last], memory=memory, skip_bad=True)["state"].mean == 15
    other = write({"action": [1.0], "observation.state": [1.0]}, tmp_path / "d.parquet")
    with pytest.raises(sf.DataError, match=r"d\.parquet.*'state', which .*c\.parquet.* with state"):
        sf.compute_stats([last, other], memory=memory)
    write({"actions": [1.0], "state": [1.0]}, other)
    for skip_bad in (False, True):
        assert sf.compute_stats([last, other], memory=memory, skip_bad=skip_bad)["actions"].max == 1


@held_or_streamed
@pytest.mark.parametrize("partitions", [["episode_index"], ["episode_index", "task"]])
def test_the_episodes_number_is_in_a_partition(tmp_path, memory, partitions):
    numbers = np.repeat(np.arange(1, 13), 2)
    table = pa.table({"action": numbers * 1.0, "episode_index": numbers, "task": ["a"] * 24})
    pq.write_to_dataset(table, tmp_path, partitions)
    stats = sf.compute_stats(tmp_path, episodes=[2, 3, 11], memory=memory)["actions"]
    assert (stats.min, stats.max, stats.count) == (2, 11, 6)
    assert_equal(sf.read_episodes(tmp_path).episode_index, np.arange(1, 13))


def test_partitioned_tables_keep_their_own_numbering(tmp_path):
    for folder in "ab":
        write(
            {"action": [1.0], "frame_index": [0]}, tmp_path / folder / "episode_index=0/x.parquet"
        )
    assert_equal(sf.read_episodes(tmp_path).offsets, [0, 1, 2])


def test_the_episodes_number_is_in_a_files_name(tmp_path):
    for number in (2, 10):
        write({"action": [float(number)]}, tmp_path / f"data/episode_{number}.parquet")
    assert values(tmp_path, episodes=[10]) == [10]
    lerobot(tmp_path, [], data_path="data/episode_{episode_index:d}.parquet")
    assert values(tmp_path, episodes=[2]) == [2]


def test_one_dataset_by_two_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lerobot(Path("runs/a"), [{"action": [1.0]}])
    b = lerobot(Path("runs/b"), [{"action": [2.0]}], total_frames=1)
    Path("runs/0-latest").symlink_to("b")
    assert values("runs") == [1, 2]
    shutil.copytree(b, "runs/linked", copy_function=os.link)
    assert values("runs") == [1, 2]
    file = next(b.rglob("*.parquet"))
    for other in (file, b / "data", "runs/a/../b", tmp_path / b, LeRobotCorpus("runs/0-latest")):
        assert values([b, other]) == [2]
    assert values([b, f"file://{tmp_path / b}"]) == [2]

    write({"action": [3.0]}, Path("plain/x.parquet"))
    Path("plain/soft.parquet").symlink_to("x.parquet")
    assert values(["plain", "./plain/x.parquet"]) == [3]
    os.link("plain/x.parquet", "plain/z.parquet")
    assert values("plain") == [3, 3]


def test_two_dots_after_a_link_lead_where_the_system_takes_them(tmp_path):
    write({"action": [1.0]}, tmp_path / "x.parquet")
    write({"action": [2.0]}, tmp_path / "far/x.parquet")
    (tmp_path / "far/inner").mkdir()
    (tmp_path / "link").symlink_to("far/inner")
    assert values(tmp_path / "link/../x.parquet") == [2]


@held_or_streamed
@pytest.mark.parametrize(
    ("files", "restarts"),
    [
        ([[0, 0], [0, 0]], True),
        ([[0, 0, 1, 1], [0, 0, 1, 1]], True),
        ([[0, 0, 1, 1, 0, 0]], True),
        ([[0, 0, 1, 1], [1, 1, 2, 2]], False),  # One table, cut in two.
        ([[0, 0, 1, 1], [2, 2, 2, 2], [2, 2, 3, 3]], False),  # An episode fills a part.
        ([[0, 0], [0, 0, 1, 1]], True),
        ([[1, 1], [0, 0], [0, 0]], True),  # A file for each episode, and a number taken twice.
        ([[1, 1], [0, 0], [2, 2], [0, 0, 3, 3]], True),
        ([[0, 1, 0, 1], [0, 1, 1, 1]], False),  # Environments that step together.
    ],
    ids=str,
)
def test_numbering_restarts(tmp_path, memory, files, restarts):
    for place, numbers in enumerate(files):
        write({"action": numbers, "episode_index": numbers}, tmp_path / f"{place}/x.parquet")
    if restarts:
        with pytest.raises(sf.DataError, match=r"episode 0 comes again, after .*accept"):
            sf.compute_stats(tmp_path, memory=memory)
    stats = sf.compute_stats(tmp_path, memory=memory, accept=["episodes"] * restarts)
    assert stats["actions"].count == sum(map(len, files))


@held_or_streamed
def test_a_folder_lacks_frames_beside_another(tmp_path, memory):
    data = tmp_path / "data"
    for folder, listed in (("a", 4), ("b", 1), ("c", 3)):  # The total is right.
        lerobot(
            data / folder, [{"action": [1.0, 2, 3][: 3 - (folder == "b")]}], total_frames=listed
        )
    for resume in (None, tmp_path / "r"):
        with pytest.raises(sf.DataError, match=r"a: .* 4 frames, but the files hold 3.* episodes"):
            sf.compute_stats(data, memory=memory, resume=resume)
    for way_out in ({"episodes": [0]}, {"accept": "incomplete"}):
        assert sf.compute_stats(data, memory=memory, **way_out)["actions"].count == 8


def test_groups_name_the_default_columns(tmp_path):
    table = {"a.arm": [[5.0, 7]], "a.grip": [1.0], "s.arm": [[1.0, 2]], "s.speed": [3.0]}
    root = lerobot(tmp_path / "data", [{name: rows * 2 for name, rows in table.items()}])

    def group(column):
        return {"start": 0, "end": np.size(table[column]), "original_key": column}

    groups = {
        "action": {"grip": group("a.grip"), "arm": group("a.arm")},
        "state": {"speed": group("s.speed"), "arm": group("s.arm")},
    }
    (root / "meta/modality.json").write_text(json.dumps(groups))
    episodes = sf.read_episodes(root)
    assert_equal(episodes.actions, [[1, 5, 7]] * 2)
    assert_equal(episodes.state, [[3, 1, 2]] * 2)
    assert sf.read_episodes(root, actions="a.arm").state is None
    stats = sf.compute_stats(root, actions="a.arm", delta=[True, True])
    assert_equal(stats["actions"].mean, [4, 5])
    assert run("stats", root, "--actions=a.arm", "--format=gr00t", "--horizon=2", "-o", root) == 0
    relative = json.loads((root / "meta/relative_stats.json").read_text())
    assert relative["arm"]["mean"] == [[4, 5]] * 2


def test_franka_needs_no_columns_named(real_data, tmp_path):
    root = real_data / "data/lerobot/franka"
    assert run("stats", root, "--format=gr00t", "--horizon=16", "-o", tmp_path) == 0
    relative = json.loads((tmp_path / "meta/relative_stats.json").read_text())
    options = {"horizon": 16, "delta": [True] * 7, "edge": "repeat"}
    joints = sf.compute_stats(root, actions="action.joints", state="state.joints", **options)
    assert_equal(relative["joints"]["max"][0], joints["actions"].per_timestamp_max[0])


@pytest.mark.parametrize(
    "shapes",
    [
        {"action": 500, "state": (500, 4)},
        {"action": 500, "state": 500},
        {"action": 500},
        {"action": 9, "state": (9, 4)},
    ],
    ids=str,
)
def test_a_pickle_of_either_layout_is_refused(tmp_path, shapes):
    record = {name: np.ones(shape) for name, shape in shapes.items()}
    path = dump(tmp_path / "a.pkl", [record, record])
    with pytest.raises(sf.DataError, match=r"a\.pkl: .*layout="):
        sf.read_episodes(path)
    read = sf.read_episodes(PickleCorpus(path, layout="episodes"))
    assert read.actions.shape == (2 * shapes["action"], 1)


def test_a_pickles_keys_settle_its_layout(tmp_path):
    episodes = [{"action": np.ones(500), "frame_index": np.arange(500)}] * 2
    assert sf.read_episodes(dump(tmp_path / "a.pkl", episodes)).actions.shape == (1000, 1)
    frames = [{"action": np.ones((2, 3)), "frame_index": n} for n in range(4)]
    assert sf.read_episodes(dump(tmp_path / "a.pkl", frames)).actions.shape == (4, 6)


# The identity of a run


def scale(actions, state, above=0.0, k=1.0):
    return np.where(actions > above, k * actions, actions), state


@held_or_streamed
def test_a_resume_does_not_outlive_its_prepare(tmp_path, memory):
    data = lerobot(tmp_path / "data", [{"action": [n, n + 0.5]} for n in range(4)])
    options = {"memory": memory, "resume": tmp_path / "resume"}
    expected = sf.compute_stats(data, prepare=functools.partial(scale, k=1), **options)
    last_episode_only = functools.partial(scale, above=3, k=100)
    with pytest.raises(sf.DataError, match=r"empty folder: prepare returns other values"):
        sf.compute_stats(data, prepare=last_episode_only, **options)
    same_values = functools.partial(scale, above=9, k=100)
    assert_same_statistics(sf.compute_stats(data, prepare=same_values, **options), expected)


def test_an_unfinished_resume_does_not_outlive_its_prepare(tmp_path):
    data = lerobot(tmp_path / "data", [{"action": [n, n + 0.5]} for n in range(1, 5)])
    k, last = 1, 4

    def prepare(actions, state):
        if actions[0] == last:
            raise KeyboardInterrupt
        return k * actions, state

    options = {"memory": 300, "resume": tmp_path / "r", "checkpoint_seconds": 0, "prepare": prepare}
    with pytest.raises(KeyboardInterrupt):
        sf.compute_stats(data, **options)
    k, last = 100, None
    with pytest.raises(sf.DataError, match="prepare returns other values"):
        sf.compute_stats(data, **options)


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_file_changes_between_passes(tmp_path, keeps_its_time):
    rows = np.random.default_rng(0).normal(size=(4, 500))
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    files = [write({"action": r}, tmp_path / f"{n}.parquet", **plain) for n, r in enumerate(rows)]
    before, calls = files[0].stat(), []

    def rewrite(actions, state):
        calls.append(None)
        if len(calls) == len(files):
            write({"action": np.where(abs(rows[0]) < 1, 0.9, rows[0])}, files[0], **plain)
            os.utime(files[0], ns=(0, before.st_mtime_ns + (not keeps_its_time)))
        return actions, state

    cause = "a file was rewritten" if keeps_its_time else r"0\.parquet: this file changed"
    with pytest.raises(sf.DataError, match=cause):
        sf.compute_stats(tmp_path, memory="60kB", prepare=rewrite)


def test_transform_takes_a_random_prepare(tmp_path, random):
    data = write_lerobot(tmp_path / "data", random_episodes())
    options = {"memory": 2000, "prepare": lambda a, s: (a + random.normal(size=a.shape), s)}
    shapes = sf.write_chunks(data, tmp_path / "out", sf.Recipe(), **options)
    assert shapes[tmp_path / "out/actions.npy"] == (19, 1, 4)


# Bad files


def negate(actions, state):
    return -actions, state


def mend(actions, state):
    return np.nan_to_num(actions), state


def refuse(actions, state):
    return np.asarray_chkfinite(actions), state


@held_or_streamed
@pytest.mark.parametrize(
    ("hold_window", "prepare", "kept"),
    [(1, None, "ae"), (2, None, "ace"), (1, negate, "ae"), (2, mend, "abce"), (1, refuse, "ae")],
)
def test_every_command_skips_the_same_files(tmp_path, caplog, memory, hold_window, prepare, kept):
    data, out = tmp_path / "data", tmp_path / "out"
    for name, actions in (("a", [1.0, 2]), ("b", [NAN, 2]), ("c", [1, NAN]), ("e", [3.0, 4])):
        write({"action": actions, "state": [0.0, 1]}, data / f"{name}.parquet")
    write({"action": [1.0, 2], "state": [0, np.inf]}, data / "d.parquet")
    (data / "0.parquet").symlink_to("nothing")
    recipe = sf.Recipe(hold_window=hold_window)
    jobs = [
        functools.partial(sf.write_stats, data, out, recipe, format="lerobot", memory=memory),
        functools.partial(sf.check_stats, data, out, hold_window=hold_window, memory=memory),
        functools.partial(sf.write_chunks, data, out, recipe, memory=memory),
    ]
    for job in jobs + [functools.partial(sf.read_episodes, data)] * (hold_window == 1):
        summary = Summary()
        caplog.clear()
        job(skip_bad=True, prepare=prepare, summary=summary)
        assert [Path(name).stem for name in summary.skipped] == [n for n in "0bcd" if n not in kept]
        assert all(f"left out {name}" in caplog.text for name in summary.skipped)
        assert summary.frames == 2 * len(kept)
    assert np.isfinite(np.load(out / "actions.npy")).all()


def test_blank_rows_are_counted_from_the_episodes_start_across_files(tmp_path):
    for name, actions, frames in (("a", [1.0], [0]), ("b", [NAN, 3], [1, 2])):
        table = {"action": actions, "frame_index": frames, "episode_index": [0] * len(frames)}
        write(table, tmp_path / f"{name}.parquet")
    assert sf.compute_stats(tmp_path, hold_window=2, skip_bad=True)["actions"].count == 3


def test_bad_files_make_room_under_max_frames(tmp_path, caplog):
    for name, actions in (("a", [NAN, 1]), ("b", [NAN, 2]), ("c", [3.0, 4]), ("d", [5.0])):
        write({"action": actions}, tmp_path / f"{name}.parquet")
    read = values(tmp_path, prepare=negate, skip_bad=True, max_frames=2)
    assert (read, len(caplog.records)) == ([-3, -4], 2)


def test_the_odd_file_is_skipped_even_if_it_is_the_first(tmp_path, caplog):
    write({"action": [9.0]}, tmp_path / "a.parquet")
    write({"action": [[9.0, 9]], "state": [9.0]}, tmp_path / "b.parquet")
    for name in "cd":
        write({"action": [1.0], "state": [[2.0, 2]]}, tmp_path / f"{name}.parquet")
    assert (values(tmp_path, skip_bad=True), len(caplog.records)) == ([1, 1], 2)


def test_a_skipped_file_does_not_hide_an_episode_that_is_not_there(tmp_path, caplog):
    write({"action": [1.0]}, tmp_path / "a.parquet")
    (tmp_path / "b.parquet").touch()
    assert values(tmp_path, skip_bad=True, episodes=[0, 70]) == [1]
    assert "episodes 70 are absent" in caplog.text


def test_a_fault_of_the_machine_is_no_bad_file(tmp_path):
    class Crowded(Corpus, Reader):
        id = label = "crowded"

        def discover(self):
            return [Unit("only", path=os.devnull)]

        def reader_for(self, unit):
            return self

        def read(self, path, request):
            raise OSError(24, "Too many open files")

    good = write({"action": [1.0]}, tmp_path / "a.parquet")
    with pytest.raises(OSError, match="Too many open files"):
        sf.read_episodes([good, Crowded()], skip_bad=True)


# Columns that nobody asked for


@pytest.mark.parametrize("faulty", [0, 2])
@pytest.mark.parametrize(
    "reward",
    [[1, NAN], [1.0, None], [None, None], [[], []], ["a", "b"], [[1.0, 2]] * 2, None],
    ids=str,
)
def test_a_faulty_side_column_is_left_out(tmp_path, caplog, faulty, reward):
    caplog.set_level("INFO", "stepform")
    tables = [{"action": [n, 9.0], "next.reward": [0.0, 1], "time": [0.0, 4]} for n in range(3)]
    tables[faulty] = {k: v for k, v in (tables[faulty] | {"next.reward": reward}).items() if v}
    data = lerobot(tmp_path, tables)
    for skip_bad in (False, True):
        sf.write_stats(data, data, format="lerobot", skip_bad=skip_bad)
        assert caplog.text.count("left out column 'next.reward'") == 1 + skip_bad
        stats = sf.load_stats(data)
        assert set(stats) == {"action", "time"}
        assert (stats["action"].count, stats["time"].count, stats["time"].mean) == (6, 6, 2)


def test_side_columns_are_of_the_frames_that_are_read(tmp_path):
    rows = [([1.0, 2], [2.0, 4]), ([NAN, 2], [NAN, 9]), ([1.0, 2], [NAN, 9])]
    data = lerobot(tmp_path, [{"action": action, "reward": reward} for action, reward in rows])
    sf.write_stats(data, data, format="gr00t", skip_bad=True, episodes=[0], accept="trainer_file")
    assert sf.load_stats(data)["reward"].mean == 3


@pytest.mark.parametrize("form", ["frames", "episodes", "one dict", "episodes of numbers"])
def test_a_pickle_has_side_columns(tmp_path, form):
    action, reward = np.arange(12.0).reshape(6, 2), np.arange(6.0)
    columns = {"action": action, "reward": reward, "task": ["pour"] * 6}
    columns |= {"image": np.zeros((6, 2, 2, 3), np.uint8), "odd": np.full(6, NAN)}
    parts = range(6) if form == "frames" else (slice(2), slice(2, 6))
    if form == "episodes of numbers":  # Only the two columns that are read say what a dict is.
        columns |= {"action": reward, "state": reward}
    records = [{name: rows[part] for name, rows in columns.items()} | {"won": 1} for part in parts]
    file = dump(tmp_path / "a.pkl", columns | {"won": 1} if form == "one dict" else records)
    sf.write_stats(file, tmp_path / "out", format="lerobot")
    stats = sf.load_stats(tmp_path / "out")
    assert set(stats) - {"state"} == {"action", "reward", "won"}
    assert (stats["reward"].mean, stats["reward"].count, stats["won"].count) == (2.5, 6, 6)


def test_side_columns_of_pickled_episodes_count_every_frame(tmp_path):
    records = [{"action": np.eye(n), "episode_index": e} for e, n in ((0, 3), (4, 3))]
    sf.write_stats(dump(tmp_path / "a.pkl", records), tmp_path / "out", format="lerobot")
    assert sf.load_stats(tmp_path / "out")["episode_index"].count == 6


@pytest.mark.parametrize(
    "index",
    [np.array([1, 2], "datetime64[ns]"), ["a", "b"], [0.5, 1], [0, None], [[1, 2], [3, 4]]],
    ids=str,
)
def test_an_index_of_any_type_is_ignored(tmp_path, index):
    table = pa.table({"action": [1.0, 2], "index": index})
    file = write(table, tmp_path / "a.parquet")
    records = [
        {"action": a, "index": i} for a, i in zip((1, 2), list(map(str, index)), strict=True)
    ]
    for source in (table, file, dump(tmp_path / "a.pkl", records)):
        assert values(source) == values(source, skip_bad=True) == [1, 2]
    assert run("stats", file, "--format=lerobot", "-o", tmp_path) == 0


def test_frames_are_not_looked_up_by_a_broken_index():
    episodes = sf.read_episodes(pa.table({"action": [1.0, 2], "index": [1, None]}))
    with pytest.raises(ValueError, match="cannot be found by index"):
        episodes.positions([1])


@held_or_streamed
def test_a_structs_field_is_a_column(tmp_path, memory):
    rows = [{"state": [n, 2.0], "note": "x", "arm": {"grip": n}} for n in (1.0, 3)]
    table = pa.table({"action": [1.0, 2], "observation": rows})
    for source in (table, write(table, tmp_path / "a.parquet")):
        stats = sf.compute_stats(source, actions="observation.arm.grip", memory=memory)
        assert_equal(stats["state"].mean, [2, 2])
        assert stats["actions"].max == 3
    outright = table.append_column("observation.state", pa.array([7.0, 7]))
    assert_equal(sf.read_episodes(write(outright, tmp_path / "b.parquet")).state, [[7], [7]])


# Messages that name the cause


@pytest.mark.parametrize("name", ["a.parquet", "a.pkl"])
def test_a_git_lfs_pointer(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(sf.DataError, match=f"{name}: .*Git LFS pointer.*git lfs pull"):
        sf.read_episodes(tmp_path)


def test_a_dict_as_the_source():
    for source in ({"action": [1.0]}, [{"action": [1.0]}]):
        with pytest.raises(TypeError, match=r"a dict is not a source.*Episodes"):
            sf.compute_stats(source)


@held_or_streamed
def test_ids_above_2_63(tmp_path, memory):
    ids = np.uint64([7, 7, 2**63 + 5, 2**63 + 5, 2**64 - 1])
    write({"action": range(5), "episode_index": ids}, tmp_path / "a.parquet", row_group_size=2)
    assert sf.compute_stats(tmp_path, memory=memory)["actions"].mean == 2
    with pytest.raises(sf.DataError, match=r"above 2\^53"):
        sf.compute_stats(pa.table({"action": range(5), "episode_index": np.float64(ids)}))


def test_accented_names_in_an_ascii_locale(tmp_path):
    write({"vitessé": [1.0, 3]}, tmp_path / "données/é.parquet")
    command = ["stats", "données", "--actions=vitessé", "--quiet", "-o", "out"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    subprocess.run(
        [sys.executable, "-m", "stepform", *command], cwd=tmp_path, env=environment, check=True
    )
    assert sf.load_stats(tmp_path / "out")["actions"].mean == 2


# The same kinds, in other forms


@held_or_streamed
def test_only_some_files_have_an_episode_index(tmp_path, memory):
    for number in range(3):
        numbers = {"episode_index": [number] * 50} if number < 2 else {}
        write({"action": np.arange(50.0)} | numbers, tmp_path / f"{number}.parquet")
    with pytest.raises(sf.DataError, match=r"2\.parquet: 'episode_index' is missing"):
        sf.compute_stats(tmp_path, memory=memory)


@pytest.mark.parametrize("field", [0.0, "text", {"q": 1.0}])
def test_a_real_state_column_comes_before_a_structs_field(tmp_path, field):
    columns = {"action": [0.0], "observation": [{"state": field}]}
    assert sf.read_episodes(write(columns | {"state": [9.0]}, tmp_path / "a.parquet")).state == 9
    assert sf.read_episodes(write(columns, tmp_path / "b.parquet")).state_width == (field == 0)


@pytest.mark.parametrize(
    ("options", "kept"), [({"episodes": [0, 2]}, [0, 1, 5]), ({"max_frames": 2}, [0, 1])]
)
def test_a_nan_that_is_not_read_makes_no_file_bad(tmp_path, options, kept):
    write({"action": [0, 1, NAN, 3], "episode_index": [0, 0, 1, 1]}, tmp_path / "a.parquet")
    write({"action": [5.0], "episode_index": [2]}, tmp_path / "b.parquet")
    assert values(tmp_path, skip_bad=True, **options) == kept


def test_missing_frames_are_noticed_under_a_limit_that_is_not_reached(tmp_path):
    lerobot(tmp_path, [{"action": [1.0, 2]}], total_frames=4)
    assert values(tmp_path, max_frames=1) == [1]
    with pytest.raises(sf.DataError, match="lists 4 frames, but the files hold 2"):
        values(tmp_path, max_frames=100)
