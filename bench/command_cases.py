"""`stepform stats` as a whole process, from Parquet to JSON, beside a pyarrow and NumPy script.

`stepform inspect` is timed beside that.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy_stats
import stepform as sf
from reading_cases import write_files
from timing import Case

# Two arms, whose grippers are absolute.
DELTA = [str(dimension) for dimension in range(14) if dimension % 7 != 6]


def environment_in(folder: Path) -> dict[str, str]:
    threads = str(sf.get_num_threads())
    # All start from compiled bytecode, as installed programs do.
    environment = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"OMP_NUM_THREADS": threads, "STEPFORM_NUM_THREADS": threads}
    return environment | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


def whole_process(folder: Path) -> Case:
    (folder / "data").mkdir()
    write_files(folder / "data", files=10, episodes_per_file=1267)
    environment = environment_in(folder)

    def run(*arguments: str) -> Any:
        (folder / "out.json").unlink(missing_ok=True)
        subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
        stats = sf.load_stats(folder / "out.json")
        parts = (("actions", ""), ("actions", "per_timestamp_"), ("state", ""))
        return [getattr(stats[key], p + name) for key, p in parts for name in numpy_stats.FIELDS]

    options = ["--horizon=50", f"--delta={','.join(DELTA)}", "--device=cpu", "--quiet"]
    return Case(
        "stepform stats",
        {},
        lambda: run("-m", "stepform", "stats", "data", "-o", "out.json", *options),
        {"pyarrow and NumPy": lambda: run(numpy_stats.__file__, "data", "out.json", "50", *DELTA)},
        tolerance=1e-9,
        rounds=3,
    )


def inspection(folder: Path) -> Case:
    """Of the files that `whole_process` wrote. Noise has no joints, so every column is searched."""

    def run(*arguments: str) -> Any:
        command = [sys.executable, "-m", "stepform", *arguments, "data", "--device=cpu", "--quiet"]
        subprocess.check_output(command, cwd=folder, env=environment_in(folder))
        return []

    options = ["-o", "out.json", "--horizon=50", f"--delta={','.join(DELTA)}"]
    context = {"stepform stats": lambda: run("stats", *options)}
    return Case("stepform inspect", {}, lambda: run("inspect"), {}, context, rounds=3)


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device == "cpu":
        with tempfile.TemporaryDirectory() as folder:
            yield whole_process(Path(folder))
            yield inspection(Path(folder))
