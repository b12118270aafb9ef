"""Every real dataset fits, trains and serves with the options that suit it, and accepts nothing."""

import numpy as np
import pytest

import stepform as sf


def franka(*columns):
    return {
        role: [f"{prefix}.{column}" for column in columns]
        for role, prefix in (("actions", "action"), ("state", "state"))
    }


EULER, QUATERNION = (franka("eef_position", name) for name in ("eef_rotation", "eef_quaternion"))
XARM = {"state": "TCPPose"}
ISAAC = {"state": "obs/eef_pos"}
SUITED = [
    ("lerobot/g1", {"delta": [True] * 26}),
    ("lerobot/gr1", {"delta": [True] * 44}),
    ("lerobot/franka", {}),
    ("lerobot/franka", franka("joints", "gripper_width", "eef_position") | {"delta": [True] * 16}),
    ("lerobot/franka", franka("eef_rotation_frankaX") | {"delta": [True] * 3}),
    ("lerobot/franka", EULER | {"relative": [sf.Pose(0, "euler_xyz", to="rot6d_rows")]}),
    ("lerobot/franka", EULER | {"delta": [True] * 3, "relative": [sf.Angle(3), sf.Angle(4)]}),
    ("lerobot/franka", QUATERNION | {"relative": [sf.Pose(0, "quat_wxyz")]}),
    ("zarr/xarm.zarr", XARM | {"relative": [sf.Pose(0, "euler_xyz", degrees=True)]}),
    ("zarr/xarm.zarr", XARM | {"delta": [True] * 3, "relative": [sf.Angle(3, period=360)]}),
    ("hdf5/isaac_lab.hdf5", ISAAC),
    ("hdf5/flat.hdf5", {}),
    ("hdf5/maniskill.h5", {}),
    ("rlds/bridge", {}),
    ("pickle/expert_data_Hopper-v4.pkl", {"state": "observation"}),
]


@pytest.fixture
def data(real_data, name):
    pytest.importorskip({"hdf5": "h5py", "zarr": "zarr"}.get(name[:4], "pyarrow"))
    return real_data / "data" / name


@pytest.mark.parametrize(("name", "options"), SUITED)
def test_it_fits_trains_and_serves(data, options, tmp_path):
    sf.Recipe(horizon=8, mode="quantile", per_timestamp=True, **options).fit(data).save(tmp_path)
    recipe = sf.load_recipe(tmp_path)
    assert not recipe.accept
    chunker = recipe.chunker(data)
    state = chunker.episodes.state
    assert sf.check_stats(chunker.episodes, recipe).fits
    for batch in sf.ChunkLoader(chunker, batch_size=4096):
        assert np.abs(batch["actions"]).max() < 1000
        now = state[batch["frames"]]
        np.testing.assert_array_equal(recipe.encode_state(now), batch["state"])
        commands = recipe.decode_actions(batch["actions"], now)
        # A rotation may come back in other numbers, so of those only the positions are compared.
        plain = slice(3 if recipe.relative else None)
        stored = chunker.episodes.actions[batch["frames"]]
        np.testing.assert_allclose(
            commands[:, 0, plain], stored[:, plain], rtol=0, atol=1e-5 * np.abs(stored).max()
        )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lerobot/franka", EULER | {"delta": [True] * 6}, r"eef_rotation\[0\].*full turn"),
        ("lerobot/franka", QUATERNION | {"delta": [True] * 7}, "two quaternions"),
        ("lerobot/franka", EULER | {"relative": [sf.Pose(0, "euler_xyz", degrees=True)]}, "2π"),
        (
            "lerobot/franka",
            {"actions": "action.delta_joints", "state": "state.joints", "delta": [True]},
            "already",
        ),
        (
            "lerobot/franka",
            {"actions": "action.eef_position", "state": "state.joints", "delta": [True] * 3},
            "does not follow",
        ),
        (
            "lerobot/franka",
            {"actions": "action.joints", "state": "state.joints_velocity", "delta": [True] * 7},
            "does not follow",
        ),
        ("zarr/xarm.zarr", XARM | {"delta": [True] * 6}, "full turn of 360"),
        ("zarr/xarm.zarr", XARM | {"relative": [sf.Pose(0, "euler_xyz")]}, "add degrees"),
        ("zarr/xarm.zarr", XARM | {"relative": [sf.Angle(3)]}, "add period=360"),
        ("hdf5/isaac_lab.hdf5", ISAAC | {"delta": [True] * 3}, "already"),
    ],
)
def test_options_that_do_not_suit_it_are_refused(data, options, message):
    with pytest.raises(sf.DataError, match=message):
        sf.Recipe(horizon=8, **options).fit(data)


@pytest.mark.parametrize("name", ["lerobot/g1"])
def test_each_single_episode_fits_and_no_swapped_arms_do(data):
    episodes = sf.read_episodes(data)
    arms = {"horizon": 2, "delta": [True] * 14}
    for rows in map(slice, episodes.offsets, episodes.offsets[1:]):
        sf.Chunker(sf.Episodes(episodes.actions[rows], episodes.state[rows]), 2, delta=[True] * 26)
    swapped = sf.Episodes(episodes.actions, np.roll(episodes.state[:, :14], 7, axis=1))
    index = [*range(7, 14), *range(7)]
    with pytest.raises(sf.DataError, match=r"state_index=\[7, 8, 9, 10, 11, 12, 13, 0, 1, 2, 3, 4"):
        sf.Chunker(swapped, **arms)
    assert (
        abs(sf.compute_stats(swapped, state_index=index, **arms)["actions"].mean[:14]).max() < 0.1
    )
