"""Checkpoints that LeRobot itself saves, and its presets. `make test-lerobot` runs this."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import lerobot
import numpy as np
import pytest
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.datasets.compute_stats import compute_relative_action_stats
from lerobot.datasets.io_utils import load_stats
from lerobot.policies.factory import make_policy_config, make_pre_post_processors
from lerobot.policies.lingbot_vla_v2.configuration_lingbot_vla_v2 import SlotMapping
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
    TransitionKey,
)
from lerobot_samples import IMAGE, LENGTH, NAMES, STATE, recorded

import stepform as sf
from stepform import _core
from stepform._formats import PRESETS

MODES = [mode.value for mode in NormalizationMode]
RANDOM = np.random.default_rng(0)
ACTIONS, STATES = (values.reshape(-1, 7).copy() for values in recorded())
ACTIONS[:, 3] = 0.25
STATES = np.hstack([STATES, STATES[:, :1] * 2])
FEATURES = {STATE: ("STATE", (8,)), IMAGE: ("VISUAL", (3, 32, 32)), "action": ("ACTION", (7,))}


def stats_of(values):
    fields = {name: getattr(values, name)(0) for name in ("mean", "std", "min", "max")}
    fields |= {f"q{q:02}": np.quantile(values, q / 100, 0) for q in (1, 10, 50, 90, 99)}
    return fields | {"count": np.array([len(values)])}


def policy_config(kind, action=None, state="MEAN_STD", **settings):
    if action:
        modes = {"ACTION": action, "STATE": state, "VISUAL": "IDENTITY"}
        settings["normalization_mapping"] = {k: NormalizationMode(m) for k, m in modes.items()}
    features = {key: PolicyFeature(FeatureType(t), shape) for key, (t, shape) in FEATURES.items()}
    outputs = {"action": features.pop("action")}
    return make_policy_config(
        kind, device="cpu", input_features=features, output_features=outputs, **settings
    )


def saved(folder, config, change=lambda pre, post: None, stats=None):
    """The processors as LeRobot loads them again."""
    stats = stats or {"action": stats_of(ACTIONS), STATE: stats_of(STATES)}
    config._runtime_dataset_meta = type("Metadata", (), {"fps": 30})
    processors = make_pre_post_processors(config, dataset_stats=stats)
    change(*processors)
    for part in (config, *processors):
        part.save_pretrained(folder / "pretrained_model")
    return make_pre_post_processors(config, pretrained_path=str(folder / "pretrained_model"))


def assert_close(ours, theirs):
    assert ours.shape == tuple(theirs.shape)
    np.testing.assert_allclose(ours, theirs, 2e-6, 2e-6)


def assert_same(recipe, pre, post, state_key=STATE, actions=ACTIONS, beyond=1):
    """On chunks from all over the episodes. `beyond` takes values that far out of their range."""
    frames = np.arange(0, len(actions) - 5, 13)
    chunks, states = actions[frames[:, None] + np.arange(5)], STATES[frames]
    chunks[0, :, :3] *= beyond
    states[0, :3] *= beyond
    given = {state_key: torch.tensor(states), "action": torch.tensor(chunks)}
    images = torch.zeros(len(frames), 3, 32, 32)
    theirs = pre(given | {IMAGE: images, "task": ["reach"] * len(frames)})
    if "actions" in theirs:  # LaWAM has names of its own, and pads the steps too.
        theirs |= {"action": theirs["actions"][:, :5], STATE: theirs["state"]}
    assert_close(recipe.encode_actions(chunks, states), theirs["action"])
    if recipe.state != ():
        assert_close(recipe.encode_state(states), theirs[STATE])
    y = np.float32(RANDOM.normal(size=theirs["action"].shape))
    commands = recipe.decode_actions(y, states)
    is_cut = any("crop" in name or "slot" in name or "evo1" in name for name in step_names(post))
    assert_close(commands, post(torch.tensor(y if is_cut else y[..., :7])))


def step_names(processor):
    return [step._registry_name for step in processor.steps]


@pytest.fixture
def offline(monkeypatch):
    """Gives a policy's config, and has its steps for text and images do and download nothing."""

    def packed(step, transition):
        actions = step._pad_action(transition[TransitionKey.ACTION])[0]
        return transition | {TransitionKey.ACTION: actions}

    def with_text(step, transition):
        names = "pixel_values input_ids attention_mask act_placeholder_mask flow_placeholder_mask"
        return transition | {TransitionKey.COMPLEMENTARY_DATA: dict.fromkeys(names.split())}

    def config_of(kind, **settings):
        family = re.sub("_(edge|nano)$", "", kind)
        module = importlib.import_module(f"lerobot.policies.{family}.processor_{family}")
        monkeypatch.setattr(module, "downloaded", lambda *where: Path(), raising=False)
        calls = {"molmoact2_pack_inputs": packed, "lawam_qwen_inputs": with_text}
        for name in ProcessorStepRegistry.list():
            if re.search(
                "token|qwen|template|prompt|render|v2_image|molmoact2_pack|canvas|idle", name
            ):
                step = ProcessorStepRegistry.get(name)
                monkeypatch.setattr(step, "__call__", calls.get(name, lambda step, given: given))
                monkeypatch.setattr(step, "__post_init__", lambda step: None, raising=False)
                monkeypatch.setattr(step, "save_artifacts", lambda step, folder: {})
        return policy_config(kind, **NEEDED.get(kind, {}) | settings)

    return config_of


