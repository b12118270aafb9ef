"""LeRobot folders, and plain files of each kind."""

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from stepform._arguments import Location
from stepform._core import DataError, lerobot_files
from stepform._messages import printable
from stepform._system import urls
from stepform._system.json_files import Json, parse_json, read_within_limit
from stepform._system.urls import without_secrets
from stepform.corpus import _finding, _remote
from stepform.corpus._container import Container
from stepform.corpus._contract import Corpus, Reader, Unit
from stepform.corpus._finding import CONTAINERS, INFO, Found, by_numbers, numbers_in
from stepform.corpus._hdf5 import HDF5
from stepform.corpus._parquet import PARQUET, ParquetReader
from stepform.corpus._pickles import PICKLE, PickleReader
from stepform.corpus._remote import is_hidden
from stepform.corpus._zarr import ZARR

# The table's folder, any other partitions, and the episode's.
_PARTITION = re.compile(r"(.*?/)(?:[^/=]+=[^/]*/)*episode_index=(-?\d+)(?:\.0)?/")
_PLAIN = (PARQUET, PICKLE)
_PLACEHOLDER = re.compile(r"(\{[^}]*\})")


def _absolute(path: str) -> str:
    """After a link, ".." is the parent of the link's target."""
    if ".." in path:
        folder, name = os.path.split(path)
        plain, real = os.path.abspath(folder), os.path.realpath(folder)  # noqa: PTH100
        if os.path.realpath(plain) != real:
            return str(Path(real, name))
    return os.path.abspath(path)  # noqa: PTH100


class LeRobotCorpus(Corpus):
    """A LeRobot v2.0, v2.1 or v3 dataset, in a folder or at a URL.

    A `mirror` is a local copy of the URL's folder. It is read in its place, under the same ids.
    """

    reader = ParquetReader()

    def __init__(self, root: Location, *, mirror: Location | None = None) -> None:
        self._url = str(root).rstrip("/") if urls.is_url(root) else None
        folder = mirror if self._url else root
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self.label = (
            without_secrets(str(root)).rstrip("/") if self._url else without_secrets(str(root))
        )
        self.id = f"lerobot:{self.label if self._url else self._folder}"
        self._metadata: dict[str, Json] = {}

    def metadata(self, name: str) -> Json:
        if name not in self._metadata:
            if self._folder is None:
                text = _remote.read_bytes(urls.joined(str(self._url), f"meta/{name}"))
            else:
                file = self._folder / "meta" / name
                text = read_within_limit(file) if file.exists() else None
            where = f"{self.label}/meta/{name}"
            self._metadata[name] = None if text is None else parse_json(text, where)
        return self._metadata[name]

    def _template(self) -> str:
        info = self.metadata("info.json")
        if not isinstance(info, dict):
            raise DataError(f"{self.label}/{INFO}: this is missing, or not a JSON object")
        return printable(info.get("data_path") or "")

    def _pattern(self) -> str:
        return lerobot_files(self._template(), printable(f"{self.label}/{INFO}"))

    @cached_property
    def _numbered_path(self) -> re.Pattern[str]:
        parts = _PLACEHOLDER.split(self._template())
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = (
            r"(\d+)" if re.match(r"\{episode_index\b", p) else "[^/]*?" for p in parts[1::2]
        )
        return re.compile("".join(parts))

    def _episode_in_path(self, unit: Unit) -> tuple[str, int] | None:
        found = self._numbered_path.fullmatch(unit.key)
        return ("", int(found[1])) if found and found.groups() else None

    def looked_for(self) -> str:
        wanted = f"{self._pattern()}, the data_path of {INFO}"
        storage = self.metadata("info.json").get("storage_format") or "lerobot"
        if storage == "lerobot":
            return wanted
        return f"{wanted}; its storage_format is '{storage}', and only Parquet can be read"

    def discover(self) -> Iterator[Unit]:
        if self._folder is None:
            keys = _remote.matching(str(self._url), self._pattern().removeprefix("./").split("/"))
        else:
            keys = glob.glob(self._pattern(), root_dir=self._folder)  # noqa: PTH207
        for key in sorted(keys, key=lambda key: key.split("/")):
            if not is_hidden(key.rpartition("/")[2]):
                path = None if self._folder is None else f"{self._folder}/{key}"
                url = self._url and urls.joined(self._url, key)
                yield Unit(key, f"{self.label}/{key}", path=path, url=url)


@dataclass(frozen=True, repr=False)
class _File(Unit):
    container: str = ""  # A folder's name need not say it.
    in_series: tuple[str, int] | None = None


