"""LeRobot's meta/stats.json, and v2.1's episodes_stats.jsonl: pooled fields by column."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stepform._core import DataError
from stepform._formats.document import FINGERPRINTS_KEY, Document, Fields, fields_of
from stepform._norm_stats import PER_TIMESTAMP
from stepform._system.json_files import Json, read_within_limit

FILE = "stats.json"
EPISODES_FILE = "episodes_stats.jsonl"
QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)


def pooled_fields(stats: object) -> Fields:
    """LeRobot weighs datasets by `count` when it merges them, so that counts frames, not values."""
    fields = {name: value for name, value in fields_of(stats).items() if value is not None}
    if "count" in fields and fields.get(PER_TIMESTAMP + "count"):
        fields["count"] = [max(fields[PER_TIMESTAMP + "count"])]
    return {name: value for name, value in fields.items() if not name.startswith(PER_TIMESTAMP)}


def updated(file: Path, stats: Mapping[str, object]) -> list[Document]:
    document = Document.to_update(file, "lerobot")
    document.top.pop(FINGERPRINTS_KEY, None)  # LeRobot's normalizer takes it for a column.
    for key, value in stats.items():
        fields = pooled_fields(value)
        if not fields and fields_of(value):
            raise ValueError(f"'{key}' has only per-timestamp fields, which LeRobot's format lacks")
        document.replace(key, fields)
    if file.with_name(EPISODES_FILE).exists():
        warnings.warn(
            f"{file}: LeRobot v2.1 reads {EPISODES_FILE} and ignores this file; "
            "GR00T and stepform read it",
            stacklevel=3,
        )
    return [document]


def read_episodes_file(file: Path) -> Document:
    """Moments pool exactly, and quantiles not at all."""
    episodes: dict[str, list[list[Json]]] = defaultdict(list)
    for number, line in enumerate(read_within_limit(file).splitlines(), start=1):
        try:
            for key, fields in json.loads(line)["stats"].items() if line.strip() else ():
                episodes[key].append([fields[f] for f in ("count", "mean", "std", "min", "max")])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"{file}, line {number}: this is no episode's statistics: {error!r}"
            ) from None
    if not episodes:
        raise DataError(f"{file}: there are no episodes' statistics in this file")
    keys: dict[str, Json] = {}
    faults = []
    for key, rows in episodes.items():
        try:
            keys[key] = _pooled(rows)
        except (ValueError, TypeError, ArithmeticError) as error:
            faults.append(f"{file}: key '{key}' cannot be pooled over episodes: {error}")
    if not keys:
        raise DataError(faults[0])
    for fault in faults:
        warnings.warn(f"{fault}; it is left out", stacklevel=3)
    return Document(file, keys, keys)


def _pooled(rows: list[list[Json]]) -> Fields:
    count, mean, std, low, high = (np.array(f, np.float64) for f in zip(*rows, strict=True))
    weights = count.reshape(len(rows))
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("a count is missing, negative or not finite")
    centre = np.average(mean, 0, weights)
    spread = np.sqrt(np.average(std**2 + (mean - centre) ** 2, 0, weights))
    fields = {"mean": centre, "std": spread, "min": low.min(0), "max": high.max(0)}
    return fields | {"count": [weights.sum()]}
