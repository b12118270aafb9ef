"""Joints are matched by name: between pooled datasets, and between the actions and the state."""

import json

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write_lerobot, write_modality
from reference import assert_equal

held_or_streamed = pytest.mark.parametrize("memory", [None, 200], ids=["held", "streamed"])


def dataset(root, row, names=None, state_row=None, state_names=None, **info):
    episodes = sf.Episodes([row] * 4, [state_row or row] * 4, [0, 2, 4])
    write_lerobot(root, episodes, names=names, state_names=state_names or names)
    file = root / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | info))
    return root


@held_or_streamed
@pytest.mark.parametrize(
    "names",
    [["tilt", "pan"], {"motors": ["main_tilt", "main_pan"]}, [["tilt.pos", "pan.pos"]]],
    ids=str,
)
def test_pooled_joints_take_the_order_of_the_first_dataset(tmp_path, memory, names):
    first = dataset(tmp_path / "z", [1, 101], ["main_pan", "main_tilt"])
    second = dataset(tmp_path / "a", [101, 1], names)
    stats = sf.compute_stats([first, second], memory=memory)
    assert [stats[role].max.tolist() for role in ("actions", "state")] == [[1, 101]] * 2
    episodes = sf.read_episodes([first, second])
    assert_equal(episodes.actions, [[1, 101]] * 8)
    assert_equal(episodes.dataset_index, [1, 1, 0, 0])


def test_a_dataset_without_names_leaves_the_order_to_the_next(tmp_path):
    dataset(tmp_path / "a", [1, 101])
    dataset(tmp_path / "b", [1, 101], ["pan", "tilt"])
    dataset(tmp_path / "c", [101, 1], ["tilt", "pan"])
    assert_equal(sf.read_episodes(tmp_path).state, [[1, 101]] * 12)


def test_joint_groups_in_another_order(tmp_path):
    counted = ["motor_0", "motor_1", "motor_2"]
    write_modality(dataset(tmp_path / "a", [1, 2, 9], counted), {"arm": (0, 2), "hand": (2, 3)})
    write_modality(dataset(tmp_path / "b", [9, 1, 2], counted), {"hand": (0, 1), "arm": (1, 3)})
    assert_equal(sf.read_episodes(tmp_path).actions, [[1, 2, 9]] * 8)
    picked = sf.read_episodes(tmp_path, actions=["action/hand", "action/arm"], state="state/arm")
    assert (picked.actions.tolist(), picked.state.tolist()) == ([[9, 1, 2]] * 8, [[1, 2]] * 8)
    write_modality(tmp_path / "b", {"leg": (0, 1), "arm": (1, 3)})
    with pytest.raises(sf.DataError, match="other_joints"):
        sf.read_episodes(tmp_path)


def test_other_joints_are_refused(tmp_path):
    dataset(tmp_path / "a", [1, 3], ["pan", "tilt"])
    dataset(tmp_path / "b", [3, 5], ["pan", "roll"])
    with pytest.raises(sf.DataError, match=r"/b has the actions pan, roll, and .*/a has pan, tilt"):
        sf.compute_stats(tmp_path)
    assert_equal(sf.compute_stats(tmp_path, accept="other_joints")["actions"].mean, [2, 4])


def test_other_rates_are_refused_where_steps_span_time(tmp_path):
    a, b, c = (dataset(tmp_path / str(fps), [1], fps=fps) for fps in (30, 29.97, 50))
    assert sf.compute_stats([a, b], horizon=2)["actions"].count == 16
    assert sf.compute_stats([a, c])["actions"].count == 8
    for source in ([a, c], sf.read_episodes([a, c])):
        for steps in ({"horizon": 2}, {"state_steps": [-1, 0]}):
            with pytest.raises(
                sf.DataError, match=r"50 fps.*one rate with fps.*for each.*other_fps"
            ):
                sf.Recipe(**steps).fit(source)
    assert sf.compute_stats([a, c], horizon=2, accept="other_fps")["actions"].count == 16


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"delta": [True, True]}, [0, 0]),
        ({"delta": ["pan.pos"]}, [0, 101]),
        ({"relative": [sf.Angle(0, period=360)]}, [0, 101]),
        ({"delta": [True, True], "state_index": [0, 1]}, [-100, 100]),
        ({"relative": [sf.Angle(0, period=360, state_at=0)]}, [-100, 101]),
    ],
)
def test_an_action_is_relative_to_its_namesake(tmp_path, options, expected):
    data = dataset(tmp_path, [1, 101], ["pan.pos", "tilt.pos"], [101, 1], ["main_tilt", "main_pan"])
    recipe = sf.Recipe(mode="identity", accept=["delta"], **options).fit(data)
    assert_equal(recipe.stats["actions"].mean, expected)
    assert_equal(recipe.decode_actions(np.float32([expected]), np.float32([101, 1])), [[1, 101]])


def test_a_chunker_pairs_by_name_and_a_normalizer_does_not_forget_it(tmp_path):
    episodes = sf.read_episodes(dataset(tmp_path, [2, 103], ["a", "b"], [101, 1], ["b", "a"]))
    options = {"delta": [True, True], "accept": ["delta"]}
    assert_equal(sf.Chunker(episodes, 1, **options)([0])["actions"], [[[1, 2]]])
    normalizer = sf.Normalizer(sf.compute_stats(episodes, **options)["actions"])
    sf.Chunker(episodes, 1, actions=normalizer, **options)
    undo = {"state": episodes.state[0], "delta": [True, True]}
    with pytest.raises(sf.DataError, match=r"made with state_index=\[1, 0\]"):
        normalizer.unnormalize(np.zeros(2), **undo)
    assert_equal(normalizer.unnormalize(np.zeros(2), **undo, state_index=[1, 0]), [2, 103])


def test_a_pose_whose_state_is_in_another_order_is_refused(tmp_path):
    names = ["x", "y", "z", "qw", "qx", "qy", "qz"]
    row = [0, 0, 0, 1, 0, 0, 0]
    data = dataset(tmp_path, row, names, row, [*names[:3], *names[4:], "qw"])
    with pytest.raises(sf.DataError, match=r"'qw' in column 6, not in 3.*state_rotation"):
        sf.compute_stats(data, relative=[sf.Pose(0, "quat_wxyz")])
