"""LeRobot's policies, which give commands: each chunk is decoded against its own state.

The networks, their losses and the names of their weights are the stock ones.
"""

from collections import deque
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from lerobot.policies import ChunkPolicySpec
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy
from lerobot.policies.pi0.modeling_pi0 import PI0Policy
from lerobot.policies.pi05.modeling_pi05 import PI05Policy
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from lerobot.policies.utils import populate_queues
from lerobot.utils.constants import OBS_ENV_STATE, OBS_IMAGES, OBS_STATE
from numpy.typing import NDArray
from torch import Tensor

import stepform as sf
from lerobot_policy_stepform import configuration_stepform as configs
from lerobot_policy_stepform.processor_stepform import PRESENT_STATE

if TYPE_CHECKING:
    from lerobot.policies import PreTrainedPolicy as _Policy
else:
    _Policy = object

Batch: TypeAlias = dict[str, Any]
States: TypeAlias = NDArray[np.floating[Any]]

_PREFIX = "prev_chunk_left_over"


def _check_encoded(batch: Batch) -> None:
    if PRESENT_STATE not in batch:
        raise sf.DataError(
            "this batch was not encoded by the policy's recipe: pass it through the preprocessor "
            "that make_pre_post_processors gives for the policy's config"
        )


def _present_state(batch: Batch) -> States:
    _check_encoded(batch)
    state: States = batch[PRESENT_STATE]
    return state


