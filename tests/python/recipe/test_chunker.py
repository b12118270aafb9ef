import pickle
import sys

import numpy as np
import pytest

import reference
import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from reference import assert_close, assert_equal
from stepform._arrays.arrays import to_numpy


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"first_step": -2, "hold_window": 3},
        {"delta": [True, False, True], "state_index": [3, 0, 1, 0], "hold_window": 2},
    ],
)
def test_matches_the_definition(device, stats, options):
    episodes = random_episodes()
    chunker = sf.Chunker(
        episodes.to(device),
        6,
        actions=sf.Normalizer(stats, "quantile", per_timestamp=True),
        state=sf.Normalizer(stats, per_timestamp=True),
        pad_to=9,
        **options,
    )
    frames = np.arange(episodes.num_frames)[::-1]
    batch = chunker(frames)
    chunks, is_pad = reference.chunks(episodes, 6, **options)
    actions = reference.normalize(chunks[frames], stats, "quantile", per_timestamp=True)
    state = reference.normalize(episodes.state[frames], stats)
    assert_close(batch["actions"], reference.padded(actions, 9))
    assert_close(batch["state"], reference.padded(state, 9))
    assert_equal(batch["actions_is_pad"], is_pad[frames])
    chunker.check()


def test_without_a_state_its_key_is_absent_and_pad_to_never_cuts(device):
    chunker = sf.Chunker(sf.Episodes(np.ones((3, 4), int)).to(device), 2, pad_to=2, dtype="float16")
    batch = chunker([0])
    assert list(batch) == ["actions", "actions_is_pad"]
    assert to_numpy(batch["actions"]).dtype == np.float16
    assert_equal(batch["actions"], np.ones((1, 2, 4)))
    assert tuple(chunker([])["actions"].shape) == (0, 2, 4)


def test_out_is_written_over(device):
    chunker = sf.Chunker(random_episodes().to(device), 3)
    first = chunker([0, 1])
    assert chunker([7, 8], out=first)["actions"] is first["actions"]
    assert_equal(first["actions"], chunker([7, 8])["actions"])


def test_bad_frames_on_the_host_are_refused_before_the_launch(device):
    chunker = sf.Chunker(random_episodes().to(device), 3)
    for frames in ([0, 19], [0, -1]):
        with pytest.raises(IndexError, match=rf"frames\[1\] is {frames[1]}.* 19 frames"):
            chunker(frames)
    with pytest.raises(TypeError, match="integers"):
        chunker([0.5])
    with pytest.raises(ValueError, match="one axis"):
        chunker([[0]])


@pytest.mark.gpu
@pytest.mark.harness
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_bad_frame_on_the_gpu_gives_nan_and_fails_the_check(device, put):
    chunker = sf.Chunker(random_episodes().to(device), 3)
    batch = chunker(put(np.array([0, 99])))
    assert_equal(np.isnan(to_numpy(batch["actions"])).all(axis=(1, 2)), [False, True])
    assert to_numpy(batch["actions_is_pad"])[1].all()
    with pytest.raises(IndexError, match="such as 99"):
        chunker.check()


def test_options_that_do_not_fit(stats):
    episodes = random_episodes(width=5)
    with pytest.raises(ValueError, match=r"do not fit the actions.*width 5.*width 4"):
        sf.Chunker(episodes, 3, actions=sf.Normalizer(stats))
    with pytest.raises(ValueError, match="state column 4, but the state has width 4"):
        sf.Chunker(episodes, 3, delta=[True] * 5)
    with pytest.raises(TypeError, match="one boolean per dimension"):
        sf.Chunker(episodes, 3, delta=[0, 1, 2])
    with pytest.raises(TypeError, match="must be a Normalizer"):
        sf.Chunker(episodes, 3, actions=stats)
    with pytest.raises(TypeError, match="floating"):
        sf.Chunker(episodes, 3, dtype=np.int32)


