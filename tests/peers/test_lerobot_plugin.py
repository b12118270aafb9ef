"""The plug-in, in LeRobot's own trainer and serving code. `make test-lerobot` runs this."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import numpy as np
import pytest
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.inference.prediction import predict_chunk
from lerobot.policies import (
    ExecutionMode,
    get_policy_class,
    make_policy,
    make_policy_config,
    make_pre_post_processors,
)
from lerobot.policies.act.modeling_act import ACTPolicy, ACTTemporalEnsembler
from lerobot.policies.rtc import RTCConfig
from lerobot.processor import ProcessorStepRegistry, load_pretrained_policy_processors
from lerobot.scripts import lerobot_train
from lerobot.utils.import_utils import register_third_party_plugins
from lerobot_samples import (
    IMAGE,
    LENGTH,
    NAMES,
    REPOSITORY,
    STATE,
    recorded,
    shrink_pi_models,
    write_dataset,
    write_language_model,
)

import stepform as sf

register_third_party_plugins()

KINDS = ["act", "diffusion", "smolvla", "pi0", "pi05"]
QUIET = ["--trackio.enable=false", "--num_workers=0", "--batch_size=2"]
DELTAS = {"horizon": 8, "delta": [True] * 6, "per_timestamp": True}
HISTORY = {"mode": "min_max", "first_step": -1, "state_steps": (-1, 0)}
MEMORY = {"memory_frames": 2, "memory_stride": 2, "memory_temporal_attention_every": 2}
POSE = {"delta": None, "relative": [sf.Pose(0, "euler_xyz", to="rot6d_rows")], "accept": "rotation"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data") / "arm")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The settings of a small policy of each kind."""
    language = str(write_language_model(tmp_path_factory.mktemp("language")))
    chunk, vision = {"chunk_size": 8, "n_action_steps": 5}, {"pretrained_backbone_weights": None}
    pi = chunk | {"text_tokenizer_name": language, "image_resolution": (28, 28)}
    unet = {"down_dims": (8, 16), "num_inference_steps": 2, "use_group_norm": True}
    with pytest.MonkeyPatch.context() as patch:
        shrink_pi_models(patch)
        yield {
            "act": chunk | vision | {"dim_model": 16, "dim_feedforward": 16},
            "diffusion": vision | unet | {"horizon": 8, "n_action_steps": 5},
            "smolvla": chunk | {"vlm_model_name": language, "resize_imgs_with_padding": (32, 32)},
            "pi0": pi,
            "pi05": pi,
        }


def fitted(root, kind="act", **options):
    return sf.Recipe(**DELTAS | (HISTORY if kind == "diffusion" else {}) | options).fit(root)


@pytest.fixture
def build(root, small, tmp_path):
    """A policy with its processors, as the trainer makes them."""

    def build(kind, recipe, /, meta=None, rename_map=None, **settings):
        recipe.save(tmp_path / "recipe.json")
        settings = small[kind] | {"device": "cpu", "recipe": tmp_path / "recipe.json"} | settings
        config = make_policy_config(f"stepform_{kind}", **settings)
        meta = meta or LeRobotDatasetMetadata("local/arm", root)
        policy = make_policy(config, meta, rename_map=rename_map)
        return policy, *make_pre_post_processors(config, dataset_stats=meta.stats)

    return build


@pytest.fixture
def train(root, small, monkeypatch):
    """Runs lerobot-train in this process, and gives its last checkpoint."""

    def train(output, *flags, like=None):
        settings = small[like] | {"push_to_hub": False} if like else {}
        words = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
        data = ["--dataset.repo_id=local/arm", f"--dataset.root={root}", f"--output_dir={output}"]
        policy = [f"--policy.{name}={value}" for name, value in words.items()]
        monkeypatch.setattr(sys, "argv", ["train", *QUIET, *data, "--steps=1", *policy, *flags])
        lerobot_train.main()
        return (output / "checkpoints/last").resolve() / "pretrained_model"

    return train


def loaded(checkpoint):
    config = PreTrainedConfig.from_pretrained(checkpoint)
    policy = get_policy_class(config.type).from_pretrained(checkpoint)
    return policy, *make_pre_post_processors(config, checkpoint)


