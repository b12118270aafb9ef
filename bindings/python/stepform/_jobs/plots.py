"""The pictures of `check` and `inspect`. matplotlib is an extra, and is imported only to draw."""

import importlib.util
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stepform import _core
from stepform._arguments import Location
from stepform._messages import option
from stepform._system.atomic import check_writable, staged_folder
from stepform._system.urls import on_disk

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS = 128
_PANELS_ACROSS = 6
_MARKS = ("red", "blue", "orange", "green", "purple", "brown", "pink", "olive", "cyan")


def plot_file(plot: Location | None) -> Path | None:
    """Refuses one that cannot be drawn, before any work."""
    if plot is None:
        return None
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError(f"{option('plot')} needs the 'plot' extra, which has matplotlib")
    check_writable(on_disk(plot).parent)
    return on_disk(plot)


def _figure(title: str, width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title)
    return figure


def _save(figure: "Figure", path: Path) -> None:
    with staged_folder(path.parent) as folder:
        figure.savefig(folder / path.name, dpi=110, format=path.suffix[1:] or "png")


def draw_check(check: _core.Check, path: Path) -> None:
    """For each part, the spread at each step, and where the normalized values fall."""
    if not (parts := check.parts):
        raise ValueError("nothing is normalized in mode identity, so there is nothing to plot")
    rows = [min(len(part.names), _MOST_ROWS) + 7 for part in parts]
    title = f"The statistics {'fit the data' if check.fits else 'do not fit (red names)'}"
    figure = _figure(title, 13, 0.19 * sum(rows) + 0.6)
    panels = figure.subplots(len(parts), 2, squeeze=False, sharey="row", height_ratios=rows)
    for part, (left, right) in zip(parts, panels, strict=True):
        _draw_spread(part, left)
        _draw_histogram(part, right)
        names = part.names[:_MOST_ROWS]
        left.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
        left.set_ylim(len(names) - 0.5, -0.5)
        for label, misfits in zip(left.get_yticklabels(), part.misfits, strict=False):
            label.set_color("firebrick" if misfits else "black")
    _save(figure, path)


def _draw_spread(part: _core.AuditedPart, axes: "Axes") -> None:
    spreads = np.ma.masked_invalid(part.spreads.T)
    low, high = (spreads.min(), spreads.max()) if spreads.count() else (1e-6, 1)
    image = axes.imshow(spreads, norm="log", aspect="auto", vmin=min(low, high / 10), vmax=high)
    image.set_interpolation("nearest")
    axes.figure.colorbar(image, ax=axes, label=part.spread_name)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel="step", facecolor="lightgrey")
    axes.set_title(f"{part.title}: spread of the data (grey: none)", size=10, parse_math=False)


def _draw_histogram(part: _core.AuditedPart, axes: "Axes") -> None:
    title = "the file cannot normalize this data"
    if part.histogram is not None:
        title = f"normalized with the file ({part.scaling})"
        shares = np.ma.masked_less(100 * part.histogram.T, 1e-10)
        extent = (-part.limit, part.limit, len(shares) - 0.5, -0.5)
        image = axes.imshow(shares, "magma_r", "log", aspect="auto", vmin=0.01, vmax=100)
        image.set(extent=extent, interpolation="nearest")
        axes.figure.colorbar(image, ax=axes, label="share of the values", format="{x:g}%")
        for bound in (-1, 1):
            axes.axvline(bound, color="steelblue", linewidth=1, linestyle="--")
        axes.set_xlabel("normalized value (the end bins take all that lies beyond)")
    axes.set_title(f"{part.title}: {title}", size=10, parse_math=False)


def draw_inspection(sketch: _core.Sketch, path: Path) -> None:
    """A panel for each dimension, with the marked episodes over the others."""
    rows, traces = math.ceil(len(sketch.panels) / _PANELS_ACROSS), sketch.traces
    figure, marked = _figure(sketch.title, 15, 1.7 * rows + 1.2), {}
    for place, title in enumerate(sketch.panels, 1):
        axes = figure.add_subplot(rows, _PANELS_ACROSS, place)
        for mark, points in sorted(traces, key=lambda trace: trace[0]):
            colour = (0.4, 0.4, 0.4, 0.35) if mark < 0 else f"tab:{_MARKS[mark]}"
            (line,) = axes.plot(points[:, 0], points[:, place], color=colour, linewidth=0.8)
            if mark >= 0:
                marked[mark] = line, sketch.legend[mark]
        axes.set_title(title[:36], size=8, parse_math=False)
        axes.tick_params(labelsize=7)
    if marked:
        figure.legend(*zip(*marked.values(), strict=True), loc="outside lower center", ncols=5)
    _save(figure, path)
