"""Torch modules that script, export and compile. Importing this registers `torch.ops.stepform`.

A `step` is None by default, and not 0, which the legacy ONNX exporter would make an input.
"""

from typing import Any

import torch
from torch import Tensor

from stepform import _core, _migrations
from stepform._arguments import Booleans, Integers, Mode
from stepform._arrays.exporting import is_scripting, keep_custom_ops
from stepform._arrays.tables import Tables
from stepform._arrays.torch_ops import LIBRARY, first_steps, serving_ops
from stepform._arrays.tracks import (
    Track,
    base_step,
    check_output,
    check_stored,
    present_step,
    steps_left,
)
from stepform._normalizer import Normalizer
from stepform._options import native_delta
from stepform._recipe import Recipe
from stepform._relative import Relative
from stepform._stats import NormStats

__all__ = [
    "DecodeActions",
    "EncodeActions",
    "EncodeState",
    "HoldLast",
    "Normalize",
    "Unnormalize",
    "keep_custom_ops",
    "library_path",
    "relative_codes",
]


def library_path() -> str:
    """The library that a C++ program loads before it opens a module that uses the ops."""
    return str(LIBRARY)


def relative_codes(
    relative: Relative, *, delta: Booleans | None = None, state_index: Integers | None = None
) -> list[int]:
    """Poses, angles and the plain deltas beside them, as the ops take them in `relative`."""
    return native_delta(delta, state_index, relative).codes()


class HoldLast(torch.nn.Module):
    """`y[t] = x[t - t % window]` along `dim`."""

    def __init__(self, window: int = 10, dim: int = -2) -> None:
        super().__init__()
        self.window = window
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        if is_scripting():
            y: Tensor = torch.ops.stepform.hold_last(x, self.window, self.dim)
        else:
            y = serving_ops().hold_last(x, self.window, self.dim)
        return y

    def extra_repr(self) -> str:
        return f"window={self.window}, dim={self.dim}"


def _prepared(stats: object, mode: Mode, options: dict[str, Any]) -> Normalizer | Tables:
    if not isinstance(stats, Normalizer | Tables):
        return Normalizer(stats, mode, **options)
    if options or mode != "mean_std":
        raise TypeError("a Normalizer brings its own options")
    return stats


