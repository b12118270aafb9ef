"""Finds and reads statistics files, and the recipes recorded with them."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stepform._arguments import Location
from stepform._core import DataError
from stepform._formats import gr00t, lerobot, openpi, recipe_file
from stepform._formats.checkpoints import find as checkpoints
from stepform._formats.checkpoints import safetensors_file
from stepform._formats.checkpoints.contents import Checkpoint
from stepform._formats.document import FINGERPRINTS_KEY, Document, stats_in
from stepform._formats.recipe_file import RecordedRecipe, UnusableRecipeError
from stepform._messages import option, printable
from stepform._norm_stats import PER_TIMESTAMP, NormStats, arrays_of
from stepform._options import CHUNK_OPTIONS
from stepform._stats_keys import Origin, StatsByKey
from stepform._system.json_files import read_json
from stepform._system.urls import on_disk

_FILES = (openpi.FILE, lerobot.FILE, lerobot.EPISODES_FILE, gr00t.RELATIVE_FILE)


def load_stats(path: Location, *, embodiment: str | None = None) -> dict[str, NormStats]:
    """Read a statistics file or a checkpoint's statistics, given the file or its folder.

    Keys are as the file has them, and looking up "actions" also finds "action", and "state"
    "observation.state". GR00T's relative statistics come as per-timestamp fields. `embodiment`
    chooses among a GR00T checkpoint's embodiments, or the datasets in OpenVLA's file.
    """
    return read_stats(path, on_disk(path).is_dir(), embodiment)


def files_in(folder: Path) -> list[Path]:
    """A folder's statistics files, the one to read first."""
    places = (inner / name for inner in (folder, folder / "meta") for name in _FILES)
    return [place for place in places if place.is_file()]


def find_file(path: Location) -> Path:
    path = on_disk(path)
    if not path.is_dir():
        return checkpoints.main_file(path)
    trained = checkpoints.file_in(path)
    files = files_in(path) + ([trained] if trained else [])
    if not files:
        checkpoints.refuse_near_misses(path)
        raise DataError(
            f"{path}: there is no {', '.join(_FILES)} here or in meta/, and no checkpoint"
        )
    if rivals := [f for f in files[1:] if f.name in (openpi.FILE, lerobot.FILE) or f == trained]:
        message = f"{files[0]} is read, and not {rivals[0]}: name the file that you mean"
        warnings.warn(message, stacklevel=4)
    return files[0]


def read_stats(
    path: Location,
    whole: bool = True,
    embodiment: str | None = None,
    given: Mapping[str, object] | None = None,
    to_use: bool = False,
) -> StatsByKey:
    """With `whole`, GR00T's two files are read together, whichever way they are named.

    `given` has the user's options. A checkpoint that is `to_use` needs any that it lacks.
    """
    document = _read(find_file(path), embodiment, given or {})
    if isinstance(document, Checkpoint):
        return document.as_stats(given or {}, to_use=to_use)
    try:
        recipe = recipe_file.recorded_with(document)
    except UnusableRecipeError as error:
        warnings.warn(f"{error}. The statistics are used without it", stacklevel=3)
        recipe = None
    return _stats(document, recipe, whole)


def read_recorded(
    path: Location, embodiment: str | None, given: Mapping[str, object]
) -> StatsByKey:
    """The statistics that a recorded recipe uses, with its record. Raises DataError without one."""
    path = on_disk(path)
    if path.name.endswith(recipe_file.SUFFIX):
        path = path.with_name(path.name.removesuffix(recipe_file.SUFFIX) + ".json")
    files = files_in(path) if path.is_dir() else [checkpoints.main_file(path)]
    trained = checkpoints.file_in(path)
    recipes: list[tuple[Document, RecordedRecipe]] = []
    for file in files + ([trained] if trained else []):
        if recipes and file == trained:
            message = f"{recipes[0][0].file} is read, and not {file}: name the file that you mean"
            warnings.warn(message, stacklevel=3)
            break
        document = _read(
            file, embodiment if file in (trained, path) or not trained else None, given
        )
        if isinstance(document, Checkpoint):
            stats = document.as_stats(given, to_use=True)
            if stats.origin.record is None:
                raise DataError(
                    f"{file}: relative actions need a state, and this does not say how wide it is: "
                    f"give it as {option('stats', 'statistics to with_stats')}, with the data"
                )
            return stats
        if (recipe := recipe_file.recorded_with(document)) is not None:
            recipes.append((document, recipe))
    if not recipes:
        if path.is_dir():
            checkpoints.refuse_near_misses(path)
        raise DataError(
            f"{path}: there is no recipe here; `stepform stats` and Recipe.save record one with "
            "their statistics, and other tools do not, except in a checkpoint"
        )
    if len(recipes) > 1:
        first, second = (document.file for document, _ in recipes[:2])
        raise DataError(f"{first} and {second} each have a recipe: name the file that you mean")
    ((document, recipe),) = recipes
    stats = _stats(document, recipe, whole=True)
    if recipe.own_stats is None or document.is_openpi:
        return stats
    origin = Origin(
        stats.origin.file,
        recipe.record,
        is_by_role=True,
        by_column={recipe.record.format: dict(stats)},
    )
    return StatsByKey.of(recipe.own_stats, origin)


def is_checkpoint(path: Path) -> bool:
    file = checkpoints.main_file(checkpoints.file_in(path) or path)
    return file.is_file() and file.suffix == ".json" and checkpoints.holds(file, read_json(file))


def _read(file: Path, embodiment: str | None, given: Mapping[str, object]) -> Document | Checkpoint:
    found: Document | Checkpoint
    if file.suffix.lower() == ".jsonl":
        found = lerobot.read_episodes_file(file)
    elif file.suffix == safetensors_file.SUFFIX:
        found = Document.of(file, {k: vars(v) for k, v in safetensors_file.read(file).items()})
    elif checkpoints.holds(file, top := read_json(file)):
        found = checkpoints.read(file, top, embodiment, given)
    else:
        found = Document.of(file, top)
    if embodiment is not None and (isinstance(found, Document) or found.embodiment is None):
        raise DataError(f"{file} has nothing for {option('embodiment')} to choose among")
    return found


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
        if document.is_openpi and recipe.own_stats:
            groups = StatsByKey.of(recipe.own_stats, dataclasses.replace(origin, is_gr00t=True))
            origin = dataclasses.replace(origin, matched_from=groups)
        chunk = record.job.single_frames() if origin.is_gr00t else record.job.chunk
        for key in ("actions",) if document.is_openpi else (c.name for c in record.layout.actions):
            stats.get(key, NormStats())._chunk = chunk.to_plain(CHUNK_OPTIONS)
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
