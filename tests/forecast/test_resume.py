"""A run that is stopped at any moment ends as an unbroken one, and no other run is lost."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from informer_fast.forecast import Run, UserError, train
from informer_fast.forecast.runs.folder import Unfinished
from informer_fast.forecast.training import trainer
from tests.forecast.small import ROOT, command, read_json, small_frame, snapshot, tiny_run

pytestmark = pytest.mark.usefixtures("workspace")


def interrupted(**options):
    """Leaves `run.unfinished` with one epoch done."""

    def stop(line):
        if line.startswith("Epoch 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tiny_run(out="run", say=stop, **options)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    "options",
    [
        {"target": "OT", "train_epochs": 2, "dropout": 0.1, "overwrite": True},
        {"model": "informer", "sampling": "published", "itr": 2, "d_model": 2},
    ],
)
def test_every_state_of_the_disk_resumes_to_the_same_bytes(options, monkeypatch):
    monkeypatch.setattr(trainer, "_ROUND_STEPS", 1)
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", -1)
    home, states = Path("home"), []
    home.mkdir()
    if options.get("overwrite"):
        tiny_run(out=home / "run", seed=9)

    def watched(operation):
        def look_then_act(*args, **kwargs):
            # Files vanish one by one when a folder is cleared; a few such states will do.
            is_repetitive = kwargs.get("dir_fd") and args[0] not in ("run.json", "request.json")
            if not is_repetitive and (state := snapshot(home)) not in states:
                states.append(state)
            return operation(*args, **kwargs)

        return look_then_act

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        tiny_run(out=home / "run", **options)
    unbroken = snapshot(home)

    assert len(states) > 12
    for state in states:
        shutil.rmtree(home)
        for name, content in state.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).mkdir(exist_ok=True) if content is False else (home / name).write_bytes(
                content
            )
        tiny_run(out=home / "run", resume=True, **options)
        assert snapshot(home) == unbroken, sorted(state)


def test_a_run_stopped_in_a_later_repeat_offers_to_resume():
    tiny_run(out="run")
    Path("run/repeat_1.unfinished").mkdir()
    with pytest.raises(UserError, match="pass --resume"):
        tiny_run(out="run", itr=2)


def test_a_killed_process_resumes_without_its_flags():
    small_frame().to_csv("small.csv", index=False)
    flags = "--model informer --seq_len 24 --d_model 8 --d_ff 8 --train_epochs 8 --patience 8"
    line = [sys.executable, "-m", "informer_fast_launcher", "train", "small.csv", "--out", "run"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen([*line, *flags.split()], env=environment) as process:
        while not Unfinished(Path("run")).has_state() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not Path("run").exists()
    assert command("train small.csv --out run --resume --use_gpu False") == 0
    assert command(f"train small.csv --out whole {flags} --use_gpu False") == 0
    assert snapshot("run") == snapshot("whole")


def test_unfinished_work_is_neither_lost_unasked_nor_mixed_with_other_work():
    interrupted(train_epochs=3)
    before = snapshot()
    with pytest.raises(UserError, match="pass --resume"):
        tiny_run(out="run", train_epochs=3)
    with pytest.raises(UserError, match="started with another --seed"):
        tiny_run(out="run", train_epochs=3, seed=1, resume=True)
    with pytest.raises(UserError, match="started with other data"):
        tiny_run(small_frame(seed=1), "run", train_epochs=3, resume=True)
    with pytest.raises(UserError, match="--resume"):
        Run("run")
    assert snapshot() == before

    lines = []
    train(small_frame(), "run", resume=True, device="cpu", say=lines.append)
    assert "Resuming at step 0 of epoch 2" in lines
    assert os.listdir() == ["run"]


def test_overwrite_starts_an_unfinished_run_anew():
    interrupted(train_epochs=3)
    assert tiny_run(out="run", seed=1, overwrite=True).settings.seed == 1
    assert os.listdir() == ["run"]


def test_two_processes_cannot_train_into_one_folder():
    with Unfinished(Path("run")).claimed(), pytest.raises(UserError, match="another process"):
        tiny_run(out="run")


def test_a_folder_of_the_user_s_is_not_taken_for_unfinished_work():
    Path("run.unfinished/old").mkdir(parents=True)
    Path("run.unfinished/old/notes.txt").write_text("mine")
    before = snapshot()
    with pytest.raises(UserError, match="in the way"):
        tiny_run(out="run", overwrite=True)
    assert snapshot() == before


def test_a_failed_write_leaves_the_old_run_and_can_be_resumed(monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(tiny_run(out="run").folder)
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", full_disk)
        with pytest.raises(OSError, match="No space"):
            tiny_run(out="run", overwrite=True, seed=1)
    assert snapshot("run") == before
    assert tiny_run(out="run", overwrite=True, resume=True).settings.seed == 1


def test_a_folder_that_appears_during_training_loses_nothing():
    def overtake(line):
        if line.startswith("Epoch"):
            Path("run").mkdir()
            Path("run/run.json").write_text("theirs")

    with pytest.raises(UserError, match="kept in") as error:
        tiny_run(out="run", say=overtake)
    assert Path("run/run.json").read_text() == "theirs"
    kept = Path(str(error.value).rpartition("kept in ")[2])
    assert read_json(kept / "metrics.json")["test_windows"] == 55
