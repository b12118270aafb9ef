"""Past each limit comes a clear refusal, in a process with little memory and time."""

import json
import os
import pickle
import resource
import subprocess
import sys

import numpy as np
import pytest

import stepform as sf

PROGRAM = """
import sys
import numpy as np
import stepform as sf
e = sf.Episodes(np.ones((3, 2)))
n = sf.Normalizer(sf.NormStats(mean=[0], std=[1]))
for line in sys.stdin:
    try:
        eval(line)
        print("accepted")
    except (ValueError, TypeError) as error:
        print(error)
"""


def assert_refused(cases, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        input="\n".join(cases),
        text=True,
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=cap,
    )
    for (call, message), line in zip(cases.items(), printed.splitlines(), strict=True):
        assert message in line, call


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_options(tmp_path):
    cases = {
        "sf.Chunker(e, 2**20 + 1)": "horizon must be from 1 to 1048576",
        "sf.Chunker(e, 2**70)": "horizon is out of range",
        "sf.Chunker(e, 2.5)": "horizon must be an integer",
        "sf.Chunker(e, 2, first_step=-(2**62))": "first_step must be from -1048576",
        "sf.Chunker(e, 3, stride=2**62)": "stride must be from 1 to 1048576",
        "sf.compute_stats(e, horizon=3, stride=2**19)": "may span at most 1048576 frames",
        "sf.Chunker(e, 2, state_steps=[-(2**63)])": "state_steps must be from -1048576",
        "sf.Recipe(state_steps=range(-128, 1))": "at most 128 state_steps",
        "sf.Chunker(e, 2, pad_to=2**62)": "pad_to must be from 1 to 65536",
        "sf.Chunker(e, 2**20, pad_to=2**16)": "more than 268435456 values",
        "sf.compute_stats(e, horizon=2**17 + 1)": "may have 262144 cells",
        "sf.compute_stats(e, horizon=2**62)": "horizon must be from 1",
        "sf.compute_stats(e, quantiles=np.linspace(0, 1, 33))": "may be 32 quantiles",
        "sf.Episodes(np.ones((1, 2**16 + 1)))": "width from 1 to 65536",
        "sf.Episodes(np.broadcast_to(1.0, (2**20, 2**30)))": "width from 1 to 65536",
        "n.table(2**40, inverse=True)": "a table may have from 0 to 268435456 cells",
        "n.table(-1)": "a table may have from 0",
        "sf.hold_last(np.ones((1,) * 13))": "at most 12 axes",
    }
    assert_refused(cases, tmp_path)


def test_statistics_files(tmp_path):
    sparse(tmp_path / "large.json", (4 << 30) + 1)
    sparse(tmp_path / "large.jsonl", 1 << 40)
    (tmp_path / "lists.json").write_text("[" * 10**7)
    (tmp_path / "deep.json").write_text('{"a": ' * 10**5 + "1" + "}" * 10**5)
    (tmp_path / "quotes.json").write_text('"' + '\\"' * 10**6)
    (tmp_path / "digits.json").write_text('{"a": {"mean": [' + "9" * 10**7 + "]}}")
    (tmp_path / "lists.jsonl").write_text("[" * 10**7)
    cases = {
        "large.json": "at most 4 GiB",
        "large.jsonl": "at most 4 GiB",
        "lists.json": "nested too deeply",
        "deep.json": "nested too deeply",
        "quotes.json": "not valid JSON",
        "digits.json": "not valid JSON",
        "lists.jsonl": "line 1",
    }
    assert_refused({f"sf.load_stats('{file}')": text for file, text in cases.items()}, tmp_path)


def doubled(make, times):
    value = 1.0
    for _ in range(times):
        value = make(value)
    return value


