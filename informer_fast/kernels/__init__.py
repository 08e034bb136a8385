"""The ProbSparse operator and its backends: tensors in, tensors out."""

from informer_fast.kernels.attention import ProbSparseAttentionFunction, probsparse_attention
from informer_fast.kernels.sampler import sample_keys

__all__ = ["ProbSparseAttentionFunction", "probsparse_attention", "sample_keys"]
