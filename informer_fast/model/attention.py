"""ProbSparse and exact attention on `[B,L,H,D]` heads, and the projections around either."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.kernels import probsparse_attention
from informer_fast.kernels.arguments import Options, check_options, check_tensor
from informer_fast.kernels.backends import BACKENDS
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.maps import attention_map
from informer_fast.kernels.modes import needs_plain_operations
from informer_fast.kernels.sampler import draw_published
from informer_fast.model.checks import check_choice, check_probability, refuse_masks
from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.padding import given

SAMPLINGS = ("shared", "published")


class ProbAttention(nn.Module):
    """Replaces the published class of this name. Like it, it never applies `attention_dropout`.

    Args:
        mask_flag: Informer's masked decoder attention.
        sampling: `"shared"` scores all queries on one sample of keys, fresh in training and fixed
            by `eval_seed` in evaluation. `"published"` makes the published per-query draw.
    """

    masked_fill = "sum"  # as published

    def __init__(
        self,
        mask_flag: bool = True,
        factor: int = 5,
        scale: float | None = None,
        attention_dropout: float = 0.1,
        output_attention: bool = False,
        *,
        sampling: str = "shared",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_options(Options(factor=factor, scale=scale))
        check_choice("mask_flag", mask_flag, (True, False))
        check_probability("attention_dropout", attention_dropout)
        check_choice("sampling", sampling, SAMPLINGS)
        check_choice("backend", backend, ("auto", *BACKENDS))
        self.mask_flag = bool(mask_flag)
        self.factor = int(factor)
        self.scale = scale or None  # the published class reads 0 as the default too
        self.output_attention = output_attention
        self.sampling = sampling
        self.backend = backend
        self.eval_seed = 0

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        attn_mask: None = None,
        *,
        need_map: bool = False,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`[B,L,H,D]` in and out, and the `[B,H,Lq,Lk]` map if one is wanted.

        `padding`, bool `[B,L]`, marks the padded rows of a self-attention call.
        """
        refuse_masks(attn_mask=attn_mask)
        q, k, v = _heads_first(queries=queries, keys=keys, values=values)
        wants_map = need_map or self.output_attention
        seed, index = self.draw_sample(q, q.shape[2], k.shape[2], padding)
        result: Any = probsparse_attention(
            q,
            k,
            v,
            factor=self.factor,
            scale=self.scale,
            masked=self.mask_flag,
            masked_fill=self.masked_fill,
            seed=seed,
            sample_index=index,
            key_padding_mask=padding,
            query_padding_mask=None if self.mask_flag else padding,
            return_selected=wants_map,
            backend=self.backend,
        )
        if not wants_map:
            return result.transpose(1, 2).contiguous(), None
        out, selected = result
        weights = attention_map(
            q, k, selected, scale=self.scale, masked=self.mask_flag, padding=padding
        )
        return out.transpose(1, 2).contiguous(), weights

    def draw_sample(
        self, q: Tensor, q_len: int, k_len: int, padding: Tensor | None
    ) -> tuple[int | None, Tensor | None]:
        """The operator's `seed` and `sample_index`."""
        if self.sampling == "shared":
            return None if self.training else self.eval_seed, None
        if padding is not None:
            raise ValueError("the published draw knows no padding; a mask needs sampling='shared'")
        return 0, draw_published(k_len, (q_len, row_count(k_len, self.factor)), q.device)

    def extra_repr(self) -> str:
        return f"mask_flag={self.mask_flag}, factor={self.factor}, sampling={self.sampling!r}"


class FullAttention(Fusable):
    """Exact attention with dropout on its weights, called like `ProbAttention`."""

    def __init__(self, causal: bool, dropout: float) -> None:
        super().__init__()
        self.causal = causal
        self.dropout = dropout

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        need_map: bool = False,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`padding` hides keys, and is never given to a causal layer."""
        q, k, v = _heads_first(queries=queries, keys=keys, values=values)
        dropout_p = self.dropout if self.training else 0.0
        visible = None if padding is None else ~padding[:, None, None]
        if not need_map and self._may_use_torchs_kernel(q):
            out = F.scaled_dot_product_attention(q, k, v, visible, dropout_p, self.causal)
            return out.transpose(1, 2), None
        logits = (q * q.shape[3] ** -0.5) @ k.mT
        if self.causal:
            visible = torch.ones(logits.shape[2:], dtype=torch.bool, device=q.device).tril()
        if visible is not None:
            logits = logits.masked_fill(~visible, -torch.inf)
        weights = F.dropout(logits.softmax(-1), dropout_p)
        return (weights @ v).transpose(1, 2), weights if need_map else None

    def _may_use_torchs_kernel(self, q: Tensor) -> bool:
        """It has no derivative but the first, in reverse mode."""
        if needs_plain_operations():
            return False
        is_fused = self.runs_fused and self.backend != "reference" and q.dtype != torch.float64
        return is_fused or not torch.is_grad_enabled()

    def extra_repr(self) -> str:
        return f"causal={self.causal}, dropout={self.dropout}"


class AttentionLayer(Fusable):
    """Projects `[B,L,C]` rows into heads, attends, and projects the result back."""

    def __init__(self, attention: nn.Module, d_model: int, n_heads: int, mix: bool = False) -> None:
        super().__init__()
        width = d_model // n_heads * n_heads
        self.inner_attention = attention
        self.query_projection = nn.Linear(d_model, width)
        self.key_projection = nn.Linear(d_model, width)
        self.value_projection = nn.Linear(d_model, width)
        self.out_projection = nn.Linear(width, d_model)
        self.n_heads = n_heads
        self.mix = mix

    @fusable
    def forward(
        self,
        x: Tensor,
        source: Tensor,
        *,
        first_row: int = 0,
        need_map: bool = False,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The rows of `x` attend to `source`; the result starts at `first_row`.

        `padding` is that of `source`.
        """
        heads = (self.n_heads, -1)
        q = self.query_projection(x).unflatten(2, heads)
        k = self.key_projection(source).unflatten(2, heads)
        v = self.value_projection(source).unflatten(2, heads)
        out, weights = self.inner_attention(q, k, v, need_map=need_map, **given(padding))
        merged = merge_heads(out, self.n_heads * out.shape[3], self.mix, first_row)
        return self.out_projection(merged), weights


def merge_heads(out: Tensor, width: int, mix: bool, first_row: int = 0) -> Tensor:
    """`out` is `[B,L,H,D]`; with `mix`, it may lack heads that only earlier rows read."""
    if not mix:
        return out[:, first_row:].flatten(2)
    # [B,H,L,D] read as [B,L,H*D]. It scrambles heads and rows, and checkpoints rely on it.
    shape = out.shape[1] - first_row, width
    return out.transpose(1, 2).flatten(1)[:, -shape[0] * shape[1] :].unflatten(1, shape)


def _heads_first(**tensors: Tensor) -> list[Tensor]:
    for name, tensor in tensors.items():
        check_tensor(name, tensor)
        if tensor.dim() != 4:
            raise ValueError(f"{name} must have shape [B,L,H,D], not {tuple(tensor.shape)}")
    return [tensor.transpose(1, 2) for tensor in tensors.values()]
