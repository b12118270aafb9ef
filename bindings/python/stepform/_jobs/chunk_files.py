"""Writes the chunks to .npy files, each shard at its own place in them."""

import errno
import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
from typing_extensions import Unpack

from stepform import _core, tracing
from stepform._arguments import Location
from stepform._arrays.arrays import Array, to_numpy
from stepform._chunker import Chunker
from stepform._core import DataError
from stepform._dataset import Dataset, RunOptions, Shard, progress_bar, refuse_mixture
from stepform._episodes import Episodes
from stepform._formats.matching import joints_of, match
from stepform._jobs import rules
from stepform._jobs.adopt import chunker_maker
from stepform._jobs.tokens import surveys
from stepform._messages import option
from stepform._options import SCALING_OPTIONS, Options
from stepform._recipe import Recipe
from stepform._stats import keyed
from stepform._system.atomic import check_writable, staged_folder
from stepform._system.urls import on_disk

FILES = ("actions.npy", "state.npy", "actions_is_pad.npy", "state_is_pad.npy")
_TOKEN_COUNTS = {"action_tokens": "action_token_counts", "state_tokens": "state_token_counts"}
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
    keys = (START_ROWS, *_TOKEN_COUNTS, *_TOKEN_COUNTS.values())
    files = [folder / name for name in (*FILES, *(f"{key}.npy" for key in keys))]
    files = [file for file in files if os.path.lexists(file)]
    for file in files:
        if not _was_written_here(file):
            raise DataError(
                f"{file}: this file is not marked as stepform's output, and writing chunks here "
                "would replace or remove it: move it away, or write to another folder"
            )
    return files


@dataclass(frozen=True)
class _Extent:
    """The size of a shard, as `prepare` and `starts` leave it."""

    frames: int
    chunks: int
    width: int
    state_width: int

    def __str__(self) -> str:
        widths = f"widths {self.width} and {self.state_width}"
        return f"{self.frames} frames of {widths}, with {self.chunks} chunks"


def _extent(_: Shard, episodes: Episodes) -> _Extent:
    width = episodes.actions.shape[1]
    return _Extent(episodes.num_frames, episodes.num_starts, width, episodes.state_width)


def _measure(dataset: Dataset) -> list[_Extent]:
    """Each shard's size. Every shard is read only where reading may change it."""
    shards = dataset.shards()
    may_differ = dataset.is_prepared or dataset.has_starts or dataset.options.fps
    others = () if may_differ else range(1, len(shards.shards))
    found = {shard.number: extent for shard, extent in shards.map(_extent, skip=others)}
    if dataset.has_starts and not any(extent.chunks for extent in found.values()):
        frames = sum(extent.frames for extent in found.values())
        raise DataError(f"no frame starts a chunk: starts is false for all {frames} frames")
    return [
        replace(found[0], frames=own.frames, chunks=own.chunks)
        if (own := found.get(shard.number))
        else replace(found[0], frames=shard.frames, chunks=shard.frames)
        for shard in shards.shards
    ]


def write_chunks(
    source: object, folder: Location, recipe: Recipe, **options: Unpack[RunOptions]
) -> dict[Path, tuple[int, ...]]:
    """Write every frame's chunk to .npy files, and give each one's shape: `stepform transform`.

    A recipe without statistics writes the chunks as they are cut, not normalized. With `starts`,
    only those frames have a chunk, and start_rows.npy says which they are.
    """
    refuse_mixture(
        source, "write each source's chunks to a folder of its own, with the same recipe"
    )
    asked = Options.of(vars(recipe))
    stats = None if recipe.stats is None else keyed(recipe.stats)
    unused = Options().taking(asked, SCALING_OPTIONS).differences(Options())
    if stats is None and unused:
        raise ValueError(
            f"{option(unused[0])} needs {option('stats', 'statistics: fit the recipe first')}"
        )
    if options.get("resume") is not None:
        raise TypeError("writing chunks cannot be resumed")
    rules.check_chunk_size(asked)
    folder = on_disk(folder)
    check_writable(folder)
    _earlier_output(folder)
    if options.get("device", "auto") == "auto":
        options["device"] = "cpu"  # Its kernel outruns the disk: a GPU would add two transfers.
    like = None if stats is None else joints_of(stats.origin, asked)
    dataset = Dataset(source, asked, options, like=like)
    rules.check_metadata(dataset, dataset.options)
    if stats is not None:  # A key that is missing is found before the data is read.
        has_state = bool(dataset.schema().state) and not dataset.is_prepared
        match(stats, dataset.schema(), dataset.options, has_state).refuse_misuse()
    extents = _measure(dataset)
    chunker_for, check = chunker_maker(dataset, stats, [extents[0].width, extents[0].state_width])
    with staged_folder(folder, _earlier_output) as staging:
        shapes = _write_files(dataset, extents, chunker_for, check, staging.absolute())
    return {folder / name: shape for name, shape in shapes.items()}


