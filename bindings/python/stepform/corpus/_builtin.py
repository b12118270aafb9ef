"""The built-in corpora, and which of their files lie at a path, a pattern or a URL.

A Zarr folder counts as one file. Its path ends with a "/".
"""

import fnmatch
import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from stepform._arguments import Location
from stepform._core import DataError, lerobot_files
from stepform._messages import logger, printable
from stepform._system import urls
from stepform._system.json_files import Json, parse_json, read_within_limit
from stepform._system.urls import without_secrets
from stepform.corpus import _remote
from stepform.corpus._contract import Corpus, FileReader, Reader, Unit
from stepform.corpus._hdf5 import Hdf5Reader
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader, holds_frames
from stepform.corpus._recordings import RecordingReader
from stepform.corpus._remote import is_hidden
from stepform.corpus._zarr import ZarrReader, is_store

READERS: Sequence[FileReader] = (ParquetReader(), PickleReader(), Hdf5Reader(), ZarrReader())
_PARQUET, _PICKLE, _HDF5, _ZARR = READERS
_BY_SUFFIX = {suffix[suffix.rindex(".") :]: r for r in READERS for suffix in r.suffixes}
_Files = dict[str, FileReader | None]  # Each file's reader, if its name tells.

_INFO = "meta/info.json"
_MOST_OPENED = 16  # Of a folder's pickles, to tell whether they are data.
_DIGITS = re.compile(r"([0-9]+)")
_EPISODE_FILE = re.compile(
    r"((?:.*[^a-z])?(?:episode|ep|demo|traj|trajectory)[_-]?)([0-9]{1,18})(\.\w+)", re.IGNORECASE
)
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
            raise DataError(f"{self.label}/{_INFO}: this is missing, or not a JSON object")
        return printable(info.get("data_path") or "")

    def _pattern(self) -> str:
        return lerobot_files(self._template(), printable(f"{self.label}/{_INFO}"))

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
        wanted = f"{self._pattern()}, the data_path of {_INFO}"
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
    kind: str = ""  # A folder's name need not say it.
    in_series: tuple[str, int] | None = None


class FileCorpus(Corpus):
    """Parquet, pickle, HDF5 and Zarr files, and folders and patterns of them, local or at URLs.

    A folder must hold data of just one of those kinds. `layout` is the PickleReader's.
    """

    id = "files"
    reader: Reader = _PARQUET
    _kinds = READERS
    _found: _Files | None = None  # If the paths have been searched already.

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._readers: dict[str, Reader] = {reader.file_kind: reader for reader in READERS}
        self._readers |= {_PARQUET.file_kind: self.reader, _PICKLE.file_kind: PickleReader(layout)}
        names = [without_secrets(str(location)) for location in self._locations[:3]]
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def looked_for(self) -> str:
        suffixes = (f"*{suffix}" for reader in self._kinds for suffix in reader.suffixes)
        return f"{', '.join(suffixes)} or {_INFO}"

    def reader_for(self, unit: Unit) -> Reader:
        kind = unit.kind if isinstance(unit, _File) else self._kind(_reader_of(unit.key))
        return self._readers[kind]

    def _kind(self, reader: FileReader | None) -> str:
        """A file that was named is of the corpus's first kind, unless its suffix says another."""
        is_read = reader in self._kinds or (reader is _PICKLE and _PARQUET in self._kinds)
        return (reader if reader and is_read else self._kinds[0]).file_kind

    def _episode_in_path(self, unit: Unit) -> tuple[str, int] | None:
        """A table that was partitioned by `episode_index` no longer has that column."""
        found = _PARTITION.match(unquote(unit.key)) if "episode_index" in unit.key else None
        if found and isinstance(self.reader_for(unit), ParquetReader):
            return (found[1], int(found[2])) if abs(int(found[2])) < 2**63 else None
        return unit.in_series if isinstance(unit, _File) else None

    def discover(self) -> list[Unit]:
        """In the order of their paths, where 2 comes before 10. Tables and pickles come first."""
        found = self._found or {f: r for at in self._locations for f, r in self._at(at).items()}
        remote = {urls.without_user(file) for file in found if urls.is_url(file)}
        namesakes = Counter(map(without_secrets, remote))
        # By key, so that naming a file twice reads it once.
        files = {_key(file, namesakes): (file, self._kind(r)) for file, r in found.items()}
        first = (_PARQUET.file_kind, _PICKLE.file_kind)
        keys = sorted(files, key=lambda key: (files[key][1] not in first, _by_numbers(key), key))
        return [_unit(k, *files[k], n) for k, n in zip(keys, _numbers_in(keys), strict=True)]

    def _at(self, location: Location) -> _Files:
        found = _search(location)
        if not found.is_named:
            # At a URL, the files of a LeRobot folder are files like any others.
            inside = [_walk_url(str(d)) for d in found.datasets if urls.is_url(d)]
            found = _Found.joining([found, *inside])
        return _data_files(found, self._kinds, location)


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


