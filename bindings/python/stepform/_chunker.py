"""Chunks of actions, cut and transformed in one pass."""

import functools
from collections.abc import Mapping, Sequence
from typing import Generic, TypeAlias

import numpy as np
from typing_extensions import NotRequired, TypedDict

from stepform import _core
from stepform._arguments import ROLES, Booleans, Integers, Role, check_choice
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST, Array, SameKind
from stepform._arrays.gpu_memory import shareable
from stepform._core import DataError, Layout, check_rates
from stepform._episodes import Episodes, summed_steps
from stepform._messages import refuse
from stepform._normalizer import Normalizer
from stepform._options import CHUNKER_OPTIONS, Options, Relative, Spans
from stepform._rules import Rules, check_normalizer, check_units
from stepform._stats import PER_TIMESTAMP, NormStats, by_dimension, check_rate, refuse_misuse
from stepform._tokens import Tokenizer

_ModelView: TypeAlias = tuple[Normalizer | None, Normalizer | None, object]  # And the dtype.
_LARGEST_HALF = float(np.finfo(np.float16).max)
_SCANNED_STEPS = 1 << 16  # At a time.


class Batch(TypedDict, Generic[SameKind]):
    """What a Chunker gives, as NumPy arrays or as tensors. A ChunkLoader adds the last six."""

    actions: SameKind
    state: NotRequired[SameKind]
    actions_is_pad: SameKind
    state_is_pad: NotRequired[SameKind]
    action_tokens: NotRequired[SameKind]
    action_token_counts: NotRequired[SameKind]
    state_tokens: NotRequired[SameKind]
    state_token_counts: NotRequired[SameKind]
    frames: NotRequired[SameKind]
    index: NotRequired[SameKind]
    source: NotRequired[SameKind]
    dataset: NotRequired[SameKind]
    actions_mask: NotRequired[SameKind]
    state_mask: NotRequired[SameKind]


