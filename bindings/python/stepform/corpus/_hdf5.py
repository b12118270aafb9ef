"""An HDF5 file, through h5py's low-level calls: its objects cost more than a short read."""

import errno
import importlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from h5py import Dataset, h5d, h5f, h5g, h5i, h5l, h5o, h5p, h5s, h5t, h5z

from stepform._core import DataError, fail_split
from stepform._messages import option
from stepform.corpus._readers import Values

_MOST_SOFT_LINKS = 16  # HDF5's own limit.
_USUAL_TYPES = ((h5t.IEEE_F32LE, np.dtype("<f4")), (h5t.IEEE_F64LE, np.dtype("<f8")))
_MOST_NAME_BYTES = 64 << 20
_LEAST_MAPPED_BYTES, _MAPPED_BLOCK_BYTES = 1 << 20, 8 << 20
_NOT_FOLLOWED = "links to other files are not followed"


@contextmanager
def opened(path: Path, name: str, split: str | None) -> Iterator["_File"]:
    try:
        file = h5f.open(os.fsencode(path), h5f.ACC_RDONLY)
    except OSError as error:
        if error.errno == errno.EAGAIN:
            raise DataError(
                f"{name}: it is locked, since another program has it open for writing: "
                "wait until that has closed it"
            ) from None
        # Some file systems have no locks, and this process may have the file open without one.
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_file_locking(False, False)
        file = h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access)
    try:
        yield _File(file, path, name, split)
    except BaseException:
        # A traceback keeps the arrays, which would keep the file locked against whoever mends it.
        for inside in h5f.get_obj_ids(file, h5f.OBJ_LOCAL | h5f.OBJ_GROUP | h5f.OBJ_DATASET):
            while inside.valid:
                h5i.dec_ref(inside)
        raise
    finally:
        file.close()


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


class _File:
    """It follows each link itself, since HDF5 would open the file that an external one names."""

    block_bytes = 1 << 21

    def __init__(self, file: h5f.FileID, path: Path, name: str, split: str | None) -> None:
        self._root, self._links, self._path, self._name = file, file.links, path, name
        self._listed: dict[bytes, dict[bytes, int]] = {}  # The kinds of some groups' links.
        self._groups: dict[bytes, bytes] = {b"": b""}  # Their paths through hard links alone.
        self.demos = None if split is None else self._demos_of(split)

    def _demos_of(self, key: str) -> list[str]:
        """robomimic lists those of each filter key in an array under 'mask'."""
        if self.node("mask") is not True or not (keys := self.children("mask/")):
            fail_split(self._name)
        if key not in keys:
            remedy = f"give {option('split')} one of {', '.join(keys)}"
            raise DataError(f"{self._name}: there is no filter key '{key}': {remedy}")
        found = self.node(f"mask/{key}")
        if isinstance(found, _Dataset) and len(found.shape) == 1 and found.size < _MOST_NAME_BYTES:
            return [*Dataset(found._dataset).asstr(errors="replace")[:]] if found.shape[0] else []
        reason = found if isinstance(found, str) else "is not a list of names"
        raise DataError(f"{self._name}: 'mask/{key}' {reason}")

    def node(self, path: str) -> "_Dataset | str | bool":
        real = self._resolved(b"/" + path.strip("/").encode(), _MOST_SOFT_LINKS)
        if not isinstance(real, bytes):
            return real or False
        found = h5o.open(self._root, real or b"/")
        if not isinstance(found, h5d.DatasetID):
            return isinstance(found, h5g.GroupID)
        # These come before its shape, for which a virtual dataset may open its sources.
        creation = found.get_create_plist()
        layout = creation.get_layout()
        if layout == h5d.VIRTUAL:
            return f"is a virtual dataset, and {_NOT_FOLLOWED}"
        if creation.get_external_count():
            other = _text(creation.get_external(0)[0])
            return f"is stored in another file, '{other}', and {_NOT_FOLLOWED}"
        return _Dataset(found, creation, layout, self._path, f"{self._name}: '{path}'")

    def children(self, folder: str) -> list[str]:
        real = self._resolved(f"/{folder}".rstrip("/").encode(), _MOST_SOFT_LINKS)
        if not isinstance(real, bytes):
            return []
        if real not in self._listed:
            kinds: dict[bytes, int] = {}
            self._links.iterate(
                lambda name, link: kinds.__setitem__(name, link.type),
                info=True,
                obj_name=real or b"/",
            )
            self._listed[real] = kinds
        return list(map(_text, self._listed[real]))

    def _resolved(self, path: bytes, hops: int) -> bytes | str | None:
        """An absolute path through hard links alone, or why there is none. The root's is empty."""
        if path in self._groups:
            return self._groups[path]
        above, _, name = path.rpartition(b"/")
        parent = self._resolved(above, hops)
        if not isinstance(parent, bytes) or name in (b"", b"."):
            return parent
        real = parent + b"/" + name
        kind = self._kind(parent, name)
        if kind is not None:
            self._groups[above] = parent
        if kind is None or kind == h5l.TYPE_HARD:
            return None if kind is None else real
        if kind != h5l.TYPE_SOFT:
            other = _text(self._links.get_val(real)[0]) if kind == h5l.TYPE_EXTERNAL else "?"
            return f"lies behind a link to '{other}', and {_NOT_FOLLOWED}"
        target = self._links.get_val(real)
        absolute = target if target.startswith(b"/") else parent + b"/" + target
        found = self._resolved(absolute, hops - 1) if hops else None
        return f"lies behind a broken link to '{_text(target)}'" if found is None else found

    def _kind(self, parent: bytes, name: bytes) -> int | None:
        if parent in self._listed:
            return self._listed[parent].get(name)
        try:
            return int(self._links.get_info(parent + b"/" + name).type)
        except (KeyError, RuntimeError, ValueError):
            group = h5o.open(self._root, parent or b"/")
            if isinstance(group, h5g.GroupID) and group.links.exists(name):
                raise  # It is there, and damaged.
            return None


