"""Says where an error arose, and leaves its type and its message as they are."""


def add_note(error: BaseException, note: str) -> None:
    """`error.add_note`, which Python 3.10 lacks. There a traceback leaves the note out."""
    vars(error).setdefault("__notes__", []).append(note)
