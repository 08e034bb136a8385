"""Fused kernels for ProbSparse attention, and the Informer model built on them."""

from informer_fast.graphs import capture
from informer_fast.integrations import adapt_factors, scaled_dot_product_attention, swap, unswap
from informer_fast.kernels import ProbSparseAttentionFunction, probsparse_attention, sample_keys
from informer_fast.model import Informer, InformerStack, ProbAttention

__all__ = [
    "Informer",
    "InformerStack",
    "ProbAttention",
    "ProbSparseAttentionFunction",
    "adapt_factors",
    "capture",
    "probsparse_attention",
    "sample_keys",
    "scaled_dot_product_attention",
    "swap",
    "unswap",
]
