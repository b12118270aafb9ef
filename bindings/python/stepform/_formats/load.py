"""Finds and reads statistics files, checkpoints, and the recipes recorded with them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from stepform._arguments import ROLES, Format, Location
from stepform._core import DataError
from stepform._formats import checkpoint, gr00t, gr00t_checkpoint, lerobot, lerobot_checkpoint
from stepform._formats.document import (
    FINGERPRINTS_KEY,
    Document,
    FileFormat,
    stats_in,
    with_usual_names,
)
from stepform._formats.matching import as_recorded, recorded
from stepform._formats.recipe_file import (
    SUFFIX,
    RecordedRecipe,
    UnusableRecipeError,
    carried_in,
    recorded_with,
)
from stepform._messages import accepted_causes, option, refuse
from stepform._options import Options
from stepform._stats import NormStats, Origin, RoleStats, StatsByKey, arrays_of, prefix_for
from stepform._system.atomic import unchanging
from stepform._system.json_files import Json, read_json
from stepform._system.urls import on_disk

_FILES = (FileFormat.file_name, lerobot.FILE, lerobot.EPISODES_FILE, gr00t.RELATIVE_FILE)
# A fine-tuned OpenVLA keeps its base model's statistics in config.json, so that comes last.
_CHECKPOINT_FILES = (*gr00t_checkpoint.FILES, "dataset_statistics.json")
_OPENVLA_CONFIG = "config.json"


def load_stats(
    path: Location, *, embodiment: str | None = None, accept: Sequence[str] = ()
) -> dict[str, NormStats]:
    """Read a statistics file or a checkpoint's statistics, given the file or its folder.

    Keys are as the file has them, and "actions" also names "action", and "state"
    "observation.state". GR00T's relative statistics come as per-timestamp fields. `embodiment`
    chooses among a checkpoint's embodiments, datasets or asset ids. A file whose recorded recipe
    is stale or damaged is refused, unless `accept` has "unknown_statistics".
    """
    return read_stats(path, embodiment, {"accept": accept}, whole=on_disk(path).is_dir())


def read_stats(
    path: Location,
    embodiment: str | None = None,
    given: Mapping[str, Json] | None = None,
    to_use: bool = False,
    *,
    whole: bool = True,
) -> StatsByKey:
    """The statistics under a file's own keys, with all that the file says of them.

    `given` has the user's options. A checkpoint that is `to_use` needs any that it lacks. With
    `whole`, GR00T's two files are read together, whichever way they are named.
    """
    path, given = on_disk(path), given or {}
    files = _files_at(path, embodiment)
    # The other two files belong with a stats.json.
    if rivals := [f for f in files[1:] if f.name not in _FILES[2:]]:
        raise DataError(
            f"{files[0]} and {rivals[0]} each have statistics: name the file that you mean"
        )
    with unchanging(*files):
        found = _read(files[0], embodiment, given, to_use)
        if isinstance(found, StatsByKey):
            return found
        try:
            recipe = recorded_with(found)
        except UnusableRecipeError as error:
            refuse("unknown_statistics", str(error), accepted_causes(given.get("accept")))
            recipe = None
        return _stats(found, recipe, whole)


def read_recipe(
    path: Location, embodiment: str | None, given: Mapping[str, Json]
) -> tuple[Options, RoleStats]:
    """The recorded recipe, or a checkpoint's, with the given options in place of its own."""
    path = on_disk(path)
    if path.name.endswith(SUFFIX):
        path = path.with_name(path.name.removesuffix(SUFFIX) + ".json")
    files = _files_at(path, embodiment)
    recipes: dict[Path, StatsByKey] = {}
    with unchanging(*files):
        for file in files:
            found = _read(file, embodiment if file == files[-1] else None, given, to_use=True)
            if isinstance(found, StatsByKey):
                recipes[file] = found
            elif (recipe := recorded_with(found)) is not None:
                recipes[file] = _recipe_stats(found, recipe, given)
            elif len(files) == 1 and found.is_openpi and "actions" in found.entries:
                stock = checkpoint.of_openpi(file, _stats(found, None, whole=False))
                recipes[file] = stock.as_stats(given, to_use=True)
    if not recipes:
        raise DataError(
            f"{path}: there is no recipe here; stepform records one with the statistics that it "
            "makes, and other tools do not, except in a checkpoint"
        )
    if len(recipes) > 1:
        first, second, *_ = recipes
        raise DataError(f"{first} and {second} each have a recipe: name the file that you mean")
    ((file, stats),) = recipes.items()
    if (record := stats.origin.record) is None:
        raise DataError(
            f"{file}: relative actions need a state, and this does not say how wide it is: "
            f"give it as {option('stats', 'statistics to with_stats')}, with the data"
        )
    options = record.options.changed(**given).accepting(record.options.accept)
    if isinstance(stats, RoleStats):
        return options, stats
    decided, own = as_recorded(stats, options.taking(record.options, ROLES))
    return decided.taking(options, ROLES), own


