"""ChunkLoader over several chunkers, and with starts and an index."""

import itertools
import json
import math
import pickle
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes
from reference import assert_equal
from stepform import _loader
from stepform._arrays.arrays import to_numpy


def episodes_of(lengths, width=4, seed=0, **options):
    made = random_episodes(lengths, width, width, seed)
    return sf.Episodes(made.actions, made.state, made.offsets, **options)


def robots(device="cpu"):
    """Of 43, 7 and 14 starts, which differ in all but their padded shapes."""
    first = episodes_of((20, 1, 9, 13), 4, 0, index=np.arange(100, 143))
    second = episodes_of((3, 4), 6, 1)
    third = episodes_of((11, 10), 2, 2, starts=np.arange(21) % 3 > 0)
    shared = {"horizon": 3, "state_steps": (-1, 0), "pad_to": 7}
    recipes = [
        sf.Recipe(delta=[True, False, True], mode="quantile", **shared),
        sf.Recipe(relative=[sf.Pose(0, "rotvec", to="quat_wxyz")], stride=2, **shared),
        sf.Recipe(hold_window=2, per_timestamp=True, **shared),
    ]
    pairs = zip(recipes, (first, second, third), strict=True)
    return [recipe.fit(episodes).chunker(episodes).to(device) for recipe, episodes in pairs]


def rows_of(given):
    return [
        row
        for batch in given
        for row in zip(batch["source"].tolist(), batch["frames"].tolist(), strict=True)
    ]


def frames_from(source, rows):
    return [frame for own, frame in rows if own == source]