def test_pickles(tmp_path):
    sparse(tmp_path / "large.pkl", (64 << 30) + 1)
    endless = []
    endless += [endless, endless]
    files = {
        "in itself": (pickle.dumps({"action": endless}), "or in itself"),
        "lists": (b"\x80\x02" + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "more than 100 deep"),
        # Hashing either key would overflow the stack, or never end.
        "deep key": (b"\x80\x02})" + b"\x85" * 10**6 + b"K\x01s.", "more than 100 deep"),
        "wide key": (b"\x80\x02})" + b"2\x86" * 64 + b"K\x01s.", "its shared parts stand for"),
        "shared lists": (
            pickle.dumps({"action": doubled(lambda part: [part, part], 60)}, 0),
            "its shared parts stand for",
        ),
        "shared dicts": (
            pickle.dumps(doubled(lambda part: dict.fromkeys(range(50), part), 8)),
            "its shared parts stand for",
        ),
        "memo": (b"\x80\x02]r\xff\xff\xff\x7f.", "numbers more values than it has"),
        "bytes": (b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"), "cut short"),
        "frame": (b"\x80\x04\x95" + (1 << 40).to_bytes(8, "little"), "cut short"),
    }
    cases = {"sf.read_episodes('large.pkl')": "more than 64 GiB"}
    for name, (contents, message) in files.items():
        (tmp_path / f"{name}.pkl").write_bytes(contents)
        cases[f"sf.read_episodes('{name}.pkl')"] = message
    assert_refused(cases, tmp_path)


def test_what_is_at_a_limit_works(tmp_path):
    (tmp_path / "a.json").write_text(
        json.dumps({"a": {"mean": [1], "b": doubled(lambda v: [v], 98)}})
    )
    assert sf.load_stats(tmp_path / "a.json")["a"].mean == 1
    episodes = sf.Episodes(np.arange(2**17).reshape(2, 2**16))
    assert sf.compute_stats(episodes, horizon=4)["actions"].max[-1] == 2**17 - 1
    assert sf.Chunker(sf.Episodes([1, 2]), 2**20)([0])["actions"].sum() == 2**21 - 1


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_long_pickle_that_shares_its_parts_loads(protocol, tmp_path):
    frame = {"action": np.ones(3), "image": np.zeros((64, 64)), "tags": ("a", ("b", [1]))}
    (tmp_path / "a.pkl").write_bytes(
        pickle.dumps([frame | {"t": t} for t in range(3000)], protocol)
    )
    assert sf.read_episodes(tmp_path / "a.pkl").actions.shape == (3000, 3)


def test_small_files_that_declare_much(tmp_path):
    import pyarrow as pa

    import recordings_on_disk as disk
    from datasets_on_disk import write

    for name in ("action", "terminals", "dones", "unused"):
        with disk.h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset(name, (10**12,), "f4", chunks=(1024,))
            if name != "action":
                file["action"] = np.ones(6)
    for name, ends, array in (
        ("rows", 10**12, "data/action"),
        ("ends", 6, "meta/episode_ends"),
        ("unused", 6, "data/other"),
        ("end", 10**10, None),
    ):
        contents = {"data/action": np.ones(6), "data/other": [1], "meta/episode_ends": [ends]}
        store = disk.write_zarr(tmp_path / f"{name}.zarr", contents)
        if array:
            disk.edit_metadata(store / array / ".zarray", shape=[10**12])
    row = pa.ListArray.from_arrays([0, 10**5], np.zeros(10**5, np.float32))
    write({"action": row}, tmp_path / "wide.parquet")
    cases = {
        "action.h5": "'action' declares 1,000,000,000,000 rows",
        "terminals.h5": "'terminals' declares",
        "dones.h5": "accepted",
        "unused.h5": "accepted",
        "rows.zarr": "'data/action' declares",
        "ends.zarr": "'meta/episode_ends' declares",
        "unused.zarr": "accepted",
        "end.zarr": "has 6 rows, but 'meta/episode_ends' ends at 10000000000",
        "wide.parquet": "has 100,000 values in 1 row(s), and a row may have at most 65536",
    }
    calls = (
        "sf.compute_stats('{}', memory=500, accept=['incomplete'])",
        "sf.compute_stats('{}', max_frames=3)",
        "sf.write_stats('{0}', '{0}.out', format='lerobot')",
    )
    assert_refused({c.format(file): text for file, text in cases.items() for c in calls}, tmp_path)
