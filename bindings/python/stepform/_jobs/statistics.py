"""Exact statistics of a dataset, by role and by column, with a record of how they were made."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Unpack

from stepform import _core, _stats, tracing
from stepform._arguments import ROLES, Booleans, ColumnNames, Edge, Format, Integers, Location, Role
from stepform._arrays.arrays import HOST, to_numpy
from stepform._chunker import Chunker
from stepform._core import named_layout, pooled_rows
from stepform._dataset import Dataset, Mixture, RunOptions, collective
from stepform._dataset.keywords import CHECKPOINT_SECONDS, EngineName, FrameOptions
from stepform._dataset.passes import exact_stats
from stepform._episodes import Episodes
from stepform._formats import FILE_FORMATS, matching, save
from stepform._jobs import rules
from stepform._messages import option
from stepform._options import STATE_PARTS, USUAL_QUANTILES, Options, Relative, Spans
from stepform._record import Record
from stepform._rules import Rules, with_rare_ranges
from stepform._stats import NormStats, Origin, Part, RoleStats, StatsByKey


@collective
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
    state_delta: Booleans | None = None,
    state_relative: Relative = (),
    state_sincos: Spans | None = None,
    hold_window: int = 1,
    fps: float | None = None,
    interpolate: Booleans | None = None,
    state_interpolate: Booleans | None = None,
    summed: Booleans | None = None,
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
    the steps inside. The state's are those of single frames, or with `state_delta` or
    `state_relative` of all rows of the history. In a `Mixture` each source counts by its weight.

    `read_options` are those of `read_episodes`. Files that take more than `memory` (4 GiB) are read
    in several passes. `engine="ray"` spreads the work over Ray, and a `resume` folder lets a killed
    run go on. None of those changes the result.
    """
    given = {name: value for name, value in locals().items() if name != "quantiles"}
    options = {name: v for name, v in given.items() if name in RunOptions.__annotations__}
    source = source_or_episodes
    each = source.sources if isinstance(source, Mixture) else [source]
    if all(isinstance(own, Episodes) for own in each) and (actions, state) != (None, None):
        raise TypeError("actions and state can be given only with a source to read")
    with tracing.span("stepform.compute_stats", horizon=horizon, engine=engine):
        dataset = Dataset(source, Options.of(given | {"mode": None}), options | dict(read_options))
        stats = chunk_stats(dataset, dataset.options.chunk, quantiles)
        origin = Origin(record=record_of(dataset, dataset.options, stats))
        return StatsByKey.of(stats, origin).with_joints()


def chunk_stats(
    dataset: Dataset, chunk: Options, quantiles: Sequence[float], part: str = ""
) -> dict[str, NormStats]:
    """Exact statistics by role, of data that meets the rules. The actions' remember their chunk."""
    rules.check_metadata(dataset, chunk)
    own = rules.value_rules(dataset, Rules(chunk, needs_finite=False))
    stats = exact_stats(
        dataset, chunk, quantiles, part, check=own.check_shard if own.apply else None
    )
    _stats.remember(stats["actions"], chunk)
    rules.check_values(dataset, own, stats)
    return stats


def fitted_stats(
    dataset: Dataset, options: Options, quantiles: Sequence[float], part: str = ""
) -> dict[str, NormStats]:
    """The statistics to train with: exact, but for the range of a cell that is rarely used."""
    _core.check_chunk_size(options)
    exact = chunk_stats(dataset, options.chunk, quantiles, part)
    for role in (role for role in ROLES if role in exact):
        _core.check_fit(_stats.native_fields(exact[role]), options, role)
    return {r: with_rare_ranges(exact[r], r, options, options) for r in ROLES if r in exact}