def observation(tick, envs=2):
    state, image = torch.tensor(recorded()[1][:envs, tick]), torch.full((envs, 3, 32, 32), 0.5)
    return {STATE: state, IMAGE: image, "task": ["reach"] * envs}


def replace_network(policy, predict):
    """`predict` takes the state that the network gets, or None if that is in its prompt."""
    if policy.name == "stepform_act":
        policy.model.forward = lambda batch: (predict(batch[STATE]), None)
    elif policy.name == "stepform_diffusion":
        width = policy.config.robot_state_feature.shape[0]
        policy.diffusion.conditional_sample = lambda size, condition: predict(
            condition.view(size, policy.config.n_obs_steps, -1)[..., :width]
        )
    else:
        policy.model.sample_actions = lambda *inputs, **_: torch.nn.functional.pad(
            predict(inputs[4][:, :7] if inputs[4:] else None), (0, 25)
        )


def assert_serves_what_was_recorded(policy, pre, post, chunker, stride=1):
    """With a perfect model, for two robots at once. Gives the ticks at which it was asked."""
    asked = []

    def perfect(state):
        batch = chunker(np.array([tick, LENGTH + tick]))
        if state is not None:
            np.testing.assert_array_equal(state, batch["state"].reshape(state.shape))
        asked.append(tick)
        return torch.tensor(batch["actions"])

    replace_network(policy, perfect)
    for _ in range(2):
        policy.reset()
        asked.clear()
        for tick in range(23):
            command = post(policy.select_action(pre(observation(tick))))
            if tick % stride == 0:
                np.testing.assert_allclose(command, recorded()[0][:, tick], 0, 1e-5)
    return asked


def test_the_readmes_commands(root, tmp_path):
    text = (REPOSITORY / "README.md").read_text().replace("\\\n", "")
    block = re.search(r"```console\n([^`]*lerobot-train[^`]*)```", text)[1]
    install, stats, train = re.findall(r"^\$ (.*)", block, re.MULTILINE)
    assert install == "pip install . ./integrations/lerobot"  # The Makefile has done that.
    few_steps = " ".join([*QUIET, "--steps=3", "--policy.pretrained_backbone_weights=null"])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for command in (stats, f"{train} {few_steps}"):
        environment = os.environ | {"DATA": str(root), "PATH": path}
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)
    (checkpoint,) = tmp_path.glob("**/checkpoints/000003/pretrained_model")
    recipe = sf.load_recipe(checkpoint)
    assert (recipe.per_timestamp, recipe.delta) == (True, (True,) * 6)
    assert assert_serves_what_was_recorded(*loaded(checkpoint), recipe.chunker(root)) == [0]


@pytest.mark.parametrize("kind", KINDS)
def test_it_trains_and_is_moved_and_served(root, train, tmp_path, kind, capfd):
    recipe = fitted(root, kind)
    recipe.save(tmp_path / "recipe")
    flags = f"--policy.type=stepform_{kind}", f"--policy.recipe={tmp_path / 'recipe'}"
    checkpoint = train(tmp_path / "run", *flags, like=kind).rename(tmp_path / "moved")
    assert "per_timestamp_mean" not in "".join(capfd.readouterr())
    shutil.rmtree(tmp_path / "recipe")
    assert sf.load_recipe(checkpoint) == recipe
    policy, pre, post = loaded(checkpoint)
    command = post(policy.select_action(pre(observation(0))))
    assert command.shape == (2, 7)
    assert command.isfinite().all()
    asked = assert_serves_what_was_recorded(policy, pre, post, recipe.chunker(root))
    assert asked == [0, 5, 10, 15, 20]


