"""Writes the chunks to .npy files, each shard at its own place in them."""

import errno
import functools
import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
from stepform._messages import option
from stepform._options import SCALING_OPTIONS, Options
from stepform._recipe import Recipe
from stepform._stats import keyed
from stepform._system.atomic import check_writable, staged_folder
from stepform._system.urls import on_disk

_TOKEN_COUNTS = {"action_tokens": "action_token_counts", "state_tokens": "state_token_counts"}
# Where only some frames start a chunk: for each chunk, its frame's row among all that were read.
START_ROWS = "start_rows"
_KEYS = ["actions", "state", "actions_is_pad", "state_is_pad", START_ROWS]
_KEYS += [*_TOKEN_COUNTS, *_TOKEN_COUNTS.values()]
_VALUES_PER_BATCH = 1 << 21
_ChunkerFor = Callable[[Episodes], Chunker]
_Advance = Callable[[int], object]


def _was_written_here(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return _core.is_chunk_file(stream.read(_core.CHUNK_HEADER_BYTES), file.stat().st_size)


def _earlier_output(folder: Path) -> list[Path]:
    """The chunk files in `folder`. Refuses a file of such a name that stepform did not write."""
    files = [file for key in _KEYS if os.path.lexists(file := folder / f"{key}.npy")]
    if others := [file for file in files if not _was_written_here(file)]:
        raise DataError(
            f"{others[0]}: this file is not marked as stepform's output, and writing chunks here "
            "would replace or remove it: move it away, or write to another folder"
        )
    return files


class _Extent(NamedTuple):
    """The size of a shard, as `prepare` and `starts` leave it."""

    frames: int
    chunks: int
    widths: list[int]

    def __str__(self) -> str:
        widths = " and ".join(map(str, self.widths))
        return f"{self.frames} frames of widths {widths}, with {self.chunks} chunks"


def _extent(_: Shard, episodes: Episodes) -> _Extent:
    return _Extent(episodes.num_frames, episodes.num_starts, episodes._widths)


def _measure(dataset: Dataset) -> list[_Extent]:
    """Each shard's size. Every shard is read only where reading may change it."""
    shards = dataset.shards()
    may_differ = dataset.is_prepared or dataset.has_starts or dataset.options.fps
    others = () if may_differ else range(1, len(shards.shards))
    found = {shard.number: extent for shard, extent in shards.map(_extent, skip=others)}
    if dataset.has_starts and not any(extent.chunks for extent in found.values()):
        frames = sum(extent.frames for extent in found.values())
        raise DataError(f"no frame starts a chunk: starts is false for all {frames} frames")
    sizes = (found.get(shard.number, (shard.frames,) * 2)[:2] for shard in shards.shards)
    return [_Extent(frames, chunks, found[0].widths) for frames, chunks in sizes]


def _survey(make: _ChunkerFor, with_errors: bool, _: Shard, episodes: Episodes) -> dict[str, Array]:
    return make(episodes)._native.survey_tokens(episodes.start_rows(), with_errors)


def token_surveys(
    dataset: Dataset, make: _ChunkerFor, with_errors: bool = False
) -> list[tuple[int, dict[str, Array]]]:
    """Each shard's source and findings. Under a key of a batch's ids is the most in one chunk."""
    found = dataset.shards().on_host().anew().map(functools.partial(_survey, make, with_errors))
    return [(shard.source, own) for shard, own in found]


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
    _core.check_chunk_size(asked)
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
    chunker_for, check = chunker_maker(dataset, stats, extents[0].widths)
    rows = _empty_rows(dataset, chunker_for, extents[0].widths)
    shapes = {key: (sum(e.chunks for e in extents), *x.shape[1:]) for key, x in rows.items()}
    row_bytes = {key: x.itemsize * math.prod(x.shape[1:]) for key, x in rows.items()}
    with staged_folder(folder, _earlier_output) as staging:
        for key, x in rows.items():
            (staging / f"{key}.npy").write_bytes(_core.chunk_header(shapes[key], x.dtype.str))
        _Writer(chunker_for, check, staging.absolute(), row_bytes, extents).write_all(dataset)
    return {folder / f"{key}.npy": shape for key, shape in shapes.items()}


def _empty_rows(dataset: Dataset, chunker_for: _ChunkerFor, widths: list[int]) -> dict[str, Array]:
    """For each file, an array that has its dtype and the shape of its rows."""
    one_frame = Episodes(*(np.zeros((1, width)) if width else None for width in widths))
    rows: dict[str, Array] = dict(chunker_for(one_frame)([]))
    if ragged := [key for key, counts in _TOKEN_COUNTS.items() if counts in rows]:
        found = token_surveys(dataset, chunker_for)  # FAST's rows are as long as the longest.
        rows |= {key: np.empty((0, max(own[key] for _, own in found)), "i4") for key in ragged}
    return rows | ({START_ROWS: one_frame.start_rows()} if dataset.has_starts else {})


@dataclass(frozen=True)
class _Writer:
    """Writes each shard's chunks. It does not map the files, so a full disk is no crash."""

    chunker_for: _ChunkerFor
    check: Callable[[Episodes], object] | None
    folder: Path
    row_bytes: dict[str, int]
    extents: list[_Extent]

    def write_all(self, dataset: Dataset) -> None:
        firsts = np.cumsum([(0, 0), *(own[:2] for own in self.extents)], axis=0).tolist()
        needed, disk = firsts[-1][1] * sum(self.row_bytes.values()), shutil.disk_usage(self.folder)
        if disk.total and needed > disk.total - disk.used:  # A network disk may give no size.
            reason = f"the chunks need {needed:,} bytes, and the disk has {disk.free:,} free"
            raise OSError(errno.ENOSPC, reason)
        shards = dataset.shards().anew()
        with progress_bar(dataset.progress, "Writing", firsts[-1][1], " chunks") as advance:
            task = functools.partial(self._write, firsts, advance if shards.is_local else None)
            try:
                for shard, _ in shards.map(task):
                    advance(0 if shards.is_local else self.extents[shard.number].chunks)
            except OSError as error:
                # The writer names its own errors. One with no name would be taken for the output's.
                if error.filename is None and error.errno is not None:
                    error.filename = "reading the data"
                raise

    def _write(
        self, firsts: list[list[int]], advance: _Advance | None, shard: Shard, episodes: Episodes
    ) -> None:
        """`firsts` are each shard's first frame and first chunk."""
        if (found := _extent(shard, episodes)) != (measured := self.extents[shard.number]):
            first = episodes.episode_index[0]
            raise DataError(f"the episodes from {first} on have {found}, not {measured}")
        if not self.folder.is_dir():
            remedy = "write to storage that all nodes share"
            raise DataError(f"a worker cannot see {self.folder.parent}: {remedy}")
        if self.check is not None:
            self.check(episodes)
        try:
            with tracing.span("stepform.write", **tracing.describe(episodes.actions)):
                self._write_batches(episodes, *firsts[shard.number], advance=advance)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error

    def _write_batches(
        self, episodes: Episodes, first_frame: int, first_chunk: int, *, advance: _Advance | None
    ) -> None:
        chunker, start_rows, batch = self.chunker_for(episodes), episodes.start_rows(), None
        step = max(1, 4 * _VALUES_PER_BATCH // max(self.row_bytes.values()))
        for first in range(0, start_rows.size, step):
            rows = start_rows[first : first + step]
            batch = chunker(rows, out=batch if rows.size == step else None)
            arrays: dict[str, Array] = {**batch, START_ROWS: first_frame + rows}
            for key, size in self.row_bytes.items():
                values = to_numpy(arrays[key])
                values = _core.lengthened(values, size) if key in _TOKEN_COUNTS else values
                with (self.folder / f"{key}.npy").open("r+b") as file:
                    file.seek(_core.CHUNK_HEADER_BYTES + (first_chunk + first) * size)
                    file.write(values.data)
            if advance is not None:
                advance(rows.size)
