"""Zarr stores, in folders and zips, through the zarr library, in its version 2 or 3.

The metadata is judged here first. The library is given one array at a time, and only one of plain
numbers, so it never meets an image's codec or a pickle.
"""

import math
import os
import re
import zipfile
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from stepform import _core
from stepform._core import DataError, get_num_threads
from stepform._messages import printable
from stepform._system.ahead import map_ahead
from stepform._system.json_files import Json, parse_json
from stepform.corpus._arrow import Values
from stepform.corpus._recordings import RecordingReader

# In the order in which the zarr library looks for them.
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
# They turn bytes into numbers and do nothing else. Others, such as `pickle`, may run code.
_PLAIN_CODECS = frozenset(
    {"blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"}
    | {"astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"}
    | {"adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"}
    | {"bytes", "sharding_indexed", "transpose"}
)
_BYTES_PER_THREAD = 1 << 21
_MOST_THREADS = 4
_LEAST_BYTES_FOR_A_THREAD = 1 << 18
_BLOSC_SIZE = slice(12, 16)  # Where its header gives the length of the whole buffer.


def _threads() -> int:
    return min(get_num_threads(), _MOST_THREADS)


class ZarrReader(RecordingReader):
    """Reads the replay buffer of Diffusion Policy and UMI, in a folder or a zip, through zarr.

    Each store has a numbering of its own.
    """

    file_kind, suffixes, _library = "Zarr", (".zarr", ".zarr.zip"), "zarr"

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


def is_store(folder: str, names: Iterable[str] = ()) -> bool:
    """Whether a folder is a Zarr store, by its own name and the names in it."""
    return folder.lower().rstrip("/").endswith(".zarr") or not set(METADATA_FILES).isdisjoint(names)


def numeric_arrays(files: Files, name: str) -> list[str]:
    """The paths of the arrays that can be columns. Only they are watched and fetched."""
    return _core.numeric_arrays(_Tree(files, name), "")


