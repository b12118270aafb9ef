"""A first look at a dataset. host/inspect has the rules; this module reads, and lays out."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from typing_extensions import Unpack

from stepform import _core
from stepform._arguments import ROLES, ColumnNames, Location
from stepform._dataset import Dataset, RunOptions, progress_bar, refuse_mixture
from stepform._jobs.figures import plot_file
from stepform._layout import Layout
from stepform._messages import escaped, option, shell_command, table
from stepform._options import Options
from stepform._recipe import Recipe
from stepform._rules.values import data_names
from stepform._system.json_files import Json

_Result = TypeVar("_Result")
_MOST_SHOWN = 30


@dataclass
class InspectReport:
    """What `inspect` found. `str()` gives the text of `stepform inspect`, `to_dict()` its JSON.

    `recipe.fit(source, **reading)` does what `command` does. That is None if no episode is usable.
    """

    columns: dict[str, list[str]]
    fps: list[float]
    num_episodes: int
    num_frames: int
    lengths: dict[str, int]
    idle_frames: int
    actions: list[Json]
    state: list[Json]
    episodes: list[Json]
    problems: list[str]
    recipe: Recipe
    reading: Json
    command: str | None = None

    def to_dict(self) -> Json:
        return {name: v for name, v in vars(self).items() if name not in ("recipe", "reading")}

    def __str__(self) -> str:
        rate = " and ".join(f"{rate:g}" for rate in self.fps) or "an unknown number of"
        lines = [
            f"{self.num_episodes:,} episodes, {self.num_frames:,} frames, at {rate} fps",
            "lengths: " + ", ".join(f"{name} {n:,}" for name, n in self.lengths.items()),
            f"idle frames, where the action rests: {self.idle_frames / self.num_frames:.1%}",
            *(f"{kind}: {', '.join(names)}" for kind, names in self.columns.items() if names),
        ]
        if not self.state and self.columns["others"]:
            lines.append(f"No state was read. If another column is one, give {option('state')}.")
        for role in (role for role in ROLES if vars(self)[role]):
            rows = [[role, "min", "max"], *map(_row, vars(self)[role])]
            notes = ["", *(own["notes"] for own in vars(self)[role])]
            lines += ["", *map(str.rstrip, map("{}  {}".format, table(rows), notes))]
        lines += ["", f"Episodes that are unlike the rest: {len(self.episodes) or 'none'}"]
        for own in self.episodes[:_MOST_SHOWN]:
            place = f"dataset {own['dataset']}, " if "dataset" in own else ""
            lines += [f"  {place}episode {own['episode']}: {why}" for why in own["reasons"]]
        if len(self.episodes) > _MOST_SHOWN:
            lines.append(f"  and more; {option('json', 'to_dict()')} lists them all")
        if self.problems:
            lines += ["", "Other commands refuse this data, unless they are told as below:"]
            lines += [f"  {problem}" for problem in self.problems[:_MOST_SHOWN]]
        if self.command and self.recipe._options.fps:
            lost = "Resampling loses increments, such as a mouse's motion"
            lines += ["", f"{lost}, unless you give their columns as {option('summed')}."]
        if self.command is None:
            lines += ["", f"Every episode has NaN or infinity: mend them in {option('prepare')}."]
        else:
            lines += ["", "To start from:", f"  {self.command}"]
        return "\n".join(map(escaped, lines))

    def _command(self, sources: Iterable[str], functions: Mapping[str, object]) -> str:
        usual = Options().values
        advice = {n: v for n, v in self.recipe._options.values.items() if v != usual[n]}
        settings = {**advice, **self.reading, **functions, "output": "assets"}
        return shell_command("stats", sources, settings)


def _row(own: Json) -> list[str]:
    name = f"{own['dimension']} {own['name']}" if own["name"] else str(own["dimension"])
    return [name, *("-" if own[end] is None else f"{own[end]:.4g}" for end in ("min", "max"))]


def inspect(
    source: object,
    *,
    actions: ColumnNames = None,
    state: ColumnNames = None,
    plot: Location | None = None,
    **options: Unpack[RunOptions],
) -> InspectReport:
    """Describe a source, mark its odd episodes, and suggest a recipe: `stepform inspect`.

    It reads once, within `memory`, on the CPU, and also takes data that other calls refuse. The
    options are those of `read_episodes`. `plot` names a picture of the episodes to draw.
    """
    refuse_mixture(source, "inspect each of the mixture's sources, or pool them as a plain list")
    if options.get("engine", "local") != "local" or options.get("resume") is not None:
        raise ValueError("inspect runs in this process, and cannot be resumed")
    file, asked = plot_file(plot), Options(actions, state).accepting(options.pop("accept", None))
    given: Json = {**options, "device": "cpu"}
    if given.get("episodes") is not None:
        given["episodes"] = [*given["episodes"]]  # They may be needed again.
    problems: list[str] = []
    dataset, found = _overruling(source, asked, given, problems, _scan)

    marked = [
        {"episode": episode, "reasons": reasons} | ({"dataset": place} if found["pools"] else {})
        for place, episode, reasons, *_ in found["marked"]
    ]
    for why in dataset.summary.skipped.values():
        problems += [f"left out {why}"] * all(why not in problem for problem in problems)
    for _, episode, why in dataset.summary.skipped_episodes:
        marked.append({"episode": episode, "reasons": [f"left out: {why}"]})
    reading = {"skip_bad": True} if dataset.reading.skip_bad else {}
    reading |= (choice := _leaving_out(found)) or {}
    advice = Options.of(found["advice"]).taking(asked, ROLES)
    if len(rates := found["rates"]) > 1 and rates[-1] > _core.SAME_RATE * rates[0]:
        advice = advice.changed(fps=round(rates[0], 2))
    causes = dataset.options.accept
    if (
        "episodes" in reading or rates[1:]
    ) and dataset.can_be_read_again:  # These may be refused anew.
        tried = advice.accepting(causes), given | reading, problems
        causes = _overruling(source, *tried, Dataset.schema)[0].options.accept
    advice = advice.changed(accept={*causes} - {"not_finite"})

    columns = {role: [c.name for c in dataset.schema().columns(role)] for role in ROLES}
    read, lengths = columns["actions"] + columns["state"], found["lengths"]
    report = InspectReport(
        columns | {"others": [name for name in dataset.schema().available if name not in read]},
        rates,
        len(lengths),
        int(lengths.sum()),
        {name: int(getattr(np, name)(lengths)) for name in ("min", "median", "max")},
        **{name: found[name] for name in ("idle_frames", *ROLES)},
        episodes=sorted(marked, key=lambda own: (own.get("dataset", 0), own["episode"])),
        problems=problems,
        recipe=Recipe._of(advice, None),
        reading={n: v for n, v in vars(dataset.reading).items() if v} | reading,
    )
    each = source if isinstance(source, list | tuple) else [source]
    paths = [os.fsdecode(own) if isinstance(own, str | os.PathLike) else "DATA" for own in each]
    if choice is not None:
        report.command = report._command(paths, dataset.reading.function_names)
    if file is not None:
        from stepform._jobs.inspection_plot import draw

        draw(dataset, found, file)
    return report


def _overruling(
    source: object, asked: Options, given: Json, noted: list[str], job: Callable[[Dataset], _Result]
) -> tuple[Dataset, _Result]:
    """Runs the job, and after a refusal again, with its cause accepted or bad files left out."""
    asked, first = asked.accepting("not_finite"), None
    items = source if isinstance(source, list | tuple) else [source]
    has_stream = any(hasattr(item, "__arrow_c_stream__") for item in items)
    while True:
        dataset = None
        try:
            return (dataset := Dataset(source, asked, given)), job(dataset)
        except _core.DataError as error:
            if has_stream or (dataset is not None and not dataset.can_be_read_again):
                raise
            if error.cause and error.cause not in asked.accept:
                asked = asked.accepting(error.cause)
            elif given.get("skip_bad"):
                raise (first or error) from None
            else:
                given, first = given | {"skip_bad": True}, error
            noted.append(str(error))


def _scan(dataset: Dataset) -> Json:
    layout = Layout() if dataset.is_prepared else dataset.schema()
    shards, rates = dataset.shards().on_host(), {*dataset.schema().rates}
    deltas = [d for g, span in layout.group_spans("actions") if not g.is_absolute for d in span]
    inspector, namesakes, pools = None, layout.namesakes(), False
    with progress_bar(dataset.progress, "Inspecting", shards.frames, " frames") as advance:
        for shard, episodes in shards.map(lambda _, episodes: episodes):
            if inspector is None:
                widths = episodes._widths
                own = [namesakes.get(d, -1) for d in range(widths[0])]
                inspector = _core.Inspector(widths, data_names(layout, widths), own, deltas)
            inspector.add(episodes)
            rates.update(episodes._rates)
            pools |= episodes.dataset_index is not None and bool(episodes.dataset_index.any())
            advance(shard.frames)
            del episodes  # So that two shards are never in memory.
    assert inspector is not None
    found = inspector.finish(min(rates, default=None))
    for role in ROLES:
        for d, name in enumerate(layout.labels(role, len(found[role]))):
            found[role][d] = {"dimension": d, "name": name * (name != str(d)), **found[role][d]}
    return found | {"pools": pools, "rates": sorted(rates)}


def _leaving_out(found: Json) -> Json | None:
    """The keywords that leave out the episodes that would spoil statistics. None if all would."""
    unfit = [(number, why) for _, number, why, _, is_fit in found["marked"] if not is_fit]
    with_nan = sum(any(text.startswith("NaN") for text in why) for _, why in unfit)
    kept = np.setdiff1d(found["episodes"], [number for number, _ in unfit])
    if len(unfit) > with_nan and kept.size and kept[0] >= 0:
        return {"episodes": kept.tolist()}
    return None if with_nan == len(found["episodes"]) else {"skip_bad": True} if with_nan else {}
