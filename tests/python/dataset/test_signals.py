"""Ctrl-C and SIGTERM end a run, also when they arrive while it lets go of something."""

import signal
import threading
import time
import weakref

import pytest

from commands import run
from datasets_on_disk import random_episodes, write_lerobot
from stepform._dataset import passes
from stepform._system.ahead import map_ahead


@pytest.fixture(autouse=True)
def interruptible():
    previous = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs ignore it.
    yield
    signal.signal(signal.SIGINT, previous)


def test_abandoned_work_is_not_waited_for():
    """A signal would be dropped during that wait."""
    started, released, finished = threading.Event(), threading.Event(), []

    def work(item):
        if item:
            started.set()
            released.wait(30)
        finished.append(item)

    results = map_ahead(work, range(9), threads=1, ahead=3)
    next(results)
    started.wait()
    del results
    assert finished == [0]
    released.set()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_a_finalizer_ends_the_command(tmp_path, monkeypatch, number):
    def scan(*arguments, **keywords):
        weakref.finalize(threading.Event(), signal.raise_signal, number)
        time.sleep(30)

    monkeypatch.setattr(passes, "_scan", scan)
    data = write_lerobot(tmp_path / "data", random_episodes())
    try:
        status = run("stats", data, "-o", tmp_path / "out")
    except SystemExit as ended:
        status = ended.code
    assert (status, (tmp_path / "out").exists()) == (128 + number, False)
