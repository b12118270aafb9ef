"""Exact statistics of episodes' chunks."""

import dataclasses
import functools
import hashlib
import inspect
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stepform import _core, tracing
from stepform._arrays import HOST
from stepform._counting import Counting
from stepform._episodes import Episodes
from stepform._norm_stats import NormStats
from stepform._options import Booleans, Integers
from stepform._passes import Passes, Setup
from stepform._read import Reading
from stepform._resume import DEFAULT_SECONDS, ResumeFolder
from stepform._runner import Runner
from stepform._shards import Shards


def compute_stats(
    source_or_episodes: Any,
    *,
    horizon: int = 1,
    first_step: int = 0,
    delta: Booleans | None = None,
    state_index: Integers | None = None,
    hold_window: int = 1,
    edge: str = "repeat",
    quantiles: Sequence[float] = (0.01, 0.99),
    device: Any = "auto",
    memory: int | str | None = None,
    engine: str = "local",
    resume: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = DEFAULT_SECONDS,
    progress: bool = False,
    **read_options: Any,
) -> dict[str, NormStats]:
    """Exact count, mean, std, min, max and quantiles of the "actions", and of the "state" if any.

    The actions' statistics are those of every frame's chunk, pooled and per timestamp. `edge` says
    what counts where a chunk runs past its episode: "repeat" all of it, "drop" none of it, "mask"
    the steps inside. `read_options` are those of `read_episodes`. Files that take more than
    `memory` (4 GiB) are read in several passes. `engine="ray"` spreads the work over Ray, and a
    `resume` folder lets a killed run go on. None of those changes the result.
    """
    counting = Counting(horizon, first_step, delta, state_index, hold_window, edge)
    with tracing.span("stepform.compute_stats", horizon=horizon, engine=engine):
        source = source_or_episodes
        if not isinstance(source, Episodes):
            source = Reading.of(source, **read_options)
        elif given := [name for name, value in read_options.items() if value is not None]:
            raise TypeError(f"{', '.join(given)} can be given only with a source to read")
        job = StatsJob(source, counting, quantiles, Runner.of(engine, device, memory, progress))
        stats = job.run(None if resume is None else Path(resume), checkpoint_seconds)
    if isinstance(source, Reading):
        source.report()
    return stats


@dataclass
class StatsJob:
    source: Episodes | Reading
    counting: Counting
    quantiles: Sequence[float]
    runner: Runner
    _shards: Shards | None = None

    def __post_init__(self) -> None:
        for quantile in self.quantiles:
            _core.quantile_field(quantile)  # Like the next line, it fails before anything is read.
        self.counting.native()
        if isinstance(self.source, Reading):
            self.source.require_finite = self.counting.needs_finite_rows

    def shards(self, resume: ResumeFolder | None = None) -> Shards:
        if self._shards is None:
            self._shards = self.runner.open(self.source, self.counting.horizon, resume)
        return self._shards

    def run(
        self, folder: Path | None = None, seconds: float = DEFAULT_SECONDS
    ) -> dict[str, NormStats]:
        with (
            nullcontext()
            if folder is None
            else ResumeFolder.opened(folder, *self._identity(), seconds) as resume
        ):
            checkpoint = resume and resume.load_checkpoint()
            setup = functools.partial(Setup, self.counting, tuple(self.quantiles))
            summary = vars(self.source.summary) if isinstance(self.source, Reading) else {}
            if checkpoint:
                header = checkpoint[0]
                passes = Passes(setup(header["workspace"], header["gpu"]), resume)
                passes.restore(*checkpoint)
                summary.update(header["summary"])
                if passes.done:
                    return passes.result()
                # A plan that was made for the CPU collects keys, which a GPU does not.
                shards = self.shards(resume)
                shards = shards if header["gpu"] else dataclasses.replace(shards, device=HOST)
            else:
                shards = self.shards(resume)
                budget = self.runner.budget
                if not shards.engine.is_local or (resume and shards.whole is None):
                    workspace = budget.summary
                else:
                    workspace = budget.on(shards.device).workspace
                passes = Passes(setup(workspace, shards.device != HOST), resume)
            passes.run(shards, self.runner.progress, summary)
            return passes.result()

    def _identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options and the units that decide the result, as a resume folder records them."""
        reading = self.source
        if not isinstance(reading, Reading) or reading.sources.streams:
            raise ValueError("only a run over files can be resumed")
        options = vars(self.counting) | {"quantiles": self.quantiles}
        options = {
            name: None if v is None else np.asarray(v).tolist() for name, v in options.items()
        }
        options |= {
            name: getattr(reading, name)
            for name in ("actions", "state", "episodes", "skip_bad", "max_frames")
        }
        options["prepare"] = reading.prepare and _fingerprint(reading.prepare)
        return options, {
            file.id: [file.unit.size, file.unit.version] for file in reading.sources.files
        }


def _fingerprint(function: Any) -> str:
    """Its name, and a hash of its source where there is one."""
    function = inspect.unwrap(getattr(function, "func", function))
    name = getattr(function, "__qualname__", type(function).__qualname__)
    with suppress(OSError, TypeError):
        name += " " + hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]
    return str(name)
