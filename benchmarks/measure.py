"""Running contenders side by side, and recording their figures in a report."""

import gc
import statistics
from collections.abc import Iterable, Sequence
from functools import cache

from benchmarks import memory, timing
from benchmarks.cases import Case, input_sets
from benchmarks.contenders import Contender, make_steps
from benchmarks.report import Key, Report

Entry = tuple[Contender, Case]


def race(
    report: Report,
    entries: Iterable[Entry],
    timer: timing.Timer,
    backward: bool,
    rounds: int = timing.ROUNDS,
) -> None:
    """Records medians. Every round samples each entry once, so that drift falls on all alike."""
    gc.collect()  # a CUDA graph that is collected during another's capture breaks it
    sets = cache(input_sets)
    running: dict[Entry, tuple[timing.Sampler, list[float]]] = {}
    for contender, case in entries:
        with report.attempt(_label(contender, case)), contender.context():
            steps = make_steps(contender.build(case), sets(case), backward)
            running[contender, case] = timer(steps), []
    for _ in range(rounds):
        for (contender, case), (sampler, samples) in running.items():
            with report.attempt(_label(contender, case)), contender.context():
                samples.append(sampler())
    for (contender, case), (_, samples) in running.items():
        if len(samples) == rounds:
            key = Key(timer.__name__, case, backward, contender.name, contender.form)
            report.add(key, statistics.median(samples))


def weigh(report: Report, entries: Iterable[Entry], backward: bool) -> None:
    for contender, case in entries:
        with report.attempt(_label(contender, case)):
            key = Key("peak", case, backward, contender.name, contender.form)
            report.add(key, memory.peak_bytes(contender, case, backward))


def on(case: Case, contenders: Sequence[Contender]) -> list[Entry]:
    return [(contender, case) for contender in contenders]


def _label(contender: Contender, case: Case) -> str:
    return f"{contender}, {case.variant} B={case.batch} L={case.length}"
