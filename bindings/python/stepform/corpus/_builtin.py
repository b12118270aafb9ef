"""The built-in corpora: LeRobot datasets, and plain files."""

import copy
import fnmatch
import glob
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from stepform._arguments import Location
from stepform._core import DataError, lerobot_files
from stepform._messages import printable
from stepform._system import urls
from stepform._system.json_files import Json
from stepform._system.urls import without_secrets
from stepform.corpus import _remote, _rlds, _search
from stepform.corpus._contract import Corpus, FileReader, Reader, Unit, no_splits
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader
from stepform.corpus._recordings import Hdf5Reader
from stepform.corpus._remote import is_hidden
from stepform.corpus._search import HDF5, LEROBOT_INFO, PARQUET, PICKLE, READERS, RLDS, Files

_DIGITS = re.compile(r"([0-9]+)")
# The table's folder, any other partitions, and the episode's.
_PARTITION = re.compile(r"(.*?/)(?:[^/=]+=[^/]*/)*episode_index=(-?\d+)(?:\.0)?/")
_PLACEHOLDER = re.compile(r"(\{[^}]*\})")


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
            self._metadata[name] = _remote.json_at(
                urls.joined(str(self._url), f"meta/{name}")
                if self._folder is None
                else f"{self._folder}/meta/{name}"
            )
        return self._metadata[name]

    def _template(self) -> str:
        info = self.metadata("info.json")
        if not isinstance(info, dict):
            raise DataError(f"{self.label}/{LEROBOT_INFO}: this is missing, or not a JSON object")
        return printable(info.get("data_path") or "")

    def _pattern(self) -> str:
        return lerobot_files(self._template(), printable(f"{self.label}/{LEROBOT_INFO}"))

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
        wanted = f"{self._pattern()}, the data_path of {LEROBOT_INFO}"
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
    reader: Reader = PARQUET  # A folder's name need not say it.
    in_series: tuple[str, int | None] | None = None


class FileCorpus(Corpus):
    """Files of any built-in kind, and folders and patterns of them, local or at URLs.

    A folder must hold data of just one kind. `layout` is the PickleReader's.
    """

    id = "files"
    reader: Reader = PARQUET
    _kinds = READERS
    _found: Files | None = None  # If the paths have been searched already.
    _split: str | None = None
    _accepted: Collection[str] = ()

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._readers = {PARQUET.file_kind: self.reader, PICKLE.file_kind: PickleReader(layout)}
        names = [without_secrets(str(location)) for location in self._locations[:3]]
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def _of_split(self, split: str | None, accepted: Collection[str]) -> Corpus:
        other = copy.copy(self)
        other._split, other._accepted = split, accepted
        other._readers = self._readers | {HDF5.file_kind: Hdf5Reader(split)}
        return other

    def looked_for(self) -> str:
        suffixes = (f"*{suffix}" for reader in self._kinds for suffix in reader.suffixes)
        return f"{', '.join(suffixes)} or {LEROBOT_INFO}"

    def reader_for(self, unit: Unit) -> Reader:
        if isinstance(unit, _File):
            return unit.reader
        kind = self._kind(_search.reader_of(unit.key))
        return self._readers.get(kind.file_kind, kind)

    def _kind(self, reader: FileReader | None) -> FileReader:
        """A file that was named is of the corpus's first kind, unless its suffix says another."""
        is_read = reader in self._kinds or (reader is PICKLE and PARQUET in self._kinds)
        return reader if reader and is_read else self._kinds[0]

    def _episode_in_path(self, unit: Unit) -> tuple[str, int | None] | None:
        """A table that was partitioned by `episode_index` no longer has that column."""
        found = _PARTITION.match(unquote(unit.key)) if "episode_index" in unit.key else None
        if found and isinstance(self.reader_for(unit), ParquetReader):
            return (found[1], int(found[2])) if abs(int(found[2])) < 2**63 else None
        return unit.in_series if isinstance(unit, _File) else None

    def discover(self) -> list[Unit]:
        """In the order of their paths, where 2 comes before 10. Tables and pickles come first."""
        found = self._found or {
            file: reader
            for location in self._locations
            for file, reader in _search.plain_files(location, self._kinds).items()
        }
        namesakes = Counter(
            map(without_secrets, {*map(urls.without_user, filter(urls.is_url, found))})
        )
        # By key, so that naming a file twice reads it once.
        files = {_key(file, namesakes): (file, self._kind(r)) for file, r in found.items()}
        keys = sorted(
            files, key=lambda k: (files[k][1] not in (PARQUET, PICKLE), _by_numbers(k), k)
        )
        units: list[Unit] = []
        shards: dict[str, dict[str, str]] = defaultdict(dict)  # Their keys, by folder and name.
        for key, in_series in zip(keys, _search.numbers_in(keys), strict=True):
            file, kind = files[key]
            if kind is RLDS:
                shards[urls.split(key)[0]][urls.split(file)[1]] = key
            elif self._split is None or kind is HDF5:
                units.append(_unit(key, file, self._readers.get(kind.file_kind, kind), in_series))
            else:
                raise no_splits(file)
        for series, own in shards.items():
            folder = urls.split(files[min(own.values())][0])[0]
            readers = _rlds.shard_readers(folder, own, self._split, self._accepted)
            read = ((own[name], reader) for name, reader in readers.items() if name in own)
            units += [_unit(key, files[key][0], reader, (series, None)) for key, reader in read]
        return units


