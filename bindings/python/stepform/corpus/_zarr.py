"""Zarr stores, in folders, in zips and at URLs, through version 2 or 3 of the zarr library.

host/recordings/zarr.hpp judges the metadata first. The library is then given one array at a time.
"""

import hashlib
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from stepform import _core
from stepform._core import ZARR_METADATA, DataError, get_num_threads, inside
from stepform._messages import printable
from stepform._system.ahead import map_ahead
from stepform._system.json_files import Json, parse_json
from stepform.corpus import _remote
from stepform.corpus._contract import Unit
from stepform.corpus._readers import FetchError, Values
from stepform.corpus._recordings import RecordingReader

_BYTES_PER_THREAD = 1 << 21
_MOST_THREADS = 4
_LEAST_BYTES_FOR_A_THREAD = 1 << 18


def _threads() -> int:
    return min(get_num_threads(), _MOST_THREADS)


class ZarrReader(RecordingReader):
    """Reads the replay buffer of Diffusion Policy and UMI, in a folder or a zip, through zarr.

    Each store has a numbering of its own.
    """

    file_kind, _library = "Zarr", "zarr"

    @contextmanager
    def _open(self, path: Path, name: str) -> Iterator["_Tree"]:
        if path.is_dir():
            yield _Tree(Folder(path), name)
        else:
            with zipfile.ZipFile(path) as archive:
                yield _Tree(_Zip(archive), name)


class Files(Protocol):
    """The inside of a store, wherever it lies. A folder is "", or ends with "/"."""

    def read(self, key: str) -> bytes | None: ...

    def folders(self, folder: str) -> list[str]: ...


