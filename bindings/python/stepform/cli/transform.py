"""Write one transformed chunk per frame, as .npy files."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from stepform import Normalizer, load_stats
from stepform._atomic import check_writable, staged_folder
from stepform._chunk_files import FILES, Extent, measure, write_chunks
from stepform._norm_stats import arrays_of
from stepform._stats_keys import find_key
from stepform.cli import options as shared
from stepform.corpus._contract import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    add("--stats", type=Path, metavar="FILE", help="normalize with these statistics")
    add("--per-timestamp", action="store_true", help="give each step of the actions its own")
    add("--pad-to", type=shared.integer, metavar="W", help="widen actions and state with zeros")
    shared.add_formula_arguments(parser)
    shared.add_data_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.stats is None and (options.mode or options.convention or options.per_timestamp):
        raise ValueError("--mode, --convention and --per-timestamp need --stats")
    stats = None if options.stats is None else load_stats(options.stats)
    # The chunks go to disk, which the CPU kernel outruns: a GPU would only add two transfers.
    options.device = "cpu" if options.device == "auto" else options.device
    check_writable(options.output)
    reading = shared.reading_of(options)
    shards = shared.runner_of(options).open(reading, options.horizon)
    extents = measure(shards, prepared=reading.prepare is not None)

    chunk_options = shared.chunk_options(options) | {"pad_to": options.pad_to}
    chunk_options |= {} if stats is None else _normalizers(stats, extents[0], options)
    with staged_folder(options.output, replaces=FILES) as folder:
        shapes = write_chunks(shards, extents, chunk_options, folder, not options.quiet)
    for name, shape in shapes.items():
        print(f"{printable(options.output / name)}: {list(shape)}")
    shared.report(reading, options)
    return 0


def _normalizers(
    stats: dict[str, Any], extent: Extent, options: argparse.Namespace
) -> dict[str, Any]:
    normalizers = {}
    for role, width in (("actions", extent.width), ("state", extent.state_width)):
        if width == 0:
            continue
        key = find_key(stats.keys(), role, getattr(options, role), options.stats)
        try:
            normalizer = Normalizer(
                stats[key],
                per_timestamp=options.per_timestamp and role == "actions",
                **shared.formula_options(options),
            )
            steps = options.horizon if role == "actions" else 1
            normalizer.normalize(np.empty((0, max(steps, 0), width), np.float32))
        except ValueError as error:
            raise ValueError(f"{options.stats}: key '{key}': {error}") from None
        fields = [v for name, v in arrays_of(stats[key]).items() if not name.endswith("count")]
        if any(value.ndim > 0 and value[..., width:].any() for value in fields):
            warnings.warn(
                f"{options.stats}: key '{key}' is wider than the data's {width} columns, and not "
                "by padding; its first columns are used",
                stacklevel=1,
            )
        normalizers[role] = normalizer
    return normalizers
