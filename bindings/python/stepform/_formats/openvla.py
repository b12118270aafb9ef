"""OpenVLA's dataset_statistics.json, with each dataset's "action" and "proprio", and flat files.

A flat file is like one "action": its fields lie at the top, under no key.
"""

from pathlib import Path

from stepform._arguments import CONVENTIONS, MODES
from stepform._formats.checkpoint import Checkpoint, checked_stats, chosen
from stepform._stats import arrays_of, is_statistic, own_mask
from stepform._system.json_files import Json

FILE = "dataset_statistics.json"


def holds(top: Json) -> bool:
    def is_dataset(entry: Json) -> bool:
        action = entry.get("action") if isinstance(entry, dict) else None
        return isinstance(action, dict) and any(
            is_statistic(name) and isinstance(value, list) for name, value in action.items()
        )

    return isinstance(top, dict) and bool(top) and all(map(is_dataset, top.values()))


def read(file: Path, top: Json, embodiment: str | None) -> Checkpoint:
    name = chosen(file, top, "dataset", embodiment)
    stats = {
        key: checked_stats(file, f"{name}/{key}", fields)
        for key, fields in top[name].items()
        if isinstance(fields, dict)
    }
    # A policy that takes no state has zeros there, of the actions' width.
    has_state = "proprio" in stats and any(v.any() for v in arrays_of(stats["proprio"]).values())
    return Checkpoint(
        file,
        stats,
        said={"convention": "openvla", "mask": own_mask(stats["action"])},
        usual={"mode": "quantile", "state": None if has_state else ()},
        role_keys={"actions": "action"} | ({"state": "proprio"} if has_state else {}),
        embodiment=name,
    )


def is_flat(top: Json) -> bool:
    return (
        isinstance(top, dict)
        and any(is_statistic(name) and isinstance(value, list) for name, value in top.items())
        and not any(isinstance(v, dict) and any(map(is_statistic, v)) for v in top.values())
    )


def read_flat(file: Path, top: Json) -> Checkpoint:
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
