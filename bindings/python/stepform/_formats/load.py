"""Finds and reads statistics files, and the recipes recorded with them."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from stepform._core import DataError
from stepform._formats import gr00t, lerobot, openpi, recipe_file
from stepform._formats.document import FINGERPRINTS_KEY, Document, stats_in
from stepform._formats.recipe_file import RecordedRecipe, UnusableRecipeError
from stepform._norm_stats import PER_TIMESTAMP, NormStats, arrays_of
from stepform._specs.reading import Location
from stepform._specs.spelling import printable
from stepform._stats_keys import Origin, StatsByKey

_FILES = (openpi.FILE, lerobot.FILE, lerobot.EPISODES_FILE, gr00t.RELATIVE_FILE)


def load_stats(path: Location) -> dict[str, NormStats]:
    """Read a statistics file in openpi's, LeRobot's or GR00T's format, given it or its folder.

    Keys are as the file has them, and looking up "actions" also finds "action", and "state"
    "observation.state". GR00T's relative statistics come as per-timestamp fields.
    """
    return read_stats(path, whole=Path(path).expanduser().is_dir())


def files_in(folder: Path) -> list[Path]:
    """A folder's statistics files, the one to read first."""
    places = (inner / name for inner in (folder, folder / "meta") for name in _FILES)
    return [place for place in places if place.is_file()]


def find_file(path: Location) -> Path:
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    files = files_in(path)
    if not files:
        raise DataError(f"{path}: there is no {', '.join(_FILES)} here or in meta/")
    if rivals := [file for file in files[1:] if file.name in (openpi.FILE, lerobot.FILE)]:
        message = f"{files[0]} is read, and not {rivals[0]}: name the file that you mean"
        warnings.warn(message, stacklevel=4)
    return files[0]


def read_stats(path: Location, whole: bool = True) -> StatsByKey:
    """With `whole`, GR00T's two files are read together, whichever way they are named."""
    document = _read(find_file(path))
    try:
        recipe = recipe_file.recorded_with(document)
    except UnusableRecipeError as error:
        warnings.warn(f"{error}. The statistics are used without it", stacklevel=3)
        recipe = None
    return _stats(document, recipe, whole)


def read_recorded(path: Location) -> StatsByKey:
    """The statistics that a recorded recipe uses, with its record. Raises DataError without one."""
    path = Path(path).expanduser()
    if path.name.endswith(recipe_file.SUFFIX):
        path = path.with_name(path.name.removesuffix(recipe_file.SUFFIX) + ".json")
    files = files_in(path) if path.is_dir() else [path]
    found = [(document, recipe_file.recorded_with(document)) for document in map(_read, files)]
    recipes = [(document, recipe) for document, recipe in found if recipe is not None]
    if not recipes:
        raise DataError(
            f"{path}: there is no recipe here; `stepform stats` and Recipe.save record one with "
            "their statistics, and other tools do not"
        )
    if len(recipes) > 1:
        first, second = (document.file for document, _ in recipes[:2])
        raise DataError(f"{first} and {second} each have a recipe: name the file that you mean")
    ((document, recipe),) = recipes
    stats = _stats(document, recipe, whole=True)
    if recipe.own_stats is None:
        return stats
    origin = Origin(
        stats.origin.file,
        recipe.record,
        is_by_role=True,
        by_column={recipe.record.format: dict(stats)},
    )
    return StatsByKey.of(recipe.own_stats, origin)


def _read(file: Path) -> Document:
    is_per_episode = file.suffix.lower() == ".jsonl"
    return lerobot.read_episodes_file(file) if is_per_episode else Document.read(file)


def _stats(document: Document, recipe: RecordedRecipe | None, whole: bool) -> StatsByKey:
    file = document.file
    stats, faults = _keys(document)
    relative = file.with_name(gr00t.RELATIVE_FILE)
    is_pair = (file.name == lerobot.FILE and relative.is_file() and not document.is_openpi) or (
        recipe is not None and len(recipe.files) > 1
    )
    if is_pair and whole:
        relative = recipe.files[1] if recipe and len(recipe.files) > 1 else relative
        groups, more_faults = _keys(Document.read(relative))
        faults |= more_faults
        for key, fields in groups.items():
            vars(stats.setdefault(key, fields)).update(vars(fields))
    is_gr00t = is_pair or (FINGERPRINTS_KEY in document.top and not gr00t.is_relative_file(file))
    origin = Origin(printable(file), None, is_gr00t, faults)
    if recipe is not None:
        record = recipe.record
        origin = dataclasses.replace(origin, record=record, is_gr00t=record.format == "gr00t")
        chunk = record.job.chunk.single_frames() if origin.is_gr00t else record.job.chunk
        for key in ("actions",) if document.is_openpi else (c.name for c in record.layout.actions):
            stats.get(key, NormStats())._chunk = chunk.to_plain()
    return StatsByKey.of(stats, origin)


def _keys(document: Document) -> tuple[dict[str, NormStats], dict[str, str]]:
    by_column = not document.is_openpi
    prefix = PER_TIMESTAMP if by_column and gr00t.is_relative_file(document.file) else ""
    stats, faults = {}, {}
    for key, fields in document.entries.items():
        stats[key], fault = stats_in(fields, prefix)
        stats[key]._column = key if by_column else None
        stats[key]._fingerprint = document.fingerprints.get(key)
        if fault is not None:
            faults[key] = f"{document.file}: key '{key}': {fault}"
    arrays = (values for some in stats.values() for values in arrays_of(some).values())
    if faults and not any(np.isfinite(values).all() for values in arrays):
        raise DataError(next(iter(faults.values())))
    return stats, faults
