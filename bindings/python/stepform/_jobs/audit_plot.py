"""Draws an audit: the spread at each step, and where the normalized values fall."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stepform._jobs.audit import Audit, spread_of
from stepform._messages import escaped
from stepform._rules.ranges import NO_SPREAD
from stepform._stats import PER_TIMESTAMP
from stepform._system.atomic import staged_folder

_BINS = 33  # Odd, so that 0 is the middle of one.
_MOST_ROWS = 128


def draw(audits: list[Audit], path: Path) -> None:
    rows = [min(len(audit.dimensions), _MOST_ROWS) + 7 for audit in audits]
    figure = Figure(figsize=(13, 0.19 * sum(rows) + 0.6), layout="constrained")
    panels = figure.subplots(len(audits), 2, squeeze=False, sharey="row", height_ratios=rows)
    for audit, (left, right) in zip(audits, panels, strict=True):
        _draw_spread(audit, left)
        _draw_distribution(audit, right)
        shown = audit.dimensions[:_MOST_ROWS]
        left.set_yticks(
            range(len(shown)), [escaped(d.name) for d in shown], fontsize=8, parse_math=False
        )
        left.set_ylim(len(shown) - 0.5, -0.5)
        for label, dimension in zip(left.get_yticklabels(), shown, strict=True):
            label.set_color("firebrick" if dimension.problems else "black")
    verdict = "fit the data" if all(a.fits for a in audits) else "do not fit the data (red names)"
    figure.suptitle(f"The statistics {verdict}")
    with staged_folder(path.parent) as folder:
        figure.savefig(folder / path.name, dpi=110, format=path.suffix[1:] or "png")


def _draw_spread(audit: Audit, axes: Axes) -> None:
    spread = spread_of(audit.values.exact, audit.fields, PER_TIMESTAMP)
    kind = "std" if audit.mode == "mean_std" else " - ".join(reversed(audit.fields))
    visible = np.ma.masked_less(spread.T, NO_SPREAD)
    low, high = (visible.min(), visible.max()) if visible.count() else (NO_SPREAD, 1)
    image = axes.imshow(
        visible,
        aspect="auto",
        interpolation="nearest",
        cmap=colormaps["viridis"].with_extremes(bad="lightgrey"),
        norm=LogNorm(min(low, high / 10), high),
    )
    axes.figure.colorbar(image, ax=axes, label=kind)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("step")
    _set_title(axes, audit, "spread of the data (grey: none)")


def _draw_distribution(audit: Audit, axes: Axes) -> None:
    if audit.normalizer is None:
        _set_title(axes, audit, "the file cannot normalize this data")
        return
    limit = 4.0 if audit.mode == "mean_std" else 2.0
    edges = np.linspace(-limit, limit, _BINS + 1)[1:-1, None, None]
    shape = (_BINS - 1, *audit.values.exact.per_timestamp_mean.shape)
    centre, scale, offset = audit.normalizer.table(shape[-1], dtype="float64").astype(float)[:3]
    with np.errstate(divide="ignore"):
        raw_edges = np.broadcast_to((edges - offset) / scale + centre, shape)
    below = audit.values.share_between(np.full(shape, -np.inf), raw_edges)
    shares = np.diff(below, axis=0, prepend=0, append=1)

    image = axes.imshow(
        np.ma.masked_less(shares.T, 1e-12),
        aspect="auto",
        interpolation="nearest",
        extent=(-limit, limit, shape[-1] - 0.5, -0.5),
        cmap="magma_r",
        norm=LogNorm(1e-4, 1),
    )
    axes.figure.colorbar(image, ax=axes, label="share of the values", format=PercentFormatter(1, 2))
    for bound in (-1, 1):
        axes.axvline(bound, color="steelblue", linewidth=1, linestyle="--")
    axes.set_xlabel("normalized value (the end bins take all that lies beyond)")
    how = f"{audit.mode}, per timestamp" if audit.per_timestamp else audit.mode
    _set_title(axes, audit, f"normalized with the file ({how})")


def _set_title(axes: Axes, audit: Audit, text: str) -> None:
    key = escaped(audit.key) if len(audit.key) <= 24 else audit.values.selection.role
    axes.set_title(f"{key}: {text}", fontsize=10, parse_math=False)
