"""Finds the files and streams behind a `source` argument."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepform._core import DataError

_INFO = Path("meta", "info.json")


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    dataset: int  # Files of one dataset share their numbering of episodes.
    number: int  # Its place in the dataset, which is its episode's if it has no episode_index.


@dataclass(frozen=True)
class Sources:
    files: list[File]
    streams: list[Any]
    lerobot_roots: list[Path]

    @property
    def lerobot_root(self) -> Path | None:
        """The folder, if the sources are one LeRobot dataset and nothing else."""
        alone = len(self.lerobot_roots) == 1 and not self.streams and self.files[0].dataset != 0
        return self.lerobot_roots[0] if alone else None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: this is not valid JSON: {error}") from None


def lerobot_info(root: Path) -> dict[str, Any]:
    info = read_json(root / _INFO)
    if not isinstance(info, dict):
        raise DataError(f"{root / _INFO}: this is not a JSON object")
    return info


def _is_hidden(name: str) -> bool:
    """What macOS, download caches and Spark leave beside data."""
    return name.startswith((".", "_"))


def _lerobot_files(root: Path) -> list[Path]:
    template = str(lerobot_info(root).get("data_path") or "data/{chunk}/{file}.parquet")
    pattern = "*".join(glob.escape(part) for part in re.split(r"(?:\{[^}]*\})+", template))
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
        raise DataError(f"{root / _INFO}: data_path '{template}' leaves the dataset's folder")
    files = [path for path in root.glob(pattern) if not _is_hidden(path.name)]
    if not files:
        raise DataError(f"{root}: no file matches {pattern}, the data_path of {_INFO}")
    return files


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The Parquet files and the LeRobot folders at or under `folder`."""
    if (folder / _INFO).is_file():
        yield folder
    elif (real := folder.resolve()) not in above:
        for entry in folder.iterdir():
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry, (*above, real))
            elif entry.suffix.lower() == ".parquet":
                yield entry


def _is_stream(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__")


def discover(source: Any) -> Sources:
    """Plain files form one dataset, with the streams; each LeRobot folder is another."""
    is_single = isinstance(source, str | os.PathLike) or _is_stream(source)
    items = [source] if is_single or not isinstance(source, Iterable) else list(source)
    if not items:
        raise ValueError("source is empty")

    found: dict[Path, Path] = {}  # By absolute path, so that naming one twice reads it once.
    for item in items:
        if _is_stream(item):
            continue
        if not isinstance(item, str | os.PathLike):
            raise TypeError(
                f"a source must be a path or an Arrow stream, not {type(item).__name__}"
            )
        path = Path(item).expanduser()
        paths = list(_walk(path)) if path.is_dir() else [path]
        if not paths:
            raise DataError(f"{path}: there is no {_INFO} and no *.parquet file in this folder")
        found.update({path.absolute(): path for path in paths})

    ordered = [found[key] for key in sorted(found)]
    roots = [path for path in ordered if path.is_dir()]
    datasets = [[path for path in ordered if not path.is_dir()]]
    datasets += [sorted(_lerobot_files(root)) for root in roots]
    files = [
        File(path, path.stat().st_size, dataset, number)
        for dataset, paths in enumerate(datasets)
        for number, path in enumerate(paths)
    ]
    return Sources(files, [item for item in items if _is_stream(item)], roots)
