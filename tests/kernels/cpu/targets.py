from functools import partial

import pytest

from informer_fast.kernels import cpu
from informer_fast.kernels.problem import UnsupportedError
from tests.kernels.targets import Target


def targets():
    try:
        _, *slower = cpu.instruction_sets()
    except UnsupportedError:
        return []
    variants = [
        Target(f"cpu_{name}", build=partial(cpu.Kernels, instruction_set=name)) for name in slower
    ]
    return [Target("cpu"), *variants]


needs_module = pytest.mark.skipif(not targets(), reason="the cpu module is not built")
