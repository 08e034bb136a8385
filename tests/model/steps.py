"""A training step's results, and what they are compared with."""

import copy
from collections import Counter

import torch
from torch.testing import assert_close

from tests.model.small import small_inputs


def step(model, padding=None, **sizes):
    weight = next(model.parameters())
    inputs = [x.to(weight.device, weight.dtype) for x in small_inputs(**sizes)]
    if padding is not None:
        inputs.append(padding.to(weight.device))
        inputs[:2] = (x.masked_fill(inputs[4][..., None], torch.nan) for x in inputs[:2])
    inputs[0].requires_grad_()
    torch.manual_seed(2)
    out = model(*inputs)
    out.float().square().mean().backward()
    grads = {name: p.grad for name, p in model.named_parameters()}
    return out, inputs[0].grad, grads, dict(model.named_buffers())


def plain_in_float64(model):
    model.fused = False
    for module in model.modules():
        if hasattr(module, "backend"):
            module.backend = "reference"
    return model.double()


def check_against_float64(model, twin=None, **sizes):
    exact = step(plain_in_float64(twin or copy.deepcopy(model)), **sizes)
    assert_close(step(model, **sizes), exact, atol=1e-5, rtol=1e-5, check_dtype=False)


def fused_functions(out):
    """How often the graph of `out` holds each autograd Function of the fused layers."""
    seen, pending = set(), [out.grad_fn]
    while pending:
        if (node := pending.pop()) and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    kinds = (getattr(node, "_forward_cls", type(node)) for node in seen)
    return Counter(kind.__name__.lstrip("_") for kind in kinds if ".layers." in kind.__module__)
