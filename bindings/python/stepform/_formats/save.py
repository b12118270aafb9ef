"""Writes statistics files with their recipes, and keeps a copy of what they replace."""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepform import _core, _stats
from stepform._arguments import FORMATS, FUNCTIONS, ROLES, Format, Location, Role, check_choice
from stepform._core import Column, DataError, Layout
from stepform._formats import FILE_FORMATS, lerobot, load
from stepform._formats.document import (
    OPENPI_KEY,
    RECIPE_KEY,
    RECIPE_SUFFIX,
    RELATIVE_FILE,
    Document,
    fields_of,
    is_relative_file,
    place_of_recipe,
    updated,
)
from stepform._formats.matching import as_recorded, joined, recorded
from stepform._messages import logger, option
from stepform._options import USUAL_QUANTILES, Options
from stepform._record import UNKNOWN_FUNCTION, Record
from stepform._stats import LEROBOT_NAMES, NormStats, Origin, RoleStats, StatsByKey
from stepform._system.atomic import check_replaceable, locked, replace_files
from stepform._system.json_files import Json, parse_json
from stepform._system.urls import on_disk


def save_stats(
    stats: Mapping[str, NormStats],
    path: Location,
    *,
    format: Format = "openpi",
    keys: Mapping[str, str] | None = None,
    accept: Sequence[str] = (),
) -> None:
    """Write statistics, atomically, to a .json file or to the usual file in a folder.

    `keys` renames them: LeRobot and GR00T need the columns' names, such as `{"actions": "action",
    "state": "observation.state"}`. Those formats hold pooled fields; GR00T's relative_stats.json
    takes the keys that have only per-timestamp ones. In an existing file each key given is replaced
    whole, and the others stay. A file that loses anything is first copied to NAME.bak.

    The options that stepform computed the statistics with are recorded beside them.
    """
    file, given = stats_file(path, format), _stats.keyed(stats)
    form, format = FILE_FORMATS[format], FILE_FORMATS[format].name
    names = {key: _name(key, given[key], format, keys or {}) for key in given}
    if len({*names.values()}) < len(names):
        raise ValueError(f"two keys would be saved under one name: {', '.join(names.values())}")
    own = None if is_relative_file(file) else _recipe_of(given, names, format)
    if own is not None and form.is_by_column:
        has_groups = any(part.is_relative for part in own.origin.parts["actions"])
        options = own.record.options.accepting(accept)
        trainer_file(file, form).check_keys(own.record, options, has_groups)
    write(file, form, {names[key]: value for key, value in stats.items()}, own)


def _name(key: str, stats: NormStats, format: Format, keys: Mapping[str, str]) -> str:
    if key in keys:
        return keys[key]
    if format != "openpi" and key in ROLES and stats._column != key:
        raise ValueError(
            f"the {format} format is keyed by column, and its loader skips a key that it does not "
            f"find: say which column '{key}' is, as in keys={{'{key}': '{LEROBOT_NAMES[key]}'}}"
        )
    return key


def _recipe_of(stats: StatsByKey, names: Mapping[str, str], format: Format) -> RoleStats | None:
    """The recipe that statistics remember, as it applies once their keys have these names."""
    named = StatsByKey.of({names[key]: value for key, value in stats.items()}, Origin())
    roles: dict[str, str] = {r: r for r in ROLES if format == "openpi" and r in named.keys()}  # noqa: SIM118
    actions = next((key for key, value in stats.items() if value._chunk), None)
    if actions is None or (format == "openpi" and names[actions] != "actions"):
        return None
    chunk, record = _stats.made_for(stats[actions]), stats.origin.record
    assert chunk is not None
    if record is not None:
        record = replace(record, format=format)
        named.origin = replace(stats.origin, format=format, record=record, role_keys=roles)
        with suppress(DataError):  # The record's columns are not all here under their names.
            own = as_recorded(named, record.options)[1]
            if not _core.misuses(own.record.options, record.options):
                return own
    by_role = {"actions": actions} | {key: key for key in ("state",) if key in names}
    widths = {"state": 0} | {role: _stats.width_of(stats[key]) for role, key in by_role.items()}
    layout = Layout()
    if format != "openpi":
        stored = widths | {"actions": widths["actions"] - chunk.added_width}
        columns = {role: (Column(names[key], (stored[role],)),) for role, key in by_role.items()}
        layout = Layout(columns["actions"], columns.get("state", ()))
    unknown = dict.fromkeys(FUNCTIONS, UNKNOWN_FUNCTION)
    record = Record(chunk.changed(mode=None), layout, widths, 0, unknown, format)
    return RoleStats.fitted({role: stats[key] for role, key in by_role.items()}, record)


