"""A Zarr folder as one unit: its size and version, and a local copy of one at a URL.

Only the arrays that can be columns count. Images, in their many files, are never listed or fetched.
"""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from stepform._system import urls
from stepform._system.ahead import map_ahead
from stepform.corpus import _remote
from stepform.corpus._contract import Unit
from stepform.corpus._faults import FetchError
from stepform.corpus._recordings.zarr_files import METADATA_FILES, Files, Folder
from stepform.corpus._recordings.zarr_tree import Tree, ZarrArray


def _arrays(files: Files, name: str) -> list[str]:
    return [node.path for _, node in Tree(files, name).leaves("") if isinstance(node, ZarrArray)]


def _digest(description: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(description).encode()).digest()[:12], "big")


def _statuses(folder: str, below: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(f"{folder}/{below}"):
        if entry.is_dir(follow_symlinks=False):
            yield from _statuses(folder, f"{below}/{entry.name}")
        elif entry.is_file() and (entry.name in METADATA_FILES or entry.name[0] != "."):
            status = entry.stat()
            yield f"{below}/{entry.name}", status.st_size, status.st_mtime_ns


def size_and_version(folder: Path) -> tuple[int, int]:
    """The version changes with the name, size or modification time of any chunk."""
    try:
        arrays = _arrays(Folder(folder), str(folder))
        files = sorted(file for array in arrays for file in _statuses(str(folder), array))
    except PermissionError:
        return 0, 0  # It is a bad file, as reading it will tell.
    return sum(size for _, size, _ in files), _digest(files)


class _Listing:
    """A folder at a URL. Metadata is asked for by name, since servers hide names with a dot."""

    def __init__(self, unit: Unit) -> None:
        self._url = str(unit.url)
        self.metadata: dict[str, bytes] = {}
        self.inner: dict[str, list[str]] = {}
        chunks = [chunk for array in _arrays(self, unit.name) for chunk in self._chunks(array)]
        self.chunks = list(map_ahead(_remote.measured, chunks, threads=16, ahead=64))
        self.size = sum(chunk.size or 0 for chunk in self.chunks)
        state = sorted((chunk.key, chunk.size or 0, chunk.version) for chunk in self.chunks)
        self.version = str(_digest([sorted(self.metadata.items()), state]))

    def read(self, key: str) -> bytes | None:
        if (text := _remote.read_bytes(urls.joined(self._url, key))) is not None:
            self.metadata[key] = text
        return text

    def folders(self, folder: str) -> list[str]:
        if folder not in self.inner:
            self.inner[folder] = [entry.name for entry in self._entries(folder) if entry.is_folder]
        return self.inner[folder]

    def _entries(self, folder: str) -> list[_remote.Entry]:
        held = _remote.entries(urls.joined(self._url, folder))
        # What a server lists must not lead a copy out of its folder.
        return [entry for entry in held if entry.name[0] != "." and "/" not in entry.name]

    def _chunks(self, folder: str) -> Iterator[Unit]:
        for name, is_folder, size, version in self._entries(folder):
            key = f"{folder}/{name}"
            if is_folder:
                yield from self._chunks(key)
            elif name not in METADATA_FILES:
                yield Unit(key, size=size, url=urls.joined(self._url, key), version=version)


def measured(unit: Unit) -> Unit:
    listing = _Listing(unit)
    return dataclasses.replace(unit, size=listing.size, version=listing.version)


def local_path(unit: Unit) -> Path:
    """Where to read the unit. A copy enters the cache only when it is whole."""
    if _remote.is_on_disk(unit):
        return Path(unit.path or "")

    def fetch(copy: Path) -> None:
        listing = _Listing(unit)
        if listing.version != unit.version:
            raise FetchError(f"{unit.name}: cannot be fetched: it has changed since the run began")
        copy.mkdir()
        for folder, names in listing.inner.items():
            for name in names:
                (copy / folder / name).mkdir(parents=True, exist_ok=True)
        for key, text in listing.metadata.items():
            (copy / key).write_bytes(text)
        list(map_ahead(lambda c: _remote.download(c, copy / c.key), listing.chunks, 16, 64))

    return _remote.cached(unit, fetch)
