"""Units at URLs, through fsspec and its cache of whole files."""

import dataclasses
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stepform._core import DataError
from stepform.corpus._contract import Unit

_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")
_VERSION_FIELDS = ("ETag", "etag", "sha", "oid", "blob_id", "generation", "Last-Modified", "mtime")


def is_url(location: object) -> bool:
    return isinstance(location, str) and _SCHEME.match(location) is not None


def suffix(location: str) -> str:
    path = urlsplit(location).path if is_url(location) else location
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


@contextmanager
def _opened(url: str) -> Iterator[tuple[Any, str]]:
    """The file system and the path in it. Each has its own exceptions, which become DataError."""
    try:
        import fsspec

        file_system, path = fsspec.url_to_fs(url)
    except ImportError as error:
        raise ImportError(
            f"{url} needs the 'remote' extra, and its protocol's package: {error}"
        ) from None
    try:
        yield file_system, path
    except (FileNotFoundError, DataError):
        raise
    except Exception as error:
        raise DataError(
            f"{url}: cannot be fetched: {str(error) or type(error).__name__}"
        ) from error


def exists(url: str) -> bool:
    with _opened(url) as (file_system, path):
        return bool(file_system.exists(path))


def read_bytes(url: str) -> bytes:
    with _opened(url) as (file_system, path):
        return bytes(file_system.cat_file(path))


def glob(folder: str, pattern: str) -> list[str]:
    """Paths relative to `folder`."""
    with _opened(folder) as (file_system, path):
        prefix = path.rstrip("/") + "/"
        return [found.removeprefix(prefix) for found in file_system.glob(prefix + pattern)]


def is_local(unit: Unit) -> bool:
    return unit.url is None or (unit.path is not None and Path(unit.path).exists())


def measured(unit: Unit) -> Unit:
    """The unit, with a size and a version. The size stays None if a server does not tell it."""
    if is_local(unit):
        status = os.stat(unit.path or "")  # noqa: PTH116
        return dataclasses.replace(
            unit, size=status.st_size, version=unit.version or str(status.st_mtime_ns)
        )
    if unit.size is not None:
        return unit
    with _opened(str(unit.url)) as (file_system, path):
        try:
            info = file_system.info(path)
        except FileNotFoundError:
            raise DataError(
                f"{unit.name}: there is no such file, or its server cannot be reached"
            ) from None
    version = next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")
    return dataclasses.replace(unit, size=info.get("size"), version=unit.version or version)


def local_path(unit: Unit) -> Path:
    """Where to read the unit, downloading it first if need be.

    fsspec writes a download under its final name, so it gets a private folder for that. Only a
    whole file moves on to the shared one, which is also keyed by size and version, so it cannot go
    stale.
    """
    if is_local(unit):
        return Path(unit.path or "")
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("STEPFORM_CACHE") or Path(home, "stepform"))
    shared = (
        cache / hashlib.sha256(f"{unit.url} {unit.size} {unit.version}".encode()).hexdigest()[:32]
    )
    shared.mkdir(parents=True, exist_ok=True)
    with (
        _opened(str(unit.url)) as (file_system, path),
        tempfile.TemporaryDirectory(".partial", dir=cache) as private,
    ):
        from fsspec.implementations.cached import SimpleCacheFileSystem

        folders = [str(shared), private]
        cached = SimpleCacheFileSystem(
            fs=file_system, cache_storage=folders, skip_instance_cache=True
        )
        with cached.open(path, "rb") as handle:
            file = Path(handle.name)
        if (size := file.stat().st_size) != unit.size and unit.size is not None:
            raise DataError(f"{unit.name}: the download has {size} of its {unit.size} bytes")
        if file.parent != shared:
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
        return file.replace(shared / file.name)
