"""Computes all that a trainer's statistics file holds."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from typing_extensions import Unpack

from stepform import _core
from stepform._arguments import ROLES, Edge, Floats, Format, Location
from stepform._arrays.arrays import to_numpy
from stepform._core import Layout, check_cells, joints_to_refit
from stepform._dataset import Dataset, RunOptions, Shard, collective
from stepform._dataset.passes import exact_stats
from stepform._episodes import Episodes
from stepform._formats import FILE_FORMATS, lerobot, save, usual_format
from stepform._formats.document import Document
from stepform._formats.lerobot import Fields
from stepform._formats.matching import as_recorded
from stepform._jobs import rules, statistics
from stepform._jobs.correlation import correlation_cholesky
from stepform._messages import logger, option
from stepform._options import USUAL_QUANTILES, Options
from stepform._recipe import Recipe
from stepform._record import Record
from stepform._stats import NormStats, StatsByKey, keyed, padded


@collective
def write_stats(
    source: object,
    path: Location,
    recipe: Recipe | None = None,
    *,
    format: Format | None = None,
    quantiles: Sequence[float] | None = None,
    pad_stats: bool = False,
    correlation: bool = False,
    embodiment: str | None = None,
    edge: Edge | None = None,
    **options: Unpack[RunOptions],
) -> dict[Path, list[str]]:
    """Compute a tool's whole statistics file, and record the recipe with it: `stepform stats`.

    Formats keyed by column cover every numeric column. `quantiles` adds fields. `pad_stats`
    widens the statistics to the recipe's `pad_to`, and `correlation` adds what
    `compute_correlation` gives. `embodiment` is the tag for a format that has one. In place of a
    recipe's "repeat", chunks are counted as the format's trainer does, unless `edge` is given here.
    The result maps the file to the keys that were written.
    """
    recipe = recipe or Recipe(mode=None)
    format = format or usual_format(recipe.format, recipe._options)
    earlier = keyed(recipe.stats or {})
    file, form = save.stats_file(path, format), FILE_FORMATS[format]
    if correlation and form.is_by_column:
        raise ValueError(f"{option('correlation')} needs the openpi format")
    if correlation:
        check_cells(recipe.horizon, recipe.pad_to or 1)
    if pad_stats and not recipe.pad_to:
        raise ValueError(f"{option('pad_stats')} needs {option('pad_to')}")
    if pad_stats and (recipe.slots or recipe.state_slots):
        raise ValueError(
            f"{option('pad_stats')} cannot go with {option('slots')} or {option('state_slots')}, "
            "since the statistics stay in the data's order: leave it out"
        )
    edge = edge or (form.edge if recipe.edge == "repeat" else recipe.edge)
    asked = Options.of(vars(recipe)).changed(edge=edge)
    like = joints_to_refit(earlier.origin.layout, asked)
    needs_state = form.has_groups and asked.horizon > 1
    dataset = Dataset(source, asked, options, like=like, needs_state=needs_state)
    if (record := earlier.origin.record) is not None:
        rules.check_nothing_forgotten(dataset, record, "the recipe")
        embodiment = embodiment or record.embodiment
    wanted = sorted(
        _quantiles(dataset.options, quantiles or ()) | save.quantiles_of_file(file, form)
    )
    width = recipe.pad_to if pad_stats and recipe.pad_to else 0
    if form.is_by_column:
        return {file: _write_by_column(dataset, file, form, wanted, width, embodiment)}

    if correlation:
        _check_cells_of(dataset)
    own = statistics.by_role(dataset, StatsByKey() if correlation else earlier, wanted)
    keys = {role: padded(stats, width) for role, stats in own.items()}
    if correlation:
        factor = correlation_cholesky(dataset, dataset.options, own["actions"])
        keys["actions"].action_correlation_cholesky = factor
    save.write(file, form, keys, own)
    return {file: list(keys)}


@collective
def compute_correlation(source: object, recipe: Recipe, **options: Unpack[RunOptions]) -> Floats:
    """The lower Cholesky factor of the correlation between the cells of a recipe's chunks.

    It is `[H * W, H * W]`, for chunks padded to width `W`.
    """
    check_cells(recipe.horizon, recipe.pad_to or 1)
    like = keyed(recipe.stats or {}).origin.layout
    dataset = Dataset(source, recipe._options, options, like=like)
    _check_cells_of(dataset)
    exact = statistics.chunk_stats(dataset, dataset.options.chunk, ())
    return correlation_cholesky(dataset, dataset.options, exact["actions"])


def _check_cells_of(dataset: Dataset) -> None:
    if not dataset.is_prepared:
        options = dataset.options
        check_cells(options.horizon, dataset.schema().width("actions") + options.added_width)


def _quantiles(options: Options, given: Sequence[float]) -> set[float]:
    """Those given, and those that the recipe needs."""
    wanted = set(given)
    if not wanted or options.mode == "quantile" or options.quantiles != USUAL_QUANTILES:
        wanted.update(options.quantiles)
    if options.track("state").mode == "quantile":
        wanted.update(options.track("state").quantiles)
    return wanted


def _write_by_column(
    dataset: Dataset,
    file: Path,
    form: _core.FileFormat,
    quantiles: list[float],
    width: int,
    embodiment: str | None,
) -> list[str]:
    """Gives the keys that were written. A role of one column is padded to `width`."""
    if not dataset.has_files:
        raise ValueError(f"the {form.name} format is keyed by column, so it needs files to read")
    if owner := dataset.owner_of(file.parent):
        raise ValueError(
            f"{file} is for the statistics of {owner} alone, and a mixture's would replace them: "
            "write those to another folder, and copy them if that is meant"
        )
    asked, layout = dataset.options, dataset.schema()
    target = save.trainer_file(file, form)
    reading = [n for n, v in vars(dataset.reading).items() if v is not None and n != "skip_bad"]
    reading = [name for name in reading if name != "source_fps"]
    target.check(asked, layout, reading)

    tag = form.embodiment and (embodiment or form.embodiment)
    options, groups = _of_groups(dataset, quantiles, tag) if tag else (asked, {})
    counted = asked.unchunked() if form.has_groups else asked
    exact = statistics.fitted_stats(dataset, counted, quantiles)
    if dataset.summary.skipped:
        target.check(asked, layout, ["skip_bad"])
    record = statistics.record_of(dataset, counted, exact)
    columns = statistics.by_column(dataset, record, exact, quantiles)
    for own in map(layout.columns, ROLES):
        if len(own) == 1 and len(own[0].shape) == 1:
            columns[own[0].name] = padded(columns[own[0].name], width)
    wants_episodes = form.name == "lerobot" and lerobot.has_episodes_file(file)
    by_episode = _by_episode(dataset, layout) if wants_episodes else {}
    if side := dataset.side_columns():
        for column in side:
            target.check_joints(Layout((column,)), asked)
        other = dataset.of_columns(side)
        columns |= _of_side_columns(other, Layout(side), quantiles)
        by_episode |= _by_episode(other, Layout(side)) if wants_episodes else {}

    record = replace(record, options=options, format=form.name, embodiment=tag)
    keys = save.file_keys(record, columns, groups)
    recipe = as_recorded(keys, options)[1]
    recipe = recipe.changed(record=replace(recipe.record, options=options))
    entries = lerobot.episode_keys(file) if wants_episodes else {}
    entries |= Document.to_update(file, form.name).entries
    outdated = _left_out(entries, {*layout.available} - keys.keys())
    save.write(file, form, keys, recipe, outdated=outdated, by_episode=by_episode)
    return list(keys)


def _of_groups(
    dataset: Dataset, quantiles: list[float], embodiment: str
) -> tuple[Options, dict[str, NormStats]]:
    """The options as a file with relative joint groups decides them, and those groups' keys."""
    misfits = functools.partial(rules.misfit_deltas, dataset)
    plan = _core.plan_group_keys(dataset.options, dataset.schema(), embodiment, misfits)
    if plan.left_out:
        logger.info(
            "meta/modality.json: no relative statistics for %s: each is a rotation or a delta "
            "already, or has no state group of its name and width that it follows",
            ", ".join(plan.left_out),
        )
    if not plan.keys:
        return plan.options, {}
    actions = statistics.fitted_stats(dataset, plan.counted, quantiles, "relative")["actions"]
    return plan.options, save.sliced_by_group(actions, plan.keys)


def _of_side_columns(
    dataset: Dataset, layout: Layout, quantiles: list[float]
) -> dict[str, NormStats]:
    """`dataset` has them as its actions. Each counts every frame as it is."""
    exact = exact_stats(dataset, Options(), quantiles, "columns")
    widths = {"actions": layout.width("actions"), "state": 0}
    record = Record(Options(), layout, widths, int(exact["actions"].count[0]))
    columns = statistics.by_column(dataset, record, exact, quantiles, "side")
    return dict(save.file_keys(record, columns, {}))


def _left_out(entries: Mapping[str, Fields], columns: set[str]) -> list[str]:
    """A file's keys for these columns, which could not be summarized. A camera's is not one."""
    means = {key: fields.get("mean") for key, fields in entries.items() if key in columns}
    return [key for key, mean in means.items() if np.array(mean, object).ndim < 3]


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
