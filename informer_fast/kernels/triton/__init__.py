"""The `triton` backend: ProbSparse attention in one launch forward and one backward."""

from informer_fast.kernels.triton.launch import Kernels

__all__ = ["Kernels"]
