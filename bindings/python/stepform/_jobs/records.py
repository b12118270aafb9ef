"""Pickled records, as they are."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from stepform._arguments import Location
from stepform._core import DataError
from stepform._dataset.engines import engine_named
from stepform._dataset.sources import discover
from stepform._dataset.surveyor import reason
from stepform._messages import logger
from stepform.corpus import PickleCorpus, Summary, Unit
from stepform.corpus._faults import is_bad_file
from stepform.corpus._pickles import flattened, lacks
from stepform.corpus._units import local_path
from stepform.corpus._unpickle import load_plain

Record = dict[Any, Any]


class Records:
    """An iterator of dicts, whose `summary` counts what it has met so far."""

    def __init__(
        self,
        units: Iterable[Unit],
        required: Sequence[str],
        keep: Callable[[Record], object] | None,
    ) -> None:
        self.summary = Summary()
        self._records = (r for unit in units for r in self._of_unit(unit, required, keep))

    def __iter__(self) -> "Records":
        return self

    def __next__(self) -> Record:
        return next(self._records)

    def _of_unit(
        self, unit: Unit, required: Sequence[str], keep: Callable[[Record], object] | None
    ) -> Iterator[Record]:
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
    keep: Callable[[Record], object] | None = None,
    *,
    engine: str = "local",
) -> Any:
    """The dicts in pickle files, or folders of them, that have all of `required` and pass `keep`.

    A file that is not a list of dicts is logged, counted and skipped. The result is an iterator
    with a `summary`, or with `engine="ray"` a Ray Dataset.
    """
    required = [required] if isinstance(required, str) else list(required)
    units = [file.unit for file in discover(PickleCorpus(paths)).files]
    return engine_named(engine).records(
        functools.partial(Records, required=required, keep=keep), units
    )
