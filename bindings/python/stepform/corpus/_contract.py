"""What a corpus and a reader must provide."""

import enum
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from stepform._core import fail_split, without_secrets
from stepform._messages import printable
from stepform._system.json_files import Json

if TYPE_CHECKING:
    import pyarrow as pa

Table: TypeAlias = "pa.Table | pa.RecordBatch"


@dataclass(frozen=True, repr=False)
class Unit:
    """One file, at a local `path` or a `url`; with both, the path stands in if it exists.

    `key` identifies it within the corpus, for good. `name` is what messages call it. The runner
    looks up `size` in bytes, and `version`, which changes when the contents do, if `size` is not
    given.
    """

    key: str
    name: str = ""
    size: int | None = None
    path: str | os.PathLike[str] | None = None
    url: str | None = None
    version: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not self.key:
            raise ValueError(f"a unit's key must be text that is not empty, not {self.key!r}")
        if self.path is None and self.url is None:
            raise ValueError(f"unit '{without_secrets(self.key)}' needs a path or a URL")
        name = self.name or (self.path if self.url is None else self.url)
        object.__setattr__(self, "name", without_secrets(printable(name)))

    def __repr__(self) -> str:
        return f"Unit({without_secrets(self.key)!r}, {self.name!r}, size={self.size})"

    def _measured(self, size: int, version: str) -> "Unit":
        """As `dataclasses.replace` would give it, without checking and naming it again."""
        unit = object.__new__(type(self))
        vars(unit).update(vars(self), size=size, version=version)
        return unit


@dataclass
class Summary:
    """What a run read, and what it left out."""

    units: int = 0
    frames: int = 0
    malformed: int = 0  # Records that lack something required.
    declined: int = 0  # Records that the adapter, or `keep`, turned down.
    skipped: dict[str, str] = field(default_factory=dict)  # Each bad file's name, and the reason.
    # The dataset, the number and the reason of each bad episode that was left out.
    skipped_episodes: list[tuple[int, int, str]] = field(default_factory=list)


@dataclass
class Request:
    """What a reader is asked for.

    `select` takes a unit's column names and gives those to read, or raises if one is missing. A
    reader that drops a record for lack of a `required` field counts it in `malformed`. `episodes`
    is a hint. `accepted` has the causes of refusals that the user has accepted.
    """

    name: str
    select: Callable[[list[str]], list[str]]
    required: Sequence[str] = ()
    episodes: Sequence[int] | None = None
    malformed: int = 0
    accepted: Collection[str] = ()
    # The columns that `select` may look for beside the usual ones, the first of the actions first.
    _named: Sequence[str] = field(default=(), init=False, repr=False)
    # Whether, short of an error, it needs to be told of no others.
    _is_final: bool = field(default=False, init=False, repr=False)
    # If only other columns are wanted: the actions and the state, which say what a frame is.
    _beside: Sequence[str] = field(default=(), init=False, repr=False)
    # Whether the columns go to an adapter, and so may be wider than actions.
    _is_adapted: bool = field(default=False, init=False, repr=False)
    # The reader's answer.
    _has_own_numbering: bool = field(default=False, init=False, repr=False)


class Marker(enum.Enum):
    NEXT_EPISODE = enum.auto()
    GAP = enum.auto()  # Rows were dropped here, so a chunk ends.


NEXT_EPISODE, GAP = Marker.NEXT_EPISODE, Marker.GAP
Part: TypeAlias = "Table | int | Marker"
# Its rows, and the least and the greatest episode that it holds, if those are known.
RowGroup: TypeAlias = tuple[int, tuple[int, int] | None]


class Reader(ABC):
    """Opens one kind of file. Its methods are called from several threads."""

    # Whether it gives just the columns that are selected, and the same rows whichever those are.
    _reads_by_column = False

    @abstractmethod
    def read(self, path: Path, request: Request) -> Iterable[Part]:
        """The unit's rows, as pyarrow tables.

        Between them may stand `NEXT_EPISODE`, in a unit of several episodes that has no
        `episode_index`; `GAP`, where rows were dropped, so that no chunk runs across; or the number
        of rows passed over as having none of the `episodes`.
        """

    def split(self, path: Path, name: str) -> Sequence[Callable[[Request], Iterable[Part]]]:
        """Readings of consecutive parts of a large unit, which can run side by side."""
        return [functools.partial(self.read, path)]

    def _reads_together(self, size: int, is_one_episode: bool) -> bool:
        """Whether a file of so many bytes takes little reading, so that several go in one call."""
        return False

    def _read_together(
        self, paths: Sequence[str], requests: Sequence[Request]
    ) -> Iterator[Iterable[Part]]:
        """What `read` gives, or raises, for each of some files that it `_reads_together`.

        A reader takes them all through each step in turn, whose code then stays in the cache.
        """
        return map(self.read, map(Path, paths), requests)

    def _known_rows(self, path: Path, name: str) -> int:
        """The unit's rows, if that takes no reading of them, and else 0."""
        return 0

    def _row_groups(self, path: Path, name: str) -> Sequence[RowGroup]:
        """The parts of the unit that can be passed over. Empty if it is always read whole."""
        return ()

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        """Those of the unit's columns that hold numbers. None if it has no rows, or cannot tell."""
        return None


class Corpus(ABC):
    """A set of units that share their numbering of episodes.

    `id` is part of stored resume ids, so keep it stable. `label` is for people. Rows with a null in
    a `required` column are counted as malformed, and left out. `columns` are those that `adapt`
    needs; None is all of them.
    """

    id: str
    label: str
    reader: Reader
    required: Sequence[str] = ()
    columns: Sequence[str] | None = None

    @abstractmethod
    def discover(self) -> Iterable[Unit]:
        """The units, in the order in which to read them."""

    def looked_for(self) -> str:
        """What `discover` looks for, and where: the message when it finds nothing."""
        return f"whatever {type(self).__name__}.discover lists"

    def reader_for(self, unit: Unit) -> Reader:
        return self.reader

    def adapt(self, rows: Table, unit: Unit) -> "Table | None":
        """Turn a pyarrow Table of a unit's next rows into frames. Those left out are declined."""
        return rows

    def resume_id(self, unit: Unit) -> str:
        return resume_id(self, unit)

    def metadata(self, name: str) -> Json:
        """A JSON file of the dataset's `meta` folder, such as "info.json", or None."""
        return None

    def _episode_in_path(self, unit: Unit) -> tuple[str, int | None]:
        """The part of the corpus that shares the unit's numbering, and the unit's number in it."""
        return "", None

    def _of_split(self, split: str | None, accepted: Collection[str]) -> "Corpus":
        """The corpus as a run reads it: one split, if it names any."""
        if split is not None:
            fail_split(self.label)
        return self


def resume_id(corpus: Corpus, unit: Unit) -> str:
    """A stored format. The runner calls this and not the method, so that no corpus can differ."""
    return f"{without_secrets(corpus.id)}::{without_secrets(unit.key)}"
