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
from stepform._arrays.exporting import compute_dtype, conversion_as_pose, wants_standalone
from stepform._arrays.standalone_rotations import FormCodec, Quaternion, clamp, exact, sine_cosine
from stepform._relative import POSITION_WIDTH

_Form = TypeVar("_Form", bound=Callable[..., Tensor])


def _kept_whole(form: _Form) -> _Form:
    """Dynamo does not look into it, so it runs when the graph is traced again."""
    return cast(_Form, torch.compiler.allow_in_graph(form))


def _stands_for_the_op(form: _Form) -> _Form:
    """A call of the form for an exporter that wants it, and else of the op of its name."""
    op = getattr(torch.ops.stepform, form.__name__)

    @functools.wraps(form)
    def call(*arguments: object) -> Tensor:
        return cast(Tensor, (form if wants_standalone() else op)(*arguments))

    return _kept_whole(cast(_Form, call))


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


def _through_table(x: Tensor, table: Tensor, decodes: bool) -> Tensor:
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
    x = _cast(x, dtype)
    if decodes:
        x = torch.where(x.isinf(), x - x, x)  # NaN, which no bound turns into a command.
    y = _wide(x - _cast(centre, dtype)) * scale + offset
    return _cast(clamp(y, *bounds) if bounds else y, dtype)


def _beside(state: Tensor, y: Tensor) -> Tensor:
    """The state in the dtype of `y`, with a step axis if it has a row for each chunk."""
    rows = state.shape[:-1]
    if state.dim() not in (y.dim(), y.dim() - 1) or rows != y.shape[: len(rows)]:
        raise ValueError(
            f"state has shape {list(state.shape)}, which is not one row for each chunk of "
            f"{list(y.shape)}"
        )
    # ONNX keeps no such check, and would broadcast a batch of one. But it cannot join two batches
    # that differ.
    is_per_row = state.dim() == y.dim()
    column = y[..., :1] if is_per_row else y[..., :1].sum(-2)
    state = torch.cat([state.type_as(y), column.detach()], -1)[..., :-1]
    return state if is_per_row else state.unsqueeze(-2)


def _read_pose(row: Tensor, at: _core.Placement) -> tuple[Tensor, Quaternion]:
    codec, first = FormCodec(at.form, row.dtype), at.column + POSITION_WIDTH
    rotation = codec.decode(_wide(row[..., first : first + codec.width]))
    return _wide(row[..., at.column : first]), rotation


def _pose(part: _core.Part, x: Tensor, state: Tensor, decodes: bool) -> Tensor:
    read, written = (part.model, part.stored) if decodes else (part.stored, part.model)
    position, rotation = _read_pose(x, read)
    if part.reads_state:
        origin, base = _read_pose(state, part.state)
        base, position = (base, position) if decodes else (base.inverse(), position - origin)
        position = base.rotate(position) if part.frame == _core.PoseFrame.body else position
        position = origin + position if decodes else position
        is_world = part.frame == _core.PoseFrame.world
        rotation = rotation.times(base) if is_world else base.times(rotation)
    values = FormCodec(written.form, x.dtype).encode(rotation)
    return torch.cat([position, values], -1).type_as(x)


def _wrapped(part: _core.Part, angle: Tensor, base: Tensor) -> Tensor:
    """`Period::difference`."""
    period, least, most = (
        exact(value, angle) for value in part.period(angle.dtype == torch.float64)
    )
    rest = torch.fmod(_wide(angle) - _wide(base), period)
    rest = torch.where(2 * rest >= period, rest - period, rest)
    rest = torch.where(2 * rest < -period, rest + period, rest)
    return clamp(rest, least, most).type_as(angle)


def _stepped(relative: list[int], x: Tensor, state: Tensor | None, decodes: bool) -> Tensor:
    """Rows through the relative step, or with `decodes` through its inverse."""

    def column(part: _core.Part) -> int:
        return (part.model if decodes else part.stored).column

    def run_of(part: _core.Part) -> tuple[str, int]:
        """Neighbours that give the same can be taken in one slice."""
        if part.is_pose or (part.is_angle and not decodes):
            return "pose" if part.is_pose else "angle", column(part)
        if part.cosine:
            return "sincos", part.model.column - column(part)
        return ("delta", part.state.column - column(part)) if part.reads_state else ("kept", 0)

    delta, width = _core.Delta.from_codes(relative), int(x.shape[-1])
    state_width = 0 if state is None else int(state.shape[-1])
    parts = _core.plan_parts(delta, delta.stored_width(width) if decodes else width, state_width)
    base = x if state is None else _beside(state, x)  # Without one, no part reads it.
    pieces = []
    for (kind, _), run in itertools.groupby(parts, run_of):
        first, *rest = run
        if kind == "pose":
            pieces.append(_pose(first, x, base, decodes))
            continue
        values = x[..., column(first) : column(first) + 1 + len(rest)]
        if kind == "sincos":
            values = torch.cat(sine_cosine(_wide(values)), -1).type_as(x)
        elif kind != "kept":
            other = base[..., first.state.column : first.state.column + 1 + len(rest)]
            if kind == "angle":
                values = _wrapped(first, values, other)
            else:
                values = values + other if decodes else values - other
        pieces.append(values)
    return torch.cat(pieces, -1)


