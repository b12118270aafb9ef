"""Torch modules that script, export and compile. Importing this registers `torch.ops.stepform`.

A `step` is None by default, and not 0, which the legacy ONNX exporter would make an input.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from stepform import _core, _migrations
from stepform._arguments import Booleans, Integers, Mode
from stepform._arrays import torch_ops
from stepform._arrays.arrays import Array, as_tensor
from stepform._core import DataError, ModuleTrack
from stepform._normalizer import Normalizer
from stepform._options import Relative, native_delta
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

_Fields: TypeAlias = dict[str, Any]


def library_path() -> str:
    """The library that a C++ program loads before it opens a module that uses the ops."""
    return str(torch_ops.LIBRARY)


def relative_codes(
    relative: Relative, *, delta: Booleans | None = None, state_index: Integers | None = None
) -> list[int]:
    """Poses, angles and the plain deltas beside them, as the ops take them in `relative`."""
    return native_delta(delta, state_index, relative).codes()


@contextlib.contextmanager
def keep_custom_ops() -> Iterator[None]:
    """Within this, `torch.export` records the custom ops, and not their standalone form.

    Such a program gives the kernels' own bits in one launch, and needs `stepform.nn` to load.
    """
    from stepform._arrays.standalone import keeps_custom_ops

    token = keeps_custom_ops.set(True)
    try:
        yield
    finally:
        keeps_custom_ops.reset(token)


class HoldLast(torch.nn.Module):
    """`y[t] = x[t - t % window]` along `dim`."""

    def __init__(self, window: int = 10, dim: int = -2) -> None:
        super().__init__()
        self.window = window
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return torch_ops.hold_last(x, self.window, self.dim)

    def extra_repr(self) -> str:
        return f"window={self.window}, dim={self.dim}"


def _prepared(stats: object, mode: Mode, options: _Fields) -> Normalizer | ModuleTrack:
    if not isinstance(stats, Normalizer | ModuleTrack):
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

    def __init__(self, made: Normalizer | ModuleTrack, inverse: bool) -> None:
        super().__init__()
        self.description = repr(made).removeprefix("Normalizer(").removesuffix(")")
        native = made._native if isinstance(made, Normalizer) else made.normalizer
        for name, bits in _core.module_tables(native, inverse):
            self.register_buffer(name, torch.tensor(bits))

    def table_for(self, x: Tensor, step: int | None = None) -> Tensor:
        if x.dtype == torch.float64:
            table = self.steps64 if x.dim() > 1 else self.pooled64
        else:
            table = self.steps32 if x.dim() > 1 else self.pooled32
        return table[:, step:] if step is not None and table.dim() == 3 else table

    def _hold_step(self, codes: list[int], columns: list[int]) -> None:
        """Keeps the relative step: the codes of poses and angles, or plain deltas' columns."""
        self.relative = codes
        self.register_buffer("delta_columns", torch.tensor(columns, dtype=torch.int64))
        if codes:  # A graph takes them as constants, so a checkpoint's can only be compared.
            self.register_buffer("relative_codes", torch.tensor(codes, dtype=torch.int64))

    def extra_repr(self) -> str:
        return self.description

    def _load_from_state_dict(
        self, state_dict: _Fields, prefix: str, *args: Any, **kwargs: Any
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
        return torch_ops.affine_bits(x, self.table_for(x), None, None, False)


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
        if isinstance(made, ModuleTrack):
            step = made.step
        else:
            step = made._step(delta, state_index, relative)
        super().__init__(made, True)
        if width is not None and width < 1:
            raise ValueError(f"width must be at least 1, not {width}")
        self.width = width or 0
        codes, columns = _core.step_for_ops(step, width or self.steps32.shape[-1])
        self._hold_step(codes, columns)
        self.takes_state = delta is not None or step.reads_state
        self.last_delta = max((d for d, column in enumerate(columns) if column >= 0), default=-1)
        if codes:
            self.description += f", relative={list(relative) or codes}"

    def __setstate__(self, state: _Fields) -> None:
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
            cell = cell[:, None] if table.dim() == 2 else cell[:, None, None]
            extra = cell.expand(list(table.shape[:-1]) + [width - table.size(-1)])  # noqa: RUF005
            table = torch.cat([table, extra], -1)
        if has_parts:
            return torch_ops.affine_relative(y, table, state, self.relative)
        columns = None if state is None else self.delta_columns
        if columns is not None and columns.size(0) != width:
            columns = torch.cat([columns, columns.new_full([width], -1)])[:width]
        return torch_ops.affine_bits(y, table, state, columns, True)


class _Picked(torch.nn.Module):
    """Some columns, in an order."""

    columns: Tensor

    def __init__(self, columns: list[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(-1, self.columns)


def _picking(columns: list[int]) -> torch.nn.Module:
    """Without slots there is nothing to pick, and nothing in a checkpoint.

    Its `forward` is called directly, since calling a module takes longer than picking does.
    """
    return _Picked(columns) if columns else torch.nn.Identity()


class _Recipe(Protocol):
    """A `stepform.Recipe`, which itself calls these modules."""

    @property
    def _codec(self) -> _core.Codec: ...
    @property
    def _modules(self) -> _Fields: ...


# Sizes may be symbols here, and a scripted module has no Codec, so its rules on shapes are said
# again. Values are not looked at: where the Codec would refuse one, the result is NaN.


def _check_stored(name: str, width: int, x: Tensor) -> None:
    if x.dim() == 0 or x.shape[-1] != width:
        raise ValueError(
            f"{name} must have the width that the robot's has, {width}, and not shape "
            f"{list(x.shape)}: give what is recorded, not encoded or padded"
        )


def _check_output(y: Tensor, horizon: int, widths: list[int]) -> None:
    """`widths` are those of a model's row, without padding and with it, if they are known."""
    shape = list(y.shape)
    if not y.is_floating_point():
        raise DataError("y must hold a model's floating-point output, not integers")
    if len(widths) > 0 and (len(shape) == 0 or shape[-1] < widths[0]):
        raise ValueError(f"y has shape {shape}, but the model's rows have width {widths[0]}")
    ends_in_steps = len(shape) > 1 and shape[-1] not in widths and shape[-1] == horizon
    if ends_in_steps and shape[-2] > 1 and shape[-2] in widths:
        raise DataError(
            f"y has shape {shape}, as if its dimensions came before its steps: transpose it to "
            "[..., steps, width], or give the recipe its pad_to"
        )
    for width in widths:
        is_flat = shape[-1] == horizon * width and shape[-1] not in widths
        if is_flat and (len(shape) == 1 or shape[-2] != horizon):
            raise DataError(
                f"y has shape {shape}, as if each chunk were one flat row: reshape it to "
                "[..., steps, width], or give the recipe its pad_to"
            )


class EncodeState(torch.nn.Module):
    """`Recipe.encode_state` as a module."""

    relative: list[int]
    state_steps: list[int]

    def __init__(self, recipe: _Recipe) -> None:
        super().__init__()
        track = ModuleTrack(recipe._codec, "state", inverse=False)
        self.normalize = Normalize(track)
        self.pick = _picking(track.picks)
        self.width = track.stored_width
        self.padding = track.op_width - track.width
        self.relative = track.step.codes()
        self.reads_state = track.step.reads_state
        self.state_steps = track.history if self.reads_state else []

    def __setstate__(self, state: _Fields) -> None:
        super().__setstate__(_migrations.recipe_module(state))  # type: ignore[no-untyped-call]

    def _present(self, state: Tensor) -> Tensor:
        length = len(self.state_steps)
        if length > 0 and (state.dim() < 2 or state.shape[-2] != length):
            raise DataError(
                f"state has shape {list(state.shape)}, but this recipe's history is relative to "
                f"the present state: give it whole, as [..., {length}, S]"
            )
        return state.select(-2, self.state_steps.index(0)) if length > 0 else state

    def forward(self, state: Tensor) -> Tensor:
        _check_stored("state", self.width, state)
        if len(self.relative) > 0:
            table = self.normalize.table_for(state)
            base = self._present(state) if self.reads_state else None
            y = torch_ops.encode_rows(state, table, base, None, 0, self.relative)
        else:
            y = self.normalize(state)
        y = torch.nn.functional.pad(y, [0, self.padding]) if self.padding > 0 else y
        row: Tensor = self.pick.forward(y)
        return row


class _DecodeState(torch.nn.Module):
    def __init__(self, recipe: _Recipe) -> None:
        super().__init__()
        track = ModuleTrack(recipe._codec, "state", inverse=True)
        self.pick, self.unnormalize = _picking(track.slots), Unnormalize(track, width=track.width)
        self.widths = track.widths

    def forward(self, y: Tensor) -> Array:
        _check_output(y, 0, self.widths)
        return self.unnormalize(self.pick(y))


class _OfChunks(torch.nn.Module):
    """What a recipe's actions need in both directions: the horizon, and the present state."""

    def _hold_chunk(self, track: ModuleTrack) -> None:
        self.takes_state = track.step.reads_state
        self.needs_steps = track.per_timestamp
        self.horizon = track.horizon
        self.state_steps = track.history
        self.state_width = track.state_width

    def __setstate__(self, state: _Fields) -> None:
        super().__setstate__(_migrations.recipe_module(state))  # type: ignore[no-untyped-call]

    def _within_horizon(self, x: Tensor, step: int | None) -> Tensor:
        """Without the rows that are a model's padding, for chunks that start at `step`."""
        first, shape = 0 if step is None else step, list(x.shape)
        if first < 0 or first >= self.horizon:
            raise ValueError(f"step must be from 0 to {self.horizon - 1}, not {first}")
        if self.needs_steps and x.dim() < 2:
            raise ValueError(f"the actions must be chunks [..., steps, width], not shape {shape}")
        if self.horizon == 1 and x.dim() == 2 and shape[0] > 1:
            raise DataError(
                f"the horizon is 1, so shape {shape} may be a batch, or one chunk with padding: "
                "give a batch a step axis, as [B, 1, width], or give the recipe its horizon"
            )
        return x if x.dim() < 2 else torch_ops.first_steps(x, self.horizon - first)

    def _present(self, state: Tensor | None, chunks: Tensor) -> Tensor | None:
        """Only the number of axes tells a history from one state: it may be as long as a chunk."""
        if not self.takes_state:
            return None
        if state is None:
            raise ValueError("this recipe's actions are relative to the state: give the robot's")
        _check_stored("state", self.state_width, state)
        if state.dim() == max(chunks.dim() - 1, 1):
            return state
        length = len(self.state_steps)
        if length == 0 or state.dim() != chunks.dim() or state.shape[-2] != length:
            history = f" or a history [{length}, S]" if length > 0 else ""
            raise DataError(
                f"state has shape {list(state.shape)}, but the chunks have shape "
                f"{list(chunks.shape)}: for each chunk [steps, width], give one state [S]{history}"
            )
        if 0 not in self.state_steps:
            raise ValueError(
                "the actions are relative to the present state, which state_steps leaves out: give "
                "that one state for each chunk, in place of the history"
            )
        return state.select(-2, self.state_steps.index(0))


class EncodeActions(_Tables, _OfChunks):
    """`Recipe.encode_actions` as a module."""

    delta_columns: Tensor
    relative: list[int]
    state_steps: list[int]

    def __init__(self, recipe: _Recipe) -> None:
        track = ModuleTrack(recipe._codec, "actions", inverse=False)
        super().__init__(track, False)
        self._hold_step(*_core.step_for_ops(track.step, track.width))
        self._hold_chunk(track)
        self.width = track.stored_width
        self.pad_to = track.op_width
        self.pick = _picking(track.picks)

    def forward(
        self, chunks: Tensor, state: Tensor | None = None, step: int | None = None
    ) -> Tensor:
        _check_stored("actions", self.width, chunks)
        base, x = self._present(state, chunks), self._within_horizon(chunks, step)
        table = self.table_for(x, step)
        if len(self.relative) > 0:
            y = torch_ops.encode_rows(x, table, base, None, self.pad_to, self.relative)
        elif self.takes_state or self.pad_to > self.width:
            columns = self.delta_columns if self.takes_state else None
            y = torch_ops.encode_rows(x, table, base, columns, self.pad_to, None)
        else:
            y = torch_ops.affine_bits(x, table, None, None, False)
        rows: Tensor = self.pick.forward(y)
        return rows


class DecodeActions(_OfChunks):
    """`Recipe.decode_actions` as a module. NaN or infinity in `y` gives NaN."""

    state_steps: list[int]
    widths: list[int]

    def __init__(self, recipe: _Recipe) -> None:
        super().__init__()
        track = ModuleTrack(recipe._codec, "actions", inverse=True)
        self._hold_chunk(track)
        self.unnormalize = Unnormalize(track, width=track.width)
        self.pick = _picking(track.slots)
        self.widths = track.widths

    def forward(self, y: Tensor, state: Tensor | None = None, step: int | None = None) -> Tensor:
        _check_output(y, self.horizon, self.widths)
        base = self._present(state, y)
        y = self.pick.forward(self._within_horizon(y, step))
        y = y if y.dtype == torch.float64 else y.float()
        commands: Tensor = self.unnormalize(y, base, step)
        return commands


def call_module(recipe: _Recipe, name: str, x: Array, state: Array = None, step: int = 0) -> Array:
    """Calls a recipe's module of that name, which is made once for each device."""
    key = f"{name} on {x.device}"
    if (module := recipe._modules.get(key)) is None:
        with torch.device(x.device), torch.inference_mode(False):
            module = globals()[name](recipe)
        if all(type(table) is Tensor for table in module.buffers()):  # Not one trace's stand-ins.
            recipe._modules[key] = module
    if not isinstance(module, _OfChunks):
        return module.forward(x)
    is_beside = state is None or (isinstance(state, Tensor) and state.device == x.device)
    state = state if is_beside or not module.takes_state else as_tensor(state, x.device)
    return module.forward(x, state, step or None)
