"""What lets a published command line run as typed, and tells its user what differs."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from informer_fast.forecast.data.datasets import DATASETS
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
        if flag in typed and (flag, model) != ("mix", HYBRID):
            yield f"--{flag} turns {feature} OFF, as published; leave it out to keep it on"
    unused = ["e_layers" if model == "informerstack" else "s_layers"]
    for flag in unused + ["embed", "padding", "mix"] * (model == HYBRID):
        if flag in typed:
            yield f"--{flag} has no effect on --model {model}"
    for flag in ("factor", "sampling", "backend"):
        if flag in typed and typed.get("attn") == "full":
            yield f"--{flag} has no effect with --attn full"
    if "target" in typed and typed.get("features", "MS" if model == HYBRID else "M") == "M":
        yield "--features M forecasts every column; for the target alone, use MS or S"
    if "cols" in typed and typed.get("features") == "S":
        yield "--cols has no effect with --features S"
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
