"""Audit a statistics file against its dataset. The exit status is 3 if it does not fit."""

import argparse
import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from stepform._commands import check_stats
from stepform._dataset.keywords import ReadSpec
from stepform._formats import openpi
from stepform._formats.lerobot import EPISODES_FILE, FILE
from stepform._jobs.report import Remedy
from stepform._messages import flag_words, printable
from stepform._record import MixtureRecord
from stepform._system.urls import without_secrets
from stepform.cli import data, options
from stepform.corpus import Summary

DOES_NOT_FIT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_stats_arguments(parser, "the statistics to audit (default: the dataset's own)")
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--plot", type=Path, metavar="FILE.png", help="draw the spread and the distributions")
    add(
        "--tolerance",
        type=float,
        default=0.1,
        metavar="SHARE",
        help="how far a field may be off, as a share of the data's spread (default: 0.1)",
    )
    options.add_recipe_arguments(
        parser,
        horizon="steps per chunk (default: as many as the statistics were made for)",
        mode="judge only this mode's fields (default: all of them)",
    )
    parser.set_defaults(horizon=None)
    options.add_data_arguments(parser)


def run(flags: argparse.Namespace) -> int:
    summary = Summary()
    report = check_stats(
        data.source_of(flags),
        options.recipe_of(flags) if flags.recipe else flags.stats,
        embodiment=None if flags.recipe else flags.embodiment,
        tolerance=flags.tolerance,
        plot=flags.plot,
        **options.stated(flags),
        **data.run_options(flags, summary),
    )
    data.say_what_was_read(summary, flags)
    print(json.dumps(report.to_dict(), indent=2) if flags.json else report)
    if not report.fits and not flags.json:
        _print_remedy(report.remedy, flags)
    return 0 if report.fits else DOES_NOT_FIT


def _in_order_of(recorded: MixtureRecord, given: Sequence[str]) -> Sequence[str]:
    """The sources that the recorded weights are for. As many others may be the same ones, moved."""
    are_others = {*map(os.path.normpath, given)} != {*recorded.places}
    return given if are_others and len(given) == len(recorded.sources) else recorded.sources


def _print_remedy(remedy: Remedy, flags: argparse.Namespace) -> None:
    def command(name: str, sources: Sequence[str], **settings: object) -> str:
        reading = {name: getattr(flags, name) for name in ("weights", *vars(ReadSpec()))}
        words = [w for item in (reading | settings).items() for w in flag_words(*item)]
        return printable(
            "  " + shlex.join(["stepform", name, *map(without_secrets, sources), *words])
        )

    file = Path(remedy.file or ".")
    if remedy.recipe_differs:
        print("\nIt was made with other options than these. To check it with its own:")
        recorded = {"prepare": remedy.recorded_prepare, "starts": remedy.recorded_starts}
        recorded["embodiment"] = flags.embodiment
        mixture = remedy.recorded_mixture
        sources = flags.data if mixture is None else _in_order_of(mixture, flags.data)
        weights = mixture and mixture.weights
        print(command("check", sources, recipe=file, weights=weights, **recorded))
    else:
        print(
            "\nIf the trainer's chunks differ, give its --horizon, --stride, --delta, --pose and "
            "--prepare."
        )
    print("A policy that is trained already needs the old statistics. For new training, run:")
    output = file.with_name(FILE) if file.name == EPISODES_FILE else file
    output = Path(openpi.FILE) if remedy.is_checkpoint else output
    format = None if remedy.format == "openpi" else remedy.format
    print(command("stats", flags.data, **remedy.options, format=format, output=output))
