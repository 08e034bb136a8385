"""Exact attention as the operator with every query selected.

torch's own CPU kernel builds the `[B,H,Lq,Lk]` matrix whenever it drops weights.
"""

import torch
from torch import Tensor

from informer_fast.kernels.attention import probsparse_attention


def exact_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, dropout_p: float) -> Tensor:
    any_key = q.new_zeros(1, dtype=torch.int64)  # scores decide nothing, so no sample is drawn
    return probsparse_attention(
        q, k, v, masked=causal, sample_index=any_key, n_top=q.shape[2], dropout_p=dropout_p
    )
