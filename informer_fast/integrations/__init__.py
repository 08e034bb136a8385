"""`swap`, which moves the attention layers of other codebases onto the kernels."""

from informer_fast.integrations.report import SwapReport
from informer_fast.integrations.swapping import swap, unswap

__all__ = ["SwapReport", "swap", "unswap"]
