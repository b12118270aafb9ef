import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, table_of, write, write_lerobot
from reference import assert_same_statistics
from stepform._dataset import passes
from stepform._dataset.resume import ResumeFolder
from stepform.cli import main
from stepform.corpus import Corpus, Reader, Summary, Unit

OPTIONS = {"horizon": 4, "delta": [True, True]}


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", random_episodes([400, 3, 250, 500, 90, 300] * 3))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """With 200 kB it has four shards."""
    file = tmp_path_factory.mktemp("small") / "all.parquet"
    return write(table_of(random_episodes([500] * 8)), file)


class StopError(Exception):
    pass


@pytest.fixture
def scans(monkeypatch):
    """The frames of each scan so far. Appending None makes the scan after the next two fail."""
    frames, scan = [], passes._scan

    def counted(own, advance, shard, episodes):
        if frames[-3:-2] == [None]:
            raise StopError
        frames.append(episodes.num_frames)
        scan(own, advance, shard, episodes)

    monkeypatch.setattr(passes, "_scan", counted)
    return frames


@pytest.mark.slow
def test_killed_at_20_seeded_moments(data, tmp_path):
    def start(name):
        options = [
            "--horizon=4",
            "--delta=0-1",
            "--memory=100kB",
            "--checkpoint-seconds=0",
            "--quiet",
        ]
        command = [sys.executable, "-m", "stepform", "stats", data, *options]
        process = subprocess.Popen(
            [*command, "--resume", tmp_path / name, "-o", tmp_path / f"{name}.json"]
        )
        while process.poll() is None and not (tmp_path / name / "lock").exists():
            time.sleep(0.001)
        return process, time.monotonic()

    process, began = start("whole")
    assert process.wait() == 0
    duration = time.monotonic() - began
    expected = sf.compute_stats(data, **OPTIONS)
    assert_same_statistics(sf.load_stats(tmp_path / "whole.json"), expected)

    mid_run = 0
    for trial, share in enumerate(np.random.default_rng(0).random(20)):
        process, _ = start(f"{trial}")
        time.sleep(share * duration)
        process.send_signal(signal.SIGKILL)
        process.wait()
        mid_run += (tmp_path / f"{trial}/checkpoint").exists() and not (
            tmp_path / f"{trial}.json"
        ).exists()
        assert_same_statistics(
            sf.compute_stats(data, resume=tmp_path / f"{trial}", **OPTIONS), expected
        )
        assert {path.name for path in (tmp_path / f"{trial}").iterdir()} == {
            "lock",
            "run.json",
            "plan.json",
            "checkpoint",
        }
    assert mid_run > 0


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_finished_shards_are_not_scanned_again(data, tmp_path, monkeypatch, scans, device, memory):
    planned = ResumeFolder.planned_frames
    monkeypatch.setattr(ResumeFolder, "planned_frames", lambda *of: min(planned(*of), 1000))
    options = OPTIONS | {"memory": memory, "checkpoint_seconds": 0, "device": device}
    expected = sf.compute_stats(data, resume=tmp_path / "whole", **options)
    uninterrupted, resumed = scans.copy(), []
    assert len(uninterrupted) > 4
    for _ in uninterrupted:
        scans[:] = [None]
        try:
            stats = sf.compute_stats(data, resume=tmp_path / "parts", **options)
        except StopError:
            stats = None
        resumed += scans[1:]
    assert resumed == uninterrupted
    assert_same_statistics(stats, expected)


def test_changes_are_explained(data, tmp_path):
    resume = tmp_path / "resume"
    sf.compute_stats(data, resume=resume, **OPTIONS)
    with pytest.raises(
        sf.DataError, match="horizon was 4 and is 5; edge was 'repeat' and is 'mask'"
    ):
        sf.compute_stats(data, resume=resume, **OPTIONS | {"horizon": 5, "edge": "mask"})
    with pytest.raises(sf.DataError, match="prepare was None"):
        sf.compute_stats(data, resume=resume, prepare=lambda a, s: (a, s), **OPTIONS)

    first, second = sorted(data.glob("data/chunk-000/*"))[:2]
    os.utime(first, (0, 0))
    second.rename(second.with_name("episode_000099.parquet"))
    with pytest.raises(sf.DataError) as raised:
        sf.compute_stats(data, resume=resume, **OPTIONS)
    for change in ("000000.parquet has changed", "000001.parquet is gone", "000099.parquet is new"):
        assert f"lerobot:{data}::data/chunk-000/episode_{change}" in str(raised.value)


def test_a_second_run_damage_and_other_versions_are_refused(data, tmp_path, capsys):
    resume = tmp_path / "resume"
    arguments = ["stats", str(data), "--quiet", f"--resume={resume}", "-o", str(tmp_path)]
    assert main(arguments) == 0
    with (resume / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert main(arguments) == 1
    (resume / "checkpoint").write_bytes((resume / "checkpoint").read_bytes()[:-1])
    assert main(arguments) == 1
    (resume / "run.json").write_text(json.dumps({"version": 2}))
    assert main(arguments) == 1
    busy, damaged, newer = capsys.readouterr().err.splitlines()
    assert "another run is using this folder" in busy
    assert "checkpoint: this is damaged" in damaged
    assert "only resume folders of version 1" in newer


def test_a_format_with_several_parts_resumes(data, tmp_path, scans):
    arguments = ["stats", str(data), "--format=lerobot", f"--resume={tmp_path / 'resume'}", "-o"]
    assert main([*arguments, str(tmp_path / "first.json")]) == 0
    scans.clear()
    assert main([*arguments, str(tmp_path / "second.json")]) == 0
    assert scans == []
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()


class Formula(Corpus, Reader):
    """Files whose ids, sizes and versions are the same on every machine."""

    id = label = "formula"

    def reader_for(self, unit):
        return self

    def read(self, path, request):
        frames = np.arange(300) + 300 * int(request.name)
        return [pa.table({"action": frames * 37 % 101 / 8, "state": frames * 11 % 13 / 4})]

    def discover(self):
        return [Unit(f"{n}", f"{n}", path=os.devnull, version="1") for n in range(4)]


def test_a_stored_folder_without_digests_starts_again(tmp_path, scans):
    """Nothing tells which values its checkpoint is of."""
    resume = stored("resume-v1", tmp_path)
    stats = sf.compute_stats(Formula(), horizon=2, delta=[True], resume=resume)
    assert scans == [300] * 4
    assert_same_statistics(stats, sf.compute_stats(Formula(), horizon=2, delta=[True]))


def test_a_stored_folder_with_a_guess_resumes(tmp_path, scans):
    """Its state has version 2: intervals that narrow, and keys that the steps share."""
    resume = stored("resume-v1-guess", tmp_path)
    stats = sf.compute_stats(Formula(), horizon=3, first_step=-1, resume=resume)
    assert scans == [300, 300]  # It was stopped halfway through its only pass.
    assert_same_statistics(stats, sf.compute_stats(Formula(), horizon=3, first_step=-1))


def test_a_stored_folder_with_a_checksum_of_its_division_resumes(tmp_path, scans):
    stats = sf.compute_stats(Formula(), horizon=2, resume=stored("resume-v1-division", tmp_path))
    assert scans == [300, 300]
    assert_same_statistics(stats, sf.compute_stats(Formula(), horizon=2))


def test_the_same_deltas_in_another_spelling_resume(data, tmp_path, scans):
    expected = sf.compute_stats(
        data, resume=tmp_path / "r", delta=[True, False], state_index=[0, 1]
    )
    scans.clear()
    assert_same_statistics(sf.compute_stats(data, resume=tmp_path / "r", delta=[True]), expected)
    assert scans == []
    with pytest.raises(sf.DataError, match="state_index was"):
        sf.compute_stats(data, resume=tmp_path / "r", delta=[True], state_index=[1])


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, actions, state):
        return self.factor * actions, state


def stored(name, tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "stored" / name, tmp_path / "resume")


def test_a_stored_folder_with_digests_resumes_only_for_the_same_values(tmp_path, scans):
    options = {"horizon": 2, "skip_bad": True}
    resume = stored("resume-v1-digests", tmp_path)
    with pytest.raises(sf.DataError, match="prepare returns other values"):
        sf.compute_stats(Formula(), prepare=Scaled(3), resume=resume, **options)
    stats = sf.compute_stats(Formula(), prepare=Scaled(2), resume=resume, **options)
    in_parts = len(scans)
    assert_same_statistics(stats, sf.compute_stats(Formula(), prepare=Scaled(2), **options))
    assert in_parts % 4 == 2  # It was stopped after two of its four shards.


def test_bad_files_are_not_looked_for_again(data, tmp_path, spans):
    next(data.rglob("*.parquet")).write_bytes(b"")
    for _ in range(2):
        summary = Summary()
        sf.compute_stats(
            data, resume=tmp_path / "r", memory="200kB", skip_bad=True, summary=summary
        )
        assert len(summary.skipped) == 1
    assert [span.name for span in spans()].count("stepform.survey") == 1


def stop_after_two_shards(source, scans, **options):
    scans[:] = [None]
    with pytest.raises(StopError):
        sf.compute_stats(source, **options)
    scans.clear()


def with_fewer_rows(plan):
    plan["findings"]["files"][-1]["runs"][-1] -= 100
    return json.dumps(plan)


@pytest.mark.parametrize("memory", ["200kB", "300kB", None])
@pytest.mark.parametrize(
    "damaged",
    [
        lambda plan: None,
        lambda plan: json.dumps(plan)[:-9],
        lambda plan: "[]",
        lambda plan: json.dumps(plan | {"frames": 700}),
        lambda plan: json.dumps(plan | {"frames": -1, "findings": None}),
        lambda plan: json.dumps(plan | {"findings": plan["findings"] | {"files": []}}),
        with_fewer_rows,
    ],
)
def test_a_plan_that_is_damaged_or_deleted_changes_no_result(
    small, tmp_path, scans, damaged, memory
):
    options = OPTIONS | {"resume": tmp_path, "checkpoint_seconds": 0}
    stop_after_two_shards(small, scans, memory="200kB", **options)
    plan = tmp_path / "plan.json"
    text = damaged(json.loads(plan.read_text()))
    plan.unlink() if text is None else plan.write_text(text)
    stats = sf.compute_stats(small, memory=memory, **options)
    assert_same_statistics(stats, sf.compute_stats(small, **OPTIONS))


def test_a_plan_that_is_made_again_keeps_the_finished_shards(small, tmp_path, scans):
    options = OPTIONS | {"resume": tmp_path, "checkpoint_seconds": 0, "memory": "200kB"}
    stop_after_two_shards(small, scans, **options)
    (tmp_path / "plan.json").unlink()
    sf.compute_stats(small, **options)
    assert scans == [1000, 1000]


class Adapted(Formula):
    def __init__(self, factor=1, rows=300):
        self.factor, self.rows = factor, rows

    def adapt(self, rows, unit):
        return pa.table({"action": rows["action"].to_numpy()[: self.rows] * self.factor})


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_changed_adapter_is_noticed(tmp_path, scans, is_finished):
    options = {"memory": "30kB", "resume": tmp_path, "checkpoint_seconds": 0}
    stop_after_two_shards(Adapted(rows=200), scans, **options)
    if is_finished:
        sf.compute_stats(Adapted(rows=200), **options)
    with pytest.raises(sf.DataError, match="the corpus returns other values"):
        sf.compute_stats(Adapted(factor=2, rows=200), **options)
    assert_same_statistics(sf.compute_stats(Adapted(), **options), sf.compute_stats(Adapted()))


def test_a_shard_must_have_the_frames_that_were_surveyed():
    class Shrinking(Adapted):
        def adapt(self, rows, unit):
            self.rows -= 1
            return super().adapt(rows, unit)

    with pytest.raises(sf.DataError, match="the data changed between two passes: the corpus"):
        sf.compute_stats(Shrinking(), memory="30kB")


def test_a_numpy_integer_may_cut_a_resumed_run(small, tmp_path):
    stats = sf.compute_stats(small, max_frames=np.int64(700), resume=tmp_path)
    assert_same_statistics(stats, sf.compute_stats(small, max_frames=700))
