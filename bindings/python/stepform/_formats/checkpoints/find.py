"""Finds a checkpoint, given any of the paths by which people point at one, and reads it."""

from collections.abc import Mapping
from pathlib import Path

from stepform._core import DataError
from stepform._formats.checkpoints import flat, gr00t, lerobot, openvla
from stepform._formats.checkpoints.contents import Checkpoint
from stepform._formats.checkpoints.lerobot import POST_FILE, PRE_FILE
from stepform._system.json_files import Json

_FILES = (
    *(Path(folder, f) for folder in ("", lerobot.FOLDER) for f in (PRE_FILE, POST_FILE)),
    *(Path(folder, gr00t.FILE) for folder in ("", "processor")),
    Path(openvla.FILE),
)


def file_in(folder: Path) -> Path | None:
    return next((folder / name for name in _FILES if (folder / name).is_file()), None)


def refuse_near_misses(folder: Path) -> None:
    """Says what a folder is, if it is nearly a checkpoint."""
    for inner in (folder, folder / lerobot.FOLDER):
        lerobot.refuse_older(inner)
    inside = [*folder.glob("*/"), *folder.glob("checkpoints/*/")]
    if found := sorted(str(inner.relative_to(folder)) for inner in inside if file_in(inner)):
        raise DataError(f"{folder}: name one of the checkpoints in it: {', '.join(found)}")


def main_file(file: Path) -> Path:
    if file.name == gr00t.CONFIG_FILE:
        return file.with_name(gr00t.FILE)
    return file


def holds(file: Path, top: Json) -> bool:
    return file.name in (PRE_FILE, POST_FILE) or any(
        tool.holds(top) for tool in (flat, openvla, gr00t)
    )


def read(file: Path, top: Json, embodiment: str | None, given: Mapping[str, object]) -> Checkpoint:
    """`top` is the JSON of a file that `holds` one."""
    try:
        if file.name in (PRE_FILE, POST_FILE):
            return lerobot.read(file.parent)
        if flat.holds(top):
            return flat.read(file, top)
        if openvla.holds(top):
            return openvla.read(file, top, embodiment)
        return gr00t.read(file, top, embodiment, given)
    except DataError:
        raise
    except KeyError as error:
        problem = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        problem = str(error)
    raise DataError(f"{file}: this checkpoint cannot be read: {problem}")
