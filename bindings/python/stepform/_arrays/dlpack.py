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
Lender: TypeAlias = Callable[[_core.DeviceArray], object]

_CUDA = 2  # In DLPack's numbering of devices.
_LEGACY_DEFAULT_STREAM = 1


class _Lends(Protocol):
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
        kind, device = cast(_Lends, array).__dlpack_device__()
    except BufferError:  # It is spread over several devices.
        return None
    return device if kind == _CUDA and _can_run_on(device) else None


def borrowed(array: object, out: object = None) -> _core.DeviceArray | None:
    """The same memory. The lender makes stepform's stream wait until the values are there.

    None if `array` is not one to borrow, or if the call's `out` is on the host.
    """
    if gpu_of(array) is None or not isinstance(out, _core.DeviceArray | None):
        return None
    return _core.borrow(cast(_Lends, array).__dlpack__(stream=_LEGACY_DEFAULT_STREAM))


def lender_of(array: object) -> Lender | None:
    """The array API standard lets an array name its library."""
    namespace = getattr(array, "__array_namespace__", None)
    return None if namespace is None else cast(Lender, namespace().from_dlpack)


def returned(result: _Kind, lender: Lender | None) -> _Kind:
    """As the lender's kind of array, if it has named one."""
    if lender is None or not isinstance(result, _core.DeviceArray):
        return result
    return cast(_Kind, lender(result))


def like(given: _Kind, result: object, out: object = None) -> _Kind:
    """The result of a call on a borrowed array: of that one's kind, unless it is the `out`."""
    return cast(_Kind, returned(result, lender_of(given) if out is None else None))
