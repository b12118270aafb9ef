"""The readers of HDF5 files and Zarr stores."""

import errno
import importlib
import itertools
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stepform._core import ACTION_COLUMNS, DataError
from stepform.corpus._contract import Part, Reader, Request, RowGroup
from stepform.corpus._faults import unreadable
from stepform.corpus._recordings import layouts, zarr_tree
from stepform.corpus._recordings.episodes import KEYS, Extraction, filled_folders
from stepform.corpus._recordings.layouts import Layout
from stepform.corpus._recordings.rows import arrow_types
from stepform.corpus._recordings.store import Array, Store

if TYPE_CHECKING:
    import pyarrow as pa

# Reading fewer rows than this by themselves saves little.
_ROWS_PER_GROUP = 1 << 15


class RecordingReader(Reader):
    _reads_by_column = _may_number_apart = True
    _kind: str
    _library: str

    @abstractmethod
    def _store(self, path: Path, name: str) -> AbstractContextManager[Store]: ...

    @abstractmethod
    def _layout(self, store: Store, name: str) -> Layout: ...

    @contextmanager
    def _opened(self, path: Path, name: str) -> Iterator[tuple[Store, Layout]]:
        try:
            importlib.import_module(self._library)
        except ImportError as error:
            extra = self._kind.lower()
            raise ImportError(
                f"{name}: {self._kind} needs the '{extra}' extra: "
                f"pip install 'stepform[{extra}]' ({error})"
            ) from None
        try:
            with self._store(path, name) as store:
                yield store, self._layout(store, name)
        except (DataError, ImportError, MemoryError):
            raise
        except Exception as error:  # The libraries have many kinds, for a damaged file.
            code = error.errno if isinstance(error, OSError) else None
            if code not in (None, errno.EINVAL):  # A seek to a damaged address gives that.
                raise OSError(code, os.strerror(code), name) from None
            raise unreadable(path, name, self._kind, error) from None

    def read(self, path: Path, request: Request) -> Iterable[Part]:
        """A small file is read and closed at once. A large one stays open while it streams."""
        parts = self._parts(path, request)
        return itertools.chain(list(itertools.islice(parts, 2)), parts)

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        with self._opened(path, request.name) as (store, layout):
            yield from Extraction(store, layout, request).parts()

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        with self._opened(path, name) as (_, layout):
            if (ends := layout.ends) is None:
                return ()
        cuts = np.append(np.arange(0, ends[-1], _ROWS_PER_GROUP), ends[-1])
        least, greatest = (ends.searchsorted(rows, "right") for rows in (cuts[:-1], cuts[1:] - 1))
        return list(map(RowGroup, np.diff(cuts).tolist(), zip(least, greatest, strict=True)))

    def _schema(self, path: Path, name: str) -> "pa.Schema | None":
        """The arrays that can be columns, less those that plainly have no row for each frame."""
        import pyarrow as pa

        with self._opened(path, name) as (store, layout):
            for folder in filled_folders(store, layout):
                arrays = {
                    column: node
                    for column, node in store.leaves(folder)
                    if isinstance(node, Array) and column not in KEYS
                }
                rows = next((arrays[c].shape[0] for c in ACTION_COLUMNS if c in arrays), None)
                if rows != 0:
                    return pa.schema(
                        (column, arrow_types(array.dtype, array.shape[1:])[-1])
                        for column, array in arrays.items()
                        if rows is None or array.shape[0] - rows in (0, 1)
                    )
        return None


class Hdf5Reader(RecordingReader):
    """Reads the layouts of ALOHA, of robomimic, LIBERO and Isaac Lab, and of D4RL, through h5py.

    A file of several episodes has a numbering of its own.
    """

    _kind, _library = "HDF5", "h5py"

    def _store(self, path: Path, name: str) -> AbstractContextManager[Store]:
        from stepform.corpus._recordings import hdf5

        return hdf5.opened(path, name)

    def _layout(self, store: Store, name: str) -> Layout:
        return layouts.layout_of(store, name)


class ZarrReader(RecordingReader):
    """Reads the replay buffer of Diffusion Policy and UMI, in a folder or a zip, through zarr.

    Each store has a numbering of its own.
    """

    _kind, _library = "Zarr", "zarr"

    def _store(self, path: Path, name: str) -> AbstractContextManager[Store]:
        return zarr_tree.opened(path, name)

    def _layout(self, store: Store, name: str) -> Layout:
        return layouts.replay_buffer(store, name)
