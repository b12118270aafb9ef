"""Times stepform and its peers on the same work, turn about, after checking that they agree."""

import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

Call = Callable[[], Any]

_CHECKED_VALUES = 1 << 20
_SAMPLE_SECONDS = 0.01
_LONG_SECONDS = 0.1  # A call this long is not slowed by what ran before it.

clock: Callable[[], float] = time.perf_counter  # For work on the CPU.


def cpu_time() -> float:
    """Of this process and its children: a clock for one thread on a busy machine."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass
class Case:
    """Every call does the same work and allocates alike. `context` is a peer only if none is."""

    work: str
    labels: dict[str, Any]  # What tells it from the work's other cases.
    ours: Call
    peers: dict[str, Call]
    context: dict[str, Call] = field(default_factory=dict)
    rewind: Call = lambda: None  # Makes the next call start from the same input, and a blank out.
    tolerance: float = 1e-5
    rounds: int = 15
    replayed_calls: int = 0  # On a GPU, this many calls are also timed as one CUDA graph.
    beside: dict[str, Call] = field(default_factory=dict)  # Other work: never a peer.


def _ends_of(result: Any) -> list[Any]:
    """The first and last values of each array in a result."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for part in result for array in _ends_of(part)]
    flat = result.reshape(-1)
    ends = flat[:_CHECKED_VALUES], flat[-_CHECKED_VALUES:]
    return [
        end.double().numpy(force=True) if torch.is_tensor(end) else np.array(end, np.float64)
        for end in ends
    ]


def _seconds_per_call(call: Call, calls: int, device: str) -> float:
    if device == "cpu":
        began = clock()
        for _ in range(calls):
            call()
        return (clock() - began) / calls
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3 / calls


def _replayer(call: Call, calls: int, device: str) -> Callable[[], float]:
    """A sample is the GPU's time alone, without Python's or the launches'."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()

    def sample() -> float:
        graph.replay()  # Keeps the GPU busy while the host queues the replay that counts.
        return _seconds_per_call(graph.replay, 1, device) / calls

    return sample


def _median_microseconds(samplers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    taken = [[sample() for sample in samplers.values()] for _ in range(rounds)]
    return {
        name: round(1e6 * statistics.median(samples), 3)
        for name, samples in zip(samplers, zip(*taken, strict=True), strict=True)
    }


def _sampler(call: Call, device: str) -> Callable[[], float]:
    """A sample is warm: a short call follows one of its own kind, and not another's."""
    calls = 0  # In a sample, once the first call has shown how long one takes.

    def sample() -> float:
        nonlocal calls
        once = _seconds_per_call(call, 1, device)
        if once >= _LONG_SECONDS and not calls:
            return once
        if not calls:
            warm = _seconds_per_call(call, 5 if once < _SAMPLE_SECONDS else 1, device)
            calls = 1 + int(_SAMPLE_SECONDS / warm)
        return _seconds_per_call(call, calls, device)

    return sample


def measure(case: Case, device: str) -> dict[str, Any]:
    case.rewind()
    expected = _ends_of(case.ours())
    for name, peer in case.peers.items():
        case.rewind()
        for theirs, ours in zip(_ends_of(peer()), expected, strict=True):
            np.testing.assert_allclose(theirs, ours, case.tolerance, case.tolerance, err_msg=name)

    calls = {"stepform": case.ours} | case.context | case.peers | case.beside
    samplers = {name: _sampler(call, device) for name, call in calls.items()}
    microseconds = _median_microseconds(samplers, case.rounds)
    fastest = min(case.peers or case.context, key=microseconds.__getitem__)
    result = {
        "work": case.work,
        **case.labels,
        "microseconds": microseconds,
        "fastest_peer": fastest,
        "speedup": round(microseconds[fastest] / microseconds["stepform"], 2),
    }
    if device != "cpu" and case.replayed_calls:
        samplers = {name: _replayer(c, case.replayed_calls, device) for name, c in calls.items()}
        result["replayed_microseconds"] = _median_microseconds(samplers, case.rounds)
    return result