def _unit(key: str, file: str, kind: str, in_series: tuple[str, int] | None) -> Unit:
    path, url = (None, file) if urls.is_url(file) else (key, None)
    name = without_secrets(file).rstrip("/")
    return _File(key, name, path=path, url=url, kind=kind, in_series=in_series)


class ParquetCorpus(FileCorpus):
    """Parquet files alone. A file that is named may have any suffix."""

    _kinds = (_PARQUET,)


class PickleCorpus(FileCorpus):
    """Pickles alone. A file that is named may have any suffix."""

    reader, _kinds = _PICKLE, (_PICKLE,)


class Hdf5Corpus(FileCorpus):
    """HDF5 files alone. A file that is named may have any suffix."""

    reader, _kinds = _HDF5, (_HDF5,)


class ZarrCorpus(FileCorpus):
    """Zarr stores alone. A folder or a zip that is named may have any suffix."""

    reader, _kinds = _ZARR, (_ZARR,)


def corpora_at(locations: Iterable[Location]) -> tuple[FileCorpus | None, list[LeRobotCorpus]]:
    """The plain files at some paths, patterns and URLs, and the LeRobot folders."""
    files: _Files = {}
    datasets: dict[str, LeRobotCorpus] = {}
    for location in locations:
        found = _search(location)
        own = _data_files(found, READERS, location)
        if not own and not found.datasets:
            none = FileCorpus(location)
            raise DataError(f"{none.label}: found nothing to read, looking for {none.looked_for()}")
        files |= own
        datasets |= {c.id: c for c in map(LeRobotCorpus, sorted(found.datasets, key=str))}
    plain = FileCorpus(files)
    plain._found = files
    return plain if files else None, list(datasets.values())


def dataset_around(folder: str) -> LeRobotCorpus | None:
    """The LeRobot dataset that keeps its data files in this folder, if any.

    A server is asked only if the URL has LeRobot's usual layout.
    """
    if urls.is_url(folder):
        path, mark, query = folder.partition("?")
        root = path.rpartition("/data/chunk-")[0]
        return LeRobotCorpus(url) if root and _has_info(url := root + mark + query) else None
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


class _Found(NamedTuple):
    datasets: Sequence[Location]  # LeRobot folders.
    files: _Files  # Those outside them.
    is_named: bool = False  # Whether the files were asked for by name, whatever their kind.

    @classmethod
    def joining(cls, parts: Sequence["_Found"]) -> "_Found":
        datasets = [dataset for part in parts for dataset in part.datasets]
        return cls(datasets, {file: kind for part in parts for file, kind in part.files.items()})


def _reader_of(file: str) -> FileReader | None:
    return _BY_SUFFIX.get(urls.suffix(file))


