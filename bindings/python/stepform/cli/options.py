"""The flags that the commands share, and the options, source and keywords that they give."""

import argparse
import functools
import importlib
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from stepform._arguments import Prepare
from stepform._dataset import Mixture, RunOptions
from stepform._dataset.keywords import ENGINE_NAMES
from stepform._messages import logger
from stepform._options import OPTION_NAMES, OPTION_TABLE
from stepform.cli import parse
from stepform.corpus import Corpus, Summary


class _Stated(argparse.Action):
    """Notes that a flag was given, which its value does not tell: it may be the default."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        if self.dest == "relative":  # Each of --pose and --angle adds one.
            values = [*(namespace.relative or ()), values]
        if self.dest == "accept":
            values = [*(namespace.accept or ()), *(values or ())]
        setattr(namespace, self.dest, True if self.nargs == 0 else values)
        namespace.stated = {*getattr(namespace, "stated", ()), self.dest}


def stated(flags: argparse.Namespace) -> dict[str, Any]:
    """The recipe's options that were given."""
    return {n: getattr(flags, n) for n in OPTION_NAMES if n in getattr(flags, "stated", ())}


def add_data_arguments(parser: argparse.ArgumentParser, shows_weights: bool = True) -> None:
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a LeRobot folder; Parquet, pickle, HDF5 or Zarr files, folders or patterns; a URL; "
        "or corpus:MODULE:NAME",
    )
    add = parser.add_argument_group("reading and running").add_argument
    mixing = "how much each DATA counts, whatever its size (default: every frame alike)"
    add(
        "--weights",
        type=parse.weights,
        metavar="3,1",
        help=mixing if shows_weights else argparse.SUPPRESS,
    )
    add("--episodes", type=parse.numbers, metavar="0-9,20", help="values of episode_index to keep")
    add(
        "--prepare",
        metavar="MODULE:FUNCTION",
        help="called on each episode as (actions, state) -> (actions, state)",
    )
    add(
        "--starts",
        metavar="MODULE:FUNCTION",
        help="which frames begin a chunk, called on each episode as (actions, state) -> booleans",
    )
    add("--skip-bad", action="store_true", help="leave bad files out, and list them at the end")
    add("--max-frames", type=parse.integer, metavar="N", help="stop after the first N frames")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--engine", choices=ENGINE_NAMES, default="local", help="default: local")
    add("--memory", metavar="SIZE", help="larger data is read in shards (default: 4GiB)")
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


# How a flag takes each kind of option.
_KINDS: dict[str, dict[str, Any]] = {
    "names": {"type": parse.names, "metavar": "COLUMNS"},
    "integer": {"type": parse.integer, "metavar": "N"},
    "number": {"type": float, "metavar": "X"},
    "dimensions": {"type": parse.dimensions, "metavar": "0-5,7-12"},
    "flags": {"type": parse.chosen, "metavar": "0-5"},
    "columns": {"type": parse.numbers, "metavar": "0,2,4"},
    "offsets": {"type": parse.offsets, "metavar": "-4,-2,0"},
    "quantiles": {"type": parse.quantiles, "metavar": "Q,Q"},
    "causes": {"type": parse.names, "metavar": "CAUSE"},
    "switch": {"nargs": 0},
}


def add_recipe_arguments(parser: argparse.ArgumentParser, **helps: str) -> None:
    """A flag for each of a recipe's options. `helps` replaces the help of those that it names."""
    add = functools.partial(parser.add_argument_group("the recipe").add_argument, action=_Stated)
    # Before Python 3.14, argparse takes "-4,-2,0" for a flag, since it is not one number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    for row in OPTION_TABLE:
        if row.kind != "relative":
            text = helps.get(row.name, f"{row.meaning} Default: {row.usual}.".replace("`", ""))
            settings = {"choices": row.choices} if row.choices else _KINDS[row.kind]
            add("--" + row.name.replace("_", "-"), help=text, **settings)
    add(
        "--pose",
        help="A position and a rotation that are relative to the state's, such as "
        "0:euler_xyz,to=rot6d_rows,frame=world,degrees. Give it once for each.",
        type=parse.pose,
        dest="relative",
        metavar="COLUMN:FORM",
    )
    add(
        "--angle",
        help="A dimension that subtracts the state and wraps, such as 5,period=360. Once for each.",
        type=parse.angle,
        dest="relative",
        metavar="COLUMN",
    )


@contextmanager
def reading(flags: argparse.Namespace) -> Iterator[tuple[object, RunOptions]]:
    """The source that the flags name, and the keywords to read it with. Then says what was read."""
    sources = [_load_corpus(data) if data.startswith("corpus:") else data for data in flags.data]
    counts = Summary()
    keywords = RunOptions(
        episodes=flags.episodes,
        prepare=flags.prepare and cast(Prepare, _load_function("--prepare", flags.prepare)),
        starts=flags.starts and _load_function("--starts", flags.starts),
        skip_bad=flags.skip_bad,
        max_frames=flags.max_frames,
        summary=counts,
        device=flags.device,
        engine=flags.engine,
        memory=flags.memory,
        progress=not flags.quiet,
    )
    yield (sources if flags.weights is None else Mixture(sources, flags.weights)), keywords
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
