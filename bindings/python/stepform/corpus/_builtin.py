"""The built-in corpora: LeRobot datasets, and plain files."""

import copy
import fnmatch
import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

from stepform import _core
from stepform._arguments import Location
from stepform._core import DataError, inside, is_url, without_secrets
from stepform._messages import logger, printable
from stepform._system.json_files import Json
from stepform.corpus import _remote
from stepform.corpus._contract import Corpus, Reader, Unit
from stepform.corpus._json_lines import JsonLinesReader
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader, holds_frames
from stepform.corpus._recordings import Hdf5Reader, NpzReader, RldsReader
from stepform.corpus._zarr import ZarrReader

_INFO = "meta/info.json"
# By the names of host/corpus/file_kinds.hpp.
_TREES = {reader.file_kind: reader for reader in (Hdf5Reader(), ZarrReader(), NpzReader())}
_OTHERS = (ParquetReader(), PickleReader(), RldsReader({}, 0, 0), JsonLinesReader())
READERS: dict[str, Reader] = {**_TREES, **{reader.file_kind: reader for reader in _OTHERS}}


def _holds_frames(file: str) -> bool:
    check = PickleReader().check_whole
    path = _remote.local_path(Unit(file, url=file), check) if is_url(file) else Path(file)
    return holds_frames(path)


# What a search asks of servers and of libraries, as host/corpus/storage.hpp describes.
_STORAGE = SimpleNamespace(
    entries=_remote.entries,
    read_bytes=_remote.read_bytes,
    glob=partial(glob.glob, recursive=True),
    json_at=_remote.json_at,
    holds_frames=_holds_frames,
    fingerprints=lambda file, kind: _TREES[kind].fingerprints(Path(file)),
    sha256=lambda text: hashlib.sha256(text.encode()).hexdigest(),
    log=partial(logger.info, "%s"),
)


class LeRobotCorpus(Corpus):
    """A LeRobot v2.0, v2.1 or v3 dataset, in a folder or at a URL.

    A `mirror` is a local copy of the URL's folder. It is read in its place, under the same ids.
    """

    reader = ParquetReader()

    def __init__(self, root: Location, *, mirror: Location | None = None) -> None:
        self._url = str(root).rstrip("/") if is_url(root) else None
        folder = mirror if self._url else root
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self.label = without_secrets(root).rstrip("/") if self._url else without_secrets(root)
        self.id = f"lerobot:{self.label if self._url else self._folder}"
        self._metadata: dict[str, Json] = {}

    def metadata(self, name: str) -> Json:
        if name not in self._metadata:
            file = inside(self._folder or str(self._url), f"meta/{name}")
            self._metadata[name] = _remote.json_at(file)
        return self._metadata[name]

    @cached_property
    def _data_path(self) -> str:
        info = self.metadata("info.json")
        if not isinstance(info, dict):
            raise DataError(f"{self.label}/{_INFO}: this is missing, or not a JSON object")
        return printable(info.get("data_path") or "")

    def _pattern(self) -> str:
        return _core.lerobot_files(self._data_path, printable(f"{self.label}/{_INFO}"))

    def _episode_in_path(self, unit: Unit) -> tuple[str, int | None]:
        return "", _core.episode_in_template(self._data_path, unit.key)

    def looked_for(self) -> str:
        wanted = f"{self._pattern()}, the data_path of {_INFO}"
        storage = self.metadata("info.json").get("storage_format") or "lerobot"
        if storage == "lerobot":
            return wanted
        return f"{wanted}; its storage_format is '{storage}', and only Parquet can be read"

    def discover(self) -> Iterator[Unit]:
        if self._folder is None:
            keys = _core.matching_urls(str(self._url), self._pattern(), _STORAGE)
        else:
            keys = glob.glob(self._pattern(), root_dir=self._folder)  # noqa: PTH207
        for key in sorted(keys, key=lambda key: key.split("/")):
            if not key.rpartition("/")[2].startswith((".", "_")):  # As a search passes over them.
                path = None if self._folder is None else f"{self._folder}/{key}"
                url = self._url and inside(self._url, key)
                yield Unit(key, f"{self.label}/{key}", path=path, url=url)


@dataclass(frozen=True, repr=False)
class _File(Unit):
    reader: Reader = READERS["Parquet"]  # A folder's name need not say it.
    in_series: tuple[str, int | None] = ("", None)


