"""What a kind of file must tell so that paths can be searched for it.

A container is one module, with a `Reader` and a `Container`, and is in `_finding.CONTAINERS`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from stepform.corpus._contract import Reader

_Result = TypeVar("_Result")


class Files(Protocol):
    """The inside of a unit that is a folder or an archive. A folder is "", or ends with "/"."""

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


class Container(ABC):
    """A kind of file, such as Parquet or HDF5."""

    name: str
    suffixes: tuple[str, ...]
    reader: Reader
    has_fingerprints = False
    # If a unit may be a folder: the files that mark one, and describe its parts.
    metadata_files: tuple[str, ...] = ()

    @abstractmethod
    def check_whole(self, path: Path) -> None:
        """Raises an error of any type if the file was cut short."""

    def holds_frames(self, local_path: Callable[[], Path]) -> bool:
        """Whether a file that lies beside data of another kind is a recording too."""
        return True

    def fingerprints(self, path: Path) -> Collection[bytes]:
        """Of a file that holds a whole dataset. Two files that share one hold the same episodes."""
        raise NotImplementedError

    def is_unit(self, folder: str, names: Iterable[str]) -> bool:
        """Whether a folder is one unit, by its own name and the names in it."""
        return bool(self.metadata_files) and (
            folder.lower().endswith(self.suffixes[0])
            or not set(self.metadata_files).isdisjoint(names)
        )

    def parts(self, files: Files, name: str) -> list[str]:
        """The folders that may be read inside such a unit. Only they are watched and fetched."""
        raise NotImplementedError


def until_failure(step: Callable[..., _Result], *arguments: Iterable[object]) -> list[_Result]:
    """`map`, as far as the first call that fails.

    Readers take several small files through each step in turn, so that its code stays in the
    processor's cache. The files from a failure on are left to `read`, which words the error.
    """
    results = []
    with suppress(Exception):
        for each in zip(*arguments, strict=False):
            results.append(step(*each))
    return results
