"""What the commands write goes where a shell would put it, and destroys nothing unasked."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from informer_fast.forecast import UserError
from informer_fast.forecast.runs.folder import write_file
from tests.forecast.small import ROOT, command, small_frame, snapshot, tiny_run

pytestmark = pytest.mark.usefixtures("no_report")
RELEASED = ROOT / "tests/forecast/released"
PREDICT = "predict run newer.csv --out"


@pytest.fixture(autouse=True)
def released_run(workspace):
    shutil.copytree(RELEASED / "format_2_published", "run")
    small_frame(start="2025-01-01").to_csv("newer.csv", index=False, date_format="%d/%m/%Y %H:%M")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_written_through_and_a_private_file_stays_private(link):
    Path("private.csv").touch(0o600)
    link("private.csv", "link.csv")
    for _ in range(2):  # an earlier forecast is replaced without a word
        assert command(f"{PREDICT} link.csv") == 0
    assert Path("link.csv").samefile("private.csv")
    assert Path("private.csv").read_text().startswith("date,OT,a,b")
    assert mode("private.csv") == 0o600


def test_a_link_to_nothing_gets_its_file_and_a_loop_is_refused():
    os.symlink("later.csv", "link.csv")
    write_file(Path("link.csv"), b"text")
    assert Path("later.csv").read_bytes() == b"text"
    os.symlink("loop.csv", "loop.csv")
    assert command(f"{PREDICT} loop.csv") == 2


def test_a_pipe_is_written_through():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert command(f"{PREDICT} pipe") == 0
        assert pipe.read().startswith(b"date,OT,a,b")
    assert Path("pipe").is_fifo()


def test_standard_output_by_name_gets_the_forecast_alone(capfd):
    os.symlink("/dev/fd/1", "out")
    assert command(f"{PREDICT} out") == 0
    assert len(capfd.readouterr().out.splitlines()) == 4


@pytest.mark.parametrize("line", [PREDICT, "evaluate run newer.csv --report", "export run --out"])
def test_the_training_file_is_kept_though_it_has_moved_and_grown(line, capsys):
    Path("old.csv").write_text((RELEASED / "data.csv").read_text() + "06/01/2024 00:00,1,2,3\n")
    before = snapshot()
    assert command(f"{line} old.csv") == 2
    assert "the data that the run was trained on" in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("name", ["run/forecast.csv", "link.csv"])
def test_overwrite_spares_the_input(name):
    shutil.copy("newer.csv", "run/forecast.csv")
    os.symlink("run/forecast.csv", "link.csv")
    before = snapshot()
    with pytest.raises(UserError, match="holds the data"):
        tiny_run(name, "run", overwrite=True)
    assert snapshot() == before


@pytest.mark.parametrize("content", ['{"format_version": 1, "loss": 0.5}', "[1]", "text"])
@pytest.mark.parametrize("resume", [False, True])
def test_overwrite_spares_another_tool_s_run(content, resume):
    Path("run/run.json").write_text(content)
    before = snapshot()
    with pytest.raises(UserError, match="is not a run"):
        tiny_run(out="run", overwrite=not resume, resume=resume)
    assert snapshot() == before


def test_a_private_run_stays_private_when_it_is_replaced():
    Path("run").chmod(0o700)
    Path("run/forecast.csv").chmod(0o600)
    tiny_run(out="run", overwrite=True)
    assert (mode("run"), mode("run/forecast.csv")) == (0o700, 0o600)
