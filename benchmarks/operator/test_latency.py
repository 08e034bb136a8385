"""The same cases and contenders under pytest-benchmark: `pytest benchmarks -k L512`.

It times one contender after another, eagerly; `python -m benchmarks` interleaves them.
"""

from itertools import cycle
from pathlib import Path

import pytest

from benchmarks.harness import timing
from benchmarks.harness.settings import Settings
from benchmarks.operator import cases, contenders, measure, suites
from informer_fast.kernels.problem import UnsupportedError


def entries():
    device = contenders.present_device()
    settings = Settings(device, contenders.KERNEL_BACKENDS[device], Path())
    found = [
        x
        for case in suites.standard_cases(settings)
        for x in suites.latency_entries(settings, case)
    ]
    for backend in settings.backends:
        for length in cases.VARIANT_LENGTHS:
            found += suites.variant_entries(device, backend, length)[1:]
    found += suites.scaling_entries(settings)
    return [pytest.param(x, case, id=f"L{case.length}-{case.variant}-{x}") for x, case in found]


@pytest.mark.parametrize("backward", suites.PASSES, ids=["forward", "backward"])
@pytest.mark.parametrize(("contender", "case"), entries())
def test_attention(benchmark, contender, case, backward):
    steps = cycle(contenders.make_steps(contender.build(case), cases.input_sets(case), backward))

    def step():
        results = next(steps)()
        timing.synchronize()
        return results

    benchmark.group = f"L={case.length}, {suites.PASSES[backward]}"
    with contender.context():
        try:
            step()
        except UnsupportedError as error:
            pytest.skip(str(error))
        assert all(result.isfinite().all() for result in benchmark(step))
    if case.variant == "plain" and contender.name != contenders.COMPILED:
        benchmark.extra_info["peak_bytes"] = measure.peak_bytes(contender, case, backward)
