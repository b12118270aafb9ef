"""What a job reads: a weighted list of sources, which agree on their joints."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from stepform._arguments import FUNCTIONS, ROLES, Prepare, Starts, check_choice, spec_from
from stepform._arrays import arrays
from stepform._arrays.arrays import as_kind_of, to_numpy
from stepform._core import DataError
from stepform._dataset.cache import cached
from stepform._dataset.distributed import running_engine
from stepform._dataset.division import Division, budget_of, read_whole
from stepform._dataset.engines import Engine
from stepform._dataset.keywords import ENGINE_NAMES, ReadSpec, RunOptions, RunSpec
from stepform._dataset.ray import RayEngine
from stepform._dataset.resume import ResumeFolder, plan_name, recorded_plan
from stepform._dataset.shards import Member, Shards
from stepform._dataset.source import Source
from stepform._dataset.sources import discover, weighted
from stepform._episodes import Episodes, joined, resampled, summed_steps
from stepform._layout import Column, Layout, conformed, merged
from stepform._messages import accepted_causes, arising_in, logger, option, refuse
from stepform._options import Options
from stepform._record import UNKNOWN_FUNCTION, MixtureRecord
from stepform._system.urls import on_disk
from stepform.corpus import LeRobotCorpus, Summary

# Larger shards would not write a cache any faster.
_MEMORY_FOR_CACHING = 128 << 20


def engine_named(name: str) -> Engine:
    check_choice(name, "engine", ENGINE_NAMES)
    return {"local": Engine, "ray": RayEngine, "distributed": running_engine}[name]()


class Dataset:
    """The sources of a job, with their weights. Anything but a `Mixture` is one source of weight 1.

    `options` say which columns are read, and `keywords` are the `RunOptions`. The joints are put in
    the order of `like`, or else of the first source. `needs_state` reads a state though no option
    needs one. Each thing is read once, when it is first needed.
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
        self.budget = budget_of(self.running)
        given = cast(RunOptions, keywords)
        if self.running.cache is not None and self.running.engine != "local":
            raise ValueError("only the local engine reads a cache")
        self.summary = given.get("summary") or Summary()
        if accepted := accepted_causes(given.get("accept")):
            options = options.changed(accept=[*options.accept, *accepted])
        self._asked = options
        self._needs_state = needs_state or bool(options.delta_names) or options.needs_state
        self._mixture, sources = weighted(source)
        self._division: Division | None = None
        self._shards: Shards | None = None
        self._logged: set[str] = set()  # The files that were left out.
        self.members: list[Member] = []
        like_name = "the recipe" if like is not None else "the mixture"
        for number, (own, name, share) in enumerate(sources):
            if share > 0:
                self.members.append(member := Member(len(self.members), name, share))
                with arising_in(name):
                    reading = self.reading.of_source(number, len(sources))
                    self._open(member, own, reading, like, like_name)
                    if self._mixture is not None and (layout := member.layout):
                        like = layout if like is None else merged(like, layout)
        for member in self.members:
            with arising_in(member.name):
                # Only the names of all the sources tell where the state has a pose.
                paired = self.options if options.fps else options
                if member.files is not None:
                    member.files.paired = paired
                elif member.held is not None:
                    member.held = summed_steps(resampled(member.held, member.fps, paired), paired)

    def _open(
        self, member: Member, source: object, reading: ReadSpec, like: Layout | None, like_name: str
    ) -> None:
        if isinstance(source, Episodes):
            if given := [n for n, value in vars(reading).items() if value and n != "source_fps"]:
                raise TypeError(f"{', '.join(given)} can be given only with a source to read")
            member.fps = _rate_of(source, self._asked) or cast(float, reading.source_fps)
            name = member.name or "the Episodes object"
            member.held = _conformed_episodes(source, like, self._asked, name, like_name)
            return
        resume, cache = self.running.resume, self.running.cache
        plans = (cache, "*/plan.json") if resume is None else (resume, f"**/{plan_name(member)}")
        member.files = Source(
            discover(source, self.reading.split, self._asked.accept),
            self._asked,
            reading,
            self.engine,
            self.progress,
            self._needs_state,
            (like or Layout(), like_name),
            functools.partial(recorded_plan, *plans),
        )
        read = replace(self.reading, prepare=None, starts=None), self.function_names
        sizes = [file.size for file in member.files.sources.files]
        self.engine.agree(
            "what they read", (read, self._asked, self.running.memory, member.share, sizes)
        )

    @cached_property
    def engine(self) -> Engine:
        """Ray starts only once there is something to read."""
        return engine_named(self.running.engine)

    @property
    def progress(self) -> bool:
        return self.running.progress

    @property
    def functions(self) -> dict[str, Prepare | Starts]:
        """The `prepare` and `starts` that were given, by option."""
        return self.reading.functions

    @property
    def function_names(self) -> dict[str, str]:
        """The names of the `prepare` and `starts` that the episodes go through, or went through."""
        each = [
            self.reading.function_names
            if member.held is None
            else {"prepare": member.held._prepare_name, "starts": member.held._starts_name}
            for member in self.members
        ]
        names = {option: {own.get(option) for own in each} for option in FUNCTIONS}
        return {
            option: str(*found) if len(found) == 1 else UNKNOWN_FUNCTION
            for option, found in names.items()
            if found != {None}
        }

    @property
    def is_prepared(self) -> bool:
        """Whether `prepare` lies between the `schema` and the episodes."""
        return self.reading.prepare is not None or any(
            member.held and member.layout and member.held._prepare_name for member in self.members
        )

    @property
    def has_files(self) -> bool:
        return any(member.files for member in self.members)

    @property
    def has_several(self) -> bool:
        """Whether it mixes or pools datasets."""
        first, *others = self.members
        if first.files is not None:
            return bool(others) or len(first.files.sources.owners) > 1
        return bool(others) or getattr(first.held, "dataset_index", None) is not None

    @property
    def has_starts(self) -> bool:
        return "starts" in self.function_names

    @property
    def mixture(self) -> MixtureRecord | None:
        """What a recipe records of the weights. None for a single source."""
        if self._mixture is None:
            return None
        columns = tuple(dict.fromkeys(layout.names for layout in self.layouts.values()))
        return replace(self._mixture, columns=columns if len(columns) > 1 else ())

    def schema(self) -> Layout:
        """The first source's columns, with the joint names and rates that any source declares.

        It is empty for episodes that were given as arrays.
        """
        return self._schema

    @cached_property
    def _schema(self) -> Layout:
        return functools.reduce(merged, self.layouts.values()) if self.layouts else Layout()

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """The layout of each source that has one, by the source's name."""
        layouts, widths = {}, {}
        for member in self.members:
            with arising_in(member.name):
                if (layout := member.layout) is not None:
                    layouts[member.name] = layout
            if member.held is not None:
                widths[member.name] = member.held._widths
            elif layout is not None and not self.reading.prepare:  # Else the first pass tells.
                widths[member.name] = [layout.width("actions"), layout.width("state")]
        _check_widths(widths)
        return layouts

    @cached_property
    def options(self) -> Options:
        """The options with the columns that are read, and with a flag for each delta dimension.

        Columns that the sources call by different names stay unnamed.
        """
        columns = {}
        for role in ROLES if self.layouts else ():
            first, *others = {getattr(layout.names, role) for layout in self.layouts.values()}
            columns[role] = None if others else first
        return self.schema().paired(self._asked, self.is_prepared).changed(**columns)

    def read(self, finite: bool = False) -> Episodes:
        """All the episodes of the first source, on the job's device, whatever the budget.

        With `finite`, NaN and infinity are refused as they are read.
        """
        device, member = self.running.device, (self._division or self).members[0]
        if (episodes := member.held) is None:
            assert member.files is not None
            place = arrays.HOST if device == "auto" else arrays.parse_device(device)
            arrays.prefer_tensors(place)
            cached = self._cached(member).held
            episodes = cached or read_whole(member.files, place, finite)
            episodes._layout, episodes._summing = self.schema(), self._asked.summing
            episodes._fps = self._asked.fps
            if episodes._rates:
                episodes._layout = replace(self.schema(), fps=None, pooled_fps=episodes._rates)
            self._count()
            if cached is None:
                return episodes
        return episodes if device == "auto" else episodes.to(device)

    def _cached(self, member: Member) -> Member:
        """It holds its episodes as mapped files, if there is a `cache`."""
        if self.running.cache is None or member.files is None:
            return member
        running = RunSpec("cpu", self.running.memory or _MEMORY_FOR_CACHING)

        def shards() -> Shards:
            alone = [replace(member, place=0)]
            return Division(alone, 1, running, Engine(), may_hold=False).shards(None)

        held = cached(on_disk(self.running.cache), member, shards, self.progress)
        return replace(member, held=held)

    def shards(self, folder: ResumeFolder | None = None) -> Shards:
        """The episodes in shards that fit the `memory`.

        A resume `folder` keeps a division of its own. Without one, the last division serves again.
        """
        if self._shards is None or folder is not None:
            self._shards = None  # So that two temporary files are never on the disk.
            self._shards = self._divided().shards(folder)
        return self._shards

    def _divided(self) -> Division:
        if self._division is None:
            self.schema()  # It refuses sources that do not go together.
            members = [*map(self._cached, self.members)]
            self._division = Division(members, self._asked.horizon, self.running, self.engine)
            self._count()
        return self._division

    def first_episodes(self, frames: int) -> list[Episodes]:
        """For each source, its first whole episodes, with at least so many frames if it has them.

        A source that is held in memory is given whole.
        """
        found = []
        for member in self._divided().members:
            with arising_in(member.name):
                if member.streamed is not None:
                    found.append(joined([*member.streamed.first_parts(frames)]))
                elif member.held is not None:
                    found.append(member.held)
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
        """The other numeric columns that can be summarized: those that all sources have alike."""
        found: dict[str, dict[str, Column]] = {}
        for member in self.members:
            with arising_in(member.name):
                columns = () if member.files is None else member.files.side_columns()
            found[member.name] = {column.name: column for column in columns}
        kept = []
        for key in dict.fromkeys(key for own in found.values() for key in own):
            try:
                kept.append(_common_column(key, found, self._asked))
            except DataError as error:
                logger.info("left out column '%s': %s", key, error)
        return tuple(kept)

    def of_columns(self, columns: Sequence[Column]) -> "Dataset":
        """The same frames, with some of the `side_columns` as their actions, as they are stored."""
        self._division = self._shards = None  # So that the two are not in memory together.
        other = copy.copy(self)
        for name in ("layouts", "_schema", "options"):
            vars(other).pop(name, None)
        other._asked = Options([c.name for c in columns], ()).taking(self._asked, ("fps", "accept"))
        other.reading = replace(self.reading, prepare=None, starts=None)
        other.members = [
            replace(member, files=member.files and member.files.of_columns(columns))
            for member in self.members
        ]
        return other

    def owner_of(self, folder: Path) -> str | None:
        """The name of the mixture's source that has this as its own meta folder, if any."""
        for member in self.members if self._mixture else ():
            for corpus in member.files.sources.owners if member.files else ():
                root = corpus._folder if isinstance(corpus, LeRobotCorpus) else None
                if root is not None and (root / "meta").resolve() == folder.resolve():
                    return member.name
        return None


