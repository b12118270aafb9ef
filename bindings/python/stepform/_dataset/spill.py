"""Shards that share row groups, decoded once and kept in a temporary file."""

import bisect
import errno
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stepform import tracing
from stepform._core import DataError
from stepform._dataset.decode import is_read_by_column
from stepform._dataset.reading import Loader, Reading
from stepform._dataset.sources import File, check_unchanged
from stepform._dataset.survey import EpisodeSet
from stepform._episodes import Episodes

KEY_BYTES = 48  # What the file takes for a frame, beside its values.
# Passing over a row group takes about as long as decoding this many rows.
_ROWS_PER_FOOTER = 50


def repeated_rows(parts: Sequence[EpisodeSet]) -> int:
    """The rows that would be decoded again, if each part were read from the files by itself."""
    sharers: dict[str, list[EpisodeSet]] = defaultdict(list)
    files = {}
    for part in parts:
        for file in part.files:
            files[file.id] = file
            sharers[file.id].append(part)
    return sum(_repeated_in(files[key], some) for key, some in sharers.items() if some[1:])


def _repeated_in(file: File, parts: Sequence[EpisodeSet]) -> int:
    reader, unit = file.corpus.reader_for(file.unit), file.unit
    groups = is_read_by_column(file) and reader._row_groups(file.local_path(), unit.name)
    if not groups:
        return (len(parts) - 1) * (file.rows or 0)
    firsts, lasts = ([part.episodes[end] for part in parts] for end in (0, -1))
    repeated = _ROWS_PER_FOOTER * len(groups) * (len(parts) - 1)
    for rows, bounds in groups:
        least, greatest = bounds or (firsts[0], lasts[-1])
        readers = bisect.bisect_right(firsts, greatest) - bisect.bisect_left(lasts, least)
        repeated += rows * max(readers - 1, 0)
    return repeated


class Spill:
    """The file has no name, so it goes with this object or with the process, however that ends."""

    def __init__(
        self, whole: Reading, parts: Sequence[EpisodeSet], advance: Callable[[int], object]
    ) -> None:
        """`whole` reads the episodes of all the `parts`."""
        self._files, self._loader = whole.files, Loader(whole)
        file = tempfile.TemporaryFile(prefix="stepform-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        plans = [(part.files[0].dataset, int(part.episodes[0]), part.frames) for part in parts]
        self._loader.reader.spill(file.fileno(), plans)
        with self._faults(), tracing.span("stepform.spill", frames=sum(p.frames for p in parts)):
            self._loader.fill(advance)

    def load(self, number: int) -> Episodes:
        with self._faults():
            return self._loader.finish(number)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            check_unchanged(self._files)  # It can name the file.
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
                error.filename = tempfile.gettempdir()
            raise
