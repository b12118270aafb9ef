"""Rotations, from one form to another."""

from numpy import ndarray

from stepform import _core
from stepform._arrays import dlpack
from stepform._arrays.arrays import SameKind, needs_dispatcher


def convert_rotation(x: SameKind, source: str, target: str, *, degrees: bool = False) -> SameKind:
    """Write the rotations `[..., k]` of the form `source` in the form `target`, on any device.

    `degrees` applies to Euler angles and rotation vectors, read and written. A rotation that cannot
    be read, such as a zero quaternion, gives NaN.
    """
    if not isinstance(source, str) or not isinstance(target, str):
        raise TypeError(f"source and target must be forms of rotation, not {source!r}, {target!r}")
    if type(x) is not ndarray and needs_dispatcher(x):
        from stepform._arrays import recorded

        return recorded.deliver(recorded.convert_rotation(x, source, target, bool(degrees)), None)
    if (lent := dlpack.borrowed(x)) is not None:
        return dlpack.like(x, _core.convert_rotation(lent, source, target, bool(degrees)))
    return _core.convert_rotation(x, source, target, bool(degrees))
