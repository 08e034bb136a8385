"""The projections around either kind of attention."""

from typing import Any

from torch import Tensor, nn

from informer_fast.kernels import layers
from informer_fast.model import fusion
from informer_fast.model.attention import FullAttention, ProbAttention


class AttentionLayer(nn.Module):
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

    def forward(
        self, x: Tensor, source: Tensor, *, first_row: int = 0, need_map: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The rows of `x` attend to `source`; the result starts at `first_row`."""
        if x is source and not need_map and self._can_bypass_modules(x):
            return self._attend_to_itself(x, first_row), None
        heads = (self.n_heads, -1)
        q = fusion.linear(x, self.query_projection).unflatten(2, heads)
        k = fusion.linear(source, self.key_projection).unflatten(2, heads)
        v = fusion.linear(source, self.value_projection).unflatten(2, heads)
        out, weights = self.inner_attention(q, k, v, need_map=need_map)
        return self._project_back(out, first_row), weights

    def _project_back(self, out: Tensor, first_row: int) -> Tensor:
        """`out` is `[B,L,H,D]`; with `mix`, it may lack heads that only earlier rows read."""
        if not self.mix:
            return fusion.linear(out[:, first_row:].flatten(2), self.out_projection)
        # [B,H,L,D] read as [B,L,H*D]. It scrambles heads and rows, and checkpoints rely on it.
        shape = out.shape[1] - first_row, self.n_heads * out.shape[3]
        mixed = out.transpose(1, 2).flatten(1)[:, -shape[0] * shape[1] :]
        return fusion.linear(mixed.unflatten(1, shape), self.out_projection)

    def _can_bypass_modules(self, x: Tensor) -> bool:
        inner = self.inner_attention
        linears = self.query_projection, self.key_projection, self.value_projection
        return (
            fusion.takes(x)
            and (fusion.is_plain(inner, ProbAttention) or fusion.is_plain(inner, FullAttention))
            and all(fusion.is_plain(each, nn.Linear) for each in (*linears, self.out_projection))
        )

    def _attend_to_itself(self, x: Tensor, first_row: int) -> Tensor:
        """The same, less the products whose results are repeated, zero or never read."""
        inner: Any = self.inner_attention
        unread = first_row * self.n_heads // x.shape[1] if self.mix else 0
        heads, first_output = (
            self.n_heads - unread,
            unread * (self.query_projection.out_features // self.n_heads),
        )
        q = fusion.affine(self.query_projection, first_output)
        k = fusion.affine(self.key_projection, first_output)
        v = fusion.affine(self.value_projection, first_output)
        sparse = isinstance(inner, ProbAttention) and layers.compact_rows_pay(x, inner.factor)
        if sparse and inner.mask_flag:
            out = layers.project_and_attend(x, q, k, v, inner.draw_call(x, heads))
        elif sparse and not (self.mix or first_row):
            back = fusion.affine(self.out_projection)
            return layers.attend_and_project(x, q, k, v, back, inner.draw_call(x, heads))
        else:
            out, _ = inner(
                *(layers.linear(x, *each).unflatten(2, (heads, -1)) for each in (q, k, v))
            )
        return self._project_back(out, first_row)
