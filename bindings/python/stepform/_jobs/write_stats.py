"""The public calls that compute a recipe's statistics for a trainer's file."""

from collections.abc import Sequence
from pathlib import Path

from typing_extensions import Unpack

from stepform._arguments import Edge, Floats, Format, Location
from stepform._dataset import Dataset, RunOptions
from stepform._formats.save import stats_file
from stepform._jobs.correlation import check_cells, correlation_cholesky
from stepform._jobs.rules import check_nothing_forgotten
from stepform._jobs.statistics import chunk_stats
from stepform._jobs.stats_files import FileSpec, write_stats_file
from stepform._options import Options
from stepform._recipe import Recipe
from stepform._stats import keyed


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

    Formats keyed by column cover every numeric column. `quantiles` adds fields. `pad_stats`
    widens the statistics to the recipe's `pad_to`, and `correlation` adds what
    `compute_correlation` gives. `embodiment` is the tag that "gr00t" is written for. That
    format counts whole chunks in place of a recipe's "repeat", unless `edge` is given here. The
    result maps the file to the keys that were written.
    """
    recipe = recipe or Recipe()
    earlier = None if recipe.stats is None else keyed(recipe.stats)
    file = stats_file(path, format)
    spec = FileSpec(file, format, quantiles, pad_stats, correlation, embodiment, edge)
    asked = spec.checked(Options.of(vars(recipe)))
    dataset = Dataset(source, asked, options, needs_state=spec.needs_state(asked))
    if earlier is not None and earlier.origin.record is not None:
        check_nothing_forgotten(dataset, earlier.origin.record, "the recipe")
    return {spec.file: write_stats_file(dataset, spec, earlier)}


def compute_correlation(source: object, recipe: Recipe, **options: Unpack[RunOptions]) -> Floats:
    """The lower Cholesky factor of the correlation between the cells of a recipe's chunks.

    It is `[H * W, H * W]`, for chunks padded to width `W`.
    """
    check_cells(recipe.horizon, recipe.pad_to or 1)
    dataset = Dataset(source, Options.of(vars(recipe)), options)
    if not dataset.is_prepared:
        check_cells(recipe.horizon, dataset.schema().width("actions") + dataset.options.added_width)
    exact = chunk_stats(dataset, dataset.options.chunk, ())
    return correlation_cholesky(dataset, dataset.options, exact["actions"])
