"""Turns a `source` argument into corpora, and those into the files to read."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepform._core import DataError
from stepform._system.ahead import map_ahead
from stepform.corpus import Corpus, FileCorpus, LeRobotCorpus, Unit, _remote
from stepform.corpus._builtin import is_lerobot_url, walk
from stepform.corpus._contract import resume_id


@dataclass(frozen=True)
class File:
    corpus: Corpus
    unit: Unit
    dataset: int  # Its corpus's place in the run. Plain files and streams are dataset 0.
    # Known after a survey: its first episode if it has no episode_index, and the rows to read.
    number: int | None = None
    rows: int | None = None

    @property
    def id(self) -> str:
        return resume_id(self.corpus, self.unit)

    @property
    def size(self) -> int:
        return self.unit.size or 0


@dataclass(frozen=True)
class Sources:
    files: list[File]
    streams: list[Any]

    @property
    def only_corpus(self) -> Corpus | None:
        alone = self.files and not self.streams and self.files[0].dataset == self.files[-1].dataset
        return self.files[0].corpus if alone else None


def _is_stream(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__")


def _sort_out(location: Any, plain: list[Any], roots: dict[str, LeRobotCorpus]) -> None:
    """Adds a path or URL to the plain files, or to the LeRobot datasets, or some to each."""
    if not isinstance(location, str | os.PathLike):
        raise TypeError(
            f"a source must be a path, a corpus or an Arrow stream, not {type(location).__name__}"
        )
    search = FileCorpus(location)
    folders: list[Any]
    files: list[str]
    if _remote.is_url(location) and is_lerobot_url(str(location)):
        folders, files = [location], []
    elif not _remote.is_url(location) and (path := Path(location).expanduser()).is_dir():
        folders, files = walk(path)
        files = search._readable(files)
    else:
        folders, files = [], search.files_at(location)
    roots.update({corpus.id: corpus for corpus in map(LeRobotCorpus, folders)})
    if folders:  # Pickles that lie beside datasets are not data.
        files = [file for file in files if _remote.suffix(file) == ".parquet"]
    elif not files:
        raise DataError(f"{location}: found nothing to read, looking for {search.looked_for()}")
    plain += files


def discover(source: Any) -> Sources:
    """Plain files come first, then LeRobot folders by path, then corpora as they are given."""
    is_single = isinstance(source, str | os.PathLike | Corpus) or _is_stream(source)
    items = [source] if is_single or not isinstance(source, Iterable) else list(source)
    if not items:
        raise ValueError("source is empty")
    plain: list[Any] = []
    roots: dict[str, LeRobotCorpus] = {}
    for item in items:
        if not isinstance(item, Corpus) and not _is_stream(item):
            _sort_out(item, plain, roots)

    corpora: dict[int, Corpus] = {0: FileCorpus(plain)} if plain else {}
    given = [item for item in items if isinstance(item, Corpus)]
    corpora |= enumerate([*(roots[key] for key in sorted(roots)), *given], start=1)
    files = [File(c, unit, dataset) for dataset, c in corpora.items() for unit in units_of(c)]
    for repeated, count in Counter(file.id for file in files).most_common(1):
        if count > 1:
            raise ValueError(f"two units have the id {repeated}")
    return Sources(files, [item for item in items if _is_stream(item)])


def units_of(corpus: Corpus) -> list[Unit]:
    """With their sizes, so that a progress bar's total is known before anything is read."""
    if not getattr(corpus, "id", "") or not getattr(corpus, "label", ""):
        raise ValueError(f"{type(corpus).__name__} must have an id and a label")
    units = list(corpus.discover())
    if not units:
        raise DataError(f"{corpus.label}: found nothing to read, looking for {corpus.looked_for()}")
    if all(unit.url is None for unit in units):
        return [_remote.measured(unit) for unit in units]
    return list(map_ahead(_remote.measured, units, threads=16, ahead=64))
