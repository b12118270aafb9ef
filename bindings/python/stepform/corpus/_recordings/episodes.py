"""The wanted columns of the wanted episodes of an open store."""

import bisect
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stepform._core import ACTION_COLUMNS, STATE_COLUMNS, DataError
from stepform.corpus._contract import DefaultState, Part, Request
from stepform.corpus._faults import Doubt
from stepform.corpus._recordings.layouts import ENDS, Layout, holes, unknown_layout
from stepform.corpus._recordings.rows import Blocks, batch_of
from stepform.corpus._recordings.store import GROUP, Array, Node, Refusal, Store, Values

NUMBER = "episode_index"
# The layout alone says where a row belongs, so arrays of these names are not columns.
KEYS = (NUMBER, "frame_index", "index")
_LEAST_STACKED_STEPS = 32  # More than a robot has arms, or a hand has joints.


def filled_folders(store: Store, layout: Layout) -> Iterator[str]:
    return (folder for _, folder in layout.folders if not _is_empty(store, folder))


def _is_empty(store: Store, folder: str) -> bool:
    """Isaac Lab stores an episode that it reset and never stepped."""
    return (
        folder.count("/") > 1
        and store.node(folder) is GROUP
        and set(store.children(folder)) <= {"initial_state"}
    )


def _may_hold_numbers(node: Node) -> bool:
    return node.may_hold_numbers if isinstance(node, Refusal) else isinstance(node, Array)


