import itertools
import json
import pickle
import types

import numpy as np
import pytest
import torch

import stepform as sf
from datasets_on_disk import random_episodes
from reference import STORED, assert_equal
from stepform._loader import Batcher
from stepform.nn import Normalize

LENGTHS = (20, 1, 9, 13)


def make_loader(batch_size=4, **options):
    return sf.ChunkLoader(
        sf.Chunker(random_episodes(LENGTHS), 3, delta=[True]), batch_size, **options
    )


def frames_of(batches):
    return [batch["frames"].tolist() for batch in batches]


def flat(batches):
    return [*itertools.chain(*frames_of(batches))]


@pytest.mark.parametrize("resident", [None, False])
def test_an_epoch_is_every_frame_once(torch_device, resident):
    loader = make_loader(device=torch_device, resident=resident)
    batches = list(loader)
    assert len(batches) == len(loader) == 11
    assert sorted(flat(batches)) == list(range(43)) != flat(batches)
    for batch in batches:
        for key, expected in make_loader().chunker(batch["frames"].tolist()).items():
            assert batch[key].device.type == torch_device
            assert_equal(batch[key], expected)


def test_the_order_is_fixed_by_seed_and_epoch():
    loader = make_loader(seed=5)
    first, second = flat(loader), flat(loader)
    assert first == np.random.RandomState([0, 5, 0]).permutation(43).tolist() != second
    loader.set_epoch(1)
    next(iter(loader))
    assert flat(loader) == second != flat(make_loader(seed=6))
    assert flat(make_loader(shuffle=False)) == list(range(43))
    assert isinstance(next(iter(loader))["actions"], np.ndarray)


def test_dropping():
    assert sorted(flat(make_loader(drop_last_frames=9))) == [*range(11), *range(30, 34)]
    assert {len(frames) for frames in frames_of(make_loader(drop_last=True))} == {4}
    with pytest.raises(ValueError, match="not one batch"):
        make_loader(drop_last_frames=20)


@pytest.mark.parametrize("world_size", [2, 3, 50])
def test_ranks_get_equal_shares_that_cover_the_epoch(world_size):
    loaders = [make_loader(rank=rank, world_size=world_size) for rank in range(world_size)]
    shares = [frames_of(loader) for loader in loaders]
    assert len({tuple(map(len, share)) for share in shares}) == 1
    assert len(shares[0]) == len(loaders[0])
    given = [frame for share in shares for frames in share for frame in frames]
    assert (set(given), len(given)) == (set(range(43)), 43 + -43 % world_size)


@pytest.mark.parametrize("taken", [0, 3, 6])
def test_it_resumes_mid_epoch(taken):
    options = {"rank": 1, "world_size": 2}
    whole, stopped, resumed = (make_loader(**options) for _ in range(3))
    for loader in (whole, stopped):
        loader.set_epoch(7)
    before = frames_of(itertools.islice(stopped, taken))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    resumed.set_epoch(7)
    assert before + frames_of(resumed) == frames_of(whole)
    assert frames_of(resumed) == frames_of(whole)


def test_a_stored_state_resumes_on_other_ranks_and_batch_sizes():
    state = {"version": 1, "epoch": 2, "position": 40, "frames": 43}
    state |= {"shuffle": True, "seed": 0, "drop_last_frames": 0}
    loader = make_loader(2)
    loader.load_state_dict(state)
    assert frames_of(loader) == [[39, 12], [7]]
    with pytest.raises(ValueError, match="saved with seed=0, and now it is 1"):
        make_loader(seed=1).load_state_dict(state)
    with pytest.raises(ValueError, match="version 3"):
        loader.load_state_dict(state | {"version": 3})


