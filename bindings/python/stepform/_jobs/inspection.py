"""A first look at a dataset. This module reads; host/inspect judges, and words it."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from typing_extensions import Unpack

from stepform import _core
from stepform._arguments import ROLES, ColumnNames, Location
from stepform._dataset import Dataset, RunOptions, progress_bar, refuse_mixture
from stepform._jobs import plots
from stepform._messages import shell_command
from stepform._options import Options
from stepform._recipe import Recipe
from stepform._system.json_files import Json

_Result = TypeVar("_Result")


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
    _text: str = field(repr=False)
    command: str | None = None

    def to_dict(self) -> Json:
        return {n: v for n, v in vars(self).items() if n not in ("recipe", "reading", "_text")}

    def __str__(self) -> str:
        advice = _core.advice_text(self.problems, bool(self.recipe._options.fps), self.command)
        return f"{self._text}\n{advice}"

    def _command(self, sources: Iterable[str], functions: Mapping[str, object]) -> str:
        usual = Options().values
        advice = {n: v for n, v in self.recipe._options.values.items() if v != usual[n]}
        settings = {**advice, **self.reading, **functions, "output": "assets"}
        return shell_command("stats", sources, settings)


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
    file = plots.plot_file(plot)
    asked = Options(actions, state).accepting(options.pop("accept", None))
    given: Json = {**options, "device": "cpu"}
    if given.get("episodes") is not None:
        given["episodes"] = [*given["episodes"]]  # They may be needed again.
    problems: list[str] = []
    dataset, (found, pools, rates) = _overruling(source, asked, given, problems, _scan)
    for why in dataset.summary.skipped.values():
        problems += [f"left out {why}"] * all(why not in problem for problem in problems)

    reading = {"skip_bad": True} if dataset.reading.skip_bad else {}
    reading |= (choice := found.leaving_out()) or {}
    advice, causes = found.advice.taking(asked, ROLES), dataset.options.accept
    if rates[1:] and rates[-1] > _core.SAME_RATE * rates[0]:
        advice = advice.changed(fps=round(rates[0], 2))
    if ("episodes" in reading or rates[1:]) and dataset.can_be_read_again:
        # With these options, it may be refused anew.
        tried = advice.accepting(causes), given | reading, problems
        causes = _overruling(source, *tried, Dataset.schema)[0].options.accept
    recipe = Recipe._of(advice.changed(accept={*causes} - {"not_finite"}), None)
    reading = {name: value for name, value in vars(dataset.reading).items() if value} | reading

    left_out = dataset.summary.skipped_episodes
    fields, text = found.report(dataset.schema(), dataset.is_prepared, pools, rates, left_out)
    report = InspectReport(**fields, problems=problems, recipe=recipe, reading=reading, _text=text)
    each = source if isinstance(source, list | tuple) else [source]
    paths = [os.fsdecode(own) if isinstance(own, str | os.PathLike) else "DATA" for own in each]
    if choice is not None:
        report.command = report._command(paths, dataset.reading.function_names)
    if file is not None:
        sketch = _core.Sketch(found, _core.Layout() if dataset.is_prepared else dataset.schema())
        list(dataset.shards().on_host().map(lambda _, episodes: sketch.add(episodes)))
        plots.draw_inspection(sketch, file)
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


def _scan(dataset: Dataset) -> tuple[_core.Inspection, bool, list[float]]:
    """Also whether it pools datasets, and its rates."""
    layout = _core.Layout() if dataset.is_prepared else dataset.schema()
    shards, rates = dataset.shards().on_host(), {*dataset.schema().rates}
    inspector, pools = None, False
    with progress_bar(dataset.progress, "Inspecting", shards.frames, " frames") as advance:
        for shard, episodes in shards.map(lambda _, episodes: episodes):
            inspector = inspector or _core.Inspector(layout, *episodes._widths)
            inspector.add(episodes)
            rates.update(episodes._rates)
            pools |= episodes.dataset_index is not None and bool(episodes.dataset_index.any())
            advance(shard.frames)
            del episodes  # So that two shards are never in memory.
    assert inspector is not None
    return inspector.finish(min(rates, default=None)), pools, sorted(rates)
