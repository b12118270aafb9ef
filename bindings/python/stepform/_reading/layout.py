"""What a dataset says about its columns: names, shapes, and the names of their dimensions."""

import dataclasses
import math
import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from stepform import _core
from stepform._reading.dataset import Reading
from stepform._reading.decode import Decoder, Select, has_adapter, wanted_columns
from stepform._reading.sources import File
from stepform._specs.arguments import ROLES
from stepform._specs.layout import Column, Feature, Group, Layout
from stepform._stats_keys import LEROBOT_NAMES
from stepform.corpus import Corpus, ParquetReader, _remote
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


# Datasets often leave `rotation_type` out, and GR00T then takes the kind from the trainer's config.
_POSE_NAME = re.compile(
    r"(^|[_.])(eef?|end_effector|cartesian|pose|orientation|rot\d*d?|rotation|rotvec|quat|quaternion"
    r"|euler|rpy|axis_angle)($|[_.])|^(roll|pitch|yaw|r[xyzw])$",
    re.IGNORECASE,
)


def groups_of(corpus: Corpus | None) -> tuple[Group, ...]:
    """GR00T's joint groups. Raises DataError, which concerns only those who need them."""
    if corpus is None:
        raise _core.DataError("they need one LeRobot folder as the data")
    file = f"{corpus.label}/meta/modality.json"
    modality = corpus.metadata("modality.json")
    if not isinstance(modality, dict) or not all(
        isinstance(modality.get(part), dict) for part in ("action", "state")
    ):
        raise _core.DataError(f"{file}: this is missing, or has no 'action' and 'state' groups")
    groups = []
    for role, part in zip(ROLES, ("action", "state"), strict=True):
        for name, group in modality[part].items():
            where = f"{file}: group '{name}'"
            try:
                span = range(group["start"], group["end"])
            except (LookupError, TypeError):
                raise _core.DataError(f"{where} needs a whole start and end") from None
            if not 0 <= span.start < span.stop <= _core.MAX_WIDTH:
                raise _core.DataError(f"{where} cannot run from {span.start} to {span.stop}")
            column = str(group.get("original_key") or LEROBOT_NAMES[role])
            is_pose = bool(group.get("rotation_type") or _POSE_NAME.search(name))
            groups.append(Group(role, name, column, span.start, span.stop, is_pose))
    return tuple(groups)


class DatasetColumns:
    """The columns of the first file that has frames."""

    def __init__(self, reading: Reading) -> None:
        corpus = reading.sources.only_corpus
        info = corpus and corpus.metadata("info.json")
        features = info.get("features") if isinstance(info, dict) else None
        self._features: dict[str, Any] = features if isinstance(features, dict) else {}
        self._files = reading.sources.files if reading.survey is None else reading.survey.files
        self._available: list[str] = []
        select = wanted_columns(reading.options())

        def noted(available: list[str], name: str) -> list[str]:
            self._available = available
            return select(available, name)

        file, self._row = self._first_row(noted)
        self._files = [file]
        selected = _core.select_columns(self._row.column_names, reading.options(), file.unit.name)
        self.layout = Layout(
            self._columns(selected.actions),
            self._columns(selected.state),
            tuple(self._available or self._row.column_names),
        )
        try:
            self.layout = dataclasses.replace(
                self.layout, groups=groups_of(corpus), groups_problem=""
            )
        except _core.DataError as error:
            self.layout = dataclasses.replace(self.layout, groups_problem=str(error))

    def _first_row(self, select: Select) -> tuple[File, Any]:
        for file in self._files:
            for piece in Decoder(select).decode([file]):
                part: Any
                for part in piece.parts:
                    if getattr(part, "num_rows", 0):
                        return file, part.slice(0, 1)
        raise _core.DataError("there are no frames")

    def side_columns(self) -> tuple[Column, ...]:
        """Each column of numbers or booleans that is neither the actions nor the state."""
        taken = {column.name for column in self.layout.actions + self.layout.state} | {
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
        names = [f.name for f in schema if _is_numeric(f.type) and f.name not in taken]
        columns = self._columns(names)
        for column in columns:
            if column.width > _core.MAX_WIDTH // 4:
                message = (
                    f"column '{column.name}', of shape {column.shape}, is too wide to summarize"
                )
                warnings.warn(message, stacklevel=1)
        return tuple(column for column in columns if column.width <= _core.MAX_WIDTH // 4)

    def _columns(self, names: list[str]) -> tuple[Column, ...]:
        known = set(names) <= set(self._row.column_names)
        row = (self._row if known else self._first_row(lambda *_: names)[1]).to_pylist()[0]
        return tuple(
            self._column(name, np.array(row[name], object).shape or (1,)) for name in names
        )

    def _column(self, name: str, shape: tuple[int, ...]) -> Column:
        declared = self._features.get(name)
        if not isinstance(declared, dict):
            return Column(name, shape)
        names = _flattened(declared.get("names"))
        is_whole = isinstance(declared.get("dtype"), str) and isinstance(
            declared.get("shape"), list
        )
        feature = Feature(declared["dtype"], tuple(declared["shape"])) if is_whole else None
        return Column(name, shape, tuple(names) if len(names) == math.prod(shape) else (), feature)
