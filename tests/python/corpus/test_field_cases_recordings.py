"""HDF5 and Zarr as people really save them."""

import fcntl
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import stepform as sf
from recordings_on_disk import (
    HAS_ZARR_3,
    edit_metadata,
    h5py,
    pictures,
    write_hdf5,
    write_zarr,
    zarr,
    zipped,
)
from reference import assert_equal, assert_same_statistics

numcodecs = pytest.importorskip("numcodecs")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
held_or_streamed = pytest.mark.parametrize("memory", [None, 500], ids=["held", "streamed"])
ROWS = np.arange(1.0, 13).reshape(6, 2)
BUFFER = {"data/action": ROWS, "meta/episode_ends": [2, 6]}


@pytest.fixture
def hdf5(tmp_path):
    return lambda contents, **options: write_hdf5(tmp_path / "a.hdf5", contents, **options)


@pytest.fixture
def store(tmp_path):
    return lambda contents, **options: write_zarr(tmp_path / "a.zarr", BUFFER | contents, **options)


def refused(path, message, **options):
    with pytest.raises(sf.DataError, match=f"{path.name}.*{message}"):
        sf.read_episodes(path, **options)


# Values


@pytest.mark.parametrize("dtype", ["<f8", ">f8", ">f4", "<f2", ">i2", "u1", "?"])
@pytest.mark.parametrize("shape", [(12,), (6, 2), (2, 3, 2)], ids=str)
def test_any_numbers_in_any_shape(hdf5, store, dtype, shape):
    values = (ROWS - 1).reshape(shape).astype(dtype)
    ends = np.array([len(values)], ">u4")
    for path in (
        hdf5({"data/demo_0/actions": values[:1], "data/demo_1/actions": values[1:]}),
        store({"data/action": values, "meta/episode_ends": ends}),
    ):
        assert_equal(sf.read_episodes(path).actions, values.reshape(len(values), -1))


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_compression(hdf5, compression):
    path = hdf5({"action": ROWS}, compression=compression, shuffle=True, chunks=(4, 1))
    assert_equal(sf.read_episodes(path, actions="/action").actions, ROWS)


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (4, 1)},
        {"chunks": (4, 2), "order": "F"},
        {"chunks": (4, 2), "dimension_separator": "/"},
        {"chunks": (4, 2), "filters": [numcodecs.Delta("<f8")]},
        {"chunks": (9, 2)},
    ],
    ids=str,
)
def test_any_chunks(store, options):
    path = store({})
    options = options | ({"zarr_format": 2} if HAS_ZARR_3 else {})
    where = str(path / "data/action")
    zarr.open_array(where, mode="w", shape=ROWS.shape, dtype="<f8", **options)[:] = ROWS
    assert_equal(sf.read_episodes(path).actions, ROWS)
    assert_equal(sf.read_episodes(path, episodes=[1]).actions, ROWS[2:])


def test_a_filter_that_is_not_installed_is_no_bad_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (1,), "compression": 32767, "allow_unknown_filter": True}
        file.create_dataset("action", (1,), "f4", **options).id.write_direct_chunk((0,), b"1234")
    with pytest.raises(ImportError, match=r"filter 32767.*pip install hdf5plugin"):
        sf.read_episodes(tmp_path, skip_bad=True)


@pytest.mark.parametrize(
    "image", [pictures(6), np.zeros((6, 600), np.uint8), np.zeros((6, 32, 32))], ids=np.shape
)
def test_images_are_never_read(hdf5, image):
    path = hdf5({"actions": ROWS, "observations": image, "terminals": [0] * 6})
    assert sf.read_episodes(path).state is None
    refused(path, "'observations' holds images", state="observations")


@pytest.mark.parametrize("value", [[b"text"] * 6, 3.0, np.zeros((6, 0))], ids=np.shape)
def test_what_is_no_column(hdf5, value):
    refused(hdf5({"action": ROWS, "x": value}), "'x' (does not hold|has the shape)", state="x")


def test_other_columns_are_summarized_if_they_have_a_row_for_each_frame(hdf5, tmp_path):
    demo = {"actions": ROWS, "rewards": ROWS[:, 0], "initial_state/q": ROWS[:1], "rgb": pictures(6)}
    path = hdf5({f"data/demo_{n}/{name}": value for name, value in demo.items() for n in (0, 1)})
    sf.write_stats(path, tmp_path / "out", format="lerobot")
    stats = sf.load_stats(tmp_path / "out")
    assert (set(stats), stats["rewards"].mean) == ({"actions", "rewards"}, 6)


# Lengths and boundaries


