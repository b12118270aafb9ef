"""What each of two ranks does for test_distributed.py. It fails unless every check holds."""

import os
import sys
from pathlib import Path

import pytest
import torch.distributed

import stepform as sf
from reference import assert_same_statistics
from stepform._dataset import passes
from stepform.cli import main

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
data, other = folder / "data", folder / "other"
OPTIONS = {"horizon": 4, "delta": [True, True], "quantiles": (0.01, 0.5)}
RANKS = {"engine": "distributed"}


def on_all(value):
    each = [None] * 2
    torch.distributed.all_gather_object(each, value)
    return each


def each_scans_a_share_and_all_get_the_result():
    scan, frames = passes._scan, []

    def counted(own, advance, shard, episodes):
        frames.append(episodes.num_frames if own.number == 1 else 0)
        scan(own, advance, shard, episodes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_scan", counted)
        stats = sf.compute_stats(data, horizon=4, **RANKS)
    assert on_all(sum(frames)) == [1515, 1515]
    assert len({*on_all(stats["actions"].mean.tobytes())}) == 1
    assert_same_statistics(stats, sf.compute_stats(data, horizon=4))
    mixture, recipe = sf.Mixture([data, other], [1, 3]), sf.Recipe(**OPTIONS)
    fitted = recipe.fit(mixture, memory="120kB", **RANKS)
    assert_same_statistics(fitted.stats, recipe.fit(mixture).stats)
    timed = {"fps": 20, "source_fps": [30, 15], "interpolate": [True], "horizon": 2}
    stats = sf.compute_stats(mixture, **timed, **RANKS)
    assert_same_statistics(stats, sf.compute_stats(mixture, **timed))
    assert sf.check_stats(mixture, fitted, **RANKS).fits


def all_get_the_error():
    class UnpicklableError(Exception):
        pass

    def fails_on_one(actions, state):
        if rank == 1:
            raise UnpicklableError("no luck")
        return actions, state

    for source, options, message in (
        (data, {"prepare": fails_on_one}, "no luck"),
        (folder / "missing" if rank == 1 else data, {}, "missing"),
        (data, {"horizon": 0 if rank == 0 else 2}, "horizon"),
        (data, {"horizon": 2 + rank}, "ranks 0 and 1 differ in what they read"),
        (other if rank == 1 else data, {}, "ranks 0 and 1 differ in what they read"),
        (data, {"quantiles": [0.5 if rank else 0.1]}, "differ in the statistics"),
        (data, {"resume": folder / f"own-{rank}"}, "differ in seeing the resume folder"),
        (folder / "nan.parquet", {}, "NaN"),
        (sf.read_episodes(data), {}, "reads files"),
    ):
        with pytest.raises(Exception, match=message):
            sf.compute_stats(source, **options, **RANKS)
    with pytest.raises(ValueError, match="only computes and checks statistics"):
        sf.write_chunks(data, folder / "chunks", sf.Recipe(), **RANKS)


def a_run_is_resumed():
    expected = sf.compute_stats(data, **OPTIONS)
    running = {"resume": folder / "resume", "memory": "40kB", "checkpoint_seconds": 0} | RANKS
    budget = [16]

    def stops(actions, state):
        budget[0] -= rank == 1 and len(actions) == 101
        if budget[0] == 10:
            raise InterruptedError
        return actions, state

    with pytest.raises(InterruptedError):
        sf.compute_stats(data, prepare=stops, **OPTIONS, **running)
    assert (folder / "resume/checkpoint").exists()
    budget[0] = 0
    for _ in range(2):
        found = sf.compute_stats(data, prepare=stops, **OPTIONS, **running)
        assert_same_statistics(found, expected)


torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
each_scans_a_share_and_all_get_the_result()
all_get_the_error()
a_run_is_resumed()
torch.distributed.destroy_process_group()
assert main(["stats", str(data), "--horizon=4", "--engine=distributed", f"-o={folder}/out"]) == 0
sys.stdout.flush()
