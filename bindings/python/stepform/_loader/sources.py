"""A loader's chunkers: whether they can share a batch, where they live, and which frames start."""

from collections.abc import Sequence

import numpy as np

from stepform._arrays import arrays
from stepform._arrays.arrays import HOST
from stepform._arrays.gpu_memory import free_memory
from stepform._chunker import Chunker
from stepform._loader.order import Rows
from stepform._messages import logger


def source_name(number: int) -> str:
    return f"source {number}"


def is_plain(chunker: Chunker) -> bool:
    """A subclass may do more to a batch, and must then be called for each."""
    return type(chunker).__call__ is Chunker.__call__


def row_shapes(chunker: Chunker) -> dict[str, tuple[list[int], str]]:
    """For each array of a batch, the shape of a row and the dtype."""
    empty = chunker._native.run(chunker._place(np.empty(0, np.int64)), None)
    return {key: (list(x.shape[1:]), arrays.dtype_name(x.dtype)) for key, x in empty.items()}


def check_alike(chunkers: Sequence[Chunker]) -> None:
    for number, chunker in enumerate(chunkers):
        if not isinstance(chunker, Chunker) or not is_plain(chunker):
            raise TypeError(
                f"{source_name(number)} must be a Chunker, with no `__call__` of its own, not "
                f"{type(chunker).__name__}"
            )
    first = row_shapes(chunkers[0])
    for number, chunker in enumerate(chunkers[1:], start=1):
        own = row_shapes(chunker)
        for key in first | own:
            if first.get(key) == own.get(key):
                continue
            said = ["{1} {0}".format(*x[key]) if key in x else "missing" for x in (own, first)]
            is_width = key in first and key in own and first[key][0][:-1] == own[key][0][:-1]
            is_width = is_width and first[key][1] == own[key][1]
            raise ValueError(
                f"a row's {key!r} is {said[0]} in {source_name(number)}, but {said[1]} in "
                f"{source_name(0)}{': give the chunkers the same pad_to' * is_width}"
            )


def placed(chunkers: Sequence[Chunker], device: int | None, resident: bool | None) -> list[Chunker]:
    """All on one device: `device` if their episodes are to live there, and else the host."""
    homes = {chunker._device for chunker in chunkers}
    if device is None:
        if len(homes) > 1:
            names = " and ".join(map(arrays.device_name, sorted(homes)))
            raise ValueError(f"the sources are on {names}: give the loader a device")
        return list(chunkers)
    if homes == {device}:
        return list(chunkers)
    if device != HOST and resident is None:
        moving = [chunker.episodes for chunker in chunkers if chunker._device != device]
        size = sum(4 * episodes.num_frames * sum(episodes._widths) for episodes in moving)
        resident = size <= free_memory(device) // 2
    home = device if resident else HOST
    return [c if c._device == home else c.to(arrays.device_name(home)) for c in chunkers]


def first_rows(chunkers: Sequence[Chunker]) -> Rows:
    """Where each source begins when they are laid end to end."""
    return np.cumsum([0, *(chunker.episodes.num_frames for chunker in chunkers[:-1])])


def start_rows(chunker: Chunker, drop_last_frames: int) -> Rows:
    bounds = chunker.episodes._host_offsets
    left = np.repeat(bounds[1:], np.diff(bounds)) - np.arange(bounds[-1])
    starts = chunker.episodes.starts
    return np.flatnonzero((left > drop_last_frames) & (True if starts is None else starts))


def row_labels(chunkers: Sequence[Chunker], is_mixture: bool) -> dict[str, Rows]:
    """What finds each frame in the user's data: its index, and its dataset among those pooled."""
    parts = [chunker.episodes for chunker in chunkers]
    labels = {}
    if lost := [number for number, part in enumerate(parts) if part._index_is_lost]:
        logger.info("the batches have no 'index', since %s has lost its own", source_name(lost[0]))
    elif any(part._index is not None for part in parts):
        labels["index"] = [np.arange(p.num_frames) if p._index is None else p._index for p in parts]
    if any(part.dataset_index is not None for part in parts):
        # In a mixture, "source" is the chunker.
        labels["dataset" if is_mixture else "source"] = [
            np.repeat(p.dataset_index, np.diff(p._host_offsets))
            if p.dataset_index is not None
            else np.zeros(p.num_frames, np.int64)
            for p in parts
        ]
    return {key: own[0] if len(own) == 1 else np.concatenate(own) for key, own in labels.items()}
