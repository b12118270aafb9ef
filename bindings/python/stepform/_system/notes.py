"""Says where an error arose, and leaves its type and its message as they are."""

from collections.abc import Iterator
from contextlib import contextmanager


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
