"""Write one transformed chunk per frame, as .npy files."""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from stepform import Chunker, Episodes, Normalizer, load_stats, read_episodes
from stepform._arrays import to_numpy
from stepform._atomic import staged_folder
from stepform._norm_stats import arrays_of
from stepform._progress import progress_bar
from stepform._stats_keys import find_key
from stepform.cli import options as shared

_OUTPUTS = ("actions.npy", "state.npy", "actions_is_pad.npy")
_VALUES_PER_BATCH = 1 << 21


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
    device = "cpu" if options.device == "auto" else options.device
    episodes = read_episodes(
        options.data, device=device, progress=not options.quiet, **shared.read_options(options)
    )

    normalizers = {} if stats is None else _normalizers(stats, episodes, options)
    chunker = Chunker(
        episodes, pad_to=options.pad_to, **shared.chunk_options(options), **normalizers
    )
    with staged_folder(options.output, replaces=_OUTPUTS) as folder:
        shapes = _write(chunker, folder, not options.quiet)
    for name, shape in shapes.items():
        print(f"{options.output / name}: {list(shape)}")
    return 0


def _normalizers(
    stats: dict[str, Any], episodes: Episodes, options: argparse.Namespace
) -> dict[str, Any]:
    normalizers = {}
    for role, rows in (("actions", episodes.actions), ("state", episodes.state)):
        if rows is None:
            continue
        key = find_key(stats.keys(), role, getattr(options, role), options.stats)
        width = rows.shape[1]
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
        fields = [value for value in arrays_of(stats[key]).values() if value.ndim > 0]
        if any(value[..., width:].any() for value in fields):
            warnings.warn(
                f"{options.stats}: key '{key}' is wider than the data's {width} columns, and not "
                "by padding; its first columns are used",
                stacklevel=1,
            )
        normalizers[role] = normalizer
    return normalizers


def _write(chunker: Chunker, folder: Path, progress: bool) -> dict[str, tuple[int, ...]]:
    """Writes, and does not map, the files: a full disk is then an error and not a crash."""
    frames = chunker.episodes.num_frames
    samples = {key: to_numpy(value) for key, value in chunker([0]).items()}
    step = max(1, _VALUES_PER_BATCH // samples["actions"].size)
    shapes = {f"{key}.npy": (frames, *sample.shape[1:]) for key, sample in samples.items()}
    with ExitStack() as stack:
        files = {key: stack.enter_context((folder / f"{key}.npy").open("wb")) for key in samples}
        for key, file in files.items():
            header = np.lib.format.header_data_from_array_1_0(samples[key])
            np.lib.format.write_array_header_1_0(file, header | {"shape": shapes[f"{key}.npy"]})
        advance = stack.enter_context(progress_bar(progress, "Writing", frames, " chunks"))
        batch = None
        for first in range(0, frames, step):
            rows = np.arange(first, min(first + step, frames))
            batch = chunker(rows, out=batch if rows.size == step else None)
            for key, file in files.items():
                file.write(to_numpy(batch[key]).data)
            advance(rows.size)
    return shapes
