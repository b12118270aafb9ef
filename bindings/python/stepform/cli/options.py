"""The flags that the commands share, and the recipe and the keywords that they make."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from stepform._arguments import CONVENTIONS, EDGES, RECIPE_MODES
from stepform._dataset.keywords import ENGINE_NAMES
from stepform._options import OPTION_NAMES
from stepform._recipe import Recipe, load_recipe
from stepform.cli import parse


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


def stated(flags: argparse.Namespace) -> dict[str, object]:
    """The recipe's options that were given."""
    return {n: getattr(flags, n) for n in OPTION_NAMES if n in getattr(flags, "stated", ())}


def recipe_of(flags: argparse.Namespace) -> Recipe:
    return load_recipe(flags.recipe, embodiment=flags.embodiment, **stated(flags))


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
    add(
        "--accept",
        action=_Stated,
        type=parse.names,
        metavar="CAUSE",
        help="go on in spite of a refusal that names this cause",
    )
    add("--quiet", action="store_true", help="show no progress")


def add_stats_arguments(parser: argparse.ArgumentParser, stats: str) -> None:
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
    """`helps` replaces the help of the options that it names."""
    group = parser.add_argument_group("the recipe")
    # Before Python 3.14, argparse takes "-4,-2,0" for a flag, since it is not one number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")

    def add(flag: str, text: str, **settings: object) -> None:
        text = helps.get(flag.removeprefix("--").replace("-", "_"), text)
        group.add_argument(flag, action=_Stated, help=text, **settings)  # type: ignore[arg-type]

    add("--actions", "default: action or actions", type=parse.names, metavar="COLUMNS")
    add(
        "--state",
        "default: observation.state or state, if there is one; '' reads none",
        type=parse.names,
        metavar="COLUMNS",
    )
    add("--horizon", "steps per chunk (default: 1)", type=parse.integer, default=1, metavar="H")
    add("--first-step", "0, or negative to look back", type=parse.integer, default=0, metavar="N")
    add(
        "--stride",
        "frames from step to step (default: 1)",
        type=parse.integer,
        default=1,
        metavar="N",
    )
    add(
        "--state-steps",
        "the state's history, as offsets of 0 or less (default, or '': the frame's own state)",
        type=parse.offsets,
        metavar="-4,-2,0",
    )
    add("--hold-window", "hold every Nth action", type=parse.integer, default=1, metavar="N")
    add(
        "--delta",
        "dimensions that subtract the state, by number or by name",
        type=parse.dimensions,
        metavar="0-5,7-12",
    )
    add(
        "--state-index",
        "state column of each action dimension",
        type=parse.numbers,
        metavar="0,2,4",
    )
    add(
        "--pose",
        "a position and a rotation that are relative to the state's, such as "
        "0:euler_xyz,to=rot6d_rows,frame=world,degrees; give it once for each",
        type=parse.pose,
        dest="relative",
        metavar="COLUMN:FORM",
    )
    add(
        "--angle",
        "a dimension that subtracts the state and wraps, such as 5,period=360; once for each",
        type=parse.angle,
        dest="relative",
        metavar="COLUMN",
    )
    add(
        "--edge",
        "what counts where a chunk runs past its episode (default: repeat; gr00t: drop)",
        choices=EDGES,
    )
    add("--mode", "how values are normalized (default: mean_std)", choices=RECIPE_MODES)
    add("--convention", "whose formula does it (default: openpi)", choices=CONVENTIONS)
    add(
        "--per-timestamp",
        "give each step of the actions its own statistics",
        nargs=0,
        default=False,
    )
    add(
        "--quantiles",
        "the range of mode quantile (default: 0.01,0.99)",
        type=parse.quantiles,
        metavar="Q,Q",
    )
    add("--state-mode", "the state's own mode (default: --mode)", choices=RECIPE_MODES)
    add("--state-quantiles", "the state's own range", type=parse.quantiles, metavar="Q,Q")
    for flag, text in (
        ("--mask", "the action dimensions that are normalized (default: all)"),
        ("--mean-std-on", "action dimensions that take mode mean_std, whatever the rest do"),
        ("--state-mean-std-on", "the same for the state, where --clip does not bound them"),
    ):
        add(flag, text, type=parse.chosen, metavar="0-5")
    add("--eps", "in place of what the convention adds to a spread", type=float, metavar="E")
    add("--clip", "bound normalized values to -C to C", type=float, metavar="C")
    add("--min-spread", "a cell with less spread normalizes to 0", type=float, metavar="S")
    add("--pad-to", "widen actions and state with zeros", type=parse.integer, metavar="W")
