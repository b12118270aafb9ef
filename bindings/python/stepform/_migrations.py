"""All that opens what earlier releases stored."""

import importlib
import sys
from typing import Any

# The modules that stored pickles name, and where their classes are now.
MOVED: dict[str, str] = {}


def alias_moved_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = importlib.import_module(new)


def unnormalize_module(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `nn.Unnormalize`, which may be from before poses."""
    return {"relative": [], **state}


def decode_module(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a pickled `nn.DecodeActions`. The first held no horizon, and cut no steps."""
    return {"horizon": 2**20, "state_steps": [], **state}