def _by_numbers(path: str) -> list[str]:
    """A key that sorts paths with 2 before 10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts).split("/")


def _absolute(path: str) -> str:
    """After a link, ".." is the parent of the link's target."""
    if ".." in path:
        folder, name = os.path.split(path)
        plain, real = os.path.abspath(folder), os.path.realpath(folder)  # noqa: PTH100
        if os.path.realpath(plain) != real:
            return str(Path(real, name))
    return os.path.abspath(path)  # noqa: PTH100


def _key(file: str, namesakes: Counter[str]) -> str:
    if not urls.is_url(file):
        return _absolute(file)
    key = without_secrets(file)
    if namesakes[key] > 1:  # Only their queries tell these apart.
        return f"{key}#{hashlib.sha256(urls.without_user(file).encode()).hexdigest()[:12]}"
    return key.rstrip("/")


def _unit(key: str, file: str, reader: Reader, in_series: tuple[str, int | None] | None) -> Unit:
    path, url = (None, file) if urls.is_url(file) else (key, None)
    name = without_secrets(file).rstrip("/")
    return _File(key, name, path=path, url=url, reader=reader, in_series=in_series)


class ParquetCorpus(FileCorpus):
    """Parquet files alone. A file that is named may have any suffix."""

    _kinds = (PARQUET,)


class PickleCorpus(FileCorpus):
    """Pickles alone. A file that is named may have any suffix."""

    reader, _kinds = PICKLE, (PICKLE,)


class Hdf5Corpus(FileCorpus):
    """HDF5 files alone. A file that is named may have any suffix."""

    reader, _kinds = HDF5, (HDF5,)


class ZarrCorpus(FileCorpus):
    """Zarr stores alone. A folder or a zip that is named may have any suffix."""

    reader, _kinds = _search.ZARR, (_search.ZARR,)


class JsonLinesCorpus(FileCorpus):
    """JSON Lines alone. A file that is named may have any suffix."""

    reader, _kinds = _search.JSON_LINES, (_search.JSON_LINES,)


def corpora_at(
    locations: Iterable[Location], split: str | None, accepted: Collection[str]
) -> tuple[Corpus | None, list[Corpus]]:
    """The plain files at some paths, patterns and URLs, and the LeRobot folders."""
    files: Files = {}
    datasets: dict[str, LeRobotCorpus] = {}
    for location in locations:
        found = _search.search(location)
        own = _search.data_files(found, READERS, location)
        if not own and not found.datasets:
            none = FileCorpus(location)
            raise DataError(f"{none.label}: found nothing to read, looking for {none.looked_for()}")
        files |= own
        datasets |= {c.id: c for c in map(LeRobotCorpus, sorted(found.datasets, key=str))}
    plain = FileCorpus(files)
    plain._found = files
    folders = [dataset._of_split(split, accepted) for dataset in datasets.values()]
    return plain._of_split(split, accepted) if files else None, folders


def dataset_around(folder: str) -> LeRobotCorpus | None:
    """The LeRobot dataset that keeps its data files in this folder, if any.

    A server is asked only if the URL has LeRobot's usual layout.
    """
    if urls.is_url(folder):
        path, mark, query = folder.partition("?")
        root = path.rpartition("/data/chunk-")[0]
        return LeRobotCorpus(url) if root and _search.has_info(url := root + mark + query) else None
    for inner in (Path(folder), Path(folder).resolve()):
        for above in (inner, *inner.parents):
            if (above / LEROBOT_INFO).is_file():
                dataset = LeRobotCorpus(above)
                if fnmatch.fnmatch(inner.relative_to(above), str(Path(dataset._pattern()).parent)):
                    return dataset
    return None


def is_built_in(corpus: Corpus) -> bool:
    """Those read a file in one way. Two corpora of a user's own may each take their part of it."""
    return type(corpus).__module__ == __name__
