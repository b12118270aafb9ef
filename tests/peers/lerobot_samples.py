"""Episodes, datasets and small models for the tests against LeRobot. Nothing is downloaded."""

import functools
import os
import runpy
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import numpy as np
import transformers
from lerobot.datasets import LeRobotDataset
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05
from tokenizers import Tokenizer, models, pre_tokenizers

import stepform as sf

REPOSITORY = Path(__file__).parents[2]
STATE, IMAGE = "observation.state", "observation.images.top"
NAMES = ["pan", "lift", "elbow", "flex", "roll", "yaw", "gripper"]
LENGTH = 120
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}


@functools.cache
def recorded():
    """Actions and states `[2, LENGTH, 7]`: a real arm's, if the real datasets are at hand."""
    if folder := os.environ.get("STEPFORM_TEST_DATA"):
        g1 = sf.read_episodes(Path(folder, "data/lerobot/g1"), episodes=[0, 1])
        frames = g1.offsets[:2, None] + 60 + np.arange(LENGTH)
        return g1.actions[frames, :7], g1.state[frames, :7]
    record, random = runpy.run_path(REPOSITORY / "examples/make_sample.py")["record"], np.random
    episodes = [record(random.default_rng(seed)) for seed in (0, 1)]
    return tuple(np.stack([episode[role][-LENGTH:] for episode in episodes]) for role in (0, 1))


def write_dataset(root):
    vector = {"dtype": "float32", "shape": (7,), "names": NAMES}
    image = {"dtype": "image", "shape": (32, 32, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, STATE: dict(vector), IMAGE: image}
    dataset = LeRobotDataset.create("local/arm", 30, features, root=root, use_videos=False)
    random = np.random.default_rng(0)
    for actions, states in zip(*recorded(), strict=True):
        for action, state in zip(actions, states, strict=True):
            picture = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
            dataset.add_frame({"action": action, STATE: state, IMAGE: picture, "task": "reach"})
        dataset.save_episode()
    dataset.finalize()
    return root


def write_language_model(folder):
    """The config and the processor of a small SmolVLM. Its tokenizer serves pi0 and pi05 too."""
    special = {"fake_image_token": "<fake>", "global_image_token": "<all>", "image_token": "<one>"}
    words = ["<pad>", "<unk>", *special.values(), "reach", *map(str, range(256))]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=special
    )
    images, videos = transformers.SmolVLMImageProcessor(), transformers.SmolVLMVideoProcessor()
    transformers.SmolVLMProcessor(images, tokenizer, videos).save_pretrained(folder)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    transformers.SmolVLMConfig(
        text_config=SMALL | heads | {"model_type": "llama", "vocab_size": 512},
        vision_config=SMALL | {"num_attention_heads": 2, "image_size": 32, "patch_size": 8},
        pad_token_id=0,
    ).save_pretrained(folder)
    return folder


def shrink_pi_models(patch):
    """No setting makes their networks smaller than a billion parameters."""

    def shrunk(make, config):
        getattr(config, "text_config", config).vocab_size = 512
        if vision := getattr(config, "vision_config", None):
            vision.update(SMALL | {"num_attention_heads": 2, "projection_dim": 32})
        return make(config=config)

    for module in (modeling_pi0, modeling_pi05):
        gemma = module.GemmaConfig(32, 2, 32, 8, 1, 16)
        patch.setattr(module, "get_gemma_config", lambda variant, gemma=gemma: gemma)
        for name in ("PaliGemmaForConditionalGenerationWithPiGemma", "PiGemmaForCausalLM"):
            patch.setattr(module, name, functools.partial(shrunk, getattr(module, name)))
