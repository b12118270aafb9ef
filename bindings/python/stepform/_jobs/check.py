"""Audits statistics against a dataset, each part against the values that it should be of."""

import dataclasses
import importlib.util
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from stepform._arguments import FUNCTIONS, Location, Role
from stepform._dataset import Dataset, exact_stats
from stepform._formats import load
from stepform._formats.gr00t import EMBODIMENT
from stepform._formats.matching import Match, match
from stepform._jobs import rules
from stepform._jobs.audit import Audit, Values
from stepform._jobs.report import CheckReport, KeyReport, Remedy
from stepform._jobs.selection import Selection
from stepform._jobs.statistics import chunk_stats
from stepform._messages import option
from stepform._options import OPTION_NAMES, USUAL_QUANTILES, Options
from stepform._recipe import Recipe
from stepform._record import MASK
from stepform._stats import (
    PER_TIMESTAMP,
    NormStats,
    Part,
    StatsByKey,
    arrays_of,
    keyed,
    map_columns,
    quantile_of,
    steps_of,
)
from stepform._system.atomic import check_writable
from stepform._system.urls import on_disk, without_secrets

# An audit is how a user learns whether statistics with a stale recipe still fit.
_AUDITED: dict[str, object] = {"accept": ["unknown_statistics"]}


def check_stats(
    source: object,
    stats_or_recipe: Recipe | Mapping[str, NormStats] | Location | None = None,
    *,
    tolerance: float = 0.1,
    plot: Location | None = None,
    embodiment: str | None = None,
    **options: object,
) -> CheckReport:
    """Audit statistics against the exact ones of a source: `stepform check`.

    They are a recipe's, or as `load_stats` gives or finds them, by default the dataset's own file
    with the recipe that it may have. The options are a `Recipe`'s, which say how the statistics are
    used, and those of `Recipe.fit`. A field may be off by `tolerance` of the data's spread. `plot`
    names a picture to draw. A checkpoint brings its own options, and `embodiment` is as
    `load_stats` takes it.
    """
    if not tolerance >= 0:
        raise ValueError(f"{option('tolerance')} must be 0 or more, not {tolerance}")
    if options.get("resume") is not None:
        raise TypeError("a check cannot be resumed")
    if plot is not None:
        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError(f"{option('plot')} needs the 'plot' extra, which has matplotlib")
        plot = on_disk(plot)
        check_writable(plot.parent)
    if embodiment is not None and not isinstance(stats_or_recipe, str | os.PathLike):
        raise ValueError(f"{option('embodiment')} needs the path of a checkpoint to choose in")
    given = {name: options.pop(name) for name in OPTION_NAMES if name in options}
    if isinstance(stats_or_recipe, Recipe):
        if stats_or_recipe.stats is None:
            raise ValueError("this recipe has no statistics: use the one that `fit` returns")
        stats, given = (
            keyed(stats_or_recipe.stats),
            Options.of(vars(stats_or_recipe)).values | given,
        )
    elif isinstance(stats_or_recipe, Mapping):
        stats = keyed(stats_or_recipe)
    else:
        path = _own_folder(source) if stats_or_recipe is None else stats_or_recipe
        stats = load.read_stats(path, embodiment, given | _AUDITED)
    stated = {**stats.origin.options, **given}
    dataset = Dataset(source, Options.of(stated), options, like=stats.origin.layout)
    # A file that is named by itself may go to any trainer, so every mode's fields must fit.
    is_for_any = stats_or_recipe is not None and not stats.origin.is_checkpoint
    known = stated.keys() - ({"mode"} - given.keys() if is_for_any else set())
    return check(dataset, stats, known, tolerance, plot)


def _own_folder(source: object) -> str:
    folder = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    is_path = isinstance(folder, str | os.PathLike)
    if not is_path or not load.files_in(Path(str(folder)).expanduser()):
        name = without_secrets(str(folder)) if is_path else "the source"
        raise ValueError(
            f"{name} has no statistics file of its own here: name one with "
            f"{option('stats', 'stats_or_recipe')}, or make one with `stepform stats`"
        )
    return str(folder)


def check(
    dataset: Dataset, stats: StatsByKey, given: Collection[str], tolerance: float, plot: Path | None
) -> CheckReport:
    """`given` names the options that were stated. The statistics imply some of the rest."""
    layout, record = dataset.schema(), stats.origin.record
    first = match(stats, layout, dataset.options, bool(layout.state) and not dataset.is_prepared)
    job = first.job.changed(**{n: v for n, v in first.defaults.items() if n not in given})
    differences = match(stats, layout, job, with_state=False).contradictions
    if record is not None and "other_reading" not in job.accept:
        differences += rules.other_functions(dataset, record)
        if not stats.origin.is_checkpoint:  # One does not say its sources.
            differences += rules.other_weights(dataset, record)

    is_of_frames = all(part.counts == "frames" for part in first.parts["actions"])
    chunk = job.single_frames() if is_of_frames else job.chunk
    exact = chunk_stats(dataset, chunk, job.all_quantiles)
    matched = match(stats, layout, job, "state" in exact)
    known = {chunk: exact}
    audits: list[Audit] = []
    reports: dict[str, KeyReport] = {}
    for role, parts in matched.parts.items():
        names = layout.for_model(job.chunk).labels(role, exact[role].mean.size)
        of_role, own = [], job.track(role)
        if not own.modes:
            reports[role] = KeyReport(parts[0].key, True, own.mode, False, [], [])
            continue
        for part in _merged(parts):
            values = _values(dataset, role, part, job, known)
            per_step = job.per_timestamp and part.counts == "chunks"
            view = dataclasses.replace(own.of_dimensions(values.rows[0]), per_timestamp=per_step)
            labels = [names[dimension] for dimension in values.rows[0]]
            of_role.append(
                Audit(part.key, part.stats, values, labels, view, "mode" not in given, tolerance)
            )
        reports[role] = _report(of_role, names)
        audits += of_role
    reports["actions"].problems[:0] = differences
    reports["actions"].fits &= not differences
    if plot is not None:
        if not audits:
            raise ValueError("nothing is normalized in mode identity, so there is nothing to plot")
        from stepform._jobs.audit_plot import draw

        draw(audits, plot)
    return CheckReport(
        all(report.fits for report in reports.values()),
        job.horizon,
        reports["actions"],
        reports.get("state"),
        _remedy(dataset, stats, matched, given, exact["actions"].mean.size, bool(differences)),
        job.fields("quantile"),
        job.track("state").fields("quantile"),
    )