def _write_files(
    dataset: Dataset,
    extents: list[_Extent],
    chunker_for: Callable[[Episodes], Chunker],
    check: Callable[[Episodes], None],
    folder: Path,
) -> dict[str, tuple[int, ...]]:
    """Gives each file's shape."""
    width, state_width = extents[0].width, extents[0].state_width
    one_frame = Episodes(np.zeros((1, width)), np.zeros((1, state_width)) if state_width else None)
    samples: dict[str, Array] = dict(chunker_for(one_frame)([]))
    if ragged := [key for key, counts in _TOKEN_COUNTS.items() if counts in samples]:
        found = surveys(dataset, chunker_for)  # FAST's rows are as long as the longest of all.
        samples |= {key: np.empty((0, max(own[key] for _, own in found)), "i4") for key in ragged}
    if dataset.has_starts:
        samples[START_ROWS] = one_frame.start_rows()
    firsts = np.cumsum([(0, 0), *((e.frames, e.chunks) for e in extents)], axis=0).tolist()
    chunks, shapes = firsts[-1][1], {}
    for key, sample in samples.items():
        shapes[f"{key}.npy"] = (chunks, *sample.shape[1:])
        (folder / f"{key}.npy").write_bytes(_header(shapes[f"{key}.npy"], sample.dtype))

    row_bytes = {key: x.itemsize * math.prod(x.shape[1:]) for key, x in samples.items()}
    needed, disk = chunks * sum(row_bytes.values()), shutil.disk_usage(folder)
    if disk.total and needed > disk.total - disk.used:  # Some network file systems give no size.
        reason = f"the chunks need {needed:,} bytes, and the disk has {disk.free:,} free"
        raise OSError(errno.ENOSPC, reason)

    shards = dataset.shards().anew()
    with progress_bar(dataset.progress, "Writing", chunks, " chunks") as advance:
        by_batch = advance if shards.is_local else None
        writer = _Writer(chunker_for, check, folder, row_bytes, extents, firsts, by_batch)
        try:
            for shard, _ in shards.map(writer):
                advance(0 if by_batch else extents[shard.number].chunks)
        except OSError as error:
            # The writer names its own errors. One with no name would be taken for the output's.
            if error.filename is None and error.errno is not None:
                error.filename = "reading the data"
            raise
    return shapes


@dataclass(frozen=True)
class _Writer:
    """Writes one shard's chunks. It does not map the files, so a full disk is no crash."""

    chunker_for: Callable[[Episodes], Chunker]
    check: Callable[[Episodes], None]
    folder: Path
    row_bytes: dict[str, int]
    extents: list[_Extent]
    firsts: list[list[int]]  # Each shard's first frame and first chunk.
    advance: Callable[[int], object] | None

    def __call__(self, shard: Shard, episodes: Episodes) -> None:
        if (found := _extent(shard, episodes)) != self.extents[shard.number]:
            raise DataError(
                f"the episodes from {episodes.episode_index[0]} on have {found}, not "
                f"{self.extents[shard.number]}"
            )
        if not self.folder.is_dir():
            raise DataError(
                f"a worker cannot see {self.folder.parent}: write to storage that all nodes share"
            )
        self.check(episodes)
        try:
            with tracing.span("stepform.write", **tracing.describe(episodes.actions)):
                self._write(episodes, *self.firsts[shard.number])
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error

    def _write(self, episodes: Episodes, first_frame: int, first_chunk: int) -> None:
        chunker, start_rows = self.chunker_for(episodes), episodes.start_rows()
        step = max(1, 4 * _VALUES_PER_BATCH // max(self.row_bytes.values()))
        with ExitStack() as stack:
            files = {}
            for key, size in self.row_bytes.items():
                files[key] = stack.enter_context((self.folder / f"{key}.npy").open("r+b"))
                files[key].seek(_HEADER_BYTES + first_chunk * size)
            batch: Array = None
            for first in range(0, start_rows.size, step):
                rows = start_rows[first : first + step]
                batch = chunker(rows, out=batch if rows.size == step else None)
                for key, file in files.items():
                    values = first_frame + rows if key == START_ROWS else batch[key]
                    if key in _TOKEN_COUNTS:
                        values = _core.lengthened(to_numpy(values), self.row_bytes[key])
                    file.write(to_numpy(values).data)
                if self.advance is not None:
                    self.advance(rows.size)
