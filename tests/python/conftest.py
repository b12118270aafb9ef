import os
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from stepform import _arrays, _core


def skip_without_gpu():
    if not _core.backends().cuda_devices:
        pytest.skip(f"needs a GPU: {_core.backends().cuda_problem}")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "harness: also runs in the CUDA harness, without Torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.harness])])
def device(request):
    if request.param == "cuda":
        skip_without_gpu()
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request):
    if request.param == "cuda":
        skip_without_gpu()
    return request.param


@pytest.fixture
def put(device):
    """Moves a NumPy array to the device under test."""
    return lambda array: _arrays.to_device(array, _arrays.parse_device(device))


@pytest.fixture
def real_data():
    folder = os.environ.get("STEPFORM_TEST_DATA")
    if not folder:
        pytest.skip("needs the real datasets: STEPFORM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def build_dir():
    return Path(os.environ.get("STEPFORM_BUILD_DIR", Path(__file__).parents[2] / "build"))


@pytest.fixture
def threads():
    """Sets the number of threads, until the test ends."""
    previous = sf.get_num_threads()
    yield sf.set_num_threads
    sf.set_num_threads(previous)


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def stats(random):
    """Every field for 6 steps and 4 dimensions."""
    fields = {}
    for prefix, shape in (("", (4,)), ("per_timestamp_", (6, 4))):
        mean, std = random.normal(size=shape), random.uniform(0.5, 2, shape)
        spreads = {"mean": 0, "q01": -2.3, "q10": -1.3, "q90": 1.3, "q99": 2.3, "min": -4, "max": 4}
        fields |= {prefix + name: mean + sigmas * std for name, sigmas in spreads.items()}
        fields[prefix + "std"] = std
    return sf.NormStats(**fields)
