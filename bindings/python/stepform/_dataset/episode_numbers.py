"""Warns where the data seems to number its episodes otherwise than they are read."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

from stepform._dataset.first_rows import FirstRows
from stepform._dataset.sources import File
from stepform._messages import option
from stepform.corpus._finding import by_numbers

_EPISODE_WORD = r"(?:episode|ep|traj|trajectory|demo)(?:_?(?:id|idx|index|num|number))?"
_EPISODE_COLUMN = re.compile(_EPISODE_WORD, re.IGNORECASE)
_EPISODE_IN_PATH = re.compile(rf"(?:^|.*/){_EPISODE_WORD}[_=-]?(\d+)[./]", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"([0-9]{1,18})[^0-9]*\.\w+$")
_UNDER_OTHER_PARTITIONS = re.compile(r"(.*?)(?:/[^/=]+=[^/]*)+/episode_index=")


def warn_of_doubts(first: FirstRows, files: Sequence[File], episodes: Iterable[int] | None) -> None:
    if "episode_index" in first.available:
        return
    doubts = [_split_episode(files)]
    if not first.is_numbered:
        doubts += [
            _unused_column(first),
            None if episodes is None else _other_place(files, episodes),
        ]
    for doubt in filter(None, doubts):
        warnings.warn(doubt, stacklevel=2)


def _unused_column(first: FirstRows) -> str | None:
    read = first.columns.actions + first.columns.state
    names = [n for n in first.available if _EPISODE_COLUMN.fullmatch(n) and n not in read]
    if not names:
        return None
    return (
        f"{first.columns.chosen_in}: there is no column 'episode_index', so all its rows are one "
        f"episode; if column '{names[0]}' tells episodes apart, rename it"
    )


def _numbers_in_paths(files: Sequence[File], episodes: Iterable[int]) -> list[int | None]:
    """One that a path calls an episode's, or else its last, if that is its own and is asked for."""
    keys = [file.unit.key for file in files]
    last = [int(found[1]) if (found := _LAST_NUMBER.search(key)) else None for key in keys]
    meant = {number for number, count in Counter(last).items() if count == 1}.intersection(episodes)
    return [
        int(found[1]) if (found := _EPISODE_IN_PATH.match(key)) else n if n in meant else None
        for key, n in zip(keys, last, strict=True)
    ]


def _other_place(files: Sequence[File], episodes: Iterable[int]) -> str | None:
    """A file whose path gives it another number, or that comes before one of a lower number."""
    numbers = _numbers_in_paths(files, episodes)
    odd = [
        place
        for place, file in enumerate(files)
        if numbers[place] not in (None, place if file.number is None else file.number)
    ]
    if not odd:
        padded = [by_numbers(file.unit.key) for file in files]
        pairs = enumerate(itertools.pairwise(zip(files, padded, strict=True)))
        odd = [place for place, ((f, a), (g, b)) in pairs if a > b and f.dataset == g.dataset == 0]
    if not odd:
        return None
    file = files[odd[0]]
    return (
        f"{file.unit.name} is episode {odd[0] if file.number is None else file.number} to "
        f"{option('episodes')}, since files with no 'episode_index' count from 0 in path order: "
        "name the files instead"
    )


def _split_episode(files: Sequence[File]) -> str | None:
    """One number under two values of another partition: two recordings, or two parts of one."""
    seen: dict[tuple[str, int], File] = {}
    for file in files:
        if file.number is not None and (found := _UNDER_OTHER_PARTITIONS.match(file.unit.key)):
            other = seen.setdefault((found[1], file.number), file)
            if other.dataset != file.dataset:
                return (
                    f"{other.unit.name} and {file.unit.name} are read as two episodes, though both "
                    f"are numbered {file.number}: if they are parts of one, partition the table by "
                    "episode_index first"
                )
    return None
