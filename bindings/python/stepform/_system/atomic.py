"""Outputs that appear whole or not at all, however many processes write them."""

import errno
import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_STAGING = ".stepform-{}.partial"
_held: ContextVar[tuple[Path, ...]] = ContextVar("locked folders", default=())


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


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    """Makes an error about a hidden file in `folder` name the folder. Others pass as they are."""
    try:
        yield
    except OSError as error:
        is_hidden = error.filename is None or ".stepform-" in str(error.filename)
        if error.errno is None or not is_hidden:
            raise
        raise OSError(error.errno, error.strerror, str(folder)) from error


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _locked_folder(folder: Path) -> Iterator[None]:
    """Makes `folder` and locks it. The folders that it made go again if they stay empty.

    The lock is on the folder itself, so it leaves no file behind, and it dies with the process.
    """
    made: set[Path] = set()
    with ExitStack() as stack:
        while True:  # Whoever held the lock may have removed the folder, or renamed one onto it.
            made.update(place for place in (folder, *folder.parents) if not place.exists())
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                descriptor = stack.enter_context(_opened(folder))
                with suppress(OSError):  # Some file systems have no locks.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(descriptor), folder.stat()):
                    break
            stack.close()
        stack.callback(_remove_empty, made)
        stack.callback(_held.reset, _held.set((*_held.get(), folder)))
        yield


def _folders_to_lock(files: Iterable[Path]) -> list[Path]:
    """In one order, so that nobody waits for ever."""
    folders = {place.resolve() for file in files for place in (file.parent, file.resolve().parent)}
    return sorted(folders.difference(_held.get()))


@contextmanager
def locked(*files: Path) -> Iterator[None]:
    """Keeps all others out of these files' folders, from reading a file to replacing it."""
    with ExitStack() as stack:
        for folder in _folders_to_lock(files):
            stack.enter_context(_locked_folder(folder))
        yield


@contextmanager
def unchanging(*files: Path) -> Iterator[None]:
    """Keeps writers out of these files' folders, so that no half-replaced set of files is read."""
    with ExitStack() as stack:
        for folder in _folders_to_lock(files):
            with suppress(OSError):  # A missing folder is the reader's to report.
                fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_SH)
        yield


def _remove_abandoned(folder: Path) -> None:
    """Removes what killed runs were writing. A live run holds a lock, which dies with it."""
    for staging in folder.glob(_STAGING.format("*")):
        with suppress(OSError), _opened(staging) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(staging.iterdir()):  # An empty one may be about to be locked.
                shutil.rmtree(staging)


def _nearest_folder(folder: Path) -> Path:
    """`folder`, or else the nearest one above it that exists."""
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} exists, and is not a folder")
    return nearest


@contextmanager
def staged_folder(
    folder: Path, replaced: Callable[[Path], Iterable[Path]] = lambda _: ()
) -> Iterator[Path]:
    """Gives a hidden folder whose files move into `folder` if the block succeeds.

    A new `folder` appears in one rename. In an existing one each file is replaced atomically, and
    the others stay. `replaced(folder)` is called under the lock, just before. It may refuse, and
    those of its files that were not written again are removed.
    """
    home = _nearest_folder(folder)
    staging = home / _STAGING.format(uuid.uuid4().hex[:12])
    for place in {home, folder.parent}:
        _remove_abandoned(place)
    try:
        with _naming(folder):
            staging.mkdir()
            with _opened(staging) as descriptor:
                with suppress(OSError):  # Where there are no locks, nothing is removed either.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield staging
                _move_in(staging, folder, replaced)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_in(staging: Path, folder: Path, replaced: Callable[[Path], Iterable[Path]]) -> None:
    # In this order NAME.bak is in place before NAME is replaced.
    written = sorted((file.name for file in staging.iterdir()), reverse=True)
    for name in written:
        _flush(staging / name)
    with locked(folder / staging.name):
        outdated = [file for file in replaced(folder) if file.name not in written]
        if not any(folder.iterdir()):
            try:
                return _flush(staging.rename(folder.resolve()).parent)
            except OSError as error:  # Another writer may just have put its hidden folder there.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
        for name in written:
            with suppress(FileNotFoundError):
                shutil.copymode(folder / name, staging / name)
            (staging / name).replace(folder / name)
        for file in outdated:
            file.unlink()
        _flush(folder)  # The renames must outlast a power cut too.


def replace_files(contents: Mapping[Path, bytes]) -> None:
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


def check_writable(folder: Path) -> None:
    """Fails now, before hours of work, if a file cannot be put in `folder`. It changes nothing."""
    home = _nearest_folder(folder)
    with (
        _naming(folder),
        tempfile.TemporaryFile(buffering=0, prefix=".stepform-", dir=home) as file,
    ):
        file.write(b"\n")


def check_replaceable(file: Path) -> None:
    """The same, for `replace_files`."""
    check_writable(_writable_target(file).parent)
