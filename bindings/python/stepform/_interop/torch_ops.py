"""Loads `torch.ops.stepform`, and registers each op's shapes and gradient.

Shapes are registered here because a C++ Meta kernel would freeze dynamic ones, and gradients
because the stable ABI has no custom backward.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from stepform import _core

_Context: TypeAlias = Any  # Autograd's, which takes whatever attributes it is given.
_Hook: TypeAlias = Callable[..., object]

LIBRARY = Path(_core.__file__).with_name("libstepform_torch.so")

if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 10):
    raise ImportError(
        f"stepform's custom ops need Torch 2.10 or newer, and this is {torch.__version__}. "
        "The rest of stepform works with it, on tensors that need no gradient."
    )
if not LIBRARY.exists():
    raise ImportError("stepform was built without its custom ops (STEPFORM_TORCH=OFF)")
torch.ops.load_library(str(LIBRARY))
ops = torch.ops.stepform

# The ops that take statistics, and whether each is (a range mode, an inverse).
_FORMULAS = {
    "normalize": (False, False),
    "unnormalize": (False, True),
    "normalize_quantile": (True, False),
    "unnormalize_quantile": (True, True),
}


def compute_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _result_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.float32


def _fake_hold_last(x: Tensor, window: int, dim: int = -2) -> Tensor:
    return x.new_empty(x.shape)


def _fake_transformed(x: Tensor, *_: object, **__: object) -> Tensor:
    return x.new_empty(x.shape, dtype=_result_dtype(x))


def _fake_table(x: Tensor, first: Tensor, second: Tensor, is_range: bool, inverse: bool) -> Tensor:
    return x.new_empty((3, *first.shape[:-1], x.shape[-1]), dtype=compute_dtype(x))


def _fake_gather_chunks(
    actions: Tensor,
    state: Tensor | None,
    offsets: Tensor,
    frames: Tensor,
    horizon: int,
    first_step: int = 0,
    hold_window: int = 1,
    delta_columns: Tensor | None = None,
    action_table: Tensor | None = None,
    state_table: Tensor | None = None,
    pad_to: int = 0,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    batch = frames.shape[0]
    dtype = dtype or _result_dtype(actions)
    state_width = 0 if state is None else torch.sym_max(state.shape[1], pad_to)
    return (
        actions.new_empty((batch, horizon, torch.sym_max(actions.shape[1], pad_to)), dtype=dtype),
        actions.new_empty((batch, state_width), dtype=dtype),
        actions.new_empty((batch, horizon), dtype=torch.bool),
    )


def _fake_chunk_stats(
    actions: Tensor,
    state: Tensor | None,
    offsets: Tensor,
    quantiles: list[float],
    horizon: int = 1,
    *_: object,
    **__: object,
) -> tuple[Tensor, Tensor, Tensor]:
    fields, width = 4 + len(quantiles), actions.shape[1]
    return (
        actions.new_empty((fields, width), dtype=torch.float64),
        actions.new_empty((fields, horizon, width), dtype=torch.float64),
        actions.new_empty((horizon,), dtype=torch.int64),
    )


def _only_to_x(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[1:]):
        raise RuntimeError("stepform's ops have a gradient only for x: detach their other inputs")
    return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


def _save_hold_last(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    _, ctx.window, ctx.dim = inputs


def _hold_last_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    steps = torch.arange(grad.shape[ctx.dim], device=grad.device)
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    summed = torch.zeros_like(wide).index_add(ctx.dim, steps - steps % max(ctx.window, 1), wide)
    return _only_to_x(ctx, summed.to(grad.dtype))


def _plane(table: Tensor, plane: int, like: Tensor) -> Tensor:
    cells = table[plane, ..., : like.shape[-1]]
    return cells if cells.dim() == 1 else cells[: like.shape[-2]]


def _save_affine(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, table = inputs[:2]
    ctx.save_for_backward(table, x if table.shape[0] == 5 else None)


def _affine_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    table, x = ctx.saved_tensors
    table = table.view(compute_dtype(grad))  # Those of affine_bits come as integers.
    scaled = grad * _plane(table, 1, grad)
    if x is not None:
        unclamped = ops.affine(x.detach().to(table.dtype), table[:3])
        inside = (unclamped >= _plane(table, 3, x)) & (unclamped <= _plane(table, 4, x))
        scaled = torch.where(inside, scaled, 0)
    return _only_to_x(ctx, scaled.to(grad.dtype))


def _save_statistics(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _statistics_backward(
    formula: tuple[bool, bool], ctx: _Context, grad: Tensor
) -> tuple[Tensor | None, ...]:
    statistics = (statistic.detach() for statistic in ctx.saved_tensors)
    table = ops._openpi_table(grad.detach(), *statistics, *formula)
    return _only_to_x(ctx, (grad * _plane(table, 1, grad)).to(grad.dtype))


def _no_backward(ctx: _Context, *grads: Tensor) -> None:
    raise RuntimeError("gather_chunks and chunk_stats have no gradient: detach their inputs")


def _register(name: str, fake: _Hook, backward: _Hook, save: _Hook | None = None) -> None:
    torch.library.register_fake(f"stepform::{name}", fake)
    torch.library.register_autograd(f"stepform::{name}", backward, setup_context=save)


_register("hold_last", _fake_hold_last, _hold_last_backward, _save_hold_last)
_register("affine", _fake_transformed, _affine_backward, _save_affine)
_register("affine_bits", _fake_transformed, _affine_backward, _save_affine)
_register("gather_chunks", _fake_gather_chunks, _no_backward)
_register("chunk_stats", _fake_chunk_stats, _no_backward)
for _name, _formula in _FORMULAS.items():
    _backward = functools.partial(_statistics_backward, _formula)
    _register(_name, _fake_transformed, _backward, _save_statistics)
torch.library.register_fake("stepform::_openpi_table", _fake_table)
