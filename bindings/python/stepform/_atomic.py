"""Outputs that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staged_folder(folder: Path, replaces: Iterable[str] = ()) -> Iterator[Path]:
    """Gives a hidden folder whose files move into `folder` if the block succeeds.

    A new `folder` appears in one rename. In an existing one each file is replaced atomically, those
    named in `replaces` that were not written again are removed, and the others stay.
    """
    existed = folder.is_dir()
    if not existed and folder.exists():
        raise NotADirectoryError(f"{folder} exists, and is not a folder")
    created = [parent for parent in folder.parents if not parent.exists()]
    staging = (folder if existed else folder.parent) / f".stepform-{uuid.uuid4().hex[:12]}.partial"
    try:
        staging.mkdir(parents=True)
        yield staging
        written = sorted(file.name for file in staging.iterdir())
        for name in written:
            _flush(staging / name)
        if existed:
            for name in written:
                with suppress(FileNotFoundError):
                    shutil.copymode(folder / name, staging / name)
                (staging / name).replace(folder / name)
            for name in set(replaces).difference(written):
                (folder / name).unlink(missing_ok=True)
        else:
            staging.rename(folder)
        _flush(folder if existed else folder.parent)  # The renames must outlast a power cut too.
        created = []
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(folder)) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in created:
            with suppress(OSError):
                parent.rmdir()


class _RehearsalError(Exception):
    pass


def check_writable(folder: Path) -> None:
    """Fails now, before hours of work, if a file cannot be put in `folder`. It changes nothing."""
    with suppress(_RehearsalError), staged_folder(folder) as staging:
        (staging / "trial").write_bytes(b"\n")
        raise _RehearsalError