class Extraction:
    """One reading of a store. An episode is as long as its first action column, the lead."""

    def __init__(self, store: Store, layout: Layout, request: Request) -> None:
        self._store, self._layout, self._request = store, layout, request
        self._name = request.name
        self._first = ""  # The folder whose arrays settle the columns.
        self._found: dict[str, Array | Refusal] = {}  # What it holds.
        self._doubted: set[tuple[str, str]] = set()

    def parts(self) -> Iterator[Part]:
        layout, request = self._layout, self._request
        request._doubts += layout.doubts
        request._has_own_numbering = layout.is_numbered
        if (first := next(filled_folders(self._store, layout), None)) is None:
            return iter(())
        self._first = first
        selected = self._select()
        self._columns = [column for column in dict.fromkeys(selected) if column != NUMBER]
        self._with_numbers = NUMBER in selected
        leads = (*(request._named or self._columns)[:1], *ACTION_COLUMNS, *self._columns)
        self._lead = next((lead for lead in leads if lead in self._found), leads[0])
        return self._of_folders() if layout.ends is None else self._between(layout.ends)

    def _select(self) -> list[str]:
        """Listing a file takes longer than reading a short episode, so it is seldom done."""
        request = self._request
        for column in dict.fromkeys((*request._named, *ACTION_COLUMNS, *STATE_COLUMNS)):
            self._find(column)
        states = self._layout.states
        self._state = next((s for s in states if _may_hold_numbers(self._find(s))), None)
        if request._is_settled:
            try:
                return request.select(self._available())
            except DataError:
                pass  # It is raised again, with all the columns.
        self._found = dict(self._store.leaves(self._first)) | self._found
        try:
            return request.select(self._available())
        except DataError:
            is_marked = self._layout.is_numbered or self._layout.ends is not None
            if is_marked or any(c in self._found for c in (*request._named, *ACTION_COLUMNS)):
                raise
            wanted = " or ".join(f"'{c}'" for c in request._named[:1] or ACTION_COLUMNS)
            expected = f"{wanted} at its top, and no group 'data/demo_N'"
            raise unknown_layout(self._store, self._name, expected) from None

    def _find(self, column: str) -> Node:
        node = self._found.get(column) or self._store.node(self._first + column)
        if isinstance(node, Array | Refusal):
            self._found[column] = node
        return node

    def _available(self) -> list[str]:
        names = [DefaultState(n) if n == self._state else n for n in self._found if n not in KEYS]
        return names + [NUMBER] * self._layout.is_numbered

    def _array(self, folder: str, column: str) -> Array:
        node = self._find(column) if folder == self._first else self._store.node(folder + column)
        if isinstance(node, Array):
            return node
        if isinstance(node, Refusal):
            raise DataError(f"{self._name}: '{folder}{column}' {node.reason}")
        held = ", ".join(path for path, _ in self._store.leaves(folder)) or "no arrays"
        raise DataError(
            f"{self._name}: '{folder.rstrip('/')}' has no column '{column}', but {held}"
        )

    def _arrays(self, folder: str) -> tuple[int, list[Array]]:
        """The lead's rows, and the columns."""
        lead = self._array(folder, self._lead)
        rows, *row = lead.shape
        if not self._layout.is_numbered and len(row) > 1 and row[0] >= _LEAST_STACKED_STEPS:
            where = f"{self._name}: '{self._lead}' is {list(lead.shape)}"
            self._doubt(self._lead, Doubt("stacked_episodes", where))
        arrays = [lead if c == self._lead else self._array(folder, c) for c in self._columns]
        for column, array in zip(self._columns, arrays, strict=True):
            if array.shape[0] != rows:
                where = (
                    f"{self._name}: '{folder}{column}' has {array.shape[0]} rows, "
                    f"and '{folder}{self._lead}' has {rows}"
                )
                if array.shape[0] != rows + 1:
                    raise DataError(where)
                self._doubt(column, Doubt("one_more_row", where))
        return rows, arrays

    def _doubt(self, column: str, doubt: Doubt) -> None:
        if (doubt.cause, column) not in self._doubted:
            self._doubted.add((doubt.cause, column))
            self._request._doubts.append(doubt)

    def _doubt_holes(self, folder: str, arrays: Sequence[Array]) -> None:
        for column, array in zip(self._columns, arrays, strict=True):
            if array.has_holes():
                self._doubt(column, holes(self._name, folder + column))

    def _batch(
        self,
        values: Sequence[Values],
        numbers: Sequence[int] | NDArray[np.int64],
        counts: Sequence[int] | NDArray[np.int64],
        rows: int,
    ) -> Part:
        columns = dict(zip(self._columns, values, strict=True))
        if self._with_numbers:
            columns[NUMBER] = np.repeat(np.asarray(numbers, np.int64), counts)
        return batch_of(columns, rows)

    def _between(self, ends: NDArray[np.int64]) -> Iterator[Part]:
        """Episodes that follow one another in the same arrays."""
        rows, arrays = self._arrays(self._first)
        self._check_ends(ends, rows)
        wanted = np.ones(len(ends), np.bool_)
        if self._request.episodes is not None and self._layout.is_numbered:
            wanted = np.isin(np.arange(len(ends)), self._request.episodes)
        bounds = np.concatenate([[0], ends])
        runs = bounds[np.flatnonzero(np.diff(wanted, prepend=False, append=False))].reshape(-1, 2)
        blocks, done = Blocks(arrays, self._store.block_bytes), 0
        for begin, end in runs.tolist():
            if begin > done:
                yield begin - done
            for first, count, values in blocks.of(begin, end):
                low, high = ends.searchsorted([first, first + count - 1], "right")
                counts = np.diff(bounds[low : high + 2].clip(first, first + count))
                self._doubt_holes(self._first, arrays)  # Zarr's are found as they are read.
                yield self._batch(values, np.arange(low, high + 1), counts, count)
            done = end

    def _check_ends(self, ends: NDArray[np.int64], rows: int) -> None:
        lead = f"'{self._first}{self._lead}' has {rows} rows"
        if rows == ends[-1]:
            return
        if self._layout.ends_in != ENDS:
            raise DataError(f"{self._name}: {lead}, and '{self._layout.ends_in}' has {ends[-1]}")
        where = f"{self._name}: {lead}, but '{ENDS}' ends at {ends[-1]}"
        if rows < ends[-1]:
            raise DataError(where)
        if rows == ends.sum():
            raise DataError(f"{where}: it holds the episodes' lengths, and not their running sum")
        self._doubt(ENDS, Doubt("unclaimed_rows", where))

    def _of_folders(self) -> Iterator[Part]:
        """Episodes with arrays of their own. Short ones share a batch, which has a fixed cost."""
        held: list[list[Values]] = []
        numbers: list[int] = []
        counts: list[int] = []
        size = 0

        def taken() -> Iterator[Part]:
            nonlocal size
            if held:
                values = (
                    held[0]
                    if len(held) == 1
                    else list(map(np.concatenate, zip(*held, strict=True)))
                )
                yield self._batch(values, numbers, counts, sum(counts))
                for some in (held, numbers, counts):
                    some.clear()
                size = 0

        wanted = self._request.episodes if self._layout.is_numbered else None
        shapes: dict[str, tuple[int, ...]] = {}
        for number, folder in self._layout.folders:
            if wanted is not None and (place := bisect.bisect_left(wanted, number)) == len(wanted):
                break
            if wanted is not None and wanted[place] != number:
                yield from taken()
                lead = self._store.node(folder + self._lead)
                yield lead.shape[0] if isinstance(lead, Array) else 0
                continue
            try:
                rows, arrays = self._arrays(folder)
            except DataError:
                if _is_empty(self._store, folder):
                    continue
                raise
            if rows == 0:
                continue
            self._check_shapes(folder, arrays, shapes)
            self._doubt_holes(folder, arrays)
            for _, count, values in Blocks(arrays, self._store.block_bytes).of(0, rows):
                held.append(values)
                numbers.append(number)
                counts.append(count)
                size += 8 * count + sum(some.nbytes for some in values)
                if size >= self._store.block_bytes:
                    yield from taken()
        yield from taken()

    def _check_shapes(
        self, folder: str, arrays: Sequence[Array], shapes: dict[str, tuple[int, ...]]
    ) -> None:
        for column, array in zip(self._columns, arrays, strict=True):
            if (usual := shapes.setdefault(column, array.shape[1:])) != array.shape[1:]:
                raise DataError(
                    f"{self._name}: '{folder}{column}' has rows of {list(array.shape[1:])}, "
                    f"and earlier episodes have {list(usual)}"
                )
