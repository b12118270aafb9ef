"""What a dataset says about its columns: names, shapes, and the names of their dimensions."""

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from stepform import _core
from stepform._decode import Decoder, Select, has_adapter, wanted_columns
from stepform._read import Reading
from stepform._sources import File
from stepform.corpus import ParquetReader, _remote
from stepform.corpus._parquet import opened


def _is_numeric(kind: Any) -> bool:
    while hasattr(kind, "storage_type") or hasattr(kind, "value_type"):
        kind = kind.storage_type if hasattr(kind, "storage_type") else kind.value_type
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    )


def _flattened(names: Any) -> list[str]:
    """LeRobot has names as a list, a list in a list, or under a key such as "motors"."""
    if isinstance(names, dict):
        if all(isinstance(value, int) for value in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flattened(part)]
    return [names] if isinstance(names, str) else []


class DatasetColumns:
    """The columns of the first file that has frames."""

    def __init__(self, reading: Reading) -> None:
        corpus = reading.sources.only_corpus
        info = corpus and corpus.metadata("info.json")
        features = info.get("features") if isinstance(info, dict) else None
        self._features: dict[str, Any] = features if isinstance(features, dict) else {}
        self._files = reading.sources.files if reading.survey is None else reading.survey.files
        file, self._row = self._first_row(wanted_columns(reading.options()))
        self._files = [file]
        selected = _core.select_columns(self._row.column_names, reading.options(), file.unit.name)
        self.of_role = {"actions": selected.actions, "state": selected.state}

    def _first_row(self, select: Select) -> tuple[File, Any]:
        for file in self._files:
            for piece in Decoder(select).decode([file]):
                part: Any
                for part in piece.parts:
                    if getattr(part, "num_rows", 0):
                        return file, part.slice(0, 1)
        raise _core.DataError("there are no frames")

    @cached_property
    def numeric(self) -> dict[str, tuple[int, ...]]:
        """The shape of a row of each column of numbers or booleans. A scalar's is (1,)."""
        pictures = {
            name
            for name, feature in self._features.items()
            if isinstance(feature, dict) and feature.get("dtype") in ("image", "video")
        }
        file = self._files[0]
        schema = self._row.schema
        if isinstance(file.corpus.reader_for(file.unit), ParquetReader) and not has_adapter(
            file.corpus
        ):
            with opened(_remote.local_path(file.unit), file.unit.name) as parquet:
                schema = parquet.schema_arrow
        names = [f.name for f in schema if _is_numeric(f.type) and f.name not in pictures]
        shapes = {}
        for name, shape in self.shapes(names).items():
            if math.prod(shape) <= _core.MAX_WIDTH // 4:
                shapes[name] = shape
            else:
                warnings.warn(
                    f"column '{name}', of shape {shape}, is too wide to summarize", stacklevel=1
                )
        return shapes

    def shapes(self, names: list[str]) -> dict[str, tuple[int, ...]]:
        known = set(names) <= set(self._row.column_names)
        row = (self._row if known else self._first_row(lambda *_: names)[1]).to_pylist()[0]
        return {name: np.array(row[name], object).shape or (1,) for name in names}

    def dimension_names(self, role: str, width: int) -> list[str]:
        """From info.json, else from the columns, else numbers."""
        columns = self.of_role[role]
        features = [self._features.get(column) for column in columns]
        names = _flattened([f.get("names") for f in features if isinstance(f, dict)])
        for candidate in (names, columns):
            if len(candidate) == width:
                return candidate
        return [str(dimension) for dimension in range(width)]
