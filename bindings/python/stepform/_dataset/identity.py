"""What decides a run's result, as a resume folder records it."""

import hashlib
import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from stepform._dataset.groups import Picking
from stepform._dataset.source import Source
from stepform._dataset.sources import File
from stepform._options import CHUNK_OPTIONS, ColumnSpec, Options
from stepform._specs.reading import Prepare, ReadSpec, Starts


class Identity(NamedTuple):
    options: dict[str, object]
    units: dict[str, object]


def of_statistics(chunk: Options, quantiles: Sequence[float]) -> dict[str, object]:
    return chunk.counted().to_plain(CHUNK_OPTIONS) | {
        "quantiles": [float(quantile) for quantile in quantiles]
    }


def of_reading(named: ColumnSpec, reading: ReadSpec) -> dict[str, object]:
    options = {name: value for name, value in vars(reading).items() if name != "starts"}
    return vars(named) | options | {name: _source_of(f) for name, f in reading.functions.items()}


def of_source(source: Source) -> Identity | None:
    """None if there are streams, which cannot be read again."""
    if source.sources.streams:
        return None
    options = of_reading(source.job.columns, source.reading)
    return Identity(
        options | {"columns": vars(source.layout.names)}, of_files(source.sources.files)
    )


def needs_digests(source: Source) -> bool:
    """Whether a checkpoint without them may be of other values, or of another order."""
    is_numbered_by_path = "episode_index" not in source.layout.available and any(
        file.number is not None for file in source.sources.files
    )
    return bool(source.reading.functions) or is_numbered_by_path


def of_files(files: Iterable[File]) -> dict[str, object]:
    return {file.id: [file.unit.size, file.unit.version] for file in files}


def _source_of(given: Prepare | Starts) -> str:
    """Its name, and a hash of its source where there is one."""
    if isinstance(given, Picking):
        return f"{given.actions} {given.state} {given.then and _source_of(given.then)}"
    function = inspect.unwrap(getattr(given, "func", given))
    name = getattr(function, "__qualname__", type(function).__qualname__)
    with suppress(OSError, TypeError):
        name += " " + hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]
    return str(name)
