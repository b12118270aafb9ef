"""Training batches, from one Chunker or several. host/loader plans them, and this moves them."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from stepform import _core, _migrations
from stepform._arguments import Weights, integer, shares
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST, Array
from stepform._arrays.gpu_memory import free_memory, shareable
from stepform._chunker import Chunker
from stepform._episodes import is_spawning
from stepform._messages import logger
from stepform._system.ahead import map_ahead

if TYPE_CHECKING:
    import ctypes

    import torch

MOST_BATCHES = 64  # In a block, which is cut at once for a GPU.
# The frames' numbers go to the GPU this many at a time, and between those the host never waits.
PLANNED_ROWS = 1 << 20

Arrays: TypeAlias = dict[str, Array]
Block: TypeAlias = tuple[int, int, list[int]]  # Its first row, its size, and each source's share.
Cut: TypeAlias = Callable[[Block, Arrays | None], Arrays]  # Into new arrays, or into those given.


class ChunkLoader:
    """Yields a Chunker's batches, each with its "frames" and "index", an epoch per iteration.

    Given several chunkers, it draws each row from one of them, by their `weights` or else by their
    sizes, and a batch's "source" says which, with that chunker's "actions_mask". An epoch has as
    many rows as they all have starts.

    The order depends only on `seed` and the epoch. Ranks, by default those of torch.distributed,
    take its frames in turn, and all get equally many batches: the first frames are repeated to even
    them out, or with `drop_last` only full batches are kept. A DataLoader's workers share their
    rank's batches. `drop_last_frames` leaves out the end of each episode.

    With a `device` the batches are tensors on it. Episodes move to a GPU if they fit in half its
    free memory, or as `resident` says; otherwise `prefetch` batches are cut ahead, in pinned
    memory.
    """

    def __init__(
        self,
        chunker: Chunker | Sequence[Chunker],
        batch_size: int,
        *,
        weights: Weights | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        drop_last_frames: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        device: object = None,
        resident: bool | None = None,
        prefetch: int = 2,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size must be given together")
        if integer(prefetch, "prefetch") < 1:
            raise ValueError(f"prefetch must be at least 1, not {prefetch}")
        self.batch_size, self.drop_last, self._prefetch = batch_size, drop_last, prefetch
        self._device = None if device is None else arrays.parse_device(device)
        self._given_ranks = None
        if rank is not None:
            self._given_ranks = integer(rank, "rank"), integer(world_size, "world_size")
        self._parent_ranks = (0, 1)  # Those of the process that pickled it.
        self._finished = _shared_word()

        chunkers = _listed(chunker, weights)
        names = [f"source {number}" for number in range(len(chunkers))]
        self._plan = _core.LoaderPlan(
            [(each.episodes._host_offsets, each.episodes.starts) for each in chunkers],
            bool(shuffle),
            integer(seed, "seed"),
            integer(drop_last_frames, "drop_last_frames"),
            not isinstance(chunker, Chunker),
            () if weights is None else shares(weights, names),
        )
        self._plan.check(self._batching())
        chunkers = _placed(chunkers, self._device, resident)
        self.chunker = chunkers[0] if isinstance(chunker, Chunker) else chunkers

    @property
    def rank(self) -> int:
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        return self._ranks()[1]

    def __len__(self) -> int:
        """The batches in a whole epoch, on each rank."""
        return self._plan.batches(self._batching())

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. A position that was loaded for that epoch is kept."""
        self._plan.epoch = integer(epoch, "epoch")
        self._finished.value = 0

    @property
    def epoch(self) -> int:
        return self._plan.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, the same on every rank, that say which batch comes next."""
        return self._plan.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batch size and the ranks may differ."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict gave, not {type(state).__name__}")
        self._plan.load_state(dict(state))
        self._finished.value = 0

    def __iter__(self) -> Iterator[dict[str, Array]]:
        plan, (place, workers, team) = self._plan, _worker() or (0, 1, None)
        if team is not None:
            # A worker's copy of the loader is behind, unless only its own team finished that epoch.
            finishers, epochs = divmod(self._finished.value, 1 << 32)
            plan.epoch = max(plan.epoch, epochs - (finishers == team))
        iteration = plan.begin(self._batching(place, workers))
        for batch in Batcher(self)(iteration.rows):
            if plan.advance(iteration) and team is not None:
                self._finished.value = team << 32 | plan.epoch
            yield batch
        plan.finish()

    def __getstate__(self) -> dict[str, object]:
        """Only a process that is being spawned shares the epoch. Any other copy has its own."""
        own = {"_plan": self._plan.saved(), "_parent_ranks": self._ranks()}
        return vars(self) | own | ({} if is_spawning() else {"_finished": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state := _migrations.loader_attributes(state))
        self._plan = _core.LoaderPlan.restored(*state["_plan"])
        self._finished = _shared_word() if state["_finished"] is None else state["_finished"]

    def _batching(self, worker: int = 0, workers: int = 1) -> _core.Batching:
        size = integer(self.batch_size, "batch_size")
        return _core.Batching(size, bool(self.drop_last), *self._ranks(), worker, workers)

    def _ranks(self) -> tuple[int, int]:
        """A worker that was spawned has no process group, and takes its parent's place in one."""
        group = sys.modules.get("torch.distributed")
        if self._given_ranks is None and group and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return self._given_ranks or (self._parent_ranks if _worker() else (0, 1))


