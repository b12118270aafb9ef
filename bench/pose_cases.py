"""A pose and a gripper: Euler angles in, `rot6d_rows` out, in the body frame.

The peers have each frame's rotation decoded beforehand, and stepform decodes as it goes.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import stepform as sf
import sweep
from gather_chunks_cases import EPISODE, FRAMES, Draws
from numpy_stats import Floats
from sweep import HORIZON
from timing import Call, Case

RELATIVE = [sf.Pose(0, "euler_xyz", to="rot6d_rows")]
MODEL_WIDTH = 10


def recording(frames: int, width: int = 7) -> sf.Episodes:
    """A random walk, whose state trails its actions."""
    steps = sweep.RANDOM.normal(0, 0.02, (frames // EPISODE, EPISODE, width))
    actions = sweep.RANDOM.uniform(-3, 3, (len(steps), 1, width)) + steps.cumsum(axis=1)
    state = (actions - steps).reshape(frames, width)
    return sf.Episodes(actions.reshape(frames, width), state, np.arange(0, frames + 1, EPISODE))


def _matrix_rows(x: Tensor, y: Tensor, z: Tensor, w: Tensor) -> list[list[Tensor]]:
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]


def _with_torch(episodes: sf.Episodes, table: Floats) -> Any:
    actions, state = (torch.as_tensor(rows) for rows in (episodes.actions, episodes.state))
    turns, state_turns = (
        sf.convert_rotation(r[:, 3:6], "euler_xyz", "quat_xyzw") for r in (actions, state)
    )
    decoded = torch.cat([actions[:, :3], turns, actions[:, 6:]], 1)
    centre, scale, offset = torch.from_numpy(table).to(actions.device)
    steps = torch.arange(HORIZON, device=actions.device)

    def formula(at: Tensor) -> Any:
        wanted, limit, now = (
            at[:, None] + steps,
            at[:, None] // EPISODE * EPISODE + EPISODE - 1,
            state[at],
        )
        *position, x, y, z, w, gripper = decoded[torch.minimum(wanted, limit)].unbind(-1)
        a, b, c, d = state_turns[at, None].unbind(-1)
        moved = [p - now[:, axis, None] for axis, p in enumerate(position)]
        axes = zip(*_matrix_rows(a, b, c, d), strict=True)
        local = [i * moved[0] + j * moved[1] + k * moved[2] for i, j, k in axes]
        first, second, _ = _matrix_rows(
            d * x - a * w - b * z + c * y,
            d * y - b * w - c * x + a * z,
            d * z - c * w - a * y + b * x,
            d * w + a * x + b * y + c * z,
        )
        chunks = torch.stack([*local, *first, *second, gripper], -1)
        return (chunks - centre) * scale + offset, now, wanted > limit

    return sweep.compiled(formula)


def _with_scipy(episodes: Any, table: Floats) -> Any:
    from scipy.spatial.transform import Rotation

    actions, state = np.asarray(episodes.actions), np.asarray(episodes.state)
    turns = Rotation.from_euler("xyz", actions[:, 3:6])
    undone = Rotation.from_euler("xyz", state[:, 3:6]).inv()

    def chunks(frames: Tensor) -> Any:
        at = frames.numpy()
        wanted, limit = (
            at[:, None] + np.arange(HORIZON),
            at[:, None] // EPISODE * EPISODE + EPISODE - 1,
        )
        rows, now, back = np.minimum(wanted, limit), state[at], undone[at]
        given, y = actions.take(rows, axis=0), np.empty((*rows.shape, MODEL_WIDTH), np.float32)
        y[..., :3] = (given[..., :3] - now[:, None, :3]) @ back.as_matrix().mT
        relative = back[np.arange(len(at)).repeat(HORIZON)] * turns[rows.ravel()]
        y[..., 3:9] = relative.as_matrix()[:, :2].reshape(*rows.shape, 6)
        y[..., 9] = given[..., 6]
        y -= table[0]
        y *= table[1]
        y += table[2]
        return y, now, wanted > limit

    return chunks


def chunks(device: str, batch: int) -> Case:
    frames = FRAMES if device == "cpu" else FRAMES * -(-sweep.COLD_BYTES // (FRAMES * 7 * 4))
    episodes, normalizer = recording(frames).to(device), sweep.make_normalizer(MODEL_WIDTH)
    chunker = sf.Chunker(episodes, HORIZON, relative=RELATIVE, actions=normalizer)
    table: Any = normalizer.table(MODEL_WIDTH)
    draw, fused = Draws(frames, batch, device), _with_torch(episodes, table)
    peers: dict[str, Call] = {"torch.compile": lambda: fused(draw())}
    if device == "cpu":
        with_scipy = _with_scipy(episodes, table)
        peers["SciPy"] = lambda: with_scipy(draw())
    source = torch.ones(batch, HORIZON, MODEL_WIDTH, device=device)
    return Case(
        "poses",
        {"chunks": batch},
        lambda: chunker(draw()),
        peers,
        {"copy": source.clone},
        draw.rewind,
        rounds=sweep.rounds(batch),
        replayed_calls=sweep.replayed_calls(source.nbytes),
    )


def statistics(device: str) -> Case:
    """It has no peer. Plain deltas of the same width say what the rotations cost."""
    poses, joints = (recording(200_000, width).to(device) for width in (7, MODEL_WIDTH))
    of = functools.partial(sf.compute_stats, horizon=HORIZON, device=device)
    plain = functools.partial(of, joints, delta=[True] * MODEL_WIDTH)
    return Case(
        "pose statistics",
        {},
        lambda: of(poses, relative=RELATIVE)["actions"].q99,
        {},
        {"plain deltas": plain},
        rounds=5,
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    for batch in (256,) if device == "cpu" else (256, 65536):
        yield chunks(device, batch)
    yield statistics(device)