def spans(key, **joints):
    return {
        f"{key}.{joint}.position": SlotMapping([{key: {"start": a, "end": b}} for a, b in own])
        for joint, own in joints.items()
    }


NEEDED = {
    "eo1": {"vlm_config": {}},
    "fastwam": {"image_size": (32, 32)},
    "nat_vla": {"vlm_config": {"text_config": {"vocab_size": 8}}},
    "lingbot_vla_v2": {
        "action_slots": spans("action", effector=[(6, 7)], arm=[(3, 6), (0, 3)]),
        "state_slots": spans(STATE, arm=[(0, 6)], head=[(6, 8)]),
    },
    "longwam": {"camera_keys": (IMAGE,), "proprio_dim": 8},
    "molmoact2": {"normalize_gripper": True},
    "wall_oss_05": {"camera_key_mapping": {IMAGE: "face_view"}},
}
MOVING = recorded()[0].reshape(-1, 7)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("dm05", {}),
        ("dm05", {"action": "QUANTILES", "state": "MEAN_STD"}),
        ("dm05", {"norm_clip": False}),
        ("evo1", {"max_state_dim": 12}),
        ("evo1", {"action": "MEAN_STD", "state": "QUANTILES"}),
        ("lawam", {}),
        ("lawam", {"flow_use_state": True, "clip_normalized_actions": True}),
        ("lingbot_vla_v2", {}),
        ("lingbot_vla_v2", {"use_relative_actions": True}),
        ("longwam", {}),
        ("molmoact2", {}),
        ("vla_jepa", {}),
        ("wall_oss_05", {}),
    ],
)
def test_policies_that_clamp_pad_or_scatter(tmp_path, offline, kind, settings):
    stats = {"action": stats_of(MOVING), STATE: stats_of(STATES)}
    processors = saved(tmp_path, offline(kind, **settings), stats=stats)
    recipe = sf.load_recipe(tmp_path)
    recipe.save(tmp_path / "recipe.json")
    for each in (recipe, sf.load_recipe(tmp_path / "recipe.json")):
        assert_same(each, *processors, actions=MOVING, beyond=8)


def test_a_gripper_that_is_not_normalized(tmp_path, offline):
    names = {"action": NAMES, STATE: [*NAMES, "spare"]}
    config = offline("molmoact2", normalize_gripper=False, dataset_feature_names=names)
    processors = saved(tmp_path, config)
    recipe = sf.load_recipe(tmp_path)
    assert (recipe.mask[5:], recipe.state_mask[5:]) == ((True, False), (True, False, True))
    assert_same(recipe, *processors)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("evo1", {"binarize_gripper": True}, "'evo1_action_processor' with binarize_gripper"),
        ("evo1", {"postprocess_action_dim": 6}, "'evo1_action_processor' with action_dim=6"),
        ("fastwam", {"toggle_action_dimensions": [6]}, "fastwam_action_toggle_processor"),
        ("lawam", {"pre_snap_gripper_action": True}, "lawam_pre_snap_gripper"),
        ("longwam", {"toggle_action_dimensions": [6]}, "longwam_action_toggle"),
        ("longwam", {"action": "IDENTITY"}, "'longwam_action_clamp' with clip=5"),
        ("molmoact2", {"joint_signs": [-1.0], "joint_offsets": [0.0]}, "state_frame_transform"),
        ("vla_jepa", {"binarize_gripper_action": True}, "vla_jepa_binarize_gripper"),
        ("wall_oss_05", {}, "eps is 1.0 in one and 0.0 in the other"),  # One joint is constant.
    ],
)
def test_what_a_recipe_cannot_do_is_refused_by_name(tmp_path, offline, kind, settings, message):
    saved(tmp_path, offline(kind, **settings))
    with pytest.raises(sf.DataError, match=message):
        sf.load_recipe(tmp_path)