def _rate_of(episodes: Episodes, options: Options) -> float | None:
    rate = episodes._fps or (episodes._layout or Layout()).fps
    probe = episodes._probes.get("prepare")
    return None if options.fps not in (None, rate) and probe and probe.changes_rate else rate


def _conformed_episodes(
    episodes: Episodes, like: Layout | None, options: Options, name: str, like_name: str
) -> Episodes:
    """Episodes that were read from files, with their joints in the order of `like`.

    They keep their layout only if it has the columns that the options name.
    """
    if (layout := episodes._layout) is None:
        return episodes
    episodes, was_prepared = copy.copy(episodes), episodes._prepare_name is not None
    if not was_prepared and episodes._widths != [*map(layout.width, ROLES)]:
        episodes._layout = None  # Their arrays have been replaced.
        return episodes
    layout = layout.at_rate(options.fps)
    layout, orders = conformed(layout, like or layout, options, name, like_name)
    if orders and was_prepared:
        problem = f"{name} was prepared with its joints in another order than {like_name} has"
        remedy = f"give its files in its place, with {option('prepare')}"
        refuse("other_joints", f"{problem}: {remedy}", options.accept)
        orders = {}
    for role, order in orders.items():
        values = getattr(episodes, role)
        if role == "actions" and episodes._summing:
            moved = {place for place, stored in enumerate(order) if stored in episodes._summing[0]}
            episodes._summing = moved, *episodes._summing[1:]
        setattr(episodes, role, as_kind_of(np.take(to_numpy(values), order, axis=1), values))
    is_as_named = all(getattr(options, r) in (None, getattr(layout.names, r)) for r in ROLES)
    episodes._layout = layout if is_as_named else None
    return episodes


def _common_column(key: str, sources: dict[str, dict[str, Column]], options: Options) -> Column:
    """The column of this name, which every source must have with the same shape and joints."""
    like = Layout((next(own[key] for own in sources.values() if key in own),))
    for name, own in sources.items():
        if key not in own or own[key].shape != like.actions[0].shape:
            raise DataError(f"{name} has no such column of shape {list(like.actions[0].shape)}")
        layout, _ = conformed(Layout((own[key],)), like, options, name, "the mixture")
        like = merged(like, layout)
    return like.actions[0]


def _check_widths(widths: dict[str, list[int]]) -> None:
    def describe(name: str) -> str:
        actions, state = widths[name]
        return f"actions of width {actions} and " + (
            f"a state of width {state}" if state else "no state"
        )

    first = next(iter(widths), "")
    for name in widths:
        if widths[name] != widths[first]:
            raise DataError(
                f"{name} has {describe(name)}, but {first} has {describe(first)}. A mixture pools "
                f"its sources dimension by dimension: make them agree with {option('prepare')}, "
                f"{option('actions')} or {option('state')}, or give each its own statistics"
            )
