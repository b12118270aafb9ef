"""The serving ops in Torch's own operators, from the same tables and plan as the kernels.

A graph of them has no device in it, and takes its tables from the module's buffers.
"""

from contextvars import ContextVar

import torch
from torch import Tensor

from stepform import _core
from stepform._arrays.standalone_rotations import FormCodec, Quaternion, clamp, exact, sine_cosine

keeps_custom_ops = ContextVar("keeps_custom_ops", default=False)


def is_wanted() -> bool:
    is_exporting = torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export()
    return is_exporting and not keeps_custom_ops.get()


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def in_place_of(op: str, *arguments: object) -> object:
    """The function of this name here, for an exporter that wants it, and else the op.

    Dynamo does not look into it, so it runs when the graph is traced again.
    """
    return (globals()[op] if is_wanted() else getattr(torch.ops.stepform, op))(*arguments)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """For `to`, torch.export records a check of the example's device, so the graph cannot move."""
    return x if x.dtype == dtype else x.type_as(x.new_zeros(1, dtype=dtype))


def _wide(x: Tensor) -> Tensor:
    return _cast(x, torch.float64)


def _computed(x: Tensor) -> Tensor:
    """In the dtype that the kernels compute in."""
    return x if x.dtype == torch.float64 else _cast(x, torch.float32)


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
    centre, scale, offset, *bounds = cells.unbind()
    x = _computed(x)
    if decodes:
        x = torch.where(x.isinf(), x - x, x)  # NaN, which no bound turns into a command.
    y = _wide(x - _cast(centre, x.dtype)) * scale + offset
    return _cast(clamp(y, *bounds) if bounds else y, x.dtype)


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
    codec, first = FormCodec(at.form, row.dtype), at.column + 3
    rotation = codec.decode(_wide(row[..., first : first + at.form.width]))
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


def _run(part: _core.Part, count: int, x: Tensor, state: Tensor, decodes: bool) -> Tensor:
    """What becomes of a part and the neighbours that are like it, which are `count` in all."""
    if part.is_pose:
        return _pose(part, x, state, decodes)
    first = (part.model if decodes else part.stored).column
    values = x[..., first : first + count]
    if part.cosine:
        return torch.cat(sine_cosine(_wide(values)), -1).type_as(x)
    if not part.reads_state:
        return values
    base = state[..., part.state.column : part.state.column + count]
    if decodes:
        return values + base
    return _wrapped(part, values, base) if part.is_angle else values - base


def _stepped(relative: list[int], x: Tensor, state: Tensor | None, decodes: bool) -> Tensor:
    """Rows through the relative step, or with `decodes` through its inverse."""
    state_width = 0 if state is None else int(state.shape[-1])
    runs = _core.plan_runs(relative, int(x.shape[-1]), state_width, decodes)
    base = x if state is None else _beside(state, x)  # Without one, no part reads it.
    return torch.cat([_run(*run, x, base, decodes) for run in runs], -1)


def _with_deltas(x: Tensor, state: Tensor | None, columns: Tensor | None, decodes: bool) -> Tensor:
    """Plain deltas. `columns` has the state's column for each of the rows', or -1."""
    if state is None or columns is None:
        return x
    base = _beside(state, x).index_select(-1, columns.clamp(min=0))
    return torch.where(columns >= 0, x + base if decodes else x - base, x)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def first_steps(x: Tensor, most: int) -> Tensor:
    """A slice would fix on which side of `most` a dynamic number of steps lies."""
    if not isinstance(steps := x.shape[-2], torch.SymInt):
        return x[..., :most, :]
    kept = x.new_ones(torch.sym_min(steps, most), dtype=torch.int64)
    return x.index_select(-2, kept.cumsum(0) - 1)


def hold_last(x: Tensor, window: int, dim: int) -> Tensor:
    steps = _steps(x, dim)
    return x.index_select(dim, steps - steps % max(window, 1))


def affine(
    x: Tensor, table: Tensor, state: Tensor | None, delta_columns: Tensor | None, inverse: bool
) -> Tensor:
    y = _through_table(x, table, decodes=inverse or state is not None)
    return _result(_with_deltas(y, state, delta_columns, decodes=True), x)


affine_bits = affine


def affine_relative(x: Tensor, table: Tensor, state: Tensor | None, relative: list[int]) -> Tensor:
    y = _through_table(x, table, decodes=True)
    return _result(_stepped(relative, y, state, decodes=True), x)


def encode_rows(
    x: Tensor,
    table: Tensor,
    state: Tensor | None,
    delta_columns: Tensor | None,
    pad_to: int,
    relative: list[int] | None,
) -> Tensor:
    rows = _computed(x)
    if relative is None:
        rows = _with_deltas(rows, state, delta_columns, decodes=False)
    else:
        rows = _stepped(relative, rows, state, decodes=False)
    y = _result(_through_table(rows, table, decodes=False), x)
    padding = pad_to - int(y.shape[-1])
    return torch.nn.functional.pad(y, (0, padding)) if padding > 0 else y


def convert_rotation(x: Tensor, source: int, target: int, degrees: bool) -> Tensor:
    values = _computed(x)
    read, written = (FormCodec(_core.Form(n, degrees), values.dtype) for n in (source, target))
    if x.dim() == 0 or x.shape[-1] != read.form.width:
        name = _core.rotation_name(source)
        raise ValueError(f"{name} needs x of shape [..., {read.form.width}], not {list(x.shape)}")
    return _result(_cast(written.encode(read.decode(_wide(values))), values.dtype), x)


def encode_bins(x: Tensor, convention: int) -> Tensor:
    """`BinEdges::id_of`."""
    spans, offset, least, most = _core.bin_edges(convention)
    x = _wide(x.detach())
    nearest = torch.floor((x + 1) * (spans / 2) + 0.5)
    ids = nearest + _wide(nearest * exact(2 / spans, x) - 1 <= x) + offset
    ids = clamp(ids, exact(least, x), exact(most, x))
    return _cast(torch.where(x.isnan(), exact(_core.NO_BIN, x), ids), torch.int32)


def decode_bins(ids: Tensor, convention: int) -> Tensor:
    """`BinEdges::middle_of`."""
    spans, offset, least, most = _core.bin_edges(convention)
    ids = _wide(ids)
    middles = (2 * clamp(ids - offset, exact(0, ids), exact(spans, ids)) - 1 - spans) / spans
    is_bin = (ids >= least) & (ids <= most)
    return _cast(torch.where(is_bin, middles, exact(torch.nan, ids)), torch.float32)
