"""A statistics file: a JSON object of keys, each with its fields, in some trainer's format."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from stepform._arguments import Edge, Format
from stepform._core import DataError
from stepform._layout import Layout
from stepform._options import Options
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
        return (json.dumps(self.top, indent=2) + "\n").encode()


class FileFormat:
    """What a trainer asks of its statistics file. This one is openpi's: by role, with every field.

    The other trainers' modules each have a subclass.
    """

    name: Format = "openpi"
    file_name = "norm_stats.json"
    is_by_column = False
    has_groups = False  # Whether columns count single frames, and only joint groups count chunks.
    edge: Edge = "repeat"  # How the trainer counts the chunks at an episode's end.
    embodiment: str | None = None  # The usual tag, if its files have one.

    def quantiles(self, file: Path) -> set[float]:
        """Those that the file must have."""
        return set()

    def check(self, file: Path, options: Options, layout: Layout, reading: Collection[str]) -> None:
        """Refuses statistics that the file cannot hold, or that the trainer would misapply.

        `reading` names the options, such as "prepare" and "episodes", that the data was read with.
        """

    def group_keys(
        self,
        options: Options,
        layout: Layout,
        misfits: Callable[[Options], set[int]],
        count: Callable[[Options], NormStats],
        tag: str | None,
    ) -> tuple[Options, dict[str, NormStats]]:
        """The options as the file decides them, and the keys of its relative joint groups.

        Of a chunk, `misfits` gives the dimensions whose deltas the data contradicts, and `count`
        the actions' statistics.
        """
        return options, {}

    def updated(self, file: Path, stats: Mapping[str, object]) -> list[Document]:
        """The file, and any that belongs with it, with these keys replaced."""
        document = Document.to_update(file, self.name)
        document.keys.update({key: fields_of(value) for key, value in stats.items()})
        return [document]


def fields_of(stats: object) -> Fields:
    """As JSON has them."""
    fields = vars(stats) if isinstance(stats, NormStats) else arrays_of(stats)
    return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in fields.items()}


def with_usual_names(fields: Mapping[str, Json]) -> Fields:
    """The fields, with q01 and so on for the p01 or quantile_01 that other tools write."""
    return {re.sub(r"^(p|quantile_)(?=\d\d$)", "q", n): v for n, v in fields.items()} | {**fields}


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
