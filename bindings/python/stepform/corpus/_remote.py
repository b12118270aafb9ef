"""Files at URLs, through fsspec, with a cache of those that are known to be whole and current."""

import dataclasses
import errno
import glob
import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from stepform._core import DataError
from stepform._system import urls
from stepform._system.json_files import Json, parse_json, read_within_limit
from stepform._system.urls import joined, without_secrets, without_user
from stepform.corpus import _faults
from stepform.corpus._contract import Unit
from stepform.corpus._faults import FetchError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# Raises if a file was cut short. None is for a kind of file that cannot tell.
Check: TypeAlias = Callable[[Path], None] | None

_VERSION_FIELDS = ("ETag", "etag", "sha", "oid", "blob_id", "generation", "Last-Modified", "mtime")
_HASHED = "contents-sha256:"  # Begins the version of a file whose server tells none.


def is_hidden(name: str) -> bool:
    """What macOS, download caches and Spark leave beside data."""
    return name.startswith((".", "_"))


def _is_http(url: str) -> bool:
    return urls.protocol(url) in ("http", "https")


def _file_system(url: str, is_metadata: bool) -> "tuple[AbstractFileSystem, str]":
    try:
        import fsspec

        options: dict[str, object] = {}  # The packages of the object stores retry by themselves.
        if _is_http(url):
            from stepform.corpus._http import metadata_client, retrying_client

            if urls.is_chain(url):
                options[urls.protocol(url)] = {"get_client": retrying_client}
            else:
                options["get_client"] = metadata_client if is_metadata else retrying_client
        file_system, path = fsspec.url_to_fs(url, **options)
        return file_system, path
    except ImportError as error:
        raise ImportError(
            f"{without_secrets(url)} needs the 'remote' extra, and its protocol's package: {error}"
        ) from None


@contextmanager
def _opened(
    url: str, absent: Collection[int] = (404,), is_metadata: bool = False
) -> "Iterator[tuple[AbstractFileSystem, str]]":
    """The file system and the path in it. Each has its own exceptions, which become FetchError.

    Those quote the whole URL, so none is kept as a cause.
    """
    try:
        yield _file_system(url, is_metadata)
    except (DataError, ImportError):
        raise
    except Exception as error:
        name = without_secrets(url)
        # fsspec's HTTP `info` calls every failure a missing file, with the true one as the cause.
        cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
        if (
            isinstance(cause if _is_http(url) else error, FileNotFoundError)
            or getattr(cause, "status", 0) in absent
        ):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name) from None
        reason = urls.without_secrets_of(url, str(cause)) or type(cause).__name__
        raise FetchError(f"{name}: cannot be fetched: {reason}") from None


def read_bytes(url: str) -> bytes | None:
    """None if there is no such file. Object stores may answer 403 for that."""
    try:
        with _opened(url, absent=(403, 404), is_metadata=True) as (file_system, path):
            return bytes(file_system.cat_file(path))
    except FileNotFoundError:
        return None


def json_at(file: str) -> Json:
    """The contents of a JSON file at a path or a URL. None if there is no such file."""
    if urls.is_url(file):
        text = read_bytes(file)
    else:
        text = read_within_limit(Path(file)) if Path(file).exists() else None
    return None if text is None else parse_json(text, without_secrets(file))


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int | None = None  # If the listing tells it and the version.
    version: str = ""


def _version(info: Mapping[str, object]) -> str:
    return next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")


def entries(folder: str, is_listed: bool = False) -> list[Entry]:
    """What a folder holds. It `is_listed` if its parent said that it is there."""
    try:
        with _opened(joined(folder, ""), is_metadata=True) as (file_system, path):
            if _is_http(folder) and not urls.is_chain(folder):
                return _on_page(file_system.cat_file(path).decode(errors="replace"), folder)
            listing = file_system.ls(path, detail=True)
    except FileNotFoundError:
        if is_listed:
            raise FetchError(f"{without_secrets(folder)}: cannot be listed: it is gone") from None
        return []
    found = []
    for info in listing:
        if name := info["name"].removeprefix(path.rstrip("/")).strip("/"):
            size = info.get("size") if (version := _version(info)) else None
            found.append(Entry(name, info["type"] == "directory", size, version))
    return found


def _on_page(page: str, folder: str) -> list[Entry]:
    from stepform.corpus import _http

    names = _http.names_in(page, without_secrets(joined(folder, "")))
    if not _http.is_titled_as_listing(page) and (
        not names or read_bytes(joined(folder, "index.html")) is not None
    ):
        raise FetchError(
            f"{without_secrets(folder)}: the server shows a page in place of this folder's "
            "listing, so files may be hidden: name the files, or remove its index.html"
        )
    return [Entry(name.rstrip("/"), name.endswith("/")) for name in names]


