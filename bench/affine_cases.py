"""Per-timestamp quantile normalization. Peers get their tables precomputed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sweep
from timing import Call, Case


def _with_numpy(x: Any, table: Any, out: Any) -> Call:
    centre, scale, offset = table

    def whole() -> Any:
        y = np.subtract(x, centre, out=out)
        y *= scale
        y += offset
        return y

    def in_blocks() -> Any:
        for first in range(0, len(x), 64):  # The second and third passes then stay in the cache.
            y = np.subtract(x[first : first + 64], centre, out=out[first : first + 64])
            y *= scale
            y += offset
        return out

    return whole if out is None or len(x) <= 256 else in_blocks


def into_out(device: str, point: dict[str, Any]) -> Case:
    normalizer = sweep.make_normalizer(point["width"])
    x = sweep.random_chunks(device, sweep.HORIZON, **point)
    table = normalizer.table(point["width"])
    centre, scale, offset = torch.tensor(table).to(device)
    fused = sweep.compiled(lambda x, out: out.copy_((x - centre) * scale + offset))

    def calls_on(x: Tensor, out: Tensor) -> dict[str, Call]:
        wide = out if x.dtype == torch.float32 else torch.empty_like(x, dtype=torch.float32)
        calls: dict[str, Call] = {
            "stepform": lambda: normalizer.normalize(x, out),
            "copy": sweep.copy(x, out),
            "Torch": lambda: torch.addcmul(offset, torch.sub(x, centre, out=wide), scale, out=out),
        }
        if sweep.is_worth_compiling(device, point["size"]):
            calls["torch.compile"] = lambda: fused(x, out)
        if device == "cpu" and x.dtype == torch.float32:
            calls["NumPy"] = _with_numpy(x.numpy(), table, out.numpy())
        return calls

    peers, blank = sweep.in_turns(x, calls_on)
    ours, copy = peers.pop("stepform"), peers.pop("copy")
    return Case(
        "normalize",
        point,
        ours,
        peers,
        {"copy": copy},
        blank,
        sweep.tolerance(point["dtype"]),
        sweep.rounds(point["size"]),
        sweep.replayed_calls(x.nbytes),
    )


def one_array() -> Case:
    normalizer = sweep.make_normalizer(32)
    x = sweep.RANDOM.standard_normal((sweep.HORIZON, 32), np.float32)
    peers = {"NumPy": _with_numpy(x, normalizer.table(32), None)}
    return Case("one NumPy chunk", {}, lambda: normalizer.normalize(x), peers, {"copy": x.copy})


def cases(device: str, quick: bool) -> Iterator[Case]:
    sizes = (1, 256, sweep.LARGE) if device == "cpu" else (1, 256, 16384, sweep.LARGE)
    for point in sweep.points(device, sizes, quick):
        yield into_out(device, point)
    if device == "cpu":
        yield one_array()