@pytest.mark.parametrize(
    "change",
    [{"position": -5}, {"position": 44}, {"position": 1.5}, {"epoch": -1}, {"epoch": None}],
)
def test_a_damaged_state_is_refused_by_its_key(change):
    loader = make_loader()
    with pytest.raises(sf.DataError, match=f"'{min(change)}'"):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_state_with_a_key_missing_is_refused():
    state = make_loader().state_dict()
    assert state["version"] == 2
    for key in state:
        with pytest.raises(sf.DataError, match=f"has no '{key}'"):
            make_loader().load_state_dict({name: state[name] for name in state if name != key})


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_epoch_ends_with_its_last_batch(drop_last):
    whole, counted, resumed = (make_loader(drop_last=drop_last) for _ in range(3))
    for epoch in range(1, 3):
        assert flat(itertools.islice(counted, len(counted))) == flat(whole)
        assert counted.epoch == epoch
    resumed.load_state_dict(counted.state_dict())
    assert flat(resumed) == flat(whole)


def test_ranks_are_read_when_iteration_starts(monkeypatch):
    loader = make_loader()
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    expected = frames_of(make_loader(rank=1, world_size=2))
    spawned = pickle.loads(pickle.dumps(loader))
    assert (len(loader), frames_of(loader)) == (6, expected)

    monkeypatch.undo()
    assert spawned.world_size == 1
    worker = types.SimpleNamespace(id=1, num_workers=2, seed=1)
    monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: worker)
    assert frames_of(itertools.islice(spawned, 1)) == expected[1:2]
    spawned.load_state_dict(spawned.state_dict())
    assert frames_of(spawned) == expected[3::2]


class Batches(torch.utils.data.IterableDataset):
    def __init__(self):
        self.loader = make_loader()

    def __iter__(self):
        return iter(self.loader)


@pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork:DeprecationWarning"
)
@pytest.mark.parametrize("persist", [True, False])
def test_the_workers_of_a_dataloader_share_each_epoch(persist):
    options = {"num_workers": 2, "persistent_workers": persist, "multiprocessing_context": "fork"}
    workers, alone = torch.utils.data.DataLoader(Batches(), None, **options), make_loader()
    for _ in range(3):
        assert frames_of(workers) == frames_of(alone)
    if not persist:
        workers.dataset.loader.set_epoch(0)
        assert frames_of(workers) == frames_of(make_loader())


def test_a_pickled_loader_of_an_earlier_release_goes_on():
    loader = pickle.loads((STORED / "loader-v1.pkl").read_bytes())
    assert frames_of(loader) == [[39, 12], [7]]


def test_batches_that_were_cut_together_are_tensors_of_their_own(monkeypatch):
    """As a GPU's are. Changing one in place must not spoil another's values or backward pass."""
    expected = list(make_loader(5, device="cpu"))
    monkeypatch.setattr(Batcher, "_batches_per_block", lambda *_: 4)
    found = list(make_loader(5, device="cpu"))
    assert len({batch["actions"].untyped_storage().data_ptr() for batch in found}) == 3
    weight = torch.ones((), requires_grad=True)
    loss = (found[0]["state"] * weight).sum()
    found[1]["state"].add_(weight)
    loss.backward()
    del found[1], expected[1]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_subclass_is_called_for_each_batch(torch_device):
    class Counting(sf.Chunker):
        def __call__(self, frames):
            return super().__call__(frames) | {"count": len(frames)}

    loader = sf.ChunkLoader(Counting(random_episodes(LENGTHS), 3), 20, device=torch_device)
    assert [batch["count"] for batch in loader] == [20, 20, 3]
    with pytest.raises(TypeError, match="no `__call__` of its own"):
        sf.ChunkLoader([loader.chunker], 20)


def train(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.Sequential(Normalize({"mean": [0] * 4, "std": [2] * 4}), torch.nn.Linear(4, 1))
    model = torch.nn.parallel.DistributedDataParallel(model)
    batches = list(make_loader(device="cpu"))
    for batch in batches:  # This would hang if the ranks had different numbers of batches.
        model(batch["actions"]).sum().backward()
    (folder / f"{rank}.json").write_text(json.dumps(frames_of(batches)))
    torch.distributed.destroy_process_group()


def test_two_ddp_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train, (tmp_path,), nprocs=2)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert len(first) == len(second) == 6
    assert set(itertools.chain(*first, *second)) == set(range(43))