class RecipePolicy(_Policy):
    """What a recipe adds to a policy. It goes before one of LeRobot's among a class's bases."""

    config: configs.RecipeConfig

    def __init__(self, config: configs.RecipeConfig, **kwargs: Any) -> None:
        if not isinstance(config, configs.RecipeConfig):
            raise sf.DataError(f"a {config.type} config has no recipe: give a {self.name} config")
        config.prepare(kwargs.get("dataset_meta"))
        super().__init__(config, **kwargs)

    def reset(self) -> None:
        super().reset()
        self._executors: list[sf.Executor] = []  # One for each environment of the batch.
        self._tick = self._next_prediction = 0

    def forward(self, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        _check_encoded(batch)
        return super().forward(batch, *args, **kwargs)

    def select_action(self, batch: Batch, **kwargs: Any) -> Tensor:
        """The command `[B, width]` for this frame. Call it once for each frame."""
        states, tick = _present_state(batch), self._tick
        if not self._executors:
            self._executors = [self._executor() for _ in states]
        executors, is_due = self._executors, tick >= self._next_prediction
        if len(states) != len(executors):
            raise ValueError(f"the batch had size {len(executors)} until now: call reset() first")
        if is_due or self.config.stepform.state_steps:
            seen = [e.observe(state, tick) for e, state in zip(executors, states, strict=True)]
        batch = self._remember(batch)
        self._tick += 1
        if is_due:
            self.eval()
            state = torch.from_numpy(np.stack(seen)).to(self._device)
            with torch.no_grad():
                chunks = self._predict(batch | {OBS_STATE: state}, **kwargs).float().cpu()
            for executor, chunk in zip(executors, chunks, strict=True):
                executor.push(chunk, tick)
            frames = self.config.n_action_steps * self.config.stepform.stride
            self._next_prediction = tick + min(frames, self.config.action_delta_indices[-1] + 1)
        return torch.from_numpy(np.array([executor.command(tick) for executor in executors]))

    @torch.no_grad()
    def predict_action_chunk(self, batch: Batch, **kwargs: Any) -> Tensor:
        """The commands `[B, steps, width]` at those steps of the chunk that are not in the past.

        Real-time chunking hands back what is left of the last result. Those are commands, so they
        are encoded anew, for their new steps and against the new state.
        """
        self.eval()
        state = _present_state(batch)
        if kwargs.get(_PREFIX) is not None:
            self._check_rows_are_frames()
            kwargs[_PREFIX] = self._encoded(kwargs[_PREFIX], state)
        commands: Tensor = self._decoded(self._predict(batch, **kwargs), state)
        return commands[:, sum(offset < 0 for offset in self.config.action_delta_indices) :]

    def chunk_inference_spec(self) -> ChunkPolicySpec:
        """LeRobot's asynchronous engines ask this before they start."""
        self._check_rows_are_frames()
        recipe = self.config.stepform
        if recipe.model_widths["actions"] != recipe.stored_widths["actions"]:
            raise sf.DataError(
                f"{self.name}: the recipe changes the actions' width, and LeRobot's asynchronous "
                "engines take the model's for the robot's: use --inference.type=sync"
            )
        return super().chunk_inference_spec()

    def count_queued_actions(self) -> int:
        return max(self._next_prediction - self._tick, 0)

    def drop_queued_actions(self) -> None:
        self._next_prediction = self._tick

    @property
    def _device(self) -> torch.device:
        device: torch.device = next(self.parameters()).device
        return device

    def _executor(self) -> sf.Executor:
        return sf.Executor(self.config.stepform)

    def _remember(self, batch: Batch) -> Batch:
        """The batch, with any history of images. It is called for every frame."""
        return batch

    def _predict(self, batch: Batch, **kwargs: Any) -> Tensor:
        """The model's whole chunks."""
        chunks: Tensor = super().predict_action_chunk(batch, **kwargs)
        return chunks

    def _check_rows_are_frames(self) -> None:
        recipe = self.config.stepform
        if (recipe.first_step, recipe.stride) != (0, 1):
            raise sf.DataError(
                f"{self.name}: the recipe has first_step={recipe.first_step} and "
                f"stride={recipe.stride}, and LeRobot's asynchronous engines play a row of the "
                "chunk at each frame: use --inference.type=sync"
            )

    @torch.compiler.disable
    def _encoded(self, commands: Tensor, state: States) -> Tensor:
        chunks = commands.cpu().expand(len(state), -1, -1)
        return self.config.stepform.encode_actions(chunks, state).to(self._device)

    @torch.compiler.disable
    def _decoded(self, chunks: Tensor, state: States) -> Tensor:
        return self.config.stepform.decode_actions(chunks.cpu(), state).to(chunks.device)


class StepformACTPolicy(RecipePolicy, ACTPolicy):
    config_class = configs.StepformACTConfig
    name = "stepform_act"

    def _executor(self) -> sf.Executor:
        if (decay := self.config.temporal_ensemble_coeff) is None:
            return super()._executor()
        return sf.Executor(self.config.stepform, "ensemble", decay)


class StepformDiffusionPolicy(RecipePolicy, DiffusionPolicy):
    config_class = configs.StepformDiffusionConfig
    name = "stepform_diffusion"

    def reset(self) -> None:
        super().reset()
        keys = [*self.config.image_features, OBS_ENV_STATE]
        self._frames: dict[str, deque[Tensor]] = {
            key: deque(maxlen=self.config.n_obs_steps) for key in keys
        }

    def predict_action_chunk(self, batch: Batch, **kwargs: Any) -> Tensor:
        """The batch has the history of each observation, as in training."""
        if OBS_STATE not in batch:
            raise sf.DataError(
                f"{self.name} takes {self.config.n_obs_steps} frames of each observation: give "
                "them all, or call select_action, which keeps them"
            )
        return super().predict_action_chunk(batch, **kwargs)[:, : self.config.n_action_steps]

    def _remember(self, batch: Batch) -> Batch:
        frames = populate_queues(self._frames, batch)
        return batch | {key: torch.stack([*own], dim=1) for key, own in frames.items() if own}

    def _predict(self, batch: Batch, **kwargs: Any) -> Tensor:
        """The stock policy cuts its chunks, and an executor takes whole ones."""
        size = len(batch[OBS_STATE])
        shape = (size, self.config.n_obs_steps)
        inputs = {k: batch[k].reshape(*shape, -1) for k in (OBS_STATE, OBS_ENV_STATE) if k in batch}
        if images := [batch[key] for key in self.config.image_features]:
            inputs[OBS_IMAGES] = torch.stack([i.reshape(*shape, *i.shape[-3:]) for i in images], 2)
        condition = self.diffusion._prepare_global_conditioning(inputs)
        chunks: Tensor = self.diffusion.conditional_sample(size, condition, **kwargs)
        return chunks


class StepformSmolVLAPolicy(RecipePolicy, SmolVLAPolicy):
    config_class = configs.StepformSmolVLAConfig
    name = "stepform_smolvla"


class StepformPI0Policy(RecipePolicy, PI0Policy):
    config_class = configs.StepformPI0Config
    name = "stepform_pi0"


class StepformPI05Policy(RecipePolicy, PI05Policy):
    config_class = configs.StepformPI05Config
    name = "stepform_pi05"

    def _remember(self, batch: Batch) -> Batch:
        remembered: Batch = self._stack_inference_memory(batch)
        return remembered
