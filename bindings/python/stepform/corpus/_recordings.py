"""Episodes in a tree of arrays, as HDF5 and Zarr hold them: what their readers share."""

import bisect
import hashlib
import importlib
import itertools
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepform._core import ACTION_COLUMNS, STATE_COLUMNS, DataError
from stepform._messages import CAUSES, refuse
from stepform.corpus import _contract, _store
from stepform.corpus._contract import Part, Request, RowGroup, is_optional, until_failure
from stepform.corpus._faults import naming
from stepform.corpus._store import (
    ENDS,
    GROUP,
    KEYS,
    NUMBER,
    Array,
    Blocks,
    Layout,
    Node,
    Refusal,
    Store,
    Values,
)

_Ints = Sequence[int] | NDArray[np.int64]

_LEAST_STACKED_STEPS = 32  # More than a robot has arms, or a hand has joints.
_MOST_ARMS = 4
_ROWS_PER_GROUP = 1 << 15  # Reading fewer rows than this by themselves saves little.
_MOST_GROUPS = 1 << 16
# How much of a file's actions its fingerprints cover.
_FINGERPRINTED_EPISODES, _FINGERPRINTED_ROWS = 4, 1024


class RecordingReader(_contract.FileReader):
    """A reader of a tree of arrays. A subclass says how to open one, and what its layout is."""

    _reads_by_column = _may_number_apart = True
    _library: str

    @abstractmethod
    def _open(self, path: Path, name: str) -> AbstractContextManager[Store]: ...

    @abstractmethod
    def _layout(self, store: Store, accepted: Collection[str]) -> Layout: ...

    @contextmanager
    def _opened(self, path: Path, name: str) -> Iterator[Store]:
        try:
            importlib.import_module(self._library)
        except ImportError as error:
            extra = self.file_kind.lower()
            raise ImportError(
                f"{name}: {self.file_kind} needs the '{extra}' extra: "
                f"pip install 'stepform[{extra}]' ({error})"
            ) from None
        with naming(path, name, self.file_kind), self._open(path, name) as store:
            yield store

    def read(self, path: Path, request: Request) -> Iterable[Part]:
        return _contract.started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        with self._opened(path, request.name) as store:
            yield from _Extraction(store, self._layout(store, request.accepted), request).parts()

    def _read_together(
        self, paths: Sequence[str], requests: Sequence[Request]
    ) -> Iterator[Iterable[Part]]:
        with ExitStack() as stack:
            opened = until_failure(self._open, map(Path, paths), paths)
            stores = until_failure(stack.enter_context, opened)
            layouts = until_failure(self._layout, stores, (r.accepted for r in requests))
            readings = until_failure(_Extraction.parts, map(_Extraction, stores, layouts, requests))
            done = until_failure(_only_part, readings)
        yield from done
        yield from super()._read_together(paths[len(done) :], requests[len(done) :])

    def check_whole(self, path: Path) -> None:
        """HDF5 stores its own length, and a zip ends with its directory."""
        with self._opened(path, self.file_kind):
            pass

    def fingerprints(self, path: Path) -> set[bytes]:
        """Hashes of the first episodes' actions: of all of them, and of each that is not constant.

        Two files that share one hold the same episodes. A file of one episode has none.
        """
        with suppress(DataError, OSError), self._opened(path, str(path)) as store:
            layout = self._layout(store, CAUSES)
            episodes = itertools.islice(_first_actions(store, layout), _FINGERPRINTED_EPISODES)
            first = [np.ascontiguousarray(actions, np.float32) for actions in episodes]
            digests = [hashlib.sha256(actions.tobytes()).digest() for actions in first]
            moving = {d for d, a in zip(digests, first, strict=True) if np.any(a != a[0])}
            return moving | {b"".join(digests)} if digests else set()
        return set()  # Reading it will tell what is wrong.

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        with self._opened(path, name) as store:
            ends = self._layout(store, CAUSES).ends
        if ends is None or not ends.any():
            return ()
        step = max(_ROWS_PER_GROUP, ends[-1] // _MOST_GROUPS)
        cuts = np.append(np.arange(0, ends[-1], step), ends[-1])
        least, greatest = (ends.searchsorted(rows, "right") for rows in (cuts[:-1], cuts[1:] - 1))
        return list(map(RowGroup, np.diff(cuts).tolist(), zip(least, greatest, strict=True)))

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        """Less the arrays that plainly have no row for each frame."""
        with self._opened(path, name) as store:
            for folder in _filled_folders(store, self._layout(store, CAUSES)):
                leaves = store.leaves(folder)
                rows = {c: n.shape[0] for c, n in leaves if isinstance(n, Array) and c not in KEYS}
                frames = next((rows[column] for column in ACTION_COLUMNS if column in rows), None)
                if frames != 0:
                    return [c for c in rows if frames is None or rows[c] - frames in (0, 1)]
        return None


def _only_part(parts: Iterator[Part]) -> list[Part]:
    """Raises ValueError for a file that is large enough to stream."""
    (only,) = itertools.islice(parts, 2)
    return [only]


def _first_actions(store: Store, layout: Layout) -> Iterator[Values]:
    """The first rows of each episode's usual actions, in a file that has its own numbering."""
    for _, folder in layout.folders if layout.is_numbered else ():
        nodes = (store.node(folder + column) for column in ACTION_COLUMNS)
        array = next((n for n in nodes if isinstance(n, Array) and store.could_hold(n)), None)
        if array is not None:
            ends = [array.shape[0]] if layout.ends is None else layout.ends
            blocks = Blocks([array], 1 << 16)
            for begin, end in itertools.pairwise(itertools.chain([0], map(int, ends))):
                stop = min(end, begin + _FINGERPRINTED_ROWS, array.shape[0])
                if some := [values for _, _, (values,) in blocks.of(begin, stop)]:
                    yield np.concatenate(some)


def _filled_folders(store: Store, layout: Layout) -> Iterator[str]:
    return (folder for _, folder in layout.folders if not _is_empty(store, folder))


def _is_empty(store: Store, folder: str) -> bool:
    """Isaac Lab stores an episode that it reset and never stepped."""
    return (
        folder not in ("", "data/")
        and store.node(folder) is GROUP
        and set(store.children(folder)) <= {"initial_state"}
    )


def _may_hold_numbers(node: Node) -> bool:
    return node.may_hold_numbers if isinstance(node, Refusal) else isinstance(node, Array)


class _Block(NamedTuple):
    episode: int
    rows: int
    values: list[Values]


class _Extraction:
    """One reading of a store. An episode is as long as its first action column, the lead."""

    def __init__(self, store: Store, layout: Layout, request: Request) -> None:
        self._store, self._layout, self._request = store, layout, request
        self._name = request.name
        self._first = ""  # The folder whose arrays decide the columns.
        self._found: dict[str, Array | Refusal] = {}  # What it holds.

    def parts(self) -> Iterator[Part]:
        layout, request = self._layout, self._request
        request._has_own_numbering = layout.is_numbered
        if (first := next(_filled_folders(self._store, layout), None)) is None:
            return iter(())
        self._first = first
        selected = self._select()
        columns = [column for column in dict.fromkeys(selected) if column != NUMBER]
        leads = (*(request._named or columns)[:1], *ACTION_COLUMNS, *columns)
        self._lead = next((lead for lead in leads if lead in self._found), leads[0])
        self._columns = [c for c in columns if not is_optional(c, request) or self._fits(c)]
        self._with_numbers = NUMBER in selected and not layout.numbers_in
        if NUMBER in selected and layout.numbers_in:
            self._columns.append(NUMBER)
        return self._of_folders() if layout.ends is None else self._between(layout.ends)

    def _select(self) -> list[str]:
        """Listing a file takes longer than reading a short episode, so it is seldom done."""
        request = self._request
        usual = (*ACTION_COLUMNS, *self._layout.actions, *STATE_COLUMNS, "timestamp")
        for column in dict.fromkeys((*request._named, *usual)):
            self._find(column)
        states = self._layout.states
        self._state = next((s for s in states if _may_hold_numbers(self._find(s))), None)
        if request._is_final:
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
            expected = f"{wanted} at its top, and no group 'data/demo_N', 'traj_N' or 'episode_N'"
            raise _store.unknown_layout(self._store, expected) from None

    def _find(self, column: str) -> Node:
        node = self._found.get(column) or self._store.node(self._first + column)
        if isinstance(node, Array | Refusal):
            self._found[column] = node
        return node

    def _available(self) -> list[str]:
        defaults: list[str] = list(map(_contract.DefaultAction, self._layout.actions))
        if self._state:
            defaults.append(_contract.DefaultState(self._state))
        others = [name for name in self._found if name not in defaults and name not in KEYS]
        return [*defaults, *others, NUMBER] if self._layout.is_numbered else [*defaults, *others]

    def _fits(self, column: str) -> bool:
        """Whether it has one value for each frame of the first episode."""
        lead, node = self._find(self._lead), self._find(column)
        if not isinstance(node, Array) or not isinstance(lead, Array):
            return False
        return node.is_vector and node.shape[0] - lead.shape[0] in (0, 1)

    def _array(self, folder: str, column: str) -> Array:
        column = self._layout.numbers_in if column == NUMBER else column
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
        """The lead's rows, and the columns. One may also have the row after the last action."""
        lead = self._array(folder, self._lead)
        self._store.check_size(folder + self._lead, lead)
        self._refuse_stacked(folder, lead)
        rows = lead.shape[0]
        arrays = [lead if c == self._lead else self._array(folder, c) for c in self._columns]
        for column, array in zip(self._columns, arrays, strict=True):
            if array.shape[0] - rows not in (0, 1):
                raise DataError(
                    f"{self._name}: '{folder}{column}' has {array.shape[0]} rows, "
                    f"and '{folder}{self._lead}' has {rows}"
                )
            if array.shape != lead.shape:
                self._store.check_size(folder + column, array)
        return rows, arrays

    def _refuse_stacked(self, folder: str, lead: Array) -> None:
        """Actions of [episodes, steps, width] look like one episode of matrices."""
        if len(lead.shape) < 3 or lead.shape[1] <= _MOST_ARMS:
            return
        rows, steps = lead.shape[:2]
        is_long = steps >= _LEAST_STACKED_STEPS or steps > rows
        if rows == 1 if self._layout.is_numbered else is_long:
            problem = (
                f"{self._name}: '{folder}{self._lead}' is {list(lead.shape)}, and its first axis "
                "would be read as the frames: if it counts episodes, change the layout to flat "
                "rows, and mark the last of each in an array 'timeouts'"
            )
            refuse("episodes", problem, self._request.accepted)

    def _refuse_holes(self, folder: str, arrays: Sequence[Array]) -> None:
        for column, array in zip(self._columns, arrays, strict=True):
            if array.has_holes() and not is_optional(column, self._request):
                _store.refuse_holes(self._store, folder + column, self._request.accepted)

    def _batch(self, values: Iterable[Values], numbers: _Ints, counts: _Ints, rows: int) -> Part:
        columns = dict(zip(self._columns, values, strict=True))
        if self._with_numbers:
            columns[NUMBER] = np.repeat(np.asarray(numbers, np.int64), counts)
        return _store.batch_of(columns, rows)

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
                self._refuse_holes(self._first, arrays)  # Zarr's are found as they are read.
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
        problem = (
            f"{where}, so the rest would be left out: an end is one past an episode's last row"
        )
        refuse("episodes", problem, self._request.accepted)

    def _of_folders(self) -> Iterator[Part]:
        """Episodes with arrays of their own. Short ones share a batch, which has a fixed cost."""
        held: list[_Block] = []
        size = 0
        for block in self._blocks():
            if isinstance(block, _Block):
                held.append(block)
                size += 8 * block.rows + sum(some.nbytes for some in block.values)
                if size < self._store.block_bytes:
                    continue
            if held:
                yield self._joined(held)
                held, size = [], 0
            if isinstance(block, int):
                yield block
        if held:
            yield self._joined(held)

    def _joined(self, blocks: list[_Block]) -> Part:
        numbers, counts, values = zip(*blocks, strict=True)
        joined = map(np.concatenate, zip(*values, strict=True)) if values[1:] else values[0]
        return self._batch(joined, numbers, counts, sum(counts))

    def _blocks(self) -> Iterator[_Block | int | None]:
        """With the rows of each episode that is passed over, and None before the columns change."""
        is_by_folder = self._layout.is_numbered and not self._layout.numbers_in
        wanted = self._request.episodes if is_by_folder else None
        shapes: dict[str, tuple[int, ...]] = {}
        for number, folder in self._layout.folders:
            if wanted is not None and (place := bisect.bisect_left(wanted, number)) == len(wanted):
                break
            if wanted is not None and wanted[place] != number:
                lead = self._store.node(folder + self._lead)
                yield lead.shape[0] if isinstance(lead, Array) else 0
                continue
            try:
                rows, arrays = self._arrays(folder)
            except DataError:
                if _is_empty(self._store, folder):
                    continue
                yield None  # A column such as `timestamp` may be in just the first episodes.
                self._columns = [c for c in self._columns if not is_optional(c, self._request)]
                rows, arrays = self._arrays(folder)
            if rows == 0:
                continue
            for column, array in zip(self._columns, arrays, strict=True):
                if (usual := shapes.setdefault(column, array.shape[1:])) != array.shape[1:]:
                    raise DataError(
                        f"{self._name}: '{folder}{column}' has rows of {list(array.shape[1:])}, "
                        f"and earlier episodes have {list(usual)}"
                    )
            self._refuse_holes(folder, arrays)
            for _, count, values in Blocks(arrays, self._store.block_bytes).of(0, rows):
                yield _Block(number, count, values)
