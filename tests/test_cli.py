import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from informer_fast import Informer, cli
from informer_fast.forecast import experiment
from informer_fast.forecast.time_marks import time_marks
from tests.forecast.small import TINY, small_frame
from tests.model.small import needs_cuda

TINY_FLAGS = " ".join(f"--{name} {value}" for name, value in TINY.items())


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_frame().to_csv("small.csv", index=False)


def train(flags="", file="small.csv", out="--out run", use_gpu=False):
    try:
        return cli.main(f"train {file} {out} --use_gpu {use_gpu} {TINY_FLAGS} {flags}".split())
    except SystemExit as exit:
        return exit.code


def read_json(path):
    return json.loads(Path(path).read_text())


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_run_folder_agrees_with_itself_and_the_file(capsys):
    assert train("--backend reference") == 0
    output = capsys.readouterr()
    assert "ProbSparse backend: reference" in output.out
    assert "Epoch 1/1" in output.err
    assert sorted(path.name for path in Path().iterdir()) == ["run", "small.csv"]

    run, metrics = read_json("run/run.json"), read_json("run/metrics.json")
    values = small_frame()[["a", "b", "OT"]].to_numpy()
    mean, deviation = (np.array(run["scaler"][name]) for name in ("mean", "deviation"))
    np.testing.assert_allclose([mean, deviation], [values[:210].mean(0), values[:210].std(0)])
    assert (run["format_version"], run["schema"]["columns"]) == (1, ["a", "b", "OT"])
    assert list(metrics["test"]) == ["model", "seasonal_naive", "linear"]

    pred, true = np.load("run/pred.npy"), np.load("run/true.npy")
    assert pred.shape == true.shape == (metrics["test_windows"], 6, 3) == (55, 6, 3)
    np.testing.assert_allclose(true[-1] * deviation + mean, values[-6:], rtol=1e-5)
    errors = pred - true
    mae, mse, ratios = np.abs(errors).mean(), np.square(errors).mean(), errors / true
    units = {"mse": np.square(errors * deviation).mean(), "mae": np.abs(errors * deviation).mean()}
    expected = units | {"mse_scaled": mse, "mae_scaled": mae}
    assert metrics["test"]["model"] == pytest.approx(expected, rel=1e-5)
    published = [mae, mse, mse**0.5, np.abs(ratios).mean(), np.square(ratios).mean()]
    np.testing.assert_allclose(np.load("run/metrics.npy"), published, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "load"),
    [("model.safetensors", safetensors.torch.load_file), ("checkpoint.pth", torch.load)],
)
def test_the_saved_weights_repeat_the_forecast_after_the_file(name, load):
    assert train("--do_predict --features MS") == 0
    model = Informer(3, 3, 1, 24, 8, 6, 5, 8, 2, 2, 1, 8, embed="timeF").eval()
    model.load_state_dict(load(f"run/{name}"))
    scaler = read_json("run/run.json")["scaler"]
    history = (small_frame().iloc[-24:, 1:].to_numpy() - scaler["mean"]) / scaler["deviation"]
    marks = time_marks(small_frame(306).set_index("date").index, "timeF", "h")
    inputs = history, marks[-30:-6], np.vstack([history[-8:], np.zeros((6, 3))]), marks[-14:]
    forecast = model(*(torch.tensor(x[None]).float() for x in inputs)).detach()
    np.testing.assert_allclose(np.load("run/real_prediction.npy"), forecast, atol=1e-5)


def test_a_published_command_line_runs_as_typed(capsys):
    Path("data/ETT").mkdir(parents=True)
    small_frame(14400).to_csv("data/ETT/ETTh1.csv", index=False)
    flags = (
        "--is_training 1 --model informerstack --data ETTh1 --features S --target OT --freq h "
        "--enc_in 7 --dec_in 7 --c_out 7 --e_layers 2 --s_layers 2,1 --d_layers 1 --factor 3 "
        "--padding 1 --distil --mix --dropout 0.1 --attn prob --embed fixed --activation relu "
        "--output_attention --num_workers 2 --itr 1 --batch_size 2048 --patience 2 --des Exp "
        "--learning_rate 0.001 --loss mse --lradj type2 --inverse --gpu 0 --devices 0,1"
    )
    assert train(flags, file="", out="") == 0
    folder = Path("checkpoints/informerstack_ETTh1_ftS_sl24_ll8_pl6_Exp_0")
    run = read_json(folder / "run.json")
    assert run["split"] == {"train": 8640, "validation": 11520, "test": 14400}
    assert (run["settings"]["distil"], run["settings"]["mix"]) == (False, False)
    truth = np.load(folder / "true.npy")[-1, :, 0]
    np.testing.assert_allclose(truth, small_frame(14400)["OT"][-6:], atol=1e-5)
    with np.load(folder / "attention.npz") as maps:
        assert [x.shape for x in maps.values()] == [(2, 24, 24), (2, 24, 24), (2, 12, 12)]
    output = capsys.readouterr().out
    for flag in ("distil", "mix", "enc_in", "c_out", "e_layers", "num_workers", "devices"):
        assert f"Note: --{flag} " in output


@pytest.mark.parametrize(
    "flags", ["--use_amp", "--attn full --embed learned", "--sampling published --label_len 0"]
)
def test_other_networks_train(flags):
    assert train(f"{flags} --root_path . --data_path small.csv", file="") == 0
    assert np.isfinite(np.load("run/pred.npy")).all()


