"""All that opens what earlier releases stored."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepform import _stats
from stepform._arguments import ROLES
from stepform._formats.matching import as_recorded, recorded
from stepform._record import Record
from stepform._system.json_files import Json

# The modules that stored pickles name, and where their classes are now.
MOVED = {
    "stepform._chunk_loader": "stepform._loader",
    "stepform._norm_stats": "stepform._stats",
    "stepform._stats_keys": "stepform._migrations",
}


class StatsByKey(_stats.StatsByKey):
    """What pickles of version 1 name. It becomes today's class as its state is set."""

    __setitem__ = dict.__setitem__  # Its keys come back as they were stored.

    def __setstate__(self, state: Json) -> None:
        record = state["record"] and Record.from_plain(state["record"])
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
                state.get("settled") or (record.job.values if record else {}),
                "settled" in state,
                state["faults"],
                roles or state.get("role_keys", {}),
                for_files=state["by_column"],
            )
            stats = recorded(self, origin)
        if state["is_by_role"]:
            stats = recorded(stats, replace(stats.origin, record=record))
            stats = as_recorded(stats, record.job)[1]
        self.clear()
        dict.update(self, stats)
        self.origin = stats.origin
        self.__class__ = type(stats)


def alias_moved_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = importlib.import_module(new)


def unnormalize_module(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `nn.Unnormalize`, which may be from before poses."""
    return {"relative": [], **state}


def decode_module(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a pickled `nn.DecodeActions`. The first held no horizon, and cut no steps."""
    return {"horizon": 2**20, "state_steps": [], **state}


def loader_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 is version 2 of one source with no starts."""
    return {**state, "version": 2} if state.get("version") == 1 else state


def loader_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a pickled ChunkLoader, which may hold the ranks that it was made under."""
    if "rank" in state:
        ranks = state.pop("rank"), state.pop("world_size")
        state |= {"_given_ranks": ranks, "_parent_ranks": ranks, "_just_ended": False}
    return state
