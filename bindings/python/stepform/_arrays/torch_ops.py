"""Loads `torch.ops.stepform`, and registers each op's shapes and gradient.

Shapes are registered here because a C++ Meta kernel would freeze dynamic ones, and gradients
because the stable ABI has no custom backward.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from stepform import _core
from stepform._core import added_columns

_Context: TypeAlias = Any  # Autograd's, which takes whatever attributes it is given.
_Hook: TypeAlias = Callable[..., object]
_Op: TypeAlias = Callable[..., Tensor]

LIBRARY = Path(_core.__file__).with_name("libstepform_torch.so")

if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 7):
    raise ImportError(
        f"stepform's custom ops need Torch 2.7 or newer, and this is {torch.__version__}. "
        "The rest of stepform works with it, on tensors that need no gradient."
    )
if not LIBRARY.exists():
    raise ImportError("stepform was built without its custom ops (STEPFORM_TORCH=OFF)")
torch.ops.load_library(str(LIBRARY))
ops = torch.ops.stepform
if not hasattr(ops, "affine"):
    raise ImportError(f"Torch {torch.__version__} refused stepform's custom ops: stderr says why")
_library = torch.library.Library("stepform", "FRAGMENT")

# Torch 2.8 to 2.11 have the tag, which the library cannot give through their stable ABI.
_unsafe = getattr(torch.Tag, "cudagraph_unsafe", None)
if _unsafe is not None and _unsafe not in ops.chunk_stats.default.tags:
    ops.chunk_stats.default.tags.append(_unsafe)

# Torch is retiring TorchScript, and these may go with it.
_is_scripting: Callable[[], bool] = getattr(torch.jit, "is_scripting", lambda: False)
_is_tracing: Callable[[], bool] = getattr(torch.jit, "is_tracing", lambda: False)
_script_as = getattr(getattr(torch.jit, "_builtins", None), "_register_builtin", lambda *_: None)


def _exported_form() -> ModuleType | None:
    """The standalone form, if an exporter records. In Torch 2.7 `torch.compile` looks like one."""
    if torch.compiler.is_exporting() or (_is_tracing() and torch.onnx.is_in_onnx_export()):
        from stepform._arrays import standalone  # It imports Dynamo, slowly.

        return standalone
    return None


def _serving(name: str) -> _Op:
    """The op, or for an exporter its standalone form. TorchScript takes it for the op itself."""
    op = getattr(ops, name).default

    def call(*arguments: object) -> Tensor:
        form = _exported_form()
        result: Tensor = op(*arguments) if form is None else form.in_place_of(name, *arguments)
        return result

    _script_as(call, f"stepform::{name}")
    return call


hold_last = _serving("hold_last")
affine = _serving("affine")
affine_bits = _serving("affine_bits")
affine_relative = _serving("affine_relative")
encode_rows = _serving("encode_rows")
convert_rotation = _serving("convert_rotation")
encode_bins = _serving("encode_bins")
decode_bins = _serving("decode_bins")


def first_steps(x: Tensor, most: int) -> Tensor:
    """Chunks, cut to `most` steps."""
    if not _is_scripting():
        form = _exported_form()
        if form is not None:
            return form.first_steps(x, most)  # type: ignore[no-any-return]
    return x[..., :most, :]


def compute_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _call_packed(packed: _Op, dtypes: list[torch.dtype], *given: object) -> object:
    """The kernel of an op that takes lists, on Torch 2.7 to 2.9: see `Library::define`."""
    values = (
        torch.tensor(value, dtype=dtype, device="cpu") if isinstance(value, list) else value
        for value, dtype in zip(given, dtypes, strict=False)  # Torch leaves out the last defaults.
    )
    return packed(*values)


def _register(name: str, fake: Callable[[SimpleNamespace], object]) -> None:
    """`fake` gives an op's results without their values, from its arguments by name."""
    arguments = getattr(ops, name).default._schema.arguments
    defaults = {argument.name: argument.default_value for argument in arguments}

    def by_name(*given: object, **named: object) -> object:
        return fake(SimpleNamespace(**defaults | dict(zip(defaults, given, strict=False)) | named))

    torch.library.register_fake(f"stepform::{name}", by_name)
    if packed := getattr(ops, f"_packed_{name}", None):
        dtypes = [torch.float64 if "float" in str(a.type) else torch.int64 for a in arguments]
        kernel = functools.partial(_call_packed, packed.default, dtypes)
        _library.impl(name, kernel, "CompositeExplicitAutograd")


