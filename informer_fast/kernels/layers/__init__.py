"""The model's fused layers: one autograd Function each, over the kernels of either device.

Each function takes the `Context` of a forward pass, and computes what a few `torch.nn` modules do.
informer_fast/model/fusion.py joins them into a model.
"""

from informer_fast.kernels.layers.attention import Call, attend, exact_call, split_heads
from informer_fast.kernels.layers.compact_attention import (
    attend_and_project,
    compact_rows_pay,
    project_and_attend,
)
from informer_fast.kernels.layers.context import Affine, Branch, Context, Form, Rows
from informer_fast.kernels.layers.convolution import circular_conv
from informer_fast.kernels.layers.embedding import Marks, dropout, embed
from informer_fast.kernels.layers.feed_forward import feed_forward
from informer_fast.kernels.layers.linear import linear
from informer_fast.kernels.layers.norm import add_norm
from informer_fast.kernels.layers.packing import on_real_rows
from informer_fast.kernels.layers.pool import norm_elu_pool

__all__ = [
    "Affine",
    "Branch",
    "Call",
    "Context",
    "Form",
    "Marks",
    "Rows",
    "add_norm",
    "attend",
    "attend_and_project",
    "circular_conv",
    "compact_rows_pay",
    "dropout",
    "embed",
    "exact_call",
    "feed_forward",
    "linear",
    "norm_elu_pool",
    "on_real_rows",
    "project_and_attend",
    "split_heads",
]
