"""The published network's convolutions and pooling, on `[B,L,C]` rows without a transpose."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.kernels.modes import is_transformed
from informer_fast.model.fusable import Fusable, fusable

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


class CircularConv(nn.Conv1d):
    """Kernel 3 along time, wrapping around at both ends: `[B,L,C_in]` to `[B,L,C_out]`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, padding_mode="circular")

    def forward(self, x: Tensor) -> Tensor:
        wrapped = torch.cat([x[:, -1:], x, x[:, :1]], dim=1)
        if _trains_at_any_length(x):  # Inductor's backward pass of a convolution serves only one
            taps = torch.cat([wrapped[:, :-2], x, wrapped[:, 2:]], dim=2)
            return F.linear(taps, self.weight.mT.flatten(1), self.bias)
        return _as_rows(F.conv2d(_as_image(wrapped), self.weight.unsqueeze(2), self.bias))


class FeedForward(Fusable):
    def __init__(self, d_model: int, d_ff: int, dropout: float, activation: str) -> None:
        super().__init__()
        self.expand = nn.Linear(d_model, d_ff)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(d_ff, d_model)

    @fusable
    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x))))


def max_pool(x: Tensor) -> Tensor:
    """Kernel 3, stride 2 and padding 1 along time."""
    window = (1, 3), (1, 2), (0, 1)
    if torch.compiler.is_compiling() or not (x.requires_grad or is_transformed()):
        return _as_rows(F.max_pool2d(_as_image(x), *window))
    # The pool's own forward and second derivatives fail under `vectorize=True`.
    _, largest = F.max_pool2d(_as_image(x.detach()), *window, return_indices=True)
    return x.gather(1, _as_rows(largest))


def _trains_at_any_length(x: Tensor) -> bool:
    if not (torch.compiler.is_compiling() and torch.is_grad_enabled()):
        return False
    # Only the compiler imports this module, which is slow to load.
    return not torch.fx.experimental.symbolic_shapes.has_static_value(x.shape[1])


def _as_image(rows: Tensor) -> Tensor:
    """Dense `[B,L,C]` rows are a channels-last image `[B,C,1,L]`, which torch reads as it lies."""
    return rows.unsqueeze(1).permute(0, 3, 1, 2)


def _as_rows(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1).contiguous()
