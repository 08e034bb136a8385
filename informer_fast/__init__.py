"""Fused kernels for ProbSparse attention, and the Informer model built on them."""

from informer_fast.kernels import ProbSparseAttentionFunction, probsparse_attention, sample_keys

__all__ = ["ProbSparseAttentionFunction", "probsparse_attention", "sample_keys"]
