"""A recipe's statistics."""

from stepform._dataset import Dataset, exact_stats
from stepform._jobs.advice import warn_of_no_spread, warn_of_odd_columns
from stepform._jobs.statistics import chunk_stats, record_of
from stepform._jobs.stats_files import by_column
from stepform._norm_stats import only_pooled
from stepform._options import USUAL_QUANTILES
from stepform._record import Record
from stepform._stats_keys import Origin, StatsByKey


def fit(dataset: Dataset, earlier: Record | None) -> StatsByKey:
    """By role, with what it takes to save them in any format that suits the data.

    `earlier` is of the last fit, whose dataset numbered the dimensions of the deltas.
    """
    job, layout = dataset.options, dataset.schema()
    quantiles = sorted({*USUAL_QUANTILES, *job.all_quantiles})  # Every tool wants those.
    warn_of_odd_columns(dataset, job.chunk)
    if earlier is not None and job.pairs and not dataset.is_prepared:
        earlier.warn_of_other_order(layout, "the recipe's deltas")
    stats = chunk_stats(dataset, job.chunk, quantiles)
    used = stats if job.per_timestamp else {k: only_pooled(v) for k, v in stats.items()}
    warn_of_no_spread(used, job)
    record = record_of(dataset, job, stats)

    columns = {}
    if layout.actions and all(
        record.widths[role] == record.model_layout.width(role) for role in ("actions", "state")
    ):
        if any(len(column.shape) > 1 for column in layout.actions + layout.state):
            columns["lerobot"] = columns["gr00t"] = by_column(dataset, record, stats, quantiles)
        if layout.groups and (job.changes_actions or job.horizon > 1 or job.first_step):
            single = job.single_frames().changed(**vars(job.columns))
            frames = exact_stats(dataset, single.chunk, quantiles, "frames")
            of_frames = record_of(dataset, single, frames)
            columns["gr00t"] = by_column(dataset, of_frames, frames, quantiles, "frames")
    return StatsByKey.of(stats, Origin(record=record, is_by_role=True, by_column=columns))
