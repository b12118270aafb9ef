"""The three commands on a real dataset and a GPU. `scripts/gpu-check` runs this first of all."""

import json

import numpy as np
import pytest

import reference
import stepform as sf
from stepform import _core
from stepform.cli import main

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)]

# The harness can afford the whole dataset only once, for `stats`.
IN_HARNESS = _core.backends().cuda_architectures == "harness"
EPISODES = 10 if IN_HARNESS else 100
SELECTION = f"--episodes=0-{EPISODES - 1}"


@pytest.fixture
def g1(real_data):
    return real_data / "data/lerobot/g1"


@pytest.fixture(params=["in memory"] if IN_HARNESS else ["in memory", "streamed"])
def run(request, g1, torch_device):
    shared = [str(g1), "--delta=0-13", f"--device={torch_device}", "--quiet"]
    shared += ["--memory=4MB"] if request.param == "streamed" else []
    return lambda command, *options: main([command, *shared, *map(str, options)])


def assert_golden(found, fields, magnitude):
    for field, expected in fields.items():
        assert (np.abs(np.subtract(found[field], expected)) <= 1e-9 * magnitude).all(), field


def test_stats(run, real_data, tmp_path):
    assert run("stats", "--horizon=30", "--edge=drop", "-o", tmp_path) == 0
    stats = sf.load_stats(tmp_path)
    golden = json.loads((real_data / "golden/g1_h30_drop.json").read_text())["norm_stats"]
    for key, fields in golden.items():
        assert_golden(vars(stats[key]), fields, np.maximum(-stats[key].min, stats[key].max))


def test_check(run, real_data, capsys):
    file = real_data / "golden/g1_h30_drop.json"

    def check(*options):
        status = run("check", "--stats", file, "--edge=drop", "--json", SELECTION, *options)
        report, exact = json.loads(capsys.readouterr().out), {}
        for key in ("actions", "state"):
            rows = [dimension["exact"] for dimension in report[key]["dimensions"]]
            exact[key] = {field: np.array([row[field] for row in rows]) for field in rows[0]}
        return status, exact

    status, found = check()
    if IN_HARNESS:  # A part of the data has no golden statistics.
        expected_status, expected = check("--device=cpu")
    else:
        expected_status, expected = 0, json.loads(file.read_text())["norm_stats"]
    assert status == expected_status
    for key, exact in found.items():
        pooled = {field: expected[key][field] for field in ("mean", "std", "q01", "q99")}
        assert_golden(exact, pooled, np.maximum(-exact["min"], exact["max"]))


def test_transform(run, g1, real_data, tmp_path):
    file = real_data / "golden/g1_h50_repeat.json"
    options = ["--horizon=50", "--mode=quantile", "--per-timestamp", "--pad-to=32", SELECTION]
    assert run("transform", "--stats", file, *options, "-o", tmp_path) == 0
    episodes, stats = sf.read_episodes(g1, episodes=range(EPISODES)), sf.load_stats(file)
    chunks, is_pad = reference.chunks(episodes, 50, delta=[True] * 14)
    actions = reference.normalize(chunks, stats["actions"], "quantile", per_timestamp=True)
    state = reference.normalize(episodes.state, stats["state"], "quantile")
    reference.assert_close(np.load(tmp_path / "actions.npy"), reference.padded(actions, 32))
    reference.assert_close(np.load(tmp_path / "state.npy"), reference.padded(state, 32))
    reference.assert_equal(np.load(tmp_path / "actions_is_pad.npy"), is_pad)
