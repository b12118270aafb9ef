"""From HDF5, Zarr and RLDS to episodes, beside h5py and zarr, which decode for stepform too.

The bare decode only reads the arrays. The peer also joins them, and finds the episodes' offsets.
RLDS is set against only reading its files, into one buffer that stays in the cache.
"""

import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import torch

import stepform as sf
from timing import Call, Case

WIDTH, EPISODE = 14, 400
# Each of these reads a file's arrays, as lists of the actions and the state, and any more.
Arrays = tuple[list[Any], list[Any], Any]
Reader = Callable[[], Arrays]


def values(episodes: int) -> Any:
    return np.random.default_rng(0).standard_normal((2, episodes, EPISODE, WIDTH), np.float32)


def aloha(folder: Path) -> Reader:
    import h5py

    paths = [folder / f"episode_{number}.hdf5" for number in range(500)]
    for path, actions, state in zip(paths, *values(len(paths)), strict=True):
        with h5py.File(path, "w") as file:
            file["action"], file["observations/qpos"] = actions, state
            file["observations/qvel"] = state
            file.create_dataset("observations/images/top", (EPISODE, 480, 640, 3), np.uint8)

    def read() -> Arrays:
        actions, state = [], []
        for path in paths:
            with h5py.File(path, "r") as file:
                actions.append(file["action"][()])
                state.append(file["observations/qpos"][()])
        return actions, state, None

    return read


def robomimic(folder: Path) -> Reader:
    import h5py

    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number, (actions, state) in enumerate(zip(*values(1000), strict=True)):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["obs/joints"], demo["rewards"] = actions, state, state[:, 0]

    def read() -> Arrays:
        with h5py.File(folder / "demos.hdf5", "r") as file:
            names = sorted(file["data"], key=lambda name: int(name[5:]))
            actions = [file[f"data/{name}/actions"][()] for name in names]
            return actions, [file[f"data/{name}/obs/joints"][()] for name in names], None

    return read


def d4rl(folder: Path, episodes: int, compression: str | None) -> Reader:
    import h5py

    actions, state = values(episodes).reshape(2, -1, WIDTH)
    ends = np.arange(len(actions)) % EPISODE == EPISODE - 1
    arrays = {"actions": actions, "observations": state, "terminals": ends}
    with h5py.File(folder / "flat.hdf5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression=compression)

    def read() -> Arrays:
        with h5py.File(folder / "flat.hdf5", "r") as file:
            actions, state, terminals = (file[name][()] for name in arrays)
        return [actions], [state], terminals

    return read


def replay_buffer(folder: Path, is_zipped: bool) -> Reader:
    """In format 2, with the codec and about the chunks that Diffusion Policy gives its arrays."""
    import zarr

    is_old = zarr.__version__.startswith("2.")
    if not is_old:
        zarr.config.set({"async.concurrency": sf.get_num_threads()})
    path = folder / ("buffer.zarr.zip" if is_zipped else "buffer.zarr")

    def opened(mode: str) -> tuple[Any, Any]:
        store = zarr.storage.ZipStore(path, mode=mode) if is_zipped else str(path)
        return store, zarr.open_group(store, mode=mode, **({} if is_old else {"zarr_format": 2}))

    actions, state = values(2500).reshape(2, -1, WIDTH)
    ends = np.arange(EPISODE, len(actions) + 1, EPISODE)
    arrays = {"data/action": actions, "data/state": state, "meta/episode_ends": ends}
    store, root = opened("w")
    for name, array in arrays.items():
        create = root.create_dataset if is_old else root.create_array
        create(name, data=array, chunks=(35_000, *array.shape[1:]))
    getattr(store, "close", lambda: None)()

    def read() -> Arrays:
        root = opened("r")[1]
        actions, state, ends = (root[name][:] for name in arrays)
        return [actions], [state], ends

    return read


def recording(work: str, write: Callable[[Path], Reader], folder: Path, device: str) -> Case:
    read = write(folder)
    state = "obs/joints" if write is robomimic else None

    def ours() -> Any:
        episodes = sf.read_episodes(folder, state=state, device=device)
        return episodes.actions, episodes.state, episodes.offsets[1:]

    def joined() -> Any:
        *columns, ends = read()
        if ends is None:
            ends = np.cumsum([len(rows) for rows in columns[0]])
        elif ends.dtype == bool:
            ends = np.flatnonzero(ends) + 1
        arrays = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in columns]
        return [torch.from_numpy(array).to(device) for array in (*arrays, ends)]

    library = "zarr" if work.startswith("Zarr") else "h5py"
    return Case(work, {}, ours, {f"{library} and NumPy": joined}, {"bare decode": read}, rounds=3)


def rlds(folder: Path, device: str) -> Case:
    """As in Bridge, the actions and the state are 0.4% of the bytes. A shard has 180 MB."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
    write_rlds = importlib.import_module("rlds_on_disk").write_rlds
    actions, state = values(48).reshape(2, -1, 40, WIDTH)
    episodes = [{"action": a, "observation/state": s} for a, s in zip(actions, state, strict=True)]
    pictures = [np.random.default_rng(0).bytes(28_000)] * 40
    shards = [*write_rlds(folder, per_shard=160, pictures=pictures, train=episodes).glob("*.tf*")]
    buffer = bytearray(1 << 18)

    def read() -> None:
        for path in shards:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def ours() -> Any:
        return sf.read_episodes(folder, device=device).actions

    def checksums() -> list[int]:
        return [google_crc32c.value(np.memmap(path, mode="r")) for path in shards]

    context: dict[str, Call] = {"reading the files": read, "their checksums alone": checksums}
    return Case("RLDS", {}, ours, {}, context, rounds=3)


WORKS: dict[str, Callable[[Path], Reader]] = {
    "HDF5, as ALOHA": aloha,
    "HDF5, as robomimic": robomimic,
    "HDF5, as D4RL, with gzip": lambda folder: d4rl(folder, 500, "gzip"),
    "HDF5, as D4RL, uncompressed": lambda folder: d4rl(folder, 2500, None),
    "Zarr, a folder": lambda folder: replay_buffer(folder, False),
    "Zarr, a zip": lambda folder: replay_buffer(folder, True),
}


def cases(device: str, quick: bool) -> Iterator[Case]:
    for work, write in list(WORKS.items())[: 1 if quick else None]:
        if importlib.util.find_spec("zarr" if work.startswith("Zarr") else "h5py"):
            with tempfile.TemporaryDirectory() as folder:
                yield recording(work, write, Path(folder), device)
    with tempfile.TemporaryDirectory() as folder:
        yield rlds(Path(folder), device)
