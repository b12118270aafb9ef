"""HDF5 files: where the episodes lie in each tool's layout."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._core import DataError
from stepform._messages import option, refuse
from stepform.corpus._contract import no_splits
from stepform.corpus._recordings import RecordingReader
from stepform.corpus._store import ENDS, GROUP, Array, Layout, Refusal, Store, Values, replay_buffer

_DEMO = re.compile(r"demo_([0-9]{1,18})")
_TOP_GROUP = re.compile(r"(traj|episode)_[0-9]{1,18}")
# The default states of robomimic, ManiSkill and Minari, by what each calls an episode's group.
_GROUP_STATES = {
    "demo": (),
    "traj": ("obs", "obs/state", "obs/agent/qpos"),
    "episode": ("observations", "observations/observation"),
}
_STATES = ("observations/qpos", "observations")
_MOBILE_ALOHA_ACTIONS = ("action", "base_action")
_D4RL_FLAGS = ("terminals", "timeouts")
_EPISODE_NUMBERS = re.compile(r"(episode|ep|traj|trajectory|demo)s?(_?(ids?|idx|index))?")
# Other names of arrays that may tell episodes apart.
_OTHER_FLAGS = re.compile(
    r"next\.dones|terminal|timeout|(termina|trunca)tions?|is_(first|terminal)|episode_starts?"
)
_OTHER_BOUNDS = re.compile(r"(episode|ep|traj|trajectory|demo)s?_?(ends|lens?|lengths?|offsets?)")
_MARKER = re.compile(
    "|".join(
        [names.pattern for names in (_EPISODE_NUMBERS, _OTHER_FLAGS, _OTHER_BOUNDS)]
        + [*map(re.escape, _core.END_COLUMNS)]
    )
)


class Hdf5Reader(RecordingReader):
    """Reads the layouts of ALOHA, robomimic, LIBERO, Isaac Lab, ManiSkill, Minari and D4RL.

    A file of several episodes has a numbering of its own. `split` is a filter key of robomimic's.
    """

    file_kind, suffixes, _library = "HDF5", (".hdf5", ".h5", ".hdf"), "h5py"
    _split: str | None = None

    def __init__(self, split: str | None = None) -> None:
        self._split = split

    def _open(self, path: Path, name: str) -> AbstractContextManager[Store]:
        from stepform.corpus import _hdf5_store

        return _hdf5_store.opened(path, name)

    def _layout(self, store: Store, accepted: Collection[str]) -> Layout:
        layout = layout_of(store, accepted)
        return layout if self._split is None else _filtered(store, layout, self._split)

    def _reads_together(self, size: int, is_one_episode: bool) -> bool:
        """However large it is with its images."""
        return is_one_episode and type(self).read is Hdf5Reader.read


def layout_of(store: Store, accepted: Collection[str]) -> Layout:
    top = store.children("")
    if "meta" in top and store.node(ENDS) is not None:
        return replay_buffer(store, accepted)
    if flags := [flag for flag in _D4RL_FLAGS if flag in top]:
        return _d4rl(store, top, flags)
    data = store.node("data") if "data" in top else None
    if isinstance(data, Refusal) and data.may_hold_numbers:
        raise DataError(f"{store.name}: 'data' {data.reason}")
    if data is GROUP:
        inner = store.children("data/")
        if any(map(_DEMO.fullmatch, inner)) or (not inner and set(top) <= {"data", "mask"}):
            return _groups(store, "data/", "demo", accepted)
    if set(top).isdisjoint(_core.ACTION_COLUMNS):
        for found in filter(None, map(_TOP_GROUP.fullmatch, top)):
            return _groups(store, "", found[1], accepted)
    return _flat(store, top, accepted)


def _groups(store: Store, folder: str, word: str, accepted: Collection[str]) -> Layout:
    """A group for each episode, called `word` and its number."""
    names = {n: re.fullmatch(rf"{word}_([0-9]{{1,18}})", n) for n in store.children(folder)}
    numbered = sorted((int(found[1]), f"{folder}{n}/") for n, found in names.items() if found)
    for number, count in Counter(number for number, _ in numbered).most_common(1):
        if count > 1:
            where = folder.rstrip("/") or "/"
            raise DataError(f"{store.name}: {count} groups in '{where}' have the number {number}")
    beside = [folder + name for name, found in names.items() if not found]
    outside = [name for name in store.children("") if folder and name not in ("data", "mask")]
    for other in beside + outside:
        if _may_hold_episodes(store, other, numbered[-1][1] if other in beside else ""):
            problem = (
                f"{store.name}: '{other}' would be left out, since only groups that are called "
                f"{folder}{word}_N are episodes: rename it, or move it to a file of its own"
            )
            refuse("episodes", problem, accepted)
    return Layout(numbered, _GROUP_STATES[word])


def _may_hold_episodes(store: Store, path: str, sibling: str) -> bool:
    """Beside an episode, a link or a group like it may. Elsewhere it takes actions or demos."""
    if (node := store.node(path)) is not GROUP:
        return bool(sibling) and isinstance(node, Refusal) and node.may_hold_numbers
    usual = {*_core.ACTION_COLUMNS, *(store.children(sibling) if sibling else ())}
    return any(n in usual or _DEMO.fullmatch(n) for n in store.children(f"{path}/"))


def _filtered(store: Store, layout: Layout, key: str) -> Layout:
    """robomimic lists the demos of each filter key in an array under 'mask'."""
    if not (keys := store.children("mask/") if store.node("mask") is GROUP else []):
        raise no_splits(store.name)
    if key not in keys:
        remedy = f"give {option('split')} one of {', '.join(keys)}"
        raise DataError(f"{store.name}: there is no filter key '{key}': {remedy}")
    wanted = {f"data/{name}/" for name in store.texts(f"mask/{key}")}
    if absent := wanted.difference(folder for _, folder in layout.folders):
        raise DataError(f"{store.name}: 'mask/{key}' lists {min(absent)}, which is not there")
    return layout._replace(folders=[pair for pair in layout.folders if pair[1] in wanted])


def _d4rl(store: Store, top: list[str], flags: list[str]) -> Layout:
    arrays = {flag: store.vector(flag) for flag in flags}
    rows = {flag: array.shape[0] for flag, array in arrays.items()}
    if len(set(rows.values())) > 1:
        raise DataError(f"{store.name}: the arrays differ in length: {rows}")
    others = _vectors(store, (p for p in top if p in _core.END_COLUMNS and p not in flags))
    others = {path: values for path, values in others.items() if len(values) == rows[flags[0]]}
    ends = _ends(store, {flag: array.whole() for flag, array in arrays.items()} | others)
    return Layout([(0, "")], _STATES, ends=ends, ends_in=flags[0], is_numbered=len(ends) > 1)


def _vectors(store: Store, paths: Iterable[str]) -> dict[str, Values]:
    """The values of those that have one in each row."""
    arrays = {path: node for path in paths if isinstance(node := store.node(path), Array)}
    return {path: a.whole() for path, a in arrays.items() if a.is_vector and store.could_hold(a)}


def _ends(store: Store, flags: dict[str, Values]) -> NDArray[np.int64]:
    """A run of flags ends one episode, and the last episode ends with the arrays."""
    for flag, values in flags.items():
        for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
            problem = f"'{flag}' must be 0 or 1, but row {row} is {values[row]}"
            raise DataError(f"{store.name}: {problem}")
    is_set = np.logical_or.reduce([values != 0 for values in flags.values()])
    return _core.episode_ends(is_set) if len(is_set) else np.zeros(1, np.int64)


def _flat(store: Store, top: list[str], accepted: Collection[str]) -> Layout:
    """ALOHA's, of one episode, unless an array beside the actions divides them as in a table."""
    joined = _MOBILE_ALOHA_ACTIONS if set(_MOBILE_ALOHA_ACTIONS) <= set(top) else ()
    layout = Layout([(0, "")], _STATES, joined, is_numbered=False)
    if not (markers := _vectors(store, filter(_MARKER.fullmatch, top))):
        return layout
    actions = (store.node(column) for column in _core.ACTION_COLUMNS)
    frames = next((array.shape[0] for array in actions if isinstance(array, Array)), None)
    per_frame = {path: v for path, v in markers.items() if frames in (None, len(v)) and len(v)}
    for path in filter(_EPISODE_NUMBERS.fullmatch, per_frame):
        if np.any(per_frame[path] != per_frame[path][0]):
            return layout._replace(numbers_in=path, is_numbered=True)
    flags = {path: values for path, values in per_frame.items() if path in _core.END_COLUMNS}
    if len({*map(len, flags.values())}) == 1 and len(ends := _ends(store, flags)) > 1:
        return layout._replace(ends=ends, ends_in=min(flags), is_numbered=True)
    for path, values in markers.items():
        if _seems_to_divide(path, values):
            problem = (
                f"{store.name}: '{path}' seems to tell episodes apart, but the file would be read "
                "as one: mark the last row of each in an array 'terminals' or 'timeouts'"
            )
            refuse("episodes", problem, accepted)
    return layout


def _seems_to_divide(path: str, values: Values) -> bool:
    """A flag may change once within an episode, and a number may not."""
    if _OTHER_BOUNDS.fullmatch(path) and "len" in path:
        return len(values) > 1
    is_flag = path in _core.END_COLUMNS or bool(_OTHER_FLAGS.fullmatch(path))
    return bool(np.count_nonzero(values[1:] != values[:-1]) > is_flag)
