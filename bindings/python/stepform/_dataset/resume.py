"""A resume folder, in which a run records its finished work. docs/files.md has the format."""

import fcntl
import hashlib
import inspect
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from zlib_ng.zlib_ng import crc32

from stepform import _core, _migrations, tracing
from stepform._arguments import ROLES
from stepform._core import DataError
from stepform._dataset.engines import Engine
from stepform._dataset.keywords import RunSpec
from stepform._dataset.shards import Shards, changed_data
from stepform._dataset.source import Files, Source
from stepform._messages import logger
from stepform._options import RATE_OPTIONS
from stepform._record import MixtureRecord
from stepform._system.atomic import staged_folder
from stepform._system.json_files import Json, parse_json, read_json
from stepform._system.urls import on_disk
from stepform.corpus import Summary

VERSION = 1
# However slow the disk, the wait between checkpoints is this many times what the last one took.
_WAIT_PER_COST = 20


class ResumeFolder:
    """Only the first rank of a job writes to it."""

    def __init__(
        self, running: RunSpec, part: str, members: Sequence[Source], engine: Engine
    ) -> None:
        self.folder, self._engine = on_disk(running.resume or "") / part, engine
        self._members = [member for member in members if isinstance(member, Files)]
        if not all(member.can_be_read_again for member in members):
            raise ValueError("only a run over files can be resumed")
        self._users_code = [*dict.fromkeys(name for m in members for name in m.users_code)]
        self._reading = _checksum([*map(conditions, self._members)])
        self._seconds = running.checkpoint_seconds
        self._due = time.monotonic() + self._seconds

    @contextmanager
    def claimed(self, statistics: Json, mixture: MixtureRecord | None) -> Iterator[Json]:
        """Holds it, and gives its checkpoint. It must be new, or of these `statistics`."""
        options, units = identity(self._members, mixture)
        with ExitStack() as held:
            if self._engine.is_first:
                self.folder.mkdir(parents=True, exist_ok=True)
                lock = held.enter_context((self.folder / "lock").open("a"))
                try:
                    # The lock dies with the process, however it is killed.
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    problem = "another run is using this folder; wait for it, or stop it"
                    raise DataError(f"{self.folder}: {problem}") from None
                for leftover in self.folder.glob(".stepform-*.partial"):
                    shutil.rmtree(leftover)
                self._claim({"version": VERSION, "options": statistics | options, "units": units})
            self._engine.agree("the resume folder", True)  # Only now may the other ranks read it.
            self._engine.agree("seeing the resume folder", (self.folder / "run.json").exists())
            yield self._load_checkpoint()

    def _claim(self, run: Json) -> None:
        if not (file := self.folder / "run.json").exists():
            for pattern in ("checkpoint", "plan.json", "plan-of-source-*.json"):
                for other in self.folder.glob(pattern):
                    raise DataError(
                        f"{other}: no run.json says that this file is stepform's, and the run "
                        "would replace it: move it away, or resume in another folder"
                    )
            return self._save(file.name, run)
        stored = read_json(file)
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            raise DataError(
                f"{self.folder}: this stepform reads only resume folders of version {VERSION}"
            )
        try:
            changes = _core.run_changes(_migrations.resumed_run(stored, run), run)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise DataError(f"{file}: this is damaged; start again with an empty folder") from None
        if changes:
            raise DataError(f"{self.folder}: {changes}")
        if list(stored["units"]) != list(run["units"]):  # So that no stored token stays.
            self._save(file.name, stored | {"units": run["units"]})

    def _save(self, name: str, value: object) -> None:
        with staged_folder(self.folder) as staging:
            (staging / name).write_text(as_json(value) + "\n")

    def planned_frames(self, member: Source, most: int) -> int:
        """The most frames in a shard: as first planned, whatever the memory and workers are now.

        A wrong number is found out by `goes_on_from`.
        """
        assert isinstance(member, Files)
        frames = _read_plan(self.folder / member.plan_name).get("frames")
        frames = frames if isinstance(frames, int) and frames > 0 else most
        if self._engine.is_first:
            self._save(member.plan_name, plan_of(member, frames))
        return frames

    def _load_checkpoint(self) -> Json:
        if not (file := self.folder / "checkpoint").exists():
            return {}
        checksum, _, contents = file.read_bytes().partition(b"\n")
        if checksum != b"%08x" % crc32(contents):
            raise DataError(f"{file}: this is damaged; delete it to start the statistics again")
        line, _, state = contents.partition(b"\n")
        return parse_json(line, file) | {"state": state}

    def trusts(self, checkpoint: Json) -> bool:
        """Whether the shards must still hold the values that the checkpoint was made of.

        Only what the user's code returns shows its arguments, its globals and what it calls.
        """
        return checkpoint.get("reading") == self._reading and not self._users_code

    def goes_on_from(self, checkpoint: Json, shards: Shards) -> bool:
        """Whether the checkpoint is of these very shards. If so, they take on its digests."""
        digests, numbers = dict(checkpoint.get("digests", ())), set(range(len(shards.shards)))
        if (
            "digests" in checkpoint
            and checkpoint.get("division") in (None, _checksum_of(shards))
            and (numbers >= digests.keys() if checkpoint["pass"] == 1 else numbers == {*digests})
        ):
            if self.trusts(checkpoint) or shards.digests_of(digests) == digests:
                assert shards.digests is not None
                shards.digests.update(digests)
                return True
            if self._users_code:
                when = f"since {self.folder} recorded it, so start again with an empty folder"
                raise changed_data(self._users_code, when)
        logger.info("%s: starting again, as its checkpoint may be of other shards", self.folder)
        return False

    def wants_checkpoint(self, is_last: bool) -> bool:
        return self._engine.is_first and (is_last or time.monotonic() >= self._due)

    def save_checkpoint(self, header: Json, shards: Shards, summary: Summary) -> None:
        start, state = time.monotonic(), header.pop("state")
        header |= {"summary": vars(summary), "digests": sorted((shards.digests or {}).items())}
        header |= {"division": _checksum_of(shards), "reading": self._reading}
        line = json.dumps(header).encode() + b"\n"
        with (
            tracing.span("stepform.checkpoint", bytes=len(state)),
            staged_folder(self.folder) as staging,
            (staging / "checkpoint").open("wb") as file,
        ):
            file.writelines([b"%08x\n" % crc32(state, crc32(line)), line, state])
        now = time.monotonic()
        self._due = now + (self._seconds and max(self._seconds, _WAIT_PER_COST * (now - start)))


