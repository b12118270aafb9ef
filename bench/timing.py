"""Times stepform and its peers on the same work, turn about, after checking that they agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stepform._arrays import to_numpy

Call = Callable[[], Any]


@dataclass
class Case:
    """Every call does the same work and allocates alike. `context` is timed but is no peer."""

    name: str
    ours: Call
    peers: dict[str, Call]
    context: dict[str, Call] = field(default_factory=dict)
    rewind: Call = lambda: None  # Makes the next call of each start from the same input.
    tolerance: float = 1e-5
    rounds: int = 15


def _arrays_in(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for part in result for array in _arrays_in(part)]
    return [to_numpy(result).astype(np.float64)]


def _seconds_per_call(call: Call, calls: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    if device != "cpu":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(case: Case, device: str) -> dict[str, Any]:
    case.rewind()
    expected = _arrays_in(case.ours())
    for name, peer in case.peers.items():
        case.rewind()
        for theirs, ours in zip(_arrays_in(peer()), expected, strict=True):
            np.testing.assert_allclose(theirs, ours, case.tolerance, case.tolerance, err_msg=name)

    calls = {"stepform": case.ours} | case.peers | case.context
    repeats = {}
    for name, call in calls.items():
        once = _seconds_per_call(call, 1, device)
        repeats[name] = 1 if once > 0.02 else int(0.02 / _seconds_per_call(call, 20, device)) + 1
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(case.rounds):
        for name, call in calls.items():
            samples[name].append(_seconds_per_call(call, repeats[name], device))

    microseconds = {name: round(1e6 * statistics.median(s), 3) for name, s in samples.items()}
    fastest = min(case.peers, key=microseconds.__getitem__)
    return {
        "case": case.name,
        "microseconds": microseconds,
        "fastest_peer": fastest,
        "speedup": round(microseconds[fastest] / microseconds["stepform"], 2),
    }