class FileCorpus(Corpus):
    """Parquet, pickle, HDF5 and Zarr files, and folders and patterns of them, local or at URLs.

    A folder must hold data of just one of those kinds. `layout` is the PickleReader's.
    """

    id = "files"
    reader: Reader = PARQUET.reader
    _containers: Sequence[Container] = CONTAINERS

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._readers: dict[str, Reader] = {c.name: c.reader for c in CONTAINERS}
        self._readers |= {PARQUET.name: self.reader, PICKLE.name: PickleReader(layout)}
        names = [without_secrets(str(location)) for location in self._locations[:3]]
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def looked_for(self) -> str:
        suffixes = (f"*{suffix}" for container in self._containers for suffix in container.suffixes)
        return f"{', '.join(suffixes)} or {INFO}"

    def reader_for(self, unit: Unit) -> Reader:
        if isinstance(unit, _File):
            return self._readers[unit.container]
        return self._readers[self._read_as(_finding.container_of(unit.key)).name]

    def _read_as(self, container: Container | None) -> Container:
        """A file that was named is of the corpus's first kind, unless its suffix says another."""
        is_read = container in self._containers or (
            container is PICKLE and PARQUET in self._containers
        )
        return container if container is not None and is_read else self._containers[0]

    def _episode_in_path(self, unit: Unit) -> tuple[str, int] | None:
        """A table that was partitioned by `episode_index` no longer has that column."""
        found = _PARTITION.match(unquote(unit.key)) if "episode_index" in unit.key else None
        if found and isinstance(self.reader_for(unit), ParquetReader):
            return (found[1], int(found[2])) if abs(int(found[2])) < 2**63 else None
        return unit.in_series if isinstance(unit, _File) else None

    def discover(self) -> list[Unit]:
        """In the order of their paths, where 2 comes before 10. Tables and pickles come first."""
        found = {f: c for place in self._locations for f, c in self._files_at(place).items()}
        namesakes = Counter(
            map(without_secrets, set(map(urls.without_user, filter(urls.is_url, found))))
        )
        # By key, so that naming a file twice reads it once.
        files = {_key(file, namesakes): (file, self._read_as(c)) for file, c in found.items()}
        keys = sorted(sorted(files), key=lambda k: (files[k][1] not in _PLAIN, by_numbers(k)))
        return [_unit(k, *files[k], n) for k, n in zip(keys, numbers_in(keys), strict=True)]

    def _files_at(self, location: Location) -> dict[str, Container | None]:
        found = _finding.search(location)
        if not found.is_named:
            # At a URL, the files of a LeRobot folder are files like any others.
            inside = [_finding.walk_url(str(d)) for d in found.datasets if urls.is_url(d)]
            found = Found.joining([found, *inside])
        return _finding.data_files(found, self._containers, location)


def _key(file: str, namesakes: Counter[str]) -> str:
    if not urls.is_url(file):
        return _absolute(file)
    key = without_secrets(file)
    if namesakes[key] > 1:  # Only their queries tell these apart.
        return f"{key}#{hashlib.sha256(urls.without_user(file).encode()).hexdigest()[:12]}"
    return key.rstrip("/")


def _unit(key: str, file: str, container: Container, in_series: tuple[str, int] | None) -> Unit:
    path, url = (None, file) if urls.is_url(file) else (key, None)
    name = without_secrets(file).rstrip("/")
    return _File(key, name, path=path, url=url, container=container.name, in_series=in_series)


class ParquetCorpus(FileCorpus):
    """Parquet files alone. A file that is named may have any suffix."""

    _containers = (PARQUET,)


class PickleCorpus(FileCorpus):
    """Pickles alone. A file that is named may have any suffix."""

    reader, _containers = PICKLE.reader, (PICKLE,)


class Hdf5Corpus(FileCorpus):
    """HDF5 files alone. A file that is named may have any suffix."""

    reader, _containers = HDF5.reader, (HDF5,)


class ZarrCorpus(FileCorpus):
    """Zarr stores alone. A folder or a zip that is named may have any suffix."""

    reader, _containers = ZARR.reader, (ZARR,)


def corpora_at(locations: Iterable[Location]) -> tuple[FileCorpus | None, list[LeRobotCorpus]]:
    """The plain files at some paths, patterns and URLs, and the LeRobot folders."""
    files: list[str] = []
    datasets: dict[str, LeRobotCorpus] = {}
    for location in locations:
        found = _finding.search(location)
        own = _finding.data_files(found, CONTAINERS, location)
        if not own and not found.datasets:
            empty = FileCorpus(location)
            raise DataError(
                f"{empty.label}: found nothing to read, looking for {empty.looked_for()}"
            )
        files += own
        datasets |= {
            corpus.id: corpus for corpus in map(LeRobotCorpus, sorted(found.datasets, key=str))
        }
    return FileCorpus(files) if files else None, list(datasets.values())


def is_built_in(corpus: Corpus) -> bool:
    """Those read a file in one way. Two corpora of a user's own may each take their part of it."""
    return type(corpus).__module__ == __name__
