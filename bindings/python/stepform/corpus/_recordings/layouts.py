"""Where the episodes lie among a store's arrays."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepform._core import DataError
from stepform.corpus._faults import Doubt
from stepform.corpus._recordings.store import GROUP, Array, Refusal, Store, Values

ENDS = "meta/episode_ends"
_FLAGS = ("terminals", "timeouts")
_DEMO = re.compile(r"demo_([0-9]{1,18})")
_STATES = ("observations/qpos", "observations")
# What other tools call the arrays that tell episodes apart. A flag may change once in an episode.
_OTHER_FLAGS = re.compile(
    r"dones?|terminal|timeout|(termina|trunca)t(ed|ions?)|is_(first|last|terminal)|episode_starts?"
)
_OTHER_NUMBERS = re.compile(
    r"(episode|ep|traj|trajectory|demo)s?(_?(ids?|idx|index|ends|len|lens|lengths?|offsets?))?"
)
_FLAGS_AT_ONCE = 1 << 20
_MOST_NAMED = 40


@dataclass(frozen=True)
class Layout:
    """Each folder's arrays are one episode, unless `ends` divides those of the only folder."""

    folders: Sequence[tuple[int, str]]  # With their episodes' numbers, in order.
    states: Sequence[str] = ()  # The default is the first that is there.
    ends: NDArray[np.int64] | None = None
    ends_in: str = ""  # The array that told them.
    is_numbered: bool = True  # If not, the file is one episode, which its path numbers.
    doubts: Sequence[Doubt] = ()


def layout_of(store: Store, name: str) -> Layout:
    """Of an HDF5 file."""
    top = store.children("")
    if "meta" in top and store.node(ENDS) is not None:
        return replay_buffer(store, name)
    if flags := [flag for flag in _FLAGS if flag in top]:
        return _flat(store, flags, name)
    if "data" in top and isinstance(data := store.node("data"), Refusal) and data.may_hold_numbers:
        raise DataError(f"{name}: 'data' {data.reason}")
    if "data" in top and data is GROUP:
        inner = store.children("data/")
        if any(map(_DEMO.fullmatch, inner)) or (not inner and set(top) <= {"data", "mask"}):
            return _demos(store, inner, name)
    doubts = [
        Doubt("other_boundaries", f"{name} has '{other}'")
        for other in top
        if _marks_boundaries(store, other)
    ]
    return Layout([(0, "")], _STATES, is_numbered=False, doubts=doubts)


def replay_buffer(store: Store, name: str) -> Layout:
    """Diffusion Policy's, which is the layout of every Zarr store."""
    if store.node(ENDS) is None:
        raise unknown_layout(store, name, f"'{ENDS}' beside the arrays in 'data'")
    array = _vector(store, ENDS, name)
    values = array.read(0, array.shape[0]).ravel() if array.shape[0] else np.empty(0)
    with np.errstate(invalid="ignore"):
        ends = values.astype(np.int64)
    if len(odd := np.flatnonzero((ends != values) | (np.diff(ends, prepend=0) < 0))):
        raise DataError(
            f"{name}: '{ENDS}' must be whole numbers that never fall, and not the episodes' "
            f"lengths, but entry {odd[0]} is {values[odd[0]]}"
        )
    doubts = [holes(name, ENDS)] if len(ends) and array.has_holes() else []
    return Layout([(0, "data/")] if ends.any() else [], (), ends, ENDS, doubts=doubts)


def unknown_layout(store: Store, name: str, expected: str) -> DataError:
    leaves = list(itertools.islice(store.leaves(""), _MOST_NAMED + 1))
    held = [
        f"{path} {list(node.shape)}" if isinstance(node, Array) else path for path, node in leaves
    ]
    held = held or store.children("")
    return DataError(
        f"{name}: the layout is unknown, as there is no {expected}; it holds "
        + (", ".join(held[:_MOST_NAMED]) or "nothing")
        + ", ..." * (len(held) > _MOST_NAMED)
    )


def holes(name: str, path: str) -> Doubt:
    return Doubt("holes", f"{name}: parts of '{path}' were never stored")


def _demos(store: Store, names: list[str], name: str) -> Layout:
    """robomimic's, which LIBERO and Isaac Lab share."""
    numbered = sorted((int(found[1]), f"data/{n}/") for n in names if (found := _DEMO.fullmatch(n)))
    for number, count in Counter(number for number, _ in numbered).most_common(1):
        if count > 1:
            raise DataError(f"{name}: {count} groups in 'data' have the number {number}")
    doubts = [
        Doubt("other_groups", f"{name} has 'data/{other}'")
        for other in names
        if not _DEMO.fullmatch(other) and not isinstance(store.node(f"data/{other}"), Array)
    ]
    return Layout(numbered, doubts=doubts)


def _flat(store: Store, flags: list[str], name: str) -> Layout:
    """D4RL's. The last episode ends with the arrays, whether or not a flag says so."""
    arrays = {flag: _vector(store, flag, name) for flag in flags}
    rows = {flag: array.shape[0] for flag, array in arrays.items()}
    if len(set(rows.values())) > 1:
        raise DataError(f"{name}: the arrays differ in length: {rows}")
    found = [np.array([rows[flags[0]]])]
    for flag, array in arrays.items():
        for first, values in _blocks(array):
            places = np.flatnonzero(values)
            if len(odd := places[values[places] != 1]):
                raise DataError(
                    f"{name}: '{flag}' must be 0 or 1, but row {first + odd[0]} is {values[odd[0]]}"
                )
            found.append(first + places + 1)
    ends = np.unique(np.concatenate(found))
    single = np.count_nonzero(np.diff(ends, prepend=0) == 1)
    doubts = [Doubt("single_frames", f"{name}: {single} of {len(ends)} episodes have one frame")]
    is_odd = single > 0 and len(ends) > 1
    return Layout([(0, "")], _STATES, ends, flags[0], len(ends) > 1, doubts if is_odd else ())


def _vector(store: Store, path: str, name: str) -> Array:
    node = store.node(path)
    if isinstance(node, Array) and set(node.shape[1:]) <= {1}:
        return node
    reason = node.reason if isinstance(node, Refusal) else "does not have one value in each row"
    raise DataError(f"{name}: '{path}' {reason}")


def _blocks(array: Array) -> Iterator[tuple[int, Values]]:
    step = -(-_FLAGS_AT_ONCE // array.chunk_rows) * array.chunk_rows
    for first in range(0, array.shape[0], step):
        yield first, array.read(first, min(first + step, array.shape[0])).ravel()


def _marks_boundaries(store: Store, path: str) -> bool:
    """Whether an array that no known layout has seems to divide the file into episodes."""
    is_flag = _OTHER_FLAGS.fullmatch(path) is not None
    if not is_flag and not _OTHER_NUMBERS.fullmatch(path):
        return False
    array = store.node(path)
    if not isinstance(array, Array) or set(array.shape[1:]) - {1}:
        return False
    changes = 0
    for _, values in _blocks(array):
        changes += np.count_nonzero(values[1:] != values[:-1])
    is_short = not is_flag and path.endswith(("len", "lens", "length", "lengths"))
    return changes > is_flag or (is_short and array.shape[0] > 1)
