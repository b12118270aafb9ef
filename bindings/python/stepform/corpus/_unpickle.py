"""Python's unpickler, restricted to plain containers and NumPy arrays of numbers or text.

A pickle never gets hold of NumPy's own constructors, whose arguments and states can make an array
of arbitrary pointers. It gets stand-ins that build arrays from checked parts.
"""

import mmap
import os
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from stepform._core import DataError, check_pickle
from stepform.corpus._readers import is_bad_file, unreadable

MAX_BYTES = 64 << 30


class _RefusedError(Exception):
    pass


class _DType:
    __slots__ = ("value",)

    def __init__(self, code: object, *_: object) -> None:
        if not isinstance(code, str) or code[:1] not in "biufSU" or not code[1:].isdigit():
            raise _RefusedError(f"an array of dtype {code!r}")
        self.value = np.dtype(code)

    def __setstate__(self, state: tuple[object, ...]) -> None:
        order: Literal["<", ">", "|"] = "<" if state[1] == "<" else ">" if state[1] == ">" else "|"
        self.value = self.value.newbyteorder(order)


def _array(
    data: bytes | str,
    dtype: object,
    shape: tuple[int, ...],
    order: object,
    axes: tuple[int, ...] | None = None,
) -> NDArray[np.generic]:
    if not isinstance(dtype, _DType):
        raise _RefusedError("an array with no dtype")
    if isinstance(data, str):  # Python 2 had no bytes.
        data = data.encode("latin1")
    if dtype.value.itemsize == 0 and shape == ():  # Empty text.
        return np.zeros((), dtype.value)
    values = np.frombuffer(bytearray(memoryview(data)), dtype.value)
    if (
        values.dtype.kind == "U"
        and (values.view(f"{values.dtype.byteorder}u4") > sys.maxunicode).any()
    ):
        raise _RefusedError("an array of text that is not Unicode")
    if order == "K":
        return np.transpose(values.reshape(shape), axes)
    return values.reshape(shape, order="F" if order == "F" else "C")


class _PendingArray:
    """An array that gets its contents after it has been put in its container."""

    __slots__ = ("value",)

    def __setstate__(self, state: Any) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.value = _array(data, dtype, shape, "F" if is_fortran else "C")


def _resolved(value: object, done: dict[int, tuple[object, object]]) -> object:
    if isinstance(value, _PendingArray):
        return value.value
    if not isinstance(value, list | dict | tuple):
        return value
    if id(value) not in done:
        done[id(value)] = value, value
        if isinstance(value, tuple):
            done[id(value)] = value, tuple(_resolved(item, done) for item in value)
        else:
            for key in value if isinstance(value, dict) else range(len(value)):
                value[key] = _resolved(value[key], done)
    return done[id(value)][1]


class _Unpickler(pickle.Unpickler):
    has_pending = False

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        builders: dict[str, Callable[..., object]] = {
            "numpy.ndarray": _refuse_ndarray,
            "numpy.dtype": _DType,
            "numpy.core.multiarray._reconstruct": lambda *_: _PendingArray(),
            "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C")[()],
            "numpy.core.numeric._frombuffer": _array,
            "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
            "builtins.bytes": lambda: b"",
            "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
            "builtins.set": set,
            "builtins.frozenset": frozenset,
            "collections.OrderedDict": OrderedDict,
        }
        modern = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        builder = builders.get(f"{modern}.{name}")
        if builder is None:
            raise _RefusedError(f"{module}.{name}")
        self.has_pending |= name == "_reconstruct"
        # A function of its own, since a pickle can set attributes on whatever it is given. It must
        # not refer to the unpickler: Python 3.10 never collects a cycle through the memo.
        return lambda *arguments: builder(*arguments)


def _refuse_ndarray(*_: object) -> None:
    raise _RefusedError("a call of numpy.ndarray")


def _check_limits(file: BinaryIO) -> None:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise DataError(f"it has more than {MAX_BYTES >> 30} GiB, and would be loaded whole")
    if size > 0:
        check_pickle(np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8))


def load_plain(path: Path, name: str) -> object:
    with path.open("rb") as file:
        unpickler = _Unpickler(file, encoding="latin1")
        try:
            _check_limits(file)
            value = unpickler.load()
            value = _resolved(value, {}) if unpickler.has_pending else value
        except _RefusedError as refused:
            raise DataError(
                f"{name}: refused to load {refused}: a pickle may hold only plain containers and "
                "NumPy arrays of numbers or text"
            ) from None
        except Exception as error:
            if isinstance(error, MemoryError | OSError) and not is_bad_file(error):
                raise
            reason = str(error) if isinstance(error, DataError) else repr(error)
            raise unreadable(path, name, "pickle", reason) from None
        if file.read(1) == pickle.PROTO:
            raise DataError(f"{name}: this holds several pickles in a row; save them as one list")
    return value
