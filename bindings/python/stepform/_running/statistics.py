"""Exact statistics of a run's chunks, which a resume folder can take up again."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from stepform import _core
from stepform._episodes import Episodes
from stepform._interop.arrays import HOST
from stepform._norm_stats import NormStats
from stepform._reading.dataset import Reading
from stepform._running.passes import Passes, Setup
from stepform._running.resume import ResumeFolder
from stepform._running.run import Run
from stepform._running.shards import Shards
from stepform._specs.chunk import ChunkSpec


def exact_stats(
    run: Run,
    chunk: ChunkSpec,
    quantiles: Sequence[float],
    part: str = "",
    change: Callable[[Episodes], Episodes] | None = None,
) -> dict[str, NormStats]:
    """By role. A run's further statistics each name a `part`: a resume folder in the main one.

    `change` is applied to each shard first.
    """
    for quantile in quantiles:
        _core.quantile_field(quantile)  # Like the next line, it fails before anything is read.
    chunk.native_stats()
    if isinstance(run.source, Reading):
        run.source.require_finite = chunk.reads_every_row
    folder, seconds = run.running.resume, run.running.checkpoint_seconds

    def opened(resume: ResumeFolder | None) -> Shards:
        return run.shards(resume) if change is None else run.shards(resume).through(change)

    with (
        nullcontext()
        if folder is None
        else ResumeFolder.opened(
            Path(folder, part), *_identity(run, chunk, quantiles), seconds
        ) as resume
    ):
        checkpoint = resume and resume.load_checkpoint()
        setup = functools.partial(Setup, chunk, tuple(quantiles))
        summary = vars(run.summary)
        if checkpoint:
            header = checkpoint[0]
            passes = Passes(setup(header["workspace"], header["gpu"]), resume)
            passes.restore(*checkpoint)
            summary.update(header["summary"])
            if passes.done:
                return passes.result()
            # A plan that was made for the CPU collects keys, which a GPU does not.
            shards = opened(resume)
            shards = shards if header["gpu"] else dataclasses.replace(shards, device=HOST)
        else:
            shards = opened(resume)
            budget = run.runner.budget
            if not shards.engine.is_local or (resume and shards.whole is None):
                workspace = budget.summary
            else:
                workspace = budget.on(shards.device).workspace
            passes = Passes(setup(workspace, shards.device != HOST), resume)
        passes.run(shards, run.running.progress, summary)
        return passes.result()


def _identity(
    run: Run, chunk: ChunkSpec, quantiles: Sequence[float]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the units that decide the result, as a resume folder records them."""
    reading = run.source
    if not isinstance(reading, Reading) or reading.sources.streams:
        raise ValueError("only a run over files can be resumed")
    options = vars(chunk) | {"quantiles": quantiles}
    options = {name: None if v is None else np.asarray(v).tolist() for name, v in options.items()}
    options |= {
        name: getattr(reading, name)
        for name in ("actions", "state", "episodes", "skip_bad", "max_frames")
    }
    options["prepare"] = reading.prepare and _fingerprint(reading.prepare)
    return options, {file.id: [file.unit.size, file.unit.version] for file in reading.sources.files}


def _fingerprint(function: Any) -> str:
    """Its name, and a hash of its source where there is one."""
    function = inspect.unwrap(getattr(function, "func", function))
    name = getattr(function, "__qualname__", type(function).__qualname__)
    with suppress(OSError, TypeError):
        name += " " + hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]
    return str(name)