class _Zip:
    """The store may lie in a folder of the archive. Of two files of one name, the later counts."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._folders: dict[str, set[str]] = {"": set()}
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        for path in {name[: name.rfind("/") + 1] for name in names}:
            folder = ""
            for name in path.split("/")[:-1]:
                self._folders[folder].add(name)
                self._folders.setdefault(folder := f"{folder}{name}/", set())
        roots = list(self._stores(set(names), ""))
        if len(roots) != 1:
            found = sorted(roots) or names
            raise ValueError(
                f"it holds {'several stores' if roots else 'no store, but'}: "
                + (", ".join(found[:10]) or "nothing")
                + ", ..." * (len(found) > 10)
            )
        self._root = roots[0]

    def _stores(self, names: set[str], folder: str) -> Iterator[str]:
        if is_store(folder, (n for n in METADATA_FILES if folder + n in names)):
            yield folder
        else:
            for inner in self._folders[folder]:
                yield from self._stores(names, f"{folder}{inner}/")

    def read(self, key: str) -> bytes | None:
        try:
            entry = self._archive.getinfo(self._root + key)
        except KeyError:
            return None
        return self._archive.read(entry)

    def folders(self, folder: str) -> list[str]:
        return list(self._folders.get(self._root + folder, ()))


class _Tree:
    def __init__(self, files: Files, name: str) -> None:
        self.files, self.name, self.block_bytes = files, name, _BYTES_PER_THREAD * _threads()

    def node(self, path: str) -> "_Array | str | bool":
        *above, name = path.strip("/").split("/")
        folder = "".join(f"{part}/" for part in above)
        if ".." in above or name not in self.children(folder):
            return False
        path = folder + name
        for file in METADATA_FILES:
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
        self._tree, self.path, self._name = tree, path, tree.name
        self._format = 2 if file == ".zarray" else 3
        if self._format == 2:
            dtype, chunks = fields["dtype"], fields["chunks"]
            codecs = [*(fields.get("filters") or ()), fields.get("compressor")]
        else:
            dtype, codecs = fields["data_type"], fields["codecs"]
            chunks = fields["chunk_grid"]["configuration"]["chunk_shape"]
        self.shape = tuple(map(int, fields["shape"]))
        self.chunk_rows = max(int(chunks[0]), 1) if self.shape else 1
        try:
            self.dtype = np.dtype(dtype if isinstance(dtype, str) else object)
        except TypeError:
            self.dtype = np.dtype(object)
        names = list(_codec_names(codecs, "id" if self._format == 2 else "name"))
        odd = (ascii(name) for name in names if name not in _PLAIN_CODECS)
        self.refusal = next((f"has the codec {name}, which is never run" for name in odd), "")
        self._fields = fields
        self._has_whole_rows = (
            self._format == 2
            and (fields["order"], chunks[1:]) == ("C", fields["shape"][1:])
            and not fields.get("filters")
        )
        self._chunks = _Chunks(tree.files, path, file, text, names[-1:] == ["blosc"])

    @cached_property
    def _rows(self) -> Callable[[slice], Values]:
        import zarr

        if not zarr.__version__.startswith("2."):
            from zarr.core.buffer import default_buffer_prototype
            from zarr.storage import MemoryStore

            self._chunks.as_buffer = default_buffer_prototype().buffer.from_bytes
            store = MemoryStore(self._chunks, read_only=True)
            array = zarr.open_array(store, mode="r", zarr_format=self._format)
        elif self._format == 2:
            array = zarr.Array(self._chunks, read_only=True)
        else:
            raise ImportError(
                f"{self._name} is in Zarr's format 3, which zarr {zarr.__version__} cannot read: "
                "pip install 'zarr>=3', on Python 3.11 or later"
            )
        rows: Callable[[slice], Values] = array.__getitem__
        return rows

    @cached_property
    def _decompress(self) -> Callable[[bytes], bytes]:
        import numcodecs

        settings = self._fields.get("compressor")
        return numcodecs.get_codec(settings).decode if settings else bytes

    def _key(self, number: int) -> str:
        """Of the first chunk among those that hold the same rows."""
        places = [str(number), *"0" * len(self.shape[1:])]
        if self._format == 2:
            return str(self._fields.get("dimension_separator") or ".").join(places)
        encoding = self._fields["chunk_key_encoding"]
        places, separator = (places, ".") if encoding["name"] == "v2" else (["c", *places], "/")
        return str((encoding.get("configuration") or {}).get("separator", separator)).join(places)

    def _chunk(self, number: int) -> Values:
        """Of whole rows, which is the compressor's output as it stands."""
        shape = (self.chunk_rows, *self.shape[1:])
        contents = self._chunks.contents(self._key(number))
        if contents is None:  # The library knows what the fill value means.
            return self._rows(slice(number * self.chunk_rows, (number + 1) * self.chunk_rows))
        return np.frombuffer(self._decompress(contents), self.dtype).reshape(shape)

    def _of_chunks(self, first: int, stop: int) -> Values:
        """The library would copy each chunk once more, which takes a quarter as long again."""
        numbers = range(first // self.chunk_rows, -(-stop // self.chunk_rows))
        if len(numbers) == 1:
            return self._chunk(numbers[0])[: stop - first]
        size = self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize
        chunks: Iterator[Values] = map(self._chunk, numbers)
        if size >= _LEAST_BYTES_FOR_A_THREAD and (threads := _threads()) > 1:
            chunks = map_ahead(self._chunk, numbers, threads, threads)
        return np.concatenate(list(chunks))[: stop - first]

    def read(self, first: int, stop: int) -> Values:
        try:
            if self._has_whole_rows:
                return self._of_chunks(first, stop)
            return self._rows(slice(first, stop))
        except (ImportError, MemoryError, OSError):
            raise
        except Exception as error:  # Each codec has its own.
            raise DataError(f"{self._name}: '{self.path}' cannot be decoded: {error}") from None

    def has_holes(self) -> bool:
        """Format 3 leaves out chunks of fill values, so there only rows that all arrays lack."""
        absent, self._chunks.absent = self._chunks.absent, []
        if self._format == 2 or not absent:
            return bool(absent)
        rows = {int(re.findall("[0-9]+", key)[0]) * self.chunk_rows for key in absent}
        alike = [array for array in self._tree.columns if array.shape[0] == self.shape[0]]
        return len(alike) > 1 and any(all(array.lacks(row) for array in alike) for row in rows)

    def lacks(self, row: int) -> bool:
        return self._tree.files.read(f"{self.path}/{self._key(row // self.chunk_rows)}") is None


def _codec_names(codecs: Json, key: str) -> Iterator[str]:
    """In the order of encoding. A shard's own codecs come before it."""
    for codec in codecs or ():
        if codec is not None:
            settings = codec.get("configuration") or {}
            for inner in ("codecs", "index_codecs"):
                yield from _codec_names(settings.get(inner), key)
            yield str(codec[key]).removeprefix("numcodecs.")


class _Chunks(UserDict[str, object]):
    """One array as a store: its chunks, and the very metadata that was judged."""

    def __init__(self, files: Files, path: str, file: str, text: bytes, is_blosc: bool) -> None:
        super().__init__({file: text})
        self._files, self._path, self._is_blosc = files, path, is_blosc
        self._metadata = {file: text}
        self._asked: tuple[str, bytes | None] = ("", None)  # Zarr 2 asks before it takes.
        self.as_buffer: Callable[[bytes], object] = bytes
        self.absent: list[str] = []  # The keys of the chunks that were asked for in vain.

    def __contains__(self, key: object) -> bool:
        self._asked = str(key), (contents := self.contents(str(key)))
        return contents is not None

    def __getitem__(self, key: str) -> object:
        asked, contents = self._asked
        contents = contents if key == asked else self.contents(key)
        if contents is None:
            raise KeyError(key)
        return self.as_buffer(contents)

    def contents(self, key: str) -> bytes | None:
        if key in METADATA_FILES or key == ".zattrs":
            return self._metadata.get(key)
        contents = self._files.read(f"{self._path}/{key}")
        if contents is None:
            self.absent.append(key)
        # Blosc trusts its header, and would make up the end of a chunk that was cut.
        elif not contents or (
            self._is_blosc and int.from_bytes(contents[_BLOSC_SIZE], "little") > len(contents)
        ):
            raise ValueError(f"chunk {key} is cut short, or is not a chunk")
        return contents
