import dataclasses
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import reference
import stepform as sf
from datasets_on_disk import write
from reference import assert_close, assert_equal, golden
from stepform.transforms import (
    GameProfile,
    Normalize,
    NormalizeWithPerTimestamp,
    Unnormalize,
    UnnormalizeWithPerTimestamp,
    get_action_op,
    hold_last_upsample,
)


def test_golden_cases():
    document = golden("normalize")
    stats = SimpleNamespace(**{name: np.array(value) for name, value in document["stats"].items()})
    for case in document["cases"]:
        inverse = case["direction"] == "unnormalize"
        transform = (UnnormalizeWithPerTimestamp if inverse else NormalizeWithPerTimestamp)(
            {"actions": stats}, case["mode"] == "quantile", use_per_timestamp=case["per_timestamp"]
        )
        x = np.float32(case["x"])
        if case.get("refused"):
            with pytest.raises(ValueError, match="'actions': the data has"):
                transform({"actions": x})
            continue
        y = transform({"actions": x})["actions"]
        assert y.dtype == np.float32
        centre = reference.fields(stats, x, case["mode"], case["per_timestamp"])[0]
        assert_close(y, np.array(case["expected"]), reference.padded(centre, x.shape[-1]) * inverse)


def test_leaves_are_matched_by_path_into_a_new_dict(stats):
    x, image = np.ones(4), np.zeros((2, 2), np.uint8)
    data = {"obs": {"joints": x, "image": {"left": image}}, "a/b": x, "joints": x, "prompt": "go"}
    result = Normalize({"obs/joints": stats, "a": {"b": stats}})(data)
    for leaf in (result["obs"]["joints"], result["a/b"]):
        assert_close(leaf, reference.normalize(x, stats))
    assert result["joints"] is data["obs"]["joints"] is x
    assert (result["obs"]["image"]["left"] is image, result["prompt"]) == (True, "go")
    assert result["obs"]["image"] is not data["obs"]["image"]


def test_missing_keys(stats):
    data, both = {"state": np.ones(4)}, {"state": stats, "actions": stats}
    assert list(Normalize(both)(data)) == ["state"]
    for transform in (
        Normalize(both, strict=True),
        Unnormalize(both),
        UnnormalizeWithPerTimestamp(both),
    ):
        with pytest.raises(ValueError, match="the data has no 'actions'"):
            transform(data)
    with pytest.raises(sf.DataError, match="statistics have 'action', and the data has 'state'"):
        Normalize({"action": stats})(data)
    assert Normalize({})(data) == data  # As openpi makes it, where it skips statistics.
    assert Normalize(None)(data) is UnnormalizeWithPerTimestamp(None, True, True)(data) is data


def test_a_lerobot_file_serves_openpis_keys(stats, tmp_path):
    sf.save_stats({"action": stats}, tmp_path, format="lerobot")
    x = np.ones(4)
    result = Unnormalize(sf.load_stats(tmp_path))({"actions": x})
    assert_close(result["actions"], reference.unnormalize(x, stats))


def test_missing_fields(stats):
    pooled = sf.NormStats(mean=stats.mean, std=stats.std)
    with pytest.raises(ValueError, match="'state' need q01 and q99"):
        Unnormalize({"state": pooled}, use_quantiles=True)
    with pytest.raises(sf.DataError, match="no key of the statistics has per-timestamp fields"):
        NormalizeWithPerTimestamp({"state": pooled}, use_per_timestamp=True)
    x = np.ones((6, 4))
    transform = NormalizeWithPerTimestamp(
        {"state": pooled, "actions": stats}, use_per_timestamp=True
    )
    result = transform({"state": x, "actions": x})
    assert_close(result["state"], reference.normalize(x, stats))
    assert_close(result["actions"], reference.normalize(x, stats, per_timestamp=True))
    replaced = dataclasses.replace(transform, use_per_timestamp=False)
    assert_equal(pickle.loads(pickle.dumps(replaced))({"actions": x})["actions"], result["state"])


def test_they_need_no_torch():
    program = (
        "import sys; sys.modules['torch'] = None; from stepform.transforms import *;"
        "print(Normalize({'x': {'mean': [1], 'std': [1]}})({'x': [1.0]})['x'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0.]\n"


@pytest.fixture
def log(tmp_path, random):
    presses = random.integers(2, size=(25, 3), dtype=np.int32)
    columns = dict(zip(["UP", "A", "B"], presses.T, strict=True))
    write(
        columns | {"frame_index": np.arange(25)[::-1]},
        tmp_path / "clips/0.parquet",
        row_group_size=7,
    )
    return presses


@pytest.mark.parametrize(("frames", "window"), [(101, None), (12, 5), (9, 0), (0, None)])
def test_get_action_op(tmp_path, log, torch_device, frames, window):
    load = get_action_op(GameProfile(("B", "UP")), str(tmp_path), frames, window, torch_device)
    actions = load("clips/0.parquet")
    assert (actions.dtype, actions.device.type) == (torch.float32, torch_device)
    steps = np.arange(min(frames, 25))
    assert_equal(
        actions[0], log[steps - steps % (10 if window is None else max(window, 1))][:, [2, 0]]
    )


def test_get_action_op_names_what_is_missing(tmp_path, log):
    load = get_action_op(GameProfile(["START"]), tmp_path, 9)
    with pytest.raises(sf.DataError, match=r"0\.parquet: there is no column 'START'"):
        load("clips/0.parquet")
    with pytest.raises(FileNotFoundError):
        load("clips/1.parquet")


def test_hold_last_upsample_has_time_first():
    x = torch.arange(24).reshape(4, 3, 2)
    assert torch.equal(hold_last_upsample(x, 3), x[[0, 0, 0, 3]])


class Samples:
    def __init__(self, transform, load):
        self.transform, self.load = transform, load

    def __len__(self):
        return 4

    def __getitem__(self, index):
        large = np.full((20_000, 6, 4), index, np.float32)  # Enough to use the thread pool.
        return self.transform({"actions": large})["actions"][-1], self.load("clips/0.parquet")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_they_work_in_dataloader_workers(tmp_path, log, stats, threads, method):
    threads(2)
    transform = NormalizeWithPerTimestamp({"actions": stats}, True, use_per_timestamp=True)
    samples = Samples(transform, get_action_op(GameProfile(["A"]), tmp_path, 20))
    expected = list(DataLoader(samples))
    workers = DataLoader(samples, num_workers=2, multiprocessing_context=method, timeout=120)
    torch.testing.assert_close(list(workers), expected, rtol=0, atol=0)
