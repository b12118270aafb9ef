"""The CPU's transforms at widths that the sweep leaves out."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import gather_chunks_cases
import sweep
from timing import Call, Case

# Each takes a compilation.
CHUNKER_WIDTHS = (1, 64)
LARGE_WIDTHS = (1, 3, 7, 14, 23, 32, 47, 64)


def normalize(room: list[Any], chunks: Any, width: int) -> Case:
    """The input and the output are cut from `room`: two arrays, or for bfloat16 two tensors."""
    normalizer, size = sweep.make_normalizer(width), sweep.HORIZON * width
    count = len(room[0]) // size if chunks == sweep.LARGE else chunks
    x, out = (part[: count * size].reshape(count, sweep.HORIZON, width) for part in room)
    copy: Call = sweep.copy(x, out) if torch.is_tensor(x) else lambda: np.copyto(out, x)
    return Case(
        "normalize by width",
        {"chunks": chunks, "dtype": str(x.dtype).removeprefix("torch."), "width": width},
        lambda: normalizer.normalize(x, out),
        {},
        {"copy": copy},
        rounds=3 if chunks == sweep.LARGE else 5,
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device != "cpu":
        return
    arrays = [np.ones(2**28, np.float32) for _ in range(2)]
    tensors = [torch.ones(2**21, dtype=torch.bfloat16) for _ in range(2)]
    for width in (23,) if quick else range(1, 65):
        yield normalize(arrays, 256, width)
        yield normalize(tensors, 256, width)
    for width in (23,) if quick else LARGE_WIDTHS:
        yield normalize(arrays, sweep.LARGE, width)
    del arrays
    for width in CHUNKER_WIDTHS[-1:] if quick else CHUNKER_WIDTHS:
        case = gather_chunks_cases.chunks(device, {"size": 256, "dtype": "float32", "width": width})
        yield dataclasses.replace(case, work="Chunker by width", labels={"width": width})
