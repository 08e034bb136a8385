import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from informer_fast import Informer, cli
from informer_fast.forecast.data.marks import epoch_seconds, time_marks
from informer_fast.forecast.results import arrays
from tests.forecast.small import (
    ROOT,
    TINY_FLAGS,
    command,
    plan_for,
    read_json,
    small_frame,
    snapshot,
)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_frame().to_csv("small.csv", index=False)


def train(flags="", file="small.csv", out="--out run", model="--model informer"):
    return command(f"train {file} {out} {model} --use_gpu False {TINY_FLAGS} {flags}")


def launch(line, *python_flags):
    """Runs the command as its installed script does."""
    words = [sys.executable, *python_flags, "-m", "informer_fast_launcher", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(words, capture_output=True, text=True, env=environment)


def test_a_run_folder_agrees_with_itself_and_the_file(capsys):
    assert train("--backend reference") == 0
    output = capsys.readouterr()
    assert "ProbSparse backend: reference" in output.out
    assert "Epoch 1: training loss" in output.out
    assert sorted(path.name for path in Path().iterdir()) == ["run", "small.csv"]

    run, metrics = read_json("run/run.json"), read_json("run/metrics.json")
    values = small_frame()[["a", "b", "OT"]].to_numpy()
    mean, deviation = (np.array(run["scaler"][name]) for name in ("mean", "deviation"))
    np.testing.assert_allclose([mean, deviation], [values[:210].mean(0), values[:210].std(0)])
    assert (run["format_version"], run["schema"]["columns"]) == (3, ["a", "b", "OT"])
    assert list(metrics["test"]) == [
        "model",
        "last_value",
        "seasonal_naive",
        "weekly_naive",
        "moving_average",
        "linear",
    ]

    pred, true = np.load("run/pred.npy"), np.load("run/true.npy")
    assert pred.shape == true.shape == (metrics["test_windows"], 6, 3) == (55, 6, 3)
    np.testing.assert_allclose(true[-1] * deviation + mean, values[-6:], rtol=1e-5)
    errors = pred - true
    mae, mse, ratios = np.abs(errors).mean(), np.square(errors).mean(), errors / true
    units = {"mse": np.square(errors * deviation).mean(), "mae": np.abs(errors * deviation).mean()}
    expected = units | {"mse_scaled": mse, "mae_scaled": mae}
    found = {name: metrics["test"]["model"][name] for name in expected}
    assert found == pytest.approx(expected, rel=1e-5)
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
    marks = time_marks(epoch_seconds(pd.Index(small_frame(306)["date"])), "timeF", "h").numpy()
    inputs = history, marks[-30:-6], np.vstack([history[-8:], np.zeros((6, 3))]), marks[-14:]
    forecast = model(*(torch.tensor(x[None]).float() for x in inputs)).detach()
    np.testing.assert_allclose(np.load("run/real_prediction.npy"), forecast, atol=1e-5)


def test_a_published_command_line_runs_as_typed(capsys):
    Path("data/ETT").mkdir(parents=True)
    small_frame(14500).to_csv("data/ETT/ETTh1.csv", index=False)
    flags = (
        "--is_training 1 --model informerstack --data ETTh1 --features S --target OT --freq h "
        "--enc_in 7 --dec_in 7 --c_out 7 --e_layers 2 --s_layers 2,1 --d_layers 1 --factor 3 "
        "--padding 1 --distil --mix --dropout 0.1 --attn prob --embed fixed --activation relu "
        "--output_attention --num_workers 2 --itr 1 --batch_size 2048 --patience 2 --des Exp "
        "--learning_rate 0.001 --loss mse --lradj type2 --inverse --gpu 0 --devices 0,1"
    )
    assert train(f"{flags} --use_multi_gpu", file="", out="") == 0
    folder = Path("checkpoints/informerstack_ETTh1_ftS_sl24_ll8_pl6_Exp_0")
    run = read_json(folder / "run.json")
    assert run["split"] == {"train": 8640, "validation": 11520, "test": 14400}
    assert (run["settings"]["distil"], run["settings"]["mix"]) == (False, False)
    truth = np.load(folder / "true.npy")[-1, :, 0]
    np.testing.assert_allclose(truth, small_frame(14500)["OT"][14394:14400], atol=1e-5)
    with np.load(folder / "attention.npz") as maps:
        assert [x.shape for x in maps.values()] == [(2, 24, 24), (2, 24, 24), (2, 12, 12)]
    output = capsys.readouterr().out
    for flag in ("distil", "mix", "enc_in", "c_out", "e_layers", "num_workers", "use_multi_gpu"):
        assert f"Note: --{flag} " in output

    assert train(f"{flags} --is_training 0", file="", out="") == 0
    scores = capsys.readouterr().out.partition("Scores on 2875 windows:")[2]
    assert "seasonal_naive" in scores
    assert output.endswith(
        scores + f"Saved the run in {folder}; its report is {folder}/report.html\n"
    )


@pytest.mark.parametrize(
    ("options", "freq"),
    [
        ({}, "h"),
        ({"freq": "t"}, "t"),
        ({"freq": "d"}, "d"),
        ({"freq": "15min"}, "t"),
        ({"data": "custom"}, "t"),
    ],
)
def test_a_published_model_and_data_set_get_the_published_marks(options, freq):
    options = {"model": "informer", "data": "WTH", "target": "OT"} | options
    assert plan_for(small_frame(step="15min"), **options).record.schema.freq == freq


def test_a_run_keeps_its_marks_in_scoring_and_fine_tuning(capsys):
    small_frame(step="15min").to_csv("small.csv", index=False)
    flags = "--data WTH --target OT --freq h --loss mae"
    assert train(flags) == train(f"{flags} --is_training 0") == 0
    assert capsys.readouterr().out.count("the published code") == 4
    assert command("finetune run small.csv --out tuned") == 0
    marks = torch.load("tuned/checkpoint.pth")["enc_embedding.temporal_embedding.embed.weight"]
    assert marks.shape == (8, 4)


@pytest.mark.parametrize(
    "flags", ["--use_amp", "--attn full --embed learned", "--sampling published --label_len 0"]
)
def test_other_networks_train(flags):
    assert train(f"{flags} --root_path . --data_path small.csv", file="") == 0
    assert np.isfinite(np.load("run/pred.npy")).all()


def test_a_newcomer_s_session(capsys):
    Path("my.csv").write_text(small_frame().to_csv(sep=";", decimal=",", index=False))
    assert command("inspect my.csv --json") == 0
    assert json.loads(capsys.readouterr().out)["columns"] == ["a", "b", "OT"]
    assert command("train my.csv --target B --pred_len 6 --train_epochs 1 --out run") == 0
    assert "Forecast against truth" in Path("run/report.html").read_text()

    assert command("predict run my.csv --out one.csv") == 0
    capsys.readouterr()
    assert command("predict run small.csv") == 0
    printed = capsys.readouterr().out.encode()
    assert printed == Path("one.csv").read_bytes() == Path("run/forecast.csv").read_bytes()
    assert printed.startswith(b"date,b\r\n2024-01-13T12:00:00,")
    np.testing.assert_allclose(pd.read_csv("one.csv")["b"], small_frame(306)["b"][300:], atol=5)

    assert command("evaluate run my.csv --json --report page.html") == 0
    assert json.loads(capsys.readouterr().out)["test"] == read_json("run/metrics.json")["test"]
    assert "Forecast against truth" in Path("page.html").read_text()
    assert command("finetune run my.csv --freeze 1 --train_epochs 1 --out tuned") == 0
    assert read_json("tuned/run.json")["settings"]["freeze"] == 1


@pytest.mark.parametrize(
    ("flags", "columns", "targets"),
    [
        ("", "a b OT", "a b OT"),
        ("--target a", "b OT a", "a"),
        ("--target a --features M", "b OT a", "b OT a"),
        ("--target a --model informer", "b OT a", "b OT a"),
        ("--target a --features S", "a", "a"),
        ("--target a --cols b", "b a", "a"),
        ("--features MS --cols b", "b OT", "OT"),
    ],
)
def test_flags_choose_the_columns(flags, columns, targets):
    assert train(flags, model="") == 0
    schema = read_json("run/run.json")["schema"]
    assert (schema["columns"], schema["targets"]) == (columns.split(), targets.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict absent small.csv", "absent is not a run"),
        ("predict old absent.csv", "absent.csv is not a file"),
        ("predict old partial.csv --out out.csv", "no column 'b'"),
        ("predict old small.csv --out small.csv", "would replace a file"),
        ("predict old small.csv --out old/run.json", "would replace a file"),
        ("predict old small.csv --out absent/out.csv", "a folder that exists"),
        ("predict old small.csv --out old/real_prediction.npy", "would replace a file"),
        ("predict old small.csv --out out.xlsx", "end its name in .csv"),
        ("evaluate old partial.csv", "no column 'b'"),
        ("finetune old small.csv --out old", "already holds a run"),
        ("inspect absent.csv", "absent.csv is not a file"),
        ("inspect small.csv --skip_rows -1", "--skip_rows must be"),
    ],
)
def test_a_mistake_in_another_command_changes_nothing(line, cause, capsys):
    shutil.copytree(ROOT / "tests/forecast/released/format_1", "old")
    small_frame().drop(columns="b").to_csv("partial.csv", index=False)
    before = snapshot()
    assert command(line) == 2
    assert cause in capsys.readouterr().err
    assert snapshot() == before