def _merged(parts: list[Part]) -> Iterator[Part]:
    """Parts whose statistics are of the same kind of values are audited together."""
    alike: dict[tuple[str, int], list[Part]] = defaultdict(list)
    for place, part in enumerate(parts):
        alike[part.counts, place if len(part.rows or ()) > 1 else -1].append(part)
    for some in alike.values():
        if len(some) == 1:
            yield some[0]
            continue
        key = ", ".join(dict.fromkeys(part.key for part in some))
        row = [dimension for part in some for row in part.rows or () for dimension in row]
        yield Part(key, _side_by_side([part.stats for part in some]), (row,), some[0].counts)


def _side_by_side(stats: Sequence[NormStats]) -> NormStats:
    fields = [arrays_of(some) for some in stats]
    steps = min(filter(None, map(steps_of, stats)), default=None)
    return NormStats(
        **{
            name: np.concatenate(
                [some[name][:steps] if some[name].ndim == 2 else some[name] for some in fields], -1
            )
            for name in fields[0]
            if not name.endswith("count") and all(name in some for some in fields)
        }
    )


def _values(
    dataset: Dataset,
    role: Role,
    part: Part,
    job: Options,
    known: dict[Options, dict[str, NormStats]],
) -> Values:
    """`known` has the exact statistics so far, and gains any that this part needs."""
    chunk = job.chunk if part.counts == "chunks" else job.single_frames()
    if part.rows is not None and len(part.rows) > 1:
        pooled = Selection(role, part.rows, chunk)
        exact = exact_stats(dataset, pooled.chunk, job.all_quantiles, change=pooled)["actions"]
        return Values(dataset.shards(), pooled, exact, part.rows, exact.mean.size)
    if role == "state":
        exact = next(iter(known.values()))[role]
        steps = {PER_TIMESTAMP + f: v if f == "count" else v[None] for f, v in vars(exact).items()}
        exact = NormStats(**vars(exact), **steps)
    else:
        if chunk not in known:
            known[chunk] = exact_stats(dataset, chunk, job.all_quantiles)
        exact = known[chunk][role]
    width = exact.mean.size
    (row,) = part.rows or (range(width),)
    if part.rows is not None and width != dataset.schema().for_model(job.chunk).width(role):
        raise ValueError("prepare changed the width, so statistics cannot be keyed by column")
    exact = map_columns(exact, lambda values: values[..., row])
    return Values(dataset.shards(), Selection(role, None, chunk), exact, (row,), width)


def _report(audits: list[Audit], names: list[str]) -> KeyReport:
    dimensions = [
        dataclasses.replace(found, dimension=dimension, name=names[dimension])
        for audit in audits
        for row in audit.values.rows
        for dimension, found in zip(row, audit.dimensions, strict=True)
    ]
    return KeyReport(
        ", ".join(dict.fromkeys(audit.key for audit in audits)),
        all(audit.fits for audit in audits),
        audits[0].mode,
        any(audit.per_timestamp for audit in audits),
        [problem for audit in audits for problem in audit.problems],
        sorted(dimensions, key=lambda found: found.dimension),
    )


def _remedy(
    dataset: Dataset,
    stats: StatsByKey,
    matched: Match,
    given: Collection[str],
    width: int,
    differs: bool,
) -> Remedy:
    job, record, stored = matched.job, stats.origin.record, matched.parts["actions"][0].stats
    format = matched.format
    usual = Options().values
    options = {name: value for name, value in job.values.items() if value != usual[name]}
    options["edge"] = job.edge if "edge" in given else None
    if options["edge"] == ("drop" if format == "gr00t" else "repeat"):
        del options["edge"]
    for name in vars(job.columns).keys() - given:  # Those are the defaults.
        options.pop(name, None)
    if np.ndim(stored.mean) == 1 and stored.mean.size > width and not stored.mean[width:].any():
        options |= {"pad_to": stored.mean.size, "pad_stats": True}
    quantiles = {quantile_of(field) for field in vars(stored)} - {None}
    if format == "openpi" and quantiles > set(job.quantiles) == set(USUAL_QUANTILES):
        options["quantiles"] = sorted(quantiles)  # type: ignore[type-var]
    options["correlation"] = "action_correlation_cholesky" in vars(stored)
    options["embodiment"] = (
        record.embodiment
        if record and (record.embodiment != EMBODIMENT or stats.origin.is_checkpoint)
        else None
    )
    names = (record and record.functions.get(name) for name in FUNCTIONS)
    prepare, starts = (name if name and name != MASK else None for name in names)
    origin, mixture = stats.origin, record.mixture if record else None
    return Remedy(
        origin.file, format, options, differs, prepare, starts, mixture, origin.is_checkpoint
    )
