"""Loads `torch.ops.stepform`, and registers each op's shapes and gradient.

Shapes are registered here because a C++ Meta kernel would freeze dynamic ones, and gradients
because the stable ABI has no custom backward.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch import Tensor

from stepform import _core
from stepform._arrays.exporting import compute_dtype, conversion_as_pose, may_be_exporting

_Context: TypeAlias = Any  # Autograd's, which takes whatever attributes it is given.
_Hook: TypeAlias = Callable[..., object]

LIBRARY = Path(_core.__file__).with_name("libstepform_torch.so")
_PACKED_DTYPES = {"List[int]": torch.int64, "List[float]": torch.float64}


def _forward_to_packed(library: torch.library.Library, name: str) -> None:
    """Lets an op take lists on Torch 2.7 to 2.9, whose stable ABI cannot pass one.

    There its kernel is registered as `_packed_NAME`, which takes each list in a tensor. The op
    keeps its schema, so graphs and saved modules are the same on every Torch.
    """
    schema = getattr(torch.ops.stepform, name).default._schema
    arguments = schema.arguments
    defaults = [argument.default_value for argument in arguments]
    dtypes: dict[int, torch.dtype] = {}
    parameters = []
    for place, argument in enumerate(arguments):
        kind, mark = argument.type, ""
        if isinstance(kind, torch.OptionalType):
            kind, mark = kind.getElementType(), "?"
        if str(kind) in _PACKED_DTYPES:
            dtypes[place] = _PACKED_DTYPES[str(kind)]
        parameters.append(f"{'Tensor' if place in dtypes else kind}{mark} {argument.name}")
    results = ", ".join(["Tensor"] * len(schema.returns))
    library.define(f"_packed_{name}({', '.join(parameters)}) -> ({results})")
    packed = getattr(torch.ops.stepform, f"_packed_{name}").default

    def kernel(*given: object) -> object:
        values = [*given, *defaults[len(given) :]]  # Torch leaves out the last, if they are these.
        for place, dtype in dtypes.items():
            if values[place] is not None:
                values[place] = torch.tensor(values[place], dtype=dtype, device="cpu")
        return packed(*values)

    library.impl(name, kernel, "CompositeExplicitAutograd")


if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 7):
    raise ImportError(
        f"stepform's custom ops need Torch 2.7 or newer, and this is {torch.__version__}. "
        "The rest of stepform works with it, on tensors that need no gradient."
    )
if not LIBRARY.exists():
    raise ImportError("stepform was built without its custom ops (STEPFORM_TORCH=OFF)")
torch.ops.load_library(str(LIBRARY))
ops = torch.ops.stepform

_packed_ops = ctypes.CFUNCTYPE(ctypes.c_char_p)(
    ("stepform_packed_ops", ctypes.CDLL(str(LIBRARY)))
)()
if _packed_ops is None:
    raise ImportError(f"Torch {torch.__version__} refused stepform's custom ops: stderr says why")
_library = torch.library.Library("stepform", "FRAGMENT")
for _name in _packed_ops.decode().split():
    _forward_to_packed(_library, _name)

# The overloads themselves, so that no call has to look for its own.
_custom = ModuleType("stepform_ops")
for _name in (
    "hold_last",
    "affine",
    "affine_bits",
    "affine_relative",
    "encode_rows",
    "convert_rotation",
    "encode_bins",
    "decode_bins",
):
    setattr(_custom, _name, getattr(ops, _name).default)

# Torch 2.8 to 2.11 have the tag, which the library cannot give through their stable ABI.
_unsafe = getattr(torch.Tag, "cudagraph_unsafe", None)
if _unsafe is not None and _unsafe not in ops.chunk_stats.default.tags:
    ops.chunk_stats.default.tags.append(_unsafe)

# The ops that take statistics, and whether each is (a range mode, an inverse).
_FORMULAS = {
    "normalize": (False, False),
    "unnormalize": (False, True),
    "normalize_quantile": (True, False),
    "unnormalize_quantile": (True, True),
}


def serving_ops() -> ModuleType:
    """The custom ops, or for an exporter their standalone form. TorchScript cannot call this."""
    if may_be_exporting():
        from stepform._arrays import standalone  # It imports Dynamo, slowly.

        return standalone
    return _custom


def first_steps(x: Tensor, most: int) -> Tensor:
    """Chunks, cut to `most` steps. TorchScript cannot call this either."""
    return serving_ops().first_steps(x, most) if may_be_exporting() else x[..., :most, :]


def _result_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.float32


def _fake_hold_last(x: Tensor, window: int, dim: int = -2) -> Tensor:
    return x.new_empty(x.shape)


def _fake_transformed(x: Tensor, *_: object, **__: object) -> Tensor:
    return x.new_empty(x.shape, dtype=_result_dtype(x))


def _added_columns(relative: list[int] | None) -> int:
    """How many more columns the model sees than are stored. It holds for a symbolic width too."""
    ample = 4 * _core.MAX_WIDTH
    return ample - _core.Delta.from_codes(relative or []).stored_width(ample)


def _fake_affine_relative(
    x: Tensor, table: Tensor, state: Tensor | None, relative: list[int]
) -> Tensor:
    width = x.shape[-1] - _added_columns(relative)
    return x.new_empty((*x.shape[:-1], width), dtype=_result_dtype(x))


def _fake_encode_rows(
    x: Tensor,
    table: Tensor,
    state: Tensor | None = None,
    delta_columns: Tensor | None = None,
    pad_to: int = 0,
    relative: list[int] | None = None,
) -> Tensor:
    width = torch.sym_max(x.shape[-1] + _added_columns(relative), pad_to)
    return x.new_empty((*x.shape[:-1], width), dtype=_result_dtype(x))


def _fake_convert_rotation(x: Tensor, source: int, target: int, degrees: bool = False) -> Tensor:
    width = _core.rotation_width(_core.rotation_name(target))
    return x.new_empty((*x.shape[:-1], width), dtype=_result_dtype(x))


def _fake_bins(dtype: torch.dtype, x: Tensor, convention: int = 0) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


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
    relative: list[int] | None = None,
    stride: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    batch = frames.shape[0]
    dtype = dtype or _result_dtype(actions)
    state_width = 0 if state is None else torch.sym_max(state.shape[1], pad_to)
    width = actions.shape[1] + _added_columns(relative)
    return (
        actions.new_empty((batch, horizon, torch.sym_max(width, pad_to)), dtype=dtype),
        actions.new_empty((batch, state_width), dtype=dtype),
        actions.new_empty((batch, horizon), dtype=torch.bool),
    )


def _fake_gather_chunks_with_history(
    actions: Tensor,
    state: Tensor,
    offsets: Tensor,
    frames: Tensor,
    horizon: int,
    state_steps: list[int],
    *options: object,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    chunks, states, is_pad = ops.gather_chunks(actions, state, offsets, frames, horizon, *options)
    rows = (frames.shape[0], len(state_steps))
    return chunks, states.new_empty((*rows, states.shape[1])), is_pad, is_pad.new_empty(rows)


def _fake_chunk_stats(
    actions: Tensor,
    state: Tensor | None,
    offsets: Tensor,
    quantiles: list[float],
    horizon: int = 1,
    first_step: int = 0,
    hold_window: int = 1,
    delta_columns: Tensor | None = None,
    edge: int = 0,
    relative: list[int] | None = None,
    stride: int = 1,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    fields, width = 4 + len(quantiles), actions.shape[1] + _added_columns(relative)
    return (
        actions.new_empty((fields, width), dtype=torch.float64),
        actions.new_empty((fields, horizon, width), dtype=torch.float64),
        actions.new_empty((horizon,), dtype=torch.int64),
    )


def _only_to_x(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[1:]):
        raise RuntimeError("stepform's ops have a gradient only for x: detach their other inputs")
    return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


def _saving(first: int, stop: int) -> _Hook:
    """Keeps the tensors `inputs[first:stop]` for the gradient, and as `options` what follows."""

    def save(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[first:stop])
        ctx.options = inputs[stop:]

    return save


def _hold_last_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    window, dim = ctx.options
    steps = torch.arange(grad.shape[dim], device=grad.device)
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    summed = torch.zeros_like(wide).index_add(dim, steps - steps % max(window, 1), wide)
    return _only_to_x(ctx, summed.to(grad.dtype))


def _plane(table: Tensor, plane: int, like: Tensor) -> Tensor:
    cells = table[plane, ..., : like.shape[-1]]
    return cells if cells.dim() == 1 else cells[: like.shape[-2]]


def _save_affine(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, table = inputs[:2]
    ctx.save_for_backward(table, x if table.shape[0] == 5 else None)


def _through_table(grad: Tensor, table: Tensor, x: Tensor | None) -> Tensor:
    """`x` is needed if the table clamps."""
    table = table.view(compute_dtype(grad))  # Those of affine_bits come as integers.
    scaled = grad * _plane(table, 1, grad)
    if x is not None and table.shape[0] == 5:
        unclamped = ops.affine(x.detach().to(table.dtype), table[:3])
        inside = (unclamped >= _plane(table, 3, x)) & (unclamped <= _plane(table, 4, x))
        scaled = torch.where(inside, scaled, 0)
    return scaled


def _affine_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _only_to_x(ctx, _through_table(grad, *ctx.saved_tensors).to(grad.dtype))


def _affine_relative_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, table, state = ctx.saved_tensors
    dtype = compute_dtype(x)
    values = ops.affine(x.to(dtype), table.view(dtype))
    to_values = ops._relative_gradient(values, state, *ctx.options, grad.to(dtype))
    return _only_to_x(ctx, _through_table(to_values, table, x).to(grad.dtype))


def _encode_rows_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Targets seldom need a gradient, so it has no kernel, and comes from the standalone form."""
    from stepform._arrays import standalone

    form = inspect.unwrap(standalone.encode_rows)  # Which never goes back to the op.
    x, *rest = ctx.saved_tensors
    rest = [None if tensor is None else tensor.detach() for tensor in rest]
    pull_back = torch.func.vjp(lambda rows: form(rows, *rest, *ctx.options), x)[1]
    return _only_to_x(ctx, pull_back(grad)[0])


