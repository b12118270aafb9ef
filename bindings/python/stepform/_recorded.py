"""The Python API's calls that Torch must record, for a gradient or a graph, as custom ops."""

from typing import Any, cast

import torch
from torch import Tensor

from stepform._arrays import SameKind
from stepform._normalizer import BY_TOKEN, Normalizer
from stepform._options import native_delta
from stepform._torch_ops import compute_dtype, ops


def hold_last(x: Any, window: int, dim: int) -> Any:
    return ops.hold_last(x, window, dim)


def deliver(result: Any, out: SameKind | None) -> SameKind:
    """The result of an op, for a caller that may have passed `out`."""
    if out is not None:
        if not isinstance(out, Tensor) or (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError(f"out must be a {result.dtype} tensor of shape {list(result.shape)}")
        result = out.copy_(result)
    return cast(SameKind, result)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _table_values(token: str, inverse: bool, has_steps: bool, width: int, dtype: Any) -> Any:
    """For torch.compile. Not a tensor, of which Torch 2.10 can take only one per function."""
    cells = BY_TOKEN[token].table(width, inverse=inverse, has_steps=has_steps, dtype=dtype)
    return cells.shape, tuple(cells.ravel().tolist())


def _table(
    normalizer: Normalizer, inverse: bool, has_steps: bool, width: int, dtype: Any, device: Any
) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        shape, values = _table_values(normalizer._token, inverse, has_steps, width, dtype)
        return torch.tensor(values, dtype=dtype, device=device).view(shape)
    key = (inverse, has_steps, width, dtype, device)
    table: Tensor | None = normalizer._tensors.get(key)
    if table is None:
        cells = normalizer.table(width, inverse=inverse, has_steps=has_steps, dtype=dtype)
        with torch.inference_mode(False):
            table = torch.from_numpy(cells).to(device)
        if type(table) is Tensor:  # Not a stand-in that belongs to one trace.
            normalizer._tensors[key] = table
    return table


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _delta_columns(delta: Any, state_index: Any, width: int, state_width: int) -> list[int]:
    return native_delta(delta, state_index).columns(width, state_width) or [-1] * width


def affine(
    normalizer: Normalizer,
    inverse: bool,
    x: Any,
    state: Any = None,
    delta: Any = None,
    state_index: Any = None,
    width: int | None = None,
) -> Any:
    """A Normalizer's work, through the `affine` op."""
    if width is not None:
        if not 1 <= width <= x.shape[-1]:
            raise ValueError(f"width must be from 1 to the data's {x.shape[-1]}, not {width}")
        x = x[..., :width]
    width = int(x.shape[-1])
    table = _table(normalizer, inverse, x.dim() > 1, width, compute_dtype(x), x.device)
    if state is None:
        return ops.affine(x, table)
    columns = _delta_columns(delta, state_index, width, int(state.shape[-1]))
    return ops.affine(x, table, torch.as_tensor(state), torch.tensor(columns, device=x.device))
