"""Batches for a GPU from episodes that stay on the host."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from stepform._interop.arrays import Array
from stepform._system.ahead import map_ahead


def prefetched(
    chunker: Callable[..., Array], parts: Iterable[Tensor], device: str, depth: int
) -> Iterator[dict[str, Tensor]]:
    """A thread cuts `depth` batches ahead into pinned memory, and uploads them on a side stream.

    Torch's pinned allocator holds each buffer back until the copy that reads it is done.
    """
    side = torch.cuda.Stream(device)
    template = chunker(torch.empty(0, dtype=torch.int64, device="cpu"))

    def upload(frames: Tensor) -> tuple[dict[str, Tensor], torch.cuda.Event]:
        with torch.cuda.device(device), torch.cuda.stream(side):
            pinned = {
                key: like.new_empty((len(frames), *like.shape[1:]), pin_memory=True)
                for key, like in template.items()
            }
            pinned = chunker(frames, out=pinned) | {"frames": frames.pin_memory()}
            batch = {key: value.to(device, non_blocking=True) for key, value in pinned.items()}
            return batch, side.record_event()

    for batch, uploaded in map_ahead(upload, parts, threads=1, ahead=depth):
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(uploaded)
        for tensor in batch.values():
            tensor.record_stream(consumer)  # Or the side stream could reuse it while it is read.
        yield batch
