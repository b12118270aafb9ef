"""LeRobot's meta folder: pooled fields by column, and what info.json says of the columns.

The fields are in stats.json, and for v2.1 in episodes_stats.jsonl.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from stepform import _core
from stepform._arguments import ROLES, Format
from stepform._core import DataError
from stepform._core import declared_column as declared_column
from stepform._core import declared_columns as declared_columns
from stepform._formats.document import FINGERPRINTS_KEY, Document, Fields, FileFormat, fields_of
from stepform._formats.groups import PICKED_BY_NAME, is_of_groups
from stepform._layout import Layout, conformed
from stepform._messages import logger, option, refuse
from stepform._options import STATE_PARTS, Options
from stepform._stats import PER_TIMESTAMP, Origin
from stepform._system.json_files import Json, read_json, read_within_limit

FILE = "stats.json"
EPISODES_FILE = "episodes_stats.jsonl"
QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
MOMENTS = ("min", "max", "mean", "std")

ByEpisode: TypeAlias = Mapping[str, Mapping[int, Fields]]  # By column, and then by episode.


class LeRobot(FileFormat):
    name: Format = "lerobot"
    file_name = FILE
    is_by_column = True

    def quantiles(self, file: Path) -> set[float]:
        return set(QUANTILES)

    def check(self, file: Path, options: Options, layout: Layout, reading: Collection[str]) -> None:
        check_columns(file, self.name, layout, "prepare" in reading or options.changes_actions)
        if options.per_timestamp:
            raise DataError(
                f"{file}: {option('per_timestamp')} needs fields that LeRobot's format lacks, so "
                "LeRobot would pool the steps: use the openpi format"
            )
        check_joints(file, layout, options)
        refuse_relative_values(file, options, reading)

    def updated(self, file: Path, stats: Mapping[str, object]) -> list[Document]:
        document = Document.to_update(file, self.name)
        document.top.pop(FINGERPRINTS_KEY, None)  # LeRobot's normalizer takes it for a column.
        for key, value in stats.items():
            fields = pooled_fields(value)
            if not fields and fields_of(value):
                raise ValueError(
                    f"'{key}' has only per-timestamp fields, which LeRobot's format lacks"
                )
            document.keys[key] = fields
        return [document]


def check_columns(file: Path, format: Format, layout: Layout, are_changed: bool) -> None:
    """Refuses data that cannot be keyed by column. `are_changed` says that the actions are."""
    if not layout.actions:
        raise ValueError(
            f"the {format} format is keyed by column, and this recipe knows of no columns: use the "
            "openpi format, or give its statistics to `with_stats` with the data, or, for arrays, "
            "name their columns with Recipe(actions=, state=) before fitting"
        )
    if is_of_groups(layout) or layout.groups_problem == PICKED_BY_NAME:
        raise ValueError(
            f"the {format} format is keyed by column, and this recipe reads joint groups or "
            "single dimensions: use the openpi format"
        )
    if are_changed and (both := {c.name for c in layout.actions} & {c.name for c in layout.state}):
        raise DataError(
            f"{file}: column '{min(both)}' gives the actions and the state different values, and "
            f"the {format} format has one key for it: use the openpi format"
        )


def refuse_changed_state(format: str, options: Options) -> None:
    if options.changes_state:
        name = next(name for name in STATE_PARTS if getattr(options, name))
        raise ValueError(
            f"the {format} format is keyed by column, and {option(name)} leaves the state no "
            "longer a column: use the openpi format"
        )


def refuse_relative_values(file: Path, options: Options, reading: Collection[str]) -> None:
    """Every policy that trains on a dataset takes its own file, and most take absolute actions."""
    changes = {
        "delta": options.pairs,
        "relative": options.relative,
        "prepare": "prepare" in reading,
        "starts": "starts" in reading,
        "fps": options.fps,
        "summed": options.summing and options.summing[1] > 1,
    }
    if dataset_info(file) and (name := next(filter(changes.get, changes), None)):
        problem = (
            f"{file} is the dataset's own file, which policies such as ACT apply to the actions as "
            f"they are stored, but these statistics are made with {option(name)}: write them to "
            "another folder"
        )
        refuse("trainer_file", problem, options.accept)


def pooled_fields(stats: object) -> Fields:
    """LeRobot weighs datasets by `count` when it merges them, so that counts frames, not values."""
    fields = {name: value for name, value in fields_of(stats).items() if value is not None}
    if "count" in fields and fields.get(PER_TIMESTAMP + "count"):
        fields["count"] = [max(fields[PER_TIMESTAMP + "count"])]
    return {name: value for name, value in fields.items() if not name.startswith(PER_TIMESTAMP)}


def dataset_info(file: Path) -> Json:
    """The info.json beside a statistics file, which makes that a dataset's own. Empty if none."""
    info = file.with_name("info.json")
    return read_json(info) if info.is_file() else {}


def member(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def dataset_metadata(file: Path) -> dict[str, Json]:
    """The info.json and modality.json beside a statistics file, as far as they can be read."""
    found = {}
    for name in ("info.json", "modality.json"):
        with suppress(DataError, OSError):
            found[name] = read_json(file.with_name(name))
    return found


def declared_layout(metadata: Mapping[str, Json], stored: Layout) -> Layout:
    """The `stored` columns, with the joint names and groups that `dataset_metadata` gives them."""
    return _core.declared_layout(metadata.get("info.json"), metadata.get("modality.json"), stored)


def joints_of(origin: Origin, options: Options) -> Layout | None:
    """The joints that statistics are of: their record's, or else those of their file's dataset."""
    declared = {c.name: c for c in declared_columns(origin.metadata.get("info.json"))}
    if origin.record or not declared:
        return origin.layout
    stored = Layout()
    for role, usual in zip(ROLES, (_core.ACTION_COLUMNS, _core.STATE_COLUMNS), strict=True):
        names = getattr(options, role) or [name for name in usual if name in declared][:1]
        if declared.keys() >= {*names}:
            stored = stored.with_columns(role, [declared[name] for name in names])
    return declared_layout(origin.metadata, stored)


def check_joints(file: Path, layout: Layout, options: Options) -> None:
    """Refuses to give a dataset's own file the statistics of other joints, or of another order."""
    own, folder = declared_layout(dataset_metadata(file), layout), file.parent
    if orders := conformed(own, layout, options, str(folder), "what is saved there")[1]:
        raise DataError(
            f"{file}: its dataset has the joints of the {min(orders)} in another order than these "
            "statistics: make them with that dataset first, or write them to another folder"
        )


def has_episodes_file(file: Path) -> bool:
    """Whether LeRobot reads episodes_stats.jsonl in place of this file, as v2.1 does."""
    return file.name == FILE and file.with_name(EPISODES_FILE).is_file()


def entries_of(document: Document) -> dict[str, Fields]:
    """A file's keys, with those that only the episodes' file has."""
    if not has_episodes_file(document.file):
        return document.entries
    lines = _episode_lines(document.file.with_name(EPISODES_FILE))
    return dict(lines[0]["stats"] if lines else {}) | document.entries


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


def read_episodes_file(file: Path) -> Document:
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
    return Document(file, keys, keys)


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
