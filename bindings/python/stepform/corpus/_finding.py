"""Which datasets and files lie at a path, a pattern or a URL, and in what order.

A folder that is one unit, as a Zarr store is, counts as a file. Its path ends with a "/".
"""

import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stepform._arguments import Location
from stepform._core import DataError
from stepform._messages import logger
from stepform._system import urls
from stepform._system.urls import without_secrets
from stepform.corpus import _remote
from stepform.corpus._container import Container
from stepform.corpus._contract import Unit
from stepform.corpus._hdf5 import HDF5
from stepform.corpus._parquet import PARQUET
from stepform.corpus._pickles import PICKLE
from stepform.corpus._remote import is_hidden
from stepform.corpus._zarr import ZARR

CONTAINERS = (PARQUET, PICKLE, HDF5, ZARR)
INFO = "meta/info.json"

_BY_SUFFIX = {suffix[suffix.rindex(".") :]: c for c in CONTAINERS for suffix in c.suffixes}
_MOST_OPENED = 16  # Of a folder's files of one kind, to tell whether that kind is data.
_DIGITS = re.compile(r"([0-9]+)")
_EPISODE_FILE = re.compile(
    r"((?:.*[^a-z])?(?:episode|ep|demo|traj|trajectory)[_-]?)([0-9]{1,18})(\.\w+)", re.IGNORECASE
)


class Found(NamedTuple):
    datasets: Sequence[Location]  # LeRobot folders.
    files: dict[str, Container | None]  # Those outside them.
    is_named: bool = False  # Whether the files were asked for by name, whatever their kind.

    @classmethod
    def joining(cls, parts: Sequence["Found"]) -> "Found":
        datasets = [dataset for part in parts for dataset in part.datasets]
        return cls(datasets, {file: kind for part in parts for file, kind in part.files.items()})


def container_of(file: str) -> Container | None:
    return _BY_SUFFIX.get(urls.suffix(file))


