"""Draw the README's chart, and fill the manual's tables, from docs/results."""

import re
from collections.abc import Callable, Iterable

import goals
from goals import LARGE, RESULTS, TIMES, UNMEASURED, Result, load, results_of, speed, times

DOCS = RESULTS.parent
PAGES = (DOCS.parent / "README.md", DOCS / "performance.md", RESULTS / "cases.md")

F32 = {"dtype": "float32", "width": 32}
CHARTED = {
    "ChunkLoader, an epoch": speed("ChunkLoader, 200,000 chunks", 1),
    "Exact statistics of a random walk": speed("robot statistics", 1, data="a random walk"),
    "stepform stats, 3.8M frames, whole process": speed("stepform stats", 1),
    "Chunker, 256 chunks": goals.Target("Chunker", F32 | {"size": 256}, 1),
    "normalize, one NumPy chunk": speed("one NumPy chunk", 1),
    "normalize, 256 chunks": goals.Target("normalize", F32 | {"size": 256}, 1),
    "normalize, 1 GiB": goals.Target("normalize", F32 | {"size": LARGE}, 1),
    "hold_last, 1 GiB": goals.Target("hold_last", F32 | {"size": LARGE}, 1),
    "hold_last, one small tensor": goals.Target("hold_last", F32 | {"size": 1}, 1),
    "Parquet to episodes, 3 large files": speed("reading", 1, files=3),
    "Parquet to episodes, 1,000 small files": speed("reading", 1, files=1000),
}
SERVING = {
    "encode_state": "`Codec::encode_state`",
    "decode_actions": "`Codec::decode_actions`",
    "observe_and_push": "`observe` and `push`",
    "command_replace": "`command`, `replace`",
    "command_blend": "`command`, `blend`",
    "command_ensemble": "`command`, `ensemble` of 50",
}
# A result's other keys tell it from its work's other cases.
NOT_LABELS = ("group", "work", "values", "microseconds", "fastest_peer", "speedup")


def duration(microseconds: float) -> str:
    power = (microseconds >= 999.5) + (microseconds >= 999.5e3)
    return f"{microseconds / 1000**power:.3g} {('µs', 'ms', 's')[power]}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    if len(lines) == 1:
        return f"{UNMEASURED.capitalize()}."
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def machine() -> str:
    if not (run := load("peers-cpu")):
        return "`make bench` has not been run."
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items() if number)
    isa = run["isa"].upper().replace("512", "-512")
    return f"The figures are from {run['cores']} cores of an {run['cpu']}, with {isa}:\n{versions}."


def headlines_table() -> str:
    rows = (
        [title, against[0].upper() + against[1:], target.text(map(target.speed, target.cases()))]
        for title, (against, target) in goals.HEADLINES.items()
    )
    return table(["Work", "Against", "Speed"], rows)


def goals_table(targets: dict[str, goals.Target]) -> str:
    rows = ([title, target.goal(), target.outcome()] for title, target in targets.items())
    return table(["Work", "Goal", "Measured"], rows)


def misses_table() -> str:
    rows = (
        [goal.title, goal.limit, goal.floor(goal.target) if goal.floor else ""]
        for goal in goals.MAIN
        if goal.limit and goal.target.misses()
    )
    return table(["Work", "Where the time goes", "Floor"], rows)


def statistics_table() -> str:
    peers, rows = ["NumPy partition", "NumPy sort", "Polars"], []
    for case in speed("robot statistics", 1).cases():
        ours, *others = (case["microseconds"][name] for name in ("stepform", *peers))
        rows.append([case["data"].capitalize(), duration(ours), *(times(t / ours) for t in others)])
    return table(["Data", "stepform", *peers], rows)


def serving_table() -> str:
    rows = []
    for name, title in SERVING.items():
        if found := goals.kernels_named(f"serving/{name}/"):
            cells = (f"{r['median_ns'] / 1e3:.2f}, {r['p999_ns'] / 1e3:.2f}" for r in found)
            rows.append([title, *cells])
    return table(["Call", "Plain", "With a pose"], rows)


def other_goals_table() -> str:
    header = ["Work", "CPU goal", "CPU", "H100 goal", "H100"][: 5 if results_of("cuda") else 4]
    rows = []
    for title, targets in goals.OTHERS.items():
        row = [title]
        for target, device in zip(targets, ("cpu", "cuda"), strict=True):
            row += [target.goal(), target.outcome(device)] if target else ["", ""]
        rows.append(row[: len(header)])
    return table(header, rows)


