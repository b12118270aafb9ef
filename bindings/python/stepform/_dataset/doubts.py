"""Readings that are legal but probably not meant. A run warns once of each cause."""

import warnings
from collections.abc import Iterable

from stepform._messages import option
from stepform.corpus._faults import Cause, Doubt

__all__ = ["Cause", "Doubt", "Doubts", "some_of"]

_MOST_NAMED = 3


def _advice(cause: Cause) -> str:
    return {
        "missing_frames": "Frames are missing from frame_index, and chunks run across the gaps: "
        f"leave such episodes out with {option('episodes')}, or give each piece its own "
        "episode_index",
        "restarted_numbering": "Rows of one episode_index are joined, so if the numbering "
        "restarts, chunks run across recordings: give each recording its own episode_index, or "
        "add a frame_index if they are one",
        "wrapped_episode": "An episode_index of 2^63 or more is counted as that number less 2^64, "
        f"in the order of episodes and in {option('episodes')}",
        "stand_in": "That column is pooled with the one that has the other usual name in the first "
        f"file: if they differ, name one for all files with {option('actions')} and "
        f"{option('state')}",
        "absent_episodes": "Unless they lie in the files that were left out, "
        f"{option('episodes')} names episodes that the data does not have",
        "frame_count": "Files may be missing, left over, or links to another dataset's, which "
        "count once; to read part of a dataset on purpose, "
        f"name its episodes with {option('episodes')}",
        "hard_link": "They are one file, which is read once: to count it twice, copy it",
    }[cause]


class Doubts:
    """Keeps the first few places of each cause, in whatever order and however often they come."""

    def __init__(self) -> None:
        self._places: dict[Cause, list[str]] = {}

    def add(self, doubts: Iterable[Doubt]) -> None:
        for cause, where in doubts:
            self._places[cause] = sorted({*self._places.get(cause, ()), where})[: _MOST_NAMED + 1]

    def kept(self) -> list[Doubt]:
        return [Doubt(cause, where) for cause, places in self._places.items() for where in places]

    def warn(self) -> None:
        found, self._places = self._places, {}
        for cause, places in sorted(found.items()):
            warnings.warn(f"{some_of(places)}. {_advice(cause)}", stacklevel=4)


def some_of(places: list[str]) -> str:
    return "; ".join(places[:_MOST_NAMED]) + "; and more" * (len(places) > _MOST_NAMED)
