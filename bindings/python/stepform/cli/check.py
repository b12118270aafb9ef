"""Audit a statistics file against its dataset. The exit status is 3 if it does not fit."""

import argparse
import json
from pathlib import Path

from stepform import load_stats
from stepform._atomic import check_writable
from stepform._audit import MODE_FIELDS, Audit, Dimension, Values
from stepform._compute_stats import StatsJob
from stepform._counting import Counting
from stepform._norm_stats import PER_TIMESTAMP, NormStats, arrays_of
from stepform._read import Reading
from stepform._stats_keys import find_key
from stepform.cli import options as shared
from stepform.corpus._contract import printable

DOES_NOT_FIT = 3
_MOST_PROBLEMS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--stats", required=True, type=Path, metavar="FILE", help="the statistics to audit")
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--plot", type=Path, metavar="FILE.png", help="draw the spread and the distributions")
    add(
        "--tolerance",
        type=float,
        default=0.1,
        metavar="SHARE",
        help="how far a field may be off, as a share of the data's spread (default: 0.1)",
    )
    shared.add_formula_arguments(parser, mode="check every field, and show quantile")
    shared.add_statistics_arguments(parser)
    shared.add_data_arguments(parser, horizon="that of the file's per-timestamp fields, else 1")
    parser.set_defaults(horizon=None)


def run(options: argparse.Namespace) -> int:
    if not options.tolerance >= 0:
        raise ValueError(f"--tolerance must be 0 or more, not {options.tolerance}")
    if options.plot:
        try:
            from stepform._audit_plot import draw
        except ImportError as error:
            raise ImportError(
                f"--plot needs the 'plot' extra, which has matplotlib: {error}"
            ) from None
        check_writable(options.plot.parent)
    reading = shared.reading_of(options)
    audits = _audit(reading, options)
    fits = all(audit.fits for audit in audits)
    if options.plot:
        draw(audits, options.plot)
    if options.json:
        keys = {audit.values.role: audit.report() for audit in audits}
        print(json.dumps({"fits": fits, "horizon": options.horizon} | keys, indent=2))
    else:
        for audit in audits:
            _print_table(audit)
        print(f"{printable(options.stats)} {'fits' if fits else 'does not fit'} the data.")
        if not fits:
            print("Give the --horizon, --delta, --edge and --prepare that the trainer uses.")
    shared.report(reading, options)
    return 0 if fits else DOES_NOT_FIT


def _audit(reading: Reading, options: argparse.Namespace) -> list[Audit]:
    stored = load_stats(options.stats)
    runner = shared.runner_of(options)
    columns = shared.columns_of(reading, runner, options)

    def key_of(role: str) -> str:
        return find_key(stored.keys(), role, columns.of_role[role], options.stats)

    if options.horizon is None:
        fields = arrays_of(stored[key_of("actions")]).items()
        steps = (len(v) for name, v in fields if name.startswith(PER_TIMESTAMP) and v.ndim == 2)
        options.horizon = max(steps, default=1)
    counting = Counting(edge=options.edge or "repeat", **shared.chunk_options(options))
    job = StatsJob(reading, counting, (0.01, 0.99), runner)
    formula = shared.formula_options(options) | {"mode": options.mode}

    audits = []
    for role, exact in job.run().items():
        if role == "state":
            steps_of = {
                PER_TIMESTAMP + f: v if f == "count" else v[None] for f, v in vars(exact).items()
            }
            exact = NormStats(**vars(exact), **steps_of)
        values = Values(job.shards(), counting if role == "actions" else Counting(), role, exact)
        names = columns.dimension_names(role, exact.mean.size)
        key = key_of(role)
        audits.append(Audit(key, stored[key], values, names, formula, options.tolerance))
    return audits


def _row(dimension: Dimension, fields: tuple[str, ...]) -> list[str]:
    def text(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    return [
        dimension.name,
        *(
            text(s.get(field), ".4g")
            for field in fields
            for s in (dimension.stored, dimension.exact)
        ),
        text(dimension.outside, ".1%"),
        text(dimension.no_spread_cells, "d"),
        text(dimension.largest_normalized, ".3g"),
        "MISFIT" if dimension.problems else "",
    ]


def _print_table(audit: Audit) -> None:
    fields = (
        MODE_FIELDS["mean_std"] + MODE_FIELDS["min_max" if audit.mode == "min_max" else "quantile"]
    )
    header = ["dimension", *(title for field in fields for title in (field, "exact"))]
    rows = [[*header, "outside", "no spread", "largest", ""]]
    rows += [_row(dimension, fields) for dimension in audit.dimensions]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"{audit.key} ({audit.mode}{', per timestamp' * audit.per_timestamp})")
    for name, *cells in rows:
        print(
            " ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, (w + 1 for w in widths[1:]))]
            ).rstrip()
        )

    problems = audit.problems + [
        f"{d.name}: {d.problems[0]}" for d in audit.dimensions if d.problems
    ]
    for problem in problems[:_MOST_PROBLEMS]:
        print(f"  problem: {problem}")
    if len(problems) > _MOST_PROBLEMS:
        print(f"  and {len(problems) - _MOST_PROBLEMS} more; --json lists them all")
    if flat := [d.dimension for d in audit.dimensions if d.no_spread_cells]:
        print(f"  warning: dimensions {shared.ranges(flat)} have cells with no spread")
    print()
