"""Where recorded values contradict what a pose or an angle was declared to be."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepform._messages import ranges, setting
from stepform._relative import POSITION_WIDTH, Angle, Pose, Relative

# No recording of a rotation in radians comes near this, and most in degrees pass it.
_MOST_RADIANS = 4 * math.pi
# A joint may wind up, so one angle gets more room.
_MOST_JOINT_RADIANS = 90
_MOST_OFF_UNIT = 0.1
_MOST_ODD_SHARE = 0.01
# The vectors of each form that have length 1, as places among its values.
_UNIT_VECTORS = {
    "quat": ([0, 1, 2, 3],),
    "rot6d_interleaved": ([0, 2, 4], [1, 3, 5]),
    "rot6d": ([0, 1, 2], [3, 4, 5]),
    "matrix": ([0, 1, 2], [3, 4, 5], [6, 7, 8]),
}


def doubts(
    relative: Relative, actions: NDArray[np.float32], state: NDArray[np.float32] | None
) -> Iterator[str]:
    """From a sample of the rows. Each item gives at most one."""
    for item in relative:
        first = POSITION_WIDTH * isinstance(item, Pose)
        sides = (
            ("actions", actions, item._span[first:]),
            ("state", state, item._state_span[first:]),
        )
        for role, rows, span in sides:
            if rows is None or not span:
                continue
            values = np.float64(1) * rows[:, span.start : span.stop]
            values = values[np.isfinite(values).all(axis=1) & values.any(axis=1)]  # Not blank rows.
            if values.size and (doubt := _doubt(item, role, values)):
                where = f"columns {ranges(span)} of the {role}"
                yield f"{setting('relative', (item,))}: {where} {doubt}"
                break


def _doubt(item: Pose | Angle, role: str, values: NDArray[np.float64]) -> str | None:
    largest = np.abs(values).max()
    # Angles that stay within a turn in radians, and come close to half of one.
    are_radians = 3 < largest < 2.01 * math.pi
    if isinstance(item, Angle):
        if math.isclose(item.period, 2 * math.pi) and largest > _MOST_JOINT_RADIANS:
            return f"reach {largest:.4g}, which is odd for radians: add period=360"
        is_odd = item.period == 360 and are_radians
        return f"reach only {largest:.4g}, as radians do: leave out period" if is_odd else None
    form = item.rotation if role == "actions" else str(item.state_rotation)
    vectors = next((v for name, v in _UNIT_VECTORS.items() if form.startswith(name)), None)
    if vectors is None:
        if not item.degrees and largest > _MOST_RADIANS:
            return f"reach {largest:.4g}, which is odd for radians: add degrees"
        is_odd = item.degrees and are_radians
        return f"reach only {largest:.4g}, as radians do: leave out degrees" if is_odd else None
    lengths = np.stack([np.linalg.norm(values[:, places], axis=1) for places in vectors])
    if (np.abs(lengths - 1) > _MOST_OFF_UNIT).any(axis=0).mean() <= _MOST_ODD_SHARE:
        return None
    return (
        f"have lengths from {lengths.min():.3g} to {lengths.max():.3g}, where {form} has 1: "
        "check the pose's first column and its form"
    )
