"""The goals that the manual sets the results against, and what limits the main ones."""

import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

RESULTS = Path(__file__).parents[1] / "docs" / "results"
TIMES = "\N{MULTIPLICATION SIGN}"
UNMEASURED = "not measured"

Result = dict[str, Any]


@functools.cache
def load(name: str) -> Any:
    """A file of results, or None."""
    file = RESULTS / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else None


def results_of(device: str) -> list[Result]:
    return list((load(f"peers-{device}") or {}).get("results", ()))


def kernels_named(prefix: str) -> list[Result]:
    return [found for found in load("kernels-cpu") or () if found["name"].startswith(prefix)]


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 4 else 1}f}{TIMES}"


@dataclass(frozen=True)
class Target:
    """A bound on the speed of `timed`, against the fastest of `against`, or else of all the peers.

    It reads as so many times the speed, as a share of the speed, or as so many times the time.
    """

    work: str
    where: dict[str, Any]
    bound: float
    against: tuple[str, ...] = ()
    reads: Literal["speed", "share", "time"] = "speed"
    timed: str = "stepform"
    against_title: str = ""

    def cases(self, device: str = "cpu") -> list[Result]:
        found = results_of(device)
        return [r for r in found if r["work"] == self.work and self.where.items() <= r.items()]

    def speed(self, case: Result, microseconds: float | None = None) -> float:
        """Of what was timed, or of something that takes `microseconds`."""
        taken = case["microseconds"]
        others = min(taken[name] for name in self.against or [case["fastest_peer"]])
        return float(others / (microseconds or taken[self.timed]))

    def text(self, speeds: Iterable[float]) -> str:
        figures = sorted(1 / speed if self.reads == "time" else speed for speed in speeds)
        ends = [
            f"{f:.0%}" if self.reads == "share" else times(f) for f in figures[:1] + figures[-1:]
        ]
        return " to ".join(dict.fromkeys(ends)) or UNMEASURED

    def goal(self) -> str:
        other = self.against_title or " or ".join(self.against) or "peer"
        if self.reads == "share":
            return f"{self.bound:.0%} of {other}"
        return f"{'≤' if self.reads == 'time' else ''}{self.bound:g}{TIMES} {other}"

    def misses(self, device: str = "cpu") -> int:
        least = 1 / self.bound if self.reads == "time" else self.bound
        return sum(self.speed(case) < least for case in self.cases(device))

    def outcome(self, device: str = "cpu") -> str:
        cases, missed = self.cases(device), self.misses(device)
        text = self.text(map(self.speed, cases))
        if not missed:
            return f"{text}, met" if cases else text
        return f"{text}, **missed**" + (f" in {missed}/{len(cases)}" if missed < len(cases) else "")


def speed(work: str, least: float, *against: str, **where: Any) -> Target:
    return Target(work, where, least, against)


def share(work: str, least: float, against: str, **where: Any) -> Target:
    return Target(work, where, least, (against,), "share")


def time(work: str, most: float, against: str, **where: Any) -> Target:
    return Target(work, where, most, (against,), "time")


# The figure that a target would have if only some of its work were done.
Floor = Callable[[Target], str]


def timed_alone(call: str) -> Floor:
    def floor(target: Target) -> str:
        speeds = (target.speed(case, case["microseconds"][call]) for case in target.cases())
        return f"{target.text(speeds)}: {call}"

    return floor


def sums_after(call: str | None = None, **where: Any) -> Floor:
    """The moments of a case's `values`, at the rate of floors.cpp."""

    def floor(target: Target) -> str:
        speeds = (
            target.speed(case, case["microseconds"].get(call, 0) + 1e6 * case["values"] / rate)
            for case in target.cases()
            if where.items() <= case.items()
            for rate in (found["items_per_second"] for found in kernels_named("floor/statistics"))
        )
        return f"{target.text(speeds)}: {f'{call}, and ' if call else ''}the sums"

    return floor


def one_cell(target: Target) -> str:
    found = kernels_named(f"floor/affine/{target.where['dtype']}")
    return f"{target.text(width['of_copy'] for width in found)}: no table"


def _row_copies(stride: int) -> list[float]:
    """The microseconds in which floors.cpp copies a batch's rows, if that was measured."""
    return [1e6 / run["items_per_second"] for run in kernels_named(f"floor/chunks/stride:{stride}")]


def rows_alone(target: Target) -> str:
    speeds = (target.speed(case, taken) for case in target.cases() for taken in _row_copies(1))
    return f"{target.text(speeds)}: the rows"


def rows_at_both_strides(target: Target) -> str:
    speeds = (plain / strided for plain in _row_copies(1) for strided in _row_copies(2))
    return f"{target.text(speeds)}: the rows, at both strides"


