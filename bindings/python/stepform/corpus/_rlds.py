"""RLDS datasets, as TensorFlow Datasets stores them: which shards a split has, and their steps."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from stepform._core import DataError, StepReader, can_be_column
from stepform._messages import option, refuse
from stepform._system import urls
from stepform._system.json_files import Json
from stepform.corpus import _remote
from stepform.corpus._arrow import batch_of
from stepform.corpus._contract import (
    KEYS,
    DefaultState,
    FileReader,
    Part,
    Request,
    is_optional,
    started,
)
from stepform.corpus._faults import naming

INFO = "dataset_info.json"

_STATES = ("observation/state", "observation")
_VERSIONED = re.compile(rf"(.*/|)\d+\.\d+\.\d+/{INFO}")
# A tensor's dtype, its encoding, and its shape in one step.
_Feature = tuple[str, str, tuple[int, ...]]


class RldsReader(FileReader):
    """Reads a shard that holds these `episodes` of its split."""

    file_kind, suffixes, _reads_by_column = "RLDS", (".tfrecord-*",), True

    def __init__(self, features: Mapping[str, _Feature], episodes: range) -> None:
        self._features, self._episodes = features, episodes

    def read(self, path: Path, request: Request) -> Iterator[Part]:
        if request.episodes is not None and not any(n in self._episodes for n in request.episodes):
            return iter(())
        return started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        available = [DefaultState(name) if name in _STATES else name for name in self._features]
        wanted = request.select([*available, "episode_index"])
        features = [
            (name, dtype, encoding, math.prod(row), name in wanted)
            for name, (dtype, encoding, row) in self._features.items()
            if math.prod(row) == 1 or not is_optional(name, request)
        ]
        end = self._episodes.start
        with naming(path, request.name, self.file_kind), path.open("rb") as file:
            for lengths, flat in StepReader(request.name, file.fileno(), file.seek(0, 2), features):
                columns = {c: v.reshape(-1, *self._features[c][2]) for c, v in flat.items()}
                numbers = np.arange(end, end := end + len(lengths)).repeat(lengths)
                yield batch_of(columns | {"episode_index": numbers}, len(numbers))
        if end != self._episodes.stop:
            raise DataError(
                f"{request.name}: {INFO} lists {len(self._episodes)} episodes in this shard, but "
                f"it holds {end - self._episodes.start}: fetch it again"
            )

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        return list(self._features) if self._episodes else None


def shard_readers(
    folder: str, names: Collection[str], split: str | None, accepted: Collection[str]
) -> dict[str, RldsReader]:
    """The shards to read, among the `names` that were found in a dataset's folder.

    If those include its metadata, the whole folder was asked for, and not just some shards.
    """
    place = urls.without_secrets(folder)
    info, features = (_remote.json_at(urls.joined(folder, n)) for n in (INFO, "features.json"))
    try:
        steps = features["featuresDict"]["features"]["steps"]["sequence"]["feature"]
        columns = dict(sorted(_tensors(steps)))
        splits = {own["name"]: _shards(info["name"], own) for own in info["splits"]}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise DataError(
            f"{place}: RLDS shards need a {INFO} beside them that lists the splits, and a "
            "features.json that has 'steps': fetch both"
        ) from None
    usual = "train" if INFO in names else "all"
    chosen = list(splits) if (split or usual) == "all" else (split or usual).split("+")
    if not splits.keys() >= set(chosen):
        raise DataError(
            f"{place}: there is no split '{split or usual}': give {option('split')} one of "
            f"{', '.join(splits)}"
        )
    lengths = {name: length for own in chosen for name, length in splits[own].items()}
    if INFO not in names and (others := set(names).difference(lengths)):
        raise DataError(f"{place}: {INFO} does not list {min(others)} in {' or '.join(chosen)}")
    if INFO in names and (missing := [name for name in lengths if name not in names]):
        problem = (
            f"{place}: {len(missing)} of the {len(lengths)} shards that {INFO} lists are missing, "
            f"such as {missing[0]}: fetch them, or name the shards to read"
        )
        refuse("incomplete", problem, accepted)
    spans = itertools.pairwise(itertools.accumulate(lengths.values(), initial=0))
    return {n: RldsReader(columns, range(*s)) for n, s in zip(lengths, spans, strict=True)}


def refuse_versions(files: Collection[str], place: str) -> None:
    """TensorFlow Datasets keeps a dataset's versions side by side, and loads only one."""
    versions = filter(None, map(_VERSIONED.fullmatch, sorted(map(urls.without_secrets, files))))
    for one, other in itertools.pairwise(versions):
        if one[1] == other[1]:
            raise DataError(
                f"{place}: {one[0]} and {other[0]} are of two versions: name one folder"
            )


def _shards(dataset: str, split: Json) -> dict[str, int]:
    """The episodes in each, by its name."""
    lengths = split.get("shardLengths", ())
    start = f"{dataset}-{split['name']}.tfrecord"
    return {f"{start}-{i:05}-of-{len(lengths):05}": int(n) for i, n in enumerate(lengths)}


def _tensors(feature: Json, path: str = "") -> Iterator[tuple[str, _Feature]]:
    """Those that can be columns: of numbers, of one shape in every step, and no images."""
    for name, inner in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _tensors(inner, f"{path}/{name}" if path else name)
    tensor: Json = {"dtype": "int64"} if "classLabel" in feature else feature.get("tensor", {})
    row = tuple(map(int, tensor.get("shape", {}).get("dimensions", ())))
    with suppress(TypeError, KeyError):  # NumPy has no such type as "string".
        dtype = np.dtype(tensor["dtype"])
        if path not in KEYS and can_be_column((1, *row), dtype):  # An open length, -1, cannot.
            yield path, (dtype.name, tensor.get("encoding") or "none", row)
