"""Reads openpi's, LeRobot's and GR00T's statistics files."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from stepform._core import DataError
from stepform._json import read_json, read_within_limit
from stepform._norm_stats import PER_TIMESTAMP, NormStats, is_statistic
from stepform._stats_keys import StatsByKey

RELATIVE_FILE = "relative_stats.json"
_FILES = ("norm_stats.json", "stats.json", "episodes_stats.jsonl", RELATIVE_FILE)


def load_stats(path: str | os.PathLike[str]) -> dict[str, NormStats]:
    """Read a statistics file in openpi's, LeRobot's or GR00T's format, given it or its folder.

    Keys are as the file has them, and looking up "actions" also finds "action", and "state"
    "observation.state". GR00T's relative statistics come as per-timestamp fields.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        return _load_file(path)
    places = [folder / name for folder in (path, path / "meta") for name in _FILES]
    file = next((place for place in places if place.is_file()), None)
    if file is None:
        raise DataError(f"{path}: there is no {', '.join(_FILES)} here or in meta/")
    stats = _load_file(file)
    relative = file.with_name(RELATIVE_FILE)
    if file.name == "stats.json" and relative.is_file():
        for key, fields in _load_file(relative).items():
            vars(stats.setdefault(key, fields)).update(vars(fields))
    return stats


def is_relative_file(path: Path) -> bool:
    return path.name.startswith("relative_stats")


def keys_in(document: Any, file: Path) -> tuple[dict[str, Any], bool]:
    """The object that holds the keys, and whether the document is in openpi's format."""
    is_openpi = isinstance(document, dict) and "norm_stats" in document
    keys = document["norm_stats"] if is_openpi else document
    holds_statistics = isinstance(keys, dict) and any(
        isinstance(fields, dict) and any(map(is_statistic, fields)) for fields in keys.values()
    )
    if not holds_statistics and keys != {}:
        raise DataError(
            f"{file}: this is not a statistics file: no key has a mean, std or the like"
        )
    return keys, is_openpi


def _load_file(file: Path) -> StatsByKey:
    if file.suffix.lower() == ".jsonl":
        keys, is_openpi = _pooled_episodes(file), False
    else:
        keys, is_openpi = keys_in(read_json(file), file)
    prefix = PER_TIMESTAMP if is_relative_file(file) and not is_openpi else ""
    stats = StatsByKey()
    for key, fields in keys.items():
        if not isinstance(fields, dict):
            continue
        try:
            stats[key] = NormStats(**{prefix + field: value for field, value in fields.items()})
        except ValueError as error:
            raise DataError(f"{file}: key '{key}': {error}") from None
        stats[key]._column = None if is_openpi else key
    return stats


def _pooled_episodes(file: Path) -> dict[str, Any]:
    """LeRobot v2.1's statistics per episode. Moments pool exactly, and quantiles not at all."""
    episodes: dict[str, list[list[Any]]] = defaultdict(list)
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
    pooled = {}
    for key, rows in episodes.items():
        try:
            count, mean, std, low, high = (np.array(f, np.float64) for f in zip(*rows, strict=True))
            weights = count.reshape(len(rows))
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError("a count is missing, negative or not finite")
            centre = np.average(mean, 0, weights)
            spread = np.sqrt(np.average(std**2 + (mean - centre) ** 2, 0, weights))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise DataError(
                f"{file}: key '{key}' cannot be pooled over episodes: {error}"
            ) from None
        pooled[key] = {"mean": centre, "std": spread, "min": low.min(0), "max": high.max(0)}
        pooled[key]["count"] = [weights.sum()]
    return pooled
