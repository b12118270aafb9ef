"""The commands that read data. Each takes its flags, makes one public call, and prints."""

import argparse
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

import stepform as sf
from stepform._arguments import FUNCTIONS
from stepform._dataset.keywords import ReadSpec
from stepform._formats import FILE_FORMATS, PRESETS, lerobot, usual_format
from stepform._formats.load import is_checkpoint, read_stats
from stepform._messages import escaped, shell_command
from stepform._record import MASK, MixtureRecord
from stepform.cli import options

DOES_NOT_FIT = 3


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
    if "policy" in flags and not flags.format:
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


def check(flags: argparse.Namespace) -> int:
    """Audit a statistics file against its dataset. The exit status is 3 if it does not fit."""
    stated, audited, embodiment = options.stated(flags), flags.stats, flags.embodiment
    if flags.recipe:
        audited, embodiment = sf.load_recipe(flags.recipe, embodiment=embodiment, **stated), None
    with options.reading(flags) as (source, running):
        own = {"embodiment": embodiment, "tolerance": flags.tolerance, "plot": flags.plot}
        given = {name: value for name, value in own.items() if value is not None}
        report = sf.check_stats(source, audited, **given, **stated, **running)
    print(json.dumps(report.to_dict(), indent=2) if flags.json else report)
    if not report.fits and not flags.json:
        _print_remedy(report, flags)
    return 0 if report.fits else DOES_NOT_FIT


def _in_order_of(recorded: MixtureRecord, given: Sequence[str]) -> Sequence[str]:
    """The sources that the recorded weights are for. As many others may be the same ones, moved."""
    are_others = {*map(os.path.normpath, given)} != {*recorded.places}
    return given if are_others and len(given) == len(recorded.sources) else recorded.sources


def _print_remedy(report: "sf.CheckReport", flags: argparse.Namespace) -> None:
    def command(name: str, sources: Sequence[str], **settings: object) -> str:
        reading = {name: getattr(flags, name) for name in ("weights", *vars(ReadSpec()))}
        return "  " + shell_command(name, sources, reading | settings)

    remedy = report.remedy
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
