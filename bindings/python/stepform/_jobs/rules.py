"""Applies the rules about data to each source of a dataset."""

from collections.abc import Mapping
from dataclasses import replace

from stepform import _core
from stepform._arguments import ROLES
from stepform._dataset import Dataset
from stepform._episodes import Episodes
from stepform._messages import option, refuse, setting
from stepform._options import Options
from stepform._record import Record
from stepform._rules import Rules
from stepform._rules.functions import Probe
from stepform._stats import NormStats

# Of data that streams, so much is judged together, however small its shards are.
_FIRST_FRAMES = 1 << 16
_FIRST_VALUES = 1 << 23


def check_metadata(dataset: Dataset, options: Options) -> None:
    """The rules that need no values, so that they come before the work."""
    _core.check_chunk_size(options)
    if not dataset.is_prepared:  # It may have moved the dimensions.
        for name, layout in dataset.layouts.items():
            _core.check_columns(layout, options, name)


def value_rules(dataset: Dataset, rules: Rules) -> Rules:
    """With the data's names. Without statistics, it must have the units of its first dataset."""
    if rules.stats is None and dataset.has_several:
        rules = replace(rules, first=_core.magnitudes_of(_first_episodes(dataset)[0]))
    return replace(rules, layout=_core.Layout() if dataset.is_prepared else dataset.schema())


def check_values(
    dataset: Dataset,
    rules: Rules,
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
    return {d for episodes in firsts for d in _core.misfit_dimensions(episodes, options)}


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
    each = {name: _core.common_outputs([p.outputs for p in some]) for name, some in probes.items()}
    return {name: outputs for name, outputs in each.items() if outputs}


def check_reading(dataset: Dataset, record: Record, name: str) -> None:
    """Refuses another `prepare` or `starts` than those that statistics were made with."""
    _refuse_reading(dataset, name, other_functions(dataset, record))


def check_nothing_forgotten(dataset: Dataset, record: Record, name: str) -> None:
    """For new statistics from an earlier recipe, which brings no functions and no weights."""
    kept = dataset.function_names
    forgotten = {f: then for f, then in record.functions.items() if then and f not in kept}
    differences = _core.other_functions(replace(record, functions=forgotten), {}, {})
    weights = other_weights(dataset, record) if dataset.mixture is None else []
    _refuse_reading(dataset, name, differences + weights)


def _refuse_reading(dataset: Dataset, name: str, differences: list[str]) -> None:
    if differences:
        problem = f"{name}: {'; '.join(differences)}: give the same, or fit again"
        refuse("other_reading", problem, dataset.options.accept)


def other_functions(dataset: Dataset, record: Record) -> list[str]:
    """How `prepare` and `starts` differ from the record's: by what they give, or else by name."""
    probes = probes_of(dataset, record)
    outputs = function_outputs({f: probes[f] for f in probes if f in record.function_outputs})
    return _core.other_functions(record, dataset.function_names, outputs)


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
