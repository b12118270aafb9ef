"""Refusals, and options in messages, spelled as their reader gives them: as keywords or flags."""

import contextvars
import itertools
import logging
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from stepform import _core
from stepform._core import DataError
from stepform._relative import Angle, Pose
from stepform._system.urls import without_secrets

logger = logging.getLogger("stepform")

# What a user can accept, and what they then vouch for.
CAUSES = _core.causes()

_as_flags = contextvars.ContextVar("as_flags", default=False)


@contextmanager
def as_flags() -> Iterator[None]:
    token = _as_flags.set(True)
    try:
        yield
    finally:
        _as_flags.reset(token)


def uses_flags() -> bool:
    return _as_flags.get()


def ranges(values: Iterable[int]) -> str:
    """Numbers as the command line reads them: "0-5,7"."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(values), lambda p: p[1] - p[0]))
    ends = ((run[0][1], run[-1][1]) for run in runs)
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in ends)


def option(name: str, keyword: str | None = None) -> str:
    """`keyword` is what Python calls it, where that is not the flag's name."""
    if not _as_flags.get():
        return keyword or name
    flag = "--" + name.replace("_", "-")
    start = flag.removesuffix("relative")
    return flag if start == flag else f"{start}pose or {start}angle"


def flag_words(name: str, value: object) -> list[str]:
    """The words that give an option this value: none, where leaving it out does."""
    flag = "--" + name.replace("_", "-")
    if name.endswith("relative") and isinstance(value, tuple):
        start = flag.removesuffix("relative")
        return [word for item in value for word in _relative_words(start, item)]
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if not isinstance(value, tuple | list):
        return [flag, "FOLDER" if isinstance(value, _core.FastTokenizer) else str(value)]
    if value and isinstance(value[0], bool):
        chosen = ranges(place for place, is_set in enumerate(value) if is_set)
        return [flag, chosen] if chosen else []
    if value and isinstance(value[0], tuple):
        return [flag, ",".join(ranges(range(at, at + count)) for at, count in value)]
    if name == "weights":
        return [flag, ",".join(str(weight).removesuffix(".0") for weight in value)]
    if name == "episodes":
        return [flag, ranges(value)]
    return [flag, ",".join(map(str, value))]


def _relative_words(start: str, item: Pose | Angle) -> list[str]:
    plain: Pose | Angle  # The same, with every setting left out.
    if isinstance(item, Pose):
        flag, head, plain = "pose", f"{item.at}:{item.rotation}", Pose(item.at, item.rotation)
    else:
        flag, head, plain = "angle", str(item.at), Angle(item.at)
    rest = (n if v is True else f"{n}={v}" for n, v in vars(item).items() if v != vars(plain)[n])
    return [start + flag, ",".join([head, *rest])]


def setting(name: str, value: object) -> str:
    """Such as "--delta 0-4" and "no --delta", or "horizon=50"."""
    if _as_flags.get():
        return shlex.join(flag_words(name, value)) or f"no {option(name)}"
    if isinstance(value, tuple) and value and isinstance(value[0], bool):
        chosen = ranges(place for place, is_set in enumerate(value) if is_set)
        return f"{name} on dimensions {chosen}" if chosen else f"{name}=None"
    return f"{name}={list(value) if isinstance(value, tuple) else value!r}"


def shell_command(name: str, sources: Iterable[str], settings: Mapping[str, object]) -> str:
    flags = [word for item in settings.items() for word in flag_words(*item)]
    return " ".join(map(_shell_word, ["stepform", name, *map(without_secrets, sources), *flags]))


def _shell_word(word: str) -> str:
    """Quoted for any POSIX shell. printf spells the bytes that a terminal would not show."""
    if word.isprintable():
        return shlex.quote(word)
    plain = b"/._=,"
    spelled = (
        chr(b) if b in plain or bytes([b]).isalnum() else f"\\{b:03o}" for b in os.fsencode(word)
    )
    return f"\"$(printf '{''.join(spelled)}')\""


def printable(path: object) -> str:
    """A path's bytes need not be text."""
    return str(path).encode(errors="backslashreplace").decode()


def escaped(text: object) -> str:
    """Text for a terminal: one line, with escape codes and bytes that are not text spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def table(rows: Iterable[Iterable[str]]) -> Iterator[str]:
    """Lines in which the first column is flush left, and the others flush right."""
    cells = [[*map(escaped, row)] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *rest in cells:
        yield "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()


def accepted_causes(accept: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checked, and in order."""
    causes: tuple[str, ...] = _core.Options({"accept": accept}).values()["accept"]
    return causes


def refuse(cause: str, problem: str, accepted: Collection[str]) -> None:
    """Raises DataError, unless the cause is accepted. `problem` has the place and the remedy."""
    if cause not in accepted:
        error = DataError(
            f"{escaped(problem)}. If {CAUSES[cause]}, give {setting('accept', (cause,))}"
        )
        error.cause = cause
        raise error


def add_note(error: BaseException, note: str) -> None:
    """`error.add_note`, which Python 3.10 lacks. There a traceback leaves the note out."""
    vars(error).setdefault("__notes__", []).append(note)


@contextmanager
def arising_in(name: str) -> Iterator[None]:
    """Has an error name this place, unless it does already, or the name is empty."""
    try:
        yield
    except Exception as error:
        if name not in str(error):
            add_note(error, f"in {name}")
        raise
