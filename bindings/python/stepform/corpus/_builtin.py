"""LeRobot folders, and plain files of each kind."""

import glob
import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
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
from stepform.corpus._contract import Corpus, Reader, Unit
from stepform.corpus._finding import HDF5, INFO, KINDS, PARQUET, PICKLE, ZARR, Found, Kind
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader
from stepform.corpus._recordings.names import by_numbers, numbers_in
from stepform.corpus._recordings.readers import Hdf5Reader, ZarrReader
from stepform.corpus._remote import is_hidden

_PARTITION = re.compile(r"(.*/)episode_index=(-?\d+)(?:\.0)?/")
_PLACEHOLDER = re.compile(r"(\{[^}]*\})")
_RECORDINGS = (HDF5, ZARR)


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
            keys = _remote.list_files(str(self._url), self._pattern().removeprefix("./").split("/"))
        else:
            keys = glob.glob(self._pattern(), root_dir=self._folder)  # noqa: PTH207
        for key in sorted(keys, key=lambda key: key.split("/")):
            if not is_hidden(key.rpartition("/")[2]):
                path = None if self._folder is None else f"{self._folder}/{key}"
                url = self._url and urls.joined(self._url, key)
                yield Unit(key, f"{self.label}/{key}", path=path, url=url)


@dataclass(frozen=True, repr=False)
class _Recording(Unit):
    kind: Kind = HDF5  # A Zarr folder's name need not say it.
    in_series: tuple[str, int] | None = None


class FileCorpus(Corpus):
    """Parquet, pickle, HDF5 and Zarr files, and folders and patterns of them, local or at URLs.

    A folder gives the first of those kinds that it has. `layout` is the PickleReader's.
    """

    id = "files"
    reader: Reader = ParquetReader()
    _kinds: tuple[Kind, ...] = KINDS

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._readers = {PICKLE: PickleReader(layout), HDF5: Hdf5Reader(), ZARR: ZarrReader()}
        names = [without_secrets(str(location)) for location in self._locations[:3]]
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def looked_for(self) -> str:
        suffixes = (f"*{suffix}" for kind in self._kinds for suffix in kind.value)
        return f"{', '.join(suffixes)} or {INFO}"

    def reader_for(self, unit: Unit) -> Reader:
        kind = unit.kind if isinstance(unit, _Recording) else self._kind(unit.key)
        return self.reader if kind is PARQUET else self._readers[kind]

    def _kind(self, file: str) -> Kind:
        """A file that was named is of the corpus's first kind, unless its suffix says another."""
        kind = _finding.kind_of(file)
        is_read = kind in self._kinds or (kind is PICKLE and PARQUET in self._kinds)
        return kind if kind is not None and is_read else self._kinds[0]

    def _episode_in_path(self, unit: Unit) -> tuple[str, int] | None:
        """A table that was partitioned by `episode_index` no longer has that column."""
        if isinstance(unit, _Recording):
            return unit.in_series
        found = _PARTITION.match(unquote(unit.key)) if "episode_index" in unit.key else None
        if found is None or self._kind(unit.key) is not PARQUET or abs(int(found[2])) >= 2**63:
            return None
        return found[1], int(found[2])

    def discover(self) -> list[Unit]:
        """In the order of their paths. Recordings come last, and there 2 comes before 10."""
        found = dict.fromkeys(file for place in self._locations for file in self.files_at(place))
        namesakes = Counter(
            map(without_secrets, {urls.without_user(file) for file in found if urls.is_url(file)})
        )
        # By key, so that naming a file twice reads it once.
        files = {_key(file, namesakes): file for file in found}
        kinds = {key: self._kind(file) for key, file in files.items()}
        plain = [key for key in files if kinds[key] not in _RECORDINGS]
        units = [Unit(*_fields(k, files[k])) for k in sorted(plain, key=lambda k: k.split("/"))]
        recordings = sorted(sorted(files.keys() - plain), key=by_numbers)
        return units + [
            _Recording(*_fields(key, files[key]), kind=kinds[key], in_series=number)
            for key, number in zip(recordings, numbers_in(recordings), strict=True)
        ]

    def files_at(self, location: Location) -> list[str]:
        found = _finding.search(location)
        # At a URL, the files of a LeRobot folder are files like any others.
        inside = [f for d in found.datasets if urls.is_url(d) for f in _finding.files_under(d)]
        return self._readable(Found([], found.files + inside, found.is_named), location)

    def _readable(self, found: Found, location: Location) -> list[str]:
        """Those of a folder's files that this corpus reads. The rest are often copies of them."""
        if found.is_named:
            return found.files
        # Pickles that lie beside LeRobot folders are not data.
        kinds = [k for k in self._kinds if k is PARQUET] if found.datasets else self._kinds
        held = _finding.by_kind(found.files)
        files = next(filter(None, (held[kind] for kind in kinds)), [])
        if files is held[ZARR]:
            unzipped = {without_secrets(file).rstrip("/") + ".zip" for file in files}
            files = [file for file in files if without_secrets(file) not in unzipped]
        for kind in (kind for kind in _RECORDINGS if kind in self._kinds):
            if others := set(held[kind]).difference(files):
                warnings.warn(
                    f"{without_secrets(str(location))} also holds {kind.name}, such as "
                    f"{without_secrets(min(others))}, which is not read, since it may be the same "
                    f"data: to read it, name it, or give a pattern such as **/*{kind.value[0]}",
                    stacklevel=2,
                )
        return files


def _key(file: str, namesakes: Counter[str]) -> str:
    if not urls.is_url(file):
        return _absolute(file)
    key = without_secrets(file)
    if namesakes[key] > 1:  # Only their queries tell these apart.
        return f"{key}#{hashlib.sha256(urls.without_user(file).encode()).hexdigest()[:12]}"
    return key.rstrip("/")


def _fields(key: str, file: str) -> tuple[str, str, None, str | None, str | None]:
    """A unit's key, name, size, path and URL."""
    name = without_secrets(file).rstrip("/")
    return (key, name, None, None, file) if urls.is_url(file) else (key, name, None, key, None)


class ParquetCorpus(FileCorpus):
    _kinds = (PARQUET,)


class PickleCorpus(FileCorpus):
    reader = PickleReader()
    _kinds = (PICKLE,)


class _RecordingCorpus(FileCorpus):
    """A recording's contents say what its layout is."""

    def __init__(self, paths: Location | Iterable[Location]) -> None:
        super().__init__(paths)


class Hdf5Corpus(_RecordingCorpus):
    reader = Hdf5Reader()
    _kinds = (HDF5,)


class ZarrCorpus(_RecordingCorpus):
    reader = ZarrReader()
    _kinds = (ZARR,)
