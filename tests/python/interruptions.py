"""A job that is stopped after each shard, and resumed until it ends."""

import pytest

import stepform as sf
from stepform._dataset import passes


def resumed_after_each_shard(data, folder, **options):
    """The statistics, and how often their job was stopped."""
    scan, scanned = passes._scan, []

    def scan_once(*arguments, **keywords):
        if scanned:
            raise InterruptedError
        scanned.append(scan(*arguments, **keywords))

    stops = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_scan", scan_once)
        while True:
            scanned.clear()
            try:
                return sf.compute_stats(data, resume=folder, checkpoint_seconds=0, **options), stops
            except InterruptedError:
                stops += 1
