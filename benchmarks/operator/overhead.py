"""What a call costs the host, shown by a forward and a backward pass on 4 x 8 tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.harness.report import Report, judged, number
from benchmarks.harness.settings import Settings
from benchmarks.operator.cases import Inputs
from benchmarks.operator.contenders import make_steps
from informer_fast import probsparse_attention

EMPTY, OURS = "an empty autograd.Function", "ours"


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.empty_like(q)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return grad, grad, grad


def run(settings: Settings) -> Report:
    report = Report(settings, "overhead")
    inputs = Inputs(*torch.randn(4, 1, 1, 4, 8, device=settings.device))
    calls: dict[str, Any] = {
        EMPTY: _Empty.apply,
        "sdpa": F.scaled_dot_product_attention,
        OURS: probsparse_attention,
    }
    times = report.time(
        "4 x 8", {name: make_steps(x, [inputs], True)[0] for name, x in calls.items()}
    )
    rows = [
        {
            "forward + backward": name,
            "us": number(seconds * 1e6),
            "ratio": judged(seconds / times[EMPTY], "x", 1.5 if name == OURS else None, True),
        }
        for name, seconds in times.items()
    ]
    report.table("The host's cost of a call", rows)
    return report
