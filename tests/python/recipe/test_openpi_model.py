"""Whether a recipe suits an openpi config. tests/peers/test_openpi.py runs that inside openpi."""

import pytest

import stepform as sf
from datasets_on_disk import random_episodes
from stepform import _core


def check(kind="pi05", action_dim=4, **options):
    options = {"horizon": 3, "mode": "quantile", "delta": [True], "accept": ["delta"]} | options
    recipe = sf.Recipe(**options).fit(random_episodes())
    model = _core.OpenpiModel(kind, 3, action_dim, kind == "pi05", [True, True, False])
    model.check_options(recipe._options)
    model.check_widths(recipe._native)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"horizon": 2}, "has horizon=2, and this config's chunks have horizon=3"),
        ({"stride": 2}, "has stride=2, and this config's chunks have stride=1"),
        ({"state_steps": (-1, 0)}, r"has state_steps=\[-1, 0\], and .* state_steps=None"),
        ({"delta": None}, "DeltaActions has delta on dimensions 0-1, and the recipe"),
        ({"mode": "mean_std"}, r"bins from -1 to 1.*for_policy\('openpi/pi05'\)"),
        ({"slots": [0, 1, 2, 7]}, "actions width 8, and the model's action_dim is 4"),
        ({"kind": "pi0_fast", "action_dim": 5}, "actions width 4, and the model's action_dim is 5"),
    ],
)
def test_only_a_recipe_that_suits_the_model_is_taken(options, problem):
    check(edge="drop", pad_to=32, state_index=[1], state_sincos=[(0, 1)], action_dim=5)
    with pytest.raises(sf.DataError, match=problem):
        check(**options)
