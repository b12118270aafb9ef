"""A Torch that drops one of the private functions that stepform calls costs time, and no more."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_calls_stay_right_without_each_private_function():
    script = Path(__file__).with_name("without_private_torch.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["0"] * 4, done.stderr
