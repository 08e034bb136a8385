"""Running contenders side by side, and recording their figures in a report."""

import gc
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from benchmarks.harness import memory, timing
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.report import Key, Report
from benchmarks.operator.cases import Case, input_sets, make_inputs
from benchmarks.operator.contenders import Contender, Step, all_peers, make_steps, ours

Entry = tuple[Contender, Case]


def race(report: Report, entries: Iterable[Entry], timer: timing.Timer, backward: bool) -> None:
    gc.collect()  # a CUDA graph that is collected during another's capture breaks it
    sets, samplers = cache(input_sets), {}
    for contender, case in entries:
        with report.attempt(_label(contender, case)), contender.context():
            sampler = timer(make_steps(contender.build(case), sets(case), backward))
            key = Key(timer.__name__, case, backward, contender.name, contender.form)
            samplers[key] = partial(_sample, contender, sampler)
    report.race(samplers)


def _sample(contender: Contender, sampler: timing.Sampler) -> float:
    with contender.context():
        return sampler()


def record_peaks(report: Report, entries: Iterable[Entry], backward: bool) -> None:
    for contender, case in entries:
        with report.attempt(_label(contender, case)):
            key = Key("peak", case, backward, contender.name, contender.form)
            report.add(key, peak_bytes(contender, case, backward))


def peak_bytes(contender: Contender, case: Case, backward: bool) -> int:
    if case.device == "cuda":
        with contender.context():
            return memory.allocator_peak(_step(contender, case, backward))
    return in_fresh_process(_peak_on_cpu, str(contender), case, backward)


def _peak_on_cpu(label: str, case: Case, backward: bool) -> int:
    memory.return_freed_blocks()
    # Contenders hold closures, which cannot be pickled, so they travel by label.
    known = [*ours([label.split()[0]]), *all_peers(case.device, compiled=False)]
    contender = {str(x): x for x in known}[label]
    # Starts the threads, on a case too small to hide scratch space that is kept between calls.
    _step(contender, replace(case, batch=2, length=32), backward)()
    return memory.resident_peak(_step(contender, case, backward))


def _step(contender: Contender, case: Case, backward: bool) -> Step:
    return make_steps(contender.build(case), [make_inputs(case)], backward)[0]


def on(case: Case, contenders: Sequence[Contender]) -> list[Entry]:
    return [(contender, case) for contender in contenders]


def _label(contender: Contender, case: Case) -> str:
    return f"{contender}, {case.variant} B={case.batch} L={case.length}"