def plan_of(files: Files, frames: int) -> dict[str, object]:
    """The most `frames` in a shard, and what the files hold if they stream."""
    if files.held is not None:
        return {"frames": frames, "findings": None}
    survey, columns = files.surveyed(), vars(files.layout.names)
    left_out = [[*key, why] for key, why in survey.left_out.items()]
    plan = {"findings": {"files": survey.contents, "left_out": left_out}, "columns": columns}
    return {"frames": frames, **plan, "checksum": _survey_checksum(plan, files)}


def recorded_plan(files: Files) -> Json:
    """One with a whole survey of the files, if any part of the resume folder or cache has it."""
    resume, cache = files.running.resume, files.running.cache
    folder, name = (cache, "*/plan.json") if resume is None else (resume, f"**/{files.plan_name}")
    # Under `skip_bad`, `prepare` has a say in which files are bad.
    is_judged = files.reading.skip_bad and files.reading.prepare
    if folder is None or files.found.has_users_corpus or is_judged:
        return None
    plans = map(_read_plan, on_disk(folder).glob(name))
    return next((p for p in plans if p.get("checksum") == _survey_checksum(p, files)), None)


def _read_plan(file: Path) -> dict[str, Json]:
    """Empty if it is missing or damaged: a plan can be made again."""
    with suppress(FileNotFoundError, DataError):
        if isinstance(plan := read_json(file), dict):
            return plan
    return {}


def as_json(value: object) -> str:
    return json.dumps(value, default=np.ndarray.tolist)


def _checksum(value: object) -> int:
    return crc32(as_json(value).encode())


def _checksum_of(shards: Shards) -> int:
    return _checksum([(source, frames) for frames, source in shards.sizes])


def _survey_checksum(plan: Mapping[str, object], files: Files) -> int:
    """It covers the survey, and all that decides what a survey finds."""
    of_state = ["state_relative"] if files.options.state_relative else []
    judged_by = files.options.to_plain(["hold_window", "relative", "accept", *of_state])
    asked = _core.__version__, judged_by, _reading_options(files), _units(files)
    return _checksum([plan.get("findings"), plan.get("columns"), asked])


def conditions(files: Files) -> object:
    """What may change a source's values or refusals, though its files and options stay."""
    described = ("info.json", "modality.json")
    return (
        _core.__version__,
        files.options.accept,
        [files.layout.declared_names(role) for role in ROLES],
        [corpus.metadata(name) for corpus in files.found.owners for name in described],
    )


def identity(sources: Sequence[Files], mixture: MixtureRecord | None) -> tuple[Json, Json]:
    """The options of reading, and each file's size and version by its resume id."""
    options, columns = _reading_options(sources[0]), [vars(own.layout.names) for own in sources]
    if mixture is None:
        return options | {"columns": columns[0]}, _units(sources[0])
    if "source_fps" in options:
        options["source_fps"] = [own.reading.source_fps for own in sources]
    numbers = [number for number, share in enumerate(mixture.shares) if share > 0]
    return options | {"columns": columns, "weights": mixture.shares}, {
        f"source {number}'s {unit}": facts
        for number, own in zip(numbers, sources, strict=True)
        for unit, facts in _units(own).items()
    }


def _reading_options(files: Files) -> dict[str, object]:
    reading = files.reading
    options = {name: value for name, value in vars(reading).items() if name != "starts"}
    for name in ("split", "source_fps"):  # Earlier runs have no such entries.
        if options[name] is None:
            del options[name]
    if (own := files.paired).fps or own.summing:
        sums = ("summed", "stride", "hold_window") if own.summing else ()
        is_interpolated = own.interpolate or own.state_interpolate
        turns = ("relative", "state_relative", "state_sincos") if is_interpolated else ()
        options["resampling"] = own.to_plain((*RATE_OPTIONS, *sums, *turns))
    functions = {name: source_code_of(function) for name, function in reading.functions.items()}
    return vars(files.options.columns) | options | functions


def _units(files: Files) -> dict[str, object]:
    return {file.id: [file.unit.size, file.unit.version] for file in files.found.files}


def source_code_of(given: Callable[..., object]) -> str:
    """A function's name, and a hash of its source code where there is one."""
    function = inspect.unwrap(getattr(given, "func", given))
    name = getattr(function, "__qualname__", type(function).__qualname__)
    with suppress(OSError, TypeError):
        name += " " + hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]
    return str(name)
