"""The flags that the commands share, and the options, source and keywords that they give."""

import argparse
import functools
import importlib
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from stepform import _core
from stepform._arguments import Prepare
from stepform._dataset import Mixture, RunOptions
from stepform._dataset.keywords import ENGINE_NAMES
from stepform._formats.presets import PRESETS, with_preset
from stepform._messages import logger
from stepform._options import OPTION_NAMES, OPTION_TABLE
from stepform._relative import Angle, Pose
from stepform._tokens import FastTokenizer
from stepform.corpus import Corpus, Summary

_MOST_NUMBERS = 10_000_000


# What a flag's text means. argparse names these functions in its errors.


def numbers(text: str) -> list[int]:
    """Parse "0-5,7,9-12", whose ranges include both ends."""
    result: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"'{part}' is not a number, or a range such as 0-5")
        first, last = int(match[1]), int(match[2] or match[1])
        if last >= 2**63 or len(result) + last - first >= _MOST_NUMBERS:
            raise argparse.ArgumentTypeError(f"'{part}' is too large")
        result += range(first, last + 1)
    return result


def integer(text: str) -> int:
    if abs(int(text)) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text} is too large")
    return int(text)


def offsets(text: str) -> list[int] | None:
    """Parse "-4,-2,0", which may be in brackets, as a trainer's settings have it."""
    try:
        return [integer(part) for part in names(text.strip("[]() "))] or None
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as -4,-2,0") from None


def quantiles(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def chosen(text: str) -> list[bool]:
    given = set(numbers(text)) if text.strip() else set()
    if max(given, default=0) >= _core.MAX_WIDTH:
        raise argparse.ArgumentTypeError(f"there is no dimension {max(given)}")
    return [dimension in given for dimension in range(max(given, default=-1) + 1)]


def _are_names(text: str) -> bool:
    named = [re.fullmatch(r"[\d\s.+-]*", part) is None for part in text.split(",")]
    if any(named) and not all(named):
        raise argparse.ArgumentTypeError(f"'{text}' mixes numbers and names")
    return all(named)


def dimensions(text: str) -> list[bool] | list[str]:
    return names(text) if _are_names(text) else chosen(text)


def spans(text: str) -> list[tuple[int, int]] | list[str]:
    """Each range of "0-6,7-13" is a span of its own."""
    if _are_names(text):
        return names(text)
    return [(span[0], len(span)) for span in map(numbers, names(text))]


_POSE_SETTINGS = {"to": str, "frame": str, "state_at": int, "state_rotation": str, "degrees": None}
_ANGLE_SETTINGS = {"period": float, "state_at": int}


def _settings(
    parts: list[str], known: Mapping[str, Callable[[str], object] | None]
) -> dict[str, Any]:
    """Parse "to=rotvec" and "degrees". A setting that is None in `known` takes no value."""
    settings: dict[str, object] = {}
    for part in parts:
        name, is_given, value = part.strip().replace("state-", "state_").partition("=")
        if name not in known or name in settings or bool(is_given) != bool(known[name]):
            usage = ", ".join(f"{n}=..." if parse else n for n, parse in known.items())
            raise ValueError(f"cannot take '{part}': the settings are {usage}, each at most once")
        parse = known[name]
        settings[name] = True if parse is None else parse(value)
    return settings


def pose(text: str) -> Pose:
    head, *parts = text.split(",")
    at, _, rotation = head.partition(":")
    try:
        if not at.strip().isdecimal() or not rotation:
            raise ValueError("it must start with COLUMN:FORM, as in 0:euler_xyz")
        return Pose(int(at), rotation.strip(), **_settings(parts, _POSE_SETTINGS))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def angle(text: str) -> Angle:
    at, *parts = text.split(",")
    try:
        if not at.strip().isdecimal():
            raise ValueError("it must start with a column, as in 5,period=360")
        return Angle(int(at), **_settings(parts, _ANGLE_SETTINGS))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def tokenizer(text: str) -> FastTokenizer | str | None:
    if text in ("openpi", "openvla", "none"):
        return None if text == "none" else text
    try:
        return FastTokenizer.load(text)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"not openpi, openvla or FAST's folder: {error}") from None


