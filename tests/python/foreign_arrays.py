"""A stand-in for JAX's GPU arrays, since the harness cannot run JAX, and DLPack's own struct."""

import ctypes
import types

import numpy as np

from stepform import _core


class Foreign:
    """Like a JAX array on a GPU. Whatever reads it through NumPy is counted."""

    def __init__(self, values):
        is_host = isinstance(values, np.ndarray)
        self.memory = _core.upload(values, 0) if is_host else _core.borrow(values.__dlpack__())
        self.shape, self.dtype = self.memory.shape, np.dtype(self.memory.dtype)
        self.streams, self.copies = [], 0

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.memory.__dlpack__(stream=stream)

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=Foreign)

    def __array__(self, dtype=None, copy=None):
        self.copies += 1
        return self.memory.numpy()


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def tensor_in(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return DLTensor.from_address(address)


def address(array):
    return array.__cuda_array_interface__["data"][0]
