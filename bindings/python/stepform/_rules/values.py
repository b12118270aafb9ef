"""Refuses data that contradicts a chunk's deltas, poses, angles or hold-last, or its statistics.

The rules on values are in host/rules. This module takes their sample, and words their findings.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import ROLES, Role, native_dtype
from stepform._arrays.arrays import HOST, Array, as_kind_of, device_of, to_numpy
from stepform._core import Misfit, MisfitKind
from stepform._episodes import Episodes
from stepform._layout import Layout
from stepform._messages import option, refuse, setting
from stepform._options import Options
from stepform._relative import POSITION_WIDTH, Angle, Pose
from stepform._stats import NormStats

_LARGEST_STATE = 1000  # As Codec::kLargestState.
# Of the data that statistics were made from, at most 2% lies outside their usual quantiles.
_MOST_LARGE_SHARE = 0.1
_LARGE_RUN = 16  # So many sampled frames on end show a stretch in other units.
_ROTATION = re.compile(r"quat|euler|rpy|orientation|(^|[_.])rot(ation|vec|$|[_.])", re.IGNORECASE)
_CAUSES = {
    MisfitKind.delta_already: "delta",
    MisfitKind.wrong_column: "delta",
    MisfitKind.other_units: "delta",
    MisfitKind.unrelated: "delta",
    MisfitKind.lost_press: "held_rows",
}


def has_rules(options: Options) -> bool:
    return options.changes_actions or options.changes_state or options.hold_window > 1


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
    for name, rows in _pooled_datasets(episodes).items() if has_rules(options) else ():
        found = find_misfits(episodes, options, stats, rows)
        for misfit in found:
            problem = _describe(misfit, found, episodes, options, layout or Layout(), rows.start)
            if misfit.first_sampled >= 0:
                row = _sampled(episodes, rows, options.hold_window)[1, misfit.first_sampled]
                problem = f"from about {_frame(episodes, row)}: {problem}"
            cause = _CAUSES.get(misfit.kind, "rotation")
            refuse(cause, ": ".join(filter(None, (place, name, problem))), options.accept)
        for problem in _of_state_parts(episodes, options, layout or Layout(), rows):
            refuse("rotation", ": ".join(filter(None, (place, name, problem))), options.accept)


def _of_state_parts(
    episodes: Episodes, options: Options, layout: Layout, rows: range
) -> Iterator[str]:
    """The rules on rotations, for the state's own parts. What has a sine is an angle in radians."""
    if not options.changes_state or episodes.state is None:
        return
    parts, width = options.native.parts("state"), episodes.state_width
    sines = [part.stored.column for part in _core.plan_parts(parts, width, width) if part.cosine]
    own = options.as_actions("state")
    own = own.changed(relative=[*own.relative, *map(Angle, sines)])
    states = Episodes(episodes.state, episodes.state, episodes.offsets)
    for misfit in find_misfits(states, own, None, rows):
        if misfit.dimension in sines and misfit.kind is MisfitKind.degrees:
            yield (
                f"{option('state_sincos')} takes radians, and state "
                f"{_label(layout.labels('state', width), misfit.dimension)} reaches "
                f"{misfit.value:.4g}, as degrees do: convert it in {option('prepare')}"
            )
        elif misfit.dimension not in sines and misfit.kind not in _CAUSES:
            yield _describe(misfit, [], states, own, layout, rows.start, "state")


def check_finite(episodes: Episodes, options: Options) -> None:
    """Refuses NaN and infinity as statistics do, by counting single frames."""
    frames = options.single_frames().changed(relative=options.relative).native_stats()
    try:
        engine = _core.StatsEngine(*episodes._widths, frames, device_of(episodes.actions))
        engine.add(episodes, lambda _: None)
    except _core.DataError as error:
        remedy = f"leave the episode out with {option('skip_bad')}, or use {option('prepare')}"
        refuse("not_finite", f"{error}: {remedy}", options.accept)


def check_state(
    stats: NormStats,
    encode: Callable[[Array], Array],
    options: Options,
    layout: Layout,
    episodes: Episodes,
) -> None:
    """Refuses a dimension that often encodes beyond 1,000, with values that `stats` never saw."""
    for name, rows in _pooled_datasets(episodes).items() if episodes.num_frames else ():
        state = _gathered(episodes, _sampled(episodes, rows, 1)[1], options.single_frames())[1]
        state = state[:, np.argmax(np.abs(options.history))] if state.ndim == 3 else state
        encoded = np.abs(encode(state))
        is_large = encoded > _LARGEST_STATE
        if np.shape(stats.min) == np.shape(stats.max) == state.shape[1:]:
            is_large &= (state < stats.min) | (state > stats.max)
        counts = is_large.cumsum(axis=0)
        has_run = (counts[_LARGE_RUN:] - counts[:-_LARGE_RUN] == _LARGE_RUN).any(axis=0)
        is_often = is_large.sum(axis=0) > _MOST_LARGE_SHARE * len(state)
        for dimension in np.flatnonzero(has_run | is_often).tolist():
            label = _label(layout.model_labels("state", state.shape[1], options), dimension)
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
    """In some whole episodes' `rows`. The chunk's exact `stats` save a scan for the extremes."""
    window, delta = max(options.hold_window, 1), options.native.parts("actions")
    if not (rows := range(episodes.num_frames) if rows is None else rows):
        return []
    stats = None if options.changes_state else stats  # They lack the stored state's extremes.
    on_host = _part(episodes, rows) if stats is None or window > 1 else None
    found = []
    if options.changes_actions:
        if stats is None:
            extremes = _core.find_extremes(on_host, delta, window, any(options.steps))
        else:
            extremes = _extremes_in(stats, options, episodes.actions.shape[1])
        actions, state = _gathered(episodes, _sampled(episodes, rows, window))
        found = _core.find_misfits(actions, state, len(rows), extremes, delta)
    press = _core.find_lost_press(on_host, window) if window > 1 else None
    return [*found, press] if press else found


