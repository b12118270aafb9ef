"""The CPU's transforms in float32, at widths that the sweep leaves out."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

import gather_chunks_cases
import sweep
from timing import Case

# Each takes a compilation. With the sweep's, they are the ends of each of the Chunker's kernels.
CHUNKER_WIDTHS = (1, 33, 64)


def normalize(room: Any, chunks: Any, width: int) -> Case:
    """On NumPy arrays, which are cut from `room`."""
    normalizer, size = sweep.make_normalizer(width), sweep.HORIZON * width
    count = len(room[0]) // size if chunks == sweep.LARGE else chunks
    x, out = (part[: count * size].reshape(count, sweep.HORIZON, width) for part in room)
    return Case(
        "normalize by width",
        {"chunks": chunks, "width": width},
        lambda: normalizer.normalize(x, out),
        {},
        {"copy": lambda: np.copyto(out, x)},
        rounds=3 if chunks == sweep.LARGE else 5,
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return
    room = [np.ones(2**28, np.float32) for _ in range(2)]
    for chunks in (256, sweep.LARGE):
        for width in (23,) if quick else range(1, 65):
            yield normalize(room, chunks, width)
    del room
    for width in CHUNKER_WIDTHS[-1:] if quick else CHUNKER_WIDTHS:
        case = gather_chunks_cases.chunks(device, {"size": 256, "dtype": "float32", "width": width})
        yield dataclasses.replace(case, work="Chunker by width", labels={"width": width})
