"""What nvcc's flags do to a small kernel, in a user's build and in a development build."""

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