def _rows(x: Tensor, width: int | torch.SymInt | None = None) -> Tensor:
    """The shape and the dtype of a result for each row of `x`."""
    shape = x.shape if width is None else (*x.shape[:-1], width)
    return x.new_empty(shape, dtype=x.dtype if x.is_floating_point() else torch.float32)


def _model_width(stored: Tensor, relative: list[int] | None, pad_to: int) -> int | torch.SymInt:
    return torch.sym_max(stored.shape[-1] + added_columns(relative), pad_to)


def _fake_chunks(op: SimpleNamespace) -> tuple[Tensor, ...]:
    new, batch = op.actions.new_empty, op.frames.shape[0]
    dtype = op.dtype or _rows(op.actions).dtype
    history = [len(op.state_steps)] if hasattr(op, "state_steps") else []
    state_width = 0 if op.state is None else _model_width(op.state, None, op.pad_to)
    return (
        new((batch, op.horizon, _model_width(op.actions, op.relative, op.pad_to)), dtype=dtype),
        new((batch, *history, state_width), dtype=dtype),
        *(new((batch, steps), dtype=torch.bool) for steps in (op.horizon, *history)),
    )


def _fake_stats(op: SimpleNamespace) -> tuple[Tensor, ...]:
    fields, width = 4 + len(op.quantiles), op.actions.shape[1] + added_columns(op.relative)
    return (
        op.actions.new_empty((fields, width), dtype=torch.float64),
        op.actions.new_empty((fields, op.horizon, width), dtype=torch.float64),
        op.actions.new_empty((op.horizon,), dtype=torch.int64),
    )


def _fake_table(op: SimpleNamespace) -> Tensor:
    x: Tensor = op.x
    return x.new_empty((3, *op.first.shape[:-1], x.shape[-1]), dtype=compute_dtype(x))


# The ops that take statistics, and whether each is (a range mode, an inverse).
_FORMULAS = {
    "normalize": (False, False),
    "unnormalize": (False, True),
    "normalize_quantile": (True, False),
    "unnormalize_quantile": (True, True),
}

for _name in ("affine", "affine_bits", *_FORMULAS):
    _register(_name, lambda op: _rows(op.x))
_register("affine_relative", lambda op: _rows(op.x, op.x.shape[-1] - added_columns(op.relative)))
_register("encode_rows", lambda op: _rows(op.x, _model_width(op.x, op.relative, op.pad_to)))
_register("convert_rotation", lambda op: _rows(op.x, _core.Form(op.target, False).width))
_register("hold_last", lambda op: op.x.new_empty(op.x.shape))
_register("encode_bins", lambda op: op.x.new_empty(op.x.shape, dtype=torch.int32))
_register("decode_bins", lambda op: op.ids.new_empty(op.ids.shape, dtype=torch.float32))
_register("gather_chunks", _fake_chunks)
_register("gather_chunks_with_history", _fake_chunks)
_register("chunk_stats", _fake_stats)
_register("_relative_gradient", lambda op: _rows(op.values))
_register("_openpi_table", _fake_table)


def _saving(first: int, stop: int) -> _Hook:
    """Keeps the tensors `inputs[first:stop]` for the gradient, and as `options` what follows."""

    def save(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[first:stop])
        ctx.options = inputs[stop:]

    return save


