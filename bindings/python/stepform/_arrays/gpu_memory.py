"""GPU memory, which comes from Torch's allocator where there is one to share it with.

Another library may read such a batch through DLPack. XLA lets go of an array as soon as the step
that reads it is queued, on a stream that it never names, and Torch would reuse the memory at once.
So a dropped batch stays out of Torch's hands until the whole GPU has been waited for, as a dropped
DeviceArray does (runtime/gpu_memory.cu).
"""

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable

from stepform import _core
from stepform._arrays.arrays import HOST, Array, device_name, is_tensor, parse_device, torch_on_gpu

Allocate = Callable[[list[int], str, int], Array]

# Dropped batches are kept until a GPU has this much of them, and the next batch then frees them.
MOST_RETIRED_BYTES = 64 << 20
# A tensor counts as at least this much, which bounds the number of small ones.
_LEAST_COUNTED_BYTES = 16 << 10


class _Retired:
    """The tensors of one GPU that nobody holds, and that queued work may still read."""

    def __init__(self) -> None:
        self.tensors: list[Array] = []
        self.counted_bytes = 0

    def add(self, tensor: Array) -> None:
        self.tensors.append(tensor)
        self.counted_bytes += max(tensor.nbytes, _LEAST_COUNTED_BYTES)


_retired: defaultdict[int, _Retired] = defaultdict(_Retired)


def allocator(device: int) -> Allocate | None:
    """For the native reader, whose arrays are then ordinary tensors."""
    torch = None if device == HOST else torch_on_gpu()
    if torch is None:
        return None

    def allocate(shape: list[int], dtype: str, device: int) -> Array:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device_name(device))
        # The block's last owner may have work queued on this stream, and the reader has its own.
        torch.cuda.current_stream(device).synchronize()
        return tensor

    return allocate


def free_memory(device: int) -> int:
    """The bytes that can be allocated, once Torch has given back the blocks that it only caches."""
    if torch := torch_on_gpu():
        free_retired(device)
        torch.cuda.empty_cache()
    return _core.free_memory(device)


def release_memory(device: object = "cuda") -> None:
    """Wait for a GPU, and give back the memory that stepform keeps there for reuse.

    That is the memory of dropped DeviceArrays, batches and tables, and the statistics' scratch.
    That of tensors goes back to Torch, and `torch.cuda.empty_cache` then frees it.
    """
    if (index := parse_device(device)) != HOST:
        free_retired(index)
        _core.release_memory(index)


def shareable(batch: dict[str, Array]) -> dict[str, Array]:
    """The same arrays, in memory that is reused only once all the GPU's streams are done with it.

    Only a program that has JAX or TensorFlow pays for that. Other libraries show their streams, so
    their users can call `record_stream`.
    """
    if "jax" not in sys.modules and "tensorflow" not in sys.modules:
        return batch
    return {key: _watched(x) if _is_reused_by_torch(x) else x for key, x in batch.items()}


def free_retired(device: int) -> None:
    """Wait for a GPU, and give Torch back the batches that were dropped before the wait."""
    retired = _retired[device]
    if retired.tensors:
        dropped, retired.tensors, retired.counted_bytes = retired.tensors, [], 0
        sys.modules["torch"].cuda.synchronize(device)
        dropped.clear()


def _is_reused_by_torch(array: Array) -> bool:
    """A captured graph keeps its memory, and a wait would break the capture."""
    if not is_tensor(array) or not array.is_cuda or array.requires_grad or array.numel() == 0:
        return False
    return not sys.modules["torch"].cuda.is_current_stream_capturing()


def _watched(tensor: Array) -> Array:
    """An alias with a storage of its own, which lives as long as any view or capsule of it does."""
    dlpack = sys.modules["torch"].utils.dlpack
    retired = _retired[tensor.get_device()]
    if retired.counted_bytes >= MOST_RETIRED_BYTES:
        free_retired(tensor.get_device())
    alias = dlpack.from_dlpack(dlpack.to_dlpack(tensor))
    weakref.finalize(alias.untyped_storage(), retired.add, tensor)
    return alias
