"""Runs the Python side of the CUDA path with the harness's library in place of the real one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_cuda_cases_pass_in_the_harness(build_dir):
    library = build_dir / "asan/bin/libstepform.so"
    if not library.exists():
        pytest.skip("needs the harness, which `make test-asan` builds")
    runtimes = re.findall(
        r"=> (\S*/lib(?:asan|stdc\+\+)\S*)", subprocess.check_output(["ldd", library], text=True)
    )
    files = [
        path
        for path in Path(__file__).parent.glob("test_*.py")
        if not re.search(r"^(import|from) torch", path.read_text(), re.MULTILINE)
    ]
    program = "import sys, pytest; sys.modules['torch'] = None; sys.exit(pytest.main())"
    result = subprocess.run(
        [sys.executable, "-c", program, "-qsm", "harness", "-p", "no:cacheprovider", *files],
        env=os.environ
        | {"LD_PRELOAD": " ".join([*runtimes, str(library)]), "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.match(r"\d+ passed, \d+ deselected", result.stdout.splitlines()[-1])
