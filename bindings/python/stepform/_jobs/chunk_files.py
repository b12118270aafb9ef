"""Writes the chunks to .npy files, each shard at its own place in them."""

import errno
import functools
import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from stepform import tracing
from stepform._arguments import Role
from stepform._arrays.arrays import Array, to_numpy
from stepform._chunker import Chunker
from stepform._core import DataError
from stepform._dataset import Dataset, Shard, Shards, progress_bar
from stepform._episodes import Episodes
from stepform._formats.matching import match
from stepform._jobs import rules
from stepform._jobs.adopt import adopt, normalizers
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._stats import StatsByKey
from stepform._system.atomic import staged_folder

FILES = ("actions.npy", "state.npy", "actions_is_pad.npy", "state_is_pad.npy")
# Where only some frames start a chunk: for each chunk, its frame's row among all that were read.
START_ROWS = "start_rows"
_VALUES_PER_BATCH = 1 << 21
# A .npy header may be padded to any multiple of 64 bytes. NumPy's own take 128, so this length
# tells the files that were written here from a user's, and any reader of the format takes it.
_HEADER_BYTES = 448


def _header(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> bytes:
    start = np.lib.format.magic(1, 0) + (_HEADER_BYTES - 10).to_bytes(2, "little")
    fields = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    return (start + fields.encode()).ljust(_HEADER_BYTES - 1) + b"\n"


def _was_written_here(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
        stream.seek(len(np.lib.format.magic(1, 0)))
        try:
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        except (ValueError, SyntaxError, TokenError):
            return False
    size = _HEADER_BYTES + math.prod(shape) * dtype.itemsize
    return start == _header(shape, dtype) and file.stat().st_size == size


def _earlier_output(folder: Path) -> list[Path]:
    """The chunk files in `folder`. Refuses a file of such a name that stepform did not write."""
    files = [folder / name for name in (*FILES, f"{START_ROWS}.npy")]
    files = [file for file in files if os.path.lexists(file)]
    for file in files:
        if not _was_written_here(file):
            raise DataError(
                f"{file}: this file is not marked as stepform's output, and writing chunks here "
                "would replace or remove it: move it away, or write to another folder"
            )
    return files


@dataclass(frozen=True)
class Extent:
    frames: int
    chunks: int
    width: int
    state_width: int


def _extent(_: Shard, episodes: Episodes) -> Extent:
    return Extent(episodes.num_frames, episodes.num_starts, *episodes._widths)


def measure(shards: Shards, may_differ: bool) -> list[Extent]:
    """Each shard's size. Where it `may_differ` from the files', every shard is read for it."""
    others = [] if may_differ else [shard.number for shard in shards.shards[1:]]
    found = {shard.number: extent for shard, extent in shards.map(_extent, skip=frozenset(others))}
    return [
        found.get(s.number) or Extent(s.frames, s.frames, found[0].width, found[0].state_width)
        for s in shards.shards
    ]


def write_chunk_files(
    dataset: Dataset, stats: StatsByKey | None, folder: Path
) -> dict[str, tuple[int, ...]]:
    """Gives each file's shape."""
    _earlier_output(folder)
    job = dataset.options
    rules.check_metadata(dataset, job)
    if stats is not None:  # A key that is missing is found before the data is read.
        has_state = bool(dataset.schema().state) and not dataset.is_prepared
        match(stats, dataset.schema(), job, has_state).refuse_misuse()
    shards = dataset.shards()
    extents = measure(shards, dataset.is_prepared or dataset.has_starts)
    if dataset.has_starts and not any(extent.chunks for extent in extents):
        frames = sum(extent.frames for extent in extents)
        raise DataError(f"no frame starts a chunk: starts is false for all {frames} frames")
    made: dict[Role, Normalizer] = {}
    if stats is not None:
        widths = job.model_widths(extents[0].width, extents[0].state_width)
        job, own = adopt(dataset, stats, widths)
        made = normalizers(own, job)
    rules.check_values(dataset, job)
    chunker_for = functools.partial(
        Chunker._of,
        chunk=job.chunk,
        actions=made.get("actions"),
        state=made.get("state"),
        pad_to=job.pad_to,
    )
    with staged_folder(folder, _earlier_output) as staging:
        shapes = _write_files(dataset, shards, extents, chunker_for, staging)
    return shapes


def _write_files(
    dataset: Dataset,
    shards: Shards,
    extents: list[Extent],
    chunker_for: Callable[[Episodes], Chunker],
    folder: Path,
) -> dict[str, tuple[int, ...]]:
    width, state_width = extents[0].width, extents[0].state_width
    one_frame = Episodes(np.zeros((1, width)), np.zeros((1, state_width)) if state_width else None)
    firsts = np.cumsum([(0, 0), *((e.frames, e.chunks) for e in extents)], axis=0).tolist()
    chunks = firsts[-1][1]
    shapes, places = {}, {}
    samples: dict[str, Array] = dict(chunker_for(one_frame)([0]))
    if dataset.has_starts:
        samples[START_ROWS] = one_frame.start_rows()
    for key, sample in samples.items():
        shapes[f"{key}.npy"] = (chunks, *sample.shape[1:])
        (folder / f"{key}.npy").write_bytes(_header(shapes[f"{key}.npy"], sample.dtype))
        places[key] = (_HEADER_BYTES, sample.nbytes)

    needed = chunks * sum(row_bytes for _, row_bytes in places.values())
    disk = shutil.disk_usage(folder)
    if disk.total and needed > disk.total - disk.used:  # Some network file systems give no size.
        reason = f"the chunks need {needed:,} bytes, and the disk has {disk.free:,} free"
        raise OSError(errno.ENOSPC, reason)

    with progress_bar(dataset.progress, "Writing", chunks, " chunks") as advance:
        by_batch = advance if shards.is_local else None
        task = functools.partial(
            _write,
            None if rules.is_finite_as_read(dataset, dataset.options) else dataset.options,
            chunker_for,
            folder.absolute(),
            places,
            firsts,
            extents,
            by_batch,
        )
        for shard, _ in shards.anew().map(task):
            advance(extents[shard.number].chunks if by_batch is None else 0)
    return shapes


def _write(
    unchecked: Options | None,
    chunker_for: Callable[[Episodes], Chunker],
    folder: Path,
    places: dict[str, tuple[int, int]],
    firsts: list[list[int]],  # Each shard's first frame and first chunk.
    extents: list[Extent],
    advance: Callable[[int], object] | None,
    shard: Shard,
    episodes: Episodes,
) -> None:
    """It writes, and does not map, the files: a full disk is then an error and not a crash."""
    own, (first_frame, first_chunk) = extents[shard.number], firsts[shard.number]
    expected = replace(extents[0], frames=own.frames, chunks=own.chunks)
    if _extent(shard, episodes) != expected:
        raise DataError(
            f"the episodes from {episodes.episode_index[0]} on have "
            f"{_extent(shard, episodes)}, not {expected}"
        )
    if not folder.is_dir():
        raise DataError(
            f"a worker cannot see {folder.parent}: write to storage that all the nodes share"
        )
    if unchecked is not None:
        rules.check_finite(episodes, unchecked)
    chunker = chunker_for(episodes)
    step = max(1, 4 * _VALUES_PER_BATCH // max(row_bytes for _, row_bytes in places.values()))
    with tracing.span("stepform.write", **tracing.describe(episodes.actions)), ExitStack() as stack:
        files = {key: stack.enter_context((folder / f"{key}.npy").open("r+b")) for key in places}
        for key, (header, row_bytes) in places.items():
            files[key].seek(header + first_chunk * row_bytes)
        batch: Array = None
        start_rows = episodes.start_rows()
        for first in range(0, start_rows.size, step):
            rows = start_rows[first : first + step]
            batch = chunker(rows, out=batch if rows.size == step else None)
            for key, file in files.items():
                file.write(to_numpy(first_frame + rows if key == START_ROWS else batch[key]).data)
            if advance is not None:
                advance(rows.size)
