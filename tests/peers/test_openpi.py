"""A recipe in openpi's own loader, trainer and server. `make test-openpi` runs these."""

import dataclasses
import json
import os
import runpy
import shutil
import tempfile
from pathlib import Path

# openpi and LeRobot read these as they are imported, and so do the loader's workers.
os.environ["HF_HOME"] = os.environ["OPENPI_DATA_HOME"] = tempfile.mkdtemp()
os.environ["HF_LEROBOT_HOME"] = os.environ["HF_HOME"] + "/lerobot"
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", JAX_PLATFORMS="cpu")
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")

import numpy as np
import openpi
import pytest
import tyro
from openpi import transforms
from openpi.policies.policy_config import create_trained_policy
from openpi.shared import normalize
from openpi.training import config as configs
from openpi.training import data_loader
from openpi_samples import (
    HORIZON,
    LENGTH,
    EchoFast,
    EchoPi0,
    recorded,
    write_dataset,
    write_tokenizer,
)

import stepform as sf
from stepform.openpi import main, with_recipe

HOME = Path(os.environ["HF_HOME"])
ACTIONS, STATE = recorded()
CHUNKS = ACTIONS[:, np.minimum(np.arange(LENGTH)[:, None] + range(HORIZON), LENGTH - 1)]
CHUNKS, STATE = CHUNKS.reshape(-1, HORIZON, 14), STATE.reshape(-1, 14)
FRAMES = range(0, len(STATE), 17)
DELTA = transforms.make_bool_mask(6, -1, 6, -1)
MODELS = {"pi0": EchoPi0(), "pi05": EchoPi0(pi05=True), "pi0_fast": EchoFast()}


@pytest.fixture(scope="module", autouse=True)
def data():
    write_tokenizer(HOME)
    yield write_dataset("local/arms")
    shutil.rmtree(HOME)


def aloha(folder, model="pi05", adapt_to_pi=False, **settings):
    factory = configs.LeRobotAlohaDataConfig(
        "local/arms", adapt_to_pi=adapt_to_pi, default_prompt="reach", **settings
    )
    return configs.TrainConfig(
        "arms",
        exp_name="run",
        model=MODELS[model],
        data=factory,
        assets_base_dir=str(folder / "assets"),
        checkpoint_base_dir=str(folder / "checkpoints"),
        batch_size=4,
        num_workers=0,
        num_train_steps=2,
        wandb_enabled=False,
    )


def by_step(model="pi05", **options):
    options = {"horizon": HORIZON, "delta": DELTA, "per_timestamp": True} | options
    return sf.Recipe.for_policy(f"openpi/{model}", **options)


def stats(config, *flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(configs._CONFIGS_DICT, config.name, config)
        main(["stats", config.name, *flags])
    return config


def samples(config):
    data = config.data.create(config.assets_dirs, config.model)
    dataset = data_loader.create_torch_dataset(data, config.model.action_horizon, config.model)
    return data_loader.transform_dataset(dataset, data)


def train(config):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(HOME))  # It keeps compiled code there.
        runpy.run_path(str(Path(openpi.__file__).parents[2] / "scripts/train.py"))["main"](config)
    return config.checkpoint_dir / "1"