def record_of(dataset: Dataset, options: Options, stats: dict[str, NormStats]) -> Record:
    """What a recipe records of the data that these statistics were counted over."""
    widths = {"state": 0} | {role: value.mean.size for role, value in stats.items()}
    options.check_places(widths)
    if "state" in stats:
        frames = stats["state"].count[0] // max(len(options.counted().history), 1)
    elif options.edge == "repeat" or options.steps == range(1):
        frames = stats["actions"].per_timestamp_count[0]
    elif dataset.summary.frames and not dataset.function_names and not options.fps:
        frames = dataset.summary.frames
    else:
        frames = sum(count for _, count in dataset.shards().map(lambda _, own: own.num_starts))
    layout = dataset.schema() if dataset.schema().actions else named_layout(options, widths)
    record = Record(options, layout, widths, int(frames), mixture=dataset.mixture)
    return with_functions(record, dataset)


def with_functions(record: Record, dataset: Dataset) -> Record:
    """The record, with the dataset's `prepare` and `starts`: their names, and what they give."""
    probes = rules.probes_of(dataset, record)
    return replace(
        record,
        functions=dataset.function_names,
        function_outputs=rules.function_outputs(probes),
        prepare_changes_values=any(probe.changes_values for probe in probes.get("prepare", ())),
        prepare_changes_rate=any(probe.changes_rate for probe in probes.get("prepare", ())),
    )


@dataclass(frozen=True)
class Selection:
    """Turns `rows` of a role's dimensions into actions. None is all of them, as one row.

    Each row gives a copy of every episode, so the statistics pool the rows, as trainers do for a
    matrix column. No pose or angle may lie in them.
    """

    role: Role
    rows: tuple[Sequence[int], ...] | None
    of_chunk: Options

    @property
    def chunk(self) -> Options:
        """The chunk that gives, of the selected episodes, the values that `of_chunk` gave."""
        if self.role == "state":
            return Options()
        if self.rows is None:
            return self.of_chunk
        places = range(len(self.rows[0]) if self.of_chunk.pairs else 0)
        return replace(self.of_chunk, relative=(), summed=None).with_pairs({p: p for p in places})

    def __call__(self, episodes: Episodes) -> Episodes:
        values = episodes.actions if self.role == "actions" else episodes.state
        starts = episodes.starts
        if self.rows is None and self.role == "actions":
            return episodes
        if self.rows is None and self.of_chunk.changes_state:
            cut = Chunker._of(episodes._on(HOST), self.of_chunk.single_frames())
            states = to_numpy(cut(episodes.start_rows())["state"])
            return Episodes(states.reshape(-1, states.shape[-1]))
        if self.rows is None:
            return Episodes(values, None, episodes.offsets, starts=starts)
        arrays = pooled_rows(episodes._on(HOST), self.role, self.rows, self.of_chunk)
        numbers = np.tile(episodes.episode_index, len(self.rows))
        starts = None if starts is None else np.tile(starts, len(self.rows))
        return Episodes(*arrays, episode_index=numbers, starts=starts)


def recipe_stats(dataset: Dataset, earlier: StatsByKey, format: Format) -> RoleStats:
    """The statistics that `fit` gives, with what it takes to save them in any format that suits."""
    options, layout = dataset.options, dataset.schema()
    quantiles = sorted({*USUAL_QUANTILES, *options.all_quantiles})  # Every tool wants those.
    stats = by_role(dataset, earlier, quantiles, format)
    record = stats.record
    for_files: dict[str, dict[str, NormStats]] = {}
    is_resized = any(record.widths[r] != record.model_layout.width(r) for r in ROLES)
    if not layout.actions or is_resized or options.changes_state:
        return stats
    if any(len(column.shape) > 1 for column in layout.actions + layout.state):
        columns = by_column(dataset, record, stats, quantiles)
        for_files |= {form.name: columns for form in FILE_FORMATS.values() if form.is_by_column}
    if layout.groups and (options.changes_actions or options.steps != range(1)):
        single = options.unchunked()
        frames = fitted_stats(dataset, single, quantiles, "frames")
        record = record_of(dataset, single, frames)
        columns = by_column(dataset, record, frames, quantiles, "frames")
        for_files |= {form.name: columns for form in FILE_FORMATS.values() if form.has_groups}
    return stats.changed(for_files=for_files)


