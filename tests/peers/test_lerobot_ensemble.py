"""The executor's ensemble against LeRobot's own. `make test-lerobot` runs this."""

import numpy as np
import pytest
import torch
from lerobot.policies.act.modeling_act import ACTTemporalEnsembler

import stepform as sf


@pytest.mark.parametrize("decay", [0.01, 0.0, -0.1])
def test_ensemble_equals_acts(decay):
    random = np.random.default_rng(0)
    states = np.cumsum(random.normal(0, 0.05, (300, 14)), axis=0).astype("f4")
    recipe = sf.Recipe(horizon=100, convention="lerobot").fit(sf.Episodes(states + 0.01, states))
    ours, theirs = sf.Executor(recipe, "ensemble", decay), ACTTemporalEnsembler(decay, 100)
    for tick, state in enumerate(states):
        y = random.standard_normal((100, 14), "f4")
        ours.observe(state, tick)
        ours.push(y, tick)
        expected = recipe.decode_actions(theirs.update(torch.from_numpy(y)[None])[0].numpy())
        np.testing.assert_allclose(ours.command(tick), expected, rtol=0, atol=2e-6)
