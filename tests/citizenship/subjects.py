"""The two things that must work with all of PyTorch: the operator and `Informer`."""

import torch
from torch import nn
from torch.testing import assert_close

from informer_fast import Informer, probsparse_attention

SUBJECTS = ("operator", "Informer")


class Operator(nn.Module):
    """An unmasked call and a masked one, behind a weight that collects their gradients."""

    def __init__(self, factor, dropout):
        super().__init__()
        self.projection = nn.Linear(3, 3 * 2 * 8)
        self.factor, self.dropout = factor, dropout

    def forward(self, x):
        q, k, v = self.projection(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        options = {"dropout_p": self.dropout} if self.training else {"seed": 5}
        v = probsparse_attention(q, k, v, factor=self.factor, **options)
        return probsparse_attention(
            q, k, v, factor=self.factor, masked=True, masked_fill="mean", **options
        )


def build(subject, factor=2, dropout=0.0, d_model=128):
    """At this width and the default length, `Informer` takes its fused CPU layers' shortcuts."""
    torch.manual_seed(0)
    if subject == "operator":
        return Operator(factor, dropout)
    sizes = {"d_model": d_model, "n_heads": 2, "e_layers": 2, "d_layers": 1, "d_ff": 32}
    return Informer(3, 3, 2, 300, 20, 12, factor, **sizes, dropout=dropout, embed="timeF")


def inputs(subject, length=300, batch=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(length, 3), (length, 4), (length // 2, 3), (length // 2, 4)]
    tensors = tuple(torch.randn(batch, *shape, generator=generator) for shape in shapes)
    return tensors[:1] if subject == "operator" else tensors


def step(model, tensors, run=None):
    """The output and every gradient of one seeded step through `run`, which wraps `model`."""
    model.zero_grad()
    x, *others = tensors
    x = x.clone().requires_grad_()
    torch.manual_seed(1)
    out = (model if run is None else run)(x, *others)
    out.float().square().mean().backward()
    return out.detach(), {"input": x.grad} | {name: w.grad for name, w in model.named_parameters()}


def assert_steps_close(got, expected, tolerance=1e-5):
    """Some gradients are zero but for rounding, so all are measured against the largest."""
    largest_grad = max(x.abs().max().item() for x in expected[1].values())
    assert_close(got[0], expected[0], rtol=0, atol=tolerance * expected[0].abs().max().item())
    assert_close(got[1], expected[1], rtol=0, atol=tolerance * largest_grad)


def assert_same_bits(got, expected):
    assert_close(got, expected, rtol=0, atol=0)