def _with_deltas(x: Tensor, state: Tensor | None, columns: Tensor | None, decodes: bool) -> Tensor:
    """Plain deltas. `columns` has the state's column for each of the rows', or -1."""
    if state is None or columns is None:
        return x
    base = _beside(state, x).index_select(-1, columns.clamp(min=0))
    return torch.where(columns >= 0, x + base if decodes else x - base, x)


@_kept_whole
def first_steps(x: Tensor, most: int) -> Tensor:
    """A slice would fix on which side of `most` a dynamic number of steps lies."""
    if not isinstance(steps := x.shape[-2], torch.SymInt):
        return x[..., :most, :]
    kept = x.new_ones(torch.sym_min(steps, most), dtype=torch.int64)
    return x.index_select(-2, kept.cumsum(0) - 1)


@_stands_for_the_op
def hold_last(x: Tensor, window: int, dim: int) -> Tensor:
    steps = _steps(x, dim)
    return x.index_select(dim, steps - steps % max(window, 1))


@_stands_for_the_op
def affine(
    x: Tensor, table: Tensor, state: Tensor | None, delta_columns: Tensor | None, inverse: bool
) -> Tensor:
    y = _through_table(x, table, decodes=inverse or state is not None)
    return _result(_with_deltas(y, state, delta_columns, decodes=True), x)


@_stands_for_the_op
def affine_bits(
    x: Tensor, table: Tensor, state: Tensor | None, delta_columns: Tensor | None, inverse: bool
) -> Tensor:
    return affine(x, table, state, delta_columns, inverse)


@_stands_for_the_op
def affine_relative(x: Tensor, table: Tensor, state: Tensor | None, relative: list[int]) -> Tensor:
    y = _through_table(x, table, decodes=True)
    return _result(_stepped(relative, y, state, decodes=True), x)


@_stands_for_the_op
def encode_rows(
    x: Tensor,
    table: Tensor,
    state: Tensor | None,
    delta_columns: Tensor | None,
    pad_to: int,
    relative: list[int] | None,
) -> Tensor:
    rows = _cast(x, compute_dtype(x))
    if relative is None:
        rows = _with_deltas(rows, state, delta_columns, decodes=False)
    else:
        rows = _stepped(relative, rows, state, decodes=False)
    y = _result(_through_table(rows, table, decodes=False), x)
    padding = pad_to - int(y.shape[-1])
    return torch.nn.functional.pad(y, (0, padding)) if padding > 0 else y


@_stands_for_the_op
def convert_rotation(x: Tensor, source: int, target: int, degrees: bool) -> Tensor:
    delta, dtype = conversion_as_pose(source, target, degrees), compute_dtype(x)
    width = POSITION_WIDTH + _core.rotation_width(_core.rotation_name(target))
    (part,) = _core.plan_parts(delta, width, 0)
    read, written = FormCodec(part.model.form, dtype), FormCodec(part.stored.form, dtype)
    if x.dim() == 0 or x.shape[-1] != read.width:
        name = _core.rotation_name(source)
        raise ValueError(f"{name} needs x of shape [..., {read.width}], not {list(x.shape)}")
    return _result(_cast(written.encode(read.decode(_wide(_cast(x, dtype)))), dtype), x)


@_stands_for_the_op
def encode_bins(x: Tensor, convention: int) -> Tensor:
    """`BinEdges::id_of`."""
    spans, offset, least, most = _core.bin_edges(convention)
    x = _wide(x.detach())
    nearest = torch.floor((x + 1) * (spans / 2) + 0.5)
    ids = nearest + _wide(nearest * exact(2 / spans, x) - 1 <= x) + offset
    ids = clamp(ids, exact(least, x), exact(most, x))
    return _cast(torch.where(x.isnan(), exact(_core.NO_BIN, x), ids), torch.int32)


@_stands_for_the_op
def decode_bins(ids: Tensor, convention: int) -> Tensor:
    """`BinEdges::middle_of`."""
    spans, offset, least, most = _core.bin_edges(convention)
    ids = _wide(ids)
    middles = (2 * clamp(ids - offset, exact(0, ids), exact(spans, ids)) - 1 - spans) / spans
    is_bin = (ids >= least) & (ids <= most)
    return _cast(torch.where(is_bin, middles, exact(torch.nan, ids)), torch.float32)
