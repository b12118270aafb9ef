"""The Python side of the CUDA path, in the harness."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from datasets_on_disk import random_episodes, write_lerobot
from harness import WITHOUT_TORCH

GPU_CHECK = Path(__file__).parents[3] / "scripts/gpu-check"
COMMAND = WITHOUT_TORCH + "import stepform.__main__"
NEEDS_TORCH = r"^(import |from |pytest.importorskip\(.)(torch|stepform\.nn)"


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", random_episodes())


def test_the_cuda_cases_pass_in_the_harness(harness):
    files = [
        path
        for path in Path(__file__).parents[1].rglob("test_*.py")
        if not re.search(NEEDS_TORCH, path.read_text(), re.MULTILINE)
    ]
    program = WITHOUT_TORCH + "import pytest; sys.exit(pytest.main())"
    output = harness.run(program, "-qsm", "harness", "-p", "no:cacheprovider", *files)
    assert re.search(r"^\d+ passed, \d+ deselected", output, re.MULTILINE)


@pytest.mark.slow
def test_the_first_stage_of_gpu_check(harness, real_data, tmp_path):
    out = tmp_path / "results.json"
    command = [sys.executable, GPU_CHECK, f"--harness={harness.library}", f"--out={out}"]
    subprocess.run(command, check=True)
    steps = json.loads(out.read_text())["steps"]
    assert [step["status"] for step in steps.values()] == ["passed", "passed"]
    assert steps["main job"]["tests"] == 3


def test_doctor_fails_with_a_driver_that_is_too_old(harness):
    output = harness.run(COMMAND, "doctor", status=1, HARNESS_DRIVER="12040")
    assert "driver supports CUDA 12.4, and this build is for CUDA 13.0" in output
    assert "there is no NVIDIA driver" in harness.run(COMMAND, "doctor", HARNESS_DRIVER="0")


def test_doctor_goes_on_past_a_gpu_with_no_code(harness):
    settings = {"HARNESS_NO_CODE_FOR": "0", "HARNESS_NO_POOLS_ON": "1"}
    first, second = harness.run(COMMAND, "doctor", status=1, **settings).split("cuda:1")
    assert re.search(r"FAILED: .* has no code that this GPU can run", first)
    assert "FAILED" not in second
    for name in (
        "dense gather, float32",
        "general gather, float16",
        "statistics",
        "poses, float64",
        "affine, bfloat16",
        "a loader's batches",
    ):
        assert re.search(rf"{name} +matches the CPU", second)
    assert re.search(r"custom ops +not run", second)
    assert "DIFFERS" not in second
    labels = re.findall(r"^(  .*  )(?:matches|not run)", second, re.MULTILINE)
    assert (len(labels), len(set(map(len, labels)))) == (second.count("\n  "), 1)


def test_auto_passes_over_a_gpu_with_no_code(harness, data, tmp_path):
    program = "from stepform import _dataset; _dataset._VALUES_WORTH_A_GPU = 0\n" + COMMAND
    stats = ["stats", data, "-o", tmp_path]
    assert "on the CPU" not in harness.run(program, *stats)
    output = harness.run(program, *stats, HARNESS_NO_CODE_FOR="0")
    assert re.search(r"has no code .*; running on the CPU", output)
    output = harness.run(program, *stats, "--device=cuda", status=1, HARNESS_NO_CODE_FOR="0")
    assert "cannot use cuda, the CPU harness (sm_90)" in output


def test_a_job_on_a_gpu_does_not_import_torch(harness, data):
    program = """
        import sys, stepform as sf
        sf.compute_stats(sys.argv[1], device="cuda", prepare=lambda a, s: (-a, s))
        sf.write_chunks(sys.argv[1], sys.argv[1] + "/out", sf.Recipe(horizon=2), device="cuda")
        assert "torch" not in sys.modules
    """
    harness.run(program, data)


def test_episodes_are_in_torchs_memory_and_a_full_gpu_is_its_error(harness, data):
    """Tensors on the CPU stand in: the harness's GPUs can reach them."""
    pytest.importorskip("torch")
    program = """
        import pickle, sys, types, weakref, pytest, torch, stepform as sf
        from stepform._arrays import gpu_memory

        given, waits = [], []
        def empty(shape, dtype, device):
            assert device == "cuda:1"
            tensor = torch.empty(shape, dtype=dtype)
            given.append((weakref.ref(tensor), tensor.data_ptr()))
            return tensor
        stream = types.SimpleNamespace(synchronize=lambda: waits.append(len(given)))
        cuda = types.SimpleNamespace(current_stream=lambda device: stream)
        stand_in = types.SimpleNamespace(empty=empty, float32=torch.float32, cuda=cuda)
        gpu_memory.torch_on_gpu = lambda: stand_in

        expected = sf.read_episodes(sys.argv[1], episodes=[0, 2])
        found = sf.read_episodes(sys.argv[1], episodes=[0, 2], device="cuda:1")
        assert found.actions.tolist() == expected.actions.tolist()
        assert found.state.tolist() == expected.state.tolist()
        assert {found.actions.data_ptr(), found.state.data_ptr()} <= {at for _, at in given}
        assert waits == list(range(1, len(given) + 1))
        del found
        assert len(given) > 2 and all(tensor() is None for tensor, _ in given)

        # Here, since importing Torch under the sanitizers is slow.
        with pytest.raises(torch.OutOfMemoryError) as full:
            sf.DeviceArray([1 << 40], sf._core.DType.uint8, 0)
        assert isinstance(pickle.loads(pickle.dumps(full.value)), sf.CudaError)
    """
    harness.run(program, data)