class _Dataset:
    refusal = ""

    def __init__(
        self, dataset: h5d.DatasetID, creation: h5p.PropDCID, layout: int, file: Path, label: str
    ) -> None:
        self._dataset, self._creation, self._file, self._label = dataset, creation, file, label
        self._chunk = creation.get_chunk() if layout == h5d.CHUNKED else None
        self.chunk_rows = self._chunk[0] if self._chunk else 1
        self._has_holes: bool | None = None
        self.shape: tuple[int, ...] = dataset.shape or ()
        self._type: h5t.TypeID | None
        self.dtype: np.dtype[np.generic]
        stored = dataset.get_type()
        # h5py takes longer to translate a float's type, each way, than to read a short episode.
        usual = (pair for pair in _USUAL_TYPES if stored.equal(pair[0]))
        try:
            self._type, self.dtype = next(usual, None) or (None, stored.dtype)
        except (TypeError, ValueError):  # NumPy has no such type.
            self._type, self.dtype = None, np.dtype(object)
        self.size = math.prod(self.shape) * self.dtype.itemsize  # In bytes.
        self._row_size = math.prod(self.shape[1:]) * self.dtype.itemsize
        # Many floats that are stored as they stand are mapped, and so take one copy and not two.
        is_large = self._type is not None and self.size >= _LEAST_MAPPED_BYTES
        is_whole = is_large and layout == h5d.CONTIGUOUS and dataset.get_storage_size() == self.size
        self._offset = dataset.get_offset() if is_whole else None
        if self._offset is not None:
            self.chunk_rows = _MAPPED_BLOCK_BYTES // self._row_size

    def read(self, first: int, stop: int) -> Values:
        shape = (stop - first, *self.shape[1:])
        if self._offset is not None:
            offset = self._offset + first * self._row_size
            return np.memmap(self._file, self.dtype, "r", offset, shape)
        values = np.empty(shape, self.dtype)
        memory = stored = h5s.ALL
        if values.shape != self.shape:
            memory, stored = h5s.create_simple(values.shape), self._dataset.get_space()
            stored.select_hyperslab((first,) + (0,) * (values.ndim - 1), values.shape)
        try:
            self._dataset.read(memory, stored, values, self._type)
        except OSError:
            if not self._load_filters():
                raise
            self._dataset.read(memory, stored, values, self._type)
        return values

    def has_holes(self) -> bool:
        if self._has_holes is None:
            self._has_holes = self._lacks_storage()
        return self._has_holes

    def _lacks_storage(self) -> bool:
        if self._chunk is None:
            return bool(self._dataset.get_storage_size() == 0)
        counts = (-(-size // step) for size, step in zip(self.shape, self._chunk, strict=True))
        return bool(self._dataset.get_num_chunks() < math.prod(counts))

    def _load_filters(self) -> bool:
        """Whether any was missing. That is a fault of this machine, and not of the file."""
        filters = map(self._creation.get_filter, range(self._creation.get_nfilters()))
        missing = {code: name for code, _, _, name in filters if not h5z.filter_avail(code)}
        if missing:
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
        for code, name in missing.items():
            if not h5z.filter_avail(code):
                raise ImportError(
                    f"{self._label} is compressed with filter {code} ({_text(name)}), which h5py "
                    "does not have: pip install hdf5plugin"
                )
        return bool(missing)