def by_numbers(path: str) -> list[str]:
    """A key that sorts paths with 2 before 10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts).split("/")


def numbers_in(paths: Iterable[str]) -> Iterator[tuple[str, int] | None]:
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


def search(location: Location) -> Found:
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
    return Found([], {path: container_of(path)}, True)


def _container_of_folder(folder: str, names: Sequence[str]) -> Container | None:
    return next((c for c in CONTAINERS if c.is_unit(folder.rstrip("/"), names)), None)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Found:
    if (folder / INFO).is_file():
        return Found([folder], {})
    if (real := folder.resolve()) in above:
        return Found([], {})
    entries = list(os.scandir(folder))
    if container := _container_of_folder(folder.name, [entry.name for entry in entries]):
        return Found([], {f"{folder}/": container})
    inner, files = [], {}
    for entry in entries:
        if is_hidden(entry.name):
            continue
        # Unlike the entry's own test, this survives a loop of links.
        if not entry.is_file(follow_symlinks=False) and os.path.isdir(entry):  # noqa: PTH112
            inner.append(_walk(Path(entry.path), (*above, real)))
        else:
            files[entry.path.removeprefix("./")] = container_of(entry.name)
    return Found.joining([Found([], files), *inner])


def _match(pattern: str) -> Found:
    """A folder that matches is searched, and so what matches inside it is passed over."""
    matches = set(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    inner = [search(path) for path in sorted(matches) if matches.isdisjoint(path.parents)]
    suffix = Path(pattern).suffix
    is_named = bool(inner and suffix) and not glob.has_magic(suffix)
    return Found.joining(inner)._replace(is_named=is_named and all(f.is_named for f in inner))


def _search_url(url: str) -> Found:
    """A server need not list a LeRobot folder's top, or a file's folder."""
    if container := _container_of_folder(urls.path_of(url), ()):
        return Found([], {urls.joined(url, ""): container})
    if container := container_of(url):
        return Found([], {url: container}, True)
    return Found([url], {}) if _has_info(url) else walk_url(url)


def _has_info(url: str) -> bool:
    return _remote.read_bytes(urls.joined(url, INFO)) is not None


def walk_url(url: str, is_listed: bool = False) -> Found:
    """What lies under a folder. It `is_listed` if its parent said that it is there."""
    entries = _remote.entries(url, is_listed)
    names = [entry.name for entry in entries]
    if container := _container_of_folder(urls.path_of(url), names):
        return Found([], {urls.joined(url, ""): container})
    if is_listed and "meta" in names and _has_info(url):
        return Found([url], {})
    held = {urls.joined(url, e.name): e.is_folder for e in entries if not is_hidden(e.name)}
    files = {file: container_of(file) for file, is_folder in held.items() if not is_folder}
    inner = [walk_url(folder, True) for folder, is_folder in held.items() if is_folder]
    return Found.joining([Found([], files), *inner])


def _match_url(url: str) -> Found:
    """Only `*` and `**` are special, since a `?` starts the query."""
    pattern, mark, query = url.partition("?")
    folder = pattern[: pattern.rindex("/", 0, pattern.index("*"))]
    meanings = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/|\*\*|\*)", pattern.rstrip("/"))
    wanted = re.compile(
        "".join(meanings.get(part) or re.escape(part) for part in parts) + "([/?]|$)"
    )
    found = _search_url(folder + mark + query)
    return Found(
        [dataset for dataset in found.datasets if wanted.match(str(dataset))],
        {file: container for file, container in found.files.items() if wanted.match(file)},
    )


def data_files(
    found: Found, containers: Sequence[Container], location: Location
) -> dict[str, Container | None]:
    """The files to read, of those that were found. None is left out or counted twice unasked."""
    place = without_secrets(str(location))
    files = found.files if found.is_named else _of_one_kind(found, containers, place)
    if len(files) > 1:
        _refuse_copies(files, place)
    return files


def _of_one_kind(
    found: Found, containers: Sequence[Container], place: str
) -> dict[str, Container | None]:
    """A second kind may be more data, or the same data converted, and nothing tells which."""
    held = {c: files for c in containers if (files := _files_of(c, found))}
    if found.datasets and PARQUET in containers:
        held.setdefault(PARQUET, [])
    kinds = list(held)
    if len(kinds) > 1:
        kinds = [c for c in kinds if not held[c] or _any_holds_frames(c, held[c])]
    if len(kinds) > 1:
        examples = (min(held[c] or map(str, found.datasets)) for c in kinds)
        names = (c.name if held[c] else "LeRobot" for c in kinds)
        both = (f"{n} ({without_secrets(e)})" for n, e in zip(names, examples, strict=True))
        raise DataError(
            f"{place}: this holds {' and '.join(both)}, which may be the same data: name the "
            f"files or folders to read, or give a pattern such as **/*{kinds[-1].suffixes[0]}"
        )
    return {file: container for container in kinds for file in held[container]}


def _files_of(container: Container, found: Found) -> list[str]:
    """An archive counts only if its name says what it is, and it has not been unpacked."""
    files = [file for file, its in found.files.items() if its is container]
    if not container.metadata_files:
        return files
    paths = {urls.path_of(file): file for file in files}
    for folder in [path for path in paths if path.endswith("/")]:
        if archive := paths.pop(folder.rstrip("/") + ".zip", None):
            logger.info("%s is not read, since it has been unpacked", without_secrets(archive))
    return [f for path, f in paths.items() if path.lower().endswith((*container.suffixes, "/"))]


def _any_holds_frames(container: Container, files: list[str]) -> bool:
    def local_path(file: str) -> Path:
        if not urls.is_url(file):
            return Path(file)
        return _remote.local_path(Unit(file, url=file), container.check_whole)

    some = sorted(files)[:_MOST_OPENED]
    return any(container.holds_frames(functools.partial(local_path, file)) for file in some)


def _refuse_copies(files: dict[str, Container | None], place: str) -> None:
    """robomimic, for one, keeps the same demos in demo.hdf5, low_dim.hdf5 and image.hdf5."""
    first_with: dict[bytes, str] = {}
    single_episodes = set()  # The series of files that turned out to hold one episode each.
    for file, container in files.items():
        if container is None or not container.has_fingerprints or urls.is_url(file):
            continue
        if (series := _EPISODE_FILE.sub(r"\1*\3", file)) in single_episodes:
            continue
        if not (fingerprints := container.fingerprints(Path(file))):
            single_episodes.add(series)
        for other in {first_with.setdefault(each, file) for each in fingerprints}:
            if not Path(other).samefile(file):
                raise DataError(
                    f"{place}: {' and '.join(sorted((other, file)))} hold the same episodes, "
                    "which would count twice: name the files to read"
                )
