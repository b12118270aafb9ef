"""LeRobot folders, and plain Parquet and pickle files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias

from stepform._core import DataError
from stepform._system.json_files import parse_json, read_within_limit
from stepform.corpus import _remote
from stepform.corpus._contract import Corpus, Reader, Unit
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader

Location: TypeAlias = str | os.PathLike[str]

INFO = "meta/info.json"
_PARQUET = (".parquet",)
_PICKLE = (".pkl", ".pickle", ".p")


def _is_hidden(name: str) -> bool:
    """What macOS, download caches and Spark leave beside data."""
    return name.startswith((".", "_"))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> tuple[list[Path], list[str]]:
    """The LeRobot folders at or under `folder`, and the files outside them."""
    if (folder / INFO).is_file():
        return [folder], []
    datasets: list[Path] = []
    files: list[str] = []
    if (real := folder.resolve()) not in above:
        for entry in list(os.scandir(folder)):
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                inner = walk(Path(entry.path), (*above, real))
                datasets += inner[0]
                files += inner[1]
            else:
                files.append(entry.path.removeprefix("./"))
    return datasets, files


def is_lerobot_url(url: str) -> bool:
    return not _remote.suffix(url).endswith(_PARQUET + _PICKLE) and _remote.exists(
        f"{url.rstrip('/')}/{INFO}"
    )


class LeRobotCorpus(Corpus):
    """A LeRobot v2.0, v2.1 or v3 dataset, in a folder or at a URL.

    A `mirror` is a local copy of the URL's folder. It is read in its place, under the same ids.
    """

    reader = ParquetReader()

    def __init__(self, root: Location, *, mirror: Location | None = None) -> None:
        self._url = str(root).rstrip("/") if _remote.is_url(root) else None
        folder = mirror if self._url else root
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self.label = self._url or str(root)
        self.id = f"lerobot:{self._url or self._folder}"
        self._metadata: dict[str, Any] = {}

    def metadata(self, name: str) -> Any:
        if name not in self._metadata:
            try:
                if self._folder is None:
                    text = _remote.read_bytes(f"{self._url}/meta/{name}")
                else:
                    text = read_within_limit(self._folder / "meta" / name)
            except FileNotFoundError:
                return None
            self._metadata[name] = parse_json(text, f"{self.label}/meta/{name}")
        return self._metadata[name]

    def _pattern(self) -> str:
        info = self.metadata("info.json")
        if not isinstance(info, dict):
            raise DataError(f"{self.label}/{INFO}: this is missing, or not a JSON object")
        template = str(info.get("data_path") or "data/{chunk}/{file}.parquet")
        if template.startswith("/") or ".." in PurePosixPath(template).parts:
            raise DataError(
                f"{self.label}/{INFO}: data_path '{template}' leaves the dataset's folder"
            )
        return "*".join(glob.escape(part) for part in re.split(r"(?:\{[^}]*\})+", template))

    def looked_for(self) -> str:
        wanted = f"{self._pattern()}, the data_path of {INFO}"
        storage = self.metadata("info.json").get("storage_format") or "lerobot"
        if storage == "lerobot":
            return wanted
        return f"{wanted}; its storage_format is '{storage}', and only Parquet can be read"

    def discover(self) -> Iterator[Unit]:
        if self._folder is None:
            keys = _remote.glob(str(self._url), self._pattern())
        else:
            keys = glob.glob(self._pattern(), root_dir=self._folder)  # noqa: PTH207
        for key in sorted(keys, key=lambda key: key.split("/")):
            if not _is_hidden(key.rpartition("/")[2]):
                path = None if self._folder is None else f"{self._folder}/{key}"
                yield Unit(
                    key, f"{self.label}/{key}", path=path, url=self._url and f"{self._url}/{key}"
                )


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
        self.label = ", ".join(map(str, self._locations[:3])) + ", ..." * (len(self._locations) > 3)

    def looked_for(self) -> str:
        return (
            ", ".join(f"*{suffix}" for group in self._suffixes for suffix in group) + f" or {INFO}"
        )

    def reader_for(self, unit: Unit) -> Reader:
        is_pickle = _PARQUET not in self._suffixes or _remote.suffix(unit.key) in _PICKLE
        return self._pickle_reader if is_pickle else self.reader

    def discover(self) -> list[Unit]:
        units = {}  # By key, so that naming a file twice reads it once.
        for location in self._locations:
            for file in self.files_at(location):
                if _remote.is_url(file):
                    units[file] = Unit(file, url=file)
                else:
                    key = os.path.abspath(file)  # noqa: PTH100
                    units[key] = Unit(key, file, path=key)
        return [units[key] for key in sorted(units, key=lambda key: key.split("/"))]

    def files_at(self, location: Location) -> list[str]:
        if _remote.is_url(location):
            url = str(location)
            if _remote.suffix(url) in _PARQUET + _PICKLE:
                return [url]
            names = [n for n in _remote.glob(url, "**") if not any(map(_is_hidden, n.split("/")))]
            files = [f"{url.rstrip('/')}/{name}" for name in names]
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
