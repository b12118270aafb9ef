"""A recipe against values that stepform does not read itself, as a trainer's plug-in has them."""

import dataclasses

import pytest

import stepform as sf
from checkpoints_on_disk import STATE, edit_json
from datasets_on_disk import random_episodes, write_lerobot


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    names = {"names": [*"abcd"], "state_names": [*"abcd"]}
    data = write_lerobot(tmp_path_factory.mktemp("data"), random_episodes((40, 25)), **names)
    edit_json(data / "meta/info.json", lambda info: info.update(fps=30))
    return sf.Recipe(horizon=3, state_sincos=[(0, 1)]).fit(data)


def features(names="abcd"):
    return {key: {"shape": (len(names),), "names": [*names]} for key in ("action", STATE)}


def test_widths(fitted):
    assert fitted.stored_widths == {"actions": 4, "state": 4}
    assert fitted.model_widths == {"actions": 4, "state": 5}
    padded = dataclasses.replace(fitted, slots=[0, 1, 2, 6], state_pad_to=9)
    assert padded.model_widths == {"actions": 7, "state": 9}
    stateless = sf.Recipe(pad_to=8).fit(sf.Episodes(random_episodes().actions))
    assert (stateless.stored_widths["state"], stateless.model_widths["state"]) == (0, 0)
    stateless.check_features({"action": {"shape": [4]}})


def test_other_features_are_refused(fitted):
    fitted.check_features(features(["a.pos", "b.pos", "c.pos", "d.pos"]), 29.97)
    for given, fps, message in (
        (features(), 50, "has 50 fps, and the recipe has 30"),
        (features("abc"), 30, "'action' has width 3, and the recipe has 4"),
        (features("bacd"), 30, "actions b, a, c, d, and the recipe has them in the order a, b"),
        (features("wxyz"), None, "fit a recipe for each robot"),
        ({"action": {"shape": [4]}}, 30, f"no '{STATE}'"),
    ):
        with pytest.raises(sf.DataError, match=message):
            fitted.check_features(given, fps)