def test_resuming_and_fine_tuning(root, train, tmp_path):
    recipe, other = fitted(root), fitted(root, mode="quantile")
    recipe.save(tmp_path / "recipe")
    other.save(tmp_path / "other")
    flags = "--policy.type=stepform_act", f"--policy.recipe={tmp_path / 'recipe'}", "--save_freq=1"
    whole = train(tmp_path / "whole", *flags, "--steps=2", like="act")
    shutil.rmtree(tmp_path / "recipe")
    first = shutil.copytree(whole.parents[1] / "000001", tmp_path / "again/checkpoints/000001")
    config = f"--config_path={first / 'pretrained_model/train_config.json'}"
    resumed = train(tmp_path / "again", config, "--resume=true", "--steps=2")
    weights = (folder.joinpath("model.safetensors").read_bytes() for folder in (whole, resumed))
    assert len(set(weights)) == 1

    kept = train(tmp_path / "kept", f"--policy.path={whole}")
    new = train(tmp_path / "new", f"--policy.path={whole}", f"--policy.recipe={tmp_path / 'other'}")
    for checkpoint, own in ((resumed, recipe), (kept, recipe), (new, other)):
        assert sf.load_recipe(checkpoint) == own
        assert_serves_what_was_recorded(*loaded(checkpoint), own.chunker(root))


def test_fine_tuning_a_stock_model_that_had_relative_actions(root, train, tmp_path):
    stock = "--policy.type=pi05", "--policy.use_relative_actions=true"
    base = train(tmp_path / "base", *stock, like="pi05")
    recipe = fitted(root, mode="quantile")
    recipe.save(tmp_path / "recipe")
    flags = "--policy.type=stepform_pi05", f"--policy.recipe={tmp_path / 'recipe'}"
    tuned = train(tmp_path / "run", *flags, f"--policy.pretrained_path={base}", like="pi05")
    policy, pre, post = loaded(tuned)
    before = get_policy_class("pi05").from_pretrained(base).model.action_in_proj.weight
    torch.testing.assert_close(policy.model.action_in_proj.weight, before, rtol=0, atol=1e-3)
    assert_serves_what_was_recorded(policy, pre, post, recipe.chunker(root))
    bins = np.digitize(recipe.encode_state(recorded()[1][0, 9]), np.arange(-128, 128) / 128) - 1
    assert f"State: {' '.join(map(str, bins))};" in pre(observation(9))["task"][0]


@pytest.mark.parametrize(
    ("kind", "options", "settings"),
    [
        ("act", {"stride": 2, "edge": "drop"}, {}),
        ("act", {"stride": 3}, {"n_action_steps": 8}),
        ("act", {"first_step": -2, "edge": "mask"}, {"n_action_steps": 8}),
        ("act", {}, {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}),
        ("act", POSE | {"state_sincos": [(3, 2)]}, {}),
        ("act", {"slots": [8, 0, 1, 2, 3, 4, 5], "pad_to": 10}, {}),
        ("diffusion", {"state_delta": [True] * 3}, {}),
        ("diffusion", {"first_step": 0, "state_steps": None}, {"n_obs_steps": 1}),
        ("smolvla", {}, {}),
        ("pi05", {}, MEMORY | {"use_visual_memory": True}),
    ],
)
def test_batches_are_the_chunkers_and_are_served(root, build, kind, options, settings):
    recipe = fitted(root, kind, **options)
    policy, pre, post = build(kind, recipe, **settings)
    times = resolve_delta_timestamps(policy.config, LeRobotDatasetMetadata("local/arm", root))
    dataset = LeRobotDataset("local/arm", root, delta_timestamps=times)
    frames = [0, 1, 50, LENGTH - 3, LENGTH - 1, LENGTH]
    theirs = pre(torch.utils.data.default_collate([dataset[frame] for frame in frames]))
    chunker = recipe.chunker(root)
    ours = chunker(frames)
    np.testing.assert_array_equal(theirs["action"], ours["actions"])
    np.testing.assert_array_equal(theirs["action_is_pad"], ours["actions_is_pad"])
    np.testing.assert_array_equal(theirs[STATE].reshape(ours["state"].shape), ours["state"])
    assert policy(theirs)[0].isfinite()
    assert policy.predict_action_chunk(theirs).shape[::2] == (len(frames), 7)
    # A chunk that is played to its end hands over between two steps, and so shifts the next one's.
    in_phase = policy.config.n_action_steps < 8 or recipe.stride == 1
    assert_serves_what_was_recorded(policy, pre, post, chunker, recipe.stride if in_phase else 21)


