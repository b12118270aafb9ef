"""The public interface, as plain values. Run this to record it when a release adds to it."""

import importlib
import inspect
import json
from pathlib import Path

import torch

import stepform.nn  # noqa: F401
from stepform.cli import build_parser

RECORD = Path(__file__).parents[1] / "stored" / "interface.json"
MODULES = ("", ".corpus", ".nn", ".tracing", ".transforms")
OPS = (
    "hold_last normalize unnormalize normalize_quantile unnormalize_quantile affine affine_bits "
    "gather_chunks chunk_stats"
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


if __name__ == "__main__":
    parts = {"python": python_names(), "flags": flags(), "ops": schemas()}
    lines = [
        f' "{title}": {{\n'
        + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in part.items())
        + "\n }"
        for title, part in parts.items()
    ]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
