"""The recipe that is recorded with statistics. docs/files.md has the format.

In openpi's file it is one more key. LeRobot's and GR00T's loaders choke on other keys, or delete
them, so there it is a file beside theirs.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from stepform import _core, _migrations
from stepform._core import DataError
from stepform._formats.document import OPENPI_KEY, Document, fields_of, stats_in
from stepform._record import Record, reading_recipe
from stepform._stats import RoleStats, arrays_of
from stepform._system.json_files import Json, parse_json, read_json

RECIPE_KEY = "stepform_recipe"
PARTS_KEY = "parts"
# openpi keeps only a mean and a std of each key in a checkpoint, so there the "mean" of this key is
# the text of `Recipe.to_dict`. openpi without stepform stops at this key, and names it.
CARRIER_KEY = "stepform.openpi.with_recipe"
SUFFIX = ".recipe.json"


class UnusableRecipeError(DataError):
    """It is damaged, stale or newer. The statistics beside it can still be read."""


@dataclass(frozen=True)
class RecordedRecipe:
    record: Record
    files: list[Path]
    keys: list[str]  # Those that it goes stale with.
    own: RoleStats | None  # An earlier release may have left them to be matched from the keys.


def place_of(file: Path) -> Path:
    """Where the recipe of a LeRobot or GR00T file lies."""
    return file.with_name(file.stem + SUFFIX)


def _numbers(entries: Mapping[str, Mapping[str, Json]]) -> dict[str, object]:
    return {key: arrays_of(stats_in(fields)[0]) for key, fields in entries.items()}


def _checksum(entries: Mapping[str, Mapping[str, Json]], keys: Iterable[str]) -> str:
    return _core.statistics_checksum(_numbers({key: entries.get(key, {}) for key in keys}))


def with_recipe(documents: list[Document], stats: RoleStats) -> list[Document]:
    """The documents with the recipe recorded. It goes stale when a key that it uses changes."""
    keys, layout = list(stats), stats.record.layout
    if not documents[0].is_openpi:
        keys = [column.name for column in layout.actions + layout.state]
        keys += [group for document in documents[1:] for group in document.entries]
    covers = []
    for document in documents:
        names = [key for key in keys if key in document.entries]
        file = {} if document is documents[0] else {"file": document.file.name}
        covers.append({"keys": names, "checksum": _checksum(document.entries, names), **file})
    recipe = stats.record.to_plain() | {"covers": covers}
    if parts := stats.plain_parts():
        recipe[PARTS_KEY] = parts
    own: dict[str, Json] = {role: fields_of(value) for role, value in stats.items()}
    recipe["checksum"] = _core.fit_checksum(
        recipe | {"stats": None if documents[0].is_openpi else _numbers(own)}
    )
    if documents[0].is_openpi:
        documents[0].top[RECIPE_KEY] = recipe
        return documents
    top: dict[str, Json] = {RECIPE_KEY: recipe, OPENPI_KEY: own}
    return [*documents, Document(place_of(documents[0].file), top, own)]


def recorded_with(document: Document) -> RecordedRecipe | None:
    """Raises UnusableRecipeError."""
    if document.file.is_symlink() and not place_of(document.file).exists():
        document = dataclasses.replace(document, file=document.file.resolve())
    file = document.file if document.is_openpi else place_of(document.file)
    if not (RECIPE_KEY in document.top if document.is_openpi else file.exists()):
        return None
    with reading_recipe(file, UnusableRecipeError):
        top = document.top if document.is_openpi else read_json(file)
        recipe, own = top[RECIPE_KEY], None if document.is_openpi else top.get(OPENPI_KEY)
        groups: dict[str, Json] = {}
        if recipe["version"] == 1:
            groups = recipe.get("groups") or {} if document.is_openpi else {}
            record = _migrations.record_of(recipe)
            checksum, field = _migrations.statistics_digest, "digest"
            is_intact = _migrations.is_recipe_intact(recipe, groups or own or {})
        else:
            record = Record.from_plain(recipe)
            checksum, field = _checksum, "checksum"
            is_intact = recipe[field] == _core.fit_checksum(
                recipe | {"stats": own and _numbers(own)}
            )

        files, keys = [], []
        for cover in recipe["covers"]:
            files.append(document.file.with_name(cover.get("file", document.file.name)))
            keys += cover["keys"]
            if checksum(_entries(files[-1], document), cover["keys"]) != cover[field]:
                raise DataError(
                    f"this recipe is stale: the statistics of {', '.join(cover['keys'])} in "
                    f"{files[-1].name} have changed since it was recorded; make both again"
                )
        if not files:
            raise ValueError("it has no checksum of its statistics")
        if not is_intact:
            raise ValueError("its columns, its chunk or its own statistics have been edited")

        if groups:
            matched = _migrations.stats_of_groups(groups, record, str(file))
            return RecordedRecipe(record, files, keys, matched)
        entries = document.entries if document.is_openpi else own or {}
        stats = {key: stats_in(fields)[0] for key, fields in entries.items()}
        by_role = RoleStats.fitted(stats, record, recipe.get(PARTS_KEY)) if stats else None
        return RecordedRecipe(record, files, keys, by_role)


def carried_in(document: Document) -> RoleStats | None:
    """The recipe in a checkpoint that `with_recipe` trained."""
    if CARRIER_KEY not in document.entries:
        return None
    with reading_recipe(document.file):
        text = "".join(piece for (piece,) in document.entries[CARRIER_KEY]["mean"])
        stats = RoleStats.from_plain(parse_json(text.encode(), document.file))
    return stats.changed(file=str(document.file), options=stats.record.options.values)


def _entries(file: Path, document: Document) -> Mapping[str, Mapping[str, Json]]:
    if file == document.file:
        return document.entries
    return Document.read(file).entries if file.exists() else {}
