import platform
import shutil
from functools import partial

import torch

from informer_fast.kernels.cuda import Kernels, Tuning
from tests.kernels.targets import Target

# Every head in three parts, and the shortest ring, whatever the heuristics would choose.
STRAINED = Tuning(splits=3, forward_slots=2, backward_slots=2)
CAN_EMULATE = platform.system() == "Linux" and shutil.which("g++") is not None


def targets():
    target = partial(Target, max_head_size=128)
    if torch.cuda.is_available():
        return [
            target("cuda", "cuda"),
            target("cuda-whole", "cuda", partial(Kernels, tuning=Tuning(splits=1))),
            target("cuda-split", "cuda", partial(Kernels, tuning=STRAINED)),
        ]
    if not CAN_EMULATE:
        return []
    from tests.kernels.cuda.host import HostKernels

    return [
        target(
            f"shim-{path}-{order}",
            build=partial(HostKernels, tuning=tuning, order=order),
            examples=15,
        )
        for path, tuning in (("whole", Tuning(splits=1)), ("split", STRAINED))
        for order in ("forward", "reverse")
    ]
