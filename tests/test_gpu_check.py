"""`make gpu-check` runs where mistakes are costly, so what can be checked without a GPU is."""

import sys
from pathlib import Path

import pytest

from benchmarks import gpu_check
from benchmarks.harness.report import Report
from benchmarks.harness.settings import Settings


def test_a_failed_or_hung_stage_stops_no_other_and_the_total_time_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "TOTAL_SECONDS", 2.9)
    report, log = Report(Settings("cpu", (), tmp_path), "log"), tmp_path / "log.md"
    rounds = [
        {"bad": ("false",), "good": ("echo", "hello")},
        {},
        {"hung": ("sleep", "60")},
        {"late": ("true",)},
    ]
    assert gpu_check.run_rounds(rounds, report) == ["bad", "hung", "late"]
    assert "hello\n\ngood passed" in log.read_text()
    assert "late FAILED: no time was left" in log.read_text()


def test_the_stages_name_files_that_exist_and_every_layer_kernel():
    launch = pytest.importorskip("informer_fast.kernels.layers.triton.launch")
    commands = [x for stages in gpu_check.rounds(Path(), None) for x in stages.values()]
    paths = {word for command in commands for word in command if word.startswith("tests/")}
    assert all(sys.executable in command for command in commands)
    assert paths
    assert all((gpu_check.ROOT / path).exists() for path in paths)
    assert all(any(part in name for part in gpu_check.LAYER_KERNELS) for name in launch.KERNELS)
