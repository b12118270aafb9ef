"""The flags that the commands share, and the options, source and keywords that they give."""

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
from stepform._dataset.keywords import ENGINE_NAMES
from stepform._formats import PRESETS, with_preset
from stepform._messages import logger
from stepform._options import OPTION_NAMES
from stepform._relative import Angle, Pose
from stepform._tokens import FastTokenizer
from stepform.corpus import Corpus, Summary

_MOST_EPISODES = 10_000_000
_PARTS = {"pose": Pose, "angle": Angle}
_ACTIONS = {"causes": "extend", "pose": "append", "angle": "append"}


def parser_of(kind: str) -> Callable[[str], object]:
    """What reads a flag's text. host/cli has the kinds."""

    def parse(text: str) -> object:
        # Names are UTF-8, which a command in an ASCII locale gets as escaped bytes.
        decoded = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
        try:
            if kind == "tokenizer":
                return _tokenizer(text)
            if kind == "episodes":
                return _core.parse_numbers(decoded, _MOST_EPISODES)
            value = _core.parse_flag(kind, decoded)
            return _PARTS[kind](**value) if kind in _PARTS else value
        except ValueError as error:
            place = f"'{text}': " if kind in _PARTS else ""
            raise argparse.ArgumentTypeError(f"{place}{error}") from None

    return parse


def _tokenizer(text: str) -> FastTokenizer | str | None:
    if text in ("openpi", "openvla", "none"):
        return None if text == "none" else text
    try:
        return FastTokenizer.load(text)
    except (OSError, ValueError) as error:
        raise ValueError(f"not openpi, openvla or FAST's folder: {error}") from None


def stated(flags: argparse.Namespace) -> dict[str, Any]:
    """The recipe's options that were given, or that --for sets. No others are in the namespace."""
    return with_preset(flags.policy, {n: v for n, v in vars(flags).items() if n in OPTION_NAMES})


def add_data_arguments(
    parser: argparse.ArgumentParser, shows_weights: bool = True, has_engine: bool = True
) -> None:
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a LeRobot or RLDS folder; Parquet, pickle, HDF5, Zarr, .npz or JSON Lines files, "
        "folders or patterns; a URL; or corpus:MODULE:NAME",
    )
    add = parser.add_argument_group("reading and running").add_argument
    numbers, episodes, integer = map(parser_of, ("weights", "episodes", "integer"))
    text = "how much each DATA counts, whatever its size (default: every frame alike)"
    add("--weights", type=numbers, metavar="3,1", help=text if shows_weights else argparse.SUPPRESS)
    add("--episodes", type=episodes, metavar="0-9,20", help="values of episode_index to keep")
    add("--split", metavar="NAME", help="an RLDS split (default: train), or a robomimic filter key")
    text = "the rate of data that declares none, or with --weights one for each DATA"
    add("--source-fps", type=numbers, metavar="X", help=text)
    text = "called on each episode as (actions, state) -> (actions, state)"
    add("--prepare", metavar="MODULE:FUNCTION", help=text)
    text = "which frames begin a chunk, called on each episode as (actions, state) -> booleans"
    add("--starts", metavar="MODULE:FUNCTION", help=text)
    add("--skip-bad", action="store_true", help="leave out bad files and episodes, and list them")
    add("--max-frames", type=integer, metavar="N", help="stop after the first N frames")
    if has_engine:
        add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
        text = "default: local. Under torchrun: distributed"
        add("--engine", choices=ENGINE_NAMES, default="local", help=text)
    add("--memory", metavar="SIZE", help="larger data is read in shards (default: 4GiB)")
    add("--cache", metavar="DIR", help="keep the episodes there, and map them in later runs")
    add("--quiet", action="store_true", help="print only results and problems")


def add_file_arguments(parser: argparse.ArgumentParser, stats: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--recipe",
        type=Path,
        metavar="FILE",
        help="what `stats` wrote, or a checkpoint: its statistics, and every option of the recipe",
    )
    add("--stats", type=Path, metavar="FILE", help=stats)
    parser.add_argument(
        "--embodiment", metavar="NAME", help="which of a checkpoint's embodiments or datasets"
    )


def add_recipe_arguments(parser: argparse.ArgumentParser, **helps: str) -> None:
    """A flag for each of a recipe's options. `helps` replaces the help of those that it names."""
    add = parser.add_argument_group("the recipe", argument_default=argparse.SUPPRESS).add_argument
    # Before Python 3.14, argparse takes "-4,-2,0" for a flag, since it is not one number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    text = f"Take the format and the scaling of a trainer: {', '.join(PRESETS)}."
    add("--for", help=text, dest="policy", default=None, metavar="POLICY")
    for flag in _core.recipe_flags():
        own = functools.partial(add, flag.name, dest=flag.option)
        text, action = helps.get(flag.option, flag.help), _ACTIONS.get(flag.kind, "store")
        if flag.kind == "switch":
            own(help=text, action="store_true")
        elif flag.choices:
            own(help=text, choices=flag.choices)
        else:
            own(help=text, action=action, type=parser_of(flag.kind), metavar=flag.example)


@contextmanager
def reading(flags: argparse.Namespace) -> Iterator[tuple[object, RunOptions]]:
    """The source that the flags name, and the keywords to read it with. Then says what was read."""
    sources = [_load_corpus(data) if data.startswith("corpus:") else data for data in flags.data]
    keywords = {name: v for name, v in vars(flags).items() if name in RunOptions.__annotations__}
    keywords.pop("accept", None)  # It goes with the recipe's options.
    keywords |= {f: _load_function(f"--{f}", keywords[f]) for f in FUNCTIONS if keywords[f]}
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
