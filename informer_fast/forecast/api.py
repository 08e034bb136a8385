"""The command's abilities as functions. `data` is a DataFrame or a file's path.

`options` are the command's flags by name, such as `target="load", quantiles=[0.1, 0.9]`.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch

from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.runs.run import Data, Log, Run, read, silent
from informer_fast.forecast.settings import checked
from informer_fast.forecast.training.devices import choose_device
from informer_fast.forecast.training.experiment import Job, run_job

Folder = str | os.PathLike[str]
_print = partial(print, flush=True)


def train(
    data: Data,
    out: Folder | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    device: torch.device | str | None = None,
    say: Log | None = _print,
    start_from: Run | Folder | None = None,
    **options: Any,
) -> Run:
    """Trains, scores and saves a run.

    Args:
        out: its folder; by default a new one under `checkpoints`.
        device: by default a GPU, if there is one.
        say: is given each line that the command would print; None for silence.
        start_from: a run to fine-tune, with `freeze` among the options if wanted.
    """
    device = choose_device(device)
    if start_from is not None and not isinstance(start_from, Run):
        start_from = Run(start_from, device)
    # Here `data` is the table, so the flag --data goes by another name.
    options = {"data" if name == "dataset" else name: value for name, value in options.items()}
    job = Job(
        data,
        None if out is None else Path(out),
        device,
        overwrite,
        resume,
        log=say or silent,
        parent=start_from,
    )
    return Run(run_job(job, options), device)


def finetune(run: Run | Folder, data: Data, out: Folder | None = None, **options: Any) -> Run:
    """Trains `run` further on `data`, into a new run. It takes the arguments of `train`."""
    return train(data, out, start_from=run, **options)


def inspect(data: Data, **options: Any) -> dict[str, Any]:
    """How `data` is understood, as `informer-fast inspect --json` prints it."""
    return read(data, checked(ReadOptions, options)).describe()
