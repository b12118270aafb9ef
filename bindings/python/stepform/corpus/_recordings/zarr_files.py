"""The files of a Zarr store, in a folder or a zip."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

# In the order in which the zarr library looks for them.
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_store(folder: str, names: Iterable[str]) -> bool:
    """From a folder's name, and those in it."""
    return folder.lower().endswith(".zarr") or not set(METADATA_FILES).isdisjoint(names)


class Files(Protocol):
    def read(self, key: str) -> bytes | None: ...

    def folders(self, folder: str) -> list[str]: ...


@dataclass(frozen=True)
class Folder:
    root: Path

    def read(self, key: str) -> bytes | None:
        try:
            with open(f"{self.root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def folders(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in os.scandir(self.root / folder) if entry.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return []


class Zip:
    """The store may lie in a folder of the archive. Of two files of one name, the later counts."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._folders: dict[str, set[str]] = {"": set()}
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        for folder in {name[: name.rfind("/") + 1] for name in names}:
            self._folders.setdefault(folder, set())
            while folder:
                folder, _, name = folder[:-1].rpartition("/")
                folder += "/" * bool(folder)
                self._folders.setdefault(folder, set()).add(name)
        roots = list(self._stores(set(names), ""))
        if len(roots) != 1:
            found = sorted(roots) or names
            raise ValueError(
                f"it holds {'several stores' if roots else 'no store, but'}: "
                + (", ".join(found[:10]) or "nothing")
                + ", ..." * (len(found) > 10)
            )
        self._root = roots[0]

    def _stores(self, names: set[str], folder: str) -> Iterator[str]:
        if is_store(folder.rstrip("/"), (n for n in METADATA_FILES if folder + n in names)):
            yield folder
        else:
            for inner in self._folders[folder]:
                yield from self._stores(names, f"{folder}{inner}/")

    def read(self, key: str) -> bytes | None:
        try:
            entry = self._archive.getinfo(self._root + key)
        except KeyError:
            return None
        return self._archive.read(entry)

    def folders(self, folder: str) -> list[str]:
        return list(self._folders.get(self._root + folder, ()))
