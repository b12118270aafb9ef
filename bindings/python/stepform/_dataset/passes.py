"""Exact statistics of a dataset's chunks: passes over its shards, here or on workers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stepform import _core, tracing
from stepform._arrays.arrays import HOST
from stepform._core import DataError
from stepform._dataset.dataset import Dataset
from stepform._dataset.division import LEAST_WORKSPACE
from stepform._dataset.engines import progress_bar
from stepform._dataset.resume import Checkpoint, resume_folder
from stepform._dataset.shards import Change, Shard, Shards, changed_data, joined, slices_of
from stepform._dataset.source import Load
from stepform._episodes import Episodes
from stepform._messages import arising_in
from stepform._options import CHUNK_OPTIONS, Options
from stepform._stats import NormStats

_SAMPLE_FRAMES = 1 << 16
# A source reserves room for what its sample may have missed, so many sources take a larger sample.
_FRAMES_OF_A_SOURCE = 1 << 11
_FRAMES_OF_ALL_SOURCES = 1 << 18

# What a worker sends back: the widths, and the packed state of its accumulator.
_Reply: TypeAlias = tuple[list[int], bytes]
# What loads some of a source's episodes, and the frames that they stand for. 0 says all of them.
_Sample: TypeAlias = tuple[Sequence[Load], int]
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
    for quantile in quantiles:
        _core.quantile_field(quantile)  # Like the next line, it fails before anything is read.
    options.native_stats()
    weights = [(m.share, m.name) for m in dataset.members] if dataset.mixture else []
    spec = functools.partial(_Spec, options.chunk, tuple(quantiles), weights)
    counted = options.counted().to_plain(CHUNK_OPTIONS) | {"quantiles": [*map(float, quantiles)]}
    running, engine = dataset.running, dataset.engine
    engine.agree("the statistics", counted)
    with resume_folder(running, engine, part, dataset.members, dataset.mixture, counted) as folder:
        checkpoint = folder and folder.load_checkpoint()
        passes = checkpoint and Passes(spec(checkpoint.workspace, checkpoint.gpu), checkpoint)
        if folder and checkpoint and passes and passes.done and folder.trusts(checkpoint):
            vars(dataset.summary).update(vars(checkpoint.summary))
            return passes.result()

        shards = dataset.shards(folder=folder)
        shards = shards.through(change or (check if shards.streams else None))
        if not (folder and checkpoint and passes and folder.goes_on_from(checkpoint, shards)):
            workspace = LEAST_WORKSPACE  # A state that is sent or stored may be that large.
            if shards.is_local and not (folder and shards.streams):
                workspace = dataset.budget.workspace(shards.device, len(shards.members))
            passes = Passes(spec(workspace, shards.device != HOST))
            passes.guess(shards)
        elif not checkpoint.gpu:
            shards = shards.on_host()  # Only the CPU can finish a pass that shares keys.

        def save() -> None:
            if folder is not None and folder.wants_checkpoint(is_last=passes.done):
                folder.save_checkpoint(passes.checkpoint(), shards, dataset.summary)

        while not passes.done:
            title, frames = f"Pass {passes.number}", shards.frames
            with (
                tracing.span("stepform.pass", number=passes.number),
                progress_bar(dataset.progress, title, frames, " frames") as advance,
            ):
                advance(sum(shards.shards[number].frames for number in passes.finished))
                for shard, reply in shards.map(passes.task(shards, advance), {*passes.finished}):
                    passes.take(shard, reply, advance)
                    save()
                passes.end()
            if passes.done and passes.number == 2:
                _check_repeatable(shards)
            save()
    return passes.result()


def _check_repeatable(shards: Shards) -> None:
    """Refuses a random function after a single pass, as a second pass would."""
    first = next((s for s in shards.shards if shards.members[s.source].streamed), None)
    if first and shards.digests and (users_code := shards.members[first.source].users_code):
        again = shards.digests_of([first.number])[first.number]
        if shards.digests.get(first.number, again) != again:
            raise changed_data(users_code, "between two passes")


@dataclass(frozen=True)
class _Spec:
    """What makes an accumulator. The widths are known only once `prepare` has seen an episode."""

    options: Options
    quantiles: tuple[float, ...]
    weights: Sequence[tuple[float, str]]  # A mixture's shares, with the sources' names.
    workspace: int
    for_gpu: bool

    def accumulator(self, widths: Sequence[int], state: bytes | None = None) -> _core.StatsEngine:
        options = self.options.native_stats(self.quantiles, self.workspace)
        for share, name in self.weights:
            options.mix(share, name)
        made = _core.StatsEngine(widths[0], widths[1], options, 0 if self.for_gpu else HOST)
        if state is not None:
            made.load(_unpacked(state))
        return made


class Passes:
    """The native accumulator, and how far it is."""

    def __init__(self, spec: _Spec, checkpoint: Checkpoint | None = None) -> None:
        self._spec = spec
        self._accumulator: _core.StatsEngine | None = None
        self._widths: list[int] = []
        self._takes_all_at_once = False
        self.number = 1
        self.finished: set[int] = set()  # The shards that this pass has taken in.
        if checkpoint is not None:
            self.number, self.finished = checkpoint.number, set(checkpoint.shards)
            self._started(checkpoint.widths, checkpoint.state)

    @property
    def done(self) -> bool:
        return self._accumulator is not None and self._accumulator.done

    def guess(self, shards: Shards) -> None:
        """Aims the first pass at the quantiles of a sample, which usually saves two passes."""
        is_one = shards.is_local and len(shards.shards) == 1 and not self._spec.weights
        if is_one and shards.device != HOST:
            self._takes_all_at_once = True  # The GPU then takes its own sample.
            return
        with tracing.span("stepform.sample"):
            if shards.is_local:
                return self.guess_from(_samples(shards), shards.change)
            task = functools.partial(_guess_on_worker, self._spec, shards.change)
            for _, reply in shards.engine.map(task, [_samples(shards)]):
                if reply is not None:
                    self._started(*reply)

    def guess_from(self, samples: Sequence[_Sample], change: Change | None) -> None:
        """Makes no guess if the data is at fault: the first pass reports that in its own order."""
        loaded = []
        for loads, all_frames in samples:
            try:
                parts = [load()._on(HOST) for load in loads]
                parts = parts if change is None else [*map(change, parts)]
            except DataError:
                return
            if len({tuple(p._widths) for p in parts}) > 1 or not any(p.num_frames for p in parts):
                return
            loaded.append((joined(parts), all_frames))
        self._started(loaded[0][0]._widths).guess_from(loaded)

    def task(self, shards: Shards, advance: _Advance) -> Callable[[Shard, Episodes], _Reply | None]:
        """What to run on each shard of this pass."""
        if shards.is_local:
            return functools.partial(self.scan, advance=advance)
        start = None if self._accumulator is None else _packed(self._accumulator.fork())
        return functools.partial(_scan_on_worker, self._spec, start)

    def scan(self, shard: Shard, episodes: Episodes, advance: _Advance) -> _Reply | None:
        with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
            accumulator = self._started(episodes._widths)
            if self._takes_all_at_once:
                accumulator.first_pass(episodes, advance)
            else:
                accumulator.add(episodes, advance, shard.source)
        return None

    def take(self, shard: Shard, reply: _Reply | None, advance: _Advance) -> None:
        """Notes that a shard is finished, and merges what a worker made of it."""
        if reply is not None:
            with tracing.span("stepform.merge", bytes=len(reply[1])), arising_in(shard.source_name):
                self._started(reply[0]).merge(self._spec.accumulator(*reply))
            advance(shard.frames)
        self.finished.add(shard.number)
        if self._takes_all_at_once:  # That ended the pass too.
            self.number, self.finished = self.number + 1, set()

    def end(self) -> None:
        if self._takes_all_at_once:
            self._takes_all_at_once = False
            return
        with tracing.span("stepform.select"):
            self._started(self._widths).end_pass()
        self.number, self.finished = self.number + 1, set()

    def reply(self) -> _Reply | None:
        return None if self._accumulator is None else (self._widths, _packed(self._accumulator))

    def checkpoint(self) -> Checkpoint:
        spec, state = self._spec, _packed(self._started(self._widths))
        return Checkpoint(
            self.number, sorted(self.finished), self._widths, spec.workspace, spec.for_gpu, state
        )

    def result(self) -> dict[str, NormStats]:
        by_role = self._started(self._widths).result()
        return {role: NormStats(**fields) for role, fields in by_role.items()}

    def _started(self, widths: list[int], state: bytes | None = None) -> _core.StatsEngine:
        if self._accumulator is None:
            self._accumulator, self._widths = self._spec.accumulator(widths, state), widths
        return self._accumulator


def _samples(shards: Shards) -> list[_Sample]:
    """One for each source. A small source with a large weight gets a large share of the frames."""
    sizes: list[list[int]] = [[] for _ in shards.members]
    for shard in shards.shards:
        sizes[shard.source].append(shard.frames)
    all_frames, samples = shards.frames, list[_Sample]()
    for member, own in zip(shards.members, sizes, strict=True):
        if member.held is not None:
            ((_, load),) = slices_of(member.held, member.held.num_frames)
            samples.append(([load], 0))
        elif member.files is not None:
            share = max(member.share, sum(own) / all_frames)
            most, worth = (math.ceil(share * frames) for frames in (_SAMPLE_FRAMES, all_frames))
            most = max(most, min(_FRAMES_OF_A_SOURCE, _FRAMES_OF_ALL_SOURCES // len(sizes)))
            loads = member.files.sample(min(most, worth // 4, max(own)), worth)
            samples.append((loads, math.ceil(sum(own) * (member.files.growth or 1))))
    return samples


def _guess_on_worker(spec: _Spec, change: Change | None, samples: list[_Sample]) -> _Reply | None:
    passes = Passes(spec)
    passes.guess_from(samples, change)
    return passes.reply()


def _scan_on_worker(
    spec: _Spec, start: bytes | None, shard: Shard, episodes: Episodes
) -> _Reply | None:
    """What one shard adds to the pass that `start` begins."""
    passes = Passes(spec)
    passes._started(episodes._widths, start)
    passes.scan(shard, episodes, lambda frames: None)
    return passes.reply()


def _packed(accumulator: _core.StatsEngine) -> bytes:
    """The accumulator's state, compressed: histograms are mostly zeros."""
    import pyarrow as pa

    state = accumulator.save()
    size, compressed = len(state), pa.compress(state, "lz4")
    del state
    return b"".join([size.to_bytes(8, "little"), compressed])


def _unpacked(state: bytes) -> bytes:
    import pyarrow as pa

    return bytes(pa.decompress(state[8:], int.from_bytes(state[:8], "little"), "lz4", asbytes=True))
