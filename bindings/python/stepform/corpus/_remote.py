"""Files at URLs, through fsspec, with a cache of those that are known to be whole and current."""

import dataclasses
import errno
import hashlib
import html
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

from stepform._core import (
    DataError,
    inside,
    is_url,
    without_secrets,
    without_secrets_of,
    without_user,
)
from stepform._system.ahead import map_ahead
from stepform._system.json_files import Json, parse_json, read_within_limit
from stepform.corpus._contract import Unit
from stepform.corpus._readers import FetchError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_Result = TypeVar("_Result")
# Raises if a file was cut short. None is for a kind of file that cannot tell.
Check: TypeAlias = Callable[[Path], None] | None

RETRY_SECONDS = (0, 0.2, 1.0, 4.0)  # Before each further try of a request.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_VERSION_FIELDS = ("ETag", "etag", "sha", "oid", "blob_id", "generation", "Last-Modified", "mtime")
_HASHED = "contents-sha256:"  # Begins the version of a file whose server tells none.
_OUTERMOST_TAG = re.compile(rb"<(html|body|pre|table|ul)\b")
_LINK = re.compile(r"""<a\s[^>]*?\bhref\s*=\s*(["'])(.*?)\1""", re.IGNORECASE)
_LISTINGS_TITLE = re.compile(r"<(title|h1)[^>]*>\s*(index of|directory listing)", re.IGNORECASE)


class _NotWholeError(Exception):
    """What was fetched is not known to be all of the file."""


def side_by_side(request: Callable[[Unit], _Result], units: Sequence[Unit]) -> list[_Result]:
    return list(map_ahead(request, units, threads=16, ahead=64))


def _protocols(url: str) -> list[str]:
    """Of a chain's links. The last is the one that reaches the server."""
    return re.findall(r"(?:^|::)([\w+.-]+)://", url.lower())


def _is_http(url: str) -> bool:
    return _protocols(url)[-1] in ("http", "https")


def _file_system(url: str) -> "tuple[AbstractFileSystem, str]":
    try:
        import fsspec

        file_system, path = fsspec.url_to_fs(url)
        return file_system, path
    except ImportError as error:
        raise ImportError(
            f"{without_secrets(url)} needs the 'remote' extra, and its protocol's package: {error}"
        ) from None


def _cause(error: Exception) -> BaseException:
    """fsspec's HTTP `info` calls every failure a missing file, with the true one as the cause."""
    return error.__cause__ or error if isinstance(error, FileNotFoundError) else error


@contextmanager
def _fetching(url: str, absent: Collection[int] = (404,)) -> Iterator[None]:
    """Each file system has its own exceptions, which become FetchError.

    Those quote the whole URL, so none is kept as a cause.
    """
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        name, cause = without_secrets(url), _cause(error)
        is_missing = isinstance(cause if _is_http(url) else error, FileNotFoundError)
        if is_missing or getattr(cause, "status", 0) in absent:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name) from None
        reason = without_secrets_of(url, str(cause)) or type(cause).__name__
        raise FetchError(f"{name}: cannot be fetched: {reason}") from None


def _may_pass(url: str, fault: BaseException) -> bool:
    """The packages of the object stores retry by themselves."""
    if isinstance(fault, _NotWholeError | ImportError) or not _is_http(url):
        return isinstance(fault, _NotWholeError)
    from asyncio import TimeoutError

    from aiohttp import ClientConnectionError, ClientPayloadError

    is_broken = isinstance(fault, ClientConnectionError | ClientPayloadError | TimeoutError)
    return is_broken or getattr(fault, "status", 0) in _PASSING_STATUSES


def _asked(
    url: str,
    request: "Callable[[AbstractFileSystem, str], _Result]",
    absent: Collection[int] = (404,),
) -> _Result:
    """Makes a request of the URL's file system and path, again after a fault that may pass."""
    with _fetching(url, absent):
        for wait in RETRY_SECONDS:
            try:
                return request(*_file_system(url))
            except Exception as error:
                if not _may_pass(url, _cause(error)):
                    raise
            time.sleep(wait)
        return request(*_file_system(url))


