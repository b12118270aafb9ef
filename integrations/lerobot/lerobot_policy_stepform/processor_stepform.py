"""LeRobot's processors, with the recipe in place of their scaling of the state and the actions.

The policy decodes its own chunks, since only it knows the state that each was predicted from. So
the postprocessor gets commands, and leaves them as they are.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from lerobot.configs import FeatureType
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from lerobot.policies.diffusion.processor_diffusion import make_diffusion_pre_post_processors
from lerobot.policies.pi0.processor_pi0 import make_pi0_pre_post_processors
from lerobot.policies.pi05.processor_pi05 import make_pi05_pre_post_processors
from lerobot.policies.smolvla.processor_smolvla import make_smolvla_pre_post_processors
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    DeviceProcessorStep,
    EnvTransition,
    NormalizerProcessorStep,
    PolicyProcessorPipeline,
    ProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
    TransitionKey,
    UnnormalizerProcessorStep,
    load_pretrained_policy_processors,
)
from lerobot.utils.constants import OBS_STATE

import stepform as sf
from lerobot_policy_stepform.configuration_stepform import RecipeConfig

Processors: TypeAlias = tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]

RECIPE_FOLDER = "stepform_recipe"  # Where `sf.load_recipe` looks in a checkpoint.
# `[B, S]`, as the robot measured it. It is a NumPy array, which no later step moves or rounds.
PRESENT_STATE = "observation.stepform_present_state"


@ProcessorStepRegistry.register("stepform_encode")
class EncodeStep(ProcessorStep):
    """Encodes the state and a batch's chunks, and passes on the present state for the policy.

    It works on the host, so it needs no CUDA in stepform, and refuses values that are not finite.
    LeRobot loads it with the path of its artifact, and then it refuses to run: only this
    plug-in's policies decode, and their processors get the recipe from their config.
    """

    def __init__(self, recipe: sf.Recipe | str) -> None:
        self.recipe = recipe

    def __call__(self, transition: EnvTransition) -> EnvTransition:
        recipe, observation = self._bound_recipe(), dict(transition[TransitionKey.OBSERVATION])
        given, chunks = observation.pop(OBS_STATE), transition.get(TransitionKey.ACTION)
        state, has_history = given.cpu().numpy(), given.ndim == 3
        present = observation[PRESENT_STATE] = state[:, -1] if has_history else state
        if has_history or not recipe.state_steps:  # Else the policy keeps the history.
            observation[OBS_STATE] = torch.from_numpy(recipe.encode_state(state)).to(given.device)
        # A sample that is handed to `select_action` may bring its action, which is no target.
        targets = None
        if chunks is not None and chunks.ndim == 3:
            targets = recipe.encode_actions(chunks.cpu(), present).to(chunks.device)
        return {**transition, TransitionKey.OBSERVATION: observation, TransitionKey.ACTION: targets}

    def save_artifacts(self, save_directory: Path) -> dict[str, str]:
        """For `sf.load_recipe`, and for a robot's C++ program."""
        self._bound_recipe().save(save_directory / RECIPE_FOLDER, "openpi")
        return {"recipe": RECIPE_FOLDER}

    def transform_features(self, features: Any) -> Any:
        return features

    def _bound_recipe(self) -> sf.Recipe:
        if isinstance(self.recipe, str):
            raise sf.DataError(
                f"{Path(self.recipe).parent}: these processors belong to a stepform policy: give "
                "make_pre_post_processors the checkpoint's own config, or lerobot-train its type"
            )
        return self.recipe


def _with_recipe(config: RecipeConfig, processors: Processors) -> Processors:
    """The stock normalizers stay, for the images and because the trainer overrides them by name."""
    pre, post = processors
    for step in (*pre.steps, *post.steps):
        if isinstance(step, NormalizerProcessorStep | UnnormalizerProcessorStep):
            step.features = {k: v for k, v in step.features.items() if k != OBS_STATE}
            step.norm_map = {k: v for k, v in step.norm_map.items() if k != FeatureType.ACTION}
        elif isinstance(step, RelativeActionsProcessorStep | AbsoluteActionsProcessorStep):
            step.enabled = False  # A pretrained model may have had them on.
    steps = [step for step in pre.steps if not isinstance(step, EncodeStep)]
    changes_values = DeviceProcessorStep | NormalizerProcessorStep  # The first may round them.
    place = next(i for i, step in enumerate(steps) if isinstance(step, changes_values))
    pre.steps = [*steps[:place], EncodeStep(config.stepform), *steps[place:]]
    return pre, post


def _made(make: Callable[..., Processors], config: RecipeConfig, dataset_stats: Any) -> Processors:
    return _with_recipe(config, make(config, dataset_stats))


def _loaded(
    config: RecipeConfig, dataset_stats: Any, dataset_meta: Any, **where: Any
) -> Processors:
    """From a checkpoint of this plug-in's, or from a stock one that is to be fine-tuned."""
    saved = load_pretrained_policy_processors(**where, trust_remote_code=config.trust_remote_code)
    return _with_recipe(config, saved)


# LeRobot looks these names up.
make_stepform_act_pre_post_processors = partial(_made, make_act_pre_post_processors)
make_stepform_diffusion_pre_post_processors = partial(_made, make_diffusion_pre_post_processors)
make_stepform_smolvla_pre_post_processors = partial(_made, make_smolvla_pre_post_processors)
make_stepform_pi0_pre_post_processors = partial(_made, make_pi0_pre_post_processors)
make_stepform_pi05_pre_post_processors = partial(_made, make_pi05_pre_post_processors)
make_stepform_act_pre_post_processors_from_pretrained = _loaded
make_stepform_diffusion_pre_post_processors_from_pretrained = _loaded
make_stepform_smolvla_pre_post_processors_from_pretrained = _loaded
make_stepform_pi0_pre_post_processors_from_pretrained = _loaded
make_stepform_pi05_pre_post_processors_from_pretrained = _loaded
