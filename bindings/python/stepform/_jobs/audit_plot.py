"""Draws an audit: the spread at each step, and where the normalized values fall."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stepform._core import NO_SPREAD
from stepform._jobs.audit import Audit
from stepform._jobs.figures import save_whole
from stepform._messages import escaped
from stepform._stats import PER_TIMESTAMP

_BINS = 33  # Odd, so that 0 is the middle of one.
_MOST_ROWS = 128


def draw(audits: list[Audit], fits: bool, path: Path) -> None:
    rows = [min(len(audit.report.dimensions), _MOST_ROWS) + 7 for audit in audits]
    figure = Figure(figsize=(13, 0.19 * sum(rows) + 0.6), layout="constrained")
    panels = figure.subplots(len(audits), 2, squeeze=False, sharey="row", height_ratios=rows)
    for audit, (left, right) in zip(audits, panels, strict=True):
        _draw_spread(audit, left)
        _draw_distribution(audit, right)
        shown = audit.report.dimensions[:_MOST_ROWS]
        left.set_yticks(
            range(len(shown)), [escaped(d.name) for d in shown], fontsize=8, parse_math=False
        )
        left.set_ylim(len(shown) - 0.5, -0.5)
        for label, dimension in zip(left.get_yticklabels(), shown, strict=True):
            label.set_color("firebrick" if dimension.problems else "black")
    figure.suptitle(f"The statistics {'fit the data' if fits else 'do not fit (red names)'}")
    save_whole(figure.savefig, path)


def _draw_spread(audit: Audit, axes: Axes) -> None:
    first, second = (getattr(audit.values.exact, PER_TIMESTAMP + name) for name in audit.fields)
    is_std = audit.report.mode == "mean_std"
    kind = "std" if is_std else " - ".join(reversed(audit.fields))
    visible = np.ma.masked_less((second if is_std else second - first).T, NO_SPREAD)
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
    if audit.table is None:
        _set_title(axes, audit, "the file cannot normalize this data")
        return
    limit = 4.0 if audit.report.mode == "mean_std" else 2.0
    edges = np.linspace(-limit, limit, _BINS + 1)[1:-1, None, None]
    shape = (_BINS - 1, *audit.values.exact.per_timestamp_mean.shape)
    centre, scale, offset = audit.table[:3]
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
    how = audit.report.mode + ", per timestamp" * audit.report.per_timestamp
    _set_title(axes, audit, f"normalized with the file ({how})")


def _set_title(axes: Axes, audit: Audit, text: str) -> None:
    key = escaped(audit.report.key) if len(audit.report.key) <= 24 else audit.values.selection.role
    axes.set_title(f"{key}: {text}", fontsize=10, parse_math=False)