@held_or_streamed
def test_a_state_with_one_more_row(hdf5, tmp_path, memory):
    demo = {"actions": ROWS[:5], "obs": ROWS}
    path = hdf5({f"data/demo_{n}/{name}": value for name, value in demo.items() for n in (0, 1)})
    stats = sf.compute_stats(path, state="obs", memory=memory)["state"]
    assert_equal(stats.max, ROWS[4])
    refused(path, "'data/demo_0/actions' has 5 rows, and .* has 6", actions="obs", state="actions")


@pytest.mark.parametrize("dtype", [bool, np.float32, ">i8"])
@pytest.mark.parametrize("shape", [(6,), (6, 1)], ids=str)
def test_terminals_of_any_type(hdf5, dtype, shape):
    flags = np.array([0, 1, 0, 1, 0, 0], dtype).reshape(shape)
    for name in ("terminals", "timeouts"):
        assert_equal(sf.read_episodes(hdf5({"actions": ROWS, name: flags})).offsets, [0, 2, 4, 6])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"terminals": [0, 0.99, 0, 0, 0, 1]}, "must be 0 or 1, but row 1 is 0.99"),
        ({"terminals": [0, np.nan, 0, 0, 0, 1]}, "row 1 is nan"),
        ({"terminals": [0, 1]}, "'actions' has 6 rows, and 'terminals' has 2"),
        ({"terminals": [0] * 6, "timeouts": [0] * 5}, "differ in length"),
        ({"terminals": np.zeros((6, 2))}, "one value in each row"),
    ],
)
def test_terminals_that_cannot_be_trusted(hdf5, flags, message):
    refused(hdf5({"actions": ROWS} | flags), message)


@pytest.mark.parametrize(
    ("other", "offsets"),
    [
        ({"terminals": [0, 1, 1, 0, 1, 1], "timeouts": [0, 0, 1, 0, 0, 1]}, [0, 3, 6]),
        ({"terminals": [1, 1, 0, 0, 0, 0], "timeouts": [0, 0, 1, 0, 0, 0]}, [0, 3, 6]),
        ({"terminals": [0, 0, 1, 1, 1, 1]}, [0, 6]),
        ({"dones": [0, 1, 1, 0, 0, 1]}, [0, 3, 6]),
        *(({flag: [0, 0, 1, 0, 0, 1]}, [0, 3, 6]) for flag in sf._core.END_COLUMNS),
        ({"terminated": [0, 1, 0, 0, 0, 0], "truncated": [0, 0, 0, 1, 0, 0]}, [0, 2, 4, 6]),
        ({"terminals": [0, 1, 0, 0, 0, 0], "truncated": [0, 0, 0, 1, 0, 0]}, [0, 2, 4, 6]),
        ({"is_first": [1, 0, 0, 1, 0, 0]}, [0, 3, 6]),
        ({"is_last": [0, 1, 1, 0, 0, 1]}, [0, 2, 3, 6]),
        ({"terminals": [0, 1, 0, 0, 0, 0], "is_first": [1, 0, 1, 0, 1, 0]}, [0, 2, 4, 6]),
        ({"episode_num": [0, 1, 1, 1, 1, 1]}, [0, 1, 6]),
        ({"eps": [6, 5, 4, 3, 2, 1]}, [0, 6]),
        ({"episode_index": [4, 4, 7, 7, 7, 7]}, [0, 2, 6]),
        ({"traj_id": [0, 0, 0, 0, 1, 1]}, [0, 4, 6]),
    ],
    ids=str,
)
def test_flags_and_numbers_divide_flat_arrays(hdf5, other, offsets):
    found = sf.read_episodes(path := hdf5({"actions": ROWS} | other))
    assert_equal(found.offsets, offsets)
    last = sf.read_episodes(path, episodes=found.episode_index[-1:])
    assert_equal(last.actions, ROWS[offsets[-2] :])
    streamed = sf.compute_stats(path, horizon=3, memory=2000)
    assert_same_statistics(streamed, sf.compute_stats(found, horizon=3))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"actions": np.zeros((2, 40, 1))}, r"\[2, 40, 1\].*layout"),
        ({"actions": np.zeros((3, 10, 7))}, r"\[3, 10, 7\].*layout"),
        ({"episode_start": [0, 0, 2, 2, 4, 4]}, "'episode_start' seems to tell episodes apart"),
        ({"episode_lengths": [3, 3]}, "'episode_lengths'"),
    ],
)
def test_boundaries_that_are_unclear_are_refused(hdf5, other, message):
    refused(path := hdf5({"actions": ROWS} | other), message)
    assert sf.read_episodes(path, accept=["episodes"]).num_episodes == 1


