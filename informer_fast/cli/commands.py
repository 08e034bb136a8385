"""What each command does. Each imports only what it needs: `inspect` does without torch."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from informer_fast.cli import published
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.settings import Settings, checked

if TYPE_CHECKING:
    import torch

    from informer_fast.forecast.runs.run import Run
    from informer_fast.forecast.training.experiment import Job

say = partial(print, flush=True)
# The reader takes these, so a user may expect to be given them too.
_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".tsv", ".gz", ".bz2", ".zst", ".lz4")


def say_aside(line: str) -> None:
    """For when standard output is the result."""
    print(line, file=sys.stderr, flush=True)


def train(args: Namespace) -> int:
    if (
        args.file is None
        and len(names := getattr(args, "target", [])) > 1
        and Path(names[-1]).exists()
    ):
        args.file = Path(names.pop())  # in `--target y FILE`, the flag takes both
    options = _options(args)
    args.file = published.data_file(args)
    from informer_fast.forecast.training.experiment import find_run, run_job
    from informer_fast.forecast.training.process_group import local_rank, process_count

    if args.use_multi_gpu and args.devices and args.gpu is None:
        args.gpu = published.gpu_of_process(args.devices, local_rank(), _gpu_count(args))
    job = _job(args)
    if local_rank() == 0:
        for note in published.notes(args, job.device.type, process_count()):
            say(f"Note: {note}")
    if args.is_training:
        run_job(job, options)
        return 0
    args.run = find_run(job, options)
    names = options.keys() & (_names(ReadOptions) - {"cols", "freq"} | {"max_windows"})
    reading = {name: options[name] for name in names}
    _print_scores(_open_run(args).evaluate(args.file, say=say, **reading))
    return 0


def finetune(args: Namespace) -> int:
    options = _options(args)
    from informer_fast.forecast.training.experiment import run_job

    run_job(_job(args, _open_run(args)), options)
    return 0


def predict(args: Namespace) -> int:
    return _write_table(args, "predict")


def backtest(args: Namespace) -> int:
    return _write_table(args, "backtest", stride=args.stride)


def _write_table(args: Namespace, method: str, **arguments: Any) -> int:
    """Saves or prints the DataFrame that this method of the run returns."""
    options = _options(args) | arguments
    if args.out and args.out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"--out {args.out} would hold CSV text; end its name in .csv")
    from informer_fast.forecast.results.future import csv_bytes
    from informer_fast.forecast.runs.folder import write_file

    run, is_printed = _open_run(args), args.out is None or _is_standard_output(args.out)
    if not is_printed:
        run.check_output(args.out, args.file)
    frame = getattr(run, method)(args.file, say=say_aside if is_printed else say, **options)
    if is_printed:
        sys.stdout.buffer.write(csv_bytes(frame))
        sys.stdout.flush()
    else:
        write_file(args.out, csv_bytes(frame))
        times = frame.iloc[:, 0]
        say(f"Saved {len(frame)} rows, from {times.min()} to {times.max()}, in {args.out}")
    return 0


def _is_standard_output(path: Path) -> bool:
    """As /dev/stdout is. The command's other lines must then stay out of it."""
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False


def evaluate(args: Namespace) -> int:
    options = _options(args)
    tell = say_aside if args.json else say
    metrics = _open_run(args).evaluate(args.file, args.report, say=tell, **options)
    if args.json:
        say(json.dumps(metrics, indent=2))
    else:
        _print_scores(metrics)
    return 0


def export(args: Namespace) -> int:
    from informer_fast.forecast.runs.run import Run

    tell = say_aside if _is_standard_output(args.out) else say
    descriptions = Run(args.run, "cpu").export(args.out, say=tell)
    tell(f"Saved {args.out}, with all names in its metadata")
    for name, text in descriptions.items():
        tell(f"  {name}: {text}")
    return 0


def inspect(args: Namespace) -> int:
    options = ReadOptions(**_options(args))
    from informer_fast.forecast.reading import read_table

    table = read_table(args.file, options)
    say(json.dumps(table.describe(), indent=2) if args.json else table.summary())
    return 0


def doctor(_: Namespace) -> int:
    from informer_fast.cli.doctor import run

    return run()


def _names(options: Any) -> set[str]:
    return {option.name for option in fields(options)}


def _options(args: Namespace) -> dict[str, Any]:
    """The typed flags that are fields of `Settings` or `ReadOptions`, checked."""
    options: dict[str, Any] = {}
    for kind in (Settings, ReadOptions):
        options |= checked(kind, {k: v for k, v in vars(args).items() if k in _names(kind)})
    return options


def _gpu_count(args: Namespace) -> int:
    import torch

    return torch.cuda.device_count() if args.use_gpu is not False else 0


def _device(args: Namespace) -> "torch.device":
    from informer_fast.forecast.training.devices import choose_device

    count = _gpu_count(args)
    if args.gpu and not 0 <= args.gpu < count:
        raise UserError(f"--gpu {args.gpu} was asked for, but {count} GPUs are in use, from 0 up")
    if not count:
        return choose_device("cpu")
    return choose_device(None if args.gpu is None else f"cuda:{args.gpu}")


def _job(args: Namespace, parent: "Run | None" = None) -> "Job":
    from informer_fast.forecast.training.experiment import Job

    checkpoints = args.checkpoints or Path("checkpoints")
    return Job(
        args.file, args.out, _device(args), args.overwrite, args.resume, checkpoints, say, parent
    )


def _open_run(args: Namespace) -> "Run":
    from informer_fast.forecast.runs.run import Run

    return Run(args.run, _device(args))


def _print_scores(metrics: dict[str, Any]) -> None:
    from informer_fast.forecast.results.scores import format_metrics

    say(f"\nScores on {metrics['test_windows']} windows:\n{format_metrics(metrics)}")
