"""Compute exact statistics, in openpi's, LeRobot's or GR00T's format, and record the recipe."""

import argparse
from pathlib import Path

from stepform._arguments import FORMATS
from stepform._commands import write_stats
from stepform._dataset.keywords import CHECKPOINT_SECONDS
from stepform._formats.gr00t import EMBODIMENT
from stepform._formats.load import is_checkpoint
from stepform._messages import printable
from stepform._recipe import Recipe, load_recipe
from stepform.cli import data, options
from stepform.corpus import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="a .json file, or its folder",
    )
    add("--recipe", type=Path, metavar="FILE", help="take the options from this earlier file")
    add("--format", choices=FORMATS, default="openpi", help="default: openpi")
    add(
        "--embodiment",
        metavar="TAG",
        help=f"the tag that GR00T trains this data under (default: {EMBODIMENT}), and the one "
        "to take from a checkpoint given as --recipe",
    )
    add("--correlation", action="store_true", help="add the actions' action_correlation_cholesky")
    add("--pad-stats", action="store_true", help="widen the file's statistics to --pad-to too")
    add("--resume", type=Path, metavar="DIR", help="record finished work here, and go on from it")
    add(
        "--checkpoint-seconds",
        type=float,
        default=CHECKPOINT_SECONDS,
        metavar="S",
        help="the time between checkpoints (default: 30)",
    )
    options.add_recipe_arguments(
        parser,
        quantiles="those to compute; two are the range of mode quantile (default: the format's)",
    )
    options.add_data_arguments(parser)


def run(flags: argparse.Namespace) -> int:
    earlier, stated = Recipe(), options.stated(flags)
    if len(pair := sorted(set(stated.pop("quantiles", ())))) == 2:  # type: ignore[call-overload]
        stated["quantiles"] = pair
    if flags.recipe and is_checkpoint(flags.recipe):
        earlier = load_recipe(flags.recipe, embodiment=flags.embodiment, **stated)
    elif flags.recipe:
        earlier = load_recipe(flags.recipe)
    summary = Summary()
    running = data.run_options(flags, summary)
    running["resume"], running["checkpoint_seconds"] = flags.resume, flags.checkpoint_seconds
    written = write_stats(
        data.source_of(flags),
        flags.output,
        Recipe._of(earlier._job.changed(**stated), earlier.stats),
        format=flags.format,
        quantiles=flags.quantiles,
        # The one trainer that takes a correlation pads first.
        pad_stats=flags.pad_stats or (flags.correlation and "pad_to" in stated),
        correlation=flags.correlation,
        embodiment=flags.embodiment,
        edge=flags.edge,
        **running,
    )
    for file, keys in written.items():
        print(f"{printable(file)}: {', '.join(keys)}")
    if flags.format == "lerobot":
        print(
            "Run this again after LeRobot's tools delete, split or merge episodes: they rebuild "
            "the file from each episode's older statistics."
        )
    data.say_what_was_read(summary, flags)
    return 0
