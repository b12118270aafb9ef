"""Computes a recipe's statistics, and all that a tool's statistics file holds."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stepform._arguments import ROLES, Edge, Format, Role
from stepform._arrays.arrays import to_numpy
from stepform._dataset import Dataset, Shard, exact_stats
from stepform._episodes import Episodes
from stepform._formats import gr00t, lerobot, save
from stepform._formats.document import Document, Fields
from stepform._formats.matching import as_recorded, joined
from stepform._jobs.correlation import check_cells, correlation_cholesky
from stepform._jobs.rules import misfit_deltas
from stepform._jobs.selection import Selection
from stepform._jobs.statistics import fitted_stats, record_of
from stepform._layout import Layout
from stepform._messages import logger, option
from stepform._options import USUAL_QUANTILES, Options
from stepform._record import Record
from stepform._rules.ranges import with_rare_ranges
from stepform._stats import (
    NormStats,
    Origin,
    Part,
    RoleStats,
    StatsByKey,
    map_columns,
    only_per_timestamp,
    only_pooled,
    padded,
    quantile_of,
)


def recipe_stats(dataset: Dataset, earlier: StatsByKey | None) -> RoleStats:
    """The statistics that `fit` gives, with what it takes to save them in any format that suits."""
    job, layout = dataset.options, dataset.schema()
    quantiles = sorted({*USUAL_QUANTILES, *job.all_quantiles})  # Every tool wants those.
    stats = _counted(dataset, earlier, quantiles)
    record, for_files = stats.record, {}
    if layout.actions and all(record.widths[r] == record.model_layout.width(r) for r in ROLES):
        if any(len(column.shape) > 1 for column in layout.actions + layout.state):
            by_column = _by_column(dataset, record, stats, quantiles)
            for_files = dict.fromkeys(("lerobot", "gr00t"), by_column)
        if layout.groups and (job.changes_actions or job.steps != range(1)):
            single = _of_single_frames(job)
            frames = with_rare_ranges(exact_stats(dataset, single.chunk, quantiles, "frames"), job)
            of_frames = record_of(dataset, single, frames)
            for_files["gr00t"] = _by_column(dataset, of_frames, frames, quantiles, "frames")
    return stats.changed(for_files=for_files)


def _of_single_frames(options: Options) -> Options:
    return options.with_chunk(options.single_frames())


def _counted(dataset: Dataset, earlier: StatsByKey | None, quantiles: list[float]) -> RoleStats:
    """Statistics by role. Each dimension is counted over the same values as in the `earlier` ones.

    A trainer may count absolute actions frame by frame, beside relative ones by chunk.
    """
    job = dataset.options

    @functools.cache
    def exact(counts: str) -> dict[str, NormStats]:
        if counts == "chunks":
            return fitted_stats(dataset, job, quantiles)
        return fitted_stats(dataset, _of_single_frames(job), quantiles, "frames")

    def again(role: Role, part: Part) -> Part:
        if part.rows is None:
            stats = exact(part.counts)[role]
        elif len(part.rows) == 1:
            columns = part.rows[0]
            stats = map_columns(exact(part.counts)[role], lambda values: values[..., columns])
        else:
            chunk = job.chunk if part.counts == "chunks" else job.single_frames()
            stats = _of_pooled_rows(dataset, Selection(role, part.rows, chunk), quantiles, "rows")
        if part.counts == "frames":
            stats = only_pooled(stats)
        return replace(part, stats=only_per_timestamp(stats) if part.is_relative else stats)

    if isinstance(earlier, RoleStats) and _is_counted_apart(earlier, job):
        counts = earlier.origin.parts["actions"][0].counts
        counted = job if counts == "chunks" else _of_single_frames(job)
        record = record_of(dataset, counted, exact(counts))
        if record.widths == earlier.record.widths:
            parts = {r: [again(r, p) for p in some] for r, some in earlier.origin.parts.items()}
            then = earlier.record
            record = replace(
                record, job=job, embodiment=then.embodiment, is_of_frames=then.is_of_frames
            )
            whole: dict[str, NormStats] = {r: joined(some, job) for r, some in parts.items()}
            return RoleStats.cut(whole, Origin(record=record, parts=parts))
    return RoleStats.fitted(exact("chunks"), record_of(dataset, job, exact("chunks")))


def _is_counted_apart(earlier: RoleStats, options: Options) -> bool:
    """Whether some of them are not simply of every chunk, and these options mean the same parts."""
    parts = [part for some in earlier.origin.parts.values() for part in some]
    changed = {*options.differences(earlier.record.job)}
    if changed & {*ROLES, "delta", "relative", "per_timestamp"}:
        return False
    return any(p.counts == "frames" or p.is_relative or len(p.rows or ()) > 1 for p in parts)


@dataclass(frozen=True)
class FileSpec:
    """What is asked of the file, beyond what its recipe says."""

    file: Path
    format: Format
    quantiles: Sequence[float] | None
    pad_stats: bool
    correlation: bool
    embodiment: str | None
    edge: Edge | None

    def checked(self, job: Options) -> Options:
        """The options to count with. What cannot be written is refused before any reading."""
        if self.correlation and self.format != "openpi":
            raise ValueError(f"{option('correlation')} needs the openpi format")
        if self.correlation:
            check_cells(job.horizon, job.pad_to or 1)
        if self.pad_stats and not job.pad_to:
            raise ValueError(f"{option('pad_stats')} needs {option('pad_to')}")
        # GR00T counts only whole chunks, and "repeat" is what a recipe has unasked.
        usual = "drop" if self.format == "gr00t" and job.edge == "repeat" else job.edge
        return job.changed(edge=self.edge or usual)

    def needs_state(self, job: Options) -> bool:
        """Whether joint groups will be made relative."""
        return self.format == "gr00t" and job.horizon > 1

    def all_quantiles(self, job: Options) -> list[float]:
        """A tool's loader needs its usual ones, and a file that two tools share keeps both's."""
        wanted = {*(self.quantiles or ())}
        if not wanted or job.mode == "quantile" or job.quantiles != USUAL_QUANTILES:
            wanted.update(job.quantiles)
        if job.track("state").mode == "quantile":
            wanted.update(job.track("state").quantiles)
        if self.format != "openpi":
            wanted.update(lerobot.QUANTILES if self.format == "lerobot" else gr00t.QUANTILES)
            entries = Document.to_update(self.file, self.format).entries.values()
            kept = {quantile_of(field) for fields in entries for field in fields}
            wanted.update(quantile for quantile in lerobot.QUANTILES if quantile in kept)
        return sorted(wanted)

    def padded(self, stats: NormStats, job: Options) -> NormStats:
        return padded(stats, job.pad_to) if self.pad_stats and job.pad_to else stats


def write_stats_file(dataset: Dataset, spec: FileSpec, earlier: StatsByKey | None) -> list[str]:
    """Gives the keys that were written. `earlier` are the recipe's statistics, if it has any."""
    job, quantiles = dataset.options, spec.all_quantiles(dataset.options)
    if spec.format == "openpi":
        return _write_by_role(dataset, spec, earlier, quantiles)
    if not dataset.has_files:
        raise ValueError(f"the {spec.format} format is keyed by column, so it needs files to read")
    if owner := dataset.owner_of(spec.file.parent):
        raise ValueError(
            f"{spec.file} is for the statistics of {owner} alone, and a mixture's would replace "
            "them: write those to another folder, and copy them if that is meant"
        )
    reading = [n for n, v in vars(dataset.reading).items() if v is not None and n != "skip_bad"]
    save.check_for_trainer(spec.file, spec.format, job, dataset.schema(), reading)
    counted, tag = job, None
    groups: dict[str, NormStats] = {}
    if spec.format == "gr00t":
        recorded = earlier and earlier.origin.record
        tag = spec.embodiment or (recorded.embodiment if recorded else None) or gr00t.EMBODIMENT
        counted = _of_single_frames(job)
        job, groups = _relative_groups(dataset, quantiles, tag)
    exact = fitted_stats(dataset, counted, quantiles)
    if spec.format == "gr00t" and dataset.summary.skipped:
        gr00t.refuse_other_values(spec.file, [option("skip_bad")], job.accept)
    record = record_of(dataset, counted, exact, spec.format)
    columns = _by_column(dataset, record, exact, quantiles)
    for role in ROLES:
        if len(own := record.layout.columns(role)) == 1 == len(own[0].shape):
            columns[own[0].name] = spec.padded(columns[own[0].name], job)
    wants_episodes = spec.format == "lerobot" and lerobot.has_episodes_file(spec.file)
    by_episode = _by_episode(dataset, record.layout) if wants_episodes else {}
    if side := dataset.side_columns():
        other = dataset.of_columns(side)
        columns |= _of_side_columns(other, Layout(side), quantiles)
        by_episode |= _by_episode(other, Layout(side)) if wants_episodes else {}
    keys = save.file_keys(replace(record, job=job, embodiment=tag), columns, groups)
    recipe = as_recorded(keys, job)[1]
    recipe = recipe.changed(record=replace(recipe.record, job=job))
    outdated = _left_out(spec, record.layout, keys)
    save.write(spec.file, spec.format, keys, recipe, outdated=outdated, by_episode=by_episode)
    return list(keys)


