"""Exact statistics of a dataset's chunks: passes over its shards, here or on workers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from stepform import _core, tracing
from stepform._arrays.arrays import HOST
from stepform._core import LEAST_WORKSPACE, DataError
from stepform._dataset.dataset import Dataset
from stepform._dataset.engines import progress_bar
from stepform._dataset.resume import PROGRESS, resume_folder
from stepform._dataset.shards import Change, Shard, Shards
from stepform._dataset.source import Load
from stepform._episodes import Episodes, joined
from stepform._messages import arising_in
from stepform._options import CHUNK_OPTIONS, Options
from stepform._stats import NormStats

# What loads some of a source's episodes, and the frames that they stand for. 0 says all of them.
_Sample: TypeAlias = tuple[Sequence[Load], int]
_Advance: TypeAlias = Callable[[int], object]
# The CPU gains from one call only with so many. Separate calls show as spans of their own.
_FORECAST_FRAMES = range(1 << 12, (1 << 19) + 1)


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
    start = functools.partial(Passes, options.chunk, quantiles, weights)
    counted = options.counted().to_plain(CHUNK_OPTIONS) | {"quantiles": [*map(float, quantiles)]}
    running, engine = dataset.running, dataset.engine
    engine.agree("the statistics", counted)
    with resume_folder(running, engine, part, dataset.members, dataset.mixture, counted) as folder:
        stored = folder.load_checkpoint() if folder else {}
        passes = start(**{name: stored[name] for name in PROGRESS if stored})
        if folder and passes.done and folder.trusts(stored):
            vars(dataset.summary).update(stored["summary"])
            return passes.result()

        shards = dataset.shards(folder=folder)
        shards = replace(shards, change=change or (check if shards.streams else None))
        if not (folder and stored and folder.goes_on_from(stored, shards)):
            passes = start(gpu=shards.device != HOST)
            if shards.is_local and not (folder and shards.streams):  # Else it is sent or stored.
                passes.workspace = dataset.budget.workspace(shards.device, len(shards.members))
            passes.guess(shards)
        elif not passes.gpu:
            shards = shards.on_host()  # Only the CPU can finish a pass that shares keys.

        def save() -> None:
            if folder and not passes.is_at_once and folder.wants_checkpoint(passes.done):
                folder.save_checkpoint(vars(passes.packed()), shards, dataset.summary)

        while not passes.done:
            passes.run(shards, dataset.progress, save)
            if passes.done and passes.number == 2:
                shards.check_repeatable()
            save()
    return passes.result()


@dataclass
class Passes:
    """The native accumulator, and how far it is. A `packed` one can be sent or stored."""

    options: Options
    quantiles: Sequence[float]
    weights: Sequence[tuple[float, str]]  # A mixture's shares, with the sources' names.
    workspace: int = LEAST_WORKSPACE
    gpu: bool = False
    widths: Sequence[int] = ()  # They are known only once `prepare` has seen an episode.
    state: bytes = b""  # The accumulator's, until that is made.
    number: int = 1
    shards: Sequence[int] = ()  # Those that this pass has taken in.
    is_at_once: bool = False  # Whether one call takes the sample, and all of the first pass.

    @functools.cached_property
    def accumulator(self) -> _core.StatsEngine:
        options = self.options.native_stats(self.quantiles, self.workspace)
        for share, name in self.weights:
            options.mix(share, name)
        made = _core.StatsEngine(self.widths[0], self.widths[1], options, 0 if self.gpu else HOST)
        if state := self.state:
            import pyarrow as pa

            size, self.state = int.from_bytes(state[:8], "little"), b""
            made.load(pa.decompress(state[8:], size, "lz4", asbytes=True))
        return made

    def packed(self, fork: bool = False) -> "Passes":
        """A copy, compressed: histograms are mostly zeros. A `fork` has seen none of this pass."""
        import pyarrow as pa

        if not self.widths:
            return replace(self)
        state = (self.accumulator.fork() if fork else self.accumulator).save()
        size, state = len(state).to_bytes(8, "little"), pa.compress(state, "lz4")
        return replace(self, state=b"".join([size, state]), shards=() if fork else self.shards)

    @property
    def done(self) -> bool:
        return bool(self.widths) and self.accumulator.done

    def guess(self, shards: Shards) -> None:
        """Aims the first pass at the quantiles of a sample, which usually saves two passes."""
        is_one = shards.is_local and len(shards.shards) == 1 and not self.weights
        self.is_at_once = is_one and (shards.device != HOST or shards.frames in _FORECAST_FRAMES)
        if self.is_at_once:
            return
        with tracing.span("stepform.sample"):
            if shards.is_local:
                return self.guess_from(shards.change, _samples(shards))
            task = functools.partial(_on_worker, self.packed(), Passes.guess_from, shards.change)
            for _, reply in shards.engine.map(task, [_samples(shards)]):
                self.widths, self.state = reply.widths, reply.state

    def guess_from(self, change: Change | None, samples: Sequence[_Sample]) -> None:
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
        self.widths = loaded[0][0]._widths
        self.accumulator.guess_from(loaded)

    def run(self, shards: Shards, progress: bool, save: Callable[[], None]) -> None:
        """What is left of this pass."""
        with (
            tracing.span("stepform.pass", number=self.number),
            progress_bar(progress, f"Pass {self.number}", shards.frames, " frames") as advance,
        ):
            advance(sum(shards.shards[number].frames for number in self.shards))
            task: Callable[..., Passes | None] = functools.partial(self.scan, advance=advance)
            if not shards.is_local:
                task = functools.partial(_on_worker, self.packed(fork=True), Passes.scan)
            self.shards = finished = [*self.shards]
            for shard, reply in shards.map(task, {*finished}):
                if reply is not None:
                    self._merge(reply, shard.source_name)
                    advance(shard.frames)
                finished.append(shard.number)
                save()
            if not self.is_at_once:
                with tracing.span("stepform.select"):
                    self.accumulator.end_pass()
        self.number, self.shards, self.is_at_once = self.number + 1, (), False

    def scan(self, shard: Shard, episodes: Episodes, advance: _Advance = lambda _: None) -> None:
        self.widths = self.widths or episodes._widths
        with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
            if self.is_at_once:
                self.accumulator.first_pass(episodes, advance)
            else:
                self.accumulator.add(episodes, advance, shard.source)

    def _merge(self, reply: "Passes", place: str) -> None:
        self.widths = self.widths or reply.widths
        with tracing.span("stepform.merge", bytes=len(reply.state)), arising_in(place):
            self.accumulator.merge(replace(reply).accumulator)  # The reply may be held for long.

    def result(self) -> dict[str, NormStats]:
        return {role: NormStats(**fields) for role, fields in self.accumulator.result().items()}


def _on_worker(start: Passes, work: Callable[..., None], *arguments: object) -> Passes:
    work(own := replace(start), *arguments)
    return own.packed()


def _samples(shards: Shards) -> list[_Sample]:
    """One for each source."""
    sizes: list[list[int]] = [[] for _ in shards.members]
    for shard in shards.shards:
        sizes[shard.source].append(shard.frames)
    all_frames, samples = shards.frames, list[_Sample]()
    for member, own in zip(shards.members, sizes, strict=True):
        if member.held is not None:
            samples.append(([load for _, load in member.divide(member.held.num_frames)], 0))
        elif files := member.files:
            loads = files.sample(*_core.sample_size(own, member.share, all_frames, len(sizes)))
            samples.append((loads, math.ceil(sum(own) * (files.cost.growth or 1))))
    return samples
