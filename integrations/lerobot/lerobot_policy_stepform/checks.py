"""Refuses a recipe that LeRobot's batches would not follow, or that is of other data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.utils.constants import ACTION, OBS_STATE

import stepform as sf
from stepform._arguments import Role
from stepform._formats.lerobot import declared_layout
from stepform._layout import Column, Layout, conformed
from stepform._messages import refuse, setting
from stepform._options import OPTION_NAMES, SCALING_OPTIONS

KEYS: dict[Role, str] = {"actions": ACTION, "state": OBS_STATE}

# LeRobot's loader can cut these chunks, and the rest is applied to what it cuts. Any other option,
# a later one too, is refused.
_FOLLOWED = {
    *("actions", "state", "horizon", "first_step", "stride", "state_steps", "edge"),
    *("delta", "state_index", "relative", "state_delta", "state_relative", "state_sincos"),
    "accept",
    *SCALING_OPTIONS,
}


def check_options(recipe: sf.Recipe, policy: str) -> None:
    _ = recipe._codec  # It refuses a recipe that cannot be served at all.
    usual = sf.Recipe()
    for name in OPTION_NAMES:
        if name not in _FOLLOWED and (value := getattr(recipe, name)) != getattr(usual, name):
            raise sf.DataError(
                f"{policy}: the recipe has {setting(name, value)}, which LeRobot's batches cannot "
                "follow: fit a recipe without it"
            )
    if recipe.first_step > 0:
        raise sf.DataError(
            f"{policy}: the recipe has first_step={recipe.first_step}, so a chunk has no command "
            "for the frame that it is predicted at: fit a recipe with 0 or less"
        )
    if recipe.first_step + (recipe.horizon - 1) * recipe.stride < 0:
        raise sf.DataError(
            f"{policy}: the recipe has first_step={recipe.first_step}, so all of a chunk is in the "
            "past: fit a recipe whose chunks reach the present"
        )
    if not recipe._record.widths["state"]:
        raise sf.DataError(f"{policy}: the recipe has no state: fit one with '{OBS_STATE}'")


def check_dataset(
    recipe: sf.Recipe, meta: LeRobotDatasetMetadata, renamed: Mapping[str, Any]
) -> None:
    """`renamed` has the dataset's features under the policy's names."""
    record, place = recipe._record, f"dataset {meta.repo_id}"
    # A checkpoint's recipe has an empty name for a function of which nothing is known.
    for name in filter(record.functions.get, record.functions):
        problem = (
            f"{place}: the recipe was fitted with {name}, and LeRobot trains on every frame as it "
            "is stored: write the dataset as it should be, and fit a recipe to that"
        )
        refuse("other_reading", problem, recipe.accept)

    stored = Layout()
    for role, key in KEYS.items():
        if key not in renamed:
            raise sf.DataError(f"{place} has no '{key}': name one with --rename_map")
        name = next(name for name, own in meta.features.items() if own is renamed[key])
        if (columns := [c.name for c in record.layout.columns(role)]) not in ([], [name]):
            raise sf.DataError(
                f"{place}: the policy takes the {role} from '{name}', and the recipe from "
                f"{', '.join(map(repr, columns))}: fit a recipe to that column"
            )
        column = Column(name, tuple(renamed[key]["shape"]))
        if column.width != (width := stored_width(recipe, role)):
            raise sf.DataError(
                f"{place}: '{name}' has width {column.width}, and the recipe has {width}: fit a "
                "recipe to this dataset"
            )
        stored = stored.with_columns(role, [column])

    stored = declared_layout({"info.json": {"features": meta.features}}, stored)
    stored = dataclasses.replace(stored, fps=meta.fps)
    for role in conformed(stored, record.layout, recipe._options, place)[1]:
        own, theirs = (", ".join(map(str, s.declared_names(role))) for s in (stored, record.layout))
        raise sf.DataError(
            f"{place} has the {role} {own}, and the recipe has them in the order {theirs}: fit a "
            "recipe to this dataset"
        )


def stored_width(recipe: sf.Recipe, role: Role) -> int:
    return recipe._track(role).stored_width


def model_width(recipe: sf.Recipe, role: Role) -> int:
    return recipe._track(role).padded_width