def _write_by_role(
    dataset: Dataset, spec: FileSpec, earlier: StatsByKey | None, quantiles: list[float]
) -> list[str]:
    job = dataset.options
    if spec.correlation and not dataset.is_prepared:
        check_cells(job.horizon, dataset.schema().width("actions") + job.added_width)
    recipe = _counted(dataset, None if spec.correlation else earlier, quantiles)
    keys = {role: spec.padded(value, job) for role, value in recipe.items()}
    if spec.correlation:
        factor = correlation_cholesky(dataset, job, recipe["actions"])
        keys["actions"].action_correlation_cholesky = factor
    save.write(spec.file, "openpi", keys, recipe)
    return list(keys)


def _relative_groups(
    dataset: Dataset, quantiles: list[float], embodiment: str
) -> tuple[Options, dict[str, NormStats]]:
    """The options as GR00T's files decide them, and the keys of relative_stats.json."""
    job, layout = dataset.options, dataset.schema()
    if job.changes_actions:
        groups = gr00t.relative_groups(layout, job)
        job = gr00t.paired_by_groups(job, groups).changed(per_timestamp=True)
    elif job.per_timestamp:
        raise ValueError(
            f"{option('per_timestamp')} needs {option('delta')} in GR00T's format, where only "
            "relative groups have per-timestamp fields"
        )
    elif job.horizon == 1:
        return job, {}
    else:
        groups = gr00t.subtractable_groups(layout)
        misfits = misfit_deltas(dataset, gr00t.paired_by_groups(job.chunk, groups))
        groups = [group for group in groups if misfits.isdisjoint(group.actions)]
        names = [group.name for group, _ in layout.group_spans("actions")]
        if others := [name for name in names if name not in {group.name for group in groups}]:
            logger.info(
                "meta/modality.json: no relative statistics for %s: each is a rotation or a delta "
                "already, or has no state group of its name and width that it follows",
                ", ".join(others),
            )
        if not groups:
            return job, {}
    paired = gr00t.paired_by_groups(job, groups)
    actions = fitted_stats(dataset, paired, quantiles, "relative")["actions"]
    return job, gr00t.by_group(actions, groups, paired, embodiment)


