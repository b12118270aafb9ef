"""Checkpoints that LeRobot itself saves. `make test-lerobot` runs this."""

import importlib
import os
import re
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import lerobot
import numpy as np
import pytest
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies.factory import make_policy_config, make_pre_post_processors
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
)

import stepform as sf
from stepform._formats import lerobot_checkpoint

STATE = "observation.state"
MODES = [mode.value for mode in NormalizationMode]
RANDOM = np.random.default_rng(0)
ACTIONS, STATES = (np.float32(RANDOM.normal(3, 2, (60, width))) for width in (4, 5))
ACTIONS[:, 3] = 0.25


def stats_of(values):
    fields = {name: getattr(values, name)(0) for name in ("mean", "std", "min", "max")}
    fields |= {f"q{q:02}": np.quantile(values, q / 100, 0) for q in (1, 10, 50, 90, 99)}
    return fields | {"count": np.array([len(values)])}


def policy_config(kind, action="MEAN_STD", state="MEAN_STD"):
    modes = {"ACTION": action, "STATE": state, "VISUAL": "IDENTITY"}
    return make_policy_config(
        kind,
        device="cpu",
        input_features={STATE: PolicyFeature(FeatureType.STATE, (5,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (4,))},
        normalization_mapping={kind: NormalizationMode(mode) for kind, mode in modes.items()},
    )


def saved(folder, config, change=lambda pre, post: None):
    """The processors as LeRobot loads them again."""
    stats = {"action": stats_of(ACTIONS), STATE: stats_of(STATES)}
    processors = make_pre_post_processors(config, dataset_stats=stats)
    change(*processors)
    for part in (config, *processors):
        part.save_pretrained(folder / "pretrained_model")
    return make_pre_post_processors(config, pretrained_path=str(folder / "pretrained_model"))


def assert_same(recipe, pre, post, state_key=STATE):
    horizon = 7
    state, chunk = torch.tensor(STATES[:1]), torch.tensor(ACTIONS[None, :horizon])
    theirs = pre({state_key: state, "action": chunk})
    ours = recipe.chunker(sf.Episodes(ACTIONS, STATES))([0])
    np.testing.assert_allclose(ours["actions"][:, :horizon], theirs["action"], 2e-6, 2e-6)
    np.testing.assert_allclose(ours["state"], theirs[STATE], 2e-6, 2e-6)
    np.testing.assert_allclose(recipe.encode_state(STATES[:1]), theirs[STATE], 2e-6, 2e-6)
    y = np.float32(RANDOM.normal(size=(1, horizon, 4)))
    commands = recipe.decode_actions(y, STATES[:1])
    np.testing.assert_allclose(commands, post(torch.tensor(y)), 2e-6, 2e-6)


@pytest.mark.parametrize("state", MODES)
@pytest.mark.parametrize("action", MODES)
def test_each_mode(tmp_path, action, state):
    processors = saved(tmp_path, policy_config("act", action, state))
    assert_same(sf.load_recipe(tmp_path), *processors)


@pytest.mark.parametrize("excluded", [[], ["GRIPPER"]])
@pytest.mark.parametrize("mode", MODES)
def test_relative_actions(tmp_path, mode, excluded):
    def make_relative(pre, post):
        names = ["pan", "left_gripper.pos", "lift", "roll"]
        step = RelativeActionsProcessorStep(True, excluded, names)
        pre.steps = [step, *pre.steps]
        post.steps = [*post.steps, AbsoluteActionsProcessorStep(True, step)]

    processors = saved(tmp_path, policy_config("act", mode), make_relative)
    recipe = sf.load_recipe(tmp_path)
    assert recipe.delta == (True, not excluded, True, True)
    assert_same(recipe, *processors)


@pytest.mark.parametrize("mode", ["MEAN_STD", "MIN_MAX"])
def test_another_eps_and_a_renamed_state(tmp_path, mode):
    def change(pre, post):
        pre.steps[0].rename_map = {"observation.joints": STATE}
        pre.steps[-1].eps = post.steps[0].eps = 0.01

    processors = saved(tmp_path, policy_config("act", mode), change)
    recipe = sf.load_recipe(tmp_path)
    assert recipe.state == ("observation.joints",)
    assert_same(recipe, *processors, "observation.joints")


def test_half_precision_statistics(tmp_path):
    def lower(pre, post):
        for step in (pre.steps[-1], post.steps[0]):
            step.to(dtype=torch.bfloat16)

    processors = saved(tmp_path, policy_config("act"), lower)
    assert_same(sf.load_recipe(tmp_path), *processors)


# The configs of the other three need packages that this environment lacks.
POLICIES = lerobot_checkpoint._HORIZONS.keys() - {"cosmos3_edge", "cosmos3_nano", "eo1"}


@pytest.mark.parametrize("kind", [*sorted(POLICIES), "diffusion", "multi_task_dit", "vqbet"])
def test_the_frames_of_each_policy(tmp_path, kind):
    config = make_policy_config(kind, device="cpu")
    config.save_pretrained(tmp_path)
    frames = lerobot_checkpoint.frames_of(tmp_path)
    first = frames.get("first_step", 0)
    assert [*range(first, first + frames["horizon"])] == config.action_delta_indices
    if frames.get("state_steps"):
        assert [*frames["state_steps"]] == config.observation_delta_indices


def test_the_harmless_steps_are_lerobots():
    """From its source, since many policies need packages of their own to be imported."""
    files = Path(lerobot.__file__).parent.rglob("*processor*.py")
    names = {name for file in files for name in re.findall(r'"(\w+)"', file.read_text())}
    (by_class,) = lerobot_checkpoint.HARMLESS - names - set(ProcessorStepRegistry.list())
    module, _, name = by_class.rpartition(".")
    assert hasattr(importlib.import_module(module), name)
