"""The serving ops in Torch's own operators, from the same tables and plan as the kernels.

A graph of them has no device in it, and takes its tables from the module's buffers.
"""

import functools
import itertools
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

from stepform import _core
from stepform._arrays.standalone.rotations import Codec, Quaternion, clamp
from stepform._arrays.standalone.switch import wants_standalone
from stepform._arrays.torch_ops import compute_dtype, conversion_as_pose, ops
from stepform._relative import POSITION_WIDTH

_Form = TypeVar("_Form", bound=Callable[..., Tensor])


def _stands_for_the_op(form: _Form) -> _Form:
    """Dynamo leaves the call whole, so the choice is made when the graph is traced again."""
    op = getattr(ops, form.__name__)

    @functools.wraps(form)
    def call(*arguments: object) -> Tensor:
        return cast(Tensor, (form if wants_standalone() else op)(*arguments))

    return cast(_Form, torch.compiler.allow_in_graph(call))


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """For `to`, torch.export records a check of the example's device, so the graph cannot move."""
    return x if x.dtype == dtype else x.type_as(x.new_zeros(1, dtype=dtype))


def _wide(x: Tensor) -> Tensor:
    return _cast(x, torch.float64)


def _result(y: Tensor, x: Tensor) -> Tensor:
    return y.type_as(x) if x.is_floating_point() else y


def _steps(x: Tensor, dim: int) -> Tensor:
    """`arange`, without naming a device."""
    return x.new_ones(x.shape[dim], dtype=torch.int64).cumsum(0) - 1


def _floats(table: Tensor) -> Tensor:
    """In float64, from floats or their bits. ONNX cannot reinterpret bits before opset 26."""
    if table.is_floating_point():
        return _wide(table)
    places, bias = (52, 1023) if table.dtype == torch.int64 else (23, 127)
    fraction = table % 2**places
    top = _wide(table - fraction) / 2.0**places
    exponent = torch.where(table < 0, top + 2 * (bias + 1), top)
    digits = _wide(fraction) / 2.0**places
    size = torch.where(exponent == 0, 2 * digits, digits + 1) * 2 ** (exponent - bias)
    return torch.where(table < 0, -size, size)


def _through_table(x: Tensor, table: Tensor) -> Tensor:
    """`Cell::apply`. A product of two float32 is exact in float64, so this rounds as `fma` does."""
    width, columns = int(x.shape[-1]), int(table.shape[-1])
    if width > columns:
        raise ValueError(f"the data has width {width}, but the statistics have width {columns}")
    cells = _floats(table[..., :width])
    if table.dim() == 3:
        if x.dim() < 2:
            raise ValueError("per-timestamp statistics need data with a step axis")
        steps, rows = x.shape[-2], table.shape[1]
        if isinstance(steps, int) and steps > rows:  # A dynamic axis is checked by the lookup.
            raise ValueError(
                f"the data has {steps} steps, but the per-timestamp statistics have {rows}"
            )
        cells = cells.index_select(1, _steps(x, -2))  # A slice of one step would be broadcast.
    dtype = compute_dtype(x)
    centre, scale, offset, *bounds = cells.unbind()
    y = _wide(_cast(x, dtype) - _cast(centre, dtype)) * scale + offset
    return _cast(clamp(y, *bounds) if bounds else y, dtype)


def _beside(state: Tensor, y: Tensor) -> Tensor:
    """The state in the dtype of `y`, with a step axis if it has a row for each chunk."""
    rows = state.shape[:-1]
    if state.dim() not in (y.dim(), y.dim() - 1) or rows != y.shape[: len(rows)]:
        raise ValueError(
            f"state has shape {list(state.shape)}, which is not one row for each chunk of "
            f"{list(y.shape)}"
        )
    return (state if state.dim() == y.dim() else state.unsqueeze(-2)).type_as(y)


def _read_pose(row: Tensor, at: _core.Placement) -> tuple[Tensor, Quaternion]:
    codec, first = Codec(at.form, row.dtype), at.column + POSITION_WIDTH
    rotation = codec.decode(_wide(row[..., first : first + codec.width]))
    return _wide(row[..., at.column : first]), rotation


def _absolute_pose(part: _core.Part, y: Tensor, state: Tensor) -> Tensor:
    position, rotation = _read_pose(y, part.model)
    if part.reads_state:
        origin, base = _read_pose(state, part.state)
        is_world = part.frame == _core.PoseFrame.world
        position = origin + (
            base.rotate(position) if part.frame == _core.PoseFrame.body else position
        )
        rotation = rotation.times(base) if is_world else base.times(rotation)
    values = Codec(part.stored.form, y.dtype).encode(rotation)
    return torch.cat([position, values], -1).type_as(y)


def _run_of(part: _core.Part) -> tuple[str, int]:
    """Neighbours that give the same can be taken in one slice."""
    if part.is_pose:
        return "pose", part.model.column
    return ("added", part.state.column - part.model.column) if part.reads_state else ("kept", 0)


@_stands_for_the_op
def hold_last(x: Tensor, window: int, dim: int) -> Tensor:
    steps = _steps(x, dim)
    return x.index_select(dim, steps - steps % max(window, 1))


@_stands_for_the_op
def affine(
    x: Tensor, table: Tensor, state: Tensor | None = None, delta_columns: Tensor | None = None
) -> Tensor:
    y = _through_table(x, table)
    if state is not None and delta_columns is not None:
        added = _beside(state, y).index_select(-1, delta_columns.clamp(min=0))
        y = torch.where(delta_columns >= 0, y + added, y)
    return _result(y, x)


@_stands_for_the_op
def affine_bits(
    x: Tensor, table: Tensor, state: Tensor | None = None, delta_columns: Tensor | None = None
) -> Tensor:
    return affine(x, table, state, delta_columns)


@_stands_for_the_op
def affine_relative(x: Tensor, table: Tensor, state: Tensor | None, relative: list[int]) -> Tensor:
    delta = _core.Delta.from_codes(relative)
    state_width = 0 if state is None else int(state.shape[-1])
    parts = _core.plan_parts(delta, delta.stored_width(int(x.shape[-1])), state_width)
    y = _through_table(x, table)
    base = y if state is None else _beside(state, y)  # Without one, no part reads it.
    pieces = []
    for (kind, shift), run in itertools.groupby(parts, _run_of):
        first, *rest = run
        begin, end = first.model.column, first.model.column + 1 + len(rest)
        if kind == "pose":
            pieces.append(_absolute_pose(first, y, base))
        elif kind == "added":
            pieces.append(y[..., begin:end] + base[..., begin + shift : end + shift])
        else:
            pieces.append(y[..., begin:end])
    return _result(torch.cat(pieces, -1), x)


@_stands_for_the_op
def convert_rotation(x: Tensor, source: int, target: int, degrees: bool) -> Tensor:
    delta, dtype = conversion_as_pose(source, target, degrees), compute_dtype(x)
    width = POSITION_WIDTH + _core.rotation_width(_core.rotation_name(target))
    (part,) = _core.plan_parts(delta, width, 0)
    read, written = Codec(part.model.form, dtype), Codec(part.stored.form, dtype)
    if x.dim() == 0 or x.shape[-1] != read.width:
        name = _core.rotation_name(source)
        raise ValueError(f"{name} needs x of shape [..., {read.width}], not {list(x.shape)}")
    return _result(_cast(written.encode(read.decode(_wide(_cast(x, dtype)))), dtype), x)