def test_mobile_alohas_base_is_joined_to_its_arms(hdf5, tmp_path):
    path = hdf5({"action": ROWS, "base_action": -ROWS, "observations/qpos": ROWS})
    assert_equal(sf.read_episodes(path).actions, np.hstack([ROWS, -ROWS]))
    assert_equal(sf.read_episodes(path, actions="action").actions, ROWS)
    assert sf.Recipe().fit(path).actions == ("action", "base_action")
    for name in ("0.hdf5", "b.hdf5"):
        fixed = write_hdf5(tmp_path / name, {"action": ROWS, "observations/qpos": ROWS})
        with pytest.raises(sf.DataError, match="no column 'base_action'"):
            sf.read_episodes([path, fixed])


def test_one_episode_may_say_that_it_is_done(hdf5):
    path = hdf5({"action": ROWS, "done": [0, 0, 0, 0, 1, 1], "episode_index": [4] * 6})
    assert sf.read_episodes(path).num_episodes == 1


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ([2, 7], "has 6 rows, but 'meta/episode_ends' ends at 7"),
        ([4, 2], "never fall.*entry 1 is 2"),
        ([2, 4], "holds the episodes' lengths"),
        ([-1, 6], "entry 0 is -1"),
        ([2.5, 6], "entry 0 is 2.5"),
        ([[0, 2], [2, 6]], "one value in each row"),
    ],
    ids=str,
)
def test_episode_ends_that_cannot_be_right(store, ends, message):
    refused(store({"meta/episode_ends": ends}), message)


@held_or_streamed
def test_episode_ends_that_stop_short(store, memory):
    refused(store({"meta/episode_ends": [0]}), "every row would be left out")
    refused(path := store({"meta/episode_ends": [2, 5]}), "has 6 rows, but .* ends at 5.*left out")
    stats = sf.compute_stats(path, memory=memory, accept=["episodes"])
    assert_equal(stats["actions"].max, ROWS[4])


def test_empty_episodes_keep_their_numbers(hdf5, store):
    demos = {
        "0/initial_state/q": [1],
        "1/actions": ROWS[:2],
        "2/actions": [],
        "3/actions": ROWS[2:],
    }
    for path in (
        store({"meta/episode_ends": [0.0, 2, 2, 6]}),
        hdf5({f"data/demo_{name}": value for name, value in demos.items()}),
    ):
        found = sf.read_episodes(path)
        assert_equal([found.episode_index, found.offsets[1:]], [[1, 3], [2, 6]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"data/demo_1/rewards": [1]}, "'data/demo_1' has no column 'actions', but rewards"),
        ({"data/demo_1/actions": ROWS.T}, r"'data/demo_1/actions' has rows of \[6\]"),
        ({"data/demo_00/actions": ROWS}, "2 groups in 'data' have the number 0"),
    ],
)
def test_demos_that_do_not_agree(hdf5, other, message):
    refused(hdf5({"data/demo_0/actions": ROWS} | other), message)


def test_a_pause_in_the_timestamps_ends_a_chunk(hdf5, store):
    times = [0, 1, 2, 50, 51, 52]
    buffer = store({"data/timestamp": times, "meta/episode_ends": [6]})
    assert_equal(sf.read_episodes(buffer).offsets, [0, 3, 6])
    demos = {f"data/demo_{n}/actions": ROWS for n in (0, 1)} | {"data/demo_0/timestamp": times}
    assert_equal(sf.read_episodes(hdf5(demos)).offsets, [0, 3, 6, 12])


def test_a_group_that_is_not_a_demo(hdf5):
    demos = {"data/demo_0/actions": ROWS, "data/env/gravity": [9.8]}
    assert sf.read_episodes(hdf5(demos)).num_episodes == 1
    refused(hdf5(demos | {"held_out/demo_1/actions": ROWS}), "'held_out' would be left out")
    path = hdf5(demos | {"data/demo_1_retry/actions": ROWS})
    refused(path, "'data/demo_1_retry' would be left out")
    assert sf.read_episodes(path, accept=["episodes"]).num_episodes == 1


def test_an_unknown_layout_lists_what_is_there(hdf5, store):
    path = hdf5({"run_0/actions": ROWS, "run_0/obs": ROWS, "run_0/loop": h5py.SoftLink("/")})
    refused(path, r"layout is unknown.*it holds run_0/actions \[6, 2\], run_0/obs")
    with pytest.raises(sf.DataError, match=r"layout is unknown.*it holds action \[6, 2\]"):
        sf.read_episodes(store({}) / "data")


# Files that are not whole


