"""A picture's file. matplotlib is an extra, so only the modules that draw import it."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from stepform._arguments import Location
from stepform._messages import option
from stepform._system.atomic import check_writable, staged_folder
from stepform._system.urls import on_disk


def plot_file(plot: Location | None) -> Path | None:
    """Refuses one that cannot be drawn, before any work."""
    if plot is None:
        return None
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError(f"{option('plot')} needs the 'plot' extra, which has matplotlib")
    check_writable(on_disk(plot).parent)
    return on_disk(plot)


def save_whole(savefig: Callable[..., object], path: Path) -> None:
    with staged_folder(path.parent) as folder:
        savefig(folder / path.name, dpi=110, format=path.suffix[1:] or "png")
