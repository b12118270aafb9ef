import collections
import pickle

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes
from reference import assert_equal
from stepform.corpus import PickleCorpus, Summary
from stepform.corpus._unpickle import load_plain


def dump(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_and_arrays_load(tmp_path, protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid.transpose(1, 0, 2), grid[::-1, 1], grid[:0], grid > 3]
    arrays += [grid.astype(">i2"), np.array(1.5), np.float16(2), np.bool_(True)]
    plain = [None, "é", b"", b"\xff", bytearray(b"a"), {1}, frozenset([2]), 2**70]
    value = {"arrays": (arrays, arrays), "plain": collections.OrderedDict(a=plain)}
    loaded = load_plain(dump(tmp_path / "a.pkl", value, protocol), "a.pkl")
    assert loaded["plain"] == value["plain"]
    for ours, theirs in zip(loaded["arrays"][1], arrays, strict=True):
        assert type(ours) is type(theirs)
        assert_equal(ours, theirs)


@pytest.mark.parametrize(
    "names", [(b"numpy._core.", b"numpy.core."), (b"numpy.core.", b"numpy._core.")]
)
def test_pickles_of_numpy_1_and_2(tmp_path, names):
    contents = pickle.dumps({"action": np.ones((2, 3))}, 2).replace(*names)
    assert names[1] in contents
    (tmp_path / "a.pkl").write_bytes(contents)
    assert sf.read_episodes(tmp_path).actions.shape == (2, 3)


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_anything_else_is_refused_by_name_and_never_called(tmp_path):
    for value, name in [
        (collections.Counter("ab"), "collections.Counter"),
        (Calls(open, (str(tmp_path / "called"), "w")), "io.open"),
        (np.array([{}]), "an array of dtype 'O8'"),
        (np.zeros(1, "i4,f4"), "an array of dtype 'V8'"),
        (Calls(np.ndarray, ((1,), "O", b"\0" * 8)), "a call of numpy.ndarray"),
    ]:
        with pytest.raises(sf.DataError, match=rf"a\.pkl: refused to load _?{name}"):
            sf.read_episodes(dump(tmp_path / "a.pkl", [{"action": [1], "extra": value}]))
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize("layout", ["frames", "episodes", "arrays"])
def test_each_layout_gives_the_same_episodes(tmp_path, device, layout):
    episodes = random_episodes()
    numbers = np.repeat(np.arange(4), np.diff(episodes.offsets))
    actions, state = episodes.actions, episodes.state
    contents = {
        "frames": [
            {"action": a.tolist(), "observation": {"state": s, "task": "wipe"}, "episode_index": n}
            for a, s, n in zip(actions, state, numbers, strict=True)
        ],
        "episodes": [
            {"actions": actions[numbers == n], "state": state[numbers == n]} for n in range(4)
        ],
        "arrays": {
            "action": np.float64(actions),
            "state": state.astype(">f4"),
            "episode_index": numbers,
        },
    }[layout]
    read = sf.read_episodes(dump(tmp_path / "a.pkl", contents), device=device)
    for name in ("actions", "state", "offsets"):
        assert_equal(getattr(read, name), getattr(episodes, name))


@pytest.mark.parametrize("memory", [None, "300"])
def test_episodes_are_numbered_across_files(tmp_path, memory):
    for name, values in (("a", [0, 1]), ("b", [2]), ("c", [3, 4, 5])):
        dump(tmp_path / f"{name}.pkl", [{"action": np.full((2, 1), value)} for value in values])
    stats = sf.compute_stats(tmp_path, episodes=[1, 4, 5], memory=memory)["actions"]
    assert (stats.min, stats.max, stats.count) == (1, 5, 6)


def test_scalar_columns_per_episode(tmp_path):
    dump(tmp_path / "a.pkl", [{"UP": [1, 0, 1], "A": [0, 0, 1]}, {"UP": [1], "A": [1]}])
    assert_equal(sf.read_episodes(tmp_path, actions=["UP", "A"]).offsets, [0, 3, 4])
    assert_equal(
        sf.read_episodes(PickleCorpus(tmp_path, layout="episodes"), actions="UP").offsets, [0, 3, 4]
    )


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (
            [{"action": [1, 2]}, {"action": [1]}],
            r"'action', row 1: the shape is \(1,\), after \(2,\)",
        ),
        ([{"action": [1]}, {"other": 1}], "'action', row 1: a value is missing"),
        ([{"action": [1]}, 7], "record 1: this is a int"),
        ({"action": np.ones((3, 2)), "state": np.ones((5, 2))}, "the columns differ in length"),
        ("text", "this holds a str"),
    ],
)
def test_bad_contents_are_named(tmp_path, contents, message):
    with pytest.raises(sf.DataError, match=rf"a\.pkl.*{message}"):
        sf.read_episodes(dump(tmp_path / "a.pkl", contents))


