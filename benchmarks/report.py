"""Measurements as they arrive: kept in a JSON file, and printed as Markdown tables."""

import json
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from math import isnan, nan
from pathlib import Path
from typing import Any

import torch

from benchmarks.cases import dtype_name

Row = dict[str, str]


@dataclass(frozen=True)
class Key:
    """What a figure measures. A `metric` is a timer's name or "first_call" (seconds), or "peak"
    (bytes)."""

    metric: str
    case: Any  # a frozen dataclass, such as a Case
    backward: bool
    name: str
    form: str = ""


class Report:
    """A figure that is missing reads as NaN, which carries through ratios and prints as a dash."""

    def __init__(self, path: Path, machine: dict[str, Any]) -> None:
        self.path = path
        self.machine = machine
        self.figures: dict[Key, float] = {}
        self.failures: list[str] = []
        self.tables: list[str] = []

    def add(self, key: Key, value: float) -> None:
        self.figures[key] = value
        self.save()

    def forms(self, metric: str, case: Any, backward: bool, name: str) -> dict[str, float]:
        wanted = metric, case, backward, name
        return {
            key.form: value
            for key, value in self.figures.items()
            if (key.metric, key.case, key.backward, key.name) == wanted
        }

    def best(self, metric: str, case: Any, backward: bool, name: str) -> float:
        return min(self.forms(metric, case, backward, name).values(), default=nan)

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        """Reports an error in the block, and goes on: one contender must not lose the rest."""
        try:
            yield
        except Exception as error:
            failure = f"{label}: {type(error).__name__}: {error}"
            if failure not in self.failures:
                self.failures.append(failure)
                print(f"Left out {failure}", flush=True)
                self.save()

    def table(self, title: str, rows: Sequence[Row]) -> None:
        self.tables.append(f"### {title}\n\n{markdown(rows)}\n")
        print(f"\n{self.tables[-1]}", flush=True)
        self.save()

    def save(self) -> None:
        figures = [asdict(key) | {"value": value} for key, value in self.figures.items()]
        content = vars(self) | {"figures": figures}
        del content["path"]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(content, indent=1, default=dtype_name), encoding="utf-8")


def describe_machine(device: str) -> dict[str, Any]:
    machine: dict[str, Any] = {
        "processor": _processor(),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
    if device == "cuda":
        machine |= {
            "gpu": torch.cuda.get_device_name(),
            "cuda": torch.version.cuda,
            "triton": version("triton") if find_spec("triton") else None,
        }
    return machine


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return name[1] if name else platform.machine()


def markdown(rows: Sequence[Row]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]

    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(map(str.rjust, cells, widths)) + " |"

    rule = ("-" * (width - 1) + ":" for width in widths)
    return "\n".join([line(lines[0]), line(rule), *map(line, lines[1:])])


def number(value: float, unit: str = "") -> str:
    """Three significant digits, without an exponent."""
    if isnan(value):
        return "-"
    return f"{value:.{sum(abs(value) < bound for bound in (1, 10, 100))}f}{unit}"


def judged(value: float, unit: str, target: float | None, at_most: bool) -> str:
    if target is None or isnan(value):
        return number(value, unit)
    met = value <= target if at_most else value >= target
    bound = f"{'<=' if at_most else '>='}{target:g}"
    return f"{number(value, unit)} ({bound} {'met' if met else 'MISSED'})"
