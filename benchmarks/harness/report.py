"""Measurements as they arrive: kept in a JSON file, and printed and kept as Markdown tables."""

import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from math import isnan, nan
from typing import Any

import torch

from benchmarks.harness import timing
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.settings import Settings
from informer_fast.cli.environment import describe_environment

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

    def __init__(self, settings: Settings, name: str, legend: Mapping[str, str] = {}) -> None:
        self.path, self.rounds = settings.out / f"{name}.json", settings.rounds
        self.machine: dict[str, Any] = {**describe_environment(), "heap": settings.heap}
        self.figures: dict[Key, float] = {}
        self.samples: dict[Key, list[float]] = {}
        self.failures: list[str] = []
        self.failed = False  # a fault of ours, where `failures` may be a peer's limits
        self._sections: list[str] = []
        self._spreads: list[float] = []  # of the times since the last table
        self.write(f"## {name}\n\n" + "; ".join(f"{k}: {v}" for k, v in self.machine.items()))
        if legend:
            self.write("\n".join(f"- `{term}`: {meaning}" for term, meaning in legend.items()))

    def add(self, key: Key, value: float) -> None:
        self.figures[key] = value
        self.save()

    def race(self, samplers: Mapping[Key, timing.Sampler]) -> None:
        """Records medians. Every round samples each once, so that drift falls on all alike."""
        found: dict[Key, list[float]] = {key: [] for key in samplers}
        for _ in range(self.rounds):
            for key, sampler in samplers.items():
                with self.attempt(f"{key.name}, {key.form or key.metric}"):
                    found[key].append(sampler())
        for key, samples in found.items():
            if len(samples) == self.rounds:
                self.samples[key] = samples
                self.add(key, statistics.median(samples))
                self._spreads.append((max(samples) - min(samples)) / self.figures[key])

    def time(self, case: Any, steps: Mapping[str, Callable[[], object]]) -> dict[str, float]:
        """Races the steps eagerly, and returns the seconds of each."""
        keys = {name: Key("eager", case, torch.is_grad_enabled(), name) for name in steps}
        self.race({keys[name]: timing.eager([step]) for name, step in steps.items()})
        return {name: self.figures.get(key, nan) for name, key in keys.items()}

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
        self.write(f"### {title}\n\n{markdown(rows)}")
        if self._spreads:
            typical, widest = statistics.median(self._spreads), max(self._spreads)
            self.write(
                f"Times are medians of {self.rounds} rounds, taken in turn. A time's range over "
                f"the rounds is typically {typical:.0%} of it, and at most {widest:.0%}."
            )
            self._spreads.clear()

    def write(self, section: str) -> None:
        self._sections.append(section)
        print(f"\n{section}", flush=True)
        self.save()

    def save(self) -> None:
        figures = [
            asdict(key) | {"value": value, "samples": self.samples.get(key)}
            for key, value in self.figures.items()
        ]
        content = {"machine": self.machine, "figures": figures, "failures": self.failures}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(content, indent=1, default=str), encoding="utf-8")
        self.path.with_suffix(".md").write_text("\n\n".join(self._sections) + "\n", "utf-8")


def for_each_backend(name: str, settings: Settings, run: Callable[[Settings, str], None]) -> Report:
    """Each gets a process and a report, so that a kernel that faults loses only its own figures."""
    report = Report(settings, name)
    for backend in settings.backends:
        with report.attempt(backend):
            in_fresh_process(run, settings, backend)
    report.failed = bool(report.failures)
    return report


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
