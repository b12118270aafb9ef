"""Turns a `source` argument into corpora, and those into the files to read."""

import dataclasses
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stepform._core import DataError
from stepform._dataset.mixture import Mixture
from stepform._messages import option, printable, refuse
from stepform.corpus import Corpus, LeRobotCorpus, Unit
from stepform.corpus._builtin import corpora_at, is_built_in
from stepform.corpus._contract import resume_id
from stepform.corpus._units import Stamp, local_path, measured_units

if TYPE_CHECKING:
    import pyarrow as pa

_LAST_NUMBER = re.compile(r"([0-9]{1,18})[^0-9]*\.\w+$")


@dataclass(frozen=True)
class File:
    corpus: Corpus
    unit: Unit
    id: str  # As a resume folder knows it.
    dataset: int  # Files of one dataset share their episode numbers. Plain ones and streams are 0.
    stamp: Stamp | None = None
    number: int | None = None  # Of its episode, if its path tells.
    # Its dataset instead, if its reader finds that it has a numbering of its own.
    own_dataset: int | None = None
    origin: int | None = None  # Its corpus's place among those that are pooled, if several are.
    # What a survey has found: its first number, the rows to read, and its bad episodes.
    first_episode: int | None = None
    rows: int | None = None
    left_out: tuple[int, ...] = ()

    def local_path(self) -> Path:
        """Where to read it, after downloading it if need be."""
        return local_path(self.corpus, self.unit)

    def placed(self, has_own_numbering: bool) -> "File":
        """In the dataset that it has turned out to belong to."""
        if not has_own_numbering or self.own_dataset is None:
            return self
        return dataclasses.replace(self, dataset=self.own_dataset, number=None, own_dataset=None)

    @property
    def partition(self) -> str:
        """Its path above a folder such as `episode_index=2`."""
        above = self.unit.key.rpartition("episode_index=")[0]
        return above and printable(above)

    @property
    def size(self) -> int:
        return self.unit.size or 0


class Stream:
    """An Arrow stream, which can be read only once. Its first rows can be looked at before that."""

    def __init__(self, source: object, number: int, origin: int | None) -> None:
        self.name, self.origin = f"Arrow stream {number}", origin
        self._batches = _batches(source)

    def peek(self) -> "pa.RecordBatch | None":
        first = next(self._batches, None)
        if first is not None:
            self._batches = itertools.chain([first], self._batches)
        return first

    def __iter__(self) -> "Iterator[pa.RecordBatch]":
        return self._batches


def _batches(source: object) -> "Iterator[pa.RecordBatch]":
    """Pulling them in Python lets Ctrl-C, and the producer's own exceptions, through."""
    import pyarrow as pa

    yield from (batch for batch in pa.RecordBatchReader.from_stream(source) if batch.num_rows)


@dataclass(frozen=True)
class Sources:
    files: Sequence[File]
    streams: Sequence[Stream]
    corpora: Sequence[Corpus]  # Those that have files, in the order in which they were given.