def _recipe_stats(
    document: Document, recipe: RecordedRecipe, given: Mapping[str, Json]
) -> StatsByKey:
    """A recipe's own statistics. GR00T's files also serve other relative groups than its own."""
    stats, options = _stats(document, recipe, whole=True), recipe.record.options
    chunk = {name: given[name] for name in ("delta", "relative") if name in given}
    origin, own = stats.origin, recipe.own
    if own is None or (origin.format == "gr00t" and options.changed(**chunk) != options):
        return stats
    for_files = own.origin.for_files if document.is_openpi else {origin.format: dict(stats)}
    return own.changed(file=origin.file, options=origin.options, for_files=for_files)


def files_in(folder: Path) -> list[Path]:
    """A folder's statistics files, the one to read first."""
    places = (inner / name for inner in (folder, folder / "meta") for name in _FILES)
    return [place for place in places if place.is_file()]


def _checkpoint_in(folder: Path) -> list[Path]:
    files = [*lerobot_checkpoint.files_of(folder), *(folder / name for name in _CHECKPOINT_FILES)]
    with suppress(DataError, OSError):
        if checkpoint.is_openvla(read_json(folder / _OPENVLA_CONFIG)):
            files.append(folder / _OPENVLA_CONFIG)
    return [file for file in files if file.is_file()][:1]


def _assets_in(folder: Path) -> dict[str, Path]:
    """The files of an openpi checkpoint, by their asset ids, which may have slashes."""
    files = sorted(folder.glob(f"assets/**/{FileFormat.file_name}"))
    return {str(file.parent.relative_to(folder / "assets")): file for file in files}


def _files_at(path: Path, embodiment: str | None) -> list[Path]:
    """The files that a path may mean, with a checkpoint's last. Refuses a folder that has none."""
    if not path.is_dir():
        if path.is_file() and path in lerobot_checkpoint.files_of(path.parent):
            return _checkpoint_in(path.parent)
        is_config = path.name == gr00t_checkpoint.CONFIG_FILE
        return [path.with_name(gr00t_checkpoint.FILES[0]) if is_config else path]
    if files := files_in(path) + _checkpoint_in(path):
        return files
    if assets := _assets_in(path):
        return [assets[checkpoint.chosen(path, assets, "asset id", embodiment)]]
    inside = [f for f in (*path.glob("*/"), *path.glob("checkpoints/*/")) if is_checkpoint(f)]
    if names := ", ".join(sorted(str(folder.relative_to(path)) for folder in inside)):
        raise DataError(f"{path}: name one of the checkpoints in it: {names}")
    raise DataError(
        f"{path}: there is no recipe here, no checkpoint, and no {', '.join(_FILES)}, nor in meta/"
    )


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return bool(_checkpoint_in(path) or (not files_in(path) and _assets_in(path)))
    (file,) = _files_at(path, None)
    return file.suffix == ".json" and file.is_file() and bool(_reader_of(file, read_json(file)))


