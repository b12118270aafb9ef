"""A native normalizer's tables, for the modules and the calls that Torch records."""

import itertools
import weakref

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import native_dtype
from stepform._arrays.arrays import dtype_name

# torch.compile takes a string as a constant, and recompiles when it changes, but not an object.
BY_TOKEN: "weakref.WeakValueDictionary[str, Tables]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Tables:
    def __init__(self, native: _core.Normalizer, description: str) -> None:
        self.native = native
        self.description = description
        self.width = native.width
        self.tensors: dict[tuple[object, ...], object] = {}  # Those that are on their device.
        self.token = f"normalizer {next(_numbers)}"
        BY_TOKEN[self.token] = self

    def on_host(
        self, inverse: bool, has_steps: bool, width: int, dtype: object
    ) -> NDArray[np.generic]:
        return self.native.table(inverse, has_steps, width, native_dtype(dtype_name(dtype)))
