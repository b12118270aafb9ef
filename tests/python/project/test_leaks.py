"""A million calls and a thousand reads, refused ones among them, leave the process as it was."""

import ctypes
import gc
import os
import pickle
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import stepform as sf
import stepform.nn
from datasets_on_disk import random_episodes, table_of, write, write_lerobot


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def held():
    sys._clear_type_cache()  # It keeps the names that were last looked up.
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    fields = mallinfo().fields
    return {
        "malloc": fields[4] + fields[7],  # In use: in mappings of their own, and in the heap.
        "mapped": int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE"),
        "objects": sys.getallocatedblocks(),
        "arrow": pa.total_allocated_bytes(),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "threads": threading.active_count(),
    }


def assert_steady(calls, rounds, watched):
    def run(times):
        for _ in range(times):
            for call in calls:
                with suppress(sf.DataError, IndexError):
                    call()
        return held(), [sys.getrefcount(value) for value in watched]

    before, references = run(rounds // 10)
    after, references_after = run(rounds)
    assert references_after == references
    # Less than a call would lose in its rounds: an object, its rows, or a 2 MiB mapping each time.
    spare = {"malloc": max(8 * rounds, 50_000), "mapped": 256 << 20, "objects": rounds // 2}
    assert {
        key: after[key] - before[key]
        for key in before
        if after[key] - before[key] > spare.get(key, 0)
    } == {}


@pytest.mark.slow
def test_a_million_calls(stats):
    episodes, normalizer = random_episodes(), sf.Normalizer(stats, per_timestamp=True)
    x, frames, bad = episodes.actions[:6].copy(), np.array([3]), np.array([99])
    tensor, out, swapped = torch.tensor(x), torch.zeros(6, 4), x.astype(">f4")
    chunker = sf.Chunker(episodes, 6, actions=normalizer)
    table, indices = torch.tensor(normalizer.table(4)), torch.tensor(frames)
    calls = [
        lambda: normalizer.normalize(x),
        lambda: normalizer.normalize(swapped),
        lambda: normalizer.normalize(tensor, out),
        lambda: normalizer.unnormalize(x, state=x[0], delta=[True], width=3),
        lambda: sf.hold_last(x, 2),
        lambda: sf.hold_last(tensor, 2),
        lambda: chunker(frames),
        lambda: chunker(indices),
        lambda: chunker(bad),
        lambda: torch.ops.stepform.affine(tensor, table),
    ]
    assert_steady(calls, 100_000, [x, tensor, out, frames, indices, x.dtype, table])


@pytest.mark.slow
def test_a_thousand_reads(tmp_path):
    episodes = random_episodes((400, 300), 14, 14)
    table, root = table_of(episodes), write_lerobot(tmp_path / "data", random_episodes())
    file = write(table, tmp_path / "a.parquet")
    nulls = write({"action": [1.0] * 9000 + [None]}, tmp_path / "nulls.parquet")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"action": episodes.actions}))
    sources = [table, root, file, nulls, tmp_path / "a.pkl"]
    calls = [lambda source=source: sf.read_episodes(source) for source in sources]
    assert_steady([*calls, lambda: sf.compute_stats(file, horizon=4)], 200, [table])


def test_a_pickle_is_freed_without_the_collector(tmp_path):
    """Python 3.10's does not see a cycle through an unpickler's memo."""
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"action": np.zeros((3, 2))}, protocol=4))
    gc.collect()
    gc.disable()
    try:
        sf.read_episodes(tmp_path / "a.pkl")
        assert not [found for found in gc.get_objects() if pickle.Unpickler in type(found).__mro__]
    finally:
        gc.enable()
