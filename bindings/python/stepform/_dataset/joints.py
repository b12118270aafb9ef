"""Makes the sources of a dataset agree on their joints."""

import copy

import numpy as np

from stepform._arguments import ROLES
from stepform._arrays.arrays import as_kind_of, to_numpy
from stepform._core import DataError
from stepform._episodes import Episodes
from stepform._layout import Column, Layout, conformed, merged
from stepform._messages import option, refuse
from stepform._options import Options


def was_prepared(episodes: Episodes) -> bool:
    return episodes._prepare_name is not None


def conformed_episodes(
    episodes: Episodes, like: Layout | None, options: Options, name: str, like_name: str
) -> Episodes:
    """Episodes that were read from files, with their joints in the order of `like`.

    They keep their layout only if it has the columns that the options name.
    """
    if (layout := episodes._layout) is None:
        return episodes
    episodes = copy.copy(episodes)
    if not was_prepared(episodes) and episodes._widths != [*map(layout.width, ROLES)]:
        episodes._layout = None  # Their arrays have been replaced.
        return episodes
    layout, orders = conformed(layout, like or layout, options, name, like_name)
    if orders and was_prepared(episodes):
        problem = f"{name} was prepared with its joints in another order than {like_name} has"
        remedy = f"give its files in its place, with {option('prepare')}"
        refuse("other_joints", f"{problem}: {remedy}", options.accept)
        orders = {}
    for role, order in orders.items():
        values = getattr(episodes, role)
        setattr(episodes, role, as_kind_of(np.take(to_numpy(values), order, axis=1), values))
    is_as_named = all(getattr(options, r) in (None, getattr(layout.names, r)) for r in ROLES)
    episodes._layout = layout if is_as_named else None
    return episodes


def common_column(key: str, sources: dict[str, dict[str, Column]], options: Options) -> Column:
    """The column of this name, which every source must have with the same shape and joints."""
    like = Layout((next(own[key] for own in sources.values() if key in own),))
    for name, own in sources.items():
        if key not in own or own[key].shape != like.actions[0].shape:
            raise DataError(f"{name} has no such column of shape {list(like.actions[0].shape)}")
        layout, _ = conformed(Layout((own[key],)), like, options, name, "the mixture")
        like = merged(like, layout)
    return like.actions[0]


def check_widths(widths: dict[str, list[int]]) -> None:
    def describe(name: str) -> str:
        actions, state = widths[name]
        return f"actions of width {actions} and " + (
            f"a state of width {state}" if state else "no state"
        )

    first = next(iter(widths), "")
    for name in widths:
        if widths[name] != widths[first]:
            raise DataError(
                f"{name} has {describe(name)}, but {first} has {describe(first)}. A mixture pools "
                f"its sources dimension by dimension: make them agree with {option('prepare')}, "
                f"{option('actions')} or {option('state')}, or give each its own statistics"
            )
