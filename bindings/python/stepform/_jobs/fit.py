"""A recipe's statistics."""

from stepform._dataset import Dataset, exact_stats
from stepform._jobs.statistics import fitted_stats, record_of
from stepform._jobs.stats_files import by_column
from stepform._options import USUAL_QUANTILES
from stepform._rules.ranges import with_rare_ranges
from stepform._stats_keys import Origin, StatsByKey


def fit(dataset: Dataset) -> StatsByKey:
    """By role, with what it takes to save them in any format that suits the data."""
    job, layout = dataset.options, dataset.schema()
    quantiles = sorted({*USUAL_QUANTILES, *job.all_quantiles})  # Every tool wants those.
    stats = fitted_stats(dataset, job, quantiles)
    record = record_of(dataset, job, stats)

    columns = {}
    if layout.actions and all(
        record.widths[role] == record.model_layout.width(role) for role in ("actions", "state")
    ):
        if any(len(column.shape) > 1 for column in layout.actions + layout.state):
            columns["lerobot"] = columns["gr00t"] = by_column(dataset, record, stats, quantiles)
        if layout.groups and (job.changes_actions or job.horizon > 1 or job.first_step):
            single = job.single_frames().changed(**vars(job.columns))
            frames = with_rare_ranges(exact_stats(dataset, single.chunk, quantiles, "frames"), job)
            of_frames = record_of(dataset, single, frames)
            columns["gr00t"] = by_column(dataset, of_frames, frames, quantiles, "frames")
    return StatsByKey.of(stats, Origin(record=record, is_by_role=True, by_column=columns))
