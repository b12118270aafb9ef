"""Episodes from a source, all in memory."""

from collections.abc import Iterable

from stepform import tracing
from stepform._arguments import ColumnNames, Prepare, Starts
from stepform._dataset import Dataset, ReadOptions, refuse_mixture
from stepform._episodes import Episodes
from stepform._jobs import rules
from stepform._options import Options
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


def read_checked(dataset: Dataset) -> Episodes:
    """The episodes to train on, which must be finite and fit the dataset's options."""
    options = dataset.options
    rules.check_metadata(dataset, options)
    episodes = dataset.read(finite=options.reads_every_row)
    options.model_widths(episodes.actions.shape[1], episodes.state_width)
    if not rules.is_finite_as_read(dataset, options):
        rules.check_finite(episodes, options)
    return episodes