def stats_file(path: Location, format: Format) -> Path:
    """The file that a save would write. Refuses one that is something else, or is read-only."""
    check_choice(format, "format", FORMATS)
    file = on_disk(path)
    if file.is_dir() or not (file.suffix.startswith(".json") or file.is_file()):
        in_meta = file if file.resolve().name == "meta" else file / "meta"
        file = (file if format == "openpi" else in_meta) / FILE_FORMATS[format].file_name
    if file.name.endswith(suffix := RECIPE_SUFFIX):
        raise ValueError(f"{file}: names that end in {suffix} are kept for recipes; choose another")
    other = file.with_name(lerobot.EPISODES_FILE if format == "lerobot" else RELATIVE_FILE)
    beside = [] if format == "openpi" else [place_of_recipe(file), other]
    for target in (file, *filter(Path.exists, beside)):
        check_replaceable(target)
    Document.to_update(file, format)
    return file


def quantiles_of_file(file: Path, form: _core.FileFormat) -> set[float]:
    """Those that its trainer needs. A file that GR00T shares with LeRobot keeps that tool's too."""
    if not form.has_groups:
        return {*lerobot.QUANTILES} if form.is_by_column else set()
    entries = Document.to_update(file, form.name).entries.values()
    kept = {_stats.quantile_of(name) for fields in entries for name in fields}
    return {*USUAL_QUANTILES, *(quantile for quantile in lerobot.QUANTILES if quantile in kept)}


def trainer_file(file: Path, form: _core.FileFormat) -> _core.TrainerFile:
    """What judges whether a file by column can hold some statistics."""
    dataset = lerobot.dataset_metadata(file) | {"info.json": lerobot.dataset_info(file)}
    return _core.TrainerFile(str(file), str(file.parent), form, dataset)


def sliced_by_column(stats: NormStats, role: Role, record: Record) -> dict[str, NormStats]:
    """The pooled fields of each column that is a scalar or a vector."""
    layout, pooled = record.model_layout, _stats.only_pooled(stats)
    spans = list(layout.column_spans(role))
    if len(spans) == 1 and len(spans[0][0].shape) == 1:
        return {spans[0][0].name: pooled}  # Whatever width `prepare` gave it.
    if spans and record.widths[role] != layout.width(role):
        raise ValueError(
            f"{option('prepare')} changed the width, so the statistics cannot be keyed by column"
        )
    if empty := [column.name for column, span in spans if not span]:
        raise ValueError(f"a pose leaves column '{empty[0]}' no dimension: use the openpi format")
    return {c.name: _stats.of_dimensions(pooled, span) for c, span in spans if len(c.shape) == 1}


def sliced_by_group(actions: NormStats, groups: Sequence[_core.GroupKey]) -> dict[str, NormStats]:
    """Each step's fields of each joint group."""
    stats, steps = {}, _stats.only_per_timestamp(actions)
    for group in groups:
        stats[group.name] = _stats.of_dimensions(steps, group.dimensions)
        stats[group.name]._fingerprint = group.fingerprint
    return stats


def file_keys(
    record: Record, columns: Mapping[str, NormStats], groups: Mapping[str, NormStats]
) -> StatsByKey:
    """The keys of a file by column, with the count of frames and the columns' fingerprints."""
    if both := columns.keys() & groups.keys():
        raise ValueError(f"'{min(both)}' names both a column and a joint group")
    read = {column.name: column for column in record.layout.actions + record.layout.state}
    copies = {}
    for name, stats in columns.items():
        count = {"count": [record.frames]} if name in read and record.frames else {}
        copies[name] = NormStats(**vars(stats) | count)
        fingerprint = _core.column_fingerprint(read[name]) if name in read else None
        copies[name]._fingerprint = fingerprint or stats._fingerprint
    return recorded({**copies, **groups}, Origin(format=record.format, record=record))


def save_recipe(
    stats: RoleStats, options: Options, path: Location, format: Format, embodiment: str | None
) -> None:
    """Writes a recipe's statistics as a tool reads them. `options` have their deltas as flags."""
    _stats.refuse_misuse(stats.origin.name, stats.record.options, options)
    file, record, form = stats_file(path, format), stats.record, FILE_FORMATS[format]
    tag = form.embodiment and (embodiment or record.embodiment or form.embodiment)
    options = options.taking(record.options, ROLES)
    record = replace(record, options=options, format=form.name, embodiment=tag)
    stats = stats.changed(record=record)
    if not form.is_by_column:
        return write(file, form, stats, stats)
    target = trainer_file(file, form)
    target.check_recipe(record)
    keys = _keys_of_recipe(stats, target)
    decided, in_file = as_recorded(keys, options)
    target.check_scaling(record, stats.numbers(), decided, in_file.numbers())
    return write(file, form, keys, stats)


