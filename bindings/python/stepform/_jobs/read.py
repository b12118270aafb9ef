"""Reads a source into memory: as episodes, or as the pickled records that it has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from stepform import tracing
from stepform._arguments import Booleans, ColumnNames, Location, Prepare, Starts
from stepform._core import DataError
from stepform._dataset import Dataset, ReadOptions, engine_named, refuse_mixture
from stepform._dataset.ray import RayEngine
from stepform._dataset.sources import discover, local_path
from stepform._dataset.surveyor import reason
from stepform._episodes import Episodes
from stepform._jobs import rules
from stepform._messages import logger
from stepform._options import Options, Relative
from stepform.corpus import PickleCorpus, Summary, Unit
from stepform.corpus._pickles import flattened, lacks
from stepform.corpus._readers import is_bad_file
from stepform.corpus._unpickle import load_plain


def read_episodes(
    source: object,
    *,
    actions: ColumnNames = None,
    state: ColumnNames = None,
    episodes: Iterable[int] | None = None,
    split: str | None = None,
    fps: float | None = None,
    source_fps: float | None = None,
    interpolate: Booleans | None = None,
    state_interpolate: Booleans | None = None,
    summed: Booleans | None = None,
    relative: Relative = (),
    state_relative: Relative = (),
    prepare: Prepare | None = None,
    starts: Starts | None = None,
    skip_bad: bool = False,
    max_frames: int | None = None,
    accept: str | Iterable[str] | None = None,
    summary: Summary | None = None,
    device: object = "cpu",
    progress: bool = False,
    cache: Location | None = None,
    memory: int | str | None = None,
) -> Episodes:
    """Read LeRobot or RLDS folders, files of any built-in kind, corpora, or Arrow streams.

    `actions` and `state` each name a vector column, or several columns to lay side by side. They
    default to `action(s)` and `(observation.)state`; `state=[]` reads none. No other values are
    decoded. `episodes` are values of `episode_index`. `prepare(actions, state)` gets each episode
    as NumPy arrays, and returns the pair to keep. `starts(actions, state)` gets that pair, and
    returns a boolean for each frame: whether it begins a chunk. `skip_bad` leaves out bad files,
    with a warning. `max_frames` keeps the first frames, as stored. A `summary` is filled in. On a
    CUDA `device`, uploads overlap decoding. `split` is an RLDS split or a robomimic filter key.

    `fps` resamples the episodes first, as a `Recipe` does, from `source_fps` if the data tells no
    rate. `relative` and `state_relative` here only say where the poses and angles are.

    With a `cache` folder, the episodes are written there once, within `memory`, and mapped.
    """
    asked = Options.of(given := dict(locals()))
    options = {name: v for name, v in given.items() if name in ReadOptions.__annotations__}
    refuse_mixture(source, "read each of the mixture's sources, or pool them as a plain list")
    with tracing.span("stepform.read_episodes", device=str(device)):
        dataset = Dataset(source, asked, options)
        result = dataset.read()
    names = dataset.function_names
    result._prepare_name, result._starts_name = names.get("prepare"), names.get("starts")
    widths = [result.actions.shape[1], result.state_width]
    result._probes = {name: own for name, (own,) in rules.probes_of(dataset, widths).items()}
    return result


Record = dict[Any, Any]
Keep = Callable[[Record], object]


class Records(Iterator[Record]):
    """An iterator of dicts, whose `summary` counts what it has met so far."""

    def __init__(self, units: Iterable[Unit], required: Sequence[str], keep: Keep | None) -> None:
        self.summary = Summary()
        self._records = (r for unit in units for r in self._of_unit(unit, required, keep))

    def __next__(self) -> Record:
        return next(self._records)

    def _of_unit(self, unit: Unit, required: Sequence[str], keep: Keep | None) -> Iterator[Record]:
        try:
            records = load_plain(local_path(PickleCorpus([]), unit), unit.name)
            if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
                raise DataError(f"{unit.name}: this is not a list of dicts")
        except (DataError, OSError) as error:
            if not is_bad_file(error):
                raise
            self.summary.skipped[unit.name] = reason(error, unit.name)
            logger.warning("left out %s", self.summary.skipped[unit.name])
            return
        self.summary.units += 1
        for record in records:
            if lacks(record, required) and lacks(flattened(record) | record, required):
                self.summary.malformed += 1
            elif keep is not None and not keep(record):
                self.summary.declined += 1
            else:
                self.summary.frames += 1
                yield record


def read_records(
    paths: Location | Iterable[Location],
    required: Sequence[str] = (),
    keep: Keep | None = None,
    *,
    engine: str = "local",
) -> Any:
    """The dicts in pickle files, or folders of them, that have all of `required` and pass `keep`.

    A file that is not a list of dicts is logged, counted and skipped. The result is an iterator
    with a `summary`, or with `engine="ray"` a Ray Dataset.
    """
    required = [required] if isinstance(required, str) else list(required)
    units = [file.unit for file in discover(PickleCorpus(paths)).files]
    if not isinstance(cluster := engine_named(engine), RayEngine):
        return Records(units, required, keep)
    places = cluster.ray.data.range(len(units), override_num_blocks=len(units))
    return places.flat_map(lambda row: list(Records([units[row["id"]]], required, keep)))