def test_cut_and_appended_pickles(tmp_path):
    contents = pickle.dumps([{"action": np.ones(3)}])
    for damaged, message in (
        (contents[:-9], "cannot be read as a pickle"),
        (2 * contents, "several pickles"),
    ):
        (tmp_path / "a.pkl").write_bytes(damaged)
        with pytest.raises(sf.DataError, match=message):
            sf.read_episodes(tmp_path)


def test_read_records(tmp_path, caplog):
    dump(tmp_path / "a.pkl", [{"id": 1, "reward": 1}, {"id": 2}, {"id": 3, "reward": 0}])
    dump(tmp_path / "b.pkl", {"id": 4})
    dump(tmp_path / "c.pkl", [{"id": 5, "reward": 2}])
    records = sf.read_records(
        tmp_path, required=["reward"], keep=lambda record: record["reward"] > 0
    )
    assert list(records) == [{"id": 1, "reward": 1}, {"id": 5, "reward": 2}]
    reason = f"{tmp_path / 'b.pkl'}: this is not a list of dicts"
    assert records.summary == Summary(2, 2, 1, 1, {str(tmp_path / "b.pkl"): reason})
    assert reason in caplog.text


def test_real_pickles(real_data):
    folder = real_data / "data/pickle"
    hopper = sf.read_episodes(folder / "expert_data_Hopper-v4.pkl", state="observation")
    assert (hopper.actions.shape, hopper.state_width, hopper.num_episodes) == ((2000, 3), 11, 2)
    first = next(sf.read_records(folder / "expert_data_Hopper-v4.pkl"))
    assert_equal(hopper.actions[:1000], first["action"])
    with pytest.raises(sf.DataError, match=r"refused to load tfx\.canonical\.CanonicalTransform"):
        sf.read_episodes(folder / "demos_seeds_01.p")
    with pytest.raises(
        sf.DataError, match="no column 'action' or 'actions'; the columns are full_image"
    ):
        sf.read_episodes(folder / "sample_libero_spatial_observation.pkl")


@pytest.mark.parametrize("row", [(), (2,)])
def test_the_state_after_the_last_action_is_left_out(tmp_path, row):
    records = [{"action": np.ones((n, *row)), "state": np.arange(n + 1)} for n in (3, 2)]
    assert_equal(sf.read_episodes(dump(tmp_path / "a.pkl", records)).state[:, 0], [0, 1, 2, 0, 1])


@pytest.mark.parametrize(
    ("record", "count", "frames"),
    [
        ({"action": np.ones(50)}, 3, 3),
        ({"action": np.ones((1, 7))}, 3, 3),
        ({"action": np.ones(30), "state": np.ones((31, 1))}, 40, 40),
        ({"action": np.ones(7), "state": np.ones(7)}, None, 7),
    ],
)
def test_an_ambiguous_pickle_is_refused(tmp_path, record, count, frames):
    path = dump(tmp_path / "a.pkl", [record] * count if count else record)
    with pytest.raises(sf.DataError, match=r"a\.pkl: .*a frame or an episode.*layout="):
        sf.read_episodes(path)
    assert sf.read_episodes(path, accept=["episodes"]).num_frames == frames
    assert sf.read_episodes(PickleCorpus(path, layout="frames")).num_frames == (count or 1)
    assert sf.read_episodes(PickleCorpus(path, layout="episodes")).num_episodes == (count or 1)


def test_arrays_of_stacked_episodes_are_not_frames(tmp_path):
    arrays = {"action": np.ones((60, 50, 3)), "state": np.ones((60, 51, 2))}
    with pytest.raises(sf.DataError, match="each row seems to be an episode"):
        sf.read_episodes(dump(tmp_path / "a.pkl", arrays))
    numbered = dump(tmp_path / "a.pkl", arrays | {"frame_index": np.arange(60)})
    assert sf.read_episodes(numbered).actions.shape == (60, 150)


def test_a_chunk_ends_where_a_record_is_dropped(tmp_path):
    class Complete(PickleCorpus):
        required = ("action",)

    path = dump(tmp_path / "a.pkl", [{"action": a} for a in (0, 1, None, 50, 51)])
    assert_equal(sf.read_episodes(Complete(path)).offsets, [0, 2, 4])


def test_files_go_in_the_order_of_their_numbers(tmp_path):
    for number in (1, 2, 10):
        dump(tmp_path / f"ep_{number}.pkl", {"action": np.full((1, 1), number)})
    assert_equal(sf.read_episodes(tmp_path).actions[:, 0], [1, 2, 10])
    assert sf.read_episodes(tmp_path, episodes=[2]).actions == 2
