"""A file whose fields lie at its top, under no key. They are the actions'."""

from pathlib import Path

from stepform._arguments import CONVENTIONS, MODES
from stepform._formats.checkpoints.contents import Checkpoint, checked_stats
from stepform._norm_stats import is_statistic, own_mask
from stepform._system.json_files import Json


def holds(top: Json) -> bool:
    return (
        isinstance(top, dict)
        and any(is_statistic(name) and isinstance(value, list) for name, value in top.items())
        and not any(isinstance(v, dict) and any(map(is_statistic, v)) for v in top.values())
    )


def read(file: Path, top: Json) -> Checkpoint:
    stats = checked_stats(file, "actions", top)
    mask = own_mask(stats)
    return Checkpoint(
        file,
        {"actions": stats},
        said={} if mask is None else {"mask": mask},
        usual={"state": ()},
        unsaid={"mode": ", ".join(MODES), "convention": ", ".join(CONVENTIONS)},
        role_keys={"actions": "actions"},
    )
