"""Where a run's episodes lie, from the contents of its files.

It lets a run be divided into shards of whole episodes, stop at a number of frames, and leave a bad
file out whole.
"""

import dataclasses
import itertools
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from stepform._core import DataError
from stepform._dataset.contents import Contents
from stepform._dataset.sources import File
from stepform.corpus import Summary

EpisodeKey: TypeAlias = tuple[int, int]  # A dataset, and an episode's number in it.

_Item = TypeVar("_Item")

_MOST_STRETCHES = 64
# A stretch may cost the decoding of its whole file, or of a row group of pyarrow's default size.
_ROW_GROUP_FRAMES = 1 << 20
# All the stretches should cost no more than this part of a pass.
_SHARE_OF_A_PASS = 1 / 8


class EpisodeSet(NamedTuple):
    """Whole episodes of one dataset, and the files that hold them."""

    files: list[File]
    episodes: list[int]
    frames: int


@dataclass(frozen=True)
class Survey:
    files: list[File] = field(default_factory=list)  # Those to read, with `number` and `rows` set.
    frames: dict[EpisodeKey, int] = field(default_factory=lambda: defaultdict(int))
    # The places in `files` of those that hold each episode.
    holders: dict[EpisodeKey, list[int]] = field(default_factory=lambda: defaultdict(list))
    summary: Summary = field(default_factory=Summary)
    records: Counter[str] = field(default_factory=Counter)  # By corpus id, kept or not.
    contents: list[Contents] = field(default_factory=list)  # Of each file that was looked at.

    @property
    def holding_files(self) -> list[File]:
        """Those with any frame that is read."""
        return [self.files[i] for i in sorted({i for held in self.holders.values() for i in held})]

    @property
    def longest(self) -> int:
        """The frames of the longest episode."""
        return max(self.frames.values())

    def stretches(self, frames: int, worth: int) -> set[EpisodeKey]:
        """Runs of episodes at even distances, with about `frames` frames in all.

        They may cost a part of what it costs to read `worth` frames.
        """
        keys = sorted(self.frames)
        ends = list(itertools.accumulate(self.frames[key] for key in keys))
        if frames >= ends[-1]:
            return set(keys)
        by_file: Counter[int] = Counter()
        for key in keys:
            by_file[self.holders[key][0]] += self.frames[key]
        cost = min(max(by_file.values()), _ROW_GROUP_FRAMES)
        affordable = int(_SHARE_OF_A_PASS * worth / cost)
        count = max(min(affordable, frames * len(keys) // ends[-1], _MOST_STRETCHES), 1)
        chosen: set[EpisodeKey] = set()
        for stretch in range(count):
            begin = ends[-1] * (2 * stretch + 1) // (2 * count)
            first = bisect_right(ends, begin)
            chosen.update(keys[first : max(bisect_right(ends, begin + frames // count), first + 1)])
        return chosen

    def divide(self, keys: Iterable[EpisodeKey], most_frames: int) -> Iterator[EpisodeSet]:
        for _, of_dataset in itertools.groupby(sorted(keys), lambda key: key[0]):
            for some, frames in batched(((k, self.frames[k]) for k in of_dataset), most_frames):
                places = sorted({place for key in some for place in self.holders[key]})
                yield EpisodeSet([self.files[i] for i in places], [n for _, n in some], frames)


def batched(sized: Iterable[tuple[_Item, int]], most: int) -> Iterator[tuple[list[_Item], int]]:
    """Consecutive items whose sizes add up to at most `most`, or one that is larger by itself."""
    batch: list[_Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > most:
            yield batch, total
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch, total


def assemble(
    files: Sequence[File],
    contents: Iterable[Contents],
    episodes: Iterable[int] | None = None,
    max_frames: int | None = None,
) -> Survey:
    """Takes the contents in order, and no more of them than `max_frames` needs."""
    survey = Survey()
    summary, wanted = survey.summary, None if episodes is None else set(episodes)
    next_number: Counter[int] = Counter()
    numbering: dict[int, dict[bool, str]] = {}  # A dataset's first file with it, and without.
    usual = None  # Most files decide the widths, or under `max_frames` the first good one.
    if max_frames is None:
        contents = list(contents)
        votes = Counter(filter(None, map(_widths, contents)))
        usual = max(votes, key=votes.__getitem__, default=None)

    for file, held in zip(files, contents, strict=True):
        survey.contents.append(held)
        file = file.placed(held.numbered)
        first = next_number[file.dataset] if file.number is None else file.number
        next_number[file.dataset] += held.places
        error = held.error
        if (widths := _widths(held)) and widths != (usual := usual or widths):
            error = f"{file.unit.name}: frames have {widths} values, and {usual} elsewhere"
        if error is not None:
            summary.skipped[file.unit.name] = error
            continue
        if held.runs:
            numbering.setdefault(file.dataset, {}).setdefault(held.numbered, file.unit.name)
            if len(names := numbering[file.dataset]) > 1:
                raise DataError(
                    f"{names[False]}: 'episode_index' is missing, but {names[True]} has it"
                )
        summary.units += 1
        summary.malformed += held.malformed
        summary.declined += held.declined

        rows = 0
        for episode, count in held.runs:
            key = file.dataset, episode if held.numbered else first + episode
            if wanted is None or key[1] in wanted:
                count = count if max_frames is None else min(count, max_frames - summary.frames)
                summary.frames += count
                survey.frames[key] += count
                if survey.holders[key][-1:] != [len(survey.files)]:
                    survey.holders[key].append(len(survey.files))
            rows += count
            if summary.frames == max_frames:
                break
        survey.files.append(dataclasses.replace(file, number=first, rows=rows))
        survey.records[file.corpus.id] += rows + held.malformed + held.declined
        if summary.frames == max_frames:
            return survey

    missing = (wanted or set()).difference(episode for _, episode in survey.frames)
    if missing and not summary.skipped:
        raise DataError(f"episode {min(missing)} was asked for, but the data has no such episode")
    return survey


def _widths(contents: Contents) -> str:
    """Such as "7 + 6". It is empty where the values were not looked at."""
    return " + ".join(map(str, contents.widths)) or str(contents.values_per_frame or "")
