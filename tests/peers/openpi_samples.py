"""A dataset, a tokenizer and a tiny model for the tests against openpi. Nothing is downloaded."""

import dataclasses
import io
import os
import runpy
from pathlib import Path

import flax.nnx as nnx
import jax.numpy as jnp
import numpy as np
import sentencepiece
from lerobot.common.datasets.lerobot_dataset import LeRobotDataset
from openpi.models import model, pi0_config, pi0_fast

import stepform as sf

HORIZON, LENGTH, WIDTH = 10, 120, 14


def recorded():
    """Actions and states `[2, LENGTH, WIDTH]`: two real arms', if the real datasets are at hand."""
    if folder := os.environ.get("STEPFORM_TEST_DATA"):
        g1 = sf.read_episodes(Path(folder, "data/lerobot/g1"), episodes=[0, 1])
        frames = g1.offsets[:2, None] + 60 + np.arange(LENGTH)
        return g1.actions[frames, :WIDTH], g1.state[frames, :WIDTH]
    record = runpy.run_path(Path(__file__).parents[2] / "examples/make_sample.py")["record"]
    arms = [record(np.random.default_rng(seed)) for seed in range(4)]
    arms = np.float32([[values[-LENGTH:] for values in arm] for arm in arms])
    return tuple(np.concatenate([arms[:2], arms[2:]], axis=-1).swapaxes(0, 1))


def write_dataset(repo_id):
    """It has the columns of openpi's ALOHA config, and those of its DROID one."""
    names = [f"joint_{letter}" for letter in "abcdefghijklmn"]
    image = {"dtype": "image", "shape": (8, 8, 3), "names": ["height", "width", "channels"]}
    cameras = ["observation.images.top", "wrist_image_left"]
    cameras += ["exterior_image_1_left", "exterior_image_2_left"]
    features = dict.fromkeys(cameras, image)
    spans = {"action": (0, 14), "observation.state": (0, 14), "actions": (0, 8)}
    spans |= {"gripper_position": (7, 8), "joint_position": (0, 7)}
    for key, (start, end) in spans.items():
        features[key] = {"dtype": "float32", "shape": (end - start,), "names": names[start:end]}
    dataset = LeRobotDataset.create(repo_id, 30, features=features, use_videos=False)
    pictures = dict.fromkeys(cameras, np.zeros((8, 8, 3), np.uint8))
    for actions, states in zip(*recorded(), strict=True):
        for action, state in zip(actions, states, strict=True):
            row = {k: (action if "action" in k else state)[a:b] for k, (a, b) in spans.items()}
            dataset.add_frame(row | pictures | {"task": "reach"})
        dataset.save_episode()
    return dataset.root


def write_tokenizer(cache):
    """Where openpi finds PaliGemma's, and so downloads none."""
    words, text = (
        " ".join(["Task: reach, State: ; Action:", *map(str, range(-1, 256))]),
        io.BytesIO(),
    )
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([words]),
        model_writer=text,
        model_type="char",
        character_coverage=1.0,
        minloglevel=2,
    )
    (cache / "big_vision").mkdir(parents=True)
    (cache / "big_vision/paligemma_tokenizer.model").write_bytes(text.getvalue())


class Echo(model.BaseModel):
    """It predicts the `noise` that it is given, so it is perfect where that is the target."""

    def __init__(self, config):
        super().__init__(config.action_dim, config.action_horizon, config.max_token_len)
        self.layer = nnx.Linear(config.action_dim, 1, rngs=nnx.Rngs(0))

    def compute_loss(self, rng, observation, actions, *, train=False):
        return jnp.square(self.layer(actions)[..., 0])

    def sample_actions(self, rng, observation, *, noise):
        return noise


@dataclasses.dataclass(frozen=True)
class EchoPi0(pi0_config.Pi0Config):
    action_horizon: int = HORIZON

    def create(self, rng):
        return Echo(self)


class Digits:
    """Stands in for FAST, whose vocabulary would be downloaded. A token is a value's millionths."""

    def __init__(self, length):
        pass

    def tokenize(self, prompt, state, actions):
        values = state if actions is None else np.append(state, actions)
        tokens = np.int32(np.round(np.float64(values) * 1e6))
        return tokens, tokens != 0, tokens, tokens != 0

    def extract_actions(self, tokens, horizon, width):
        return tokens.reshape(horizon, width) / 1e6


@dataclasses.dataclass(frozen=True)
class EchoFast(pi0_fast.Pi0FASTConfig):
    action_horizon: int = HORIZON
    action_dim: int = WIDTH
    fast_model_tokenizer: type = Digits

    def create(self, rng):
        return Echo(self)
