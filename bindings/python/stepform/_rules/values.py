"""Refuses data that contradicts a chunk's deltas, poses, angles or hold-last, or its statistics.

The rules on values are in host/rules. This module takes their sample, and words their findings.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import Array
from stepform._core import Misfit, MisfitKind
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import option, refuse, setting
from stepform._options import Options
from stepform._relative import POSITION_WIDTH, Angle, Pose
from stepform._stats import NormStats

_JUDGED_FRAMES = 1 << 16
_JUDGED_VALUES = 1 << 23
_SAMPLED_FRAMES = 256
_LARGEST_STATE = 1000  # As Codec::kLargestState.
# Of the data that statistics were made from, at most 2% lies outside their usual quantiles.
_MOST_LARGE_SHARE = 0.1
_ROTATION = re.compile(r"quat|euler|rpy|orientation|(^|[_.])rot(ation|vec|$|[_.])", re.IGNORECASE)
_CAUSES = {
    MisfitKind.delta_already: "delta",
    MisfitKind.wrong_column: "delta",
    MisfitKind.lost_press: "held_rows",
}


def judged_frames(values_per_frame: int) -> int:
    """The rules look at so many of a source's first frames, which no sharding changes."""
    return min(_JUDGED_FRAMES, _JUDGED_VALUES // max(values_per_frame, 1))


def has_rules(options: Options) -> bool:
    return options.changes_actions or options.hold_window > 1


def check_columns(layout: Layout, options: Options, place: str = "") -> None:
    """Refuses options that contradict what the dataset's metadata says of its columns."""
    prefix = f"{place}: " if place else ""
    relative = {d for item in options.relative if item._state_span for d in item._span}
    relative.update(options.pairs)
    for group, span in layout.group_spans("actions"):
        if not group.is_absolute and relative.intersection(span):
            problem = (
                f'{prefix}meta/modality.json has "absolute": false for group {group.name!r}, so it '
                f"is a delta already: leave it out of {option('delta')} and {option('relative')}"
            )
            refuse("delta", problem, options.accept)
    named = {span: column.name for column, span in layout.column_spans("actions")}
    named |= {span: group.name for group, span in layout.group_spans("actions")}
    rotations = {
        s: name for s, name in named.items() if len(s) in (3, 4) and _ROTATION.search(name)
    }
    for pose in (item for item in options.relative if isinstance(item, Pose)):
        own = pose._span[POSITION_WIDTH:]
        for span, name in rotations.items():
            if span.start == pose.at:
                fault = f"its position lies in {name!r}: name the position's column first"
            elif span.start == own.start and span != own:
                fault = f"its form has {len(own)} values, and {name!r} has {len(span)}: give that"
                fault += " column's form"
            else:
                continue
            refuse("rotation", f"{prefix}{setting('relative', (pose,))}: {fault}", options.accept)


def check_episodes(
    episodes: Episodes,
    options: Options,
    stats: Mapping[str, NormStats] | None = None,
    layout: Layout | None = None,
    place: str = "",
) -> None:
    """Raises DataError for the first misfit that is not accepted. `layout` names the columns."""
    if not has_rules(options):
        return
    for name, rows in _pooled_datasets(episodes).items():
        found = find_misfits(episodes, options, stats, rows)
        for misfit in found:
            problem = _describe(misfit, found, episodes, options, layout or Layout(), rows.start)
            cause = _CAUSES.get(misfit.kind, "rotation")
            refuse(cause, ": ".join(filter(None, (place, name, problem))), options.accept)


def check_state(
    episodes: Episodes, stats: NormStats, encode: Callable[[Array], Array], layout: Layout
) -> None:
    """Refuses a dimension that often encodes beyond 1,000, with values that `stats` never saw."""
    for name, rows in _pooled_datasets(episodes).items():
        if not (rows := rows[: judged_frames(episodes.state_width)]):
            continue
        places = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_FRAMES)).astype(np.int64)
        state = _on_host(episodes.state, rows, places)
        encoded = np.abs(encode(state))
        is_large = encoded > _LARGEST_STATE
        if np.shape(stats.min) == np.shape(stats.max) == state.shape[1:]:
            is_large &= (state < stats.min) | (state > stats.max)
        for dimension in np.flatnonzero(is_large.mean(axis=0) > _MOST_LARGE_SHARE).tolist():
            label = _label(layout.labels("state", episodes.state_width), dimension)
            problem = (
                f"state {label} encodes to {encoded[:, dimension].max():.4g}, far outside its "
                f"statistics: check its units, fit again, or give {option('clip')}"
            )
            refuse("large_state", f"{name}: {problem}" if name else problem, ())


def _pooled_datasets(episodes: Episodes) -> dict[str, range]:
    """The rows of each. Judged together, a dataset that fits would hide one that does not."""
    numbers = episodes.dataset_index
    if numbers is None or not numbers.size:
        return {"": range(episodes.num_frames)}
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    ends = episodes._host_offsets[[*firsts, numbers.size]]
    return {f"dataset {numbers[e]}": range(*ends[n : n + 2]) for n, e in enumerate(firsts)}


def find_misfits(
    episodes: Episodes,
    options: Options,
    stats: Mapping[str, NormStats] | None = None,
    rows: range | None = None,
) -> list[Misfit]:
    """In the first of some `rows`. The chunk's exact `stats` show the extremes of all the data."""
    width, window = episodes.actions.shape[1], max(options.hold_window, 1)
    rows = range(episodes.num_frames) if rows is None else rows
    rows = rows[: judged_frames(width + episodes.state_width)]
    found = []
    if rows and options.changes_actions:
        delta = options.native_delta()
        if stats is None:
            extremes = _core.find_extremes(_part(episodes, rows), delta, window, any(options.steps))
        else:
            extremes = _extremes_in(stats, options, width)
        found = _core.find_misfits(*_sample(episodes, rows, window), extremes, delta)
    press = _core.find_lost_press(_part(episodes, rows), window) if rows and window > 1 else None
    return [*found, press] if press else found