def test_the_default_model_leaves_out_arrays_that_would_be_huge(monkeypatch, capsys):
    monkeypatch.setattr(arrays, "_MOST_HYBRID_BYTES", 1000)
    assert train(model="") == 0
    assert "pred.npy and true.npy would take" in capsys.readouterr().out
    assert [path.name for path in Path("run").glob("*.npy")] == ["metrics.npy"]


def test_repeats_take_consecutive_seeds_and_default_folders_are_new(capsys):
    assert train("--itr 2 --seed 4", out="") == train("--seed 5", out="") == 0
    first, second = sorted(Path("checkpoints").iterdir())
    assert (first / "repeat_1/pred.npy").read_bytes() == (second / "pred.npy").read_bytes()
    assert (first / "pred.npy").read_bytes() != (second / "pred.npy").read_bytes()
    assert "over 2 seeds" in capsys.readouterr().out
    errors = [read_json(run / "metrics.json")["test"]["model"]["mae"] for run in (first, second)]
    summary = read_json(first / "repeats.json")["mae"]
    assert [summary["mean"], summary["deviation"]] == pytest.approx(
        [np.mean(errors), np.std(errors, ddof=1)]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"file": "absent.csv"}, "absent.csv is not a file"),
        ({"file": ""}, "name the file"),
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
        ({"flags": "--d_model 512 --n_heads 1"}, "heads of size 512"),
        ({"flags": "--enc_in 7"}, "--enc_in is 7"),
        ({"flags": "--freq d"}, "--freq d contradicts"),
        ({"flags": "--features S --target load"}, "no column 'load'"),
        ({"flags": "--model informerstack --s_layers 1,1,1,1,1,1"}, "too short"),
        ({"flags": "--batch_size 1 --e_layers 7"}, "too short"),
        ({"flags": "--s_layers 3;2"}, "like 3,2,1"),
        ({"flags": "--loss huber"}, "--loss"),
        ({"flags": "--backend cuda"}, "backend 'cuda' cannot run"),
        ({"flags": "--gpu 3"}, "--gpu 3"),
        ({"flags": "--is_training 0"}, "run is not a run"),
        ({"flags": "--d_model 1000000 --n_heads 10000"}, "Most is for the weights"),
        ({"flags": "--d_ff 1000000000"}, "Most is for a batch"),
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