def test_an_array_that_was_never_filled(tmp_path):
    for chunks in (None, (2, 2)):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            array = file.create_dataset("action", (6, 2), "f4", chunks=chunks)
            array[: 2 if chunks else 0] = 1
        refused(tmp_path, "parts of 'action' were never stored")
        assert sf.read_episodes(tmp_path, accept=["incomplete"]).num_frames == 6


@held_or_streamed
def test_a_chunk_that_is_missing(store, memory):
    path = store({})
    (path / "data/action/1.0").unlink()
    with pytest.raises(sf.DataError, match="parts of 'data/action' were never stored"):
        sf.compute_stats(path, memory=memory)
    assert sf.compute_stats(path, memory=memory, accept=["incomplete"])["actions"].min[0] == 0


def test_format_3_leaves_out_chunks_of_fill_values(store):
    path = store({"data/state": ROWS}, version=3)
    (path / "data/action/c/1/0").unlink()
    assert_equal(sf.read_episodes(path).actions[4:], np.zeros((2, 2)))
    (path / "data/state/c/1/0").unlink()
    refused(path, "were never stored")


@pytest.mark.parametrize("codec", ["blosc", "zstd", "gzip", "lz4", None])
@pytest.mark.parametrize("left", [0, 10, -8])
def test_a_chunk_that_is_cut(store, random, codec, left):
    compressor = codec and numcodecs.get_codec({"id": codec})
    options = {"compressors" if HAS_ZARR_3 else "compressor": compressor}
    path = store({"data/action": random.random((6, 2))}, **options)
    chunk = path / "data/action/0.0"
    chunk.write_bytes(chunk.read_bytes()[:left])
    refused(path, "'data/action' cannot be decoded")


@pytest.mark.parametrize(("version", "metadata"), [(2, ".zarray"), (3, "zarr.json")])
def test_an_array_with_no_metadata(store, version, metadata):
    path = store({"data/state": ROWS}, version=version)
    (path / "data/state" / metadata).unlink()
    refused(path, "'data/state' has no .zarray")


def test_locked_and_read_only_files(hdf5):
    path = hdf5({"action": ROWS})
    with path.open("rb") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        refused(path, "another program has it open for writing")
    for options in ({"mode": "r+"}, {"locking": False}):
        with h5py.File(path, **options) as own:
            assert_equal(sf.read_episodes(path).actions, own["action"][:])
    path.chmod(0o444)
    assert_equal(sf.read_episodes(path).actions, ROWS)


def test_a_file_is_closed_after_an_error(hdf5):
    path = hdf5({"action": [np.nan], "x": [b""]})
    for state in (None, "x", "absent"):
        with pytest.raises(sf.DataError) as kept:
            sf.compute_stats(path, state=state)
        h5py.File(path, "r+").close()
        assert path.name in str(kept.value)


# Zips and shards


def test_a_zip_with_a_folder_inside(store, tmp_path):
    path = zipped(store({}), inside=True)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/a.zarr/._.zgroup", "")
    assert_equal(sf.read_episodes(shutil.copy(path, tmp_path / "download.zip")).actions, ROWS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.zarr/.zgroup", "{}")
    refused(path, r"several stores: a\.zarr/, b\.zarr/")


def test_shards(store):
    path = store({}, version=3)
    array = zarr.create_array(
        path / "data/action", data=ROWS, chunks=(2, 1), shards=(4, 2), overwrite=True
    )
    assert_equal(sf.read_episodes(path, episodes=[1]).actions, array[2:])


def test_format_3_needs_the_library_that_has_it(store, monkeypatch):
    path = store({})
    (path / "meta/episode_ends/zarr.json").write_text(
        '{"shape": [2], "data_type": "int64", "codecs": [],'
        ' "chunk_grid": {"configuration": {"chunk_shape": [2]}}}'
    )
    monkeypatch.setattr(zarr, "__version__", "2.18.3")
    with pytest.raises(ImportError, match=r"format 3.*pip install 'zarr>=3'"):
        sf.read_episodes(path, skip_bad=True)


# What is never followed or run


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


PICKLE = {"id": "pickle", "protocol": 2}


@pytest.mark.parametrize("array", ["data/state", "meta/episode_ends"])
@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "|O", "filters": [PICKLE], "compressor": None},
        {"filters": [PICKLE], "compressor": None},
        {"compressor": PICKLE},
    ],
    ids=["objects", "filter", "compressor"],
)
def test_a_pickle_is_never_decoded(store, tmp_path, array, fields):
    path = store({"data/state": ROWS[:, 0]})
    edit_metadata(path / array / ".zarray", **fields)
    (path / array / "0").write_bytes(pickle.dumps(MakesAFolder(tmp_path / "ran")))
    refused(path, f"'{array}' (has the codec 'pickle'|does not hold numbers)")
    if array == "data/state":
        sf.write_stats(path, tmp_path / "out", sf.Recipe(state=[]), format="lerobot")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_inside_a_shard_is_never_decoded(store):
    path = store({}, version=3)
    shard = {
        "name": "sharding_indexed",
        "configuration": {"codecs": [{"name": "numcodecs.pickle"}]},
    }
    edit_metadata(path / "data/action/zarr.json", codecs=[shard])
    refused(path, "has the codec 'pickle'")


