"""Write one transformed chunk per frame, as .npy files."""

import argparse
from pathlib import Path

from stepform._commands import write_chunks
from stepform._formats.load import read_stats
from stepform._messages import printable
from stepform._options import Options
from stepform._recipe import Recipe
from stepform.cli import data, options
from stepform.corpus import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    options.add_stats_arguments(
        parser, "normalize with these statistics; flags add to what their file records"
    )
    options.add_recipe_arguments(parser, edge=argparse.SUPPRESS)
    options.add_data_arguments(parser, shows_weights=False)  # They get advice on what to do.


def run(flags: argparse.Namespace) -> int:
    if flags.recipe:
        recipe = options.recipe_of(flags)
    elif flags.stats:
        stats = read_stats(flags.stats, flags.embodiment, options.stated(flags), to_use=True)
        recipe = Recipe._of(Options.of({**stats.origin.options, **options.stated(flags)}), stats)
    elif flags.embodiment:
        raise ValueError("--embodiment needs --recipe or --stats")
    elif flags.mode or flags.convention or flags.per_timestamp:
        raise ValueError("--mode, --convention and --per-timestamp need --stats")
    else:
        recipe = Recipe()
    recipe = Recipe._of(recipe._job.changed(**options.stated(flags)), recipe.stats)
    summary = Summary()
    running = data.run_options(flags, summary)
    for file, shape in write_chunks(data.source_of(flags), flags.output, recipe, **running).items():
        print(f"{printable(file)}: {list(shape)}")
    data.say_what_was_read(summary, flags)
    return 0
