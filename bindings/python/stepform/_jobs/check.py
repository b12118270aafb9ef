"""Audits statistics against a dataset. This module reads; host/rules compares, and words it."""

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

import numpy as np

from stepform import _core
from stepform._arguments import Format, Location, RecipeMode, Role
from stepform._arrays.arrays import Array
from stepform._chunker import Chunker
from stepform._dataset import Dataset, Shard, collective
from stepform._dataset.passes import exact_stats
from stepform._episodes import Episodes
from stepform._formats import load
from stepform._formats.matching import Match, joined, joints_of, match
from stepform._jobs import plots, rules
from stepform._jobs.chunk_files import token_surveys
from stepform._jobs.statistics import Selection, chunk_stats
from stepform._messages import option
from stepform._normalizer import Normalizer
from stepform._options import OPTION_NAMES, Options
from stepform._recipe import Recipe
from stepform._stats import NormStats, Origin, StatsByKey, keyed, native_fields
from stepform._system.urls import without_secrets


@dataclass
class DimensionReport:
    """One dimension's stored fields, beside the data's exact ones."""

    dimension: int
    name: str
    stored: dict[str, float]
    exact: dict[str, float]
    outside: float | None  # The share of the values outside the stored quantiles.
    no_spread_cells: int | None
    largest_normalized: float | None
    problems: list[str]


@dataclass
class KeyReport:
    """The findings on the actions or on the state. `key` lists the keys of their statistics."""

    key: str
    fits: bool
    mode: RecipeMode
    per_timestamp: bool
    problems: list[str]
    dimensions: list[DimensionReport]


@dataclass
class TokenReport:
    """The tokens of a chunk, and how far they move each dimension, in the robot's units."""

    mean_tokens: float
    most_tokens: int
    names: list[str]
    rms_error: list[float]
    largest_error: list[float]


@dataclass(frozen=True)
class Remedy:
    """What `write_stats` needs, to replace the statistics with ones that fit."""

    origin: Origin
    format: Format
    options: dict[str, object]  # Those of `stepform stats`, where they are not its defaults.
    recipe_differs: bool  # Whether the check's options contradict the recipe that the file has.


@dataclass
class CheckReport:
    """What a check found. `str()` gives the tables of `stepform check`, `to_dict()` its JSON."""

    fits: bool
    horizon: int
    actions: KeyReport
    state: KeyReport | None
    tokens: TokenReport | None
    remedy: Remedy = field(repr=False)
    _text: str = field(repr=False)

    def to_dict(self) -> dict[str, object]:
        keys = {"actions": self.actions, "state": self.state, "tokens": self.tokens}
        reports = {role: asdict(key) for role, key in keys.items() if key}
        return {"fits": self.fits, "horizon": self.horizon, **reports}

    def __str__(self) -> str:
        return self._text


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
    plot = plots.plot_file(plot)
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
    found = _core.Check(options, differences, "mode" not in given, tolerance, plot is not None)
    for role, parts in matched.parts.items():
        if not options.track(role).modes:
            found.add_unscaled(role, parts[0].key)
            continue
        names = layout.model_labels(role, exact[role].mean.size, options.chunk)
        for part in _core.audited_parts([part.native() for part in parts]):
            selection, own = _exact_of(dataset, role, part, options, known)
            shares = functools.partial(_shares_between, dataset, selection)
            found.add(role, part, native_fields(own), selection.chunk, shares, names)
    if plot is not None:
        plots.draw_check(found, plot)
    actions, width, tokens = _key_report(found, "actions"), exact["actions"].mean.size, None
    if options.tokens is not None and not actions.problems:
        tokens = _token_report(dataset, matched, width)
        found.add_tokens(*astuple(tokens))
    state = _key_report(found, "state") if "state" in matched.parts else None
    remedy = _remedy(matched, given, width, bool(differences))
    text = found.text(remedy.origin.file or "It")
    return CheckReport(found.fits, options.horizon, actions, state, tokens, remedy, text)


def _exact_of(
    dataset: Dataset,
    role: Role,
    part: _core.StatsPart,
    options: Options,
    known: dict[Options, dict[str, NormStats]],
) -> tuple[Selection, NormStats]:
    """The values that a part should be of, and their statistics. `known` keeps those by chunk."""
    chunk = options.single_frames() if part.counts_frames else options.chunk
    if len(part.rows) > 1:
        pooled = Selection(role, tuple(part.rows), chunk)
        exact = exact_stats(dataset, pooled.chunk, options.all_quantiles, change=pooled)
        return pooled, exact["actions"]
    if role == "actions" and chunk not in known:
        known[chunk] = exact_stats(dataset, chunk, options.all_quantiles)
    own = known[chunk if role == "actions" else next(iter(known))][role]
    if part.rows and own.mean.size != dataset.schema().for_model(options.chunk).width(role):
        raise ValueError("prepare changed the width, so statistics cannot be keyed by column")
    return Selection(role, None, chunk), own


def _count_between(of: Selection, low: Array, high: Array, _: Shard, episodes: Episodes) -> Array:
    return _core.count_between(of(episodes), of.chunk.native_stats(), low, high).sum(axis=1)


def _shares_between(dataset: Dataset, of: Selection, low: Array, high: Array) -> Array:
    """`[K * D]`: the share of each dimension's values that lie within bounds `[K, H, D]`."""
    # One more bound counts each source's values, which are as many in every dimension.
    everything = np.full_like(low[:1], np.inf)
    bounds = np.concatenate([low, -everything]), np.concatenate([high, everything])
    shards = dataset.shards().on_host()
    counts = np.zeros((len(shards.shares), len(low) + 1, low.shape[-1]))
    for shard, own in shards.map(functools.partial(_count_between, of, *bounds)):
        counts[shard.source] += own
    return np.average(counts[:, :-1] / counts[:, -1:], axis=0, weights=shards.shares).ravel()


def _key_report(found: _core.Check, role: Role) -> KeyReport:
    fields = found.fields(role)
    fields["dimensions"] = [DimensionReport(**own) for own in fields["dimensions"]]
    return KeyReport(**fields)


def _token_report(dataset: Dataset, matched: Match, width: int) -> TokenReport:
    """Of every chunk of the model's `width`. In a mixture, each source counts by its share."""
    options = matched.options
    scaling = Normalizer._of(joined(matched.parts["actions"], options), options, "actions", width)
    chunk = options.chunk.changed(tokens=options.tokens)
    make = functools.partial(Chunker._of, chunk=chunk, actions=scaling)
    each = token_surveys(dataset, make, with_errors=True)
    names = dataset.schema().labels("actions", width - options.added_width)
    return TokenReport(names=names, **_core.pooled_survey(each, dataset.shards().shares))


def _remedy(matched: Match, given: Collection[str], width: int, differs: bool) -> Remedy:
    origin = matched.origin
    stated = [*given, "mode"] if origin.options.get("mode") else [*given]
    flags = _core.options_to_remake(matched._native, origin.native(), stated, width)
    flags["correlation"] = "action_correlation_cholesky" in vars(matched.parts["actions"][0].stats)
    return Remedy(origin, matched.format, flags, differs)
