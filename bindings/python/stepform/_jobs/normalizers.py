"""The normalizers that statistics give a job, once they are known to be the job's."""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from stepform._arguments import Role
from stepform._layout import Layout
from stepform._messages import option
from stepform._norm_stats import NormStats, arrays_of
from stepform._normalizer import Normalizer
from stepform._options import SCALING_OPTIONS, Options
from stepform._record import warn_of_other_options, warn_of_unknown_stride
from stepform._specs.matching import Match, match
from stepform._stats_keys import StatsByKey


def made_for(stats: StatsByKey) -> Options | None:
    """The chunk that statistics without a record may remember, as those of `compute_stats` do."""
    options = stats.get("actions", NormStats())._chunk
    return None if options is None else Options.of(options).chunk


def warn_of_contradictions(stats: StatsByKey, job: Options, ignored: Collection[str] = ()) -> bool:
    """Whether there are any. How a model sees statistics is settled only once they are saved."""
    origin = stats.origin
    if origin.record is not None:
        recorded = origin.record.job
    else:
        recorded = job.with_chunk(made_for(stats) or job)
    if origin.file is None:
        recorded = recorded.taking(job, SCALING_OPTIONS)
    names = [name for name in job.differences(recorded) if name not in ignored]
    warn_of_other_options(origin.name, names, recorded.values, job.values)
    return bool(names)


def normalizers(
    stats: StatsByKey, layout: Layout, job: Options, widths: Mapping[str, int]
) -> tuple[Options, dict[Role, Normalizer]]:
    """The job as the statistics settle it. `widths` are those of the model's values, by role."""
    matched = match(stats, layout, job, widths["state"] > 0)
    warn_of_contradictions(stats, matched.job, ["edge"])  # Batches do not depend on it.
    first = matched.parts["actions"][0]
    is_unknown = stats.origin.record is None and made_for(stats) is None
    if is_unknown and matched.job.per_timestamp:
        warn_of_unknown_stride(stats.origin.name, job.chunk)
    if job.changes_actions and is_unknown and first.stats._column and not stats.origin.is_gr00t:
        warnings.warn(
            f"{stats.origin.name}: nothing says that key '{first.key}' was made with "
            f"{option('delta' if job.pairs else 'relative')}, and a dataset's own statistics "
            "are of absolute actions; "
            "`stepform check` tells whether they fit",
            stacklevel=2,
        )
    made = {
        role: _normalizer(stats.origin.name, matched, role, widths[role]) for role in matched.parts
    }
    return matched.job, made


def _normalizer(name: str, matched: Match, role: Role, width: int) -> Normalizer:
    where = f"{name}: key '{', '.join(dict.fromkeys(p.key for p in matched.parts[role]))}'"
    view, stats = matched.job.track(role), matched.stats(role)
    steps = matched.job.horizon if role == "actions" else 1
    try:
        normalizer = Normalizer._of(stats, view, role, width)
        normalizer.normalize(np.empty((0, max(steps, 0), width), np.float32))
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    fields = [v for field, v in arrays_of(stats).items() if not field.endswith("count")]
    if view.modes and any(value.ndim > 0 and value[..., width:].any() for value in fields):
        warnings.warn(
            f"{where} is wider than the data's {width} columns, and not by padding; its first "
            "columns are used",
            stacklevel=2,
        )
    return normalizer