def observation(frame):
    return {"state": STATE[frame], "images": {"cam_high": np.zeros((3, 8, 8), np.uint8)}}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A moved checkpoint whose assets are gone, its config, and the targets that it was given."""
    folder = tmp_path_factory.mktemp("trained")
    recipe = by_step(state_clip=0.5)  # So the robot's state does not follow from the encoded one.
    config = stats(with_recipe(aloha(folder, adapt_to_pi=True), recipe))
    dataset = samples(config)
    targets = {frame: dataset[frame]["actions"] for frame in FRAMES}
    checkpoint = train(dataclasses.replace(config, num_workers=1)).rename(folder / "moved")
    shutil.rmtree(folder / "assets")
    return checkpoint, config, targets


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    config = stats(aloha(tmp_path_factory.mktemp("stock")))
    return train(config), config


def test_a_perfect_model_gives_the_recorded_actions_from_the_checkpoint_alone(trained):
    checkpoint, config, targets = trained
    other = with_recipe(config, by_step(per_timestamp=False))
    for each in (config, stats(dataclasses.replace(other, name="fitted again"))):
        policy = create_trained_policy(each, checkpoint)
        for frame, target in targets.items():
            assert_close(policy.infer(observation(frame), noise=target)["actions"], CHUNKS[frame])


@pytest.mark.parametrize("model", ["pi0", "pi05"])
def test_a_checkpoint_is_not_served_without_its_recipe(trained, tmp_path, model):
    checkpoint, _, targets = trained
    with pytest.raises(FileNotFoundError, match="Norm stats file not found"):
        create_trained_policy(aloha(tmp_path, model), checkpoint)
    pointed = aloha(tmp_path, model, assets=configs.AssetsConfig(asset_id="local/arms/stepform"))
    with pytest.raises(ValueError, match=r"stepform\.openpi\.with_recipe"):
        create_trained_policy(pointed, checkpoint).infer(observation(0), noise=targets[0])


def test_a_stock_checkpoint_is_not_served_with_a_recipe(stock):
    checkpoint, config = stock
    theirs = normalize.load(checkpoint / "assets/local/arms")
    config = with_recipe(config, by_step())
    with pytest.raises(FileNotFoundError, match="stepform"):
        create_trained_policy(config, checkpoint)
    with pytest.raises(sf.DataError, match="this config needs a recipe"):
        create_trained_policy(config, checkpoint, norm_stats=theirs).infer(observation(0))


def test_load_recipe_takes_both_kinds_of_checkpoint(trained, stock):
    recipe = sf.load_recipe(trained[0])
    assert (recipe.per_timestamp, recipe.state_clip, recipe.fps) == (True, 0.5, 30)
    with pytest.raises(sf.DataError, match="prepare"):  # ALOHA's joints are flipped first.
        recipe.encode_state(STATE[0])

    checkpoint, config = stock
    recipe = sf.load_recipe(checkpoint, policy="openpi/pi05", horizon=HORIZON, delta=DELTA)
    policy, dataset = create_trained_policy(config, checkpoint), samples(config)
    for frame in FRAMES:
        y = np.random.default_rng(frame).normal(size=(HORIZON, 32)).astype("f4")
        theirs = policy.infer(observation(frame), noise=y)["actions"]
        assert_close(recipe.decode_actions(y, STATE[frame]), theirs)
        assert_close(recipe.encode_state(STATE[frame]), dataset[frame]["state"])


@pytest.mark.parametrize("adapt_to_pi", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_preset_gives_openpis_own_samples(tmp_path, data, model, adapt_to_pi):
    config = stats(aloha(tmp_path, model, adapt_to_pi))
    theirs = samples(config)
    ours = samples(stats(with_recipe(config, by_step(model, per_timestamp=False))))
    chunker = by_step(model, per_timestamp=False).fit(data).chunker(data)
    for frame in FRAMES:
        own, expected = ours[frame], theirs[frame]
        assert own.keys() == expected.keys()
        for key in ("state", "actions"):
            assert_close(own[key], expected[key])
            if not adapt_to_pi:
                assert_close(chunker([frame])[key][0], expected[key])
        assert np.array_equal(own["tokenized_prompt_mask"], expected["tokenized_prompt_mask"])
        assert model == "pi0_fast" or np.array_equal(
            own["tokenized_prompt"], expected["tokenized_prompt"]
        )


@pytest.mark.parametrize("kind", ["aloha", "droid"])
def test_the_statistics_are_of_what_openpis_script_counts(tmp_path, kind):
    config = aloha(tmp_path, adapt_to_pi=True)
    if kind == "droid":
        base = configs.DataConfig(prompt_from_task=True)
        factory = configs.LeRobotDROIDDataConfig("local/arms", base_config=base)
        config = dataclasses.replace(config, data=factory)
    data = stats(config).data.create(config.assets_dirs, config.model)
    dataset = data_loader.TransformedDataset(
        data_loader.create_torch_dataset(data, HORIZON, config.model),
        [*data.repack_transforms.inputs, *data.data_transforms.inputs],
    )
    rows = [dataset[frame] for frame in range(len(dataset))]
    for key, found in data.norm_stats.items():
        values = np.float64([np.asarray(row[key]) for row in rows]).reshape(-1, len(found.mean))
        assert_close([found.mean, found.std], [values.mean(0), values.std(0)])
        assert_close([found.q01, found.q99], np.quantile(values, [0.01, 0.99], axis=0))
    recipe = sf.load_recipe(config.assets_dirs / "local/arms")
    assert ("prepare" in recipe._record.functions) == (kind == "aloha")
    assert kind == "aloha" or recipe.state == ("joint_position", "gripper_position")


def test_tokens_are_decoded_before_the_recipe(tmp_path, data):
    config = with_recipe(aloha(tmp_path, "pi0_fast"), by_step("pi0_fast").fit(data))
    dataset, policy = samples(config), create_trained_policy(config, train(config))
    for frame in FRAMES:
        tokens = np.float32(dataset[frame]["tokenized_prompt"][14:]).reshape(HORIZON, 14)
        assert_close(policy.infer(observation(frame), noise=tokens)["actions"], CHUNKS[frame])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"horizon": 8}, "has horizon=8, and this config's chunks have horizon=10"),
        ({"stride": 2}, "stride=2"),
        ({"first_step": 1}, "first_step=1"),
        ({"state_steps": (-1, 0)}, "state_steps"),
        ({"delta": None}, "DeltaActions has delta on dimensions 0-5,7-12"),
        ({"mode": "mean_std"}, "bins from -1 to 1"),
        ({"slots": [*range(13), 40], "pad_to": 41}, "width 41, and the model's action_dim is 32"),
        ({"actions": "actions", "delta": [True]}, "the config reads .*'action'"),
    ],
)
def test_a_recipe_that_does_not_suit_the_model_gives_no_batch(tmp_path, data, options, problem):
    config = with_recipe(aloha(tmp_path), by_step(**options).fit(data))
    with pytest.raises(sf.DataError, match=problem):
        next(iter(data_loader.create_data_loader(config)))


@pytest.mark.parametrize("change", ["fps", "other joints", "order", "transforms"])
def test_a_recipe_of_other_data_gives_no_batch(tmp_path, data, change):
    plain = by_step().fit(data).to_dict()
    column = plain["layout"]["actions"][0]
    if change == "fps":
        plain["fps"] = plain["layout"]["fps"] = 50
    elif change == "order":
        column["dimension_names"] = column["dimension_names"][::-1]
    elif change == "other joints":
        column["dimension_names"] = ["wheel", *column["dimension_names"][1:]]
    config = aloha(tmp_path, adapt_to_pi=change == "transforms")
    problem = {"other joints": "wheel", "transforms": "made with prepare=None"}.get(change, change)
    with pytest.raises(sf.DataError, match=problem):
        samples(with_recipe(config, sf.Recipe.from_dict(plain)))[0]


def test_statistics_that_are_missing_or_outdated_stop_the_trainer(tmp_path):
    config = with_recipe(aloha(tmp_path), by_step())
    with pytest.raises(sf.DataError, match=r"python -m stepform\.openpi stats"):
        train(config)
    stats(config)
    with pytest.raises(sf.DataError, match="made with delta on dimensions 0-5,7-12, but used"):
        samples(with_recipe(config, by_step(delta=[True])))[0]


def test_a_transform_that_stepform_cannot_follow_is_named(tmp_path):
    config = aloha(tmp_path)
    data = config.data.create(config.assets_dirs, config.model)
    for step in (transforms.SubsampleActions(2), transforms.DeltaActions([False, True])):
        group = transforms.Group(
            [data.data_transforms.inputs[0], step, transforms.InjectDefaultPrompt("")]
        )
        factory = configs.SimpleDataConfig(
            "local/arms", base_config=data, data_transforms=lambda _, group=group: group
        )
        with pytest.raises(SystemExit, match=type(step).__name__):
            stats(dataclasses.replace(config, data=factory))


def test_openpis_flags_still_set_the_config(tmp_path, data):
    by_step().fit(data).save(tmp_path / "recipe")
    config = with_recipe(aloha(tmp_path, adapt_to_pi=True), tmp_path / "recipe")
    flags = ["arms", "--exp-name=other", "--data.no-adapt-to-pi"]
    parsed = tyro.extras.overridable_config_cli({"arms": ("", config)}, args=flags)
    expected = sf.load_recipe(tmp_path / "recipe").encode_actions(CHUNKS[5], STATE[5])
    assert_close(samples(parsed)[5]["actions"], expected)
    assert json.dumps(dataclasses.asdict(parsed.data), default=str)  # Both trainers log this.
