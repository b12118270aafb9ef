"""Importing this registers `torch.ops.stepform`."""

from stepform._torch_ops import LIBRARY

__all__ = ["library_path"]


def library_path() -> str:
    """The library that a C++ program loads before it opens a module that uses the ops."""
    return str(LIBRARY)
