"""Measure everything, on the CPU and on a GPU if there is one, and report it in docs/."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from goals import RESULTS
from stepform import _core

KEPT = (
    "name",
    "real_time",
    "time_unit",
    "bytes_per_second",
    "items_per_second",
    "of_copy",
    "of_fill",
    "median_ns",
    "p999_ns",
)
# On the CPU, peers.py has timed the kernels themselves.
FILTERS = {"cpu": "^(serving|floor)/", "cuda": "cuda:1"}


def kernels(program: Path, device: str) -> None:
    cases = f"--benchmark_filter={FILTERS[device]}"
    output = subprocess.check_output([program, cases, "--benchmark_format=json"])
    results = [
        {key: round(v, 3) if isinstance(v, float) else v for key, v in found.items() if key in KEPT}
        for found in json.loads(output)["benchmarks"]
        if not found.get("error_occurred")
    ]
    (RESULTS / f"kernels-{device}.json").write_text(json.dumps(results, indent=1) + "\n")


def passes(script: str, result: str, *options: str) -> bool:
    """Earlier results go first, so that a script that fails leaves none of another run's."""
    (RESULTS / result).unlink(missing_ok=True)
    command = [sys.executable, str(Path(__file__).with_name(script)), *options]
    return subprocess.run([*command, f"--json={RESULTS / result}"]).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="stepform_bench")
    program, passed = parser.parse_args().program, []
    for device in ("cpu", "cuda") if _core.backends().cuda_devices else ("cpu",):
        kernels(program, device)
        passed.append(passes("peers.py", f"peers-{device}.json", f"--device={device}"))
    passed.append(passes("peak_memory.py", "memory.json"))
    # In a new process, since this one's goals have looked at the earlier results.
    subprocess.check_call([sys.executable, str(Path(__file__).with_name("report.py"))])
    if not all(passed):
        sys.exit("Some cases failed. The tables show them as not measured.")


if __name__ == "__main__":
    main()
