"""Readers of recordings, whose layouts the native module knows: trees of arrays, and RLDS."""

import importlib
import itertools
import math
import os
import zipfile
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from stepform import _core
from stepform._messages import CAUSES, printable
from stepform.corpus._contract import Part, Reader, Request, RowGroup
from stepform.corpus._readers import Values, batch_of, naming, ranked, started

_RLDS_STATES = ("observation/state", "observation")


class RecordingReader(Reader):
    """Reads a tree of arrays, which may have a numbering of its own. A subclass opens its kind."""

    _reads_by_column = True
    file_kind: str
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
        return started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        with self._opened(path, request.name, request.accepted) as recording:
            yield from _extraction(recording, request)

    def check_whole(self, path: Path) -> None:
        """HDF5 stores its own length, and a zip ends with its directory."""
        with self._store(path, self.file_kind):
            pass

    def fingerprints(self, path: Path) -> list[int]:
        """Two files that share one hold the same episodes."""
        with suppress(_core.DataError, OSError), self._opened(path, printable(path)) as recording:
            return recording.fingerprints()
        return []  # Reading it will tell what is wrong.

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        with self._opened(path, name) as recording:
            return recording.row_groups()

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        with self._opened(path, name) as recording:
            return recording.numeric_columns()


def _extraction(recording: _core.Recording, request: Request) -> Iterator[Part]:
    def select(actions: list[str], state: list[str], others: list[str]) -> list[str]:
        own = [ranked(name, "action") for name in actions] + [ranked(n, "state") for n in state]
        return request.select(own + others)

    request._has_own_numbering = recording.is_numbered
    parts = recording.extract(select, request._named, request._is_final, request.episodes)
    return (part if isinstance(part, int) else batch_of(*part) for part in parts)


class Hdf5Reader(RecordingReader):
    """Reads the layouts of ALOHA, robomimic, LIBERO, Isaac Lab, ManiSkill, Minari and D4RL.

    A file of several episodes has a numbering of its own. `split` is a filter key of robomimic's.
    """

    file_kind, _library = "HDF5", "h5py"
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


class NpzReader(RecordingReader):
    """Reads a file for each episode, or any other layout that HDF5 may have, and never a pickle."""

    file_kind, _library = "npz", "numpy"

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


class RldsReader(Reader):
    """Reads a shard that holds the episodes of its split from `first` up to `end`.

    Each of its `features` has a dtype, an encoding, and its shape in one step.
    """

    file_kind, _reads_by_column = "RLDS", True

    def __init__(
        self, features: Mapping[str, tuple[str, str, list[int]]], first: int, end: int
    ) -> None:
        self._features, self._episodes = features, range(first, end)

    def read(self, path: Path, request: Request) -> Iterator[Part]:
        if request.episodes is not None and not any(n in self._episodes for n in request.episodes):
            return iter(())
        return started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        available = [ranked(n, "state") if n in _RLDS_STATES else n for n in self._features]
        wanted = request.select([*available, "episode_index"])
        features = [
            (name, dtype, encoding, math.prod(row), name in wanted)
            for name, (dtype, encoding, row) in self._features.items()
            if math.prod(row) == 1 or not _core.is_optional(name, request._named)
        ]
        end = self._episodes.start
        with naming(path, request.name, self.file_kind), path.open("rb") as file:
            steps = _core.StepReader(request.name, file.fileno(), file.seek(0, 2), features)
            for lengths, flat in steps:
                columns = {c: v.reshape(-1, *self._features[c][2]) for c, v in flat.items()}
                numbers = np.arange(end, end := end + len(lengths)).repeat(lengths)
                yield batch_of(columns | {"episode_index": numbers}, len(numbers))
        if end != self._episodes.stop:
            raise _core.DataError(
                f"{request.name}: dataset_info.json lists {len(self._episodes)} episodes in this "
                f"shard, but it holds {end - self._episodes.start}: fetch it again"
            )

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        return list(self._features) if self._episodes else None
