"""All that opens what earlier releases stored."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

# The modules that stored pickles name, and where their classes are now.
MOVED: dict[str, str] = {
    "stepform._chunk_loader": "stepform._loader",
}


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
