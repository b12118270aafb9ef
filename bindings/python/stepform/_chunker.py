"""Chunks of actions, cut and transformed in one pass."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stepform import _arrays, _core
from stepform._arrays import HOST, Array
from stepform._episodes import Episodes
from stepform._normalizer import Normalizer
from stepform._options import Booleans, Integers, choose, integer, native_delta, native_window


class Chunker:
    """Cuts the `horizon` actions that start `first_step` from a frame, within its episode.

    Each chunk goes through hold-last, delta, the `actions` normalizer, zero padding to `pad_to`
    and a cast to `dtype`, in that order and in one kernel. The frame's state goes through the
    `state` normalizer, the padding and the cast.
    """

    def __init__(
        self,
        episodes: Episodes,
        horizon: int,
        *,
        first_step: int = 0,
        delta: Booleans | None = None,
        state_index: Integers | None = None,
        hold_window: int = 1,
        actions: Normalizer | None = None,
        state: Normalizer | None = None,
        pad_to: int | None = None,
        dtype: Any = None,
    ) -> None:
        if not hasattr(episodes, "offsets"):
            raise TypeError(
                f"episodes must be Episodes, as read_episodes gives, not {type(episodes).__name__}"
            )
        for name, normalizer in (("actions", actions), ("state", state)):
            if not isinstance(normalizer, Normalizer | None):
                raise TypeError(f"{name} must be a Normalizer, not {type(normalizer).__name__}")
        self.episodes = episodes
        self.horizon = horizon
        self._options: dict[str, Any] = {
            "first_step": first_step,
            "delta": delta,
            "state_index": state_index,
            "hold_window": hold_window,
            "actions": actions,
            "state": state,
            "pad_to": pad_to,
            "dtype": dtype,
        }
        self._dtype = "float32" if dtype is None else _arrays.dtype_name(dtype)
        self._device = _arrays.device_of(episodes.actions)
        wants_torch = str(dtype).startswith("torch.") or self._dtype == "bfloat16"
        self._gives_tensors = _arrays.is_tensor(episodes.actions) or (
            wants_torch and self._device == HOST
        )
        self._native = _core.Chunker(
            episodes,
            native_window(horizon, first_step, hold_window),
            native_delta(delta, state_index),
            None if actions is None else actions._native,
            None if state is None else state._native,
            None if pad_to is None else integer(pad_to, "pad_to"),
            choose(_core.DType, "dtype", self._dtype),
        )

    def __call__(self, frames: Array, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The chunks at `frames`, which are rows of `episodes.actions`.

        Gives "actions" `[B, H, D]`, "state" `[B, S]` if there is one, and "actions_is_pad"
        `[B, H]`: tensors if the episodes, the frames or the dtype are Torch's. `out` is an earlier
        result to write over.
        """
        if out is None and (batch := self._native.cut(frames, self._gives_tensors)):
            return batch
        tensors = self._gives_tensors or (self._device == HOST and _arrays.is_tensor(frames))
        frames = self._place(frames)
        batch = self._allocate(frames.shape[0], tensors) if out is None else dict(out)
        state = batch["state"] if self._native.state_width else None
        self._native.run(frames, batch["actions"], state, batch["actions_is_pad"])
        return batch

    def check(self) -> None:
        """Wait for the GPU, and raise IndexError if it was given a bad frame since the last check.

        Frames on the host are checked before the launch. One on the GPU cannot be: it gives a NaN
        chunk that is flagged as padding.
        """
        self._native.check()

    def to(self, device: Any) -> "Chunker":
        """The same chunker, with its episodes on another device."""
        return type(self)(self.episodes.to(device), self.horizon, **self._options)

    def _place(self, frames: Array) -> Array:
        if self._device != HOST and _arrays.device_of(frames) != HOST:
            if _arrays.is_tensor(frames) and "int" in str(frames.dtype):
                return frames.long().contiguous()
            return frames
        frames = _arrays.host_integers(frames, "frames")
        if self._device == HOST:
            return frames
        _core.check_frames(frames, self.episodes.num_frames)
        if not self._gives_tensors:
            return _core.upload(frames, self._device)
        import torch

        # The pinned copy is Torch's, so the caller may reuse `frames` while the upload is queued.
        return torch.tensor(frames).pin_memory().to(self.episodes.device, non_blocking=True)

    def _allocate(self, size: int, tensors: bool) -> dict[str, Array]:
        empty = self._allocator(tensors)
        batch = {"actions": empty((size, self.horizon, self._native.action_width), self._dtype)}
        if self._native.state_width:
            batch["state"] = empty((size, self._native.state_width), self._dtype)
        batch["actions_is_pad"] = empty((size, self.horizon), "bool")
        return batch

    def _allocator(self, tensors: bool) -> Callable[[tuple[int, ...], str], Array]:
        if tensors:
            import torch

            device = "cpu" if self._device == HOST else self.episodes.actions.device
            return lambda shape, dtype: torch.empty(
                shape, dtype=getattr(torch, dtype), device=device
            )
        if self._device == HOST:
            return np.empty
        return lambda shape, dtype: _core.DeviceArray(shape, _core.DType[dtype], self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), (self.episodes, self.horizon)
