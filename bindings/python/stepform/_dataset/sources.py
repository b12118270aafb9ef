"""What a `source` argument may be, and the files and streams that it comes to."""

import dataclasses
import functools
import itertools
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stepform import _core
from stepform._arguments import Weights, shares
from stepform._core import DataError, without_secrets
from stepform._episodes import Episodes
from stepform._messages import printable
from stepform._record import MixtureRecord
from stepform.corpus import Corpus, FileCorpus, LeRobotCorpus, ParquetReader, Unit, _remote, _zarr
from stepform.corpus._builtin import READERS, corpora_at, dataset_around, is_built_in
from stepform.corpus._contract import resume_id
from stepform.corpus._recordings import RecordingReader

if TYPE_CHECKING:
    import pyarrow as pa


class Mixture:
    """A source for statistics and checks, in which each of `sources` counts by its weight.

    Each cell's distribution is the sum of the sources' own, with the weights scaled to sum to 1, so
    a source's size does not matter. A source is `Episodes`, or anything that `read_episodes` takes.
    One of weight 0 is not read. Batches in the same proportions come from
    `ChunkLoader([recipe.chunker(s) for s in mixture.sources], size, weights=mixture.weights)`.
    """

    def __init__(self, sources: Iterable[object], weights: Weights) -> None:
        if isinstance(sources, str | bytes | Mapping) or not isinstance(sources, Iterable):
            raise TypeError(f"sources must be a list, not a {type(sources).__name__}")
        self._sources = tuple(sources)
        labels = tuple(map(_label, self._sources))
        self._names = [f"source {place} ({label})" for place, label in enumerate(labels)]
        self._shares = shares(weights, self._names)
        self._record = MixtureRecord(labels, tuple(map(float, weights)))

    @property
    def sources(self) -> tuple[object, ...]:
        return self._sources

    @property
    def weights(self) -> tuple[float, ...]:
        """As they were given."""
        return self._record.weights

    def __repr__(self) -> str:
        return f"Mixture([{', '.join(self._record.sources)}], weights={list(self.weights)})"


def weighted(source: object) -> tuple[MixtureRecord | None, list[tuple[object, str, float]]]:
    """A mixture's record, and the sources, each with its name and its share."""
    if not isinstance(source, Mixture):
        return None, [(source, "", 1.0)]
    return source._record, [*zip(source.sources, source._names, source._shares, strict=True)]


def refuse_mixture(source: object, advice: str) -> None:
    """For work on frames, which a weight says nothing of."""
    if isinstance(source, Mixture):
        raise TypeError(f"weights are only for statistics, checks and loaders: {advice}")


def _label(source: object) -> str:
    if isinstance(source, Mixture):
        raise TypeError("a Mixture cannot hold another: list all the sources, with a weight each")
    if isinstance(source, str | os.PathLike):
        return without_secrets(printable(source))
    if isinstance(source, Corpus):
        return without_secrets(getattr(source, "label", type(source).__name__))
    if isinstance(source, list | tuple) and source:
        return _label(source[0]) + (f" and {len(source) - 1} more" if source[1:] else "")
    if isinstance(source, Episodes):
        return f"Episodes of {source.num_frames} frames"
    return type(source).__name__


class Stamp(NamedTuple):
    """A local file: which one it is, by whatever path, and the state that it was in."""

    device: int
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, corpus: Corpus, unit: Unit) -> "Stamp":
        status = os.stat(path := unit.path or "")  # noqa: PTH116
        if stat.S_ISDIR(status.st_mode) and _is_folder(corpus, unit):
            return cls(status.st_dev, status.st_ino, *_zarr.folders_state(Path(path)))
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def _measured_units(corpus: Corpus) -> list[tuple[Unit, Stamp | None]]:
    """The units with their sizes and versions, and with a stamp if that tells of a change."""
    if not getattr(corpus, "id", "") or not getattr(corpus, "label", ""):
        raise ValueError(f"{type(corpus).__name__} must have an id and a label")
    units = list(corpus.discover())
    if not units:
        label = without_secrets(corpus.label)
        raise DataError(f"{label}: found nothing to read, looking for {corpus.looked_for()}")
    measured = functools.partial(_measured, corpus)
    if all(unit.url is None for unit in units):
        return list(map(measured, units))
    return _remote.side_by_side(measured, units)