def _is_stream(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__")


def _as_location(location: object) -> str | os.PathLike[str]:
    if isinstance(location, Mapping):
        raise TypeError(
            "a dict is not a source: give its arrays to stepform.Episodes(actions, state), "
            "its columns to pyarrow.table, or its paths as a list"
        )
    if isinstance(location, Mixture):
        raise TypeError("a Mixture must be the whole source, and cannot be one item of a list")
    if not isinstance(location, str | os.PathLike):
        raise TypeError(
            f"a source must be a path, a corpus or an Arrow stream, not {type(location).__name__}"
        )
    return location


def discover(source: object) -> Sources:
    """Plain files come first, then LeRobot folders by path, then corpora as they are given."""
    is_single = isinstance(source, str | bytes | Corpus | Mapping) or _is_stream(source)
    items = list(source) if isinstance(source, Iterable) and not is_single else [source]
    if not items:
        raise ValueError("source is empty")
    plain, folders = corpora_at(
        _as_location(item)
        for item in items
        if not isinstance(item, Corpus) and not _is_stream(item)
    )
    given = [item for item in items if isinstance(item, Corpus)]
    corpora: dict[int, Corpus] = {0: plain} if plain else {}
    pooled = [*corpora.values(), *folders, *given]
    corpora |= enumerate([*sorted(folders, key=lambda corpus: corpus.id), *given], start=1)
    streams = list(filter(_is_stream, items))
    is_pooled = len(pooled) + bool(streams and not plain) > 1
    origins = {id(corpus): place for place, corpus in enumerate(pooled) if is_pooled}
    datasets = {(0, ""): 0}
    files = []
    for place, corpus in corpora.items():
        for unit, stamp in measured_units(corpus):
            part, number = corpus._episode_in_path(unit) or ("", None)
            dataset = datasets.setdefault((place, part), len(datasets))
            own = None
            if getattr(corpus.reader_for(unit), "_may_number_apart", False):
                own = datasets.setdefault((place, f"only {unit.key}"), len(datasets))
            files.append(
                File(
                    corpus,
                    unit,
                    resume_id(corpus, unit),
                    dataset,
                    stamp,
                    number,
                    own,
                    origins.get(id(corpus)),
                )
            )
    for repeated, count in Counter(file.id for file in files).most_common(1):
        if count > 1:
            raise ValueError(f"two units have the id {repeated}")
    files = _each_once(files)
    with_files = {id(file.corpus) for file in files}
    return Sources(
        files,
        [Stream(item, n, len(pooled) if is_pooled else None) for n, item in enumerate(streams)],
        [corpus for corpus in pooled if id(corpus) in with_files],
    )


def _each_once(files: list[File]) -> list[File]:
    """Without second paths to a file. Two names in one folder are two files, whatever they hold."""
    paths: dict[object, list[File]] = defaultdict(list)
    for file in files:
        # Some file systems give every file the inode 0.
        is_known = file.stamp and file.stamp.inode and is_built_in(file.corpus)
        paths[file.stamp if is_known else file.id].append(file)
    kept = {
        id(file) for same in paths.values() for file in (_own_names(same) if same[1:] else same)
    }
    return [file for file in files if id(file) in kept]


def _own_names(files: list[File]) -> list[File]:
    """Of paths to the same bytes, one for each name in one folder: a LeRobot folder's if any."""

    def rank(file: File) -> tuple[bool, bool]:
        path = Path(file.unit.path or "")
        return not isinstance(file.corpus, LeRobotCorpus), path.resolve() != path

    def entry(path: Path) -> Path:
        return path.parent.resolve() / path.name

    entries: dict[Path, File] = {}
    for file in sorted(files, key=rank):
        entries.setdefault(entry(Path(file.unit.path or "")), file)
    folder = next(iter(entries)).parent
    beside = {path: file for path, file in entries.items() if path.parent == folder}
    # A link to one of them, such as `latest.parquet`, is a second path to that name.
    return [
        file
        for path, file in beside.items()
        if not path.is_symlink() or entry(folder / path.readlink()) not in beside
    ]


def check_numbers(files: Sequence[File], episodes: Iterable[int], accept: Sequence[str]) -> None:
    """Refuses to select, among files that count from 0, by a number that another one's path has."""
    counted = [file for file in files if file.number is None and file.dataset == 0]
    numbers = [int(found[1]) if (found := _LAST_NUMBER.search(f.unit.key)) else -1 for f in counted]
    meant = {number for number, count in Counter(numbers).items() if count == 1} & {*episodes}
    for place, (file, number) in enumerate(zip(counted, numbers, strict=True)):
        if number in meant and number != place:
            problem = (
                f"{file.unit.name} is episode {place} to {option('episodes')}, since files with no "
                "'episode_index' count from 0 in the order of their paths: name the files instead"
            )
            refuse("episodes", problem, accept)


def check_unchanged(files: Iterable[File]) -> None:
    """For files that are read more than once."""
    for file in files:
        if file.stamp is not None and Stamp.of(file.corpus, file.unit)[2:] != file.stamp[2:]:
            raise DataError(
                f"{file.unit.name}: this file changed between two passes over it; "
                "run again once nothing is writing to it"
            )
