"""Cutting a list of frames into batches.

For a GPU, a batch is all launch and Python overhead, so a block of batches is cut at once and then
split. Every block is new memory, so a batch that the caller keeps is never written again. On the
host a block is one batch, which the caller then finds in the cache.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST, Array
from stepform._arrays.gpu_memory import shareable
from stepform._chunker import Chunker
from stepform._loader.order import Rows
from stepform._messages import logger
from stepform._system.ahead import map_ahead

if TYPE_CHECKING:
    import torch

BLOCK_BYTES = 64 << 20
MOST_BATCHES = 64  # In a block.
# A block's batches begin this many rows apart, or a multiple, and so on a 16-byte boundary whatever
# a row holds. Compiled steps (XLA's, Inductor's) load their inputs 16 bytes at a time.
ALIGNED_ROWS = 16
# The frames' numbers go to the GPU this many at a time, and between those the host never waits.
PLANNED_ROWS = 1 << 20

Arrays: TypeAlias = dict[str, Array]
# Cuts so many rows, from a first one on, into new arrays or into those given.
Cut: TypeAlias = Callable[[int, int, Arrays | None], Arrays]


def is_plain(chunker: Chunker) -> bool:
    """A subclass may do more to a batch, and must then be called for each."""
    return type(chunker).__call__ is Chunker.__call__


def row_shapes(chunker: Chunker) -> dict[str, tuple[list[int], str]]:
    """For each array of a batch but its tokens, the shape of a row and the dtype."""
    empty = chunker._native.run(chunker._place(np.empty(0, np.int64)), None)
    keys = (key for key in empty if "token" not in key)
    return {key: (list(empty[key].shape[1:]), arrays.dtype_name(empty[key].dtype)) for key in keys}


def first_rows(chunkers: Sequence[Chunker]) -> Rows:
    """Where each source begins when they are laid end to end."""
    return np.cumsum([0, *(chunker.episodes.num_frames for chunker in chunkers[:-1])])


def _row_labels(chunkers: Sequence[Chunker], is_mixture: bool) -> dict[str, Rows]:
    """What finds each frame in the user's data: its index, and its dataset among those pooled."""
    parts = [chunker.episodes for chunker in chunkers]
    labels = {}
    if lost := [number for number, part in enumerate(parts) if part._index_is_lost]:
        logger.info("the batches have no 'index', since source %d has lost its own", lost[0])
    elif any(part._index is not None for part in parts):
        labels["index"] = [np.arange(p.num_frames) if p._index is None else p._index for p in parts]
    if any(part.dataset_index is not None for part in parts):
        # In a mixture, "source" is the chunker.
        labels["dataset" if is_mixture else "source"] = [
            np.repeat(p.dataset_index, np.diff(p._host_offsets))
            if p.dataset_index is not None
            else np.zeros(p.num_frames, np.int64)
            for p in parts
        ]
    return {key: own[0] if len(own) == 1 else np.concatenate(own) for key, own in labels.items()}