def test_ensembling_mixes_commands_as_act_does(root, build):
    recipe = fitted(root)
    policy, pre, post = build("act", recipe, n_action_steps=1, temporal_ensemble_coeff=0.2)
    outputs = torch.randn((12, 2, 8, 7), generator=torch.manual_seed(0))
    replace_network(policy, lambda state: outputs[tick])
    theirs = ACTTemporalEnsembler(0.2, 8)
    for tick in range(12):
        expected = theirs.update(recipe.decode_actions(outputs[tick], observation(tick)[STATE]))
        command = post(policy.select_action(pre(observation(tick))))
        np.testing.assert_allclose(command, expected, 0, 1e-5)


def test_a_new_task_drops_the_chunk(root, build):
    policy, pre, _ = build("act", fitted(root))
    counts = []
    for tick in range(4):
        if tick == 2:
            policy.drop_queued_actions()
        policy.select_action(pre(observation(tick)))
        counts.append(policy.count_queued_actions())
    assert counts == [4, 3, 4, 3]
    with pytest.raises(ValueError, match=r"call reset\(\)"):
        policy.select_action(pre(observation(4, envs=1)))


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_real_time_chunking_is_guided_by_the_executors_prefix(root, build, kind):
    recipe = fitted(root)
    policy, pre, post = build(kind, recipe, rtc_config=RTCConfig(execution_horizon=7))
    sample, calls = policy.model.sample_actions, []

    def spy(*inputs, **keywords):
        calls.append((keywords["prev_chunk_left_over"], sample(*inputs, **keywords)))
        return calls[-1][1]

    def predict(tick, **left_over):
        how = {"spec": policy.chunk_inference_spec(), "mode": ExecutionMode.RTC_GUIDED}
        sizes = {"canonical_action_dim": 7, "model_action_dim": 7, "rtc_horizon": 7}
        batch = pre(observation(tick, envs=1))
        return predict_chunk(policy, post, batch, device="cpu", **how, **sizes, **left_over)

    policy.model.sample_actions = spy
    first = predict(40)
    predict(43, inference_delay=1, model_continuation=first.model_actions[3:])
    executor = sf.Executor(recipe)
    executor.observe(recorded()[1][0, 40], 40)
    executor.push(calls[0][1][0], 40)
    executor.observe(recorded()[1][0, 43], 43)
    np.testing.assert_array_equal(first.canonical_actions[3], executor.command(43))
    np.testing.assert_allclose(calls[1][0][0], executor.prefix(43)[0][:7], 0, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"stride": 2}, "stride=2"), ({"first_step": -1}, "first_step=-1"), (POSE, "width")],
)
def test_engines_that_would_misplay_a_chunk_are_refused(root, build, options, message):
    with pytest.raises(sf.DataError, match=f"{message}.*--inference.type=sync"):
        build("act", fitted(root, **options))[0].chunk_inference_spec()


@pytest.mark.parametrize(
    ("kind", "options", "settings", "message"),
    [
        ("act", {"horizon": 9}, {}, "horizon=9, and the policy has chunk_size=8"),
        ("act", {"state_steps": (-1, 0)}, {}, r"state_steps=\(-1, 0\).*n_obs_steps=1"),
        ("act", {"first_step": 1}, {}, "first_step=1"),
        ("act", {"first_step": -8}, {}, "in the past"),
        ("act", {"hold_window": 2, "accept": "held_rows"}, {}, "hold_window=2"),
        ("act", {"state": (), "delta": None}, {}, "no state"),
        (
            "act",
            {"actions": STATE, "delta": None},
            {},
            f"from 'action', and the recipe from '{STATE}",
        ),
        ("act", {}, {"recipe": None}, "give --policy.recipe"),
        ("diffusion", {}, {"n_obs_steps": 3}, r"n_obs_steps=3, which is state_steps=\(-2, -1, 0\)"),
        ("diffusion", {"mode": "mean_std"}, {}, "clip_sample"),
        ("diffusion", {"mask": [True] * 6}, {}, "clip_sample"),
        ("pi0", {"pad_to": 40}, {}, "width 40, and the policy has max_state_dim=32"),
        ("pi0", {}, {"use_relative_actions": True}, "use_relative_actions"),
        ("pi05", {}, {"use_proprioceptive_memory": True}, "use_proprioceptive_memory"),
        ("smolvla", {}, {"adapt_to_pi_aloha": True}, "adapt_to_pi_aloha"),
    ],
)
def test_a_recipe_that_does_not_suit_the_policy(root, build, kind, options, settings, message):
    recipe = fitted(root, kind, **options)
    with pytest.raises(sf.DataError, match=message):
        build(kind, recipe, **settings)


