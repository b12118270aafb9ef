"""The readers of HDF5 files and Zarr stores."""

import errno
import importlib
import itertools
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np

from stepform._core import ACTION_COLUMNS, DataError
from stepform.corpus._contract import Part, Reader, Request, RowGroup
from stepform.corpus._faults import unreadable
from stepform.corpus._recordings import layouts, zarr_tree
from stepform.corpus._recordings.episodes import KEYS, Extraction, filled_folders
from stepform.corpus._recordings.layouts import Layout
from stepform.corpus._recordings.store import Array, Store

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

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        """Less the arrays that plainly have no row for each frame."""
        with self._opened(path, name) as (store, layout):
            for folder in filled_folders(store, layout):
                leaves = store.leaves(folder)
                rows = {c: n.shape[0] for c, n in leaves if isinstance(n, Array) and c not in KEYS}
                frames = next((rows[column] for column in ACTION_COLUMNS if column in rows), None)
                if frames != 0:
                    return [c for c in rows if frames is None or rows[c] - frames in (0, 1)]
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

    def _reads_together(self, size: int, is_one_episode: bool) -> bool:
        """However large it is with its images."""
        return is_one_episode and type(self).read is Hdf5Reader.read

    def _read_together(
        self, paths: Sequence[str], requests: Sequence[Request]
    ) -> Iterator[Iterable[Part]]:
        """Each step is done for all the files in turn, so that its code stays in the cache."""
        done: list[list[Part]] = []
        with ExitStack() as stack:
            stores = [stack.enter_context(self._store(Path(path), path)) for path in paths]
            found = [self._layout(s, r.name) for s, r in zip(stores, requests, strict=True)]
            for parts in [each.parts() for each in map(Extraction, stores, found, requests)]:
                if len(some := list(itertools.islice(parts, 2))) > 1:
                    break
                done.append(some)
        yield from done


class ZarrReader(RecordingReader):
    """Reads the replay buffer of Diffusion Policy and UMI, in a folder or a zip, through zarr.

    Each store has a numbering of its own.
    """

    _kind, _library = "Zarr", "zarr"

    def _store(self, path: Path, name: str) -> AbstractContextManager[Store]:
        return zarr_tree.opened(path, name)

    def _layout(self, store: Store, name: str) -> Layout:
        return layouts.replay_buffer(store, name)
