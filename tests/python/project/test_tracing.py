import asyncio
import subprocess
import sys

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot
from stepform import tracing
from stepform.cli import main


class ButtonTransform:
    @tracing.traced
    def __call__(self, x):
        """Documented."""
        return x


class Flip(ButtonTransform):
    pass


class LogReader:
    @tracing.traced()
    async def load(self, fail=False):
        await asyncio.sleep(0)
        if fail:
            raise KeyError("gone")
        return Judge().score(1)


class Judge:
    @tracing.traced(kind="reward")
    def score(self, x):
        return 1 / x

    @tracing.traced
    def other(self):
        pass


def test_a_run_is_one_tree_with_a_span_per_unit_and_stage(spans, tmp_path, threads):
    threads(2)
    data = write_lerobot(tmp_path, random_episodes())
    assert main(["stats", str(data), "--quiet", "-o", str(tmp_path)]) == 0
    *children, run = spans()
    assert (run.name, run.parent) == ("stepform stats", None)
    assert {span.context.trace_id for span in children} == {run.context.trace_id}
    assert {span.name for span in children} >= {
        f"stepform.{s}" for s in ("order", "sample", "pass", "scan", "select")
    }
    for stage in ("decode", "read"):
        units = [span for span in children if span.name == f"stepform.{stage}"]
        assert len({span.attributes["stepform.unit"] for span in units}) == 4
        assert {span.parent.span_id for span in units} == {run.context.span_id}
    scan = next(span for span in children if span.name == "stepform.scan")
    facts = {"shape": (19, 4), "dtype": "float32", "device": "cpu", "bytes": 304}
    assert dict(scan.attributes) == {f"stepform.{name}": fact for name, fact in facts.items()}


def test_names_and_kinds(spans):
    assert ButtonTransform.__call__.__doc__ == "Documented."
    assert Flip()(np.full(3, 12345.0)).shape == (3,)
    Judge().other()
    assert asyncio.run(LogReader().load()) == 1
    flip, other, score, load = spans()
    assert [span.name for span in spans()] == [
        "invoke_transform Flip",
        "invoke_generic Judge",
        "invoke_reward Judge",
        "invoke_reader LogReader",
    ]
    assert (score.parent.span_id, other.parent) == (load.context.span_id, None)
    assert flip.attributes["stepform.argument.0.shape"] == (3,)
    assert "12345" not in str(dict(flip.attributes))


def test_an_exception_is_recorded_and_raised_again(spans):
    with pytest.raises(ZeroDivisionError):
        Judge().score(0)
    with pytest.raises(KeyError):
        asyncio.run(LogReader().load(fail=True))
    assert [span.status.is_ok for span in spans()] == [False, False]
    assert [span.events[0].attributes["exception.type"] for span in spans()] == [
        "ZeroDivisionError",
        "KeyError",
    ]


def test_attributes_and_tracing_can_be_switched_off(spans):
    tracing.enable(attributes=False, tracer_provider=spans.provider)
    sf.compute_stats(random_episodes())
    count = len(spans())
    assert count > 0
    assert not any(span.attributes for span in spans())
    tracing.disable()
    sf.compute_stats(random_episodes())
    assert (Judge().score(2), len(spans())) == (0.5, count)


def test_without_opentelemetry_it_warns_once_and_runs_on():
    program = (
        "import sys, warnings; sys.modules['opentelemetry'] = None;"
        "warnings.simplefilter('always');"
        "import stepform as sf; sf.tracing.enable(); sf.tracing.enable();"
        "print(sf.compute_stats(sf.Episodes([1, 3]))['actions'].mean)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr.count("tracing stays off")) == ("[2.]\n", 1)