def _by_numbers(path: str) -> list[str]:
    """A key that sorts paths with 2 before 10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts).split("/")


def _numbers_in(paths: Iterable[str]) -> Iterator[tuple[str, int] | None]:
    """For each path that names an episode, the series that shares its numbering, and its number.

    The paths of a series differ only in that number, which none of them repeats.
    """
    taken: Counter[tuple[str, int]] = Counter()
    for path in paths:
        if (found := _EPISODE_FILE.fullmatch(path)) is None:
            yield None
            continue
        series, number = f"{found[1]}*{found[3]}", int(found[2])
        yield f"{series} {taken[series, number]}", number
        taken[series, number] += 1


def _search(location: Location) -> _Found:
    if urls.is_url(location):
        url = str(location)
        return _match_url(url) if "*" in urls.path_of(url) else _search_url(url)
    path = os.path.expanduser(location)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        return _walk(Path(path))
    if glob.has_magic(path) and not os.path.lexists(path):
        return _match(path)
    if (name := without_secrets(path)) != path and not os.path.lexists(path):
        raise DataError(f"{name}: there is no such file; give a URL as text, with its two slashes")
    return _Found([], {path: _reader_of(path)}, True)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> _Found:
    if (folder / _INFO).is_file():
        return _Found([folder], {})
    if (real := folder.resolve()) in above:
        return _Found([], {})
    entries = list(os.scandir(folder))
    if is_store(folder.name, (entry.name for entry in entries)):
        return _Found([], {f"{folder}/": _ZARR})
    inner, files = [], {}
    for entry in entries:
        if is_hidden(entry.name):
            continue
        # Unlike the entry's own test, this survives a loop of links.
        if not entry.is_file(follow_symlinks=False) and os.path.isdir(entry):  # noqa: PTH112
            inner.append(_walk(Path(entry.path), (*above, real)))
        else:
            files[entry.path.removeprefix("./")] = _reader_of(entry.name)
    return _Found.joining([_Found([], files), *inner])


def _match(pattern: str) -> _Found:
    """A folder that matches is searched, and so what matches inside it is passed over."""
    matches = set(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    inner = [_search(path) for path in sorted(matches) if matches.isdisjoint(path.parents)]
    suffix = Path(pattern).suffix
    is_named = bool(inner and suffix) and not glob.has_magic(suffix)
    return _Found.joining(inner)._replace(is_named=is_named and all(f.is_named for f in inner))


def _search_url(url: str) -> _Found:
    """A server need not list a LeRobot folder's top, or a file's folder."""
    if is_store(urls.path_of(url)):
        return _Found([], {urls.joined(url, ""): _ZARR})
    if reader := _reader_of(url):
        return _Found([], {url: reader}, True)
    return _Found([url], {}) if _has_info(url) else _walk_url(url)


def _has_info(url: str) -> bool:
    return _remote.read_bytes(urls.joined(url, _INFO)) is not None


def _walk_url(url: str, is_listed: bool = False) -> _Found:
    """What lies under a folder. It `is_listed` if its parent said that it is there."""
    entries = _remote.entries(url, is_listed)
    names = [entry.name for entry in entries]
    if is_store(urls.path_of(url), names):
        return _Found([], {urls.joined(url, ""): _ZARR})
    if is_listed and "meta" in names and _has_info(url):
        return _Found([url], {})
    held = {urls.joined(url, e.name): e.is_folder for e in entries if not is_hidden(e.name)}
    files = {file: _reader_of(file) for file, is_folder in held.items() if not is_folder}
    inner = [_walk_url(folder, True) for folder, is_folder in held.items() if is_folder]
    return _Found.joining([_Found([], files), *inner])


def _match_url(url: str) -> _Found:
    """Only `*` and `**` are special, since a `?` starts the query."""
    pattern, mark, query = url.partition("?")
    folder = pattern[: pattern.rindex("/", 0, pattern.index("*"))]
    meanings = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/|\*\*|\*)", pattern.rstrip("/"))
    wanted = re.compile(
        "".join(meanings.get(part) or re.escape(part) for part in parts) + "([/?]|$)"
    )
    found = _search_url(folder + mark + query)
    return _Found(
        [dataset for dataset in found.datasets if wanted.match(str(dataset))],
        {file: reader for file, reader in found.files.items() if wanted.match(file)},
    )


def _data_files(found: _Found, readers: Sequence[FileReader], location: Location) -> _Files:
    """The files to read, of those that were found. None is left out or counted twice unasked."""
    place = without_secrets(str(location))
    files = found.files if found.is_named else _of_one_kind(found, readers, place)
    if len(files) > 1:
        _refuse_copies(files, place)
    return files


def _of_one_kind(found: _Found, readers: Sequence[FileReader], place: str) -> _Files:
    """A second kind may be more data, or the same data converted, and nothing tells which."""
    held = {reader: files for reader in readers if (files := _files_of(reader, found))}
    if found.datasets and _PARQUET in readers:
        held.setdefault(_PARQUET, [])
    if len(held) > 1 and _PICKLE in held and not _any_holds_frames(held[_PICKLE]):
        del held[_PICKLE]
    if len(held) > 1:
        kinds = " and ".join(
            f"{reader.file_kind if files else 'LeRobot'} "
            f"({without_secrets(min(files or map(str, found.datasets)))})"
            for reader, files in held.items()
        )
        raise DataError(
            f"{place}: this holds {kinds}, which may be the same data: name the files or folders "
            f"to read, or give a pattern such as **/*{list(held)[-1].suffixes[0]}"
        )
    return {file: reader for reader, files in held.items() for file in files}


def _files_of(reader: FileReader, found: _Found) -> list[str]:
    """An archive counts only if its name says what it is, and it has not been unpacked."""
    files = [file for file, its in found.files.items() if its is reader]
    if reader is not _ZARR:
        return files
    paths = {urls.path_of(file): file for file in files}
    for folder in [path for path in paths if path.endswith("/")]:
        if archive := paths.pop(folder.rstrip("/") + ".zip", None):
            logger.info("%s is not read, since it has been unpacked", without_secrets(archive))
    return [f for path, f in paths.items() if path.lower().endswith((*reader.suffixes, "/"))]


def _any_holds_frames(pickles: list[str]) -> bool:
    return any(
        holds_frames(_remote.local_path(Unit(file, url=file), _PICKLE.check_whole))
        if urls.is_url(file)
        else holds_frames(Path(file))
        for file in sorted(pickles)[:_MOST_OPENED]
    )


def _refuse_copies(files: _Files, place: str) -> None:
    """robomimic, for one, keeps the same demos in demo.hdf5, low_dim.hdf5 and image.hdf5."""
    first_with: dict[bytes, str] = {}
    single_episodes = set()  # The series of files that turned out to hold one episode each.
    for file, reader in files.items():
        if not isinstance(reader, RecordingReader) or urls.is_url(file):
            continue
        if (series := _EPISODE_FILE.sub(r"\1*\3", file)) in single_episodes:
            continue
        if not (fingerprints := reader.fingerprints(Path(file))):
            single_episodes.add(series)
        for other in {first_with.setdefault(each, file) for each in fingerprints}:
            if not Path(other).samefile(file):
                raise DataError(
                    f"{place}: {' and '.join(sorted((other, file)))} hold the same episodes, "
                    "which would count twice: name the files to read"
                )
