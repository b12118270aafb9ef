"""Gives a dataset statistics from anywhere, once they are known to suit it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stepform._arguments import ROLES, Role
from stepform._core import DataError
from stepform._dataset import Dataset
from stepform._formats.matching import joined, match
from stepform._jobs.rules import check_metadata, check_reading
from stepform._jobs.statistics import named_layout, with_functions
from stepform._layout import Layout
from stepform._messages import refuse
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._record import Record
from stepform._stats import NormStats, RoleStats, arrays_of, keyed, refuse_misuse


def adopt(
    dataset: Dataset, given: Mapping[str, NormStats], widths: Mapping[str, int] | None = None
) -> tuple[Options, RoleStats]:
    """The statistics by role, with a record of this data, and the options as they decide them.

    `widths` are those of the model's values, if the caller knows them already.
    """
    stats, layout, options = keyed(given), dataset.schema(), dataset.options
    name, earlier = stats.origin.name, stats.origin.record
    if widths is None:
        is_plain = layout.actions and not dataset.is_prepared
        stored = [*map(layout.width, ROLES)] if is_plain else dataset.read()._widths
        widths = options.model_widths(*stored)
    if not layout.actions:
        layout = earlier.layout if earlier else named_layout(options, dict(widths))
    if isinstance(stats, RoleStats):
        _check_widths(stats, layout, widths, options)
    matched = match(stats, layout, options, widths["state"] > 0)
    matched.refuse_misuse()
    for role, parts in matched.parts.items():
        fields = arrays_of(joined(parts, matched.job)).items()
        wider = (v[..., widths[role] :] for f, v in fields if v.ndim and not f.endswith("count"))
        if matched.job.track(role).modes and any(values.any() for values in wider):
            problem = (
                f"{name}: key '{parts[0].key}' is wider than the data's {widths[role]} columns, "
                "and not by padding, so it is of other data: fit again"
            )
            refuse("unknown_statistics", problem, options.accept)
    check_metadata(dataset, matched.job)
    if earlier is None:
        record = with_functions(
            Record(options, layout, widths, format=stats.origin.format), dataset
        )
    else:  # What they remember of how they were made stays.
        check_reading(dataset, earlier, name)
        record = replace(earlier, job=options, layout=earlier.keyed_layout(layout), widths=widths)
    own = matched.by_role(record, stats)
    normalizers(own, matched.job)
    return matched.job, own


def _check_widths(
    stats: RoleStats, layout: Layout, widths: Mapping[str, int], options: Options
) -> None:
    name, record = stats.origin.name, stats.record
    if widths != {**record.widths, **({"state": 0} if options.state == () else {})}:
        raise DataError(
            f"{name}: the recipe was fitted to widths {record.widths}, not to {widths}: fit again"
        )
    then = {column.name: column.width for column in record.layout.actions + record.layout.state}
    for column in layout.actions + layout.state:
        if then.get(column.name, column.width) != column.width:
            raise DataError(
                f"{name}: column '{column.name}' had width {then[column.name]}, but the data has "
                f"width {column.width} there: fit again"
            )


def normalizers(stats: RoleStats, options: Options) -> dict[Role, Normalizer]:
    """Each role's normalizer. Refuses options that the statistics were not made for."""
    refuse_misuse(stats.origin.name, stats.record.job, options)
    made = {}
    for role, parts in stats.origin.parts.items():
        width, steps = stats.record.widths[role], options.horizon if role == "actions" else 1
        try:
            made[role] = Normalizer._of(stats[role], options, role, width, stats.record.frames > 0)
            made[role].normalize(np.empty((0, steps, width), np.float32))
        except ValueError as error:
            keys = ", ".join(dict.fromkeys(part.key for part in parts))
            raise DataError(f"{stats.origin.name}: key '{keys}': {error}") from None
    return made