def _keys_of_recipe(stats: RoleStats, target: _core.TrainerFile) -> StatsByKey:
    record, options, layout = stats.record, stats.record.options, stats.record.layout
    groups = {}
    if FILE_FORMATS[record.format].has_groups and options.changes_actions:
        # The parts' own fields, not those that a model gets, whose quantiles may be min and max.
        actions = joined(stats.origin.parts["actions"], Options())
        groups = sliced_by_group(actions, target.group_keys(record))
    known = sliced_by_column(stats["state"], "state", record) if layout.state else {}
    if not groups:
        known = sliced_by_column(stats["actions"], "actions", record) | known
    known = {name: value for name, value in known.items() if vars(value)}
    known |= stats.origin.for_files.get(record.format, {})
    for role in ROLES:  # What is not normalized needs no statistics.
        if not options.track(role).modes:
            known = {column.name: NormStats() for column in layout.columns(role)} | known
    names = [column.name for column in layout.actions + layout.state]
    if missing := [name for name in names if name not in known]:
        raise ValueError(
            f"the {record.format} format needs statistics of '{missing[0]}' that this recipe does "
            "not hold: fit it to the data again, or use write_stats"
        )
    return file_keys(record, {name: _stats.only_pooled(known[name]) for name in names}, groups)


def write(
    file: Path,
    form: _core.FileFormat,
    keys: Mapping[str, object],
    recipe: RoleStats | None,
    *,
    outdated: Collection[str] = (),
    by_episode: lerobot.ByEpisode | None = None,
) -> None:
    """Replaces these keys, removes the `outdated` ones, and records the recipe that uses them."""
    with locked(file):
        documents, format = updated(file, form, keys), form.name
        if not documents:
            return
        main = documents[0]
        for key in outdated:
            main.keys.pop(key, None)
            main.fingerprints.pop(key, None)
        contents: dict[Path, bytes | None] = {}
        if format == "lerobot":
            changed = {key: main.entries.get(key) for key in (*keys, *outdated)}
            contents |= lerobot.updated_episodes(file, changed, by_episode or {})
        if recipe is None and not is_relative_file(file) and not _stays(file, format, keys):
            recipe = _recipe_after(file, format, keys)
            if recipe is None and main.is_openpi:
                main.top.pop(RECIPE_KEY, None)
            elif recipe is None and place_of_recipe(file).exists():
                contents[place_of_recipe(file)] = None
        if recipe is not None:
            if not any(document.file == file for document in documents):
                documents.append(Document.to_update(file, format))
            documents.sort(key=lambda document: document.file != file)
            documents = _with_recipe(documents, recipe)
        _replace({document.file: document.text() for document in documents} | contents)


def _with_recipe(documents: list[Document], stats: RoleStats) -> list[Document]:
    """The documents with the recipe recorded. It goes stale when a key that it uses changes."""
    main, keys, layout = documents[0], list(stats), stats.record.layout
    if not main.is_openpi:
        keys = [column.name for column in layout.actions + layout.state]
        keys += [group for document in documents[1:] for group in document.entries]
    covers = []
    for document in documents:
        names = [key for key in keys if key in document.entries]
        checksum = _core.statistics_checksum({key: document.entries[key] for key in names})
        file = {} if document is main else {"file": document.file.name}
        covers.append({"keys": names, "checksum": checksum, **file})
    recipe = stats.record.to_plain() | {"covers": covers}
    if parts := stats.plain_parts():
        recipe["parts"] = parts
    own = {} if main.is_openpi else {role: fields_of(value) for role, value in stats.items()}
    recipe["checksum"] = _core.fit_checksum(recipe | {"stats": own})
    if main.is_openpi:
        main.top[RECIPE_KEY] = recipe
        return documents
    top = {RECIPE_KEY: recipe, OPENPI_KEY: own}
    return [*documents, Document(place_of_recipe(main.file), top, own)]


def _stays(file: Path, format: Format, keys: Collection[str]) -> bool:
    """Whether replacing these keys leaves the file's recipe as it is, or the file has none."""
    with suppress(DataError):
        old = load.recorded_with(Document.to_update(file, format))[0]
        return old is None or {*old.keys}.isdisjoint(keys)
    return False


def _recipe_after(file: Path, format: Format, keys: Mapping[str, Json]) -> RoleStats | None:
    """The file's recipe, if it still holds once these keys are replaced, as with a new state's."""
    with suppress(DataError, FileNotFoundError):
        stats = load.read_stats(file) | _stats.keyed(keys)
        return _recipe_of(stats, {key: key for key in stats}, format)
    return None


def _replace(contents: Mapping[Path, bytes | None]) -> None:
    """None removes a file. What would be lost is copied first: a trained policy may need it."""
    old = {file: text for file in contents if file.exists() and (text := file.read_bytes())}
    loses = not all(_keeps(text, contents[file] or b"{}") for file, text in old.items())
    copies = _backups(old) if loses else {}
    replace_files({file: text for file, text in contents.items() if text is not None} | copies)
    for file in (file for file, text in contents.items() if text is None):
        file.unlink()
    if copies:
        kept = " and ".join(map(str, copies))
        logger.info("this replaced other statistics, which are kept in %s", kept)


def _keeps(old: bytes, new: bytes) -> bool:
    try:
        return _is_within(parse_json(old, "the old file"), json.loads(new))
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
            # A recipe's checksums follow from the rest.
            if not (key in ("covers", "checksum") and "options" in old)
        )
    return bool(old == new or json.dumps(old) == json.dumps(new))  # The second allows for NaN.