@pytest.mark.parametrize("resident", [None, False])
@pytest.mark.parametrize("batch_size", [5, 16])
def test_each_row_is_its_own_chunkers(device, resident, batch_size, monkeypatch):
    monkeypatch.setattr(_loader, "MOST_BATCHES", 3)
    monkeypatch.setattr(_loader, "PLANNED_ROWS", 40)
    chunkers, options = robots(), {"weights": [1, 2, 1], "seed": 3}
    on = {"device": None if device == "cpu" else device, "resident": resident}
    loader = sf.ChunkLoader(chunkers, batch_size, **options, **on)
    kept = list(loader)  # So a batch that was written again would be seen.
    assert len(kept) == len(loader) == -(-64 // batch_size)
    assert rows_of(kept) == rows_of(sf.ChunkLoader(chunkers, 64, **options))
    for batch in kept:
        assert str(getattr(batch["actions"], "device", "cpu")).startswith(device)
        values = {key: to_numpy(array) for key, array in batch.items()}
        for row, (source, frame) in enumerate(rows_of([batch])):
            assert values["index"][row] == frame + 100 * (source == 0)
            for key, expected in chunkers[source]([frame]).items():
                assert_equal(values[key][row], expected[0])


@pytest.mark.parametrize("batch_size", [3, 16])
def test_batches_of_one_chunker_are_cut_together_and_stay_apart(device, batch_size):
    chunker = robots()[0]
    kept = list(sf.ChunkLoader(chunker.to(device), batch_size))
    assert sorted(frame for batch in kept for frame in batch["frames"].tolist()) == [*range(43)]
    for batch in kept:
        assert list(batch)[-2:] == ["frames", "index"]
        for key, expected in chunker(to_numpy(batch["frames"])).items():
            assert_equal(to_numpy(batch[key]), expected)
    if device == "cuda":
        flags = [batch["actions_is_pad"].__cuda_array_interface__["data"][0] for batch in kept]
        assert set(np.diff(flags)) == {16 * 3}
        assert flags[0] % 16 == 0


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_source_is_used_up_before_it_repeats_across_epochs(shuffle):
    loader = sf.ChunkLoader(robots(), 10, weights=[1, 6, 1], shuffle=shuffle)
    epochs = [rows_of(loader) for _ in range(12)]
    for rows in epochs:
        assert np.bincount([source for source, _ in rows]).tolist() == [8, 48, 8]
    starts = [[*range(43)], [*range(7)], [frame for frame in range(21) if frame % 3]]
    for source, own in enumerate(starts):
        drawn = frames_from(source, itertools.chain(*epochs))
        laps = [drawn[at : at + len(own)] for at in range(0, len(drawn) - len(own), len(own))]
        assert all(sorted(lap) == own for lap in laps)
        assert (laps[0] != laps[1]) == shuffle
    loader.set_epoch(7)
    assert rows_of(loader) == epochs[7]
    if not shuffle:
        assert [source for source, _ in epochs[0][:8]] == [1, 1, 1, 0, 2, 1, 1, 1]


def test_without_weights_an_epoch_is_every_start_once():
    loader = sf.ChunkLoader(robots(), 9)
    for _ in range(3):
        rows = rows_of(loader)
        assert len(set(rows)) == len(rows) == 64
        assert rows != sorted(rows, key=lambda row: row[0])


@pytest.mark.parametrize("size", [1, 2, 3, 128, 129, 130, 1023, 1024, 1025, 100_000])
def test_a_shuffle_is_numpys_legacy_one(size):
    loader = sf.ChunkLoader(sf.Chunker(sf.Episodes(np.zeros(size)), 1), size, seed=2**32 + 5)
    loader.set_epoch(7)
    assert_equal(next(iter(loader))["frames"], np.random.RandomState([1, 5, 7]).permutation(size))


@pytest.mark.parametrize("count", [1, 2, 5, 8, 9])
def test_each_of_any_number_of_sources_is_found(count):
    chunkers = [sf.Chunker(episodes_of((n + 1,), seed=n), 1) for n in range(count)]
    given = list(sf.ChunkLoader(chunkers, 4))
    rows = rows_of(given)
    assert sorted(rows) == [(n, frame) for n in range(count) for frame in range(n + 1)]
    expected = [chunkers[n].episodes.actions[frame] for n, frame in rows]
    assert_equal(np.concatenate([batch["actions"][:, 0] for batch in given]), np.array(expected))


def exact_quotas(total, weights):
    counts, left = [], sum(map(Fraction, weights))
    for weight in map(Fraction, weights):
        counts.append(total * weight // left if weight else 0)
        total, left = total - counts[-1], left - weight
    return np.array(counts)


def test_quotas_follow_the_weights_exactly(random):
    chunkers = [sf.Chunker(episodes_of((size,)), 1) for size in (1, 2, 1, 2, 1)]
    extremes = [[1e308] * 5, [1, 5e-324, 0, 1e-310, 0], [1, 2**-53, 2**-900, 0, 0], [0.1] * 5]
    drawn = random.random((30, 5)) ** 8 * (random.random((30, 5)) > 0.2) + [1e-3, 0, 0, 0, 0]
    for weights in (*extremes, *drawn):
        loader = sf.ChunkLoader(chunkers, 7, weights=weights)
        scaled = np.ldexp(weights, -math.frexp(max(weights))[1])
        shares = loader.state_dict()["weights"]
        assert shares == (scaled / math.fsum(scaled)).tolist()
        for epoch in (0, 1, 2, 7, 2**32 - 1):
            loader.set_epoch(epoch)
            begins, ends = (exact_quotas(7 * number, shares) for number in (epoch, epoch + 1))
            assert_equal(np.bincount(next(iter(loader))["source"], minlength=5), ends - begins)


def test_ranks_share_the_mixture_and_resume_in_other_numbers():
    def loader(size, **options):
        made = sf.ChunkLoader(robots(), size, weights=[0.2, 0, 0.8], seed=2**40, **options)
        made.set_epoch(3)
        return made

    whole = rows_of(loader(64))
    assert not frames_from(1, whole)
    for rank in range(4):
        assert rows_of(loader(5, rank=rank, world_size=4)) == whole[rank::4]
    stopped, resumed = loader(5, rank=1, world_size=2), loader(7)
    list(itertools.islice(stopped, 3))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert rows_of(pickle.loads(pickle.dumps(resumed))) == whole[30:]


def test_a_state_is_refused_by_a_loader_that_would_differ():
    chunkers = robots()
    state = sf.ChunkLoader(chunkers, 4, weights=[2, 1, 1]).state_dict()
    sf.ChunkLoader(chunkers, 4, weights=[4, 2, 2]).load_state_dict(state)
    for other, weights, name in [
        (chunkers, None, "weights"),
        (chunkers, [1, 1, 1], "weights"),
        (chunkers[::-1], [2, 1, 1], "sources"),
        (chunkers[0], None, "frames"),
    ]:
        with pytest.raises(ValueError, match=f"saved with {name}="):
            sf.ChunkLoader(other, 4, weights=weights).load_state_dict(state)

    def with_starts(mask):
        return sf.ChunkLoader(sf.Chunker(episodes_of((4,), starts=np.array(mask) > 0), 2), 2)

    assert with_starts([1, 1, 1, 1]).state_dict()["version"] == 2
    assert with_starts([0, 1, 1, 0]).state_dict()["starts"] == f"{zlib.crc32(np.int64([1, 2])):08x}"
    with pytest.raises(ValueError, match="saved with starts="):
        with_starts([1, 1, 0, 0]).load_state_dict(with_starts([0, 0, 1, 1]).state_dict())


def test_a_stored_mixture_state_gives_the_stored_rows():
    stored = json.loads((Path(__file__).parents[2] / "stored/loader-v2.json").read_text())
    loader = sf.ChunkLoader(robots(), 4, weights=[3, 1, 2], seed=11)
    loader.load_state_dict(stored["state"])
    assert [list(row) for row in rows_of(loader)] == stored["rest"]


def test_starts_and_drop_last_frames_both_hold():
    episodes = episodes_of((5, 4), starts=np.arange(9) % 2 == 0, index=np.arange(9) * 10)
    (batch,) = sf.ChunkLoader(sf.Chunker(episodes, 2), 9, shuffle=False, drop_last_frames=1)
    assert (batch["frames"].tolist(), batch["index"].tolist()) == ([0, 2, 6], [0, 20, 60])
    assert_equal(batch["actions"][:, 1], episodes.actions[[1, 3, 7]])


def test_there_is_no_index_where_it_would_be_wrong():
    chunkers = robots()
    assert "index" not in next(iter(sf.ChunkLoader(chunkers[1:], 4)))
    chunkers[1].episodes._index_is_lost = True
    assert "index" not in next(iter(sf.ChunkLoader(chunkers, 4)))


def test_the_rows_of_pooled_datasets_are_told_apart():
    pooled = sf.Chunker(episodes_of((2, 1), index=[0, 1, 0], dataset_index=[0, 1]), 2)
    (batch,) = sf.ChunkLoader(pooled, 4, shuffle=False)
    assert (batch["source"].tolist(), batch["index"].tolist()) == ([0, 0, 1], [0, 1, 0])
    (batch,) = sf.ChunkLoader([sf.Chunker(episodes_of((1,)), 2), pooled], 4)
    labels = zip(*(batch[key].tolist() for key in ("source", "dataset", "index")), strict=True)
    assert sorted(labels) == [(0, 0, 0), (1, 0, 0), (1, 0, 1), (1, 1, 0)]


@pytest.mark.parametrize(("count", "world_size"), [(2, 2), (2, 4), (3, 3), (4, 2), (8, 8)])
def test_without_shuffling_each_rank_sees_each_source(count, world_size):
    chunkers = [sf.Chunker(episodes_of((120,)), 2)] * count
    options = {"shuffle": False, "world_size": world_size}
    shares = [rows_of(sf.ChunkLoader(chunkers, 7, rank=r, **options)) for r in range(world_size)]
    assert len({tuple(row) for share in shares for row in share}) == 120 * count
    for share in shares:
        seen = np.bincount([source for source, _ in share], minlength=count)
        assert np.abs(seen - 120 / world_size).max() <= 3


@pytest.mark.parametrize("option", [{"seed": None}, {"batch_size": 4.0}, {"drop_last_frames": 0.5}])
def test_a_count_that_is_no_integer_is_named(option):
    with pytest.raises(TypeError, match=f"{min(option)} must be an integer"):
        sf.ChunkLoader(robots(), **{"batch_size": 4} | option)


def test_sources_that_cannot_share_a_batch_are_named():
    plain, idle = episodes_of((5,)), episodes_of((5,), starts=np.zeros(5, bool))
    first = sf.Chunker(plain, 2)
    for other, weights, message in [
        (sf.Chunker(episodes_of((5,), 3), 2), None, r"\[2, 3\] in source 1, .* the same pad_to"),
        (sf.Chunker(plain, 3), None, r"float32 \[3, 4\] in source 1, but float32 \[2, 4\] in .*0$"),
        (sf.Chunker(plain, 2, dtype="float16"), None, "float16 .* in source 1"),
        (sf.Chunker(sf.Episodes(plain.actions), 2), None, "'state' is missing in source 1"),
        (sf.Chunker(idle, 2), [1, 1], "source 1 has a weight, but no frame"),
        (first, [1, -1], "weight of source 1"),
        (first, [1], "one weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.ChunkLoader([first, other], 2, weights=weights)
    assert len(rows_of(sf.ChunkLoader([sf.Chunker(idle, 2), first], 2))) == 5
    with pytest.raises(TypeError, match="source 1 must be a Chunker"):
        sf.ChunkLoader([first, plain], 2)
    with pytest.raises(ValueError, match="list of chunkers"):
        sf.ChunkLoader(first, 2, weights=[1])
