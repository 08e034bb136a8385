"""The `informer-fast` command. A mistake of the user's ends with a message and exit status 2."""

import argparse
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from informer_fast.forecast.datasets import DATASETS
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings

say = partial(print, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return args.run(args)
    except (UserError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator has no error class of its own.
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory and "DefaultCPUAllocator" not in str(error):
            raise
        message = "out of memory; lower --batch_size, --seq_len, --pred_len, --d_model or --d_ff"
    except KeyboardInterrupt:
        print("informer-fast: interrupted", file=sys.stderr)
        return 130
    print(f"informer-fast: error: {message}", file=sys.stderr)
    return 2


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="informer-fast", description="Train Informer on fused ProbSparse attention kernels."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    train = commands.add_parser(
        "train",
        help="train on a CSV file, score the result and save a run folder",
        usage="%(prog)s FILE [--out RUN] [options]",
        allow_abbrev=False,
    )
    train.set_defaults(run=_train)
    _add_run_flags(train)
    _add_settings(train.add_argument_group("the experiment"))
    doctor = commands.add_parser("doctor", help="find the backends, and check and time each")
    doctor.set_defaults(run=_doctor)
    return parser


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="a CSV with a time column and numbers")
    add("--out", type=Path, metavar="RUN", help="the run folder (default: new, in --checkpoints)")
    add("--overwrite", action="store_true", help="replace a run that is already in --out")
    add("--itr", type=int, default=1, help="repeat with this many consecutive seeds (default: 1)")
    add("--use_gpu", type=_boolean, metavar="BOOL", help="False stays on the CPU")
    add("--gpu", type=int, help="which GPU to use (default: 0)")
    add = parser.add_argument_group("for published command lines").add_argument
    add("--root_path", type=Path, help="without FILE, the file's folder (default: data/ETT)")
    add("--data_path", help="without FILE, the file's name (default: after --data)")
    add("--checkpoints", type=Path, help="without --out, where runs go (default: checkpoints)")
    add("--is_training", type=int, default=1, help="must be 1")
    add("--num_workers", type=int, help="has no effect")
    add("--use_multi_gpu", action="store_true", help="is refused: training uses one device")
    add("--devices", help="has no effect")


def _add_settings(group: Any) -> None:
    """One flag for each field of `Settings`. Only those that are typed reach the namespace."""
    parsers: dict[Any, Any] = {int: int, int | None: int, float: float, tuple[int, ...]: _integers}
    for setting in fields(Settings):
        default, text = setting.default, setting.metadata["description"]
        options: dict[str, Any]
        if isinstance(default, bool):
            options = {"action": "store_false" if default else "store_true"}
        else:
            options = {
                "type": parsers.get(setting.type, str),
                "choices": setting.metadata.get("choices"),
                "nargs": "+" if setting.name == "cols" else None,
            }
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            text += "" if default is None else f" (default: {shown})"
        group.add_argument(f"--{setting.name}", default=argparse.SUPPRESS, help=text, **options)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected True or False, not {text!r}")
    return text.lower() in ("true", "1")


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers like 3,2,1, not {text!r}") from None


def _doctor(_: argparse.Namespace) -> int:
    from informer_fast import doctor

    return doctor.run()


def _train(args: argparse.Namespace) -> int:
    # These load pandas, which the other commands do without.
    from informer_fast.forecast import run_folder
    from informer_fast.forecast.experiment import run_experiment
    from informer_fast.forecast.network import choose_device
    from informer_fast.forecast.table import read_table

    _refuse_unsupported(args)
    typed = {f.name: getattr(args, f.name) for f in fields(Settings) if f.name in args}
    if "cols" in typed:
        typed["cols"] = tuple(args.cols)
    settings = Settings(**typed)
    device = choose_device(args.use_gpu is not False, args.gpu)
    file = _data_file(args, settings)
    parent = args.checkpoints or Path("checkpoints")
    folder = args.out or run_folder.default_folder(parent, file, settings)
    run_folder.check_destination(folder, args.overwrite)
    for note in _notes(args, settings, device):
        say(f"Note: {note}")

    table = read_table(file, settings)
    say(table.summary())
    errors = []
    for repeat in range(args.itr):
        run = run_experiment(table, replace(settings, seed=settings.seed + repeat), device, say)
        destination = run_folder.repeat_folder(folder, repeat)
        run_folder.save_run(run, destination, args.overwrite)
        say(f"Saved the run in {destination}")
        errors.append(run.metrics["test"]["model"]["mse_scaled"])
    if args.itr > 1:
        mean, spread = statistics.mean(errors), statistics.stdev(errors)
        say(f"Scaled test MSE over {args.itr} seeds: mean {mean:.4g}, deviation {spread:.2g}")
    return 0


def _refuse_unsupported(args: argparse.Namespace) -> None:
    if args.use_multi_gpu:
        raise UserError("--use_multi_gpu is not supported: training uses one GPU, chosen by --gpu")
    if args.is_training != 1:
        raise UserError(f"--is_training {args.is_training} is not supported: this command trains")
    if args.itr < 1:
        raise UserError(f"--itr must be at least 1, not {args.itr}")


def _data_file(args: argparse.Namespace, settings: Settings) -> Path:
    if args.file:
        if args.root_path or args.data_path:
            raise UserError("give the file once: as FILE, or by --root_path and --data_path")
        return args.file
    if not (name := args.data_path or DATASETS[settings.data].file):
        raise UserError("name the CSV file to train on: informer-fast train FILE")
    return (args.root_path or Path("data/ETT")) / name


def _notes(args: argparse.Namespace, settings: Settings, device: torch.device) -> Iterator[str]:
    """Flags that were typed but do not do what one might expect."""
    for flag, feature in (("distil", "distilling"), ("mix", "head mixing")):
        if flag in args:
            yield f"--{flag} turns {feature} OFF, as published; leave it out to keep it on"
    unused_depth = "e_layers" if settings.model == "informerstack" else "s_layers"
    if unused_depth in args:
        yield f"--{unused_depth} has no effect on --model {settings.model}"
    for flag in ("factor", "sampling", "backend"):
        if flag in args and settings.attn == "full":
            yield f"--{flag} has no effect with --attn full"
    if "target" in args and settings.features == "M":
        yield "--features M forecasts every column; for the target alone, use MS or S"
    if "cols" in args and settings.features == "S":
        yield "--cols has no effect with --features S"
    if args.num_workers:
        yield "--num_workers has no effect: windows are cut by indexing, without a data loader"
    if args.devices:
        yield "--devices has no effect: training uses one GPU, chosen by --gpu"
    if args.checkpoints and args.out:
        yield "--checkpoints has no effect with --out"
    if (args.use_gpu or args.gpu is not None) and device.type == "cpu":
        yield "no GPU is in use, so training runs on the CPU"


if __name__ == "__main__":
    sys.exit(main())
