"""Where what a dataset calls its columns contradicts what a chunk does with them."""

import dataclasses
import re
from collections.abc import Iterator

from stepform._layout import Layout
from stepform._messages import option, setting
from stepform._options import Options
from stepform._relative import POSITION_WIDTH, Angle, Pose

_QUATERNION = re.compile(r"quat", re.IGNORECASE)
_ROTATION = re.compile(r"quat|euler|rpy|orientation|(^|[_.])rot", re.IGNORECASE)


def doubts(layout: Layout, chunk: Options) -> Iterator[str]:
    yield from _unlike_deltas(layout, chunk)
    named = {span: column.name for column, span in layout.column_spans("actions")}
    named |= {span: group.name for group, span in layout.group_spans("actions")}
    for span, name in named.items():
        if len(span) == 4 and _QUATERNION.search(name) and chunk.pairs.keys() >= set(span):
            yield (
                f"{option('delta')} subtracts '{name}', and the difference of two quaternions is "
                f"no rotation: use {option('pose', 'relative=[Pose(...)]')}"
            )
    for item in chunk.relative:
        if doubt := _misplaced(item, named) or _unlike_state(layout, item):
            yield f"{setting('relative', (item,))}: {doubt}"


def _unlike_deltas(layout: Layout, chunk: Options) -> Iterator[str]:
    """A delta that subtracts another joint, though the state has one of its own name."""
    pairs = chunk.pairs if chunk.state_index is None else {}
    if namesakes := {d: s for d, s in layout.namesakes().items() if pairs.get(d, s) != s}:
        first = min(namesakes)
        actions, state = (layout.labels(role, layout.width(role)) for role in ("actions", "state"))
        other = state[first] if first < len(state) else first
        mended = dataclasses.replace(chunk, relative=()).with_pairs(pairs | namesakes).state_index
        yield (
            f"action '{actions[first]}' subtracts state '{other}', though the dataset's metadata "
            f"pairs it with '{state[namesakes[first]]}': to pair the deltas by name, give "
            f"{setting('state_index', mended)}"
        )


def _unlike_state(layout: Layout, item: Pose | Angle) -> str | None:
    namesake = layout.namesakes().get(item.at, item.at)
    if not item._state_span or item.state_at != item.at or namesake == item.at:
        return None
    labels = layout.labels("state", layout.width("state"))
    return (
        f"it is taken against state '{labels[item.at]}', though the dataset's metadata pairs it "
        f"with '{labels[namesake]}': add state_at={namesake}"
    )


def _misplaced(item: Pose | Angle, named: dict[range, str]) -> str | None:
    """By the names of columns and groups that are just one rotation wide."""
    if not isinstance(item, Pose):
        return None
    rotation = item._span[POSITION_WIDTH:]
    for span, name in named.items():
        if len(span) in (3, 4) and _ROTATION.search(name):
            if span.start == item.at:
                return f"its position lies in '{name}': a pose has its position first"
            if span.start == rotation.start and span != rotation:
                return f"{item.rotation} has {len(rotation)} values, and '{name}' has {len(span)}"
    return None
