"""What a job reads: a weighted list of sources, which agree on their joints."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

from stepform import _core
from stepform._arguments import check_choice, spec_from
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST
from stepform._core import Column, Layout, merged
from stepform._dataset.cache import cached
from stepform._dataset.distributed import collective, running_engine
from stepform._dataset.engines import Engine, progress_bar
from stepform._dataset.keywords import ENGINE_NAMES, ReadOptions, ReadSpec, RunOptions, RunSpec
from stepform._dataset.ray import RayEngine
from stepform._dataset.resume import recorded_plan
from stepform._dataset.shards import Planned, Shard, Shards, shards_of
from stepform._dataset.source import Common, Files, Given, Source
from stepform._dataset.sources import Mixture, discover, refuse_mixture, weighted
from stepform._dataset.surveyor import usable
from stepform._episodes import Episodes
from stepform._messages import arising_in, logger, setting
from stepform._options import Options
from stepform.corpus import LeRobotCorpus, Summary

__all__ = ["Dataset", "Mixture", "ReadOptions", "RunOptions", "Shard", "Shards"]
__all__ += ["collective", "progress_bar", "refuse_mixture"]

# With fewer values than this, the CPU is done about as soon as CUDA has started.
_VALUES_WORTH_A_GPU = 1 << 31


def engine_named(name: str) -> Engine:
    check_choice(name, "engine", ENGINE_NAMES)
    return {"local": Engine, "ray": RayEngine, "distributed": running_engine}[name]()


class Dataset:
    """The sources of a job, with their weights. Anything but a `Mixture` is one source of weight 1.

    `options` say which columns are read, and `keywords` are the `RunOptions`. The joints are put in
    the order of `like`, or else of the first source. `needs_state` reads a state though no option
    needs one. Only the first rows are read at once, and the rest when they are first needed.
    """

    def __init__(
        self,
        source: object,
        options: Options,
        keywords: Mapping[str, object],
        *,
        like: Layout | None = None,
        needs_state: bool = False,
    ) -> None:
        if unknown := set(keywords).difference(RunOptions.__annotations__):
            raise TypeError(f"there is no option '{min(unknown)}'")
        self.reading, self.running = spec_from(ReadSpec, keywords), spec_from(RunSpec, keywords)
        self.budget, self.progress = self.running.budget, self.running.progress
        given = cast(RunOptions, keywords)
        if self.running.cache is not None and self.running.engine != "local":
            raise ValueError("only the local engine reads a cache")
        self.summary, self.functions = given.get("summary") or Summary(), self.reading.functions
        self._asked = options = options.accepting(given.get("accept"))
        self._needs_state = needs_state or bool(options.delta_names) or options.needs_state
        self._mixture, sources = weighted(source)
        self._logged: set[str] = set()  # The files that were left out.
        self.members: list[Source] = []
        like_name = "the recipe" if like is not None else "the mixture"
        rates = _core.source_rates(self.reading.source_fps, len(sources))
        for (own, name, share), rate in zip(sources, rates, strict=True):
            if share > 0:
                with arising_in(name):
                    reading = replace(self.reading, source_fps=rate)
                    member = self._open(own, (name, share, options, reading, like, like_name))
                    if self._mixture is not None and (layout := member.layout):
                        like = layout if like is None else merged(like, layout)
                self.members.append(member)
        self._describe()
        for member in self.members:
            with arising_in(member.name):
                # Only the names of all the sources tell where the state has a pose.
                member.pair(self.options if options.fps else options)

    def _open(self, source: object, common: Common) -> Source:
        if isinstance(source, Episodes):
            return Given(*common, source)
        found, running = discover(source, self.reading.split, self._asked.accept), self.running
        read = replace(self.reading, prepare=None, starts=None), self.reading.function_names
        sizes, share = [file.size for file in found.files], common[1]
        self.engine.agree("what they read", (read, self._asked, running.memory, share, sizes))
        plan = "plan.json" if self._mixture is None else f"plan-of-source-{len(self.members)}.json"
        return Files(*common, found, running, self.engine, self._needs_state, plan, recorded_plan)

    def _describe(self) -> None:
        """What follows from all the members. It refuses those that do not go together."""
        members = self.members
        facts = [(m.name, m.layout, m.widths, m.function_names) for m in members]
        agreed = self._agreed = _core.Agreement(facts)
        self.function_names, self.is_prepared = agreed.functions, agreed.is_prepared
        self.has_starts, self._schema = "starts" in self.function_names, agreed.schema
        columns = agreed.columns if len(agreed.columns) > 1 else ()
        self.mixture = self._mixture and replace(self._mixture, columns=columns)
        self.layouts = {m.name: m.layout for m in members if m.layout is not None}
        self._shards: Shards | None = None
        self._files = [member for member in members if isinstance(member, Files)]
        self.has_files, self.has_only_files = bool(self._files), self._files == members
        self.can_be_read_again = all(member.can_be_read_again for member in members)
        self.has_several = len(members) > 1 or members[0].is_pooled

    @cached_property
    def engine(self) -> Engine:
        """Ray starts only once there is something to read."""
        return engine_named(self.running.engine)

    def schema(self) -> Layout:
        """The first source's columns, with the joint names and rates that any source declares.

        It is empty for episodes that were given as arrays.
        """
        return self._schema

    @cached_property
    def options(self) -> Options:
        """With the columns that are read, and with a flag for each delta dimension."""
        return self._agreed.options(self._asked)

    def read(self, finite: bool = False) -> Episodes:
        """All the episodes of the first source, on the job's device, whatever the budget.

        With `finite`, NaN and infinity are refused as they are read.
        """
        device, member = self.running.device, self.members[0]
        if member.held is not None:
            return member.held if device == "auto" else member.held.to(device)
        place = HOST if device == "auto" else arrays.parse_device(device)
        arrays.prefer_tensors(place)
        mapped = cached(member)
        episodes = mapped or member.read_whole(place, finite)
        episodes._layout, episodes._summing = self.schema(), self._asked.summing
        episodes._fps = self._asked.fps
        if episodes._rates:
            episodes._layout = replace(self.schema(), fps=None, pooled_fps=episodes._rates)
        self._count()
        return episodes if mapped is None or device == "auto" else episodes.to(device)

    @cached_property
    def _division(self) -> _core.Division:
        """Reads the smallest sources while they fit the budget, and surveys the rest."""
        engine, running = self.engine, self.running
        device = engine.device(running.device)
        if not engine.is_local and not self.can_be_read_again:
            what = "streams" if self.has_only_files else "episodes in memory"
            remedy = f"give {setting('engine', 'local')}"
            raise ValueError(f"this engine reads files, and not {what}: {remedy}")
        parts = engine.workers(device != HOST) * engine.shards_per_worker
        is_resumable, shared_in = running.resume is not None, None if engine.is_local else parts
        division = _core.Division(self.budget, device, is_resumable, shared_in)
        for files in sorted(self._files, key=lambda files: files.size):
            with arising_in(files.name):
                files.held = cached(files)
                if files.held is None:
                    files.hold(division)
        held = [member.held for member in self.members if member.held is not None]
        if running.device == "auto" and len(held) == len(self.members):
            largest = max(held, key=lambda episodes: episodes.num_frames)
            division.device = _auto_device(largest, self._asked.horizon)
        self._count()
        return division

    def shards(self, planned: Planned | None = None) -> Shards:
        """The episodes in shards that fit the `memory`. Unless `planned`, the last serve again."""
        if self._shards is None or planned is not None:
            self._shards = None  # So that two temporary files are never on the disk.
            self._shards = shards_of(self.members, self._division, self.engine, planned)
        return self._shards

    def first_episodes(self, frames: int) -> list[Episodes]:
        """For each source, its first whole episodes, with at least so many frames if it has them.

        A source that is held in memory is given whole.
        """
        found, _ = [], self._division  # It decides which are held.
        for member in self.members:
            with arising_in(member.name):
                found.append(member.first_episodes(frames) if member.held is None else member.held)
        return found

    def _count(self) -> None:
        """Adds up what the sources have read, in the summary."""
        each = [member.summary for member in self.members]
        for name in vars(self.summary).keys() - {"skipped", "skipped_episodes"}:
            setattr(self.summary, name, sum(getattr(own, name) for own in each))
        self.summary.skipped = {name: why for own in each for name, why in own.skipped.items()}
        self.summary.skipped_episodes = [bad for own in each for bad in own.skipped_episodes]
        for name, reason in self.summary.skipped.items():
            if name not in self._logged:
                self._logged.add(name)
                logger.warning("left out %s", reason)

    def side_columns(self) -> tuple[Column, ...]:
        """The other numeric columns that can be summarized. The log says why the rest cannot."""
        each = []
        for member in self.members:
            with arising_in(member.name):
                shapes = member.side_shapes() if isinstance(member, Files) else {}
            each.append((member.name, shapes))
        kept: list[Column] = []
        for name, shape in usable(each).items():
            try:
                kept += self.of_columns([Column(name, shape)]).schema().actions
            except _core.DataError as error:  # Some of the datasets give it other joints.
                logger.info("left out column '%s': %s", name, error)
        return tuple(kept)

    def of_columns(self, columns: Sequence[Column]) -> "Dataset":
        """The same frames, with some of the `side_columns` as their actions, as they are stored."""
        self._shards = None  # It lets go of its episodes, so that both are not in memory together.
        vars(self).pop("_division", None)
        other, like = copy.copy(self), Layout(tuple(columns))
        vars(other).pop("options", None)
        other._asked = Options([c.name for c in columns], ()).taking(self._asked, ("fps", "accept"))
        other.reading, other.members = replace(self.reading, prepare=None, starts=None), []
        for files in self._files:
            files.held = None
            other.members.append(own := files.of_columns(columns, other._asked, like))
            like = merged(like, own.layout)
        other._describe()
        return other

    def owner_of(self, folder: Path) -> str | None:
        """The name of the mixture's source that has this as its own meta folder, if any."""
        for files in self._files if self._mixture else ():
            for corpus in files.found.owners:
                root = corpus._folder if isinstance(corpus, LeRobotCorpus) else None
                if root is not None and (root / "meta").resolve() == folder.resolve():
                    return files.name
        return None


def _auto_device(episodes: Episodes, horizon: int) -> int:
    """The episodes' own GPU, or for much work a GPU that this build runs on, or the CPU."""
    device = arrays.device_of(episodes.actions)
    values = episodes.num_frames * horizon * episodes.actions.shape[1]
    # Not the cached answer: a forked child may have lost the GPU that its parent had.
    if device != HOST or values < _VALUES_WORTH_A_GPU or not _core.backends().cuda_devices:
        return device
    try:
        return arrays.parse_device("cuda")
    except _core.CudaError as error:
        logger.info("%s; running on the CPU", error)
        return HOST
