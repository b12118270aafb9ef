"""LeRobot's meta folder: the files that describe a dataset, and v2.1's statistics by episode."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from stepform._core import DataError
from stepform._messages import logger
from stepform._system.json_files import Json, read_json, read_within_limit

FILE = "stats.json"
EPISODES_FILE = "episodes_stats.jsonl"
QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
MOMENTS = ("min", "max", "mean", "std")

Fields: TypeAlias = dict[str, Json]
ByEpisode: TypeAlias = Mapping[str, Mapping[int, Fields]]  # By column, and then by episode.


def dataset_info(file: Path) -> Json:
    """The info.json beside a statistics file, which makes that a dataset's own. Empty if none."""
    info = file.with_name("info.json")
    return read_json(info) if info.is_file() else {}


def dataset_metadata(file: Path) -> dict[str, Json]:
    """The info.json and modality.json beside a statistics file, as far as they can be read."""
    found = {}
    for name in ("info.json", "modality.json"):
        with suppress(DataError, OSError):
            found[name] = read_json(file.with_name(name))
    return found


def has_episodes_file(file: Path) -> bool:
    """Whether LeRobot reads episodes_stats.jsonl in place of this file, as v2.1 does."""
    return file.name == FILE and file.with_name(EPISODES_FILE).is_file()


def episode_keys(file: Path) -> dict[str, Fields]:
    """Those of the first episode, in the episodes' file beside this one."""
    lines = _episode_lines(file.with_name(EPISODES_FILE))
    return dict(lines[0]["stats"] if lines else {})


def updated_episodes(
    file: Path, keys: Mapping[str, Fields | None], by_episode: ByEpisode
) -> dict[Path, bytes]:
    """The episodes' file, such that it pools to these keys. None removes a key.

    Each episode gets its own numbers, if `by_episode` or the file has some that pool to the key's.
    Else, as for statistics of chunks, every episode gets those of the whole.
    """
    if not has_episodes_file(file):
        return {}
    file = file.with_name(EPISODES_FILE)
    lines = _episode_lines(file)
    for key, whole in keys.items():
        old = [line["stats"].pop(key, None) for line in lines]
        if whole is None or any(whole.get(name) is None for name in MOMENTS):
            continue
        own = [by_episode.get(key, {}).get(line.get("episode_index")) for line in lines]
        rows = next((rows for rows in (own, old) if _pools_to(rows, whole)), None)
        for place, line in enumerate(lines):
            others = [fields["count"] for fields in line["stats"].values()]
            count = old[place]["count"] if old[place] else max(others, default=[1])
            shared = {name: whole[name] for name in MOMENTS} | {"count": count}
            line["stats"][key] = rows[place] if rows else shared
    if lines == _episode_lines(file):
        return {}
    return {file: "".join(json.dumps(line) + "\n" for line in lines).encode()}


def _pools_to(rows: Sequence[Json], whole: Fields) -> bool:
    if not rows or None in rows:
        return False
    try:
        pooled = _pooled(rows)
    except (ValueError, TypeError, ArithmeticError):
        return False
    return all(
        np.shape(pooled[name]) == np.shape(whole[name])
        and np.allclose(pooled[name], whole[name], 1e-9, 1e-12)
        for name in MOMENTS
    )


def _episode_lines(file: Path) -> list[Json]:
    lines = []
    for number, text in enumerate(read_within_limit(file).splitlines(), start=1):
        if not text.strip():
            continue
        try:
            lines.append(json.loads(text))
            for fields in lines[-1]["stats"].values():
                if missing := {*MOMENTS, "count"}.difference(fields):
                    raise KeyError(min(missing))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"{file}, line {number}: this is no episode's statistics: {error!r}"
            ) from None
    return lines


def read_episodes_file(file: Path) -> dict[str, Fields]:
    """Moments pool exactly, and quantiles not at all."""
    episodes: dict[str, list[Json]] = defaultdict(list)
    for line in _episode_lines(file):
        for key, fields in line["stats"].items():
            episodes[key].append(fields)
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
        logger.info("%s; it is left out", fault)
    return keys


def _pooled(rows: Sequence[Json]) -> Fields:
    low, high, mean, std, count = (
        np.array([row[name] for row in rows], np.float64) for name in (*MOMENTS, "count")
    )
    weights = count.reshape(len(rows))
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("a count is missing, negative or not finite")
    centre = np.average(mean, 0, weights)
    spread = np.sqrt(np.average(std**2 + (mean - centre) ** 2, 0, weights))
    fields = {"mean": centre, "std": spread, "min": low.min(0), "max": high.max(0)}
    return fields | {"count": [weights.sum()]}
