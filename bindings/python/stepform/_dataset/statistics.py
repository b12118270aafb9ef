"""Exact statistics of a run's chunks, which a resume folder can take up again."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

from stepform import _core
from stepform._arrays.arrays import HOST
from stepform._dataset import identity
from stepform._dataset.mixed import Mixed
from stepform._dataset.passes import Passes, StatsSpec
from stepform._dataset.resume import Checkpoint, ResumeFolder
from stepform._dataset.run import Run
from stepform._dataset.sample import Sample
from stepform._dataset.shards import Change, Shards
from stepform._dataset.source import Source
from stepform._episodes import Episodes
from stepform._norm_stats import NormStats
from stepform._options import Options


def exact_stats(
    run: Run,
    chunk: Options,
    quantiles: Sequence[float],
    part: str = "",
    change: Change | None = None,
) -> dict[str, NormStats]:
    """By role. A run's further statistics each name a `part`: a resume folder in the main one.

    `change` is applied to each shard first.
    """
    for quantile in quantiles:
        _core.quantile_field(quantile)  # Like the next line, it fails before anything is read.
    chunk.native_stats()
    work = _Work(run, chunk, tuple(quantiles), change)
    if run.running.resume is None:
        shards = work.shards(None)
        passes = work.new_passes(shards, is_stored=False)
        passes.run(shards, run.running.progress, lambda: None)
        return passes.result()
    dataset = run.source
    if (
        isinstance(dataset, Episodes)
        or (
            known := dataset.identity()
            if isinstance(dataset, Mixed)
            else identity.of_source(dataset)
        )
        is None
    ):
        raise ValueError("only a run over files can be resumed")
    recorded = identity.of_statistics(chunk, quantiles) | known.options
    folder, seconds = Path(run.running.resume, part).expanduser(), run.running.checkpoint_seconds
    with ResumeFolder.opened(folder, recorded, known.units, seconds) as resume:
        return _resumed(work, dataset, resume).result()


@dataclasses.dataclass(frozen=True)
class _Work:
    run: Run
    chunk: Options
    quantiles: tuple[float, ...]
    change: Change | None

    def shards(self, resume: ResumeFolder | None) -> Shards:
        shards = self.run.shards(resume, finite=self.chunk.reads_every_row)
        return shards if self.change is None else shards.through(self.change)

    def spec(self, workspace: int, for_gpu: bool) -> StatsSpec:
        source = self.run.source
        mixture = [(m.share, m.name) for m in source.members] if isinstance(source, Mixed) else []
        return StatsSpec(self.chunk, self.quantiles, workspace, for_gpu, mixture)

    def new_passes(self, shards: Shards, is_stored: bool) -> Passes:
        budget = self.run.runner.budget
        workspace = budget.summary
        if not is_stored or shards.are_held:
            workspace = shards.engine.workspace(budget, shards.device)
        passes = Passes(self.spec(workspace, shards.device != HOST))
        source = self.run.source
        if shards.device == HOST and isinstance(source, Mixed):
            passes.guess(shards, Sample.of_each(source, shards))
        elif shards.device == HOST and isinstance(source, Source) and shards.streams:
            passes.guess(shards, [Sample.of(source, shards)])
        return passes


def _resumed(work: _Work, dataset: Source | Mixed, resume: ResumeFolder) -> Passes:
    checkpoint = resume.load_checkpoint()
    if (
        checkpoint is not None
        and checkpoint.digests is None
        and (isinstance(dataset, Mixed) or identity.needs_digests(dataset))
    ):
        warnings.warn(
            f"{resume.folder}: its checkpoint does not say what values it was made of, "
            "so the statistics start again",
            stacklevel=2,
        )
        checkpoint = None
    if checkpoint is None:
        shards = work.shards(resume)
        passes = work.new_passes(shards, is_stored=True)
    else:
        passes = Passes(work.spec(checkpoint.workspace, checkpoint.gpu), checkpoint)
        vars(dataset.summary).update(vars(checkpoint.summary))
        dataset.doubts.add(checkpoint.doubts)
        if passes.done and not work.run.reading.functions:
            return passes
        shards = work.shards(resume)
        _check_same_values(shards, checkpoint, resume)
        if (
            not checkpoint.gpu
        ):  # A plan that was made for the CPU collects keys, which a GPU does not.
            shards = dataclasses.replace(shards, device=HOST)

    def save() -> None:
        if resume.is_due or passes.done:
            digests = shards.ledger.digests if shards.ledger else {}
            resume.save_checkpoint(
                dataclasses.replace(
                    passes.checkpoint(),
                    summary=dataset.summary,
                    digests=digests,
                    doubts=dataset.doubts.kept(),
                )
            )

    passes.run(shards, work.run.running.progress, save)
    return passes


def _check_same_values(shards: Shards, checkpoint: Checkpoint, resume: ResumeFolder) -> None:
    """Only what a function returns shows its arguments, its globals and the code that it calls."""
    ledger = shards.ledger
    assert ledger is not None
    ledger.digests.update(checkpoint.digests or {})
    if ledger.functions:
        when = f"since {resume.folder} recorded it, so start again with an empty folder"
        again = dataclasses.replace(
            shards, device=HOST, change=None, ledger=dataclasses.replace(ledger, when=when)
        )
        unseen = {shard.number for shard in shards.shards}.difference(ledger.digests)
        for _ in again.map(lambda shard, episodes: None, skip=unseen):
            pass
