"""What the command line does, as functions."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from typing_extensions import Unpack

from stepform._arguments import Edge, Floats, Format, Location
from stepform._dataset import Dataset, RunOptions, refuse_mixture
from stepform._formats import load, save
from stepform._jobs import chunk_files
from stepform._jobs.check import check
from stepform._jobs.correlation import check_cells, correlation_cholesky
from stepform._jobs.report import CheckReport
from stepform._jobs.rules import check_nothing_forgotten
from stepform._jobs.statistics import chunk_stats
from stepform._jobs.stats_files import FileSpec, write_stats_file
from stepform._messages import option
from stepform._options import OPTION_NAMES, SCALING_OPTIONS, Options
from stepform._recipe import Recipe
from stepform._stats import NormStats, StatsByKey, keyed
from stepform._system.atomic import check_writable
from stepform._system.urls import on_disk, without_secrets

# An audit is how a user learns whether statistics with a stale recipe still fit.
_AUDITED: dict[str, object] = {"accept": ["unknown_statistics"]}


def write_stats(
    source: object,
    path: Location,
    recipe: Recipe | None = None,
    *,
    format: Format = "openpi",
    quantiles: Sequence[float] | None = None,
    pad_stats: bool = False,
    correlation: bool = False,
    embodiment: str | None = None,
    edge: Edge | None = None,
    **options: Unpack[RunOptions],
) -> dict[Path, list[str]]:
    """Compute a tool's whole statistics file, and record the recipe with it: `stepform stats`.

    LeRobot's and GR00T's formats cover every numeric column. `quantiles` adds fields. `pad_stats`
    widens the statistics to the recipe's `pad_to`, and `correlation` adds what
    `compute_correlation` gives. `embodiment` is the tag that GR00T trains the data under. Its format
    counts whole chunks in place of a recipe's "repeat", unless `edge` is given here. The
    result maps the file to the keys that were written.
    """
    earlier = recipe._stats if recipe and recipe.stats is not None else None
    file = save.stats_file(path, format)
    spec = FileSpec(file, format, quantiles, pad_stats, correlation, embodiment, edge)
    job = spec.checked((recipe or Recipe())._job)
    dataset = Dataset(source, job, options, needs_state=spec.needs_state(job))
    if earlier is not None and earlier.origin.record is not None:
        check_nothing_forgotten(dataset, earlier.origin.record, "the recipe")
    return {file: write_stats_file(dataset, spec, earlier)}


def compute_correlation(source: object, recipe: Recipe, **options: Unpack[RunOptions]) -> Floats:
    """The lower Cholesky factor of the correlation between the cells of a recipe's chunks.

    It is `[H * W, H * W]`, for chunks padded to width `W`.
    """
    check_cells(recipe.horizon, recipe.pad_to or 1)
    dataset = Dataset(source, recipe._job, options)
    if not dataset.is_prepared:
        check_cells(recipe.horizon, dataset.schema().width("actions") + dataset.options.added_width)
    factor = correlation_cholesky(
        dataset, dataset.options, chunk_stats(dataset, dataset.options.chunk, ())["actions"]
    )
    return factor


def check_stats(
    source: object,
    stats_or_recipe: Recipe | Mapping[str, NormStats] | Location | None = None,
    *,
    tolerance: float = 0.1,
    plot: Location | None = None,
    embodiment: str | None = None,
    **options: object,
) -> CheckReport:
    """Audit statistics against the exact ones of a source: `stepform check`.

    They are a recipe's, or as `load_stats` gives or finds them, by default the dataset's own file
    with the recipe that it may have. The options are a `Recipe`'s, which say how the statistics are
    used, and those of `Recipe.fit`. A field may be off by `tolerance` of the data's spread. `plot`
    names a picture to draw. A checkpoint brings its own options, and `embodiment` is as
    `load_stats` takes it.
    """
    if not tolerance >= 0:
        raise ValueError(f"{option('tolerance')} must be 0 or more, not {tolerance}")
    if options.get("resume") is not None:
        raise TypeError("a check cannot be resumed")
    if plot is not None:
        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError(f"{option('plot')} needs the 'plot' extra, which has matplotlib")
        check_writable(Path(plot).parent)
    if embodiment is not None and not isinstance(stats_or_recipe, str | os.PathLike):
        raise ValueError(f"{option('embodiment')} needs the path of a checkpoint to choose in")
    stated: dict[str, object] = {}
    given = {name: options.pop(name) for name in OPTION_NAMES if name in options}
    if isinstance(stats_or_recipe, Recipe):
        stats, stated = stats_or_recipe._stats, stats_or_recipe._job.values
    elif isinstance(stats_or_recipe, Mapping):
        stats = keyed(stats_or_recipe)
    elif stats_or_recipe is not None:
        stats = load.read_stats(stats_or_recipe, embodiment, given | _AUDITED)
    else:
        stats = _own_stats(source)
    stated = {**(stated or stats.origin.options), **given}
    record = stats.origin.record
    dataset = Dataset(source, Options.of(stated), options, like=record.layout if record else None)
    report = check(dataset, stats, stated.keys(), tolerance, None if plot is None else Path(plot))
    return report


def _own_stats(source: object) -> StatsByKey:
    folder = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    is_path = isinstance(folder, str | os.PathLike)
    if not is_path or not load.files_in(Path(str(folder)).expanduser()):
        name = without_secrets(str(folder)) if is_path else "the source"
        raise ValueError(
            f"{name} has no statistics file of its own here: name one with "
            f"{option('stats', 'stats_or_recipe')}, or make one with `stepform stats`"
        )
    return load.read_stats(str(folder), given=_AUDITED)


def write_chunks(
    source: object, folder: Location, recipe: Recipe, **options: Unpack[RunOptions]
) -> dict[Path, tuple[int, ...]]:
    """Write every frame's chunk to .npy files, and give each one's shape: `stepform transform`.

    A recipe without statistics writes the chunks as they are cut, not normalized. With `starts`,
    only those frames have a chunk, and start_rows.npy says which they are.
    """
    refuse_mixture(
        source, "write each source's chunks to a folder of its own, with the same recipe"
    )
    job = recipe._job
    if recipe.stats is None and (
        unused := Options().taking(job, SCALING_OPTIONS).differences(Options())
    ):
        raise ValueError(
            f"{option(unused[0])} needs {option('stats', 'statistics: fit the recipe first')}"
        )
    if options.get("resume") is not None:
        raise TypeError("writing chunks cannot be resumed")
    folder = on_disk(folder)
    check_writable(folder)
    if options.get("device", "auto") == "auto":
        options["device"] = "cpu"  # Its kernel outruns the disk: a GPU would add two transfers.
    stats = None if recipe.stats is None else recipe._stats
    record = None if stats is None else stats.origin.record
    dataset = Dataset(source, job, options, like=record.layout if record else None)
    shapes = chunk_files.write_chunk_files(dataset, stats, folder)
    return {folder / name: shape for name, shape in shapes.items()}