def _reader_of(file: Path, top: Json) -> Callable[[str | None, Json], checkpoint.Checkpoint] | None:
    """What reads a checkpoint's file, given the embodiment and the user's options."""
    if lerobot_checkpoint.holds(file, top):
        return lambda embodiment, _: lerobot_checkpoint.read(file.parent, embodiment)
    if checkpoint.is_flat(top):
        return lambda *_: checkpoint.read_flat(file, top)
    if checkpoint.is_openvla(top):
        return lambda embodiment, _: checkpoint.read_openvla(file, top, embodiment)
    return partial(gr00t_checkpoint.read, file, top) if gr00t_checkpoint.holds(top) else None


def _read(
    file: Path, embodiment: str | None, given: Mapping[str, Json], to_use: bool
) -> Document | StatsByKey:
    """A statistics file, or a checkpoint's statistics."""
    if file.suffix.lower() == ".jsonl":
        document = lerobot.read_episodes_file(file)
    elif file.suffix == lerobot_checkpoint.TENSORS_SUFFIX:
        tensors = lerobot_checkpoint.read_tensors(file)
        document = Document.of(file, {key: vars(value) for key, value in tensors.items()})
    elif (read := _reader_of(file, top := read_json(file))) is None:
        document = Document.of(file, top)
    else:
        try:
            found = read(embodiment, given)
            Options.of({**found.usual, **found.said})  # A bad value is the file's, not the user's.
        except DataError:
            raise
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{file}: this checkpoint cannot be read: {problem}") from None
        _check_choice(file, embodiment, is_made=found.embodiment is not None)
        return found.as_stats(given, to_use=to_use)
    _check_choice(file, embodiment, is_made=str(file.parent).endswith(f"assets/{embodiment}"))
    return carried_in(document) or document


def _check_choice(file: Path, embodiment: str | None, is_made: bool) -> None:
    if embodiment is not None and not is_made:
        raise DataError(f"{file} has nothing for {option('embodiment')} to choose among")


def _stats(document: Document, recipe: RecordedRecipe | None, whole: bool) -> StatsByKey:
    file = document.file
    stats, faults = _keys(document)
    relative = recipe.files[1:] if recipe else []
    if not relative and file.name == lerobot.FILE and not document.is_openpi:
        relative = [*filter(Path.is_file, [file.with_name(gr00t.RELATIVE_FILE)])]
    if relative and whole:
        groups, more_faults = _keys(Document.read(relative[0]))
        faults |= more_faults
        for key, fields in groups.items():
            vars(stats.setdefault(key, fields)).update(vars(fields))
    format: Format = "openpi" if document.is_openpi else "lerobot"
    if relative or (FINGERPRINTS_KEY in document.top and not gr00t.is_relative_file(file)):
        format = "gr00t"
    roles: dict[str, str] = {role: role for role in ROLES if document.is_openpi and role in stats}
    if recipe is None:
        metadata = {} if document.is_openpi else lerobot.dataset_metadata(file)
        origin = Origin(str(file), format, faults=faults, role_keys=roles, metadata=metadata)
        return StatsByKey.of(stats, origin)
    record, parts = recipe.record, recipe.own.origin.parts if recipe.own and roles else {}
    origin = Origin(str(file), record.format, record, record.options.values, faults=faults)
    return recorded(stats, replace(origin, role_keys=roles, parts=parts))


def _keys(document: Document) -> tuple[dict[str, NormStats], dict[str, str]]:
    """Each key's statistics, and what was wrong with any."""
    by_column = not document.is_openpi
    prefix = prefix_for(by_column and gr00t.is_relative_file(document.file))
    stats, faults = {}, {}
    for key, fields in document.entries.items():
        stats[key], fault = stats_in(with_usual_names(fields), prefix)
        stats[key]._column = key if by_column else None
        stats[key]._fingerprint = document.fingerprints.get(key)
        if fault is not None:
            faults[key] = f"{document.file}: key '{key}': {fault}"
    arrays = (values for some in stats.values() for values in arrays_of(some).values())
    if faults and not any(np.isfinite(values).all() for values in arrays):
        raise DataError(next(iter(faults.values())))
    return stats, faults
