"""The model's layers, fused for eager CPU calls: tensors in, tensors out.

Each function computes what a few `torch.nn` modules do, and informer_fast/model/fusion.py holds
those modules' calls beside it. Weights are float32; rows may also be float16 or bfloat16.
"""

from informer_fast.kernels.layers.convolution import circular_conv
from informer_fast.kernels.layers.dropout import add_dropout
from informer_fast.kernels.layers.exact_attention import exact_attention
from informer_fast.kernels.layers.feed_forward import feed_forward
from informer_fast.kernels.layers.launch import available
from informer_fast.kernels.layers.linear import Affine, linear
from informer_fast.kernels.layers.norm import add_norm
from informer_fast.kernels.layers.pool import norm_elu_pool
from informer_fast.kernels.layers.self_attention import (
    Call,
    attend_and_project,
    compact_rows_pay,
    project_and_attend,
)

__all__ = [
    "Affine",
    "Call",
    "add_dropout",
    "add_norm",
    "attend_and_project",
    "available",
    "circular_conv",
    "compact_rows_pay",
    "exact_attention",
    "feed_forward",
    "linear",
    "norm_elu_pool",
    "project_and_attend",
]