def test_pickles(stats):
    chunker = sf.Chunker(random_episodes(), 3, delta=[True], actions=sf.Normalizer(stats))
    assert_equal(pickle.loads(pickle.dumps(chunker))([4])["actions"], chunker([4])["actions"])


def test_episodes_from_arrays():
    episodes = sf.Episodes([1, 2, 3])
    assert (episodes.actions.dtype, episodes.actions.shape) == (np.float32, (3, 1))
    assert episodes.state is None
    assert_equal(episodes.offsets, [0, 3])
    for offsets in ([0, 2], [1, 3], [0, 2, 1, 3], []):
        with pytest.raises(ValueError, match="offsets must rise from 0 to the 3 frames"):
            sf.Episodes([1, 2, 3], offsets=offsets)
    with pytest.raises(ValueError, match="3 frames, but state has 2"):
        sf.Episodes([1, 2, 3], [1, 2])
    with pytest.raises(TypeError, match="real numbers"):
        sf.Episodes(["up"])


def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(sf.CudaError, match="cannot use cuda:99"):
        random_episodes().to("cuda:99")


def test_bfloat16_without_torch_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    chunker = sf.Chunker(sf.Episodes(np.zeros((4, 2))), 2, dtype="bfloat16")
    with pytest.raises(ImportError, match="take float32"):
        chunker([0])


def test_a_loader_of_bfloat16_needs_no_torch_on_a_gpu(device):
    chunker = sf.Chunker(sf.Episodes(np.zeros((4, 2))), 2, dtype="bfloat16")
    (batch,) = sf.ChunkLoader(chunker, 4, device=device)
    assert str(batch["actions"].dtype).endswith("bfloat16")


@pytest.mark.parametrize("role", ["actions", "state"])
def test_statistics_of_joints_in_another_order_are_refused(role, tmp_path):
    episodes = random_episodes(width=2, state_width=2)
    for names in ("ab", "ba"):
        write_lerobot(tmp_path / names, episodes, names=[*names], state_names=[*names])
    same, swapped = sf.read_episodes(tmp_path / "ab"), sf.read_episodes(tmp_path / "ba")
    computed, recipe = sf.compute_stats(tmp_path / "ab"), sf.Recipe().fit(same)
    sources = [computed, recipe.stats]
    for format in ("openpi", "lerobot"):
        recipe.save(tmp_path / format, format=format)
        sources.append(sf.load_stats(tmp_path / format))
    normalizers = [sf.Normalizer(stats[role]) for stats in sources]
    unnamed = sf.Normalizer(sf.compute_stats(episodes)[role])
    normalizers.append(unnamed.except_on([True, False], normalizers[0]))
    for normalizer in pickle.loads(pickle.dumps(normalizers)):
        sf.Chunker(same, 1, **{role: normalizer})
        with pytest.raises(sf.DataError, match=f"the {role} b, a, and the statistics have a, b"):
            sf.Chunker(swapped, 1, **{role: normalizer})
        sf.Chunker(swapped, 1, accept=["other_joints"], **{role: normalizer})
    sf.Chunker(swapped, 1, **{role: unnamed})


@pytest.mark.parametrize("kind", [np.asarray, np.negative, np.ndarray.tolist])
def test_episodes_refuse_what_float32_is_too_coarse_for(kind):
    steps = np.arange(40.0)
    far = kind(5e6 + steps / 10)
    with pytest.raises(sf.DataError, match="the actions of episode 0: dimension 0"):
        sf.Episodes(far)
    with pytest.raises(sf.DataError, match="the state of episode 0"):
        sf.Episodes(steps, far)
    with pytest.raises(sf.DataError, match="episode 1"):  # The jump between two hides nothing.
        sf.Episodes(np.r_[np.full(40, 9e6), far], None, [0, 40, 80])
    assert_equal(sf.Episodes(far, accept=["precision"]).actions[:, 0], np.float32(far))
    assert sf.Episodes(kind(5e6 + 100 * steps)).num_frames == 40
