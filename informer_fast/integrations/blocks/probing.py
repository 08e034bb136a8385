"""What the probe of a block puts in place of its dropout, its attention and its wide weights."""

import math
from collections.abc import Callable
from typing import Any
from zlib import crc32

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from informer_fast.integrations.adapter import forward_parameters

WIDTH, HIDDEN_WIDTH = 12, 20


class MarkedDropout(TorchFunctionMode):
    """Makes dropout a fixed, non-linear function, so that results show its place and its rate."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _MARKED.get(func, func)(*args, **(kwargs or {}))


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return input + p * input.sin() if training else input


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    identity = torch.eye(key.shape[-2], dtype=key.dtype).expand(*key.shape[:-1], -1)
    weights = F.scaled_dot_product_attention(query, key, identity, attn_mask, 0.0, *args, **kwargs)
    return _dropout(weights, dropout_p) @ value


_MARKED: dict[Any, Callable[..., Tensor]] = {
    F.dropout: _dropout,
    F.scaled_dot_product_attention: _attention,
}


class Witness(nn.Module):
    """Stands in for an attention layer of any kind. Its results depend on every argument."""

    # nn.TransformerEncoderLayer reads these, and without a bias keeps off its fast path.
    batch_first, in_proj_bias = True, None

    def __init__(self, name: str, attention: nn.Module) -> None:
        super().__init__()
        self.name, self.names = name, forward_parameters(attention)

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        call = dict(zip(self.names, args, strict=False)) | kwargs
        out = call[self.names[0]].flip(1)
        for name, value in call.items():
            if value is not None and value is not False:
                phase = crc32(f"{self.name}.{name}".encode()) % math.tau
                out = out + (torch.as_tensor(value) + phase).sin()
        return out, out.cos()


def narrow(part: Any, *shape: int) -> None:
    """Gives the leading dimensions of a stand-in's weights these sizes, and keeps its settings."""
    for name, weight in list(part.named_parameters(recurse=False)):
        sizes = (*shape, *weight.shape[len(shape) :])[: weight.dim()]
        setattr(part, name, nn.Parameter(torch.empty(sizes)))
    if isinstance(part, nn.LayerNorm):
        part.normalized_shape = shape
    if isinstance(part, nn.BatchNorm1d):
        part.running_mean, part.running_var = torch.randn(shape), torch.rand(shape) + 0.5
