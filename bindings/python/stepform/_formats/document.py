"""A statistics file: a JSON object of keys, each with its fields, as its trainer lays it out."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepform import _core
from stepform._arguments import Format
from stepform._core import Column, DataError
from stepform._formats import lerobot
from stepform._formats.lerobot import Fields
from stepform._messages import logger
from stepform._stats import PER_TIMESTAMP, NormStats, arrays_of, is_statistic
from stepform._system.json_files import Json, read_json

OPENPI_KEY = "norm_stats"
FINGERPRINTS_KEY = "__fingerprints__"
RELATIVE_FILE = "relative_stats.json"
RECIPE_KEY = "stepform_recipe"
RECIPE_SUFFIX = ".recipe.json"
# openpi keeps only a mean and a std of each key in a checkpoint, so there the "mean" of this key is
# the text of `Recipe.to_dict`. openpi without stepform stops at this key, and names it.
CARRIER_KEY = "stepform.openpi.with_recipe"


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

    @property
    def real_file(self) -> Path:
        """A link's target, if the link has no recipe beside it."""
        is_elsewhere = self.file.is_symlink() and not place_of_recipe(self.file).exists()
        return self.file.resolve() if is_elsewhere else self.file

    def statistics(self) -> tuple[dict[str, NormStats], dict[str, str]]:
        """Each key's, and what was wrong with any."""
        prefix = PER_TIMESTAMP if not self.is_openpi and is_relative_file(self.file) else ""
        stats, faults = {}, {}
        for key, fields in self.entries.items():
            stats[key], fault = stats_in(with_usual_names(fields), prefix)
            stats[key]._column = None if self.is_openpi else key
            stats[key]._fingerprint = self.fingerprints.get(key)
            if fault is not None:
                faults[key] = f"{self.file}: key '{key}': {fault}"
        arrays = (values for some in stats.values() for values in arrays_of(some).values())
        if faults and not any(np.isfinite(values).all() for values in arrays):
            raise DataError(next(iter(faults.values())))
        return stats, faults

    def set_fingerprint(self, key: str, fingerprint: str | None) -> None:
        """GR00T trusts an entry that has the right one, so it must never outlive its numbers."""
        others = {name: text for name, text in self.fingerprints.items() if name != key}
        if fingerprint is not None:
            self.top.pop(FINGERPRINTS_KEY, None)  # So that it stays the last key.
            self.top[FINGERPRINTS_KEY] = others | {key: fingerprint}
        elif key in self.fingerprints:
            self.top[FINGERPRINTS_KEY] = others
            logger.info(
                "%s: it is not known what the new '%s' was made for, so it has no fingerprint, and "
                "GR00T will compute it again",
                self.file,
                key,
            )

    def text(self) -> bytes:
        return (json.dumps(self.top, indent=2) + "\n").encode()


def place_of_recipe(file: Path) -> Path:
    """Where the recipe of a file by column lies."""
    return file.with_name(file.stem + RECIPE_SUFFIX)


def is_relative_file(path: Path) -> bool:
    return path.name.startswith("relative_stats")


def updated(file: Path, form: _core.FileFormat, stats: Mapping[str, object]) -> list[Document]:
    """The file, and any that belongs with it, with these keys replaced."""
    if form.has_groups:
        return _updated_with_groups(file, form, stats)
    document = Document.to_update(file, form.name)
    if form.is_by_column:
        document.top.pop(FINGERPRINTS_KEY, None)  # LeRobot's normalizer takes it for a column.
    for key, value in stats.items():
        document.keys[key] = _pooled_fields(value) if form.is_by_column else fields_of(value)
        if not document.keys[key] and fields_of(value):
            raise ValueError(f"'{key}' has only per-timestamp fields, which LeRobot's format lacks")
    return [document]


def _updated_with_groups(
    file: Path, form: _core.FileFormat, stats: Mapping[str, object]
) -> list[Document]:
    """Keys with only per-timestamp fields go to the relative file."""
    documents: dict[Path, Document] = {}
    for key, value in stats.items():
        pooled = _pooled_fields(value)
        steps = {
            name.removeprefix(PER_TIMESTAMP): values
            for name, values in fields_of(value).items()
            if name.startswith(PER_TIMESTAMP) and values is not None
        }
        is_relative = is_relative_file(file) or bool(steps and not pooled)
        if is_relative and not steps:
            raise ValueError(f"{file} holds per-timestamp fields, and '{key}' has none")
        target = file if is_relative == is_relative_file(file) else file.with_name(RELATIVE_FILE)
        if target not in documents:
            documents[target] = Document.to_update(target, form.name)
        document, fields = documents[target], steps if is_relative else pooled
        # GR00T has no count. One that is there is LeRobot's, which cannot merge without it.
        if getattr(value, "_column", None) is None and "count" not in document.entries.get(key, {}):
            fields.pop("count", None)
        document.keys[key] = fields
        fingerprint = getattr(value, "_fingerprint", None)
        if not is_relative:
            # By the info.json beside the file, which is the one that GR00T will read.
            column = _core.declared_column(lerobot.dataset_info(file), Column(key, ()))
            fingerprint = _core.column_fingerprint(column) or fingerprint
        document.set_fingerprint(key, fingerprint)
    # N1.6 fails on fingerprints, and N1.5 on a count.
    for document in () if form.has_fingerprints else documents.values():
        document.top.pop(FINGERPRINTS_KEY, None)
        for fields in document.entries.values():
            fields.pop("count", None)
    return list(documents.values())


def _pooled_fields(stats: object) -> Fields:
    """LeRobot weighs datasets by `count` when it merges them, so that counts frames, not values."""
    fields = {name: value for name, value in fields_of(stats).items() if value is not None}
    if "count" in fields and fields.get(PER_TIMESTAMP + "count"):
        fields["count"] = [max(fields[PER_TIMESTAMP + "count"])]
    return {name: value for name, value in fields.items() if not name.startswith(PER_TIMESTAMP)}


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
