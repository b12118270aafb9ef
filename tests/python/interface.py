"""The public interface, as plain values.

When a release adds to it, run `interface.py tests/stored/interface-N.json`, with the next number.
That records what the earlier files do not have, and they stay as they are.
"""

import importlib
import inspect
import json
import sys
from pathlib import Path

import torch

import stepform.nn  # noqa: F401
from stepform.cli import build_parser

STORED = Path(__file__).parents[1] / "stored"
MODULES = ("", ".corpus", ".nn", ".tracing", ".transforms")
OPS = (
    "hold_last normalize unnormalize normalize_quantile unnormalize_quantile affine affine_bits "
    "gather_chunks chunk_stats affine_relative convert_rotation gather_chunks_with_history"
)


def parameters(value):
    """Each as "name", "name=default", "*name" if it is only a keyword, or "..." for any more."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "..."
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        else "*" * (p.kind == p.KEYWORD_ONLY)
        + p.name
        + f"={p.default!r}" * (p.default is not p.empty)
        for p in found
    ]


def python_names():
    names = {}
    for module in (importlib.import_module(f"stepform{part}") for part in MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            names[f"{module.__name__}.{name}"] = parameters(value)
            bases = value.__mro__ if isinstance(value, type) else ()
            own = {m for base in bases if "stepform" in base.__module__ for m in vars(base)}
            for member in sorted(m for m in own if m == "__call__" or not m.startswith("_")):
                names[f"{module.__name__}.{name}.{member}"] = parameters(getattr(value, member))
    return names


def flags():
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)
    return {
        f"{command} {flag}": {
            "default": parser.get_default(action.dest),
            "choices": list(action.choices or ()),
            "values": action.nargs,
            "required": action.required,
        }
        for command, parser in commands.items()
        for action in parser._actions
        for flag in action.option_strings or [action.metavar]
        if action.dest != "help"
    }


def schemas():
    return {op: str(getattr(torch.ops.stepform, op).default._schema) for op in OPS.split()}


def recorded(part, but=None):
    """Each name with what a release recorded for it: once for each release that changed it."""
    files = sorted(set(STORED.glob("interface*.json")) - {but})
    return [item for file in files for item in json.loads(file.read_text())[part].items()]


if __name__ == "__main__":
    record = Path(sys.argv[1]).resolve()
    parts = {
        title: {k: v for k, v in part.items() if (k, v) not in recorded(title, but=record)}
        for title, part in (("python", python_names()), ("flags", flags()), ("ops", schemas()))
    }
    lines = [
        f' "{title}": {{\n'
        + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in part.items())
        + "\n }"
        for title, part in parts.items()
    ]
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