def test_an_image_codec_that_is_not_installed(store, tmp_path):
    path = store({"data/camera0_rgb": pictures(6)})
    edit_metadata(path / "data/camera0_rgb/.zarray", compressor={"id": "imagecodecs_jpegxl"})
    sf.write_stats(path := zipped(path), tmp_path / "out", format="lerobot")
    assert set(sf.load_stats(tmp_path / "out")) == {"action"}
    refused(path, "holds images", state="camera0_rgb")


@pytest.fixture
def linked(tmp_path):
    other = write_hdf5(tmp_path / "other/b.h5", {"group/qpos": ROWS})
    (raw := tmp_path / "other/raw").write_bytes(ROWS.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["action"], file["inner/alias"] = ROWS, h5py.SoftLink("/action")
        file["inner/near"] = h5py.SoftLink("./alias")
        file["external"] = h5py.ExternalLink(other, "/group/qpos")
        file["observations"] = h5py.ExternalLink(other, "/group")
        file["soft"], file["through"] = h5py.SoftLink("/external"), h5py.SoftLink("observations")
        file["loop"], file["dangling"] = h5py.SoftLink("/loop"), h5py.SoftLink("/nothing")
        file.create_dataset("stored", ROWS.shape, "f8", external=[(raw, 0, ROWS.nbytes)])
        layout = h5py.VirtualLayout(ROWS.shape, "f8")
        layout[:] = h5py.VirtualSource(other, "group/qpos", ROWS.shape)
        file.create_virtual_dataset("virtual", layout)
        file["to_virtual"] = h5py.SoftLink("/virtual")
    return tmp_path / "a.h5"


@pytest.mark.parametrize(
    "state", [None, "external", "soft", "through/qpos", "stored", "virtual", "to_virtual"]
)
def test_links_to_other_files_are_not_followed(linked, state):
    refused(linked, "links to other files are not followed", state=state)


def test_links_within_the_file_are(linked, tmp_path):
    assert_equal(sf.read_episodes(linked, state="inner/near").state, ROWS)
    for state in ("loop", "dangling"):
        refused(linked, "broken link", state=state)
    refused(linked, "no column 'action/x'", state="action/x")
    sf.write_stats(linked, tmp_path / "out", sf.Recipe(state=[]), format="lerobot")
    assert set(sf.load_stats(tmp_path / "out")) == {"action", "inner/alias", "inner/near"}


@pytest.mark.parametrize("link", ["data", "data/demo_0", "terminals"])
def test_episodes_in_other_files_are_not_followed(hdf5, link):
    refused(hdf5({link: h5py.ExternalLink("b.h5", "/")}), r"link to 'b\.h5'")


@held_or_streamed
@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_nan_is_placed_by_its_episode(hdf5, store, memory, skip_bad):
    bad = np.where(ROWS == 10, np.nan, ROWS)
    for path, number in (
        (hdf5({"data/demo_0/actions": bad[:2], "data/demo_7/actions": bad[2:]}), 7),
        (store({"data/action": bad}), 1),
    ):
        for episodes in [[number]] if skip_bad else [None, [number]]:
            with pytest.raises(sf.DataError, match=f"row 4: element 1 is NaN, in episode {number}"):
                sf.compute_stats(path, episodes=episodes, memory=memory, skip_bad=skip_bad)


@pytest.mark.parametrize("name", ["{}", "pick_cube_{}", "episode_{}_success", "take{}/data"])
def test_files_that_count_from_one_under_another_name(tmp_path, name):
    def write(number):
        path = tmp_path / f"{name.format(number)}.hdf5"
        path.parent.mkdir(exist_ok=True)
        write_hdf5(path, {"action": [number]})

    for number in (1, 2, 3):
        write(number)
    with pytest.raises(sf.DataError, match=f"{name.format(1)}.hdf5 is episode 0 to episodes"):
        sf.read_episodes(tmp_path, episodes=[1])
    write(0)
    assert sf.read_episodes(tmp_path, episodes=[1]).actions == 1
