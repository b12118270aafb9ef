"""Episodes that are kept on disk, and mapped."""

import argparse
import functools
import multiprocessing.context
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, table_of, vectors, write, write_lerobot
from reference import STORED, assert_equal, assert_same_statistics
from stepform._dataset import cache
from stepform._dataset.reading import Loader
from stepform.corpus import Corpus, ParquetReader, Summary, Unit

EPISODES = random_episodes([50, 1, 90, 40, 70])


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", EPISODES, "v3.0")


def folders(root):
    return sorted(path.parent for path in root.glob("[!.]*/episodes.json"))


def assert_same_episodes(found, expected):
    names = ("actions", "state", "offsets", "episode_index", "dataset_index", "starts", "_index")
    for name in names:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert (found._index_is_lost, found._layout) == (expected._index_is_lost, expected._layout)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"episodes": [0, 3], "state": []},
        {"max_frames": 100},
        {"prepare": lambda a, s: (a[1:, :2], s[1:]), "starts": lambda a, s: a[:, 0] > 0},
        {"skip_bad": True},
    ],
    ids=" ".join,
)
def test_it_gives_what_reading_does_and_reads_once(tmp_path, data, monkeypatch, options):
    source = [data, write(table_of(EPISODES), tmp_path / "plain.parquet")]
    if "skip_bad" in options:
        source.append(tmp_path / "ruined.parquet")
        source[-1].write_bytes(b"PAR1")
    counts = [Summary() for _ in range(3)]
    expected = sf.read_episodes(source, summary=counts[0], **options)
    for summary in counts[1:]:
        found = sf.read_episodes(
            source, cache=tmp_path / "c", memory=9000, summary=summary, **options
        )
        assert_same_episodes(found, expected)
        assert isinstance(found.actions.base, np.memmap)
        assert (summary.frames, summary.skipped) == (counts[0].frames, counts[0].skipped)
        monkeypatch.setattr(Loader, "fill", None)
        monkeypatch.setattr("stepform._dataset.surveyor._examine", None)


def test_a_recipe_trains_and_fits_from_it(tmp_path, data, device):
    recipe = sf.Recipe(horizon=4, delta=[True]).fit(data, cache=tmp_path / "c")
    assert_same_statistics(recipe.stats, sf.Recipe(horizon=4, delta=[True]).fit(data).stats)
    found = recipe.chunker(data, cache=tmp_path / "c", device=device).to("cpu")([0, 50, 250])
    assert_equal(found["actions"], recipe.chunker(data)([0, 50, 250])["actions"])
    assert len(folders(tmp_path / "c")) == 1


class Above(Corpus):
    id = label = "above"
    reader = ParquetReader()

    def __init__(self, file, last):
        self.file, self.last = file, last

    def discover(self):
        return [Unit("log", path=self.file)]

    def adapt(self, rows, unit):
        return rows.filter(np.asarray(rows["action"]) < self.last)


def test_other_files_options_or_code_give_another(tmp_path):
    def scaled(factor, actions, state):
        return actions * factor, state

    file = write({"action": np.arange(5000.0)}, tmp_path / "a.parquet")
    cases = [
        (file, {}),
        (file, {"max_frames": 7}),
        *((file, {"prepare": functools.partial(scaled, factor)}) for factor in (2, 3)),
        *((file, {"starts": lambda a, s, n=n: a[:, 0] > n}) for n in (1000, 2000)),
        *((Above(file, last), {}) for last in (4500, 4600)),
    ]
    for _ in range(2):
        for source, options in cases:
            found = sf.read_episodes(source, cache=tmp_path / "c", **options)
            assert_same_episodes(found, sf.read_episodes(source, **options))
        assert len(folders(tmp_path / "c")) == len(cases)
    write({"action": -np.arange(5000.0)}, file)
    assert sf.read_episodes(file, cache=tmp_path / "c").actions[-1] == -4999


LIMIT = 0


def limited(actions):
    return np.where(actions == LIMIT, 0, actions)


class Limiter:
    def __init__(self, limit):
        self.limit = np.array([limit])

    def __call__(self, actions, state):
        return np.where(actions == self.limit, 0, actions), state


def test_a_setting_that_only_a_late_episode_shows_gives_another(tmp_path, monkeypatch):
    for number in range(2):
        write({"action": [number * 7001.0, number * 7002.0]}, tmp_path / f"ep_{number}.parquet")
    job = argparse.Namespace()
    for job.rank, limit in enumerate((7001, 7002, 7001)):
        job.limit = limit
        monkeypatch.setitem(globals(), "LIMIT", limit)
        for prepare in (
            lambda a, s: (limited(a), s),
            lambda a, s, limit=limit: (np.where(a == limit, 0, a), s),
            lambda a, s: (np.where(a == job.limit, 0, a), s),
            Limiter(limit),
        ):
            found = sf.read_episodes(tmp_path, cache=tmp_path / "c", prepare=prepare)
            assert_equal(found.actions, sf.read_episodes(tmp_path, prepare=prepare).actions)
    assert len(folders(tmp_path / "c")) == 8


