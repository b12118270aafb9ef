"""Statistics on two ranks under torchrun, with gloo on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import stepform as sf
from datasets_on_disk import random_episodes, table_of, write, write_lerobot
from reference import assert_same_statistics

# The ranks are forked from torchrun, so that all is imported only once.
TORCHRUN = """
import pyarrow.parquet, pytest, stepform.cli, torch.distributed.run
stepform.set_num_threads(1)
torch.distributed.run.main()
"""


def test_ranks_share_the_work_and_all_get_the_result_or_the_error(tmp_path):
    data = write(table_of(random_episodes([101] * 30)), tmp_path / "data/all.parquet").parent
    write_lerobot(tmp_path / "other", random_episodes([40, 3, 70], seed=1))
    with_nan = {"action": [0.0] * 8 + [float("nan")], "episode_index": range(9)}
    write(with_nan, tmp_path / "nan.parquet")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launch += ["--start-method=fork", "--run-path"]
    script = Path(__file__).with_name("on_ranks.py")
    done = subprocess.run(
        [sys.executable, "-c", TORCHRUN, *launch, script, tmp_path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("norm_stats.json: actions, state") == 1
    assert_same_statistics(sf.load_stats(tmp_path / "out"), sf.compute_stats(data, horizon=4))
