"""Finds and reads statistics files, checkpoints, and the recipes recorded with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from stepform import _core, _migrations
from stepform._arguments import ROLES, Format, Location
from stepform._core import DataError
from stepform._formats import FILE_FORMATS, checkpoint, lerobot
from stepform._formats.document import (
    CARRIER_KEY,
    FINGERPRINTS_KEY,
    OPENPI_KEY,
    RECIPE_KEY,
    RECIPE_SUFFIX,
    RELATIVE_FILE,
    Document,
    is_relative_file,
    place_of_recipe,
    stats_in,
)
from stepform._formats.matching import as_recorded, recorded
from stepform._messages import accepted_causes, option, printable, refuse
from stepform._options import Options
from stepform._record import reading_recipe
from stepform._stats import NormStats, Origin, RoleStats, StatsByKey
from stepform._system.atomic import unchanging
from stepform._system.json_files import Json, parse_json, read_json
from stepform._system.urls import on_disk

_FILES = (FILE_FORMATS["openpi"].file_name, lerobot.FILE, lerobot.EPISODES_FILE, RELATIVE_FILE)


def load_stats(
    path: Location, *, embodiment: str | None = None, accept: Sequence[str] = ()
) -> dict[str, NormStats]:
    """Read a statistics file or a checkpoint's statistics, given the file or its folder.

    Keys are as the file has them, and "actions" also names "action", and "state"
    "observation.state". GR00T's relative statistics come as per-timestamp fields. `embodiment`
    chooses among a checkpoint's embodiments, datasets or asset ids. A file whose recorded recipe
    is stale or damaged is refused, unless `accept` has "unknown_statistics".
    """
    stats = read_stats(path, embodiment, {"accept": accept}, whole=on_disk(path).is_dir())
    for own in stats.values():
        own._is_stored = True
    return stats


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
            recipe, own = recorded_with(found)
        except DataError as error:
            refuse("unknown_statistics", str(error), accepted_causes(given.get("accept")))
            recipe, own = None, None
        return _stats(found, recipe, own, whole)


def read_recipe(
    path: Location, embodiment: str | None, given: Mapping[str, Json]
) -> tuple[Options, RoleStats]:
    """The recorded recipe, or a checkpoint's, with the given options in place of its own."""
    path = on_disk(path)
    if path.name.endswith(RECIPE_SUFFIX):
        path = path.with_name(path.name.removesuffix(RECIPE_SUFFIX) + ".json")
    files = _files_at(path, embodiment)
    recipes: dict[Path, StatsByKey] = {}
    with unchanging(*files):
        for file in files:
            found = _read(file, embodiment if file == files[-1] else None, given, to_use=True)
            if isinstance(found, StatsByKey):
                recipes[file] = found
            elif (own := _recipe_stats(found, given)) is not None:
                recipes[file] = own
            elif len(files) == 1 and found.is_openpi and "actions" in found.entries:
                recipes[file] = checkpoint.of_openpi(found, given)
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


def files_in(folder: Path) -> list[Path]:
    """A folder's statistics files, the one to read first."""
    places = (inner / name for inner in (folder, folder / "meta") for name in _FILES)
    return [place for place in places if place.is_file()]


def _files_at(path: Path, embodiment: str | None) -> list[Path]:
    """The files that a path may mean, with a checkpoint's last. Refuses a folder that has none."""
    if not path.is_dir():
        return [checkpoint.main_file(path)]
    if files := files_in(path) + checkpoint.file_in(path):
        return files
    if assets := {printable(name): file for name, file in checkpoint.assets_in(path).items()}:
        return [assets[_core.chosen(str(path), list(assets), "asset id", embodiment)]]
    inside = [f for f in (*path.glob("*/"), *path.glob("checkpoints/*/")) if is_checkpoint(f)]
    if names := ", ".join(sorted(str(folder.relative_to(path)) for folder in inside)):
        raise DataError(f"{path}: name one of the checkpoints in it: {names}")
    raise DataError(
        f"{path}: there is no recipe here, no checkpoint, and no {', '.join(_FILES)}, nor in meta/"
    )


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return bool(checkpoint.file_in(path) or (not files_in(path) and checkpoint.assets_in(path)))
    file = checkpoint.main_file(path)
    is_json = file.suffix == ".json" and file.is_file()
    return is_json and _core.checkpoint_kind(file.name, read_json(file)) is not None


