"""Drives the statistics engine over a run's shards, here or on workers, with checkpoints."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepform import _core, tracing
from stepform._episodes import Episodes
from stepform._interop.arrays import HOST
from stepform._norm_stats import NormStats
from stepform._running.progress import progress_bar
from stepform._running.resume import ResumeFolder
from stepform._running.shards import Shard, Shards
from stepform._specs.chunk import ChunkSpec


@dataclass(frozen=True)
class Setup:
    """What makes a native engine. The widths are known only once `prepare` has seen an episode."""

    chunk: ChunkSpec
    quantiles: tuple[float, ...]
    workspace: int
    for_gpu: bool

    def create(self, widths: Sequence[int], state: bytes | None = None) -> _core.StatsEngine:
        options = self.chunk.native_stats(self.quantiles, self.workspace)
        engine = _core.StatsEngine(widths[0], widths[1], options, 0 if self.for_gpu else HOST)
        if state is not None:
            engine.load(_unpacked(state))
        return engine


def _packed(engine: _core.StatsEngine) -> bytes:
    """Histograms are mostly zeros."""
    import pyarrow as pa

    state = engine.save()
    size, compressed = len(state), pa.compress(state, "lz4")
    del state
    return b"".join([size.to_bytes(8, "little"), compressed])


def _unpacked(state: bytes) -> bytes:
    import pyarrow as pa

    return bytes(pa.decompress(state[8:], int.from_bytes(state[:8], "little"), "lz4", asbytes=True))


def _scan(engine: _core.StatsEngine, episodes: Episodes, advance: Callable[[int], object]) -> None:
    with tracing.span("stepform.scan", **tracing.describe(episodes.actions)):
        engine.add(episodes, advance)


def _summarize(
    setup: Setup, start: bytes | None, _: Shard, episodes: Episodes
) -> tuple[list[int], bytes]:
    """On a worker: what one shard adds to the pass that `start` begins."""
    engine = setup.create(episodes._widths, start)
    _scan(engine, episodes, lambda frames: None)
    return episodes._widths, _packed(engine)


class Passes:
    def __init__(self, setup: Setup, resume: ResumeFolder | None) -> None:
        self._setup = setup
        self._resume = resume
        self._engine: Any = None
        self._widths: list[int] = []
        self._number = 1
        self._finished: set[int] = set()  # The shards that this pass has taken in.

    def restore(self, header: dict[str, Any], state: bytes) -> None:
        self._widths, self._number = header["widths"], header["pass"]
        self._finished = set(header["shards"])
        self._engine = self._setup.create(self._widths, state)

    @property
    def done(self) -> bool:
        return self._engine is not None and bool(self._engine.done)

    def run(self, shards: Shards, progress: bool, summary: dict[str, Any]) -> None:
        if self._engine is None and shards.whole is not None and not self._setup.for_gpu:
            with tracing.span("stepform.sample"):
                self._started(shards.whole._widths).guess(shards.whole)
        while not self.done:
            with (
                tracing.span("stepform.pass", number=self._number),
                progress_bar(progress, f"Pass {self._number}", shards.frames, " frames") as advance,
            ):
                advance(
                    sum(shard.frames for shard in shards.shards if shard.number in self._finished)
                )
                self._one_pass(shards, advance, summary)
                with tracing.span("stepform.select"):
                    self._engine.end_pass()
            self._number, self._finished = self._number + 1, set()
            self._checkpoint(summary)

    def result(self) -> dict[str, NormStats]:
        return {key: NormStats(**fields) for key, fields in self._engine.result().items()}

    def _started(self, widths: list[int]) -> Any:
        if self._engine is None:
            self._engine, self._widths = self._setup.create(widths), widths
        return self._engine

    def _one_pass(
        self, shards: Shards, advance: Callable[[int], object], summary: dict[str, Any]
    ) -> None:
        def add_here(_: Shard, episodes: Episodes) -> Any:
            _scan(self._started(episodes._widths), episodes, advance)

        task: Callable[[Shard, Episodes], Any] = add_here
        if not shards.engine.is_local:
            start = None if self._engine is None else _packed(self._engine.fork())
            task = functools.partial(_summarize, self._setup, start)
        for shard, sent in shards.map(task, skip=frozenset(self._finished)):
            if sent is not None:
                self._started(sent[0])
                with tracing.span("stepform.merge", bytes=len(sent[1])):
                    self._engine.merge(self._setup.create(self._widths, sent[1]))
                advance(shard.frames)
            self._finished.add(shard.number)
            self._checkpoint(summary)

    def _checkpoint(self, summary: dict[str, Any]) -> None:
        if self._resume is not None and (self._resume.is_due or self.done):
            header = {
                "pass": self._number,
                "shards": sorted(self._finished),
                "widths": self._widths,
            }
            header |= {
                "workspace": self._setup.workspace,
                "gpu": self._setup.for_gpu,
                "summary": summary,
            }
            self._resume.save_checkpoint(header, _packed(self._engine))
