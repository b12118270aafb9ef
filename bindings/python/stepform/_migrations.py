"""All that opens what earlier releases stored."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepform import _core, _stats
from stepform._arguments import ROLES
from stepform._formats.matching import as_recorded, recorded
from stepform._options import Options
from stepform._record import Record
from stepform._system.json_files import Json
from stepform._system.urls import without_secrets

# The modules that stored pickles name, and where their classes are now.
MOVED = {
    "stepform._chunk_loader": "stepform._loader",
    "stepform._norm_stats": "stepform._stats",
    "stepform._stats_keys": "stepform._migrations",
}


def stats_of_groups(groups: Mapping[str, Json], record: Record, file: str) -> _stats.RoleStats:
    """In openpi's file, a recipe of version 1 could keep its statistics under GR00T's keys."""
    keys = {key: _stats.NormStats(**fields) for key, fields in groups.items()}
    origin = _stats.Origin(file, "gr00t", record, record.options.values)
    return as_recorded(recorded(keys, origin), record.options)[1].changed(format="openpi")


class StatsByKey(_stats.StatsByKey):
    """What pickles of version 1 name. It becomes today's class as its state is set."""

    __setitem__ = dict.__setitem__  # Its keys come back as they were stored.

    def __setstate__(self, state: Json) -> None:
        record = state["record"] and _core.record_of_version_one(state["record"])
        if state["is_by_role"] and (source := state["matched_from"]) is not None:
            stats = source
        else:
            format = record.format if record else _stats.keyed(dict(self)).origin.format
            roles: dict[str, str] = {
                role: role for role in ROLES if state["is_by_role"] and role in self.keys()
            }
            origin = _stats.Origin(
                state["file"],
                "gr00t" if state["is_gr00t"] else format,
                record,
                state.get("settled") or (record.options.values if record else {}),
                "settled" in state,
                state["faults"],
                roles or state.get("role_keys", {}),
                for_files=state["by_column"],
            )
            stats = recorded(self, origin)
        if state["is_by_role"]:
            stats = recorded(stats, replace(stats.origin, record=record))
            vars(self)["matched_from"] = stats
            stats = as_recorded(stats, record.options)[1]
        self.clear()
        dict.update(self, stats)
        self.origin = stats.origin
        self.__class__ = type(stats)


def pickled_recipe(options: Options, stats: Any) -> tuple[Options, Any]:
    """A recipe of version 1 matched its keys at each use, under whatever options it had by then."""
    if (keys := getattr(stats, "matched_from", None)) is None:
        return options, stats
    record = stats.record
    options = options.with_chunk(record.layout.with_flags(options.chunk, prepared=False))
    record = replace(record, options=options.taking(record.options, ROLES))
    return as_recorded(recorded(keys, replace(keys.origin, record=record)), options)


def alias_moved_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = importlib.import_module(new)


def unnormalize_module(state: dict[str, object]) -> dict[str, object]:
    """The attributes of a pickled `nn.Unnormalize`, which may be from before poses."""
    return {"relative": [], **state}


def recipe_module(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a recipe's module. The first `nn.DecodeActions` held no horizon to cut to."""
    state["_modules"].setdefault("pick", sys.modules["torch"].nn.Identity())
    earlier = {"horizon": 2**20, "state_steps": [], "relative": [], "widths": []}
    return {**earlier, "reads_state": True, **state}


def loader_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a pickled ChunkLoader, which may hold its first ranks, and its plan in parts."""
    if "rank" in state:
        ranks = state.pop("rank"), state.pop("world_size")
        place = {"version": 2, "epoch": state.pop("epoch"), "position": state.pop("_position")}
        plan = state.pop("_frames"), place | state.pop("_order_key"), state.pop("_resumes")
        state |= {"_given_ranks": ranks, "_parent_ranks": ranks, "_plan": plan, "_finished": None}
    return state


def resumed_run(stored: Json, run: Json) -> Json:
    """A resume folder's run.json. Earlier ones may lack the columns, and have tokens in URLs."""
    options = {"columns": run["options"]["columns"]} | stored["options"]
    units = {without_secrets(unit): facts for unit, facts in stored["units"].items()}
    return stored | {"options": options, "units": units}
