"""Saves checkpoints with LeRobot 0.3.3 or 0.5.1, whichever is on the path, and what each gives.

Usage: older_lerobot.py FOLDER, which has given.npz.
"""

import sys
import types
from pathlib import Path

import lerobot
import numpy as np
import torch

# These packages import every policy, and most of those need an older transformers.
policies = sys.modules["lerobot.policies"] = types.ModuleType("lerobot.policies")
policies.__path__ = [str(Path(lerobot.__file__).with_name("policies"))]

from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature  # noqa: E402
from lerobot.policies.act.configuration_act import ACTConfig  # noqa: E402

STATE = "observation.state"


def with_buffers(folder, config, stats, batch, y):
    from lerobot.policies.act.modeling_act import ACTPolicy

    policy = ACTPolicy(config, stats)
    policy.save_pretrained(folder)
    batch = policy.normalize_targets(policy.normalize_inputs(batch))
    return batch, policy.unnormalize_outputs({"action": y})["action"]


def with_processors(folder, config, stats, batch, y):
    """One has relative actions, and the other has those steps switched off."""
    from lerobot.policies.act.processor_act import make_act_pre_post_processors
    from lerobot.processor import AbsoluteActionsProcessorStep, RelativeActionsProcessorStep

    pre, post = make_act_pre_post_processors(config, stats)
    step = RelativeActionsProcessorStep(folder.name == "MIN_MAX", ["a"], [*"abcdefg"])
    pre.steps = [step, *pre.steps]
    post.steps = [*post.steps, AbsoluteActionsProcessorStep(step.enabled, step)]
    for part in (config, pre, post):
        part.save_pretrained(folder)
    return pre(batch), post(y)


def main(root):
    given = {name: torch.tensor(values) for name, values in np.load(root / "given.npz").items()}
    batch = {"action": given["chunks"], STATE: given["states"]}
    rows = {key: values.flatten(end_dim=-2) for key, values in batch.items()}
    stats = {
        key: {"mean": x.mean(0), "std": x.std(0), "min": x.amin(0), "max": x.amax(0)}
        for key, x in rows.items()
    }
    for action, state in (("MEAN_STD", "MIN_MAX"), ("MIN_MAX", "MEAN_STD")):
        modes = {"ACTION": NormalizationMode(action), "STATE": NormalizationMode(state)}
        inputs = {STATE: PolicyFeature(FeatureType.STATE, (8,))}
        config = ACTConfig(
            input_features=inputs | {"observation.world": PolicyFeature(FeatureType.ENV, (2,))},
            output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
            normalization_mapping=modes,
            device="cpu",
            dim_model=16,
            dim_feedforward=16,
        )
        run = with_buffers if lerobot.__version__ == "0.3.3" else with_processors
        seen, commands = run(root / action, config, stats, batch, given["y"])
        results = {"targets": seen["action"], "inputs": seen[STATE], "commands": commands}
        np.savez(root / action / "results.npz", **results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
