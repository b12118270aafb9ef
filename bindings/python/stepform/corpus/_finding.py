"""Which datasets and files lie at a path, a pattern or a URL.

A Zarr folder counts as a file. Its path is given with a "/" at the end.
"""

import enum
import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stepform._arguments import Location
from stepform._core import DataError
from stepform._system import urls
from stepform.corpus import _remote
from stepform.corpus._recordings.zarr_files import is_store
from stepform.corpus._remote import is_hidden

INFO = "meta/info.json"


class Kind(enum.Enum):
    """Each with the suffixes of its files."""

    Parquet = (".parquet",)
    pickle = (".pkl", ".pickle", ".p")
    HDF5 = (".hdf5", ".h5", ".hdf")
    Zarr = (".zarr", ".zarr.zip")


PARQUET, PICKLE, HDF5, ZARR = KINDS = tuple(Kind)
_KIND_OF = {suffix: kind for kind in KINDS for suffix in kind.value} | {".zip": ZARR}


class Found(NamedTuple):
    datasets: Sequence[Location]  # LeRobot folders.
    files: list[str]  # Those outside them.
    is_named: bool = False  # Whether the files were asked for by name, whatever their kind.


def kind_of(file: str) -> Kind | None:
    return _KIND_OF.get(urls.suffix(file)) or (ZARR if is_folder(file) else None)


def is_folder(file: str) -> bool:
    return urls.path_of(file).endswith("/")


def by_kind(files: list[str]) -> dict[Kind | None, list[str]]:
    """Among a folder's files, a zip is a store only if its name says so."""
    kinds: dict[Kind | None, list[str]] = defaultdict(list)
    for file in files:
        kind = kind_of(file)
        if kind is not ZARR or urls.path_of(file).lower().endswith((*ZARR.value, "/")):
            kinds[kind].append(file)
    return kinds


def search(location: Location) -> Found:
    if urls.is_url(location):
        url = str(location)
        return _match_url(url) if "*" in urls.path_of(url) else _walk_url(url)
    path = os.path.expanduser(location)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        return _walk(Path(path))
    if glob.has_magic(path) and not os.path.lexists(path):
        return _match(path)
    if (name := urls.without_secrets(path)) != path and not os.path.lexists(path):
        raise DataError(f"{name}: there is no such file; give a URL as text, with its two slashes")
    return Found([], [path], True)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Found:
    if (folder / INFO).is_file():
        return Found([folder], [])
    datasets: list[Location] = []
    files: list[str] = []
    if (real := folder.resolve()) not in above:
        entries = list(os.scandir(folder))
        if is_store(folder.name, (entry.name for entry in entries)):
            return Found([], [f"{folder}/"])
        for entry in entries:
            if is_hidden(entry.name):
                continue
            # Unlike the entry's own test, this survives a loop of links.
            if not entry.is_file(follow_symlinks=False) and os.path.isdir(entry):  # noqa: PTH112
                inner = _walk(Path(entry.path), (*above, real))
                datasets += inner.datasets
                files += inner.files
            else:
                files.append(entry.path.removeprefix("./"))
    return Found(datasets, files)


def _match(pattern: str) -> Found:
    """A folder that matches is searched, and so what matches inside it is passed over."""
    matches = set(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    inner = [search(path) for path in sorted(matches) if matches.isdisjoint(path.parents)]
    datasets = [dataset for found in inner for dataset in found.datasets]
    files = [file for found in inner for file in found.files]
    suffix = Path(pattern).suffix
    is_named = bool(files) and all(found.is_named for found in inner)
    return Found(datasets, files, is_named and bool(suffix) and not glob.has_magic(suffix))


def _walk_url(url: str) -> Found:
    """A server need not list a LeRobot folder's top, or a file's folder."""
    if is_store(urls.path_of(url).rstrip("/"), ()):
        return Found([], [urls.joined(url, "")])
    if urls.suffix(url) in _KIND_OF:
        return Found([], [url], True)
    if _remote.read_bytes(urls.joined(url, INFO)) is not None:
        return Found([url], [])
    names = _remote.list_files(url, is_whole=is_store)
    roots = tuple(name.removesuffix(INFO) for name in names if name.endswith(f"/{INFO}"))
    return Found(
        [urls.joined(url, root.rstrip("/")) for root in roots],
        [urls.joined(url, name) for name in names if not name.startswith(roots)],
    )


def files_under(url: Location) -> list[str]:
    return [urls.joined(str(url), name) for name in _remote.list_files(str(url))]


def _match_url(url: str) -> Found:
    """Only `*` and `**` are special, since a `?` starts the query."""
    pattern, mark, query = url.partition("?")
    folder = pattern[: pattern.rindex("/", 0, pattern.index("*"))]
    meanings = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/|\*\*|\*)", pattern.rstrip("/"))
    wanted = re.compile(
        "".join(meanings.get(part) or re.escape(part) for part in parts) + "([/?]|$)"
    )
    found = _walk_url(folder + mark + query)
    return Found(
        [dataset for dataset in found.datasets if wanted.match(str(dataset))],
        list(filter(wanted.match, found.files)),
    )
