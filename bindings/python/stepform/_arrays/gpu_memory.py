"""GPU memory, which comes from Torch's allocator where there is one to share it with."""

from collections.abc import Callable

from stepform import _core
from stepform._arrays.arrays import HOST, Array, device_name, parse_device, torch_on_gpu
from stepform._arrays.shared_batches import free_retired

Allocate = Callable[[list[int], str, int], Array]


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
