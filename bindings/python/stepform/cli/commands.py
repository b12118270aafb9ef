"""The commands that read data. Each takes its flags, makes one public call, and prints."""

import argparse
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

import stepform as sf
from stepform._arguments import FORMATS, FUNCTIONS
from stepform._dataset.keywords import CHECKPOINT_SECONDS, ReadSpec
from stepform._formats import FILE_FORMATS, PRESETS, lerobot, usual_format
from stepform._formats.load import is_checkpoint, read_stats
from stepform._jobs.audit import Remedy
from stepform._messages import escaped, shell_command
from stepform._record import MASK, MixtureRecord
from stepform.cli import options

DOES_NOT_FIT = 3


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--plot", type=Path, metavar="FILE.png", help="draw the episodes over each other")
    for flag in ("--actions", "--state"):
        add(flag, type=options.parser_of("names"), metavar="COLUMNS", help="default: the usual one")
    options.add_data_arguments(parser, shows_weights=False, has_engine=False)


def inspect(flags: argparse.Namespace) -> int:
    """Describe a dataset, mark its odd episodes, and give a `stats` command to start from."""
    with options.reading(flags) as (source, running):
        report = sf.inspect(
            source, actions=flags.actions, state=flags.state, plot=flags.plot, **running
        )
    # Only the flags say what the corpora and the functions are called.
    functions = {name: getattr(flags, name) for name in FUNCTIONS}
    report.command = report.command and report._command(flags.data, functions)
    print(json.dumps(report.to_dict(), indent=2) if flags.json else report)
    return 0


def add_stats_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="a .json file or folder")
    add("--recipe", type=Path, metavar="FILE", help="take the options from this earlier file")
    add("--format", choices=FORMATS, help="default: that of --for, else openpi")
    add(
        "--embodiment",
        metavar="TAG",
        help="the tag that the trainer knows this data by (default: new_embodiment), and the one "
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


def stats(flags: argparse.Namespace) -> int:
    """Compute exact statistics in a trainer's format, and record the recipe with them."""
    earlier, stated = sf.Recipe(mode=None), options.stated(flags)
    quantiles = stated.pop("quantiles", ())
    if len(pair := sorted(set(quantiles))) == 2:
        stated["quantiles"] = pair
    if flags.recipe and is_checkpoint(flags.recipe):
        earlier = sf.load_recipe(flags.recipe, embodiment=flags.embodiment, **stated)
    elif flags.recipe:
        earlier = sf.load_recipe(flags.recipe)
    recipe = dataclasses.replace(earlier, **stated)
    if flags.policy and not flags.format:
        flags.format = usual_format(PRESETS[flags.policy]["format"], recipe._options)
    # The one trainer that takes a correlation pads first.
    pads = flags.correlation and "pad_to" in stated and not (recipe.slots or recipe.state_slots)
    with options.reading(flags) as (source, running):
        written = sf.write_stats(
            source,
            flags.output,
            recipe,
            format=flags.format,
            quantiles=quantiles,
            pad_stats=flags.pad_stats or pads,
            correlation=flags.correlation,
            embodiment=flags.embodiment,
            edge=stated.get("edge"),
            **running,
        )
    for file, keys in written.items():
        print(escaped(f"{file}: {', '.join(keys)}"))
    if flags.format == "lerobot" and any(map(lerobot.dataset_info, written)):
        print(
            "Run this again after LeRobot's tools delete, split or merge episodes: they rebuild "
            "the file from each episode's older statistics."
        )
    return 0


def add_transform_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    options.add_file_arguments(
        parser, "normalize with these statistics; flags add to what their file records"
    )
    options.add_recipe_arguments(parser, edge=argparse.SUPPRESS)
    options.add_data_arguments(parser, shows_weights=False)  # They get advice on what to do.


def transform(flags: argparse.Namespace) -> int:
    """Write one transformed chunk per frame, as .npy files."""
    stated = options.stated(flags)
    if flags.recipe:
        recipe = sf.load_recipe(flags.recipe, embodiment=flags.embodiment, **stated)
    elif flags.stats:
        found = read_stats(flags.stats, flags.embodiment, stated, to_use=True)
        stated = {**found.origin.options, **stated}
        recipe = sf.Recipe(**stated, stats=found)
    elif flags.embodiment:
        raise ValueError("--embodiment needs --recipe or --stats")
    elif stated.keys() & {"mode", "convention", "per_timestamp"}:
        raise ValueError("--for, --mode, --convention and --per-timestamp need --stats")
    else:
        recipe = sf.Recipe(**stated)
    with options.reading(flags) as (source, running):
        shapes = sf.write_chunks(source, flags.output, recipe, **running)
    for file, shape in shapes.items():
        print(escaped(f"{file}: {list(shape)}"))
    return 0


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file_arguments(parser, "the statistics to audit (default: the dataset's own)")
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
    options.add_data_arguments(parser)


def check(flags: argparse.Namespace) -> int:
    """Audit a statistics file against its dataset. The exit status is 3 if it does not fit."""
    stated, audited, embodiment = options.stated(flags), flags.stats, flags.embodiment
    if flags.recipe:
        audited, embodiment = sf.load_recipe(flags.recipe, embodiment=embodiment, **stated), None
    with options.reading(flags) as (source, running):
        report = sf.check_stats(
            source,
            audited,
            embodiment=embodiment,
            tolerance=flags.tolerance,
            plot=flags.plot,
            **stated,
            **running,
        )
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
        return "  " + shell_command(name, sources, reading | settings)

    file, record = Path(remedy.origin.file or "."), remedy.origin.record
    if remedy.recipe_differs:
        print("\nIt was made with other options than these. To check it with its own:")
        names = record.functions if record else {}
        recorded = {f: None if names.get(f) in ("", MASK) else names.get(f) for f in FUNCTIONS}
        recorded["embodiment"] = flags.embodiment
        mixture = record.mixture if record else None
        sources = flags.data if mixture is None else _in_order_of(mixture, flags.data)
        weights = mixture and mixture.weights
        print(command("check", sources, recipe=file, weights=weights, **recorded))
    else:
        print(
            "\nIf the trainer's chunks differ, give its --horizon, --stride, --delta, --pose and "
            "--prepare."
        )
    print("A policy that is trained already needs the old statistics. For new training, run:")
    output = file.with_name(lerobot.FILE) if file.name == lerobot.EPISODES_FILE else file
    if remedy.origin.is_checkpoint:
        output = Path(FILE_FORMATS[remedy.format].file_name)
    format = None if remedy.format == "openpi" else remedy.format
    print(command("stats", flags.data, **remedy.options, format=format, output=output))
