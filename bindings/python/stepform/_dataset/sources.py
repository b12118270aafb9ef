"""Turns a `source` argument into corpora, and those into the files to read."""

import dataclasses
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stepform._core import DataError
from stepform._dataset.doubts import Doubt, Doubts
from stepform._dataset.mixture import Mixture
from stepform.corpus import Corpus, LeRobotCorpus, Unit
from stepform.corpus._builtin import corpora_at, is_built_in
from stepform.corpus._contract import resume_id
from stepform.corpus._units import Stamp, local_path, measured_units

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class File:
    corpus: Corpus
    unit: Unit
    dataset: int  # Files of one dataset share their episode numbers. Plain ones and streams are 0.
    stamp: Stamp | None = None
    # Its first episode, if it has no episode_index: from its path, or else from a survey.
    number: int | None = None
    rows: int | None = None  # Those to read, once a survey has told.
    # Its dataset instead, if its reader finds that it has a numbering of its own.
    own_dataset: int | None = None

    def local_path(self) -> Path:
        """Where to read it, after downloading it if need be."""
        return local_path(self.corpus, self.unit)

    def placed(self, has_own_numbering: bool) -> "File":
        """In the dataset that it has turned out to belong to."""
        if not has_own_numbering or self.own_dataset is None:
            return self
        return dataclasses.replace(self, dataset=self.own_dataset, number=None, own_dataset=None)

    @property
    def id(self) -> str:
        return resume_id(self.corpus, self.unit)

    @property
    def size(self) -> int:
        return self.unit.size or 0


class Stream:
    """An Arrow stream, which can be read only once. Its first rows can be looked at before that."""

    def __init__(self, source: object, number: int) -> None:
        self.name = f"Arrow stream {number}"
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

    @property
    def corpora(self) -> list[Corpus]:
        return list({id(file.corpus): file.corpus for file in self.files}.values())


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
    corpora: dict[int, Corpus] = {0: plain} if plain else {}
    given = [item for item in items if isinstance(item, Corpus)]
    corpora |= enumerate([*folders, *given], start=1)
    datasets = {(0, ""): 0}
    files = []
    for place, corpus in corpora.items():
        for unit, stamp in measured_units(corpus):
            part, number = corpus._episode_in_path(unit) or ("", None)
            dataset = datasets.setdefault((place, part), len(datasets))
            own = None
            if getattr(corpus.reader_for(unit), "_may_number_apart", False):
                own = datasets.setdefault((place, f"only {unit.key}"), len(datasets))
            files.append(File(corpus, unit, dataset, stamp, number, own_dataset=own))
    for repeated, count in Counter(file.id for file in files).most_common(1):
        if count > 1:
            raise ValueError(f"two units have the id {repeated}")
    streams = [Stream(item, number) for number, item in enumerate(filter(_is_stream, items))]
    return Sources(_each_once(files), streams)


def _each_once(files: list[File]) -> list[File]:
    """Of the paths to one file: a LeRobot folder's, else one through no link, else the first."""

    def rank(file: File) -> tuple[bool, bool]:
        path = Path(file.unit.path or "")
        return not isinstance(file.corpus, LeRobotCorpus), path.resolve() != path

    paths: dict[object, list[int]] = defaultdict(list)
    for place, file in enumerate(files):
        # Some file systems give every file the inode 0.
        is_known = file.stamp and file.stamp.inode and is_built_in(file.corpus)
        paths[file.stamp if is_known else file.id].append(place)
    chosen, doubts = [], Doubts()
    for places in paths.values():
        chosen.append(min(places, key=lambda p: rank(files[p])) if places[1:] else places[0])
        doubts.add(_hard_links(files[chosen[-1]], [files[p] for p in places if p != chosen[-1]]))
    doubts.warn()
    return [files[place] for place in sorted(chosen)]


def _hard_links(kept: File, others: list[File]) -> Iterator[Doubt]:
    """Unlike a soft link, one looks like a file of its own, and may be meant as one."""
    for other in others:
        if Path(other.unit.path or "").resolve() != Path(kept.unit.path or "").resolve():
            yield Doubt("hard_link", f"{other.unit.name} is a hard link to {kept.unit.name}")


def check_unchanged(files: Iterable[File]) -> None:
    """For files that are read more than once."""
    for file in files:
        if file.stamp is not None and Stamp.of(file.corpus, file.unit)[2:] != file.stamp[2:]:
            raise DataError(
                f"{file.unit.name}: this file changed between two passes over it; "
                "run again once nothing is writing to it"
            )
