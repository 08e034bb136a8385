"""What lets a published command line run as typed, and tells its user what differs."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from informer_fast.forecast.data.datasets import DATASETS, PUBLISHED
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID


def data_file(args: Namespace) -> Path:
    if args.file:
        if args.root_path or args.data_path:
            raise UserError("give the file once: as FILE, or by --root_path and --data_path")
        return args.file
    if not (name := args.data_path or DATASETS[getattr(args, "data", "custom")].file):
        # A flag that takes a list, such as --cols, also takes a file's name that follows it.
        raise UserError("name the file to train on, before any flag: informer-fast train FILE")
    return (args.root_path or Path("data/ETT")) / name


def gpu_of_process(devices: tuple[int, ...], local_rank: int, gpu_count: int) -> int | None:
    if gpu_count and local_rank >= len(devices):
        raise UserError(f"--devices names {len(devices)} GPUs, but torchrun started more processes")
    return devices[local_rank] if gpu_count else None


def notes(args: Namespace, device_type: str, processes: int) -> Iterator[str]:
    """Flags that were typed but do not do what one might expect."""
    typed, model = vars(args), getattr(args, "model", HYBRID)
    for flag, feature in (("distil", "distilling"), ("mix", "head mixing")):
        if flag in typed and model != HYBRID:
            yield f"--{flag} turns {feature} OFF, as published; leave it out to keep it on"
    if model != HYBRID and typed.get("loss", "mse") != "mse":
        yield f"--loss {args.loss} is used here; the published code ignores it and trains on MSE"
    if model != HYBRID and "use_amp" in typed:
        yield "--use_amp is bfloat16 here; as published it is float16, and idle on a CPU"
    dataset = PUBLISHED.get(typed.get("data", "custom"))
    if model != HYBRID and dataset and typed.get("target", [dataset.target]) != [dataset.target]:
        yield f"--target is used here; the published code takes {dataset.target} for this --data"
    if args.num_workers:
        yield "--num_workers has no effect: windows are cut by indexing, without a data loader"
    if args.use_multi_gpu and processes == 1:
        yield (
            "--use_multi_gpu trains on one device here. For N, put this before the command: "
            "torchrun --nproc-per-node N --no-python"
        )
    elif args.devices and not args.use_multi_gpu:
        yield "--devices has no effect without --use_multi_gpu"
    if args.checkpoints and args.out:
        yield "--checkpoints has no effect with --out"
    if (args.use_gpu or args.gpu is not None) and device_type == "cpu":
        yield "no GPU is in use, so training runs on the CPU"