class FileCorpus(Corpus):
    """Files of any built-in kind, and folders and patterns of them, local or at URLs.

    A folder must hold data of just one kind. `layout` is the PickleReader's.
    """

    id = "files"
    reader = READERS["Parquet"]
    _kind = ""  # The only one that it reads, if any.
    _found: Sequence[tuple[str, str]] = ()  # The files and their kinds, if they are known already.
    _split: str | None = None
    _accepted: Collection[str] = ()

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._readers = READERS | {"Parquet": self.reader, "pickle": PickleReader(layout)}
        names = map(without_secrets, self._locations[:3])
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def _of_split(self, split: str | None, accepted: Collection[str]) -> Corpus:
        other = copy.copy(self)
        other._split, other._accepted = split, accepted
        other._readers = self._readers | {"HDF5": Hdf5Reader(split)}
        return other

    def looked_for(self) -> str:
        return _core.looked_for(self._kind)

    def reader_for(self, unit: Unit) -> Reader:
        if isinstance(unit, _File):
            return unit.reader
        return self._readers[_core.kind_to_read(unit.key, self._kind)]

    def _episode_in_path(self, unit: Unit) -> tuple[str, int | None]:
        found = _core.episode_in_partition(unit.key)
        if found and isinstance(self.reader_for(unit), ParquetReader):
            return found
        return unit.in_series if isinstance(unit, _File) else ("", None)

    def discover(self) -> list[Unit]:
        """In the order of their paths, where 2 comes before 10. Tables and pickles come first."""
        searches = (_search(location, self._kind, True) for location in self._locations)
        files = self._found or [file for own, _ in searches for file in own]
        found = _core.file_units(files, self._kind, self._split, [*self._accepted], _STORAGE)
        units: list[Unit] = []
        for key, file, kind, in_series, shard in found:
            path, url = (None, file) if is_url(file) else (key, None)
            name = without_secrets(file).rstrip("/")
            reader = RldsReader(*shard) if shard else self._readers[kind]
            units.append(_File(key, name, path=path, url=url, reader=reader, in_series=in_series))
        return units


class ParquetCorpus(FileCorpus):
    """Parquet files alone. A file that is named may have any suffix."""

    _kind = "Parquet"


class PickleCorpus(FileCorpus):
    """Pickles alone. A file that is named may have any suffix."""

    reader, _kind = READERS["pickle"], "pickle"


class Hdf5Corpus(FileCorpus):
    """HDF5 files alone. A file that is named may have any suffix."""

    reader, _kind = READERS["HDF5"], "HDF5"


class ZarrCorpus(FileCorpus):
    """Zarr stores alone. A folder or a zip that is named may have any suffix."""

    reader, _kind = READERS["Zarr"], "Zarr"


class JsonLinesCorpus(FileCorpus):
    """JSON Lines alone. A file that is named may have any suffix."""

    reader, _kind = READERS["JSON Lines"], "JSON Lines"


def _search(
    location: Location, kind: str = "", opens_datasets: bool = False
) -> tuple[list[tuple[str, str]], list[str]]:
    path = os.path.expanduser(location)  # noqa: PTH111
    return _core.find_data(path, kind, opens_datasets, _STORAGE)


def corpora_at(
    locations: Iterable[Location], split: str | None, accepted: Collection[str]
) -> tuple[Corpus | None, list[Corpus]]:
    """The plain files at some paths, patterns and URLs, and the LeRobot folders."""
    files: dict[str, str] = {}
    datasets: dict[str, LeRobotCorpus] = {}
    for location in locations:
        own, roots = _search(location)
        if not own and not roots:
            none = FileCorpus(location)
            raise DataError(f"{none.label}: found nothing to read, looking for {none.looked_for()}")
        files.update(own)
        datasets |= {corpus.id: corpus for corpus in map(LeRobotCorpus, sorted(roots))}
    plain = FileCorpus(files)
    plain._found = list(files.items())
    folders = [dataset._of_split(split, accepted) for dataset in datasets.values()]
    return plain._of_split(split, accepted) if files else None, folders


def dataset_around(folder: str) -> LeRobotCorpus | None:
    """The LeRobot dataset that keeps its data files in this folder, if any.

    A server is asked only if the URL has LeRobot's usual layout.
    """
    if is_url(folder):
        path, mark, query = folder.partition("?")
        root = path.rpartition("/data/chunk-")[0]
        has_info = root and _remote.read_bytes(inside(root + mark + query, _INFO)) is not None
        return LeRobotCorpus(root + mark + query) if has_info else None
    for inner in (Path(folder), Path(folder).resolve()):
        for above in (inner, *inner.parents):
            if (above / _INFO).is_file():
                dataset = LeRobotCorpus(above)
                if fnmatch.fnmatch(inner.relative_to(above), str(Path(dataset._pattern()).parent)):
                    return dataset
    return None


def is_built_in(corpus: Corpus) -> bool:
    """Those read a file in one way. Two corpora of a user's own may each take their part of it."""
    return type(corpus).__module__ == __name__
