"""Which key of a statistics file belongs to the actions, and which to the state."""

from collections.abc import Collection, Sequence
from typing import Any

from stepform._core import DataError
from stepform._norm_stats import NormStats

ALIASES = {"actions": ("actions", "action"), "state": ("state", "observation.state")}


class StatsByKey(dict[str, NormStats]):
    """Keys as a file has them, which can also be looked up as "actions" and "state"."""

    def _actual(self, key: Any) -> Any:
        return next((name for name in ALIASES.get(key, ()) if dict.__contains__(self, name)), key)

    def names_of(self, key: str) -> tuple[str, ...]:
        """Every name that finds `key`."""
        return key, *(role for role in ALIASES if role != key and self._actual(role) == key)

    def __getitem__(self, key: str) -> NormStats:
        return super().__getitem__(self._actual(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._actual(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._actual(key), default)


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