@dataclass(frozen=True)
class Goal:
    """`limit` says where the time goes, and is shown if the goal is missed."""

    title: str
    target: Target
    limit: str = ""
    floor: Floor | None = None


def _statistics_of(data: str) -> Goal:
    has_avx512 = (load("peers-cpu") or {}).get("isa") == "avx512"
    return Goal(
        f"Statistics of {data}",
        speed("robot statistics", 18 if has_avx512 else 12, "NumPy sort", "Polars", data=data),
        "Most is the loop that subtracts, sums in float64 and filters.",
        sums_after(),
    )


LARGE = "1 GiB"
MAIN = [
    _statistics_of("a random walk"),
    _statistics_of("a real robot"),
    Goal(
        "`stepform stats`, whole process",
        speed("stepform stats", 15, "pyarrow and NumPy"),
        "The statistics' loop and pyarrow's decoding, then page faults and imports.",
        sums_after("decoding"),
    ),
    Goal(
        "Five quantiles",
        time("five quantiles", 2, "two quantiles"),
        "Most values lie outside the widest gap between quantiles, and take a second filter.",
        timed_alone("the median alone"),
    ),
    Goal(
        "Streamed",
        time("streamed", 1.5, "held"),
        "A sample is decoded first, and intervals narrow during the pass.",
    ),
    Goal(
        "`starts`, without delta",
        time("starts without delta", 2, "plain chunks"),
        "Rows near a run's ends count at only some steps. Short runs are swept step by step.",
        sums_after(run=6),
    ),
    Goal(
        "Ray, once started",
        time("Ray", 1.3, "streaming"),
        "Each shard unpacks, packs and merges a summary, and Ray shares the cores.",
    ),
    Goal(
        "1,000 small Parquet files",
        share("reading", 0.85, "bare decode", files=1000),
        "Files are also listed and checked, and their values kept.",
        timed_alone("pyarrow and NumPy"),
    ),
    Goal(
        "HDF5, as ALOHA",
        share("HDF5, as ALOHA", 0.85, "bare decode"),
        "h5py's calls, which also find each file's layout.",
        timed_alone("h5py and NumPy"),
    ),
    Goal(
        "Flat HDF5",
        share("HDF5, as D4RL, uncompressed", 0.85, "bare decode"),
        "h5py's whole work is one copy. stepform also checks the values.",
        timed_alone("h5py and NumPy"),
    ),
    Goal(
        "`decode_actions`, one chunk",
        speed("decode_actions, one chunk", 2, "NumPy"),
        "The call, and making its result.",
        timed_alone("an empty result"),
    ),
    Goal(
        "`decode_actions`, one tensor",
        speed("decode_actions, one tensor", 1.5, "Torch"),
        "Reading and making tensors without linking Torch.",
        timed_alone("an empty result"),
    ),
    Goal(
        "`hold_last`, one small tensor",
        speed("hold_last", 1, "index_select", size=1),
        "Reading tensors without linking Torch.",
        timed_alone("fill"),
    ),
    Goal(
        "`normalize`, 256 chunks, float32",
        share("normalize by width", 0.85, "copy", chunks=256, dtype="float32"),
        "Narrow chunks stay in the cache, where arithmetic and the table's loads show.",
        one_cell,
    ),
    Goal(
        "`normalize`, 256 chunks, bfloat16",
        share("normalize by width", 0.85, "copy", chunks=256, dtype="bfloat16"),
        "Widening and rounding: a vector takes fourteen operations, and in float32 two.",
        one_cell,
    ),
    Goal(
        "`Chunker`, 256 chunks",
        speed("Chunker", 3, "torch.compile", size=256, width=32),
        "Most is moving the rows. Then come the arithmetic, and each chunk's episode and state.",
        rows_alone,
    ),
    Goal(
        "`Chunker`, stride 2",
        time("Chunker with stride 2", 1.3, "plain chunks", width=32),
        "Waiting for rows, which lie across twice as much memory.",
        rows_at_both_strides,
    ),
    Goal(
        "`normalize`, 1 GiB",
        share("normalize by width", 0.9, "copy", chunks=LARGE),
        "Waiting for memory.",
    ),
    Goal(
        "Poses, 256 chunks",
        speed("poses", 100, "SciPy"),
        "The rotations, turning rows into columns and back, and waiting for rows.",
        timed_alone("copy"),
    ),
    Goal("Statistics, ten times the frames", time("ten times the frames", 12, "a tenth")),
    Goal(
        "`stepform inspect`",
        Target("stepform stats", {}, 2, ("stepform",), "time", "stepform inspect", "`stats`"),
    ),
]

