"""Which key of a statistics file belongs to the actions, and which to the state."""

from collections.abc import Collection, Sequence

from stepform._core import DataError

ALIASES = {"actions": ("actions", "action"), "state": ("state", "observation.state")}


def find_key(keys: Collection[str], role: str, columns: Sequence[str] | None, file: object) -> str:
    """The key named as the role's one column, else as the role."""
    names = [*columns] if columns is not None and len(columns) == 1 else []
    names += [name for name in ALIASES[role] if name not in names]
    for name in names:
        if name in keys:
            return name
    raise DataError(
        f"{file}: there is no key {' or '.join(map(repr, names))} for the {role}; "
        f"the keys are {', '.join(keys) or 'none'}"
    )
