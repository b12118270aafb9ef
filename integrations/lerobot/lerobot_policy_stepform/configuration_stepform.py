"""LeRobot's configs, each with a recipe."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.policies import ACTConfig, DiffusionConfig, PI0Config, PI05Config, SmolVLAConfig
from lerobot.utils.constants import ACTION, OBS_STATE

import stepform as sf
from lerobot_policy_stepform.checks import check_dataset, check_options

# As a real base, it would put its own defaults in place of each policy's.
if TYPE_CHECKING:
    from lerobot.configs import PreTrainedConfig as _Config
else:
    _Config = object

# LeRobot's own ways to change the state or the actions, which would apply on top of the recipe.
_CONFLICTS = ("use_relative_actions", "adapt_to_pi_aloha", "use_proprioceptive_memory")


class _RecipeText(str):
    """A recipe as JSON. The trainer logs its whole config, so this prints as a few words."""

    def __repr__(self) -> str:
        return f"<a stepform recipe, {len(self):,} characters>"


@dataclass
class RecipeConfig(_Config):
    """What a recipe adds to a config. It goes before one of LeRobot's among a class's bases."""

    # The folder or file of a stepform recipe, which replaces any that the checkpoint has.
    recipe: str | None = None
    # The recipe itself, as a checkpoint holds it. Do not set this.
    recipe_json: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe is not None:
            self.stepform = sf.load_recipe(self.recipe)
        elif self.recipe_json is not None:
            self.stepform = sf.Recipe.from_dict(json.loads(self.recipe_json))
        else:
            raise sf.DataError(f"{self.type} has no recipe: give --policy.recipe=DIR")
        check_options(self.stepform, self.type)
        self._check_recipe()
        # The path is dropped, so a checkpoint never depends on it. LeRobot's trainer would also
        # take it for a language recipe, and leave out a pretrained model's processors.
        self.recipe, self.recipe_json = None, _RecipeText(json.dumps(self.stepform.to_dict()))
        self._has_policy = False
        if names := self.stepform.action_names:  # lerobot-rollout orders a robot's joints by these.
            self.action_feature_names = list(names)

    @property
    def action_delta_indices(self) -> list[int]:
        recipe = self.stepform
        return [recipe.first_step + step * recipe.stride for step in range(recipe.horizon)]

    def set_dataset_feature_metadata(self, features: dict[str, Any]) -> None:
        """LeRobot calls this with a dataset's features, under the policy's names."""
        self._renamed_features = features

    def prepare(self, meta: LeRobotDatasetMetadata | None) -> None:
        """Checks the dataset, if there is one, and gives the features the model's widths."""
        if meta is not None:
            check_dataset(self.stepform, meta, getattr(self, "_renamed_features", meta.features))
        state, actions = map(self.stepform.model_widths.__getitem__, ("state", "actions"))
        for name, width in (("max_state_dim", state), ("max_action_dim", actions)):
            if width > getattr(self, name, width):
                raise self._unsuited(f"width {width}", f"{name}={getattr(self, name)}")
        self.input_features[OBS_STATE] = PolicyFeature(FeatureType.STATE, (state,))
        self.output_features[ACTION] = PolicyFeature(FeatureType.ACTION, (actions,))
        self._has_policy = True

    def validate_features(self) -> None:
        """Every policy calls this as it is built. A stock one would not decode its output."""
        if not self._has_policy:
            raise sf.DataError(
                f"this is a {self.type} config, and LeRobot's own class would serve it without its "
                f"recipe: use get_policy_class('{self.type}')"
            )
        super().validate_features()

    def _check_recipe(self) -> None:
        recipe = self.stepform
        name = "chunk_size" if hasattr(self, "chunk_size") else "horizon"
        if recipe.horizon != getattr(self, name):
            raise self._unsuited(f"horizon={recipe.horizon}", f"{name}={getattr(self, name)}")
        history = self.observation_delta_indices or []
        expected = tuple(history) if len(history) > 1 else None
        if recipe.state_steps != expected:
            policy = f"n_obs_steps={self.n_obs_steps}, which is state_steps={expected}"
            raise self._unsuited(f"state_steps={recipe.state_steps}", policy)
        for name in _CONFLICTS:
            if getattr(self, name, False):
                raise sf.DataError(
                    f"{self.type}: {name} would change values on top of the recipe: give "
                    f"--policy.{name}=false"
                )

    def _unsuited(self, recipe: str, policy: str) -> sf.DataError:
        return sf.DataError(
            f"{self.type}: the recipe has {recipe}, and the policy has {policy}: change that "
            "setting, or fit a recipe that suits it"
        )


@PreTrainedConfig.register_subclass("stepform_act")
@dataclass
class StepformACTConfig(RecipeConfig, ACTConfig):
    pass


@PreTrainedConfig.register_subclass("stepform_diffusion")
@dataclass
class StepformDiffusionConfig(RecipeConfig, DiffusionConfig):
    def _check_recipe(self) -> None:
        super()._check_recipe()
        recipe = self.stepform
        width = recipe.to_dict()["widths"]["actions"]
        if recipe.mode == "identity" or (recipe.mask is not None and sum(recipe.mask) < width):
            reach = None
        elif recipe.mode == "min_max" and not any(recipe.mean_std_on or ()):
            reach = min(1.0, recipe.clip or 1.0)
        else:
            reach = recipe.clip
        if self.clip_sample and (reach is None or reach > self.clip_sample_range):
            raise self._unsuited(
                f"mode={recipe.mode!r} and actions that reach beyond ±{self.clip_sample_range:g}",
                "clip_sample=true, so it could never give those",
            )


@PreTrainedConfig.register_subclass("stepform_smolvla")
@dataclass
class StepformSmolVLAConfig(RecipeConfig, SmolVLAConfig):
    pass


@PreTrainedConfig.register_subclass("stepform_pi0")
@dataclass
class StepformPI0Config(RecipeConfig, PI0Config):
    pass


@PreTrainedConfig.register_subclass("stepform_pi05")
@dataclass
class StepformPI05Config(RecipeConfig, PI05Config):
    pass
