"""A resume folder, in which a run records its finished work. docs/corpora.md has the format."""

import fcntl
import json
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stepform import tracing
from stepform._core import DataError
from stepform._system.atomic import staged_folder
from stepform._system.json_files import parse_json, read_json

VERSION = 1
# However slow the disk, the wait between checkpoints is this many times what the last one took.
_WAIT_PER_COST = 20


class ResumeFolder:
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._seconds = seconds
        self._due = time.monotonic() + seconds

    @classmethod
    @contextmanager
    def opened(
        cls, folder: Path, options: dict[str, Any], units: dict[str, Any], seconds: float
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

    def _check(self, run: dict[str, Any]) -> None:
        run = json.loads(json.dumps(run))
        stored = self.load("run")
        if stored is None:
            for name in ("checkpoint", "plan.json"):
                (self._folder / name).unlink(missing_ok=True)
            return self.save("run", run)
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            raise DataError(
                f"{self._folder}: this stepform reads only resume folders of version {VERSION}"
            )
        old, new = stored["options"], run["options"]
        changes = [
            f"{name} was {old.get(name)!r} and is {new[name]!r}"
            for name in new
            if old.get(name) != new[name]
        ]
        old, new = stored["units"], run["units"]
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
                f"{self._folder}: this is not the run that it recorded: "
                f"{'; '.join(changes[:5])}{more}. Undo that, or start again with an empty folder"
            )

    def load(self, name: str) -> Any:
        file = self._folder / f"{name}.json"
        return read_json(file) if file.exists() else None

    def save(self, name: str, value: Any) -> None:
        with staged_folder(self._folder) as staging:
            (staging / f"{name}.json").write_text(json.dumps(value) + "\n")

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def load_checkpoint(self) -> tuple[dict[str, Any], bytes] | None:
        file = self._folder / "checkpoint"
        if not file.exists():
            return None
        checksum, _, contents = file.read_bytes().partition(b"\n")
        if checksum != b"%08x" % zlib.crc32(contents):
            raise DataError(f"{file}: this is damaged; delete it to start the statistics again")
        header, _, state = contents.partition(b"\n")
        return parse_json(header, file), state

    def save_checkpoint(self, header: dict[str, Any], state: bytes) -> None:
        start = time.monotonic()
        line = json.dumps(header).encode() + b"\n"
        checksum = b"%08x\n" % zlib.crc32(state, zlib.crc32(line))
        with (
            tracing.span("stepform.checkpoint", bytes=len(state)),
            staged_folder(self._folder) as staging,
            (staging / "checkpoint").open("wb") as file,
        ):
            file.writelines([checksum, line, state])
        now = time.monotonic()
        self._due = now + (self._seconds and max(self._seconds, _WAIT_PER_COST * (now - start)))
