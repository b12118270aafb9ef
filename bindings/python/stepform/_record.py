"""How statistics were made. host/layout/record.hpp has the record, which is a stored format."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stepform._arguments import shares
from stepform._core import DataError
from stepform._core import Record as Record
from stepform._options import ColumnSpec
from stepform._system.urls import without_secrets

UNKNOWN_FUNCTION = ""
MASK = "a mask"  # In place of the name of `starts`. Any function may have made it.


@dataclass(frozen=True)
class MixtureRecord:
    sources: tuple[str, ...]  # What they were called. Nothing is ever read by these names.
    weights: tuple[float, ...]
    columns: tuple[ColumnSpec, ...] = ()  # Those of its sources, where they are not all the same.

    @property
    def shares(self) -> tuple[float, ...]:
        return shares(self.weights, self.sources)

    @property
    def places(self) -> list[str]:
        """The sources, alike however a shell completed their paths."""
        return [*map(os.path.normpath, self.sources)]

    def weighs_as(self, other: "MixtureRecord") -> bool:
        """Sources are paired by name where that is possible, and else in their order."""
        mine, theirs = (dict(zip(m.places, m.shares, strict=True)) for m in (self, other))
        if mine.keys() == theirs.keys() and len(mine) == len(self.sources) == len(other.sources):
            return all(math.isclose(share, theirs[name]) for name, share in mine.items())
        then, now = ([*filter(None, m.shares)] for m in (self, other))
        return len(then) == len(now) and all(map(math.isclose, then, now))

    def checked(self) -> "MixtureRecord":
        """As it is taken from a file, where an earlier release may have left a URL's token."""
        sources = tuple(map(without_secrets, self.sources))
        shares(self.weights, sources)
        return replace(self, sources=sources)


@contextmanager
def reading_recipe(name: object, kind: type[DataError] = DataError) -> Iterator[None]:
    """Turns whatever plain values raise, as they are read, into a refusal that names the recipe."""
    try:
        yield
    except DataError as error:
        raise kind(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    except LookupError as error:
        raise kind(f"{name}: this recipe is damaged: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise kind(f"{name}: this recipe is damaged: {error}") from None
