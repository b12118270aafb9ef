"""Finds a trained policy's files, and reads them for host/formats, which knows what they say."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from stepform import _core
from stepform._arguments import Floats
from stepform._core import DataError
from stepform._formats import FILE_FORMATS
from stepform._formats.document import Document, stats_in, with_usual_names
from stepform._formats.matching import recorded
from stepform._stats import NormStats, Origin, StatsByKey
from stepform._system.json_files import Json, read_json

_CONFIG = "config.json"
# The plug-in's recipe is the best of these.
_LEROBOT_FILES = (
    "stepform_recipe/norm_stats.json",
    "policy_preprocessor.json",
    "policy_postprocessor.json",
)
_GR00T_FILES = ("statistics.json", "processor/statistics.json", "experiment_cfg/metadata.json")
_GR00T_CONFIG = "processor_config.json"
# Statistics take kilobytes, so anything larger is a model's weights.
_MAX_BYTES = 64 << 20
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}


def _config_of(kind: str, folder: Path) -> Iterator[Path]:
    with suppress(DataError, OSError):
        if _core.checkpoint_kind(_CONFIG, read_json(folder / _CONFIG)) == kind:
            yield folder / _CONFIG


def _lerobot_files(folder: Path) -> Iterator[Path]:
    for inner in (folder, folder / "pretrained_model"):
        yield from (inner / name for name in _LEROBOT_FILES)
        yield from _config_of("lerobot", inner)


def file_in(folder: Path) -> list[Path]:
    """The file that says how the checkpoint in a folder scales, if there is one."""
    files = [*_lerobot_files(folder), *(folder / name for name in _GR00T_FILES)]
    # A fine-tuned OpenVLA keeps its base model's statistics in config.json, so that comes last.
    files += [folder / "dataset_statistics.json", *_config_of("openvla", folder)]
    return [file for file in files if file.is_file()][:1]


def main_file(file: Path) -> Path:
    """The one to read first, of the checkpoint that has this file. Any other file is itself."""
    if file.is_file() and file in _lerobot_files(file.parent):
        return file_in(file.parent)[0]
    return file.with_name(_GR00T_FILES[0]) if file.name == _GR00T_CONFIG else file


def assets_in(folder: Path) -> dict[str, Path]:
    """The files of an openpi checkpoint, by their asset ids, which may have slashes."""
    files = sorted(folder.glob(f"assets/**/{FILE_FORMATS['openpi'].file_name}"))
    return {str(file.parent.relative_to(folder / "assets")): file for file in files}


def read(
    file: Path, top: Json, embodiment: str | None, given: Mapping[str, Json], to_use: bool
) -> StatsByKey | None:
    """None if the file is no checkpoint's. `to_use` refuses one that leaves an option unsaid."""
    found = _core.read_checkpoint(_folder(file), file.name, top, embodiment, _plain(given), to_use)
    if found is None:
        return None
    stats = {key: stats_in(with_usual_names(fields))[0] for key, fields in found.keys.items()}
    for key in stats if FILE_FORMATS[found.format].is_by_column else ():
        stats[key]._column = key
    return _with_origin(stats, found, file, given)


def of_openpi(document: Document, given: Mapping[str, Json]) -> StatsByKey:
    """openpi's own file says nothing of its config, so the user must."""
    file = document.file
    found = _core.read_openpi_checkpoint(_folder(file), file.name, document.entries, _plain(given))
    return _with_origin(document.statistics()[0], found, file, given)


def _folder(file: Path) -> _core.Folder:
    return _core.Folder(
        str(file.parent),
        lambda name: read_json(other) if (other := file.with_name(name)).is_file() else None,
        lambda name, prefix: read_tensors(file.with_name(name), prefix),
    )


def _plain(given: Mapping[str, Json]) -> dict[str, Json]:
    """Without tokenizers, which are objects, and of which no checkpoint says anything."""
    return {name: value for name, value in given.items() if not name.endswith("tokens")}


def _with_origin(
    stats: Mapping[str, NormStats], found: _core.Checkpoint, file: Path, given: Mapping[str, Json]
) -> StatsByKey:
    options, name = {**found.usual, **given, **found.said}, str(file.with_name(found.file))
    origin = Origin(name, found.format, found.record, options, True, role_keys=found.role_keys)
    return recorded(stats, origin)


def read_tensors(file: Path, prefix: str | None = None) -> dict[str, dict[str, Floats]]:
    """Statistics, as tensors named FEATURE.STAT: a whole file, or those among weights."""
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(
            f"{file}: a LeRobot checkpoint needs the 'safetensors' extra, which has safetensors"
        ) from None
    if prefix is None and file.stat().st_size > _MAX_BYTES:
        raise DataError(f"{file}: this is over {_MAX_BYTES >> 20} MiB, so it is not a normalizer's")
    with file.open("rb") as stream:
        contents = stream.read(_MAX_BYTES if prefix is None else 100)
    if contents.startswith(b"version https://git-lfs"):
        raise DataError(f"{file}: this is a Git LFS pointer, not the file: run `git lfs pull`")
    try:
        if prefix is not None:
            with safetensors.safe_open(file, "numpy") as weights:
                names = [name for name in weights.keys() if name.startswith(prefix)]  # noqa: SIM118
                contents = safetensors.numpy.save({n: weights.get_tensor(n) for n in names})
        tensors = safetensors.deserialize(contents)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise DataError(f"{file}: this is not a whole safetensors file: {error}") from None
    fields: dict[str, dict[str, Floats]] = {}
    for name, tensor in sorted(tensors):
        key, _, field = name.rpartition(".")
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in _DTYPES:
            values = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
        else:
            raise DataError(f"{file}: tensor '{name}' has dtype {tensor['dtype']}")
        fields.setdefault(key, {})[field] = values.astype(np.float64).reshape(tensor["shape"])
    return fields
