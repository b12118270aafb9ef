"""Episodes on disk, as .npy files: written once, and mapped. docs/files.md has the format."""

import copy
import fcntl
import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepform._arrays.arrays import HOST, Array
from stepform._core import DataError, Division, Layout, check_rates
from stepform._dataset import resume
from stepform._dataset.captured import captured
from stepform._dataset.engines import progress_bar
from stepform._dataset.reading import find_starts, prepared
from stepform._dataset.shards import Shard, changed_data, digest_of, shards_of
from stepform._dataset.source import Files
from stepform._episodes import Episodes
from stepform._rules.functions import Probe
from stepform._system.atomic import staged_folder
from stepform._system.json_files import Json, read_json
from stepform._system.urls import on_disk

VERSION = 1
_CONTENTS = "episodes.json"
# Larger shards would not write a cache any faster.
_USUAL_MEMORY = 128 << 20


def cached(files: Files) -> Episodes | None:
    """Their episodes, from a folder in the job's `cache` if it has one. A new one is written."""
    if files.running.cache is None:
        return None
    if not files.can_be_read_again:
        raise ValueError("only a run over files can be cached")
    folder = on_disk(files.running.cache) / _key(files)
    if not any(folder.glob("*")):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # It dies with the process, however that is killed.
            if not any(folder.glob("*")):
                with staged_folder(folder) as staging:  # It appears whole, in one rename.
                    _write(staging, files)
    try:
        episodes = _mapped(folder, read_json(folder / _CONTENTS), files)
    except (FileNotFoundError, EOFError, ValueError, LookupError, TypeError) as error:
        problem = f"this cache is damaged ({error}): delete the folder, and it is written again"
        raise DataError(f"{folder}: {problem}") from None
    check_rates(Layout(pooled_fps=episodes._rates), Layout(), files.options, "the data", "")
    return episodes


def _key(files: Files) -> str:
    """Of all that a resume folder compares, and of what the user's code gives."""
    options, units = resume.identity([files], None)
    options |= {"actions": None, "state": None}  # Its "columns" are those read, named or not.
    judged_by = ["relative", "state_relative"] if files.reading.skip_bad else []
    options |= files.options.to_plain(["hold_window", *judged_by])
    facts = [VERSION, options, units, resume.conditions(files), files.plan.orders]
    if files.users_code:
        facts.append(captured([*files.reading.functions.values()], {}))
        facts += [_outputs(files), *map(_settings, files.found.corpora)]
        if _outputs(files) not in facts:
            raise changed_data(files.users_code, "between two readings")
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def _outputs(files: Files) -> list[object]:
    """What the corpus, `prepare` and `starts` give on the first rows, and those on made-up ones."""
    found: list[object] = []
    if (sample := copy.deepcopy(files.first.sample)) is not None:  # The code may write to it.
        found.append(digest_of(sample))
        with suppress(Exception):  # The last episode is cut short, and the code may object.
            if prepare := files.reading.prepare:
                sample = prepared(sample, prepare, ["precision"])
            sample.starts = files.reading.starts and find_starts(sample, files.reading.starts)
        found.append(digest_of(sample))
    stored = [files.layout.width("actions"), files.layout.width("state")]
    for name, function in files.reading.functions.items():
        widths = sample._widths if sample and name == "starts" else stored
        found.append(Probe(function, widths).outputs)
    return found


def _settings(corpus: object) -> object:
    """A corpus's code, and those of its attributes that are numbers or text."""
    plain = (int, float, str)
    values = {n: v for n, v in vars(corpus).items() if isinstance(v, plain)}
    return values, [*map(resume.source_code_of, type(corpus).__mro__[:-1])]


def _write(folder: Path, files: Files) -> None:
    budget = replace(files.running, memory=files.running.memory or _USUAL_MEMORY).budget
    shards = shards_of([files], Division(budget, HOST), files.engine, None)
    shapes: dict[str, tuple[int, ...]] = {}
    rates, index_is_lost, are_rows = set[float](), False, set[bool]()
    firsts = np.cumsum([0, *(shard.frames for shard in shards.shards)])

    def write(shard: Shard, part: Episodes) -> None:
        nonlocal index_is_lost
        if part._index is not None and part._index_is_row:
            part._index = part._index + firsts[shard.number]
        are_rows.add(part._index_is_row)  # Rows and a column's numbers make no one index.
        index_is_lost |= part._index_is_lost or bool(files.options.fps and len(are_rows) > 1)
        rates.update(part._rates)
        for name, rows in _arrays(part).items():
            count, *row = shapes.get(name, (0, *rows.shape[1:]))
            if row != [*rows.shape[1:]]:
                raise ValueError(f"prepare gave {name} of {rows.shape}, after a width of {row}")
            shapes[name] = (count + len(rows), *row)
            with (folder / f"{name}.npy").open("r+b" if count else "wb") as file:
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": shapes[name]}
                np.lib.format.write_array_header_1_0(file, header)  # Its length never changes.
                file.seek(0, 2)
                file.write(rows.data)

    with progress_bar(files.running.progress, "Caching", shards.frames, " frames") as advance:
        for shard, _ in shards.map(write):
            advance(shard.frames)
    if shapes.get("index", (0,))[0] != shapes["actions"][0]:  # Only some files have one.
        shapes.pop("index", None)
    found = {"shapes": shapes, "rates": sorted(rates), "index_is_lost": index_is_lost}
    contents = {"version": VERSION, **found, "summary": vars(files.summary)}
    (folder / _CONTENTS).write_text(json.dumps(contents) + "\n")
    if files.reading.skip_bad:  # So that later runs need not look for the bad files again.
        (folder / "plan.json").write_text(resume.as_json(resume.plan_of(files, 0)) + "\n")


def _arrays(part: Episodes) -> dict[str, Array]:
    names = ("actions", "state", "starts", "episode_index", "dataset_index")
    arrays = {name: getattr(part, name) for name in names}
    arrays |= {"index": part._index, "lengths": np.diff(part.offsets)}
    return {name: rows for name, rows in arrays.items() if rows is not None}


def _mapped(folder: Path, contents: Json, files: Files) -> Episodes:
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in contents["shapes"]}
    if {name: [*rows.shape] for name, rows in arrays.items()} != contents["shapes"]:
        raise ValueError(f"its arrays are not those that {_CONTENTS} lists")
    episodes = Episodes(offsets=np.r_[0, arrays.pop("lengths").cumsum()], **arrays)
    episodes._cache, episodes._index_is_lost = folder, contents["index_is_lost"]
    episodes._rates = tuple(contents["rates"])
    vars(files.summary).update(contents["summary"])
    return episodes
