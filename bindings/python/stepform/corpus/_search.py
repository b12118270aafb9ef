"""Which files lie at a path, a pattern or a URL, and which of them are data.

A Zarr folder counts as one file. Its path ends with a "/".
"""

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
from stepform.corpus import _remote, _rlds
from stepform.corpus._contract import FileReader, Unit
from stepform.corpus._json_lines import JsonLinesReader
from stepform.corpus._npz import NpzReader
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader, holds_frames
from stepform.corpus._recordings import Hdf5Reader, RecordingReader
from stepform.corpus._remote import is_hidden
from stepform.corpus._zarr import ZarrReader, is_store

PARQUET, PICKLE, HDF5, ZARR = ParquetReader(), PickleReader(), Hdf5Reader(), ZarrReader()
RLDS, NPZ, JSON_LINES = _rlds.RldsReader({}, range(0)), NpzReader(), JsonLinesReader()
READERS: Sequence[FileReader] = (PARQUET, PICKLE, HDF5, ZARR, RLDS, NPZ, JSON_LINES)
Files = dict[str, FileReader | None]  # Each file's reader, if its name tells.

LEROBOT_INFO = "meta/info.json"
_BY_SUFFIX = {suffix[suffix.rindex(".") :]: r for r in READERS for suffix in r.suffixes}
_SHARD = re.compile(r"-\d+-of-\d+$")
_MOST_OPENED = 16  # Of a folder's pickles, to tell whether they are data.
_EPISODE_FILE = re.compile(
    r"((?:.*[^a-z])?(?:episode|ep|demo|traj|trajectory)[_-]?)([0-9]{1,18})(\.\w+)", re.IGNORECASE
)


class Found(NamedTuple):
    datasets: Sequence[Location]  # LeRobot folders.
    files: Files  # Those outside them.
    is_named: bool = False  # Whether the files were asked for by name, whatever their kind.

    @classmethod
    def joining(cls, parts: Sequence["Found"]) -> "Found":
        datasets = [dataset for part in parts for dataset in part.datasets]
        return cls(datasets, {file: kind for part in parts for file, kind in part.files.items()})


def reader_of(file: str) -> FileReader | None:
    suffix = urls.suffix(file)
    return _BY_SUFFIX.get(suffix) or _BY_SUFFIX.get(_SHARD.sub("-*", suffix))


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


def plain_files(location: Location, readers: Sequence[FileReader]) -> Files:
    """At a URL, the files of a LeRobot folder are files like any others."""
    found = search(location)
    if not found.is_named:
        found = Found.joining(
            [found, *(_walk_url(str(d)) for d in found.datasets if urls.is_url(d))]
        )
    return data_files(found, readers, location)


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
    return Found([], {path: reader_of(path)}, True)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Found:
    if (folder / LEROBOT_INFO).is_file():
        return Found([folder], {})
    if (real := folder.resolve()) in above:
        return Found([], {})
    entries = list(os.scandir(folder))
    if is_store(folder.name, (entry.name for entry in entries)):
        return Found([], {f"{folder}/": ZARR})
    inner, files = [], {}
    for entry in entries:
        if is_hidden(entry.name):
            continue
        # Unlike the entry's own test, this survives a loop of links.
        if not entry.is_file(follow_symlinks=False) and os.path.isdir(entry):  # noqa: PTH112
            inner.append(_walk(Path(entry.path), (*above, real)))
        else:
            files[entry.path.removeprefix("./")] = reader_of(entry.name)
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
    if is_store(urls.path_of(url)):
        return Found([], {urls.joined(url, ""): ZARR})
    if reader := reader_of(url):
        return Found([], {url: reader}, True)
    return Found([url], {}) if has_info(url) else _walk_url(url)


def has_info(url: str) -> bool:
    return _remote.read_bytes(urls.joined(url, LEROBOT_INFO)) is not None


def _walk_url(url: str, is_listed: bool = False) -> Found:
    """What lies under a folder. It `is_listed` if its parent said that it is there."""
    entries = _remote.entries(url, is_listed)
    names = [entry.name for entry in entries]
    if is_store(urls.path_of(url), names):
        return Found([], {urls.joined(url, ""): ZARR})
    if is_listed and "meta" in names and has_info(url):
        return Found([url], {})
    held = {urls.joined(url, e.name): e.is_folder for e in entries if not is_hidden(e.name)}
    files = {file: reader_of(file) for file, is_folder in held.items() if not is_folder}
    inner = [_walk_url(folder, True) for folder, is_folder in held.items() if is_folder]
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
        {file: reader for file, reader in found.files.items() if wanted.match(file)},
    )


def data_files(found: Found, readers: Sequence[FileReader], location: Location) -> Files:
    """The files to read, of those that were found. None is left out or counted twice unasked."""
    place = without_secrets(str(location))
    files = found.files if found.is_named else _of_one_kind(found, readers, place)
    if len(files) > 1:
        _refuse_copies(files, place)
        _rlds.refuse_versions([file for file in files if files[file] is RLDS], place)
    return files


def _of_one_kind(found: Found, readers: Sequence[FileReader], place: str) -> Files:
    """A second kind may be more data, or the same data converted, and nothing tells which."""
    held = {reader: files for reader in readers if (files := _files_of(reader, found))}
    if found.datasets and PARQUET in readers:
        held.setdefault(PARQUET, [])
    if len(held) > 1 and PICKLE in held and not _any_holds_frames(held[PICKLE]):
        del held[PICKLE]
    for reader in (JSON_LINES, NPZ):  # Logs and statistics lie beside data in these forms.
        if len(held) > 1 and reader in held:
            logger.info("%s: *%s files are not read beside other data", place, reader.suffixes[0])
            del held[reader]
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


def _files_of(reader: FileReader, found: Found) -> list[str]:
    """An archive counts only if its name says what it is, and it has not been unpacked."""
    files = [file for file, its in found.files.items() if its is reader]
    if reader is RLDS:  # With its metadata among them, a dataset is known to be asked for whole.
        infos = {urls.joined(urls.split(file)[0], _rlds.INFO) for file in files}
        return files + [file for file in found.files if file in infos or f"./{file}" in infos]
    if reader is not ZARR:
        return files
    paths = {urls.path_of(file): file for file in files}
    for folder in [path for path in paths if path.endswith("/")]:
        if archive := paths.pop(folder.rstrip("/") + ".zip", None):
            logger.info("%s is not read, since it has been unpacked", without_secrets(archive))
    return [f for path, f in paths.items() if path.lower().endswith((*reader.suffixes, "/"))]


def _any_holds_frames(pickles: list[str]) -> bool:
    return any(
        holds_frames(_remote.local_path(Unit(file, url=file), PICKLE.check_whole))
        if urls.is_url(file)
        else holds_frames(Path(file))
        for file in sorted(pickles)[:_MOST_OPENED]
    )


def _refuse_copies(files: Files, place: str) -> None:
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