class Batcher:
    """`chunkers` are on one device, from which batches are copied if `device` is another."""

    def __init__(
        self,
        chunkers: Sequence[Chunker],
        is_mixture: bool,
        batch_size: int,
        device: int | None,
        prefetch: int,
    ) -> None:
        self._chunkers, self._is_mixture, self._batch_size = chunkers, is_mixture, batch_size
        self._first_rows = first_rows(chunkers)
        self._labels = _row_labels(chunkers, is_mixture)
        self._shapes = row_shapes(chunkers[0])
        self._home = chunkers[0]._device
        self._device = self._home if device is None else device
        self._prefetch = prefetch

        if self._home != HOST:
            self._gives_tensors = chunkers[0]._gives_tensors
        elif self._device != HOST:
            arrays.prefer_tensors(self._device)
            self._gives_tensors = arrays.torch_on_gpu() is not None
        else:
            self._gives_tensors = device is not None or any(c._gives_tensors for c in chunkers)

        pitch = -(-batch_size // ALIGNED_ROWS) * ALIGNED_ROWS
        self._per_block = self._batches_per_block(pitch)
        self._pitch = pitch if self._per_block > 1 else batch_size

    def _batches_per_block(self, pitch: int) -> int:
        is_ragged = _core.tokens_are_on_host([chunker._native for chunker in self._chunkers])
        if self._device == HOST or not is_plain(self._chunkers[0]) or is_ragged:
            return 1
        row_bytes = sum(
            math.prod(shape) * (2 if dtype == "bfloat16" else np.dtype(dtype).itemsize)
            for shape, dtype in self._shapes.values()
        )
        return min(max(BLOCK_BYTES // (pitch * row_bytes), 1), MOST_BATCHES)

    def __call__(self, rows: Rows) -> Iterator[Arrays]:
        """The batches of `rows`, which count the sources laid end to end."""
        per_block = self._per_block * self._batch_size
        step = max(PLANNED_ROWS // per_block, 1) * per_block
        for at in range(0, rows.size, step):
            yield from self._planned(self._spaced(rows[at : at + step]))

    def _spaced(self, rows: Rows) -> Rows:
        """With each batch at its pitch, and its last frame repeated up to there."""
        if self._pitch == self._batch_size:
            return rows
        repeats = np.ones(rows.size, np.int64)
        repeats[self._batch_size - 1 : -1 : self._batch_size] += self._pitch - self._batch_size
        return np.repeat(rows, repeats)

    def _planned(self, rows: Rows) -> Iterator[Arrays]:
        block_rows = self._per_block * self._pitch
        if self._is_mixture:
            cut, labels = self._mixed_cut(rows, block_rows)
        else:
            cut, labels = self._single_cut(rows), {"frames": rows.copy()}
        labels |= {key: values[rows] for key, values in self._labels.items()}
        if self._gives_tensors:
            name = arrays.device_name(self._device)
            labels = shareable({key: arrays.as_tensor(x, name) for key, x in labels.items()})
        label_rows = zip(*map(self._split, labels.values()), strict=True)

        spans = [(at, min(block_rows, rows.size - at)) for at in range(0, rows.size, block_rows)]
        for block in map(shareable, self._blocks(cut, spans)):
            keys = [*block, *labels]
            for values in self._batches_of(block):
                yield dict(zip(keys, values + next(label_rows), strict=True))

    def _at_home(self, numbers: Rows) -> Array:
        """Beside the episodes, as the kind of array that makes them give the batches' kind."""
        if self._gives_tensors or self._chunkers[0]._gives_tensors:
            return arrays.as_tensor(numbers, arrays.device_name(self._home))
        return arrays.as_kind_of(numbers, self._chunkers[0].episodes.actions)

    def _single_cut(self, rows: Rows) -> Cut:
        chunker, frames = self._chunkers[0], self._at_home(rows)

        def cut(first: int, size: int, out: Arrays | None) -> Arrays:
            part = _rows(frames, first, first + size)
            if is_plain(chunker):
                return dict(chunker._native.run(part, out))
            return dict(chunker(part) if out is None else chunker(part, out=out))

        return cut

    def _mixed_cut(self, rows: Rows, block_rows: int) -> tuple[Cut, Arrays]:
        """With each row's frame, source and mask."""
        source, frames, grouped, places, counts = _core.group_by_source(
            rows, self._first_rows.tolist(), block_rows
        )
        natives = [chunker._native for chunker in self._chunkers]
        lists = self._at_home(grouped), self._at_home(places)

        def cut(first: int, _: int, out: Arrays | None) -> Arrays:
            return dict(_core.mix_chunks(natives, counts[first // block_rows], *lists, first, out))

        masks = {"actions_mask": [native.actions_mask() for native in natives]}
        if any(chunker._chunk.state_slots for chunker in self._chunkers):
            masks["state_mask"] = [native.state_mask() for native in natives]
        labels = {key: np.take(mask, source, axis=0) for key, mask in masks.items()}
        return cut, {"frames": frames, "source": source, **labels}

    def _blocks(self, cut: Cut, spans: Sequence[tuple[int, int]]) -> Iterator[Arrays]:
        if self._device == self._home:
            return (cut(first, size, None) for first, size in spans)
        ahead = -(-self._prefetch // self._per_block)
        if self._gives_tensors:
            return prefetched(cut, spans, self._shapes, arrays.device_name(self._device), ahead)

        def upload(span: tuple[int, int]) -> Arrays:
            return {key: _core.upload(x, self._device) for key, x in cut(*span, None).items()}

        return map_ahead(upload, spans, threads=1, ahead=ahead)

    def _batches_of(self, block: Arrays) -> Iterator[tuple[Array, ...]]:
        episodes = self._chunkers[0].episodes
        parts = [[x] if self._per_block == 1 else self._split(x) for x in block.values()]
        if episodes._from_dlpack is None:
            return zip(*parts, strict=True)
        return zip(*(map(episodes._of_own_kind, part) for part in parts), strict=True)

    def _split(self, array: Array) -> Sequence[Array]:
        size, pitch, total = self._batch_size, self._pitch, array.shape[0]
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
    spans: Iterable[tuple[int, int]],
    row_shapes: Mapping[str, tuple[Sequence[int], str]],
    device: str,
    depth: int,
) -> Iterator[Arrays]:
    """A thread cuts `depth` spans ahead into pinned memory, and uploads them on a side stream.

    A span is a first row and a number of rows. Torch's pinned allocator holds each buffer back
    until the copy that reads it is done.
    """
    import torch

    side = _side_stream(device)

    def upload(span: tuple[int, int]) -> tuple[Arrays, torch.cuda.Event]:
        first, size = span
        with torch.cuda.device(device), torch.cuda.stream(side):
            pinned = {
                key: torch.empty(
                    (size, *shape), dtype=getattr(torch, dtype), device="cpu", pin_memory=True
                )
                for key, (shape, dtype) in row_shapes.items()
            }
            pinned = cut(first, size, pinned)
            block = {key: value.to(device, non_blocking=True) for key, value in pinned.items()}
            return block, side.record_event()

    for block, uploaded in map_ahead(upload, spans, threads=1, ahead=depth):
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(uploaded)
        for tensor in block.values():
            tensor.record_stream(consumer)  # Or the side stream could reuse it while it is read.
        yield block
