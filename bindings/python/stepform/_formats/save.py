"""Writes statistics files, and keeps a copy of what they replace."""

import itertools
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from stepform._arguments import FORMATS, Format, Location, check_choice
from stepform._formats import gr00t, lerobot, openpi
from stepform._formats.document import Document
from stepform._formats.recipe_file import SUFFIX, place_of
from stepform._norm_stats import NormStats, steps_of
from stepform._stats_keys import LEROBOT_NAMES
from stepform._system.atomic import check_replaceable, locked, replace_files
from stepform._system.json_files import Json, parse_json
from stepform._system.urls import on_disk

_UPDATED = {"openpi": openpi.updated, "lerobot": lerobot.updated, "gr00t": gr00t.updated}


def save_stats(
    stats: Mapping[str, NormStats],
    path: Location,
    *,
    format: Format = "openpi",
    keys: Mapping[str, str] | None = None,
) -> None:
    """Write statistics, atomically, to a .json file or to the usual file in a folder.

    `keys` renames them: LeRobot and GR00T need the columns' names, such as `{"actions": "action",
    "state": "observation.state"}`. Those formats hold pooled fields; GR00T's relative_stats.json
    takes the keys that have only per-timestamp ones. In an existing file each key given is replaced
    whole, and the others stay. A file that loses anything is first copied to NAME.bak.
    """
    file = stats_file(path, format)
    names = [_name(key, stats[key], format, keys or {}) for key in stats]
    if len(set(names)) < len(names):
        raise ValueError(f"two keys would be saved under one name: {', '.join(names)}")
    with locked(file):
        write(updated(file, format, dict(zip(names, stats.values(), strict=True))))
    for key, value in stats.items():
        stride = (getattr(value, "_chunk", None) or {}).get("stride")
        if stride and format == "openpi" and (steps_of(value) or 0) > 1:
            warnings.warn(
                f"{file}: '{key}' was made with stride={stride}, which save_stats does not record, "
                "so nothing can warn if it is used with another: use Recipe.save or write_stats",
                stacklevel=2,
            )


def stats_file(path: Location, format: Format) -> Path:
    """The file that a save would write. Refuses one that is something else, or is read-only."""
    check_choice(format, "format", FORMATS)
    file = on_disk(path)
    if file.is_dir() or not (file.suffix.startswith(".json") or file.is_file()):
        in_meta = file if file.resolve().name == "meta" else file / "meta"
        file = file / openpi.FILE if format == "openpi" else in_meta / lerobot.FILE
    if file.name.endswith(SUFFIX):
        raise ValueError(f"{file}: names that end in {SUFFIX} are kept for recipes; choose another")
    beside = {"openpi": [], "lerobot": [place_of(file)]}.get(
        format, [place_of(file), file.with_name(gr00t.RELATIVE_FILE)]
    )
    for target in (file, *filter(Path.exists, beside)):
        check_replaceable(target)
    Document.to_update(file, format)
    return file


def updated(file: Path, format: Format, stats: Mapping[str, object]) -> list[Document]:
    """The files as they will be, with `file` first."""
    return _UPDATED[format](file, stats)


def write(documents: list[Document]) -> None:
    contents = {d.file: (json.dumps(d.top, indent=2) + "\n").encode() for d in documents}
    old = {file: file.read_bytes() for file in contents if file.exists()}
    loses = not all(_keeps(text, contents[file]) for file, text in old.items())
    copies = _backups({file: text for file, text in old.items() if text}) if loses else {}
    replace_files(contents | copies)
    if kept := [str(copy) for copy in copies]:
        message = f"this replaced other statistics, which are kept in {' and '.join(kept)}"
        warnings.warn(message, stacklevel=3)


def _name(key: str, stats: object, format: Format, keys: Mapping[str, str]) -> str:
    if key in keys:
        return keys[key]
    if format != "openpi" and key in LEROBOT_NAMES and getattr(stats, "_column", None) != key:
        raise ValueError(
            f"the {format} format is keyed by column, and its loader skips a key that it does not "
            f"find: say which column '{key}' is, as in keys={{'{key}': '{LEROBOT_NAMES[key]}'}}"
        )
    return key


def _keeps(old: bytes, new: bytes) -> bool:
    """Whether nothing is lost. A trained policy needs the statistics that it was trained with."""
    try:
        return not old or _is_within(parse_json(old, "the old file"), json.loads(new))
    except ValueError:
        return False


def _backups(old: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """Files that belong together get one suffix, and no earlier copy is replaced."""
    suffixes = (f".bak{number if number > 1 else ''}" for number in itertools.count(1))
    sets = ({f.with_name(f.name + suffix): text for f, text in old.items()} for suffix in suffixes)
    return next(s for s in sets if all(not f.exists() or f.read_bytes() == t for f, t in s.items()))


def _is_within(old: Json, new: Json) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(
            value is None or _is_within(value, new.get(key))
            for key, value in old.items()
            if not (key in ("covers", "seal") and "options" in old)  # They follow from the rest.
        )
    return bool(old == new or json.dumps(old) == json.dumps(new))  # The second allows for NaN.
