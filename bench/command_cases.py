"""`stepform stats` as a whole process, from Parquet to JSON, beside a pyarrow and NumPy script.

`stepform inspect` is timed beside those. Noise has no joints, so it searches every column.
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
from reading_cases import EPISODE, write_files
from timing import Case

# Two arms, whose grippers are absolute.
DELTA = [str(dimension) for dimension in range(14) if dimension % 7 != 6]
FILES, EPISODES_PER_FILE = 10, 1267

# A process that has pyarrow decode the files, and keeps nothing.
_DECODING = """
import pathlib, pyarrow.parquet
for file in pathlib.Path("data").iterdir():
    for _ in pyarrow.parquet.ParquetFile(file).iter_batches(1 << 15, use_threads=False):
        pass
"""


def environment_in(folder: Path) -> dict[str, str]:
    threads = str(sf.get_num_threads())
    # All start from compiled bytecode, as installed programs do.
    environment = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"OMP_NUM_THREADS": threads, "STEPFORM_NUM_THREADS": threads}
    return environment | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


def whole_process(folder: Path) -> Case:
    (folder / "data").mkdir()
    write_files(folder / "data", FILES, EPISODES_PER_FILE)
    environment = environment_in(folder)

    def python(*arguments: str) -> None:
        subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)

    def written_by(*arguments: str) -> Any:
        (folder / "out.json").unlink(missing_ok=True)
        python(*arguments)
        stats = sf.load_stats(folder / "out.json")
        parts = (("actions", ""), ("actions", "per_timestamp_"), ("state", ""))
        return [getattr(stats[key], p + name) for key, p in parts for name in numpy_stats.FIELDS]

    source = ["data", "--device=cpu", "--quiet"]
    options = ["-o", "out.json", "--horizon=50", f"--delta={','.join(DELTA)}"]
    script = [numpy_stats.__file__, "data", "out.json", "50", *DELTA]
    return Case(
        "stepform stats",
        {"values": FILES * EPISODES_PER_FILE * EPISODE * 50 * len(DELTA)},
        lambda: written_by("-m", "stepform", "stats", *source, *options),
        {"pyarrow and NumPy": lambda: written_by(*script)},
        tolerance=1e-9,
        rounds=2,
        beside={
            "decoding": lambda: python("-c", _DECODING),
            "stepform inspect": lambda: python("-m", "stepform", "inspect", "data", "--quiet"),
        },
    )


def cases(device: str, quick: bool) -> Iterator[Case]:
    if device == "cpu":
        with tempfile.TemporaryDirectory() as folder:
            yield whole_process(Path(folder))