def _on_host(values: Array, rows: range, places: NDArray[np.int64] | slice) -> NDArray[np.float32]:
    """Those at some `places` among the `rows`. No more than the `rows` leave a GPU."""
    if isinstance(values, _core.DeviceArray):
        return arrays.to_numpy(values._rows(rows.start, rows.stop))[places]
    return arrays.to_numpy(values[rows.start : rows.stop][places])


def _offsets(episodes: Episodes, rows: range) -> NDArray[np.int64]:
    first, end = np.searchsorted(episodes._host_offsets, [rows.start, rows.stop])
    return np.append(episodes._host_offsets[first:end] - rows.start, len(rows))


def _part(episodes: Episodes, rows: range) -> Episodes:
    state = None if episodes.state is None else _on_host(episodes.state, rows, slice(None))
    return Episodes(_on_host(episodes.actions, rows, slice(None)), state, _offsets(episodes, rows))


def _sample(
    episodes: Episodes, rows: range, hold_window: int
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """The actions of evenly spread held rows, their states, and the states before and after."""
    count, offsets = min(len(rows), _SAMPLED_FRAMES), _offsets(episodes, rows)
    places = np.arange(count) * len(rows) // count
    after = np.searchsorted(offsets, places, side="right")
    first, last = offsets[after - 1], offsets[after] - 1
    places -= (places - first) % hold_window
    neighbours = np.stack([places, np.maximum(places - 1, first), np.minimum(places + 1, last)])
    if episodes.state is None:
        state = np.empty((3, count, 0), np.float32)
    else:
        state = _on_host(episodes.state, rows, neighbours)
    return _on_host(episodes.actions, rows, places), state[0], state[1], state[2]


def _extremes_in(stats: Mapping[str, NormStats], options: Options, width: int) -> _core.Extremes:
    """A wrap shows at once, at the two steps nearest the frame. Later steps also hold motion."""
    actions, state = stats["actions"], stats.get("state", NormStats(min=[], max=[]))
    nearest = np.argsort(np.abs(options.steps))[:2]
    largest = np.maximum(-actions.per_timestamp_min[nearest], actions.per_timestamp_max[nearest])
    jump = np.zeros(width)
    jump[options.stored_dimensions(width)] = largest.max(axis=0)
    return _core.Extremes(jump.tolist(), state.min.tolist(), state.max.tolist())


def _describe(
    misfit: Misfit,
    found: Sequence[Misfit],
    episodes: Episodes,
    options: Options,
    layout: Layout,
    first_row: int,
) -> str:
    dimension, kind, value = misfit.dimension, misfit.kind, misfit.value
    name = _label(layout.labels("actions", episodes.actions.shape[1]), dimension)
    item = next((item for item in options.relative if dimension in item._span), None)
    declared = "" if item is None else setting("relative", (item,))
    pose, angle = option("pose", "relative=[Pose(...)]"), option("angle", "relative=[Angle(...)]")
    where = f"{declared}: in the {'state' if misfit.is_in_state else 'actions'}"
    degrees = "period=360" if isinstance(item, Angle) else "degrees"
    match kind:
        case MisfitKind.delta_already:
            return (
                f"action {name} is a delta or a velocity already, or has other units than the "
                f"state, so it cannot subtract the state: leave it out of "
                f"{declared or option('delta')}"
            )
        case MisfitKind.wrong_column:
            state = _label(layout.labels("state", episodes.state_width), misfit.other)
            if item is None:
                rivals = {m.dimension: m.other for m in found if m.kind is kind}
                pairs = {d: rivals.get(d, column) for d, column in options.pairs.items()}
                index = tuple(pairs.get(d, d) for d in range(max(pairs) + 1))
                remedy = f"give {setting('state_index', index)}"
            else:
                remedy = f"give {declared} state_at={misfit.other - dimension + item.at}"
            return (
                f"action {name} follows state {state}, but it subtracts another column, which is "
                f"{value:.3g} away on average: {remedy}"
            )
        case MisfitKind.wraps:
            return (
                f"the delta of action {name} jumps by a full turn of {value:.4g}, so it is an "
                f"angle that wraps: use {pose} for an end effector, or {angle} for a joint"
            )
        case MisfitKind.quaternion_delta:
            return (
                f"the four deltas from action {name} on are of a quaternion, and the difference "
                f"of two quaternions is no rotation: use {pose}"
            )
        case MisfitKind.degrees:
            return f"{where}, angles reach {value:.4g}, as degrees do: add {degrees}"
        case MisfitKind.radians:
            return f"{where}, angles wrap at 2π, as radians do: leave out {degrees}"
        case MisfitKind.not_unit:
            return (
                f"{where}, the rotation has a vector of length {value:.3g}, where that form has "
                "1: give the pose's right first column and form"
            )
        case MisfitKind.quaternion:
            return f"{where}, the rotation is a quaternion: declare it as quat_xyzw or quat_wxyz"
        case MisfitKind.lost_press:
            row, offsets = first_row + misfit.other, episodes._host_offsets
            place = np.searchsorted(offsets, row, side="right") - 1
            return (
                f"episode {episodes.episode_index[place]}, frame "
                f"{row - offsets[place]}: action {name} is pressed and "
                f"released between two rows that {setting('hold_window', options.hold_window)} "
                "keeps, so the press would vanish: give the window that the log was written with"
            )


def _label(labels: Sequence[str], dimension: int) -> str:
    label = labels[dimension]
    return label if label == str(dimension) else f"{dimension} ({label!r})"
