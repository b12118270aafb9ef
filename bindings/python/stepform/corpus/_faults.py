"""Which errors are a file's own fault, so that leaving the file out mends them."""

import errno
from contextlib import suppress
from pathlib import Path

from stepform._core import DataError

# None is a reader's own complaint, such as pyarrow's or gzip's.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES)
_LFS_POINTER = b"version https://git-lfs"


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
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            reason = "it is a Git LFS pointer; fetch the data with `git lfs pull`"
    return DataError(f"{name}: cannot be read as {kind}: {reason}")
