"""A resume folder, in which a run records its finished work. docs/corpora.md has the format."""

import dataclasses
import fcntl
import json
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stepform import tracing
from stepform._core import DataError
from stepform._dataset import identity
from stepform._dataset.contents import Contents
from stepform._dataset.doubts import Doubt
from stepform._dataset.source import Source
from stepform._options import CHUNK_OPTIONS, ColumnSpec, Options
from stepform._specs.reading import Location
from stepform._system.atomic import staged_folder
from stepform._system.json_files import Json, parse_json, read_json
from stepform._system.urls import without_secrets
from stepform.corpus import Summary

VERSION = 1
# However slow the disk, the wait between checkpoints is this many times what the last one took.
_WAIT_PER_COST = 20
_SOURCES_PLAN = "plan-of-source-{}"


@dataclass(frozen=True)
class Plan:
    """How a run is divided into shards."""

    frames: int  # The most in a shard.
    contents: list[Contents] | None  # Of the surveyed files. None for data that fits the memory.


@dataclass(frozen=True)
class Checkpoint:
    number: int  # Of the pass.
    shards: list[int]  # Those that this pass has taken in.
    widths: list[int]
    workspace: int
    gpu: bool
    state: bytes
    summary: Summary = field(default_factory=Summary)
    digests: Mapping[int, int] | None = None  # By shard. The first release stored none.
    doubts: Sequence[Doubt] = ()


def _delta_pairs(options: Json) -> dict[int, int]:
    return Options(delta=options["delta"], state_index=options["state_index"]).pairs