def test_version(capsys):
    assert command("--version") == 0
    assert capsys.readouterr().out == f"informer-fast {version('informer_fast')}\n"


def test_doctor_s_status_is_the_command_s(monkeypatch):
    monkeypatch.setattr("informer_fast.cli.doctor.run", lambda: 1)
    assert cli.main(["doctor"]) == 1


@pytest.mark.parametrize(
    "name", ["train", "predict", "evaluate", "finetune", "inspect", "export", "backtest", "doctor"]
)
def test_help_is_printed(name, capsys):
    assert command(f"{name} --help") == 0
    assert capsys.readouterr().out.startswith(f"usage: informer-fast {name}")


@pytest.mark.parametrize(
    ("line", "unneeded"),
    [
        ("train --help", {"torch", "pandas", "numpy"}),
        ("inspect small.csv", {"torch", "python_calamine"}),
        ("inspect small.parquet", {"torch", "python_calamine", "chardet"}),
    ],
)
def test_quick_commands_import_nothing_slow(line, unneeded):
    small_frame().to_parquet("small.parquet")
    result = launch(line, "-X", "importtime")
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert result.returncode == 0
    assert "argparse" in imported
    assert not imported & unneeded


def test_the_launcher_s_package_still_has_its_names():
    program = (
        "import informer_fast_launcher as l; l._enter_package(); from informer_fast import Informer"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_the_process_exits_with_status_2_and_no_traceback():
    result = launch("train small.csv --target load")
    assert result.returncode == 2
    assert result.stderr.startswith("informer-fast: error: small.csv: there is no column 'load'")
