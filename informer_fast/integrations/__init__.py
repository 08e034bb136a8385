"""Moves the attention of other codebases onto the kernels, and chooses its `factor`."""

from informer_fast.integrations.factors import AdaptedFactors, adapt_factors
from informer_fast.integrations.report import SwapReport
from informer_fast.integrations.sdpa import scaled_dot_product_attention
from informer_fast.integrations.swapping import swap, unswap

__all__ = [
    "AdaptedFactors",
    "SwapReport",
    "adapt_factors",
    "scaled_dot_product_attention",
    "swap",
    "unswap",
]
