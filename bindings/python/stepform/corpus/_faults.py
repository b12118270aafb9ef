"""What is doubted of a file, and which errors are its own fault, so that it may be left out."""

import errno
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from stepform._core import DataError

# None is a reader's own complaint, such as pyarrow's or gzip's.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES)
_LFS_POINTER = b"version https://git-lfs"
_HDF5_SIGNATURE = b"\x89HDF"

Cause: TypeAlias = Literal[
    "missing_frames",
    "restarted_numbering",
    "wrapped_episode",
    "pickle_layout",
    "frame_count",
    "stand_in",
    "absent_episodes",
    "hard_link",
    "one_more_row",
    "holes",
    "unclaimed_rows",
    "other_groups",
    "other_boundaries",
    "single_frames",
    "stacked_episodes",
]


class Doubt(NamedTuple):
    cause: Cause
    where: str


class FetchError(DataError):
    """The network, a server or the cache failed. The file may well be good."""


def is_bad_file(error: BaseException) -> bool:
    if isinstance(error, FetchError | ConnectionError | TimeoutError):
        return False
    return (
        error.errno in _OF_THE_FILE if isinstance(error, OSError) else isinstance(error, DataError)
    )


def unreadable(path: Path, name: str, kind: str, reason: object) -> DataError:
    with suppress(OSError), path.open("rb") as file:
        if (start := file.read(len(_LFS_POINTER))) == _LFS_POINTER:
            reason = "it is a Git LFS pointer; fetch the data with `git lfs pull`"
        elif start.startswith(_HDF5_SIGNATURE) and kind != "HDF5":
            reason = "it is an HDF5 file; call it *.hdf5, or give it to stepform.corpus.Hdf5Corpus"
    return DataError(f"{name}: cannot be read as {kind}: {reason}")
