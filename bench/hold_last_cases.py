"""Hold-last on `[size, 100, width]`, with a window of 10. Peers get their indices precomputed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import stepform as sf
import sweep
from timing import Call, Case

STEPS, WINDOW = 100, 10


def into_out(device: str, point: dict[str, Any]) -> Case:
    x = sweep.random_chunks(device, STEPS, **point)
    rows = torch.arange(STEPS, device=device) // WINDOW * WINDOW
    fused = sweep.compiled(lambda firsts, blocks: blocks.copy_(firsts))

    def calls_on(x: Tensor, out: Tensor) -> dict[str, Call]:
        blocks, firsts = out.unflatten(1, (-1, WINDOW)), x[:, ::WINDOW, None]
        calls: dict[str, Call] = {
            "stepform": lambda: sf.hold_last(x, WINDOW, out=out),
            "fill": sweep.fill(out),
            "Torch": lambda: blocks.copy_(firsts),
            "index_select": lambda: torch.index_select(x, 1, rows, out=out),
        }
        if sweep.is_worth_compiling(device, point["size"]):
            calls["torch.compile"] = lambda: fused(firsts, blocks)
        if device == "cpu" and point["size"] != 1:  # There, making these views is most of the work.
            source, target = (tensor.view(torch.uint8).numpy() for tensor in (x, out))
            index = rows.numpy()

            def with_numpy() -> Tensor:
                source.take(index, 1, target, "clip")  # The default mode goes through a buffer.
                return out

            calls["NumPy"] = with_numpy
        return calls

    peers, blank = sweep.in_turns(x, calls_on)
    ours, fill = peers.pop("stepform"), peers.pop("fill")
    return Case(
        "hold_last",
        point,
        ours,
        peers,
        {"fill": fill},
        blank,
        rounds=sweep.rounds(point["size"]),
        replayed_calls=sweep.replayed_calls(x.nbytes),
    )


def one_array() -> Case:
    x = sweep.RANDOM.integers(2, size=(101, 10)).astype(np.float32)
    rows = np.arange(101) // WINDOW * WINDOW
    peers: dict[str, Call] = {"NumPy": lambda: x.take(rows, axis=0)}
    return Case("hold_last on NumPy buttons", {}, lambda: sf.hold_last(x, WINDOW), peers)


def cases(device: str, quick: bool) -> Iterator[Case]:
    for point in sweep.points(device, (1, 256, sweep.LARGE), quick):
        yield into_out(device, point)
    if device == "cpu":
        yield one_array()