def by_role(
    dataset: Dataset, earlier: StatsByKey, quantiles: Sequence[float], format: Format = "openpi"
) -> RoleStats:
    """A recipe's statistics. Each dimension is counted over the same values as in `earlier` ones.

    A trainer may count absolute actions frame by frame, beside relative ones by chunk.
    """
    options = dataset.options
    counted = {"chunks": options, "frames": options.unchunked()}

    @functools.cache
    def exact(counts: str) -> dict[str, NormStats]:
        folder = "frames" if counts == "frames" else ""
        return fitted_stats(dataset, counted[counts], quantiles, folder)

    def again(role: Role, part: Part) -> Part:
        if part.rows is None:
            stats = exact(part.counts)[role]
        elif len(part.rows) == 1:
            stats = _stats.of_dimensions(exact(part.counts)[role], part.rows[0])
        else:
            selection = Selection(role, part.rows, counted[part.counts].chunk)
            stats = _of_pooled_rows(dataset, selection, quantiles, "rows")
        if part.counts == "frames":
            stats = _stats.only_pooled(stats)
        return replace(part, stats=_stats.only_per_timestamp(stats) if part.is_relative else stats)

    if isinstance(earlier, RoleStats) and _is_counted_apart(earlier, options):
        then, counts = earlier.record, earlier.origin.parts["actions"][0].counts
        record = record_of(dataset, counted[counts], exact(counts))
        if record.widths == then.widths:
            parts = {r: [again(r, p) for p in some] for r, some in earlier.origin.parts.items()}
            record = replace(
                record, options=options, embodiment=then.embodiment, is_of_frames=then.is_of_frames
            )
            return matching.of_parts(Origin(record=record, parts=parts))
    if FILE_FORMATS[format].has_groups and _core.can_be_counted_apart(options):
        record = record_of(dataset, counted["frames"], exact("frames"))
        parts = {
            r: [again(r, p) for p in some]
            for r, some in matching.parts_counted_apart(record, options)
        }
        record = replace(record, options=options, is_of_frames=not options.changes_actions)
        return matching.of_parts(Origin(record=record, parts=parts))
    return RoleStats.fitted(exact("chunks"), record_of(dataset, options, exact("chunks")))


def _is_counted_apart(earlier: RoleStats, options: Options) -> bool:
    """Whether some of them are not simply of every chunk, and these options mean the same parts."""
    parts = [part for some in earlier.origin.parts.values() for part in some]
    changed = {*options.differences(earlier.record.options)}
    if changed & {*ROLES, *STATE_PARTS, "delta", "relative", "per_timestamp"}:
        return False
    return any(p.counts == "frames" or p.is_relative or len(p.rows or ()) > 1 for p in parts)


def by_column(
    dataset: Dataset,
    record: Record,
    exact: Mapping[str, NormStats],
    quantiles: Sequence[float],
    part: str = "matrix",
) -> dict[str, NormStats]:
    """Each column's pooled fields. Trainers pool a matrix's rows, which takes a pass."""
    stats: dict[str, NormStats] = {}
    for role in (role for role in ROLES if record.layout.columns(role)):
        if role not in exact:
            raise ValueError(f"{option('prepare')} dropped the state, whose column has a key")
        sliced = save.sliced_by_column(exact[role], role, record)
        for column, span in record.model_layout.column_spans(role):
            if column.name not in sliced:
                row = column.shape[-1]
                rows = tuple(span[first : first + row] for first in range(0, len(span), row))
                selection = Selection(role, rows, record.options.chunk)
                pooled = _of_pooled_rows(dataset, selection, quantiles, part)
                sliced[column.name] = _stats.only_pooled(pooled)
            stats.setdefault(column.name, sliced[column.name])
    return stats


def _of_pooled_rows(
    dataset: Dataset, selection: Selection, quantiles: Sequence[float], part: str
) -> NormStats:
    assert selection.rows is not None
    folder = f"{part}-{selection.role}-{selection.rows[0][0]}"
    exact = exact_stats(dataset, selection.chunk, quantiles, folder, selection)["actions"]
    return with_rare_ranges(exact, selection.role, dataset.options, selection.chunk)