def matching(folder: str, pattern: Sequence[str], is_listed: bool = False) -> list[str]:
    """The paths under `folder`, relative to it, that match the parts of a glob.

    fsspec's own `glob` takes a folder that it fails to list for an empty one.
    """
    first, *rest = pattern
    if is_magic := glob.has_magic(first):
        held = [e.name for e in entries(folder, is_listed) if e.is_folder == bool(rest)]
        names = [name for name in held if fnmatchcase(name, first) and not is_hidden(name)]
    else:
        names = [first]
    if not rest:
        return names
    return [f"{n}/{below}" for n in names for below in matching(joined(folder, n), rest, is_magic)]


def measured(unit: Unit, check: Check = None) -> Unit:
    """The unit with a version, and with a size if the server tells it.

    Where the server tells no version, the file is fetched now, and its hash is the version.
    """
    try:
        with _opened(str(unit.url)) as (file_system, path):
            info = file_system.info(path)
    except FileNotFoundError:
        raise DataError(f"{unit.name}: there is no such file") from None
    unit = dataclasses.replace(unit, size=info.get("size"), version=unit.version or _version(info))
    if unit.version:
        return unit
    with _staging(unit) as copy:
        download(unit, copy, check)
        unit = dataclasses.replace(unit, size=copy.stat().st_size, version=_hashed(copy))
        _move_in(copy, _place(unit))
    return unit


def local_path(unit: Unit, check: Check = None) -> Path:
    """The unit's copy in the cache, after downloading it if need be."""
    current = unit if unit.version else measured(unit, check)
    return cached(current, lambda copy: download(current, copy, check))


def cached(unit: Unit, fetch: Callable[[Path], None]) -> Path:
    """The copy of this version of the unit, which `fetch` makes if there is none."""
    if not (place := _place(unit)).exists():
        with _staging(unit) as copy:
            fetch(copy)
            _move_in(copy, place)
    return place


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("STEPFORM_CACHE") or Path(home, "stepform"))


def _place(unit: Unit) -> Path:
    with _opened(url := str(unit.url)) as (_, path):
        names = (f"{without_user(url)} {unit.size or 0} {unit.version}", without_user(path))
    folder, file = (hashlib.sha256(name.encode()).hexdigest() for name in names)
    return _cache() / folder[:32] / file


@contextmanager
def _staging(unit: Unit) -> Iterator[Path]:
    """A private path in the cache. A fault of the cache is a FetchError, and not the file's."""
    try:
        with _opened(str(unit.url)):
            _cache().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".partial", dir=_cache()) as private:
                yield Path(private, "copy")
    except FileNotFoundError:
        raise FetchError(f"{unit.name}: cannot be fetched: it is gone") from None


def _move_in(copy: Path, place: Path) -> None:
    place.parent.mkdir(exist_ok=True)
    try:
        copy.replace(place)
    except OSError:
        if not place.is_dir():  # Else another worker was faster.
            raise


def download(unit: Unit, file: Path, check: Check = None) -> None:
    """Fetches the whole unit, trying again if it is cut short."""
    cut_short: tuple[type[Exception], ...] = ()
    hashes: list[str] = []
    with _opened(url := str(unit.url)) as (file_system, path):
        if _is_http(url):
            from stepform.corpus import _http

            cut_short = _http.CUT_SHORT
        file.parent.mkdir(parents=True, exist_ok=True)
        for wait in (0, 0, *_faults.RETRY_SECONDS):
            time.sleep(wait)
            try:
                file_system.get_file(path, str(file))
                fault = _fault_of(file, unit, check, hashes)
            except cut_short:
                fault = "the download breaks off"
            if fault is None:
                with file.open("rb") as handle:
                    return os.fsync(handle.fileno())
    raise FetchError(f"{unit.name}: cannot be fetched: {fault}")


def _fault_of(file: Path, unit: Unit, check: Check, hashes: list[str]) -> str | None:
    """Why a download is not known to be whole. `hashes` collects those of the tries."""
    if unit.size is not None:
        if (size := file.stat().st_size) != unit.size:
            return f"the download has {size} of its {unit.size} bytes"
        has_changed = unit.version.startswith(_HASHED) and _hashed(file) != unit.version
        return "it has changed since the run began" if has_changed else None
    if check is None:
        hashes.append(_hashed(file))
        return None if hashes[-1] in hashes[:-1] else "no two downloads of it are alike"
    try:
        check(file)
    except (ImportError, MemoryError):
        raise
    except Exception:
        return "the download is cut short, or the file is damaged, and the server tells no size"
    return None


def _hashed(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as handle:
        while block := handle.read(1 << 20):
            digest.update(block)
    return _HASHED + digest.hexdigest()