class _Tables(torch.nn.Module):
    """A normalizer's tables, as buffers that hold the bits of floats in integers.

    Whatever lowers a model's precision (`half()`, mixed-precision wrappers, checkpoint converters)
    leaves integers alone. The buffers' names and layout are a stored format.
    """

    pooled32: Tensor
    pooled64: Tensor
    steps32: Tensor
    steps64: Tensor

    def __init__(self, stats: Normalizer | Tables, inverse: bool) -> None:
        super().__init__()
        made = stats if isinstance(stats, Tables) else stats._tables
        self.description = made.description
        width = made.width
        for bits in (32, 64):
            steps = pooled = made.on_host(inverse, True, width + inverse, f"float{bits}")
            if steps.ndim == 3 and made.native.has_pooled_fields:
                pooled = made.on_host(inverse, False, width, f"float{bits}")
            tables = {"steps": steps[..., :width], "pooled": pooled[..., :width]}
            if inverse:
                tables["padding"] = steps.reshape(len(steps), -1)[:, -1]
            for name, table in tables.items():
                self.register_buffer(f"{name}{bits}", torch.tensor(table.copy().view(f"int{bits}")))

    def table_for(self, x: Tensor, step: int | None = None) -> Tensor:
        if x.dtype == torch.float64:
            table = self.steps64 if x.dim() > 1 else self.pooled64
        else:
            table = self.steps32 if x.dim() > 1 else self.pooled32
        return table[:, step:] if step is not None and table.dim() == 3 else table

    def _hold_step(self, columns: list[int], codes: list[int]) -> None:
        """Keeps the relative step: plain deltas' columns, or the codes of poses and angles."""
        self.relative = codes
        self.register_buffer("delta_columns", torch.tensor(columns, dtype=torch.int64))
        if codes:  # A graph takes them as constants, so a checkpoint's can only be compared.
            self.register_buffer("relative_codes", torch.tensor(codes, dtype=torch.int64))

    def extra_repr(self) -> str:
        return self.description

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            given = state_dict.get(prefix + name, buffer)
            if given.dtype != buffer.dtype:
                raise ValueError(
                    f"{prefix}{name} was converted from {buffer.dtype} to {given.dtype}, which "
                    "lost its contents: convert only a checkpoint's floating-point tensors"
                )
            if name == "relative_codes" and given.tolist() != self.relative:
                raise ValueError(
                    f"{prefix}{name}: this checkpoint is of other poses, angles or deltas than the "
                    "module was made with"
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Normalize(_Tables):
    """Takes a `stepform.Normalizer`, or the arguments for one."""

    def __init__(
        self, stats: NormStats | Normalizer | object, mode: Mode = "mean_std", **options: object
    ) -> None:
        super().__init__(_prepared(stats, mode, options), False)

    def forward(self, x: Tensor) -> Tensor:
        if is_scripting():
            y: Tensor = torch.ops.stepform.affine_bits(x, self.table_for(x))
        else:
            y = serving_ops().affine_bits(x, self.table_for(x), None, None, False)
        return y


class Unnormalize(_Tables):
    """The inverse of `Normalize`.

    `width` keeps only that many columns. With `delta`, `forward` also takes the state, not
    normalized, and adds it back on those dimensions. `relative` undoes poses and angles too, as in
    `Normalizer.unnormalize`. The first row of `y` is step `step` of per-timestamp statistics.
    """

    padding32: Tensor
    padding64: Tensor
    delta_columns: Tensor
    relative: list[int]

    def __init__(
        self,
        stats: NormStats | Normalizer | object,
        mode: Mode = "mean_std",
        *,
        delta: Booleans | None = None,
        state_index: Integers | None = None,
        width: int | None = None,
        relative: Relative = (),
        **options: object,
    ) -> None:
        made = _prepared(stats, mode, options)
        if isinstance(made, Normalizer):
            made._check_step(delta, state_index, relative)
        super().__init__(made, True)
        if width is not None and width < 1:
            raise ValueError(f"width must be at least 1, not {width}")
        self.width = width or 0
        native = native_delta(delta, state_index, relative)
        stored_width = native.stored_width(width or self.steps32.shape[-1])
        native.model_width(stored_width, _core.MAX_WIDTH)  # It refuses columns that overlap.
        columns = [] if relative else native.columns(stored_width, _core.MAX_WIDTH)
        self._hold_step(columns, native.codes() if relative else [])
        self.takes_state = delta is not None
        self.last_delta = max((d for d, column in enumerate(columns) if column >= 0), default=-1)
        if relative:
            self.description += f", relative={list(relative)}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.unnormalize_module(state))  # type: ignore[no-untyped-call]

    def forward(self, y: Tensor, state: Tensor | None = None, step: int | None = None) -> Tensor:
        if step is not None and step < 0:
            raise ValueError(f"step must be at least 0, not {step}")
        has_parts = len(self.relative) > 0
        if not has_parts and self.takes_state != (state is not None):
            raise ValueError("Unnormalize takes a state if, and only if, it was given delta")
        if self.width > 0:
            y = y.narrow(-1, 0, self.width)
        elif has_parts:
            y = y[..., : self.steps32.size(-1)]
        width = y.size(-1)
        if width <= self.last_delta:
            raise ValueError("the data is narrower than its delta dimensions")

        table = self.table_for(y, step)
        if width > table.size(-1):
            cell = self.padding64 if y.dtype == torch.float64 else self.padding32
            extra = width - table.size(-1)
            if table.dim() == 2:
                cells = cell[:, None].expand(-1, extra)
            else:
                cells = cell[:, None, None].expand(-1, table.size(1), extra)
            table = torch.cat([table, cells], -1)
        if has_parts:
            if is_scripting():
                stored: Tensor = torch.ops.stepform.affine_relative(y, table, state, self.relative)
            else:
                stored = serving_ops().affine_relative(y, table, state, self.relative)
            return stored
        columns: Tensor | None = None
        if state is not None:
            columns = self.delta_columns[:width]
            if columns.size(0) < width:
                columns = torch.cat([columns, columns.new_full([width - columns.size(0)], -1)])
        if is_scripting():
            x: Tensor = torch.ops.stepform.affine_bits(y, table, state, columns, True)
        else:
            x = serving_ops().affine_bits(y, table, state, columns, True)
        return x


class _Picked(torch.nn.Module):
    """Some columns, in an order."""

    columns: Tensor

    def __init__(self, columns: list[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(-1, self.columns)


def _picking(columns: list[int]) -> torch.nn.Module:
    """Without slots there is nothing to pick, and nothing in a checkpoint."""
    return _Picked(columns) if columns else torch.nn.Identity()


class EncodeState(torch.nn.Module):
    """`Recipe.encode_state` as a module."""

    relative: list[int]
    state_steps: list[int]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        track = recipe._track("state")
        self.normalize = Normalize(track.tables)
        self.pick = _picking(track.picks)
        self.width = track.stored_width
        self.padding = track.op_width - track.width
        self.relative = track.codes
        self.state_steps = track.chunk.history if track.needs_state else []

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.recipe_module(state))  # type: ignore[no-untyped-call]

    def forward(self, state: Tensor) -> Tensor:
        check_stored("state", self.width, list(state.shape))
        if len(self.relative) > 0:
            place = base_step(self.state_steps, list(state.shape))
            base = state if place < 0 else state.select(-2, place)
            table = self.normalize.table_for(state)
            if is_scripting():
                y = torch.ops.stepform.encode_rows(state, table, base, None, 0, self.relative)
            else:
                y = serving_ops().encode_rows(state, table, base, None, 0, self.relative)
        else:
            y = self.normalize(state)
        y = torch.nn.functional.pad(y, [0, self.padding]) if self.padding > 0 else y
        row: Tensor = self.pick(y)
        return row


class _OfChunks(torch.nn.Module):
    """What a recipe's actions need in both directions: the horizon, and the present state."""

    def _hold_chunk(self, track: Track) -> None:
        self.takes_state = track.needs_state
        self.needs_steps = track.per_timestamp
        self.horizon = track.chunk.horizon
        self.state_steps = track.chunk.history
        self.state_width = track.state_width

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.recipe_module(state))  # type: ignore[no-untyped-call]

    def _within_horizon(self, x: Tensor, step: int | None) -> Tensor:
        first = 0 if step is None else step
        steps = steps_left(self.horizon, first, self.needs_steps, list(x.shape))
        if x.dim() < 2:
            return x
        return x[..., :steps, :] if is_scripting() else first_steps(x, steps)

    def _present(self, state: Tensor | None, chunks: Tensor) -> Tensor | None:
        if not self.takes_state:
            return None
        if state is None:
            raise ValueError("this recipe's actions are relative to the state: give the robot's")
        place = present_step(
            self.state_steps, self.state_width, list(chunks.shape), list(state.shape)
        )
        return state if place < 0 else state.select(-2, place)


class EncodeActions(_Tables, _OfChunks):
    """`Recipe.encode_actions` as a module."""

    delta_columns: Tensor
    relative: list[int]
    state_steps: list[int]

    def __init__(self, recipe: Recipe) -> None:
        track = recipe._track("actions")
        super().__init__(track.tables, False)
        self._hold_step(track.columns, track.codes)
        self._hold_chunk(track)
        self.width = track.stored_width
        self.pad_to = track.op_width
        self.pick = _picking(track.picks)

    def forward(
        self, chunks: Tensor, state: Tensor | None = None, step: int | None = None
    ) -> Tensor:
        check_stored("actions", self.width, list(chunks.shape))
        base = self._present(state, chunks)
        columns: Tensor | None = None
        codes: list[int] | None = None
        if len(self.relative) > 0:
            codes = self.relative
        elif self.takes_state:
            columns = self.delta_columns
        x = self._within_horizon(chunks, step)
        table = self.table_for(x, step)
        if is_scripting():
            y: Tensor = torch.ops.stepform.encode_rows(x, table, base, columns, self.pad_to, codes)
        else:
            y = serving_ops().encode_rows(x, table, base, columns, self.pad_to, codes)
        rows: Tensor = self.pick(y)
        return rows


class DecodeActions(_OfChunks):
    """`Recipe.decode_actions` as a module. NaN or infinity in `y` gives NaN."""

    state_steps: list[int]
    widths: list[int]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        track = recipe._track("actions")
        self._hold_chunk(track)
        self.unnormalize = Unnormalize(
            track.tables,
            delta=track.chunk.delta_flags if self.takes_state else None,
            state_index=track.chunk.state_index if self.takes_state else None,
            relative=track.chunk.relative,
            width=track.width,
        )
        self.pick = _picking(track.slots)
        self.widths = [track.least_width, track.padded_width]

    def forward(self, y: Tensor, state: Tensor | None = None, step: int | None = None) -> Tensor:
        check_output(y.is_floating_point(), self.horizon, self.widths, list(y.shape))
        base = self._present(state, y)
        y = self.pick(self._within_horizon(y, step))
        y = y if y.dtype == torch.float64 else y.float()
        commands: Tensor = self.unnormalize(y, base, step)
        return commands
