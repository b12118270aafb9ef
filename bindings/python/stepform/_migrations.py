"""All that opens what earlier releases stored."""

import importlib
import sys

# The modules that stored pickles name, and where their classes are now.
MOVED: dict[str, str] = {}


def alias_moved_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = importlib.import_module(new)