class Chunker:
    """Cuts `horizon` actions, `stride` apart from `first_step` after a frame, within its episode.

    Each chunk goes through hold-last, `delta` and the poses and angles in `relative`, the `actions`
    normalizer, zero padding to `pad_to` with each dimension in its `slots`, and a cast to `dtype`,
    in that order and in one kernel. The frame's state goes the same way, by the `state_` options.
    With `state_steps`, so does the state at each of those offsets. Deltas are relative to the
    frame's state, as it is stored. `tokens` and `state_tokens` add the ids of the unpadded values.
    A step of a `summed` dimension adds up the rows that it spans.

    On episodes that were read with joint names, an action is relative to the state's joint of the
    same name. Statistics of another chunk or other joints are refused; `accept` is as a Recipe's.
    """

    def __init__(
        self,
        episodes: Episodes,
        horizon: int,
        *,
        first_step: int = 0,
        stride: int = 1,
        state_steps: Integers | None = None,
        delta: Booleans | None = None,
        state_index: Integers | None = None,
        relative: Relative = (),
        state_delta: Booleans | None = None,
        state_relative: Relative = (),
        state_sincos: Spans | None = None,
        hold_window: int = 1,
        summed: Booleans | None = None,
        actions: Normalizer | None = None,
        state: Normalizer | None = None,
        pad_to: int | None = None,
        state_pad_to: int | None = None,
        slots: Integers | None = None,
        state_slots: Integers | None = None,
        tokens: Tokenizer | None = None,
        state_tokens: Tokenizer | None = None,
        dtype: object = None,
        accept: Sequence[str] = (),
    ) -> None:
        chunk = Options.of(locals() | {"actions": None, "state": None})
        if not isinstance(episodes, Episodes):
            kind = type(episodes).__name__
            raise TypeError(f"episodes must be Episodes, as read_episodes gives, not {kind}")
        for role, normalizer in zip(ROLES, (actions, state), strict=True):
            if not isinstance(normalizer, Normalizer | None):
                raise TypeError(f"{role} must be a Normalizer, not {type(normalizer).__name__}")
        if (layout := episodes._present_layout) is not None:
            chunk = layout.paired(chunk, prepared=False)
            _core.check_columns(layout, chunk, "")
            check_rates(layout, Layout(), chunk, "the data", "")
        episodes = summed_steps(episodes, chunk)
        self._prepare(episodes, chunk, (actions, state, dtype))
        if actions is not None:
            used = self._chunk.changed(per_timestamp=actions._options["per_timestamp"])
            refuse_misuse("the statistics", actions._chunk, used)
            if layout is not None:
                rate = Layout(fps=episodes._fps) if episodes._fps else layout
                check_rate(actions._stats, rate, used)
            is_of_frames = actions._is_of_data and actions._chunk is None and not used.per_timestamp
            if is_of_frames and used.changes_actions:
                problem = "relative actions have a stored column's statistics: compute their own"
                refuse("unknown_statistics", problem, chunk.accept)
        if state is not None and state._chunk is not None and state._chunk.changes_actions:
            raise DataError("the state has the statistics of relative actions: give it its own")
        given = {role: n for role, n in zip(ROLES, (actions, state), strict=True) if n is not None}
        for role, normalizer in given.items():
            _check_joints(episodes, role, normalizer, chunk.accept)
            check_normalizer(normalizer, chunk, role)
        Rules(chunk, layout or Layout()).check(episodes)
        measured: dict[str, NormStats] = {r: n._stats for r, n in given.items() if n._is_measured}
        if measured:
            _check_widths(measured, chunk.model_widths(*episodes._widths), chunk.accept)
            check_units(episodes, chunk, measured)
        self._check_range()

    @classmethod
    def _of(
        cls,
        episodes: Episodes,
        chunk: Options,
        actions: Normalizer | None = None,
        state: Normalizer | None = None,
        dtype: object = None,
    ) -> "Chunker":
        """For callers that hold the chunk as one value, and have checked its statistics."""
        chunker = cls.__new__(cls)
        chunker._prepare(episodes, chunk, (actions, state, dtype))
        return chunker

    def _prepare(self, episodes: Episodes, chunk: Options, model_view: _ModelView) -> None:
        self.episodes, self.horizon = episodes, chunk.horizon
        self._chunk, self._model_view = chunk, model_view
        self._device = arrays.device_of(episodes.actions)
        actions, state, dtype = model_view
        name = "float32" if dtype is None else arrays.dtype_name(dtype)
        check_choice(name, "dtype", _core.DType.__members__)
        is_torchs = self._device == HOST and (str(dtype).startswith("torch.") or name == "bfloat16")
        self._gives_tensors = is_torchs or arrays.is_tensor(episodes.actions)
        first, second = (None if each is None else each._native for each in (actions, state))
        self._native = _core.Chunker(episodes, chunk, first, second, _core.DType[name])

    def _check_range(self) -> None:
        """Refuses float16 if a batch would overflow it. Chunks are cut only if extremes say so."""
        dtype, accept = self._model_view[2], self._chunk.accept
        if dtype is None or arrays.dtype_name(dtype) != "float16" or "not_finite" in accept:
            return
        for role, by in zip(ROLES, self._model_view[:2], strict=True):
            if (
                getattr(self.episodes, role) is None
                or _reach(self.episodes, role, by) <= _LARGEST_HALF
            ):
                continue
            starts, rows = self.episodes.start_rows(), max(_SCANNED_STEPS // self.horizon, 1)
            for first in range(0, len(starts), rows):
                batch: Mapping[str, Array] = self(starts[first : first + rows])
                if len(places := np.argwhere(np.isinf(arrays.to_numpy(batch[role])))):
                    problem = (
                        f"column {places[0, -1]} of the {role} of frame "
                        f"{starts[first + places[0, 0]]} is beyond 65,504, which float16 makes "
                        "infinite: normalize or clip it, or use bfloat16 or float32"
                    )
                    refuse("not_finite", problem, accept)

    def __call__(self, frames: Array, out: Mapping[str, object] | None = None) -> Batch[Array]:
        """The chunks at `frames`, which are rows of `episodes.actions`.

        Gives "actions" `[B, H, D]`, "state" `[B, S]` if there is one, and "actions_is_pad"
        `[B, H]`: tensors if the episodes, the frames or the dtype are Torch's. With `state_steps`,
        "state" is `[B, K, S]`, with "state_is_pad" `[B, K]`. `out` is an earlier result to write
        over.
        """
        batch = out is None and self._native.cut(frames, self._gives_tensors)
        batch = batch or self._native.run(self._place(frames), out)
        if self._device != HOST and out is None:
            batch = shareable(batch)
            if self.episodes._from_dlpack is not None:
                batch = {key: self.episodes._of_own_kind(x) for key, x in batch.items()}
        return batch  # type: ignore[return-value]

    @property
    def actions_mask(self) -> Array:
        """`[W]`: which of the padded row's columns hold a dimension. A tensor if batches are."""
        return self._like_a_batch(self._native.actions_mask())

    @property
    def state_mask(self) -> Array:
        """The same for the state."""
        return self._like_a_batch(self._native.state_mask())

    def _like_a_batch(self, flags: list[bool]) -> Array:
        mask = np.array(flags, np.bool_)
        return arrays.as_tensor(mask, self.episodes.device) if self._gives_tensors else mask

    def check(self) -> None:
        """Wait for the GPU, and raise IndexError if it was given a bad frame since the last check.

        Frames on the host are checked before the launch. One on the GPU cannot be: it gives a NaN
        chunk that is flagged as padding.
        """
        self._native.check()

    def to(self, device: object) -> "Chunker":
        """The same chunker, with its episodes on another device."""
        return self._of(self.episodes.to(device), self._chunk, *self._model_view)

    def _place(self, frames: Array) -> Array:
        """Dense int64 on the episodes' device. On the CPU, the batch is of their kind."""
        if self._device != HOST and arrays.device_of(frames) != HOST:
            if arrays.is_tensor(frames) and "int" in str(frames.dtype):
                return frames.long().contiguous()
            return frames
        wants_tensors = self._gives_tensors or arrays.is_tensor(frames)
        frames = arrays.host_integers(frames, "frames")
        if self._device == HOST:
            return arrays.as_tensor(frames, "cpu") if wants_tensors else frames
        _core.check_frames(frames, self.episodes.num_frames)
        if not self._gives_tensors:
            return _core.upload(frames, self._device)
        # The pinned copy is Torch's, so the caller may reuse `frames` while the upload is queued.
        pinned = arrays.as_tensor(frames.copy(), "cpu").pin_memory()
        return pinned.to(self.episodes.device, non_blocking=True)

    def __reduce__(self) -> tuple[object, ...]:
        rebuild = functools.partial(_unpickled, type(self), self._chunk.to_plain(CHUNKER_OPTIONS))
        actions, state, dtype = self._model_view
        return rebuild, (self.episodes, actions, state, self._chunk.pad_to, dtype)


def _reach(episodes: Episodes, role: Role, by: Normalizer | None) -> float:
    """The magnitude that a role's values may have in a batch. 0 if the statistics do not tell."""
    if by is None:  # A delta may be as large as an action and a state together.
        stored = [arrays.to_numpy(x) for x in (episodes.actions, episodes.state) if x is not None]
        return 2 * max(float(max(x.max(initial=0), -x.min(initial=0))) for x in stored)
    prefix = PER_TIMESTAMP if by._options["per_timestamp"] else ""
    ends = [getattr(by._stats, prefix + name) for name in ("min", "max")]
    encoded = (by.normalize(np.atleast_2d(end)) for end in ends if end is not None)
    return max((float(abs(end).max(initial=0)) for end in encoded), default=0)


def _check_widths(
    stats: Mapping[str, NormStats], widths: Mapping[str, int], accept: Sequence[str]
) -> None:
    for role, own in stats.items():
        past = (np.atleast_1d(field)[..., widths[role] :] for field in by_dimension(own).values())
        if widths[role] and any(values.any() for values in past):
            problem = (
                f"the statistics of the {role} are wider than the data's {widths[role]} columns, "
                "and not by padding, so they are of other data: compute them again"
            )
            refuse("unknown_statistics", problem, accept)


def _check_joints(episodes: Episodes, role: Role, by: Normalizer, accept: Sequence[str]) -> None:
    """The stored joints tell nothing if the two went through different `prepare` functions."""
    for joints, prepare in (stats._joints for stats in by._all_stats() if stats._joints):
        layout = episodes._present_layout if prepare is None else episodes._layout
        if layout is not None and prepare == episodes._prepare_name:
            layout.check_order(role, joints, accept)


def _unpickled(
    kind: type[Chunker], chunk: Mapping[str, object], episodes: Episodes, *model_view: Array
) -> Chunker:
    """Stored pickles name this function."""
    actions, state, pad_to, dtype = model_view
    return kind._of(episodes, Options.of({**chunk, "pad_to": pad_to}), actions, state, dtype)