@pytest.mark.parametrize("name", [name for name in PRESETS if name.startswith("lerobot/")])
def test_each_preset_is_its_policys_default(tmp_path, offline, name):
    kind = name.removeprefix("lerobot/")
    config = offline(kind, **({"flow_use_state": True} if kind == "lawam" else {}))
    options = {"actions": "action", "state": STATE, "horizon": 5}
    if kind == "lingbot_vla_v2":  # Those of NEEDED: they depend on the robot.
        options |= {"slots": [3, 4, 5, 0, 1, 2, 28], "state_slots": [0, 1, 2, 3, 4, 5, 46, 47]}
    recipe = sf.Recipe.for_policy(name, **options).fit(sf.Episodes(ACTIONS, STATES))
    recipe.save(tmp_path / "meta")
    assert_same(recipe, *saved(tmp_path, config, stats=load_stats(tmp_path)), beyond=8)
    edge = sf.Recipe.for_policy(name, delta=[True]).edge
    assert edge == ("drop" if hasattr(config, "use_relative_actions") else "repeat")


def test_a_preset_counts_relative_chunks_as_lerobot_does():
    rows = {"action": MOVING, STATE: STATES[:, :7], "episode_index": np.arange(2).repeat(LENGTH)}
    theirs = compute_relative_action_stats(rows, {"action": {"shape": (7,)}}, chunk_size=8)
    episodes = sf.Episodes(MOVING, STATES, [0, LENGTH, 2 * LENGTH])
    recipe = sf.Recipe.for_policy("lerobot/pi0", horizon=8, delta=[True] * 7).fit(episodes)
    for field in ("mean", "std", "min", "max"):
        assert_close(getattr(recipe.stats["actions"], field), theirs[field])


@pytest.mark.parametrize("version", ["0.3.3", "0.5.1"])
def test_older_releases(tmp_path, version):
    if not (release := Path(sys.prefix, "older", version)).is_dir():
        pytest.skip(f"needs LeRobot {version} in {release}, where `make test-lerobot` puts it")
    actions = ACTIONS * np.float32([1e-4, 1, 1, 1, 1, 1, 1])  # Here eps matters.
    chunks, states = actions[:200].reshape(-1, 5, 7), STATES[:200:5]
    y = np.float32(RANDOM.normal(size=chunks.shape))
    np.savez(tmp_path / "given.npz", chunks=chunks, states=states, y=y)
    script = Path(__file__).with_name("older_lerobot.py")
    environment = os.environ | {"PYTHONPATH": str(release)}
    subprocess.run([sys.executable, script, tmp_path], check=True, env=environment)
    results = [*tmp_path.glob("*/results.npz")]
    assert len(results) == 2
    for file in results:
        recipe, theirs = sf.load_recipe(file.parent), np.load(file)
        assert_close(recipe.encode_actions(chunks, states), theirs["targets"])
        assert_close(recipe.encode_state(states), theirs["inputs"])
        assert_close(recipe.decode_actions(y, states), theirs["commands"])


def test_a_base_models_statistics_are_those_of_one_dataset(tmp_path):
    """LeRobot leaves such keys unused, so it gets the same statistics under their plain names."""
    stats = {"action": stats_of(ACTIONS), STATE: stats_of(STATES)}
    keyed = {f"so100.buffer.{key}": own for key, own in stats.items()}
    keyed["so100-blue.buffer.action"] = stats_of(ACTIONS + 1)
    saved(tmp_path / "base", policy_config("act"), stats=keyed)
    recipe = sf.load_recipe(tmp_path / "base", embodiment="so100")
    assert_same(recipe, *saved(tmp_path / "plain", policy_config("act")))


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
    assert recipe.delta == (True, not excluded, *[True] * 5)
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


# That is an older release's name for pi0_fast.
POLICIES = {*_core.known_lerobot_policies()} - {"pi0fast"}


@pytest.mark.parametrize("kind", sorted(POLICIES))
def test_the_frames_of_each_policy(tmp_path, kind):
    config = make_policy_config(kind, device="cpu", **(NEEDED[kind] if kind == "eo1" else {}))
    config.save_pretrained(tmp_path)
    features = {key: {"type": "STATE", "shape": [2]} for key in ("action", "observation.state")}
    scaling = {"features": features, "norm_map": {}}
    for stage, name in (("pre", "normalizer_processor"), ("post", "unnormalizer_processor")):
        steps = [{"registry_name": name, "config": scaling}]
        (tmp_path / f"policy_{stage}processor.json").write_text(json.dumps({"steps": steps}))
    recipe = sf.load_recipe(tmp_path)
    first = recipe.first_step
    assert [*range(first, first + recipe.horizon)] == config.action_delta_indices
    if recipe.state_steps:
        assert [*recipe.state_steps] == config.observation_delta_indices


def test_the_known_steps_are_lerobots():
    """From its source, since many policies need packages of their own to be imported."""
    files = Path(lerobot.__file__).parent.rglob("*processor*.py")
    names = {name for file in files for name in re.findall(r'"(\w+)"', file.read_text())}
    known = {*_core.known_lerobot_steps()}
    (by_class,) = known - names - set(ProcessorStepRegistry.list())
    module, _, name = by_class.rpartition(".")
    assert hasattr(importlib.import_module(module), name)