def _read(
    file: Path, embodiment: str | None, given: Mapping[str, Json], to_use: bool
) -> Document | StatsByKey:
    """A statistics file, or a checkpoint's statistics."""
    top: Json
    if file.suffix.lower() == ".jsonl":
        top = lerobot.read_episodes_file(file)
    elif file.suffix == ".safetensors":
        top = checkpoint.read_tensors(file)
    else:
        top = read_json(file)
        if (found := checkpoint.read(file, top, embodiment, given, to_use)) is not None:
            return found
    document = Document.of(file, top)
    if embodiment is not None and not str(file.parent).endswith(f"assets/{embodiment}"):
        _core.refuse_choice(str(file))
    if CARRIER_KEY not in document.entries:
        return document
    with reading_recipe(file):
        text = "".join(piece for (piece,) in document.entries[CARRIER_KEY]["mean"])
        stats = RoleStats.from_plain(parse_json(text.encode(), file))
    return stats.changed(file=str(file), options=stats.record.options.values)


def recorded_with(document: Document) -> tuple[_core.RecordedRecipe | None, RoleStats | None]:
    """The file's recipe, and its statistics unless version 1 left them to be matched from the keys.

    Raises DataError if it is damaged, stale or newer.
    """
    main = document.real_file
    file = main if document.is_openpi else place_of_recipe(main)
    if not (RECIPE_KEY in document.top if document.is_openpi else file.exists()):
        return None, None

    def keys_in(name: str) -> Json:
        if name == printable(main.name):
            return document.entries
        return Document.read(other).entries if (other := main.with_name(name)).exists() else None

    with reading_recipe(file):
        top = document.top if document.is_openpi else read_json(file)
        fields, own = top[RECIPE_KEY], None if document.is_openpi else top.get(OPENPI_KEY)
        recipe = _core.checked_recipe(fields, own, main.name, keys_in)
        if recipe.record.version == 1 and fields.get("groups"):
            return recipe, _migrations.stats_of_groups(fields["groups"], recipe.record, str(file))
        entries = document.entries if document.is_openpi else own or {}
        stats = {key: stats_in(some)[0] for key, some in entries.items()}
        by_role = RoleStats.fitted(stats, recipe.record, fields.get("parts")) if stats else None
        return recipe, by_role


def _recipe_stats(document: Document, given: Mapping[str, Json]) -> StatsByKey | None:
    """A recipe's own statistics. GR00T's files also serve other relative groups than its own."""
    recipe, own = recorded_with(document)
    if recipe is None:
        return None
    stats, options = _stats(document, recipe, own, whole=True), recipe.record.options
    chunk = {name: given[name] for name in ("delta", "relative") if name in given}
    origin = stats.origin
    has_other_groups = (
        FILE_FORMATS[origin.format].has_groups and options.changed(**chunk) != options
    )
    if own is None or has_other_groups:
        return stats
    for_files = own.origin.for_files if document.is_openpi else {origin.format: dict(stats)}
    return own.changed(file=origin.file, options=origin.options, for_files=for_files)


def _stats(
    document: Document, recipe: _core.RecordedRecipe | None, own: RoleStats | None, whole: bool
) -> StatsByKey:
    file = document.file
    stats, faults = document.statistics()
    relative = [document.real_file.with_name(name) for name in recipe.files[1:]] if recipe else []
    if not relative and file.name == lerobot.FILE and not document.is_openpi:
        relative = [*filter(Path.is_file, [file.with_name(RELATIVE_FILE)])]
    if relative and whole:
        groups, more_faults = Document.read(relative[0]).statistics()
        faults |= more_faults
        for key, fields in groups.items():
            vars(stats.setdefault(key, fields)).update(vars(fields))
    roles: dict[str, str] = {role: role for role in ROLES if document.is_openpi and role in stats}
    origin = Origin(str(file), faults=faults, role_keys=roles)
    if recipe is not None:
        record, parts = recipe.record, own.origin.parts if own and roles else {}
        origin = replace(origin, format=record.format, record=record, parts=parts)
        return recorded(stats, replace(origin, options=record.options.values))
    format: Format = "openpi" if document.is_openpi else "lerobot"
    if relative or (FINGERPRINTS_KEY in document.top and not is_relative_file(file)):
        format = "gr00t"
    metadata = {} if document.is_openpi else lerobot.dataset_metadata(file)
    return StatsByKey.of(stats, replace(origin, format=format, metadata=metadata))