def _save_affine(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, table = inputs[:2]
    ctx.save_for_backward(table, x if table.shape[0] == 5 else None)
    ctx.options = ()


def _plane(table: Tensor, plane: int, like: Tensor) -> Tensor:
    cells = table[plane, ..., : like.shape[-1]]
    return cells if cells.dim() == 1 else cells[: like.shape[-2]]


def _through_table(grad: Tensor, table: Tensor, x: Tensor | None) -> Tensor:
    """`x` is needed if the table clamps."""
    table = table.view(compute_dtype(grad))  # Those of affine_bits come as integers.
    scaled = grad * _plane(table, 1, grad)
    if x is not None and table.shape[0] == 5:
        unclamped = ops.affine(x.detach().to(table.dtype), table[:3])
        inside = (unclamped >= _plane(table, 3, x)) & (unclamped <= _plane(table, 4, x))
        scaled = torch.where(inside, scaled, 0)
    return scaled


def _through_statistics(formula: tuple[bool, bool], grad: Tensor, *statistics: Tensor) -> Tensor:
    return _through_table(grad, ops._openpi_table(grad.detach(), *statistics, *formula), None)


def _through_hold(grad: Tensor, window: int, dim: int) -> Tensor:
    steps = torch.arange(grad.shape[dim], device=grad.device)
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    return torch.zeros_like(wide).index_add(dim, steps - steps % max(window, 1), wide)


def _through_decoding(grad: Tensor, x: Tensor, table: Tensor, *step: object) -> Tensor:
    dtype = compute_dtype(x)
    values = ops.affine(x.to(dtype), table.view(dtype))
    return _through_table(ops._relative_gradient(values, *step, grad.to(dtype)), table, x)


def _through_encoding(grad: Tensor, x: Tensor, *rest: object) -> Tensor:
    """Targets seldom need a gradient, so it has no kernel, and comes from the standalone form."""
    from stepform._arrays import standalone

    form: _Op = standalone.encode_rows
    to_x: Tensor = torch.func.vjp(lambda rows: form(rows, *rest), x)[1](grad)[0]
    return to_x


def _through_conversion(grad: Tensor, x: Tensor, source: int, target: int, degrees: bool) -> Tensor:
    """A conversion is an absolute pose, undone, less its position."""
    values, given = (torch.nn.functional.pad(t.to(compute_dtype(x)), (3, 0)) for t in (x, grad))
    codes = _core.conversion_codes(source, target, degrees)
    to_values: Tensor = ops._relative_gradient(values, None, codes, given)
    return to_values[..., 3:]


def _register_gradient(name: str, through: _Op | str, save: _Hook | None = None) -> None:
    """`through` takes the output's gradient and what `save` kept, or says why there is none."""

    def backward(ctx: _Context, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        if isinstance(through, str):
            raise RuntimeError(through)
        if any(others := ctx.needs_input_grad[1:]):
            raise RuntimeError("stepform's ops have a gradient only for x: detach the other inputs")
        return through(grad, *ctx.saved_tensors, *ctx.options).to(grad.dtype), *[None] * len(others)

    torch.library.register_autograd(f"stepform::{name}", backward, setup_context=save)


_register_gradient("hold_last", _through_hold, _saving(1, 1))
_register_gradient("affine", _through_table, _save_affine)
_register_gradient("affine_bits", _through_table, _save_affine)
_register_gradient("affine_relative", _through_decoding, _saving(0, 3))
_register_gradient("encode_rows", _through_encoding, _saving(0, 4))
_register_gradient("convert_rotation", _through_conversion, _saving(0, 1))
_register_gradient("_relative_gradient", "stepform's rotations have no second derivative")
for _name, _formula in _FORMULAS.items():
    _register_gradient(_name, functools.partial(_through_statistics, _formula), _saving(1, 3))
for _name in ("gather_chunks", "gather_chunks_with_history", "chunk_stats"):
    _register_gradient(_name, "gather_chunks and chunk_stats have no gradient: detach their inputs")
