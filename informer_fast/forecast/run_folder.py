"""Writes a run folder whole or not at all, and never over anything that was not offered."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.experiment import Run
from informer_fast.forecast.scores import published_metrics
from informer_fast.forecast.settings import Settings

FORMAT_VERSION = 1
_FILES = {
    *("run.json", "metrics.json", "model.safetensors", "checkpoint.pth", "attention.npz"),
    *("pred.npy", "true.npy", "metrics.npy", "real_prediction.npy"),
}


def default_folder(parent: Path, file: Path, settings: Settings) -> Path:
    """A new name under `parent`, after the main settings."""
    name = (
        f"{settings.model}_{file.stem[:40]}_ft{settings.features}_sl{settings.seq_len}"
        f"_ll{settings.label_len}_pl{settings.pred_len}_{settings.des[:20]}"
    )
    candidates = (parent / re.sub(r"[^\w.-]", "-", f"{name}_{i}") for i in count())
    return next(folder for folder in candidates if not os.path.lexists(folder))


def repeat_folder(folder: Path, repeat: int) -> Path:
    """Where each repetition of `--itr` goes: the first is the run itself."""
    return folder / f"repeat_{repeat}" if repeat else folder


def check_destination(folder: Path, overwrite: bool) -> None:
    """Finds out before training, not after it, whether the run can be saved."""
    resolved = folder.resolve()
    if resolved == Path.cwd() or os.path.ismount(resolved):
        raise UserError(f"--out {folder} cannot be replaced as a whole; name a new folder in it")
    if resolved.exists() and not resolved.is_dir():
        raise UserError(f"--out {folder} is a file, not a folder")
    if resolved.exists() and any(resolved.iterdir()):
        if not (resolved / "run.json").is_file():
            raise UserError(f"--out {folder} is not empty and is not a run; name a new folder")
        if not overwrite:
            raise UserError(f"{folder} already holds a run; name a new folder or pass --overwrite")
        if foreign := _foreign_entries(resolved):
            raise UserError(f"--overwrite would delete {foreign[0]}, which is no part of the run")
    nearest = next(parent for parent in resolved.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"--out {folder} cannot be created: {nearest} is not a writable folder")


def _foreign_entries(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if not (re.fullmatch(r"repeat_\d+", path.name) if path.is_dir() else path.name in _FILES)
    ]


def save_run(run: Run, folder: Path, overwrite: bool = False) -> None:
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, so that moving it there is one atomic rename.
    staging = Path(tempfile.mkdtemp(prefix=".unfinished-run-", dir=folder.parent))
    new, old = staging / "new", staging / "old"
    try:
        new.mkdir()
        _write_files(run, new)
    except BaseException:
        shutil.rmtree(staging)
        raise
    try:
        check_destination(folder, overwrite)  # it may have changed during training
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    except (UserError, OSError) as error:
        if old.exists() and not folder.exists():
            old.rename(folder)
        raise UserError(f"{error}. The finished run was kept in {new}") from None
    shutil.rmtree(staging)


def _write_files(run: Run, folder: Path) -> None:
    _write_json(folder / "run.json", _describe(run))
    _write_json(folder / "metrics.json", run.metrics)
    weights = safetensors.torch.save(_on_cpu(run.model.state_dict()))
    (folder / "model.safetensors").write_bytes(weights)
    with (folder / "checkpoint.pth").open("wb") as file:
        torch.save(_on_cpu(run.model.published_state_dict()), file)

    arrays = {"pred": run.forecast, "true": run.truth}
    if run.beyond is not None:
        arrays["real_prediction"] = run.beyond
    if run.settings.inverse:
        arrays = {name: run.scaler.unscale(scaled) for name, scaled in arrays.items()}
    arrays["metrics"] = published_metrics(arrays["pred"], arrays["true"])
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    if run.maps is not None:
        np.savez_compressed(folder / "attention.npz", **run.maps)  # type: ignore[arg-type]

    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _describe(run: Run) -> dict[str, Any]:
    try:
        own_version = version("informer_fast")
    except PackageNotFoundError:  # run from a checkout
        own_version = None
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"informer_fast": own_version, "torch": torch.__version__},
        "compute": run.compute,
        "settings": asdict(run.settings),
        "schema": run.table.schema() | {"freq": run.freq},
        "split": run.split._asdict(),
        "scaler": {name: values.tolist() for name, values in asdict(run.scaler).items()},
    }


def _on_cpu(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in state.items()}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
