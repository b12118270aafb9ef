"""NumPy's .npz files, as a tree of arrays. Only arrays of numbers are read, so never a pickle."""

import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from stepform._core import ACTION_COLUMNS
from stepform._messages import refuse
from stepform.corpus._hdf5 import layout_of
from stepform.corpus._recordings import RecordingReader
from stepform.corpus._store import GROUP, Array, Layout, Node, Store, Values, refusal_of


class NpzReader(RecordingReader):
    """Reads a file for each episode, or any other layout that HDF5 may have."""

    file_kind, suffixes, _library = "npz", (".npz",), "numpy"

    @contextmanager
    def _open(self, path: Path, name: str) -> Iterator[Store]:
        with zipfile.ZipFile(path) as archive:
            yield _Archive(archive, path, name)

    def _layout(self, store: Store, accepted: Collection[str]) -> Layout:
        nodes = map(store.node, ACTION_COLUMNS)
        actions = next((node.shape for node in nodes if isinstance(node, Array)), ())
        others = [node.shape for _, node in store.leaves("") if isinstance(node, Array)]
        fitting = [shape for shape in others if actions and shape[0] - actions[0] in (0, 1)]
        if fitting != others and {*map(len, fitting)} == {1}:
            problem = (
                f"{store.name}: its arrays differ in length, as if it were one frame with "
                f"{actions[0]} actions, like CALVIN's files: stack an episode's frames in one file"
            )
            refuse("episodes", problem, accepted)
        return layout_of(store, accepted)


class _Archive(Store):
    def __init__(self, archive: zipfile.ZipFile, path: Path, name: str) -> None:
        self._archive, self.path, self.name = archive, path, name
        self._paths = {n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")}

    def node(self, path: str) -> Node:
        if (path := path.strip("/")) not in self._paths:
            return GROUP if self.children(f"{path}/") else None
        array = _Member(self._archive.open(f"{path}.npy"))
        return refusal_of(array.shape, array.dtype) or array

    def children(self, folder: str) -> list[str]:
        inside = (path.removeprefix(folder) for path in self._paths if path.startswith(folder))
        return sorted({path.partition("/")[0] for path in inside})


class _Member(Array):
    def __init__(self, file: IO[bytes]) -> None:
        is_old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        self.shape, self._is_by_column, self.dtype = header(file)
        self._file, self._start = file, file.tell()
        self.chunk_rows = max(self.shape[0], 1) if self._is_by_column and self.shape else 1

    def read(self, first: int, stop: int) -> Values:
        """A zip checks an array's CRC-32 at its end, so the state after the last action is read."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + first * row_bytes)
        contents = self._file.read((stop - first + (stop + 1 == self.shape[0])) * row_bytes)
        values = np.frombuffer(memoryview(contents)[: (stop - first) * row_bytes], self.dtype)
        return values.reshape(
            stop - first, *self.shape[1:], order="F" if self._is_by_column else "C"
        )
