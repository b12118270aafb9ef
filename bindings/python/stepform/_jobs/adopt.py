"""Statistics as a recipe holds them: by role, with a record of the data that they are for."""

import dataclasses
from collections.abc import Mapping

from stepform._dataset import Dataset
from stepform._jobs.normalizers import made_for, normalizers
from stepform._jobs.rules import check_metadata, check_reading
from stepform._jobs.statistics import named_layout, with_functions
from stepform._norm_stats import NormStats, arrays_of, of_dimensions
from stepform._options import CHUNK_OPTIONS, Options
from stepform._record import Record
from stepform._specs.matching import match
from stepform._stats_keys import StatsByKey


def keyed(stats: Mapping[str, NormStats]) -> StatsByKey:
    """From a mapping of any objects that have the fields."""
    if not isinstance(stats, Mapping):
        raise TypeError(f"stats must be as load_stats gives them, not {type(stats).__name__}")
    values = {
        k: v if isinstance(v, NormStats) else NormStats(**arrays_of(v)) for k, v in stats.items()
    }
    return StatsByKey.of(values, getattr(stats, "origin", None))


def by_role(stats: StatsByKey) -> StatsByKey:
    """Where a record says what the data was, "actions" and "state" of exactly its widths."""
    origin, record = stats.origin, stats.origin.record
    if record is None or origin.is_by_role:
        return stats
    matched = match(stats, record.layout, record.job, record.widths["state"] > 0)
    roles: dict[str, NormStats] = {}
    for role in matched.parts:
        whole = matched.stats(role)
        cut = of_dimensions(whole, range(record.widths[role]))
        roles[role] = NormStats(**vars(whole) | vars(cut))
    roles["actions"]._chunk = record.job.chunk.to_plain(CHUNK_OPTIONS)
    by_column = origin.by_column or {record.format: dict(stats)}
    source = origin.matched_from or stats
    origin = dataclasses.replace(origin, is_by_role=True, matched_from=source, by_column=by_column)
    return StatsByKey.of(roles, origin)


def adopt(dataset: Dataset, stats: StatsByKey) -> tuple[Options, StatsByKey]:
    """Gives statistics from elsewhere a record of the run's data, and the job as they settle it."""
    layout = dataset.schema()
    if layout.actions and not dataset.is_prepared:
        width, state_width = layout.width("actions"), layout.width("state")
    else:
        width, state_width = dataset.read()._widths
    widths = dataset.options.model_widths(width, state_width)
    layout = layout if layout.actions else named_layout(dataset.options, widths)
    job, _ = normalizers(stats, layout, dataset.options, widths)
    check_metadata(dataset, job)
    # What the statistics remember of how they were made stays, so that it is not forgotten.
    stats, earlier = stats.origin.matched_from or stats, stats.origin.record
    if earlier is not None:
        check_reading(dataset, earlier, stats.origin.name)
        layout = earlier.keyed_layout(layout)
    record = Record(
        job.with_chunk(earlier.job if earlier else made_for(stats) or job),
        layout,
        widths,
        earlier.frames if earlier else 0,
        earlier.functions if earlier else dataset.function_names,
        stats.format,
        earlier.embodiment if earlier else None,
        earlier.mixture if earlier else None,
        earlier is not None and earlier.is_of_frames,
        earlier.function_outputs if earlier else {},
        earlier is not None and earlier.prepare_changes_values,
    )
    record = record if earlier else with_functions(record, dataset)
    origin = dataclasses.replace(stats.origin, record=record, is_by_role=False)
    return job, StatsByKey.of(stats, origin)