LOADER = {
    "Eight sources": time("ChunkLoader over 8 sources", 1.5, "one source"),
    "From a warm cache": time("ChunkLoader from a cache", 1.1, "memory"),
}


def _on_both(target: Target) -> tuple[Target, Target]:
    return target, target


# The other goals, on the CPU and on an H100.
OTHERS: dict[str, tuple[Target | None, Target | None]] = {
    **{
        f"`{work}`, 1 GiB, {dtype}": (
            share(work, on_cpu, baseline, size=LARGE, dtype=dtype),
            share(work, on_gpu, baseline, size=LARGE, dtype=dtype),
        )
        for work, baseline, dtype, on_cpu, on_gpu in (
            ("normalize", "copy", "float32", 0.9, 0.95),
            ("normalize", "copy", "bfloat16", 0.8, 0.95),
            ("hold_last", "fill", "float32", 0.8, 0.9),
            ("hold_last", "fill", "bfloat16", 0.8, 0.9),
        )
    },
    "`normalize`, 1 GiB, against Torch and NumPy": _on_both(speed("normalize", 1, size=LARGE)),
    "`normalize`, 256 chunks, float32 tensors": (
        share("normalize", 0.85, "copy", size=256, dtype="float32"),
        speed("normalize", 2, size=256, dtype="float32", width=32),
    ),
    "`normalize`, one small tensor": (speed("normalize", 1, size=1), None),
    "`Chunker`, one chunk": (speed("Chunker", 1, size=1), None),
    "`Chunker`, 256 chunks": (
        speed("Chunker", 2.5, "torch.compile", size=256),
        speed("Chunker", 2, size=256),
    ),
    "The same, widths 1 and 64": (speed("Chunker by width", 2.5, "torch.compile"), None),
    "`Chunker`, 65,536 chunks": (None, share("Chunker", 0.85, "copy", size=65536, dtype="float32")),
    **{
        f"{title} with {option}": _on_both(time(f"{work} with {option}", 1.3, "plain chunks"))
        for title, work in (("`Chunker`", "Chunker"), ("Poses", "poses"))
        for option in ("stride 2", "three state steps")
    },
    "Poses, 256 chunks": (speed("poses", 3, "torch.compile", chunks=256), None),
    "Poses, 65,536 chunks": (None, share("poses", 0.8, "copy", chunks=65536)),
    "`ChunkLoader` over 8 sources": _on_both(LOADER["Eight sources"]),
    "Statistics of noise": (speed("statistics", 12), speed("statistics", 50)),
    "The same at width 32": (None, speed("statistics", 50, "torch.sort", width=32)),
    **{
        work[0].upper() + work[1:]: (time(work, most, against), None)
        for work, most, against in (
            ("statistics without delta", 3, "horizon 1"),
            ("stride 2 with delta", 1.3, "plain chunks"),
            ("stride 2 without delta", 1.3, "plain chunks"),
            ("starts with delta", 1.3, "plain chunks"),
            ("mixed statistics with delta", 1.3, "unweighted"),
            ("mixed statistics without delta", 1.3, "unweighted"),
            ("pose statistics", 2.5, "plain deltas"),
            ("hard columns", 2, "noise"),
            ("ten times the frames, streamed", 12, "a tenth"),
        )
    },
    "Statistics on two threads": (speed("statistics on two threads", 1.7, "one thread"), None),
    **{
        f"Parquet to device, {files:,} files": (
            None if files == 1000 else share("reading", 0.9, "bare decode", files=files),
            share("reading", 0.9, "bare decode", files=files),
        )
        for files in (3, 200, 1000)
    },
    **{
        work: (share(work, 0.85, "bare decode"), None)
        for work in (
            "HDF5, as robomimic",
            "HDF5, as D4RL, with gzip",
            "Zarr, a folder",
            "Zarr, a zip",
        )
    },
    "RLDS": (share("RLDS", 0.8, "reading the files"), None),
    "FAST, encoding 256 chunks": (speed("FAST encode", 10), None),
    "FAST, decoding them": (speed("FAST decode", 5), None),
}

# The comparisons that the README may quote.
HEADLINES = {
    "Exact statistics of chunks, in memory": ("the fastest peer", speed("robot statistics", 1)),
    "The same": ("NumPy's sort, or Polars", speed("robot statistics", 1, "NumPy sort", "Polars")),
    "`stepform stats`, the whole process": ("a tuned NumPy script", speed("stepform stats", 1)),
    "Cutting 256 chunks": ("`torch.compile`", speed("Chunker", 1, "torch.compile", size=256)),
    "Normalizing 1 GiB of float32": ("a copy", speed("normalize by width", 1, chunks=LARGE)),
}
