"""The one runner: it divides any source into shards, for an engine, a device and a budget."""

import dataclasses
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from stepform._arguments import check_choice
from stepform._arrays.arrays import HOST
from stepform._dataset.budget import Budget
from stepform._dataset.devices import auto_device
from stepform._dataset.engines import Engine, LocalEngine
from stepform._dataset.loader import OverBudgetError
from stepform._dataset.mixed import Mixed
from stepform._dataset.ray import RayEngine
from stepform._dataset.resume import Plan, ResumeFolder
from stepform._dataset.shards import Ledger, Shard, Shards, SourceShards, slices_of
from stepform._dataset.source import Source
from stepform._episodes import Episodes
from stepform._messages import arising_in, option

# Checkpoints fall between shards, so a run that records them keeps its shards this short.
_FRAMES_BETWEEN_CHECKPOINTS = 1 << 17
# An episode may be this much larger than a shard, out of the allowance beyond the budget.
_SPARE_FRAMES = 100_000

ENGINES: dict[str, Callable[[], Engine]] = {"local": LocalEngine, "ray": RayEngine}


def engine_named(name: str) -> Engine:
    check_choice(name, "engine", ENGINES)
    return ENGINES[name]()


@dataclass(frozen=True)
class Runner:
    budget: Budget
    engine: Engine
    device: object

    def open(
        self,
        source: Episodes | Source | Mixed,
        horizon: int,
        finite: bool,
        resume: ResumeFolder | None,
        may_hold: bool = True,
    ) -> Shards:
        """A resumed run keeps its division, whatever the memory and the workers are now."""
        if isinstance(source, Mixed):
            return self._open_mixed(source, horizon, finite, resume)
        device = self._device()
        if isinstance(source, Episodes):
            self.engine.check_reaches("episodes in memory")
            return self._in_memory(source, horizon, None)
        if source.sources.streams:  # They cannot be read twice, so they have to fit.
            self.engine.check_reaches("streams")
            return self._in_memory(source.read(device, finite), horizon, None)

        plan = None if resume is None else resume.load_plan()
        ledger = Ledger(source.sources.files, source.doubts, [*source.reading.functions])
        if plan is None or plan.contents is None:
            if plan is not None:
                self.engine.check_reaches("the episodes of a run that began in memory")
            free = self.engine.room(self.budget, device) if may_hold else 0
            room = None if plan else _frames_within(free, source)
            with suppress(OverBudgetError):
                if room != 0:
                    whole = source.read(HOST if resume else device, finite, room)
                    if resume is None:
                        return self._in_memory(whole, horizon, None)
                    plan = plan or resume.save_plan(Plan(_FRAMES_BETWEEN_CHECKPOINTS, None))
                    return dataclasses.replace(
                        self._in_memory(whole, horizon, plan.frames), ledger=ledger
                    )

        survey = source.surveyed(None if plan is None else plan.contents)
        fitting = _frames_within(
            self.engine.room(self.budget, device) or self.budget.episodes, source
        )
        if plan is None:
            most = min(fitting, self.engine.shard_frames(survey.summary.frames, device != HOST))
            if resume is not None:
                most = min(most, 8 * _FRAMES_BETWEEN_CHECKPOINTS)
                resume.save_plan(Plan(most, survey.contents))
        else:
            most = plan.frames
        if (longest := survey.longest) > fitting + _SPARE_FRAMES:
            warnings.warn(
                f"an episode of {longest} frames is held whole, which takes more than "
                f"{option('memory')} allows",
                stacklevel=2,
            )
        shards = [Shard(n, *part) for n, part in enumerate(source.divide(most, finite))]
        return Shards(
            shards,
            self.engine,
            device,
            ledger=dataclasses.replace(ledger, files=survey.files),
            streams=True,
        )

    def _open_mixed(
        self, mixed: Mixed, horizon: int, finite: bool, resume: ResumeFolder | None
    ) -> Shards:
        """The smallest sources are held while they fit. The rest take turns in what that leaves."""

        def size(place: int) -> int:
            data = mixed.members[place].data
            return sum(file.size for file in data.sources.files) if isinstance(data, Source) else 0

        runner, opened = self, dict[int, SourceShards]()
        for place in sorted(range(len(mixed.members)), key=size):
            member = mixed.members[place]
            may_hold = not any(other.shards.streams for other in opened.values())
            with arising_in(member.name):
                own = resume and resume.of_source(place)
                shards = runner.open(member.data, horizon, finite, own, may_hold)
            opened[place] = SourceShards(member.name, member.share, shards)
            if shards.whole is not None and size(place):
                held = 4 * sum(shards.whole._widths) * shards.whole.num_frames
                runner = dataclasses.replace(runner, budget=runner.budget.less(held))
        mixed.count()
        return Shards.mixed([opened[place] for place in sorted(opened)])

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
        return Shards(slices_of(episodes, most_frames), self.engine, device, episodes)


def _frames_within(size: int, dataset: Source) -> int:
    """Reordering rows takes a second copy, and `prepare` a third. Keys take some 64 bytes more."""
    copies = 3 if dataset.reading.prepare else 2
    values = dataset.layout.width("actions") + dataset.layout.width("state")
    return size // (copies * 4 * values + 64)
