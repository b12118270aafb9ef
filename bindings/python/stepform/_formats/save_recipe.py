"""Lays a recipe's statistics out as a tool reads them, and records the recipe with them."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stepform._arguments import ROLES, Role
from stepform._formats import gr00t, save
from stepform._formats.recipe_file import with_recipe
from stepform._messages import option, setting
from stepform._norm_stats import (
    PER_TIMESTAMP,
    NormStats,
    of_dimensions,
    only_per_timestamp,
    only_pooled,
)
from stepform._options import Options
from stepform._record import Record
from stepform._specs.group_columns import check_format, is_of_groups
from stepform._specs.matching import match
from stepform._specs.relative_groups import RelativeGroup, paired_by_groups, relative_groups
from stepform._stats_keys import Origin, StatsByKey
from stepform._system.atomic import locked


def sliced_by_column(stats: NormStats, role: Role, record: Record) -> dict[str, NormStats]:
    """The pooled fields of each column that is a scalar or a vector."""
    layout = record.model_layout
    spans = list(layout.column_spans(role))
    if len(spans) == 1 and len(spans[0][0].shape) == 1:
        return {spans[0][0].name: only_pooled(stats)}  # Whatever width `prepare` gave it.
    if spans and record.widths[role] != layout.width(role):
        raise ValueError(
            f"{option('prepare')} changed the width, so the statistics cannot be keyed by column"
        )
    if empty := [column.name for column, span in spans if not span]:
        raise ValueError(f"a pose leaves column '{empty[0]}' no dimension: use the openpi format")
    return {c.name: of_dimensions(only_pooled(stats), s) for c, s in spans if len(c.shape) == 1}


def by_group(
    actions: NormStats, groups: list[RelativeGroup], chunk: Options, embodiment: str
) -> dict[str, NormStats]:
    if chunk.edge != "drop":
        warnings.warn(
            "GR00T's own relative statistics count only chunks that fit inside their episode: "
            f"for the same numbers, give {setting('edge', 'drop')}",
            stacklevel=3,
        )
    stats = {
        group.name: of_dimensions(only_per_timestamp(actions), group.actions) for group in groups
    }
    for group in groups:
        stats[group.name]._fingerprint = gr00t.group_fingerprint(group, chunk, embodiment)
    return stats


def write_recorded(
    file: Path,
    record: Record,
    columns: Mapping[str, NormStats],
    groups: Mapping[str, NormStats] | None = None,
    own_stats: Mapping[str, NormStats] | None = None,
) -> None:
    """`columns` are keyed as `record.format` has them: by role for openpi."""
    if both := columns.keys() & (groups or {}).keys():
        raise ValueError(f"'{min(both)}' names both a column and a joint group")
    layout = record.layout
    used = (
        [*columns] if record.format == "openpi" else [c.name for c in layout.actions + layout.state]
    )
    if record.format != "openpi":
        columns = _as_columns(columns, record)
    with locked(file):
        documents = save.updated(file, record.format, {**columns, **(groups or {})})
        save.write(with_recipe(documents, record, [*used, *(groups or ())], own_stats))


def _as_columns(columns: Mapping[str, NormStats], record: Record) -> dict[str, NormStats]:
    """With the count of frames, and the fingerprints that the data's own info.json calls for."""
    features = {c.name: c.feature for c in record.layout.actions + record.layout.state}
    copies = {}
    for name, stats in columns.items():
        copies[name] = NormStats(
            **vars(stats)
            | ({"count": [record.frames]} if name in features and record.frames else {})
        )
        copies[name]._fingerprint = (
            gr00t.column_fingerprint(name, features.get(name)) or stats._fingerprint
        )
    return copies


def save_recipe(stats: StatsByKey, record: Record, file: Path) -> None:
    """`stats` are by role. Loading the file gives them back, whatever its format can hold."""
    format, layout, chunk = record.format, record.layout, record.job.chunk
    # GR00T counts absolute actions singly, and relative groups by chunk. A check must know which.
    source = stats.origin.matched_from
    is_gr00ts = source is not None and source.origin.is_gr00t
    if is_gr00ts and chunk != chunk.single_frames():
        record = dataclasses.replace(record, is_of_frames=True)
    if format == "openpi":
        is_apart = is_gr00ts and (is_of_groups(layout) or chunk.changes_actions)
        return write_recorded(file, record, stats, own_stats=source if is_apart else None)
    if not layout.actions:
        raise ValueError(
            f"the {format} format is keyed by column, and this recipe knows of no columns: use the "
            "openpi format, or give its statistics to `with_stats` with the data, or, for arrays, "
            "name their columns with Recipe(actions=, state=) before fitting"
        )
    check_format(layout, format)
    groups = {}
    if format == "gr00t" and chunk.changes_actions:
        relative = relative_groups(layout, chunk)
        if (paired := paired_by_groups(chunk, relative)) != chunk:
            raise ValueError(
                "GR00T subtracts from each group the state group of its name, and this recipe does "
                f"not: fit it with {setting('state_index', paired.state_index)}"
            )
        groups = by_group(stats["actions"], relative, chunk, str(record.embodiment))
    columns = sliced_by_column(stats["state"], "state", record) if layout.state else {}
    if not groups:
        columns = sliced_by_column(stats["actions"], "actions", record) | columns
    known = {name: value for name, value in columns.items() if vars(value)}
    known |= stats.origin.by_column.get(format, {})
    for name in groups.keys() & known.keys():  # Its own fields, not those that a model is given.
        vars(groups[name]).update(vars(only_per_timestamp(known[name])))
    names = [column.name for column in layout.actions + layout.state]
    for role in ROLES:  # What is not normalized needs no statistics.
        if not record.job.track(role).modes:
            known = {column.name: NormStats() for column in layout.columns(role)} | known
    if missing := [name for name in names if name not in known]:
        raise ValueError(
            f"the {format} format needs statistics of '{missing[0]}' that this recipe does not "
            "hold: fit it to the data again, or use write_stats"
        )
    columns = {name: only_pooled(known[name]) for name in names}
    if not _gives_the_same(stats, columns | groups, record):
        warnings.warn(
            f"{file}: this format cannot say all that the recipe does, so its own tool, and "
            f"{option('stats', 'load_stats')}, normalize otherwise; `load_recipe` keeps to the "
            "recipe, and `write_stats` records one that agrees with the file",
            stacklevel=3,
        )
    elif is_gr00ts and groups:
        return write_recorded(file, record, columns, groups)
    return write_recorded(file, record, columns, groups, stats)


def _gives_the_same(own: StatsByKey, keys: Mapping[str, NormStats], record: Record) -> bool:
    """Whether a tool's keys normalize as the recipe's own statistics do."""
    stored = StatsByKey.of(keys, Origin(is_gr00t=record.format == "gr00t"))
    matched = match(stored, record.layout, record.job, record.widths["state"] > 0)
    for role in matched.parts:
        own_view = record.job.track(role)
        for name in (name for mode in own_view.modes for name in own_view.fields(mode)):
            mine, theirs = (
                getattr(stats, PER_TIMESTAMP * (view.per_timestamp and role == "actions") + name)
                for stats, view in (
                    (own[role], record.job),
                    (matched.stats(role), matched.job),
                )
            )
            if theirs is None or not np.allclose(mine, theirs, 1e-9, 1e-12):
                return False
    return True
