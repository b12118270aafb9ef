"""Audits statistics against a dataset, each part against the values that it should be of."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from stepform import _stats
from stepform._arguments import ROLES, Format, Location, Role
from stepform._dataset import Dataset, collective
from stepform._dataset.passes import exact_stats
from stepform._formats import FILE_FORMATS, load
from stepform._formats.matching import Match, joined, joints_of, match
from stepform._jobs import rules
from stepform._jobs.audit import Audit, CheckReport, KeyReport, Remedy, Values
from stepform._jobs.figures import plot_file
from stepform._jobs.statistics import Selection, chunk_stats
from stepform._jobs.tokens import token_report
from stepform._messages import option
from stepform._options import OPTION_NAMES, USUAL_QUANTILES, Options
from stepform._recipe import Recipe
from stepform._stats import PER_TIMESTAMP, NormStats, Part, StatsByKey, keyed, quantile_of
from stepform._system.urls import without_secrets


@collective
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
    plot = plot_file(plot)
    if embodiment is not None and not isinstance(stats_or_recipe, str | os.PathLike):
        raise ValueError(f"{option('embodiment')} needs the path of a checkpoint to choose in")
    given = {name: options.pop(name) for name in OPTION_NAMES if name in options}
    if isinstance(stats_or_recipe, Recipe):
        stats, given = stats_or_recipe._stats, Options.of(vars(stats_or_recipe)).values | given
    elif isinstance(stats_or_recipe, Mapping):
        stats = keyed(stats_or_recipe)
    else:
        path = _own_folder(source) if stats_or_recipe is None else stats_or_recipe
        # An audit is how a user learns whether statistics with a stale recipe still fit.
        stats = load.read_stats(path, embodiment, given | {"accept": ["unknown_statistics"]})
    stated = {**stats.origin.options, **given}
    asked = Options.of(stated)
    dataset = Dataset(source, asked, options, like=joints_of(stats.origin, asked))
    # A file that is named by itself may go to any trainer, so every mode's fields must fit.
    is_for_any = stats_or_recipe is not None and not stats.origin.is_checkpoint
    lacks_mode = asked.mode is None or (is_for_any and "mode" not in given)
    known = stated.keys() - ({"mode"} if lacks_mode else set())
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
    options = first.options.changed(**{n: v for n, v in first.defaults.items() if n not in given})
    differences = match(stats, layout, options, with_state=False).contradictions
    if record is not None and "other_reading" not in options.accept:
        differences += rules.other_functions(dataset, record)
        if not stats.origin.is_checkpoint:  # One does not say its sources.
            differences += rules.other_weights(dataset, record)

    is_of_frames = all(part.counts == "frames" for part in first.parts["actions"])
    chunk = options.single_frames() if is_of_frames else options.chunk
    exact = chunk_stats(dataset, chunk, options.all_quantiles)
    matched = match(stats, layout, options, "state" in exact)
    known = {chunk: exact}
    audits: list[Audit] = []
    reports: dict[str, KeyReport] = {}
    for role, parts in matched.parts.items():
        names = layout.model_labels(role, exact[role].mean.size, options.chunk)
        of_role, own = [], options.track(role)
        if not own.modes:
            reports[role] = KeyReport(parts[0].key, True, "identity", False, [], [])
            continue
        unscaled = options.native.unscaled(role, len(names))
        for part in _merged(parts):
            values = _values(dataset, role, part, options, known)
            per_step = options.per_timestamp and part.counts == "chunks"
            view = dataclasses.replace(own.of_dimensions(values.rows[0]), per_timestamp=per_step)
            audit = Audit(part.key, part.stats, values, view, "mode" not in given, tolerance)
            for dimension, found in zip(values.rows[0], audit.report.dimensions, strict=True):
                found.name = names[dimension]
                found.problems = [] if unscaled[dimension] else found.problems
            of_role.append(audit)
        reports[role] = _report(of_role, names)
        audits += of_role
    reports["actions"].problems[:0] = differences
    reports["actions"].fits &= not differences
    if plot is not None:
        if not audits:
            raise ValueError("nothing is normalized in mode identity, so there is nothing to plot")
        from stepform._jobs.audit_plot import draw

        draw(audits, all(report.fits for report in reports.values()), plot)
    has_tokens = options.tokens is not None and not reports["actions"].problems
    return CheckReport(
        all(report.fits for report in reports.values()),
        options.horizon,
        reports["actions"],
        reports.get("state"),
        _remedy(stats, matched, given, exact["actions"].mean.size, bool(differences)),
        options.fields("quantile"),
        options.track("state").fields("quantile"),
        token_report(dataset, matched, exact["actions"].mean.size) if has_tokens else None,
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
        row = sorted(dimension for part in some for row in part.rows or () for dimension in row)
        yield Part(key, joined(some, Options()), (row,), some[0].counts)


def _values(
    dataset: Dataset,
    role: Role,
    part: Part,
    options: Options,
    known: dict[Options, dict[str, NormStats]],
) -> Values:
    """`known` has the exact statistics so far, and gains any that this part needs."""
    chunk = options.chunk if part.counts == "chunks" else options.single_frames()
    if part.rows is not None and len(part.rows) > 1:
        pooled = Selection(role, part.rows, chunk)
        exact = exact_stats(dataset, pooled.chunk, options.all_quantiles, change=pooled)["actions"]
        return Values(dataset.shards(), pooled, exact, part.rows, exact.mean.size)
    if role == "state":
        exact = next(iter(known.values()))[role]
        steps = {PER_TIMESTAMP + f: v if f == "count" else v[None] for f, v in vars(exact).items()}
        exact = NormStats(**vars(exact), **steps)
    else:
        if chunk not in known:
            known[chunk] = exact_stats(dataset, chunk, options.all_quantiles)
        exact = known[chunk][role]
    width = exact.mean.size
    (row,) = part.rows or (range(width),)
    if part.rows is not None and width != dataset.schema().for_model(options.chunk).width(role):
        raise ValueError("prepare changed the width, so statistics cannot be keyed by column")
    exact = _stats.of_dimensions(exact, row)
    return Values(dataset.shards(), Selection(role, None, chunk), exact, (row,), width)


def _report(audits: list[Audit], names: list[str]) -> KeyReport:
    dimensions = [
        dataclasses.replace(found, dimension=dimension, name=names[dimension])
        for audit in audits
        for row in audit.values.rows
        for dimension, found in zip(row, audit.report.dimensions, strict=True)
    ]
    each = [audit.report for audit in audits]
    problems = [problem for own in each for problem in own.problems]
    return KeyReport(
        ", ".join(dict.fromkeys(own.key for own in each)),
        not problems and not any(found.problems for found in dimensions),
        each[0].mode,
        any(own.per_timestamp for own in each),
        problems,
        sorted(dimensions, key=lambda found: found.dimension),
    )


def _remedy(
    stats: StatsByKey, matched: Match, given: Collection[str], width: int, differs: bool
) -> Remedy:
    options, origin, form = matched.options, matched.origin, FILE_FORMATS[matched.format]
    usual, stored = Options(edge=form.edge).values, matched.parts["actions"][0].stats
    # Unless they are given, these follow from the format and the data.
    implied = {"edge", *ROLES}.difference(given)
    flags = {n: v for n, v in options.values.items() if v != usual[n] and n not in implied}
    if "mode" in given or origin.options.get("mode"):  # Else the new file could not be served.
        flags["mode"] = options.mode
    if np.ndim(stored.mean) == 1 and stored.mean.size > width and not stored.mean[width:].any():
        flags |= {"pad_to": stored.mean.size, "pad_stats": True}
    quantiles = {q for q in map(quantile_of, vars(stored)) if q is not None}
    if not form.is_by_column and quantiles > set(options.quantiles) == set(USUAL_QUANTILES):
        flags["quantiles"] = sorted(quantiles)
    flags["correlation"] = "action_correlation_cholesky" in vars(stored)
    if origin.record and (origin.record.embodiment != form.embodiment or origin.is_checkpoint):
        flags["embodiment"] = origin.record.embodiment
    has_fingerprints = any(
        key._fingerprint for key in origin.for_files.get("gr00t", stats).values()
    )
    format: Format = "gr00t_n16" if form.has_groups and not has_fingerprints else form.name
    return Remedy(origin, format, flags, differs)
