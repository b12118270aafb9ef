"""Which passes statistics take on a GPU, and the stored state of an engine for one."""

from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from stepform import _core
from stepform._dataset import passes
from stepform._options import Options

VALUES = (np.arange(600) * 7919 % 601 / 7).astype(np.float32)[:, None]


@pytest.fixture
def titles(monkeypatch):
    """Of the passes that have begun."""
    titles, progress_bar = [], passes.progress_bar

    def recorded(is_shown, title, *rest):
        titles.append(title)
        return progress_bar(is_shown, title, *rest)

    monkeypatch.setattr(passes, "progress_bar", recorded)
    return titles


def test_data_held_at_once_takes_one_pass(device, titles):
    episodes = sf.Episodes(VALUES, None, [0, 300, 600])
    stats = sf.compute_stats(episodes, device=device)["actions"]
    assert stats.q99 == np.quantile(VALUES.astype(np.float64), 0.99)
    assert titles == ["Pass 1"]


def test_a_mixture_takes_one_pass(device, titles):
    small, large = (sf.Episodes(x, None, [0, len(x)]) for x in np.split(VALUES, [200]))
    stats = sf.compute_stats(sf.Mixture([small, large], [1, 2]), device=device)["actions"]
    assert stats.q99 == np.sort(VALUES, axis=0)[593]
    assert titles == ["Pass 1"]


def test_a_recipe_holds_whatever_the_last_bits_of_its_moments(device, tmp_path):
    """They differ from one device to another, and so do the checksums of their files."""
    episodes, file = sf.Episodes(VALUES, None, [0, 300, 600]), tmp_path / "norm_stats.json"
    fitted = sf.Recipe(horizon=2).fit(episodes, device=device)
    plain = fitted.to_dict()
    for name in ("mean", "std"):
        plain["stats"]["actions"][name] = [x * (1 + 2e-14) for x in plain["stats"]["actions"][name]]
    chunks = VALUES.reshape(-1, 2, 1)
    for recipe in (fitted, sf.Recipe.from_dict(plain)):
        recipe.save(file)
        loaded = sf.load_recipe(file)
        assert loaded.stats["actions"].mean == recipe.stats["actions"].mean
        np.testing.assert_array_equal(loaded.encode_actions(chunks), fitted.encode_actions(chunks))


def test_a_stored_engine_for_a_gpu_goes_on(device):
    """It was saved in its second pass, after the first of two episodes."""
    halves = [sf.Episodes(x, x / 4, [0, 300]).to(device) for x in np.split(VALUES, 2)]
    options = Options(horizon=2, delta=[True]).native_stats([0.3], 40_000)
    engine = _core.StatsEngine(1, 1, options, 0)
    engine.load((Path(__file__).parents[2] / "stored/gpu-engine-v1").read_bytes())
    unseen = halves[1:]
    while not engine.done:
        for episodes in unseen:
            engine.add(episodes, lambda frames: None)
        engine.end_pass()
        unseen = halves
    expected = np.quantile((VALUES - VALUES / 4).astype(np.float64), 0.3)
    assert engine.result()["actions"]["per_timestamp_q30"][0] == expected
