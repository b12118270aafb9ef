"""Runs Python with the harness's library in place of the real one, and so with two GPUs."""

import os
import re
import subprocess
import sys
import textwrap

# SciPy looks Torch up in sys.modules, so None cannot stand there for it.
WITHOUT_TORCH = """import sys
class WithoutTorch:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)
sys.meta_path.insert(0, WithoutTorch)
"""


class Harness:
    def __init__(self, library):
        self.library = library
        linked = subprocess.check_output(["ldd", library], text=True)
        runtimes = re.findall(r"=> (\S*/lib(?:asan|stdc\+\+)\S*)", linked)
        preloaded = " ".join([*runtimes, str(library)])
        self.environment = {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0"}

    def run(self, program, *arguments, status=0, **settings):
        """`settings` are the variables that tests/harness/runtime.cpp lists."""
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)],
            env=os.environ | self.environment | settings,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr
