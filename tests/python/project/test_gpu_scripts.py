"""What `scripts/gpu-check` and `scripts/gpu-tune` do when a tool fails, or the time runs out."""

import inspect
import json
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(name, *arguments):
        script = ModuleType("script")
        script.__file__ = str(SCRIPTS / name)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        SourceFileLoader("script", script.__file__).exec_module(script)
        script.WORK, script.MACHINE = tmp_path / "work", {"gpu": "echo a stand-in"}
        out = f"--out={tmp_path / 'results.json'}"
        monkeypatch.setattr(sys, "argv", [name, out, f"--prebuilt={tmp_path}", *arguments])
        return script

    return load


def write_program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def statuses(file):
    return {name: step["status"] for name, step in json.loads(file.read_text())["steps"].items()}


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("Error: Device not supported. Please refer", "not run"),
        ("Invalid __global__ read", "FAILED"),
    ],
)
def test_a_sanitizer_that_refuses_the_gpu_is_not_a_failure(
    load, tmp_path, monkeypatch, message, status
):
    write_program(tmp_path / "stepform_bench", 'echo "[1]" > "${2#*=}"')
    tool = f"cp {tmp_path}/results.json {tmp_path}/so-far.json; echo '========= {message}'; exit 1"
    write_program(tmp_path / "compute-sanitizer", tool)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    script = load("gpu-check", "--only", "sanitizers", "kernels")
    script.Check.build = lambda _: True
    assert script.main() == (status == "FAILED")
    expected = {"kernel benchmarks": "passed", "memcheck": status}
    assert statuses(tmp_path / "so-far.json") == expected
    assert statuses(tmp_path / "results.json") == expected | {"racecheck": status}


@pytest.mark.parametrize(
    ("skip", "status"),
    [("pytest.importorskip('zarr')", "passed"), ("pytest.importorskip('torch')", "FAILED")],
)
def test_only_an_optional_library_excuses_a_skip(load, tmp_path, skip, status):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_runs.py").write_text(
        "import pytest\n@pytest.mark.gpu\ndef test_it(): pass"
    )
    (tmp_path / "tests/test_skips.py").write_text(
        f"import pytest, sys\nsys.modules.update(zarr=None, torch=None)\n{skip}"
    )
    script = load("gpu-check")
    steps = script.Steps(tmp_path / "results.json", 60, 60)
    steps.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    script.Check(steps, None, None).pytest("pytest", tmp_path / "tests")
    result = steps.results["pytest"]
    assert result["status"] == status
    assert len(result["skipped"] + result["lacked_a_library"]) == 1


def test_a_card_can_run_every_test_that_it_gets(request):
    """`gpu-check` takes those marked gpu, and fails if one skips. This looks at all collected."""
    lacking = {"harness", "build_dir"}
    for item in request.session.items:
        if item.get_closest_marker("gpu"):
            assert not lacking & set(item.fixturenames), item.nodeid
            assert not re.search(r"\bskip\(", inspect.getsource(item.function)), item.nodeid
            for mark in item.iter_markers("skipif"):
                assert "harness" not in mark.kwargs["reason"], item.nodeid


def test_a_step_that_hangs_says_where_and_leaves_time_for_the_next(load, tmp_path):
    steps = load("gpu-check").Steps(tmp_path / "results.json", 60, 1)
    hangs = "trap 'echo aborted here; exit' ABRT; while :; do sleep 0.01; done"
    steps.run("first", ["sh", "-c", hangs])
    steps.run("second", ["true"], may_hang=False)
    assert statuses(tmp_path / "results.json") == {"first": "HUNG", "second": "passed"}
    assert steps.results["first"]["output"] == "aborted here\n"


def test_a_failure_keeps_what_it_takes_to_mend_it(load, tmp_path):
    xml = '<a><testcase classname="Op" name="It"><failure>3, not 4</failure></testcase></a>'
    program = f"echo the first line; seq 9999; echo '{xml}' > ${{2#*xml:}}; exit 3"
    write_program(tmp_path / "stepform_tests", program)
    script = load("gpu-check", "--only", "tests")
    script.Check.build = script.Check.pytest = lambda *_: True
    assert script.main() == 1
    report = json.loads((tmp_path / "results.json").read_text())
    step = report["steps"]["googletest"]
    assert (step["failures"], step["exit_code"]) == ({"Op.It": "3, not 4"}, 3)
    assert step["command"].startswith(f"{tmp_path}/stepform_tests")
    assert Path(step["log"]).read_text().startswith("the first line\n")
    assert report["machine"]["gpu"] == "a stand-in\n"


def test_the_loader_and_strides_are_among_the_benchmarks(load, tmp_path):
    script, ran = load("gpu-check", "--only", "peers"), []
    script.Check.build = lambda _: True
    script.Steps.run = lambda _, name, *__: ran.append(name.removeprefix("peers: "))
    script.main()
    groups = re.findall(r'"(\w+)"', (SCRIPTS.parent / "bench/peers.py").read_text())
    assert {"loader", "strides"} <= set(ran) <= set(groups)


def test_a_check_that_runs_out_of_time_does_not_pass(load, tmp_path):
    assert load("gpu-check", "--seconds=0").main() == 1
    assert statuses(tmp_path / "results.json") == {"build": "OUT OF TIME"}


def test_tuning_saves_each_kernel_before_the_next(load, tmp_path):
    script = load("gpu-tune", "--only", "hold_last", "affine")
    script.prepare = lambda *_, **__: None
    script.ninja = lambda *_: ["true"]
    times = {"hold_last-1": None, "hold_last-2": 5.0, "affine-0": None}
    script.microseconds = lambda program, trial, device: times.get(trial, 10.0)
    with pytest.raises(SystemExit, match="affine does not run"):
        script.main()
    header = (script.ROOT / script.TUNING).read_text()
    best = script.trials_in(header)["hold_last"][2]
    assert json.loads((tmp_path / "results.json").read_text())["hold_last"]["best"] == best
    assert (tmp_path / "tuning.hpp").read_text() == script.with_values(header, best) != header
