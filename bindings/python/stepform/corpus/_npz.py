"""NumPy's .npz files, as a tree of arrays. Only arrays of numbers are read, so never a pickle."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from stepform.corpus._arrow import Values
from stepform.corpus._recordings import RecordingReader


class NpzReader(RecordingReader):
    """Reads a file for each episode, or any other layout that HDF5 may have."""

    file_kind, suffixes, _library = "npz", (".npz",), "numpy"

    @contextmanager
    def _open(self, path: Path, name: str) -> Iterator["_Archive"]:
        with zipfile.ZipFile(path) as archive:
            yield _Archive(archive)


class _Archive:
    block_bytes = 1 << 21

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._paths = {n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")}

    def node(self, path: str) -> "_Member | bool":
        if (path := path.strip("/")) in self._paths:
            return _Member(self._archive.open(f"{path}.npy"))
        return bool(self.children(f"{path}/"))

    def children(self, folder: str) -> list[str]:
        inside = (path.removeprefix(folder) for path in self._paths if path.startswith(folder))
        return sorted({path.partition("/")[0] for path in inside})


class _Member:
    refusal = ""

    def __init__(self, file: IO[bytes]) -> None:
        is_old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        self.shape, is_by_column, self.dtype = header(file)
        self._file, self._start, self._is_by_column = file, file.tell(), is_by_column
        self.chunk_rows = self.shape[0] if is_by_column and self.shape else 1

    def read(self, first: int, stop: int) -> Values:
        """A zip checks an array's CRC-32 at its end, so the state after the last action is read."""
        row_bytes = math.prod(row := self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + first * row_bytes)
        contents = self._file.read((stop - first + (stop + 1 == self.shape[0])) * row_bytes)
        values = np.frombuffer(memoryview(contents)[: (stop - first) * row_bytes], self.dtype)
        return values.reshape(stop - first, *row, order="F" if self._is_by_column else "C")

    def has_holes(self) -> bool:
        return False