def _worker() -> tuple[int, int, int] | None:
    """Which of a DataLoader's workers this process is, how many there are, and their team.

    A DataLoader draws a seed each time that it starts workers, and adds each one's id.
    """
    data = sys.modules.get("torch.utils.data")
    if (info := data and data.get_worker_info()) is None:
        return None
    return info.id, info.num_workers, (info.seed - info.id) % (1 << 32)


def _shared_word() -> "ctypes.c_uint64":
    """For the last team to finish an epoch, and the epochs so far, which later workers inherit.

    One word holds both, so it needs no lock.
    """
    from multiprocessing.sharedctypes import RawValue

    word: ctypes.c_uint64 = RawValue("Q")
    return word


def _is_plain(chunker: Chunker) -> bool:
    """A subclass may do more to a batch, and must then be called for each."""
    return type(chunker).__call__ is Chunker.__call__


def _listed(chunker: Chunker | Sequence[Chunker], weights: Weights | None) -> list[Chunker]:
    if isinstance(chunker, Chunker):
        if weights is not None:
            raise ValueError("weights are for a list of chunkers, and there is only one")
        return [chunker]
    if not isinstance(chunker, list | tuple):
        raise TypeError(f"give a Chunker or a list of them, not {type(chunker).__name__}")
    for number, each in enumerate(chunker):
        if not isinstance(each, Chunker) or not _is_plain(each):
            wanted = "a Chunker, with no `__call__` of its own"
            raise TypeError(f"source {number} must be {wanted}, not {type(each).__name__}")
    _core.check_alike([each._native for each in chunker])
    return list(chunker)


def _placed(chunkers: list[Chunker], device: int | None, resident: bool | None) -> list[Chunker]:
    """All on one device: `device` if their episodes are to live there, and else the host."""
    homes = {chunker._device for chunker in chunkers}
    # This also refuses chunkers whose tokenizers differ.
    would_wait = _core.tokens_are_on_host([chunker._native for chunker in chunkers])
    if device is None and len(homes) > 1:
        names = " and ".join(map(arrays.device_name, sorted(homes)))
        raise ValueError(f"the sources are on {names}: give the loader a device")
    if device is None or homes == {device}:
        return chunkers
    if device != HOST and resident is None:
        moving = [chunker.episodes for chunker in chunkers if chunker._device != device]
        size = sum(4 * episodes.num_frames * sum(episodes._widths) for episodes in moving)
        resident = not would_wait and size <= free_memory(device) // 2
    home = device if resident else HOST
    return [c if c._device == home else c.to(arrays.device_name(home)) for c in chunkers]


