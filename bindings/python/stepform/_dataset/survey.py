"""Where a source's episodes lie, from a look into each of its files.

It lets a source be divided into shards of whole episodes, stop at a number of frames, and leave
bad files and episodes out. Its tables are arrays, since there may be millions of episodes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._dataset.columns import Columns
from stepform._dataset.decode import Piece, has_rows
from stepform._dataset.keywords import ReadSpec
from stepform._dataset.sources import File
from stepform._system.json_files import Json
from stepform.corpus import NEXT_EPISODE, Summary

Integers: TypeAlias = NDArray[np.int64]
EpisodeKey: TypeAlias = tuple[int, int]  # A dataset, and an episode's number in it.

_MOST_STRETCHES = 64
# A stretch may cost the decoding of its whole file, or of a row group of pyarrow's default size.
_ROW_GROUP_FRAMES = 1 << 20
# All the stretches should cost no more than this part of a pass.
_SHARE_OF_A_PASS = 1 / 8


class Fault(NamedTuple):
    problem: str
    is_not_finite: bool  # Whether the episode can be read, and only has NaN or infinity.


@dataclass(frozen=True)
class Contents:
    """What one file holds. Unless it `is_numbered`, its episodes count from its first."""

    runs: Integers = field(default_factory=lambda: np.zeros((0, 2), np.int64))  # Episode, rows.
    is_numbered: bool = False
    numbers: int = 1  # How many it takes up, if it is not.
    widths: Sequence[int] = ()  # Of each column, if the values were checked.
    faults: Mapping[int, Fault] = field(default_factory=dict)  # By episode.
    has_own_numbering: bool = False
    malformed: int = 0
    declined: int = 0
    error: str | None = None  # Why the whole file is bad.

    @classmethod
    def of(
        cls, file: File, pieces: Iterable[Piece], checked: Columns, keeps_order: bool = False
    ) -> "Contents":
        """With `keeps_order` the runs are as they are stored, and else each episode has one."""
        name, is_one = file.unit.name, file.number is not None
        counter = _core.EpisodeCounter(name, checked.actions, checked.state, is_one, keeps_order)
        row = record = malformed = declined = 0
        is_apart = False
        for piece in pieces:
            for part in piece.parts:
                if part is NEXT_EPISODE:
                    record += 1
                    counter.begin_record(f"{name}, record {record}")
                elif has_rows(part):
                    rows = part if file.rows is None else part.slice(0, file.rows - row)
                    counter.append(rows)
                    row += rows.num_rows
            malformed += piece.malformed
            declined += piece.declined
            is_apart = piece.has_own_numbering
        runs, is_numbered, numbers, widths, found = counter.finish()
        faults = {episode: Fault(problem, is_nan) for episode, problem, is_nan in found}
        widths = widths if len(widths) == len(checked.names) else []
        return cls(runs, is_numbered, numbers, widths, faults, is_apart, malformed, declined)


class EpisodeSet(NamedTuple):
    """Whole episodes of one dataset, and the files that hold them."""

    files: list[File]
    episodes: Integers
    frames: int


class Survey:
    """Takes the files' contents in order, and no more of them than `max_frames` needs.

    `left_out` has the bad episodes, each with its reason. The tables `datasets`, `numbers` and
    `frames` have an element for each episode that is read, in order.
    """

    def __init__(
        self,
        files: Sequence[File],
        contents: Iterable[Contents],
        reading: ReadSpec,
        left_out: Mapping[EpisodeKey, str],
    ) -> None:
        self.files: list[File] = []  # Those to read, with what was found of them.
        self.contents: list[Contents] = []  # Of each file that was looked at.
        self.faults: dict[EpisodeKey, Fault] = {}
        self.left_out = dict(left_out)
        self.summary = Summary()
        self.records: Counter[str] = Counter()  # By corpus id, kept or not.
        self._max_frames = reading.max_frames
        self._wanted = None if reading.episodes is None else np.unique([*reading.episodes])
        self._bad: dict[int, set[int]] = defaultdict(set)  # By dataset.
        for dataset, number in left_out:
            self._bad[dataset].add(number)

        held = []  # For each file to read: the episode and the frames of each of its runs.
        for file, found in self._good_files(files, contents):
            if (runs := self._add(file, found)) is not None:
                held.append(runs)
            if self.summary.frames == self._max_frames:
                break
        numbers, frames = np.concatenate([np.zeros((0, 2), np.int64), *held]).T
        holders = np.repeat(np.arange(len(held)), np.array([*map(len, held)], np.int64))
        datasets = np.array([file.dataset for file in self.files], np.int64)[holders]
        order = np.lexsort((numbers, datasets))
        datasets, numbers = datasets[order], numbers[order]
        is_new = np.ones(len(order), np.bool_)
        is_new[1:] = (datasets[1:] != datasets[:-1]) | (numbers[1:] != numbers[:-1])
        self.datasets, self.numbers = datasets[is_new], numbers[is_new]
        self.frames: Integers = np.add.reduceat(frames[order], np.flatnonzero(is_new))
        # For each run: its file's place in `files`, and its episode's place in the tables.
        self._holders, self._owners = holders[order], np.cumsum(is_new) - 1

    def _good_files(
        self, files: Sequence[File], contents: Iterable[Contents]
    ) -> Iterator[tuple[File, Contents]]:
        usual: tuple[int, ...] = ()  # Most files decide the widths, or else the first good one.
        if self._max_frames is None:
            contents = list(contents)
            votes = Counter(tuple(found.widths) for found in contents if found.widths)
            usual = max(votes, key=votes.__getitem__, default=())
        next_number: Counter[int] = Counter()
        numbering: dict[int, dict[bool, str]] = defaultdict(dict)  # The first with, and without.
        for file, found in zip(files, contents, strict=True):
            self.contents.append(found)
            file, name, error = file.placed(found.has_own_numbering), file.unit.name, found.error
            first = next_number[file.dataset] if file.number is None else file.number
            next_number[file.dataset] = first + found.numbers
            if (widths := tuple(found.widths)) and widths != (usual := usual or widths):
                own, other = (" + ".join(map(str, side)) for side in (widths, usual))
                error = f"{name}: frames have {own} values, and {other} elsewhere"
            if error is not None:
                self.summary.skipped[name] = error
                continue
            if len(found.runs):
                (names := numbering[file.dataset]).setdefault(found.is_numbered, name)
                if len(names) > 1:
                    raise _core.DataError(
                        f"{names[False]}: 'episode_index' is missing, but {names[True]} has it"
                    )
            yield file._replace(first_episode=first), found

    def _add(self, file: File, found: Contents) -> Integers | None:
        """Gives the runs that are read of it, unless the whole file is left out."""
        summary, name = self.summary, file.unit.name
        first = 0 if found.is_numbered else file.first_episode or 0
        numbers, rows = found.runs[:, 0] + first, found.runs[:, 1].copy()
        bad: list[int] = []
        if of_dataset := self._bad[file.dataset]:
            bad = sorted(of_dataset.intersection(numbers.tolist()))
        is_kept = ~_among(numbers, np.array(bad, np.int64))
        if bad and not is_kept.any():
            summary.skipped[name] = self.left_out[file.dataset, bad[0]]
            return None
        summary.skipped |= {f"{name}, episode {n}": self.left_out[file.dataset, n] for n in bad}
        for episode, fault in found.faults.items():
            known = self.faults.setdefault(key := (file.dataset, first + episode), fault)
            if known.is_not_finite and not fault.is_not_finite:
                self.faults[key] = fault

        if self._wanted is not None:
            is_kept &= _among(numbers, self._wanted)
        if self._max_frames is not None:
            ends = summary.frames + np.cumsum(rows * is_kept)
            if (last := np.searchsorted(ends, self._max_frames)) < len(ends):
                rows[last] -= ends[last] - self._max_frames
                rows[last + 1 :], is_kept[last + 1 :] = 0, False
        self.files.append(file._replace(rows=int(rows.sum()), left_out=tuple(bad)))
        self.records[file.corpus.id] += int(rows.sum()) + found.malformed + found.declined
        summary.units += 1
        summary.frames += int(rows[is_kept].sum())
        summary.malformed += found.malformed
        summary.declined += found.declined
        return np.column_stack((numbers, rows))[is_kept]

    def to_plain(self) -> Json:
        """As a resume folder stores it, without the faults, which `left_out` has judged."""
        files: Json = [
            vars(c) | {"runs": c.runs.ravel().tolist(), "faults": {}} for c in self.contents
        ]
        return {"files": files, "left_out": [[*key, why] for key, why in self.left_out.items()]}

    @classmethod
    def from_plain(cls, files: Sequence[File], plain: Json, reading: ReadSpec) -> "Survey":
        contents = (
            Contents(**found | {"runs": np.array(found["runs"], np.int64).reshape(-1, 2)})
            for found in plain["files"]
        )
        left_out = {(dataset, number): why for dataset, number, why in plain["left_out"]}
        return cls(files, contents, reading, left_out)

    @property
    def holding_files(self) -> list[File]:
        """Those with any frame that is read."""
        return [self.files[place] for place in np.unique(self._holders)]

    def place_of(self, key: EpisodeKey) -> int | None:
        """An episode's place in the tables, if it is read."""
        first, end = np.searchsorted(self.datasets, [key[0], key[0] + 1])
        place = int(first + np.searchsorted(self.numbers[first:end], key[1]))
        return place if place < end and self.numbers[place] == key[1] else None

    def stretches(self, frames: int, worth: int) -> Integers:
        """The places of runs of episodes at even distances, with about `frames` frames in all.

        They may cost a part of what it costs to read `worth` frames.
        """
        ends, total = np.cumsum(self.frames), self.summary.frames
        if frames >= total:
            return np.arange(len(ends))
        first_holders = self._holders[np.diff(self._owners, prepend=-1) > 0]
        cost = min(np.bincount(first_holders, self.frames).max(), _ROW_GROUP_FRAMES)
        affordable = int(_SHARE_OF_A_PASS * worth / cost)
        count = max(min(affordable, frames * len(ends) // total, _MOST_STRETCHES), 1)
        begins = total * (2 * np.arange(count) + 1) // (2 * count)
        firsts, lasts = (np.searchsorted(ends, begins + n, "right") for n in (0, frames // count))
        spans = map(np.arange, firsts, np.maximum(lasts, firsts + 1))
        return np.unique(np.concatenate([*spans]))

    def divide(self, most_frames: int, places: Integers | None = None) -> Iterator[EpisodeSet]:
        """The episodes at these rising places, or all, in sets. Only one alone may be too long."""
        places = np.arange(len(self.frames)) if places is None else places
        datasets, bounds = self.datasets[places], np.cumsum(np.r_[0, self.frames[places]])
        first = 0
        while first < len(places):
            end = int(np.searchsorted(bounds, int(bounds[first]) + most_frames, "right")) - 1
            end = min(max(end, first + 1), int(np.searchsorted(datasets, datasets[first], "right")))
            some = places[first:end]
            runs = slice(*np.searchsorted(self._owners, [some[0], some[-1] + 1]))
            holders = np.unique(self._holders[runs][_among(self._owners[runs], some)])
            files = [self.files[place] for place in holders]
            yield EpisodeSet(files, self.numbers[some], int(bounds[end] - bounds[first]))
            first = end


def _among(values: Integers, rising: Integers) -> NDArray[np.bool_]:
    """As `np.isin`, which would sort `rising` again for every file."""
    return np.searchsorted(rising, values, "right") > np.searchsorted(rising, values)
