"""The Python API's calls that Torch must record, for a gradient or a graph, as custom ops."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from stepform import _core
from stepform._arguments import Booleans, Integers
from stepform._arrays.arrays import Array, SameKind
from stepform._arrays.exporting import compute_dtype
from stepform._arrays.tables import BY_TOKEN, Tables
from stepform._arrays.torch_ops import serving_ops
from stepform._options import native_delta
from stepform._relative import Angle, Pose, Relative, in_order

_Function = TypeVar("_Function", bound=Callable[..., object])

# Torch 2.7 can compile neither `vars` nor `dataclasses.fields`.
_FIELDS = {"pose": tuple(Pose.__dataclass_fields__), "angle": tuple(Angle.__dataclass_fields__)}


def _constant(function: _Function) -> _Function:
    """Marking one imports Torch's compiler, which in 2.7 fails if the default device is "meta"."""
    with torch.device("cpu"):
        return cast(_Function, torch.compiler.assume_constant_result(function))


def hold_last(x: object, window: int, dim: int) -> Tensor:
    return cast(Tensor, serving_ops().hold_last(x, window, dim))


@_constant
def _rotation_number(form: str) -> int:
    return _core.rotation_number(form)


def convert_rotation(x: object, from_form: str, to_form: str, degrees: bool) -> Tensor:
    numbers = _rotation_number(from_form), _rotation_number(to_form)
    return cast(Tensor, serving_ops().convert_rotation(x, *numbers, degrees))


def deliver(result: Tensor, out: SameKind | None) -> SameKind:
    """The result of an op, for a caller that may have passed `out`."""
    if out is not None:
        if not isinstance(out, Tensor) or (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError(f"out must be a {result.dtype} tensor of shape {list(result.shape)}")
        result = out.copy_(result)
    return cast(SameKind, result)


@_constant
def _table_values(
    token: str, inverse: bool, has_steps: bool, width: int, dtype: torch.dtype
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """For torch.compile. Not a tensor, of which Torch 2.10 can take only one per function."""
    cells = BY_TOKEN[token].on_host(inverse, has_steps, width, dtype)
    return cells.shape, tuple(cells.ravel().tolist())


def _kept(
    tables: Tables, key: tuple[object, ...], make: Callable[[], object], device: torch.device
) -> Tensor:
    """Uploads once: a copy from pageable memory waits for the stream, and cannot be captured."""
    tensor = cast(Tensor | None, tables.tensors.get((key, device)))
    if tensor is None:
        with torch.inference_mode(False):
            tensor = torch.from_numpy(np.asarray(make())).to(device)
        if type(tensor) is Tensor:  # Not a stand-in that belongs to one trace.
            tables.tensors[key, device] = tensor
    return tensor


def _table(tables: Tables, inverse: bool, x: Tensor, width: int, step: int) -> Tensor:
    """For `width` columns of rows like those of `x`, which start at `step`."""
    key = (inverse, x.dim() > 1, width, compute_dtype(x))
    if torch.compiler.is_dynamo_compiling():
        shape, values = _table_values(tables.token, *key)
        table = torch.tensor(values, dtype=key[-1], device=x.device).view(shape)
    else:
        table = _kept(tables, key, lambda: tables.on_host(*key), x.device)
    return table[:, step:] if table.dim() == 3 and step > 0 else table


def _indices(tables: Tables, columns: list[int], device: torch.device) -> Tensor | None:
    if not columns:
        return None
    if torch.compiler.is_dynamo_compiling():
        return torch.tensor(columns, device=device)
    return _kept(tables, ("delta", *columns), lambda: columns, device)


def picked(tables: Tables, x: Tensor, columns: list[int]) -> Tensor:
    """These columns of `x`, or all if there are none."""
    indices = _indices(tables, columns, x.device)
    return x if indices is None else x.index_select(-1, indices)


def encode_rows(
    tables: Tables,
    x: Tensor,
    state: Tensor | None,
    columns: list[int],
    codes: list[int],
    width: int,
    step: int,
    pad_to: int,
) -> Tensor:
    """The relative step is plain deltas' `columns`, or a plan's `codes`. `width` is the model's."""
    table, indices = _table(tables, False, x, width, step), _indices(tables, columns, x.device)
    ops = serving_ops()
    if codes or columns or pad_to > width:
        return cast(Tensor, ops.encode_rows(x, table, state, indices, pad_to, codes or None))
    return cast(Tensor, ops.affine(x, table, None, None, False))


def decode_rows(
    tables: Tables,
    y: Tensor,
    state: Tensor | None,
    columns: list[int],
    codes: list[int],
    width: int,
    step: int,
) -> Tensor:
    """The inverse, of the first `width` columns."""
    if not 1 <= width <= y.shape[-1]:
        raise ValueError(f"width must be from 1 to the data's {y.shape[-1]}, not {width}")
    y = y[..., :width] if width < y.shape[-1] else y
    table = _table(tables, True, y, width, step)
    if codes:
        return cast(Tensor, serving_ops().affine_relative(y, table, state, codes))
    indices = _indices(tables, columns, y.device)
    return cast(Tensor, serving_ops().affine(y, table, state, indices, True))


@_constant
def _delta_columns(
    delta: Booleans | None, state_index: Integers | None, width: int, state_width: int
) -> list[int]:
    return native_delta(delta, state_index).columns(width, state_width) or [-1] * width


@_constant
def _codes(
    delta: Booleans | None, state_index: Integers | None, relative: list[dict[str, object]]
) -> list[int]:
    return native_delta(delta, state_index, in_order(relative)).codes()


def _as_constants(item: Pose | Angle) -> dict[str, object]:
    """torch.compile takes no object as a constant, and makes symbols of numbers that change."""
    kind = "pose" if isinstance(item, Pose) else "angle"
    # A symbol that is made a key turns back into its number.
    fields = {name: next(iter({getattr(item, name): None})) for name in _FIELDS[kind]}
    return {"kind": kind, **fields}


def normalize(tables: Tables, x: Array) -> Tensor:
    return encode_rows(tables, x, None, [], [], int(x.shape[-1]), 0, 0)


def unnormalize(
    tables: Tables,
    y: Array,
    state: Array | None,
    delta: Booleans | None,
    state_index: Integers | None,
    relative: Relative,
    width: int | None,
) -> Tensor:
    if state is not None and not isinstance(state, Tensor):
        state = torch.as_tensor(state, device="cpu")
    if width is None:
        width = min(int(y.shape[-1]), tables.width) if relative else int(y.shape[-1])
    columns: list[int] = []
    codes: list[int] = []
    if relative and torch.compiler.is_dynamo_compiling():
        codes = _codes(delta, state_index, [_as_constants(item) for item in relative])
    elif relative:
        codes = native_delta(delta, state_index, relative).codes()
    elif state is not None:
        columns = _delta_columns(delta, state_index, width, int(state.shape[-1]))
    return decode_rows(tables, y, state, columns, codes, width, 0)
