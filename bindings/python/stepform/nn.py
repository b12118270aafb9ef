"""Torch modules that script, export and compile. Importing this registers `torch.ops.stepform`."""

from typing import Any

import torch
from torch import Tensor

from stepform import _core
from stepform._arguments import Booleans, Integers, Mode
from stepform._arrays.op_calls import serving_ops
from stepform._arrays.standalone.switch import is_scripting, keep_custom_ops
from stepform._arrays.torch_ops import LIBRARY
from stepform._norm_stats import NormStats
from stepform._normalizer import Normalizer
from stepform._options import native_delta
from stepform._recipe import Recipe
from stepform._relative import Relative
from stepform._specs.history import own_step, warn_of_likely_history

__all__ = [
    "DecodeActions",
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


class _Tables(torch.nn.Module):
    """A normalizer's tables, as buffers that hold the bits of floats in integers.

    Whatever lowers a model's precision (`half()`, mixed-precision wrappers, checkpoint converters)
    leaves integers alone. The buffers' names and layout are a stored format.
    """

    pooled32: Tensor
    pooled64: Tensor
    steps32: Tensor
    steps64: Tensor

    def __init__(self, stats: object, inverse: bool, options: dict[str, Any]) -> None:
        super().__init__()
        if not isinstance(stats, Normalizer):
            stats = Normalizer(stats, **options)
        elif options != {"mode": "mean_std"}:
            raise TypeError("a Normalizer brings its own options")
        self.description = repr(stats).removeprefix("Normalizer(").removesuffix(")")
        width = stats.width
        for bits in (32, 64):
            steps = stats.table(width + inverse, inverse=inverse, dtype=f"float{bits}")
            pooled = steps
            if steps.ndim == 3 and stats.has_pooled_fields:
                pooled = stats.table(width, inverse=inverse, has_steps=False, dtype=f"float{bits}")
            tables = {"steps": steps[..., :width], "pooled": pooled[..., :width]}
            if inverse:
                tables["padding"] = steps.reshape(len(steps), -1)[:, -1]
            for name, table in tables.items():
                self.register_buffer(f"{name}{bits}", torch.tensor(table.copy().view(f"int{bits}")))

    def table_for(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float64:
            return self.steps64 if x.dim() > 1 else self.pooled64
        return self.steps32 if x.dim() > 1 else self.pooled32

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
        super().__init__(stats, False, {"mode": mode, **options})

    def forward(self, x: Tensor) -> Tensor:
        if is_scripting():
            y: Tensor = torch.ops.stepform.affine_bits(x, self.table_for(x))
        else:
            y = serving_ops().affine_bits(x, self.table_for(x))
        return y


class Unnormalize(_Tables):
    """The inverse of `Normalize`.

    `width` keeps only that many columns. With `delta`, `forward` also takes the state, not
    normalized, and adds it back on those dimensions. `relative` undoes poses and angles too, as in
    `Normalizer.unnormalize`.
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
        super().__init__(stats, True, {"mode": mode, **options})
        if width is not None and width < 1:
            raise ValueError(f"width must be at least 1, not {width}")
        self.width = width or 0
        native = native_delta(delta, state_index, relative)
        stored_width = native.stored_width(width or self.steps32.shape[-1])
        native.model_width(stored_width, _core.MAX_WIDTH)  # It refuses columns that overlap.
        self.relative = native.codes() if relative else []
        columns = [] if relative else native.columns(stored_width, _core.MAX_WIDTH)
        self.takes_state = delta is not None
        self.last_delta = max((d for d, column in enumerate(columns) if column >= 0), default=-1)
        self.register_buffer("delta_columns", torch.tensor(columns, dtype=torch.int64))
        if relative:  # A graph takes them as constants, so a checkpoint's can only be compared.
            self.register_buffer("relative_codes", torch.tensor(self.relative, dtype=torch.int64))
            self.description += f", relative={list(relative)}"

    def __setstate__(self, state: dict[str, object]) -> None:
        # Earlier pickles have none.
        super().__setstate__({"relative": [], **state})  # type: ignore[no-untyped-call]

    def forward(self, y: Tensor, state: Tensor | None = None) -> Tensor:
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

        table = self.table_for(y)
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
            x: Tensor = torch.ops.stepform.affine_bits(y, table, state, columns)
        else:
            x = serving_ops().affine_bits(y, table, state, columns)
        return x


class EncodeState(torch.nn.Module):
    """`Recipe.encode_state`."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.normalize = Normalize(recipe._state_normalizer)
        self.width = recipe._record.widths["state"]
        self.padding = max((recipe.pad_to or 0) - self.width, 0)

    def forward(self, state: Tensor) -> Tensor:
        if state.size(-1) != self.width:
            raise ValueError("the state must have the width that the robot's has")
        encoded: Tensor = self.normalize(state)
        return torch.nn.functional.pad(encoded, [0, self.padding]) if self.padding > 0 else encoded


class DecodeActions(torch.nn.Module):
    """`Recipe.decode_actions`."""

    state_steps: list[int]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        job, normalizers = recipe._serving
        self.takes_state = job.needs_state
        self.needs_steps = job.per_timestamp
        self.horizon = job.horizon
        self.state_steps = job.history
        self.state_width = recipe._record.widths["state"]
        self.unnormalize = Unnormalize(
            normalizers["actions"],
            delta=job.delta_flags if self.takes_state else None,
            state_index=job.state_index if self.takes_state else None,
            relative=job.relative,
            width=recipe._record.widths["actions"],
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        earlier = {"horizon": 1, "state_steps": []}  # What earlier pickles lack.
        super().__setstate__(earlier | state)  # type: ignore[no-untyped-call]

    def forward(self, y: Tensor, state: Tensor | None = None) -> Tensor:
        if self.needs_steps and y.dim() < 2:
            raise ValueError("y must be chunks [..., steps, width]")
        if y.dtype != torch.float64:
            y = y.float()
        added: Tensor | None = None
        if self.takes_state:
            if state is None:
                raise ValueError(
                    "this recipe's actions are relative to the state: give the robot's"
                )
            if state.size(-1) != self.state_width:
                raise ValueError("the state must be the robot's own, not encoded or padded")
            step = own_step(self.state_steps, list(y.shape), list(state.shape))
            if step >= 0:
                state = state.select(-2, step)
            elif not (is_scripting() or torch.compiler.is_compiling() or self.needs_steps):
                warn_of_likely_history(self.horizon, list(y.shape), list(state.shape))
            if self.needs_steps and state.dim() != y.dim() - 1:
                raise ValueError("the state must have one row for each chunk of y")
            added = state
        commands: Tensor = self.unnormalize(y, added)
        return commands
