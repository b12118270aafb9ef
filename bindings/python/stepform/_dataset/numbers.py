"""Counts the rows of each `episode_index` in a file, a batch at a time."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from stepform import _core
from stepform._dataset.columns import Columns
from stepform.corpus._contract import Table

_KEYS = ("episode_index", "frame_index")
# The native reader takes up to 150 bytes for a row that is out of order.
_ROWS_AT_ONCE = 1 << 19
_BAD_VALUE = re.compile(r"', row ([0-9]+): element [^:]*$")


class Numbers:
    """With `as_stored`, it keeps every run of rows. Interleaved episodes have one a row."""

    def __init__(self, name: str, as_stored: bool) -> None:
        self._name = name
        self._runs: list[list[int]] | None = [] if as_stored else None
        self._batches: list[tuple[int, Table]] = []  # Those with a frame_index, by first row.
        self._checked: Counter[int] = Counter()  # Their rows, by episode.
        self.frames: Counter[int] = Counter()

    def add(self, rows: Table, first_row: int) -> None:
        names = rows.schema.names
        keys = rows.select([key for key in _KEYS if key in names])
        for first in range(0, keys.num_rows, _ROWS_AT_ONCE):
            batch = first_row + first, keys.slice(first, _ROWS_AT_ONCE)
            counts = dict(self._counts([batch]))
            self.frames.update(counts)
            if "frame_index" in names:
                self._batches.append(batch)
                self._checked.update(counts)
        if self._runs is not None:
            self._runs += _stored_runs(keys)

    def runs(self) -> list[list[int]]:
        """Raises DataError for a frame that two batches hold."""
        some: list[int] = []
        rows, left = 0, len(self._checked)
        for episode, count in self._checked.items() if self._batches[1:] else ():
            some.append(episode)
            rows, left = rows + count, left - 1
            if rows >= _ROWS_AT_ONCE or left == 0:
                self._counts(self._batches, some)
                some, rows = [], 0
        return self._runs or [list(run) for run in self.frames.items()]

    def _counts(
        self, batches: Iterable[tuple[int, Table]], episodes: list[int] | None = None
    ) -> Iterable[tuple[int, int]]:
        """Refuses keys that are null or not whole, and frames that repeat."""
        reader = _core.EpisodeReader(Columns(("episode_index",)).native(episodes))
        reader.begin_source(self._name, 0, 0)
        row = 0
        for first, keys in batches:
            reader.skip(first - row)
            reader.append(keys)
            row = first + keys.num_rows
        _, _, offsets, numbers, _ = reader.finish()
        return zip(numbers.tolist(), (offsets[1:] - offsets[:-1]).tolist(), strict=True)


def with_episode(message: str, rows: Table, first_row: int) -> str:
    """The native reader counts rows through a file, but one of demos is opened by episode."""
    found = _BAD_VALUE.search(message)
    if found is None or "episode_index" not in rows.schema.names:
        return message
    return f"{message}, in episode {rows['episode_index'][int(found[1]) - first_row]}"


def _stored_runs(keys: Table) -> list[list[int]]:
    episodes = np.asarray(keys["episode_index"])
    if episodes.dtype == object:  # Lists of one number, or decimals.
        episodes = np.hstack(list(episodes))
    episodes = episodes.astype(np.int64)
    bounds = [0, *((episodes[1:] != episodes[:-1]).nonzero()[0] + 1).tolist(), len(episodes)]
    numbers = episodes[bounds[:-1]].tolist()
    return [[n, end - first] for n, first, end in zip(numbers, bounds, bounds[1:], strict=False)]
