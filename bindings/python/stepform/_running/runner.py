"""The one runner: it divides any source into shards, for an engine, a device and a budget."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepform._episodes import Episodes
from stepform._interop.arrays import HOST
from stepform._reading.dataset import Reading
from stepform._reading.feed import OverBudgetError, frames_within
from stepform._reading.survey import Finding, Survey
from stepform._running.budget import Budget
from stepform._running.devices import auto_device
from stepform._running.engines import Engine, LocalEngine
from stepform._running.ray import RayEngine
from stepform._running.resume import ResumeFolder
from stepform._running.shards import Shards, parts_of, slices_of

# Checkpoints fall between shards, so a run that records them keeps its shards this short.
_FRAMES_BETWEEN_CHECKPOINTS = 1 << 17
_SHARDS_PER_WORKER = 2


ENGINES: dict[str, Callable[[], Engine]] = {"local": LocalEngine, "ray": RayEngine}


def engine_named(name: str) -> Engine:
    if name not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {name!r}")
    return ENGINES[name]()


@dataclass(frozen=True)
class Runner:
    engine: Engine
    device: Any
    budget: Budget
    progress: bool

    @classmethod
    def of(cls, engine: str, device: Any, memory: int | str | None, progress: bool) -> "Runner":
        budget = Budget.of(memory)
        return cls(engine_named(engine), device, budget, progress)

    def open(
        self, source: Episodes | Reading, horizon: int, resume: ResumeFolder | None = None
    ) -> Shards:
        """A resumed run keeps its division, whatever the memory and the workers are now."""
        if not self.engine.is_local and (isinstance(source, Episodes) or source.sources.streams):
            raise ValueError(
                "the ray engine reads files, and not episodes or streams in this process"
            )
        device = self._device()
        if isinstance(source, Episodes):
            return self._in_memory(source, horizon, None)
        plan = resume and resume.load("plan")
        fitting = None
        if plan and plan["findings"] is not None:
            source.surveyed(
                self.engine, self.progress, [Finding(**found) for found in plan["findings"]]
            )
        elif self.engine.is_local:
            # A stream cannot be read twice, so it has to fit.
            limit = None if source.sources.streams or plan else self.budget.on(device).episodes
            try:
                whole = source.read(HOST if resume else device, self.progress, limit)
            except OverBudgetError as error:
                fitting = error.most_frames
            else:
                most = plan["frames"] if plan else _FRAMES_BETWEEN_CHECKPOINTS
                if resume and not plan:
                    resume.save("plan", {"frames": most, "findings": None})
                return self._in_memory(whole, horizon, most if resume else None)
        elif plan:
            raise ValueError("this run began in memory: resume it with the local engine")

        survey = source.surveyed(self.engine, self.progress)
        fitting = fitting or self._fitting(source, survey)
        most = plan["frames"] if plan else self._shard_frames(survey, fitting, resume is not None)
        if resume and not plan:
            findings = [dataclasses.asdict(finding) for finding in survey.findings]
            resume.save("plan", {"frames": most, "findings": findings})
        return Shards(parts_of(source, survey, most, fitting), self.engine, device)

    def _device(self) -> int:
        return self.engine.device(self.device)

    def _in_memory(self, episodes: Episodes, horizon: int, most_frames: int | None) -> Shards:
        device = auto_device(episodes, horizon) if self.device == "auto" else self._device()
        if most_frames is None:
            most_frames = episodes.num_frames
            if device != HOST and episodes.device == "cpu":
                frame_bytes = 4 * sum(episodes._widths)
                most_frames = self.budget.on(device).episodes // frame_bytes
            if episodes.num_frames <= most_frames:
                episodes = episodes._on(device)
        return Shards(slices_of(episodes, most_frames), LocalEngine(), device, episodes)

    def _fitting(self, reading: Reading, survey: Survey) -> int:
        """The frames that fit the memory, from the width of one."""
        file = survey.files[next(iter(survey.holders.values()))[0]]
        one_row = dataclasses.replace(
            reading.part([dataclasses.replace(file, rows=1)], None), prepare=None
        )
        ((_, values),) = self.engine.map(_values_per_frame, [one_row])
        return frames_within(self.budget.episodes, values, copies=reading.copies)

    def _shard_frames(self, survey: Survey, fitting: int, checkpoints: bool) -> int:
        most = min(fitting, 8 * _FRAMES_BETWEEN_CHECKPOINTS) if checkpoints else fitting
        if self.engine.is_local:
            return most
        cpus, gpus = self.engine.capacity()
        workers = cpus if self._device() == HOST else gpus
        return min(most, -(-survey.summary.frames // (_SHARDS_PER_WORKER * workers)))


def _values_per_frame(reading: Reading) -> int:
    episodes = dataclasses.replace(reading, require_finite=False).read(HOST)
    return sum(episodes._widths)
