"""The options that the commands share."""

import argparse
import functools
import importlib
import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepform import _core
from stepform._counting import Counting
from stepform._prepare import Prepare
from stepform._read import Reading
from stepform._runner import ENGINES, Runner
from stepform.corpus import Corpus

if TYPE_CHECKING:
    from stepform._columns import DatasetColumns

_MOST_NUMBERS = 10_000_000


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


def ranges(values: Iterable[int]) -> str:
    """Ascending numbers as `numbers` reads them."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(values), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs)


def integer(text: str) -> int:
    if abs(int(text)) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text} is too large")
    return int(text)


def _flags(text: str) -> list[bool]:
    chosen = set(numbers(text))
    if max(chosen) >= _core.MAX_WIDTH:
        raise argparse.ArgumentTypeError(f"there is no dimension {max(chosen)}")
    return [dimension in chosen for dimension in range(max(chosen) + 1)]


def _columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_data_arguments(parser: argparse.ArgumentParser, horizon: str = "1") -> None:
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a LeRobot folder, Parquet or pickle files or folders, a URL, or corpus:MODULE:NAME",
    )
    add = parser.add_argument_group("reading").add_argument
    add("--actions", type=_columns, metavar="COLUMNS", help="default: action or actions")
    add(
        "--state",
        type=_columns,
        metavar="COLUMNS",
        help="default: observation.state or state, if there is one; '' reads none",
    )
    add("--episodes", type=numbers, metavar="0-9,20", help="values of episode_index to keep")
    add(
        "--prepare",
        metavar="MODULE:FUNCTION",
        help="called on each episode as (actions, state) -> (actions, state)",
    )
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add(
        "--skip-bad",
        action="store_true",
        help="leave bad files out whole, and list them at the end",
    )
    add("--max-frames", type=integer, metavar="N", help="stop after the first N frames")
    add("--engine", choices=list(ENGINES), default="local", help="default: local")
    add("--memory", metavar="SIZE", help="larger data is read in shards (default: 4GiB)")
    add("--quiet", action="store_true", help="show no progress")

    add = parser.add_argument_group("chunks").add_argument
    add(
        "--horizon",
        type=integer,
        default=1,
        metavar="H",
        help=f"steps per chunk (default: {horizon})",
    )
    add("--first-step", type=integer, default=0, metavar="N", help="0, or negative to look back")
    add("--delta", type=_flags, metavar="0-5,7-12", help="dimensions that subtract the state")
    add(
        "--state-index", type=numbers, metavar="0,2,4", help="state column of each action dimension"
    )
    add("--hold-window", type=integer, default=1, metavar="N", help="hold every Nth action")


def add_statistics_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("statistics").add_argument
    add(
        "--edge",
        choices=list(_core.Edge.__members__),
        help="what counts where a chunk runs past its episode (default: repeat; gr00t: drop)",
    )


def add_formula_arguments(parser: argparse.ArgumentParser, mode: str = "mean_std") -> None:
    add = parser.add_argument_group("normalization").add_argument
    add("--mode", choices=list(_core.Mode.__members__), help=f"default: {mode}")
    add("--convention", choices=list(_core.Convention.__members__), help="default: openpi")


def reading_of(options: argparse.Namespace) -> Reading:
    return Reading.of(
        [_load_corpus(data) if data.startswith("corpus:") else data for data in options.data],
        actions=options.actions,
        state=options.state,
        episodes=options.episodes,
        prepare=options.prepare and _load_prepare(options.prepare),
        skip_bad=options.skip_bad,
        max_frames=options.max_frames,
    )


def runner_of(options: argparse.Namespace) -> Runner:
    return Runner.of(options.engine, options.device, options.memory, not options.quiet)


def columns_of(reading: Reading, runner: Runner, options: argparse.Namespace) -> "DatasetColumns":
    from stepform._columns import DatasetColumns

    if reading.skip_bad:  # The first file may be one of the bad ones.
        reading.require_finite = Counting(hold_window=options.hold_window).needs_finite_rows
        reading.surveyed(runner.engine, runner.progress)
    return DatasetColumns(reading)


def report(reading: Reading, options: argparse.Namespace) -> None:
    """The last words of a run: what it read, and what it left out."""
    reading.report()
    counts = reading.summary
    if not options.quiet or counts.malformed or counts.declined or counts.skipped:
        print(
            f"stepform: read {counts.frames} frames from {counts.units} file(s); "
            f"{counts.malformed} malformed record(s), {counts.declined} declined, "
            f"{len(counts.skipped)} bad file(s) left out",
            file=sys.stderr,
        )


def chunk_options(options: argparse.Namespace) -> dict[str, Any]:
    names = ("horizon", "first_step", "delta", "state_index", "hold_window")
    return {name: getattr(options, name) for name in names}


def formula_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"mode": options.mode or "mean_std", "convention": options.convention or "openpi"}


def _load(what: str, name: str) -> Any:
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


def _load_prepare(name: str) -> Prepare:
    prepare: Prepare = _load("--prepare", name)

    @functools.wraps(prepare)
    def reported(actions: Any, state: Any) -> tuple[Any, Any]:
        try:
            return prepare(actions, state)
        except Exception as error:
            raise ValueError(f"--prepare {name} raised {error!r}") from error

    return reported
