"""Text for users: notes on errors, tables and commands. host/spelling.hpp spells the options."""

import logging
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from stepform import _core
from stepform._core import escaped as escaped
from stepform._core import option as option
from stepform._core import refuse as refuse
from stepform._core import setting as setting
from stepform._system.urls import without_secrets

logger = logging.getLogger("stepform")

# What a user can accept, and what they then vouch for.
CAUSES = _core.causes()


@contextmanager
def as_flags() -> Iterator[None]:
    """Messages spell options as the command line has them, on every thread."""
    before = _core.uses_flags()
    _core.spell_as_flags(True)
    try:
        yield
    finally:
        _core.spell_as_flags(before)


def shell_command(name: str, sources: Iterable[str], settings: Mapping[str, object]) -> str:
    flags = [word for item in settings.items() for word in _flag_words(*item)]
    return " ".join(map(_shell_word, ["stepform", name, *map(without_secrets, sources), *flags]))


def _flag_words(name: str, value: object) -> list[str]:
    if isinstance(value, str | os.PathLike):  # Its bytes need not be text.
        return [_core.flag_words(name, "")[0], os.fspath(value)]
    return _core.flag_words(name, value)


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


def accepted_causes(accept: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checked, and in order."""
    return _core.Options(accept=accept).accept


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
