"""Refuses a recipe that LeRobot's batches would not follow, or that is of other data."""

from collections.abc import Mapping
from typing import Any

from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.utils.constants import ACTION, OBS_STATE

import stepform as sf

# LeRobot's loader can cut these chunks, and the rest is applied to what it cuts. A `state_` twin
# counts as its option. Any other, a later one too, is refused.
_FOLLOWED = {
    *("actions", "state", "horizon", "first_step", "stride", "state_steps", "edge", "accept"),
    *("delta", "state_index", "relative", "state_sincos"),
    *("mode", "convention", "per_timestamp", "quantiles", "clip", "clip_output", "min_spread"),
    *("eps", "pad_to", "slots", "mask", "mean_std_on", "binary"),
    "tokens",  # They change no value, and these policies take none.
}


def check_options(recipe: sf.Recipe, policy: str) -> None:
    if not recipe.stored_widths["state"]:
        raise sf.DataError(f"{policy}: the recipe has no state: fit one with '{OBS_STATE}'")
    usual = sf.Recipe().to_dict()["options"]
    for name, value in recipe.to_dict()["options"].items():
        is_followed = name in _FOLLOWED or name.removeprefix("state_") in _FOLLOWED
        if not is_followed and value != usual.get(name):
            raise sf.DataError(
                f"{policy}: the recipe has {name}={getattr(recipe, name)!r}, which LeRobot's "
                "batches cannot follow: fit a recipe without it"
            )
    if not recipe.first_step <= 0 <= recipe.first_step + (recipe.horizon - 1) * recipe.stride:
        raise sf.DataError(
            f"{policy}: the recipe has first_step={recipe.first_step}, so all of a chunk is in the "
            f"{'future' if recipe.first_step > 0 else 'past'}: fit a recipe whose chunks have a "
            "command for the frame that they are predicted at"
        )
    sf.Executor(recipe)  # It refuses a recipe that cannot be served at all.


def check_dataset(
    recipe: sf.Recipe, meta: LeRobotDatasetMetadata, renamed: Mapping[str, Any]
) -> None:
    """`renamed` has the dataset's features under the policy's names."""
    place, fields = f"dataset {meta.repo_id}", recipe.to_dict()
    for function in ("prepare", "starts"):
        if fields[function] and "other_reading" not in recipe.accept:
            raise sf.DataError(
                f"{place}: the recipe was fitted with {function}, and LeRobot trains on every "
                "frame as it is stored: write the dataset as it should be, and fit a recipe to "
                "that. If this is meant, give the recipe accept=['other_reading']"
            )
    columns = {}
    for role, key in (("actions", ACTION), ("state", OBS_STATE)):
        if key not in renamed:
            raise sf.DataError(f"{place} has no '{key}': name one with --rename_map")
        name = columns[role] = next(n for n, own in meta.features.items() if own is renamed[key])
        if (fitted := getattr(recipe, role)) not in (None, (name,)):
            raise sf.DataError(
                f"{place}: the policy takes the {role} from '{name}', and the recipe from "
                f"{', '.join(map(repr, fitted))}: fit a recipe to that column"
            )
    try:
        recipe.check_features(meta.features, meta.fps, **columns)
    except sf.DataError as error:
        raise sf.DataError(f"{place}: {error}") from None
