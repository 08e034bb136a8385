import platform
import shutil
from functools import partial

import torch

from informer_fast.kernels.cuda import Kernels, Tuning
from tests.kernels.targets import Target

# Each way of dividing a head, whatever the heuristics would choose. "split" has the shortest ring.
PATHS = {
    "whole": Tuning(splits=1),
    "cluster": Tuning(splits=3),
    "split": Tuning(splits=3, slots=2, max_cluster=1),
}
CAN_EMULATE = platform.system() == "Linux" and shutil.which("g++") is not None


def targets():
    target = partial(Target, max_head_size=128)
    if torch.cuda.is_available():
        forced = [
            target(f"cuda-{path}", "cuda", partial(Kernels, tuning=tuning), examples=20)
            for path, tuning in PATHS.items()
        ]
        return [target("cuda", "cuda"), *forced]
    if not CAN_EMULATE:
        return []
    from tests.kernels.cuda.host import HostKernels

    return [
        target(
            f"shim-{path}-{order}",
            build=partial(HostKernels, tuning=tuning, order=order),
            examples=15,
        )
        for path, tuning in PATHS.items()
        for order in ("forward", "reverse")
    ]
