"""Training batches, straight from one Chunker or several."""

import copy
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stepform._arguments import Weights, integer, shares
from stepform._arrays import arrays
from stepform._arrays.arrays import Array
from stepform._chunker import Chunker
from stepform._loader import sources
from stepform._loader.batches import Batcher
from stepform._loader.order import Rows, Shuffler, mixed_order

# What fixes the order only in a state of version 2: that of a mixture, or of episodes with starts.
_SINCE_VERSION_2 = ("sources", "weights", "starts")


def _process_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


class ChunkLoader:
    """Yields a Chunker's batches, each with its "frames" and "index", an epoch per iteration.

    Given several chunkers, it draws each row from one of them, by their `weights` or else by their
    sizes, and a batch's "source" says which. An epoch has as many rows as they all have starts.

    The order depends only on `seed` and the epoch. Ranks, by default those of torch.distributed,
    take its frames in turn, and all get equally many batches: the first frames are repeated to even
    them out, or with `drop_last` only full batches are kept. `drop_last_frames` leaves out the end
    of each episode.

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
        self.rank, self.world_size = (
            _process_group() if rank is None or world_size is None else (rank, world_size)
        )
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"rank {self.rank} is not in a world of size {self.world_size}")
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
        starts = [sources.start_rows(each, drop_last_frames) for each in chunkers]
        first_rows = sources.first_rows(chunkers)
        self._frames = np.concatenate([a + b for a, b in zip(starts, first_rows, strict=True)])
        if len(self) == 0:
            raise ValueError(f"{self._frames.size} frames are left to load, which is not one batch")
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

        chunkers = sources.placed(chunkers, self._device, resident)
        self.chunker = chunkers[0] if isinstance(chunker, Chunker) else chunkers
        self.epoch = 0
        self._position = 0  # Frames of the epoch's order that all the ranks have been given.
        self._resumes = False

    def __len__(self) -> int:
        """The batches in a whole epoch, on each rank."""
        step = self.batch_size * self.world_size
        return self._frames.size // step if self.drop_last else -(-self._frames.size // step)

    def set_epoch(self, epoch: int) -> None:
        """Optional, since each finished iteration moves on by one. It keeps a loaded position."""
        if epoch < 0:
            raise ValueError(f"epoch must be at least 0, not {epoch}")
        if epoch != self.epoch:
            self.epoch, self._position, self._resumes = epoch, 0, False

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, the same on every rank, that say which batch comes next."""
        return {
            "version": 2 if self._order_key.keys() & _SINCE_VERSION_2 else 1,
            "epoch": self.epoch,
            "position": self._position,
            **copy.deepcopy(self._order_key),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batch size and the ranks may differ."""
        if state.get("version") not in (1, 2):
            raise ValueError(
                f"this stepform cannot read a loader state of version {state.get('version')}"
            )
        for name in (*self._order_key, *_SINCE_VERSION_2):
            saved, value = state.get(name), self._order_key.get(name)
            if not np.array_equal(np.asarray(saved), np.asarray(value)):
                raise ValueError(f"the state was saved with {name}={saved}, and now it is {value}")
        self.epoch, self._position, self._resumes = (
            int(state["epoch"]),
            int(state["position"]),
            True,
        )

    def __iter__(self) -> Iterator[dict[str, Array]]:
        start = self._position = self._position if self._resumes else 0
        self._resumes = False
        step = self.batch_size * self.world_size
        one = self.chunker
        chunkers = [one] if isinstance(one, Chunker) else one
        batches = Batcher(chunkers, chunkers is one, self.batch_size, self._device, self._prefetch)
        for number, batch in enumerate(batches(self._own_frames(start)), start=1):
            self._position = min(start + number * step, self._frames.size)
            yield batch
        self.epoch, self._position = self.epoch + 1, 0

    def _order(self) -> Rows:
        key = self._order_key
        shuffle = Shuffler(key["seed"] if key["shuffle"] else None)
        if "sources" not in key:
            order: Rows = self._frames.copy()
            shuffle(order, self.epoch)
            return order
        starts = np.split(self._frames, np.cumsum(key["sources"])[:-1])
        return mixed_order(starts, key["weights"] or key["sources"], shuffle, self.epoch)

    def _own_frames(self, start: int) -> Rows:
        order = self._order()
        rest = order[start:]
        if self.drop_last:
            rest = rest[: rest.size - rest.size % (self.batch_size * self.world_size)]
        elif lacking := -rest.size % self.world_size:
            rest = np.concatenate([rest, np.resize(order[:lacking], lacking)])
        return np.ascontiguousarray(rest[self.rank :: self.world_size])


def _listed(chunker: Chunker | Sequence[Chunker], weights: Weights | None) -> list[Chunker]:
    if isinstance(chunker, Chunker):
        if weights is not None:
            raise ValueError("weights are for a list of chunkers, and there is only one")
        return [chunker]
    if not isinstance(chunker, list | tuple):
        raise TypeError(f"give a Chunker or a list of them, not {type(chunker).__name__}")
    if not chunker:
        raise ValueError("the list of chunkers is empty")
    sources.check_alike(chunker)
    return list(chunker)


def _shares(weights: Weights | None, sizes: Sequence[int]) -> list[float] | None:
    if weights is None:
        return None
    names = [sources.source_name(number) for number in range(len(sizes))]
    scaled = list(shares(weights, names))
    for name, share, size in zip(names, scaled, sizes, strict=True):
        if share > 0 and size == 0:
            raise ValueError(f"{name} has a weight, but no frame that starts a chunk")
    return scaled
