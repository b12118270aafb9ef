"""What nvcc's flags do to a small kernel, in a user's build and in a development build."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

FLAGS = Path(__file__).parents[3] / "cmake/CudaFlags.cmake"

# It holds 64 values at once, and its bounds leave it 32 registers.
SPILLS = """
__global__ void __launch_bounds__(1024, 2) reverse(volatile float* x) {
  float held[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
}
"""

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and CMake"
)


def compile_kernel(folder, source, *options, strict):
    script = folder / "flags.cmake"
    script.write_text(f'include("{FLAGS}")\nstepform_cuda_flags(flags)\nmessage("${{flags}}")\n')
    printed = subprocess.check_output(
        ["cmake", f"-DSTEPFORM_STRICT={strict}", "-P", script], stderr=subprocess.STDOUT, text=True
    )
    (folder / "kernel.cu").write_text(source)
    command = ["nvcc", *printed.strip().split(";"), "-arch=sm_90", *options, "kernel.cu"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_spill_fails_only_a_development_build(tmp_path):
    installed = compile_kernel(tmp_path, SPILLS, "-cubin", strict=False)
    assert installed.returncode == 0, installed.stderr
    developed = compile_kernel(tmp_path, SPILLS, "-cubin", strict=True)
    assert developed.returncode != 0
    assert "spilled" in developed.stderr


def test_a_product_and_a_sum_round_apart(tmp_path):
    source = "__global__ void bound(double* x) { x[0] = 1e-8 + 1e-5 * x[1]; }"
    result = compile_kernel(tmp_path, source, "-ptx", strict=False)
    assert result.returncode == 0, result.stderr
    ptx = (tmp_path / "kernel.ptx").read_text()
    assert "mul.rn.f64" in ptx
    assert "add.rn.f64" in ptx


@pytest.mark.parametrize(("version", "jetsons"), [("12.6", "87"), ("13.0.88", "87 110")])
def test_a_default_build_has_the_jetsons_that_its_toolkit_knows(tmp_path, version, jetsons):
    script = tmp_path / "gpus.cmake"
    script.write_text(f'include("{FLAGS}")\nstepform_gpus_known_to({version} g)\nmessage("${{g}}")')
    printed = subprocess.check_output(["cmake", "-P", script], stderr=subprocess.STDOUT, text=True)
    assert " ".join(re.findall(r"\b(87|110)-real", printed)) == jetsons


def test_nvcc_11_builds_for_the_cpu_and_says_why(tmp_path):
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho Cuda compilation tools, release 11.8, V11.8.89")
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(p LANGUAGES NONE)\ninclude(Cuda)"
    )
    options = ["-DSTEPFORM_CUDA=AUTO", f"-DCMAKE_MODULE_PATH={FLAGS.parent}"]
    printed = subprocess.check_output(
        ["cmake", "-S", tmp_path, "-B", tmp_path / "build", *options],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "stepform: CUDA OFF" in printed
    assert "without CUDA; its nvcc was 11.8, so reinstall" in " ".join(printed.split())