@dataclass(frozen=True)
class Folder:
    root: Path

    def read(self, key: str) -> bytes | None:
        try:
            with open(f"{self.root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def folders(self, folder: str) -> list[str]:
        try:
            return [printable(e.name) for e in os.scandir(self.root / folder) if e.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return []


class _Zip:
    """Of two files of one name, the later counts."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._store = archive, _core.ZippedStore(archive.namelist())

    def read(self, key: str) -> bytes | None:
        try:
            return self._archive.read(self._store.root + key)
        except KeyError:
            return None

    def folders(self, folder: str) -> list[str]:
        return self._store.folders(folder)


class _Tree:
    def __init__(self, files: Files, name: str) -> None:
        self.files, self.name, self.block_bytes = files, name, _BYTES_PER_THREAD * _threads()

    def node(self, path: str) -> "_Array | str | bool":
        *above, name = path.strip("/").split("/")
        folder = "".join(f"{part}/" for part in above)
        if ".." in above or name not in self.children(folder):
            return False
        path = folder + name
        for file in ZARR_METADATA:
            if (text := self.files.read(f"{path}/{file}")) is not None:
                try:
                    fields = parse_json(text, file)
                    if file == ".zgroup" or fields.get("node_type") == "group":
                        return True
                    return _Array(self, path, file, text, fields)
                except (ValueError, LookupError, TypeError, AttributeError) as error:
                    return f"has a damaged {file}: {error!r}"
        # Chunks lie in an array's own folder, in numbered ones, or in format 3 under "c".
        if above and all(n.isdigit() or n == "c" for n in self.children(f"{path}/")):
            return "has no .zarray or zarr.json: were hidden files left out of a copy?"
        return True

    def children(self, folder: str) -> list[str]:
        return [name for name in self.files.folders(folder) if not name.startswith(".")]

    @cached_property
    def columns(self) -> "list[_Array]":
        nodes = map(self.node, _core.numeric_arrays(self, "data/"))
        return [node for node in nodes if isinstance(node, _Array)]


class _Array:
    def __init__(self, tree: _Tree, path: str, file: str, text: bytes, fields: Json) -> None:
        self._tree, self.path, self._format = tree, path, 2 if file == ".zarray" else 3
        judged = {key: fields[key] for key in fields.keys() - {"attributes", "fill_value"}}
        self._declared = declared = _core.ZarrArray(judged, self._format)
        self.shape, self.chunk_rows = tuple(declared.shape), declared.chunk_rows
        self.refusal, self._compressor = declared.refusal, fields.get("compressor")
        try:
            self.dtype = np.dtype(declared.dtype)
        except TypeError:
            self.dtype = np.dtype(object)
        self._metadata = {file: text}  # The library gets the very text that was judged.
        self._absent: list[int] = []  # The first rows of the chunks that were asked for in vain.

    def _stored(self, key: str, row: int) -> bytes | None:
        if (contents := self._tree.files.read(f"{self.path}/{key}")) is None:
            self._absent.append(row)
        else:
            self._declared.check_chunk(key, contents)
        return contents

    def _by_library(self, first: int, stop: int) -> Values:
        rows = range(first, stop, self.chunk_rows)
        chunks = {key: self._stored(key, r) for r in rows for key in self._declared.keys_of(r)}
        return self._decode({key: own for key, own in chunks.items() if own}, slice(first, stop))

    @cached_property
    def _decode(self) -> Callable[[dict[str, bytes], slice], Values]:
        """From some chunks by their keys, the rows that they hold."""
        import zarr

        as_buffer: Callable[[bytes], object] = bytes
        if not zarr.__version__.startswith("2."):
            as_buffer = zarr.core.buffer.default_buffer_prototype().buffer.from_bytes
        store = {file: as_buffer(text) for file, text in self._metadata.items()}
        if as_buffer is not bytes:
            memory = zarr.storage.MemoryStore(store, read_only=True)
            array = zarr.open_array(memory, mode="r", zarr_format=self._format)
        elif self._format == 2:
            array = zarr.Array(store, read_only=True)
        else:
            raise ImportError(
                f"{self._tree.name} is in Zarr's format 3, which zarr {zarr.__version__} cannot "
                "read: pip install 'zarr>=3', on Python 3.11 or later"
            )

        def decode(chunks: dict[str, bytes], rows: slice) -> Values:
            store.update((key, as_buffer(contents)) for key, contents in chunks.items())
            values: Values = array[rows]
            for key in chunks:
                del store[key]
            return values

        return decode

    @cached_property
    def _decompress(self) -> Callable[[bytes], bytes]:
        import numcodecs

        return numcodecs.get_codec(self._compressor).decode if self._compressor else bytes

    def _chunk(self, row: int) -> Values:
        """Of whole rows, which is the compressor's output as it stands."""
        if (contents := self._stored(self._declared.keys_of(row)[0], row)) is None:
            return self._decode({}, slice(row, row + self.chunk_rows))  # The fill value.
        values = np.frombuffer(self._decompress(contents), self.dtype)
        return values.reshape(self.chunk_rows, *self.shape[1:])

    def _of_chunks(self, first: int, stop: int) -> Values:
        """The library would copy each chunk once more, which takes a quarter as long again."""
        if len(rows := range(first, stop, self.chunk_rows)) == 1:
            return self._chunk(first)[: stop - first]
        size = self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize
        chunks: Iterator[Values] = map(self._chunk, rows)
        if size >= _LEAST_BYTES_FOR_A_THREAD and (threads := _threads()) > 1:
            chunks = map_ahead(self._chunk, rows, threads, threads)
        return np.concatenate(list(chunks))[: stop - first]

    def read(self, first: int, stop: int) -> Values:
        try:
            read = self._of_chunks if self._declared.has_whole_rows else self._by_library
            return read(first, stop)
        except (ImportError, MemoryError, OSError):
            raise
        except Exception as error:  # Each codec has its own.
            raise DataError(
                f"{self._tree.name}: '{self.path}' cannot be decoded: {error}"
            ) from None

    def has_holes(self) -> bool:
        """Format 3 leaves out chunks of fill values, so there only rows that all arrays lack."""
        absent, self._absent = {*self._absent}, []
        if self._format == 2 or not absent:
            return bool(absent)
        alike = [array for array in self._tree.columns if array.shape[0] == self.shape[0]]
        return len(alike) > 1 and any(all(array.lacks(row) for array in alike) for row in absent)

    def lacks(self, row: int) -> bool:
        return self._tree.files.read(f"{self.path}/{self._declared.keys_of(row)[0]}") is None


def _numeric_arrays(files: Files, name: str) -> list[str]:
    """The paths of the arrays that can be columns. Only they are watched and fetched."""
    return _core.numeric_arrays(_Tree(files, name), "")


def _digest(description: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(description).encode()).digest()[:12], "big")


def folders_state(folder: Path) -> tuple[int, int]:
    """Its size, and a version that changes with the name, size or time of any file that counts."""

    def statuses(below: str) -> Iterator[tuple[str, int, int]]:
        for entry in os.scandir(f"{folder}/{below}"):
            is_shown = entry.name in ZARR_METADATA or entry.name[0] != "."
            if entry.is_dir(follow_symlinks=False):
                yield from statuses(f"{below}/{entry.name}")
            elif entry.is_file() and is_shown:
                status = entry.stat()
                yield f"{below}/{entry.name}", status.st_size, status.st_mtime_ns

    try:
        parts = _numeric_arrays(Folder(folder), str(folder))
        files = sorted(file for part in parts for file in statuses(part))
    except PermissionError:
        return 0, 0  # It is a bad file, as reading it will tell.
    return sum(size for _, size, _ in files), _digest(files)


class Listing:
    """A Zarr folder at a URL. Metadata is asked for by name, as servers hide names with a dot."""

    def __init__(self, unit: Unit) -> None:
        self._unit, self._url = unit, str(unit.url)
        self._metadata: dict[str, bytes] = {}
        self._inner: dict[str, list[str]] = {}
        arrays = _numeric_arrays(self, unit.name)
        files = [file for array in arrays for file in self._under(array)]
        self._files = _remote.side_by_side(lambda f: f if f.version else _remote.measured(f), files)
        self.size = sum(file.size or 0 for file in self._files)
        state = sorted((file.key, file.size or 0, file.version) for file in self._files)
        self.version = str(_digest([sorted(self._metadata.items()), state]))

    def read(self, key: str) -> bytes | None:
        if (text := _remote.read_bytes(inside(self._url, key))) is not None:
            self._metadata[key] = text
        return text

    def folders(self, folder: str) -> list[str]:
        if folder not in self._inner:
            self._inner[folder] = [e.name for e in self._entries(folder) if e.is_folder]
        return self._inner[folder]

    def _entries(self, folder: str) -> list[_remote.Entry]:
        held = _remote.entries(inside(self._url, folder))
        # What a server lists must not lead a copy out of its folder.
        return [entry for entry in held if entry.name[0] != "." and "/" not in entry.name]

    def _under(self, folder: str) -> Iterator[Unit]:
        for name, is_folder, size, version in self._entries(folder):
            key = f"{folder}/{name}"
            if is_folder:
                yield from self._under(key)
            elif name not in ZARR_METADATA:
                yield Unit(key, size=size, url=inside(self._url, key), version=version)

    def copy_to(self, copy: Path) -> None:
        if self.version != self._unit.version:
            name = self._unit.name
            raise FetchError(f"{name}: cannot be fetched: it has changed since the run began")
        copy.mkdir()
        for folder, names in self._inner.items():
            for name in names:
                (copy / folder / name).mkdir(parents=True, exist_ok=True)
        for key, text in self._metadata.items():
            (copy / key).write_bytes(text)
        _remote.side_by_side(lambda file: _remote.download(file, copy / file.key), self._files)
