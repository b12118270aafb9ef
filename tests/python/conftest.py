import os
from pathlib import Path

import numpy as np
import pytest

import stepform as sf
from harness import Harness
from loopback import serving
from stepform import _core
from stepform._arrays import arrays

# Ray reads these when it is imported. The second keeps it on loopback.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ.pop("RAY_ADDRESS", None)


def skip_without_gpu():
    if not _core.backends().cuda_devices:
        pytest.skip(f"needs a GPU: {_core.backends().cuda_problem}")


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
    return lambda array: arrays.to_device(array, arrays.parse_device(device))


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
def harness(build_dir):
    library = build_dir / "asan/bin/libstepform.so"
    if not library.exists():
        pytest.skip("needs the harness, which `make test-asan` builds")
    return Harness(library)


@pytest.fixture
def threads():
    """Sets the number of threads, until the test ends."""
    previous = sf.get_num_threads()
    yield sf.set_num_threads
    sf.set_num_threads(previous)


@pytest.fixture
def spans():
    """Switches tracing on, with OpenTelemetry's own SDK, and gives the finished spans."""
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()

    def finished():
        return exporter.get_finished_spans()

    finished.provider = sdk.TracerProvider()
    finished.provider.add_span_processor(SimpleSpanProcessor(exporter))
    sf.tracing.enable(tracer_provider=finished.provider)
    yield finished
    sf.tracing.disable()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `served`, with an empty cache, and with no wait between tries."""
    pytest.importorskip("fsspec")
    monkeypatch.setattr("stepform.corpus._remote.RETRY_SECONDS", (0, 0, 0, 0))
    monkeypatch.setenv("STEPFORM_CACHE", str(tmp_path / "cache"))
    with serving(tmp_path / "served") as server:
        yield server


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
