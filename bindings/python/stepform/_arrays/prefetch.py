"""Batches for a GPU from episodes that stay on the host."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from stepform._system.ahead import map_ahead


@functools.cache
def _side_stream(device: str) -> torch.cuda.Stream:
    """The stream of all uploads to a GPU. Torch reuses a block only on its first stream."""
    return torch.cuda.Stream(device)


def prefetched(
    cut: Callable[[int, int, dict[str, Tensor]], dict[str, Tensor]],
    spans: Iterable[tuple[int, int]],
    row_shapes: Mapping[str, tuple[Sequence[int], str]],
    device: str,
    depth: int,
) -> Iterator[dict[str, Tensor]]:
    """A thread cuts `depth` spans ahead into pinned memory, and uploads them on a side stream.

    A span is a first row and a number of rows. Torch's pinned allocator holds each buffer back
    until the copy that reads it is done.
    """
    side = _side_stream(device)

    def upload(span: tuple[int, int]) -> tuple[dict[str, Tensor], torch.cuda.Event]:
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
