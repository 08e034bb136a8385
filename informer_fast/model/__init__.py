"""The Informer network and its layers, built on the ProbSparse operator."""

from informer_fast.model import fusion  # noqa: F401  (it gives the modules their fused routes)
from informer_fast.model.attention import ProbAttention
from informer_fast.model.informer import Informer, InformerStack

__all__ = ["Informer", "InformerStack", "ProbAttention"]
