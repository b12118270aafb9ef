"""The normalizers that statistics give a job, once they are known to be the job's."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping

import numpy as np

from stepform._norm_stats import arrays_of
from stepform._normalizer import Normalizer
from stepform._specs.arguments import Role
from stepform._specs.job import JobSpec
from stepform._specs.layout import Layout
from stepform._specs.matching import Match, match
from stepform._specs.spelling import option
from stepform._stats_keys import StatsByKey


def warn_of_contradictions(stats: StatsByKey, job: JobSpec, ignored: Collection[str] = ()) -> bool:
    """Whether there are any. How a model sees statistics is settled only once they are saved."""
    origin = stats.origin
    if origin.record is None:
        return False
    if origin.file is None:
        ignored = [*ignored, *vars(job.view)]
    return bool(origin.record.warn_of_contradictions(job, origin.name, ignored))


def normalizers(
    stats: StatsByKey, layout: Layout, job: JobSpec, widths: Mapping[str, int] | None
) -> tuple[JobSpec, dict[Role, Normalizer]]:
    """The job as the statistics settle it. `widths` are the data's by role, if they are known."""
    has_state = (
        widths["state"] > 0
        if widths
        else job.columns.state != () and (bool(job.columns.state) or "state" in stats)
    )
    matched = match(stats, layout, job, has_state)
    warn_of_contradictions(stats, matched.job, ["edge"])  # Batches do not depend on it.
    first = matched.parts["actions"][0]
    if (
        job.chunk.pairs
        and stats.origin.record is None
        and first.stats._column
        and not stats.origin.is_gr00t
    ):
        warnings.warn(
            f"{stats.origin.name}: nothing says that key '{first.key}' was made with "
            f"{option('delta')}, and a dataset's own statistics are of absolute actions; "
            "`stepform check` tells whether they fit",
            stacklevel=2,
        )
    made = {
        role: _normalizer(stats.origin.name, matched, role, widths[role] if widths else None)
        for role in matched.parts
    }
    return matched.job, made


def _normalizer(name: str, matched: Match, role: Role, width: int | None) -> Normalizer:
    where = f"{name}: key '{', '.join(dict.fromkeys(p.key for p in matched.parts[role]))}'"
    view, stats = matched.job.view, matched.stats(role)
    steps = matched.job.chunk.horizon if role == "actions" else 1
    try:
        normalizer = Normalizer._of(
            stats, view if role == "actions" else dataclasses.replace(view, per_timestamp=False)
        )
        normalizer.normalize(np.empty((0, max(steps, 0), width or normalizer.width), np.float32))
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    fields = [v for field, v in arrays_of(stats).items() if not field.endswith("count")]
    if width and any(value.ndim > 0 and value[..., width:].any() for value in fields):
        warnings.warn(
            f"{where} is wider than the data's {width} columns, and not by padding; its first "
            "columns are used",
            stacklevel=2,
        )
    return normalizer
