"""LeRobot folders, and plain Parquet and pickle files."""

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from stepform._core import DataError, lerobot_files
from stepform._specs.reading import Location
from stepform._specs.spelling import printable
from stepform._system.json_files import Json, parse_json, read_within_limit
from stepform.corpus import _remote
from stepform.corpus._contract import Corpus, Reader, Unit, without_secrets
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader
from stepform.corpus._remote import is_hidden

INFO = "meta/info.json"
_PARQUET = (".parquet",)
_PICKLE = (".pkl", ".pickle", ".p")
_PARTITION = re.compile(r"(.*/)episode_index=(-?\d+)(?:\.0)?/")
_PLACEHOLDER = re.compile(r"(\{[^}]*\})")


def walk(folder: Path, above: tuple[Path, ...] = ()) -> tuple[list[Path], list[str]]:
    """The LeRobot folders at or under `folder`, and the files outside them."""
    if (folder / INFO).is_file():
        return [folder], []
    datasets: list[Path] = []
    files: list[str] = []
    if (real := folder.resolve()) not in above:
        for entry in list(os.scandir(folder)):
            if is_hidden(entry.name):
                continue
            # Unlike the entry's own test, this survives a loop of links.
            if not entry.is_file(follow_symlinks=False) and os.path.isdir(entry):  # noqa: PTH112
                inner = walk(Path(entry.path), (*above, real))
                datasets += inner[0]
                files += inner[1]
            else:
                files.append(entry.path.removeprefix("./"))
    return datasets, files


def walk_url(url: str) -> tuple[list[str], list[str]]:
    """The same, at a URL. A server need not list a LeRobot folder's top, or a file's folder."""
    if _remote.suffix(url) in _PARQUET + _PICKLE:
        return [], [url]
    if _remote.read_bytes(_remote.joined(url, INFO)) is not None:
        return [url], []
    names = _remote.list_files(url)
    roots = tuple(name.removesuffix(INFO) for name in names if name.endswith(f"/{INFO}"))
    return (
        [_remote.joined(url, root.rstrip("/")) for root in roots],
        [_remote.joined(url, name) for name in names if not name.startswith(roots)],
    )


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
        self._url = str(root).rstrip("/") if _remote.is_url(root) else None
        folder = mirror if self._url else root
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self.label = without_secrets(str(root)).rstrip("/") if self._url else str(root)
        self.id = f"lerobot:{self.label if self._url else self._folder}"
        self._metadata: dict[str, Json] = {}

    def metadata(self, name: str) -> Json:
        if name not in self._metadata:
            if self._folder is None:
                text = _remote.read_bytes(_remote.joined(str(self._url), f"meta/{name}"))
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
                url = self._url and _remote.joined(self._url, key)
                yield Unit(key, f"{self.label}/{key}", path=path, url=url)


class FileCorpus(Corpus):
    """Parquet and pickle files, and folders of them, local or at URLs, in the order of their paths.

    A folder that has Parquet files is not searched for pickles. `layout` is the PickleReader's.
    """

    id = "files"
    reader: Reader = ParquetReader()
    _suffixes: tuple[tuple[str, ...], ...] = (_PARQUET, _PICKLE)

    def __init__(
        self,
        paths: Location | Iterable[Location],
        *,
        layout: Literal["frames", "episodes"] | None = None,
    ) -> None:
        self._locations = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self._pickle_reader = PickleReader(layout)
        names = [without_secrets(str(location)) for location in self._locations[:3]]
        self.label = ", ".join(names) + ", ..." * (len(self._locations) > 3)

    def looked_for(self) -> str:
        return (
            ", ".join(f"*{suffix}" for group in self._suffixes for suffix in group) + f" or {INFO}"
        )

    def reader_for(self, unit: Unit) -> Reader:
        return self._pickle_reader if self._is_pickle(unit) else self.reader

    def _is_pickle(self, unit: Unit) -> bool:
        return _PARQUET not in self._suffixes or _remote.suffix(unit.key) in _PICKLE

    def _episode_in_path(self, unit: Unit) -> tuple[str, int] | None:
        """A table that was partitioned by `episode_index` no longer has that column."""
        found = _PARTITION.match(unquote(unit.key)) if "episode_index" in unit.key else None
        if found is None or self._is_pickle(unit) or abs(int(found[2])) >= 2**63:
            return None
        return found[1], int(found[2])

    def discover(self) -> list[Unit]:
        # By key, so that naming a file twice reads it once.
        files = dict.fromkeys(file for place in self._locations for file in self.files_at(place))
        namesakes = Counter(map(without_secrets, filter(_remote.is_url, files)))
        units = {}
        for file in files:
            if _remote.is_url(file):
                key = without_secrets(file)
                if namesakes[key] > 1:  # Only their queries tell these apart.
                    key += "#" + hashlib.sha256(file.encode()).hexdigest()[:12]
                units[key] = Unit(key, url=file)
            else:
                key = _absolute(file)
                units[key] = Unit(key, file, path=key)
        return [units[key] for key in sorted(units, key=lambda key: key.split("/"))]

    def files_at(self, location: Location) -> list[str]:
        if _remote.is_url(location):
            url = str(location)
            if _remote.suffix(url) in _PARQUET + _PICKLE:
                return [url]
            files = [_remote.joined(url, name) for name in _remote.list_files(url)]
        elif os.path.isdir(path := os.path.expanduser(location)):  # noqa: PTH111, PTH112
            files = walk(Path(path))[1]
        else:
            return [path]
        return self._readable(files)

    def _readable(self, files: list[str]) -> list[str]:
        """Those of a folder's files that this corpus reads."""
        groups = (
            [file for file in files if _remote.suffix(file) in group] for group in self._suffixes
        )
        return next(filter(None, groups), [])


class ParquetCorpus(FileCorpus):
    _suffixes = (_PARQUET,)


class PickleCorpus(FileCorpus):
    reader = PickleReader()
    _suffixes = (_PICKLE,)
