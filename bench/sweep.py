"""What the three kernels' cases share: the sweep, their data, and the memory's own speed."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import stepform as sf
from timing import Call

HORIZON = 50
WIDTHS = (7, 14, 23, 32)
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# The size that stands for as many chunks as fill it.
LARGE = "1 GiB"
# Several times the largest L2 cache: by the time a GPU reads a byte again, it has left the cache.
COLD_BYTES = 256 << 20
# The calls in a graph. Fewer than fill COLD_BYTES are left only of arrays so small that a launch
# takes longer than reading them.
LEAST_REPLAYED, MOST_REPLAYED = 4, 1024
# Each point of the sweep takes a compilation, so the CPU has few. Rows of 14 in bfloat16 are short
# of a vector, which is the kernels' worst case.
CPU_POINTS = (("float32", 7), ("float32", 32), ("bfloat16", 14))
RANDOM = np.random.default_rng(0)


def points(device: str, sizes: tuple[Any, ...], quick: bool) -> Iterator[dict[str, Any]]:
    kinds = CPU_POINTS if device == "cpu" else tuple(itertools.product(DTYPES, WIDTHS))
    for size, (dtype, width) in itertools.product(sizes, kinds):
        if not quick or (dtype, width) == ("float32", 32):
            yield {"size": size, "dtype": dtype, "width": width}


def widths(device: str, quick: bool) -> tuple[int, ...]:
    return (32,) if quick else (14, 32) if device == "cpu" else WIDTHS


def is_worth_compiling(device: str, size: Any) -> bool:
    """On the CPU, a compiled function's guards take longer than eager Torch does for one chunk."""
    return device != "cpu" or size != 1


def random_chunks(device: str, steps: int, size: Any, dtype: str, width: int) -> Tensor:
    if size == LARGE:
        size = 2**30 // (steps * width * DTYPES[dtype].itemsize)
    some = torch.randn(min(size, 251), steps, width, device=device).to(DTYPES[dtype])
    return some.index_select(0, torch.arange(size, device=device) % len(some))


def replayed_calls(bytes_read: int) -> int:
    return min(max(-(-COLD_BYTES // bytes_read), LEAST_REPLAYED), MOST_REPLAYED)


def in_turns(
    x: Tensor, calls_on: Callable[[Tensor, Tensor], dict[str, Call]]
) -> tuple[dict[str, Call], Call]:
    """The calls for `x` and an output like it, and a call that blanks the output.

    On a GPU each call moves on to another copy of the two, which is not in the cache.
    """
    count = replayed_calls(x.nbytes) if x.is_cuda and x.nbytes < COLD_BYTES else 1
    pairs = [(x.clone() if turn else x, torch.empty_like(x)) for turn in range(count)]
    turns = [calls_on(*pair) for pair in pairs]

    def cycling(name: str) -> Call:
        calls = itertools.cycle([turn[name] for turn in turns])
        return lambda: next(calls)()

    calls = turns[0] if count == 1 else {name: cycling(name) for name in turns[0]}
    return calls, lambda: [out.zero_() for _, out in pairs]


def make_normalizer(width: int) -> sf.Normalizer:
    low = RANDOM.uniform(-3, -1, (HORIZON, width))
    stats = sf.NormStats(per_timestamp_q01=low, per_timestamp_q99=low + RANDOM.uniform(2, 5))
    return sf.Normalizer(stats, "quantile", per_timestamp=True)


def compiled(function: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def tolerance(dtype: str) -> float:
    """Peers that do not fuse the multiply-add can round a bfloat16 the other way."""
    return 1e-5 if dtype == "float32" else 2**-7


def rounds(size: Any) -> int:
    return 3 if size == LARGE or size > 256 else 15


def copy(source: Tensor, out: Tensor) -> Call:
    """The C library's, on the CPU: Torch's own never writes past the cache."""
    if out.is_cuda:
        return lambda: out.copy_(source)
    return lambda: ctypes.memmove(out.data_ptr(), source.data_ptr(), out.nbytes)


def fill(out: Tensor) -> Call:
    return out.zero_ if out.is_cuda else lambda: ctypes.memset(out.data_ptr(), 1, out.nbytes)