def local_path(corpus: Corpus, unit: Unit) -> Path:
    """Where to read the unit, after downloading it if need be."""
    if _is_on_disk(unit):
        return Path(unit.path or "")
    if _is_folder(corpus, unit):
        return _remote.cached(unit, lambda copy: _zarr.Listing(unit).copy_to(copy))
    return _remote.local_path(unit, _check_of(corpus, unit))


def _is_on_disk(unit: Unit) -> bool:
    return unit.url is None or (unit.path is not None and Path(unit.path).exists())


def _check_of(corpus: Corpus, unit: Unit) -> _remote.Check:
    """A reader that a user has derived from a built-in one may read another kind of file."""
    own = corpus.reader_for(unit)
    alike = (
        r for r in READERS.values() if type(own).read is type(r).read and isinstance(own, type(r))
    )
    return getattr(next(alike, None), "check_whole", None)


def _is_folder(corpus: Corpus, unit: Unit) -> bool:
    is_zarr = isinstance(corpus.reader_for(unit), _zarr.ZarrReader)
    return is_zarr and _core.suffix_of(unit.url or "") != ".zip"


def _measured(corpus: Corpus, unit: Unit) -> tuple[Unit, Stamp | None]:
    if not _is_on_disk(unit):
        if _is_folder(corpus, unit):
            listing = _zarr.Listing(unit)
            unit = dataclasses.replace(unit, size=listing.size, version=listing.version)
        elif unit.size is None:
            unit = _remote.measured(unit, _check_of(corpus, unit))
        if (path := str(unit.url).removeprefix("file://")).startswith("/"):
            unit = dataclasses.replace(unit, path=path)
            return unit, Stamp.of(corpus, unit)
        return unit, None
    try:
        stamp = Stamp.of(corpus, unit)
    except OSError:
        if not Path(unit.path or "").is_symlink():
            raise
        return unit, None  # A link to nothing is a bad file, as reading it will tell.
    version = unit.version or str(stamp.modified)
    # A corpus that gives versions says itself when a file has changed.
    return unit._measured(stamp.size, version), None if unit.version else stamp


class File(NamedTuple):
    corpus: Corpus
    unit: Unit
    owner: Corpus  # Its corpus, or the LeRobot dataset that it lies in. It has the metadata.
    id: str  # As a resume folder knows it.
    size: int  # 0 if it is not known.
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
        return self._replace(dataset=self.own_dataset, number=None, own_dataset=None)

    @property
    def partition(self) -> str:
        """Its path above a folder such as `episode_index=2`."""
        above = self.unit.key.rpartition("episode_index=")[0]
        return above and printable(above)


class Stream:
    """An Arrow stream, which can be read only once. Its first rows can be looked at before that."""

    def __init__(self, source: object, number: int, origin: int | None) -> None:
        self.name, self.origin = f"Arrow stream {number}", origin
        self.batches = _batches(source)

    def peek(self) -> "pa.RecordBatch | None":
        first = next(self.batches, None)
        if first is not None:
            self.batches = itertools.chain([first], self.batches)
        return first


def _batches(source: object) -> "Iterator[pa.RecordBatch]":
    """Pulling them in Python lets Ctrl-C, and the producer's own exceptions, through."""
    import pyarrow as pa

    yield from (batch for batch in pa.RecordBatchReader.from_stream(source) if batch.num_rows)


class Sources(NamedTuple):
    files: Sequence[File]
    streams: Sequence[Stream]
    corpora: Sequence[Corpus]  # Those that have files, in the order in which they were given.
    owners: Sequence[Corpus]  # Of the files, in that order too.
    has_users_corpus: bool  # Then the files do not tell what it gives.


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


