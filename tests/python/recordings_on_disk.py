"""Writes small recordings in each container, in the layouts that people have."""

import json
import shutil

import numpy as np
import pytest

from rlds_on_disk import write_rlds

h5py = pytest.importorskip("h5py")
zarr = pytest.importorskip("zarr")
HAS_ZARR_3 = not zarr.__version__.startswith("2.")


def write_hdf5(path, contents, **options):
    """`contents` has arrays and links by their paths. `options` are for each array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, value in contents.items():
            if isinstance(value, h5py.SoftLink | h5py.ExternalLink):
                file[name] = value
            else:
                file.create_dataset(name, data=value, **options)
    return path


def write_zarr(path, contents, version=2, rows=4, **options):
    """In chunks of so many `rows`, the empty ones too."""
    if version == 3 and not HAS_ZARR_3:
        pytest.skip("needs zarr 3")
    root = zarr.open_group(str(path), mode="w", **({"zarr_format": version} if HAS_ZARR_3 else {}))
    for name, value in contents.items():
        value = np.asarray(value)
        settings = {"shape": value.shape, "dtype": value.dtype, "chunks": (rows, *value.shape[1:])}
        if HAS_ZARR_3:
            array = root.create_array(
                name, **settings, config={"write_empty_chunks": True}, **options
            )
        else:
            array = root.create_dataset(name, **settings, **options)
        array[:] = value
    return path


def zipped(folder, inside=False):
    """The zip takes the folder's place. It may hold the folder itself, and not just its files."""
    top, below = (folder.parent, folder.name) if inside else (folder, ".")
    archive = shutil.make_archive(str(folder), "zip", top, below)
    shutil.rmtree(folder)
    return type(folder)(archive)


def edit_metadata(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def pictures(rows):
    return np.zeros((rows, 2, 2, 3), np.uint8)


def each(episodes):
    for number, (first, stop) in enumerate(
        zip(episodes.offsets, episodes.offsets[1:], strict=False)
    ):
        yield number, episodes.actions[first:stop], episodes.state[first:stop]


def write_aloha(folder, episodes):
    for number, actions, state in each(episodes):
        contents = {
            "action": actions,
            "observations/qpos": state,
            "observations/images/top": pictures(len(state)),
        }
        write_hdf5(folder / f"episode_{number}.hdf5", contents)
    return folder


def write_robomimic(folder, episodes):
    contents = {"mask/train": [b"demo_0"]}
    for number, actions, state in each(episodes):
        contents[f"data/demo_{number}/actions"] = actions
        contents[f"data/demo_{number}/obs/joints"] = state
        contents[f"data/demo_{number}/obs/wrist"] = pictures(len(state))
    return write_hdf5(folder / "demos.h5", contents)


def write_d4rl(folder, episodes):
    """The episodes end by turns with a terminal and a timeout, and the last with neither."""
    terminals, timeouts = np.zeros((2, episodes.num_frames), bool)
    terminals[episodes.offsets[1:-1:2] - 1] = timeouts[episodes.offsets[2:-1:2] - 1] = True
    contents = {"actions": episodes.actions, "observations": episodes.state}
    flags = {"terminals": terminals, "timeouts": timeouts}
    return write_hdf5(folder / "flat.hdf5", contents | flags, compression="gzip")


def write_replay_buffer(folder, episodes, version=2):
    contents = {
        "data/action": episodes.actions,
        "data/state": episodes.state,
        "data/img": pictures(episodes.num_frames),
        "meta/episode_ends": episodes.offsets[1:],
    }
    return write_zarr(folder / "buffer.zarr", contents, version, episodes.num_frames // 3 + 1)


def write_groups(folder, episodes, word, observations):
    """As ManiSkill and Minari do, with the state after the last action, and flags that stay set."""
    contents = {}
    for number, actions, state in each(episodes):
        contents[f"{word}_{number}/actions"] = actions
        contents[f"{word}_{number}/{observations}"] = np.vstack([state, -state[-1:]])
        contents[f"{word}_{number}/terminated"] = np.arange(len(state)) % 2 == 1
    return write_hdf5(folder / "trajectory.h5", contents)


def write_npz(folder, episodes):
    folder.mkdir(exist_ok=True)
    for number, actions, state in each(episodes):
        save = np.savez_compressed if number % 2 else np.savez
        save(
            folder / f"episode_{number}.npz", action=actions, state=state, img=pictures(len(state))
        )
    return folder


def write_json_lines(folder, episodes):
    folder.mkdir(exist_ok=True)
    for number, actions, state in each(episodes):
        rows = zip(actions.tolist(), state.tolist(), strict=True)
        lines = (json.dumps({"action": a, "observation": {"state": s}}) + "\n" for a, s in rows)
        (folder / f"episode_{number}.jsonl").write_text("".join(lines))
    return folder


def write_shards(folder, episodes):
    steps = [{"action": a, "observation/state": s} for _, a, s in each(episodes)]
    return write_rlds(folder, train=steps, val=steps[:1])


# For each layout: what writes it into a folder, and the state's column if that has to be named.
LAYOUTS = {
    "aloha": (write_aloha, None),
    "robomimic": (write_robomimic, "obs/joints"),
    "d4rl": (write_d4rl, None),
    "maniskill": (lambda folder, episodes: write_groups(folder, episodes, "traj", "obs"), None),
    "minari": (lambda at, episodes: write_groups(at, episodes, "episode", "observations"), None),
    "rlds": (write_shards, None),
    "npz": (write_npz, None),
    "json lines": (write_json_lines, None),
    "zarr 2": (write_replay_buffer, None),
    "zarr 3": (lambda folder, episodes: write_replay_buffer(folder, episodes, 3), None),
    "zip": (lambda folder, episodes: zipped(write_replay_buffer(folder, episodes)), None),
}
