"""Training batches, straight from a Chunker."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepform._chunker import Chunker
from stepform._interop import arrays
from stepform._interop.arrays import HOST, Array
from stepform._interop.gpu_memory import free_memory

STATE_VERSION = 1


def _process_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


class ChunkLoader:
    """Yields a Chunker's batches, each with its "frames", an epoch per iteration.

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
        chunker: Chunker,
        batch_size: int,
        *,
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
            if value < least:
                raise ValueError(f"{name} must be at least {least}, not {value}")
        self.batch_size = batch_size
        self.drop_last = drop_last
        self._prefetch = prefetch
        self._device = None if device is None else arrays.parse_device(device)
        self.chunker = chunker if self._device is None else _placed(chunker, self._device, resident)

        bounds = chunker.episodes._host_offsets
        left = np.repeat(bounds[1:], np.diff(bounds)) - np.arange(bounds[-1])
        self._frames = np.flatnonzero(left > drop_last_frames)
        if len(self) == 0:
            raise ValueError(f"{self._frames.size} frames are left to load, which is not one batch")
        # What decides the order, so that a state is not loaded into a loader that would differ.
        self._order_key = {
            "frames": int(self._frames.size),
            "shuffle": bool(shuffle),
            "seed": int(seed),
            "drop_last_frames": int(drop_last_frames),
        }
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
            "version": STATE_VERSION,
            "epoch": self.epoch,
            "position": self._position,
            **self._order_key,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batch size and the ranks may differ."""
        if state.get("version") != STATE_VERSION:
            raise ValueError(
                f"this stepform cannot read a loader state of version {state.get('version')}"
            )
        for name, value in self._order_key.items():
            if state[name] != value:
                raise ValueError(
                    f"the state was saved with {name}={state[name]}, and now it is {value}"
                )
        self.epoch, self._position, self._resumes = (
            int(state["epoch"]),
            int(state["position"]),
            True,
        )

    def __iter__(self) -> Iterator[dict[str, Array]]:
        start = self._position = self._position if self._resumes else 0
        self._resumes = False
        step = self.batch_size * self.world_size
        for number, batch in enumerate(self._batches(self._own_frames(start)), start=1):
            self._position = min(start + number * step, self._frames.size)
            yield batch
        self.epoch, self._position = self.epoch + 1, 0

    def _own_frames(self, start: int) -> NDArray[np.int64]:
        order = self._frames
        if self._order_key["shuffle"]:
            # Only the legacy generator promises the same stream in every NumPy, as a resume needs.
            high, low = divmod(self._order_key["seed"], 2**32)
            order = np.random.RandomState([high % 2**32, low, self.epoch]).permutation(order)
        rest = order[start:]
        if self.drop_last:
            rest = rest[: rest.size - rest.size % (self.batch_size * self.world_size)]
        else:
            rest = np.concatenate([rest, np.resize(order, -rest.size % self.world_size)])
        return np.ascontiguousarray(rest[self.rank :: self.world_size])

    def _batches(self, frames: Array) -> Iterator[dict[str, Array]]:
        actions = self.chunker.episodes.actions
        if self._device is not None or self.chunker._gives_tensors:
            # One upload an epoch, after which a batch on a GPU needs nothing from the host.
            frames = arrays.as_tensor(frames, self.chunker.episodes.device)
        parts = (frames[at : at + self.batch_size] for at in range(0, len(frames), self.batch_size))
        if self._device in (None, arrays.device_of(actions)):
            return (self.chunker(part) | {"frames": part} for part in parts)
        from stepform._interop.prefetch import prefetched

        return prefetched(
            self.chunker, parts, arrays.device_name(self._device or 0), self._prefetch
        )


def _placed(chunker: Chunker, device: int, resident: bool | None) -> Chunker:
    episodes = chunker.episodes
    if device == arrays.device_of(episodes.actions):
        return chunker
    if device != HOST and resident is None:
        size = 4 * episodes.num_frames * sum(episodes._widths)
        resident = size <= free_memory(device) // 2
    return chunker.to(arrays.device_name(device if resident else HOST))
