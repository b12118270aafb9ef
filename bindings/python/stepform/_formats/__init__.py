"""Trainers: their presets, and their statistics files. host/formats has the files' rules."""

from collections.abc import Mapping

from stepform import _core
from stepform._arguments import FORMATS, check_choice
from stepform._core import usual_format as usual_format
from stepform._options import Options
from stepform._system.json_files import Json

FILE_FORMATS = {name: _core.file_format(name) for name in FORMATS}
PRESETS: dict[str, Json] = _core.presets()


def with_preset(policy: str | None, given: Mapping[str, Json]) -> dict[str, Json]:
    """The given options, and for the rest those of the policy's preset, if one is named."""
    if policy is None:
        return dict(given)
    check_choice(policy, "policy", tuple(PRESETS))
    chunk = Options.of({name: given[name] for name in ("delta", "relative") if name in given})
    is_relative = chunk.delta_names or chunk.changes_actions
    preset = PRESETS[policy]
    return {**preset["options"], **(preset["when_relative"] if is_relative else {}), **given}
