"""A unit's size and version, and where to read it, whether it is a file, a folder or a URL."""

import dataclasses
import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from stepform._core import DataError
from stepform._system import urls
from stepform._system.ahead import map_ahead
from stepform.corpus import _remote, _zarr
from stepform.corpus._contract import Corpus, FileReader, Unit
from stepform.corpus._faults import FetchError
from stepform.corpus._search import READERS

_Result = TypeVar("_Result")


class Stamp(NamedTuple):
    """A local file: which one it is, by whatever path, and the state that it was in."""

    device: int
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, corpus: Corpus, unit: Unit) -> "Stamp":
        status = os.stat(path := unit.path or "")  # noqa: PTH116
        if stat.S_ISDIR(status.st_mode) and _is_folder(corpus, unit):
            return cls(status.st_dev, status.st_ino, *_folders_state(Path(path)))
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def measured_units(corpus: Corpus) -> list[tuple[Unit, Stamp | None]]:
    """The units with their sizes and versions, and with a stamp if that tells of a change."""
    if not getattr(corpus, "id", "") or not getattr(corpus, "label", ""):
        raise ValueError(f"{type(corpus).__name__} must have an id and a label")
    units = list(corpus.discover())
    if not units:
        label = urls.without_secrets(corpus.label)
        raise DataError(f"{label}: found nothing to read, looking for {corpus.looked_for()}")
    measured = functools.partial(_measured, corpus)
    if all(unit.url is None for unit in units):
        return list(map(measured, units))
    return _side_by_side(measured, units)


def local_path(corpus: Corpus, unit: Unit) -> Path:
    """Where to read the unit, after downloading it if need be."""
    if _is_on_disk(unit):
        return Path(unit.path or "")
    if _is_folder(corpus, unit):
        return _remote.cached(unit, lambda copy: _Listing(unit).copy_to(copy))
    return _remote.local_path(unit, _check_of(corpus, unit))


def _side_by_side(request: Callable[[Unit], _Result], units: list[Unit]) -> list[_Result]:
    return list(map_ahead(request, units, threads=16, ahead=64))


def _is_on_disk(unit: Unit) -> bool:
    return unit.url is None or (unit.path is not None and Path(unit.path).exists())


def _check_of(corpus: Corpus, unit: Unit) -> _remote.Check:
    """A reader that a user has derived from a built-in one may read another kind of file."""
    own = corpus.reader_for(unit)
    alike = (r for r in READERS if isinstance(own, type(r)) and type(own).read is type(r).read)
    able = (reader for reader in alike if type(reader).check_whole is not FileReader.check_whole)
    return next((reader.check_whole for reader in able), None)


def _is_folder(corpus: Corpus, unit: Unit) -> bool:
    is_zarr = isinstance(corpus.reader_for(unit), _zarr.ZarrReader)
    return is_zarr and urls.suffix(unit.url or "") != ".zip"


def _measured(corpus: Corpus, unit: Unit) -> tuple[Unit, Stamp | None]:
    if not _is_on_disk(unit):
        if _is_folder(corpus, unit):
            listing = _Listing(unit)
            unit = dataclasses.replace(unit, size=listing.size, version=listing.version)
        elif unit.size is None:
            unit = _remote.measured(unit, _check_of(corpus, unit))
        if (path := str(unit.url).removeprefix("file://")).startswith("/"):
            unit = dataclasses.replace(unit, path=path)
            return unit, Stamp.of(corpus, unit)
        return unit, None
    try:
        stamp = Stamp.of(corpus, unit)
    except OSError:
        if not Path(unit.path or "").is_symlink():
            raise
        return unit, None  # A link to nothing is a bad file, as reading it will tell.
    version = unit.version or str(stamp.modified)
    # A corpus that gives versions says itself when a file has changed.
    return unit._measured(stamp.size, version), None if unit.version else stamp


def _digest(description: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(description).encode()).digest()[:12], "big")


def _folders_state(folder: Path) -> tuple[int, int]:
    """Its size, and a version that changes with the name, size or time of any file that counts."""

    def statuses(below: str) -> Iterator[tuple[str, int, int]]:
        for entry in os.scandir(f"{folder}/{below}"):
            is_shown = entry.name in _zarr.METADATA_FILES or entry.name[0] != "."
            if entry.is_dir(follow_symlinks=False):
                yield from statuses(f"{below}/{entry.name}")
            elif entry.is_file() and is_shown:
                status = entry.stat()
                yield f"{below}/{entry.name}", status.st_size, status.st_mtime_ns

    try:
        parts = _zarr.numeric_arrays(_zarr.Folder(folder), str(folder))
        files = sorted(file for part in parts for file in statuses(part))
    except PermissionError:
        return 0, 0  # It is a bad file, as reading it will tell.
    return sum(size for _, size, _ in files), _digest(files)


class _Listing:
    """A Zarr folder at a URL. Metadata is asked for by name, as servers hide names with a dot."""

    def __init__(self, unit: Unit) -> None:
        self._unit, self._url = unit, str(unit.url)
        self._metadata: dict[str, bytes] = {}
        self._inner: dict[str, list[str]] = {}
        arrays = _zarr.numeric_arrays(self, unit.name)
        files = [file for array in arrays for file in self._under(array)]
        self._files = _side_by_side(lambda f: f if f.version else _remote.measured(f), files)
        self.size = sum(file.size or 0 for file in self._files)
        state = sorted((file.key, file.size or 0, file.version) for file in self._files)
        self.version = str(_digest([sorted(self._metadata.items()), state]))

    def read(self, key: str) -> bytes | None:
        if (text := _remote.read_bytes(urls.joined(self._url, key))) is not None:
            self._metadata[key] = text
        return text

    def folders(self, folder: str) -> list[str]:
        if folder not in self._inner:
            self._inner[folder] = [e.name for e in self._entries(folder) if e.is_folder]
        return self._inner[folder]

    def _entries(self, folder: str) -> list[_remote.Entry]:
        held = _remote.entries(urls.joined(self._url, folder))
        # What a server lists must not lead a copy out of its folder.
        return [entry for entry in held if entry.name[0] != "." and "/" not in entry.name]

    def _under(self, folder: str) -> Iterator[Unit]:
        for name, is_folder, size, version in self._entries(folder):
            key = f"{folder}/{name}"
            if is_folder:
                yield from self._under(key)
            elif name not in _zarr.METADATA_FILES:
                yield Unit(key, size=size, url=urls.joined(self._url, key), version=version)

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
        _side_by_side(lambda file: _remote.download(file, copy / file.key), self._files)
