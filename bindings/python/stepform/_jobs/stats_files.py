"""Computes all that a tool's statistics file holds."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepform._arguments import ROLES, Format
from stepform._dataset import Dataset, exact_stats
from stepform._formats import gr00t, lerobot, save_recipe
from stepform._formats.document import Document
from stepform._jobs.correlation import check_cells, correlation_cholesky
from stepform._jobs.rules import misfit_deltas
from stepform._jobs.selection import Selection
from stepform._jobs.statistics import fitted_stats, record_of
from stepform._layout import Layout
from stepform._messages import option
from stepform._norm_stats import NormStats, only_pooled, padded, quantile_of
from stepform._options import USUAL_QUANTILES, Options
from stepform._record import Record
from stepform._specs.group_columns import check_format
from stepform._specs.relative_groups import (
    every_relative_group,
    paired_by_groups,
    relative_groups,
)


@dataclass(frozen=True)
class FileSpec:
    """What is asked of the file, beyond what its recipe says."""

    file: Path
    format: Format
    quantiles: Sequence[float] | None
    pad_stats: bool
    correlation: bool
    embodiment: str

    def check(self, job: Options) -> None:
        """Before anything is read."""
        if self.correlation and self.format != "openpi":
            raise ValueError(f"{option('correlation')} needs the openpi format")
        if self.correlation:
            check_cells(job.horizon, job.pad_to or 1)
        if self.pad_stats and job.pad_to and self.format != "openpi":
            warnings.warn(
                f"{option('pad_to', 'pad_stats')} widens the statistics past their columns, and "
                "LeRobot and GR00T then fail, or slice them wrongly: both pad after normalizing",
                stacklevel=1,
            )

    def all_quantiles(self, view: Options) -> list[float]:
        """A tool's loader needs its usual ones, and a file that two tools share keeps both's."""
        wanted = {*(self.quantiles or ())}
        if not wanted or view.mode == "quantile" or view.quantiles != USUAL_QUANTILES:
            wanted.update(view.quantiles)
        if view.track("state").mode == "quantile":
            wanted.update(view.track("state").quantiles)
        if self.format != "openpi":
            wanted.update(lerobot.QUANTILES if self.format == "lerobot" else gr00t.QUANTILES)
            entries = Document.to_update(self.file, self.format).entries.values()
            kept = {quantile_of(field) for fields in entries for field in fields}
            wanted.update(kept.intersection(lerobot.QUANTILES))  # type: ignore[arg-type]
        return sorted(wanted)


def write_stats_file(dataset: Dataset, spec: FileSpec) -> list[str]:
    """Gives the keys that were written."""
    if spec.format != "openpi" and not dataset.has_files:
        raise ValueError(f"the {spec.format} format is keyed by column, so it needs files to read")
    if spec.format != "openpi" and (owner := dataset.owner_of(spec.file.parent)):
        raise ValueError(
            f"{spec.file} is for the statistics of {owner} alone, and a mixture's would replace "
            "them: write those to another folder, and copy them if that is meant"
        )
    check_format(dataset.schema(), spec.format)
    write = {"openpi": _openpi, "lerobot": _lerobot, "gr00t": _gr00t}[spec.format]
    return write(dataset, spec, spec.all_quantiles(dataset.options))


def _openpi(dataset: Dataset, spec: FileSpec, quantiles: list[float]) -> list[str]:
    job = dataset.options
    if spec.correlation and not dataset.is_prepared:
        check_cells(job.horizon, dataset.schema().width("actions") + job.added_width)
    exact = fitted_stats(dataset, job, quantiles)
    stats = {role: padded(value, _padding(spec, job)) for role, value in exact.items()}
    if spec.correlation:
        factor = correlation_cholesky(dataset, job, exact["actions"])
        stats["actions"].action_correlation_cholesky = factor
    save_recipe.write_recorded(spec.file, record_of(dataset, job, exact), stats)
    return list(stats)


def _lerobot(dataset: Dataset, spec: FileSpec, quantiles: list[float]) -> list[str]:
    job = dataset.options
    if job.per_timestamp:
        raise ValueError(f"{option('per_timestamp')} needs fields that LeRobot's format lacks")
    columns, record = _every_column(dataset, spec, job, job.chunk, quantiles)
    save_recipe.write_recorded(spec.file, record, columns)
    return list(columns)


def _gr00t(dataset: Dataset, spec: FileSpec, quantiles: list[float]) -> list[str]:
    """stats.json is of single absolute frames. Chunks and deltas go to relative_stats.json."""
    job, by_group = dataset.options, {}
    if job.per_timestamp and not job.changes_actions:
        raise ValueError(
            f"{option('per_timestamp')} needs {option('delta')} in GR00T's format, where only "
            "relative groups have per-timestamp fields"
        )
    if job.changes_actions or (job.horizon != 1 and dataset.schema().groups):
        is_chosen = job.changes_actions
        groups = (
            relative_groups(dataset.schema(), job.chunk)
            if is_chosen
            else every_relative_group(dataset.schema())
        )
        if groups and not is_chosen:
            misfits = misfit_deltas(dataset, paired_by_groups(job.chunk, groups))
            groups = [group for group in groups if misfits.isdisjoint(group.actions)]
        if groups:
            chunk = paired_by_groups(job.chunk, groups)
            actions = fitted_stats(dataset, job.with_chunk(chunk), quantiles, "relative")["actions"]
            by_group = save_recipe.by_group(actions, groups, chunk, spec.embodiment)
        if is_chosen:
            job = job.with_chunk(chunk).changed(per_timestamp=True)
    elif job.horizon != 1:
        relative_groups(dataset.schema(), job.chunk)  # It says why there are no groups.
    columns, record = _every_column(dataset, spec, job, job.single_frames(), quantiles)
    record = dataclasses.replace(record, embodiment=spec.embodiment)
    save_recipe.write_recorded(spec.file, record, columns, by_group)
    return [*columns, *by_group]


def _padding(spec: FileSpec, job: Options) -> int:
    return (job.pad_to or 0) if spec.pad_stats else 0


def _every_column(
    dataset: Dataset, spec: FileSpec, job: Options, chunk: Options, quantiles: list[float]
) -> tuple[dict[str, NormStats], Record]:
    """`chunk` shapes the actions. Every other column counts each frame as it is."""
    exact = fitted_stats(dataset, job.with_chunk(chunk), quantiles)
    record = record_of(dataset, chunk.changed(**vars(job.columns)), exact, spec.format)
    stats = by_column(dataset, record, exact, quantiles)
    for role in ROLES:
        if len(columns := dataset.schema().columns(role)) == 1 == len(columns[0].shape):
            stats[columns[0].name] = padded(stats[columns[0].name], _padding(spec, job))
    if side := dataset.side_columns():
        other = dataset.of_columns(side)
        exact = exact_stats(other, Options(), quantiles, "columns")
        layout = Layout(side)
        widths = {"actions": layout.width("actions"), "state": 0}
        of_side = Record(Options(), layout, widths, int(exact["actions"].count[0]))
        for column, value in zip(
            side, by_column(other, of_side, exact, quantiles, "side").values(), strict=True
        ):
            value.count = [of_side.frames]
            value._fingerprint = gr00t.column_fingerprint(column.name, column.feature)
            stats[column.name] = value
    return stats, dataclasses.replace(record, job=job)


def by_column(
    dataset: Dataset,
    record: Record,
    exact: dict[str, NormStats],
    quantiles: Sequence[float],
    part: str = "matrix",
) -> dict[str, NormStats]:
    """Each column's pooled fields. LeRobot and GR00T pool a matrix's rows, which takes a pass."""
    stats: dict[str, NormStats] = {}
    for role in (role for role in ROLES if record.layout.columns(role)):
        if role not in exact:
            raise ValueError(f"{option('prepare')} dropped the state, whose column has a key")
        sliced = save_recipe.sliced_by_column(exact[role], role, record)
        for column, span in record.model_layout.column_spans(role):
            if column.name not in sliced:
                row = column.shape[-1]
                rows = tuple(span[first : first + row] for first in range(0, len(span), row))
                pooled = Selection(role, rows, record.job.chunk)
                folder = f"{part}-{role}-{span.start}"
                found = exact_stats(dataset, pooled.chunk, quantiles, folder, pooled)
                sliced[column.name] = only_pooled(found["actions"])
            stats.setdefault(column.name, sliced[column.name])
    return stats