def _convert_rotation_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x,) = ctx.saved_tensors
    codes = conversion_as_pose(*ctx.options).codes()
    values, given = (torch.nn.functional.pad(t.to(compute_dtype(x)), (3, 0)) for t in (x, grad))
    to_values = ops._relative_gradient(values, None, codes, given)
    return _only_to_x(ctx, to_values[..., 3:].to(grad.dtype))


def _no_second_backward(ctx: _Context, grad: Tensor) -> None:
    raise RuntimeError("stepform's rotations have a first derivative, and no second")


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


_register("hold_last", _fake_hold_last, _hold_last_backward, _saving(1, 1))
_register("affine", _fake_transformed, _affine_backward, _save_affine)
_register("affine_bits", _fake_transformed, _affine_backward, _save_affine)
_register("affine_relative", _fake_affine_relative, _affine_relative_backward, _saving(0, 3))
_register("convert_rotation", _fake_convert_rotation, _convert_rotation_backward, _saving(0, 1))
_register("encode_rows", _fake_encode_rows, _encode_rows_backward, _saving(0, 4))
_register("_relative_gradient", _fake_transformed, _no_second_backward)
_register("gather_chunks", _fake_gather_chunks, _no_backward)
_register("gather_chunks_with_history", _fake_gather_chunks_with_history, _no_backward)
_register("chunk_stats", _fake_chunk_stats, _no_backward)
for _name, _formula in _FORMULAS.items():
    _backward = functools.partial(_statistics_backward, _formula)
    _register(_name, _fake_transformed, _backward, _saving(1, 3))
torch.library.register_fake("stepform::encode_bins", functools.partial(_fake_bins, torch.int32))
torch.library.register_fake("stepform::decode_bins", functools.partial(_fake_bins, torch.float32))
torch.library.register_fake("stepform::_openpi_table", _fake_table)
