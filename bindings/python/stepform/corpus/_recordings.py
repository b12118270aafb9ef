"""Readers of a tree of arrays: HDF5, Zarr and .npz. The native module knows their layouts."""

import hashlib
import importlib
import itertools
import os
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from stepform import _core
from stepform._messages import CAUSES, printable
from stepform.corpus import _contract
from stepform.corpus._arrow import batch_of
from stepform.corpus._contract import DefaultAction, DefaultState, Part, Request, RowGroup
from stepform.corpus._faults import naming

_ROWS_PER_GROUP = 1 << 15  # Reading fewer rows than this by themselves saves little.
_MOST_GROUPS = 1 << 16
# How much of a file's actions its fingerprints cover.
_FINGERPRINTED_EPISODES, _FINGERPRINTED_ROWS = 4, 1024


class RecordingReader(_contract.FileReader):
    """A subclass says how to open its kind of file."""

    _reads_by_column = _may_number_apart = True
    _library: str

    @abstractmethod
    def _open(self, path: Path, name: str) -> "AbstractContextManager[_core._Store]": ...

    @contextmanager
    def _store(self, path: Path, name: str) -> "Iterator[_core._Store]":
        try:
            importlib.import_module(self._library)
        except ImportError as error:
            extra = self.file_kind.lower()
            raise ImportError(
                f"{name}: {self.file_kind} needs the '{extra}' extra: "
                f"pip install 'stepform[{extra}]' ({error})"
            ) from None
        with naming(path, name, self.file_kind), self._open(path, name) as store:
            yield store

    @contextmanager
    def _opened(
        self, path: Path, name: str, accepted: Collection[str] = CAUSES
    ) -> Iterator[_core.Recording]:
        with self._store(path, name) as store:
            yield _core.Recording(store, name, os.fsencode(path), self.file_kind, [*accepted])

    def read(self, path: Path, request: Request) -> Iterable[Part]:
        return _contract.started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        with self._opened(path, request.name, request.accepted) as recording:
            yield from _extraction(recording, request)

    def check_whole(self, path: Path) -> None:
        """HDF5 stores its own length, and a zip ends with its directory."""
        with self._store(path, self.file_kind):
            pass

    def fingerprints(self, path: Path) -> set[bytes]:
        """Hashes of the first episodes' actions: of all of them, and of each that is not constant.

        Two files that share one hold the same episodes. A file of one episode has none.
        """
        with suppress(_core.DataError, OSError), self._opened(path, printable(path)) as recording:
            episodes = recording.first_actions(_FINGERPRINTED_EPISODES, _FINGERPRINTED_ROWS)
            first = [actions.astype(np.float32) for actions in episodes]
            digests = [hashlib.sha256(actions.tobytes()).digest() for actions in first]
            moving = {d for d, a in zip(digests, first, strict=True) if np.any(a != a[0])}
            return moving | {b"".join(digests)} if digests else set()
        return set()  # Reading it will tell what is wrong.

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        with self._opened(path, name) as recording:
            ends = np.array(recording.ends)
        if not ends.any():
            return ()
        step = max(_ROWS_PER_GROUP, ends[-1] // _MOST_GROUPS)
        cuts = np.append(np.arange(0, ends[-1], step), ends[-1])
        least, greatest = (ends.searchsorted(rows, "right") for rows in (cuts[:-1], cuts[1:] - 1))
        return list(map(RowGroup, np.diff(cuts).tolist(), zip(least, greatest, strict=True)))

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        with self._opened(path, name) as recording:
            return recording.numeric_columns()


def _extraction(recording: _core.Recording, request: Request) -> Iterator[Part]:
    def select(actions: list[str], state: list[str], others: list[str]) -> list[str]:
        return request.select([*map(DefaultAction, actions), *map(DefaultState, state), *others])

    request._has_own_numbering = recording.is_numbered
    parts = recording.extract(select, request._named, request._is_final, request.episodes)
    return (part if isinstance(part, int) else batch_of(*part) for part in parts)


class Hdf5Reader(RecordingReader):
    """Reads the layouts of ALOHA, robomimic, LIBERO, Isaac Lab, ManiSkill, Minari and D4RL.

    A file of several episodes has a numbering of its own. `split` is a filter key of robomimic's.
    """

    file_kind, suffixes, _library = "HDF5", (".hdf5", ".h5", ".hdf"), "h5py"
    _split: str | None = None

    def __init__(self, split: str | None = None) -> None:
        self._split = split

    def _open(self, path: Path, name: str) -> "AbstractContextManager[_core._Store]":
        from stepform.corpus import _hdf5

        return _hdf5.opened(path, name, self._split)

    def _reads_together(self, size: int, is_one_episode: bool) -> bool:
        """However large it is with its images."""
        return is_one_episode and type(self).read is Hdf5Reader.read

    def _read_together(
        self, paths: Sequence[str], requests: Sequence[Request]
    ) -> Iterator[Iterable[Part]]:
        """From a file that fails or must stream, the rest are left to `read`."""
        done: list[Iterable[Part]] = []
        with ExitStack() as stack, suppress(Exception):
            stores = [stack.enter_context(self._open(Path(path), "")) for path in paths]
            each = zip(stores, map(os.fsencode, paths), requests, strict=True)
            found = [_core.Recording(s, "", p, self.file_kind, [*r.accepted]) for s, p, r in each]
            for parts in list(map(_extraction, found, requests)):
                (only,) = itertools.islice(parts, 2)
                done.append([only])
        yield from done
        yield from super()._read_together(paths[len(done) :], requests[len(done) :])
