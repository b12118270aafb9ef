"""Applies statistics from anywhere to a dataset, once they are known to suit it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from stepform._arguments import ROLES, Role
from stepform._chunker import Chunker
from stepform._core import DataError, Layout, check_rates, named_layout
from stepform._dataset import Dataset
from stepform._episodes import Episodes
from stepform._formats import FILE_FORMATS
from stepform._formats.matching import Match, joints_of, recorded
from stepform._formats.save import sliced_by_column
from stepform._jobs import rules
from stepform._jobs.statistics import with_functions
from stepform._normalizer import Normalizer
from stepform._options import CHUNKER_OPTIONS, Options
from stepform._record import Record
from stepform._rules import Rules, check_units
from stepform._stats import (
    NormStats,
    Origin,
    RoleStats,
    StatsByKey,
    check_rate,
    keyed,
    refuse_misuse,
)

_JUDGED_FRAMES = 1 << 13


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
    matched = Match(stats, stats.native().match_to_data(layout, options, dict(widths)))
    rules.check_metadata(dataset, matched.options)
    _check_joints(dataset, matched)
    if earlier is None:
        check_rate(matched.parts["actions"][0].stats, dataset.schema(), matched.options)
        record = Record(options, layout, widths, format=stats.origin.format)
        record = with_functions(record, dataset)
    else:  # What they remember of how they were made stays.
        rules.check_reading(dataset, earlier, name)
        layout = earlier.layout if earlier.is_of_a_source(layout) else layout
        record = replace(earlier, options=options, layout=layout, widths=widths)
    own = matched.by_role(record)
    normalizers(own, matched.options)
    return matched.options, own


def _check_joints(dataset: Dataset, matched: Match) -> None:
    """A key remembers its joints, even once it is taken out of its file or its recipe."""
    for role, (part, *_) in matched.parts.items():
        joints, prepare = part.stats._joints or (None, None)
        if joints and prepare == dataset.function_names.get("prepare"):
            dataset.schema().check_order(role, joints, matched.options.accept)


def _to_pick_from(stats: StatsByKey, options: Options) -> StatsByKey:
    """A recipe's statistics by column, if the options pick dimensions or groups from those."""
    record = stats.origin.record
    if record is None or FILE_FORMATS[stats.origin.format].is_by_column:
        return stats
    origin = Origin(stats.origin.file, "lerobot", replace(record, format="lerobot"))
    roles = [role for role in ROLES if record.layout.columns(role) and role in stats]
    unpicked = joints_of(origin, options)
    if unpicked is None or all(unpicked.columns(role) for role in roles):
        return stats
    keys = {k: v for role in roles for k, v in sliced_by_column(stats[role], role, record).items()}
    return recorded(keys, origin)


def adopt_for_serving(
    source: object, given: Mapping[str, NormStats], options: Options, keywords: Mapping[str, object]
) -> tuple[Options, RoleStats]:
    """As `adopt`. No chunker may ever see the data, so its first frames are judged here."""
    given = _to_pick_from(keyed(given), options)
    like = joints_of(given.origin, options)
    dataset = Dataset(source, options, keywords, like=like)
    decided, stats = adopt(dataset, given)
    if dataset.has_files:
        if not dataset.can_be_read_again:  # A stream is left for its chunker.
            return decided, stats
        most = min(dataset.reading.max_frames or _JUDGED_FRAMES, _JUDGED_FRAMES)
        first = vars(dataset.reading) | {"max_frames": most, "accept": decided.accept}
        dataset = Dataset(source, options, first, like=like)
    for episodes in dataset.first_episodes(_JUDGED_FRAMES):
        check_units(episodes, decided, stats)
    return decided, stats


def normalizers(stats: RoleStats, options: Options) -> dict[Role, Normalizer]:
    """Each role's normalizer. Refuses options that the statistics were not made for."""
    refuse_misuse(stats.origin.name, stats.record.options, options)
    if options.fps:
        check_rates(Layout(fps=options.fps), stats.record.layout, options, "the recipe", "its fit")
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


def read_chunker(dataset: Dataset, stats: StatsByKey, dtype: object) -> Chunker:
    """A chunker of the dataset's episodes, which must be finite and suit the statistics."""
    rules.check_metadata(dataset, dataset.options)
    episodes = dataset.read(finite=True)
    chunker_for, _ = chunker_maker(dataset, stats, episodes._widths, episodes, dtype)
    chunker = chunker_for(episodes)
    chunker._check_range()
    return chunker


def chunker_maker(
    dataset: Dataset,
    stats: StatsByKey | None,
    widths: list[int],
    held: Episodes | None = None,
    dtype: object = None,
) -> tuple[Callable[[Episodes], Chunker], Callable[[Episodes], object] | None]:
    """What makes a chunker of the `held` episodes or of a shard, and any rules left for a shard."""
    options, model_widths = dataset.options, dataset.options.model_widths(*widths)
    made: dict[Role, Normalizer] = {}
    by_role = made_with = None
    if stats is not None:
        options, by_role = adopt(dataset, stats, model_widths)
        made = normalizers(by_role, options)
        if (record := stats.origin.record) is not None:
            made_with = record.options.changed(**stats.origin.options)
    own = rules.value_rules(dataset, Rules(options, stats=by_role, made_with=made_with))
    rules.check_values(dataset, own, held=held)
    make = functools.partial(
        Chunker._of,
        chunk=Options().taking(options, CHUNKER_OPTIONS),
        actions=made.get("actions"),
        state=made.get("state"),
        dtype=dtype,
    )
    return make, own.check_shard if held is None and dataset.shards().streams else None
