"""For any columns, format and chunk, what `stats` writes passes `check` and suits `transform`."""

import json

import numpy as np
import pytest

import reference
import stepform as sf
from commands import run
from datasets_on_disk import write
from reference import assert_close

SHAPES = [(), (1,), (2,), (3,), (2, 2)]


def make_dataset(root, random):
    """Up to three pairs of columns, each a joint group, beside columns with the usual names."""
    lengths = random.integers(8, 40, random.integers(1, 4))
    frames = lengths.sum()
    shapes = {f"g{n}": SHAPES[random.integers(5)] for n in range(random.integers(1, 4))}
    values = {
        f"{role}.{name}": np.float32(random.normal(random.normal(0, 9, shape), 2, (frames, *shape)))
        for role in ("action", "state")
        for name, shape in shapes.items()
    }
    values |= {name: random.normal(99, 1, frames) for name in ("action", "actions", "state")}
    table = {name: array.tolist() for name, array in values.items()}
    table["episode_index"] = np.repeat(np.arange(len(lengths)), lengths)
    write(table, root / "data/chunk-000/file-000.parquet")
    groups = {
        role: {
            name: {"start": 0, "end": int(np.prod(shape)), "original_key": f"{role}.{name}"}
            for name, shape in shapes.items()
        }
        for role in ("action", "state")
    }
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text("{}")
    (root / "meta/modality.json").write_text(json.dumps(groups))
    return shapes


def spans(names, shapes):
    ends = np.cumsum([int(np.prod(shapes[name])) for name in names])
    return {
        name: range(end - int(np.prod(shapes[name])), end)
        for name, end in zip(names, ends, strict=True)
    }


def ends_of(values, mode, axis):
    if mode == "mean_std":
        return np.nanmean(values, axis), np.nanstd(values, axis)
    return np.nanquantile(values, (0.01, 0.99) if mode == "quantile" else (0, 1), axis)


def pooled(values, shape, mode, pools_rows):
    rows = values.reshape(-1, shape[-1] if pools_rows and shape else values.shape[-1])
    return [np.tile(end, values.shape[-1] // rows.shape[1]) for end in ends_of(rows, mode, 0)]


@pytest.mark.parametrize("seed", range(60))
def test_stats_check_and_transform_agree(tmp_path, capsys, seed):
    random, data = np.random.default_rng(seed), tmp_path / "data"
    shapes = make_dataset(data, random)
    actions, state = (spans(random.permutation(list(shapes)), shapes) for _ in range(2))
    relative = [name for name in shapes if random.random() < 0.5]
    pairs = {d: s for name in relative for d, s in zip(actions[name], state[name], strict=True)}
    width = sum(map(len, actions.values()))
    format = ["openpi", "lerobot", "gr00t"][seed % 3]
    mode, edge = (
        random.choice(["mean_std", "quantile", "min_max"]),
        random.choice(["repeat", "drop", "mask"]),
    )
    per_timestamp = format == "openpi" and random.random() < 0.5
    chunk = {
        "horizon": int(random.integers(1, 6)),
        "first_step": -int(random.integers(3)),
        "hold_window": int(random.choice([1, 1, 3])),
    }
    columns = {"actions": [f"action.{n}" for n in actions], "state": [f"state.{n}" for n in state]}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in chunk.items()]
    flags += [f"--{role}={','.join(names)}" for role, names in columns.items()]
    flags += [f"--mode={mode}", f"--edge={edge}", *["--per-timestamp"] * per_timestamp]
    flags += [f"--delta={','.join(relative)}"] * bool(relative)

    out = tmp_path / "out"
    assert run("stats", data, *flags, "--accept=trainer_file", f"--format={format}", "-o", out) == 0
    capsys.readouterr()
    written = []
    for given in (["--stats", out, *flags], ["--recipe", out]):
        assert run("check", data, *given) == 0
        assert run("transform", data, *given, "-o", tmp_path / "chunks") == 0
        written.append([np.load(tmp_path / f"chunks/{role}.npy") for role in columns])
    assert capsys.readouterr().err == ""

    episodes = sf.read_episodes(data, **columns)
    delta, index = [d in pairs for d in range(width)], [pairs.get(d, 0) for d in range(width)]
    chunks, is_pad = reference.chunks(episodes, delta=delta, state_index=index, **chunk)
    counted = np.float64(chunks)
    counted[{"repeat": [], "mask": is_pad, "drop": is_pad.any(axis=1)}[edge]] = np.nan
    frames = np.float64(reference.chunks(episodes, 1, hold_window=chunk["hold_window"])[0])
    expected = [np.float64(chunks), np.float64(episodes.state)]
    for name, shape in shapes.items():
        if per_timestamp or (format == "gr00t" and name in relative):
            ends = ends_of(counted[..., actions[name]], mode, 0)
        else:
            values = frames if format == "gr00t" else counted
            ends = pooled(values[..., actions[name]], shape, mode, format != "openpi")
        of_state = pooled(expected[1][:, state[name]], shape, mode, format != "openpi")
        for array, span, (a, b) in zip(
            expected, (actions[name], state[name]), (ends, of_state), strict=True
        ):
            array[..., span] = reference.by_convention(
                array[..., span], a, b, "openpi", mode != "mean_std", False
            )
    for arrays in written:
        for array, wanted in zip(arrays, expected, strict=True):
            assert_close(array, wanted)
