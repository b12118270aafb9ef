"""Takes a run's shards into exact statistics, pass by pass, here or on workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from stepform import _core, tracing
from stepform._arrays.arrays import HOST
from stepform._dataset.progress import progress_bar
from stepform._dataset.resume import Checkpoint
from stepform._dataset.sample import Sample
from stepform._dataset.shards import Shard, Shards
from stepform._episodes import Episodes
from stepform._messages import arising_in
from stepform._norm_stats import NormStats
from stepform._options import Options

# A shard's widths, and the packed state of an accumulator that has taken in just that shard.
_Share: TypeAlias = tuple[list[int], bytes]


@dataclass(frozen=True)
class StatsSpec:
    """What makes an accumulator. The widths are known only once `prepare` has seen an episode."""

    chunk: Options
    quantiles: tuple[float, ...]
    workspace: int
    for_gpu: bool
    mixture: Sequence[tuple[float, str]] = ()  # Each source's share and name.

    def accumulator(self, widths: Sequence[int], state: bytes | None = None) -> _core.StatsEngine:
        options = self.chunk.native_stats(self.quantiles, self.workspace)
        for share, name in self.mixture:
            options.mix(share, name)
        made = _core.StatsEngine(widths[0], widths[1], options, 0 if self.for_gpu else HOST)
        if state is not None:
            made.load(_unpacked(state))
        return made


def _packed(accumulator: _core.StatsEngine) -> bytes:
    """Histograms are mostly zeros."""
    import pyarrow as pa

    state = accumulator.save()
    size, compressed = len(state), pa.compress(state, "lz4")
    del state
    return b"".join([size.to_bytes(8, "little"), compressed])


def _unpacked(state: bytes) -> bytes:
    import pyarrow as pa

    return bytes(pa.decompress(state[8:], int.from_bytes(state[:8], "little"), "lz4", asbytes=True))


def _scan(
    accumulator: _core.StatsEngine,
    episodes: Episodes,
    advance: Callable[[int], object],
    source: int,
) -> None:
    with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
        accumulator.add(episodes, advance, source)


@dataclass(frozen=True)
class _ScanApart:
    """On a worker: what one shard adds to the pass that `start` begins."""

    spec: StatsSpec
    start: bytes | None

    def __call__(self, shard: Shard, episodes: Episodes) -> _Share | None:
        accumulator = self.spec.accumulator(episodes._widths, self.start)
        _scan(accumulator, episodes, lambda frames: None, shard.source)
        return episodes._widths, _packed(accumulator)


def _guessed(
    spec: StatsSpec, samples: Sequence[Sample]
) -> tuple[list[int], _core.StatsEngine] | None:
    """An accumulator whose first pass looks where the samples' quantiles are, and its widths."""
    loaded = []
    for sample in samples:
        if (episodes := sample.load()) is None or episodes.num_frames == 0:
            return None
        loaded.append((episodes, sample.all_frames))
    widths = loaded[0][0]._widths
    accumulator = spec.accumulator(widths)
    accumulator.guess_from(loaded)
    return widths, accumulator


def _guess_apart(spec: StatsSpec, samples: Sequence[Sample]) -> _Share | None:
    """On a worker."""
    found = _guessed(spec, samples)
    return found and (found[0], _packed(found[1]))


class Passes:
    def __init__(self, spec: StatsSpec, checkpoint: Checkpoint | None = None) -> None:
        self._spec = spec
        self._accumulator: _core.StatsEngine | None = None
        self._widths: list[int] = []
        self._number = 1
        self._finished: set[int] = set()  # The shards that this pass has taken in.
        if checkpoint is not None:
            self._widths, self._number = checkpoint.widths, checkpoint.number
            self._finished = set(checkpoint.shards)
            self._accumulator = spec.accumulator(self._widths, checkpoint.state)

    @property
    def done(self) -> bool:
        return self._accumulator is not None and self._accumulator.done

    def guess(self, shards: Shards, samples: Sequence[Sample]) -> None:
        """Before the first pass over shards that stream, or over a mixture: from each source."""

        def guess_here(samples: Sequence[Sample]) -> _Share | None:
            if found := _guessed(self._spec, samples):
                self._widths, self._accumulator = found
            return None

        task = shards.engine.for_tasks(guess_here, lambda: partial(_guess_apart, self._spec))
        with tracing.span("stepform.sample"):
            for _, share in shards.engine.map(task, [samples]):
                if share is not None:
                    self._accumulator, self._widths = self._spec.accumulator(*share), share[0]

    def run(self, shards: Shards, progress: bool, between: Callable[[], object]) -> None:
        """`between` is called wherever a checkpoint may be taken."""
        if self._accumulator is None and shards.whole is not None and not self._spec.for_gpu:
            with tracing.span("stepform.sample"):
                self._started(shards.whole._widths).guess(shards.whole)
        is_held_at_once = shards.whole is not None and len(shards.shards) == 1
        while not self.done:
            with (
                tracing.span("stepform.pass", number=self._number),
                progress_bar(progress, f"Pass {self._number}", shards.frames, " frames") as advance,
            ):
                advance(sum(s.frames for s in shards.shards if s.number in self._finished))
                if self._accumulator is None and is_held_at_once:
                    self._first_pass_on_gpu(shards, advance)
                else:
                    self._one_pass(shards, advance, between)
                    with tracing.span("stepform.select"):
                        self._started(self._widths).end_pass()
            self._number, self._finished = self._number + 1, set()
            between()
        if self._number == 2 and shards.streams and shards.ledger and shards.ledger.functions:
            # A random function is refused whether or not the data takes a second pass.
            for _ in shards.map(lambda shard, episodes: None, skip=range(1, len(shards.shards))):
                pass

    def checkpoint(self) -> Checkpoint:
        spec, state = self._spec, _packed(self._started(self._widths))
        return Checkpoint(
            self._number, sorted(self._finished), self._widths, spec.workspace, spec.for_gpu, state
        )

    def result(self) -> dict[str, NormStats]:
        by_role = self._started(self._widths).result()
        return {role: NormStats(**fields) for role, fields in by_role.items()}

    def _started(self, widths: list[int]) -> _core.StatsEngine:
        if self._accumulator is None:
            self._accumulator, self._widths = self._spec.accumulator(widths), widths
        return self._accumulator

    def _first_pass_on_gpu(self, shards: Shards, advance: Callable[[int], object]) -> None:
        """Over the only shard. The GPU also samples and selects."""

        def scan(_: Shard, episodes: Episodes) -> None:
            with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
                self._started(episodes._widths).first_pass(episodes, advance)

        list(shards.map(scan))

    def _one_pass(
        self, shards: Shards, advance: Callable[[int], object], between: Callable[[], object]
    ) -> None:
        def scan_here(shard: Shard, episodes: Episodes) -> _Share | None:
            _scan(self._started(episodes._widths), episodes, advance, shard.source)
            return None

        def scan_apart() -> Callable[[Shard, Episodes], _Share | None]:
            start = None if self._accumulator is None else _packed(self._accumulator.fork())
            return _ScanApart(self._spec, start)

        task = shards.engine.for_tasks(scan_here, scan_apart)
        for shard, share in shards.map(task, skip=frozenset(self._finished)):
            if share is not None:
                accumulator = self._started(share[0])
                with (
                    tracing.span("stepform.merge", bytes=len(share[1])),
                    arising_in(shard.source_name),
                ):
                    accumulator.merge(self._spec.accumulator(*share))
                advance(shard.frames)
            self._finished.add(shard.number)
            between()
