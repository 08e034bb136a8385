"""Two CPU processes, joined over the loopback interface."""

import os
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

from informer_fast.forecast import Run
from tests.forecast.small import ROOT, TINY, small_frame, snapshot, tiny_run

pytestmark = pytest.mark.usefixtures("workspace")

# With no batch statistics, dropout or sampling, two processes compute what one does.
EXACT = TINY | {"model": "informer", "attn": "full", "e_layers": 1, "dropout": 0, "itr": 2}
PROGRAM = f"""
import os, sys
import torch.distributed as dist
from informer_fast import cli
from informer_fast.forecast import train
from informer_fast.forecast.training import trainer

dist.init_process_group("gloo")
flags = [f"--{{name}}={{value}}" for name, value in {EXACT}.items()]
line = ["train", "small.csv", "--out", "exact", "--use_gpu", "False", *flags]
assert cli.main(line) == 0
assert cli.main(line) == 2

options = {TINY} | dict(target="OT", train_epochs=3, dropout=0.1, device="cpu", say=None)
train("small.csv", "whole", **options)
train_epoch = trainer.Trainer.train_epoch
trainer.Trainer.train_epoch = lambda self, n: train_epoch(self, n) if n < 3 else sys.exit()
try:
    train("small.csv", "resumed", **options)
except SystemExit:
    trainer.Trainer.train_epoch = train_epoch
dist.barrier()
dist.destroy_process_group()
os.environ["MASTER_PORT"] = sys.argv[1]
os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "False"
train("small.csv", "resumed", resume=True, **options)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_two_processes_agree_with_one_and_resume(workspace):
    small_frame().to_csv("small.csv", index=False)
    (workspace / "program.py").write_text(PROGRAM)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    result = subprocess.run(
        [*torchrun, "program.py", free_port()],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Saved the run") == result.stdout.count("2 processes") == 2
    assert result.stderr.count("already holds a run") == 2

    alone, together = tiny_run("small.csv", **EXACT), Run("exact", "cpu")
    assert together.metrics["epochs"] == [pytest.approx(alone.metrics["epochs"][0], rel=1e-5)]
    weights = [run.network.informer.projection.weight for run in (alone, together)]
    assert_close(*weights, atol=1e-6, rtol=0)
    assert snapshot("resumed") == snapshot("whole")
