"""How much memory a job takes, and what it says of data that does not fit."""

import subprocess
import sys

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, table_of, vectors, write, write_lerobot
from reference import assert_equal
from stepform._arrays import arrays
from stepform._dataset import keywords as run_keywords
from stepform._dataset import source as sources

GIB = 1 << 30
EPISODES = random_episodes([500] * 20)  # A frame takes 48 bytes, with its indices.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(table_of(EPISODES), tmp_path_factory.mktemp("data") / "all.parquet")


@pytest.mark.parametrize(
    ("free", "keywords", "share"),
    [
        (80 * GIB, {}, 40 * GIB),
        (2 * GIB, {}, GIB),
        (80 * GIB, {"memory": "8GiB"}, 8 * GIB),
        (80 * GIB, {"memory": "100GiB"}, 40 * GIB),
        (80 * GIB, {"starts": np.isfinite}, 4 * GIB),  # These frames pass through the host.
    ],
)
def test_a_gpu_holds_what_its_free_memory_allows(tmp_path, monkeypatch, free, keywords, share):
    def read(source, device, finite, most_frames):
        raise InterruptedError(most_frames)

    monkeypatch.setattr(run_keywords, "free_memory", lambda device: free)
    monkeypatch.setattr(arrays, "parse_device", lambda device: 0)
    monkeypatch.setattr(sources.Files, "read", read)
    wide = write_lerobot(tmp_path, random_episodes(width=128, state_width=128))
    with pytest.raises(InterruptedError) as asked:
        sf.compute_stats(wide, device="cuda", **keywords)
    assert asked.value.args[0] * 2 * 1024 == pytest.approx(share * 3 / 4, rel=0.04)


def test_data_larger_than_the_memory_says_what_it_needs(data, monkeypatch):
    recipe = sf.Recipe().fit(data)
    monkeypatch.setattr(sources, "available_memory", lambda: 300_000)
    for read in (sf.read_episodes, recipe.chunker):
        with pytest.raises(sf.DataError, match=r"10,000 frames need 0\.5 MB, and 0\.3 MB is free"):
            read(data)
    with pytest.raises(sf.DataError, match="a stream is read only once"):
        sf.compute_stats(table_of(EPISODES))
    assert sf.read_episodes(data, episodes=range(12)).num_frames == 6000
    monkeypatch.setattr(sources, "available_memory", lambda: 480_000)
    assert_equal(sf.read_episodes(data).actions, EPISODES.actions)


def test_an_allocation_that_fails_says_the_same(data, monkeypatch):
    def read(*arguments):
        raise MemoryError("std::bad_alloc")

    monkeypatch.setattr(sources.Files, "read", read)
    with pytest.raises(sf.DataError, match=r"need 0\.5 MB, and the system refused.*max_frames"):
        sf.read_episodes(data)


def test_a_hundred_streamed_sources_take_one_pass(tmp_path, spans):
    """Then they take ten times as long as ten do."""
    for number in range(100):
        actions, state = np.random.default_rng(number).standard_normal((2, 4000, 2), np.float32)
        numbers = np.arange(4000) // 200
        columns = {"action": vectors(actions), "state": vectors(state), "episode_index": numbers}
        write(columns, tmp_path / f"{number}.parquet")
    mixture = sf.Mixture(sorted(tmp_path.iterdir()), [1, 2] * 50)
    sf.compute_stats(mixture, horizon=100, delta=[True, True], memory="510kB", device="cpu")
    assert [span.name for span in spans()].count("stepform.pass") == 1


def test_two_million_episodes_stay_within_the_memory(tmp_path):
    rows = np.arange(4_000_000)
    file = write(
        {"action": np.float32(rows % 7), "episode_index": rows // 2}, tmp_path / "a.parquet"
    )
    program = """
import sys, stepform as sf
print(sf.compute_stats(sys.argv[1], horizon=2, edge="drop", memory="20MB")["actions"].count[0])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    count, peak = subprocess.check_output([sys.executable, "-c", program, file]).split()
    assert float(count) == 4_000_000
    assert int(peak) * 1024 < 520e6
