"""The command's flags. Nothing here imports torch or pandas, so help and typos answer at once."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from informer_fast.cli import commands
from informer_fast.cli.environment import package_version
from informer_fast.forecast.reading import ReadOptions
from informer_fast.forecast.settings import HYBRID_CHOOSES, NetworkSettings, Settings, value_type

_NETWORK = fields(NetworkSettings)
_TRAINING = fields(Settings)[len(_NETWORK) :]
_SCORING = [f for f in _TRAINING if f.name in ("max_gap", "max_windows")]
_FILE_HELP = "a CSV, TSV, Parquet or Excel file"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="informer-fast",
        description="Forecast a table of time series with Informer.",
        epilog="Start with: informer-fast train my.csv --target load --pred_len 168 --out run",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {package_version()}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[..., int], usage: str, summary: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            run.__name__,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=f"%(prog)s {usage}",
            allow_abbrev=False,
        )
        sub.set_defaults(command=run)
        return sub

    sub = command(commands.train, "FILE [--out RUN] [options]", "train, score and save a run")
    sub.add_argument("file", nargs="?", type=Path, metavar="FILE", help=_FILE_HELP)
    _add_destination(sub)
    sub.epilog = "* Without --model, this is chosen to suit the data. The value shown is published."
    _add_options(sub, "the forecast and the network", _NETWORK, _shown_default)
    _add_options(sub, "training", [f for f in _TRAINING if f.name != "freeze"], _shown_default)
    _add_options(sub, "reading the file", fields(ReadOptions))
    _add_published(sub)

    sub = command(commands.predict, "RUN FILE [--out CSV]", "forecast the steps after the last row")
    _add_run_and_file(sub, [f for f in _TRAINING if f.name == "max_gap"])
    sub.add_argument("--out", type=Path, metavar="CSV", help="the forecast (default: printed)")
    _add_device(sub)

    sub = command(commands.evaluate, "RUN FILE [--json]", "score a run on rows it has not learned")
    _add_run_and_file(sub, _SCORING)
    sub.add_argument("--json", action="store_true", help="print the scores as JSON")
    sub.add_argument("--report", type=Path, metavar="HTML", help="also write a report")
    _add_device(sub)

    sub = command(commands.backtest, "RUN FILE [--out CSV]", "list past forecasts beside the truth")
    _add_run_and_file(sub, _SCORING)
    sub.add_argument("--out", type=Path, metavar="CSV", help="the table (default: printed)")
    sub.add_argument("--stride", type=int, default=1, metavar="N", help="forecast every N rows")
    _add_device(sub)

    sub = command(commands.finetune, "RUN FILE [--out RUN2] [options]", "train a run further")
    _add_run_and_file(sub, _TRAINING)
    _add_destination(sub)

    sub = command(commands.export, "RUN --out MODEL.onnx", "write a run's forecast as an ONNX file")
    sub.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    sub.add_argument("--out", type=Path, metavar="ONNX", required=True, help="the file to write")

    sub = command(commands.inspect, "FILE [--json]", "show how a file is understood")
    sub.add_argument("file", type=Path, metavar="FILE", help=_FILE_HELP)
    sub.add_argument("--json", action="store_true", help="print it as JSON")
    _add_options(sub, "reading the file", fields(ReadOptions))

    command(commands.doctor, "", "find the backends, and check and time each")
    return parser


def _add_run_and_file(parser: argparse.ArgumentParser, settings: Iterable[Field[Any]]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("file", type=Path, metavar="FILE", help=_FILE_HELP)
    _add_options(parser, "in place of the run's own settings", settings)
    _add_options(parser, "reading the file", [f for f in fields(ReadOptions) if f.name != "cols"])


def _add_destination(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="RUN", help="the run folder (default: new, in --checkpoints)")
    add("--checkpoints", type=Path, metavar="DIR", help="(default: checkpoints)")
    add("--overwrite", action="store_true", help="replace a run that is already in --out")
    add("--resume", action="store_true", help="go on with a run that was stopped")
    _add_device(parser)


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--use_gpu", type=_boolean, metavar="BOOL", help="False stays on the CPU")
    parser.add_argument("--gpu", type=int, metavar="N", help="which GPU to use (default: 0)")


def _add_published(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for published command lines").add_argument
    add("--root_path", type=Path, help="without FILE, the file's folder (default: data/ETT)")
    add("--data_path", help="without FILE, the file's name (default: after --data)")
    add("--is_training", type=int, choices=(0, 1), default=1, help="0 only scores the saved run")
    add("--num_workers", type=int, help="has no effect")
    add("--use_multi_gpu", action="store_true", help="use --devices; several need torchrun")
    add("--devices", type=_integers, help="the GPUs for --use_multi_gpu, such as 0,1")


def _add_options(
    parser: argparse.ArgumentParser,
    title: str,
    options: Iterable[Field[Any]],
    suffix: Callable[[Field[Any]], str] = lambda _: "",
) -> None:
    """One flag for each field. Only those that are typed reach the namespace."""
    group = parser.add_argument_group(title)
    for option in options:
        kind, is_tuple = value_type(option.type)
        rules: dict[str, Any] = {"type": kind, "choices": option.metadata.get("choices")}
        if kind is bool:
            rules = {"action": "store_false" if option.default else "store_true"}
        elif is_tuple:
            rules |= {"type": _integers} if kind is int else {"nargs": "+"}
            rules |= {"nargs": "*"} if option.name == "known" else {}
        if not (kind is bool or rules["choices"]):
            rules["metavar"] = {int: "N", float: "X", str: "TEXT"}[kind]
        text = (option.metadata["description"] + suffix(option)).replace("%", "%%")
        group.add_argument(f"--{option.name}", default=argparse.SUPPRESS, help=text, **rules)


def _shown_default(option: Field[Any]) -> str:
    default = option.default
    if isinstance(default, bool) or default in (None, ()):
        return ""
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    return f" (default: {shown}{'*' if option.name in HYBRID_CHOOSES else ''})"


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected True or False, not {text!r}")
    return text.lower() in ("true", "1")


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers like 3,2,1, not {text!r}") from None