def test_what_cannot_be_cached_is_refused(tmp_path, data, random):
    with pytest.raises(sf.DataError, match="prepare returns other values"):
        sf.read_episodes(data, cache=tmp_path, prepare=lambda a, s: (a + random.random(), s))
    with pytest.raises(ValueError, match="only a run over files"):
        sf.read_episodes(table_of(EPISODES), cache=tmp_path)
    with pytest.raises(sf.DataError, match="NaN"):
        sf.read_episodes(write({"action": [np.nan]}, tmp_path / "a.parquet"), cache=tmp_path)
    assert not folders(tmp_path)


@pytest.mark.parametrize("name", ["episodes.json", "state.npy", "lengths.npy"])
@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 130)])
def test_a_damaged_cache_is_refused_and_nothing_is_removed(tmp_path, data, name, damage):
    (tmp_path / "actions.npy").write_text("mine")
    sf.read_episodes(data, cache=tmp_path)
    (folder,) = folders(tmp_path)
    damage(folder / name)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(sf.DataError, match=r"this cache is damaged.*delete the folder"):
        sf.read_episodes(data, cache=tmp_path)
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "actions.npy").read_text()) == (before, "mine")


def test_only_a_spawned_process_gets_the_files_in_place_of_the_values(tmp_path, data, monkeypatch):
    episodes = sf.read_episodes(data, cache=tmp_path / "c")
    whole = pickle.dumps(episodes)
    monkeypatch.setattr(multiprocessing.context._tls, "spawning_popen", 1, raising=False)
    shared = pickle.loads(pickle.dumps(episodes))
    assert all(isinstance(rows.base, np.memmap) for rows in (shared.actions, shared.state))
    assert_same_episodes(shared, episodes)
    shutil.rmtree(tmp_path / "c")
    assert_same_episodes(pickle.loads(whole), episodes)


def test_a_stored_cache(tmp_path, monkeypatch):
    """Its key is of files that are gone, so that is given."""
    monkeypatch.setattr(cache, "_key", lambda *_: "cache-v1")
    file = write({"action": [[0.0, 0]], "state": [0.0]}, tmp_path / "a.parquet")
    episodes = sf.read_episodes(
        file, cache=shutil.copytree(STORED / "cache-v1", tmp_path / "cache-v1").parent
    )
    assert_equal(episodes.actions, [[0, 10], [2, 30], [4, 20], [8, 60]])
    assert_equal(episodes.state.ravel(), [1, 2, 3, 4])
    assert_equal(episodes.offsets, [0, 3, 4])
    assert_equal(episodes.episode_index, [5, 7])
    assert_equal(episodes.start_rows(), [1, 2, 3])
    assert_equal(episodes.positions([12, 10]), [2, 0])


CAP = 32 << 20
TRAIN = f"""
import os, re, resource, signal, sys
import numpy as np, pyarrow.parquet, stepform as sf
from stepform._dataset import cache

data, folder = sys.argv[1:]
sf.set_num_threads(1)
recipe = sf.Recipe(horizon=2, mode="identity").fit(data, episodes=[0])
write, arrays = cache._write, cache._arrays
cache._write = lambda *given: (print("builds", flush=True), write(*given))

def killed(part):
    return arrays(part) if part.episode_index[0] < 9 else os.kill(os.getpid(), signal.SIGKILL)

def train(is_killed):
    cache._arrays = killed if is_killed else arrays
    used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + {CAP},) * 2)
    chunker = recipe.chunker(data, cache=folder, memory="8MB")
    for batch in sf.ChunkLoader(chunker, 256):
        assert (batch["actions"][:, 0, -1] == batch["frames"] // 256).all()

def started(is_killed=False):
    if not (child := os.fork()):
        train(is_killed)
        os._exit(0)
    return child

assert os.waitpid(started(is_killed=True), 0)[1] == signal.SIGKILL
assert all(name.endswith((".lock", ".partial")) for name in os.listdir(folder))
assert [os.waitpid(child, 0)[1] for child in [started() for _ in range(4)]] == [0] * 4
"""


def test_after_a_kill_four_processes_train_from_a_cache_of_three_times_their_memory(tmp_path):
    for number in range(3 * CAP >> 20):  # An episode takes 1 MiB.
        rows = vectors(np.full((256, 1024), number, np.uint8))
        write({"action": rows}, tmp_path / f"data/ep_{number}.parquet", use_dictionary=False)
    command = [sys.executable, "-c", TRAIN, tmp_path / "data", tmp_path / "cache"]
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert (done.returncode, done.stdout) == (0, "builds\n" * 2), done.stderr
    (folder,) = folders(tmp_path / "cache")
    assert (folder / "actions.npy").stat().st_size > 3 * CAP
    assert not list((tmp_path / "cache").glob(".*"))
    shutil.rmtree(folder)
