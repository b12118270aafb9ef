"""Poses and angles, written plainly with SciPy in float64."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

import stepform as sf

ORDERS = ["".join(axes) for axes in itertools.permutations("xyz")]
EULERS = [f"euler_{order}" for order in ORDERS + [order.upper() for order in ORDERS]]
WIDTHS = dict.fromkeys([*EULERS, "rotvec"], 3) | {"quat_xyzw": 4, "quat_wxyz": 4, "matrix": 9}
WIDTHS |= dict.fromkeys(["rot6d_rows", "rot6d_cols", "rot6d_interleaved"], 6)
FORMS = list(WIDTHS)
FRAMES = ["body", "world", "mixed", "absolute"]


def read(values, form, degrees=False):
    values = np.array(values, np.float64).reshape(-1, WIDTHS[form])
    if form.startswith("euler"):
        return Rotation.from_euler(form[6:], values, degrees)
    if form == "rotvec":
        return Rotation.from_rotvec(values, degrees)
    if form.startswith("quat"):
        return Rotation.from_quat(np.roll(values, -(form == "quat_wxyz"), axis=1))
    a, b = (values[:, ::2], values[:, 1::2]) if "inter" in form else (values[:, :3], values[:, 3:6])
    a = a / np.linalg.norm(a, axis=1, keepdims=True)
    b = b - a * (a * b).sum(axis=1, keepdims=True)
    b = b / np.linalg.norm(b, axis=1, keepdims=True)
    axis = 1 if form in ("rot6d_rows", "matrix") else 2
    return Rotation.from_matrix(np.stack([a, b, np.cross(a, b)], axis))


def written(rotation, form, degrees=False):
    if form.startswith("euler"):
        return rotation.as_euler(form[6:], degrees)
    if form == "rotvec":
        return rotation.as_rotvec(degrees)
    if form.startswith("quat"):
        return np.roll(rotation.as_quat(canonical=True), form == "quat_wxyz", axis=1)
    matrix = rotation.as_matrix()
    parts = {"rot6d_rows": matrix[:, :2], "rot6d_interleaved": matrix[:, :, :2], "matrix": matrix}
    return parts.get(form, matrix[:, :, :2].swapaxes(1, 2)).reshape(len(matrix), -1)


def hard_rotations(random, form, count):
    """Random ones, and those at and near no rotation, half turns and the form's gimbal lock."""
    axes = Rotation.random(count, random).apply([1, 0, 0])
    axes[::3] = np.eye(3)[random.integers(3, size=len(axes[::3]))]
    nudges = random.choice([0, 0, 1e-7, -1e-5, 1e-3], (count, 1))
    locked = random.uniform(-np.pi, np.pi, (count, 3))
    locked[:, 1:2] = random.choice([-1, 1], (count, 1)) * np.pi / 2 + nudges
    return Rotation.concatenate(
        [
            Rotation.random(count, random),
            Rotation.from_rotvec(axes * nudges),
            Rotation.from_rotvec(axes * (np.pi + nudges)),
            Rotation.from_euler(form[6:] if form.startswith("euler") else "xyz", locked),
        ]
    )


def relative_pose(pose, actions, state):
    """The position and rotation that the model sees, for rows of actions and of their states."""
    position = np.float64(actions[:, pose.at : pose.at + 3])
    rotation = read(
        actions[:, pose.at + 3 :][:, : WIDTHS[pose.rotation]], pose.rotation, pose.degrees
    )
    if pose.frame == "absolute":
        return position, rotation
    form = pose.state_rotation
    undone = read(state[:, pose.state_at + 3 :][:, : WIDTHS[form]], form, pose.degrees).inv()
    position = position - state[:, pose.state_at : pose.state_at + 3]
    return (
        undone.apply(position) if pose.frame == "body" else position,
        rotation * undone if pose.frame == "world" else undone * rotation,
    )


def assert_pose(values, form, degrees, position, rotation, magnitude=0):
    """Within the documented bounds."""
    assert (read(values[:, 3:], form, degrees) * rotation.inv()).magnitude().max() <= 3e-6
    bound = 3e-6 * np.maximum(np.maximum(1, np.linalg.norm(position, axis=1)), magnitude)
    assert (np.linalg.norm(values[:, :3] - position, axis=1) <= bound).all()


def two_arms(random, lengths=(70, 3, 50)):
    """Rows of an Euler pose, a gripper, a quaternion pose, a gripper, and a joint."""
    frames = sum(lengths)

    def rows():
        arms = [
            written(Rotation.random(frames, random), form) for form in ("euler_xyz", "quat_wxyz")
        ]
        first, second, rest = (random.normal(size=(frames, width)) for width in (3, 4, 1))
        return np.hstack(
            [first, arms[0], second, arms[1], rest, random.uniform(-3, 3, (frames, 1))]
        )

    return sf.Episodes(rows(), rows(), np.cumsum([0, *lengths]))
