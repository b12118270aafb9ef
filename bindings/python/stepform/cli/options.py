"""The commands' flags, which host/cli lists, and the options, source and keywords they give."""

import argparse
import functools
import importlib
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from stepform import _core
from stepform._arguments import FUNCTIONS
from stepform._dataset import Mixture, RunOptions
from stepform._formats import with_preset
from stepform._messages import logger
from stepform._options import OPTION_NAMES, Angle, Pose
from stepform._tokens import FastTokenizer
from stepform.corpus import Corpus, Summary

_MOST_EPISODES = 10_000_000
_PARTS = {"pose": Pose, "angle": Angle}
_ACTIONS = {"causes": "extend", "pose": "append", "angle": "append"}


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    """A recipe's options are in the namespace only if they are given."""
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a LeRobot or RLDS folder; Parquet, pickle, HDF5, Zarr, .npz or JSON Lines files, "
        "folders or patterns; a URL; or corpus:MODULE:NAME",
    )
    # Before Python 3.14, argparse takes "-4,-2,0" for a flag, since it is not one number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")

    @functools.cache
    def group(name: str) -> argparse._ActionsContainer:
        if name == "exclusive":
            return parser.add_mutually_exclusive_group()
        absent = argparse.SUPPRESS if name == "the recipe" else None
        return parser.add_argument_group(name, argument_default=absent) if name else parser

    for flag in _core.command_flags(command):
        is_output, text = flag.kind == "output", flag.help or argparse.SUPPRESS
        names = ("-o", flag.name) if is_output else (flag.name,)
        add = functools.partial(group(flag.group).add_argument, *names, dest=flag.option, help=text)
        if flag.kind == "switch":
            add(action="store_true")
        elif flag.choices:
            add(choices=flag.choices)
        else:
            parse, action = functools.partial(_parsed, flag.kind), _ACTIONS.get(flag.kind, "store")
            add(type=parse, action=action, metavar=flag.example or None, required=is_output)


def _parsed(kind: str, text: str) -> object:
    # Names are UTF-8, which a command in an ASCII locale gets as escaped bytes.
    decoded = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    try:
        if kind in ("text", "path", "output"):
            return text if kind == "text" else Path(text)
        if kind == "tokenizer":
            return _tokenizer(text)
        if kind == "episodes":
            return _core.parse_numbers(decoded, _MOST_EPISODES)
        value = _core.parse_flag(kind, decoded)
        return _PARTS[kind](**value) if kind in _PARTS else value
    except ValueError as error:
        place = f"'{text}': " if kind in _PARTS else ""
        raise argparse.ArgumentTypeError(f"{place}{error}") from None


def _tokenizer(text: str) -> FastTokenizer | str | None:
    if text in ("openpi", "openvla", "none"):
        return None if text == "none" else text
    try:
        return FastTokenizer.load(text)
    except (OSError, ValueError) as error:
        raise ValueError(f"not openpi, openvla or FAST's folder: {error}") from None


def stated(flags: argparse.Namespace) -> dict[str, Any]:
    """The recipe's options that were given, or that --for sets."""
    given = {name: value for name, value in vars(flags).items() if name in OPTION_NAMES}
    return with_preset(vars(flags).get("policy"), given)


@contextmanager
def reading(flags: argparse.Namespace) -> Iterator[tuple[object, RunOptions]]:
    """The source that the flags name, and the keywords to read it with. Then says what was read."""
    sources = [_load_corpus(data) if data.startswith("corpus:") else data for data in flags.data]
    names = RunOptions.__annotations__.keys() - OPTION_NAMES
    keywords = {name: v for name, v in vars(flags).items() if name in names and v is not None}
    keywords |= {f: _load_function(f"--{f}", keywords[f]) for f in FUNCTIONS if f in keywords}
    keywords |= {"summary": (counts := Summary()), "progress": not flags.quiet}
    source = sources if flags.weights is None else Mixture(sources, flags.weights)
    yield source, cast(RunOptions, keywords)
    logger.log(
        logging.WARNING if counts.malformed or counts.declined or counts.skipped else logging.INFO,
        "read %d frames from %d file(s); "
        "%d malformed record(s), %d declined, %d bad file(s) left out",
        *(counts.frames, counts.units, counts.malformed, counts.declined, len(counts.skipped)),
    )


def _load(what: str, name: str) -> object:
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise ValueError(f"{what} must be MODULE:NAME, not '{name}'")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(f"{what} {name}: {error}") from error


def _load_corpus(data: str) -> Corpus:
    """A corpus, or something that makes one."""
    corpus = _load("a corpus", data.removeprefix("corpus:"))
    corpus = corpus() if callable(corpus) else corpus
    if not isinstance(corpus, Corpus):
        raise TypeError(f"{data} is a {type(corpus).__name__}, not a stepform.corpus.Corpus")
    return corpus


def _load_function(flag: str, name: str) -> Callable[[object, object], object]:
    function = _load(flag, name)
    if not callable(function):
        raise TypeError(f"{flag} {name} is a {type(function).__name__}, not a function")

    @functools.wraps(function)
    def reported(actions: object, state: object) -> object:
        try:
            return function(actions, state)
        except Exception as error:
            raise ValueError(f"{flag} {name} raised {error!r}") from error

    return reported