def _part(episodes: Episodes, rows: range) -> Episodes:
    whole, own = episodes._on(HOST), slice(rows.start, rows.stop)
    first, end = np.searchsorted(whole._host_offsets, [rows.start, rows.stop])
    offsets = np.append(whole._host_offsets[first:end] - rows.start, len(rows))
    return Episodes(whole.actions[own], None if whole.state is None else whole.state[own], offsets)


def _sampled(episodes: Episodes, rows: range, window: int) -> NDArray[np.int64]:
    """`[3, frames]`: the rows before, at and after some evenly spread frames."""
    offsets, width = episodes._host_offsets, sum(episodes._widths)
    sample = _core.sample_rows(offsets, rows.start, rows.stop, width, window)
    return np.array(sample, np.int64).reshape(3, -1)


def _gathered(
    episodes: Episodes, rows: NDArray[np.int64], chunk: Options | None = None
) -> list[NDArray[np.float32]]:
    """The actions and the state at these rows, on the host. No others leave a GPU."""
    cut = _core.Chunker(episodes, (chunk or Options()).native, None, None, native_dtype("float32"))
    batch = cut.run(as_kind_of(rows.ravel(), episodes.actions), None)
    actions, state = (to_numpy(batch.get(r, np.empty((rows.size, 0), "f4"))) for r in ROLES)
    return [a.reshape(*rows.shape, *a.shape[1:]) for a in (actions[:, 0], state)]


def _frame(episodes: Episodes, row: int) -> str:
    place = np.searchsorted(episodes._host_offsets, row, side="right") - 1
    return f"episode {episodes.episode_index[place]}, frame {row - episodes._host_offsets[place]}"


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
    role: Role = "actions",
) -> str:
    dimension, kind, value = misfit.dimension, misfit.kind, misfit.value
    name = _label(layout.labels(role, episodes.actions.shape[1]), dimension)
    item = next((item for item in options.relative if dimension in item._span), None)
    twin, noun = ("", "action") if role == "actions" else ("state_", "state")
    declared = "" if item is None else setting(twin + "relative", (item,))
    pose, angle = (
        option(twin + k.lower(), f"{twin}relative=[{k}(...)]") for k in ("Pose", "Angle")
    )
    where = f"{declared}: in the {'state' if misfit.is_in_state else role}"
    degrees = "period=360" if isinstance(item, Angle) else "degrees"
    labels = layout.labels("state", episodes.state_width)
    match kind:
        case MisfitKind.delta_already:
            return (
                f"action {name} is a delta or a velocity already, or has other units than the "
                f"state, so it cannot subtract the state: leave it out of "
                f"{declared or option('delta')}"
            )
        case MisfitKind.other_units:
            return (
                f"state {_label(labels, misfit.other)} is {value:.3g} times action {name}, so the "
                f"two have other units: convert one of them in {option('prepare')}"
            )
        case MisfitKind.unrelated:
            return (
                f"action {name} subtracts state {_label(labels, misfit.other)}, which does not "
                f"follow it and is {value:.3g} away on average: name the right columns with "
                f"{option('state')}, or leave it out of {declared or option('delta')}"
            )
        case MisfitKind.wrong_column:
            state = _label(labels, misfit.other)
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
            period = "" if value < 7 else f", with period={value:.0f}"
            return (
                f"the delta of {noun} {name} jumps by a full turn of {value:.5g}, so it is an "
                f"angle that wraps: use {pose} for an end effector, or {angle} for a joint{period}"
            )
        case MisfitKind.quaternion_delta:
            return (
                f"the four deltas from {noun} {name} on are of a quaternion, and the difference "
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
            return (
                f"{_frame(episodes, first_row + misfit.other)}: action {name} is pressed and "
                f"released between two rows that {setting('hold_window', options.hold_window)} "
                "keeps, so the press would vanish: give the window that the log was written with"
            )


def _label(labels: Sequence[str], dimension: int) -> str:
    label = labels[dimension]
    return label if label == str(dimension) else f"{dimension} ({label!r})"
