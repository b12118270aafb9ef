"""Episodes in memory."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import ROLES
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST, Array, as_kind_of
from stepform._core import Layout
from stepform._messages import option, refuse
from stepform._options import Options
from stepform._record import MASK, UNKNOWN_FUNCTION
from stepform._rules.functions import Probe


def as_rows(values: Array, name: str) -> Array:
    """Dense float32 `[frames, width]`, of the same kind. An array that is so already is shared."""
    is_tensor = arrays.is_tensor(values)
    if (borrowed := _core.borrowed(values)) is not None:
        if borrowed.dtype == "float32" and borrowed.ndim == 2:
            return as_rows(borrowed, name)
        return arrays.as_kind_of(as_rows(np.asarray(values), name), borrowed)
    if not is_tensor and not isinstance(values, _core.DeviceArray):
        values = np.asarray(values)
    if values.is_complex() if is_tensor else not np.can_cast(values.dtype, np.float32, "same_kind"):
        raise TypeError(f"{name} must hold real numbers or booleans, not {values.dtype}")
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or not 1 <= values.shape[1] <= _core.MAX_WIDTH:
        raise ValueError(
            f"{name} must be [frames, width], with a width from 1 to {_core.MAX_WIDTH}, "
            f"not {list(values.shape)}"
        )
    if isinstance(values, np.ndarray):
        return np.require(values, np.float32, ["C", "A"])
    return values.detach().float().contiguous() if is_tensor else values


def as_starts(mask: Array, frames: int, name: str = "starts") -> NDArray[np.bool_]:
    """Numbers are refused: 0 and 1 could be flags, or the first two frames."""
    flags = arrays.to_numpy(mask)
    wanted = f"{name} must be a mask, with a boolean for each of the {frames} frames"
    if flags.dtype != np.bool_ and flags.size > 0:
        found = type(mask).__name__ if flags.ndim == 0 else f"{flags.dtype} values"
        advice = ": turn frame numbers into a mask, and flags into booleans"
        raise TypeError(f"{wanted}, not {found}{advice * (flags.dtype.kind in 'iuf')}")
    if flags.shape != (frames,):
        raise ValueError(f"{wanted}, not of shape {list(flags.shape)}")
    return np.ascontiguousarray(flags, np.bool_)


class Episodes:
    """Episodes laid end to end, as float32: episode `e` is rows `offsets[e]` to `offsets[e + 1]`.

    `actions` is `[frames, D]`, and `state` is `[frames, S]` or None. Without `offsets` there is one
    episode. `index` is the dataset's own number for each frame, by default its row, and
    `episode_index` its number for each episode, by default its place. `starts` is bool `[frames]`:
    the frames that begin a chunk, by default all. The others still appear inside chunks.
    Where datasets are pooled, `dataset_index` says which one each episode is from.

    Large values whose steps float32 would change are refused, unless `accept` has "precision".
    """

    dataset_index: NDArray[np.int64] | None = None
    # The functions that `read_episodes` called, by name, or None. For arrays they are not known.
    _prepare_name: str | None = UNKNOWN_FUNCTION
    _starts_name: str | None = None
    _probes: Mapping[str, Probe] = MappingProxyType({})  # What those functions give, by option.
    _starts: NDArray[np.bool_] | None = None
    _layout: Layout | None = None  # Of the columns that `read_episodes` read, before `prepare`.
    _rates: tuple[float, ...] = ()  # If their timestamps showed more than one.
    _fps: float | None = None  # The rate that they were resampled to.
    _index_is_lost = False
    _index_is_row = False  # Whether their index only counts the rows that they were resampled from.
    _summing: tuple[set[int], int, int] | None = None  # As `Options.summing`, of their rows.
    _cache: Path | None = None  # The folder whose files they map.
    # For another library's GPU arrays: what makes a batch of its kind.
    _from_dlpack: Callable[[_core.DeviceArray], object] | None = None

    def __init__(
        self,
        actions: Array,
        state: Array | None = None,
        offsets: Array | None = None,
        *,
        index: Array | None = None,
        episode_index: Array | None = None,
        starts: Array | None = None,
        dataset_index: Array | None = None,
        accept: str | Sequence[str] = (),
    ) -> None:
        self.actions: Array = as_rows(actions, "actions")
        if isinstance(self.actions, _core.DeviceArray):
            self._from_dlpack = _core.from_dlpack_of(actions)
        self.state: Array | None = None
        if state is not None:
            self.state = as_kind_of(as_rows(state, "state"), self.actions)
        frames = self.num_frames
        bounds = arrays.host_integers([0, frames] if offsets is None else offsets, "offsets").copy()
        self._host_offsets = bounds
        self.offsets: Array = as_kind_of(bounds, self.actions)
        self._index = None if index is None else arrays.host_integers(index, "index")
        numbers = np.arange(bounds.size - 1) if episode_index is None else episode_index
        self.episode_index = numbers = arrays.host_integers(numbers, "episode_index")
        if dataset_index is not None:
            self.dataset_index = arrays.host_integers(dataset_index, "dataset_index")
        _core.check_lengths(bounds, frames, self.state, self._index, numbers, self.dataset_index)
        if starts is not None:
            self.starts = starts
        accepted = Options(accept=accept).accept if accept else ()
        for role, given in zip(ROLES, (actions, state), strict=True):
            if given is not None and "float32" not in str(getattr(given, "dtype", "")):
                self._check_precision(role, given, accepted)

    def _check_precision(self, role: str, given: Array, accept: Sequence[str]) -> None:
        rows = getattr(self, role)
        rows = rows if arrays.is_tensor(rows) else arrays.to_numpy(rows)
        if (rows >= _core.LARGE_VALUE).any() or (rows <= -_core.LARGE_VALUE).any():
            exact = np.ascontiguousarray(arrays.to_numpy(given), np.float64).reshape(rows.shape)
            _core.check_precision(exact, self._host_offsets, self.episode_index, role, accept)

    @property
    def starts(self) -> NDArray[np.bool_] | None:
        """On the host, wherever the episodes are. None if every frame begins a chunk."""
        return self._starts

    @starts.setter
    def starts(self, mask: Array | None) -> None:
        self._starts = None if mask is None else as_starts(mask, self.num_frames)
        self._starts_name = None if mask is None else MASK
        self._probes = {name: probe for name, probe in self._probes.items() if name != "starts"}

    @property
    def num_starts(self) -> int:
        return self.num_frames if self.starts is None else int(np.count_nonzero(self.starts))

    def start_rows(self) -> NDArray[np.int64]:
        """The rows of the frames that begin a chunk, in order: what to give a `Chunker`."""
        return np.arange(self.num_frames) if self.starts is None else np.flatnonzero(self.starts)

    def _starts_beside_actions(self) -> Array | None:
        """As the statistics' kernels take them."""
        return None if self.starts is None else as_kind_of(self.starts, self.actions)

    def _of_own_kind(self, array: Array) -> Array:
        """An array of a batch, as the library of the episodes has them."""
        if self._from_dlpack is None or not isinstance(array, _core.DeviceArray):
            return array
        return self._from_dlpack(array)

    @property
    def num_frames(self) -> int:
        return int(self.actions.shape[0])

    @property
    def num_episodes(self) -> int:
        return len(self._host_offsets) - 1

    @property
    def state_width(self) -> int:
        """0 without a state."""
        return 0 if self.state is None else int(self.state.shape[1])

    @property
    def _widths(self) -> list[int]:
        return [int(self.actions.shape[1]), self.state_width]

    @property
    def _present_layout(self) -> Layout | None:
        """That of the files, if the arrays are still as they were read."""
        layout = self._layout
        if layout is None or self._prepare_name is not None:
            return None
        return layout if self._widths == [*map(layout.width, ROLES)] else None

    @property
    def device(self) -> str:
        return arrays.device_name(arrays.device_of(self.actions))

    def to(self, device: object) -> "Episodes":
        """The episodes on "cpu", "cuda" or "cuda:N".

        On a GPU the arrays are Torch tensors, or DeviceArrays where there is no Torch.
        """
        target = arrays.parse_device(device)
        arrays.prefer_tensors(target)
        return self._on(target)

    def _on(self, device: int) -> "Episodes":
        """For a job's own use, which does not import Torch."""
        moved = copy.copy(self)
        moved.actions = arrays.to_device(self.actions, device)
        moved._from_dlpack = self._from_dlpack if moved.actions is self.actions else None
        moved.state = None if self.state is None else as_kind_of(self.state, moved.actions)
        moved.offsets = as_kind_of(self._host_offsets, moved.actions)
        return moved

    def _part(self, first: int, stop: int) -> "Episodes":
        """Views of a run of them."""
        if (first, stop) == (0, self.num_episodes):
            return self
        bounds = self._host_offsets[first : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        state, starts = (None if each is None else each[rows] for each in (self.state, self.starts))
        numbers, offsets = self.episode_index[first:stop], bounds - bounds[0]
        return Episodes(self.actions[rows], state, offsets, episode_index=numbers, starts=starts)

    def positions(self, index: Array) -> Array:
        """The rows of `actions` that hold the dataset's own `index` values."""
        wanted = arrays.host_integers(arrays.to_numpy(index).reshape(-1), "index")
        values, rows = self._sorted_index
        positions = rows[_core.places_in_index(values, wanted)].reshape(np.shape(index))
        return as_kind_of(positions, index) if arrays.is_tensor(index) else positions

    @cached_property
    def _sorted_index(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        if self._index_is_lost:
            raise ValueError(
                "these frames cannot be found by index: they are a selection from data with no "
                "'index' column, or prepare changed their number"
            )
        index = np.arange(self.num_frames) if self._index is None else self._index
        rows = np.argsort(index, kind="stable")
        return index[rows], rows

    def __getstate__(self) -> dict[str, object]:
        """A process that is being spawned maps a cache anew. Any other pickle holds the values."""
        is_shared = self._cache is not None and is_spawning()
        files = {
            name: file for name, x in vars(self).items() if is_shared and (file := _file_of(x))
        }
        return vars(self) | dict.fromkeys(files) | {"_files": files}

    def __setstate__(self, state: dict[str, Array]) -> None:
        mapped = {name: np.load(file, "r") for name, file in state.pop("_files", {}).items()}
        vars(self).update(state | {name: np.asarray(rows) for name, rows in mapped.items()})

    def __repr__(self) -> str:
        state = None if self.state is None else list(self.state.shape)
        starts = "" if self.starts is None else f"{self.num_starts} starts, "
        return (
            f"Episodes({self.num_episodes} episodes, actions={list(self.actions.shape)}, "
            f"state={state}, {starts}device={self.device!r})"
        )


def joined(parts: Sequence[Episodes]) -> Episodes:
    """Episodes of one width, end to end, on the host."""
    if len(parts) == 1:
        return parts[0]._on(HOST)
    states = [arrays.to_numpy(part.state) for part in parts if part.state is not None]
    starts = [part.starts for part in parts if part.starts is not None]
    datasets = [part.dataset_index for part in parts if part.dataset_index is not None]
    return Episodes(
        np.concatenate([arrays.to_numpy(part.actions) for part in parts]),
        np.concatenate(states) if states else None,
        np.cumsum(np.concatenate([[0], *(np.diff(part._host_offsets) for part in parts)])),
        episode_index=np.concatenate([part.episode_index for part in parts]),
        starts=np.concatenate(starts) if starts else None,
        dataset_index=np.concatenate(datasets) if len(datasets) == len(parts) else None,
    )


def resampled(episodes: Episodes, rate: float | None, options: Options) -> Episodes:
    """Episodes that have this `rate`, at the options' `fps`."""
    if rate == options.fps or options.fps is None:
        return episodes
    if rate is None:
        problem = "these episodes have no one known rate, so they cannot be resampled"
        remedy = f"give their files in their place, or their rate with {option('source_fps')}"
        refuse("other_fps", f"{problem}: {remedy}", options.accept)
        return episodes
    _core.check_summed_once(episodes._summing, bool(episodes._fps), options, True)
    host = episodes._on(HOST)
    *values, host._host_offsets, rows = _core.resample(host, rate, options)
    host.actions, host.state = (v if v is None else as_kind_of(v, episodes.actions) for v in values)
    host.offsets = as_kind_of(host._host_offsets, episodes.actions)
    host._index = rows if host._index is None else host._index[rows]
    host._starts = None if host.starts is None else host.starts[rows]
    host._fps, host._from_dlpack = options.fps, episodes._from_dlpack
    host._summing = options.changed(stride=1, hold_window=1).summing
    vars(host).pop("_sorted_index", None)
    return host


def summed_steps(episodes: Episodes, options: Options) -> Episodes:
    """With each row's `summed` dimensions added up over a step, so that chunks lose none."""
    if (summing := options.summing) == episodes._summing:
        return episodes
    is_thinned = max(options.stride, options.hold_window) > 1
    _core.check_summed_once(episodes._summing, bool(episodes._fps), options, is_thinned)
    episodes = copy.copy(episodes)
    if summing and summing[1] > 1:
        sums = _core.sum_steps(episodes._on(HOST), options)
        episodes.actions = as_kind_of(sums, episodes.actions)
    episodes._summing = summing or episodes._summing
    return episodes


def is_spawning() -> bool:
    """Whether what is being pickled goes to a new process."""
    context = sys.modules.get("multiprocessing.context")
    return context is not None and context.get_spawning_popen() is not None


def _file_of(rows: Array) -> str | None:
    """The .npy file that an array maps, if it is all of one."""
    base = getattr(rows, "base", None)
    return base.filename if isinstance(base, np.memmap) and base.shape == rows.shape else None
