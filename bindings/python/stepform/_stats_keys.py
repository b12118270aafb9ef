"""Statistics under their keys, with what is known of where they came from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, overload

from stepform import _core
from stepform._arguments import Format
from stepform._norm_stats import NormStats
from stepform._record import Record

# Each role, and the name that its column has in LeRobot.
LEROBOT_NAMES = {"actions": _core.ACTION_COLUMNS[0], "state": _core.STATE_COLUMNS[0]}
_OTHER_NAME = LEROBOT_NAMES | {column: role for role, column in LEROBOT_NAMES.items()}

_Default = TypeVar("_Default")


def key_for(column: str, keys: Collection[str], available: Collection[str]) -> str | None:
    """A column's own key. Its other name stands in only if the data has no column of that name."""
    if column in keys:
        return column
    other = _OTHER_NAME.get(column)
    return other if other in keys and other not in available else None


@dataclass(frozen=True)
class Origin:
    file: str | None = None
    record: Record | None = None
    is_gr00t: bool = False  # Whether deltas have statistics apart from their column's.
    # For each key that could not be read whole, why.
    faults: Mapping[str, str] = field(default_factory=dict)
    is_by_role: bool = False  # Whether they are a recipe's own: "actions" and "state", unpadded.
    # For those: the file's statistics that they were matched from.
    matched_from: "StatsByKey | None" = None
    # And, by format, those of their columns that do not follow from slicing them.
    by_column: Mapping[str, Mapping[str, NormStats]] = field(default_factory=dict)
    # For a checkpoint: the options that it settles, and the key of each role, if it is keyed so.
    settled: Mapping[str, object] | None = None
    role_keys: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_checkpoint(self) -> bool:
        return self.settled is not None

    @property
    def name(self) -> str:
        return self.file or "the statistics"


class StatsByKey(dict[str, NormStats]):
    """Keys as a file has them, which can also be looked up as "actions" and "state"."""

    origin = Origin()

    @classmethod
    def of(cls, stats: Mapping[str, NormStats], origin: Origin | None = None) -> "StatsByKey":
        keyed = cls(stats)
        keyed.origin = origin or getattr(stats, "origin", cls.origin)
        return keyed

    @property
    def format(self) -> Format:
        """Of the file that they came from."""
        if self.origin.record is not None:
            return self.origin.record.format
        if self.origin.is_gr00t:
            return "gr00t"
        return "lerobot" if any(stats._column for stats in self.values()) else "openpi"

    def _actual(self, key: str) -> str:
        if self.origin.role_keys.get(key) in self.keys():
            return self.origin.role_keys[key]
        return (key in LEROBOT_NAMES and key_for(key, self.keys(), ())) or key

    def __getitem__(self, key: str) -> NormStats:
        return super().__getitem__(self._actual(key))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and super().__contains__(self._actual(key))

    @overload
    def get(self, key: str, default: None = None, /) -> NormStats | None: ...
    @overload
    def get(self, key: str, default: _Default, /) -> NormStats | _Default: ...
    def get(self, key: str, default: object = None, /) -> object:
        return super().get(self._actual(key), default)

    def __getstate__(self) -> dict[str, object]:
        """In plain values, so that a pickle names no module that may move."""
        record = self.origin.record
        state = vars(self.origin) | {"record": record and record.to_plain()}
        if self.origin.settled is None:
            del state["settled"], state["role_keys"]
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        plain = state["record"]
        record = Record.from_plain(plain) if isinstance(plain, dict) else None
        self.origin = Origin(**state | {"record": record})  # type: ignore[arg-type]
