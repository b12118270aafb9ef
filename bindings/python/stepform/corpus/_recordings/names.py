"""What the paths of recordings say: their order, and the numbers of those that are one episode."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

_DIGITS = re.compile(r"[0-9]+")
_EPISODE_FILE = re.compile(
    r"((?:.*[^a-z])?(?:episode|ep|demo|traj|trajectory)[_-]?)([0-9]{1,18})(\.\w+)", re.IGNORECASE
)


def by_numbers(path: str) -> list[str]:
    """A key that sorts paths with 2 before 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), path).split("/")


def numbers_in(paths: Iterable[str]) -> Iterator[tuple[str, int] | None]:
    """For each path that has one, the series that shares its numbering, and its number.

    The paths of a series differ only in that number, which none of them repeats.
    """
    taken: Counter[tuple[str, int]] = Counter()
    for path in paths:
        if (found := _EPISODE_FILE.fullmatch(path)) is None:
            yield None
            continue
        series, number = f"{found[1]}*{found[3]}", int(found[2])
        yield f"{series} {taken[series, number]}", number
        taken[series, number] += 1
