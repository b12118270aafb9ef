"""The three kinds of array (NumPy, Torch, DeviceArray) and the devices that they live on.

Torch is looked up among the imported modules: whoever passes a tensor has imported it.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from stepform import _core

Array: TypeAlias = Any
SameKind = TypeVar("SameKind")

HOST = -1

# torch.compile takes a string as a constant, and recompiles when it changes, but not an object.
NORMALIZERS: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def needs_dispatcher(x: object, state: object = None) -> bool:
    """Whether Torch must see the call, to record a gradient or a graph."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return isinstance(x, torch.Tensor)
    return _core.is_recorded(x, state)


def parse_device(device: object) -> int:
    """Turn "cpu", "cuda", "cuda:N" or a torch.device into HOST or the index of a usable GPU."""
    torch = sys.modules.get("torch")
    current = torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
    return _core.usable_device(str(device), current)


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def device_of(array: Array) -> int:
    if isinstance(array, _core.DeviceArray):
        return int(array.device.removeprefix("cuda:"))
    if not is_tensor(array) or array.is_cpu:
        return HOST
    if not array.is_cuda:
        raise ValueError(f"a tensor must be on the CPU or a CUDA device, not on {array.device}")
    return int(array.get_device())


def torch_on_gpu() -> ModuleType | None:
    """Torch, if it is imported and can use a GPU."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_available() else None


def prefer_tensors(device: int) -> None:
    """For arrays that go to the user: on a GPU they are tensors, if Torch is installed.

    A job's own arrays need not be, and importing Torch takes longer than most jobs do.
    """
    if device != HOST:
        with contextlib.suppress(ImportError):
            import torch  # noqa: F401


def to_numpy(array: Array) -> NDArray[Any]:
    if is_tensor(array):
        array = array.detach().cpu()
        array = (array.float() if dtype_name(array.dtype) == "bfloat16" else array).numpy()
    return array.numpy() if isinstance(array, _core.DeviceArray) else np.asarray(array)


def as_tensor(array: Array, device: object) -> Array:
    """A tensor on `device`, whatever Torch's default device is. It may share the array's memory."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "on the CPU, batches in bfloat16 and those of a loader with a device are Torch's "
            f"tensors: install Torch, or take float32 with no device, which gives NumPy's ({error})"
        ) from None

    if is_tensor(array):
        return array.to(device)
    array = to_numpy(array)
    if min(array.strides, default=0) < 0:  # NumPy calls even this contiguous, on an axis of one.
        array = array.copy()
    make: Callable[..., Array] = torch.as_tensor if array.flags.writeable else torch.tensor
    return make(array, device=device)


def to_device(array: Array, device: int) -> Array:
    """Move an array. On a GPU it becomes a tensor, if there is a `torch_on_gpu`."""
    if is_tensor(array) or (device != HOST and torch_on_gpu()):
        return as_tensor(array, device_name(device))
    return _without_torch(array, device)


def _without_torch(array: Array, device: int) -> Array:
    if device == HOST:
        return to_numpy(array)
    if _core.foreign_gpu(array) == device:
        array = _core.borrowed(array) or array
    if isinstance(array, _core.DeviceArray) and device_of(array) == device:
        return array
    return _core.upload(np.ascontiguousarray(to_numpy(array)), device)


def dtype_name(dtype: object) -> str:
    """The name of a NumPy or Torch dtype, or of whatever `np.dtype` takes."""
    name = str(dtype).removeprefix("torch.")
    return name if name in _core.DType.__members__ else str(np.dtype(cast(type, dtype)).name)


def as_kind_of(array: Array, like: Array) -> Array:
    """`array` as the same kind of array as `like`, on its device."""
    if is_tensor(like):
        return as_tensor(array, like.device)
    foreign_gpu = _core.foreign_gpu(like)
    return _without_torch(array, device_of(like) if foreign_gpu is None else foreign_gpu)


def widened(array: SameKind, dtype: object) -> SameKind:
    """The same values in float32 or float64. A dtype that would round them is refused."""
    given: Array = array if hasattr(array, "dtype") else np.asarray(array)
    name, own = dtype_name(dtype), dtype_name(given.dtype)
    if name == own:
        return array
    if name not in ("float32", "float64") or own == "float64":
        raise TypeError(f"the result for {own} data can be {own}, or a wider float, not {name}")
    if is_tensor(given):
        return cast(SameKind, given.double() if name == "float64" else given.float())
    if name == "float32" and _core.foreign_gpu(given) is not None:
        return cast(SameKind, given.astype(name))
    return cast(SameKind, _without_torch(to_numpy(given).astype(name), device_of(given)))


def host_integers(values: Array, name: str) -> NDArray[np.int64]:
    """A one-dimensional int64 array on the host, from integers of any kind."""
    array = to_numpy(values)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {list(array.shape)}")
    return np.ascontiguousarray(array, dtype=np.int64)