@needs_cuda
@pytest.mark.parametrize("flags", ["", "--use_amp --inverse --do_predict --output_attention"])
def test_training_on_cuda(flags):
    assert train(out="--out on_cpu") == train(flags, use_gpu=True) == 0
    assert "on cuda:0" in read_json("run/run.json")["compute"]
    scores, on_cpu = (read_json(f"{run}/metrics.json")["test"] for run in ("run", "on_cpu"))
    assert scores["linear"] == pytest.approx(on_cpu["linear"], rel=1e-4)
    # The same first weights, and two small steps.
    assert scores["model"] == pytest.approx(on_cpu["model"], rel=0.05)


def test_repeats_take_consecutive_seeds_and_default_folders_are_new(capsys):
    assert train("--itr 2 --seed 4", out="") == train("--seed 5", out="") == 0
    first, second = sorted(Path("checkpoints").iterdir())
    assert (first / "repeat_1/pred.npy").read_bytes() == (second / "pred.npy").read_bytes()
    assert (first / "pred.npy").read_bytes() != (second / "pred.npy").read_bytes()
    assert "over 2 seeds" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"file": "absent.csv"}, "absent.csv is not a file"),
        ({"file": ""}, "name the CSV file"),
        ({"out": "--out small.csv"}, "is a file"),
        ({"out": "--out small.csv/run"}, "not a writable folder"),
        ({"out": "--out ."}, "name a new folder"),
        ({"out": "--out .. --overwrite"}, "is not a run"),
        ({"flags": "--data_path other.csv"}, "give the file once"),
        ({"flags": "--data ETTh1"}, "needs 14400 rows"),
        ({"flags": "--pred_len 96"}, "300 rows, too few"),
        ({"flags": "--seq_len 0"}, "--seq_len must be"),
        ({"flags": "--label_len 25"}, "--label_len (25) cannot exceed"),
        ({"flags": "--dropout nan"}, "--dropout must be"),
        ({"flags": "--n_heads 9"}, "d_model // n_heads"),
        ({"flags": "--enc_in 7"}, "--enc_in is 7"),
        ({"flags": "--freq d"}, "--freq d contradicts"),
        ({"flags": "--features S --target load"}, "no column 'load'"),
        ({"flags": "--model informerstack --s_layers 1,1,1,1,1,1"}, "too short"),
        ({"flags": "--batch_size 1 --e_layers 7"}, "too short"),
        ({"flags": "--s_layers 3;2"}, "like 3,2,1"),
        ({"flags": "--loss mae"}, "--loss"),
        ({"flags": "--backend cuda"}, "backend 'cuda' cannot run"),
        ({"flags": "--gpu 3"}, "--gpu 3"),
        ({"flags": "--use_multi_gpu"}, "--use_multi_gpu is not supported"),
        ({"flags": "--is_training 0"}, "--is_training 0 is not supported"),
        ({"flags": "--itr 0"}, "--itr"),
        ({"flags": "--learning_rate 1e9 --train_epochs 3"}, "--learning_rate 1e+09 may be"),
    ],
)
def test_a_mistake_ends_with_status_2_its_cause_and_nothing_written(arguments, cause, capsys):
    before = snapshot()
    assert train(**arguments) == 2
    assert cause in capsys.readouterr().err
    assert snapshot() == before


def test_a_run_is_replaced_only_on_request_and_never_with_other_files(capsys):
    Path("run").mkdir()
    assert train("--itr 2") == 0
    Path("run/notes.txt").write_text("mine")
    before = snapshot()
    assert train() == train("--overwrite") == 2
    errors = capsys.readouterr().err
    assert "pass --overwrite" in errors
    assert "notes.txt" in errors
    assert snapshot() == before
    Path("run/notes.txt").unlink()
    assert train("--overwrite --seed 7") == 0
    assert read_json("run/run.json")["settings"]["seed"] == 7
    assert not Path("run/repeat_1").exists()


def test_a_failed_write_leaves_the_old_run(monkeypatch, capsys):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert train() == 0
    before = snapshot()
    monkeypatch.setattr(np, "save", full_disk)
    assert train("--overwrite --seed 1") == 2
    assert "No space left" in capsys.readouterr().err
    assert snapshot() == before


def test_a_folder_that_appears_during_training_loses_nothing(monkeypatch, capsys):
    run_experiment = experiment.run_experiment

    def overtaken(*args):
        Path("run").mkdir()
        Path("run/run.json").write_text("theirs")
        return run_experiment(*args)

    monkeypatch.setattr(experiment, "run_experiment", overtaken)
    assert train() == 2
    assert Path("run/run.json").read_text() == "theirs"
    kept = Path(capsys.readouterr().err.rpartition("kept in ")[2].strip())
    assert read_json(kept / "metrics.json")["test_windows"] == 55


def test_doctor_s_status_is_the_command_s(monkeypatch):
    monkeypatch.setattr("informer_fast.doctor.run", lambda: 1)
    assert cli.main(["doctor"]) == 1


def test_help_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["train", "--help"])
    assert "--pred_len" in capsys.readouterr().out


def test_the_process_exits_with_status_2_and_no_traceback(tmp_path):
    Path("small.csv").write_text("date,OT\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n")
    command = [sys.executable, "-m", "informer_fast.cli", "train", tmp_path / "small.csv"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert result.returncode == 2
    assert result.stderr.startswith("informer-fast: error: ")
    assert "--date_format" in result.stderr