def described(root, folder, change):
    """The dataset's metadata, with a change to its info.json."""
    file = shutil.copytree(root / "meta", folder / "meta") / "info.json"
    info = json.loads(file.read_text())
    change(info)
    file.write_text(json.dumps(info))
    return LeRobotDatasetMetadata("local/other", folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info.update(fps=50), "has 50 fps, and the recipe has 30"),
        (lambda info: info["features"][STATE].update(shape=[8]), "width 8, and the recipe has 7"),
        (lambda info: info["features"]["action"].update(names=NAMES[::-1]), "in the order pan"),
        (lambda info: info["features"]["action"].update(names=[*"abcdefg"]), "actions a, b, c"),
        (lambda info: info["features"].pop(STATE), f"has no '{STATE}'"),
    ],
)
def test_a_recipe_of_other_data(root, build, tmp_path, change, message):
    with pytest.raises(sf.DataError, match=message):
        build("act", fitted(root), described(root, tmp_path, change))


def test_a_recipe_of_other_frames_or_values(root, build):
    def moved(actions, state):
        return actions + 1, state + 1

    def even(actions, state):
        return np.arange(len(actions)) % 2 == 0

    for name, function in (("prepare", moved), ("starts", even)):
        with pytest.raises(sf.DataError, match=f"fitted with {name}"):
            build("act", sf.Recipe(**DELTAS, accept="prepare").fit(root, **{name: function}))


def test_recipes_of_arrays_and_of_renamed_columns(root, build, tmp_path):
    episodes = sf.Episodes(recorded()[0][0], recorded()[1][0])
    build("act", sf.Recipe(**DELTAS).fit(episodes))

    def rename(info):
        info["features"]["observation.joints"] = info["features"].pop(STATE)

    meta = described(root, tmp_path, rename)
    with pytest.raises(sf.DataError, match=r"from 'observation\.joints'"):
        build("act", fitted(root), meta, {"observation.joints": STATE})
    named = sf.Recipe(**DELTAS, actions="action", state="observation.joints").fit(episodes)
    build("act", named, meta, {"observation.joints": STATE})


def test_nothing_serves_it_without_the_recipe(root, build, tmp_path, monkeypatch):
    policy, *processors = build("act", fitted(root))
    for part in (policy, *processors):
        part.save_pretrained(tmp_path)
    with pytest.raises(sf.DataError, match="would serve it without its recipe"):
        ACTPolicy.from_pretrained(tmp_path)
    with pytest.raises(sf.DataError, match="belong to a stepform policy"):
        make_pre_post_processors(make_policy_config("act"), tmp_path)[0](observation(0))
    for call in (policy, policy.select_action, policy.predict_action_chunk):
        with pytest.raises(sf.DataError, match="not encoded"):
            call(observation(0))

    monkeypatch.delitem(PreTrainedConfig._choice_registry, "stepform_act")
    monkeypatch.delitem(ProcessorStepRegistry._registry, "stepform_encode")
    with pytest.raises(ValueError, match=r"'stepform_act'.* is not registered"):
        PreTrainedConfig.from_pretrained(tmp_path)
    with pytest.raises(ImportError, match="stepform_encode"):
        load_pretrained_policy_processors(tmp_path)


def test_a_config_can_be_copied(root, build):
    policy, pre, _ = build("act", fitted(root))
    policy.select_action(pre(observation(0)))
    assert dataclasses.replace(policy.config, n_action_steps=2).stepform == policy.config.stepform
