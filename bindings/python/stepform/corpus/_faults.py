"""Which errors are a file's own fault, so that it may be left out."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepform._core import DataError

# None is a reader's own complaint, such as pyarrow's or gzip's.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES)
_ZIP = "a zip, as an .npz or a Torch file is"
# What a file is, by how it starts.
_SIGNATURES = {
    b"PAR1": "Parquet",
    b"\x89HDF": "HDF5",
    **{b"\x80%c" % protocol: "a pickle" for protocol in range(2, 6)},
    b"PK\x03\x04": _ZIP,
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "compressed with gzip",
    b"ARROW1": "an Arrow IPC file",
    b"<": "an HTML or XML page",
    b"{": "JSON",
}
_REMEDIES = {
    "Parquet": "a Parquet file; call it *.parquet, or give it to stepform.corpus.ParquetCorpus",
    "HDF5": "an HDF5 file; call it *.hdf5, or give it to stepform.corpus.Hdf5Corpus",
    "a pickle": "a pickle; call it *.pkl, or give it to stepform.corpus.PickleCorpus",
}
_LFS_POINTER = b"version https://git-lfs"

RETRY_SECONDS = (0.2, 1.0, 4.0)  # Before each further try of a request.


class FetchError(DataError):
    """The network, a server or the cache failed. The file may well be good."""


def is_bad_file(error: BaseException) -> bool:
    if isinstance(error, FetchError | ConnectionError | TimeoutError):
        return False
    return (
        error.errno in _OF_THE_FILE if isinstance(error, OSError) else isinstance(error, DataError)
    )


@contextmanager
def naming(path: str | Path, name: str, kind: str) -> Iterator[None]:
    """Has a library's errors name the file. Libraries have many kinds, for a damaged one."""
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:
        code = error.errno if isinstance(error, OSError) else None
        if code not in (None, errno.EINVAL):  # A seek to a damaged address gives that.
            raise OSError(code, os.strerror(code), name) from None
        raise unreadable(Path(path), name, kind, error) from None


def unreadable(path: Path, name: str, kind: str, reason: object) -> DataError:
    """The error for a file that a reader failed on, with the true cause if its start shows it."""
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    found = next((found for begins, found in _SIGNATURES.items() if start.startswith(begins)), None)
    if start == _LFS_POINTER:
        reason = "it is a Git LFS pointer; fetch the data with `git lfs pull`"
    elif found in _REMEDIES and found != kind:
        return DataError(f"{name}: it is {_REMEDIES[found]}")
    # A file that was named is tried as Parquet if its suffix says nothing.
    elif start and kind == "Parquet" != found and not name.lower().endswith(".parquet"):
        return DataError(
            f"{name}: this kind of file is not read{f', as it is {found}' if found else ''}: "
            "convert it to Parquet, a pickle, HDF5, Zarr, .npz or .jsonl, or write a corpus for it"
        )
    elif found not in (None, kind, {"Zarr": _ZIP, "npz": _ZIP, "JSON Lines": "JSON"}.get(kind)):
        reason = f"it is {found}"
    return DataError(f"{name}: cannot be read as {kind}: {reason}")