class Batcher:
    """Cuts a loader's batches where its episodes are, and copies them if its device is another.

    Every block is new memory, so a batch that the caller keeps is never written again.
    """

    def __init__(self, loader: ChunkLoader) -> None:
        chunkers = [loader.chunker] if isinstance(loader.chunker, Chunker) else loader.chunker
        self._first, self._natives = chunkers[0], [chunker._native for chunker in chunkers]
        self._is_mixture, self._size = chunkers is loader.chunker, int(loader.batch_size)
        self._home, self._prefetch = self._first._device, loader._prefetch
        self._device = self._home if loader._device is None else loader._device
        if self._home != HOST:
            self._gives_tensors = self._first._gives_tensors
        elif self._device != HOST:
            arrays.prefer_tensors(self._device)
            self._gives_tensors = arrays.torch_on_gpu() is not None
        else:
            self._gives_tensors = loader._device == HOST or any(c._gives_tensors for c in chunkers)

        parts = [chunker.episodes for chunker in chunkers]
        if lost := [number for number, part in enumerate(parts) if part._index_is_lost]:
            logger.info("the batches have no 'index', since source %d has lost its own", lost[0])
        sources = [
            (native, part._host_offsets, None if lost else part._index, part.dataset_index)
            for native, part in zip(self._natives, parts, strict=True)
        ]
        most = self._batches_per_block()
        self._planner = _core.BlockPlanner(sources, self._is_mixture, self._size, most)
        self._per_block = self._planner.batches_per_block

    def _batches_per_block(self) -> int:
        is_alone = not _is_plain(self._first) or _core.tokens_are_on_host(self._natives)
        return 1 if self._device == HOST or is_alone else MOST_BATCHES

    def __call__(self, rows: Array) -> Iterator[Arrays]:
        """The batches of `rows`, which count the sources laid end to end."""
        per_block = self._per_block * self._size
        step = max(PLANNED_ROWS // per_block, 1) * per_block
        for at in range(0, rows.size, step):
            blocks, lists, labels = self._planner.plan(rows[at : at + step])
            cut = functools.partial(self._cut, [*map(self._at_home, lists)])
            if self._gives_tensors:
                name = arrays.device_name(self._device)
                labels = shareable({key: arrays.as_tensor(x, name) for key, x in labels.items()})
            label_rows = zip(*map(self._split, labels.values()), strict=True)
            for block in map(shareable, self._blocks(cut, blocks)):
                keys = [*block, *labels]
                for values in self._batches_of(block):
                    yield dict(zip(keys, values + next(label_rows), strict=True))

    def _at_home(self, numbers: Array) -> Array:
        """Beside the episodes, as the kind of array that makes them give the batches' kind."""
        if self._gives_tensors or self._first._gives_tensors:
            return arrays.as_tensor(numbers, arrays.device_name(self._home))
        return arrays.as_kind_of(numbers, self._first.episodes.actions)

    def _cut(self, lists: list[Array], block: Block, out: Arrays | None) -> Arrays:
        chunker, (first, size, counts) = self._first, block
        if self._is_mixture:
            return dict(_core.mix_chunks(self._natives, counts, lists[0], lists[1], first, out))
        frames = _rows(lists[0], first, first + size)
        if _is_plain(chunker):
            return dict(chunker._native.run(frames, out))
        return dict(chunker(frames) if out is None else chunker(frames, out=out))

    def _blocks(self, cut: Cut, blocks: Sequence[Block]) -> Iterator[Arrays]:
        if self._device == self._home:
            return (cut(block, None) for block in blocks)
        ahead = -(-self._prefetch // self._per_block)
        if self._gives_tensors:
            shapes = _core.row_shapes(self._first._native)
            return prefetched(cut, blocks, shapes, arrays.device_name(self._device), ahead)

        def upload(block: Block) -> Arrays:
            return {key: _core.upload(x, self._device) for key, x in cut(block, None).items()}

        return map_ahead(upload, blocks, threads=1, ahead=ahead)

    def _batches_of(self, block: Arrays) -> Iterator[tuple[Array, ...]]:
        episodes = self._first.episodes
        parts = [[x] if self._per_block == 1 else self._split(x) for x in block.values()]
        if episodes._from_dlpack is None:
            return zip(*parts, strict=True)
        return zip(*(map(episodes._of_own_kind, part) for part in parts), strict=True)

    def _split(self, array: Array) -> Sequence[Array]:
        size, pitch, total = self._size, self._planner.pitch, array.shape[0]
        if not arrays.is_tensor(array):
            return [_rows(array, at, min(at + size, total)) for at in range(0, total, pitch)]
        # The pieces of `split` share a version, so changing one in place would spoil the backward
        # pass of another. These have their own, which is safe since nothing writes to the whole.
        pieces: Sequence[Array] = array.unsafe_split(pitch)
        return pieces if pitch == size else [piece[:size] for piece in pieces]


def _rows(array: Array, first: int, stop: int) -> Array:
    return array._rows(first, stop) if isinstance(array, _core.DeviceArray) else array[first:stop]


@functools.cache
def _side_stream(device: str) -> "torch.cuda.Stream":
    """The stream of all uploads to a GPU. Torch reuses a block only on its first stream."""
    import torch

    return torch.cuda.Stream(device)


def prefetched(
    cut: Cut,
    blocks: Iterable[Block],
    row_shapes: Mapping[str, tuple[Sequence[int], str]],
    device: str,
    depth: int,
) -> Iterator[Arrays]:
    """A thread cuts `depth` blocks ahead into pinned memory, and uploads them on a side stream.

    Torch's pinned allocator holds each buffer back until the copy that reads it is done.
    """
    import torch

    side = _side_stream(device)
    empty = functools.partial(torch.empty, device="cpu", pin_memory=True)

    def upload(block: Block) -> tuple[Arrays, torch.cuda.Event]:
        with torch.cuda.device(device), torch.cuda.stream(side):
            pinned = {
                key: empty((block[1], *shape), dtype=getattr(torch, dtype))
                for key, (shape, dtype) in row_shapes.items()
            }
            copies = {key: x.to(device, non_blocking=True) for key, x in cut(block, pinned).items()}
            return copies, side.record_event()

    for copies, uploaded in map_ahead(upload, blocks, threads=1, ahead=depth):
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(uploaded)
        for tensor in copies.values():
            tensor.record_stream(consumer)  # Or the side stream could reuse it while it is read.
        yield copies
