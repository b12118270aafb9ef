"""Draw the README's chart, and fill the manual's tables, from docs/results."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs" / "results"

Result = dict[str, Any]


@dataclass(frozen=True)
class Target:
    """At least `least` times the speed of `against`, which is by default the fastest peer."""

    work: str
    where: dict[str, Any]
    least: float
    against: str | None = None

    def cases(self, results: list[Result]) -> list[Result]:
        return [r for r in results if r["work"] == self.work and self.where.items() <= r.items()]

    def ratios(self, results: list[Result]) -> list[float]:
        return [
            r["microseconds"][self.against or r["fastest_peer"]] / r["microseconds"]["stepform"]
            for r in self.cases(results)
        ]

    def text(self, ratio: float) -> str:
        is_peer = self.against not in ("copy", "fill", "bare decode", *SIMPLER_JOBS)
        return times(ratio) if is_peer else f"{ratio:.0%}"

    def goal(self) -> str:
        least = self.text(self.least) if self.least < 1 else f"{self.least}{TIMES}"
        return f"{least} of {self.against}" if "%" in least else f"{least} {self.against or 'peer'}"

    def outcome(self, results: list[Result]) -> str:
        if not (ratios := self.ratios(results)):
            return "not measured"
        span = " to ".join(dict.fromkeys(self.text(end(ratios)) for end in (min, max)))
        span += mark(*self.cases(results))
        missed = sum(ratio < self.least for ratio in ratios)
        if missed in (0, len(ratios)):
            return f"{span}, {'**missed**' if missed else 'met'}"
        return f"{span}, **missed** in {missed} of {len(ratios)}"


TIMES = "\N{MULTIPLICATION SIGN}"
SIMPLER_JOBS = (
    "plain deltas",
    "horizon 1",
    "two quantiles",
    "unweighted",
    "plain chunks",
    "one source",
)
ROBOT_LIKE = ("a random walk", "a real robot")
LARGE, BATCH = {"size": "1 GiB"}, {"size": 256}
F32, BF16 = {"dtype": "float32"}, {"dtype": "bfloat16"}
# Each row's targets on the CPU and on an H100.
TARGETS: dict[str, tuple[Target | None, Target | None]] = {
    f"normalize, 1 GiB, {dtype['dtype']}": (
        Target("normalize", LARGE | dtype, 0.9 if dtype is F32 else 0.8, "copy"),
        Target("normalize", LARGE | dtype, 0.95, "copy"),
    )
    for dtype in (F32, BF16)
} | {
    "The same, against Torch and NumPy": (
        Target("normalize", LARGE, 1),
        Target("normalize", LARGE, 1),
    ),
    "normalize, 1 GiB, float32, widths 1 to 64": (
        Target("normalize by width", {"chunks": "1 GiB"}, 0.9, "copy"),
        None,
    ),
    "normalize `[256, 50, W]`, float32 arrays, widths 1 to 64": (
        Target("normalize by width", {"chunks": 256}, 0.85, "copy"),
        None,
    ),
    "normalize `[256, 50, W]`, float32 tensors": (
        Target("normalize", BATCH | F32, 0.85, "copy"),
        Target("normalize", BATCH | F32 | {"width": 32}, 2),
    ),
    "The same, bfloat16": (Target("normalize", BATCH | BF16, 0.85, "copy"), None),
    **{
        f"One small tensor, `{work}`": (Target(work, {"size": 1}, 1), None)
        for work in ("normalize", "hold_last", "Chunker")
    },
    **{
        f"`hold_last`, 1 GiB, {dtype['dtype']}": (
            Target("hold_last", LARGE | dtype, 0.8, "fill"),
            Target("hold_last", LARGE | dtype, 0.9, "fill"),
        )
        for dtype in (F32, BF16)
    },
    "`Chunker`, 256 chunks": (
        Target("Chunker", BATCH, 2.5, "torch.compile"),
        Target("Chunker", BATCH, 2),
    ),
    "The same, width 32": (Target("Chunker", BATCH | {"width": 32}, 3, "torch.compile"), None),
    "The same, widths 1, 33 and 64": (Target("Chunker by width", {}, 2.5, "torch.compile"), None),
    **{
        f"{title} with {option}": (Target(f"{work} with {option}", {}, 1 / 1.3, "plain chunks"),)
        * 2
        for title, work in (("`Chunker`", "Chunker"), ("Poses", "poses"))
        for option in ("stride 2", "three state steps")
    },
    "`Chunker`, 65,536 chunks": (None, Target("Chunker", F32 | {"size": 65536}, 0.85, "copy")),
    "Statistics without delta": (Target("statistics without delta", {}, 1 / 3, "horizon 1"), None),
    **{
        f"Five quantiles of {data}": (Target(work, {}, 0.5, "two quantiles"), None)
        for data, work in (
            ("noise", "statistics with five quantiles"),
            *((data, f"five quantiles of {data}") for data in ROBOT_LIKE),
        )
    },
    **{
        f"No delta, starts in runs of {run}": (
            Target(f"statistics without delta, starts in runs of {run}", {}, 0.5, "plain chunks"),
            None,
        )
        for run in (6, 150)
    },
    **{
        f"A mixture's statistics, {name}": (
            Target(f"mixed statistics {name}", {}, 1 / 1.3, "unweighted"),
            None,
        )
        for name in ("with delta", "without delta")
    },
    **{
        f"Statistics {work}": (Target(f"statistics {work}", {}, 1 / 1.3, "plain chunks"), None)
        for work in (
            "with delta, stride 2",
            "without delta, stride 2",
            "with delta, starts in runs of 6",
        )
    },
    "`ChunkLoader` over 8 sources": (
        Target("ChunkLoader over 8 sources", {}, 1 / 1.5, "one source"),
    )
    * 2,
    "Poses, 256 chunks": (Target("poses", {"chunks": 256}, 25, "SciPy"), None),
    "The same, compiled": (Target("poses", {"chunks": 256}, 3, "torch.compile"), None),
    "Poses, 65,536 chunks": (None, Target("poses", {"chunks": 65536}, 0.8, "copy")),
    "Statistics of poses": (Target("pose statistics", {}, 0.4, "plain deltas"), None),
    **{
        f"Statistics of {data}, {peer}": (Target(f"statistics of {data}", {}, 12, peer), None)
        for data in ROBOT_LIKE
        for peer in ("NumPy sort", "Polars")
    },
    "Statistics of noise": (Target("statistics", {}, 12), Target("statistics", {}, 50)),
    "The same at width 32, against `torch.sort`": (
        None,
        Target("statistics", {"width": 32}, 50, "torch.sort"),
    ),
    **{
        f"Parquet to device, {files:,} files": (
            Target("reading", {"files": files}, 0.85 if files == 1000 else 0.9, "bare decode"),
            Target("reading", {"files": files}, 0.9, "bare decode"),
        )
        for files in (3, 200, 1000)
    },
    **{
        work: (Target(work, {}, 0.85, "bare decode"), None)
        for work in (
            "HDF5, as ALOHA",
            "HDF5, as robomimic",
            "HDF5, as D4RL, with gzip",
            "HDF5, as D4RL, uncompressed",
            "Zarr, a folder",
            "Zarr, a zip",
        )
    },
    "RLDS": (Target("RLDS", {}, 0.8, "reading the files"), None),
    "`decode_actions`, one NumPy chunk": (Target("decode_actions, one chunk", {}, 2), None),
    "`decode_actions`, one tensor": (Target("decode_actions, one tensor", {}, 1.5), None),
    "FAST, encoding 256 chunks": (Target("FAST encode", {}, 10), None),
    "FAST, decoding them": (Target("FAST decode", {}, 5), None),
    "`stepform stats`, the whole process": (Target("stepform stats", {}, 15), None),
    "`stepform inspect`, against `stats`": (Target("stepform inspect", {}, 0.5), None),
}
# Each row of `scaling.py --streaming`: its title, the most that its figure should be, and its unit.
STREAMING = {
    "streamed": ("Streamed (`--memory` a third of the data), against held", 1.5, TIMES),
    "default row groups": ("One file with default row groups, ten times the frames", 12, TIMES),
    "shuffled": ("The same, with shuffled rows", 12, TIMES),
    "interleaved": ("Peak memory: 64 interleaved episodes, 5M frames, `--memory 10MB`", 510, " MB"),
    "ray": ("Ray, less its start-up, against streaming on the same cores", 1.3, TIMES),
}
CHARTED: dict[str, tuple[str, dict[str, Any]]] = {
    "ChunkLoader, an epoch": ("ChunkLoader, 200,000 chunks", {}),
    "Exact statistics of a random walk": ("statistics of a random walk", {}),
    "stepform stats, 3.8M frames, whole process": ("stepform stats", {}),
    "Chunker, 256 chunks": ("Chunker", BATCH | F32 | {"width": 32}),
    "normalize, one NumPy chunk": ("one NumPy chunk", {}),
    "normalize, 256 chunks": ("normalize", BATCH | F32 | {"width": 32}),
    "normalize, 1 GiB": ("normalize", LARGE | F32 | {"width": 32}),
    "hold_last, 1 GiB": ("hold_last", LARGE | F32 | {"width": 32}),
    "hold_last, one small tensor": ("hold_last", F32 | {"size": 1, "width": 32}),
    "Parquet to episodes, 3 large files": ("reading", {"files": 3}),
    "Parquet to episodes, 1,000 small files": ("reading", {"files": 1000}),
}


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1.2 else 1}f}{TIMES}"


def mark(*results: Result) -> str:
    """For cases that are from a later run than the others."""
    return "\N{DAGGER}" if any("updated" in result for result in results) else ""


def duration(microseconds: float) -> str:
    power = (microseconds >= 1e3) + (microseconds >= 1e6)
    return f"{microseconds / 1000**power:.3g} {('µs', 'ms', 's')[power]}"


def load(device: str) -> dict[str, Any]:
    file = RESULTS / f"peers-{device}.json"
    return dict(json.loads(file.read_text())) if file.exists() else {"results": []}


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def targets_table() -> str:
    results = [load(device)["results"] for device in ("cpu", "cuda")]
    rows = []
    for title, targets in TARGETS.items():
        rows.append([title])
        for target, found in zip(targets, results, strict=True):
            rows[-1] += [target.goal(), target.outcome(found)] if target else ["", ""]
    header = ["Work", "CPU goal", "CPU", "H100 goal", "H100"][: 5 if results[1] else 4]
    return table(header, [row[: len(header)] for row in rows])


def sweep_table(device: str) -> str:
    cells: dict[tuple[str, ...], dict[int, str]] = {}
    for result in load(device)["results"]:
        if "size" in result:
            ratio = times(result["speedup"]) + mark(result)
            cell = ratio if result["speedup"] >= 1 else f"**{ratio}** ({result['fastest_peer']})"
            row = result["work"], str(result["size"]), result["dtype"]
            cells.setdefault(row, {})[result["width"]] = cell
    if not cells:
        return "Not measured."
    widths = next(iter(cells.values()))
    rows = [[*row, *by_width.values()] for row, by_width in cells.items()]
    return table(["Work", "Chunks", "dtype", *(f"Width {width}" for width in widths)], rows)


def others_table() -> str:
    rows = []
    for result in load("cpu")["results"]:
        if "size" not in result and not result["work"].endswith("by width"):
            labels = [
                f"{key} {result[key]:,}"
                for key in ("width", "files", "chunks", "sources", "smallest")
                if key in result
            ]
            ours, *others = result["microseconds"].items()
            against = "; ".join(f"{name} {duration(time)}" for name, time in others)
            title = ", ".join([result["work"], *labels]) + mark(result)
            rows.append([title, duration(ours[1]), times(result["speedup"]), against])
    return table(["Work", "stepform", "Speed-up", "Others"], rows)


def statistics_table() -> str:
    peers, rows = ("NumPy partition", "NumPy sort", "Polars"), []
    sizes = (f"100,000 {TIMES} 32", f"35,965 {TIMES} 26, in 100 episodes")
    for data, size in zip(ROBOT_LIKE, sizes, strict=True):
        for result in Target(f"statistics of {data}", {}, 0).cases(load("cpu")["results"]):
            ours, *others = (result["microseconds"][name] for name in ("stepform", *peers))
            ratios = [times(other / ours) for other in others]
            rows.append([data.capitalize() + mark(result), size, duration(ours), *ratios])
    return table(["Data", "Frames and width", "stepform", *(f"Against {p}" for p in peers)], rows)


def streaming_table() -> str:
    file = RESULTS / "streaming.json"
    found = json.loads(file.read_text()) if file.exists() else {}
    rows = []
    for row, (title, most, unit) in STREAMING.items():
        outcome = "not measured"
        if row in found:
            figure = found[row]["figure"]
            outcome = f"{figure:.3g}{unit}, {'met' if figure <= most else '**missed**'}"
        rows.append([title, f"{most}{unit}", outcome])
    return table(["Work", "At most", "Measured"], rows)


def draw_chart() -> None:
    import matplotlib
    from matplotlib.figure import Figure

    reports = [found for found in map(load, ("cpu", "cuda")) if found["results"]]
    figure = Figure(figsize=(8, 3.9 * len(reports)), layout="constrained")
    for found, axes in zip(reports, figure.subplots(len(reports), squeeze=False).flat, strict=True):
        bars = [
            (title, r)
            for title, (work, where) in CHARTED.items()
            for r in found["results"]
            if r["work"] == work and where.items() <= r.items()
        ]
        for place, (_, result) in enumerate(bars):
            ratio = result["speedup"]
            axes.barh(place, ratio - 1, 0.7, left=1, color="#2a6fb0" if ratio >= 1 else "#c4572e")
            label = f" {times(ratio)}{mark(result)}  vs {result['fastest_peer']}"
            axes.text(max(ratio, 1), place, label, va="center", fontsize=9)
        axes.set(xscale="log", xlim=(0.1, 3000), ylim=(len(bars) - 0.5, -0.5))
        axes.set_yticks(range(len(bars)), [title for title, _ in bars])
        axes.set_xticks([0.1, 1, 10, 100], [f"{tick}{TIMES}" for tick in (0.1, 1, 10, 100)])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        machine = found["gpu"] or f"{found['cpu']}, {found['threads']} thread"
        axes.set_title(f"Speed against the fastest peer ({machine})", fontsize=11)
    with matplotlib.rc_context({"svg.hashsalt": "stepform"}):
        figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


TABLES: dict[str, Callable[[], str]] = {
    "targets": targets_table,
    "statistics": statistics_table,
    "cpu sweep": lambda: sweep_table("cpu"),
    "cuda sweep": lambda: sweep_table("cuda"),
    "others": others_table,
    "streaming": streaming_table,
}


def filled(page: str) -> str:
    return re.sub(
        r"(<!-- ([\w ]+) -->\n).*?(<!-- end -->)",
        lambda marks: f"{marks[1]}\n{TABLES[marks[2]]()}\n\n{marks[3]}",
        page,
        flags=re.DOTALL,
    )


def main() -> None:
    for page in (ROOT / "docs" / "performance.md", RESULTS / "cases.md"):
        page.write_text(filled(page.read_text()))
    draw_chart()


if __name__ == "__main__":
    main()
