"""Outputs that appear whole or not at all."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_STAGING = ".stepform-{}.partial"


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def remove_abandoned(folder: Path) -> None:
    """Removes what killed runs were writing. A live run holds a lock, which dies with it."""
    for staging in folder.glob(_STAGING.format("*")):
        with suppress(OSError), _opened(staging) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(staging.iterdir()):  # An empty one may be about to be locked.
                shutil.rmtree(staging)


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
    staging = (folder if existed else folder.parent) / _STAGING.format(uuid.uuid4().hex[:12])
    try:
        for place in (folder, folder.parent):
            remove_abandoned(place)
        staging.mkdir(parents=True)
        with _opened(staging) as descriptor:
            with suppress(OSError):  # Where there are no locks, nothing is removed either.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield staging
            _move_in(staging, folder, replaces, existed)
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


def _move_in(staging: Path, folder: Path, replaces: Iterable[str], existed: bool) -> None:
    # In this order NAME.bak is in place before NAME is replaced.
    written = sorted((file.name for file in staging.iterdir()), reverse=True)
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


def replace_files(contents: dict[Path, bytes]) -> None:
    """Writes all the files before any replaces its old one. A link is written through.

    Of files in different folders, the last are moved in first.
    """
    targets = {_writable_target(file): text for file, text in contents.items()}
    with ExitStack() as stack:
        stagings: dict[Path, Path] = {}
        for target, text in targets.items():
            if target.parent not in stagings:
                stagings[target.parent] = stack.enter_context(staged_folder(target.parent))
            (stagings[target.parent] / target.name).write_bytes(text)


def _writable_target(file: Path) -> Path:
    """A rename would replace a read-only file too, and root may write any."""
    target = file.resolve() if file.is_symlink() else file
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "this file is read-only", str(file))
    return target


class _RehearsalError(Exception):
    pass


def check_writable(folder: Path) -> None:
    """Fails now, before hours of work, if a file cannot be put in `folder`. It changes nothing."""
    with suppress(_RehearsalError), staged_folder(folder) as staging:
        (staging / "trial").write_bytes(b"\n")
        raise _RehearsalError


def check_replaceable(file: Path) -> None:
    """The same, for `replace_files`."""
    check_writable(_writable_target(file).parent)
