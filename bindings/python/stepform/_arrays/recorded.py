"""The functions' and a Normalizer's calls that Torch must record, for a gradient or a graph."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from stepform import _core
from stepform._arguments import Booleans, Integers
from stepform._arrays import torch_ops
from stepform._arrays.arrays import NORMALIZERS, Array, SameKind, to_numpy
from stepform._options import Angle, DefaultColumn, Pose, Relative

_Function = TypeVar("_Function", bound=Callable[..., object])
_TableKey: TypeAlias = tuple[bool, bool, int, torch.dtype]

# Torch 2.7 can compile neither `vars` nor `dataclasses.fields`.
_FIELDS = {"pose": tuple(Pose.__dataclass_fields__), "angle": tuple(Angle.__dataclass_fields__)}


def _constant(function: _Function) -> _Function:
    """Marking one imports Torch's compiler, which in 2.7 fails if the default device is "meta"."""
    with torch.device("cpu"):
        return cast(_Function, torch.compiler.assume_constant_result(function))


def _as_constants(item: Pose | Angle) -> dict[str, object]:
    """torch.compile takes no object as a constant, and makes symbols of numbers that change."""
    kind = "pose" if isinstance(item, Pose) else "angle"
    given = [name for name in _FIELDS[kind] if not isinstance(getattr(item, name), DefaultColumn)]
    # A symbol that is made a key turns back into its number.
    return {"kind": kind, **{name: next(iter({getattr(item, name): None})) for name in given}}


@_constant
def rotation_number(form: str) -> int:
    return _core.rotation_number(form)


def deliver(result: Tensor, out: SameKind | None) -> SameKind:
    """The result of an op, for a caller that may have passed `out`."""
    if out is not None:
        if not isinstance(out, Tensor) or (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError(f"out must be a {result.dtype} tensor of shape {list(result.shape)}")
        result = out.copy_(result)
    return cast(SameKind, result)


def _cells(token: str, key: _TableKey) -> Array:
    inverse, has_steps, width, dtype = key
    return NORMALIZERS[token].table(width, inverse=inverse, has_steps=has_steps, dtype=dtype)


@_constant
def _table_values(token: str, key: _TableKey) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """For torch.compile. Not a tensor, of which Torch 2.10 can take only one per function."""
    cells = _cells(token, key)
    return cells.shape, tuple(cells.ravel().tolist())


def _kept(token: str, key: object, make: Callable[[], object], device: torch.device) -> Tensor:
    """Uploads once: a copy from pageable memory waits for the stream, and cannot be captured."""
    tensors = NORMALIZERS[token]._tensors
    tensor: Tensor | None = tensors.get((key, device))
    if tensor is None:
        with torch.inference_mode(False):
            tensor = torch.from_numpy(np.asarray(make())).to(device)
        if type(tensor) is Tensor:  # Not a stand-in that belongs to one trace.
            tensors[key, device] = tensor
    return tensor


def _table(token: str, inverse: bool, x: Tensor) -> Tensor:
    key = (inverse, x.dim() > 1, int(x.shape[-1]), torch_ops.compute_dtype(x))
    if torch.compiler.is_dynamo_compiling():
        shape, values = _table_values(token, key)
        return torch.tensor(values, dtype=key[-1], device=x.device).view(shape)
    return _kept(token, key, lambda: _cells(token, key), x.device)


def normalize(token: str, x: Array) -> Tensor:
    return torch_ops.affine(x, _table(token, False, x), None, None, False)


@_constant
def _decoding(
    token: str, widths: tuple[int | None, int, int], *step: object
) -> tuple[int, list[int], list[int]]:
    """The columns of `y` that are used, and the relative step's codes and plain deltas' columns."""
    normalizer = NORMALIZERS[token]
    return _core.decoding(normalizer._native, normalizer._step(*step), *widths)


def unnormalize(
    token: str,
    y: Array,
    state: Array | None,
    delta: Booleans | None,
    state_index: Integers | None,
    relative: Relative,
    width: int | None,
) -> Tensor:
    is_compiling = torch.compiler.is_dynamo_compiling()
    if state is not None and not isinstance(state, Tensor):
        state = torch.as_tensor(to_numpy(state).copy(), device=y.device)
    parts = [_as_constants(item) for item in relative] if relative and is_compiling else relative
    widths = width, int(y.shape[-1]), 0 if state is None else int(state.shape[-1])
    width, codes, columns = _decoding(token, widths, delta, state_index, parts)
    y = y[..., :width] if width < y.shape[-1] else y
    table = _table(token, True, y)
    if codes:
        return torch_ops.affine_relative(y, table, state, codes)
    if not columns:
        return torch_ops.affine(y, table, None, None, True)
    if is_compiling:
        return torch_ops.affine(y, table, state, torch.tensor(columns, device=y.device), True)
    indices = _kept(token, ("delta", *columns), lambda: columns, y.device)
    return torch_ops.affine(y, table, state, indices, True)