class ResumeFolder:
    def __init__(self, folder: Path, seconds: float, plan: str = "plan") -> None:
        self.folder = folder
        self._plan = plan
        self._seconds = seconds
        self._due = time.monotonic() + seconds

    @classmethod
    @contextmanager
    def opened(
        cls,
        folder: Path,
        options: Mapping[str, object],
        units: Mapping[str, object],
        seconds: float,
    ) -> Iterator["ResumeFolder"]:
        """Holds the folder, which must be new or of a run with these options and units."""
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("a") as lock:
            try:
                # The lock dies with the process, however it is killed.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DataError(
                    f"{folder}: another run is using this folder; wait for it, or stop it"
                ) from None
            for leftover in folder.glob(".stepform-*.partial"):
                shutil.rmtree(leftover)
            resume = cls(folder, seconds)
            resume._check({"version": VERSION, "options": options, "units": units})
            yield resume

    def _check(self, run: Json) -> None:
        run = json.loads(json.dumps(run))
        stored = self._load("run")
        if stored is None:
            for pattern in ("checkpoint", "plan.json", _SOURCES_PLAN.format("*") + ".json"):
                for file in self.folder.glob(pattern):
                    raise DataError(
                        f"{file}: no run.json says that this file is stepform's, and the run would "
                        "replace it: move it away, or resume in another folder"
                    )
            return self._save("run", run)
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            raise DataError(
                f"{self.folder}: this stepform reads only resume folders of version {VERSION}"
            )
        # An option of chunks that is not stored is at its default.
        usual = Options().to_plain(CHUNK_OPTIONS)
        old, new = (usual | side["options"] for side in (stored, run))
        old.setdefault("columns", new["columns"])  # The first release did not record them.
        if _delta_pairs(old) == _delta_pairs(new):  # However they are spelled.
            old |= {name: new[name] for name in ("delta", "state_index")}
        changes = [
            f"{name} was {old.get(name)!r} and is {new.get(name)!r}"
            for name in new | old
            if old.get(name) != new.get(name)
        ]
        old = {without_secrets(unit): facts for unit, facts in stored["units"].items()}
        new = run["units"]
        changes += [f"{unit} is gone" for unit in old if unit not in new]
        changes += [
            f"{unit} {'has changed' if unit in old else 'is new'}"
            for unit in new
            if old.get(unit) != new[unit]
        ]
        if not changes and list(old) != list(new):
            changes = ["the files come in another order"]
        if changes:
            more = f"; and {len(changes) - 5} more" * (len(changes) > 5)
            raise DataError(
                f"{self.folder}: this is not the run that it recorded: "
                f"{'; '.join(changes[:5])}{more}. Undo that, or start again with an empty folder"
            )
        if list(stored["units"]) != list(new):  # An earlier release kept users' tokens in them.
            self._save("run", stored | {"units": new})

    @classmethod
    def recorded_survey(
        cls, folder: Path, options: Mapping[str, object], units: Mapping[str, object]
    ) -> tuple[list[Contents], ColumnSpec | None] | None:
        """The contents and columns that any part found, given these options and units."""
        wanted = json.loads(json.dumps({"options": options, "units": units}))
        for part in (cls(file.parent, 0) for file in folder.glob("**/plan.json")):
            run = part._load("run")
            if (
                isinstance(run, dict)
                and run.get("version") == VERSION
                and run["options"] | wanted["options"] == run["options"]
                and list(run["units"].items()) == list(wanted["units"].items())
                and (plan := part.load_plan())
                and plan.contents
            ):
                columns = run["options"].get("columns")
                return plan.contents, columns and ColumnSpec(**columns)
        return None

    def _load(self, name: str) -> Json:
        file = self.folder / f"{name}.json"
        return read_json(file) if file.exists() else None

    def _save(self, name: str, value: object) -> None:
        with staged_folder(self.folder) as staging:
            (staging / f"{name}.json").write_text(json.dumps(value) + "\n")

    def of_source(self, place: int) -> "ResumeFolder":
        """For the plan of one of a mixture's sources, each of which is divided on its own."""
        return ResumeFolder(self.folder, self._seconds, _SOURCES_PLAN.format(place))

    def load_plan(self) -> Plan | None:
        if (plan := self._load(self._plan)) is None:
            return None
        found = plan["findings"]
        return Plan(plan["frames"], found and [Contents(**contents) for contents in found])

    def save_plan(self, plan: Plan) -> Plan:
        found = None if plan.contents is None else list(map(vars, plan.contents))
        self._save(self._plan, {"frames": plan.frames, "findings": found})
        return plan

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def load_checkpoint(self) -> Checkpoint | None:
        file = self.folder / "checkpoint"
        if not file.exists():
            return None
        checksum, _, contents = file.read_bytes().partition(b"\n")
        if checksum != b"%08x" % zlib.crc32(contents):
            raise DataError(f"{file}: this is damaged; delete it to start the statistics again")
        line, _, state = contents.partition(b"\n")
        header = parse_json(line, file)
        return Checkpoint(
            header["pass"],
            header["shards"],
            header["widths"],
            header["workspace"],
            header["gpu"],
            state,
            Summary(**header["summary"]),
            dict(header["digests"]) if "digests" in header else None,
            [Doubt(*doubt) for doubt in header.get("doubts", ())],
        )

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        start, state = time.monotonic(), checkpoint.state
        header = {
            "pass": checkpoint.number,
            "shards": checkpoint.shards,
            "widths": checkpoint.widths,
            "workspace": checkpoint.workspace,
            "gpu": checkpoint.gpu,
            "summary": dataclasses.asdict(checkpoint.summary),
            "digests": sorted((checkpoint.digests or {}).items()),
            "doubts": checkpoint.doubts,
        }
        line = json.dumps(header).encode() + b"\n"
        checksum = b"%08x\n" % zlib.crc32(state, zlib.crc32(line))
        with (
            tracing.span("stepform.checkpoint", bytes=len(state)),
            staged_folder(self.folder) as staging,
            (staging / "checkpoint").open("wb") as file,
        ):
            file.writelines([checksum, line, state])
        now = time.monotonic()
        self._due = now + (self._seconds and max(self._seconds, _WAIT_PER_COST * (now - start)))


def recorded_survey(
    folder: Location | None, source: Source
) -> tuple[list[Contents], ColumnSpec | None] | None:
    if folder is None:
        return None
    chunk = source.job.chunk
    options = identity.of_reading(source.job.columns, source.reading)
    options["hold_window"] = chunk.hold_window
    if relative := chunk.to_plain(CHUNK_OPTIONS)["relative"]:
        options["relative"] = relative
    units = identity.of_files(source.sources.files)
    return ResumeFolder.recorded_survey(Path(folder).expanduser(), options, units)
