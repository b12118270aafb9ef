"""Other libraries' GPU arrays, such as JAX's, which go in and out through DLPack without a copy.

Inside stepform they are DeviceArrays. Their arrays on the host go through NumPy, as does one that
the kernels cannot take where it is.
"""

import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar, cast

from stepform import _core

_Kind = TypeVar("_Kind")
# A library's `from_dlpack`.
FromDlpack: TypeAlias = Callable[[_core.DeviceArray], object]

_CUDA = 2  # In DLPack's numbering of devices.
_LEGACY_DEFAULT_STREAM = 1


class _Producer(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(self, *, stream: int) -> object: ...


@functools.cache
def _is_foreign(kind: type) -> bool:
    """Tensors and DeviceArrays have their own ways in."""
    homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return hasattr(kind, "__dlpack_device__") and not homes & {"numpy", "torch", "stepform"}


@functools.cache
def _can_run_on(device: int) -> bool:
    return not _core.device_problem(device)


def gpu_of(array: object) -> int | None:
    """The GPU that holds another library's array, if stepform can run there."""
    library: type = type(array)
    if not _is_foreign(library):
        return None
    try:
        kind, device = cast(_Producer, array).__dlpack_device__()
    except BufferError:  # It is spread over several devices.
        return None
    return device if kind == _CUDA and _can_run_on(device) else None


def borrowed(array: object, out: object = None) -> _core.DeviceArray | None:
    """The same memory. Its library makes stepform's stream wait until the values are there.

    None if `array` is not one to borrow, or if the call's `out` is on the host.
    """
    if gpu_of(array) is None or not isinstance(out, _core.DeviceArray | None):
        return None
    return _core.borrow(cast(_Producer, array).__dlpack__(stream=_LEGACY_DEFAULT_STREAM))


def from_dlpack_of(array: object) -> FromDlpack | None:
    """The array API standard lets an array name its library."""
    namespace = getattr(array, "__array_namespace__", None)
    return None if namespace is None else cast(FromDlpack, namespace().from_dlpack)


def returned(result: _Kind, from_dlpack: FromDlpack | None) -> _Kind:
    """As the array of the library whose `from_dlpack` is given, if one is."""
    if from_dlpack is None or not isinstance(result, _core.DeviceArray):
        return result
    return cast(_Kind, from_dlpack(result))


def like(given: _Kind, result: object, out: object = None) -> _Kind:
    """The result of a call on a borrowed array: of that one's kind, unless it is the `out`."""
    return cast(_Kind, returned(result, from_dlpack_of(given) if out is None else None))
