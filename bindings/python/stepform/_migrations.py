"""All that opens what earlier releases stored."""

import hashlib
import importlib
import json
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stepform import _stats
from stepform._arguments import ROLES
from stepform._formats.document import stats_in
from stepform._formats.matching import as_recorded, recorded
from stepform._options import SCALING_OPTIONS, Options
from stepform._record import UNKNOWN_FUNCTION, Record
from stepform._system.json_files import Json
from stepform._system.urls import without_secrets

# The modules that stored pickles name, and where their classes are now.
MOVED = {
    "stepform._chunk_loader": "stepform._loader",
    "stepform._norm_stats": "stepform._stats",
    "stepform._stats_keys": "stepform._migrations",
}


# A recipe of version 1 has these options, and any other only if it used it.
_FIRST_OPTIONS = (
    *("actions", "state", "horizon", "first_step", "hold_window", "delta", "state_index", "edge"),
    *("mode", "convention", "per_timestamp", "quantiles", "clip", "min_spread", "pad_to"),
)
# What a recipe of joint groups may have as its `prepare`, with or without a trainer's own.
_PICKING = "stepform._reading.groups:Picking"


def recipe_fields(old: Json) -> dict[str, Any]:
    """A recipe's fields of version 1, as version 2. It is served whatever its `prepare` did."""
    first = {name: old["options"][name] for name in _FIRST_OPTIONS}
    usual: Json = {"starts": None, "mixture": None, "is_of_frames": False, "function_outputs": {}}
    return {
        **usual,
        **old,
        "version": 2,
        "options": Options().to_plain() | first | old["options"],
        "prepare": UNKNOWN_FUNCTION if old["prepare"] == _PICKING else old["prepare"],
        "prepare_changes_values": False,
    }


def record_of(old: Json) -> Record:
    return replace(Record.from_plain(recipe_fields(old)), version=1)


def statistics_digest(entries: Mapping[str, Mapping[str, Json]], keys: Iterable[str]) -> str:
    """What a recipe of version 1 has in place of the checksum of its statistics."""
    digest = hashlib.sha256()
    for key in keys:
        for name, values in sorted(_stats.arrays_of(stats_in(entries.get(key, {}))[0]).items()):
            digest.update(json.dumps([key, name, values.shape]).encode())
            digest.update((values.astype("<f8") + np.float64(0)).tobytes())
    return "sha256:" + digest.hexdigest()


def is_recipe_intact(old: Json, own_stats: Mapping[str, Json]) -> bool:
    """Whether a recipe of version 1 still has its own columns, chunk and statistics."""
    editable = {*SCALING_OPTIONS, "state_steps", "accept"}
    made_for = {k: v for k, v in old["options"].items() if k not in editable}
    facts = [made_for, old["widths"], statistics_digest(own_stats, sorted(own_stats))]
    # Whole numbers were written alike, since an editor may drop the ".0".
    text = re.sub(r"(\d)\.0\b", r"\1", json.dumps(facts, sort_keys=True))
    return bool(old["seal"] == "sha256:" + hashlib.sha256(text.encode()).hexdigest())


def stats_of_groups(groups: Mapping[str, Json], record: Record, file: str) -> _stats.RoleStats:
    """In openpi's file, a recipe of version 1 could keep its statistics under GR00T's keys."""
    keys = {key: _stats.NormStats(**fields) for key, fields in groups.items()}
    origin = _stats.Origin(file, "gr00t", record, record.options.values)
    return as_recorded(recorded(keys, origin), record.options)[1].changed(format="openpi")


class StatsByKey(_stats.StatsByKey):
    """What pickles of version 1 name. It becomes today's class as its state is set."""

    __setitem__ = dict.__setitem__  # Its keys come back as they were stored.

    def __setstate__(self, state: Json) -> None:
        record = state["record"] and record_of(state["record"])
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
