"""Applies the rules about data to each source of a dataset."""

import functools
from collections.abc import Callable, Mapping

from stepform import _core
from stepform._arguments import FUNCTIONS, ROLES
from stepform._dataset import Dataset
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import option, refuse, setting
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._record import MASK, UNKNOWN_FUNCTION, Record
from stepform._rules import values
from stepform._rules.functions import Probe, give_the_same
from stepform._stats import NormStats

# 64 MB in float32. A batch of larger chunks fits no GPU, so it is a slip of the keyboard.
MAX_CHUNK_VALUES = 1 << 24
# Of data that streams, so much is judged together, however small its shards are.
_FIRST_FRAMES = 1 << 16
_FIRST_VALUES = 1 << 23


def check_chunk_size(options: Options) -> None:
    if options.horizon * (options.pad_to or 1) > MAX_CHUNK_VALUES:
        raise ValueError(
            f"{setting('horizon', options.horizon)} and {setting('pad_to', options.pad_to)} pass "
            f"the limit of {MAX_CHUNK_VALUES:,} values in a padded chunk"
        )


def check_metadata(dataset: Dataset, options: Options) -> None:
    """The rules that need no values, so that they come before the work."""
    check_chunk_size(options)
    if not dataset.is_prepared:  # It may have moved the dimensions.
        for name, layout in dataset.layouts.items():
            values.check_columns(layout, options, name)


def check_values(
    dataset: Dataset,
    options: Options,
    stats: Mapping[str, NormStats] | None = None,
    held: Episodes | None = None,
) -> None:
    """`stats` are the exact ones of this chunk, and `held` the episodes if they have been read."""
    if not values.has_rules(options):
        return
    layout = None if dataset.is_prepared else dataset.schema()
    firsts = _first_episodes(dataset) if held is None else [held]
    for member, episodes in zip(dataset.members, firsts, strict=True):
        values.check_episodes(episodes, options, stats, layout, member.name)


def shard_check(
    dataset: Dataset, options: Options, *more: Callable[[Episodes], None]
) -> Callable[[Episodes], Episodes] | None:
    """What judges each shard of data that streams, as it passes. `more` are further rules."""
    layout = None if dataset.is_prepared else dataset.schema()
    has_rules = more or values.has_rules(options)
    return functools.partial(_checked, options, layout, more) if has_rules else None


def _checked(
    options: Options,
    layout: Layout | None,
    more: tuple[Callable[[Episodes], None], ...],
    episodes: Episodes,
) -> Episodes:
    is_long = episodes.num_frames >= _core.LEAST_STRETCH  # Else only a lost press is beyond chance.
    values.check_episodes(episodes, options if is_long else options.single_frames(), None, layout)
    for check in more if is_long else ():
        check(episodes)
    return episodes


def check_state(
    dataset: Dataset, options: Options, stats: NormStats, scaling: Normalizer, held: Episodes | None
) -> list[Callable[[Episodes], None]]:
    """Refuses a state that is far from its statistics. Gives that rule, if it applies."""
    track = options.track("state")
    if not track.modes or track.clip or "large_state" in options.accept:
        return []
    layout = Layout() if dataset.is_prepared else dataset.schema()
    check = functools.partial(values.check_state, stats, scaling.normalize, options, layout)
    for episodes in _first_episodes(dataset) if held is None else [held]:
        check(episodes)
    return [check]


def misfit_deltas(dataset: Dataset, options: Options) -> set[int]:
    """The dimensions whose deltas would be refused, for a caller that chooses them itself."""
    found = (values.find_misfits(episodes, options) for episodes in _first_episodes(dataset))
    is_held = _core.MisfitKind.lost_press
    return {misfit.dimension for some in found for misfit in some if misfit.kind is not is_held}