def discover(source: object, split: str | None = None, accept: Sequence[str] = ()) -> Sources:
    """Plain files come first, then LeRobot folders by path, then corpora as they are given."""
    is_single = isinstance(source, str | bytes | Corpus | Mapping) or _is_stream(source)
    items = list(source) if isinstance(source, Iterable) and not is_single else [source]
    if not items:
        raise ValueError("source is empty")
    given = [item._of_split(split, accept) for item in items if isinstance(item, Corpus)]
    streams = list(filter(_is_stream, items))
    paths = (item for item in items if not isinstance(item, Corpus) and not _is_stream(item))
    if streams and split is not None:
        _core.fail_split("an Arrow stream")
    plain, folders = corpora_at(map(_as_location, paths), split, accept)
    corpora: dict[int, Corpus] = {0: plain} if plain else {}
    pooled = [*corpora.values(), *folders, *given]
    corpora |= enumerate([*sorted(folders, key=lambda corpus: corpus.id), *given], start=1)
    is_pooled = len(pooled) + bool(streams and not plain) > 1
    origins = {id(corpus): place for place, corpus in enumerate(pooled) if is_pooled}
    files = _each_once([*_files_of(corpora, origins)])
    with_files = {id(file.corpus) for file in files}
    read = [corpus for corpus in pooled if id(corpus) in with_files]
    return Sources(
        files,
        [Stream(item, n, len(pooled) if is_pooled else None) for n, item in enumerate(streams)],
        read,
        _owners(files, read, items),
        bool(given) or any(type(corpus) not in (LeRobotCorpus, FileCorpus) for corpus in read),
    )


def _files_of(corpora: Mapping[int, Corpus], origins: Mapping[int, int]) -> Iterator[File]:
    datasets, around = {(0, ""): 0}, functools.cache(dataset_around)
    for place, corpus in corpora.items():
        origin = origins.get(id(corpus))
        is_plain = isinstance(corpus, FileCorpus) and is_built_in(corpus)
        for unit, stamp in _measured_units(corpus):
            reader, owner, own = corpus.reader_for(unit), corpus, None
            if is_plain and isinstance(reader, ParquetReader):
                owner = around(_core.folder_of(unit.url or unit.key)) or corpus
            part, number = corpus._episode_in_path(unit)
            part = part if part or owner is corpus else owner.id
            dataset = datasets.setdefault((place, part), len(datasets))
            if isinstance(reader, RecordingReader):
                own = datasets.setdefault((place, f"only {unit.key}"), len(datasets))
            key, size = resume_id(corpus, unit), unit.size or 0
            yield File(corpus, unit, owner, key, size, dataset, stamp, number, own, origin)


def _owners(files: Sequence[File], read: Sequence[Corpus], items: Sequence[object]) -> list[Corpus]:
    """In the order in which the items name them, as the first decides the order of the joints."""
    if all(file.owner is file.corpus for file in files):
        return list(read)
    places = [*map(_place_of, items)]

    def first_item(owner: Corpus) -> int:
        own = _place_of(owner)
        naming = (n for n, p in enumerate(places) if p.is_relative_to(own) or own.is_relative_to(p))
        return next(naming, len(items))

    return sorted({file.owner.id: file.owner for file in files}.values(), key=first_item)


def _place_of(item: object) -> Path:
    """Where a path, a URL or a corpus points, in a form that can be compared."""
    text = _label(item)
    return Path(text) if _core.is_url(text) else Path(text).expanduser().resolve()


def _each_once(files: list[File]) -> list[File]:
    """Without second paths to a file."""
    for repeated, count in Counter([file.id for file in files]).most_common(1):
        if count > 1:
            raise ValueError(f"two units have the id {repeated}")
    local = [(f, f.stamp) for f in files if f.stamp and is_built_in(f.corpus)]
    is_second = _core.second_paths(
        [
            (f.unit.path or "", s.inode, str(s[:]), isinstance(f.corpus, LeRobotCorpus))
            for f, s in local
        ]
    )
    second = {file.id for file, _ in itertools.compress(local, is_second)}
    return [file for file in files if file.id not in second]


def check_numbers(files: Sequence[File], episodes: Iterable[int], accept: Sequence[str]) -> None:
    """Refuses to select, among files that count from 0, by a number that another one's path has."""
    counted = [(f.unit.name, f.unit.key) for f in files if f.number is None and f.dataset == 0]
    _core.check_counted_files(counted, [*map(int, episodes)], accept)


def check_unchanged(files: Iterable[File]) -> None:
    """For files that are read more than once."""
    for file in files:
        if file.stamp is not None and Stamp.of(file.corpus, file.unit)[2:] != file.stamp[2:]:
            raise DataError(
                f"{file.unit.name}: this file changed between two passes over it; "
                "run again once nothing is writing to it"
            )