def _of_side_columns(
    dataset: Dataset, layout: Layout, quantiles: list[float]
) -> dict[str, NormStats]:
    """`dataset` has them as its actions. Each counts every frame as it is."""
    exact = exact_stats(dataset, Options(), quantiles, "columns")
    widths = {"actions": layout.width("actions"), "state": 0}
    record = Record(Options(), layout, widths, int(exact["actions"].count[0]))
    return dict(save.file_keys(record, _by_column(dataset, record, exact, quantiles, "side"), {}))


def _left_out(spec: FileSpec, layout: Layout, keys: Mapping[str, NormStats]) -> list[str]:
    """The file's entries for columns of numbers that could not be summarized. A camera's stay."""
    entries = Document.to_update(spec.file, spec.format).entries
    if spec.format == "lerobot" and lerobot.has_episodes_file(spec.file):
        entries = lerobot.first_episode(spec.file) | entries
    others = (key for key in entries if key in layout.available and key not in keys.keys())  # noqa: SIM118
    return [key for key in others if np.array(entries[key].get("mean"), object).ndim < 3]


def _by_column(
    dataset: Dataset,
    record: Record,
    exact: Mapping[str, NormStats],
    quantiles: Sequence[float],
    part: str = "matrix",
) -> dict[str, NormStats]:
    """Each column's pooled fields. LeRobot and GR00T pool a matrix's rows, which takes a pass."""
    stats: dict[str, NormStats] = {}
    for role in (role for role in ROLES if record.layout.columns(role)):
        if role not in exact:
            raise ValueError(f"{option('prepare')} dropped the state, whose column has a key")
        sliced = save.sliced_by_column(exact[role], role, record)
        for column, span in record.model_layout.column_spans(role):
            if column.name not in sliced:
                row = column.shape[-1]
                rows = tuple(span[first : first + row] for first in range(0, len(span), row))
                selection = Selection(role, rows, record.job.chunk)
                pooled = _of_pooled_rows(dataset, selection, quantiles, part)
                sliced[column.name] = only_pooled(pooled)
            stats.setdefault(column.name, sliced[column.name])
    return stats


def _of_pooled_rows(
    dataset: Dataset, selection: Selection, quantiles: Sequence[float], part: str
) -> NormStats:
    assert selection.rows is not None
    folder = f"{part}-{selection.role}-{selection.rows[0][0]}"
    exact = exact_stats(dataset, selection.chunk, quantiles, folder, selection)["actions"]
    return with_rare_ranges({selection.role: exact}, dataset.options)[selection.role]


def _by_episode(dataset: Dataset, layout: Layout) -> dict[str, dict[int, Fields]]:
    """Each column's moments in each episode, as LeRobot v2.1 stores them."""
    found: dict[str, dict[int, Fields]] = {}
    for _, columns in dataset.shards().map(functools.partial(_episode_moments, layout)):
        for name, episodes in columns.items():
            found.setdefault(name, {}).update(episodes)
    return found


def _episode_moments(layout: Layout, _: Shard, episodes: Episodes) -> dict[str, dict[int, Fields]]:
    found: dict[str, dict[int, Fields]] = {}
    bounds = to_numpy(episodes.offsets).tolist()
    for role in ROLES:
        if (stored := getattr(episodes, role)) is None or stored.shape[1] != layout.width(role):
            continue
        values = to_numpy(stored)
        for column, span in layout.column_spans(role):
            own = found.setdefault(column.name, {})
            for index, first, end in zip(episodes.episode_index, bounds, bounds[1:], strict=False):
                rows = values[first:end, span].astype(np.float64).reshape(-1, column.shape[-1])
                moments = {f: getattr(rows, f)(axis=0).tolist() for f in lerobot.MOMENTS}
                own[int(index)] = moments | {"count": [end - first]}
    return found
