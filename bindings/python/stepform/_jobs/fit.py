"""A recipe's statistics."""

from stepform._dataset.run import Run
from stepform._dataset.statistics import exact_stats
from stepform._jobs.advice import warn_of_no_spread
from stepform._jobs.statistics import chunk_stats, record_of
from stepform._jobs.stats_files import by_column
from stepform._norm_stats import only_pooled
from stepform._options import USUAL_QUANTILES
from stepform._record import Record
from stepform._stats_keys import Origin, StatsByKey


def fit(run: Run, earlier: Record | None) -> StatsByKey:
    """By role, with what it takes to save them in any format that suits the data.

    `earlier` is of the last fit, whose dataset numbered the dimensions of the deltas.
    """
    job, layout = run.job, run.layout
    quantiles = sorted({*USUAL_QUANTILES, *job.all_quantiles})  # Every tool wants those.
    run.warn_of_odd_columns(job.chunk)
    if earlier is not None and job.pairs and not run.is_prepared:
        earlier.warn_of_other_order(layout, "the recipe's deltas")
    stats = chunk_stats(run, job.chunk, quantiles)
    used = stats if job.per_timestamp else {k: only_pooled(v) for k, v in stats.items()}
    warn_of_no_spread(used, job)
    record = record_of(run, job, stats)

    columns = {}
    if layout.actions and all(
        record.widths[role] == record.model_layout.width(role) for role in ("actions", "state")
    ):
        if any(len(column.shape) > 1 for column in layout.actions + layout.state):
            columns["lerobot"] = columns["gr00t"] = by_column(run, record, stats, quantiles)
        if layout.groups and (job.changes_actions or job.horizon > 1 or job.first_step):
            single = job.single_frames().changed(**vars(job.columns))
            frames = exact_stats(run, single.chunk, quantiles, "frames")
            of_frames = record_of(run, single, frames)
            columns["gr00t"] = by_column(run, of_frames, frames, quantiles, "frames")
    return StatsByKey.of(stats, Origin(record=record, is_by_role=True, by_column=columns))