def weights(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 3,1 or 0.7,0.3") from None


def stated(flags: argparse.Namespace) -> dict[str, Any]:
    """The recipe's options that were given, or that --for sets. No others are in the namespace."""
    return with_preset(flags.policy, {n: v for n, v in vars(flags).items() if n in OPTION_NAMES})


def add_data_arguments(parser: argparse.ArgumentParser, shows_weights: bool = True) -> None:
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a LeRobot or RLDS folder; Parquet, pickle, HDF5, Zarr, .npz or JSON Lines files, "
        "folders or patterns; a URL; or corpus:MODULE:NAME",
    )
    add = parser.add_argument_group("reading and running").add_argument
    mixing = "how much each DATA counts, whatever its size (default: every frame alike)"
    add(
        "--weights",
        type=weights,
        metavar="3,1",
        help=mixing if shows_weights else argparse.SUPPRESS,
    )
    add("--episodes", type=numbers, metavar="0-9,20", help="values of episode_index to keep")
    add("--split", metavar="NAME", help="an RLDS split (default: train), or a robomimic filter key")
    rate = "the rate of data that declares none, or with --weights one for each DATA"
    add("--source-fps", type=weights, metavar="X", help=rate)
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
    add("--skip-bad", action="store_true", help="leave out bad files and episodes, and list them")
    add("--max-frames", type=integer, metavar="N", help="stop after the first N frames")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add(
        "--engine",
        choices=ENGINE_NAMES,
        default="local",
        help="default: local. Under torchrun: distributed",
    )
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


# How a flag takes each kind of option.
_KINDS: dict[str, dict[str, Any]] = {
    "names": {"type": names, "metavar": "COLUMNS"},
    "integer": {"type": integer, "metavar": "N"},
    "number": {"type": float, "metavar": "X"},
    "dimensions": {"type": dimensions, "metavar": "0-5,7-12"},
    "spans": {"type": spans, "metavar": "0-6,7-13"},
    "flags": {"type": chosen, "metavar": "0-5"},
    "columns": {"type": numbers, "metavar": "0,2,4"},
    "offsets": {"type": offsets, "metavar": "-4,-2,0"},
    "quantiles": {"type": quantiles, "metavar": "Q,Q"},
    "causes": {"type": names, "metavar": "CAUSE", "action": "extend"},
    "tokenizer": {"type": tokenizer, "metavar": "openpi|openvla|FOLDER|none"},
    "switch": {"action": "store_true"},
}


def add_recipe_arguments(parser: argparse.ArgumentParser, **helps: str) -> None:
    """A flag for each of a recipe's options. `helps` replaces the help of those that it names."""
    add = parser.add_argument_group("the recipe", argument_default=argparse.SUPPRESS).add_argument
    # Before Python 3.14, argparse takes "-4,-2,0" for a flag, since it is not one number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    text = f"Take the format and the scaling of a trainer: {', '.join(PRESETS)}."
    add("--for", help=text, dest="policy", default=None, metavar="POLICY")
    for row in OPTION_TABLE:
        if row.kind != "relative":
            text = helps.get(row.name, f"{row.meaning} Default: {row.usual}.".replace("`", ""))
            settings = {"choices": row.choices} if row.choices else _KINDS[row.kind]
            add("--" + row.name.replace("_", "-"), help=text, **settings)
    for start, dest, whose in (("--", "relative", ""), ("--state-", "state_relative", "present ")):
        once = functools.partial(add, dest=dest, action="append")
        text = (
            f"A position and a rotation that are relative to the {whose}state's, such as "
            "0:euler_xyz,to=rot6d_rows,frame=world,degrees. Give it once for each."
        )
        once(f"{start}pose", help=text, type=pose, metavar="COLUMN:FORM")
        text = f"An angle less the {whose}state's, wrapped, such as 5,period=360. Once for each."
        once(f"{start}angle", help=text, type=angle, metavar="COLUMN")


@contextmanager
def reading(flags: argparse.Namespace) -> Iterator[tuple[object, RunOptions]]:
    """The source that the flags name, and the keywords to read it with. Then says what was read."""
    sources = [_load_corpus(data) if data.startswith("corpus:") else data for data in flags.data]
    counts = Summary()
    keywords = RunOptions(
        episodes=flags.episodes,
        split=flags.split,
        source_fps=flags.source_fps,
        prepare=flags.prepare and cast(Prepare, _load_function("--prepare", flags.prepare)),
        starts=flags.starts and _load_function("--starts", flags.starts),
        skip_bad=flags.skip_bad,
        max_frames=flags.max_frames,
        summary=counts,
        device=flags.device,
        engine=flags.engine,
        memory=flags.memory,
        cache=flags.cache,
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
