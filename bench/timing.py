"""Times stepform and its peers on the same work, turn about, after checking that they agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stepform._interop.arrays import to_numpy

Call = Callable[[], Any]

_CHECKED_VALUES = 1 << 20
_SAMPLE_SECONDS = 0.02


@dataclass
class Case:
    """Every call does the same work and allocates alike. `context` is timed but is no peer."""

    work: str
    labels: dict[str, Any]  # What tells it from the work's other cases.
    ours: Call
    peers: dict[str, Call]
    context: dict[str, Call] = field(default_factory=dict)
    rewind: Call = lambda: None  # Makes the next call start from the same input, and a blank out.
    tolerance: float = 1e-5
    rounds: int = 15


def _ends_of(result: Any) -> list[Any]:
    """The first and last values of each array in a result."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for part in result for array in _ends_of(part)]
    flat = result.reshape(-1)
    ends = flat[:_CHECKED_VALUES], flat[-_CHECKED_VALUES:]
    return [to_numpy(end).astype(np.float64) for end in ends]


def _seconds_per_call(call: Call, calls: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    if device != "cpu":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def _sampler(call: Call, device: str) -> Callable[[], float]:
    """A sample is warm: a short call follows one of its own kind, and not another's."""
    once = _seconds_per_call(call, 1, device)
    calls = 1
    if once < _SAMPLE_SECONDS:
        calls += int(_SAMPLE_SECONDS / _seconds_per_call(call, 5, device))

    def sample() -> float:
        if once < 1:
            _seconds_per_call(call, 1, device)
        return _seconds_per_call(call, calls, device)

    return sample


def measure(case: Case, device: str) -> dict[str, Any]:
    case.rewind()
    expected = _ends_of(case.ours())
    for name, peer in case.peers.items():
        case.rewind()
        for theirs, ours in zip(_ends_of(peer()), expected, strict=True):
            np.testing.assert_allclose(theirs, ours, case.tolerance, case.tolerance, err_msg=name)

    calls = {"stepform": case.ours} | case.context | case.peers
    samplers = {name: _sampler(call, device) for name, call in calls.items()}
    rounds = [[sample() for sample in samplers.values()] for _ in range(case.rounds)]
    microseconds = {
        name: round(1e6 * statistics.median(samples), 3)
        for name, samples in zip(calls, zip(*rounds, strict=True), strict=True)
    }
    fastest = min(case.peers, key=microseconds.__getitem__)
    return {
        "work": case.work,
        **case.labels,
        "microseconds": microseconds,
        "fastest_peer": fastest,
        "speedup": round(microseconds[fastest] / microseconds["stepform"], 2),
    }
