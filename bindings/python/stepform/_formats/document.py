"""What the tools' statistics files share: a JSON object of keys, each with its fields."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from stepform._arguments import Format
from stepform._core import DataError
from stepform._stats import NormStats, arrays_of, is_statistic
from stepform._system.json_files import Json, read_json

OPENPI_KEY = "norm_stats"
FINGERPRINTS_KEY = "__fingerprints__"

Fields: TypeAlias = dict[str, Json]


@dataclass
class Document:
    """`keys` is the object inside `top` that holds the statistics, or `top` itself."""

    file: Path
    top: dict[str, Json]
    keys: dict[str, Json]

    @classmethod
    def read(cls, file: Path) -> "Document":
        return cls.of(file, read_json(file))

    @classmethod
    def of(cls, file: Path, top: Json) -> "Document":
        keys = top.get(OPENPI_KEY, top) if isinstance(top, dict) else None
        if not isinstance(keys, dict) or (
            any(fields != {} for key, fields in keys.items() if key != FINGERPRINTS_KEY)
            and not any(isinstance(f, dict) and any(map(is_statistic, f)) for f in keys.values())
        ):
            raise DataError(
                f"{file}: this is not a statistics file: no key has a mean, std or the like"
            )
        return cls(file, top, keys)

    @classmethod
    def to_update(cls, file: Path, format: Format) -> "Document":
        """The file as it is, or a new one. Refuses to replace one that is something else."""
        if file.exists() and file.stat().st_size > 0:
            try:
                document = cls.read(file)
                if document.top and document.is_openpi != (format == "openpi"):
                    raise DataError(f"{file}: this file is not in the {format} format")
            except DataError as error:
                raise DataError(f"{error}; move it away, or write to another file") from None
            if document.top:
                return document
        keys: dict[str, Json] = {}
        return cls(file, {OPENPI_KEY: keys} if format == "openpi" else keys, keys)

    @property
    def is_openpi(self) -> bool:
        return self.keys is not self.top

    @property
    def entries(self) -> dict[str, Fields]:
        return {k: f for k, f in self.keys.items() if isinstance(f, dict) and k != FINGERPRINTS_KEY}

    @property
    def fingerprints(self) -> dict[str, Json]:
        found = self.top.get(FINGERPRINTS_KEY)
        return found if isinstance(found, dict) else {}

    def text(self) -> bytes:
        try:
            return (json.dumps(self.top, indent=2) + "\n").encode()
        except RecursionError:
            raise DataError(f"{self.file}: this is nested too deeply to be written") from None


def fields_of(stats: object) -> Fields:
    """As JSON has them."""
    fields = vars(stats) if isinstance(stats, NormStats) else arrays_of(stats)
    return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in fields.items()}


def stats_in(fields: Mapping[str, Json], prefix: str = "") -> tuple[NormStats, str | None]:
    """A key's statistics, and what was wrong with them: a fault must stop only those who use it.

    Writers of strict JSON put null for NaN. A field that is no array of numbers is left out.
    """
    stats, fault = NormStats(), None
    for name, value in fields.items():
        try:
            vars(stats).update(vars(NormStats(**{prefix + name: value})))
        except ValueError as error:
            fault = fault or str(error)
            cells = np.array(value, object)
            if cells.ndim <= 3 and all(isinstance(c, int | float | None) for c in cells.flat):
                vars(stats)[prefix + name] = cells.astype(np.float64)
    return stats, fault
