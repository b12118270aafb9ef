"""Applies the rules about data to each source of a dataset."""

from collections.abc import Mapping

from stepform import _core
from stepform._arguments import FUNCTIONS, ROLES
from stepform._dataset import Dataset
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import option, refuse, setting
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._record import MASK, UNKNOWN_FUNCTION, Record
from stepform._rules.functions import Probe
from stepform._rules.values import ValueRules, check_columns
from stepform._stats import NormStats, native_fields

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
            check_columns(layout, options, name)


def value_rules(
    dataset: Dataset,
    options: Options,
    state: Normalizer | None = None,
    stats: Mapping[str, NormStats] | None = None,
) -> ValueRules:
    """The data must have the units of the `stats`, or else of the first dataset among several."""
    units = None
    if stats is not None:
        fields = {role: native_fields(stats.get(role, NormStats())) for role in ROLES}
        units = [_core.magnitudes_in(fields[r], options.native, r) for r in ROLES], "the statistics"
    elif dataset.has_several:
        units = _core.magnitudes_of(_first_episodes(dataset)[0]), "the first dataset"
    return ValueRules(options, Layout() if dataset.is_prepared else dataset.schema(), state, units)


def check_values(
    dataset: Dataset,
    rules: ValueRules,
    exact: Mapping[str, NormStats] | None = None,
    held: Episodes | None = None,
) -> None:
    """`exact` are this chunk's statistics, and `held` the episodes if they have been read."""
    if rules.apply:
        firsts = _first_episodes(dataset) if held is None else [held]
        for member, episodes in zip(dataset.members, firsts, strict=True):
            rules.check(episodes, exact, member.name)


def misfit_deltas(dataset: Dataset, options: Options) -> set[int]:
    """The dimensions whose deltas would be refused, for a caller that chooses them itself."""
    firsts = _first_episodes(dataset)
    return {d for episodes in firsts for d in _core.misfit_dimensions(episodes, options.native)}


def _first_episodes(dataset: Dataset) -> list[Episodes]:
    width = sum(map(dataset.schema().width, ROLES))
    return dataset.first_episodes(min(_FIRST_FRAMES, _FIRST_VALUES // max(width, 1)))


def probes_of(dataset: Dataset, prepared: Record | list[int]) -> dict[str, list[Probe]]:
    """By option, for each source that has one. `prepared` tells the episodes' widths."""
    if isinstance(prepared, Record):
        prepared = [*prepared.options.stored_widths(prepared.widths).values()]
    layout = dataset.schema()
    takes = {"prepare": [layout.width("actions"), layout.width("state")], "starts": prepared}
    probes = {name: [Probe(function, takes[name])] for name, function in dataset.functions.items()}
    for member in dataset.members:
        for name, probe in (member.held._probes if member.held else {}).items():
            probes.setdefault(name, []).append(probe)
    return probes


def function_outputs(probes: Mapping[str, list[Probe]]) -> dict[str, tuple[float, ...]]:
    """By option, where they are known and the same for all sources."""
    each = {name: [probe.outputs for probe in some] for name, some in probes.items()}
    return {
        name: first
        for name, (first, *others) in each.items()
        if first and all(first == other or _core.give_the_same(first, other) for other in others)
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
    probes, names = probes_of(dataset, record), dataset.function_names
    outputs = function_outputs({f: probes[f] for f in probes if f in record.function_outputs})
    differences = []
    for function in FUNCTIONS:
        then, now = record.functions.get(function), names.get(function)
        same = _core.give_the_same(
            *(o.get(function, ()) for o in (record.function_outputs, outputs))
        )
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


def _are_named_alike(*names: str | None) -> bool:
    if MASK in names:
        return None not in names
    # A script's module is __main__ where it runs, and has its file's name where it is imported.
    return UNKNOWN_FUNCTION in names or len({n and n.rpartition(":")[2] for n in names}) == 1


def _difference(function: str, then: str | None, now: str | None) -> str:
    is_namesake = then and now and _are_named_alike(then, now)
    used = "one of that name that gives other values" if is_namesake else setting(function, now)
    return f"made with {setting(function, then)}, but used with {used}"
