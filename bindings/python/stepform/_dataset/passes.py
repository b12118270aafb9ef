"""Exact statistics of a dataset's chunks: gives its shards to `StatsPasses`, here or on workers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from stepform import _core, tracing
from stepform._arrays.arrays import HOST
from stepform._core import StatsPasses
from stepform._dataset import Dataset
from stepform._dataset.engines import progress_bar
from stepform._dataset.reading import Load
from stepform._dataset.resume import ResumeFolder
from stepform._dataset.shards import Change, Each, Shard, Shards, slices_of
from stepform._episodes import Episodes, joined
from stepform._messages import arising_in
from stepform._options import CHUNK_OPTIONS, Options
from stepform._stats import NormStats
from stepform._system.json_files import Json

# It makes the passes from what `_packed` gives, or from some of its fields.
_Unpack: TypeAlias = Callable[[Json], StatsPasses]
_Advance: TypeAlias = Callable[[int], object]


def exact_stats(
    dataset: Dataset,
    options: Options,
    quantiles: Sequence[float],
    part: str = "",
    change: Change | None = None,
    check: Change | None = None,
) -> dict[str, NormStats]:
    """The statistics of the options' chunks, by role. `change` is applied to each shard first.

    `check` stands in for it where the data streams, and only looks.
    A job's further statistics each name a `part`: a resume folder inside the main one.
    """
    weights = [(m.share, m.name) for m in dataset.members] if dataset.mixture else []
    unpack = partial(_unpacked, options.chunk, quantiles := [*map(float, quantiles)], weights)
    passes = unpack({})  # It checks the options before anything is read.
    counted = options.counted().to_plain(CHUNK_OPTIONS) | {"quantiles": quantiles}
    dataset.engine.agree("the statistics", counted)
    folder = None
    if dataset.running.resume is not None:
        folder = ResumeFolder(dataset.running, part, dataset.members, dataset.engine)
    with ExitStack() as held:
        stored = held.enter_context(folder.claimed(counted, dataset.mixture)) if folder else None
        passes = unpack(stored) if stored else passes
        if folder and stored and passes.done and folder.trusts(stored):
            vars(dataset.summary).update(stored["summary"])
        else:
            shards = dataset.shards(folder.planned_frames if folder else None)
            shards = replace(shards, change=change or (check if shards.streams else None))
            if not (folder and stored and folder.goes_on_from(stored, shards)):
                passes = _begin(unpack, dataset, shards, is_stored=folder is not None)
            # Only the CPU can finish a pass that shares keys.
            _finish(passes, unpack, dataset, shards if passes.gpu else shards.on_host(), folder)
    return {role: NormStats(**fields) for role, fields in passes.result().items()}


def _begin(unpack: _Unpack, dataset: Dataset, shards: Shards, is_stored: bool) -> StatsPasses:
    """Aims the first pass at the quantiles of a sample, which usually saves two passes."""
    start: Json = {"gpu": shards.device != HOST}
    if shards.is_local and not (is_stored and shards.streams):  # Else it must stay small.
        start["workspace"] = dataset.budget.workspace(shards.device, len(shards.members))
    passes = unpack(start)
    if shards.is_local and passes.samples_itself(shards.sizes):
        return passes
    loads, frames = [], []  # For each source: its sample, and what that stands for. 0 is itself.
    for place, member in enumerate(shards.members):
        if member.held is None:
            *size, whole = _core.sample_size(shards.sizes, place, member.share, member.cost)
            loads.append(member.sample(*size))
            frames.append(whole)
        else:
            loads.append([load for _, load in slices_of(member.held, member.held.num_frames)])
            frames.append(0)
    with tracing.span("stepform.sample"):
        samples = dict(shards.engine.map(partial(_sample, shards.change), loads))
        if all(samples.values()):
            passes.guess_from([(samples[place], count) for place, count in enumerate(frames)])
    return passes


def _sample(change: Change | None, loads: Sequence[Load]) -> Episodes | None:
    """None if the data is at fault: the first pass reports that in its own order."""
    with suppress(_core.DataError):
        parts = [load()._on(HOST) for load in loads]
        parts = parts if change is None else [*map(change, parts)]
        if len({tuple(p._widths) for p in parts}) == 1 and any(p.num_frames for p in parts):
            return joined(parts)
    return None


def _finish(
    passes: StatsPasses, unpack: _Unpack, job: Dataset, shards: Shards, folder: ResumeFolder | None
) -> None:
    def checkpoint(is_last: bool = False) -> None:
        if folder and folder.wants_checkpoint(is_last):
            folder.save_checkpoint(_packed(passes), shards, job.summary)

    # Checkpoints fall between tasks, so a run that takes them has a task for each shard.
    workers = len(shards.sizes) if folder else shards.engine.workers(passes.gpu)
    while not passes.done:
        bar = progress_bar(job.progress, f"Pass {passes.number}", shards.frames, " frames")
        with tracing.span("stepform.pass", number=passes.number), bar as advance:
            advance(sum(shards.shards[number].frames for number in passes.finished))
            if shards.is_local:
                for _ in shards.map(partial(_scan, passes, advance), {*passes.finished}):
                    checkpoint()
            else:
                work = partial(_on_worker, unpack, _packed(passes.fork()))
                for group, reply in shards.map_groups(work, passes.tasks(shards.sizes, workers)):
                    span = tracing.span("stepform.merge", bytes=len(reply["state"]))
                    with span, arising_in(group[0].source_name):
                        passes.merge(unpack(reply))
                    advance(sum(shard.frames for shard in group))
                    checkpoint()
            with tracing.span("stepform.select"):
                passes.end_pass()
        if passes.done and passes.number == 2:
            shards.check_repeatable()
        checkpoint(passes.done)


def _scan(passes: StatsPasses, advance: _Advance, shard: Shard, episodes: Episodes) -> None:
    with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
        passes.scan(shard.number, shard.source, episodes, advance)


def _on_worker(unpack: _Unpack, fork: Json, each: Each) -> Json:
    each(partial(_scan, passes := unpack(fork), lambda frames: None))
    return _packed(passes)


def _packed(passes: StatsPasses) -> Json:
    """What is sent or stored. It is compressed, since histograms are mostly zeros."""
    import pyarrow as pa

    fields, state = passes.save()
    size, state = len(state).to_bytes(8, "little"), pa.compress(state, "lz4")
    return fields | {"state": b"".join([size, state])}


def _unpacked(chunk: Options, quantiles: list[float], weights: object, packed: Json) -> StatsPasses:
    if state := packed.get("state", b""):
        import pyarrow as pa

        size = int.from_bytes(state[:8], "little")
        state = pa.decompress(memoryview(state)[8:], size, "lz4", asbytes=True) if size else b""
    return StatsPasses(chunk, quantiles, weights, packed, state)
