"""Units at URLs, through fsspec, with a cache of whole files."""

import dataclasses
import errno
import functools
import glob
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stepform._core import DataError
from stepform._system.urls import (
    is_chain,
    joined,
    path_of,
    protocol,
    without_secrets,
    without_secrets_of,
    without_user,
)
from stepform.corpus._contract import Unit
from stepform.corpus._faults import FetchError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_VERSION_FIELDS = ("ETag", "etag", "sha", "oid", "blob_id", "generation", "Last-Modified", "mtime")


def is_hidden(name: str) -> bool:
    """What macOS, download caches and Spark leave beside data."""
    return name.startswith((".", "_"))


@contextmanager
def _opened(
    url: str, absent: Collection[int] = (404,)
) -> "Iterator[tuple[AbstractFileSystem, str]]":
    """The file system and the path in it. Each has its own exceptions, which become FetchError.

    Those quote the whole URL, so none is kept as a cause.
    """
    name = without_secrets(url)
    is_http = protocol(url) in ("http", "https")
    try:
        import fsspec

        options: dict[str, object] = {}  # The packages of the object stores retry by themselves.
        if is_http:
            from stepform.corpus._http import retrying_client

            options["get_client"] = retrying_client
        yield fsspec.url_to_fs(url, **({protocol(url): options} if is_chain(url) else options))
    except ImportError as error:
        raise ImportError(
            f"{name} needs the 'remote' extra, and its protocol's package: {error}"
        ) from None
    except DataError:
        raise
    except Exception as error:
        # fsspec's HTTP `info` calls every failure a missing file, with the true one as the cause.
        cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
        if (
            isinstance(cause if is_http else error, FileNotFoundError)
            or getattr(cause, "status", 0) in absent
        ):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name) from None
        reason = without_secrets_of(url, str(cause)) or type(cause).__name__
        raise FetchError(f"{name}: cannot be fetched: {reason}") from None


def read_bytes(url: str) -> bytes | None:
    """None if there is no such file. Object stores may answer 403 for that."""
    try:
        with _opened(url, absent=(403, 404)) as (file_system, path):
            return bytes(file_system.cat_file(path))
    except FileNotFoundError:
        return None


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int | None  # If the listing tells it and the version.
    version: str


def _version(info: Mapping[str, object]) -> str:
    return next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")


def entries(folder: str, is_listed: bool = False) -> list[Entry]:
    """What a folder holds. It `is_listed` if its parent said that it is there."""
    try:
        with _opened(joined(folder, "")) as (file_system, path):
            listing = file_system.ls(path, detail=True)
    except FileNotFoundError:
        if is_listed:
            raise FetchError(f"{without_secrets(folder)}: cannot be listed: it is gone") from None
        return []
    if is_listed and not listing and protocol(folder) in ("http", "https"):
        message = "lists no files: it is empty, or the server shows a page in place of its listing"
        warnings.warn(f"{without_secrets(folder)} {message}", stacklevel=2)
    found = []
    for info in listing:
        if name := info["name"].removeprefix(path.rstrip("/")).strip("/"):
            size = info.get("size") if (version := _version(info)) else None
            found.append(Entry(name, info["type"] == "directory", size, version))
    return found


def list_files(
    folder: str,
    pattern: Sequence[str] | None = None,
    is_listed: bool = False,
    is_whole: Callable[[str, Iterable[str]], bool] = lambda *_: False,
) -> list[str]:
    """The paths under `folder`, relative to it: all but hidden ones, or those of a glob's parts.

    A folder that `is_whole`, by its name and those in it, is not entered, and is listed as "NAME/".
    fsspec's own `glob` takes a folder that it fails to list for an empty one.
    """
    if pattern and not glob.has_magic(pattern[0]):
        inner = list_files(joined(folder, pattern[0]), pattern[1:]) if pattern[1:] else None
        return [pattern[0]] if inner is None else [f"{pattern[0]}/{name}" for name in inner]
    held = entries(folder, is_listed)
    if is_whole(path_of(folder), (entry.name for entry in held)):
        return [""]
    files = []
    for name, is_folder, _, _ in held:
        if is_hidden(name) or (pattern and not fnmatchcase(name, pattern[0])):
            continue
        rest = pattern and pattern[1:]
        if not is_folder:
            files += [] if rest else [name]
        elif rest or pattern is None:
            inner = list_files(joined(folder, name), rest, True, is_whole)
            files += [f"{name}/{below}" for below in inner]
    return files


def is_on_disk(unit: Unit) -> bool:
    return unit.url is None or (unit.path is not None and Path(unit.path).exists())


def measured(unit: Unit) -> Unit:
    """A remote unit, with a size and a version. The size is None if the server does not tell it."""
    if unit.size is not None:
        return unit
    try:
        with _opened(str(unit.url)) as (file_system, path):
            info = file_system.info(path)
    except FileNotFoundError:
        raise DataError(f"{unit.name}: there is no such file") from None
    return dataclasses.replace(unit, size=info.get("size"), version=unit.version or _version(info))


def local_path(unit: Unit) -> Path:
    """Where to read the unit, downloading it first if need be."""
    if is_on_disk(unit):
        return Path(unit.path or "")
    return cached(unit, functools.partial(download, unit))


def cached(unit: Unit, fetch: Callable[[Path], None]) -> Path:
    """The unit's copy, which `fetch` makes if there is none.

    Only a whole one enters the cache, which is keyed by size and version, so it cannot go stale.
    """
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("STEPFORM_CACHE") or Path(home, "stepform"))
    folder = cache / _hash(f"{without_user(str(unit.url))} {unit.size} {unit.version}")[:32]
    try:
        with _opened(str(unit.url)) as (_, path):
            whole = folder / _hash(without_user(path))
            if not whole.exists():
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(".partial", dir=cache) as private:
                    fetch(copy := Path(private, whole.name))
                    try:
                        copy.replace(whole)
                    except OSError:
                        if not whole.is_dir():  # Else another worker was faster.
                            raise
            return whole
    except FileNotFoundError:
        raise _gone(unit) from None


def download(unit: Unit, file: Path) -> None:
    try:
        with _opened(str(unit.url)) as (file_system, path):
            file.parent.mkdir(parents=True, exist_ok=True)
            file_system.get_file(path, str(file))
            if (size := file.stat().st_size) != unit.size and unit.size is not None:
                raise FetchError(f"{unit.name}: the download has {size} of its {unit.size} bytes")
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
    except FileNotFoundError:
        raise _gone(unit) from None


def _gone(unit: Unit) -> FetchError:
    """It was there when the run began."""
    return FetchError(f"{unit.name}: cannot be fetched: it is gone")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
