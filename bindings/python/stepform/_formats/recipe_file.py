"""The recipe that is recorded with statistics. docs/files.md has the format.

In openpi's file it is one more key. LeRobot's and GR00T's loaders choke on other keys, or delete
them, so there it is a file beside theirs.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepform._core import DataError
from stepform._formats.document import OPENPI_KEY, Document, fields_of, stats_in
from stepform._options import SCALING_OPTIONS
from stepform._record import NewerRecordError, Record
from stepform._stats import NormStats, RoleStats, arrays_of
from stepform._system.json_files import Json, read_json

RECIPE_KEY = "stepform_recipe"
GROUPS_KEY = "groups"
PARTS_KEY = "parts"
SUFFIX = ".recipe.json"


class UnusableRecipeError(DataError):
    """It is damaged, stale or newer. The statistics beside it can still be read."""


@dataclass(frozen=True)
class RecordedRecipe:
    record: Record
    files: list[Path]
    keys: list[str]  # Those that it goes stale with.
    own: RoleStats | None  # An earlier release may have left them to be matched from the keys,
    groups: dict[str, NormStats]  # or, in openpi's file, from these keys of GR00T's.


def place_of(file: Path) -> Path:
    """Where the recipe of a LeRobot or GR00T file lies."""
    return file.with_name(file.stem + SUFFIX)


def _digest(entries: Iterable[tuple[str, Mapping[str, Json]]]) -> str:
    """Of the numbers and not of the text, which an editor or another tool may lay out anew."""
    digest = hashlib.sha256()
    for key, fields in entries:
        for name, values in sorted(arrays_of(stats_in(fields)[0]).items()):
            digest.update(json.dumps([key, name, values.shape]).encode())
            digest.update((values.astype("<f8") + np.float64(0)).tobytes())
    return "sha256:" + digest.hexdigest()


def _seal(recipe: Mapping[str, Json], own_stats: Mapping[str, Json]) -> str:
    """Of what the statistics were made for. How a model sees them may be edited."""
    editable = {*SCALING_OPTIONS, "state_steps", "accept"}
    made_for = {k: v for k, v in recipe["options"].items() if k not in editable}
    facts = [made_for, recipe["widths"], _digest(sorted(own_stats.items()))]
    # Whole numbers are written alike, since an editor may drop the ".0".
    text = re.sub(r"(\d)\.0\b", r"\1", json.dumps(facts, sort_keys=True))
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def with_recipe(documents: list[Document], keys: Iterable[str], stats: RoleStats) -> list[Document]:
    """The documents with the recipe recorded. It goes stale when one of `keys` changes."""
    keys = list(keys)
    covered = [
        (document, [key for key in keys if key in document.entries]) for document in documents
    ]
    recipe = stats.record.to_plain() | {
        "covers": [
            {"keys": names, "digest": _digest((key, document.entries[key]) for key in names)}
            | ({} if document is documents[0] else {"file": document.file.name})
            for document, names in covered
        ]
    }
    if parts := stats.plain_parts():
        recipe[PARTS_KEY] = parts
    own: dict[str, Json] = {role: fields_of(value) for role, value in stats.items()}
    recipe["seal"] = _seal(recipe, {} if documents[0].is_openpi else own)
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
    try:
        top = document.top if document.is_openpi else read_json(file)
        record = Record.from_plain(top[RECIPE_KEY])
        files = [_check_fresh(document, cover, file) for cover in top[RECIPE_KEY]["covers"]]
        if not files:
            raise ValueError("it has no digest")
        own = top[RECIPE_KEY].get(GROUPS_KEY) if document.is_openpi else top.get(OPENPI_KEY)
        if top[RECIPE_KEY]["seal"] != _seal(top[RECIPE_KEY], own or {}):
            raise ValueError("its columns, its chunk or its own statistics have been edited")
        keys = [key for cover in top[RECIPE_KEY]["covers"] for key in cover["keys"]]
        stats = {key: NormStats(**fields) for key, fields in (own or {}).items()}
        if document.is_openpi and stats:
            return RecordedRecipe(record, files, keys, None, stats)
        if document.is_openpi:
            stats = {key: stats_in(fields)[0] for key, fields in document.entries.items()}
        by_role = RoleStats.fitted(stats, record, top[RECIPE_KEY].get(PARTS_KEY)) if stats else None
        return RecordedRecipe(record, files, keys, by_role, {})
    except UnusableRecipeError:
        raise
    except NewerRecordError as error:
        problem = f"this recipe is from a newer stepform, since {error}: upgrade stepform"
    except LookupError as error:
        problem = f"this recipe is damaged: it lacks {error}"
    except (ValueError, TypeError, AttributeError) as error:
        problem = f"this recipe is damaged: {str(error).removeprefix(f'{file}: ')}"
    raise UnusableRecipeError(f"{file}: {problem}")


def _check_fresh(document: Document, cover: Mapping[str, Json], recipe_file: Path) -> Path:
    file = document.file.with_name(cover["file"]) if "file" in cover else document.file
    entries = {}
    if file.exists():
        entries = (document if file == document.file else Document.read(file)).entries
    if _digest((key, entries.get(key, {})) for key in cover["keys"]) != cover["digest"]:
        raise UnusableRecipeError(
            f"{recipe_file}: this recipe is stale: the statistics of {', '.join(cover['keys'])} in "
            f"{file.name} have changed since it was recorded; make both again"
        )
    return file
