"""Compute exact statistics, in openpi's, LeRobot's or GR00T's format."""

import argparse
import dataclasses
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stepform import _core
from stepform._atomic import check_writable
from stepform._audit import NO_SPREAD, spread_of
from stepform._compute_stats import StatsJob
from stepform._correlation import correlation_cholesky
from stepform._counting import Counting
from stepform._joint_groups import relative_groups
from stepform._norm_stats import (
    PER_TIMESTAMP,
    NormStats,
    map_columns,
    only_per_timestamp,
    only_pooled,
)
from stepform._progress import progress_bar
from stepform._read import Reading
from stepform._resume import DEFAULT_SECONDS
from stepform._save_stats import FORMATS, save_stats, stats_file
from stepform.cli import options as shared
from stepform.corpus._contract import printable

if TYPE_CHECKING:
    from stepform._columns import DatasetColumns

_QUANTILES = {"openpi": [0.01, 0.99], "lerobot": [0.01, 0.1, 0.5, 0.9, 0.99], "gr00t": [0.01, 0.99]}


def quantiles(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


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
    add("--format", choices=FORMATS, default="openpi", help="default: openpi")
    add("--quantiles", type=quantiles, metavar="Q,Q", help="default: those that the format has")
    add("--pad-to", type=shared.integer, metavar="W", help="widen actions and state with zeros")
    add("--correlation", action="store_true", help="add the actions' action_correlation_cholesky")
    add("--resume", type=Path, metavar="DIR", help="record finished work here, and go on from it")
    add(
        "--checkpoint-seconds",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="S",
        help="the time between checkpoints (default: 30)",
    )
    shared.add_statistics_arguments(parser)
    shared.add_data_arguments(parser)


def run(options: argparse.Namespace) -> int:
    file = stats_file(options.output, options.format)
    if options.pad_to is not None and not 1 <= options.pad_to <= _core.MAX_WIDTH:
        raise ValueError(f"--pad-to must be from 1 to {_core.MAX_WIDTH}, not {options.pad_to}")
    if options.correlation and options.format != "openpi":
        raise ValueError("--correlation needs the openpi format")
    check_writable(file.parent)
    job = _Job(options)
    stats = {"openpi": job.openpi, "lerobot": job.lerobot, "gr00t": job.gr00t}[options.format]()
    names = {} if options.format == "openpi" else {column: column for column in stats}
    save_stats(stats, file, format=options.format, keys=names)
    print(f"{printable(file)}: {', '.join(stats)}")
    shared.report(job.reading, options)
    return 0


class _Job:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.reading = shared.reading_of(options)
        self._runner = shared.runner_of(options)
        edge = options.edge or ("drop" if options.format == "gr00t" else "repeat")
        self._counting = Counting(edge=edge, **shared.chunk_options(options))
        # The format's own loader needs its usual quantiles, whatever else is asked for.
        usual = _QUANTILES[options.format]
        asked = options.quantiles or usual
        self._quantiles = sorted({*asked, *([] if options.format == "openpi" else usual)})
        for quantile in self._quantiles:
            _core.quantile_field(quantile)

    def openpi(self) -> dict[str, NormStats]:
        job = self._job(self.reading, self._counting)
        exact = self._run(job)
        _warn_of_no_spread(exact)
        stats = {role: self._padded(value) for role, value in exact.items()}
        if self._options.correlation:
            shards, shown = job.shards(), not self._options.quiet
            with progress_bar(shown, "Correlation", shards.frames, " frames") as advance:
                stats["actions"].action_correlation_cholesky = correlation_cholesky(
                    shards, self._counting, exact["actions"], stats["actions"].mean.size, advance
                )
        return stats

    def lerobot(self) -> dict[str, NormStats]:
        return self._every_column(self._columns(), self._counting)

    def gr00t(self) -> dict[str, NormStats]:
        """stats.json is of single absolute frames. Chunks and deltas go to relative_stats.json."""
        options, columns = self._options, self._columns()
        relative = {}
        if options.horizon != 1 or options.delta:
            corpus = self.reading.sources.only_corpus
            if corpus is None:
                raise ValueError("GR00T's relative statistics need one LeRobot folder as DATA")
            groups = relative_groups(corpus, columns.of_role, options.delta)
            pairs = {d: s for g in groups for d, s in zip(g.actions, g.state, strict=True)}
            dimensions = range(max(pairs) + 1)
            counting = dataclasses.replace(
                self._counting,
                delta=[d in pairs for d in dimensions],
                state_index=options.state_index or [pairs.get(d, 0) for d in dimensions],
            )
            actions = self._run(self._job(self.reading, counting), "relative")["actions"]
            _warn_of_no_spread({"relative actions": actions})
            for group in groups:
                relative[group.name] = _part(
                    only_per_timestamp(actions), group.actions.start, (len(group.actions),)
                )
        absolute = self._every_column(columns, Counting(hold_window=options.hold_window))
        if both := absolute.keys() & relative.keys():
            raise ValueError(f"'{min(both)}' names both a column and a joint group")
        return absolute | relative

    def _columns(self) -> "DatasetColumns":
        return shared.columns_of(self.reading, self._runner, self._options)

    def _run(self, job: StatsJob, part: str = "") -> dict[str, NormStats]:
        """A format's further statistics have a resume folder each, inside the main one."""
        folder = self._options.resume and self._options.resume / part
        return job.run(folder, self._options.checkpoint_seconds)

    def _job(self, reading: Reading, counting: Counting) -> StatsJob:
        return StatsJob(reading, counting, self._quantiles, self._runner)

    def _every_column(self, columns: "DatasetColumns", counting: Counting) -> dict[str, NormStats]:
        """The options shape the actions and the state. Other columns count each frame as it is."""
        by_role = self._run(self._job(self.reading, counting))
        _warn_of_no_spread({role: only_pooled(value) for role, value in by_role.items()})
        stats: dict[str, NormStats] = {}
        for role, value in by_role.items():
            names = columns.of_role[role]
            if len(names) == 1 and len(columns.shapes(names)[names[0]]) == 1:
                stats[names[0]] = self._padded(only_pooled(value))
            else:
                stats |= _by_column(value, columns.shapes(names))
        if others := {name: shape for name, shape in columns.numeric.items() if name not in stats}:
            reading = dataclasses.replace(self.reading, actions=[*others], state=[], prepare=None)
            stats |= _by_column(
                self._run(self._job(reading, Counting()), "columns")["actions"], others
            )
        return stats

    def _padded(self, stats: NormStats) -> NormStats:
        extra = max((self._options.pad_to or 0) - stats.mean.size, 0)
        return map_columns(stats, lambda v: np.pad(v, [(0, 0)] * (v.ndim - 1) + [(0, extra)]))


def _part(stats: NormStats, first: int, shape: tuple[int, ...]) -> NormStats:
    columns = slice(first, first + math.prod(shape))
    return map_columns(stats, lambda v: v[..., columns].reshape(v.shape[:-1] + shape))


def _by_column(stats: NormStats, shapes: dict[str, tuple[int, ...]]) -> dict[str, NormStats]:
    bounds = np.cumsum([0, *map(math.prod, shapes.values())])
    if bounds[-1] != stats.mean.size:
        raise ValueError("prepare changed the width, so the statistics cannot be keyed by column")
    parts = zip(shapes.items(), bounds[:-1], strict=True)
    return {name: _part(only_pooled(stats), first, shape) for (name, shape), first in parts}


def _warn_of_no_spread(stats: dict[str, NormStats]) -> None:
    for key, value in stats.items():
        mode = "mean_std" if value.q01 is None or value.q99 is None else "quantile"
        flat = spread_of(value, mode) < NO_SPREAD
        places = [f"dimensions {shared.ranges(np.flatnonzero(flat))}"] if flat.any() else []
        if value.per_timestamp_mean is not None:
            cells = (spread_of(value, mode, PER_TIMESTAMP) < NO_SPREAD) & ~flat
            steps, dimensions = (shared.ranges(np.flatnonzero(cells.any(axis))) for axis in (1, 0))
            if cells.any():
                places.append(f"{cells.sum()} cell(s) in steps {steps} of dimensions {dimensions}")
        if places:
            warnings.warn(
                f"{key}: no spread in {', and '.join(places)}; any other value there normalizes "
                "to a huge number, unless min_spread or clip is set",
                stacklevel=1,
            )
