"""Modules and hard inputs for the standalone form, each with a check of whatever ran it."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import stepform as sf
from poses import FORMS, FRAMES, WIDTHS, assert_pose, hard_rotations, read, written
from reference import assert_close, assert_equal
from stepform._arguments import CONVENTIONS, MODES
from stepform.nn import HoldLast, Normalize, Unnormalize

NOT_FINITE = [np.nan, np.inf, -np.inf]


class Tables(torch.nn.Module):
    """Each formula in both directions. Dimension 0 is a joint at 1000.12 +- 0.01, 1 is constant,
    2 is masked, and 3 has too little spread for every other normalizer."""

    def __init__(self, random, dtype=torch.float32, modes=MODES):
        super().__init__()
        spreads = np.array([0.01, 0, 1, 1e-4, 3]) * random.uniform(0.9, 1.1, (4, 5))
        middles = np.array([1000.12, -2, 1, 0.5, 0]) + spreads * random.normal(size=(4, 5))
        ends = {"mean": 0, "q01": -2, "q99": 2, "min": -3, "max": 3}
        fields = {name: middles + k * spreads for name, k in ends.items()} | {"std": spreads}
        stats = sf.NormStats(
            **{name: rows[0] for name, rows in fields.items()},
            **{f"per_timestamp_{name}": rows for name, rows in fields.items()},
        )
        mask = [True, True, False, True, True]
        options = [{"clip": 0.9, "min_spread": 1e-3}, {"per_timestamp": True}]
        normalizers = [
            sf.Normalizer(stats, mode, convention=convention, mask=mask, **options[(i + j) % 2])
            for i, mode in enumerate(modes)
            for j, convention in enumerate(CONVENTIONS)
        ]
        delta = {"delta": [False, True, False, True], "state_index": [0, 2, 0, 0]}
        self.hold = HoldLast(2)
        self.forwards = torch.nn.ModuleList(map(Normalize, normalizers))
        self.inverses = torch.nn.ModuleList(Unnormalize(n, **delta) for n in normalizers)

        x = middles[:3] + 3 * spreads[:3] * random.normal(size=(20, 3, 5))
        y, state = 2 * random.normal(size=(20, 3, 7)), random.normal(size=(20, 3))
        x[:3, 0] = y[:3, 0] = state[3:6] = np.reshape(NOT_FINITE, (3, 1))
        self.inputs = tuple(torch.tensor(values).to(dtype) for values in (x, y, state))

    def forward(self, x, y, state):
        normalized = [normalize(self.hold(x)) for normalize in self.forwards]
        return *normalized, *(unnormalize(y, state) for unnormalize in self.inverses)

    def check(self, outputs):
        """Against the kernels in float64, which other tests hold to the formulas."""
        exact = self(*(values.double() for values in self.inputs))
        for found, expected in zip(outputs, (values.numpy() for values in exact), strict=True):
            is_finite = np.isfinite(expected)
            assert_equal(found[~is_finite], expected[~is_finite])
            assert_close(found[is_finite], expected[is_finite])


def raw(random, rotation, form, degrees):
    """The rotations as a model might give them: not unit, not orthogonal, and turns too long."""
    values = written(rotation, form, degrees)
    scales = 10.0 ** random.choice([0, 0, 0.3, -1, -25, 25], (len(values), 2))
    turns = random.choice([0, 0, 0, -1, 1, 1000], (len(values), 1)) * (
        360 if degrees else 2 * np.pi
    )
    if form.startswith("quat"):
        return values * scales[:, :1] * random.choice([-1, 1], (len(values), 1))
    if form.startswith("euler"):
        return values + turns
    if form == "rotvec":
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        return values * (1 + turns / np.where(lengths > 0, lengths, np.inf))
    a, b = (values[:, ::2], values[:, 1::2]) if "inter" in form else (values[:, :3], values[:, 3:6])
    b += a * random.choice([0, 0, 0.2, -3, 1e4], (len(values), 1))
    a *= scales[:, :1]
    b *= scales[:, 1:]
    return values


def unreadable(form):
    """Four rows of a rotation that the kernels take for NaN."""
    rows = np.ones((4, WIDTHS[form]))
    rows[:3, 1] = NOT_FINITE
    rows[3] *= 0 if form.startswith("quat") else 1e17  # Too long, or parallel.
    return rows


def round_the_forms():
    """Poses in which each form is once the stored one, the model's and the state's."""
    return [
        {
            "rotation": form,
            "to": FORMS[(5 * place + 13) % len(FORMS)],
            "state_rotation": FORMS[(3 * place + 7) % len(FORMS)],
            "frame": FRAMES[place % 4],
            "degrees": place % 3 == 1,
        }
        for place, form in enumerate(FORMS)
    ]


class Poses(torch.nn.Module):
    """Rows of poses, each followed by a gripper, and then of an angle and a delta.

    Results are random, and at or near no rotation, half turns and gimbal lock. So are the model's
    own values, in further rows. The last eight rows have rotations that cannot be read.
    """

    def __init__(self, random, options, dtype=torch.float32, count=25):
        super().__init__()
        self.poses, y, state, at, state_at = [], [], [], 0, 0
        for given in options:
            pose = sf.Pose(at, state_at=state_at, **given)
            rows = self.rows_of(random, pose, count)
            self.poses.append(pose)
            y += [rows[0], random.normal(size=(len(rows[0]), 1))]
            state.append(rows[1])
            at, state_at = at + 4 + WIDTHS[pose.rotation], state_at + rows[1].shape[1]
        y = np.hstack([*y, random.normal(size=(len(y[0]), 2))])
        width = y.shape[1]
        self.unnormalize = Unnormalize(
            sf.NormStats(mean=np.zeros(width), std=np.ones(width)),
            convention="gr00t",  # It adds nothing to the std, so the hard values stay as they are.
            relative=[*self.poses, sf.Angle(at, state_at=2)],
            delta=[False] * (at + 1) + [True],
            state_index=[0] * (at + 1) + [1],
        )
        padded = np.pad(y, [(0, 0), (0, 3)], constant_values=np.nan)[:, None].repeat(2, 1)
        self.inputs = torch.tensor(padded).to(dtype), torch.tensor(np.hstack(state)).to(dtype)
        self.count = count

    @staticmethod
    def rows_of(random, pose, count):
        base = hard_rotations(random, pose.state_rotation, 2 * count)
        base = base[random.permutation(len(base))]
        wanted, back = hard_rotations(random, pose.rotation, count), base[: 4 * count].inv()
        seen = {"absolute": wanted, "world": wanted * back}.get(pose.frame, back * wanted)
        seen = Rotation.concatenate([seen, hard_rotations(random, pose.to, count)])
        y = raw(random, seen, pose.to, pose.degrees)
        state = raw(random, base, pose.state_rotation, pose.degrees)
        y = np.vstack([y, unreadable(pose.to), y[:4]])
        state = np.vstack([state, state[:4], unreadable(pose.state_rotation)])
        return [np.hstack([random.normal(size=(len(rows), 3)), rows]) for rows in (y, state)]

    def forward(self, y, state):
        return (self.unnormalize(y, state),)

    def check(self, outputs):
        (found,), kernels = outputs, self(*self.inputs)[0].numpy()
        assert found.dtype == kernels.dtype
        assert_equal(np.isnan(found), np.isnan(kernels))
        found, kernels = found[:, -1], kernels[:, -1]
        y, state = self.inputs[0][:-8, 0].numpy(), self.inputs[1][:-8].numpy()
        for pose in self.poses:
            own = slice(pose.at, pose.at + 3 + WIDTHS[pose.rotation])
            self.check_pose(pose, found[:-8, own], kernels[:-8, own], y, state)
            assert np.isnan(found[-8:-4, own][:, 3:]).all()
            assert_equal(found[:, own.stop], kernels[:, own.stop])
            y = y[:, 4 + WIDTHS[pose.to] :]
        assert_equal(found[:, -2:], kernels[:, -2:])

    def check_pose(self, pose, found, kernels, y, state):
        position = np.float64(y[:, :3])
        rotation = read(y[:, 3 : 3 + WIDTHS[pose.to]], pose.to, pose.degrees)
        if pose.frame != "absolute":
            state, form = state[:, pose.state_at :], pose.state_rotation
            base = read(state[:, 3 : 3 + WIDTHS[form]], form, pose.degrees)
            position = state[:, :3] + (base.apply(position) if pose.frame == "body" else position)
            rotation = rotation * base if pose.frame == "world" else base * rotation
        assert_pose(found, pose.rotation, pose.degrees, position, rotation)

        # Of the ways to write a rotation, it takes the kernels', wherever that does not jump.
        half_turn = 180 if pose.degrees else np.pi
        tolerance = (2e-5 if found.dtype == np.float32 else 1e-11) * half_turn
        np.testing.assert_allclose(found[: self.count], kernels[: self.count], 0, tolerance)
        if pose.rotation.startswith("euler"):
            assert (np.abs(np.float64(found[:, 3:])) <= half_turn * np.array([1, 0.5, 1])).all()
        if pose.rotation.startswith("quat"):
            assert (found[:, 3 + pose.rotation.index("w") - len("quat_")] >= 0).all()
