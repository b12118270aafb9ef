"""Measure everything, on the CPU and on a GPU if there is one, and report it in docs/."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import report
from stepform import _core

KEPT = (
    "name",
    "real_time",
    "time_unit",
    "bytes_per_second",
    "of_copy",
    "of_fill",
    "median_ns",
    "p999_ns",
)


def kernels(program: Path, device: str) -> None:
    cases = f"--benchmark_filter=cuda:{int(device == 'cuda')}"
    output = subprocess.check_output([program, cases, "--benchmark_format=json"])
    results = [
        {key: round(v, 3) if isinstance(v, float) else v for key, v in found.items() if key in KEPT}
        for found in json.loads(output)["benchmarks"]
    ]
    (report.RESULTS / f"kernels-{device}.json").write_text(json.dumps(results, indent=1) + "\n")


def script(name: str, result: str, *options: str) -> None:
    command = [sys.executable, str(Path(__file__).with_name(name)), *options]
    subprocess.run([*command, f"--json={report.RESULTS / result}"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="stepform_bench")
    program = parser.parse_args().program
    for device in ("cpu", "cuda") if _core.backends().cuda_devices else ("cpu",):
        script("peers.py", f"peers-{device}.json", f"--device={device}")
        kernels(program, device)
    script("scaling.py", "scaling.json")
    script("scaling.py", "streaming.json", "--streaming")
    report.main()


if __name__ == "__main__":
    main()
