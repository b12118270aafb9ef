"""kernels/rotation in Torch's own operators, for values `[..., k]` in float64.

Those spare digits take the place of the kernels' fused and compensated sums. Only operators that
onnxruntime has always had in float64 are used: there is no cosine, arctangent or copysign. Choices
are made by `where`, since runtimes do not agree on what `clamp` and `maximum` do with NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stepform._core import Family, Form

cross: Callable[[Tensor, Tensor], Tensor] = torch.linalg.cross

_TINY = 1e-18  # Below this an angle is its own sine. Its square is still a normal float32.


class Quaternion(NamedTuple):
    """One that could not be read has NaN as its `w`, and everything made from it is NaN."""

    v: Tensor
    w: Tensor

    def times(self, other: "Quaternion") -> "Quaternion":
        v = other.v * self.w + self.v * other.w + cross(self.v, other.v)
        return Quaternion(v, self.w * other.w - _dot(self.v, other.v))

    def inverse(self) -> "Quaternion":
        return Quaternion(-self.v, self.w)

    def rotate(self, p: Tensor) -> Tensor:
        return cross(self.v, p * self.w + cross(self.v, p)) * 2 + p


def clamp(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return torch.where(x < lower, lower, torch.where(x > upper, upper, x))


def exact(number: float, like: Tensor) -> Tensor:
    """The ONNX exporter rounds a Python number to float32, and Torch 2.7 cannot save a NaN one."""
    return torch.tensor(number, dtype=torch.float64, device=like.device)


def _nan_unless(is_readable: Tensor, x: Tensor) -> Tensor:
    return torch.where(is_readable, x, exact(math.nan, x))


def _joined(*columns: Tensor) -> Tensor:
    return torch.cat(columns, -1)


def _picked(x: Tensor, columns: Sequence[int]) -> Tensor:
    first, count = columns[0], len(columns)
    if list(columns) == list(range(first, first + count)):
        return x[..., first : first + count]
    return _joined(*(x[..., column : column + 1] for column in columns))


def _placed(x: Tensor, places: Sequence[int]) -> Tensor:
    return _picked(x, [places.index(column) for column in range(len(places))])


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _largest(x: Tensor) -> Tensor:
    return x.abs().amax(-1, keepdim=True)


def _length(v: Tensor) -> Tensor:
    """At least `_TINY`, so that it can be divided by, and has a gradient."""
    square = _dot(v, v)
    return torch.where(square < _TINY**2, _TINY**2, square).sqrt()


def _unit(x: Tensor) -> Tensor:
    x = x / _largest(x).detach()  # Now no square overflows or vanishes.
    return x / _dot(x, x).sqrt()


def sine_cosine(angle: Tensor) -> tuple[Tensor, Tensor]:
    return angle.sin(), (angle + exact(math.pi / 2, angle)).sin()


def _angle_of(y: Tensor, x: Tensor) -> Tensor:
    """`atan2(y, x)`. The guess is within 0.08, and each round cubes its error."""
    angle = (1 - x / (x.abs() + y.abs())).detach() * exact(math.pi / 2, x)
    angle = torch.where(y < 0, -angle, angle)
    for _ in range(3):
        sine, cosine = sine_cosine(angle)
        angle = angle + (y * cosine - x * sine) / (x * cosine + y * sine)
    return angle


class FormCodec:
    """Reads and writes a form, with the limits that the kernels have for data of `dtype`."""

    def __init__(self, form: Form, dtype: torch.dtype) -> None:
        self.form = form
        self._limits = form.limits(dtype == torch.float64)
        self._radians = math.pi / 180 if form.degrees else 1.0
        self._decode, self._encode = {
            Family.quaternion: (self._from_quaternion, self._to_quaternion),
            Family.rotvec: (self._from_rotvec, self._to_rotvec),
            Family.euler: (self._from_euler, self._to_euler),
            Family.matrix: (self._from_matrix, self._to_matrix),
        }[form.family]

    def decode(self, values: Tensor) -> Quaternion:
        return self._decode(_picked(values, self.form.places))

    def encode(self, q: Quaternion) -> Tensor:
        return _placed(self._encode(q), self.form.places)

    def _of_half(self, angle: Tensor) -> tuple[Tensor, Tensor]:
        sine, cosine = sine_cosine(angle * exact(self._radians / 2, angle))
        return sine, _nan_unless(angle.abs() <= self._limits.largest_angle, cosine)

    def _written(self, angle: Tensor, half_turns: float) -> Tensor:
        """In the form's unit, and so far inside its range that rounding leaves it there."""
        most = exact(self._limits.half_turn * half_turns, angle)
        angle = angle / exact(self._radians, angle)
        return angle + (clamp(angle, -most, most) - angle).detach()

    def _from_quaternion(self, values: Tensor) -> Quaternion:
        unit = _unit(values)
        return Quaternion(unit[..., :3], unit[..., 3:])

    def _to_quaternion(self, q: Quaternion) -> Tensor:
        unit = _unit(_joined(*q))
        return torch.where(q.w < 0, -unit, unit)

    def _from_rotvec(self, v: Tensor) -> Quaternion:
        length = _length(v)
        sine, cosine = self._of_half(length)
        return Quaternion(v * (sine / length), cosine)

    def _to_rotvec(self, q: Quaternion) -> Tensor:
        sine = _length(q.v)
        v = q.v * (self._written(2 * _angle_of(sine, q.w.abs()), 1) / sine)
        return torch.where(q.w < 0, -v, v)

    def _from_euler(self, angles: Tensor) -> Quaternion:
        (sa, sb, sc), (ca, cb, cc) = (half.split(1, -1) for half in self._of_half(angles))
        turned = -sb if self.form.is_odd else sb
        own = _joined(
            sa * cb * cc + ca * turned * sc,
            ca * sb * cc - sa * cb * (-sc if self.form.is_odd else sc),
            ca * cb * sc + sa * turned * cc,
        )
        return Quaternion(_placed(own, self.form.axes), ca * cb * cc - sa * turned * sc)

    def _to_euler(self, q: Quaternion) -> Tensor:
        """From two complex numbers, as in the kernels. At gimbal lock one of them vanishes."""
        x, y, z = _picked(q.v, self.form.axes).split(1, -1)
        y = -y if self.form.is_odd else y
        plus, minus = _joined(q.w + y, x + z), _joined(q.w - y, x - z)
        sizes = _dot(plus, plus), _dot(minus, minus)
        no_plus, no_minus = (size < self._limits.lock**2 / 2 for size in sizes)

        def mirrored(n: Tensor) -> Tensor:
            return _joined(n[..., :1], -n[..., 1:]) if self.form.is_extrinsic else n

        a, b = torch.where(no_plus, mirrored(minus), plus).split(1, -1)
        c, d = torch.where(no_minus, mirrored(plus), minus).split(1, -1)
        sine = (sizes[1] - sizes[0] if self.form.is_odd else sizes[0] - sizes[1]) / 2
        cosine = torch.where(no_plus | no_minus, 0.0, _length(plus) * _length(minus))
        angles = _angle_of(
            _joined(b * c + a * d, b * c - a * d, sine),
            _joined(a * c - b * d, a * c + b * d, cosine),
        )
        outer, middle = self._written(angles[..., :2], 1), self._written(angles[..., 2:], 0.5)
        return _joined(outer[..., :1], middle, outer[..., 1:])

    def _from_matrix(self, values: Tensor) -> Quaternion:
        x = _unit(values[..., :3])
        normal = cross(x, _unit(values[..., 3:6]))
        area = _dot(normal, normal)
        z = normal / area.sqrt()
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (v.split(1, -1) for v in (x, cross(z, x), z))
        # Each row is the quaternion times four of one component. The largest is the most exact.
        rows = [
            (1 + xx - yy - zz, xy + yx, xz + zx, yz - zy),
            (xy + yx, 1 - xx + yy - zz, yz + zy, zx - xz),
            (xz + zx, yz + zy, 1 - xx - yy + zz, xy - yx),
            (yz - zy, zx - xz, xy - yx, 1 + xx + yy + zz),
        ]
        by_x, by_y, by_z, by_w = (_joined(*row) for row in rows)
        best = torch.where(
            zz < 0, torch.where(xx > yy, by_x, by_y), torch.where(xx + yy < 0, by_z, by_w)
        )
        v, w = self._from_quaternion(best)
        w = -w if self.form.is_transposed else w
        return Quaternion(v, _nan_unless(area > self._limits.parallel**2, w))

    def _to_matrix(self, q: Quaternion) -> Tensor:
        v, w = self._from_quaternion(_joined(*q))
        x, y, z = v.split(1, -1)
        w = -w if self.form.is_transposed else w
        halves = [
            (0.5 - y * y - z * z, x * y + z * w, x * z - y * w),
            (x * y - z * w, 0.5 - x * x - z * z, y * z + x * w),
            (x * z + y * w, y * z - x * w, 0.5 - x * x - y * y),
        ]
        return 2 * _joined(*(value for axis in halves[: self.form.width // 3] for value in axis))