def _looks_whole(url: str, body: bytes) -> bool:
    """Whether a listing or a JSON file goes on to its end."""
    if (path := without_secrets(url)).endswith("/"):
        opening = _OUTERMOST_TAG.search(body := body.lower())
        return b"</%s>" % (opening[1] if opening else b"a") in body
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return path.endswith(".html")
    return True


def _contents(url: str, absent: Collection[int] = (404,)) -> bytes:
    def read(file_system: "AbstractFileSystem", path: str) -> bytes:
        body = bytes(file_system.cat_file(path))
        # With no length, an answer over HTTP ends when its connection does, for whatever reason.
        is_suspect = _is_http(url) and not _looks_whole(url, body)
        if is_suspect and file_system.info(path).get("size") != len(body):
            raise _NotWholeError("the answer is cut short")
        return body

    return _asked(url, read, absent)


def read_bytes(url: str) -> bytes | None:
    """Of a small file. None if there is no such file, for which object stores may answer 403."""
    with suppress(FileNotFoundError):
        return _contents(url, absent=(403, 404))
    return None


def json_at(file: str) -> Json:
    """The contents of a JSON file at a path or a URL. None if there is no such file."""
    if is_url(file):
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
    url = inside(folder, "")
    try:
        if url.lower().startswith(("http:", "https:")) and len(_protocols(url)) == 1:
            return _on_page(_contents(url).decode(errors="replace"), folder)
        path, listing = _asked(url, lambda system, path: (path, system.ls(path, detail=True)))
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


def _links_below(page: str, folder: str) -> Iterator[str]:
    """The paths that a folder's page links to below it, as they stand in URLs."""
    base = urlsplit(folder)
    above = unquote(base.path).split("/")[:-1]
    for _, link in _LINK.findall(page):
        with suppress(ValueError):  # It is no URL.
            target = urlsplit(urljoin(folder, html.unescape(link)))
            parts = target.path.split("/")
            if target.hostname == base.hostname and [*map(unquote, parts[: len(above)])] == above:
                yield "/".join(parts[len(above) :])


def _on_page(page: str, folder: str) -> list[Entry]:
    links = _links_below(page, without_secrets(inside(folder, "")))
    names = [name for name in dict.fromkeys(links) if name.strip("/")]
    if not _LISTINGS_TITLE.search(page) and (
        not names or read_bytes(inside(folder, "index.html")) is not None
    ):
        raise FetchError(
            f"{without_secrets(folder)}: the server shows a page in place of this folder's "
            "listing, so files may be hidden: name the files, or remove its index.html"
        )
    return [Entry(name.rstrip("/"), name.endswith("/")) for name in names]


def measured(unit: Unit, check: Check = None) -> Unit:
    """The unit with a version, and with a size if the server tells it.

    Where the server tells no version, the file is fetched now, and its hash is the version.
    """
    try:
        info = _asked(str(unit.url), lambda file_system, path: file_system.info(path))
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
    path = _asked(url := str(unit.url), lambda _, path: path)
    names = (f"{without_user(url)} {unit.size or 0} {unit.version}", without_user(path))
    folder, file = (hashlib.sha256(name.encode()).hexdigest() for name in names)
    return _cache() / folder[:32] / file


@contextmanager
def _staging(unit: Unit) -> Iterator[Path]:
    """A private path in the cache. A fault of the cache is a FetchError, and not the file's."""
    try:
        with _fetching(str(unit.url)):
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
    hashes: list[str] = []

    def fetch(file_system: "AbstractFileSystem", path: str) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file_system.get_file(path, str(file))
        if fault := _fault_of(file, unit, check, hashes):
            raise _NotWholeError(fault)
        with file.open("rb") as handle:
            os.fsync(handle.fileno())

    _asked(str(unit.url), fetch)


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
