"""Exact statistics of a source's chunks, with a record of how they were made."""

import dataclasses
from collections.abc import Sequence

from typing_extensions import Unpack

from stepform import tracing
from stepform._arguments import Booleans, ColumnNames, Edge, Format, Integers, Location
from stepform._dataset import Dataset, FrameOptions, Mixture, RunOptions, Shard, exact_stats
from stepform._dataset.keywords import CHECKPOINT_SECONDS, EngineName
from stepform._episodes import Episodes
from stepform._jobs import rules
from stepform._layout import Column, Layout
from stepform._options import CHUNK_OPTIONS, Options
from stepform._record import Record
from stepform._relative import Relative
from stepform._rules.ranges import with_rare_ranges
from stepform._stats import NormStats, Origin, StatsByKey


def compute_stats(
    source_or_episodes: object,
    *,
    horizon: int = 1,
    first_step: int = 0,
    stride: int = 1,
    state_steps: Integers | None = None,
    delta: Booleans | Sequence[str] | None = None,
    state_index: Integers | None = None,
    relative: Relative = (),
    hold_window: int = 1,
    edge: Edge = "repeat",
    quantiles: Sequence[float] = (0.01, 0.99),
    device: object = "auto",
    memory: int | str | None = None,
    engine: EngineName = "local",
    resume: Location | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    progress: bool = False,
    actions: ColumnNames = None,
    state: ColumnNames = None,
    **read_options: Unpack[FrameOptions],
) -> dict[str, NormStats]:
    """Exact count, mean, std, min, max and quantiles of the "actions", and of the "state" if any.

    The actions' statistics are those of every frame's chunk, pooled and per timestamp. `edge` says
    what counts where a chunk runs past its episode: "repeat" all of it, "drop" none of it, "mask"
    the steps inside. The state's are those of single frames, whatever `state_steps` is. In a
    `Mixture` each source counts by its weight.

    `read_options` are those of `read_episodes`. Files that take more than `memory` (4 GiB) are read
    in several passes. `engine="ray"` spreads the work over Ray, and a `resume` folder lets a killed
    run go on. None of those changes the result.
    """
    given = {name: value for name, value in locals().items() if name != "quantiles"}
    options = {name: v for name, v in given.items() if name in RunOptions.__annotations__}
    each = (
        source_or_episodes.sources
        if isinstance(source_or_episodes, Mixture)
        else [source_or_episodes]
    )
    if all(isinstance(own, Episodes) for own in each) and (actions, state) != (None, None):
        raise TypeError("actions and state can be given only with a source to read")
    with tracing.span("stepform.compute_stats", horizon=horizon, engine=engine):
        dataset = Dataset(source_or_episodes, Options.of(given), options | dict(read_options))
        stats = chunk_stats(dataset, dataset.options.chunk, quantiles)
        return StatsByKey.of(stats, Origin(record=record_of(dataset, dataset.options, stats)))


def chunk_stats(
    dataset: Dataset, chunk: Options, quantiles: Sequence[float], part: str = ""
) -> dict[str, NormStats]:
    """Exact statistics by role, of data that meets the rules. The actions' remember their chunk."""
    rules.check_metadata(dataset, chunk)
    stats = exact_stats(dataset, chunk, quantiles, part)
    stats["actions"]._chunk = chunk.counted().to_plain(CHUNK_OPTIONS)
    rules.check_values(dataset, chunk, stats)
    return stats


def fitted_stats(
    dataset: Dataset, options: Options, quantiles: Sequence[float], part: str = ""
) -> dict[str, NormStats]:
    """The statistics to train with: exact, but for the range of a cell that is rarely used."""
    rules.check_chunk_size(options)
    return with_rare_ranges(chunk_stats(dataset, options.chunk, quantiles, part), options)


def _num_starts(_: Shard, episodes: Episodes) -> int:
    return episodes.num_starts


def record_of(
    dataset: Dataset, job: Options, stats: dict[str, NormStats], format: Format = "openpi"
) -> Record:
    """What a recipe records of the data that these statistics were counted over."""
    widths = {"state": 0} | {role: value.mean.size for role, value in stats.items()}
    if "state" in stats:
        frames = stats["state"].count[0]
    elif job.edge == "repeat" or job.steps == range(1):
        frames = stats["actions"].per_timestamp_count[0]
    elif dataset.summary.frames and not dataset.function_names:
        frames = dataset.summary.frames
    else:
        frames = sum(count for _, count in dataset.shards().map(_num_starts))
    layout = dataset.schema() if dataset.schema().actions else named_layout(job, widths)
    record = Record(job, layout, widths, int(frames), format=format, mixture=dataset.mixture)
    return with_functions(record, dataset)


def with_functions(record: Record, dataset: Dataset) -> Record:
    """The record, with the dataset's `prepare` and `starts`: their names, and what they give."""
    probes = rules.probes_of(dataset, rules.stored_widths(record))
    return dataclasses.replace(
        record,
        functions=dataset.function_names,
        function_outputs=rules.function_outputs(probes),
        prepare_changes_values=any(probe.changes_values for probe in probes.get("prepare", ())),
    )


def named_layout(job: Options, widths: dict[str, int]) -> Layout:
    """The layout of arrays, if the options name one column for each of them. Else it is empty."""
    widths = widths | {"actions": widths["actions"] - job.added_width}
    columns = []
    for role, names in vars(job.columns).items():
        if widths[role] and len(names or ()) != 1:
            return Layout()
        columns.append((Column(names[0], (widths[role],)),) if widths[role] else ())
    return Layout(columns[0], columns[1])
