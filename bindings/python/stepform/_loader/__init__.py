"""Training batches, straight from one Chunker or several."""

import contextlib
import copy
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stepform import _core, _migrations
from stepform._arguments import Weights, integer, shares
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST, Array
from stepform._arrays.gpu_memory import free_memory
from stepform._chunker import Chunker
from stepform._core import DataError
from stepform._loader.batches import Batcher, first_rows, is_plain, row_shapes
from stepform._loader.order import Rows, epoch_order
from stepform._loader.workers import SharedEpoch, worker

STATE_VERSION = 2
# A state has these only for a mixture, and for episodes with starts.
_OPTIONAL_KEYS = ("sources", "weights", "starts")


def _process_group() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()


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
        self._given_ranks = _checked_ranks(rank, world_size)
        self._parent_ranks = (0, 1)  # Those of the process that pickled it.
        for name, value, least in (
            ("batch_size", batch_size, 1),
            ("prefetch", prefetch, 1),
            ("seed", seed, 0),
            ("drop_last_frames", drop_last_frames, 0),
        ):
            if integer(value, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {value}")
        self.batch_size = batch_size
        self.drop_last = drop_last
        self._prefetch = prefetch
        self._device = None if device is None else arrays.parse_device(device)
        chunkers = _listed(chunker, weights)
        starts = [_start_rows(each, drop_last_frames) for each in chunkers]
        self._frames = np.concatenate(list(map(np.add, starts, first_rows(chunkers))))
        self._check_size()
        # What decides the order, so that a state is not loaded into a loader that would differ.
        self._order_key: dict[str, Any] = {}
        if not isinstance(chunker, Chunker):
            sizes = [rows.size for rows in starts]
            self._order_key = {"sources": sizes, "weights": _shares(weights, sizes)}
        self._order_key |= {
            "frames": int(self._frames.size),
            "shuffle": bool(shuffle),
            "seed": int(seed),
            "drop_last_frames": int(drop_last_frames),
        }
        if any(each.episodes.num_starts < each.episodes.num_frames for each in chunkers):
            self._order_key["starts"] = f"{zlib.crc32(self._frames.astype('<i8').data):08x}"

        chunkers = _placed(chunkers, self._device, resident)
        self.chunker = chunkers[0] if isinstance(chunker, Chunker) else chunkers
        self.epoch, self._shared = 0, SharedEpoch()
        self._position = 0  # Frames of the epoch's order that all the ranks have been given.
        self._resumes = False
        self._just_ended = False  # The last batch of the epoch before is in the caller's hands.

    @property
    def rank(self) -> int:
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        return self._ranks()[1]

    def __len__(self) -> int:
        """The batches in a whole epoch, on each rank."""
        step = self.batch_size * self.world_size
        return self._frames.size // step if self.drop_last else -(-self._frames.size // step)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. A position that was loaded for that epoch is kept."""
        if not 0 <= integer(epoch, "epoch") < 2**32:
            raise ValueError(f"epoch must be at least 0, and under 2**32, not {epoch}")
        self._shared.clear()
        if self._resumes and self._just_ended and epoch == self.epoch - 1:
            self.epoch, self._position, self._just_ended = epoch, self._frames.size, False
        elif epoch != self.epoch:
            self.epoch, self._position, self._resumes, self._just_ended = epoch, 0, False, False

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, the same on every rank, that say which batch comes next."""
        return {
            "version": STATE_VERSION,
            "epoch": self.epoch,
            "position": self._position,
            **({"just_ended": True} if self._just_ended else {}),
            **copy.deepcopy(self._order_key),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batch size and the ranks may differ."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict gave, not {type(state).__name__}")
        state = _migrations.loader_state(state)
        if (version := _count(state, "version")) != STATE_VERSION:
            raise DataError(f"this stepform cannot read a loader state of version {version}")
        for name in (*self._order_key, *_OPTIONAL_KEYS):
            saved = state.get(name) if name in _OPTIONAL_KEYS else _entry(state, name)
            if not np.array_equal(np.asarray(saved), np.asarray(now := self._order_key.get(name))):
                raise DataError(f"the state was saved with {name}={saved}, and now it is {now}")
        epoch, position = _count(state, "epoch"), _count(state, "position", self._frames.size)
        self.epoch, self._position, self._resumes = epoch, position, True
        self._just_ended = bool(state.get("just_ended"))
        self._shared.clear()

    def __iter__(self) -> Iterator[dict[str, Array]]:
        self._check_size()
        if (least := self._shared.least()) > self.epoch:
            self.epoch, self._resumes = least, False
        start = self._position = self._position if self._resumes else 0
        self._resumes = self._just_ended = False
        rank, world_size = self._ranks()
        place, workers = worker() or (0, 1)
        rows = self._rows_of_rank(start, rank, world_size)
        if workers > 1:  # A DataLoader asks its workers in turn, so the batches keep their order.
            rows = rows[np.arange(rows.size) // self.batch_size % workers == place]

        one = self.chunker
        chunkers = [one] if isinstance(one, Chunker) else one
        batches = Batcher(chunkers, chunkers is one, self.batch_size, self._device, self._prefetch)
        count, step = -(-rows.size // self.batch_size), self.batch_size * world_size * workers
        if count == 0:
            self.epoch, self._position = self.epoch + 1, 0
        for number, batch in enumerate(batches(rows), start=1):
            if number < count:
                self._position = start + number * step
            else:  # Now, since a caller who counts the batches never asks for another.
                self._shared.end(self.epoch)
                self.epoch, self._position, self._just_ended = self.epoch + 1, 0, True
            yield batch
        self._just_ended = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_parent_ranks": self._ranks()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_shared": SharedEpoch()} | _migrations.loader_attributes(state))

    def _ranks(self) -> tuple[int, int]:
        """A worker that was spawned has no process group, and takes its parent's place in one."""
        alone = self._parent_ranks if worker() else (0, 1)
        return self._given_ranks or _process_group() or alone

    def _check_size(self) -> None:
        if len(self) == 0:
            raise ValueError(f"{self._frames.size} frames are left to load, which is not one batch")

    def _rows_of_rank(self, start: int, rank: int, world_size: int) -> Rows:
        key, left = self._order_key, self._frames.size - start
        whole = left // (self.batch_size * world_size) * self.batch_size
        rounds = whole if self.drop_last else -(-left // world_size)
        order = epoch_order(self._frames, key, self.epoch)
        seats_turn = "sources" in key and not key["shuffle"]
        return _core.rows_of_rank(order, start, rounds, rank, world_size, seats_turn)


def _checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("rank and world_size must be given together")
    if not 0 <= integer(rank, "rank") < integer(world_size, "world_size"):
        raise ValueError(f"rank {rank} is not in a world of size {world_size}")
    return int(rank), int(world_size)


def _entry(state: Mapping[str, object], name: str) -> object:
    if name not in state:
        raise DataError(f"the loader's state has no '{name}': give all that state_dict gave")
    return state[name]


def _count(state: Mapping[str, object], name: str, most: int = 2**32 - 1) -> int:
    value = _entry(state, name)
    with contextlib.suppress(TypeError, ValueError):
        if 0 <= (count := integer(value, name)) <= most:
            return count
    raise DataError(f"the loader's state has '{name}' {value!r}, which is not from 0 to {most}")


def _listed(chunker: Chunker | Sequence[Chunker], weights: Weights | None) -> list[Chunker]:
    if isinstance(chunker, Chunker):
        if weights is not None:
            raise ValueError("weights are for a list of chunkers, and there is only one")
        return [chunker]
    if not isinstance(chunker, list | tuple):
        raise TypeError(f"give a Chunker or a list of them, not {type(chunker).__name__}")
    if not chunker:
        raise ValueError("the list of chunkers is empty")
    _check_alike(chunker)
    return list(chunker)


def _shares(weights: Weights | None, sizes: Sequence[int]) -> list[float] | None:
    if weights is None:
        return None
    names = [f"source {number}" for number in range(len(sizes))]
    scaled = list(shares(weights, names))
    for name, share, size in zip(names, scaled, sizes, strict=True):
        if share > 0 and size == 0:
            raise ValueError(f"{name} has a weight, but no frame that starts a chunk")
    return scaled


def _check_alike(chunkers: Sequence[Chunker]) -> None:
    for number, chunker in enumerate(chunkers):
        if not isinstance(chunker, Chunker) or not is_plain(chunker):
            raise TypeError(
                f"source {number} must be a Chunker, with no `__call__` of its own, not "
                f"{type(chunker).__name__}"
            )
    first = row_shapes(chunkers[0])
    for number, chunker in enumerate(chunkers[1:], start=1):
        own = row_shapes(chunker)
        for key in first | own:
            if first.get(key) == own.get(key):
                continue
            said = ["{1} {0}".format(*x[key]) if key in x else "missing" for x in (own, first)]
            problem = f"a row's {key!r} is {said[0]} in source {number}, but {said[1]} in source 0"
            if key in first and key in own:
                (shape, dtype), (other_shape, other_dtype) = first[key], own[key]
                if (shape[:-1], dtype) == (other_shape[:-1], other_dtype):
                    problem += ": give the chunkers the same pad_to"
            raise ValueError(problem)


def _placed(
    chunkers: Sequence[Chunker], device: int | None, resident: bool | None
) -> list[Chunker]:
    """All on one device: `device` if their episodes are to live there, and else the host."""
    homes = {chunker._device for chunker in chunkers}
    if _core.tokens_are_on_host([chunker._native for chunker in chunkers]) and resident is None:
        resident = False  # Each batch would wait for the GPU.
    if device is None:
        if len(homes) > 1:
            names = " and ".join(map(arrays.device_name, sorted(homes)))
            raise ValueError(f"the sources are on {names}: give the loader a device")
        return list(chunkers)
    if homes == {device}:
        return list(chunkers)
    if device != HOST and resident is None:
        moving = [chunker.episodes for chunker in chunkers if chunker._device != device]
        size = sum(4 * episodes.num_frames * sum(episodes._widths) for episodes in moving)
        resident = size <= free_memory(device) // 2
    home = device if resident else HOST
    return [c if c._device == home else c.to(arrays.device_name(home)) for c in chunkers]


def _start_rows(chunker: Chunker, drop_last_frames: int) -> Rows:
    bounds = chunker.episodes._host_offsets
    left = np.repeat(bounds[1:], np.diff(bounds)) - np.arange(bounds[-1])
    starts = chunker.episodes.starts
    return np.flatnonzero((left > drop_last_frames) & (True if starts is None else starts))
