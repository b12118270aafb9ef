"""Writes openpi's, LeRobot's and GR00T's statistics files."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepform._atomic import staged_folder
from stepform._core import DataError
from stepform._json import read_json
from stepform._load_stats import RELATIVE_FILE, is_relative_file, keys_in
from stepform._norm_stats import PER_TIMESTAMP, NormStats, arrays_of
from stepform._stats_keys import ALIASES

FORMATS = ("openpi", "lerobot", "gr00t")

_Fields = dict[str, Any]


def save_stats(
    stats: Mapping[str, NormStats],
    path: str | os.PathLike[str],
    *,
    format: str = "openpi",
    keys: Mapping[str, str] | None = None,
) -> None:
    """Write statistics, atomically, to a .json file or to the usual file in a folder.

    `keys` renames them: LeRobot and GR00T need the columns' names, such as `{"actions": "action",
    "state": "observation.state"}`. Those formats hold pooled fields; GR00T's relative_stats.json
    takes the keys that have only per-timestamp ones. In an existing file each key given is replaced
    whole, and the others stay.
    """
    file = stats_file(path, format)
    contents: dict[Path, dict[str, _Fields]] = {}
    names = [_name(key, stats[key], format, keys or {}) for key in stats]
    if len(set(names)) < len(names):
        raise ValueError(f"two keys would be saved under one name: {', '.join(names)}")
    for name, value in zip(names, stats.values(), strict=True):
        target, fields = _shaped(name, value, format, file)
        contents.setdefault(target, {})[name] = fields

    documents = {target: _updated(target, format, new) for target, new in contents.items()}
    with staged_folder(file.parent) as folder:
        for target, document in documents.items():
            (folder / target.name).write_text(json.dumps(document, indent=2, default=_plain) + "\n")
    if format == "lerobot" and file.with_name("episodes_stats.jsonl").exists():
        warnings.warn(
            f"{file}: LeRobot v2.1 reads episodes_stats.jsonl and ignores this file; "
            "GR00T and stepform read it",
            stacklevel=2,
        )


def stats_file(path: str | os.PathLike[str], format: str) -> Path:
    """The file that `save_stats` would write. Refuses to replace one that is something else."""
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    file = Path(path).expanduser()
    if file.is_dir() or not (file.suffix.startswith(".json") or file.exists()):
        in_meta = file if file.resolve().name == "meta" else file / "meta"
        file = file / "norm_stats.json" if format == "openpi" else in_meta / "stats.json"
    _existing(file, format)
    return file


def _plain(value: Any) -> Any:
    return value.tolist()


def _name(key: str, stats: Any, format: str, keys: Mapping[str, str]) -> str:
    if key in keys:
        return keys[key]
    if format != "openpi" and key in ALIASES and getattr(stats, "_column", None) != key:
        raise ValueError(
            f"the {format} format is keyed by column, and its loader skips a key that it does not "
            f"find: say which column '{key}' is, as in keys={{'{key}': '{ALIASES[key][1]}'}}"
        )
    return key


def _shaped(name: str, stats: Any, format: str, file: Path) -> tuple[Path, _Fields]:
    """The file that a key goes to, and the fields that its format can hold."""
    fields = dict(vars(stats)) if isinstance(stats, NormStats) else arrays_of(stats)
    if format == "openpi":
        return file, fields
    fields = {field: value for field, value in fields.items() if value is not None}
    if format == "gr00t" and getattr(stats, "_column", None) is None:
        # GR00T slices every field by joint group, which a count is too short for.
        fields = {field: value for field, value in fields.items() if not field.endswith("count")}
    pooled = {f: value for f, value in fields.items() if not f.startswith(PER_TIMESTAMP)}
    steps = {f.removeprefix(PER_TIMESTAMP): v for f, v in fields.items() if f not in pooled}
    if format == "gr00t" and is_relative_file(file):
        if not steps:
            raise ValueError(f"{file} holds per-timestamp fields, and '{name}' has none")
        return file, steps
    if pooled or not steps:
        return file, pooled
    if format == "lerobot":
        raise ValueError(f"'{name}' has only per-timestamp fields, which LeRobot's format lacks")
    return file.with_name(RELATIVE_FILE), steps


def _existing(file: Path, format: str) -> tuple[Any, dict[str, Any]]:
    """The file's document, and the object in it that holds the keys."""
    keys: dict[str, Any] = {}
    if not file.exists() or file.stat().st_size == 0:
        return {"norm_stats": keys} if format == "openpi" else keys, keys
    try:
        document = read_json(file)
        keys, is_openpi = keys_in(document, file)
        if document == {} and format == "openpi":
            return {"norm_stats": keys}, keys
        if is_openpi != (format == "openpi"):
            raise DataError(f"{file}: this file is not in the {format} format")
    except DataError as error:
        raise DataError(f"{error}; move it away, or write to another file") from None
    return document, keys


def _updated(file: Path, format: str, new: dict[str, _Fields]) -> Any:
    document, keys = _existing(file, format)
    for name, fields in new.items():
        old = keys[name] if isinstance(keys.get(name), dict) else {}
        if dropped := [f for f in old if old[f] is not None and fields.get(f) is None]:
            warnings.warn(f"{file}: replacing '{name}' drops {', '.join(dropped)}", stacklevel=3)
    keys |= new
    return document
