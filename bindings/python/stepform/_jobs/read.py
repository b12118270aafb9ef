"""Reads a source into memory: as episodes, or as a recipe's chunker."""

import functools
from collections.abc import Callable, Iterable

from stepform import tracing
from stepform._arguments import ColumnNames, Prepare, Role, Starts
from stepform._chunker import Chunker
from stepform._dataset import Dataset, ReadOptions, refuse_mixture
from stepform._episodes import Episodes
from stepform._jobs import rules
from stepform._jobs.adopt import adopt, normalizers
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._rules.ranges import check_ranges
from stepform._stats import StatsByKey
from stepform.corpus import Summary


def read_episodes(
    source: object,
    *,
    actions: ColumnNames = None,
    state: ColumnNames = None,
    episodes: Iterable[int] | None = None,
    prepare: Prepare | None = None,
    starts: Starts | None = None,
    skip_bad: bool = False,
    max_frames: int | None = None,
    accept: str | Iterable[str] | None = None,
    summary: Summary | None = None,
    device: object = "cpu",
    progress: bool = False,
) -> Episodes:
    """Read LeRobot folders, Parquet, pickle, HDF5 or Zarr files, corpora, or Arrow streams.

    `actions` and `state` each name a vector column, or several columns to lay side by side. They
    default to `action(s)` and `(observation.)state`; `state=[]` reads none. No other values are
    decoded. `episodes` are values of `episode_index`. `prepare(actions, state)` gets each episode
    as NumPy arrays, and returns the pair to keep. `starts(actions, state)` gets that pair, and
    returns a boolean for each frame: whether it begins a chunk. `skip_bad` leaves out bad files,
    with a warning. `max_frames` keeps the first frames, as stored. A `summary` is filled in. On a
    CUDA `device`, uploads overlap decoding.
    """
    options = {name: v for name, v in locals().items() if name in ReadOptions.__annotations__}
    refuse_mixture(source, "read each of the mixture's sources, or pool them as a plain list")
    with tracing.span("stepform.read_episodes", device=str(device)):
        dataset = Dataset(source, Options(actions, state), options)
        result = dataset.read()
    names = dataset.function_names
    result._prepare_name, result._starts_name = names.get("prepare"), names.get("starts")
    widths = [result.actions.shape[1], result.state_width]
    result._probes = {name: own for name, (own,) in rules.probes_of(dataset, widths).items()}
    return result


def read_chunker(
    source: object, options: Options, stats: StatsByKey, dtype: object, keywords: ReadOptions
) -> Chunker:
    """A chunker of a source's episodes, which must be finite and suit the statistics."""
    refuse_mixture(
        source,
        "train on a mixture with ChunkLoader([recipe.chunker(s) for s in mixture.sources], "
        "batch_size, weights=mixture.weights)",
    )
    dataset = Dataset(source, options, keywords, like=stats.origin.layout)
    rules.check_metadata(dataset, dataset.options)
    episodes = dataset.read(finite=True)
    widths = [episodes.actions.shape[1], episodes.state_width]
    chunker_for = chunker_maker(dataset, stats, widths, episodes, dtype)
    if not rules.is_finite_as_read(dataset, dataset.options):
        rules.check_finite(episodes, dataset.options)
    return chunker_for(episodes)


def chunker_maker(
    dataset: Dataset,
    stats: StatsByKey | None,
    widths: list[int],
    held: Episodes | None = None,
    dtype: object = None,
) -> Callable[[Episodes], Chunker]:
    """What makes a chunker of the dataset's episodes, of these widths, once all rules are met."""
    options, model_widths = dataset.options, dataset.options.model_widths(*widths)
    made: dict[Role, Normalizer] = {}
    if stats is not None:
        options, by_role = adopt(dataset, stats, model_widths)
        made = normalizers(by_role, options)
        if (record := stats.origin.record) is not None and record.frames:  # stepform made them.
            check_ranges(by_role, record.job.changed(**stats.origin.options), options)
    rules.check_values(dataset, options, held=held)
    return functools.partial(
        Chunker._of,
        chunk=options.chunk,
        actions=made.get("actions"),
        state=made.get("state"),
        pad_to=options.pad_to,
        dtype=dtype,
    )
