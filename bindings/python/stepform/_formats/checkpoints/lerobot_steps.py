"""The steps of LeRobot's processors, and which of them stepform can stand in for."""

from dataclasses import dataclass
from pathlib import Path

from stepform._core import DataError
from stepform._system.json_files import Json, read_json

RENAME = "rename_observations_processor"
RELATIVE, ABSOLUTE = "relative_actions_processor", "absolute_actions_processor"
NORMALIZE, UNNORMALIZE = "normalizer_processor", "unnormalizer_processor"

# As of LeRobot 0.7.1. Some read the state or the actions, to make tokens, but none changes them.
HARMLESS = frozenset(
    """
    lerobot.processor.pipeline.IdentityProcessorStep device_processor to_batch_processor
    to_batch_processor_action to_batch_processor_complementary_data to_batch_processor_observation
    numpy2torch_action_processor torch2numpy_action_processor
    action_tokenizer_processor tokenizer_processor
    render_runtime_messages_processor render_training_messages_processor
    image_augmentation_processor image_crop_resize_processor
    add_teleop_action_as_complementary_data add_teleop_action_as_info gripper_penalty_processor
    reward_classifier_processor time_limit_processor robometer_encoder topreward_encoder
    cosmos3_idle_frame_processor cosmos3_prompt_processor cosmos3_tokenizer_processor
    cosmos3_video_canvas_processor
    dm05_state_bins_processor dm05_task_processor dm05_tokenizer_processor
    eo1_conversation_template_processor eo1_qwen_processor fineart_vla_text_tokenizer
    flux3_camera_resize g05_action_operation_mask g05_image_transform g05_tokenizer
    groot_n1_7_vlm_encode_v1 lawam_qwen_inputs lawam_resize_images
    lingbot_vla_v2_chat_template lingbot_vla_v2_image longwam_prompt
    multi_task_dit_task_tokenizer nat_vla_tokenizer_processor
    pi0_new_line_processor pi05_prepare_state_tokenizer_processor_step
    pi0_fast_prepare_state_tokenizer_processor_step smolvla_new_line_processor
    praxis_tile_views_processor praxis_tokenizer_processor vla_jepa_image_prep
    wall_oss_05_task_passthrough wall_oss_05_tokenizer
    wall_x_prompt wall_x_task_processor wall_x_tokenizer
    xvla_add_domain_id xvla_image_scale xvla_image_to_float xvla_imagenet_normalize
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Step:
    config: Json
    state_file: str | None


def read_steps(file: Path, order: tuple[str, ...]) -> dict[str, Step]:
    """The steps that do something, which must be among `order`, in it, and there at most once.

    A step is known by its name alone. Nothing that the file names is imported.
    """
    found: list[tuple[str, Step]] = []
    for entry in read_json(file)["steps"]:
        name, config = entry.get("registry_name") or entry["class"], entry.get("config") or {}
        is_off = name in (RELATIVE, ABSOLUTE) and not config.get("enabled")
        if not (name in HARMLESS or is_off or (name == RENAME and not config.get("rename_map"))):
            found.append((name, Step(config, entry.get("state_file"))))
    names = [name for name, _ in found]
    if unknown := [f"'{name}'" for name in names if name not in order]:
        raise DataError(
            f"{file}: stepform does not implement {', '.join(unknown)}, which may change the "
            "state or the actions. For the statistics alone, name the normalizer's .safetensors"
        )
    if names != [name for name in order if name in names]:
        raise DataError(
            f"{file}: the steps are {', '.join(names)}, and stepform takes each at most once, in "
            f"the order {', '.join(order)}"
        )
    return dict(found)