def sweep_table(device: str) -> str:
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for result in (result for result in results_of(device) if "size" in result):
        ratio = times(result["speedup"])
        cell = ratio if result["speedup"] >= 1 else f"**{ratio}** ({result['fastest_peer']})"
        column = f"{result['dtype']}, width {result['width']}"
        cells.setdefault((result["work"], str(result["size"])), {})[column] = cell
    columns = [*dict.fromkeys(column for row in cells.values() for column in row)]
    rows = ([*key, *(row.get(column, "") for column in columns)] for key, row in cells.items())
    return table(["Work", "Chunks", *columns], rows)


def _row_of(result: Result) -> list[str]:
    labels = (f"{key} {value}" for key, value in result.items() if key not in NOT_LABELS)
    (_, ours), *others = result["microseconds"].items()
    against = "; ".join(f"{name} {duration(time)}" for name, time in others)
    return [", ".join([result["work"], *labels]), duration(ours), against]


def others_table() -> str:
    shown = (r for r in results_of("cpu") if "size" not in r and r["work"] != "normalize by width")
    return table(["Work", "stepform", "Others"], map(_row_of, shown))


def memory_table() -> str:
    rows = (
        [
            run["order"].capitalize(),
            f"`{' '.join(run['options'])}`",
            f"{run['most MB']:,} MB",
            f"{run['peak MB']:,} MB, {'met' if run['peak MB'] <= run['most MB'] else '**missed**'}",
            f"{run['seconds']:.1f} s",
        ]
        for run in load("memory") or ()
    )
    return table(["Order of the rows", "Options", "At most", "Peak", "Time"], rows)


def draw_chart() -> None:
    import matplotlib
    from matplotlib.figure import Figure

    if not (devices := [device for device in ("cpu", "cuda") if results_of(device)]):
        return
    figure = Figure(figsize=(8, 3.9 * len(devices)), layout="constrained")
    plots = figure.subplots(len(devices), squeeze=False).flat
    for device, axes in zip(devices, plots, strict=True):
        bars = [(title, case) for title, shown in CHARTED.items() for case in shown.cases(device)]
        for place, (_, result) in enumerate(bars):
            ratio = result["speedup"]
            axes.barh(place, ratio - 1, 0.7, left=1, color="#2a6fb0" if ratio >= 1 else "#c4572e")
            label = f" {times(ratio)}  vs {result['fastest_peer']}"
            axes.text(max(ratio, 1), place, label, va="center", fontsize=9)
        axes.set(xscale="log", xlim=(0.1, 3000), ylim=(len(bars) - 0.5, -0.5))
        axes.set_yticks(range(len(bars)), [title for title, _ in bars])
        axes.set_xticks([0.1, 1, 10, 100], [f"{tick}{TIMES}" for tick in (0.1, 1, 10, 100)])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        run = load(f"peers-{device}")
        processor = run["gpu"] or f"{run['cpu']}, {run['threads']} thread"
        axes.set_title(f"Speed against the fastest peer\n{processor}", fontsize=11)
    with matplotlib.rc_context({"svg.hashsalt": "stepform"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


TABLES: dict[str, Callable[[], str]] = {
    "headlines": headlines_table,
    "machine": machine,
    "goals": lambda: goals_table({goal.title: goal.target for goal in goals.MAIN}),
    "misses": misses_table,
    "statistics": statistics_table,
    "serving": serving_table,
    "loader": lambda: goals_table(goals.LOADER),
    "other goals": other_goals_table,
    "cpu sweep": lambda: sweep_table("cpu"),
    "cuda sweep": lambda: sweep_table("cuda"),
    "others": others_table,
    "memory": memory_table,
}


def filled(page: str) -> str:
    return re.sub(
        rf"(<!-- ({'|'.join(TABLES)}) -->\n).*?(<!-- end -->)",
        lambda marks: f"{marks[1]}\n{TABLES[marks[2]]()}\n\n{marks[3]}",
        page,
        flags=re.DOTALL,
    )


def main() -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text()))
    draw_chart()


if __name__ == "__main__":
    main()