def _first_episodes(dataset: Dataset) -> list[Episodes]:
    width = sum(map(dataset.schema().width, ROLES))
    return dataset.first_episodes(min(_FIRST_FRAMES, _FIRST_VALUES // max(width, 1)))


def is_finite_as_read(dataset: Dataset, options: Options) -> bool:
    """Whether the reader has refused all NaN. It sees no arrays, and decodes no rotations."""
    has_rotations = options.relative or options.state_relative or options.state_sincos
    return not has_rotations and all(member.files is not None for member in dataset.members)


def probes_of(dataset: Dataset, widths: list[int]) -> dict[str, list[Probe]]:
    """By option, for each source that has one. `widths` are those of the episodes, as prepared."""
    layout = dataset.schema()
    takes = {"prepare": [layout.width("actions"), layout.width("state")], "starts": widths}
    probes = {name: [Probe(function, takes[name])] for name, function in dataset.functions.items()}
    for member in dataset.members:
        for name, probe in (member.held._probes if member.held else {}).items():
            probes.setdefault(name, []).append(probe)
    return probes


def function_outputs(probes: Mapping[str, list[Probe]]) -> dict[str, tuple[float, ...]]:
    """By option, where they are known and the same for all sources."""
    return {
        name: first.outputs
        for name, (first, *others) in probes.items()
        if first.outputs and all(give_the_same(first.outputs, other.outputs) for other in others)
    }


def check_reading(dataset: Dataset, record: Record, name: str) -> None:
    """Refuses another `prepare` or `starts` than those that statistics were made with."""
    _refuse_reading(dataset, name, other_functions(dataset, record))


def check_nothing_forgotten(dataset: Dataset, record: Record, name: str) -> None:
    """For new statistics from an earlier recipe, which brings no functions and no weights."""
    forgotten = [f for f, then in record.functions.items() if then]
    forgotten = [f for f in forgotten if f not in dataset.function_names]
    differences = [_difference(f, record.functions[f], None) for f in forgotten]
    weights = other_weights(dataset, record) if dataset.mixture is None else []
    _refuse_reading(dataset, name, differences + weights)


def _refuse_reading(dataset: Dataset, name: str, differences: list[str]) -> None:
    if differences:
        problem = f"{name}: {'; '.join(differences)}: give the same, or fit again"
        refuse("other_reading", problem, dataset.options.accept)


def other_functions(dataset: Dataset, record: Record) -> list[str]:
    """How `prepare` and `starts` differ from the record's: by what they give, or else by name."""
    if not record.frames and not record.functions:  # Another tool made them, and does not say.
        return []
    probes, names = probes_of(dataset, stored_widths(record)), dataset.function_names
    outputs = function_outputs({f: probes[f] for f in probes if f in record.function_outputs})
    differences = []
    for function in FUNCTIONS:
        then, now = record.functions.get(function), names.get(function)
        same = give_the_same(record.function_outputs.get(function, ()), outputs.get(function, ()))
        if not (_are_named_alike(then, now) if same is None else same):
            differences.append(_difference(function, then, now))
    return differences


def other_weights(dataset: Dataset, record: Record) -> list[str]:
    then, now = record.mixture, dataset.mixture
    if then == now or (then and now and then.weighs_as(now)):
        return []
    made, used = (
        f"{setting('weights', m.weights)} for {', '.join(m.sources)}"
        if m
        else f"no {option('weights')}"
        for m in (then, now)
    )
    return [f"made with {made}, but used with {used}"]


def stored_widths(record: Record) -> list[int]:
    """Of the episodes' actions and state, before poses change their form."""
    return [*record.options.stored_widths(record.widths).values()]


def _are_named_alike(*names: str | None) -> bool:
    if MASK in names:
        return None not in names
    # A script's module is __main__ where it runs, and has its file's name where it is imported.
    return UNKNOWN_FUNCTION in names or len({n and n.rpartition(":")[2] for n in names}) == 1


def _difference(function: str, then: str | None, now: str | None) -> str:
    is_namesake = then and now and _are_named_alike(then, now)
    used = "one of that name that gives other values" if is_namesake else setting(function, now)
    return f"made with {setting(function, then)}, but used with {used}"
