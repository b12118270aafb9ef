"""The ops that need no statistics, on arrays of any kind."""

import sys

from numpy import ndarray

from stepform import _core
from stepform._arrays.arrays import SameKind, needs_dispatcher


def hold_last(
    x: SameKind, window: int = 10, *, dim: int = -2, out: SameKind | None = None
) -> SameKind:
    """Repeat each block's first row: `y[t] = x[t - t % window]` along `dim`.

    The dtype is kept. With a window of 1 or less the result is `x` itself, or `out` filled with it.
    """
    if window <= 1 and (out is None or out is x):
        return x
    # Not `needs_dispatcher`: a small call is decided by the number of calls in it.
    torch = None if type(x) is ndarray else sys.modules.get("torch")
    if torch is None or not (torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor)):
        y = _core.hold_last(x, window, dim, out)
        if y is not None:
            return y
    from stepform._arrays import recorded, torch_ops

    return recorded.deliver(torch_ops.hold_last(x, window, dim), out)


def convert_rotation(x: SameKind, source: str, target: str, *, degrees: bool = False) -> SameKind:
    """Write the rotations `[..., k]` of the form `source` in the form `target`, on any device.

    `degrees` applies to Euler angles and rotation vectors, read and written. A rotation that cannot
    be read, such as a zero quaternion, gives NaN.
    """
    if not isinstance(source, str) or not isinstance(target, str):
        raise TypeError(f"source and target must be forms of rotation, not {source!r}, {target!r}")
    if type(x) is not ndarray and needs_dispatcher(x):
        from stepform._arrays import recorded, torch_ops

        forms = recorded.rotation_number(source), recorded.rotation_number(target)
        return recorded.deliver(torch_ops.convert_rotation(x, *forms, bool(degrees)), None)
    return _core.convert_rotation(x, source, target, bool(degrees))
